"""A mean of human labels, estimated from a random sample of labels and a grader's scores on every item."""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from evaldash.stats import validation
from evaldash.stats.intervals import Interval, compute_critical_z, estimate_mean
from evaldash.stats.paired import run_paired_test
from evaldash.stats.validation import FloatArray

# A small sample can miss the grader's errors altogether, so this multiple of z^2 full-scale errors is added
# to the residual sum of squares. Chosen with benchmarks/corrected_scores.py.
PSEUDO_ERROR_FACTOR = 0.75
# Wilson's 95% interval covers as little as 91.9% (38 labels at a pass rate of 0.908). Multiplying its margins
# by this raises the minimum to 93.7%, from 30 labels up and at pass rates from 0.05 to 0.95.
MARGIN_INFLATION = 1.04
MIN_LABEL_COUNT = 10


class CorrectedEstimate(Struct, frozen=True, kw_only=True):
    """An estimate of the mean that people would give if they labelled every item.

    Attributes:
        mean: The estimate.
        ci: Its interval, or None if the labels cannot estimate one.
        label_count: The number of labelled items.
        item_count: The number of items that they were sampled from.
        grader_weight: The weight of the grader's scores, from 0 (the labels alone) to 1.
        label_variance: The variance of one label.
        residual_variance: The part of `label_variance` that the grader's scores do not explain.
    """

    mean: float
    ci: Interval | None
    label_count: int
    item_count: int
    grader_weight: float
    label_variance: float
    residual_variance: float

    def predict_variance(self, label_count: int) -> float:
        """Return the variance that the estimate would have with `label_count` labels."""
        sampling_factor = 1 / min(label_count, self.item_count) - 1 / self.item_count
        return self.residual_variance * sampling_factor + self.label_variance / self.item_count


def estimate_corrected_mean(
    grader_scores: ArrayLike,
    labels: ArrayLike,
    *,
    bounds: Interval | None = None,
    clusters: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    confidence: float = 0.95,
) -> CorrectedEstimate:
    """Return the prediction-powered estimate (PPI++; Angelopoulos, Duchi and Zrnic 2023) of the mean label.

    Its interval is that of the labels alone, with the margins scaled by the gain in precision. Clustered or
    weighted items use the labels alone.

    Args:
        grader_scores: The grader's score of every item.
        labels: For the same items, the human label, or NaN. The labelled items must be a random sample.
        bounds: The range of possible scores, if known.
        clusters: One label per item. Items with the same label are not independent.
        weights: Inverse inclusion probabilities, if the items are themselves a sample.
        confidence: The two-sided confidence level.
    """
    predictions = validation.validate_scores("grader_scores", grader_scores)
    outcomes = np.asarray(labels, dtype=np.float64)
    is_labelled = _find_labelled_items(outcomes, predictions.size)
    estimate = estimate_mean(
        outcomes[is_labelled],
        bounds=bounds,
        clusters=_select_items(clusters, is_labelled),
        weights=_select_items(weights, is_labelled),
        confidence=confidence,
    )
    return _apply_grader_scores(
        predictions,
        outcomes,
        label_mean=estimate.mean,
        label_ci=estimate.ci,
        limits=bounds or (-math.inf, math.inf),
        error_size=_get_error_size(bounds, predictions, outcomes[is_labelled]),
        is_simple_sample=clusters is None and weights is None,
        confidence=confidence,
    )


def estimate_corrected_difference(
    grader_scores: tuple[ArrayLike, ArrayLike],
    labels: tuple[ArrayLike, ArrayLike],
    *,
    bounds: Interval | None = None,
    clusters: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    confidence: float = 0.95,
) -> CorrectedEstimate:
    """Return `estimate_corrected_mean` for candidate minus baseline, from the items labelled in both runs.

    `grader_scores` and `labels` each hold the baseline's values and the candidate's, for the same items.
    """
    baseline_scores = validation.validate_scores("grader_scores", grader_scores[0])
    candidate_scores = validation.validate_scores("grader_scores", grader_scores[1], baseline_scores.size)
    baseline_labels, candidate_labels = (np.asarray(values, dtype=np.float64) for values in labels)
    predictions = candidate_scores - baseline_scores
    outcomes = candidate_labels - baseline_labels
    is_labelled = _find_labelled_items(outcomes, predictions.size)
    result = run_paired_test(
        baseline_labels[is_labelled],
        candidate_labels[is_labelled],
        bounds=bounds,
        clusters=_select_items(clusters, is_labelled),
        weights=_select_items(weights, is_labelled),
        confidence=confidence,
    )
    span = bounds[1] - bounds[0] if bounds else math.inf
    return _apply_grader_scores(
        predictions,
        outcomes,
        label_mean=result.delta,
        label_ci=result.ci,
        limits=(-span, span),
        error_size=_get_error_size(bounds, predictions, outcomes[is_labelled]),
        is_simple_sample=clusters is None and weights is None,
        confidence=confidence,
    )


