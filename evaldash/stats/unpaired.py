"""Tests of two runs on different items. Scores are oriented so that higher is better."""

import math

import numpy as np
from numpy.typing import ArrayLike

from evaldash.stats import validation
from evaldash.stats.intervals import (
    ROUNDING_TOLERANCE,
    Interval,
    compute_critical_t,
    compute_wilson_interval,
    is_binary,
)
from evaldash.stats.paired import TestResult
from evaldash.stats.permutation import MIN_P_VALUE, to_p_value
from evaldash.stats.validation import FloatArray
lazy from evaldash.stats import special

MIN_EXPECTED_COUNT = 5  # Cochran's rule: below this expected cell count, Fisher's test replaces the z test
WELCH_METHOD = "Welch t"


def run_unpaired_test(
    baseline: ArrayLike,
    candidate: ArrayLike,
    *,
    bounds: Interval | None = None,
    confidence: float = 0.95,
    exact: bool = False,
) -> TestResult:
    """Return a two-proportion z test or Fisher's exact test for pass/fail items, and Welch's test otherwise.

    Args:
        baseline: One finite score per baseline item.
        candidate: One finite score per candidate item.
        bounds: The range of possible scores, if known.
        confidence: The two-sided confidence level of the interval.
        exact: Whether to use Fisher's test for all counts, instead of only for small ones.
    """
    baseline_scores = validation.validate_scores("baseline", baseline)
    candidate_scores = validation.validate_scores("candidate", candidate)
    is_pass_fail = is_binary(baseline_scores, bounds) and is_binary(candidate_scores, bounds)
    offset = bounds[0] if bounds and is_pass_fail else 0.0  # a lower-is-better rate lies on -1..0
    return run_unpaired_test_on_summaries(
        *_summarize_scores(baseline_scores - offset),
        *_summarize_scores(candidate_scores - offset),
        binary=is_pass_fail,
        confidence=confidence,
        exact=exact,
    )


def _summarize_scores(scores: FloatArray) -> tuple[float, float, int]:
    """Return the mean, SD and count of `scores`."""
    sd = float(scores.std(ddof=1)) if scores.size > 1 else 0.0
    return float(scores.mean()), sd, scores.size


def run_unpaired_test_on_summaries(
    baseline_mean: float,
    baseline_sd: float,
    baseline_count: int,
    candidate_mean: float,
    candidate_sd: float,
    candidate_count: int,
    *,
    binary: bool,
    confidence: float = 0.95,
    exact: bool = False,
) -> TestResult:
    """Return the result of `run_unpaired_test` from each run's summary statistics.

    Args:
        baseline_mean: The baseline's mean score. If `binary`, the fraction of good outcomes.
        baseline_sd: The sample SD of the baseline's scores. Ignored if `binary`.
        baseline_count: The number of baseline items.
        candidate_mean: As `baseline_mean`, for the candidate.
        candidate_sd: As `baseline_sd`, for the candidate.
        candidate_count: The number of candidate items.
        binary: Whether all scores are pass/fail.
        confidence: The two-sided confidence level of the interval.
        exact: Whether to use Fisher's test for all counts, instead of only for small ones.
    """
    validation.validate_positive("baseline_count", baseline_count)
    validation.validate_positive("candidate_count", candidate_count)
    validation.validate_probability("confidence", confidence)
    if binary:
        if not (0 <= baseline_mean <= 1 and 0 <= candidate_mean <= 1):
            raise ValueError(
                f"pass rates must lie between 0 and 1, got {baseline_mean!r} and {candidate_mean!r}"
            )
        return _compare_proportions(
            baseline_mean, baseline_count, candidate_mean, candidate_count, confidence=confidence, exact=exact
        )

    delta = candidate_mean - baseline_mean
    if min(baseline_count, candidate_count) < 2:
        return TestResult(delta=delta, method=WELCH_METHOD)
    validation.validate_non_negative("baseline_sd", baseline_sd)
    validation.validate_non_negative("candidate_sd", candidate_sd)
    baseline_variance = baseline_sd**2 / baseline_count
    candidate_variance = candidate_sd**2 / candidate_count
    se = math.sqrt(baseline_variance + candidate_variance)
    if se <= ROUNDING_TOLERANCE * max(abs(baseline_mean), abs(candidate_mean)):
        return TestResult(delta=delta, method=WELCH_METHOD, min_p=MIN_P_VALUE)
    degrees_of_freedom = 1 / (
        (baseline_variance / se**2) ** 2 / (baseline_count - 1)
        + (candidate_variance / se**2) ** 2 / (candidate_count - 1)
    )
    half_width = se * compute_critical_t(confidence, degrees_of_freedom)
    return TestResult(
        delta=delta,
        method=WELCH_METHOD,
        ci=(delta - half_width, delta + half_width),
        se=se,
        p_value=max(float(special.stdtr(degrees_of_freedom, delta / se)), MIN_P_VALUE),
        p_better=max(float(special.stdtr(degrees_of_freedom, -delta / se)), MIN_P_VALUE),
        min_p=MIN_P_VALUE,
    )


