"""Confidence intervals for a pass rate, a paired difference of pass rates, and a mean."""

import math

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from evaldash.stats import validation
from evaldash.stats.bisection import find_threshold
from evaldash.stats.permutation import to_z_score
from evaldash.stats.validation import FloatArray
lazy from evaldash.stats import special

type Interval = tuple[float, float]
type ClusterCodes = NDArray[np.intp] | None  # each item's cluster index; None if items are independent

UNBOUNDED: Interval = (-math.inf, math.inf)
ROUNDING_TOLERANCE = 1e-12  # relative differences below this come from the order in which repeats were summed

# Scores are discrete, like ratings and means of repeats, if one value holds 1 / this of the items.
DISCRETE_MODE_DIVISOR = 5
# Continuous scores near a bound are assumed to be at least as skewed as this multiple of
# variance / distance to the bound. Chosen with benchmarks/interval_coverage.py.
CONTINUOUS_SKEW_FACTOR = 3


class Estimate(Struct, frozen=True):
    """A mean over `n` items. `ci` and `se` are None where the items cannot estimate them."""

    mean: float
    ci: Interval | None
    se: float | None
    n: int
    method: str


class SampleMoments(Struct, frozen=True, kw_only=True):
    """The statistics of a sample that intervals and power calculations need."""

    mean: float
    variance: float  # of one item
    variance_slope: float  # third central moment / variance: the change in variance per unit of mean
    unit_count: int  # independent units: items, or clusters
    effective_size: float  # the number of independent, equally weighted items with the same precision
    degrees_of_freedom: float

    @property
    def se(self) -> float | None:
        """The standard error of the mean, or None for a constant sample or a single unit."""
        if not self.variance or self.unit_count < 2:
            return None
        return math.sqrt(self.variance / self.effective_size)


def compute_critical_z(confidence: float) -> float:
    """Return the normal critical value of a two-sided interval at `confidence`."""
    validation.validate_probability("confidence", confidence)
    return to_z_score((1 + confidence) / 2)


def compute_critical_t(confidence: float, degrees_of_freedom: float) -> float:
    """Return Student's critical value of a two-sided interval at `confidence`."""
    return float(special.stdtrit(degrees_of_freedom, (1 + confidence) / 2))


def compute_wilson_interval(k: float, n: float, confidence: float = 0.95) -> Interval:
    """Return Wilson's (1927) score interval for a pass rate.

    Args:
        k: The number of passes. It may be fractional, for an effective sample size.
        n: The number of items.
        confidence: The two-sided confidence level.
    """
    validation.validate_positive("n", n)
    if not 0 <= k <= n:
        raise ValueError(f"k must lie between 0 and n = {n}, got {k!r}")
    z = compute_critical_z(confidence)
    center = (k + z * z / 2) / (n + z * z)
    half_width = z * math.sqrt(k * (n - k) / n + z * z / 4) / (n + z * z)
    lower = 0.0 if k == 0 else center - half_width
    upper = 1.0 if k == n else center + half_width
    return lower, upper


def compute_tango_interval(broken: int, fixed: int, n: int, confidence: float = 0.95) -> Interval:
    """Return Tango's (1998) score interval for the change in pass rate, `(fixed - broken) / n`.

    Args:
        broken: The number of items that passed only in the baseline.
        fixed: The number of items that passed only in the candidate.
        n: The number of paired items.
        confidence: The two-sided confidence level.
    """
    validation.validate_positive("n", n)
    if min(broken, fixed) < 0 or broken + fixed > n:
        raise ValueError(f"broken and fixed must be counts within n = {n}, got {broken!r} and {fixed!r}")
    z = compute_critical_z(confidence)

    def is_rejected(delta: float) -> bool:
        linear_term = (2 * n - fixed + broken) * delta - fixed - broken
        discriminant = max(linear_term * linear_term + 8 * n * broken * delta * (1 - delta), 0)
        break_rate = (math.sqrt(discriminant) - linear_term) / (4 * n)  # maximum likelihood, given `delta`
        return (fixed - broken - n * delta) ** 2 > z * z * n * (2 * break_rate + delta * (1 - delta))

    observed_delta = (fixed - broken) / n
    return find_threshold(is_rejected, observed_delta, -1.0), find_threshold(is_rejected, observed_delta, 1.0)