def compute_unpaired_interval(baseline: CorrectedEstimate, candidate: CorrectedEstimate) -> Interval | None:
    """Return Newcombe's (1998) interval for candidate minus baseline, from separate samples of labels."""
    if baseline.ci is None or candidate.ci is None:
        return None
    delta = candidate.mean - baseline.mean
    return (
        delta - math.hypot(candidate.mean - candidate.ci[0], baseline.ci[1] - baseline.mean),
        delta + math.hypot(candidate.ci[1] - candidate.mean, baseline.mean - baseline.ci[0]),
    )


def estimate_additional_labels(delta: float, ci: Interval, parts: Sequence[CorrectedEstimate]) -> int | None:
    """Return how many more labelled items would make `ci` exclude 0, if `delta` stayed the same.

    Returns 0 if it already does, and None if labelling every item would not be enough.

    Args:
        delta: The corrected change.
        ci: Its interval.
        parts: The independent estimates whose variances add up to that of `delta`.
    """
    if not ci[0] <= 0 <= ci[1]:
        return 0
    margin = ci[1] - delta if delta < 0 else delta - ci[0]

    def predict_variance(additional_count: int) -> float:
        return sum(part.predict_variance(part.label_count + additional_count) for part in parts)

    required_variance = predict_variance(0) * (delta / margin) ** 2 if margin else 0.0
    counts = range(max(part.item_count - part.label_count for part in parts) + 1)
    count = bisect_left(counts, True, key=lambda count: predict_variance(count) < required_variance)
    return count if count in counts else None


def _apply_grader_scores(
    predictions: FloatArray,
    outcomes: FloatArray,
    *,
    label_mean: float,
    label_ci: Interval | None,
    limits: Interval,
    error_size: float,
    is_simple_sample: bool,
    confidence: float,
) -> CorrectedEstimate:
    """Return the labels' own estimate, adjusted by regression on `predictions` if that is more precise."""
    is_labelled = ~np.isnan(outcomes)
    sample_outcomes = outcomes[is_labelled]
    sample_predictions = predictions[is_labelled]
    label_count = sample_outcomes.size
    label_variance = float(sample_outcomes.var(ddof=1))

    grader_weight = 0.0
    residual_variance = label_variance
    if is_simple_sample and np.ptp(sample_predictions) > 0:
        covariance = np.cov(sample_predictions, sample_outcomes)
        slope = float(np.clip(covariance[0, 1] / covariance[0, 0], 0, 1))
        residuals = sample_outcomes - slope * sample_predictions
        pseudo_errors = PSEUDO_ERROR_FACTOR * (compute_critical_z(confidence) * error_size) ** 2
        # One degree of freedom each for the mean and the slope, and one for the slope's own error.
        variance = (float(residuals.var()) * label_count + pseudo_errors) / (label_count - 3)
        if variance < label_variance:
            grader_weight = slope
            residual_variance = variance

    mean = label_mean + grader_weight * float(predictions.mean() - sample_predictions.mean())
    mean = min(max(mean, limits[0]), limits[1])
    ci = None
    if label_ci is not None:
        unlabelled_fraction = 1 - label_count / predictions.size
        explained_fraction = 1 - residual_variance / label_variance if grader_weight else 0.0
        scale = MARGIN_INFLATION * math.sqrt(1 - unlabelled_fraction * explained_fraction)
        ci = (
            max(mean - scale * (label_mean - label_ci[0]), limits[0]),
            min(mean + scale * (label_ci[1] - label_mean), limits[1]),
        )
    return CorrectedEstimate(
        mean=mean,
        ci=ci,
        label_count=label_count,
        item_count=predictions.size,
        grader_weight=grader_weight,
        label_variance=label_variance,
        residual_variance=residual_variance,
    )


def _find_labelled_items(labels: FloatArray, item_count: int) -> NDArray[np.bool_]:
    if labels.shape != (item_count,):
        raise ValueError(
            f"labels must have a value or NaN for each of {item_count} items, got {labels.shape}"
        )
    is_labelled = ~np.isnan(labels)
    if is_labelled.sum() < MIN_LABEL_COUNT:
        raise ValueError(f"labels must cover at least {MIN_LABEL_COUNT} items, got {is_labelled.sum()}")
    return is_labelled


def _select_items(values: ArrayLike | None, mask: NDArray[np.bool_]) -> ArrayLike | None:
    return None if values is None else np.asarray(values)[mask]


def _get_error_size(bounds: Interval | None, predictions: FloatArray, labels: FloatArray) -> float:
    """Return the size of a full-scale grading error: the width of `bounds`, or else the observed range."""
    if bounds and math.isfinite(bounds[1] - bounds[0]):
        return bounds[1] - bounds[0]
    return float(max(np.ptp(predictions), np.ptp(labels)))
