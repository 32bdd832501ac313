"""The history test: whether the candidate is worse than its items' reference results. Higher is better.

Under the null hypothesis the candidate is one more draw from each item's reference results. Two sums over
items test that: an unweighted sum, for a small loss on many items, and a sum weighted toward stable items,
for a few items breaking. Each is compared with its permutation distribution, widened by the noise that whole
runs share. Items that improved only recently have few comparable results, so they also get a paired test.
Constants were chosen with benchmarks/sensitivity.py and benchmarks/gate.py.
"""

import math

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from evaldash.stats import validation
from evaldash.stats.intervals import ROUNDING_TOLERANCE, UNBOUNDED, ClusterCodes, Interval, sum_by_cluster
from evaldash.stats.permutation import (
    MIN_P_VALUE,
    compute_sign_flip_p_value,
    compute_tail_z_score,
    to_p_value,
    to_z_score,
)
from evaldash.stats.planning import ComparisonDesign, VarianceComponents
from evaldash.stats.reference import (
    CenteredScores,
    center_scores,
    find_varying_items,
    mask_before_change_points,
    mask_outlier_runs,
    mask_stale_results,
)
from evaldash.stats.run_noise import estimate_run_noise
from evaldash.stats.validation import FloatArray
lazy from evaldash.stats import special

MIN_REFERENCE_RUNS = 5
# The weighted sum's alpha, relative to the unweighted sum's. Broken stable items need little of it.
WEIGHTED_ALPHA_RATIO = 0.4
# Above this p-value of the unweighted sum the candidate is clearly better, and the weighted sum is skipped.
IMPROVEMENT_P_VALUE = 0.99
STEP_ESTIMATE_RUNS = 4  # the latest runs, from which the typical change of one item is estimated

# An item improved recently if the baseline or the candidate exceeds its best early score by more than
# this multiple of the range of its early scores, of which it must have this many.
IMPROVEMENT_RANGE_RATIO = 2
MIN_EARLY_SCORES = 3
# The variance of the relative imbalance that shared noise causes among such items' random flips.
FLIP_IMBALANCE_VARIANCE = 0.1

QUADRATURE_POINTS = 16  # of the midpoint rule for the bivariate normal probability
MAX_QUADRATURE_CORRELATION = 0.9999


class HistoryResult(Struct, frozen=True):
    """The outcome of the history test."""

    run_count: int  # the number of reference runs used
    p_value: float  # one-sided, for "the candidate is worse"
    delta: float  # the candidate's mean minus the same items' mean over the reference runs
    design: ComparisonDesign

    @property
    def detectable_drop(self) -> float | None:
        """The minimum detectable drop at 80% power, for a loss spread over many items (the hardest case)."""
        return self.design.find_min_detectable_drop()


