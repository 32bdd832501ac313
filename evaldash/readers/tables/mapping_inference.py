"""Infer which column holds each field, from the options, the column names and sampled values."""

import re

from evaldash.errors import InputError, suggest_name
from evaldash.model.read_options import COMPARISON_OPERATOR, ReadOptions
from evaldash.model.settings import SuiteSettings
from evaldash.readers import names
from evaldash.readers.numbers import BOOLEAN_SCORES, is_score_text, normalize_keyword
from evaldash.readers.source import UnrecognizedFileError
from evaldash.readers.tables.column_mapping import ColumnMapping
from evaldash.readers.tables.score_columns import MIN_SCORE_FRACTION, assign_score_columns
from evaldash.readers.tables.table import LoadedTable

# `--map FIELD=a+b` joins two columns for these fields.
_JOINABLE_FIELDS = (
    "item_id",
    "run_id",
    "suite",
    "system",
    "bucket",
    "cluster",
    "repeat",
    "metric",
    "timestamp",
    "model",
)
_NON_ID_PREDICATES = (names.is_metric, names.is_check, names.is_prediction, names.is_expected_answer)
_INTEGER = r"\d+(\.0)?"
_TIME_OF_DAY = r"\d\d?:\d\d(:[\d.]+)? ?([AaPp][Mm]|Z|UTC|[-+][\d:]+)?"
_PANDAS_INDEX_COLUMN = "__index_level_0__"


def infer_column_mapping(table: LoadedTable, options: ReadOptions, settings: SuiteSettings) -> ColumnMapping:
    """Return the column mapping. Missing and ambiguous fields are reported in its `errors`.

    Args:
        table: The table whose columns to map.
        options: The import options. `map` and `scores` take precedence over inference.
        settings: The policy's settings for the table's suite.
    """
    mapping = ColumnMapping(
        table=table, score_columns=[_resolve_column(table, name) for name in options.scores]
    )
    explicit_fields = {_resolve_field(name): column_spec for name, column_spec in options.map.items()}
    for field, column_spec in explicit_fields.items():
        if field == "score" and COMPARISON_OPERATOR in column_spec and column_spec not in table.columns:
            expected, _, predicted = column_spec.partition(COMPARISON_OPERATOR)
            mapping.compared_columns = _resolve_column(table, expected), _resolve_column(table, predicted)
            mapping.assign_columns(field, COMPARISON_OPERATOR.join(mapping.compared_columns))
        elif column_spec:
            is_joined = field in _JOINABLE_FIELDS and column_spec not in table.columns
            column_names = column_spec.split("+") if is_joined else [column_spec]
            mapping.assign_columns(field, *(_resolve_column(table, name) for name in column_names))
    for field, ranks in _rank_candidates(mapping).items():
        if ranks and field not in explicit_fields and (field != "score" or mapping.is_export):
            _assign_best_candidate(mapping, field, ranks)
    if "item_id" not in mapping.fields:
        _assign_fallback_id(mapping)
    assign_score_columns(mapping, options, settings)
    mapping.label_columns = [
        column
        for column in mapping.unassigned_columns
        if not (names.is_unnamed(column) and table.has_format(column, _INTEGER))
        and not (mapping.is_export and column == "fingerprint")
    ]
    # A flag with no known direction may describe the item, as `is_hard` does, and so may define buckets.
    mapping.label_columns += [
        column
        for column in mapping.flag_columns
        if names.infer_direction(column) is None and not table.get_text(column).is_constant
    ]
    return mapping


def find_declared_suite(table: LoadedTable, options: ReadOptions) -> str | None:
    """Return the suite that all rows of `table` name, or None if they name none or several."""
    mapping = ColumnMapping(table=table)
    if "suite" not in options.map:
        _assign_best_candidate(mapping, "suite", _rank_candidates(mapping)["suite"])
    column = options.map.get("suite", mapping.fields.get("suite", ""))
    suites = table.get_text(column).normalized.get_distinct_values() if column in table.columns else []
    return suites[0] if len(suites) == 1 else None


def _resolve_field(name: str) -> str:
    """Return the field for a `--map` key, which may be a synonym."""
    if name in names.FIELDS:
        return name
    match = names.match_field(name)
    if match is None:
        raise InputError(f"--map names the field {name!r}. {suggest_name(name, names.FIELDS)}")
    return match.field


def _resolve_column(table: LoadedTable, name: str) -> str:
    """Return the column called `name`, or the only one that differs from it in case or punctuation."""
    if name in table.columns:
        return name
    key = names.to_key(name)
    matches = [column for column in table.columns if key and names.to_key(column) == key]
    if len(matches) != 1:
        raise UnrecognizedFileError(f"it has no column {name!r}. {suggest_name(name, table.columns)}")
    return matches[0]


