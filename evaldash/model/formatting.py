"""The number, date and name formats that all reports and pages share."""

import math
from datetime import datetime
from typing import Self

from evaldash.model.metric import Metric

MISSING_VALUE = "–"
MIN_DISPLAYED_P_VALUE = 0.0001

# The prefix and the suffix of a value, by metric name. Readers convert to these units on import.
_UNIT_AFFIXES = {"cost": ("$", ""), "latency": ("", " s")}
_ZERO_TOLERANCE = 1e-12  # a smaller change is floating-point error
_COMMIT_LENGTH = 12


class FormattedNumber(str):
    """The text of a number, with the number itself, so that a table can sort by value.

    Attributes:
        value: The unrounded number in the displayed unit: 82.4 for `82.4%`. NaN if it is missing.
    """

    value: float

    def __new__(cls, text: str, value: float | None = None) -> Self:
        instance = super().__new__(cls, text)
        instance.value = math.nan if value is None else value
        return instance


_MISSING_NUMBER = FormattedNumber(MISSING_VALUE)


def get_unit_affixes(metric: Metric) -> tuple[str, str]:
    """Return the text before and after a score of `metric`, such as `("$", "")` or `("", "%")`."""
    return ("", "%") if metric.is_rate else _UNIT_AFFIXES.get(metric.name, ("", ""))


def is_zero_change(delta: float) -> bool:
    """Return whether `delta` is zero apart from floating-point error."""
    return abs(delta) <= _ZERO_TOLERANCE


def format_number(value: float | None, digits: int = 3) -> FormattedNumber:
    """Return `value` with at least `digits` significant digits. Only extreme values get an exponent."""
    if value is None or math.isnan(value):
        return _MISSING_NUMBER
    if not 1e-6 <= abs(value) < 1e12:
        return FormattedNumber(f"{value + 0.0:.{digits}g}", value)  # adding 0.0 turns -0.0 into 0.0
    decimal_count = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    return FormattedNumber(f"{value:,.{decimal_count}f}", value)


def format_integer(value: int | None) -> FormattedNumber:
    """Return `value` with thousands separators."""
    return _MISSING_NUMBER if value is None else FormattedNumber(f"{value:,}", value)


def format_score(metric: Metric, value: float | None, extra_digits: int = 0) -> FormattedNumber:
    """Return the score `value` with the unit of `metric`: `82.4%`, `$0.0120`, `1.35 s` or `3.20`."""
    if value is None or math.isnan(value):
        return _MISSING_NUMBER
    if metric.is_rate:
        return FormattedNumber(f"{value:.{1 + extra_digits}%}", value * 100)
    prefix, suffix = get_unit_affixes(metric)
    sign = "-" if value < 0 else ""
    return FormattedNumber(f"{sign}{prefix}{format_number(abs(value), 3 + extra_digits)}{suffix}", value)


def format_magnitude(
    metric: Metric, value: float | None, *, unit: bool = True, extra_digits: int = 0
) -> FormattedNumber:
    """Return the absolute size of a change: `3.0 points` for a rate, otherwise as `format_score` does.

    Args:
        metric: The metric that changed.
        value: The change, in the metric's units.
        unit: Whether to write the word "points" after the change of a rate.
        extra_digits: Digits to show beyond the default precision.
    """
    if value is None or math.isnan(value):
        return _MISSING_NUMBER
    if not metric.is_rate:
        return format_score(metric, abs(value), extra_digits)
    points = abs(value) * 100
    would_round_to_zero = 1e-6 < points < 0.05
    decimal_count = (2 if would_round_to_zero else 1) + extra_digits
    suffix = " points" if unit else ""
    return FormattedNumber(f"{points:.{decimal_count}f}{suffix}", points)


def format_delta(metric: Metric, value: float | None, *, unit: bool = True) -> FormattedNumber:
    """Return the change `value` with its sign: `-3.0 points`. `unit` is as in `format_magnitude`."""
    if value is None or math.isnan(value):
        return _MISSING_NUMBER
    if is_zero_change(value):
        return format_magnitude(metric, 0.0, unit=unit)
    magnitude = format_magnitude(metric, value, unit=unit)
    sign = "+" if value > 0 else "-"
    return FormattedNumber(sign + magnitude, math.copysign(magnitude.value, value))


def describe_change(metric: Metric, value: float, extra_digits: int = 0) -> str:
    """Return the change `value` as a verb phrase: `fell 3.0 points` or `rose by 0.20 s`."""
    if is_zero_change(value):
        return "is unchanged"
    verb = "rose" if value > 0 else "fell"
    magnitude = format_magnitude(metric, value, extra_digits=extra_digits)
    return f"{verb} {magnitude}" if metric.is_rate else f"{verb} by {magnitude}"


def format_score_interval(metric: Metric, ci: tuple[float, float] | None) -> FormattedNumber:
    """Return the interval `ci` of a score. It sorts by its lower bound."""
    if ci is None:
        return _MISSING_NUMBER
    low, high = (format_score(metric, bound) for bound in ci)
    return FormattedNumber(f"{low} to {high}", low.value)


def format_delta_interval(metric: Metric, ci: tuple[float, float] | None) -> FormattedNumber:
    """Return the interval `ci` of a change. It sorts by its lower bound."""
    if ci is None:
        return _MISSING_NUMBER
    low, high = (format_delta(metric, bound, unit=False) for bound in ci)
    return FormattedNumber(f"{low} to {high}", low.value)


def format_p_value(p_value: float | None) -> FormattedNumber:
    """Return `p_value` for a table cell. A very small value is shown as an upper bound, never as 0."""
    if p_value is not None and p_value < MIN_DISPLAYED_P_VALUE:
        return FormattedNumber(f"< {MIN_DISPLAYED_P_VALUE}", p_value)
    return format_number(p_value, 2)


def format_p_value_clause(p_value: float) -> str:
    """Return `p_value` for a sentence: `p = 0.012` or `p < 0.0001`."""
    text = format_p_value(p_value)
    return f"p {text}" if p_value < MIN_DISPLAYED_P_VALUE else f"p = {text}"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return `count` followed by `noun` or by `plural`, which defaults to `noun` with an "s"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural or noun + 's'}"


def format_date(timestamp: datetime | None) -> str:
    """Return the date of `timestamp` in ISO 8601."""
    return MISSING_VALUE if timestamp is None else timestamp.strftime("%Y-%m-%d")


def format_date_time(timestamp: datetime) -> str:
    """Return `timestamp` to the minute, for runs that share a date."""
    return timestamp.strftime("%Y-%m-%d %H:%M")


def format_commit(commit: str) -> str:
    """Return the abbreviated hash of `commit`."""
    return commit[:_COMMIT_LENGTH]


def truncate_middle(text: str, max_length: int = 60) -> str:
    """Return `text` cut to `max_length` with an ellipsis in the middle: ids often differ at the end."""
    if len(text) <= max_length:
        return text
    head_length = max_length // 2
    tail_length = max_length - head_length - 1
    return f"{text[:head_length]}…{text[-tail_length:]}"
