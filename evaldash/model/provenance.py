"""Deciding whether two runs measured a metric in the same way, and describing what changed."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from evaldash.model.formatting import truncate_middle
from evaldash.model.graders import Grader, RunGraders
from evaldash.model.run_info import LabelChanges, RunInfo, find_label_changes

GRADER_SETTINGS = ("model", "prompt", "options")

# Runs record how many items each grader scored, not which. Up to this fraction of the items, a difference
# in those counts is attributed to replaced test cases.
_MAX_REGRADED_FRACTION = 0.1
_OPTIONS_HASH = re.compile(r"[,;]? options [0-9a-f]+")  # in the `grader` field that readers build
_HASH = re.compile(r"\b[0-9a-f]{8}\b")


class ProvenanceChange(NamedTuple):
    """One difference that makes two runs incomparable on a metric."""

    field: str  # one of `PROVENANCE_FIELDS`
    old_value: str
    new_value: str
    description: str  # a clause


def list_provenance_changes(before: RunInfo, after: RunInfo, metric: str) -> list[ProvenanceChange]:
    """Return the differences in how `before` and `after` measured `metric`, among what both declare.

    If both runs have per-metric graders, only those of `metric` are compared. Otherwise the `grader` field
    applies to every metric.
    """
    field_changes = find_label_changes(before.provenance, after.provenance, declared_by_both=True)
    old_graders, new_graders = get_metric_graders(before), get_metric_graders(after)
    grader_changes = []
    if old_graders and new_graders:
        field_changes.pop("grader", None)
        if metric in old_graders and metric in new_graders:
            grader_changes = _compare_graders(
                metric, old_graders[metric], new_graders[metric], item_counts=(before.n_items, after.n_items)
            )
    return [
        *(_build_field_change(name, old or "", new or "") for name, (old, new) in field_changes.items()),
        *grader_changes,
    ]


def find_provenance_changes(before: RunInfo, after: RunInfo, metric: str) -> LabelChanges:
    """Return the result of `list_provenance_changes` as the old and the new value of each field."""
    changes = list_provenance_changes(before, after, metric)
    return {
        field: (
            "; ".join(change.old_value for change in changes if change.field == field),
            "; ".join(change.new_value for change in changes if change.field == field),
        )
        for field in dict.fromkeys(change.field for change in changes)
    }


def describe_provenance_changes(before: RunInfo, after: RunInfo, metric: str) -> str | None:
    """Return the result of `list_provenance_changes` as a clause, or None if nothing changed."""
    return "; ".join(change.description for change in list_provenance_changes(before, after, metric)) or None


def inherit_provenance(earlier: RunInfo, run: RunInfo, metric: str) -> RunInfo:
    """Return a run with the last declared provenance of `metric`: that of `run`, or else of `earlier`."""
    graders = get_metric_graders(run)
    declares_grader = metric in graders if graders else "grader" in run.provenance
    source = run if declares_grader else earlier
    hashes = {
        name: value for name, value in {**earlier.provenance, **run.provenance}.items() if name != "grader"
    }
    provenance = {**source.provenance, **hashes}
    return source if provenance == source.provenance else replace(source, provenance=provenance)


def get_metric_graders(run: RunInfo) -> Mapping[str, tuple[Grader, ...]]:
    """Return the graders of `run` by metric. Empty if it has none, or if a `grader` label replaced them."""
    if run.graders and run.graders.summary == run.provenance.get("grader"):
        return run.graders.by_metric
    return {}


def describe_shard_conflict(first: RunInfo, second: RunInfo) -> str | None:
    """Return a clause if two parts of a run, whose items may differ, disagree on a grader's settings."""
    first_graders, second_graders = get_metric_graders(first), get_metric_graders(second)
    for metric in first_graders:
        if changes := _compare_graders(metric, first_graders[metric], second_graders.get(metric, ())):
            return changes[0].description
    return None


def merge_graders(parts: Sequence[RunInfo], *, summary: str | None, item_count: int) -> RunGraders | None:
    """Return the graders of the run of `item_count` items that joins `parts`, if every part has graders."""
    part_graders = [get_metric_graders(part) for part in parts]
    if not all(part_graders):
        return None
    by_metric = {}
    for metric in dict.fromkeys(metric for graders in part_graders for metric in graders):
        counts = _count_items(grader for graders in part_graders for grader in graders.get(metric, ()))
        by_metric[metric] = tuple(
            replace(grader, item_count=min(count, item_count)) for grader, count in counts.items()
        )
    return RunGraders(summary=summary, by_metric=by_metric)


