"""Read tables with typed columns: Parquet files and data frames."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.parquet as pq

from evaldash.errors import InputError
from evaldash.model.read_options import ReadOptions
from evaldash.readers import limits
from evaldash.readers.source import Source
from evaldash.readers.tables.header import build_column_names
from evaldash.readers.tables.objects import flatten_column
from evaldash.readers.tables.table import Batch, RawTable, get_batch_size
lazy from evaldash.readers.tables.json_document import read_objects

_FRAME_NAME = "data frame"  # serves as both the source name and the format name
_BATCH_ROWS = 100_000
# Run-length encoding stores any number of rows in a few bytes, so each row counts as at least one bit.
_MAX_ROWS_PER_BYTE = 8


def read_parquet(source: Source) -> RawTable:
    """Open the Parquet file `source` as a table."""

    def read_batches() -> Iterator[Batch]:
        with source.open_stream() as stream:
            try:
                file = stream if stream.seekable() else pa.BufferReader(source.data)
                yield from _read_parquet_batches(file, source)
            except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
                raise InputError(f"{source.name} is a corrupt or truncated Parquet file ({error}).") from None

    return RawTable(name=source.name, format="Parquet", read_batches=read_batches, locate_row=_locate_row)


def read_frame(frame: Any, options: ReadOptions) -> RawTable:
    """Open an in-memory object as a table.

    Args:
        frame: A pandas DataFrame or Series, any object that `pyarrow.table` accepts, or lists and dicts
            in one of the supported JSON shapes.
        options: The import options.
    """
    if isinstance(frame, list | dict):
        return read_objects(frame, _FRAME_NAME, options)

    def read_batches() -> Iterator[Batch]:
        if arrow_table is None:
            return _read_pandas_batches(frame)
        return _convert_record_batches(arrow_table.to_batches(_BATCH_ROWS), arrow_table.schema, _FRAME_NAME)

    is_pandas = hasattr(frame, "reset_index") and hasattr(frame, "iloc")
    try:
        arrow_table = None if is_pandas else pa.table(frame)
    except TypeError, ValueError:
        raise InputError(f"Expected a path, a file or a data frame; got {type(frame).__name__}.") from None
    return RawTable(name=_FRAME_NAME, format=_FRAME_NAME, read_batches=read_batches, locate_row=_locate_row)


def _locate_row(row: int) -> str:
    return f"row {row + 1}"


def _read_parquet_batches(file: Any, source: Source) -> Iterator[Batch]:
    schema = pq.read_schema(file)
    string_columns = [field.name for field in schema if _is_string_type(field.type)]
    parquet_file = pq.ParquetFile(file, read_dictionary=string_columns)

    metadata = parquet_file.metadata
    page_bytes = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
    decompressed_bytes = max(page_bytes, metadata.num_rows // _MAX_ROWS_PER_BYTE)
    limits.check_decompressed_size(source.name, source.size, decompressed_bytes, limits.MAX_STREAMED_BYTES)

    record_batches = parquet_file.iter_batches(_BATCH_ROWS, use_threads=False)
    batches = _convert_record_batches(record_batches, schema, source.name)
    yield from _add_range_indexes(batches, schema.pandas_metadata or {})


def _add_range_indexes(batches: Iterable[Batch], pandas_metadata: Any) -> Iterator[Batch]:
    """Add a column for each named pandas RangeIndex, which Parquet stores only as a start and a step."""
    range_indexes = [index for index in pandas_metadata.get("index_columns", ()) if isinstance(index, dict)]
    row_count = 0
    for batch in batches:
        rows = row_count + np.arange(get_batch_size(batch))
        row_count += len(rows)
        index_columns = {
            str(index["name"]): pa.array(index["start"] + index["step"] * rows).cast(pa.string())
            for index in range_indexes
            if index["name"]
        }
        yield index_columns | batch


def _convert_record_batches(record_batches: Iterable[Any], schema: Any, source_name: str) -> Iterator[Batch]:
    column_names = build_column_names(schema.names, source_name)
    for record_batch in record_batches:
        batch: Batch = {}
        for name, array in zip(column_names, record_batch.columns, strict=True):
            batch |= _convert_array(name, array, source_name)
        yield batch


def _read_pandas_batches(frame: Any) -> Iterator[Batch]:
    """Convert `frame` column by column, since Arrow rejects a frame if one column has mixed types."""
    frame = _flatten_pandas_axes(frame)
    column_names = build_column_names([str(name) for name in frame.columns], _FRAME_NAME)
    for start in range(0, max(len(frame), 1), _BATCH_ROWS):
        batch: Batch = {}
        for index, name in enumerate(column_names):
            series = frame.iloc[start : start + _BATCH_ROWS, index]
            is_complex = series.dtype.kind == "c"
            if series.dtype == object or is_complex:
                batch |= flatten_column(name, series.tolist(), _FRAME_NAME)
            else:
                batch |= _convert_array(name, pa.array(series, from_pandas=True), _FRAME_NAME)
        yield batch


def _flatten_pandas_axes(frame: Any) -> Any:
    """Return a DataFrame with one level of column names, and with any meaningful index as columns."""
    if frame.ndim == 1:
        frame = frame.to_frame(frame.name or "score")
    if frame.columns.nlevels > 1:
        # In a pivot table, ("score", 1) under the levels (None, "run") becomes "score run 1".
        levels = [level or "" for level in frame.columns.names]
        flat_names = [
            " ".join(f"{level} {label}" for level, label in zip(levels, labels, strict=True))
            for labels in frame.columns
        ]
        frame = frame.set_axis(flat_names, axis=1)
    has_integer_index = frame.index.dtype.kind in "iu"
    if any(frame.index.names) or not has_integer_index:
        frame = frame.reset_index(allow_duplicates=True, names=[name or "" for name in frame.index.names])
    return frame


def _convert_array(name: str, array: Any, source_name: str) -> Batch:
    """Convert an Arrow array to one string or float64 column, or to several columns if it is nested."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        if _is_string_type(array.type.value_type):  # decoding would copy each string for every row
            array.validate(full=True)
            return {name: array}
        array = array.dictionary_decode()
    if pa.types.is_float64(array.type):
        return {name: array}
    if (
        pa.types.is_nested(array.type)
        or pa.types.is_duration(array.type)
        or isinstance(array, pa.ExtensionArray)
    ):
        return flatten_column(name, array.to_pylist(maps_as_pydicts="strict"), source_name)
    try:
        if pa.types.is_timestamp(array.type):
            # Dropping the time zone leaves UTC, which can be formatted without a time zone database.
            array = array.cast(pa.timestamp(array.type.unit))
        texts = array.cast(pa.large_string())
        texts.validate(full=True)
        # Widening through text keeps a float32's 0.7 from becoming 0.69999999.
        return {name: texts.cast(pa.float64()) if pa.types.is_floating(array.type) else texts}
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return flatten_column(name, array.to_pylist(), source_name)


def _is_string_type(arrow_type: Any) -> bool:
    return bool(pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type))
