"""Import notes for an unfinished run, and for a harness whose reported score differs from evaldash's.

Every `describe_` function returns a list of at most one note, so that results can be concatenated.
"""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import Any

from evaldash.readers.harness.records import Record

_MEAN_TOLERANCE = 1e-6


def compute_mean_score(records: Iterable[Record], metric: str) -> float | None:
    """Return the mean of `metric` over items, after averaging repeats, or None if nothing is scored."""
    item_scores = defaultdict(list)
    for record in records:
        score = record.scores.get(metric)
        if score is not None and not _is_failed(record, metric):
            item_scores[record.item_id].append(score)
    return fmean(map(fmean, item_scores.values())) if item_scores else None


def describe_unfinished(reason: str) -> list[str]:
    """Return the note that a run is unfinished because of `reason`, a capitalized clause."""
    return [f"{reason}, so the run is marked unfinished."]


def describe_missing_rows(row_count: int, expected_count: Any, noun: str) -> list[str]:
    """Return a note if `row_count` is below `expected_count`, the log's total of `noun`, if it has one."""
    if not isinstance(expected_count, int) or row_count >= expected_count:
        return []
    return describe_unfinished(f"Only {row_count:,} of {expected_count:,} {noun} are present")


def describe_errors_as_failures(
    harness: str, records: list[Record], metric: str, noun: str = "errors"
) -> list[str]:
    """Return a note with both pass rates if `records` has errors, which `harness` counts as failures.

    Args:
        harness: The subject of the sentence.
        records: All records of the run.
        metric: The name of the pass or fail metric.
        noun: What the harness counts as failures.
    """
    excluded_count = sum(_is_failed(record, metric) for record in records)
    if not excluded_count:
        return []
    pass_count = sum(record.status == "ok" and record.scores.get(metric) == 1 for record in records)
    mean = compute_mean_score(records, metric)
    outcome = "nothing is scored" if mean is None else f"the mean over items is {mean:.1%}"
    return [
        f"{harness} counts {noun} as failures, which gives {pass_count / len(records):.1%} "
        f"({pass_count:,} of {len(records):,}). Excluding {excluded_count:,}, {outcome}."
    ]


def describe_mean_mismatch(
    harness: str, reported_mean: Any, records: Iterable[Record], metric: str, *, explanation: str
) -> list[str]:
    """Return a note with both means if `reported_mean` visibly differs from the mean of `records`.

    Args:
        harness: The subject of the sentence.
        reported_mean: The score in the log. Anything but a number is ignored.
        records: The records that the score summarizes.
        metric: The name of the metric.
        explanation: A sentence that gives the likely cause.
    """
    if not isinstance(reported_mean, int | float):
        return []
    mean = compute_mean_score(records, metric)
    if mean is None:
        return []
    differs = abs(mean - reported_mean) > _MEAN_TOLERANCE and f"{mean:.4g}" != f"{reported_mean:.4g}"
    if not differs:
        return []
    comparison = f"{harness} reports {metric} as {reported_mean:.4g}; the mean over items here is {mean:.4g}."
    return [f"{comparison} {explanation}"]


def _is_failed(record: Record, metric: str) -> bool:
    return record.status != "ok" or metric in record.errored_metrics