def _build_field_change(field: str, old_value: str, new_value: str) -> ProvenanceChange:
    description = f"{field} changed from {truncate_middle(old_value)!r} to {truncate_middle(new_value)!r}"
    if field == "grader" and _OPTIONS_HASH.sub("", old_value) == _OPTIONS_HASH.sub("", new_value):
        description = "the grader's prompt or options changed"
    return ProvenanceChange(field, old_value, new_value, description)


def _compare_graders(
    metric: str,
    old_graders: Sequence[Grader],
    new_graders: Sequence[Grader],
    *,
    item_counts: tuple[int, int] | None = None,
) -> list[ProvenanceChange]:
    """Return the changes to the graders of `metric` that added or removed items do not explain.

    Args:
        metric: The metric's name.
        old_graders: Its graders in the earlier run.
        new_graders: Its graders in the later run.
        item_counts: The sizes of both runs. Without them, only a fully replaced configuration is a change.
    """
    changes = []
    for name in dict.fromkeys(grader.name for grader in (*old_graders, *new_graders)):
        old_counts, new_counts = _count_configurations(name, old_graders, new_graders)
        lost, gained = old_counts - new_counts, new_counts - old_counts
        has_lost = has_gained = False
        if item_counts:
            old_size, new_size = item_counts
            tolerance = _MAX_REGRADED_FRACTION * min(item_counts)
            has_lost = lost.total() - max(old_size - new_size, 0) > tolerance
            has_gained = gained.total() - max(new_size - old_size, 0) > tolerance

        if old_counts and new_counts:
            if old_counts.keys().isdisjoint(new_counts):
                changes += _compare_settings(metric, name, old_counts, new_counts)
            elif has_lost and has_gained:
                changes += _compare_settings(metric, name, lost, gained)
        elif has_lost:
            description = f"{metric!r} is no longer graded by {name!r}"
            changes.append(ProvenanceChange("grader", name, f"no {name}", description))
        elif has_gained:
            description = f"{metric!r} is now graded by {name!r}"
            changes.append(ProvenanceChange("grader", f"no {name}", name, description))
    return changes


def _count_configurations(
    name: str, old_graders: Sequence[Grader], new_graders: Sequence[Grader]
) -> tuple[Counter[Grader], Counter[Grader]]:
    """Return both runs' item counts by configuration of the grader `name`, ignoring unknown settings."""
    sides = [[grader for grader in side if grader.name == name] for side in (old_graders, new_graders)]
    unknown_settings: dict[str, Any] = {
        setting: None
        for setting in GRADER_SETTINGS
        if any(getattr(grader, setting) is None for side in sides for grader in side)
    }
    old_counts, new_counts = (
        _count_items(replace(grader, **unknown_settings) for grader in side) for side in sides
    )
    return old_counts, new_counts


def _count_items(graders: Iterable[Grader]) -> Counter[Grader]:
    counts: Counter[Grader] = Counter()
    for grader in graders:
        counts[replace(grader, item_count=0)] += grader.item_count
    return counts


def _compare_settings(
    metric: str, name: str, old_graders: Iterable[Grader], new_graders: Iterable[Grader]
) -> list[ProvenanceChange]:
    """Return a change for each setting that differs between the configurations of the grader `name`."""
    subject = repr(metric) if name in ("", metric) else f"{metric!r} ({truncate_middle(name)})"
    changes = []
    for setting in GRADER_SETTINGS:
        old_value, new_value = (
            ", ".join(sorted({getattr(grader, setting) or "none" for grader in graders}))
            for graders in (old_graders, new_graders)
        )
        if old_value == new_value:
            continue
        description = f"the {'grader' if setting == 'options' else 'judge'} {setting} of {subject} changed"
        if setting == "model" or not _HASH.search(f"{old_value} {new_value}"):
            description += f" from {truncate_middle(old_value)!r} to {truncate_middle(new_value)!r}"
        prefix = f"{name} {setting}".lstrip()
        changes.append(
            ProvenanceChange("grader", f"{prefix} {old_value}", f"{prefix} {new_value}", description)
        )
    return changes
