"""Variance components of a suite's score, and the power and sample size of a planned comparison."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from evaldash.stats import validation
from evaldash.stats.bisection import find_threshold
from evaldash.stats.intervals import UNBOUNDED, Interval
from evaldash.stats.power import TARGET_POWER, compute_step_power
from evaldash.stats.reference import center_scores
from evaldash.stats.validation import FloatArray
lazy from evaldash.stats import special

# Without repeats or history, this fraction of the variance between results is assumed to be noise.
ASSUMED_NOISE_FRACTION = 0.4
# The history-aware test combines two statistics, so it has about the power of one at this fraction of alpha.
# tests/stats/test_planning.py compares the planned power with a simulation.
_HISTORY_ALPHA_FRACTION = 0.5

# Search bounds. A drop that needs more is reported as undetectable.
_MAX_ITEMS = 10_000_000
_MAX_REPEATS = 1000
_MAX_DROP_FACTOR = 100  # times the score's range plus its standard deviation


@dataclass(frozen=True)
class VarianceComponents:
    """The variance components of one result. The field names appear in the JSON output of `plan`.

    Attributes:
        items: Between the items' true means. Pairing removes it.
        repeats: Between repeats of one item in a run. More items or more repeats reduce its effect.
        item_runs: The item-by-run interaction. Only more items reduce its effect.
        runs: Common to all items of a run, so no sample size reduces its effect. None if not estimable.
    """

    items: float
    repeats: float
    item_runs: float
    runs: float | None

    def compute_item_mean_variance(self, repeats: float) -> float:
        """Return the run-to-run variance of one item's mean over `repeats`, without the run component."""
        return self.repeats / repeats + self.item_runs

    def compute_run_sd(self, items: float, repeats: float) -> float:
        """Return the run-to-run standard deviation of the mean of `items` items with `repeats` each."""
        return math.sqrt(self.compute_item_mean_variance(repeats) / items + (self.runs or 0))


def estimate_variance_components(
    results: ArrayLike, *, repeats: float = 1, within_variance: float | None = None
) -> VarianceComponents | None:
    """Estimate the variance components by the method of moments, or return None if no item has two results.

    Negative estimates are truncated at zero.

    Args:
        results: Runs x items of item means, with NaN for a missing score.
        repeats: The number of repeats behind each mean.
        within_variance: The variance between those repeats, if it is known.
    """
    validation.validate_positive("repeats", repeats)
    matrix = np.asarray(results, dtype=np.float64)
    if matrix.ndim != 2:
        raise ValueError(f"results must be runs x items, got shape {matrix.shape}")
    residuals, mask, counts = center_scores(matrix)
    mask *= counts > 1
    run_sizes = mask.sum(axis=1)
    run_df = int(np.count_nonzero(run_sizes)) - 1
    total_df = float(mask.sum() - (counts > 1).sum())

    run_variance = None
    if total_df:
        total_squares = float(np.vdot(residuals, residuals))
        residual_variance = total_squares / total_df
        if total_df > run_df:
            run_squares = float((residuals.sum(axis=1) ** 2 / np.maximum(run_sizes, 1)).sum())
            expected_run_squares = run_df * (total_squares - run_squares) / (total_df - run_df)
            run_variance = max(run_squares - expected_run_squares, 0) / total_df
            residual_variance = max(residual_variance - run_variance, 0)
    elif within_variance is not None:
        residual_variance = within_variance / repeats
    else:
        return None

    repeat_variance = residual_variance * repeats
    if within_variance is not None and within_variance < repeat_variance:
        repeat_variance = within_variance

    is_scored = counts > 0
    item_means = np.nansum(matrix, axis=0)[is_scored] / counts[is_scored]
    item_variance = 0.0
    if item_means.size > 1:
        item_variance = float(item_means.var(ddof=1) - residual_variance * np.mean(1 / counts[is_scored]))
    return VarianceComponents(
        items=max(item_variance, 0.0),
        repeats=repeat_variance,
        item_runs=max(residual_variance - repeat_variance / repeats, 0.0),
        runs=run_variance,
    )


