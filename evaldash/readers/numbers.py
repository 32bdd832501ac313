"""Parse cells as scores, costs and latencies: numbers in common formats, and keywords such as PASS."""

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc
from msgspec import Struct

from evaldash.errors import InputError
from evaldash.model.arrays import BoolArray, FloatArray, IntArray
from evaldash.model.metric import Status
from evaldash.questions import Choice
from evaldash.readers import names
from evaldash.readers.columns import Column
from evaldash.readers.tables.table import LoadedTable, parse_float_column

# The keyword tables are indexed by the result of `normalize_keyword`.
MISSING_VALUES = (
    *("", "nan", "-nan", "na", "n/a", "<na>", "null", "none", "\\n", "-", "--", "—", "–"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#error!"),  # spreadsheet formula errors
)
# Spreadsheets localize TRUE and FALSE.
BOOLEAN_SCORES = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso"), 0.0),
}
# Unlike a boolean, a verdict implies that higher is better, whatever the metric's name.
VERDICT_SCORES = {
    **dict.fromkeys(("pass", "passed", "p", "correct", "success", "ok", "✓", "✔", "✅"), 1.0),
    **dict.fromkeys(("fail", "failed", "failure", "incorrect", "wrong", "✗", "✘", "❌"), 0.0),
}
STATUS_KEYWORDS = {
    **dict.fromkeys(
        ("error", "errored", "err", "exception", "timeout", "timed out", "crash", "crashed", "rate limited"),
        Status.ERROR,
    ),
    **dict.fromkeys(
        ("skipped", "skip", "cancelled", "canceled", "not run", "pending", "running"), Status.SKIPPED
    ),
}
_SCORE_KEYWORDS = BOOLEAN_SCORES | VERDICT_SCORES
_FLAG_KEYWORDS = {
    **BOOLEAN_SCORES,
    **dict.fromkeys(("1", "x", "holdout"), 1.0),
    **dict.fromkeys(("0", "dev", *MISSING_VALUES), 0.0),
}

