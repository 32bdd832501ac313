"""Validation of a run's rows. Tables and harness logs both pass through `validate_runs`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from evaldash.errors import InputError
from evaldash.model import redaction
from evaldash.model.arrays import BoolArray, FloatArray, IntArray, StringArray
from evaldash.model.items import Items, compute_fingerprint
from evaldash.model.run import TEXT_COLUMNS, Run, create_run
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Results, get_reducer
from evaldash.readers import limits
from evaldash.readers.columns import Column, combine_keys, mark_group_starts


class MetricColumn(Struct, frozen=True):
    """The values of one metric for all rows of an `UnvalidatedRun`."""

    values: FloatArray  # NaN where a row has no score.
    status: IntArray
    present: BoolArray | None = None  # The rows to which this metric applies. None means all rows.


class UnvalidatedRun(Struct, frozen=True):
    """The rows of one run, in file order."""

    info: RunInfo
    has_timestamp: bool  # False if `info.timestamp` is the time of reading.
    source: str  # The file name, for error messages.
    describe_row: Callable[[int], str]  # Maps a row index to its location, such as "line 12".
    keys: dict[str, Column]  # Normalized columns: item_id, and optionally metric, bucket and cluster.
    scores: dict[str, MetricColumn]
    details: dict[str, Column] = {}  # Text columns and row labels.
    repeat: IntArray | None = None  # None numbers the rows of an item in file order.
    holdout: BoolArray | None = None
    weight: FloatArray | None = None

    def build_error(self, rows: Iterable[int], message: str) -> InputError:
        """Return an error that prefixes `message` with the file name and the locations of `rows`."""
        locations = " and ".join(self.describe_row(int(row)) for row in rows)
        return InputError(f"{self.source}, {locations}: {message}")


class _RowIndex(Struct, frozen=True, kw_only=True):
    """The rows of a run sorted by item, repeat and metric. All arrays are in that order."""

    order: IntArray  # The row's index in the file.
    item: IntArray  # The index of the row's item in `items`.
    repeat: IntArray
    is_attempt_start: BoolArray  # True for the first row of an (item, repeat) pair.
    items: Items
    is_file_sorted: bool


def validate_runs(unvalidated_runs: Iterable[UnvalidatedRun]) -> Iterator[Run]:
    """Yield a validated and redacted `Run` for every element of `unvalidated_runs`.

    Consecutive runs with identical item columns, as in most histories, share one index and one `Items`.

    Raises:
        InputError: If an id is empty, a result is duplicated, or a value exceeds a limit.
    """
    previous = None
    fingerprint_cache: dict[str, int] = {}
    scanner = _CredentialScanner()
    for unvalidated in unvalidated_runs:
        if previous is None or not _has_same_items(previous, unvalidated):
            index = _build_row_index(unvalidated, fingerprint_cache)
        previous = unvalidated
        run = _build_run(unvalidated, index)
        if scanner.may_contain_credentials(unvalidated):
            run = redaction.redact_run(run, has_timestamp=unvalidated.has_timestamp)
        yield run


class _CredentialScanner:
    """Scans the distinct values of a column once, however many runs of a file share them."""

    def __init__(self) -> None:
        self._last_scans: dict[str, tuple[StringArray, bool]] = {}

    def may_contain_credentials(self, run: UnvalidatedRun) -> bool:
        """Return False if redacting `run` is certain to change nothing."""
        columns = [*run.keys.items(), *run.details.items()]
        return (
            redaction.redact_run_info(run.info) != run.info
            or any(redaction.redact_text(name) != name for name in run.info.metrics)
            or any(self._scan_column(name, column.values) for name, column in columns)
        )

    def _scan_column(self, name: str, values: StringArray) -> bool:
        last_values, has_credentials = self._last_scans.get(name, (None, False))
        if values is not last_values:
            has_credentials = (
                redaction.is_credential_field(name) or redaction.redact_array(values) is not values
            )
            self._last_scans[name] = values, has_credentials
        return has_credentials


def _has_same_items(first: UnvalidatedRun, second: UnvalidatedRun) -> bool:
    """Return whether two runs are equal in every column that `_build_row_index` reads."""

    def list_columns(run: UnvalidatedRun) -> list[Any]:
        return [run.repeat, run.holdout, run.weight, run.details.get("expected"), *run.keys.values()]

    def are_equal(left: Any, right: Any) -> bool:
        if left is None or right is None:
            return left is right
        if isinstance(left, Column):
            return left.values is right.values and np.array_equal(left.codes, right.codes)
        return np.array_equal(left, right)

    if list(first.keys) != list(second.keys):
        return False
    return all(map(are_equal, list_columns(first), list_columns(second), strict=True))


def _build_row_index(run: UnvalidatedRun, fingerprint_cache: dict[str, int]) -> _RowIndex:
    item_ids = run.keys["item_id"]
    if not item_ids.codes.all():
        raise run.build_error(
            [item_ids.find_first_row(0)], "the item's id is empty; expected one on every row."
        )
    metric_codes = [run.keys["metric"].codes] if "metric" in run.keys else []
    repeat = run.repeat
    if repeat is None:
        repeat = _count_previous_occurrences(combine_keys([item_ids.codes, *metric_codes]))

    sort_key = combine_keys([item_ids.codes, repeat, *metric_codes])
    order = np.argsort(sort_key, kind="stable")
    is_unique = mark_group_starts(sort_key[order])
    if not is_unique.all():
        position = is_unique.argmin()
        rows = order[position - 1 : position + 1]
        raise run.build_error(
            rows,
            f"item {item_ids[rows[0]]!r} has two results for repeat {repeat[rows[0]]}; expected one. "
            "Remove one, or give each its own repeat number.",
        )

    is_item_start = mark_group_starts(item_ids.codes[order])
    item = is_item_start.cumsum(dtype=np.int32) - 1
    sorted_repeat = repeat[order].astype(np.int32)
    return _RowIndex(
        order=order,
        item=item,
        repeat=sorted_repeat,
        is_attempt_start=is_item_start | mark_group_starts(sorted_repeat),
        items=_build_items(run, order, item, fingerprint_cache),
        is_file_sorted=bool((order[1:] > order[:-1]).all()),
    )


def _count_previous_occurrences(key: IntArray) -> IntArray:
    """Return, for every row, the number of earlier rows with the same `key`."""
    order = np.argsort(key, kind="stable")
    counts = np.zeros(len(key), np.int32)
    is_group_start = mark_group_starts(key[order])
    if not is_group_start.all():
        group_starts = np.flatnonzero(is_group_start)
        counts[order] = np.arange(len(key)) - group_starts[is_group_start.cumsum() - 1]
    return counts


def _build_items(
    run: UnvalidatedRun, order: IntArray, item: IntArray, fingerprint_cache: dict[str, int]
) -> Items:
    """Return the items of `run`, given its sorted row indices `order` and their item indices `item`."""
    item_ids = run.keys["item_id"]
    item_count = int(item[-1]) + 1

    def reduce_to_items(values: Any, unique_column: str | None = None) -> Any:
        """Return every item's first nonzero value. If `unique_column` is named, its rows must agree."""
        sorted_values = values[order]
        if item_count == len(order):
            return sorted_values
        filled = np.flatnonzero(sorted_values)
        first_filled = filled[mark_group_starts(item[filled])]
        item_values = np.zeros(item_count, values.dtype)
        item_values[item[first_filled]] = sorted_values[first_filled]
        if unique_column:
            conflicts = filled[sorted_values[filled] != item_values[item[filled]]]
            if conflicts.size:
                original = first_filled[item[first_filled] == item[conflicts[0]]][0]
                rows = sorted(order[[original, conflicts[0]]])
                message = f"item {item_ids[rows[0]]!r} has two values of {unique_column}; expected one."
                raise run.build_error(rows, message)
        return item_values

    def reduce_key_column(name: str) -> StringArray | None:
        column = run.keys.get(name)
        if column is None or not column.codes.any():
            return None
        return column.decode(reduce_to_items(column.codes, name))

    fingerprints = None
    if "expected" in run.details:
        expected = run.details["expected"]
        fingerprints = _compute_fingerprints(
            expected.decode(reduce_to_items(expected.codes)), fingerprint_cache
        )
    return Items.from_columns(
        item_ids.decode(item_ids.codes[order[mark_group_starts(item)]]),
        bucket=reduce_key_column("bucket"),
        fingerprint=fingerprints,
        holdout=None if run.holdout is None else reduce_to_items(run.holdout),
        weight=None if run.weight is None else reduce_to_items(run.weight, "sample_weight"),
        cluster=reduce_key_column("cluster"),
    )


