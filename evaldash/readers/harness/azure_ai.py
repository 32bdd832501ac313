"""Reader for the file that `evaluate(output_path=...)` of the Azure AI Evaluation SDK writes."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec import Struct

from evaldash.errors import InputError
from evaldash.model.graders import Grader
from evaldash.model.metric import RESOURCE_METRICS, Metric
from evaldash.readers import names
from evaldash.readers.harness import ids, parsing
from evaldash.readers.harness.graders import GraderCollector
from evaldash.readers.harness.metadata import extract_labels, find_bucket
from evaldash.readers.harness.parsing import ErrorContext, join_lines, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import Source

_OUTPUT_COLUMN = re.compile(r"outputs\.([^.]+)\.([^.]+)")  # The evaluator's alias and its output key.
_BOOKKEEPING_KEY = re.compile(r"gpt_.*|(.*_)?(threshold|result|tokens|status|properties)")
# In the order in which they are chosen as the primary metric.
_QUALITY_METRICS = (
    "task_completion",
    "groundedness",
    "groundedness_pro",
    "relevance",
    "similarity",
    "response_completeness",
    "intent_resolution",
    "task_adherence",
    "tool_call_accuracy",
    "tool_call_success",
    "tool_input_accuracy",
    "tool_output_utilization",
    "tool_selection",
    "task_navigation_efficiency",
    "retrieval",
    "coherence",
    "fluency",
)
_OVERLAP_METRIC = re.compile(r"(f1|bleu|gleu|meteor|rouge_f1)(_score)?")
_RISK_METRIC = re.compile(
    r"violence|sexual|self_harm|hate_(un)?fairness|protected_material|artwork|fictional_characters"
    r"|logos_and_brands|xpia.*|indirect_attack|code_vulnerability|ungrounded_attributes|eci"
    r"|sensitive_data_leakage|prohibited_actions"
)
_GENERIC_KEYS = ("score", "value", "label", "passed", *RESOURCE_METRICS)
_NOT_APPLICABLE = ("not applicable", "not_applicable", "skipped")
_ID_FIELDS = ("id", "item_id", "test_id", "case_id", "query_id", "question_id")
_QUESTION_FIELDS = ("query", "question", "input", "prompt")
_EXPECTED_FIELDS = ("ground_truth", "truth", "expected", "expected_response")
_OUTPUT_FIELDS = ("response", "answer", "output")
_TEXT_FIELDS = (*_ID_FIELDS, *_QUESTION_FIELDS, *_EXPECTED_FIELDS, *_OUTPUT_FIELDS, "context", "line_number")


class _ScoreColumn(Struct, frozen=True, kw_only=True):
    """An evaluator's numeric output, such as `outputs.safety.violence_score`."""

    evaluator: str
    key: str

    @property
    def base_key(self) -> str:
        """The prefix that the score shares with its reason, result and threshold."""
        return re.sub(r"_(score|label|passed)$", "", self.key)

    @property
    def is_built_in(self) -> bool:
        patterns = (_OVERLAP_METRIC, _RISK_METRIC)
        return self.base_key in _QUALITY_METRICS or any(
            pattern.fullmatch(self.base_key) for pattern in patterns
        )

    def get_value(self, row: Any) -> Any:
        return row.get(f"outputs.{self.evaluator}.{self.key}")

    def get_detail(self, row: Any, suffix: str) -> Any:
        """Return the `reason`, `result`, `threshold` or other detail of this score in `row`."""
        keys = (f"{self.base_key}_{suffix}", f"{self.key}_{suffix}", suffix)
        values = (row.get(f"outputs.{self.evaluator}.{key}") for key in keys)
        return next(filter(_is_present, values), None)


