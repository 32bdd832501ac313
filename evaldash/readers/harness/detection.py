"""Detection of the harness that wrote a file. It runs on every input, so it reads only the first bytes."""

import codecs
import json
import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from evaldash.errors import InputError
from evaldash.model.run_info import DEFAULT_NAME
from evaldash.readers import limits, names
from evaldash.readers.source import Source, parse_json


class HarnessFormat(Struct, frozen=True):
    """A supported log format."""

    module: str  # The module in this package that defines the format's `read_runs`.
    title: str  # The format's name in import reports.
    default_suite: str  # For a log that names no suite. Stores and baseline files contain this name.


INSPECT = HarnessFormat("inspect_ai", "Inspect log", "inspect-ai")
PROMPTFOO_JSON = HarnessFormat("promptfoo", "promptfoo results", "promptfoo")
PROMPTFOO_CSV = HarnessFormat("promptfoo", "promptfoo table", "promptfoo")
LM_EVAL = HarnessFormat("lm_eval", "lm-evaluation-harness results", "lm-eval")
JUNIT = HarnessFormat("junit", "JUnit XML", "junit")
DEEPEVAL = HarnessFormat("deepeval", "DeepEval test run", "deepeval")
OPENAI_EVALS = HarnessFormat("openai_evals", "OpenAI evals log", "openai-evals")
EVERY_EVAL_EVER = HarnessFormat("every_eval_ever", "Every Eval Ever results", "every-eval-ever")
RAGAS = HarnessFormat("ragas", "Ragas table", DEFAULT_NAME)
LANGSMITH = HarnessFormat("langsmith", "LangSmith table", DEFAULT_NAME)
SWEBENCH = HarnessFormat("swebench", "SWE-bench report", "swe-bench")
HARBOR = HarnessFormat("harbor", "Harbor job", "harbor")
# Later versions of Terminal-Bench are Harbor datasets named `terminal-bench`, with different tasks.
TERMINAL_BENCH = HarnessFormat("terminal_bench", "Terminal-Bench results", "terminal-bench-1")
TAU_BENCH = HarnessFormat("tau_bench", "tau-bench results", "tau-bench")
TAU2 = HarnessFormat("tau2", "tau2-bench results", "tau2")
HELM = HarnessFormat("helm", "HELM run", "helm")
EVALPLUS = HarnessFormat("evalplus", "EvalPlus results", "evalplus")
ALPACA_EVAL = HarnessFormat("alpaca_eval", "AlpacaEval annotations", "alpaca-eval")
MT_BENCH = HarnessFormat("mt_bench", "MT-Bench judgments", "mt-bench")
BFCL = HarnessFormat("bfcl", "BFCL scores", "bfcl")
AZURE_AI = HarnessFormat("azure_ai", "Azure AI evaluation", "azure-ai")
ADK = HarnessFormat("adk", "ADK eval set result", "adk")

# BFCL's keys are generic, so its files are also recognized by name.
BFCL_FILE_STEM = re.compile(
    r"(?P<prefix>.*BFCL_v\d+|gorilla_openfunctions_v1_test)_(?P<category>.+)_(score|result)"
)

