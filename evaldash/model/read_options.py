"""Import options: what the user specifies when a file's content does not determine it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from evaldash.errors import InputError, format_name_list

# These are not `type` statements, because callers list the choices with `get_args`.
DateOrder = Literal["dmy", "mdy", "ymd"]
Layout = Literal["metrics", "runs"]
JsonKeyKind = Literal["items", "runs", "metrics", "buckets"]
DecimalMark = Literal[".", ","]
DuplicateMode = Literal["repeats", "last"]
LatencyUnit = Literal["s", "ms", "us", "ns", "min", "days"]

COMPARISON_OPERATOR = "=="  # as in `--map score=expected==predicted`

CHOICES_BY_OPTION = {
    "date_order": get_args(DateOrder),
    "layout": get_args(Layout),
    "keys": get_args(JsonKeyKind),
    "decimal": get_args(DecimalMark),
    "duplicates": get_args(DuplicateMode),
    "latency_unit": get_args(LatencyUnit),
}
LIST_OPTIONS = ("lower_is_better", "higher_is_better", "scores", "error_values", "valid_values", "total_rows")
TEXT_OPTIONS = ("primary", "encoding", "separator", "sheet")
# The options that describe a suite's files, and not one run. A policy's `import` table accepts them.
POLICY_OPTIONS = (*TEXT_OPTIONS, *LIST_OPTIONS, *CHOICES_BY_OPTION, "map")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options for reading one source.

    Attributes:
        map: Column names by field. `a+b` joins two columns, and an empty name leaves the field unmapped.
            The score `a==b` is 1 where the two columns are equal.
        date_order: The order of day, month and year in dates such as 03/04/2026.
        suite: The suite name.
        system: The name of the system under test.
        run_id: The run id.
        timestamp: The run's timestamp.
        labels: Run labels and provenance fields, by name.
        primary: The name of the primary metric.
        lower_is_better: The metrics for which a lower score is better.
        higher_is_better: The metrics for which a higher score is better.
        sample: Whether the run deliberately covers only part of the suite.
        scores: The complete list of score columns, excluding cost and latency.
        layout: Whether multiple score columns are metrics or runs.
        keys: What the top-level keys of a JSON object identify.
        encoding: The text encoding.
        separator: The CSV separator: one ASCII character, or `tab`.
        decimal: The decimal mark.
        sheet: The name of the worksheet to read.
        error_values: The values that mark an error: `VALUE` in a score column, or `COLUMN=VALUE`.
        valid_values: The values, in the same forms, that look like errors or totals but are neither.
        total_rows: The ids of rows that are totals, and not items.
        duplicates: Whether several rows for one item are repeats, or the last replaces the others.
        latency_unit: The unit of latencies whose column and cells name none.
    """

    map: Mapping[str, str] = field(default_factory=dict)
    date_order: DateOrder | None = None
    suite: str | None = None
    system: str | None = None
    run_id: str | None = None
    timestamp: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    primary: str | None = None
    lower_is_better: tuple[str, ...] = ()
    higher_is_better: tuple[str, ...] = ()
    sample: bool = False
    scores: tuple[str, ...] = ()
    layout: Layout | None = None
    keys: JsonKeyKind | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: DecimalMark | None = None
    sheet: str | None = None
    error_values: tuple[str, ...] = ()
    valid_values: tuple[str, ...] = ()
    total_rows: tuple[str, ...] = ()
    duplicates: DuplicateMode | None = None
    latency_unit: LatencyUnit | None = None

    def __post_init__(self) -> None:
        self._normalize_values()
        self._validate_values()

    @property
    def has_column_mapping(self) -> bool:
        """Whether `map` or `scores` is set. The file is then read as a table, even if a harness wrote it."""
        return bool(self.map or self.scores)

    @property
    def mapped_columns(self) -> list[str]:
        """The column names in `map`, with the operands of `a+b` and `a==b`."""
        return [
            name
            for column_spec in self.map.values()
            for name in dict.fromkeys([column_spec, *re.split(rf"\+|{COMPARISON_OPERATOR}", column_spec)])
            if name
        ]

    def get_error_values(self, column: str, *, is_score_column: bool = False) -> list[str]:
        """Return the `error_values` that apply to `column`."""
        return _select_values(self.error_values, column, is_score_column)

    def get_valid_values(self, column: str, *, is_score_column: bool = False) -> list[str]:
        """Return the `valid_values` that apply to `column`."""
        return _select_values(self.valid_values, column, is_score_column)

    def apply_defaults(self, defaults: Mapping[str, Any]) -> ReadOptions:
        """Return a copy in which `defaults`, by option name, fill in what is not set."""
        changes = {name: value for name, value in defaults.items() if not getattr(self, name)}
        for name in ("error_values", "valid_values", "total_rows"):
            changes[name] = (*defaults.get(name, ()), *getattr(self, name))
        changes["map"] = {**defaults.get("map", {}), **self.map}
        return replace(self, **changes)

    def _normalize_values(self) -> None:
        """Convert the loose values that API callers pass, such as a build number for `run_id`."""
        for name in LIST_OPTIONS:
            value = getattr(self, name)
            values = [value] if isinstance(value, str | int | float) else value
            object.__setattr__(self, name, tuple(map(str, values)))
        for name in ("suite", "system", "run_id"):
            value = getattr(self, name)
            if value is not None:
                object.__setattr__(self, name, str(value))
        labels = {str(name): str(value) for name, value in self.labels.items() if value is not None}
        object.__setattr__(self, "labels", labels)
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")

    def _validate_values(self) -> None:
        for name, choices in CHOICES_BY_OPTION.items():
            value = getattr(self, name)
            if value is not None and value not in choices:
                option = name.replace("_", "-")
                raise InputError(
                    f"--{option} is {value!r}; expected one of {format_name_list(map(repr, choices))}."
                )
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise InputError(f"--separator is {self.separator!r}; expected one ASCII character, or `tab`.")
        conflicting_metrics = sorted(set(self.lower_is_better) & set(self.higher_is_better))
        if conflicting_metrics:
            raise InputError(
                f"{format_name_list(conflicting_metrics)} cannot be "
                "both lower-is-better and higher-is-better."
            )


def _select_values(entries: Sequence[str], column: str, is_score_column: bool) -> list[str]:
    """Return the values of the `entries` of the form `column=VALUE`, and for a score column of `VALUE`."""
    prefix = f"{column}="
    return [
        entry.removeprefix(prefix).strip()
        for entry in entries
        if entry.startswith(prefix) or (is_score_column and "=" not in entry)
    ]
