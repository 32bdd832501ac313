"""The schema of evaldash.toml: which keys each table accepts, and their values."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from evaldash.errors import InputError, suggest_name
from evaldash.model.read_options import CHOICES_BY_OPTION, LIST_OPTIONS, TEXT_OPTIONS
from evaldash.model.settings import ERROR_MODES
from evaldash.stats.multiple_testing import CORRECTIONS

LANES = ("pr", "nightly", "release")
LEVELS = {"development": 0.10, "release": 0.05, "safety": 0.01}
# The keys that set limits, under the names that `validate_table` stores them by.
RULE_KEYS = ("bound", "bucket_bound", "allowance", "min_drop", "buckets")
_MAX_RELATIVE_TOLERANCE = 5  # a larger value is taken to be a percentage written by mistake


@dataclass(frozen=True)
class ScoreBound:
    """A floor or a ceiling on a score."""

    value: float
    is_floor: bool


@dataclass(frozen=True)
class ChangeTolerance:
    """The size of a change: in the metric's own units, or as a fraction of the baseline's score."""

    value: float
    relative: bool = False

    def to_absolute(self, baseline_score: float) -> float:
        """Return the tolerance in the metric's own units, given `baseline_score`."""
        return self.value * abs(baseline_score) if self.relative else self.value


