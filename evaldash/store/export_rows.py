"""Converting a run to rows of the exported long table, and back.

On a run's first row, the marker column holds the metadata that a table cannot express (such as directions
and thresholds) and a checksum of the rows. Rows that match it decode to the identical run.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaldash.model.arrays import (
    IntArray,
    StringArray,
    dictionary_encode,
    find_indices,
    take_strings,
    update_digest,
)
from evaldash.model.items import Items
from evaldash.model.run import DETAIL_KEYS, TEXT_COLUMNS, Run
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Results
from evaldash.store.layout import decode_record, encode_record
from evaldash.store.parquet import STATUS_NAMES, build_score_tables, deduplicate_column_names

MARKER_COLUMN = "evaldash_export"
TEXT_TYPE = pa.large_string()

# The runs' texts and labels are between the leading and the trailing columns.
_LEADING_COLUMNS = (
    "suite",
    "run_id",
    "timestamp",
    "system",
    "item_id",
    "bucket",
    "metric",
    "repeat",
    "status",
    "score",
)
_TRAILING_COLUMNS = ("uncounted_score", "holdout", "sample_weight", "cluster", "fingerprint", MARKER_COLUMN)
_NON_TEXT_TYPES = {
    "timestamp": pa.timestamp("us", "UTC"),
    "repeat": pa.int32(),
    "score": pa.float64(),
    "uncounted_score": pa.float64(),
    "holdout": pa.bool_(),
    "sample_weight": pa.float64(),
    "fingerprint": pa.int64(),
}
_REPEAT_LIMIT = 2**31  # `repeat` is an int32


def build_export_schema(column_names: Sequence[str]) -> Any:
    """Return the Arrow schema of an export that has the columns `column_names`."""
    return pa.schema({name: _NON_TEXT_TYPES.get(name, TEXT_TYPE) for name in column_names})


class ExportLayout:
    """The columns of an export of `runs`. A label whose name is already taken gets a numeric suffix.

    Args:
        runs: The exported runs.
        reserved_names: Further names that no label may have.
    """

    def __init__(self, runs: Sequence[RunInfo], reserved_names: Sequence[str] = ()) -> None:
        distinct_names = dict.fromkeys(
            name for run in runs for name in (*run.labels, *run.provenance, *_get_detail_columns(run))
        )
        field_names = sorted(distinct_names, key=lambda name: name not in TEXT_COLUMNS)  # texts, then labels
        fixed_columns = [*_LEADING_COLUMNS, *_TRAILING_COLUMNS, *reserved_names]
        column_names = deduplicate_column_names([*fixed_columns, *field_names])[len(fixed_columns) :]
        self._column_by_field = dict(zip(field_names, column_names, strict=True))
        self.schema = build_export_schema([*_LEADING_COLUMNS, *column_names, *_TRAILING_COLUMNS])

    def build_table(self, run: Run, system: str) -> Any:
        """Return one row per result of `run`, grouped by metric, with `system` in the column of that name."""
        info = run.info
        scores = pa.concat_tables(build_score_tables(run))
        row_count = len(scores)
        columns = dict(zip(scores.column_names, scores.columns, strict=True))
        columns["timestamp"] = pa.repeat(info.timestamp, row_count)
        columns["system"] = pa.repeat(system, row_count)
        for name, value in {**info.labels, **info.provenance}.items():
            columns[self._column_by_field[name]] = pa.repeat(value, row_count)
        detail_columns = {name: self._column_by_field[name] for name in _get_detail_columns(info)}
        details = run.details
        if details is not None:
            detail_rows = find_indices(_compute_table_keys(run, scores), _compute_table_keys(run, details))
            for name, column_name in detail_columns.items():
                columns[column_name] = take_strings(details[name].cast(TEXT_TYPE), detail_rows)

        nulls = pa.nulls(row_count)
        typed_columns = [columns.get(field.name, nulls).cast(field.type) for field in self.schema]
        table = pa.table(typed_columns, self.schema.names)
        record = encode_record(
            {"info": info.to_json(), "columns": detail_columns, "rows": _compute_checksum(table)}
        )
        markers = pa.concat_arrays(
            [pa.array([record.decode().rstrip()], TEXT_TYPE), nulls[1:].cast(TEXT_TYPE)]
        )
        return table.set_column(table.num_columns - 1, MARKER_COLUMN, markers)


def decode_exported_run(table: Any, source: str) -> Run | None:
    """Return the run that was exported as `table`, or None if the rows have been edited since.

    Args:
        table: The rows of one run, as an Arrow table.
        source: The name of the file, for error messages.
    """
    table = table.cast(build_export_schema(table.column_names))
    try:
        fields = decode_record((table[MARKER_COLUMN][0].as_py() or "").encode(), source)
    except ValueError:
        return None
    if fields["rows"] != _compute_checksum(table):
        return None

    info = RunInfo.from_json(fields["info"])
    item_indices, item_ids = dictionary_encode(_to_string_array(table["item_id"]))
    metric_indices = find_indices(_to_string_array(table["metric"]), pa.array(list(info.metrics)))
    repeats = table["repeat"].to_numpy()
    statuses = find_indices(_to_string_array(table["status"]), pa.array(STATUS_NAMES)).astype(np.int8)
    scores = pc.coalesce(table["score"], table["uncounted_score"]).to_numpy()
    results = {}
    for metric_index, metric in enumerate(info.metrics):
        rows = metric_indices == metric_index
        results[metric] = Results(item_indices[rows], repeats[rows], statuses[rows], scores[rows])
    detail_keys = _compute_detail_keys(info, item_indices, repeats, metric_indices)
    details = _extract_details(table, info, fields["columns"], detail_keys)
    return Run(info, _extract_items(table, item_ids, item_indices), results, details.select)


def _get_detail_columns(info: RunInfo) -> list[str]:
    """Return the names of the run's texts and item labels."""
    return [name for name in info.columns if name not in DETAIL_KEYS]