# The keys that identify a format in a file's first JSON object.
_JSON_SIGNATURES = (
    (PROMPTFOO_JSON, {"promptIdx", "testIdx", "success"}),
    (LM_EVAL, {"doc_id", "doc", "resps"}),
    (LM_EVAL, {"results", "configs", "n-shot"}),
    (DEEPEVAL, {"testRunData"}),
    (DEEPEVAL, {"testCases", "metricsScores"}),
    (EVERY_EVAL_EVER, {"schema_version", "evaluation_id", "sample_id", "evaluation"}),
    (EVERY_EVAL_EVER, {"schema_version", "evaluation_id", "evaluation_results"}),
    (SWEBENCH, {"resolved_ids", "total_instances"}),
    (HARBOR, {"n_total_trials", "stats"}),
    (HARBOR, {"task_name", "trial_name", "task_checksum", "verifier_result"}),
    (TERMINAL_BENCH, {"results", "n_resolved", "n_unresolved"}),
    (ADK, {"eval_set_result_id", "eval_case_results"}),
)
# The same for rows that users also copy into their own tables, where `_ADDED_ROW_KEYS` tell them apart.
_JSON_ROW_SIGNATURES = (
    (MT_BENCH, {"question_id", "model", "judge", "judgment", "score"}),
    (MT_BENCH, {"question_id", "model_1", "model_2", "judge", "g1_winner", "g2_winner"}),
)
_ADDED_ROW_KEYS = {"item_id", "run_id", "suite"}
# The keys that identify a format in the first element of a JSON array.
_JSON_ARRAY_SIGNATURES = (
    (TAU_BENCH, {"task_id", "reward", "info", "traj", "trial"}),
    (ALPACA_EVAL, {"instruction", "generator_2", "annotator", "preference"}),
    (HELM, {"instance_id", "train_trial_index", "stats"}),
    (HELM, {"name", "count", "sum_squared"}),
)
# A JSON array is only parsed if its head has one of these keys.
_JSON_ARRAY_KEY = re.compile(rb'(?<!\\)"(?:traj|generator_2|sum_squared)"\s*:')
_JSON_ARRAY_START = re.compile(rb"\[\s*\{")
# A large JSON object is only parsed if one of these keys occurs in its first `_LEADING_BYTES`.
_LEADING_KEY = re.compile(
    rb'"(?:evalId|gradingResult|promptIdx|doc_id|testCases|evaluation_id|total_instances'
    rb'|patch_successfully_applied|n_total_trials|trial_name|eval_set_result_id)"\s*:'
    rb'|"(?:eval|results|provider|spec|user_info)"\s*:\s*\{|"rows"\s*:\s*\[\s*\{\s*"(?:in|out)puts\.'
)
_LEADING_BYTES = 4096
_AZURE_COLUMN = re.compile(r"(in|out)puts\.")
_JSON_LINES_ROW_KEY = re.compile(rb'(?<!\\)"(promptIdx|filtered_resps|interaction_type)"\s*:')
# A zip file starts with its first member, whose name is at byte 30.
_INSPECT_ARCHIVE = re.compile(
    rb"PK\x03\x04.{26}(?:_journal/|samples/|(?:header|summaries|reductions)\.json)", re.DOTALL
)
_JUNIT_ROOT = re.compile(rb"(?:\s|<\?.*?\?>|<!--.*?-->)*+<(?:!DOCTYPE\s+)?testsuites?[\s/>\[]", re.DOTALL)
_PROMPTFOO_HEADER = re.compile(rb'(?:^|,)"?(?:\[[^\]]+\] |\{""raw"")')
_PROMPTFOO_RESULT = re.compile(rb',"?Status"?,"?Score\b|[,\n]"\[(?:PASS|FAIL|ERROR)\]')
_RAGAS_CONVERSATION = re.compile(rb"[\n,]\"\[\{'content': ")  # A multi-turn sample has no `response`.
# A table with one of these fields is a plain table, even if its other columns are named as in Ragas.
_TABLE_FIELDS = ("item_id", "run_id", "suite", "system", "timestamp", "model", "metric", "status", "error")


def detect_format(source: Source) -> HarnessFormat | None:
    """Return the format of `source`, or None if no supported harness wrote it.

    Raises:
        InputError: If `source` is a harness's JSON Lines converted to a JSON array.
    """
    head = _get_stripped_head(source)
    if head.startswith(b"{"):
        document = parse_first_object(source)
        return _detect_json_format(document) or _detect_benchmark_format(source, document)
    if head.startswith(rb'"{\"eval_set_result_id'):  # A JSON document encoded as a JSON string.
        return ADK
    if head.startswith(b"[") and (match := _JSON_LINES_ROW_KEY.search(head)):
        raise InputError(
            f"{source.name} has the key {match[1].decode()!r}: it is a harness's JSON Lines converted to "
            "an array. Import the tool's own file, or name the columns with --map."
        )
    if _JSON_ARRAY_START.match(head):
        may_match = _JSON_ARRAY_KEY.search(head)
        return _match_row_signature(source.json[0], _JSON_ARRAY_SIGNATURES) if may_match else None
    if _INSPECT_ARCHIVE.match(head):
        return INSPECT
    if head.startswith(b"<"):
        return JUNIT if _JUNIT_ROOT.match(head) else None
    return _detect_csv_format(head)


