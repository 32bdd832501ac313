"""Reader for the Berkeley Function Calling Leaderboard (BFCL).

A category's score file has the totals and the failures. The ids that passed are only in its result file.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from evaldash.errors import InputError
from evaldash.readers.harness import parsing, trials
from evaldash.readers.harness.detection import BFCL_FILE_STEM
from evaldash.readers.harness.parsing import ErrorContext, join_lines, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import SidecarFileError, Source, UnrecognizedFileError

_PRIMARY = "accuracy"
_INFERENCE_ERROR_PREFIX = "Error during inference"
# The directories between a model's directory and its files.
_GROUP_DIRECTORY = re.compile(r"(non_)?live|multi_turn|agentic|memory|kv|vector|rec_sum|format_sensitivity")


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return one run for the score file `source` and its model's other score files in `import_paths`."""
    if source.stem.endswith("_result"):
        if _is_read_with_score_file(source, import_paths):
            raise SidecarFileError("read with its score file")
        raise UnrecognizedFileError("a BFCL result file has no grades; import the category's score file")

    score_files = _list_score_files(source, import_paths)
    records = []
    models = set()
    for score_file in score_files:
        with ErrorContext(score_file.name):
            totals, *failures = [value for _, value in parsing.iter_json_lines(score_file)]
            records += _read_category(score_file, totals, failures, import_paths)
            models |= {parsing.parse_name(failure["model_name"]) for failure in failures}
    if len(models) > 1:
        raise InputError(
            f"The BFCL score files beside {source.name} are for several models "
            f"({', '.join(sorted(models))}); expected a directory per model."
        )
    model_directory = _get_model_directory(source.path.absolute()) if source.path else Path()
    model = models.pop() if models else model_directory.name
    run_notes = trials.describe_missing_results(
        "BFCL", trials.count_error_messages(record for record in records if not record.scores[_PRIMARY])
    )
    if len(score_files) > 1:
        run_notes.append(
            "The score is a mean over all entries. BFCL's overall accuracy weights the categories."
        )
    return [
        HarnessRun(records=records, primary=_PRIMARY, stem=model, labels={"model": model}, notes=run_notes)
    ]


def _is_read_with_score_file(result_file: Source, import_paths: Collection[Path]) -> bool:
    name_prefix = result_file.stem.removesuffix("result") + "score."
    score_paths = [path for path in import_paths if path.name.startswith(name_prefix)]
    result_paths = filter(None, (_find_result_path(path, import_paths) for path in score_paths))
    return any(result_file.path and path.samefile(result_file.path) for path in result_paths)


def _get_model_directory(path: Path) -> Path:
    return next(directory for directory in path.parents if not _GROUP_DIRECTORY.fullmatch(directory.name))


def _list_score_files(source: Source, import_paths: Collection[Path]) -> list[Source]:
    """Return the score files in `import_paths` with the model and release of `source`.

    Raises:
        SidecarFileError: If `source` is not the first of them.
    """
    if source.path is None or source.path not in import_paths:
        return [source]
    run_key = _get_run_key(source.path)
    paths = sorted(path for path in import_paths if "_score." in path.name and _get_run_key(path) == run_key)
    if paths[0] != source.path:
        raise SidecarFileError(f"read with {paths[0]}")
    return [Source.open(path) for path in paths]


def _get_run_key(path: Path) -> tuple[Path, str] | None:
    match = BFCL_FILE_STEM.fullmatch(Source(str(path)).stem)
    return (_get_model_directory(path), match["prefix"]) if match else None


def _find_result_path(score_path: Path, import_paths: Collection[Path]) -> Path | None:
    """Return the result file beside `score_path`, in BFCL's parallel `result` tree, or in `import_paths`."""
    file_name = Source(str(score_path)).stem.removesuffix("score") + "result.json"
    directory = score_path.absolute().parent
    directories = [score_path.parent]
    for ancestor in (directory, *directory.parents):
        if "score" in ancestor.name:
            result_root = ancestor.with_name(ancestor.name.replace("score", "result"))
            directories.append(result_root / directory.relative_to(ancestor))
    candidates = [directory / (file_name + suffix) for directory in directories for suffix in ("", ".gz")]
    model_name = _get_model_directory(score_path.absolute()).name
    candidates += sorted(
        path
        for path in import_paths
        if path.name.startswith(file_name) and _get_model_directory(path.absolute()).name == model_name
    )
    return next((path for path in candidates if path.is_file()), None)


def _read_category(
    score_file: Source, totals: Any, failures: list[Any], import_paths: Collection[Path]
) -> list[Record]:
    result_path = _find_result_path(score_file.path, import_paths) if score_file.path else None
    if result_path is None:
        raise InputError(
            f"{score_file.name} lists only the failures. Expected the other entries in "
            f"{score_file.stem.removesuffix('score')}result.json, beside it or in BFCL's result directory."
        )
    category = BFCL_FILE_STEM.sub(r"\g<category>", score_file.stem)
    records = []
    for location, response in parsing.iter_json_lines(Source.open(result_path)):
        with ErrorContext(location):
            records.append(_build_record(response, category))
    records_by_id = {record.item_id: record for record in records}
    failures_by_id = {_get_entry_id(failure, category): failure for failure in failures}

    failure_count = totals["total_count"] - totals["correct_count"]
    if len(failures_by_id) != failure_count:
        raise InputError(
            f"{score_file.name} lists {len(failures_by_id):,} failures, but its totals imply "
            f"{failure_count:,}. The file may be truncated."
        )
    if len(records_by_id) != totals["total_count"] or not failures_by_id.keys() <= records_by_id.keys():
        raise InputError(
            f"{result_path} has {len(records_by_id):,} entries, which are not the {totals['total_count']:,} "
            f"that {score_file.name} graded. Run `bfcl evaluate` again."
        )
    for entry_id, failure in failures_by_id.items():
        _apply_failure(records_by_id[entry_id], failure)
    return list(records_by_id.values())


def _get_entry_id(failure: Any, category: str) -> str:
    """Return the id of the entry that `failure` is about. Older releases write its position, from 1."""
    if not isinstance(failure["id"], int):
        return parsing.parse_name(failure["id"])
    return to_text((failure.get("prompt") or {}).get("id")) or f"{category}_{failure['id'] - 1}"


def _build_record(response: Any, category: str) -> Record:
    output = to_text(response["result"])
    is_inference_error = output is not None and output.startswith(_INFERENCE_ERROR_PREFIX)
    return Record(
        item_id=parsing.parse_name(response["id"]),
        scores={
            _PRIMARY: 1.0,
            **parsing.build_resource_scores(latency=_sum_latency(response.get("latency"))),
        },
        bucket=category,
        output=None if is_inference_error else output,
        error=output if is_inference_error else None,
    )


def _sum_latency(latency: Any) -> float | None:
    """Return `latency` in seconds. A multi-turn entry has a list of step latencies for every turn."""
    if not isinstance(latency, list):
        return parsing.parse_number(latency)
    return sum(filter(None, map(_sum_latency, latency))) or None


def _apply_failure(record: Record, failure: Any) -> None:
    error = failure.get("error")
    details = error if isinstance(error, dict) else failure
    turns = (failure.get("prompt") or {}).get("question")
    if isinstance(turns, list):
        messages = [message for turn in turns for message in (turn if isinstance(turn, list) else [turn])]
        record.input = join_lines([message["content"] for message in messages if message["role"] == "user"])
    record.scores[_PRIMARY] = 0.0
    record.expected = to_text(failure.get("possible_answer"))
    record.explanation = join_lines(
        [details.get("error_type"), join_lines(details.get("error_message", error))]
    )
