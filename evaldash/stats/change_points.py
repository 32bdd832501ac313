"""Retrospective change-point detection in a short history, and estimation of a step's onset."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evaldash.stats.validation import FloatArray
lazy from evaldash.stats import special

# Step detection. tests/stats/test_change_points.py measures the false-positive rate and the power.
_MIN_RUNS = 3
_PRIOR_DF = 2  # the weight, in runs, of the item-based prior on the run-to-run variance
_PRIOR_VARIANCE_FACTOR = 4  # that prior, as a multiple of the variance due to independent items
_HALF_WEIGHT_VARIANCE_FRACTION = 0.25  # of the mean variance: such an item has half the maximum weight
_MIN_GROUP_SIZE = 3  # items that must switch in the same run
_MIN_BINARY_VARIANCE_FRACTION = 0.7  # of the variance of an item that takes only its two extreme values

# Onset estimation (benchmarks/drift.py, column "Onset in interval").
_STEP_SIZE_GRID = np.geomspace(0.9, 12, 13)[:, None, None]  # in standard deviations; less rarely signals
_ONSET_CREDIBLE_MASS = 0.95


class OnsetEstimate(NamedTuple):
    """The most probable onset, and the ends of its 95% credible interval."""

    mode: int
    earliest: int
    latest: int


def estimate_onset(z: NDArray[np.floating], prior_odds: NDArray[np.floating]) -> OnsetEstimate:
    """Return the index at which the mean of `z` stepped up from 0, given that the step lasts to the end.

    The prior is uniform over the rows of `z` and log-uniform over the step size. The interval spans the
    indices with the highest posterior probability.

    Args:
        z: Standard normal scores, with one row for each weighting of the same runs.
        prior_odds: The relative prior probability of an onset at each run.
    """
    suffix_lengths = np.arange(z.shape[1], 0, -1)
    suffix_sums = np.cumsum(z[:, ::-1], axis=1)[:, ::-1]
    log_likelihood = _STEP_SIZE_GRID * suffix_sums - suffix_lengths * _STEP_SIZE_GRID**2 / 2
    posterior = np.exp(log_likelihood - log_likelihood.max()).sum(axis=(0, 1)) * prior_odds
    ranked = np.argsort(-posterior, kind="stable")
    credible_count = np.searchsorted(np.cumsum(posterior[ranked]), _ONSET_CREDIBLE_MASS * posterior.sum()) + 1
    credible_set = ranked[:credible_count]
    return OnsetEstimate(int(ranked[0]), int(credible_set.min()), int(credible_set.max()))


def find_last_change_point(matrix: NDArray[np.floating], alpha: float = 0.01) -> int:
    """Return the first row after the last change in level, in either direction, or 0 if there is none.

    A change is a step in the mean, a step in a mean that favours low-variance items, or a group of items
    that switch between two values in the same run.

    Args:
        matrix: Runs x items, oldest first, with NaN for a missing score.
        alpha: The false-positive rate of each mean's test, and of the test of one item's switch.
    """
    if len(matrix) < _MIN_RUNS:
        return 0
    is_scored = ~np.isnan(matrix)
    counts = is_scored.sum(axis=0, dtype=np.int32)
    # Subtracting each item's minimum first makes the residuals of a constant item exactly zero.
    residuals = np.subtract(matrix, np.fmin.reduce(matrix, axis=0), dtype=np.float32)
    np.fmax(residuals, 0, out=residuals)
    residuals -= residuals.sum(axis=0) / np.maximum(counts, 1).astype(np.float32)
    residuals *= is_scored
    variances = np.einsum("ij,ij->j", residuals, residuals) / np.maximum(counts - 1, 1)
    if not variances.any():
        return 0

    rows = np.flatnonzero(is_scored.any(axis=1))
    run_sizes = np.array([np.count_nonzero(is_scored[row]) for row in rows])
    ranges = residuals.max(axis=0) - residuals.min(axis=0)
    change_point = _find_last_group_switch(residuals, counts, ranges, variances, alpha)
    inverse_variances = 1 / (variances + _HALF_WEIGHT_VARIANCE_FRACTION * variances.mean())
    for raw_weights in (np.ones_like(variances), inverse_variances):
        weights = (raw_weights / raw_weights.max()).astype(np.float32)
        run_totals = np.einsum("ij,j->i", residuals, weights)[rows].astype(float)
        item_variance = float(weights**2 @ (variances * counts)) / run_sizes.sum()
        # Scores are discrete, so this keeps one or two outlying results from counting as a step.
        discreteness_variance = float((weights * ranges).max()) ** 2 / 4 / run_sizes.mean()
        start = 0
        while split := _find_significant_split(
            run_totals[start:], run_sizes[start:], item_variance, discreteness_variance, alpha
        ):
            start += split
        if start:
            change_point = max(change_point, int(rows[start]))
    return change_point


def _find_significant_split(
    run_totals: FloatArray,
    run_sizes: NDArray[np.int64],
    item_variance: float,
    discreteness_variance: float,
    alpha: float,
) -> int:
    """Return the most significant split, or 0 if none is significant at `alpha`.

    For every `start < split`, a t-test compares the runs `start:split` with the runs `split:`.
    """
    run_count = len(run_totals)
    if run_count < _MIN_RUNS:
        return 0
    cumulative_size, cumulative_total, cumulative_square = (
        np.append(0, np.cumsum(values)) for values in (run_sizes, run_totals, run_totals**2 / run_sizes)
    )
    start, split = np.triu_indices(run_count, 1)
    size_before = cumulative_size[split] - cumulative_size[start]
    size_after = cumulative_size[-1] - cumulative_size[split]
    mean_before = (cumulative_total[split] - cumulative_total[start]) / size_before
    mean_after = (cumulative_total[-1] - cumulative_total[split]) / size_after

    # The runs before `start` have a mean of their own, and also contribute to the variance.
    prefix_squares = cumulative_total[start] ** 2 / np.maximum(cumulative_size[start], 1)
    residual_squares = np.maximum(
        cumulative_square[-1] - prefix_squares - size_before * mean_before**2 - size_after * mean_after**2, 0
    )
    df = np.maximum(run_count - 2 - (start > 0), 1)
    # The prior loses weight where the runs are much noisier than it predicts.
    prior_variance = _PRIOR_VARIANCE_FACTOR * item_variance
    prior_df = _PRIOR_DF * np.minimum(prior_variance * df / (residual_squares + 1e-150), 1) ** 2
    df = df + prior_df
    variance = np.maximum((residual_squares + prior_df * prior_variance) / df, item_variance)
    variance += discreteness_variance

    squared_t = (mean_after - mean_before) ** 2 / (variance * (1 / size_before + 1 / size_after))
    squared_z = (df - 0.5) * np.log1p(squared_t / df)  # Wallace's (1959) normal approximation to t
    # A Bonferroni correction that reserves half of `alpha` for the few splits with `start == 0`.
    test_counts = np.where(start == 0, 2 * run_count, len(start))
    best = int(np.argmax(squared_z - 2 * np.log(test_counts)))
    p_value = 2 * special.ndtr(-math.sqrt(squared_z[best]))
    return int(split[best]) if p_value * test_counts[best] < alpha else 0


def _find_last_group_switch(
    residuals: NDArray[np.float32],
    counts: NDArray[np.int32],
    ranges: NDArray[np.float32],
    variances: NDArray[np.floating],
    alpha: float,
) -> int:
    """Return the last row at which a group of items switched from always high to always low, or back."""
    run_count = len(residuals)
    run_numbers = np.arange(1, run_count + 1, dtype=np.min_scalar_type(run_count))[:, None]
    is_high = residuals > 0
    is_low = residuals < 0
    high_counts = is_high.sum(axis=0, dtype=run_numbers.dtype)
    low_counts = counts - high_counts

    # Under no change, all orderings of an item's high and low results are equally probable.
    log_factorials = special.gammaln(np.arange(run_count + 1) + 1)
    log_ordering_counts = log_factorials[counts] - log_factorials[high_counts] - log_factorials[low_counts]
    # Run noise can order many continuous items alike, so only items with two distinct values qualify.
    is_binary = (
        variances * counts * (counts - 1)
        >= _MIN_BINARY_VARIANCE_FRACTION * ranges**2 * high_counts * low_counts
    )
    is_testable = is_binary & (log_ordering_counts >= -math.log(alpha))

    min_total_shift = math.sqrt(variances.sum()) / 2  # half the standard deviation of a run's total
    last_row = 0
    for is_old, is_new in ((is_high, is_low), (is_low, is_high)):
        first_new_rows = run_count - (is_new * run_numbers[::-1]).max(axis=0).astype(np.intp)
        has_switched = ((is_old * run_numbers).max(axis=0) <= first_new_rows) & is_testable
        switch_rows = first_new_rows[has_switched]
        group_sizes = np.bincount(switch_rows, minlength=run_count)
        total_shifts = np.bincount(switch_rows, ranges[has_switched], minlength=run_count)
        is_group_switch = (group_sizes >= _MIN_GROUP_SIZE) & (total_shifts >= min_total_shift)
        last_row = max(last_row, int(np.flatnonzero(is_group_switch).max(initial=0)))
    return last_row
