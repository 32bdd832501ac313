"""Parsers for the JSON values in harness logs, with errors that name the location of an invalid value."""

import json
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from evaldash.errors import InputError
from evaldash.model.redaction import redact_text
from evaldash.readers import limits
from evaldash.readers.harness.detection import parse_first_object
from evaldash.readers.source import Source, parse_json

type LocatedValue = tuple[str, Any]  # A location, such as "log.jsonl, line 3", and the JSON value there.

UNTYPED_DECODER = msgspec.json.Decoder()
MILLISECONDS_PER_SECOND = 1000

_SCHEMA_ERRORS = (TypeError, ValueError, AttributeError, IndexError, ArithmeticError, RecursionError)
_MAX_CAUSE_CHARS = 200
_MAX_QUOTED_CHARS = 40
_MAX_UNIX_SECONDS = 1e11  # A larger value is in milliseconds.


class ErrorContext:
    """Context manager that turns a missing field or a value of the wrong type into an `InputError`.

    It is entered once per record, so it is a class: `contextlib.contextmanager` is several times slower.
    """

    def __init__(self, location: str) -> None:
        self._location = location

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, KeyError):
            problem = f"the field {error} is missing"
        elif isinstance(error, _SCHEMA_ERRORS):
            problem = f"invalid value for this format ({redact_text(str(error))[:_MAX_CAUSE_CHARS]})"
        else:
            return
        raise InputError(f"{self._location}: {problem}. The file may be corrupt.") from None


def iter_array(location: str, values: Any) -> Iterator[LocatedValue]:
    """Return an iterator over the JSON array `values`, which is at `location`."""
    if not isinstance(values, list):
        raise InputError(f"{location}: expected a list, found {_format_excerpt(values)}.")
    return ((f"{location}[{index}]", value) for index, value in enumerate(values))


def iter_json_lines(source: Source) -> Iterator[LocatedValue]:
    """Yield the values of the JSON Lines file `source`. Blank lines are skipped."""
    with source.open_stream() as file:
        lines = iter(partial(file.readline, limits.MAX_LINE_BYTES + 1), b"")
        for line_number, line in enumerate(lines, 1):
            location = f"{source.name}, line {line_number}"
            if len(line) > limits.MAX_LINE_BYTES:
                raise limits.build_line_size_error(location)
            if not line.isspace():
                yield location, decode_json(line.rstrip(), source.name, line_number)


def decode_json(
    data: bytes, name: str, line_number: int = 1, decoder: msgspec.json.Decoder[Any] = UNTYPED_DECODER
) -> Any:
    """Return the JSON value in `data`, which starts at `line_number` of the file `name`."""
    try:
        return decoder.decode(data)
    except ValueError, RecursionError:
        return parse_json(data, name, line_number)  # Slower, but accepts the NaN that Python writes.


def is_json_lines(source: Source, row_key: str) -> bool:
    """Return whether `source` is JSON Lines whose rows contain `row_key`, and not one JSON document."""
    return row_key in parse_first_object(source)


def open_sibling(source: Source, file_name: str) -> Source | None:
    """Return the file `file_name` or `file_name.gz` in the directory of `source`, if it exists."""
    if source.path is None or Path(file_name).name != file_name:
        return None
    for suffix in ("", ".gz"):
        path = source.path.parent / (file_name + suffix)
        if path.is_file():
            return Source.open(path)
    return None


def to_text(value: Any) -> str | None:
    """Return a string as it is and any other value as JSON, or None if `value` is null or empty."""
    if isinstance(value, str):
        return value or None
    if value is None or value in ([], {}):
        return None
    return json.dumps(value, ensure_ascii=False)


def join_lines(values: Any) -> str | None:
    """Return the non-empty elements of a list, one per line. Any other value is converted by `to_text`."""
    if not isinstance(values, list):
        return to_text(values)
    return "\n".join(filter(None, map(to_text, values))) or None


def parse_name(value: Any) -> str:
    """Return a required id or name. `value` must be a non-empty string or an integer."""
    if isinstance(value, bool) or not isinstance(value, str | int) or value == "":
        raise ValueError(f"expected a name, found {_format_excerpt(value)}")
    return str(value)


def parse_number(value: Any, divisor: float = 1) -> float | None:
    """Return `value / divisor`, or None if `value` is null, empty or NaN."""
    if value is None or value == "":
        return None
    number = float(value)
    if math.isinf(number):
        raise ValueError(f"expected a finite number, found {value}")
    return None if math.isnan(number) else number / divisor


def parse_pass_flag(value: Any) -> float:
    """Return 1.0 if `value` is true and 0.0 if it is false."""
    if value not in (True, False):
        raise ValueError(f"expected true or false, found {_format_excerpt(value)}")
    return float(value)


def build_resource_scores(
    *, cost: float | None = None, latency: float | None = None
) -> dict[str, float | None]:
    """Return the `cost` and `latency` scores, omitting one that is None."""
    scores = {"cost": cost, "latency": latency}
    return {name: value for name, value in scores.items() if value is not None}


def parse_iso_timestamp(value: Any) -> datetime | None:
    """Return the ISO 8601 time `value` in UTC, or None if it is empty. A time without a zone is UTC."""
    if not value:
        return None
    timestamp = datetime.fromisoformat(value.removesuffix(" UTC"))
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def parse_unix_timestamp(value: Any) -> datetime | None:
    """Return the time that is `value` seconds after the Unix epoch, or None if `value` is empty."""
    seconds = parse_number(value)
    if seconds is None:
        return None
    if not 0 <= seconds < _MAX_UNIX_SECONDS:
        raise ValueError(f"expected a time in seconds since 1970, found {value}")
    return datetime.fromtimestamp(seconds, UTC)


def extract_message_text(message: Any) -> str:
    """Return the text of a chat `message`. Reasoning is omitted, and media become `[image]` and the like."""
    content = message.get("content")
    if not isinstance(content, list):
        return to_text(content) or ""
    parts = [part for part in content if part.get("type") != "reasoning"]
    return "\n".join(to_text(part.get("text")) or f"[{part.get('type')}]" for part in parts)


def format_transcript(messages: Any) -> str | None:
    """Return a prompt string or a list of chat `messages` as text. Several messages get role prefixes."""
    if messages is None or isinstance(messages, str):
        return messages or None
    turns = [(message.get("role"), extract_message_text(message)) for message in messages]
    if len(turns) == 1:
        return turns[0][1]
    return "\n\n".join(f"{role}: {text}" for role, text in turns) or None


def _format_excerpt(value: Any) -> str:
    return redact_text(json.dumps(value))[:_MAX_QUOTED_CHARS]
