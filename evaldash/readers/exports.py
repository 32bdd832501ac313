"""Reader for the files that `evaldash export` writes. An unmodified export restores its runs exactly."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from evaldash.errors import InputError
from evaldash.model.run import Run
from evaldash.model.spreadsheet import unescape_formulas
from evaldash.readers import limits
from evaldash.readers.source import Source, UnrecognizedFileError
from evaldash.store.export_rows import MARKER_COLUMN, TEXT_TYPE, build_export_schema, decode_exported_run
lazy from evaldash.store.database import open_exported_results

_CSV_HEADER_PREFIX = b'"suite","run_id","timestamp","system","item_id",'
_PARQUET_MAGIC = b"PAR1"
_DUCKDB_MAGIC = b"DUCK"
_DUCKDB_MAGIC_OFFSET = 8


def read_export(source: Source) -> list[Run] | None:
    """Return the runs in `source`, or None if it is not an export or was edited and is now a plain table."""
    head = source.head
    if head.startswith(_DUCKDB_MAGIC, _DUCKDB_MAGIC_OFFSET):
        return _read_database(source)
    try:
        if head.startswith(_CSV_HEADER_PREFIX) and MARKER_COLUMN.encode() in head:
            return _restore_runs(_iter_csv_batches(source), source.name)
        if head.startswith(_PARQUET_MAGIC):
            return _restore_runs(_iter_parquet_batches(source), source.name)
    except pa.ArrowException, OSError, ValueError, KeyError, csv.Error:
        pass  # The table reader reports the problem with its location.
    return None


def _iter_csv_batches(source: Source) -> Iterator[Any]:
    header = next(csv.reader(source.head.decode(errors="replace").splitlines(keepends=True)))
    column_names = unescape_formulas(pa.array(header)).to_pylist()
    with source.open_stream() as file:
        reader = pyarrow.csv.open_csv(
            file,
            read_options=pyarrow.csv.ReadOptions(block_size=limits.MAX_CELL_BYTES, use_threads=False),
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=build_export_schema(header),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        for batch in reader:
            columns = [
                unescape_formulas(column) if column.type == TEXT_TYPE else column for column in batch.columns
            ]
            yield pa.table(columns, column_names)


def _iter_parquet_batches(source: Source) -> Iterator[Any]:
    file = pyarrow.parquet.ParquetFile(source.path or pa.BufferReader(source.data))
    if MARKER_COLUMN in file.schema_arrow.names:
        yield from file.iter_batches()


def _read_database(source: Source) -> list[Run]:
    if source.path is None:
        raise InputError(f"{source.name} is a DuckDB file, which can only be imported from a path.")
    with open_exported_results(source.path) as batches:
        if batches is None:
            raise UnrecognizedFileError("it is a DuckDB file that evaldash did not write", source.name)
        runs = _restore_runs(batches, source.name)
    if runs is None:
        raise InputError(
            f"{source.name} was changed after its export. Save its `results` as Parquet and import that."
        )
    return runs


def _restore_runs(batches: Iterable[Any], file_name: str) -> list[Run] | None:
    """Return the runs in `batches`, or None if there are none or one of them was edited."""
    runs: list[Run] = []
    for table in _split_by_run(batches):
        run = decode_exported_run(table, file_name)
        if run is None:
            return None
        if runs and runs[-1].items.digest == run.items.digest:
            run = replace(run, items=runs[-1].items)  # Keep one copy in memory.
        runs.append(run)
    return runs or None


def _split_by_run(batches: Iterable[Any]) -> Iterator[Any]:
    """Yield one table per run. A run starts at every row whose marker column is not null."""
    pending: list[Any] = []
    for batch in map(pa.table, batches):
        run_starts = np.flatnonzero(batch[MARKER_COLUMN].is_valid()).tolist()
        for segment_index, (start, end) in enumerate(pairwise([0, *run_starts, len(batch)])):
            if segment_index > 0 and pending:
                yield pa.concat_tables(pending)
                pending = []
            if end > start:
                pending.append(batch[start:end])
    if pending:
        yield pa.concat_tables(pending)
