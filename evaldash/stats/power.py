"""The power and minimum detectable drop of the paired test."""

import math

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from evaldash.stats import validation
from evaldash.stats.bisection import find_threshold
from evaldash.stats.intervals import Interval, compute_moments
from evaldash.stats.paired import compute_differences
from evaldash.stats.permutation import compute_min_sign_flip_p_value, to_z_score
lazy from evaldash.stats import special

TARGET_POWER = 0.8  # the power at which a drop counts as detectable
MAX_DROP_IN_SDS = 100  # the end of the search for a detectable drop on an unbounded scale
SEARCH_ITERATIONS = 30


class Sensitivity(Struct, frozen=True):
    """The minimum detectable drop at 80% power, and the power for a requested drop. None if unknown."""

    detectable_drop: float | None
    power: float | None


def compute_step_power(
    drop: float,
    item_count: float,
    variance: float,
    step: float,
    critical_value: float,
    reference_runs: float = 1,
) -> float:
    """Return the power to detect a drop that consists of some items losing `step` each.

    Such a drop adds variance, so that even a suite with no flips cannot detect an arbitrarily small one.

    Args:
        drop: The true loss in the mean score.
        item_count: The effective number of items.
        variance: The variance of one item's difference under the null hypothesis.
        step: The loss of one affected item.
        critical_value: The test's one-sided critical value, in standard errors.
        reference_runs: The number of runs that the candidate is compared with.
    """
    estimated_variance = variance + drop * step / reference_runs  # what the test will use
    true_variance = variance + drop * max(step - drop, 0)
    margin = drop * math.sqrt(item_count) - critical_value * math.sqrt(estimated_variance)
    if not true_variance:
        return float(margin > 0)
    return float(special.ndtr(margin / math.sqrt(true_variance)))


def estimate_paired_sensitivity(
    baseline: ArrayLike,
    candidate: ArrayLike,
    *,
    bounds: Interval | None = None,
    clusters: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    alpha: float = 0.05,
    drop: float,
) -> Sensitivity:
    """Return the sensitivity of `run_paired_test` on these items, given the noise between the two runs.

    Args:
        baseline: One finite score per item. Higher is better.
        candidate: The scores of the same items, in the same order.
        bounds: The range of possible scores, if known.
        clusters: One label per item. Items with the same label are not independent.
        weights: Inverse inclusion probabilities, if the items are a sample.
        alpha: The one-sided significance level.
        drop: The loss for which to compute the power.
    """
    validation.validate_probability("alpha", alpha)
    validation.validate_non_negative("drop", drop)
    differences, is_pass_fail = compute_differences(baseline, candidate, bounds)
    item_count = differences.size
    moments = compute_moments(
        differences,
        validation.normalize_weights(weights, item_count),
        validation.encode_clusters(clusters, item_count),
    )
    max_drop = float(np.mean(np.asarray(baseline))) - bounds[0] if bounds else math.inf

    step = bounds[1] - bounds[0] if bounds else math.inf
    critical_value = -to_z_score(alpha)
    if moments.variance and not is_pass_fail:
        # The more items are unchanged, the more a drop resembles a few items losing a typical step.
        magnitudes = np.abs(differences[differences != 0])
        unchanged_fraction = 1 - magnitudes.size / item_count
        step = unchanged_fraction * float((magnitudes * magnitudes).sum() / magnitudes.sum())
        critical_t = -float(special.stdtrit(moments.degrees_of_freedom, alpha))
        critical_value = unchanged_fraction * critical_value + (1 - unchanged_fraction) * critical_t
    can_reject = moments.unit_count >= 2 and compute_min_sign_flip_p_value(moments.unit_count) <= alpha
    if not can_reject or max_drop <= 0 or math.isinf(step):
        return Sensitivity(None, None)

    def compute_power(true_drop: float) -> float:
        return compute_step_power(true_drop, moments.effective_size, moments.variance, step, critical_value)

    def is_detectable(true_drop: float) -> bool:
        return compute_power(true_drop) >= TARGET_POWER

    search_end = min(max_drop, MAX_DROP_IN_SDS * (step + math.sqrt(moments.variance)))
    detectable_drop = None
    if is_detectable(search_end):
        detectable_drop = find_threshold(is_detectable, 0, search_end, SEARCH_ITERATIONS)
    return Sensitivity(detectable_drop, compute_power(min(drop, max_drop)))
