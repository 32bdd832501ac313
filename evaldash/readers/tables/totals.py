"""Drop summary rows such as totals. An item may be named `sum`, so a row's value and position count too."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from evaldash.errors import format_name_list
from evaldash.model.arrays import BoolArray, FloatArray, IntArray
from evaldash.model.read_options import ReadOptions
from evaldash.questions import AmbiguousInputError, Choice
from evaldash.readers.columns import Column, mark_group_starts
from evaldash.readers.names import has_digit
from evaldash.readers.numbers import parse_numeric_column
from evaldash.readers.tables.derived_scores import match_values
from evaldash.readers.tables.table import LoadedTable

_UNAMBIGUOUS_TOTAL_NAMES = r"(grand )?totals?|average|avg|mittelwert|summe|gesamt|moyenne|promedio"
_TOTAL_NAMES = (
    rf"{_UNAMBIGUOUS_TOTAL_NAMES}|subtotal|sum|mean|overall|summary|all|accuracy|pass[ _]rate|count|passed"
)
_STATISTIC_NAMES = r"std|stdev|sd|stderr|median|min|max|n|failed|\d\d%"  # dropped only below a total
_FOOTER_ROWS = 3
_MAX_LISTED_ROWS = 3
_MIN_ITEM_ROWS = 2
_MIN_ROWS_ABOVE_FOOTER = 5  # fewer rows match an aggregate by chance too often
# A total may be rounded to two decimals, provided that this changes it by at most a twentieth.
_ROUNDING_TOLERANCE = 0.0051
_RELATIVE_TOLERANCE_DIVISOR = 20

_NO_ROWS = np.zeros(0, int)


class _Totals(NamedTuple):
    rows: IntArray = _NO_ROWS
    doubtful_rows: IntArray = _NO_ROWS  # these may be totals or items


def drop_total_rows(
    table: LoadedTable,
    id_column: str,
    score_column: str,
    notes: list[str],
    options: ReadOptions | None = None,
) -> LoadedTable:
    """Return `table` without the rows that summarize `score_column`, and add their locations to `notes`.

    Args:
        table: The table to filter.
        id_column: The column that identifies the items.
        score_column: The primary score's column.
        notes: Receives the locations of the dropped rows.
        options: The import options. With them, a row that may be either a total or an item raises
            `AmbiguousInputError`. Without them, it is an item.
    """
    locations = []
    for find_rows in (_find_declared_totals, _find_footer_totals, _find_named_totals):
        totals = find_rows(table, id_column, score_column, options or ReadOptions())
        if options and totals.doubtful_rows.size:
            raise _build_total_question(table, id_column, score_column, totals.doubtful_rows)
        if totals.rows.size:
            locations += [table.locate_row(row) for row in totals.rows[: _MAX_LISTED_ROWS + 1]]
            table = table.drop_rows(np.isin(np.arange(len(table)), totals.rows))
    if locations:
        suffix = " and more" if len(locations) > _MAX_LISTED_ROWS else ""
        notes.append(f"Skipped the totals in {format_name_list(locations[:_MAX_LISTED_ROWS])}{suffix}.")
    return table


def find_possible_totals(table: LoadedTable, id_column: str) -> IntArray:
    """Return the rows that may be totals, judging only by their ids in `id_column`."""
    ids = table.get_text(id_column).normalized
    named_rows = ids.find_rows(_match_names(ids, f"{_TOTAL_NAMES}|{_STATISTIC_NAMES}|"))
    footer_start = max(len(table) - _FOOTER_ROWS, _MIN_ROWS_ABOVE_FOOTER)
    footer_rows = [
        row for row in range(footer_start, len(table)) if has_digit(ids[0]) and not has_digit(ids[row])
    ]
    return np.array(sorted({*named_rows.tolist(), *footer_rows}), int)


def _build_total_question(
    table: LoadedTable, id_column: str, score_column: str, rows: IntArray
) -> AmbiguousInputError:
    ids = table.get_text(id_column).normalized.take(rows).get_distinct_values()
    scores = table.get_text(score_column).take(rows).get_distinct_values()
    choices = [
        Choice(label="A total, to be skipped", examples=scores, arguments={"total_rows": ids}),
        Choice(
            label="An item",
            examples=scores,
            arguments={"valid_values": [f"{id_column}={name}" for name in ids]},
        ),
    ]
    other_ids = f", like {format_name_list(map(repr, ids))}" if len(ids) > 1 else ""
    return table.build_cell_question(
        "total_rows", rows[0], id_column, f"What is that row{other_ids}?", choices
    )


def _find_declared_totals(
    table: LoadedTable, id_column: str, _score_column: str, options: ReadOptions
) -> _Totals:
    if not options.total_rows:
        return _Totals()
    return _Totals(np.flatnonzero(match_values(table, id_column, options.total_rows)))


def _find_footer_totals(
    table: LoadedTable, id_column: str, score_column: str, options: ReadOptions
) -> _Totals:
    """Find the last rows whose scores aggregate the rows above them, under a name such as `Correct`."""
    ids = table.get_text(id_column).normalized
    item_ids = options.get_valid_values(id_column)
    scores = None
    for row_count in range(1, min(_FOOTER_ROWS, len(table) - _MIN_ROWS_ABOVE_FOOTER) + 1):
        rows = np.arange(len(table) - row_count, len(table))
        first_id = ids[len(table) - row_count]
        if has_digit(first_id) or first_id in item_ids:
            break
        if _match_names(ids, f"{_TOTAL_NAMES}|{_STATISTIC_NAMES}|")[ids.codes[rows]].all():
            continue  # `_find_named_totals` decides
        if scores is None:
            scores = parse_numeric_column(table, score_column, "score", options.decimal, None).values
        item_scores = scores.copy()
        item_scores[rows] = np.nan
        distinct_scores = np.unique(item_scores[~np.isnan(item_scores)])
        is_aggregate = _match_aggregates(scores[rows], rows, item_scores)
        is_aggregate |= scores[rows] == np.count_nonzero(item_scores == 0)  # the number of failures
        if np.isin(scores[rows], (0, 1)).any() or not is_aggregate.all():
            continue
        are_items_binary = np.isin(distinct_scores, (0, 1)).all()
        if are_items_binary and scores[rows].max() > 1:
            return _Totals(rows)
        has_numbered_items = all(
            has_digit(ids[row]) for row in range(rows[0] - _MIN_ROWS_ABOVE_FOOTER, rows[0])
        )
        if are_items_binary or (has_numbered_items and len(distinct_scores) > 1):
            return _Totals(doubtful_rows=rows[ids.codes[rows] > 0])
    return _Totals()


def _find_named_totals(
    table: LoadedTable, id_column: str, score_column: str, options: ReadOptions
) -> _Totals:
    """Find the totals that have a summary's name or an empty id."""
    ids = table.get_text(id_column).normalized
    # The masks below have one element per candidate.
    rows = ids.find_rows(_match_names(ids, f"{_TOTAL_NAMES}|{_STATISTIC_NAMES}|"))
    if item_ids := options.get_valid_values(id_column):
        rows = rows[~match_values(table, id_column, item_ids)[rows]]
    if not len(rows) or len(rows) > len(table) - _MIN_ITEM_ROWS:
        return _Totals()
    all_scores = parse_numeric_column(table, score_column, "score", options.decimal, None).values
    scores = all_scores[rows]
    item_scores = all_scores.copy()
    item_scores[rows] = np.nan
    are_items_binary = np.isin(item_scores[~np.isnan(item_scores)], (0, 1)).all()

    matches_aggregate = _match_aggregates(scores, rows, item_scores)
    score_texts = table.get_text(score_column)
    has_percent_sign = np.asarray(pc.ends_with(score_texts.values, "%"))[score_texts.codes]
    is_non_binary = ~np.isin(scores, (0, 1)) & ~np.isnan(scores)
    if has_percent_sign.sum() <= len(rows):
        is_non_binary |= has_percent_sign[rows]
    is_after_items = rows - np.arange(len(rows)) == len(table) - len(rows)
    is_in_footer = is_after_items | (rows >= len(table) - _FOOTER_ROWS)

    codes = ids.codes[rows]
    has_total_name = _match_names(ids, _TOTAL_NAMES)[codes]
    has_unambiguous_name = _match_names(ids, _UNAMBIGUOUS_TOTAL_NAMES)[codes]
    is_unnamed = codes == 0
    is_repeated = np.bincount(codes)[codes] > 1

    is_total = has_total_name & matches_aggregate & is_non_binary & (is_in_footer | is_repeated | (rows == 0))
    is_total |= has_unambiguous_name & is_in_footer & (matches_aggregate | is_non_binary | np.isnan(scores))
    # A name that occurs in several runs is a total in all of them or in none.
    is_total &= ~np.isin(codes, codes[~(matches_aggregate | is_total)])
    is_total |= is_non_binary & are_items_binary
    is_total = has_total_name & np.isin(codes, codes[has_total_name & is_total])

    # A total is certain if its value proves it, or if underscores mark it, as in `_summary`.
    is_marked = has_total_name & np.asarray(pc.starts_with(ids.values, "_"))[codes]
    is_proven = is_marked | (is_total & ((matches_aggregate & is_non_binary) | np.isnan(scores)))
    if (is_total & matches_aggregate & ~is_proven).any():  # a perfect run's mean is 1, like an item's score
        is_numbered = np.asarray(pc.match_substring_regex(ids.values, r"\d"))[ids.codes]
        if np.delete(is_numbered, rows).all():
            is_proven |= is_total & matches_aggregate
    is_suspected = is_total
    is_total = has_total_name & np.isin(codes, codes[is_proven])

    is_total |= is_unnamed & matches_aggregate & is_non_binary & (is_in_footer | are_items_binary)
    for index in np.flatnonzero(is_in_footer & is_unnamed):  # the name may be in another column
        row_cells = Column.from_texts([table.get_text(column)[rows[index]] for column in table.columns])
        is_total[index] |= _match_names(row_cells, _TOTAL_NAMES).any()

    has_summary_name = has_total_name | _match_names(ids, _STATISTIC_NAMES)[codes]
    follows_final_total = np.logical_or.accumulate(is_total & is_after_items)
    is_total |= has_summary_name & is_after_items & follows_final_total
    return _Totals(rows[is_total], doubtful_rows=rows[is_suspected & ~is_total])


