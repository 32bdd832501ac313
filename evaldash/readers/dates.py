"""Parse cells as timestamps.

A timestamp without a time zone is UTC. An ambiguous order of day and month is an error.
"""

import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from dateutil import parser as dateutil_parser

from evaldash.errors import InputError
from evaldash.model.arrays import IntArray, StringArray
from evaldash.questions import AmbiguousInputError, Choice
from evaldash.readers.numbers import MISSING_VALUES

NO_TIME = np.iinfo(np.int64).max  # marks a missing timestamp, and sorts after all others

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_SECONDS_PER_DAY = 86_400

_VALID_YEARS = range(1900, 3000)
# A number is a timestamp only in one of these ranges: spreadsheet days (1982-2119) or Unix time (1985-2128).
_MIN_SPREADSHEET_DAY, _MAX_SPREADSHEET_DAY = 30_000, 80_000
_MIN_UNIX_SECONDS, _MAX_UNIX_SECONDS = 5e8, 5e9

# 03/04/2026 or 3.4.26. The groups are an optional weekday, the three numbers, and the remaining text.
_NUMERIC_DATE = re.compile(
    r"((?:[A-Za-z]+,? )?)(\d{1,2})[-./ ] ?(\d{1,2})[-./ ] ?(\d{4}|\d{1,2})(?![\d:])(.*)", re.DOTALL
)
_NUMBER = re.compile(r"\d+(\.\d+)?(e\+?\d+)?", re.IGNORECASE)
_COMPACT_DATE = re.compile(r"(19|20)\d{6}(\d{4}|\d{6})?")  # 20260301, with an optional time
_EXPECTED_FORMAT = "a time such as 2026-03-01 or 2026-03-01T14:30:00Z"


class TimestampParseError(Exception):
    """A text is not a valid timestamp.

    Attributes:
        index: The index of the text in the parsed array.
        expected: A description of valid input, to follow "expected" in an error message.
        choices: The date orders to select from, if the text is valid but ambiguous.
    """

    def __init__(self, index: int, expected: str, choices: Sequence[Choice] = ()) -> None:
        self.index = index
        self.expected = expected
        self.choices = choices

    def to_input_error(self, subject: str) -> InputError:
        """Return the error for the user. `subject` locates and quotes the text."""
        if self.choices:
            return AmbiguousInputError("date_order", f"{subject}. Which date is that?", self.choices)
        return InputError(f"{subject}; expected {self.expected}.")


def to_datetime(microseconds: int) -> datetime:
    """Return the UTC datetime that is `microseconds` after the Unix epoch."""
    return _UNIX_EPOCH + int(microseconds) * _MICROSECOND


def parse_timestamps(texts: StringArray, date_order: str | None) -> IntArray:
    """Return each text as microseconds since the Unix epoch, or `NO_TIME` for a missing value.

    Args:
        texts: The timestamps to parse.
        date_order: "dmy", "mdy" or "ymd", for dates such as 03/04/2026. None infers it from `texts`.

    Raises:
        TimestampParseError: A text is not a timestamp, or the date order is ambiguous.
    """
    if (iso_timestamps := _parse_iso_timestamps(texts)) is not None:
        return iso_timestamps
    normalized_texts = [" ".join(unicodedata.normalize("NFKC", text).split()) for text in texts.to_pylist()]
    date_order = date_order or _infer_date_order(normalized_texts)
    timestamps = np.full(len(normalized_texts), NO_TIME)
    for index, text in enumerate(normalized_texts):
        if text.lower() in (*MISSING_VALUES, "nat"):
            continue
        try:
            timestamps[index] = _to_microseconds(_parse_datetime(text, date_order))
        except ValueError, ArithmeticError:
            expected = _EXPECTED_FORMAT
            if _NUMERIC_DATE.fullmatch(text):
                expected += f", or a date in the order {date_order}"
            raise TimestampParseError(index, expected) from None
    return timestamps


def _parse_iso_timestamps(texts: StringArray) -> IntArray | None:
    """Parse `texts` with Arrow, the fast path. Return None unless all are ISO 8601 timestamps."""
    if not pc.all(pc.match_substring_regex(texts, r"^(19|2\d)\d\d-")).as_py():
        return None
    for arrow_type in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
        try:
            return np.asarray(texts.cast(arrow_type).cast(pa.int64()))
        except pa.ArrowInvalid:
            continue
    return None


