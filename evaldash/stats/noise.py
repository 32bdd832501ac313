"""The run-to-run noise in the score of an unchanged suite or bucket. Higher scores are better."""

import math
from dataclasses import replace

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from evaldash.stats import validation
from evaldash.stats.intervals import UNBOUNDED, Interval, compute_critical_t
from evaldash.stats.permutation import to_z_score
from evaldash.stats.planning import VarianceComponents, build_default_components, estimate_variance_components
from evaldash.stats.reference import mask_stale_results
lazy from evaldash.stats import special

NOISE_FLOOR_CONFIDENCE = 0.95
# On a bounded scale the assumed variance is a prior worth this many results, so that a few identical
# runs do not give a variance of 0. It adds the following degrees of freedom.
PRIOR_RESULT_COUNT = 2
PRIOR_DEGREES_OF_FREEDOM = 20
MIN_RUN_DEGREES_OF_FREEDOM = 4
MAX_DEGREES_OF_FREEDOM = 1000.0
SHARED_NOISE_ALPHA = 0.02  # shared variance that is not significant at this level counts as item variance


class NoiseEstimate(Struct, frozen=True, kw_only=True):
    """The distribution of one run's score when nothing has changed."""

    mean_score: float  # the expected score
    sd: float
    run_count: int  # the number of runs behind the estimate
    is_measured: bool  # False if no item has two results, so that the variance is assumed
    variances: VarianceComponents
    degrees_of_freedom: float
    step: float  # the loss when one result goes from best to worst; 0 on an unbounded scale
    min_score: float  # the lowest possible score

    @property
    def floor(self) -> float:
        """The noise floor: the 95th percentile of the absolute difference between two unchanged runs."""
        return compute_critical_t(NOISE_FLOOR_CONFIDENCE, self.degrees_of_freedom) * math.sqrt(2) * self.sd

    def compute_lower_quantile(self, probability: float = 0.025) -> float:
        """Return the score that a new unchanged run falls below with at most `probability`."""
        validation.validate_probability("probability", probability)
        margin = (
            -float(special.stdtrit(self.degrees_of_freedom, probability))
            * self.sd
            * math.sqrt(1 + 1 / self.run_count)
        )
        # Rare failures are Poisson distributed, so their tail needs a Cornish-Fisher correction.
        skew_correction = max(to_z_score(probability) ** 2 - 1, 0) / 6 * self.step
        return max(self.mean_score - margin - skew_correction, self.min_score)


def estimate_noise(
    results: ArrayLike,
    *,
    bounds: Interval | None = None,
    weights: ArrayLike | None = None,
    repeats: float = 1,
    within: float | None = None,
) -> NoiseEstimate | None:
    """Estimate the noise of a rerun of the last run's items.

    Args:
        results: One run's scores, or runs x items with the oldest run first. NaN is unscored.
        bounds: The range of possible scores, if known.
        weights: Inverse inclusion probabilities, if the items are a sample.
        repeats: The number of attempts behind each score.
        within: The variance between those attempts, if known.

    Returns:
        None if the last run has no scores, or if no variance can be measured or assumed.
    """
    scores = np.atleast_2d(np.asarray(results, dtype=np.float64))
    item_indices = np.flatnonzero(~np.isnan(scores[-1]))
    if not item_indices.size:
        return None
    item_weights = validation.normalize_weights(weights, scores.shape[1])[item_indices]
    effective_size = float(item_weights.sum() ** 2 / (item_weights @ item_weights))
    scores = mask_stale_results(scores)
    mean_score = float(np.average(np.nanmean(scores[:, item_indices], axis=0), weights=item_weights))
    min_score, max_score = bounds or UNBOUNDED
    is_bounded = math.isfinite(max_score - min_score)
    step = (max_score - min_score) / effective_size if is_bounded else 0.0

    prior = build_default_components(scores[-1, item_indices], bounds)
    variances = estimate_variance_components(scores, repeats=repeats, within_variance=within)
    if variances is None:
        if not prior.repeats:
            return None
        return NoiseEstimate(
            mean_score=mean_score,
            sd=prior.compute_run_sd(effective_size, repeats),
            run_count=1,
            is_measured=False,
            variances=prior,
            degrees_of_freedom=MAX_DEGREES_OF_FREEDOM,
            step=step,
            min_score=min_score,
        )

    is_scored = ~np.isnan(scores)
    run_count = int(is_scored.any(axis=1).sum())
    item_df = float(is_scored.sum() - is_scored.any(axis=0).sum()) or item_indices.size * (repeats - 1)
    if is_bounded:
        data_weight = item_df / (item_df + PRIOR_RESULT_COUNT)
        repeat_variance = data_weight * variances.repeats + (1 - data_weight) * prior.repeats
        variances = replace(variances, repeats=repeat_variance)
        item_df += PRIOR_DEGREES_OF_FREEDOM
    item_variance = variances.compute_item_mean_variance(repeats) / effective_size
    shared_variance = variances.runs or 0.0

    # Insignificant shared variance stays in the total, but as a component that more items would reduce.
    # Latency and cost are excluded, because their runs nearly always share noise.
    if is_bounded and 0 < shared_variance < item_variance * (_compute_critical_ratio(run_count - 1) - 1):
        scale = 1 + shared_variance / item_variance
        variances = replace(
            variances, repeats=scale * variances.repeats, item_runs=scale * variances.item_runs, runs=0.0
        )
    return NoiseEstimate(
        mean_score=mean_score,
        sd=variances.compute_run_sd(effective_size, repeats),
        run_count=run_count,
        is_measured=True,
        variances=variances,
        degrees_of_freedom=_combine_degrees_of_freedom(
            item_variance, item_df, shared_variance, run_count - 1
        ),
        step=step / repeats,
        min_score=min_score,
    )


def _combine_degrees_of_freedom(
    item_variance: float, item_df: float, shared_variance: float, run_df: int
) -> float:
    """Return Satterthwaite's degrees of freedom for the sum of the two variance components."""
    denominator = item_variance**2 / item_df + shared_variance**2 / max(run_df, MIN_RUN_DEGREES_OF_FREEDOM)
    if not denominator:
        return MAX_DEGREES_OF_FREEDOM
    return min(round(float((item_variance + shared_variance) ** 2 / denominator), 1), MAX_DEGREES_OF_FREEDOM)


def _compute_critical_ratio(degrees_of_freedom: int) -> float:
    """Return the critical variance ratio at `SHARED_NOISE_ALPHA` (Wilson and Hilferty 1931)."""
    variance = 2 / (9 * max(degrees_of_freedom, 1))
    return (1 - variance + to_z_score(1 - SHARED_NOISE_ALPHA) * math.sqrt(variance)) ** 3
