"""Shared parsing of the CSV files of Ragas, LangSmith and promptfoo, which have a column per metric."""

import math
from collections.abc import Iterable, Mapping

from evaldash.model.metric import RESOURCE_METRICS
from evaldash.model.read_options import ReadOptions
from evaldash.readers.numbers import detect_decimal_mark, is_score_text, parse_numeric_column
from evaldash.readers.source import Source, UnrecognizedFileError
from evaldash.readers.tables.delimited import read_delimited
from evaldash.readers.tables.table import LoadedTable, load_table

_MIN_NUMERIC_FRACTION = 0.5


def read_cells(source: Source) -> LoadedTable:
    """Return the cells of the CSV file `source`, which must have at least one row."""
    cells = load_table(read_delimited(source, ReadOptions()), ReadOptions())
    if not len(cells):
        raise UnrecognizedFileError("a table with no rows")
    return cells


def filter_score_columns(cells: LoadedTable, column_names: Iterable[str]) -> list[str]:
    """Return those of `column_names` that hold scores or are empty, as when every judge call failed."""
    return [
        name
        for name in column_names
        if cells.estimate_match_fraction(name, is_score_text) >= _MIN_NUMERIC_FRACTION
    ]


def to_text_rows(cells: LoadedTable) -> list[dict[str, str]]:
    """Return every row of `cells` as a mapping from column name to text."""
    columns = [cells.get_text(name) for name in cells.columns]
    rows = zip(*(column.values.take(column.codes).to_pylist() for column in columns), strict=True)
    return [dict(zip(cells.columns, row, strict=True)) for row in rows]


def parse_score_rows(cells: LoadedTable, metric_columns: Mapping[str, str]) -> list[dict[str, float | None]]:
    """Return the scores of every row of `cells`. `metric_columns` maps metric names to column names."""
    decimal_separator = detect_decimal_mark(cells, metric_columns.values()) or "."
    columns = []
    for metric, column_name in metric_columns.items():
        field = metric if metric in RESOURCE_METRICS else "score"
        scores = parse_numeric_column(cells, column_name, field, None, decimal_separator).values.tolist()
        columns.append([None if math.isnan(score) else score for score in scores])
    return [dict(zip(metric_columns, row, strict=True)) for row in zip(*columns, strict=True)]