def run_history_test(
    reference: ArrayLike,
    candidate: ArrayLike,
    *,
    bounds: Interval | None = None,
    clusters: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    alpha: float = 0.05,
) -> HistoryResult | None:
    """Test whether `candidate` is worse than `reference`.

    Args:
        reference: Runs x items, with the oldest run first and the baseline last. NaN is unscored.
        candidate: One score per item. NaN is unscored.
        bounds: The range of possible scores, if known.
        clusters: One label per item. Items with the same label are not independent.
        weights: Inverse inclusion probabilities, if the items are a sample.
        alpha: The significance level of `detectable_drop`. It does not affect the p-value.

    Returns:
        None if fewer than `MIN_REFERENCE_RUNS` runs are exchangeable with the baseline, or if more than
        half the items have a single reference result.
    """
    validation.validate_probability("alpha", alpha)
    reference_scores, candidate_scores = _validate_scores(reference, candidate)
    item_weights = validation.normalize_weights(weights, candidate_scores.size)
    cluster_codes = validation.encode_clusters(clusters, candidate_scores.size)
    if len(reference_scores) < MIN_REFERENCE_RUNS:
        return None
    inlier_scores = mask_outlier_runs(reference_scores)
    current_scores = mask_before_change_points(inlier_scores)
    is_paired = ~np.isnan(current_scores) & ~np.isnan(candidate_scores)
    reference_counts = is_paired.sum(axis=0)
    is_tested = reference_counts > 0
    run_count = int(is_paired.any(axis=1).sum())
    if run_count < MIN_REFERENCE_RUNS or 2 * np.count_nonzero(reference_counts > 1) < np.count_nonzero(
        is_tested
    ):
        return None

    min_score, max_score = bounds or UNBOUNDED
    span = max_score - min_score
    total_weight = float(item_weights[is_tested].sum())
    pooled_scores = np.concatenate([current_scores, candidate_scores[None]])
    # Items that the candidate lacks are included, because they are evidence of shared noise.
    varying_indices = np.flatnonzero(find_varying_items(pooled_scores))
    pooled_scores = pooled_scores.take(varying_indices, axis=1)
    p_value = 1.0
    delta = delta_sd = 0.0
    if is_tested[varying_indices].any():
        centered = center_scores(pooled_scores)
        varying_weights = item_weights[varying_indices]
        varying_codes = None if cluster_codes is None else cluster_codes[varying_indices]
        p_value, sum_sd = _test_sums(centered, varying_weights, varying_codes, is_bounded=math.isfinite(span))
        # These factors convert residuals from the pooled mean into residuals from the reference mean.
        scales = centered.counts / (centered.counts - 1)
        delta = float((centered.residuals[-1] * varying_weights) @ scales) / total_weight
        delta_sd = sum_sd / total_weight * float(np.mean(scales[is_tested[varying_indices]]))

    revert_p_value = _test_recent_improvements(inlier_scores, candidate_scores, item_weights, cluster_codes)
    candidate_mean = float(candidate_scores[is_tested] @ item_weights[is_tested]) / total_weight
    design = _build_design(
        delta_sd,
        reference_counts[is_tested].astype(np.float64),
        step=_estimate_step(pooled_scores, span),
        max_drop=candidate_mean - delta - min_score,
        alpha=alpha,
    )
    return HistoryResult(run_count, min(p_value, revert_p_value), delta, design)