_NUMBER = re.compile(
    r"(?P<currency>\$|usd)? ?(?P<digits>[-+]?[\d.,' ]*\d(?:e[-+]?\d+)?) ?(?P<unit>[a-z%$]*)", re.ASCII
)
_DURATION = re.compile(r"(?:(\d{1,5}) days?,? )?(\d{1,5}):(\d\d):(\d\d(?:\.\d+)?)")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is either 1234 or 1.234
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}([{thousands}' ]\d{{3}})+)([{mark}]\d+)?(e[-+]?\d+)?")
    for mark, thousands in ((".", ","), (",", "."))
}
# Mapping all nonzero digits to 1 preserves a number's format and leaves few distinct texts to test.
_NONZERO_DIGITS_TO_ONE = str.maketrans("23456789", "11111111")
_DECIMAL_MARK_SAMPLE_SIZE = 200
_MAX_SCORE_TEXT_LENGTH = 100

_EXPECTED_BY_KIND = {
    "score": "a finite number, a percentage, pass or fail, true or false, or an empty cell",
    "cost": "an amount in US dollars, or an empty cell",
    "latency": "a time such as 1.5 or 350 ms, or an empty cell",
}


class _AmbiguousCommaError(Exception):
    """A number's comma may be a decimal mark or a thousands separator."""


class NumericColumn(Struct, frozen=True, kw_only=True):
    """A parsed column of scores, costs or latencies, with one element per row in each array."""

    values: FloatArray  # NaN where the row has no number
    status: IntArray | None = None  # None unless a cell holds a status keyword such as "error"
    is_verdict: BoolArray | None = None  # None unless a cell holds a verdict such as "pass"


def normalize_keyword(text: str) -> str:
    """Return `text` in lower case, without ANSI colour codes, extra whitespace or a final period."""
    text = re.sub(r"\x1b\[[\d;]*m|[\x00\ufe0f]", "", text)
    text = unicodedata.normalize("NFKC", text).lower().replace("_", " ").replace("−", "-")
    return " ".join(text.split()).removesuffix(".")


def parse_flag(text: str) -> bool:
    """Parse `text` as a boolean flag such as `holdout`. An empty cell is False.

    Raises:
        ValueError: `text` is not a flag. The message describes valid input.
    """
    keyword = normalize_keyword(text).removesuffix(".0")
    if keyword not in _FLAG_KEYWORDS:
        raise ValueError("true or false")
    return bool(_FLAG_KEYWORDS[keyword])


def is_score_text(text: str) -> bool:
    """Return whether `text` is valid in a score column: a number, a percentage, a keyword or empty."""
    keyword = normalize_keyword(text[:_MAX_SCORE_TEXT_LENGTH])
    if keyword in MISSING_VALUES or keyword in _SCORE_KEYWORDS or keyword in STATUS_KEYWORDS:
        return True
    match = _NUMBER.fullmatch(keyword)
    if match is None:
        return False
    return match["unit"] in ("", "%") and bool(_find_valid_decimal_marks(match["digits"]))


def detect_decimal_mark(table: LoadedTable, column_names: Iterable[str]) -> str | None:
    """Return the decimal mark that the columns use, or None if the evidence is absent or conflicting.

    Args:
        table: The table that has the columns.
        column_names: The numeric columns to sample.
    """
    detected_marks: set[str] = set()
    for name in column_names:
        column = table.columns[name]
        if not isinstance(column, Column):
            continue
        punctuated = column.values.filter(pc.match_substring_regex(column.values, "[.,]"))
        sample = punctuated[:_DECIMAL_MARK_SAMPLE_SIZE].to_pylist()
        for text in {text.translate(_NONZERO_DIGITS_TO_ONE) for text in sample}:
            match = _NUMBER.fullmatch(normalize_keyword(text))
            valid_marks = _find_valid_decimal_marks(match["digits"]) if match else []
            if len(valid_marks) == 1:
                detected_marks.update(valid_marks)
    return detected_marks.pop() if len(detected_marks) == 1 else None


def parse_numeric_column(
    table: LoadedTable,
    column_name: str,
    kind: str,
    declared_mark: str | None,
    table_mark: str | None,
    *,
    default_unit: str | None = None,
) -> NumericColumn:
    """Parse a column as scores, dollars or seconds, converting any unit in its name or its cells.

    Args:
        table: The table that has the column.
        column_name: The column to parse.
        kind: "score", "cost" or "latency".
        declared_mark: The decimal mark from `--decimal`, which every number must then use.
        table_mark: The decimal mark detected across the table's numeric columns.
        default_unit: The unit to use if the column's name has none.
    """
    column = table.columns[column_name]
    _, unit = names.split_unit(column_name)
    divisor = names.UNIT_DIVISORS[kind].get(unit or default_unit or "", 1.0)

    if isinstance(column, Column):
        mark = declared_mark or table_mark
        if not declared_mark and table_mark != ".":
            mark = detect_decimal_mark(table, [column_name]) or table_mark
        values = None if mark == "," else parse_float_column(column)
        if values is None:
            return _parse_formatted_column(
                table, column_name, kind, divisor=divisor, mark=mark, require_mark=declared_mark is not None
            )
    else:
        values = column

    is_infinite = np.isinf(values)
    if is_infinite.any():
        row = int(is_infinite.argmax())
        raise table.build_cell_error(row, column_name, _EXPECTED_BY_KIND[kind])
    if kind == "score" and divisor != 1 and values.size > 1 and 0 < np.fmax.reduce(values) <= 1:
        # A spreadsheet stores 0.85 in a cell that displays 85%.
        raise InputError(
            f"{table.name}: {column_name!r} is named as a percentage, but none of its values is above 1. "
            "If they are fractions, rename the column; if they are percentages, write % in each cell."
        )
    return NumericColumn(values=values if divisor == 1 else values / divisor)


def _parse_formatted_column(
    table: LoadedTable, column_name: str, kind: str, *, divisor: float, mark: str | None, require_mark: bool
) -> NumericColumn:
    """Parse a column that has keywords, units or localized numbers, once per distinct value.

    `divisor` applies to the numbers that have no unit in their cell.
    """
    column = table.get_text(column_name)
    value_count = len(column.values)
    values = np.full(value_count, np.nan)
    status = np.zeros(value_count, np.int8)
    is_verdict = np.zeros(value_count, bool)
    is_unitless = np.zeros(value_count, bool)
    has_percent_sign = False

    for code, text in zip(column.used_codes, column.get_distinct_values(), strict=True):
        keyword = normalize_keyword(text)
        if keyword in STATUS_KEYWORDS:
            status[code] = STATUS_KEYWORDS[keyword]
        elif kind == "score" and keyword in _SCORE_KEYWORDS:
            values[code] = _SCORE_KEYWORDS[keyword]
            is_verdict[code] = keyword in VERDICT_SCORES
        elif keyword not in MISSING_VALUES:
            try:
                number, unit = _parse_number(keyword, kind, mark, require_mark=require_mark)
            except _AmbiguousCommaError:
                choices = [
                    Choice(label="A decimal mark", arguments={"decimal": ","}),
                    Choice(label="A thousands separator", arguments={"decimal": "."}),
                ]
                row = column.find_first_row(code)
                raise table.build_cell_question(
                    "decimal", row, column_name, "What is the comma?", choices
                ) from None
            except ValueError as error:
                raise table.build_cell_error(column.find_first_row(code), column_name, str(error)) from None
            values[code] = number / names.UNIT_DIVISORS[kind].get(unit, divisor)
            is_unitless[code] = not unit
            has_percent_sign |= unit == "%"

    ambiguous_codes = np.flatnonzero(is_unitless & (values > 1))
    if has_percent_sign and ambiguous_codes.size:
        row = column.find_first_row(int(ambiguous_codes[0]))
        raise table.build_cell_error(row, column_name, "a percent sign, as in the column's other cells")
    return NumericColumn(
        values=values[column.codes],
        status=status[column.codes] if status.any() else None,
        is_verdict=is_verdict[column.codes] if is_verdict.any() else None,
    )


def _parse_number(text: str, kind: str, mark: str | None, *, require_mark: bool) -> tuple[float, str]:
    """Return the number and the unit in a normalized `text`. A ValueError describes valid input."""
    if kind == "latency" and (duration := _DURATION.fullmatch(text)):
        days, hours, minutes, seconds = map(float, duration.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds, "s"

    match = _NUMBER.fullmatch(text)
    if match is None:
        raise ValueError(_EXPECTED_BY_KIND[kind])
    digits = match["digits"]
    unit = match["currency"] or match["unit"]
    valid_marks = _find_valid_decimal_marks(digits)
    if not valid_marks or (unit and unit not in names.UNIT_DIVISORS[kind]):
        raise ValueError(_EXPECTED_BY_KIND[kind])
    if require_mark and mark not in valid_marks:
        raise ValueError(f"a number with the decimal mark {mark!r}")
    if mark is None and "," in digits and _AMBIGUOUS_NUMBER.fullmatch(digits):
        raise _AmbiguousCommaError

    if mark not in valid_marks:
        mark = valid_marks[0]
    number = float(re.sub(rf"[^-+e\d{mark}]", "", digits).replace(",", "."))
    if not math.isfinite(number):
        raise ValueError(_EXPECTED_BY_KIND[kind])
    return number, unit


def _find_valid_decimal_marks(digits: str) -> list[str]:
    """Return the decimal marks under which `digits` is a well-formed number."""
    return [mark for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items() if pattern.fullmatch(digits)]