def _to_string_array(column: Any) -> StringArray:
    return column.cast(pa.string()).combine_chunks()


def _compute_detail_keys(
    info: RunInfo, item_indices: IntArray, repeats: IntArray, metric_indices: IntArray
) -> IntArray:
    """Return an integer per row that identifies its row in the run's details, and sorts in their order."""
    attempt_keys: IntArray = item_indices.astype(np.int64) * _REPEAT_LIMIT + repeats.astype(np.int64)
    if "metric" not in info.columns:
        return attempt_keys
    return attempt_keys * (len(info.metrics) + 1) + metric_indices + 1


def _compute_table_keys(run: Run, table: Any) -> Any:
    """Return `_compute_detail_keys` for `table`, the scores or details of `run`, as an Arrow array."""
    item_indices = find_indices(_to_string_array(table["item_id"]), run.items.ids)
    metric_indices: IntArray = np.empty(0, int)
    if "metric" in run.info.columns:
        metric_indices = find_indices(_to_string_array(table["metric"]), pa.array(list(run.info.metrics)))
    return pa.array(_compute_detail_keys(run.info, item_indices, table["repeat"].to_numpy(), metric_indices))


def _extract_details(table: Any, info: RunInfo, detail_columns: Mapping[str, str], keys: IntArray) -> Any:
    """Return the first row of `table` for each of `keys`, with the columns of the run's details."""
    details = pa.table({name: table[detail_columns.get(name, name)] for name in info.columns})
    if not detail_columns:
        return details
    rows = np.arange(len(details))
    if "metric" in info.columns:
        # A metric that was imported from a separate column, such as cost, has no row of details.
        has_text = np.logical_or.reduce([np.asarray(details[name].is_valid()) for name in detail_columns])
        rows = rows[has_text]
    _, first_indices = np.unique(keys[rows], return_index=True)
    return details.take(rows[first_indices])


def _extract_items(table: Any, item_ids: StringArray, item_indices: IntArray) -> Items:
    _, first_rows = np.unique(item_indices, return_index=True)
    items = table.select(["bucket", "fingerprint", "holdout", "sample_weight", "cluster"]).take(first_rows)
    weights = items["sample_weight"]
    clusters = items["cluster"]
    return Items(
        ids=item_ids,
        bucket=_to_string_array(items["bucket"]),
        fingerprint=items["fingerprint"].fill_null(0).to_numpy(),
        holdout=items["holdout"].fill_null(False).to_numpy(),
        weight=None if weights.null_count else weights.to_numpy(),
        cluster=None if clusters.null_count == len(clusters) else _to_string_array(clusters),
    )


def _compute_checksum(table: Any) -> str:
    """Return a hash of the values in `table` that ignores the marker and entirely null columns."""
    digest = hashlib.sha256()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name == MARKER_COLUMN or column.null_count == len(column):
            continue
        digest.update(json.dumps(name).encode())
        if column.type == TEXT_TYPE:
            update_digest(digest, column)
        else:
            numbers = column.cast(pa.int64()) if name == "timestamp" else column
            floats = numbers.cast(pa.float64(), safe=False).fill_null(np.inf).to_numpy()
            digest.update(floats + 0.0)  # the addition turns -0.0 into 0.0
    return digest.hexdigest()[:32]