def _compute_fingerprints(expected_answers: StringArray, cache: dict[str, int]) -> IntArray:
    texts = expected_answers.to_pylist()
    cache.update({text: compute_fingerprint(text) for text in set(texts) - cache.keys()})
    return np.array([cache[text] for text in texts], np.int64)


def _build_run(run: UnvalidatedRun, index: _RowIndex) -> Run:
    results = {name: _build_results(run, index, name) for name in run.info.metrics}
    for metric in run.info.metrics.values():
        try:
            get_reducer(metric.reducer)
        except InputError as error:
            raise InputError(f"{run.source}: {error}") from None

    labels, details = _split_labels_from_details(run)
    info = replace(run.info, labels=labels)
    if not details:
        return create_run(info, index.items, results, has_timestamp=run.has_timestamp)
    limits.check_expanded_size(
        run.source,
        distinct_bytes=sum(column.values.nbytes for column in details.values()),
        expanded_bytes=sum(column.byte_count for column in details.values()),
    )
    read_details = _make_details_reader(run, index, details)
    validated = create_run(info, index.items, results, read_details(None), has_timestamp=run.has_timestamp)
    return replace(validated, read_details=read_details)


def _split_labels_from_details(run: UnvalidatedRun) -> tuple[dict[str, str], dict[str, Column]]:
    """Return the run's labels and its non-empty detail columns. A short constant column becomes a label."""
    labels = dict(run.info.labels)
    details = {}
    for name, column in sorted(run.details.items()):
        if not column.codes.any():
            continue
        is_label = (
            name not in TEXT_COLUMNS and column.is_constant and len(column[0]) <= limits.MAX_LABEL_CHARS
        )
        if is_label and labels.get(name) in (None, column[0]):
            labels[name] = column[0]
        else:
            details[name] = column
    return labels, details