def _to_microseconds(timestamp: datetime) -> int:
    if timestamp.year not in _VALID_YEARS:
        raise ValueError(f"year {timestamp.year} is out of range")
    return (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - _UNIX_EPOCH) // _MICROSECOND


def _infer_date_order(texts: Sequence[str]) -> str:
    """Return the date order under which every numeric date in `texts` is valid and unambiguous."""
    matches = {index: match for index, text in enumerate(texts) if (match := _NUMERIC_DATE.fullmatch(text))}
    valid_orders = ["dmy", "mdy", "ymd"]
    for index, match in matches.items():
        valid_orders = [order for order in valid_orders if _parse_numeric_date(match, order)]
        if not valid_orders:
            raise TimestampParseError(
                index, f"{_EXPECTED_FORMAT}, or a date in the same order as the other dates"
            )
    for index, match in matches.items():
        dates = {order: _parse_numeric_date(match, order) for order in valid_orders}
        if len(set(dates.values())) > 1:
            choices = [
                Choice(label=str(day), arguments={"date_order": order}) for order, day in dates.items()
            ]
            raise TimestampParseError(index, "an unambiguous date", choices)
    return valid_orders[0]


def _parse_numeric_date(match: re.Match[str], date_order: str) -> date | None:
    """Return the date that a `_NUMERIC_DATE` match denotes in `date_order`, or None if it is invalid."""
    parts = dict(zip(date_order, match.groups()[1:4], strict=True))
    year_format = "%Y" if len(parts["y"]) == 4 else "%y"
    try:
        return date.strptime(f"{parts['y']} {parts['m']} {parts['d']}", f"{year_format} %m %d")
    except ValueError:
        return None


def _parse_datetime(text: str, date_order: str) -> datetime:
    if _NUMBER.fullmatch(text) and not _COMPACT_DATE.fullmatch(text):
        return _convert_epoch_number(float(text))
    if match := _NUMERIC_DATE.fullmatch(text):
        day = _parse_numeric_date(match, date_order)
        if day is None:
            raise ValueError(f"not a date in the order {date_order}")
        text = f"{day}{match[5]}"

    # After an offset, Java appends `[Europe/Paris]`, and Go appends `CET` and a monotonic clock reading.
    text = re.sub(
        r"(?<=\d\d)(Z|[-+]\d\d:?\d\d| [-+]\d{4})(\[[\w/+:-]+\]| [\w+-]+( m=[-+][\d.]+)?)$", r"\1", text
    )
    # dateutil inverts the sign of GMT+2, as POSIX does, so keep only the offset.
    text = re.sub(r"(?:GMT|UTC)(?=[-+]\d)| \([A-Za-z ]+\)$", "", text)
    # dateutil would parse the file name format 2026-03-01_14-30-00 as an hour and an offset.
    text = re.sub(r"^(\d{4}-?\d\d-?\d\d)[T_ ](\d\d)-?(\d\d)-?(\d\d)(?=$|[.Z])", r"\1T\2:\3:\4", text)

    # dateutil fills a missing year, month or day from `default`, so two defaults then give two results.
    timestamp, control = (
        dateutil_parser.parse(text, default=default, tzinfos=_resolve_utc_offset)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001
    )
    if timestamp != control:
        raise ValueError("the year, month or day is missing")
    year_first = re.match(r"\d{4}[-./](?P<month>\d+)[-./]", text)
    if year_first and int(year_first["month"]) != timestamp.month:
        raise ValueError("the day precedes the month")
    return timestamp


def _resolve_utc_offset(zone_name: str | None, offset_seconds: int | None) -> int:
    """Return the UTC offset in seconds. A zone name alone is an error, since CST and IST are ambiguous."""
    if offset_seconds is None and zone_name:
        raise ValueError(f"time zone {zone_name} has no offset")
    return offset_seconds or 0


def _convert_epoch_number(number: float) -> datetime:
    """Convert a spreadsheet's day count, or Unix time in seconds, milli-, micro- or nanoseconds."""
    if _MIN_SPREADSHEET_DAY <= number < _MAX_SPREADSHEET_DAY:
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(number * _SECONDS_PER_DAY))
    for units_per_second in (1, 1e3, 1e6, 1e9):
        seconds = number / units_per_second
        if _MIN_UNIX_SECONDS <= seconds < _MAX_UNIX_SECONDS:
            return _UNIX_EPOCH + timedelta(seconds=seconds)
    raise ValueError(f"{number} is out of range for a timestamp")
