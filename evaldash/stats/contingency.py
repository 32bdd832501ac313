"""Inference on tables of counts: kappa's interval, over-represented groups, and trends."""

import math

import numpy as np
from numpy.typing import ArrayLike

from evaldash.stats import validation
from evaldash.stats.intervals import Interval
from evaldash.stats.permutation import MIN_P_VALUE, to_p_value
lazy from evaldash.stats import special

POSTERIOR_DRAW_COUNT = 10_000
POSTERIOR_SEED = 0
JEFFREYS_PRIOR_COUNT = 0.5


def compute_kappa_interval(table: ArrayLike, confidence: float = 0.95) -> Interval:
    """Return the Jeffreys interval for Cohen's kappa, which keeps its width at perfect agreement.

    Args:
        table: The 2 x 2 counts, with agreements on the diagonal.
        confidence: The two-sided level.
    """
    validation.validate_probability("confidence", confidence)
    counts = np.asarray(table, dtype=np.float64)
    if counts.shape != (2, 2) or counts.min() < 0 or not counts.any():
        raise ValueError(f"table must hold 2 x 2 counts that are not all 0, got {counts.tolist()}")
    rng = np.random.default_rng(POSTERIOR_SEED)
    draws = rng.dirichlet(counts.ravel() + JEFFREYS_PRIOR_COUNT, POSTERIOR_DRAW_COUNT)
    # The last row is the observed table, whose kappa the interval must contain.
    a, b, c, d = np.vstack([draws, counts.ravel()]).T
    with np.errstate(invalid="ignore"):
        kappas = 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d))
    lower, upper = np.quantile(kappas[:-1], [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(np.fmin(lower, kappas[-1])), float(np.fmax(upper, kappas[-1]))


def compute_hypergeometric_tails(in_group: ArrayLike, is_selected: ArrayLike) -> tuple[float, float]:
    """Return Fisher's one-sided p-values for a group having too few and too many of the selected items.

    Args:
        in_group: For each item, whether it belongs to the group.
        is_selected: For each item, whether it is selected.
    """
    group_mask = np.asarray(in_group, dtype=bool)
    selected_mask = np.asarray(is_selected, dtype=bool)
    group_size = int(group_mask.sum())
    other_size = group_mask.size - group_size
    selected_count = int(selected_mask.sum())
    observed_count = int((group_mask & selected_mask).sum())
    counts = np.arange(max(0, selected_count - other_size), min(group_size, selected_count) + 1)
    cells = np.stack(
        [counts, group_size - counts, selected_count - counts, other_size - selected_count + counts]
    )
    log_weights = -special.gammaln(cells + 1).sum(axis=0)
    probabilities = np.exp(log_weights - log_weights.max())
    probabilities /= probabilities.sum()
    lower_tail = float(probabilities[counts <= observed_count].sum())
    upper_tail = float(probabilities[counts >= observed_count].sum())
    return min(max(lower_tail, MIN_P_VALUE), 1.0), min(max(upper_tail, MIN_P_VALUE), 1.0)


def run_trend_test(covariate: ArrayLike, values: ArrayLike) -> tuple[float, float] | None:
    """Return the correlation of `values` with the rank of `covariate`, and its two-sided p-value.

    This is Mantel's (1963) trend test with midrank scores. Returns None if either input is constant.
    """
    covariate_values = validation.validate_scores("covariate", covariate)
    responses = validation.validate_scores("values", values, covariate_values.size)
    if not (np.ptp(covariate_values) and np.ptp(responses)):
        return None
    _, codes, counts = np.unique(covariate_values, return_inverse=True, return_counts=True)
    midranks = (counts.cumsum() - (counts - 1) / 2)[codes]
    correlation = float(np.corrcoef(midranks, responses)[0, 1])
    return correlation, min(2 * to_p_value(-abs(correlation) * math.sqrt(responses.size - 1)), 1.0)
