"""Drop the rows that are not results (blank rows, repeated headers, totals), and unescape exported cells."""

import re
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from evaldash.errors import InputError
from evaldash.model.arrays import BoolArray, FloatArray, IntArray
from evaldash.model.read_options import ReadOptions
from evaldash.model.spreadsheet import unescape_formulas
from evaldash.readers.columns import Column, build_text_array
from evaldash.readers.numbers import MISSING_VALUES, normalize_keyword
from evaldash.readers.tables.column_mapping import ColumnMapping
from evaldash.readers.tables.derived_scores import compare_columns, match_values
from evaldash.readers.tables.table import LoadedTable
from evaldash.readers.tables.totals import drop_total_rows

_FILLER_KEYWORDS = (
    *MISSING_VALUES,
    "$",
    "usd",
    "s",
    "seconds",
)  # only the default units can be skipped safely
_HORIZONTAL_RULE = re.compile(r"-{3,}|={3,}|:-+:?|-+:")


def clean_table(mapping: ColumnMapping, options: ReadOptions, notes: list[str]) -> LoadedTable:
    """Return the table of `mapping` with only its result rows, a derived score and its errors marked.

    Args:
        mapping: The table and its column mapping.
        options: The import options, which may name error values and total rows.
        notes: Receives notes about what was changed.
    """
    table = mapping.table
    if mapping.is_export:
        notes.append(
            "Read as a plain table, since the export was edited or options were given: "
            "thresholds, reducers and exclusions are not carried over."
        )
        if table.is_spreadsheet:
            table = replace(
                table, columns={name: _unescape_formulas(column) for name, column in table.columns.items()}
            )
    id_column = (mapping.field_columns.get("item_id") or mapping.field_columns["input"])[0]
    score_column = mapping.score_columns[0]
    source_column = mapping.compared_columns[0] if mapping.compared_columns else score_column
    allow_repeated_ids = bool({"run_id", "timestamp", "model", "repeat", "suite"} & mapping.fields.keys())
    table = drop_filler_rows(table, id_column, source_column, allow_repeated_ids=allow_repeated_ids)

    columns = dict(table.columns)
    if mapping.compared_columns:
        columns[score_column] = compare_columns(table, *mapping.compared_columns)
    for name in mapping.score_columns:
        error_values = options.get_error_values(name, is_score_column=True)
        if error_values and name in table.columns:
            columns[name] = _mark_errors(table.get_text(name), match_values(table, name, error_values))
    table = replace(table, columns=columns)
    return table if mapping.is_export else drop_total_rows(table, id_column, score_column, notes, options)


def _mark_errors(column: Column, is_error: BoolArray) -> Column:
    """Return `column` with the keyword `error` in the rows of `is_error`."""
    extended = Column.concatenate([column, Column.from_texts(["error"])])
    return Column(np.where(is_error, extended.codes[-1], extended.codes[:-1]), extended.values)


def drop_filler_rows(
    table: LoadedTable, id_column: str, score_column: str, *, allow_repeated_ids: bool = False
) -> LoadedTable:
    """Return `table` without blank rows, horizontal rules, rows of units and repeated headers.

    Args:
        table: The table to filter.
        id_column: The column that identifies the items.
        score_column: A score column, whose name a repeated header must contain.
        allow_repeated_ids: Whether another column separates runs, so that ids may repeat after a header.
    """
    ids = table.get_text(id_column).normalized
    is_dropped = _mark_filler_rows(table, ids)
    is_dropped[_find_repeated_headers(table, ids, score_column, allow_repeated_ids)] = True
    return table.drop_rows(is_dropped) if is_dropped.any() else table


def _unescape_formulas(column: Column | FloatArray) -> Column | FloatArray:
    return column.replace_values(unescape_formulas(column.values)) if isinstance(column, Column) else column


def _mark_filler_rows(table: LoadedTable, ids: Column) -> BoolArray:
    """Return a mask of the rows that contain only missing values, horizontal rules or units."""
    rows = ids.find_rows(pc.is_in(pc.utf8_trim(ids.values, ":-="), build_text_array([""])))
    for name in table.columns:
        if not len(rows):
            break
        column = table.get_text(name).take(rows)
        has_content = [
            not (normalize_keyword(text) in _FILLER_KEYWORDS or _HORIZONTAL_RULE.fullmatch(text.strip()))
            for text in column.get_distinct_values()
        ]
        rows = rows[~np.isin(column.codes, column.used_codes[np.array(has_content, bool)])]
    is_filler = np.zeros(len(table), bool)
    is_filler[[row for row in rows if not ids[row] or _HORIZONTAL_RULE.fullmatch(ids[row])]] = True
    return is_filler


def _find_repeated_headers(
    table: LoadedTable, ids: Column, score_column: str, allow_repeated_ids: bool
) -> IntArray:
    """Return the indices of the rows that repeat the header, as in concatenated files."""
    header = [name.strip() for name in table.columns]
    candidate_rows = ids.find_rows(pc.is_in(pc.utf8_trim(ids.values, '"'), build_text_array(header)))
    if not candidate_rows.size:
        return candidate_rows
    candidate_columns = [table.get_text(name).take(candidate_rows) for name in table.columns]
    header_rows = []
    for index, row in enumerate(candidate_rows):
        row_cells = [" ".join(column[index].strip('\ufeff"').split()) for column in candidate_columns]
        matches_header = len(set(row_cells) & set(header)) > len(header) / 2
        if score_column.strip() not in row_cells or not matches_header:
            continue
        if any(cell and cell != name for cell, name in zip(row_cells, header, strict=True)):
            raise InputError(
                f"{table.name}, {table.locate_row(row)}: the header is repeated, with other "
                "columns or in another order. Import each table from its own file."
            )
        header_rows.append(row)
    rows = np.array(header_rows, int)
    item_codes = np.delete(ids.codes, rows)
    if (
        len(rows)
        and not allow_repeated_ids
        and len(np.unique(item_codes[item_codes > 0])) < np.count_nonzero(item_codes)
    ):
        raise InputError(
            f"{table.name}, {table.locate_row(rows[0])}: the header is repeated, and so are the items. "
            "Import each table from its own file, or add a run_id column."
        )
    return rows
