"""A run as Parquet: `scores.parquet`, with one row group per metric, and its texts in `details.parquet`."""

from collections.abc import Buffer, Iterable
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.parquet as pq  # loads Arrow's cloud file systems, which a gate on files does not need

from evaldash.model.items import Items
from evaldash.model.metric import Status
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Results

SCORES_FILE = "scores.parquet"
DETAILS_FILE = "details.parquet"
DATA_FILES = (SCORES_FILE, DETAILS_FILE)

# The stored name of each status code, by code.
STATUS_NAMES = ["ok", "error", "skipped"]

_RUN_COLUMNS = ("suite", "run_id")
_ITEM_COLUMNS = ("item_index", "item_id", "bucket", "fingerprint", "holdout", "sample_weight", "cluster")
_RESULT_COLUMNS = ("item_index", "repeat", "status", "score", "uncounted_score")


def encode_run(run: Run) -> dict[str, Buffer]:
    """Return the content of each Parquet file of `run`, by file name."""
    files = {SCORES_FILE: _encode_scores(run)}
    details = run.details
    if details is not None:
        files[DETAILS_FILE] = encode_details(details, run.info)
    return files


def encode_details(details: Any, info: RunInfo) -> Buffer:
    """Return the content of `details.parquet` for the Arrow table `details` of the run `info`."""
    run_columns = _build_run_columns(info, len(details))
    column_names = deduplicate_column_names([*run_columns, *details.column_names])
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table([*run_columns.values(), *details.columns], column_names),
        sink,
        compression="zstd",
        use_dictionary=list(run_columns),
        store_schema=False,
        write_statistics=False,
    )
    content: Buffer = sink.getvalue()
    return content


def decode_details(data: bytes, info: RunInfo, column_names: list[str]) -> Any:
    """Return the columns `column_names` of `data`, the `details.parquet` of the run `info`."""
    # Columns are selected by index, because Arrow takes the name `a.b` for a field of a column `a`.
    column_indices = [len(_RUN_COLUMNS) + info.columns.index(name) for name in column_names]
    reader = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False).reader
    return reader.read_all(column_indices=column_indices, use_threads=False).rename_columns(column_names)


def concatenate_files(files: Iterable[bytes]) -> bytes:
    """Return one Parquet file with the rows of `files`, in order. A column that a file lacks is null."""
    tables = [
        pq.ParquetFile(pa.BufferReader(data), pre_buffer=False).read(use_threads=False) for data in files
    ]
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.concat_tables(tables, promote_options="default").combine_chunks(),
        sink,
        compression="zstd",
        store_schema=False,
    )
    return bytes(sink.getvalue())


def deduplicate_column_names(names: Iterable[str]) -> list[str]:
    """Return `names`, with a numeric suffix on each that is empty or repeats an earlier one in any case."""
    names_by_lowercase: dict[str, str] = {}
    for name in names:
        candidates = chain([name] if name else [], (f"{name}_{number}" for number in count(2)))
        unique_name = next(
            candidate for candidate in candidates if candidate.lower() not in names_by_lowercase
        )
        names_by_lowercase[unique_name.lower()] = unique_name
    return list(names_by_lowercase.values())


def build_score_tables(run: Run) -> list[Any]:
    """Return one Arrow table of results per metric of `run`, without the optional columns that it lacks."""
    has_uncounted_scores = any(
        not np.isnan(results.score[results.status != Status.OK.value]).all()
        for results in run.results.values()
    )
    return [_build_score_table(run, metric, has_uncounted_scores) for metric in run.info.metrics]