def _validate_scores(reference: ArrayLike, candidate: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Return both arguments as float arrays, or raise ValueError for mismatched shapes or infinite scores."""
    reference_scores = np.asarray(reference, dtype=np.float64)
    candidate_scores = np.asarray(candidate, dtype=np.float64)
    if reference_scores.ndim != 2 or reference_scores.shape[1:] != candidate_scores.shape:
        raise ValueError(
            f"reference must be runs x items for {candidate_scores.size} items, "
            f"got shape {reference_scores.shape}"
        )
    if np.isinf(reference_scores).any() or np.isinf(candidate_scores).any():
        raise ValueError("reference and candidate scores must be finite or NaN, got inf")
    return reference_scores, candidate_scores


def _test_sums(
    centered: CenteredScores, weights: FloatArray, cluster_codes: ClusterCodes, *, is_bounded: bool
) -> tuple[float, float]:
    """Return the last run's p-value from both sums, and the null SD of the unweighted sum."""
    residuals, presence, counts = centered
    # Under permutation, the probability that each result is the candidate's.
    probabilities = presence * (presence[-1] / counts)

    def test_sum(terms: FloatArray) -> tuple[float, float]:
        return _test_sum(terms, presence, probabilities, cluster_codes, is_bounded=is_bounded)

    unweighted_terms = residuals * weights
    unweighted_p_value, sum_sd = test_sum(unweighted_terms)
    if unweighted_p_value > IMPROVEMENT_P_VALUE:
        return unweighted_p_value, sum_sd

    squares = residuals * residuals
    if is_bounded:  # weight each result by its fraction of the item's variance, to the power 1.5
        variance_fractions = squares / squares.sum(axis=0)
        weighted_terms = unweighted_terms * variance_fractions * np.sqrt(variance_fractions)
        weighted_terms -= presence * (weighted_terms.sum(axis=0) / counts)
    else:  # latency and cost: standardize each item
        weighted_terms = unweighted_terms / np.sqrt(squares.sum(axis=0))
    weighted_p_value, _ = test_sum(weighted_terms)

    # The combined p-value is the null probability that either sum is at least this extreme.
    unweighted_tail = min(unweighted_p_value, weighted_p_value / WEIGHTED_ALPHA_RATIO)
    weighted_tail = WEIGHTED_ALPHA_RATIO * unweighted_tail
    correlation = _compute_correlation(unweighted_terms, weighted_terms, probabilities)
    joint_tail = compute_joint_tail_probability(unweighted_tail, weighted_tail, correlation)
    return min(max(unweighted_tail + weighted_tail - joint_tail, unweighted_tail), 1.0), sum_sd


def _test_sum(
    terms: FloatArray,
    presence: FloatArray,
    probabilities: FloatArray,
    cluster_codes: ClusterCodes,
    *,
    is_bounded: bool,
) -> tuple[float, float]:
    """Return the p-value of the last run's sum of `terms`, and that sum's SD in the reference runs."""
    tested_terms = terms
    tested_indices = np.flatnonzero(presence[-1])
    if tested_indices.size < presence.shape[1]:
        tested_terms = terms.take(tested_indices, axis=1)
        probabilities = probabilities.take(tested_indices, axis=1)
    permutation_variance = float(np.vdot(tested_terms * probabilities, tested_terms))

    design_effect = 1.0
    if cluster_codes is not None:
        tested_codes = cluster_codes[tested_indices]
        cluster_squares = sum(
            float(np.square(sum_by_cluster(run, tested_codes)).sum()) for run in tested_terms
        )
        design_effect = max(cluster_squares / float(np.vdot(tested_terms, tested_terms)), 1.0)

    posterior = estimate_run_noise(terms, presence, design_effect=design_effect, is_bounded=is_bounded)
    z_score = compute_tail_z_score(tested_terms, probabilities, float(tested_terms[-1].sum()))
    model_sds = np.sqrt(design_effect * permutation_variance + posterior.variances)
    model_z_scores = (z_score * math.sqrt(permutation_variance) - posterior.shifts) / model_sds
    p_value = float(posterior.weights @ special.ndtr(model_z_scores))
    sum_sd = math.sqrt(posterior.item_variance + float(posterior.weights @ posterior.variances))
    return max(p_value, MIN_P_VALUE), sum_sd


def _compute_correlation(
    first_terms: FloatArray, second_terms: FloatArray, probabilities: FloatArray
) -> float:
    """Return the correlation of two sums under permutation, clipped to 0..1."""
    first_sd = math.sqrt(np.vdot(first_terms * probabilities, first_terms))
    second_sd = math.sqrt(np.vdot(second_terms * probabilities, second_terms))
    if not first_sd * second_sd:
        return 0.0
    covariance = float(np.vdot(first_terms * probabilities, second_terms))
    return min(max(covariance / (first_sd * second_sd), 0), 1)


def compute_joint_tail_probability(first_tail: float, second_tail: float, correlation: float) -> float:
    """Return the probability that two correlated normals are both in their lower tails (Sheppard's integral).

    Args:
        first_tail: The probability of the first variable's lower tail.
        second_tail: The probability of the second variable's lower tail.
        correlation: Their correlation, from 0 to 1.
    """
    if correlation > MAX_QUADRATURE_CORRELATION:
        return min(first_tail, second_tail)
    first_z = to_z_score(first_tail)
    second_z = to_z_score(second_tail)
    step = math.asin(correlation) / QUADRATURE_POINTS
    sines = np.sin(step * (np.arange(QUADRATURE_POINTS) + 0.5))
    integrand = np.exp((2 * first_z * second_z * sines - first_z**2 - second_z**2) / (2 - 2 * sines**2))
    return min(
        first_tail * second_tail + step * float(integrand.sum()) / (2 * math.pi), first_tail, second_tail
    )


def _test_recent_improvements(
    reference: FloatArray, candidate: FloatArray, weights: FloatArray, cluster_codes: ClusterCodes
) -> float:
    """Return the p-value of a sign-flip test against the baseline, on the items that improved recently.

    Reverting a new fix restores the results of most reference runs, so neither sum detects it. Items are
    selected by comparing the better of baseline and candidate with the oldest two thirds of the reference.
    That treats both runs alike, so the test is valid, and it excludes most flaky items.
    """
    baseline = reference[-1]
    early_scores = reference[: len(reference) - len(reference) // 3]
    early_minimums = np.fmin.reduce(early_scores, axis=0)

    def compute_improvements(scores: FloatArray, maximums: FloatArray) -> FloatArray:
        """Return `scores - maximums` where that is far outside the item's early range, and 0 elsewhere."""
        min_gains = IMPROVEMENT_RANGE_RATIO * (maximums - early_minimums) + ROUNDING_TOLERANCE * np.abs(
            maximums
        )
        return np.where(scores - maximums > min_gains, scores - maximums, 0.0)

    improvements = compute_improvements(np.maximum(baseline, candidate), np.fmax.reduce(early_scores, axis=0))
    is_improved = (improvements > 0) & (np.count_nonzero(~np.isnan(early_scores), axis=0) >= MIN_EARLY_SCORES)
    differences = sum_by_cluster(np.where(is_improved, weights * (candidate - baseline), 0.0), cluster_codes)
    if differences.sum() >= 0:
        return 1.0

    # Shared noise unbalances the random flips among these items. Their total in each direction is
    # estimated from the candidate's gains, and from the improvements that occur in single early runs.
    best_scores, second_best_scores = -np.sort(-early_scores, axis=0)[:2]
    early_gain = float(weights @ compute_improvements(best_scores, second_best_scores)) / len(early_scores)
    random_flip_total = 2 * max(float(differences[differences > 0].sum()), early_gain)
    inflation = 1 + FLIP_IMBALANCE_VARIANCE * random_flip_total**2 / float(differences @ differences)
    return to_p_value(to_z_score(compute_sign_flip_p_value(differences)) / math.sqrt(inflation))


def _estimate_step(scores: FloatArray, span: float) -> float:
    """Return the typical change of one item: `span` for pass/fail, less for repeats, 0 if unbounded."""
    if not math.isfinite(span):
        return 0.0
    changes = np.abs(np.diff(scores[-STEP_ESTIMATE_RUNS:], axis=0))
    changes = changes[changes > ROUNDING_TOLERANCE]
    return float(changes @ changes / changes.sum()) if changes.size else span


def _build_design(
    delta_sd: float, reference_counts: FloatArray, *, step: float, max_drop: float, alpha: float
) -> ComparisonDesign:
    """Return the design whose delta has SD `delta_sd`, given each item's number of reference results."""
    item_count = reference_counts.size
    run_count = float(reference_counts.mean())
    item_variance = delta_sd * delta_sd * item_count / (1 + 1 / run_count)
    return ComparisonDesign(
        variances=VarianceComponents(items=0.0, repeats=item_variance, item_runs=0.0, runs=None),
        items=item_count,
        reference_runs=run_count,
        score_range=step,
        alpha=alpha,
        max_drop=max_drop,
    )


def compute_tail_probabilities(
    reference: ArrayLike, candidate: ArrayLike, improved: ArrayLike = False
) -> FloatArray:
    """Return each item's probability, under its reference results, of a score as low as the candidate's.

    Half a result is added (the Jeffreys prior), so a first failure after 60 passes is less probable than
    one after 5. The probability is NaN for an item that lacks a candidate score or reference results.

    Args:
        reference: Runs x items, with the oldest run first. NaN is unscored.
        candidate: One score per item. NaN is unscored.
        improved: A mask of the items for which to return the upper tail instead.
    """
    reference_scores, candidate_scores = _validate_scores(reference, candidate)
    signs = np.where(improved, -1.0, 1.0)
    reference_scores = signs * mask_stale_results(reference_scores)
    candidate_scores = signs * candidate_scores
    counts = np.count_nonzero(~np.isnan(reference_scores), axis=0)
    tail_counts = np.count_nonzero(
        reference_scores <= candidate_scores + ROUNDING_TOLERANCE * np.abs(candidate_scores), axis=0
    )
    probabilities = np.where(tail_counts == counts, 1.0, (tail_counts + 0.5) / (counts + 1))
    return np.asarray(np.where((counts > 0) & ~np.isnan(candidate_scores), probabilities, np.nan))