def _rank_candidates(mapping: ColumnMapping) -> dict[str, dict[str, int]]:
    """Return the ranks of the columns that match each field. In an export, synonyms do not match."""
    ranks_by_field: dict[str, dict[str, int]] = {field: {} for field in names.FIELDS}
    for column in mapping.table.columns:
        if column in ranks_by_field:
            ranks_by_field[column][column] = 0
        elif not mapping.is_export and (match := names.match_field(column)):
            ranks_by_field[match.field][column] = match.rank
    return ranks_by_field


def _assign_best_candidate(mapping: ColumnMapping, field: str, ranks: dict[str, int]) -> None:
    """Map `field` to the best-ranked unassigned column in `ranks`, preferring a non-empty one."""
    table = mapping.table
    candidates = [
        column
        for column in ranks
        if column in mapping.unassigned_columns
        and (mapping.is_export or _has_plausible_values(mapping, column, field))
    ]
    if not candidates:
        return
    candidates.sort(key=lambda column: (table.is_empty(column), ranks[column]))
    non_empty = [column for column in candidates if not table.is_empty(column)]
    tied_columns = [column for column in non_empty if ranks[column] == ranks[candidates[0]]]
    if not table.are_identical(tied_columns):
        mapping.report_ambiguous_field(field, tied_columns)
    if field != "timestamp":
        mapping.assign_columns(field, candidates[0])
        return

    # A timestamp may be split into a date column and a time column.
    time_columns = [column for column in non_empty if table.has_format(column, _TIME_OF_DAY)]
    date_columns = [column for column in candidates if column not in time_columns]
    if date_columns and time_columns and table.has_format(date_columns[0], "[^:]+"):
        mapping.assign_columns(field, date_columns[0], time_columns[0])
    elif date_columns:
        mapping.assign_columns(field, date_columns[0])


def _has_plausible_values(mapping: ColumnMapping, column: str, field: str) -> bool:
    """Return whether the values of `column` are consistent with the `field` that its name suggests."""
    table = mapping.table
    match field:
        case "sample" | "finished":
            return all(normalize_keyword(text) in BOOLEAN_SCORES for text in table.sample_values(column))
        case "timestamp" if names.to_key(column) in ("time", "created"):  # may be a duration or a boolean
            return not table.has_format(column, r"[\d.,]{1,7} ?[a-z]*|\d{1,4}[.,]\d+|\D+")
        case "error":  # may be a numeric error
            return not any(re.fullmatch(r"-?\d+\.\d*[1-9]\d*", text) for text in table.sample_values(column))
        case "system":  # may be a system prompt
            return table.has_format(column, r"(?!You ).{0,120}")
        case "metric" | "grader" if column != "grader":  # may be a score
            return (
                table.is_empty(column)
                or table.estimate_match_fraction(column, is_score_text) < MIN_SCORE_FRACTION
            )
        case "threshold":
            is_per_metric = "metric" in mapping.fields or len(table.sample_values(column)) <= 1
            return is_per_metric and table.has_format(column, r"-?\d*[.,]?\d+")
    return True


def _assign_fallback_id(mapping: ColumnMapping) -> None:
    """Identify items by a `sample` column, a data frame's text index, their inputs or their row numbers."""
    table = mapping.table
    unassigned = mapping.unassigned_columns
    index_column = (
        _PANDAS_INDEX_COLUMN if _PANDAS_INDEX_COLUMN in table.columns else next(iter(table.columns), "")
    )
    row_number_columns = [column for column in unassigned if names.to_key(column) in names.ROW_NUMBER_NAMES]
    if "sample" in unassigned:
        mapping.assign_columns("item_id", "sample")
    elif (
        index_column in unassigned
        and names.is_unnamed(index_column)
        and not table.has_format(index_column, _INTEGER)
    ):
        mapping.assign_columns("item_id", index_column)
    elif "input" in mapping.fields:
        return  # `parse_fields` derives the ids from the inputs
    elif row_number_columns:
        mapping.assign_columns("item_id", row_number_columns[0])
    elif candidates := _list_id_candidates(table, unassigned):
        mapping.report_ambiguous_field("item_id", candidates, may_be_other_data=True)
    else:
        mapping.report_missing_field("item_id", "no column identifies the items")


def _list_id_candidates(table: LoadedTable, columns: list[str]) -> list[str]:
    """Return the `columns` that are named as ids, followed by those with a distinct value in every row."""
    complete_columns = [column for column in columns if table.count_values(column) == len(table)]
    named_columns = [column for column in complete_columns if names.normalize_words(column).endswith(" id")]
    unique_columns = [
        column
        for column in complete_columns
        if column not in named_columns
        and not any(is_kind(column) for is_kind in _NON_ID_PREDICATES)
        and not any(re.fullmatch(r"-?\d*[.,]\d+%?", text) for text in table.sample_values(column))
        and len(table.get_text(column).used_codes) == len(table)
    ]
    return named_columns + unique_columns