def read_runs(source: Source, _import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the evaluation file `source`."""
    rows = source.json["rows"]
    columns = _find_score_columns(rows)
    primary = _select_primary(columns, rows, source.name)
    records = []
    for location, row in parsing.iter_array(f"{source.name}, rows", rows):
        with ErrorContext(location):
            records.append(_build_record(row, columns))
    details = [
        (record.expected, row.get("inputs.context")) for record, row in zip(records, rows, strict=True)
    ]
    ids.assign_ids(records, ids.disambiguate_ids([record.item_id for record in records], details))
    judges = sorted(
        {judge for row in rows for column in columns.values() if (judge := _get_judge(row, column))}
    )
    run = HarnessRun(
        records=records,
        primary=primary,
        metrics={name: _infer_metric(name, column, rows) for name, column in columns.items()},
        provenance={"grader": ", ".join(f"judge {judge}" for judge in judges)} if judges else {},
    )
    collector = GraderCollector()
    for name, column in columns.items():
        for record, row in zip(records, rows, strict=True):
            collector.add_grader([name], Grader(model=_get_judge(row, column)), record.item_id)
    run.graders = collector.build_graders()
    if len(columns) > 1:
        run.notes.append(f"The primary metric is {primary!r}; --primary selects another.")
    return [run]


def _is_present(value: Any) -> bool:
    """Return False for null, an empty string and the NaN that pandas writes for a missing cell."""
    return value is not None and value != "" and str(value) != "nan"


def _find_score_columns(rows: Any) -> dict[str, _ScoreColumn]:
    """Return the score columns by metric name. The SDK repeats a score under several keys."""
    columns: dict[tuple[str, str], _ScoreColumn] = {}
    for column_name in dict.fromkeys(name for row in rows for name in row):
        match = _OUTPUT_COLUMN.fullmatch(column_name)
        if not match or _BOOKKEEPING_KEY.fullmatch(match[2]):
            continue
        column = _ScoreColumn(evaluator=match[1], key=match[2])
        values = list(filter(_is_present, map(column.get_value, rows)))
        is_numeric = any(isinstance(value, int | float) for value in values)
        # A built-in evaluator that failed on every row still has a metric, whose results are errors.
        if is_numeric or (column.is_built_in and not values):
            key = column.evaluator, "" if column.key in ("score", "passed") else column.base_key
            if key not in columns or columns[key].key.endswith("passed"):
                columns[key] = column
    metric_names = [_get_metric_name(column) for column in columns.values()]
    name_counts = Counter(metric_names)
    return {
        name if name_counts[name] == 1 else f"{column.evaluator}.{column.key}": column
        for name, column in zip(metric_names, columns.values(), strict=True)
    }


def _get_metric_name(column: _ScoreColumn) -> str:
    """Return a name for `column` that does not depend on the SDK release, which varies the suffix."""
    if column.key in _GENERIC_KEYS:
        return f"{column.evaluator}.{column.key}"
    if _OVERLAP_METRIC.fullmatch(column.base_key):
        return f"{column.base_key.removesuffix('_score')}_score"
    return column.base_key if column.is_built_in else column.key


def _select_primary(columns: dict[str, _ScoreColumn], rows: Any, file_name: str) -> str:
    """Return a built-in metric, or else the first custom one that is evidently a grade.

    Column order cannot decide among built-in metrics: composite evaluators run their parts in parallel.
    """
    built_in_names = sorted(name for name, column in columns.items() if column.is_built_in)
    candidates = [
        name for key in _QUALITY_METRICS for name in built_in_names if columns[name].base_key == key
    ]
    candidates += [name for name in built_in_names if _OVERLAP_METRIC.fullmatch(columns[name].base_key)]
    candidates += built_in_names
    candidates += [
        name
        for name, column in columns.items()
        if column.key.endswith(("score", "passed")) or any(column.get_detail(row, "result") for row in rows)
    ]
    if candidates:
        return candidates[0]
    if not columns:
        raise InputError(f"{file_name} holds no scores: no evaluator returned a number.")
    column_names = [f"outputs.{column.evaluator}.{column.key}" for column in columns.values()]
    id_columns = [
        f"inputs.{name}" for name in (*_ID_FIELDS, *_QUESTION_FIELDS) if f"inputs.{name}" in rows[0]
    ]
    id_option = f"--map item_id={id_columns[0]} " if id_columns else ""
    raise InputError(
        f"{file_name} has only custom evaluators ({', '.join(column_names)}), and none is named as a score. "
        f"Name the score's column, as in {id_option}--map score={column_names[0]}"
    )


def _infer_metric(name: str, column: _ScoreColumn, rows: Any) -> Metric:
    """Return the metric `name`. Its direction comes from which scores passed, or else from its name."""
    higher_is_better = not (_RISK_METRIC.fullmatch(column.base_key) or names.is_lower_better(name))
    thresholds = set()
    for row in rows:
        score = column.get_value(row)
        threshold = column.get_detail(row, "threshold")
        if not all(type(value) in (int, float) and _is_present(value) for value in (score, threshold)):
            continue
        thresholds.add(float(threshold))
        result = column.get_detail(row, "result")
        if not column.is_built_in and score != threshold and result in ("pass", "fail"):
            higher_is_better = (score > threshold) == (result == "pass")
    common_threshold = thresholds.pop() if len(thresholds) == 1 else None
    return Metric(name, higher_is_better=higher_is_better, threshold=common_threshold)


def _get_judge(row: Any, column: _ScoreColumn) -> str | None:
    properties = column.get_detail(row, "properties")
    return to_text(
        properties.get("model") if isinstance(properties, dict) else column.get_detail(row, "model")
    )


def _build_record(row: Any, columns: dict[str, _ScoreColumn]) -> Record:
    inputs = {
        name.removeprefix("inputs."): value
        for name, value in row.items()
        if name.startswith("inputs.") and _is_present(value)
    }
    conversation = inputs.get("conversation")
    messages = conversation.get("messages", []) if isinstance(conversation, dict) else []
    user_messages = [message for message in messages if message.get("role") == "user"]
    question = _find_text(inputs, _QUESTION_FIELDS) or parsing.format_transcript(user_messages)
    expected = _find_text(inputs, _EXPECTED_FIELDS)
    target_output = _find_text(row, [f"outputs.{name}" for name in _OUTPUT_FIELDS])
    labels = extract_labels({name: value for name, value in inputs.items() if name not in _TEXT_FIELDS})
    record = Record(
        item_id=_build_item_id(inputs, question, expected),
        bucket=find_bucket(labels),
        input=question,
        expected=expected,
        output=target_output or _find_text(inputs, _OUTPUT_FIELDS) or parsing.format_transcript(messages),
        labels=labels,
    )
    reasons = []
    for name, column in columns.items():
        value = column.get_value(row)
        if reason := column.get_detail(row, "reason"):
            reasons.append(f"{name}: {reason}")
        states = (value, column.get_detail(row, "status"), column.get_detail(row, "result"))
        if any(state in _NOT_APPLICABLE for state in states):
            continue
        if isinstance(value, int | float) and _is_present(value):
            record.scores[name] = parsing.parse_number(value)
        else:
            record.errored_metrics += (name,)
    record.explanation = join_lines(reasons)
    record.error = join_lines(
        [f"{name}: the evaluator returned no score." for name in record.errored_metrics]
    )
    return record


def _find_text(values: Any, field_names: Collection[str]) -> str | None:
    return next((to_text(values[name]) for name in field_names if _is_present(values.get(name))), None)


def _build_item_id(inputs: dict[str, Any], question: str | None, expected: str | None) -> str:
    """Return the dataset's id, or else a hash of the question, or else a hash of the other inputs."""
    if item_id := _find_text(inputs, _ID_FIELDS):
        return item_id
    if question:
        return ids.build_content_id(question, question)
    stable_inputs = {
        name: value for name, value in inputs.items() if name not in (*_OUTPUT_FIELDS, "line_number")
    }
    return ids.build_content_id(expected, stable_inputs or inputs)
