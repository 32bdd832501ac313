"""Tests of two runs on the same items. Scores are oriented so that higher is better."""

import math

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from evaldash.stats import validation
from evaldash.stats.bisection import find_threshold
from evaldash.stats.intervals import (
    ROUNDING_TOLERANCE,
    Interval,
    compute_mean_interval,
    compute_moments,
    compute_tango_interval,
    format_method_name,
    is_binary,
    sum_by_cluster,
)
from evaldash.stats.permutation import (
    MIN_P_VALUE,
    compute_min_sign_flip_p_value,
    compute_sign_flip_p_value,
    to_p_value,
)
from evaldash.stats.validation import FloatArray
lazy from evaldash.stats import special

METHODS = ("mid-p", "exact", "chi-squared")
ALTERNATIVES = ("less", "greater", "two-sided")
INVERSION_ITERATIONS = 20  # bisection steps when a confidence limit is found by inverting the test


class TestResult(Struct, frozen=True, kw_only=True):
    """A two-run test of candidate minus baseline. Fields are None where the items cannot estimate them."""

    __test__ = False  # not a pytest test class

    delta: float
    method: str
    ci: Interval | None = None
    se: float | None = None
    p_value: float | None = None  # one-sided, for "the candidate is worse"
    p_better: float | None = None  # the `p_value` of the same runs in the opposite order
    min_p: float = 1.0  # the smallest p-value that this many items can give


def compute_mcnemar_p_value(
    broken: int, fixed: int, method: str = "mid-p", alternative: str = "less"
) -> float:
    """Return the p-value of McNemar's test, which is 1 if no item flipped.

    Args:
        broken: The number of items that passed only in the baseline.
        fixed: The number of items that passed only in the candidate.
        method: One of `METHODS`. Mid-p (Fagerland, Lydersen and Laake 2013) counts half the probability
            of the observed table.
        alternative: One of `ALTERNATIVES`. "less" tests whether the candidate is worse.
    """
    validation.validate_non_negative("broken", broken)
    validation.validate_non_negative("fixed", fixed)
    validation.validate_choice("method", method, METHODS)
    validation.validate_choice("alternative", alternative, ALTERNATIVES)
    flip_count = broken + fixed
    if not flip_count:
        return 1.0
    tail_count = {"less": fixed, "greater": broken, "two-sided": min(broken, fixed)}[alternative]
    if method == "chi-squared":
        p_value = to_p_value((2 * tail_count - flip_count) / math.sqrt(flip_count))
    else:
        p_value = float(special.bdtr(tail_count, flip_count, 0.5))
    if method == "mid-p":
        p_below = float(special.bdtr(tail_count - 1, flip_count, 0.5)) if tail_count else 0.0
        p_value = (p_value + p_below) / 2
    if alternative == "two-sided":
        p_value *= 2
    return min(max(p_value, MIN_P_VALUE), 1.0)


def compute_differences(
    baseline: ArrayLike, candidate: ArrayLike, bounds: Interval | None
) -> tuple[FloatArray, bool]:
    """Return `candidate - baseline` with rounding errors set to 0, and whether both runs are pass/fail."""
    baseline_scores = validation.validate_scores("baseline", baseline)
    candidate_scores = validation.validate_scores("candidate", candidate, baseline_scores.size)
    differences = candidate_scores - baseline_scores
    differences[np.abs(differences) <= ROUNDING_TOLERANCE * np.abs(baseline_scores)] = 0
    return differences, is_binary(baseline_scores, bounds) and is_binary(candidate_scores, bounds)