class ScoresFile:
    """A reader that decodes only the requested parts of a verified `scores.parquet`."""

    def __init__(self, data: Buffer, info: RunInfo) -> None:
        self._file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=["status"], pre_buffer=False)
        self._info = info
        self._stored_columns = set(self._file.schema_arrow.names)

    def read_items(self) -> Items:
        """Return the run's items."""
        column_names = [name for name in _ITEM_COLUMNS if name in self._stored_columns]
        table = self._file.read_row_group(0, column_names, use_threads=False)
        first_rows = np.flatnonzero(np.diff(table["item_index"], prepend=-1))  # rows are sorted by item
        if len(first_rows) < self._info.n_items:  # some items have no result for the first metric
            table = self._file.read(column_names, use_threads=False)
            _, first_rows = np.unique(table["item_index"], return_index=True)
            table = table.take(first_rows)
        elif len(first_rows) < len(table):
            table = table.take(first_rows)
        columns = {name: table[name].combine_chunks() for name in column_names}

        def to_numpy(name: str) -> Any:
            return np.asarray(columns[name]) if name in columns else None

        return Items.from_columns(
            columns["item_id"],
            bucket=columns["bucket"],
            fingerprint=to_numpy("fingerprint"),
            holdout=to_numpy("holdout"),
            weight=to_numpy("sample_weight"),
            cluster=columns.get("cluster"),
        )

    def read_results(self, metric: str) -> Results:
        """Return the run's results for `metric`."""
        column_names = [name for name in _RESULT_COLUMNS if name in self._stored_columns]
        row_group = list(self._info.metrics).index(metric)
        table = self._file.read_row_group(row_group, column_names, use_threads=False)
        status = table["status"].combine_chunks()
        status_codes = np.array([STATUS_NAMES.index(name) for name in status.dictionary.to_pylist()], np.int8)
        score = table["score"].to_numpy()
        if "uncounted_score" in self._stored_columns:
            score = np.where(np.isnan(score), table["uncounted_score"].to_numpy(), score)
        return Results(
            item_index=table["item_index"].to_numpy(),
            repeat=table["repeat"].to_numpy(),
            status=status_codes.take(status.indices.to_numpy()),
            score=score,
        )


def _encode_scores(run: Run) -> Buffer:
    tables = build_score_tables(run)
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        tables[0].schema,
        compression="zstd",
        use_dictionary=[*_RUN_COLUMNS, "bucket", "metric", "status", "cluster"],
        column_encoding={
            "item_id": "DELTA_BYTE_ARRAY",
            "item_index": "DELTA_BINARY_PACKED",
            "repeat": "DELTA_BINARY_PACKED",
        },
        write_statistics=False,
        store_schema=False,
    ) as writer:
        for table in tables:
            writer.write_table(table, row_group_size=max(len(table), 1))
    content: Buffer = sink.getvalue()
    return content


def _build_score_table(run: Run, metric: str, has_uncounted_scores: bool) -> Any:
    results = run.results[metric]
    item_indices = results.item_index.astype(np.int32, copy=False)
    row_count = len(item_indices)
    has_one_row_per_item = row_count == len(run.items) and bool((np.diff(item_indices) == 1).all())
    row_items = run.items if has_one_row_per_item else run.items.take(item_indices)
    is_ok = results.status == Status.OK.value
    is_unscored = np.isnan(results.score)
    columns = _build_run_columns(run.info, row_count) | {
        "item_id": row_items.ids,
        "bucket": row_items.bucket,
        "metric": _build_constant_column(metric, row_count),
        "repeat": results.repeat.astype(np.int32, copy=False),
        "status": pa.DictionaryArray.from_arrays(results.status.astype(np.int8), STATUS_NAMES, safe=False),
        "score": pa.array(results.score, pa.float64(), mask=is_unscored | ~is_ok),
        "item_index": item_indices,
    }
    if has_uncounted_scores:
        columns["uncounted_score"] = pa.array(results.score, pa.float64(), mask=is_unscored | is_ok)
    if run.items.fingerprint.any():
        columns["fingerprint"] = row_items.fingerprint
    if run.items.holdout.any():
        columns["holdout"] = row_items.holdout
    if run.items.weight is not None:
        columns["sample_weight"] = row_items.weight
    if run.items.cluster is not None:
        columns["cluster"] = row_items.cluster
    return pa.table(columns)


def _build_run_columns(info: RunInfo, row_count: int) -> dict[str, Any]:
    return {
        "suite": _build_constant_column(info.suite, row_count),
        "run_id": _build_constant_column(info.run_id, row_count),
    }


def _build_constant_column(text: str, row_count: int) -> Any:
    return pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int8), [text], safe=False)