def is_binary(values: FloatArray, bounds: Interval | None) -> bool:
    """Return whether `bounds` has width 1 and all `values` are at one of its ends."""
    if bounds is None or bounds[1] - bounds[0] != 1:
        return False
    return bool(((values == bounds[0]) | (values == bounds[1])).all())


def sum_by_cluster(values: FloatArray, cluster_codes: ClusterCodes) -> FloatArray:
    """Return the sum of `values` in each cluster, or `values` itself if `cluster_codes` is None."""
    if cluster_codes is None:
        return values
    return np.bincount(cluster_codes, values).astype(np.float64)


def compute_moments(values: FloatArray, weights: FloatArray, cluster_codes: ClusterCodes) -> SampleMoments:
    """Return the moments of a sample. Clusters and unequal weights reduce its effective size.

    Args:
        values: One value per item.
        weights: One weight per item, with mean 1.
        cluster_codes: Each item's cluster index, or None.
    """
    item_count = values.size
    mean = float((weights * values).sum()) / item_count
    residuals = values - mean
    if np.abs(residuals).max() <= ROUNDING_TOLERANCE * abs(mean):
        mean = float(values[0])
        residuals = np.zeros(item_count)
    weighted_squares = weights * residuals * residuals
    second_moment = float(weighted_squares.sum()) / item_count
    unit_weights = sum_by_cluster(weights, cluster_codes)
    # Kish's effective number of units, which is below their count if their weights differ.
    kish_size = item_count**2 / float((unit_weights * unit_weights).sum())

    variance = variance_slope = 0.0
    effective_size = kish_size
    if second_moment and unit_weights.size > 1:
        variance = second_moment * item_count / (item_count - 1)
        variance_slope = float((weighted_squares * residuals).sum()) / item_count / second_moment
        # Dividing by 1 - leverage (Bell and McCaffrey 2002) corrects for a large cluster's pull on the mean.
        unit_residuals = sum_by_cluster(weights * residuals, cluster_codes)
        leverages = unit_weights / item_count
        variance_of_mean = float((unit_residuals * unit_residuals / (1 - leverages)).sum()) / item_count**2
        effective_size = variance / max(variance_of_mean, variance / item_count)
    return SampleMoments(
        mean=mean,
        variance=variance,
        variance_slope=variance_slope,
        unit_count=unit_weights.size,
        effective_size=effective_size,
        degrees_of_freedom=max(kish_size - 1, 1),
    )


