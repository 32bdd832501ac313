"""Simultaneous paired comparisons of several systems. Scores are oriented so that higher is better."""

import math

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from evaldash.stats import validation
from evaldash.stats.intervals import ROUNDING_TOLERANCE, Interval, sum_by_cluster
from evaldash.stats.paired import run_paired_test
from evaldash.stats.validation import FloatArray

RESAMPLE_COUNT = 3999
RESAMPLE_SEED = 0
MAX_SIGNS_PER_BATCH = 1_000_000
# Resampled sums are single precision, so statistics that differ by less than this count as equal.
STATISTIC_TOLERANCE = 1e-4


class RankConfidenceSet(Struct, frozen=True, eq=False):
    """Claims about the order of the systems, which all hold together with probability `1 - alpha`.

    Attributes:
        is_better: Systems x systems; true where the row's system is significantly better than the column's.
    """

    is_better: NDArray[np.bool_]

    @property
    def tied_with_best(self) -> NDArray[np.bool_]:
        """For each system, whether no other system is significantly better."""
        return np.asarray(~self.is_better.any(axis=0))

    @property
    def rank_intervals(self) -> list[tuple[int, int]]:
        """Each system's best and worst plausible rank, where 1 is the best."""
        best_ranks = 1 + self.is_better.sum(axis=0)
        worst_ranks = len(self.is_better) - self.is_better.sum(axis=1)
        return list(zip(best_ranks.tolist(), worst_ranks.tolist(), strict=True))


def compute_rank_confidence_set(
    scores: ArrayLike,
    *,
    clusters: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    alpha: float = 0.05,
) -> RankConfidenceSet:
    """Test every ordered pair of systems, with family-wise error control.

    This is Romano and Wolf's (2005) step-down procedure, applied to ranks as by Mogstad et al. (2024). A
    pair's statistic is `sum(d) / sqrt(sum(d^2))`, which is McNemar's for pass/fail scores. Its null
    distribution comes from flipping the sign of each item's differences, for all pairs at once.

    Args:
        scores: Systems x items, all finite.
        clusters: One label per item. Items with the same label are not independent.
        weights: Inverse inclusion probabilities, if the items are a sample.
        alpha: The family-wise error rate.
    """
    validation.validate_probability("alpha", alpha)
    matrix = _validate_score_matrix(scores)
    system_count, item_count = matrix.shape
    item_weights = validation.normalize_weights(weights, item_count)
    cluster_codes = validation.encode_clusters(clusters, item_count)
    differences = matrix - matrix[0]
    differences[np.abs(differences) <= ROUNDING_TOLERANCE * np.abs(matrix[0])] = 0
    totals = np.stack([sum_by_cluster(row * item_weights, cluster_codes) for row in differences])

    norms = np.stack([np.linalg.norm(totals - row, axis=1) for row in totals])
    # Duplicated systems have no difference to test.
    better, worse = np.nonzero(norms > ROUNDING_TOLERANCE * np.linalg.norm(matrix[0]))
    pair_norms = norms[better, worse]
    sums = totals.sum(axis=1)
    statistics = (sums[better] - sums[worse]) / pair_norms
    resampled_sums = _resample_sums(totals)

    # Step down: a pair is tested against the maximum over itself and the pairs with smaller statistics.
    max_statistics = np.full(RESAMPLE_COUNT, -np.inf)
    p_values = np.ones(len(statistics))
    order = np.argsort(statistics, kind="stable")
    for pair in order:
        resampled = (resampled_sums[better[pair]] - resampled_sums[worse[pair]]) / pair_norms[pair]
        np.maximum(max_statistics, resampled, out=max_statistics)
        exceedance_count = np.count_nonzero(max_statistics >= statistics[pair] - STATISTIC_TOLERANCE)
        p_values[pair] = (1 + exceedance_count) / (1 + RESAMPLE_COUNT)
    descending = order[::-1]
    p_values[descending] = np.maximum.accumulate(p_values[descending])

    is_better = np.zeros((system_count, system_count), bool)
    is_better[better, worse] = (p_values <= alpha) & (statistics > 0)
    return RankConfidenceSet(is_better)


def compute_max_shortfall(
    scores: ArrayLike,
    system_index: int,
    *,
    bounds: Interval | None = None,
    clusters: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    alpha: float = 0.05,
) -> float | None:
    """Return an upper confidence bound on how far one system's mean is below the best system's.

    The bound holds for all systems together, so `system_index` may be chosen from the same scores. Only the
    comparison with the truly best system can make a bound wrong, so `alpha` is divided by the number of
    systems, not of pairs. Returns None if the items cannot estimate it.

    Args:
        scores: Systems x items, all finite.
        system_index: The row of the system.
        bounds: The range of possible scores, if known.
        clusters: One label per item. Items with the same label are not independent.
        weights: Inverse inclusion probabilities, if the items are a sample.
        alpha: The probability that the bound is too low.
    """
    matrix = _validate_score_matrix(scores)
    confidence = max(1 - 2 * alpha / len(matrix), 0.5)
    shortfall = 0.0
    for other_scores in np.delete(matrix, system_index, axis=0):
        result = run_paired_test(
            matrix[system_index],
            other_scores,
            bounds=bounds,
            clusters=clusters,
            weights=weights,
            confidence=confidence,
        )
        if result.ci is None:
            return None
        shortfall = max(shortfall, result.ci[1])
    return shortfall


def find_pareto_frontier(scores: FloatArray, costs: FloatArray) -> NDArray[np.bool_]:
    """Return which systems have a cost (not NaN) and are not dominated on `scores` and `costs`."""
    is_equal_score = np.isclose(scores[:, None], scores, rtol=ROUNDING_TOLERANCE, atol=0)
    is_equal_cost = np.isclose(costs[:, None], costs, rtol=ROUNDING_TOLERANCE, atol=0)
    is_no_worse = (is_equal_score | (scores[:, None] > scores)) & (is_equal_cost | (costs[:, None] < costs))
    dominates = is_no_worse & ~(is_equal_score & is_equal_cost)
    return np.asarray(~dominates.any(axis=0) & ~np.isnan(costs))


def _validate_score_matrix(scores: ArrayLike) -> FloatArray:
    matrix = np.asarray(scores, dtype=np.float64)
    if matrix.ndim != 2 or len(matrix) < 2:
        raise ValueError(f"scores must be a matrix of 2 or more systems x items, got shape {matrix.shape}")
    validation.validate_scores("scores", matrix.ravel())
    return matrix


def _resample_sums(totals: FloatArray) -> FloatArray:
    """Return systems x resamples: the row sums of `totals`, with a random sign for each column."""
    informative = totals[:, totals.any(axis=0)]
    unit_count = informative.shape[1]
    scale = float(np.abs(informative).max(initial=0)) or 1.0
    values = (informative / scale).astype(np.float32)
    rng = np.random.default_rng(RESAMPLE_SEED)
    sums = np.zeros((len(totals), RESAMPLE_COUNT))
    batch_size = MAX_SIGNS_PER_BATCH // RESAMPLE_COUNT
    for start in range(0, unit_count, batch_size):
        batch = values[:, start : start + batch_size]
        random_bytes = rng.integers(256, size=(batch.shape[1], math.ceil(RESAMPLE_COUNT / 8)), dtype=np.uint8)
        bits = np.unpackbits(random_bytes, axis=1, count=RESAMPLE_COUNT).astype(np.float32)
        sums += 2 * (batch @ bits) - batch.sum(axis=1, keepdims=True)
    return sums * scale