def parse_first_object(source: Source) -> Any:
    """Return the first line of JSON Lines or the entire JSON document, or `{}` if it is no harness's."""
    head = _get_stripped_head(source)
    try:
        return json.loads(head.partition(b"\n")[0])
    except ValueError, RecursionError:
        if not _LEADING_KEY.search(head, 0, _LEADING_BYTES):
            return {}
    if b"\n" not in head:  # The first line is longer than the head.
        with source.open_stream() as file:
            line = file.readline(limits.MAX_LINE_BYTES)
            if line.endswith((b"}\n", b"}\r\n")) and file.read(_LEADING_BYTES).lstrip().startswith(b"{"):
                return parse_json(line, source.name)
    return source.json


def _detect_json_format(document: Any) -> HarnessFormat | None:
    if _has_keys(document, "version", "eval", "status") and _has_keys(document["eval"], "task_id"):
        return INSPECT
    for harness_format, keys in _JSON_SIGNATURES:
        if keys <= document.keys():
            return harness_format
    if _has_keys(document.get("results"), "version", "results", "stats"):
        return PROMPTFOO_JSON
    if _has_keys(document.get("spec"), "eval_name"):
        return OPENAI_EVALS
    if _has_keys(next(iter(document.values()), None), "patch_successfully_applied", "resolved"):
        return SWEBENCH
    return None


def _detect_benchmark_format(source: Source, document: Any) -> HarnessFormat | None:
    """Return the format of `source` if it takes more than the keys of its first object, `document`."""
    if _has_keys(document.get("info"), "agent_info", "environment_info") and "tasks" in document:
        return TAU2
    if _has_keys(document, "date", "hash", "eval") and isinstance(document["eval"], dict):
        task_results = next(iter(document["eval"].values()), None)
        if _has_keys(task_results, "nfiles", "base") or _has_keys(_get_first(task_results), "base_status"):
            return EVALPLUS
    first_row = _get_first(document.get("rows"))
    has_azure_columns = isinstance(first_row, dict) and any(map(_AZURE_COLUMN.match, first_row))
    if has_azure_columns and "metrics" in document:
        return AZURE_AI
    if BFCL_FILE_STEM.fullmatch(source.stem):
        keys = ("id", "result") if source.stem.endswith("_result") else ("correct_count", "total_count")
        if _has_keys(document, *keys):
            return BFCL
    # JSON Lines with the same keys is a table that joins the trials of any number of runs.
    is_trial = _has_keys(document, "trial_name", "task_id", "is_resolved", "failure_mode")
    if is_trial and (source.stem, source.suffix) == ("results", ".json"):
        return TERMINAL_BENCH
    return _match_row_signature(document, _JSON_ROW_SIGNATURES)


def _match_row_signature(
    row: dict[str, Any], signatures: Iterable[tuple[HarnessFormat, set[str]]]
) -> HarnessFormat | None:
    if _ADDED_ROW_KEYS & row.keys():
        return None
    return next((harness_format for harness_format, keys in signatures if keys <= row.keys()), None)


def _detect_csv_format(head: bytes) -> HarnessFormat | None:
    header_line = head.partition(b"\n")[0]
    if _PROMPTFOO_HEADER.search(header_line) and _PROMPTFOO_RESULT.search(head):
        return PROMPTFOO_CSV
    header = [name.strip('"\r ') for name in header_line.decode(errors="replace").split(",")]
    if "example_id" in header and any(name.startswith("feedback.") for name in header):
        return LANGSMITH
    has_ragas_columns = "user_input" in header and (
        "response" in header or "retrieved_contexts" in header or _RAGAS_CONVERSATION.search(head)
    )
    if has_ragas_columns and not any(names.is_field(name, *_TABLE_FIELDS) for name in header):
        return RAGAS
    return None


def _get_stripped_head(source: Source) -> bytes:
    return source.head.removeprefix(codecs.BOM_UTF8).lstrip()


def _get_first(values: Any) -> Any:
    return values[0] if isinstance(values, list) and values else None


def _has_keys(value: Any, *keys: str) -> bool:
    return isinstance(value, dict) and all(key in value for key in keys)
