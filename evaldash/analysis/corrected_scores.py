"""Scores and their change, corrected for the grader's errors by a random sample of human labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evaldash.analysis.human_labels import RunLabels, find_sampling_bias
from evaldash.analysis.pairing import Pairing
from evaldash.model.arrays import BoolArray, FloatArray, find_indices, take_values
from evaldash.model.formatting import format_count
from evaldash.model.metric import Metric
from evaldash.model.run import Run
from evaldash.stats.intervals import Interval
from evaldash.stats.prediction_powered import (
    MIN_LABEL_COUNT,
    CorrectedEstimate,
    compute_unpaired_interval,
    estimate_additional_labels,
    estimate_corrected_difference,
    estimate_corrected_mean,
)

# The change is estimated from items labelled in both runs if they are this fraction of the smaller sample.
MIN_PAIRED_FRACTION = 0.5


@dataclass(frozen=True, kw_only=True)
class CorrectedScore:
    """One run's score as people would give it.

    Attributes:
        run_id: The run.
        raw_score: The grader's mean on the same items.
        label_count: The number of randomly sampled labels.
        unused_label_count: The number of other labels, which correct nothing.
        estimate: The corrected score, or None.
        reason: Why `estimate` is None.
    """

    run_id: str
    raw_score: float
    label_count: int
    unused_label_count: int
    estimate: CorrectedEstimate | None = None
    reason: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the score as `--format json` prints it."""
        return {
            "run_id": self.run_id,
            "raw_score": self.raw_score,
            "score": self.estimate.mean if self.estimate else None,
            "ci": self.estimate.ci if self.estimate else None,
            "label_count": self.label_count,
            "unused_label_count": self.unused_label_count,
            "reason": self.reason,
        }


@dataclass(frozen=True, kw_only=True)
class CorrectedChange:
    """Candidate minus baseline as people would score it.

    Attributes:
        metric: The metric.
        baseline: The baseline's corrected score.
        candidate: The candidate's corrected score.
        confidence: The level of every interval.
        delta: The corrected change, or None.
        ci: Its interval.
        label_count: The number of items labelled in both runs if `is_paired`, or else of both runs' labels.
        is_paired: Whether `delta` comes from items that are labelled in both runs.
        additional_label_count: How many more items, labelled in both runs, would make `ci` exclude 0 if
            `delta` stayed the same. 0 if it already does; None if labelling every item would not.
        reason: Why `delta` is None.
        warnings: Sentences on the labels that were left out.
    """

    metric: Metric
    baseline: CorrectedScore
    candidate: CorrectedScore
    confidence: float
    delta: float | None = None
    ci: Interval | None = None
    label_count: int = 0
    is_paired: bool = False
    additional_label_count: int | None = None
    reason: str | None = None
    warnings: Sequence[str] = ()

    @property
    def raw_delta(self) -> float:
        """The grader's change on the same items."""
        return self.candidate.raw_score - self.baseline.raw_score

    @property
    def is_raw_delta_excluded(self) -> bool:
        """Whether the grader's change lies outside `ci`, so that the grader misstates the change."""
        return self.ci is not None and not self.ci[0] <= self.raw_delta <= self.ci[1]

    @property
    def grader_fraction(self) -> float | None:
        """The estimated fraction of the raw change that is due to the grader, if it overstates the change."""
        if self.delta is None or not self.raw_delta or not self.is_raw_delta_excluded:
            return None
        fraction = 1 - self.delta / self.raw_delta
        return min(fraction, 1.0) if fraction > 0 else None

    def to_dict(self) -> dict[str, Any]:
        """Return the `corrected` object of `compare --format json`."""
        return {
            "delta": self.delta,
            "ci": self.ci,
            "label_count": self.label_count,
            "paired": self.is_paired,
            "raw_delta": self.raw_delta,
            "grader_fraction": self.grader_fraction,
            "additional_label_count": self.additional_label_count,
            "baseline": self.baseline.to_dict(),
            "candidate": self.candidate.to_dict(),
            "reason": self.reason,
            "warnings": list(self.warnings),
        }


def correct_score(
    pairing: Pairing,
    mask: BoolArray,
    scores: FloatArray,
    labels: RunLabels,
    *,
    run_id: str,
    metric: Metric,
    confidence: float,
    other_groups: Mapping[str, BoolArray] | None = None,
) -> CorrectedScore:
    """Return one run's corrected score.

    Args:
        pairing: The items, with their buckets, clusters and weights.
        mask: The items to average over; at least one.
        scores: The grader's score of each item in `pairing`.
        labels: The run's labels.
        run_id: The run's id.
        metric: The metric.
        confidence: The level of the interval.
        other_groups: See `find_sampling_bias`. Each has a value for every item in `mask`.
    """
    item_ids = pairing.ids.filter(mask)
    random_labels = labels.align_scores(item_ids, random_only=True)
    is_labelled = ~np.isnan(random_labels)
    label_count = int(is_labelled.sum())
    total_count = int((~np.isnan(labels.align_scores(item_ids, random_only=False))).sum())
    design = _get_sampling_design(pairing, mask)
    result = CorrectedScore(
        run_id=run_id,
        raw_score=float(np.average(scores[mask], weights=design["weights"])),
        label_count=label_count,
        unused_label_count=total_count - label_count,
    )
    if bias := find_sampling_bias(is_labelled, scores[mask], pairing.bucket.filter(mask), other_groups):
        reason = f"the labels of {run_id} were not sampled at random: {bias}"
        return replace(result, label_count=0, unused_label_count=total_count, reason=reason)
    if total_count and not label_count:
        return replace(result, reason=f"the labels of {run_id} were not sampled at random")
    if label_count < MIN_LABEL_COUNT:
        counted = format_count(label_count, "randomly sampled label")
        return replace(result, reason=f"{run_id} has {counted}, and at least {MIN_LABEL_COUNT} are needed")
    estimate = estimate_corrected_mean(
        scores[mask], random_labels, bounds=metric.bounds, confidence=confidence, **design
    )
    return replace(result, estimate=estimate)