def build_default_components(scores: FloatArray, bounds: Interval | None) -> VarianceComponents:
    """Return default variance components for a suite with one result for each item.

    Args:
        scores: The items' scores.
        bounds: The range of the metric, if it has one.
    """
    low, high = bounds or UNBOUNDED
    if math.isfinite(high - low):
        # Half a pseudo-observation at each bound keeps the variance positive when every item passes.
        weights = np.append(np.ones(scores.size), [0.5, 0.5])
        total = float(np.cov(np.append(scores, [low, high]), aweights=weights, ddof=0))
    else:
        total = float(scores.var(ddof=1)) if scores.size > 1 else 0.0
    return VarianceComponents(
        items=(1 - ASSUMED_NOISE_FRACTION) * total,
        repeats=ASSUMED_NOISE_FRACTION * total,
        item_runs=0.0,
        runs=None,
    )


@dataclass(frozen=True)
class ComparisonDesign:
    """A planned one-sided comparison of a candidate with the mean of its reference runs.

    Attributes:
        variances: The suite's variance components.
        items: The number of items.
        repeats: The number of repeats of each item.
        reference_runs: The number of reference runs; 1 gives the paired test.
        score_range: The width of the score's range, or 0 if it is unbounded.
        alpha: The significance level.
        max_drop: The largest possible drop.
    """

    variances: VarianceComponents
    items: int
    repeats: float = 1
    reference_runs: float = 1
    score_range: float = 0.0
    alpha: float = 0.05
    max_drop: float = math.inf

    def compute_power(self, drop: float) -> float:
        """Return the probability of detecting `drop`, spread over all items."""
        # Even if every item drops, the mid-p value is at least (reference_runs + 1) ** -items / 2.
        if self.items * math.log(self.reference_runs + 1) < -math.log(2 * self.alpha):
            return 0.0
        run_sd = self.variances.compute_run_sd(self.items, self.repeats)
        variance = self.items * run_sd**2 * (1 + 1 / self.reference_runs)
        alpha = self.alpha if self.reference_runs == 1 else self.alpha * _HISTORY_ALPHA_FRACTION
        critical_z = -float(special.ndtri(alpha))
        step = self.score_range / self.repeats
        return compute_step_power(
            drop, self.items, variance, step, critical_z, reference_runs=self.reference_runs
        )

    def find_min_detectable_drop(self, power: float = TARGET_POWER) -> float | None:
        """Return the minimum drop that is detected with probability `power`, or None if there is none."""
        run_sd = self.variances.compute_run_sd(self.items, self.repeats)
        max_drop = min(self.max_drop, _MAX_DROP_FACTOR * (self.score_range + run_sd))
        if max_drop <= 0 or self.compute_power(max_drop) < power:
            return None
        return find_threshold(lambda drop: self.compute_power(drop) >= power, 0, max_drop, iterations=32)

    def find_required_items(self, drop: float, power: float = TARGET_POWER) -> int | None:
        """Return the fewest items that detect `drop` with probability `power`, or None if none suffice."""
        return self._find_min_count(lambda count: replace(self, items=count), _MAX_ITEMS, drop, power)

    def find_required_repeats(self, drop: float, power: float = TARGET_POWER) -> int | None:
        """Return the fewest repeats that detect `drop` with probability `power`, or None if none suffice."""
        return self._find_min_count(lambda count: replace(self, repeats=count), _MAX_REPEATS, drop, power)

    def _find_min_count(
        self, build_design: Callable[[int], ComparisonDesign], max_count: int, drop: float, power: float
    ) -> int | None:
        validation.validate_positive("drop", drop)
        validation.validate_probability("power", power)

        def is_sufficient(count: float) -> bool:
            return build_design(math.ceil(count)).compute_power(drop) >= power

        if drop > self.max_drop or not is_sufficient(max_count):
            return None
        return math.ceil(find_threshold(is_sufficient, 0, max_count))
