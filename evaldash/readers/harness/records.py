"""The row-oriented runs that harness readers return, and their conversion to columns."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from msgspec import Struct

from evaldash.errors import InputError
from evaldash.model.arrays import BoolArray, IntArray
from evaldash.model.graders import Grader, RunGraders
from evaldash.model.metric import RESOURCE_METRICS, Metric, Status
from evaldash.model.redaction import redact_text
from evaldash.model.run import TEXT_COLUMNS
from evaldash.model.run_info import DEFAULT_NAME, RunInfo
from evaldash.readers import limits, names
from evaldash.readers.columns import Column, replace_lone_surrogates
from evaldash.readers.harness.graders import sanitize_grader
from evaldash.readers.numbers import parse_flag
from evaldash.readers.source import Source
from evaldash.readers.validation import MetricColumn, UnvalidatedRun


class Record(Struct, kw_only=True):
    """One attempt at one item."""

    item_id: str = ""  # Empty until the reader has derived it.
    scores: dict[str, float | None] = {}  # Includes `cost` (USD) and `latency` (s). None means unscored.
    status: Literal["ok", "error", "skipped"] = "ok"
    errored_metrics: tuple[str, ...] = ()  # Metrics whose grader failed although the attempt succeeded.
    repeat: int | None = None  # None numbers the records of an item in file order.
    bucket: str | None = None
    input: str | None = None
    expected: str | None = None
    output: str | None = None
    explanation: str | None = None
    error: str | None = None
    labels: dict[str, str] = {}  # Item columns. Never put configuration here.


class HarnessRun(Struct, kw_only=True):
    """One run of a harness log, before validation."""

    records: list[Record] = []
    primary: str
    metrics: dict[str, Metric] = {}  # The directions, thresholds and reducers that the log declares.
    suite: str | None = None
    run_id: str | None = None  # None names the run after `stem`, or else after its file.
    stem: str | None = None
    timestamp: datetime | None = None
    system: str | None = None
    labels: dict[str, str] = {}
    # Baseline files without per-metric graders are compared by `grader`, so its text must not change.
    provenance: dict[str, str] = {}
    graders: dict[str, tuple[Grader, ...]] = {}  # By metric.
    finished: bool = True
    notes: list[str] = []  # Shown in the import report.


def convert_harness_run(run: HarnessRun, source: Source, now: datetime) -> UnvalidatedRun:
    """Return `run` in the columnar form that `validate_runs` takes.

    Args:
        run: The run to convert.
        source: The file that it was read from.
        now: The timestamp to use if the run has none.
    """
    records = run.records
    if not records:
        raise InputError(f"{source.name} holds no results: the run ended before its first item.")
    try:
        scores = _build_metric_columns(run)
        keys = {
            "item_id": _build_column([record.item_id for record in records], source).normalized,
            "bucket": _build_column(_resolve_buckets(records), source).normalized,
        }
        details = {
            name: _build_column([getattr(record, name) for record in records], source)
            for name in TEXT_COLUMNS
        }
        holdout = None
        for name in dict.fromkeys(name for record in records for name in record.labels):
            column = _build_column([record.labels.get(name) for record in records], source).normalized
            if name == "cluster":
                keys[name] = column
            elif names.is_field(name, "holdout"):
                holdout = _parse_flags(column)
            else:
                details[names.to_label_name(replace_lone_surrogates(name))] = column
        repeats = [record.repeat for record in records]
        # The unsigned type rejects negative repeat numbers.
        repeat = None if None in repeats else np.array(repeats, np.uint32).astype(np.int64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{source.name} is corrupt: a value has the wrong type ({error}).") from None
    return UnvalidatedRun(
        info=_build_run_info(run, scores, source, now),
        has_timestamp=run.timestamp is not None,
        source=source.name,
        describe_row=lambda row: f"record {row + 1}",
        keys=keys,
        scores={replace_lone_surrogates(name): column for name, column in scores.items()},
        details=details,
        repeat=repeat,
        holdout=holdout,
    )


def _build_run_info(
    run: HarnessRun, scores: dict[str, MetricColumn], source: Source, now: datetime
) -> RunInfo:
    metrics = {}
    for name, column in scores.items():
        if name != run.primary and name in RESOURCE_METRICS and np.isnan(column.values).all():
            continue
        metric = run.metrics.get(name) or Metric(name, higher_is_better=not names.is_lower_better(name))
        metrics[replace_lone_surrogates(name)] = replace(metric, name=replace_lone_surrogates(name))
    stem = replace_lone_surrogates(run.stem or source.stem)
    timestamp = run.timestamp or now
    return RunInfo(
        suite=replace_lone_surrogates(run.suite or DEFAULT_NAME),
        run_id=replace_lone_surrogates(run.run_id or stem),
        timestamp=timestamp.replace(tzinfo=timestamp.tzinfo or UTC).astimezone(UTC),
        metrics=metrics,
        primary=replace_lone_surrogates(run.primary),
        system=run.system and replace_lone_surrogates(run.system),
        labels={
            replace_lone_surrogates(name): replace_lone_surrogates(value)
            for name, value in run.labels.items()
        },
        provenance={name: replace_lone_surrogates(value) for name, value in run.provenance.items()},
        finished=run.finished,
        stem=None if run.run_id else stem,
        graders=_build_run_graders(run),
    )


def _build_run_graders(run: HarnessRun) -> RunGraders | None:
    if not run.graders:
        return None
    summary = run.provenance.get("grader")
    return RunGraders(
        summary=summary and redact_text(replace_lone_surrogates(summary)),
        by_metric={
            replace_lone_surrogates(metric): tuple(map(sanitize_grader, graders))
            for metric, graders in run.graders.items()
        },
    )


def _resolve_buckets(records: list[Record]) -> list[str | None]:
    """Return the first bucket of every record's item, because metadata can change between repeats."""
    first_buckets = {record.item_id: record.bucket for record in reversed(records) if record.bucket}
    return [first_buckets.get(record.item_id) for record in records]


def _build_column(texts: list[str | None], source: Source) -> Column:
    column = Column.from_texts(texts)
    oversized_row = column.find_oversized_row()
    if oversized_row is not None:
        raise limits.build_cell_size_error(f"{source.name}, record {oversized_row + 1}")
    return column


def _parse_flags(column: Column) -> BoolArray:
    return np.array([parse_flag(text) for text in column.values.to_pylist()])[column.codes]


def _build_metric_columns(run: HarnessRun) -> dict[str, MetricColumn]:
    """Return a column for every metric that a record names, with the primary first."""
    status = np.array([Status[record.status.upper()].value for record in run.records], np.int8)
    metric_names = (name for record in run.records for name in (*record.scores, *record.errored_metrics))
    return {
        name: _build_metric_column(run, name, status) for name in dict.fromkeys([run.primary, *metric_names])
    }


def _build_metric_column(run: HarnessRun, name: str, record_status: IntArray) -> MetricColumn:
    values = np.array([record.scores.get(name) for record in run.records], float)
    has_grader_error = np.array([name in record.errored_metrics for record in run.records])
    status = np.where(has_grader_error, Status.ERROR.value, record_status).astype(np.int8)
    if name in RESOURCE_METRICS:
        return MetricColumn(values, status)
    # A metric does not apply to a successful record that has other metrics but not this one.
    applies = [
        name in record.scores or (name == run.primary and _is_ungraded(record)) for record in run.records
    ]
    return MetricColumn(values, status, (status != Status.OK.value) | applies)


def _is_ungraded(record: Record) -> bool:
    return not record.errored_metrics and record.scores.keys() <= set(RESOURCE_METRICS)
