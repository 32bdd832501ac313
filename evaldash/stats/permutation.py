"""Tail probabilities of a sum in which each item contributes one of its values, drawn at random."""

import math

import numpy as np

from evaldash.stats.validation import FloatArray
lazy from evaldash.stats import special

MIN_P_VALUE = 1e-300  # p-values are clamped to this, so that none is reported as 0
MAX_ENUMERATED_DIFFERENCES = 12  # up to this count, every pattern of signs is enumerated
TIE_TOLERANCE = 1e-9  # sums closer than this, relative to their scale, are equal

# A sum of more values than this needs only a skewness correction while |skewness * z^3| is below the limit.
MIN_CORNISH_FISHER_VALUES = 20_000
MAX_CORNISH_FISHER_TERM = 1.0

# The saddlepoint formula divides 0 by 0 at the mean, so it is not used below these magnitudes of z and r.
MIN_SADDLEPOINT_Z = 0.05
MIN_SADDLEPOINT_ROOT = 0.5
MAX_NEWTON_ITERATIONS = 60
NEWTON_TOLERANCE = 1e-4  # on the squared error of the tilted mean, relative to the tilted variance

# Below this log probability the normal quantile is -sqrt(-2 log p), plus an offset that keeps it continuous.
MIN_LOG_PROBABILITY = -600
ASYMPTOTIC_Z_OFFSET = 0.128


def to_p_value(z_score: float) -> float:
    """Return the normal probability below `z_score`, clamped to `MIN_P_VALUE`."""
    return max(float(special.ndtr(z_score)), MIN_P_VALUE)


def to_z_score(p_value: float) -> float:
    """Return the normal quantile of `p_value`, which is finite even for 0 and 1."""
    return float(special.ndtri(min(max(p_value, MIN_P_VALUE), 1 - 1e-16)))


def compute_sign_flip_p_value(differences: FloatArray, *, mid_p: bool = True) -> float:
    """Return the probability of a sum this low if each difference is equally likely to have either sign.

    Args:
        differences: Independent differences, one per item or cluster. If all are 0, the result is 1.
        mid_p: Whether to count only half the probability of the observed sum.
    """
    magnitudes = np.abs(differences[differences != 0])
    if not magnitudes.size:
        return 1.0
    total = float(differences.sum())

    if magnitudes.size > MAX_ENUMERATED_DIFFERENCES:
        if not mid_p:  # continuity correction: half a step of the lattice of possible sums
            total += float(magnitudes.min())
        values = np.stack([magnitudes, -magnitudes])
        z_score = compute_tail_z_score(values, np.full(values.shape, 0.5), total)
        return max(to_p_value(z_score), compute_min_sign_flip_p_value(magnitudes.size, mid_p=mid_p))

    sums = np.zeros(1)
    for magnitude in magnitudes:
        sums = np.concatenate([sums - magnitude, sums + magnitude])
    tolerance = TIE_TOLERANCE * float(magnitudes.max())
    tail_count = float(np.count_nonzero(sums <= total + tolerance))
    if mid_p:
        tail_count = (tail_count + int(np.count_nonzero(sums < total - tolerance))) / 2
    return tail_count / sums.size


def compute_min_sign_flip_p_value(difference_count: int, *, mid_p: bool = True) -> float:
    """Return the smallest p-value that a sign-flip test of `difference_count` differences can give."""
    exponent = difference_count + 1 if mid_p else difference_count
    return max(0.5**exponent, MIN_P_VALUE)


def compute_tail_z_score(values: FloatArray, probabilities: FloatArray, total: float) -> float:
    """Return the normal quantile of the mid-p probability that a random sum is as low as `total`.

    The saddlepoint approximation (Barndorff-Nielsen's r*) stays accurate far into the tail of a skewed sum.

    Args:
        values: Outcomes x items. Each column has mean 0, and an impossible outcome has the value 0.
        probabilities: The probability of each entry of `values`. Each column sums to 1.
        total: The observed sum, of one outcome per item.
    """
    if total > 0:
        return -compute_tail_z_score(-values, probabilities, -total)
    weighted_squares = probabilities * values * values
    sd = math.sqrt(weighted_squares.sum())
    z_score = total / sd
    skewness = float(np.vdot(weighted_squares, values)) / sd**3
    median_offset = min(max(skewness / 6, -0.5), 0.5)
    if z_score > -MIN_SADDLEPOINT_Z:
        return z_score + median_offset
    if values.size > MIN_CORNISH_FISHER_VALUES and abs(skewness * z_score**3) < MAX_CORNISH_FISHER_TERM:
        return z_score - skewness * (z_score * z_score - 1) / 6

    minimums = values.min(axis=0)
    excess = (values - minimums) / sd  # non-negative, so that exp(-tilt * excess) cannot overflow
    target = (total - float(minimums.sum())) / sd
    if target <= TIE_TOLERANCE:  # every item is at its minimum, which has an exact probability
        log_probability = float(np.log((probabilities * (excess <= TIE_TOLERANCE)).sum(axis=0)).sum())
        return _convert_log_probability(log_probability - math.log(2))

    # For a left-skewed sum, start from the tilt that is exact for a Poisson distribution.
    initial_tilt = -math.log1p(z_score * skewness) / skewness if skewness < -0.01 else -z_score
    log_bound, standardized_tilt = _solve_saddlepoint(excess, probabilities, target, initial_tilt)
    root = math.sqrt(max(-2 * log_bound, 1e-12))
    if root < MIN_SADDLEPOINT_ROOT:
        return -root + median_offset
    # The approximation fails near the lowest possible sum, where Chernoff's bound still holds.
    return min(-root - math.log(standardized_tilt / root) / root, _convert_log_probability(log_bound))


def _solve_saddlepoint(
    excess: FloatArray, probabilities: FloatArray, target: float, tilt: float
) -> tuple[float, float]:
    """Find the exponential tilt under which the sum has mean `target`, by safeguarded Newton iteration.

    Returns:
        The logarithm of Chernoff's bound, and the tilt multiplied by the SD of the tilted sum.
    """
    min_tilt, max_tilt = 0.0, math.inf
    for _ in range(MAX_NEWTON_ITERATIONS):
        tilted = probabilities * np.exp(-tilt * excess)
        normalizers = tilted.sum(axis=0)
        tilted *= excess
        means = tilted.sum(axis=0) / normalizers
        second_moments = (tilted * excess).sum(axis=0) / normalizers
        variance = max(float((second_moments - means * means).sum()), 1e-300)
        error = float(means.sum()) - target
        if error * error < NEWTON_TOLERANCE * variance:
            break
        if error > 0:
            min_tilt = tilt
        else:
            max_tilt = tilt
        newton_tilt = tilt + error / variance
        if min_tilt < newton_tilt < min(max_tilt, 4 * tilt):
            tilt = newton_tilt
        else:
            tilt = min((min_tilt + max_tilt) / 2, 4 * tilt)
    # The last Newton step is applied analytically, which saves a pass over the values.
    log_bound = float(np.log(normalizers).sum()) + tilt * target - error * error / (2 * variance)
    return log_bound, max(tilt + error / variance, 1e-6) * math.sqrt(variance)


def _convert_log_probability(log_probability: float) -> float:
    """Return the normal quantile of exp(`log_probability`), even where that probability underflows."""
    if log_probability > MIN_LOG_PROBABILITY:
        return to_z_score(math.exp(log_probability))
    return ASYMPTOTIC_Z_OFFSET - math.sqrt(-2 * log_probability)
