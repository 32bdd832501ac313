"""Selection of the reference results that are exchangeable with the baseline.

The history test assumes that the reference runs and an unchanged candidate have one distribution. An outage,
a local experiment, a fixed item or a model upgrade violates that assumption: such results would hide a real
drop, or attribute an accepted one to the candidate. Every matrix here is runs x items, with the oldest run
first, the baseline last and NaN where unscored. Constants were chosen with benchmarks/sensitivity.py and
benchmarks/gate.py.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evaldash.stats.intervals import ROUNDING_TOLERANCE
from evaldash.stats.validation import FloatArray
lazy from evaldash.stats import special

type Indices = NDArray[np.intp]

MIN_RUNS = 3  # fewer runs are never masked

# In an outage, at least this many items and this fraction of them are below their means,
# and the run's level is this many robust SDs below both the median run and the baseline.
MIN_OUTAGE_ITEMS = 4
MIN_OUTAGE_FRACTION = 0.25
OUTAGE_SDS = 6.0
MAD_TO_SD = 1.4826

# The core is the baseline and the runs nearest to it in level. A run is an outlier if the number of
# core-stable items that it breaks is this many Poisson SDs above this multiple of the expected number.
MIN_CORE_RUNS = 3
BREAK_SDS = 3.0
BREAK_RATIO = 2.0

# Runs beyond a gap in distance from the baseline are outliers if the gap is significant at this alpha,
# multiplies the distance by at least this ratio, and ends this many SDs of item noise from the baseline.
GAP_ALPHA = 0.005
MIN_GAP_RATIO = 2.5
GAP_SDS = 4.0

# An item has a change point at this log-likelihood ratio, which about 1% of unchanged flaky items reach.
MIN_ITEM_LOG_LIKELIHOOD_RATIO = 7.0
# Fractions of an item's variance that its best step explains: below the first, no step can be significant;
# above the second, the step is noise-free.
MIN_EXPLAINED_FRACTION = 0.3
EXACT_STEP_FRACTION = 0.9
# Noise-free steps at one run are real if their count is this many Poisson SDs above the expected count,
# or only this multiple of it in a suite whose items often step.
EXCESS_STEP_SDS = 3
EXCESS_STEP_RATIO = 1.5

# A step in the suite's level must be significant at this alpha, exceed this many SDs of item noise,
# and explain this many residual variances more than a linear trend does.
LEVEL_STEP_ALPHA = 0.002
LEVEL_STEP_SDS = 3
LINEAR_TREND_MARGIN = 3.0


class CenteredScores(NamedTuple):
    """A runs x items matrix with each item's mean subtracted."""

    residuals: FloatArray  # 0 where unscored
    presence: FloatArray  # 1 where scored, otherwise 0
    counts: FloatArray  # the number of scores of each item


class _RunLevels(NamedTuple):
    levels: FloatArray  # each run's mean residual
    sizes: FloatArray  # each run's number of items that another run also scored
    item_variance: float  # of one residual


def mask_stale_results(reference: FloatArray) -> FloatArray:
    """Return a copy of `reference` with NaN for every result that is not exchangeable with the baseline."""
    return mask_before_change_points(mask_outlier_runs(reference))


