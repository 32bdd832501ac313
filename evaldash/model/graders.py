"""The graders that a harness log declares for each metric."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Grader:
    """One configuration of a scorer or judge. The field names are stored in manifests and baseline files.

    `model`, `prompt` and `options` are empty if the grader has none, and None if the log does not show them.
    """

    name: str = ""  # distinguishes the graders of a metric that combines several
    model: str | None = ""
    prompt: str | None = ""  # a hash
    options: str | None = ""  # a hash, or a short text such as "threshold 0.5"
    item_count: int = 0  # 0 if the system under test decides which items it grades


@dataclass(frozen=True, kw_only=True)
class RunGraders:
    """The per-metric detail of a run's `grader` provenance field."""

    summary: str | None  # the field's value in the log. Any other value overrides `by_metric`.
    by_metric: Mapping[str, tuple[Grader, ...]]
