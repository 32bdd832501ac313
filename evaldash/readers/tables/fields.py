"""Parse a table's mapped columns into typed fields."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow.compute as pc
from msgspec import structs

from evaldash.errors import format_name_list
from evaldash.model.arrays import BoolArray, FloatArray, IntArray
from evaldash.model.metric import RESOURCE_METRICS
from evaldash.model.read_options import ReadOptions
from evaldash.model.run import TEXT_COLUMNS
from evaldash.model.run_info import format_timestamp
from evaldash.questions import AmbiguousInputError, Choice
from evaldash.readers import names
from evaldash.readers.columns import Column, build_text_array, join_columns
from evaldash.readers.dates import NO_TIME, TimestampParseError, parse_timestamps, to_datetime
from evaldash.readers.numbers import NumericColumn, detect_decimal_mark, parse_flag, parse_numeric_column
from evaldash.readers.tables.column_mapping import ColumnMapping
from evaldash.readers.tables.statuses import check_sentinel_values, parse_statuses
from evaldash.readers.tables.table import LoadedTable
lazy from evaldash.readers.harness.ids import build_content_id

_NUMERIC_FIELDS = ("score", *RESOURCE_METRICS, "uncounted_score", "sample_weight")
_NON_TEXT_FIELDS = (*_NUMERIC_FIELDS, "status", "holdout")
_ROUNDED_ID = re.compile(r"\d[.,]\d{1,5}E\+\d\d")  # 123456789012 in Excel's CSV
# Latencies beyond these limits are more likely in another unit than in seconds.
_MAX_PLAUSIBLE_SECONDS = 1000
_MAX_PLAUSIBLE_INTEGER_SECONDS = 200
_MAX_FRACTION_OF_DAY = 0.001  # 86 seconds


@dataclass(frozen=True, kw_only=True)
class ParsedFields:
    """The parsed columns of a table, before its rows are grouped into runs."""

    table: LoadedTable
    columns: dict[str, str]  # column names by field
    texts: dict[str, Column]  # by field
    labels: dict[str, Column]
    label_columns: dict[str, str]  # column names by label
    scores: dict[str, NumericColumn]  # by column name
    resources: dict[str, NumericColumn]  # cost and latency
    status: IntArray
    times: IntArray | None  # indexed by the codes of the timestamp column
    repeat: IntArray | None  # -1 where a row has none
    holdout: BoolArray | None
    weight: FloatArray | None

    @cached_property
    def timestamp_labels(self) -> Column:
        """The timestamps, formatted for use in a run id."""
        assert self.times is not None
        texts = [
            "" if value == NO_TIME else format_timestamp(to_datetime(value)).removesuffix("T00:00:00Z")
            for value in self.times
        ]
        return self.texts["timestamp"].replace_values(build_text_array(texts))


def parse_fields(
    table: LoadedTable, mapping: ColumnMapping, options: ReadOptions, notes: list[str]
) -> ParsedFields:
    """Parse every mapped column, raising `InputError` for an invalid cell.

    Args:
        table: The cleaned table.
        mapping: Its column mapping.
        options: The import options, for the decimal mark and the date order.
        notes: Receives notes about how the columns were interpreted.
    """
    single_columns = {name: column for name, column in mapping.fields.items() if column in table.columns}
    numeric_columns = [
        *mapping.score_columns,
        *(single_columns[name] for name in _NUMERIC_FIELDS if name in single_columns),
    ]
    table_mark = detect_decimal_mark(table, numeric_columns)

    def parse_numbers(column: str, kind: str) -> NumericColumn:
        default_unit = options.latency_unit if kind == "latency" else None
        return parse_numeric_column(
            table, column, kind, options.decimal, table_mark, default_unit=default_unit
        )

    texts = _parse_text_fields(table, mapping, options, notes)
    scores = {column: parse_numbers(column, "score") for column in mapping.score_columns}
    primary_scores = scores[mapping.score_columns[0]]
    status = parse_statuses(table, single_columns, primary_scores.values, options, notes)
    if not mapping.is_export:
        for column, numbers in scores.items():
            check_sentinel_values(table, column, numbers.values, status, options)
    if "uncounted_score" in single_columns:
        uncounted_scores = parse_numbers(single_columns["uncounted_score"], "score").values
        values = np.where(
            np.isnan(primary_scores.values) & (status != 0), uncounted_scores, primary_scores.values
        )
        scores[mapping.score_columns[0]] = structs.replace(primary_scores, values=values)
    resources = {
        name: parse_numbers(single_columns[name], name) for name in RESOURCE_METRICS if name in single_columns
    }

    if "latency" in resources and not (options.latency_unit or mapping.is_export):
        _check_latency_unit(table, single_columns["latency"], resources["latency"].values)

    times = repeat = holdout = weight = None
    if "timestamp" in texts:
        times = _parse_timestamp_column(table, mapping.fields["timestamp"], texts["timestamp"], options)
    if "repeat" in texts:
        repeat = _parse_repeat_column(texts.pop("repeat"))
    if "holdout" in single_columns:
        holdout = table.parse_column(single_columns["holdout"], parse_flag, bool)
    if "sample_weight" in single_columns:
        weight = parse_numbers(single_columns["sample_weight"], "score").values
    label_columns = {names.to_label_name(column): column for column in mapping.label_columns}
    return ParsedFields(
        table=table,
        columns=mapping.fields,
        texts=texts,
        labels={name: table.get_text(column).normalized for name, column in label_columns.items()},
        label_columns=label_columns,
        scores=scores,
        resources=resources,
        status=status,
        times=times,
        repeat=repeat,
        holdout=holdout,
        weight=weight,
    )


def _parse_text_fields(
    table: LoadedTable, mapping: ColumnMapping, options: ReadOptions, notes: list[str]
) -> dict[str, Column]:
    """Return the non-empty text columns by field. The result always has `item_id`."""
    texts = {}
    for field, column_names in mapping.field_columns.items():
        if field in _NON_TEXT_FIELDS:
            continue
        column = _build_text_column(table, field, column_names)
        if field == "item_id" or column.codes.any():
            texts[field] = column

    fillable_fields = ("suite", "run_id") if "run_id" in texts else ("suite", "system", "model", "timestamp")
    for field in fillable_fields:
        if table.is_spreadsheet and field in texts and (filled_column := _forward_fill(texts[field])):
            texts[field] = filled_column
            notes.append(f"Each value of {mapping.fields[field]!r} also counts for the empty cells below it.")

    for field in ("item_id", "suite", "run_id", "metric"):
        if field in texts and not texts[field].codes.all():
            empty_row = texts[field].find_first_row(0)
            raise table.build_cell_error(empty_row, mapping.fields[field], "a value on every row", text="")

    if "item_id" in texts:
        _check_ids(table, mapping.field_columns["item_id"][0], options, notes)
    else:
        texts["item_id"] = _derive_item_ids(texts.get("input") or table.get_text(mapping.fields["input"]))
        notes.append(f"No column holds ids, so items are identified by their {mapping.fields['input']!r}.")

    if "bucket" in texts and not mapping.is_export:
        texts["bucket"] = _merge_case_variants(texts["bucket"], notes)
    if "metric" in texts and not mapping.is_export:
        metric_names = [value and names.to_metric_name(value) for value in texts["metric"].values.to_pylist()]
        texts["metric"] = texts["metric"].replace_values(build_text_array(metric_names))
    return texts


def _build_text_column(table: LoadedTable, name: str, column_names: list[str]) -> Column:
    if len(column_names) > 1:
        separator = " " if name == "timestamp" else "/"
        return join_columns([table.get_text(part).normalized for part in column_names], separator)
    return (
        table.get_text(column_names[0])
        if name in TEXT_COLUMNS
        else table.get_text(column_names[0]).normalized
    )


def _merge_case_variants(buckets: Column, notes: list[str]) -> Column:
    """Return `buckets` with the names that differ only in case replaced by their most frequent spelling."""
    spellings = buckets.values.to_pylist()
    if len({text.casefold() for text in spellings}) == len(spellings):
        return buckets
    row_counts = np.bincount(buckets.codes, minlength=len(spellings))
    preferred = {text.casefold(): text for _, text in sorted(zip(row_counts, spellings, strict=True))}
    variants = [text for text in buckets.get_distinct_values() if preferred[text.casefold()] != text]
    if variants:
        notes.append(f"Merged with the bucket that differs only in case: {format_name_list(variants)}.")
    return buckets.replace_values(build_text_array([preferred[text.casefold()] for text in spellings]))


def _check_latency_unit(table: LoadedTable, column: str, seconds: FloatArray) -> None:
    """Raise a question if the latencies in `column` have no unit, and are implausible as seconds."""
    if names.split_unit(column)[1] or not table.has_format(column, r"[\d.,' eE+-]*|\D*"):
        return
    seconds = seconds[seconds > 0]
    if not seconds.size:
        return
    is_integer = bool((seconds == np.floor(seconds)).all())
    limit = _MAX_PLAUSIBLE_INTEGER_SECONDS if is_integer else _MAX_PLAUSIBLE_SECONDS
    if (seconds >= limit).mean() > 0.5:
        units = {"ms": "Milliseconds", "s": "Seconds", "us": "Microseconds", "ns": "Nanoseconds"}
    elif table.is_spreadsheet and seconds.max() < _MAX_FRACTION_OF_DAY:
        units = {"days": "Days", "s": "Seconds"}
    else:
        return
    examples = table.sample_values(column)
    question = (
        f"{table.name}: what is the unit of {column!r}? "
        "pandas saves a Timedelta as milliseconds in JSON, and as days in a workbook."
    )
    choices = [
        Choice(label=label, examples=examples, arguments={"latency_unit": unit})
        for unit, label in units.items()
    ]
    raise AmbiguousInputError("latency_unit", question, choices)


def _forward_fill(column: Column) -> Column | None:
    """Forward-fill `column` if each value precedes empty cells, as merged cells do; else return None."""
    if not column.codes[0] or column.codes.all():
        return None
    has_value = column.codes > 0
    if has_value.sum() < 2 or (has_value[1:] & has_value[:-1]).any():
        return None
    return column.take(np.flatnonzero(has_value)[has_value.cumsum() - 1])


def _check_ids(table: LoadedTable, name: str, options: ReadOptions, notes: list[str]) -> None:
    """Reject inferred ids that are rounded or serialized tuples, and add a note if they are row numbers."""
    if "item_id" in options.map:
        return
    if names.to_key(name) in names.ROW_NUMBER_NAMES and table.has_format(name, r"[\d.]+"):
        notes.append("Items are known only by their row numbers, so a row added above them mismatches them.")
    for text in table.sample_values(name):
        if _ROUNDED_ID.fullmatch(text):
            problem = "A spreadsheet may have rounded these ids: save the column as text."
        elif names.is_tuple(text):
            problem = "These ids are the levels of an index: save the table after reset_index()."
        else:
            continue
        ids = table.get_text(name)
        row = ids.find_first_row(ids.values.index(text).as_py())
        choice = Choice(
            label="Keep the ids", examples=table.sample_values(name), arguments={"map": {"item_id": name}}
        )
        raise table.build_cell_question("column", row, name, f"{problem} Or are they right?", [choice])


def _derive_item_ids(inputs: Column) -> Column:
    """Return ids derived from the content of `inputs`, ignoring differences in whitespace."""
    texts = [" ".join(text.split()) for text in inputs.normalized.values.to_pylist()]
    return inputs.normalized.replace_values(
        build_text_array([text and build_content_id(text, text) for text in texts])
    )


def _parse_timestamp_column(table: LoadedTable, name: str, column: Column, options: ReadOptions) -> IntArray:
    times = np.full(len(column.values), NO_TIME)
    try:
        times[column.used_codes] = parse_timestamps(column.values.take(column.used_codes), options.date_order)
    except TimestampParseError as error:
        row = column.find_first_row(column.used_codes[error.index])
        if error.choices:
            raise error.to_input_error(
                f"{table.name}, {table.locate_row(row)}: {name!r} is {column[row]!r}"
            ) from None
        raise table.build_cell_error(row, name, error.expected, text=column[row]) from None
    return times


def _parse_repeat_column(column: Column) -> IntArray:
    """Return each row's repeat number, or -1 if it is empty. Names such as `first` are numbered in order."""
    raw_values = column.values[1:]
    if pc.all(pc.match_substring_regex(raw_values, r"^\d{1,9}([.,]0+)?$")).as_py():
        repeats = [int(re.split("[.,]", text)[0]) for text in raw_values.to_pylist()]
    else:
        repeats = list(range(len(raw_values)))
    return np.array([-1, *repeats], np.int32)[column.codes]
