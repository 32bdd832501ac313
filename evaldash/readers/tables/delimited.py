"""Read CSV, TSV and other delimited text.

Arrow parses the blocks that conform strictly to RFC 4180. It would silently merge rows after a stray quote,
so Python's `csv` module takes over at the first block that does not conform. That parser accepts harmless
deviations, and reports the others with their line number.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import IO
lazy from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.csv
from msgspec import Struct, structs

from evaldash.errors import InputError
from evaldash.model.read_options import ReadOptions
from evaldash.readers import limits
from evaldash.readers.source import UTF8_BOM, Source, UnrecognizedFileError, build_encoding_error
from evaldash.readers.tables import header
from evaldash.readers.tables.table import Batch, RawTable, get_batch_size

BLOCK_BYTES = 4 * limits.MB
_PARSER_THREADS = 2
_FORMAT_BY_SEPARATOR = {",": "CSV", "\t": "TSV", ";": "CSV with semicolons", "|": "CSV with bars"}
_TABLE_SUFFIXES = ("", ".csv", ".tsv", ".tab", ".txt")
_INVALID_UTF8 = re.compile("[\udc80-\udcff]")  # what the `surrogateescape` error handler produces
_NONCONFORMING_BLOCK = b'"'


class _Dialect(Struct, frozen=True, kw_only=True):
    separator: str
    has_space_after_separator: bool
    column_names: list[str]
    skipped_row_count: int  # the non-empty rows above the header
    header_end_line: int  # the number of the header's last line


def read_delimited(source: Source, options: ReadOptions) -> RawTable:
    """Open delimited text as a table, detecting its separator and its header.

    Args:
        source: The UTF-8 file. Without a table suffix such as `.csv`, its first row must be a clear header.
        options: The import options.
    """
    dialect = _detect_dialect(source, options)
    if source.suffix not in _TABLE_SUFFIXES:
        min_rating = 1 if options.map else 2
        if dialect.skipped_row_count or header.rate_header(dialect.column_names, options) < min_rating:
            raise UnrecognizedFileError("it is not in a supported format")

    def read_batches() -> Iterator[Batch]:
        try:
            yield from _read_batches(source, dialect)
        except InputError as error:
            if header.count_recognized_names(dialect.column_names, options):
                raise
            raise UnrecognizedFileError(
                f"no column has a recognized name ({str(error).rstrip('.')})"
            ) from None

    def locate_row(row: int) -> str:
        line_number, _ = next(islice(_read_rows(source, dialect), row, None))
        return f"line {line_number}"

    return RawTable(
        name=source.name,
        format=_FORMAT_BY_SEPARATOR.get(dialect.separator, "CSV"),
        read_batches=read_batches,
        locate_row=locate_row,
        notes=header.describe_skipped_rows(dialect.skipped_row_count),
    )


def _detect_dialect(source: Source, options: ReadOptions) -> _Dialect:
    """Return the dialect whose header has the most recognized names, and then the most columns."""
    csv.field_size_limit(limits.MAX_CELL_BYTES)
    head = source.head if b"\n" in source.head else source.long_head
    lines = list(io.StringIO(head.decode("utf-8-sig", "replace"), newline=""))
    if options.separator:
        separators = [options.separator]
    else:
        separators = [separator for separator in _FORMAT_BY_SEPARATOR if separator.encode() in head] or [","]

    def rate_dialect(dialect: _Dialect) -> tuple[int, int]:
        width = len(dialect.column_names)
        name_count = header.count_recognized_names(dialect.column_names, options) if width > 1 else 0
        return name_count, width

    dialect = max((_build_dialect(lines, separator, options) for separator in separators), key=rate_dialect)
    header_row = dialect.column_names
    if _has_unnamed_row_numbers(lines[dialect.header_end_line :], dialect):
        header_row = ["", *header_row]
    return structs.replace(dialect, column_names=header.build_column_names(header_row, source.name))


def _build_dialect(lines: list[str], separator: str, options: ReadOptions) -> _Dialect:
    """Return the dialect that `separator` implies, with the raw header cells as its column names."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    end_lines = []
    for row in islice(filter(None, reader), header.MAX_SEARCHED_ROWS):
        rows.append(row)
        end_lines.append(reader.line_num)
    if not rows:
        rows, end_lines = [[]], [0]

    header_index = header.find_header(rows, options)
    end_line = end_lines[header_index]
    separator_count = len(rows[header_index]) - 1
    has_spaces = separator_count > 0 and lines[end_line - 1].count(f"{separator} ") >= separator_count
    return _Dialect(
        separator=separator,
        has_space_after_separator=has_spaces,
        column_names=rows[header_index],
        skipped_row_count=header_index,
        header_end_line=end_line,
    )


def _has_unnamed_row_numbers(data_lines: list[str], dialect: _Dialect) -> bool:
    """Return whether rows start with a number that has no header cell, as R's `write.table` saves them."""
    first_row = next(csv.reader(data_lines, delimiter=dialect.separator), [])
    if len(first_row) != len(dialect.column_names) + 1:
        return False
    return bool(re.match(rf'"1"{re.escape(dialect.separator)}.*[^\s,;|]\r?$', data_lines[0]))


def _read_batches(source: Source, dialect: _Dialect) -> Iterator[Batch]:
    """Yield the batches that Arrow can parse, and then the remaining rows through the `csv` module."""
    row_count = 0
    for batch in _read_arrow_batches(source, dialect):
        if batch is None:
            break
        row_count += get_batch_size(batch)
        yield batch
    else:
        if row_count:
            return
    remaining_rows = (row for _, row in islice(_read_rows(source, dialect), row_count, None))
    yield from header.build_batches(dialect.column_names, remaining_rows)


