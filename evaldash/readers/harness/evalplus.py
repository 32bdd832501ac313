"""Reader for EvalPlus's `*_eval_results.json`, in its current layout and the earlier one."""

import re
from collections.abc import Collection, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from evaldash.errors import InputError
from evaldash.readers.harness import parsing
from evaldash.readers.harness.parsing import ErrorContext, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import Source

_BASE_METRIC = "base_pass"
_PLUS_METRIC = "plus_pass"  # Requires both the base tests and the extra tests.
_IS_PASS = {
    "pass": True,
    "success": True,
    "fail": False,
    "failed": False,
    "timeout": False,
    "timed out": False,
}
_MODEL_IN_STEM = re.compile(r"(.+)_[a-z]+(?:_gaudi)?_temp_\d")  # `<model>_<backend>_temp_<temperature>`
_MAX_TEST_INPUT_CHARS = 1000  # Generated inputs can be megabytes long.


def read_runs(source: Source, _import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the EvalPlus file `source`. A task's samples are its repeats."""
    records = []
    for task_id, task_results in source.json["eval"].items():
        with ErrorContext(f"{source.name}, {task_id}"):
            samples = task_results if isinstance(task_results, list) else _iter_old_samples(task_results)
            records += [_build_record(task_id, sample) for sample in samples]
    if not records:
        raise InputError(f"{source.name} holds no results: its `eval` object has no samples.")
    dataset, separator, _ = records[0].item_id.partition("/")
    model_match = _MODEL_IN_STEM.match(source.stem)
    run = HarnessRun(
        records=records,
        primary=_PLUS_METRIC if any(_PLUS_METRIC in record.scores for record in records) else _BASE_METRIC,
        suite=f"evalplus-{dataset.lower()}" if separator else None,
        timestamp=parsing.parse_iso_timestamp(source.json["date"]),
        labels={"model": model_match[1].replace("--", "/")} if model_match else {},
        provenance={"dataset_hash": parsing.parse_name(source.json["hash"])},
    )
    return [run]


def _iter_old_samples(task_results: Any) -> Iterator[dict[str, Any]]:
    """Yield the samples of the old layout, which has parallel lists of (status, details) pairs."""
    for base, plus in zip_longest(task_results["base"], task_results.get("plus") or ()):
        yield {"base_status": base[0], "plus_status": plus[0] if plus else None}


def _build_record(task_id: str, sample: Any) -> Record:
    passes_base = _parse_status(sample["base_status"])
    scores: dict[str, float | None] = {_BASE_METRIC: float(passes_base)}
    if sample.get("plus_status") is not None:  # It is null with `--base-only`.
        scores[_PLUS_METRIC] = float(_parse_status(sample["plus_status"]) and passes_base)
    return Record(
        item_id=task_id,
        scores=scores,
        output=to_text(sample.get("solution")),
        explanation=parsing.join_lines(
            [_describe_failure(sample, "base"), _describe_failure(sample, "plus")]
        ),
    )


def _parse_status(status: Any) -> bool:
    if status not in _IS_PASS:
        raise ValueError(f"expected the status pass, fail or timeout, found {status!r}")
    return _IS_PASS[status]


def _describe_failure(sample: Any, test_set: str) -> str | None:
    status = sample.get(f"{test_set}_status")
    if status is None or _IS_PASS[status]:
        return None
    failed_inputs = to_text(sample.get(f"{test_set}_fail_tests"))
    if failed_inputs and len(failed_inputs) <= _MAX_TEST_INPUT_CHARS:
        return f"{test_set} tests: {status} on {failed_inputs}"
    return f"{test_set} tests: {status}"