def correct_change(
    pairing: Pairing,
    metric: Metric,
    runs: tuple[Run | None, Run | None],
    labels: tuple[RunLabels, RunLabels],
    *,
    confidence: float = 0.95,
    is_unpaired_design: bool = False,
) -> CorrectedChange | None:
    """Return the corrected scores and change of two comparable runs, or None if they have no scored items.

    Args:
        pairing: The runs' items.
        metric: The metric.
        runs: The baseline and the candidate, where available. An errored item has no output to label, so
            it is left out even if `pairing` counts it as a failure.
        labels: The labels of the baseline and of the candidate.
        confidence: The level of the intervals.
        is_unpaired_design: Whether the runs drew different items.
    """
    paired_scores = pairing.pair_scores(metric.name)
    scores = [paired_scores.baseline.value, paired_scores.candidate.value]
    for index, run in enumerate(runs):
        if run is not None:
            run_indices = find_indices(pairing.ids, run.items.ids)
            scores[index] = take_values(run.scores[metric.name].value, run_indices, np.nan)
    masks = [~np.isnan(values) & ~pairing.hidden for values in scores]
    other_groups = {}
    if not is_unpaired_design:
        shared_mask = masks[0] & masks[1] & ~pairing.edited
        masks = [shared_mask, shared_mask]
        differences = (scores[1] - scores[0])[shared_mask]
        other_groups = {"scored lower in the candidate": differences < 0, "changed score": differences != 0}
    if not (masks[0].any() and masks[1].any()):
        return None

    baseline, candidate = (
        correct_score(
            pairing,
            masks[index],
            scores[index],
            labels[index],
            run_id=snapshot.info.run_id,
            metric=metric,
            confidence=confidence,
            other_groups=other_groups,
        )
        for index, snapshot in enumerate((pairing.baseline, pairing.candidate))
    )
    warnings = [*describe_unused_labels(baseline, labels[0]), *describe_unused_labels(candidate, labels[1])]
    result = CorrectedChange(
        metric=metric, baseline=baseline, candidate=candidate, confidence=confidence, warnings=warnings
    )
    if baseline.estimate is None or candidate.estimate is None:
        return replace(result, reason=candidate.reason or baseline.reason)

    item_ids = pairing.ids.filter(masks[0])
    baseline_labels, candidate_labels = (side.align_scores(item_ids, random_only=True) for side in labels)
    paired_count = int((~np.isnan(baseline_labels + candidate_labels)).sum())
    min_paired_count = MIN_PAIRED_FRACTION * min(baseline.label_count, candidate.label_count)
    if not is_unpaired_design and paired_count >= max(MIN_LABEL_COUNT, min_paired_count):
        estimate = estimate_corrected_difference(
            (scores[0][masks[0]], scores[1][masks[0]]),
            (baseline_labels, candidate_labels),
            bounds=metric.bounds,
            confidence=confidence,
            **_get_sampling_design(pairing, masks[0]),
        )
        parts = [estimate]
        delta, ci = estimate.mean, estimate.ci
        result = replace(result, is_paired=True)
    else:
        parts = [baseline.estimate, candidate.estimate]
        delta = candidate.estimate.mean - baseline.estimate.mean
        ci = compute_unpaired_interval(baseline.estimate, candidate.estimate)
    return replace(
        result,
        delta=delta,
        ci=ci,
        label_count=sum(part.label_count for part in parts),
        additional_label_count=None if ci is None else estimate_additional_labels(delta, ci, parts),
    )


def describe_unused_labels(score: CorrectedScore, labels: RunLabels) -> list[str]:
    """Return a sentence for each kind of label that `score` leaves out, unless its `reason` covers them."""
    sentences = []
    if score.label_count and score.unused_label_count:
        sentences.append(
            f"Labels of {score.run_id} that were not sampled at random, and so correct nothing: "
            f"{score.unused_label_count:,}."
        )
    if labels.stale_count:
        sentences.append(f"Labels of {score.run_id} whose output has changed since: {labels.stale_count:,}.")
    return sentences


def _get_sampling_design(pairing: Pairing, mask: BoolArray) -> dict[str, Any]:
    """Return the `clusters` and `weights` arguments of the estimators, for the items in `mask`."""
    return {
        "clusters": None if pairing.clusters is None else pairing.clusters[mask],
        "weights": None if pairing.weights is None else pairing.weights[mask],
    }