def _build_results(run: UnvalidatedRun, index: _RowIndex, metric_name: str) -> Results:
    metric = run.scores[metric_name]
    order = index.order
    item = index.item
    repeat = index.repeat
    if metric.present is not None:
        positions = np.flatnonzero(metric.present[order])
        order = order[positions]
        item = item[positions]
        repeat = repeat[positions]
    rows = slice(None) if metric.present is None and index.is_file_sorted else order  # A slice avoids a copy.
    results = Results(item, repeat, metric.status[rows], metric.values[rows])

    is_too_large = np.abs(results.score) > limits.MAX_SCORE_MAGNITUDE
    if is_too_large.any():
        raise run.build_error(
            order[is_too_large][:1],
            f"{metric_name!r} is {results.score[is_too_large][0]}; "
            f"expected a finite number below {limits.MAX_SCORE_MAGNITUDE}.",
        )
    return _merge_attempt_rows(results)


def _merge_attempt_rows(results: Results) -> Results:
    """Return `results` with one row per (item, repeat) pair.

    A table with a row per metric has a cost or latency on several rows of one attempt. If those values
    are equal in every attempt they are copies; otherwise they are parts, and are summed.
    """
    is_attempt_start = mark_group_starts(results.item_index) | mark_group_starts(results.repeat)
    if is_attempt_start.all():
        return results
    attempt_starts = np.flatnonzero(is_attempt_start)
    score = np.fmax.reduceat(results.score, attempt_starts)
    if (score > np.fmin.reduceat(results.score, attempt_starts)).any():
        totals = np.add.reduceat(np.nan_to_num(results.score), attempt_starts)
        score = np.where(np.isnan(score), score, totals)
    status = np.minimum.reduceat(results.status, attempt_starts)
    return Results(results.item_index[attempt_starts], results.repeat[attempt_starts], status, score)


def _make_details_reader(
    run: UnvalidatedRun, index: _RowIndex, details: dict[str, Column]
) -> Callable[[list[str] | None], Any]:
    """Return a function that decodes the named columns, or all of them for None, into an Arrow table."""
    rows = index.order
    repeat = index.repeat
    key_columns = {"item_id": run.keys["item_id"]}
    if not index.is_attempt_start.all():
        varies_by_metric = any(
            (mark_group_starts(column.codes[rows]) & ~index.is_attempt_start).any()
            for column in details.values()
        )
        if varies_by_metric:
            key_columns["metric"] = run.keys["metric"]
        else:
            rows = rows[index.is_attempt_start]
            repeat = repeat[index.is_attempt_start]
    columns = key_columns | details

    def decode_column(name: str) -> Any:
        return repeat if name == "repeat" else columns[name].decode_in_chunks(columns[name].codes[rows])

    def read_details(names: list[str] | None) -> Any:
        return pa.table({name: decode_column(name) for name in names or ["item_id", "repeat", *columns]})

    return read_details
