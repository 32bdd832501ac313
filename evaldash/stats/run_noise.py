"""A Bayesian estimate, from reference runs, of the noise that all items of a run share and of any trend.

Items are correlated when a slow provider or an updated judge affects all of them at once. A few runs cannot
measure that precisely, so each combination of a correlation and a trend is a model with a posterior weight,
and the history test averages its p-value over the models. Priors were chosen with benchmarks/sensitivity.py.
"""

from functools import lru_cache

import numpy as np
from msgspec import Struct

from evaldash.stats.intervals import ROUNDING_TOLERANCE
from evaldash.stats.validation import FloatArray

# The correlation between two items of one run. Values above 1 allow for underestimated item variances.
CORRELATIONS = np.array([0, *np.geomspace(0.001, 8, 14)])
# Bounded scores often share no noise and rarely share much. Latency and cost nearly always share some.
BOUNDED_PRIOR = np.array([3.0, *np.minimum(1, (CORRELATIONS[1:] / 0.03) ** -0.5)])
UNBOUNDED_PRIOR = np.minimum(1, np.maximum(CORRELATIONS, 0.3) ** -0.5 * 0.3**0.5)
# With fewer runs than this, the prior for bounded scores favors independence, which McNemar's test assumes.
MIN_INFORMATIVE_RUNS = 20
# Prior odds of a linear trend, and of a step at any run, against a constant level.
LINEAR_TREND_ODDS = 1.5
STEP_ODDS = 1.0
TREND_PRIOR_VARIANCE = 16.0  # of a trend's coefficient, in units of its sampling variance


class RunNoisePosterior(Struct, frozen=True, kw_only=True):
    """Models of the candidate's sum over items under the null hypothesis. Arrays have one entry per model."""

    weights: FloatArray  # posterior probabilities
    shifts: FloatArray  # added to the mean of the sum
    variances: FloatArray  # added to the variance of the sum
    item_variance: float  # the variance of the sum that independent item noise causes


def estimate_run_noise(
    scores: FloatArray, presence: FloatArray, *, design_effect: float, is_bounded: bool
) -> RunNoisePosterior:
    """Return the posterior over models of shared noise and trend.

    Args:
        scores: Runs x items with the candidate last. Each item is centered, and is 0 where unscored.
        presence: Runs x items: 1 where scored, otherwise 0.
        design_effect: The factor by which clusters increase the variance of a sum over items.
        is_bounded: Whether scores have a finite range, unlike latency and cost.
    """
    # Item means and variances exclude the candidate, so that its drop is not mistaken for noise.
    reference = scores[:-1]
    reference_presence = presence[:-1]
    counts = reference_presence.sum(axis=0)
    degrees_of_freedom = np.maximum(counts - 1, 1)
    item_means = -scores[-1] / counts
    item_variances = (
        np.einsum("ri,ri->i", reference, reference) - counts * item_means * item_means
    ) / degrees_of_freedom
    item_variances[item_variances <= ROUNDING_TOLERANCE * scores[-1] ** 2] = 0
    item_sds = np.sqrt(item_variances)
    # The fraction of an item's variance that remains in the candidate's residual after centering.
    candidate_fractions = presence[-1] * counts / (counts + 1)
    candidate_variance = float(item_variances @ candidate_fractions)

    independent_variances = reference_presence @ item_variances
    run_indices = np.flatnonzero(independent_variances)
    if not run_indices.size:
        return RunNoisePosterior(
            weights=np.ones(1), shifts=np.zeros(1), variances=np.zeros(1), item_variance=0.0
        )
    independent_variances = independent_variances[run_indices]

    # The likelihood of the reference runs' sums under each correlation, with a constant level.
    bias_corrections = np.sqrt(counts / degrees_of_freedom) * (counts > 1)
    run_sums = (reference @ bias_corrections - reference_presence @ (item_means * bias_corrections))[
        run_indices
    ]
    loadings = (reference_presence @ item_sds)[run_indices]
    covariance_sums = loadings * loadings - independent_variances
    sum_variances = design_effect * independent_variances + CORRELATIONS[:, None] * covariance_sums
    likelihood_scale = 0.5 * (1 - 1 / run_indices.size)  # centering uses one degree of freedom
    constant_log_likelihoods = -likelihood_scale * (np.log(sum_variances) + run_sums**2 / sum_variances).sum(
        axis=1
    )
    candidate_loading = float(item_sds @ np.sqrt(candidate_fractions))
    shared_variances = CORRELATIONS * max(candidate_loading**2 - candidate_variance, 0)

    # A trend is fitted up to the baseline, so that the candidate is tested only for its change from there.
    # The arrays are trends x runs, or trends x correlations.
    trends, trend_odds = _build_trends(len(reference))
    trend_means = trends @ ((reference_presence * (item_sds / counts)) @ presence.T)
    regressors = trends[:, run_indices] * loadings - trend_means[:, run_indices]
    candidate_regressors = -trends @ (reference_presence @ (item_sds * candidate_fractions / counts))
    precisions = regressors**2 @ (1 / sum_variances.T) * (1 + 1 / TREND_PRIOR_VARIANCE) + 1e-300
    coefficients = regressors @ (run_sums / sum_variances).T / precisions
    trend_log_likelihoods = (
        constant_log_likelihoods + likelihood_scale * coefficients * coefficients * precisions
    )
    trend_log_likelihoods += np.log(trend_odds / np.sqrt(1 + TREND_PRIOR_VARIANCE))[:, None]

    log_likelihoods = np.concatenate([constant_log_likelihoods[None], trend_log_likelihoods])
    prior = BOUNDED_PRIOR if is_bounded else UNBOUNDED_PRIOR
    weights = prior * np.exp(log_likelihoods - log_likelihoods.max())
    if is_bounded:
        weights[:, 0] *= max(MIN_INFORMATIVE_RUNS / run_indices.size, 1)
    return RunNoisePosterior(
        weights=weights.ravel() / weights.sum(),
        shifts=np.append(np.zeros_like(shared_variances), coefficients * candidate_regressors[:, None]),
        variances=np.append(
            shared_variances, shared_variances + (candidate_regressors**2)[:, None] / precisions
        ),
        item_variance=design_effect * candidate_variance,
    )


@lru_cache(maxsize=64)
def _build_trends(run_count: int) -> tuple[FloatArray, FloatArray]:
    """Return trends x runs (a line, then a step at every run, all 0 at the baseline) and their prior odds."""
    line = np.arange(1.0 - run_count, 1)
    steps = np.tri(run_count - 1, run_count)
    step_odds = np.full(run_count - 1, STEP_ODDS / (run_count - 1))
    return np.concatenate([line[None], steps]), np.append(LINEAR_TREND_ODDS, step_odds)