def compute_mean_interval(
    values: FloatArray, moments: SampleMoments, bounds: Interval, confidence: float
) -> Interval | None:
    """Return a t interval for the mean, widened for skewness and for rare values that the sample lacks.

    Args:
        values: One value per item.
        moments: The result of `compute_moments` for `values`.
        bounds: The range of possible values.
        confidence: The two-sided confidence level.

    Returns:
        None for a single unit, and for a constant sample on an unbounded scale.
    """
    z = compute_critical_z(confidence)
    lower_bound, upper_bound = bounds
    is_bounded = math.isfinite(upper_bound - lower_bound)
    if moments.unit_count < 2 or not (moments.variance or is_bounded):
        return None
    t = compute_critical_t(confidence, moments.degrees_of_freedom)
    scale = t * t / moments.effective_size
    # Wilson's upper limit on the frequency of a value that the sample does not contain.
    unobserved_fraction = z * z / (moments.effective_size + z * z)
    is_discrete = is_bounded and _is_discrete(values, moments)
    skew_factor = 1 if is_discrete else CONTINUOUS_SKEW_FACTOR

    def compute_margin(variance_slope: float, bound_distance: float, opposite_distance: float) -> float:
        """Return the margin on one side, given the distances from the mean to both bounds."""
        if bound_distance <= 0:
            return 0.0
        # Values near the opposite bound must be skewed away from it, even if the sample is not.
        min_slope = 0.0
        if 0 < opposite_distance < bound_distance:
            asymmetry = 1 - opposite_distance / bound_distance
            min_slope = skew_factor * moments.variance / opposite_distance * asymmetry
        # As in a score interval, the variance is evaluated at the limit instead of at the estimate.
        offset = scale * min(max(variance_slope, min_slope), bound_distance) / 2
        margin = offset + math.sqrt(offset * offset + scale * moments.variance)
        if is_discrete:
            margin = max(margin, unobserved_fraction * bound_distance)
        return min(margin, bound_distance)

    lower_distance = moments.mean - lower_bound
    upper_distance = upper_bound - moments.mean
    return (
        moments.mean - compute_margin(-moments.variance_slope, lower_distance, upper_distance),
        moments.mean + compute_margin(moments.variance_slope, upper_distance, lower_distance),
    )


def _is_discrete(values: FloatArray, moments: SampleMoments) -> bool:
    """Return whether a fifth of the items have the same value."""
    sorted_values = np.sort(values)
    lag = max(values.size // DISCRETE_MODE_DIVISOR, 1)
    return not moments.variance or bool(
        (sorted_values[lag:] - sorted_values[:-lag] <= ROUNDING_TOLERANCE).any()
    )


def format_method_name(base_name: str, weights: FloatArray, cluster_codes: ClusterCodes) -> str:
    """Return `base_name`, followed by "weighted" and "clustered" where they apply."""
    parts = [base_name]
    if (weights != weights[0]).any():
        parts.append("weighted")
    if cluster_codes is not None:
        parts.append("clustered")
    return ", ".join(parts)


def estimate_mean(
    values: ArrayLike,
    *,
    bounds: Interval | None = None,
    clusters: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    confidence: float = 0.95,
) -> Estimate:
    """Return the mean of per-item values, with Wilson's interval for pass/fail and a t interval otherwise.

    Args:
        values: One finite value per item.
        bounds: The range of possible values, if known.
        clusters: One label per item. Items with the same label are not independent.
        weights: Inverse inclusion probabilities, if the items are a sample.
        confidence: The two-sided confidence level.
    """
    scores = validation.validate_scores("values", values)
    item_weights = validation.normalize_weights(weights, scores.size)
    cluster_codes = validation.encode_clusters(clusters, scores.size)
    moments = compute_moments(scores, item_weights, cluster_codes)
    if bounds is not None and is_binary(scores, bounds):
        base_name = "Wilson"
        ci = _compute_rate_interval(moments, bounds[0], confidence, is_clustered=cluster_codes is not None)
    else:
        base_name = "skew-adjusted t"
        ci = compute_mean_interval(scores, moments, bounds or UNBOUNDED, confidence)
    method = format_method_name(base_name, item_weights, cluster_codes)
    return Estimate(mean=moments.mean, ci=ci, se=moments.se, n=scores.size, method=method)


def _compute_rate_interval(
    moments: SampleMoments, fail_score: float, confidence: float, *, is_clustered: bool
) -> Interval | None:
    """Return Wilson's interval on the effective sample size, or None for a single cluster."""
    if is_clustered and moments.unit_count < 2:
        return None
    size = moments.effective_size
    if is_clustered and moments.variance:  # Korn and Graubard's (1998) correction for few clusters
        size *= (
            compute_critical_z(confidence) / compute_critical_t(confidence, moments.degrees_of_freedom)
        ) ** 2
    pass_rate = min(max(moments.mean - fail_score, 0), 1)
    lower, upper = compute_wilson_interval(pass_rate * size, size, confidence)
    return lower + fail_score, upper + fail_score