def _compare_proportions(
    baseline_rate: float,
    baseline_count: int,
    candidate_rate: float,
    candidate_count: int,
    *,
    confidence: float,
    exact: bool,
) -> TestResult:
    """Return the test of two pass rates, with Newcombe's (1998) combination of two Wilson intervals."""
    delta = candidate_rate - baseline_rate
    baseline_lower, baseline_upper = compute_wilson_interval(
        baseline_rate * baseline_count, baseline_count, confidence
    )
    candidate_lower, candidate_upper = compute_wilson_interval(
        candidate_rate * candidate_count, candidate_count, confidence
    )
    ci = (
        delta - math.hypot(candidate_rate - candidate_lower, baseline_upper - baseline_rate),
        delta + math.hypot(candidate_upper - candidate_rate, baseline_rate - baseline_lower),
    )
    se = math.sqrt(
        baseline_rate * (1 - baseline_rate) / baseline_count
        + candidate_rate * (1 - candidate_rate) / candidate_count
    )
    baseline = round(baseline_rate * baseline_count), baseline_count
    candidate = round(candidate_rate * candidate_count), candidate_count
    p_worse, method = _test_pass_counts(*baseline, *candidate, exact=exact)
    p_better, _ = _test_pass_counts(*candidate, *baseline, exact=exact)
    min_p, _ = _test_pass_counts(baseline_count, baseline_count, 0, candidate_count, exact=exact)
    return TestResult(
        delta=delta, method=method, ci=ci, se=se or None, p_value=p_worse, p_better=p_better, min_p=min_p
    )


def _test_pass_counts(
    baseline_passes: int, baseline_count: int, candidate_passes: int, candidate_count: int, *, exact: bool
) -> tuple[float, str]:
    """Return the one-sided p-value for a lower pass rate in the candidate, and the name of the test."""
    total_passes = baseline_passes + candidate_passes
    total_count = baseline_count + candidate_count
    total_failures = total_count - total_passes
    min_expected_count = (
        min(total_passes, total_failures) * min(baseline_count, candidate_count) / total_count
    )
    if exact or min_expected_count < MIN_EXPECTED_COUNT:
        # The hypergeometric probability of each possible number of candidate passes, up to a constant.
        passes = np.arange(max(total_passes - baseline_count, 0), min(total_passes, candidate_count) + 1)
        cells = [
            passes,
            candidate_count - passes,
            total_passes - passes,
            baseline_count - total_passes + passes,
        ]
        log_probabilities = -special.gammaln(np.array(cells) + 1).sum(axis=0)
        probabilities = np.exp(log_probabilities - log_probabilities.max())
        p_value = float(probabilities[passes <= candidate_passes].sum() / probabilities.sum())
        return min(max(p_value, MIN_P_VALUE), 1.0), "Fisher exact"
    delta = candidate_passes / candidate_count - baseline_passes / baseline_count
    pooled_se = math.sqrt(total_passes * total_failures / (total_count * baseline_count * candidate_count))
    return to_p_value(delta / pooled_se), "two-proportion z"