def mask_outlier_runs(reference: FloatArray) -> FloatArray:
    """Return a copy of `reference` with NaN for outages and other runs that are far from the baseline.

    The estimate of normal variation comes from the runs nearest to the baseline, so half the runs can be
    outliers. Lasting changes are left to `mask_before_change_points`.
    """
    masked = reference.copy()
    item_indices = np.flatnonzero(find_varying_items(reference))
    if len(reference) < MIN_RUNS or not item_indices.size:
        return masked
    scores = reference.take(item_indices, axis=1)
    centered = center_scores(scores)
    outage_indices = _find_outages(centered, np.count_nonzero(~np.isnan(reference), axis=1))
    if outage_indices.size:
        masked[outage_indices] = scores[outage_indices] = np.nan
        centered = center_scores(scores)

    levels, sizes, _ = _compute_run_levels(centered)
    newest_first = np.flatnonzero(sizes)[::-1]
    if newest_first.size <= MIN_CORE_RUNS:
        return masked
    distances = np.abs(levels - levels[newest_first[0]])
    nearest_first = newest_first[np.argsort(distances[newest_first], kind="stable")]
    # A small core tolerates more outliers, and a large one detects milder outliers.
    for core_size in {max(MIN_CORE_RUNS, nearest_first.size // divisor) for divisor in (2, 3)}:
        masked[_find_runs_breaking_stable_items(scores, nearest_first[:core_size])] = np.nan
    masked[_find_runs_beyond_gap(scores, nearest_first, distances, sizes)] = np.nan
    return masked


def mask_before_change_points(reference: FloatArray) -> FloatArray:
    """Return a copy of `reference` with NaN before each item's change point and the suite's last one."""
    masked = reference.copy()
    item_indices = np.flatnonzero(find_varying_items(reference))
    if len(reference) < MIN_RUNS or not item_indices.size:
        return masked
    scores = reference.take(item_indices, axis=1)
    centered = center_scores(scores)
    change_points = _find_item_change_points(centered)
    if change_points.any():
        scores[np.arange(len(scores))[:, None] < change_points] = np.nan
        masked[:, item_indices] = scores
        centered = center_scores(scores)
    masked[: _find_level_change_point(centered)] = np.nan
    return masked


def find_varying_items(scores: FloatArray) -> NDArray[np.bool_]:
    """Return a mask of the items whose `scores` differ between runs by more than rounding error."""
    maximums = np.fmax.reduce(scores, axis=0)
    minimums = np.fmin.reduce(scores, axis=0)
    return np.asarray(maximums - minimums > ROUNDING_TOLERANCE * np.abs(maximums))


def center_scores(scores: FloatArray) -> CenteredScores:
    """Return the runs x items `scores` with each item's mean subtracted."""
    is_missing = np.isnan(scores)
    presence = 1.0 - is_missing
    counts = presence.sum(axis=0)
    residuals = np.where(is_missing, 0.0, scores)
    residuals -= residuals.sum(axis=0) / np.maximum(counts, 1)
    residuals *= presence
    return CenteredScores(residuals, presence, counts)


def _compute_run_levels(centered: CenteredScores) -> _RunLevels:
    residuals, presence, counts = centered
    sizes = presence @ (counts > 1)
    degrees_of_freedom = max(float(counts.sum()) - np.count_nonzero(counts), 1)
    return _RunLevels(
        levels=residuals.sum(axis=1) / np.maximum(sizes, 1),
        sizes=sizes,
        item_variance=float(np.vdot(residuals, residuals)) / degrees_of_freedom,
    )


def _compute_median(values: FloatArray) -> float:
    sorted_values = np.sort(values)  # np.median imports numpy.ma, which adds 10 ms to start-up
    return float(sorted_values[values.size // 2] + sorted_values[(values.size - 1) // 2]) / 2


def _find_outages(centered: CenteredScores, scored_counts: Indices) -> Indices:
    """Return the runs in which many items dropped at once. `scored_counts` has each run's item count."""
    dropped_counts = (centered.residuals < 0).sum(axis=1)
    is_widespread = dropped_counts >= np.maximum(MIN_OUTAGE_FRACTION * scored_counts, MIN_OUTAGE_ITEMS)
    if not is_widespread.any():
        return np.empty(0, np.intp)
    levels, sizes, item_variance = _compute_run_levels(centered)
    observed_levels = levels[sizes > 0]
    median_level = _compute_median(observed_levels)
    robust_sd = MAD_TO_SD * _compute_median(np.abs(observed_levels - median_level))
    sds = np.maximum(robust_sd, np.sqrt(item_variance / np.maximum(sizes, 1)) / 2)
    return np.flatnonzero(
        is_widespread & (levels < min(median_level, observed_levels[-1]) - OUTAGE_SDS * sds)
    )


def _find_runs_breaking_stable_items(scores: FloatArray, core_indices: Indices) -> Indices:
    """Return the runs that score lower on too many of the items that are constant in the core runs."""
    core = scores[core_indices]
    core_minimums = np.fmin.reduce(core, axis=0)
    is_stable = ~find_varying_items(core) & (np.count_nonzero(~np.isnan(core), axis=0) > 1)
    is_lower = scores < core_minimums - ROUNDING_TOLERANCE * np.abs(core_minimums)
    # An item that had never reached the core's score was fixed later, not broken by this run.
    has_reached_core = np.logical_or.accumulate(~is_lower & ~np.isnan(scores), axis=0)
    break_counts = np.count_nonzero(is_stable & is_lower & has_reached_core, axis=1)

    # Leave-one-out estimate: the items on which one core run alone is lower.
    has_single_failure = np.count_nonzero(core < np.fmax.reduce(core, axis=0), axis=0) == 1
    expected_count = (np.count_nonzero(has_single_failure) + 1) / len(core)
    tolerated_count = BREAK_RATIO * expected_count
    return np.flatnonzero(break_counts > tolerated_count + BREAK_SDS * math.sqrt(tolerated_count))


def _find_runs_beyond_gap(
    scores: FloatArray, nearest_first: Indices, distances: FloatArray, sizes: FloatArray
) -> Indices:
    """Return the runs beyond the first significant gap in `distances`, the distances from the baseline.

    Levels are roughly uniform near the baseline, so the next distance after k others exceeds r times the
    k-th with probability r^-k. Runs older than the whole core are not returned: they precede a change point.
    """
    for core_size in range(MIN_CORE_RUNS + 1, nearest_first.size):
        core_indices = nearest_first[:core_size]
        next_index = nearest_first[core_size]
        min_ratio = max(GAP_ALPHA ** (-1 / (core_size - 1)), MIN_GAP_RATIO)
        if distances[next_index] <= min_ratio * distances[core_indices[-1]]:
            continue
        item_variance = _compute_run_levels(center_scores(scores[core_indices])).item_variance
        difference_sd = math.sqrt(2 * item_variance / sizes[next_index])
        # In a deterministic suite that SD is 0, and the effect of one item replaces it.
        max_item_range = float(np.nanmax(np.fmax.reduce(scores, axis=0) - np.fmin.reduce(scores, axis=0)))
        if distances[next_index] > GAP_SDS * max(difference_sd, max_item_range / sizes[next_index]):
            outlier_indices = nearest_first[core_size:]
            return outlier_indices[outlier_indices > core_indices.min()]
    return np.empty(0, np.intp)


def _find_item_change_points(centered: CenteredScores) -> Indices:
    """Return, for each item, the index of the run at which its scores stepped to a new level, or 0."""
    residuals, presence, counts = centered
    run_count, item_count = residuals.shape
    is_earlier = np.tri(run_count, k=-1)
    prefix_counts = is_earlier @ presence
    prefix_sums = is_earlier @ residuals
    explained = prefix_sums * prefix_sums / np.maximum(prefix_counts * (counts - prefix_counts), 0.5)
    change_points = explained.argmax(axis=0)
    best_splits = change_points, np.arange(item_count)
    total_squares = np.maximum((residuals * residuals).sum(axis=0), 1e-300)
    explained_fractions = explained[best_splits] * counts / total_squares
    if explained_fractions.max() < MIN_EXPLAINED_FRACTION:
        return np.zeros(item_count, dtype=np.intp)

    score_counts = counts.astype(np.intp)
    suffix_lengths = score_counts - prefix_counts[best_splits].astype(np.intp)
    log_factorials = special.gammaln(np.arange(run_count + 1) + 1)

    def compute_log_combinations(subset_sizes: Indices) -> FloatArray:
        complement_sizes = score_counts - subset_sizes
        return np.asarray(
            log_factorials[score_counts] - log_factorials[subset_sizes] - log_factorials[complement_sizes]
        )

    # Even a noise-free step is no less likely than one ordering of the item's scores.
    log_likelihood_ratios = np.minimum(
        -(score_counts - 2) / 2 * np.log(np.maximum(1 - explained_fractions, 1e-300)),
        compute_log_combinations(suffix_lengths),
    )
    has_changed = log_likelihood_ratios >= MIN_ITEM_LOG_LIKELIHOOD_RATIO

    # Pass-pass-pass-fail can be noise in one item, but not if far more items fail last than at other runs.
    for direction in (1, -1):
        is_exact_step = (explained_fractions > EXACT_STEP_FRACTION) & (
            direction * prefix_sums[best_splits] < 0
        )
        if not (is_exact_step & ~has_changed).any():
            continue
        # The suffix length that each item would have if its scores were sorted into such a step.
        sorted_lengths = (direction * residuals > 0).sum(axis=0)
        step_probabilities = np.exp(-compute_log_combinations(sorted_lengths)) * (sorted_lengths > 0)
        expected_counts = np.bincount(sorted_lengths, step_probabilities, minlength=run_count + 1)
        observed_counts = np.bincount(suffix_lengths, is_exact_step, minlength=run_count + 1)
        is_excess = observed_counts > expected_counts + EXCESS_STEP_SDS * np.sqrt(expected_counts)
        interior_expected = expected_counts[2:-2].sum()
        if (
            observed_counts[2:-2].sum()
            > interior_expected + EXCESS_STEP_SDS * math.sqrt(interior_expected) + 1
        ):
            is_excess |= observed_counts > EXCESS_STEP_RATIO * expected_counts
        has_changed |= is_exact_step & is_excess[suffix_lengths]
    return np.asarray(np.where(has_changed, change_points, 0))


def _find_level_change_point(centered: CenteredScores) -> int:
    """Return the index of the run at which the suite's level last stepped, or 0."""
    levels, sizes, item_variance = _compute_run_levels(centered)
    run_indices = np.flatnonzero(sizes)
    change_point = 0
    while run_indices.size >= MIN_RUNS and item_variance:
        weights = sizes[run_indices]
        residuals = levels[run_indices] - weights @ levels[run_indices] / weights.sum()
        prefix_weights = weights.cumsum()[:-1]
        prefix_sums = (weights * residuals).cumsum()[:-1]
        explained = prefix_sums**2 / (prefix_weights * (1 - prefix_weights / weights.sum()))
        split = int(explained.argmax())
        step_squares = explained[split]

        degrees_of_freedom = run_indices.size - 2
        residual_variance = max(
            (weights @ residuals**2 - step_squares) / degrees_of_freedom, ROUNDING_TOLERANCE * item_variance
        )
        critical_t = special.stdtrit(degrees_of_freedom, LEVEL_STEP_ALPHA / 2 / run_indices.size)
        if step_squares < max(critical_t**2 * residual_variance, LEVEL_STEP_SDS**2 * item_variance):
            break
        times = run_indices - weights @ run_indices / weights.sum()
        trend_squares = ((weights * times) @ residuals) ** 2 / (weights @ times**2)
        if step_squares < trend_squares + LINEAR_TREND_MARGIN * residual_variance:
            break  # `estimate_run_noise` models linear trends
        run_indices = run_indices[split + 1 :]
        change_point = int(run_indices[0])
    return change_point
