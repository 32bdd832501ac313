"""A run's metadata, which is available without reading its results."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import msgspec

from evaldash.errors import NotFoundError, suggest_name
from evaldash.model.graders import RunGraders
from evaldash.model.metric import Metric

DEFAULT_NAME = "default"  # of an unnamed suite or system
PROVENANCE_FIELDS = ("dataset_hash", "corpus_hash", "grader")

type LabelChanges = dict[str, tuple[str | None, str | None]]  # the old and the new value, by field name


@dataclass(frozen=True)
class MetricSummary:
    """One metric over a run's scored items. In a sample, the mean is weighted back to the suite."""

    n: int
    mean: float | None
    median: float | None


@dataclass(frozen=True)
class RunInfo:
    """The field names are stored in manifests and baseline files."""

    suite: str
    run_id: str
    timestamp: datetime  # UTC
    metrics: Mapping[str, Metric]
    primary: str
    system: str | None = None  # only if declared; see `Suite.get_system_name`
    labels: Mapping[str, str] = field(default_factory=dict)  # model, commit, branch, pull_request, seed, ...
    provenance: Mapping[str, str] = field(default_factory=dict)  # the declared PROVENANCE_FIELDS
    finished: bool = True  # False if the harness reports that it stopped early
    sample: bool = False  # True if the run intentionally covers only part of the suite
    source: str = ""  # the name of the imported file
    stem: str | None = None  # set if `run_id` was derived from a file name, which other runs may share

    # From a harness log. Not in the content hash, so a log that was stored without it is still the same run.
    graders: RunGraders | None = None

    # Derived by `create_run`.
    content_hash: str = ""
    items_hash: str = ""
    n_items: int = 0
    n_errors: int = 0  # items that errored and have no primary score
    n_skipped: int = 0
    n_unscored: int = 0
    summaries: Mapping[str, MetricSummary] = field(default_factory=dict)
    columns: tuple[str, ...] = ()  # the detail columns: texts and item labels

    # Set by the store while the run is excluded from history. Its keys are `reason`, `by` and `at`.
    excluded: Mapping[str, str] | None = None

    @cached_property
    def sort_key(self) -> tuple[datetime, list[str | int]]:
        """Orders runs by time, then by id in natural order: `run-2` precedes `run-10`."""
        parts = re.split(r"([0-9]{1,30})", self.run_id)
        return self.timestamp, [int(part) if index % 2 else part for index, part in enumerate(parts)]

    @property
    def score(self) -> float | None:
        """The mean of the primary metric, or None if no item was scored."""
        return self.summaries[self.primary].mean

    def get_metric(self, name: str) -> Metric:
        """Return the metric `name`, or raise `NotFoundError` with a suggestion."""
        if name not in self.metrics:
            raise NotFoundError(
                f"Run {self.run_id!r} has no metric {name!r}. {suggest_name(name, self.metrics)}"
            )
        return self.metrics[name]

    def to_json(self) -> dict[str, Any]:
        """Return all fields in the form that manifests and baseline files store."""
        values = {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}
        if graders := values.pop("graders"):
            values["graders"] = asdict(graders)
        return {
            **values,
            "timestamp": format_timestamp(self.timestamp),
            "metrics": {name: metric.to_json() for name, metric in self.metrics.items()},
            "summaries": {name: asdict(summary) for name, summary in self.summaries.items()},
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> RunInfo:
        """Return the validated inverse of `to_json`."""
        return msgspec.convert(data, cls)


def format_timestamp(timestamp: datetime) -> str:
    """Return `timestamp` in ISO 8601, in UTC with a `Z` suffix."""
    return timestamp.astimezone(UTC).isoformat().replace("+00:00", "Z")


def find_label_changes(
    before: Mapping[str, str], after: Mapping[str, str], *, declared_by_both: bool = False
) -> LabelChanges:
    """Return the fields whose values differ between `before` and `after`.

    With `declared_by_both`, a field that only one side has is not a change.
    """
    names = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    if declared_by_both:
        names = [name for name in names if name in before and name in after]
    return {name: (before.get(name), after.get(name)) for name in names}
