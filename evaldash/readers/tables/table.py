"""A table as a stream of batches, and as columns loaded into memory."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from evaldash.errors import InputError
from evaldash.model.arrays import BoolArray, FloatArray, StringArray
from evaldash.model.read_options import ReadOptions
from evaldash.questions import AmbiguousInputError, Choice, QuestionKind
from evaldash.readers import limits, names
from evaldash.readers.columns import Column, encode_chunk

# Consecutive rows as Arrow arrays by column name: strings, dictionary-encoded strings or float64.
# A batch may have columns that earlier batches lack.
type Batch = dict[str, StringArray]

_SAMPLE_SIZE = 200  # the number of cells from which a column's type is inferred
_SAMPLE_SCAN_ROWS = 10 * _SAMPLE_SIZE  # the number of rows that are scanned for those cells at first
# In a larger batch, scores with many distinct values are faster and smaller as floats than as a dictionary.
_SMALL_BATCH_ROWS = 4096
_MAX_QUOTED_CHARACTERS = 60
_MAX_EXACT_INTEGER = 2**53  # in a float64
_SPREADSHEET_FORMATS = ("CSV", "TSV", "xlsx")


class RawTable(Struct, frozen=True, kw_only=True):
    """A table that is open but not yet read.

    Attributes:
        name: The source's name, for messages.
        format: The file format's display name.
        read_batches: Returns an iterator over the rows, in batches.
        locate_row: Returns the location of a row index, such as "line 12". It may read the file again.
        notes: Messages for the user about how the table was read.
    """

    name: str
    format: str
    read_batches: Callable[[], Iterator[Batch]]
    locate_row: Callable[[int], str]
    notes: list[str] = []


@dataclass(frozen=True, kw_only=True)
class LoadedTable:
    """A table in memory, whose cells are not yet validated.

    Attributes:
        name: The source's name, for messages.
        columns: Each column as dictionary-encoded text, or as floats with NaN for an empty cell.
        locate_row: Returns the location of a row index, such as "line 12".
        is_spreadsheet: Whether the format is one that spreadsheets save: CSV, TSV or xlsx.
    """

    name: str
    columns: dict[str, Column | FloatArray]
    locate_row: Callable[[int], str]
    is_spreadsheet: bool

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def get_text(self, column_name: str) -> Column:
        """Return the column `column_name` as text, formatting it if it is stored as floats."""
        column = self.columns[column_name]
        return column if isinstance(column, Column) else Column.concatenate([_format_floats(column)])

    def is_empty(self, column_name: str) -> bool:
        """Return whether every cell of `column_name` is empty."""
        column = self.columns[column_name]
        if isinstance(column, Column):
            return not column.codes.any()
        return bool(np.isnan(column).all())

    def count_values(self, column_name: str) -> int:
        """Return the number of non-empty cells of `column_name`."""
        column = self.columns[column_name]
        return int(np.count_nonzero(column.codes if isinstance(column, Column) else ~np.isnan(column)))

    def are_identical(self, column_names: Sequence[str]) -> bool:
        """Return whether all of `column_names` have the same text in every row."""
        return all(
            self.get_text(column_names[0]).has_same_rows(self.get_text(name)) for name in column_names[1:]
        )

    def sample_values(self, column_name: str) -> list[str]:
        """Return the distinct values in a sample of the non-empty cells of `column_name`."""
        return self._sample_cells(column_name).get_distinct_values()

    def has_format(self, column_name: str, pattern: str) -> bool:
        """Return whether every sampled value of `column_name` fully matches the regex `pattern`."""
        return all(re.fullmatch(pattern, text.strip()) for text in self.sample_values(column_name))

    def estimate_match_fraction(self, column_name: str, predicate: Callable[[str], bool]) -> float:
        """Estimate the fraction of the non-empty cells of `column_name` that satisfy `predicate`.

        The result is 1 for an empty column.
        """
        sample = self._sample_cells(column_name)
        code_counts = Counter(sample.codes.tolist())
        if not code_counts:
            return 1
        match_count = sum(count for code, count in code_counts.items() if predicate(sample.get_value(code)))
        return match_count / code_counts.total()

    def parse_column(self, column_name: str, parse: Callable[[str], Any], dtype: Any) -> NDArray[Any]:
        """Return the parsed value of each row, calling `parse` once per distinct text.

        Args:
            column_name: The column to parse.
            parse: Converts one text. For invalid text, it raises a ValueError that describes valid input.
            dtype: The NumPy dtype of the result.
        """
        column = self.get_text(column_name)
        values = np.full(len(column.values), parse(""), dtype)
        for code, text in zip(column.used_codes, column.get_distinct_values(), strict=True):
            try:
                values[code] = parse(text)
            except ValueError as error:
                raise self.build_cell_error(column.find_first_row(code), column_name, str(error)) from None
        return values[column.codes]

    def drop_rows(self, row_mask: BoolArray) -> LoadedTable:
        """Return a copy without the rows in `row_mask`. Row locations still refer to the source."""
        remaining_rows = np.flatnonzero(~row_mask)
        return replace(
            self,
            columns={name: column.take(remaining_rows) for name, column in self.columns.items()},
            locate_row=lambda row: self.locate_row(int(remaining_rows[row])),
        )

    def build_cell_error(
        self, row: int, column_name: str, expected: str, *, text: str | None = None
    ) -> InputError:
        """Return the error for an invalid cell.

        Args:
            row: The cell's row index.
            column_name: The cell's column.
            expected: A description of valid input.
            text: The value to quote, if it is not the cell's raw text.
        """
        if text is None:
            text = self.get_text(column_name)[row]
        actual = repr(text[:_MAX_QUOTED_CHARACTERS]) if text else "empty"
        if len(text) > _MAX_QUOTED_CHARACTERS:
            actual += "..."
        return InputError(
            f"{self.name}, {self.locate_row(row)}: {column_name!r} is {actual}; expected {expected}."
        )

    def build_cell_question(
        self, kind: QuestionKind, row: int, column_name: str, question: str, choices: Iterable[Choice]
    ) -> AmbiguousInputError:
        """Return the error that asks `question` about one cell, after its location and its text."""
        text = self.get_text(column_name)[row][:_MAX_QUOTED_CHARACTERS]
        location = f"{self.name}, {self.locate_row(row)}"
        return AmbiguousInputError(kind, f"{location}: {column_name!r} is {text!r}. {question}", choices)

    def _sample_cells(self, column_name: str) -> Column:
        """Return up to `_SAMPLE_SIZE` evenly spaced non-empty cells of `column_name`."""
        column = self.columns[column_name]

        def find_non_empty_rows(stride: int) -> NDArray[np.intp]:
            if isinstance(column, Column):
                return np.flatnonzero(column.codes[::stride]) * stride
            return np.flatnonzero(~np.isnan(column[::stride])) * stride

        # An odd stride does not skip one of two alternating kinds of row.
        rows = find_non_empty_rows(len(column) // _SAMPLE_SCAN_ROWS | 1)
        if not len(rows):  # the column may be sparse
            rows = find_non_empty_rows(1)
        rows = rows[:: len(rows) // _SAMPLE_SIZE + 1]
        return column.take(rows) if isinstance(column, Column) else _format_floats(column[rows])


def load_table(raw_table: RawTable, options: ReadOptions, *, first_batch: bool = False) -> LoadedTable:
    """Load a table into memory, encoding each batch as it is read. Columns of credentials are left empty.

    Args:
        raw_table: The table to load.
        options: The import options, which determine the columns that must stay text.
        first_batch: Whether to load only the first batch, for a preview.
    """
    text_column_keys = {
        names.to_key(column_name)
        for field, column_spec in options.map.items()
        if field != "score"
        for column_name in column_spec.split("+")
    }

    def can_store_as_floats(name: str) -> bool:
        is_numeric = names.is_metric(name) or names.is_resource(name) or names.is_run(name)
        return is_numeric and names.to_key(name) not in text_column_keys and options.decimal != ","

    chunks_by_column: dict[str, list[Column | FloatArray]] = {}
    row_count = 0
    for batch in islice(raw_table.read_batches(), 1 if first_batch else None):
        batch_size = get_batch_size(batch)
        for name in batch:
            if name not in chunks_by_column:  # a new column is empty in all earlier rows
                chunks_by_column[name] = [encode_chunk(pa.nulls(row_count, pa.string()))] if row_count else []
        limits.check_column_count(raw_table.name, len(chunks_by_column))

        for name, chunks in chunks_by_column.items():
            is_loaded = name in batch and not names.is_secret(name)
            array = batch[name] if is_loaded else pa.nulls(batch_size, pa.string())
            chunk = _convert_array(array, batch_size > _SMALL_BATCH_ROWS and can_store_as_floats(name))
            if isinstance(chunk, Column) and (oversized_row := chunk.find_oversized_row()) is not None:
                location = raw_table.locate_row(row_count + oversized_row)
                raise limits.build_cell_size_error(f"{raw_table.name}, {location}")
            chunks.append(chunk)
        row_count += batch_size

    return LoadedTable(
        name=raw_table.name,
        # `pop` frees each column's chunks before the next column is concatenated.
        columns={name: _concatenate_chunks(chunks_by_column.pop(name)) for name in list(chunks_by_column)},
        locate_row=raw_table.locate_row,
        is_spreadsheet=raw_table.format.startswith(_SPREADSHEET_FORMATS),
    )


def get_batch_size(batch: Batch) -> int:
    """Return the number of rows in `batch`."""
    return len(next(iter(batch.values()), ()))


def parse_float_column(column: Column) -> FloatArray | None:
    """Return each row of `column` as a float, or None unless every value is empty or a float literal."""
    values = _parse_floats(column.values)
    return None if values is None else values[column.codes]


def _parse_floats(texts: StringArray) -> FloatArray | None:
    has_text = np.asarray(pc.binary_length(texts)) > 0
    non_empty_texts = texts if has_text.all() else texts.filter(has_text)
    values = np.full(len(texts), np.nan)
    try:
        values[has_text] = non_empty_texts.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return values


def _convert_array(array: StringArray, prefer_floats: bool) -> Column | FloatArray:
    """Return one column of a batch in its in-memory form."""
    if pa.types.is_floating(array.type):
        return np.asarray(array.to_numpy(zero_copy_only=False))
    if prefer_floats and _has_continuous_values(array):
        values = _parse_floats(array)
        if values is not None:
            return values
    return encode_chunk(array)


def _has_continuous_values(texts: StringArray) -> bool:
    """Return whether the first `texts` are mostly distinct and prove that the decimal mark is a point.

    A value such as 1.234 is no proof, because its point may be a thousands separator.
    """
    if pa.types.is_dictionary(texts.type):
        return False
    distinct_texts = texts[:_SAMPLE_SIZE].unique()
    if len(distinct_texts) < _SAMPLE_SIZE / 2:
        return False
    return bool(pc.any(pc.match_substring_regex(distinct_texts, r"^-?0\.|\.(\d\d?|\d{4,})$")).as_py())


def _concatenate_chunks(chunks: list[Column | FloatArray]) -> Column | FloatArray:
    """Return floats if one of `chunks` is floats and all the others parse as floats, and otherwise text."""
    if not all(isinstance(chunk, Column) for chunk in chunks):
        parsed = [parse_float_column(chunk) if isinstance(chunk, Column) else chunk for chunk in chunks]
        float_chunks = [chunk for chunk in parsed if chunk is not None]
        if len(float_chunks) == len(chunks):
            return np.concatenate(float_chunks)
    return Column.concatenate(
        [chunk if isinstance(chunk, Column) else _format_floats(chunk) for chunk in chunks]
    )


def _format_floats(values: FloatArray) -> Column:
    """Return `values` as a text chunk. Integers are written in full, where Arrow would write 1e+12."""
    is_integer = (np.abs(values) < _MAX_EXACT_INTEGER) & (values == np.floor(values))
    integer_texts = pa.array(np.where(is_integer, values, 0).astype(np.int64)).cast(pa.string())
    float_texts = pa.array(values, mask=np.isnan(values)).cast(pa.string())
    return encode_chunk(pc.if_else(is_integer, integer_texts, float_texts))