def _match_names(column: Column, name_pattern: str) -> BoolArray:
    """Return a mask of the values that match `name_pattern`, as in `Mean score:` or `SUM (n=5)`."""
    pattern = rf"(?i)^[*_]*((overall )?({name_pattern})([ _](score|accuracy))?( \(.*\))?)[:*_]*$"
    return np.asarray(pc.match_substring_regex(column.values, pattern))


def _match_aggregates(scores: FloatArray, rows: IntArray, item_scores: FloatArray) -> BoolArray:
    """Return a mask of the `scores` that equal a sum, count, mean or percentage of `item_scores`.

    The aggregate covers either all items, or those since the previous block of adjacent `rows`.
    """
    running_sums = np.nancumsum(item_scores)
    running_counts = np.cumsum(~np.isnan(item_scores))
    is_block_start = mark_group_starts(rows - np.arange(len(rows)))
    block_indices = is_block_start.cumsum() - 1
    section_sums = np.diff(running_sums[rows[is_block_start]], prepend=0)[block_indices]
    section_counts = np.diff(running_counts[rows[is_block_start]], prepend=0)[block_indices]

    is_match = np.zeros(len(rows), bool)
    for total, count in ((section_sums, section_counts), (running_sums[-1], running_counts[-1])):
        mean = total / np.maximum(count, 1)
        for aggregate in (total, count, mean, 100 * mean):
            tolerance = np.minimum(_ROUNDING_TOLERANCE, np.abs(aggregate) / _RELATIVE_TOLERANCE_DIVISOR)
            is_match |= np.abs(scores - aggregate) <= tolerance
    return is_match
