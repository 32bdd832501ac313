"""Find the header row of a CSV file or a worksheet, and convert the rows below it to batches."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from evaldash.model.read_options import ReadOptions
from evaldash.readers import limits, names
from evaldash.readers.columns import build_text_array
from evaldash.readers.tables.table import Batch

MAX_SEARCHED_ROWS = 40  # titles and export metadata may precede the header
BATCH_ROWS = 20_000
_NAME_LENGTH_LIMIT = 60  # a cell of this length or more is not a column name


def count_recognized_names(row: Sequence[str], options: ReadOptions) -> int:
    """Return the number of distinct cells in `row` that name a field or a column in `options.map`."""
    mapped_keys = {names.to_key(column_name) for column_name in options.mapped_columns} - {""}
    cells = {cell for cell in row if 0 < len(cell) < _NAME_LENGTH_LIMIT}
    return sum(bool(names.match_field(cell)) or names.to_key(cell) in mapped_keys for cell in cells)


def find_header(rows: Sequence[Sequence[str]], options: ReadOptions) -> int:
    """Return the index of the header row. No row that could be a result precedes it.

    Args:
        rows: The first rows of the table.
        options: The import options, whose mapped columns count as recognized names.
    """
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    for index, row in enumerate(rows):
        if widths[index] <= 1:
            continue
        if not options.map and not _has_item_column(cell for cell in row if len(cell) < _NAME_LENGTH_LIMIT):
            continue
        name_count = count_recognized_names(row, options)
        # Metadata above the table may contain a recognized name, but it is narrower than the header.
        has_wider_header_below = any(
            widths[below] > widths[index]
            and count_recognized_names(rows[below], options) > max(name_count, 1)
            for below in range(index + 1, len(rows))
        )
        is_widest_so_far = all(width < widths[index] for width in widths[:index])
        if not has_wider_header_below and (name_count > 1 or (name_count == 1 and is_widest_so_far)):
            return index

    for index, row in enumerate(rows):
        # A pandas Series is saved with an empty name for its index.
        is_series_header = len(row) == 2 and names.is_field(row[1], "score")
        if widths[index] > 1 or is_series_header:
            return index
    return 0


def rate_header(row: Sequence[str], options: ReadOptions) -> int:
    """Return how strongly `row` suggests a table of results.

    The rating is 2 if it names an item column and a score column, 1 if it names only an item column, and
    otherwise 0. If `options.map` is set, it is the number of mapped columns in `row`.
    """
    if options.map:
        keys = {names.to_key(cell) for cell in row}
        return sum(names.to_key(column_name) in keys for column_name in options.mapped_columns)
    if not _has_item_column(row):
        return 0
    return 2 if any(names.is_metric(cell) or names.is_run(cell) for cell in row) else 1


def _has_item_column(cells: Iterable[str]) -> bool:
    return any(names.is_field(cell, "item_id", "input") for cell in cells)


def build_column_names(header_row: Sequence[str], source_name: str) -> list[str]:
    """Return a unique, non-empty name for each cell of `header_row`.

    A duplicate gets trailing spaces. Its `names.to_key` is unchanged, so a field that matches both columns
    is reported as ambiguous.
    """
    limits.check_column_count(source_name, len(header_row))
    column_names: dict[str, None] = {}  # an ordered set
    for index, cell in enumerate(header_row):
        name = " ".join(cell.split()) or f"Unnamed: {index}"
        while name in column_names:
            name += " "
        column_names[name] = None
    return list(column_names)


def build_batches(column_names: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[Batch]:
    """Yield `rows` in batches. Without rows, yield one empty batch so that `column_names` are not lost."""
    rows = iter(rows)
    yield _transpose_rows(column_names, list(islice(rows, BATCH_ROWS)))
    while batch_rows := list(islice(rows, BATCH_ROWS)):
        yield _transpose_rows(column_names, batch_rows)


def _transpose_rows(column_names: Sequence[str], rows: Sequence[Sequence[str]]) -> Batch:
    return {name: build_text_array([row[index] for row in rows]) for index, name in enumerate(column_names)}


def describe_skipped_rows(row_count: int) -> list[str]:
    """Return the note for `row_count` rows skipped above the header, or no note if it is 0."""
    if row_count == 0:
        return []
    noun = "row" if row_count == 1 else "rows"
    return [f"Skipped {row_count} {noun} above the header."]