def _read_arrow_batches(source: Source, dialect: _Dialect) -> Iterator[Batch | None]:
    """Yield a batch for each block below the header, or None for a block that Arrow must not parse."""
    with source.open_stream() as file:
        header_bytes = b"".join(file.readline(limits.MB) for _ in range(dialect.header_end_line))
        if not _can_use_arrow(header_bytes, dialect):
            yield None
        elif source.size < BLOCK_BYTES:
            for block in _read_blocks(file):
                yield _parse_block(block, dialect)
        else:
            with ThreadPoolExecutor(_PARSER_THREADS) as executor:
                pending: deque[Future[Batch | None]] = deque()
                for block in _read_blocks(file):
                    pending.append(executor.submit(_parse_block, block, dialect))
                    if len(pending) > _PARSER_THREADS:
                        yield pending.popleft().result()
                for future in pending:
                    yield future.result()


def _can_use_arrow(header_bytes: bytes, dialect: _Dialect) -> bool:
    """Return whether Arrow supports `dialect`, and `header_bytes` is UTF-8 that ends with the header."""
    return (
        len(dialect.column_names) > 1
        and not dialect.has_space_after_separator
        and len(header_bytes.splitlines()) == dialect.header_end_line
        and not _INVALID_UTF8.search(header_bytes.decode(errors="surrogateescape"))
    )


def _read_blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Yield blocks of `file`, each extended to the next line break outside quotes."""
    while block := file.read(BLOCK_BYTES):
        parts = [block]
        quote_count = block.count(b'"') if b'"' in block else 0  # `in` is much faster than `count`
        extension_bytes = 0
        while (quote_count % 2 or not parts[-1].endswith(b"\n")) and extension_bytes < BLOCK_BYTES:
            line = file.readline(BLOCK_BYTES)
            if not line:
                break
            parts.append(line)
            quote_count += line.count(b'"')
            extension_bytes += len(line)
        yield b"".join(parts) if extension_bytes < BLOCK_BYTES else _NONCONFORMING_BLOCK


def _parse_block(block: bytes, dialect: _Dialect) -> Batch | None:
    """Parse `block` with Arrow. Return None if it does not conform to RFC 4180."""
    if block.startswith(UTF8_BOM):
        return None
    if b'"' in block and not _has_valid_quoting(block, dialect.separator):
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(
                column_names=dialect.column_names, use_threads=False, block_size=len(block) + 1
            ),
            pyarrow.csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(dialect.column_names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return {
        name: array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        for name, array in zip(dialect.column_names, table.columns, strict=True)
    }


def _has_valid_quoting(block: bytes, separator: str) -> bool:
    """Return whether every quote in `block` opens a cell, closes a cell or is escaped by doubling."""
    data = np.frombuffer(b"\n" + block + b"\n", np.uint8)
    quote_offsets = np.flatnonzero(data == ord('"'))
    if len(quote_offsets) % 2:
        return False
    is_boundary_byte = np.zeros(256, bool)
    is_boundary_byte[list(b'"\r\n' + separator.encode())] = True
    before_opening_quotes = data[quote_offsets[::2] - 1]
    after_closing_quotes = data[quote_offsets[1::2] + 1]
    return bool(
        is_boundary_byte[before_opening_quotes].all() and is_boundary_byte[after_closing_quotes].all()
    )


def _read_rows(source: Source, dialect: _Dialect) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each row below the header, using the `csv` module."""
    width = len(dialect.column_names)
    line_number = dialect.header_end_line + 1
    with source.open_stream() as file:
        reader = csv.reader(
            islice(_read_lines(file, source.name), dialect.header_end_line, None),
            delimiter=dialect.separator,
            skipinitialspace=dialect.has_space_after_separator,
            strict=True,
        )
        try:
            for row in reader:
                if len(row) >= width and not "".join(row[width:]).strip():
                    yield line_number, row
                elif not _is_blank_or_code_fence(row):
                    noun = "cell" if len(row) == 1 else "cells"
                    raise InputError(
                        f"{source.name}, line {line_number}: {len(row)} {noun}; expected {width}, as in "
                        "the header. The file may be truncated, or a cell may lack quotes."
                    )
                line_number = dialect.header_end_line + reader.line_num + 1
        except csv.Error as error:
            location = f"{source.name}, line {line_number}"
            if "limit" in str(error):
                raise limits.build_cell_size_error(location) from None
            raise InputError(
                f"{location}: a quoted cell does not end at a separator or a line break. "
                "The file may be truncated, or a quote inside the cell may need doubling."
            ) from None


def _read_lines(file: IO[bytes], source_name: str) -> Iterator[str]:
    """Yield the lines of `file`, raising `InputError` for one that is too long or is not UTF-8."""
    text_file = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape", newline="")
    lines = iter(lambda: text_file.readline(limits.MAX_LINE_BYTES), "")
    for line_number, line in enumerate(lines, 1):
        if len(line) == limits.MAX_LINE_BYTES:
            raise limits.build_line_size_error(f"{source_name}, line {line_number}")
        if not line.isascii() and _INVALID_UTF8.search(line):
            raise build_encoding_error(f"{source_name}, line {line_number}")
        yield line


def _is_blank_or_code_fence(row: list[str]) -> bool:
    return "".join(row).strip() in ("", "```")