@dataclass(frozen=True)
class KeySchema:
    """The values that one key accepts."""

    expected: str  # for the error message
    is_valid: Callable[[Any], object]
    convert: Callable[[Any], Any] = lambda value: value
    stored_as: str | None = None  # shared by two spellings of one setting, so that either overrides both
    keys: Mapping[str, KeySchema] | None = None  # the schema of the value, if that is a table


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_range(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(map(_is_number, value)) and value[0] < value[1]


def _build_bound_keys(prefix: str) -> dict[str, KeySchema]:
    def build_key(is_floor: bool) -> KeySchema:
        return KeySchema(
            expected="a number, or false",
            is_valid=lambda value: value is False or _is_number(value),
            convert=lambda value: None if value is False else ScoreBound(value, is_floor),
            stored_as=f"{prefix}bound",
        )

    return {f"{prefix}floor": build_key(True), f"{prefix}ceiling": build_key(False)}


def _build_tolerance_keys(name: str) -> dict[str, KeySchema]:
    def build_key(expected: str, maximum: float, relative: bool) -> KeySchema:
        return KeySchema(
            expected=f"{expected}, or false",
            is_valid=lambda value: value is False or (_is_number(value) and 0 <= value < maximum),
            convert=lambda value: None if value is False else ChangeTolerance(value, relative),
            stored_as=name,
        )

    fraction = f"a fraction from 0 to {_MAX_RELATIVE_TOLERANCE} (0.2 is 20%)"
    return {
        name: build_key("a number from 0 up", math.inf, relative=False),
        f"relative_{name}": build_key(fraction, _MAX_RELATIVE_TOLERANCE, relative=True),
    }


_STRING = KeySchema("text in quotes", lambda value: isinstance(value, str) and value)
_BOOLEAN = KeySchema("true or false", lambda value: isinstance(value, bool))

# A nested schema stands for a table of named tables, such as [buckets.NAME].
_LIMIT_SCHEMA: dict[str, Any] = {
    **_build_bound_keys(""),
    **_build_bound_keys("bucket_"),
    **_build_tolerance_keys("allowance"),
    **_build_tolerance_keys("min_drop"),
    "buckets": _build_bound_keys("") | _build_tolerance_keys("allowance"),
}
_LANE_SCHEMA = _LIMIT_SCHEMA | {
    "level": KeySchema(
        f"{', '.join(LEVELS)}, or a number between 0 and 0.5",
        lambda value: value in tuple(LEVELS) or (_is_number(value) and 0 < value < 0.5),
    ),
    "correction": KeySchema(f"one of {', '.join(CORRECTIONS)}", lambda value: value in CORRECTIONS),
    "confirm": _BOOLEAN,
    "unpaired": _BOOLEAN,
    "require_comparison": _BOOLEAN,
    "required": _BOOLEAN,
    "quote_outputs": _BOOLEAN,
    "max_confirmed_items": KeySchema(
        "a whole number from 0 up", lambda value: type(value) is int and value >= 0
    ),
    "baseline": _STRING,
    "metrics": _LIMIT_SCHEMA,
}
_SYSTEM_SCHEMA = _LANE_SCHEMA | {"lanes": _LANE_SCHEMA}
_METRIC_SCHEMA = _LIMIT_SCHEMA | {
    "threshold": KeySchema("a number", _is_number),
    "higher_is_better": _BOOLEAN,
    "rate": _BOOLEAN,
    "scale": KeySchema("the lowest and the highest score, as in [1, 5]", _is_range, convert=tuple),
}
_URL = KeySchema(
    "an address that starts with http:// or https://", lambda value: re.match(r"https?://\S+$", str(value))
)
_STRING_LIST = KeySchema(
    'a list, as in ["a", "b"]',
    lambda value: (
        isinstance(value, list) and all(isinstance(entry, str) or _is_number(entry) for entry in value)
    ),
    convert=lambda value: tuple(map(str, value)),
)
_IMPORT_SCHEMA = {
    **dict.fromkeys(TEXT_OPTIONS, _STRING),
    **dict.fromkeys(LIST_OPTIONS, _STRING_LIST),
    **{
        name: KeySchema(f"one of {', '.join(map(repr, choices))}", choices.__contains__)
        for name, choices in CHOICES_BY_OPTION.items()
    },
    "map": KeySchema(
        'a column name for each field, as in { item_id = "id" }',
        lambda value: isinstance(value, dict) and all(isinstance(column, str) for column in value.values()),
    ),
}
_SUITE_SCHEMA = _SYSTEM_SCHEMA | {
    "dashboard_url": _URL,
    "repository_url": _URL,
    "main_branch": _STRING,
    "primary": _STRING,
    "by": _STRING,
    "cluster": _STRING,
    "errors": KeySchema(f"one of {', '.join(ERROR_MODES)}", lambda value: value in ERROR_MODES),
    "metrics": _METRIC_SCHEMA,
    "import": KeySchema(
        "a table of import options", lambda value: isinstance(value, dict), keys=_IMPORT_SCHEMA
    ),
}
_FILE_SCHEMA = _SUITE_SCHEMA | {"suites": _SUITE_SCHEMA | {"systems": _SYSTEM_SCHEMA}}


def validate_table(
    table: Mapping[str, Any], file_name: str, schema: Mapping[str, Any] = _FILE_SCHEMA, table_name: str = ""
) -> dict[str, Any]:
    """Return `table` with its values converted, or raise `InputError` for an unknown key or a bad value.

    Args:
        table: A parsed TOML table.
        file_name: The policy file, for error messages.
        schema: The keys that the table accepts.
        table_name: The dotted name of the table, empty at the top level.
    """
    location = f"{file_name}, [{table_name}]" if table_name else file_name
    validated: dict[str, Any] = {}
    for key, value in table.items():
        key_schema = schema.get(key)
        if key_schema is None:
            raise InputError(f"{location}: unknown key {key!r}. {suggest_name(key, schema)}")
        if not isinstance(key_schema, KeySchema):
            prefix = f"{table_name}.{key}".lstrip(".")
            _validate_subtable_names(key, value, location, prefix)
            validated[key] = {
                name: validate_table(subtable, file_name, key_schema, f"{prefix}.{format_toml_key(name)}")
                for name, subtable in value.items()
            }
            continue
        if not key_schema.is_valid(value):
            raise InputError(f"{location}: {key} is {value!r}; expected {key_schema.expected}.")
        if key_schema.keys:
            value = validate_table(value, file_name, key_schema.keys, f"{table_name}.{key}".lstrip("."))
        if key_schema.stored_as in validated:
            spellings = [
                other
                for other in table
                if getattr(schema.get(other), "stored_as", None) == key_schema.stored_as
            ]
            raise InputError(f"{location}: give {' or '.join(spellings)}, not both.")
        validated[key_schema.stored_as or key] = key_schema.convert(value)
    if validated.get("confirm") and validated.get("correction", "none") != "none":
        raise InputError(f"{location}: confirm replaces the correction; give one or the other.")
    return validated


def _validate_subtable_names(key: str, value: Any, location: str, prefix: str) -> None:
    if not isinstance(value, dict) or not all(isinstance(subtable, dict) for subtable in value.values()):
        raise InputError(f"{location}: expected a table for each of the {key}, as in [{prefix}.NAME].")
    if key == "lanes":
        for lane in value:
            if lane not in LANES:
                raise InputError(f"{location}: there is no lane {lane!r}. {suggest_name(lane, LANES)}")


def format_toml_key(name: str) -> str:
    """Return `name` as a TOML key, quoted if it needs to be."""
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else format_toml_string(name)


def format_toml_string(text: str) -> str:
    """Return `text` as a quoted TOML string."""
    escaped = re.sub(r'["\\\x00-\x1f\x7f]', lambda match: f"\\u{ord(match[0]):04x}", text)
    return f'"{escaped}"'
