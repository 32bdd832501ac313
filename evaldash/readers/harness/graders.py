"""Collection of each metric's graders from the results in a harness log."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from evaldash.model.graders import Grader
from evaldash.model.provenance import GRADER_SETTINGS
from evaldash.model.redaction import redact_text
from evaldash.readers.columns import replace_lone_surrogates
from evaldash.readers.harness import ids

_HASH_CHARS = 8
_MAX_SETTING_VALUES = 20  # A setting with more values in one run is part of the items, not of the grader.
# The judge settings that affect its verdicts. Others, such as URLs and retry limits, vary by deployment.
_GENERATION_SETTINGS = (
    "temperature",
    "top_p",
    "top_k",
    "reasoning",
    "reasoning_effort",
    "reasoning_tokens",
    "thinking",
    "system_message",
)


class GraderCollector:
    """Counts the items that each grader of each metric scored."""

    def __init__(self) -> None:
        self._item_ids: dict[str, dict[Grader, set[str]]] = defaultdict(lambda: defaultdict(set))

    def add_grader(self, metrics: Iterable[str], grader: Grader, item_id: str | None) -> None:
        """Record that `grader` contributed to `metrics` for `item_id`. None leaves the item uncounted."""
        for metric in metrics:
            self._item_ids[metric][grader].update([item_id] if item_id else [])

    def build_graders(self) -> dict[str, tuple[Grader, ...]]:
        """Return the graders by metric."""
        return {metric: _merge_configurations(item_ids) for metric, item_ids in self._item_ids.items()}


def hash_settings(settings: Any) -> str:
    """Return a short hash of the JSON value `settings`, or an empty string if it is empty."""
    return ids.hash_content(settings)[:_HASH_CHARS] if settings else ""


def select_generation_settings(config: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the entries of a judge model's `config` that affect its verdicts."""
    return {name: config[name] for name in _GENERATION_SETTINGS if config and config.get(name) is not None}


def format_threshold(threshold: float | None) -> str:
    """Return `threshold` as a grader's options."""
    return "" if threshold is None else f"threshold {threshold:g}"


def sanitize_grader(grader: Grader) -> Grader:
    """Return `grader` without credentials or lone surrogates in the texts that come from the log."""
    return replace(
        grader,
        name=redact_text(replace_lone_surrogates(grader.name)),
        model=grader.model and redact_text(replace_lone_surrogates(grader.model)),
    )


def _merge_configurations(item_ids: Mapping[Grader, set[str]]) -> tuple[Grader, ...]:
    """Return the graders in `item_ids` with their item counts.

    A setting that a result does not show, as after an error, takes the most common value in the others.
    """
    value_counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for grader, graded_ids in item_ids.items():
        for setting in GRADER_SETTINGS:
            if (value := getattr(grader, setting)) is not None:
                value_counts[grader.name, setting][value] += len(graded_ids)

    merged_ids: dict[Grader, set[str]] = defaultdict(set)
    for grader, graded_ids in item_ids.items():
        overrides: dict[str, Any] = {}
        for setting in GRADER_SETTINGS:
            counts = value_counts[grader.name, setting]
            if len(counts) > _MAX_SETTING_VALUES:
                overrides[setting] = None
            elif counts and getattr(grader, setting) is None:
                overrides[setting] = counts.most_common(1)[0][0]
        merged_ids[replace(grader, **overrides)] |= graded_ids
    return tuple(replace(grader, item_count=len(graded_ids)) for grader, graded_ids in merged_ids.items())