def run_paired_test(
    baseline: ArrayLike,
    candidate: ArrayLike,
    *,
    bounds: Interval | None = None,
    clusters: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    method: str = "mid-p",
    confidence: float = 0.95,
) -> TestResult:
    """Return McNemar's test for independent pass/fail items, and a sign-flip test otherwise.

    Under the null hypothesis each item's or cluster's difference is equally likely to have either sign,
    however skewed the scores are. For pass/fail items that is McNemar's test.

    Args:
        baseline: One finite score per item.
        candidate: The scores of the same items, in the same order.
        bounds: The range of possible scores, if known.
        clusters: One label per item. Items with the same label are not independent.
        weights: Inverse inclusion probabilities, if the items are a sample.
        method: One of `METHODS`. The sign-flip test uses mid-p unless this is "exact".
        confidence: The two-sided confidence level of the interval.
    """
    validation.validate_choice("method", method, METHODS)
    differences, is_pass_fail = compute_differences(baseline, candidate, bounds)
    item_count = differences.size
    item_weights = validation.normalize_weights(weights, item_count)
    cluster_codes = validation.encode_clusters(clusters, item_count)
    moments = compute_moments(differences, item_weights, cluster_codes)

    if is_pass_fail and cluster_codes is None and (item_weights == item_weights[0]).all():
        broken = int(np.count_nonzero(differences < 0))
        fixed = int(np.count_nonzero(differences > 0))
        return TestResult(
            delta=(fixed - broken) / item_count,
            method=f"McNemar {method}",
            ci=compute_tango_interval(broken, fixed, item_count, confidence),
            se=moments.se,
            p_value=compute_mcnemar_p_value(broken, fixed, method),
            p_better=compute_mcnemar_p_value(broken, fixed, method, "greater"),
            min_p=compute_mcnemar_p_value(item_count, 0, method),
        )

    span = bounds[1] - bounds[0] if bounds else math.inf
    ci = compute_mean_interval(differences, moments, (-span, span), confidence)
    method_name = format_method_name("paired sign-flip", item_weights, cluster_codes)
    if moments.unit_count < 2:
        return TestResult(delta=moments.mean, method=method_name)

    totals = sum_by_cluster(item_weights * differences, cluster_codes)
    if cluster_codes is not None:
        totals[np.abs(totals) <= ROUNDING_TOLERANCE * np.abs(differences).max()] = 0
    mid_p = method != "exact"
    p_worse = compute_sign_flip_p_value(totals, mid_p=mid_p)
    p_better = compute_sign_flip_p_value(-totals, mid_p=mid_p)
    min_p = compute_min_sign_flip_p_value(moments.unit_count, mid_p=mid_p)
    alpha = (1 - confidence) / 2
    if ci and min_p <= alpha:
        unit_weights = sum_by_cluster(item_weights, cluster_codes)
        lower = -_align_upper_limit(-ci[0], -totals, unit_weights, p_value=p_better, alpha=alpha, mid_p=mid_p)
        upper = _align_upper_limit(ci[1], totals, unit_weights, p_value=p_worse, alpha=alpha, mid_p=mid_p)
        ci = (lower + 0.0, upper)  # adding 0.0 turns -0.0 into 0.0
    return TestResult(
        delta=moments.mean,
        method=method_name,
        ci=ci,
        se=moments.se,
        p_value=p_worse,
        p_better=p_better,
        min_p=min_p,
    )


def _align_upper_limit(
    limit: float, totals: FloatArray, unit_weights: FloatArray, *, p_value: float, alpha: float, mid_p: bool
) -> float:
    """Return an upper confidence limit that is below 0 only if `p_value` is significant at `alpha`.

    One outlier widens a t interval far more than it changes the sign-flip test. Where the two disagree
    about 0, `limit` is replaced by the smallest mean difference that the test rejects as too high.
    """
    is_significant = p_value <= alpha
    if is_significant == (limit < 0):
        return limit

    def is_rejected(mean_difference: float) -> bool:
        return compute_sign_flip_p_value(totals - mean_difference * unit_weights, mid_p=mid_p) <= alpha

    if is_significant:
        start, end = float(totals.sum() / unit_weights.sum()), 0.0
    else:
        start, end = 0.0, max(float((totals / unit_weights).max()), 0.0)
    return find_threshold(is_rejected, start, end, INVERSION_ITERATIONS)
