"""Converts a run's summed residuals to a standard normal score, using earlier runs only.

This is the self-starting CUSUM of Hawkins (1987), with three departures:

- The variance has an item component and a run component, which is common to all items of a run.
- The tail allows for scores that change in discrete jumps.
- The run component is updated with a lag, so that a drop is not absorbed as noise before it is detected.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from evaldash.stats.cusum.reference import UNWEIGHTED, BoolArray, Residuals
from evaldash.stats.validation import FloatArray

WARM_UP_RUNS = 2  # residuals required before a run is charted, so a series' fourth run is the first

# Updating the run component (benchmarks: false, shuffled).
_MAX_LAG_RUNS = 8
_RUNS_PER_LAG = 4  # the lag grows by one run for every this many runs observed
_FORGETTING_RATE = 0.005  # per run
_MAX_STANDARDIZED_RESIDUAL = 4  # larger residuals are winsorized
_DISCOUNTED_RUN_COUNT = 6  # the effective length of the history after `discount_history`

# The null distribution (benchmark: false).
_PRIOR_ITEM_CORRELATION = 0.004
_PRIOR_CORRELATION_RUNS = 5  # the prior decays linearly to zero over this many runs
_RUN_JUMP_SIZE = 0.2  # in standard deviations: the run component has heavier tails than a normal
_SKEWNESS_PRIOR_RUNS = 10  # shrinks the run component's skewness towards zero
_SKEWNESS_CORRECTION = 1.5  # winsorizing understates skewness
_RUN_VARIANCE_BOUND_FACTOR = 4  # times the measured run component, where that exceeds the prior bound

_FLOAT32_RELATIVE_ERROR = 1e-6
_EPSILON = 1e-150

# The sufficient statistics, in the order that `compute_statistics` stacks them.
_STATISTIC_COUNT = 5
_RUN_COUNT = 0


@dataclass(frozen=True, kw_only=True)
class NullDistribution:
    """The distribution of a run's summed residuals under no change, as runs x weightings x series."""

    variance: FloatArray
    skew: FloatArray  # the third cumulant divided by the variance
    jump_size: FloatArray  # added to `skew` in both tails
    df: FloatArray  # degrees of freedom of `variance`
    max_variance: FloatArray  # an upper bound that holds however small `df` is

    def to_normal_score(self, drop: FloatArray) -> FloatArray:
        """Return the standard normal score with about the same tail probability as `drop`.

        The exponent of Bennett's (1962) inequality gives a Poisson tail. Wallace's (1959) normal
        approximation to Student's t then allows for the estimated variance.
        """
        sign = np.sign(drop)
        jump_size = np.maximum(sign * self.skew, 0) + self.jump_size
        ratio = np.maximum(jump_size * np.abs(drop) / self.variance, 1e-4)
        bennett_factor = 2 * ((1 + ratio) * np.log1p(ratio) - ratio) / (ratio * ratio)
        squared_drop = bennett_factor * (drop * drop)
        squared_z = (self.df - 0.5) * np.log1p(squared_drop / (self.variance * self.df))
        score: FloatArray = sign * np.sqrt(np.maximum(squared_z, squared_drop / self.max_variance))
        return score


class RunNoiseEstimator:
    """A running estimate of the run component of the noise, for each weighting and series.

    In its methods, `pair_count` is the number of ordered pairs of items in each run, scaled to the unit in
    which their covariance is constant.
    """

    def __init__(self, series_count: int) -> None:
        self._statistics = np.zeros((_STATISTIC_COUNT, 2, series_count))
        self._pending: deque[tuple[int, FloatArray]] = deque()

    @property
    def is_ready(self) -> BoolArray:
        """Whether each series has finished its warm-up. Forgetting makes the run counts fractional."""
        return np.asarray(self._statistics[_RUN_COUNT, UNWEIGHTED] > WARM_UP_RUNS - 0.5)

    @property
    def run_count(self) -> int:
        """The effective number of runs in the suite's estimate."""
        return int(self._statistics[_RUN_COUNT, UNWEIGHTED, 0])

    @property
    def _lag(self) -> int:
        return min(_MAX_LAG_RUNS, self.run_count // _RUNS_PER_LAG)

    def estimate_distribution(
        self, residuals: Residuals, pair_count: FloatArray, max_run_noise: FloatArray
    ) -> NullDistribution:
        """Return the null distribution of `residuals.drop`.

        `max_run_noise` bounds the standard deviation of the run component, unless the runs show more.
        """
        run_count, total_items, total_pairs, cross_products, sum_of_cubes = self._statistics
        item_count = np.maximum(residuals.paired_count, 1)

        item_variance = residuals.variance + ((_FLOAT32_RELATIVE_ERROR * residuals.score_sum) ** 2 + _EPSILON)
        prior_weight = np.maximum(1 - run_count / _PRIOR_CORRELATION_RUNS, 0)
        prior_run_variance = prior_weight * (_PRIOR_ITEM_CORRELATION * (item_count - 1)) * item_variance
        measured_run_variance = cross_products / (total_pairs + _EPSILON) * pair_count
        variance = item_variance + np.maximum(measured_run_variance, prior_run_variance)
        item_fraction = item_variance / variance

        item_skew = residuals.third_cumulant / item_variance
        squared_jump = residuals.fourth_cumulant / item_variance
        item_jump_size = np.minimum(
            squared_jump / (2 * np.sqrt(item_variance)), np.sqrt(squared_jump) - np.abs(item_skew)
        )
        run_scale = np.sqrt(variance) * (1 - item_fraction)
        run_skewness = _SKEWNESS_CORRECTION * np.maximum(sum_of_cubes / (run_count + _SKEWNESS_PRIOR_RUNS), 0)

        # Small earlier runs count for less. The item component is better determined than the run component.
        effective_run_count = np.maximum(np.minimum(run_count, total_items / item_count), 1)
        max_run_variance = np.maximum(
            max_run_noise * max_run_noise, _RUN_VARIANCE_BOUND_FACTOR * (variance - item_variance)
        )
        return NullDistribution(
            variance=variance,
            skew=item_skew * item_fraction + run_skewness * run_scale,
            jump_size=item_jump_size * item_fraction + _RUN_JUMP_SIZE * run_scale,
            df=effective_run_count * (1 + item_fraction),
            max_variance=item_variance + max_run_variance,
        )

    def compute_statistics(
        self, residuals: Residuals, pair_count: FloatArray, drop: FloatArray, variance: FloatArray
    ) -> FloatArray:
        """Return each run's sufficient statistics for `add_run`, given its `drop` and null `variance`."""
        is_ready = self.is_ready
        bound = _MAX_STANDARDIZED_RESIDUAL
        cross_products = (drop * drop - residuals.sum_of_squares) * (pair_count > 0)
        cross_products = np.where(is_ready, np.minimum(cross_products, bound**2 * variance), cross_products)
        standardized = np.minimum(np.maximum(drop / np.sqrt(variance), -bound), bound) * is_ready
        cubes = standardized * standardized * standardized

        statistics = np.empty((len(drop), *self._statistics.shape))
        fields = (residuals.paired_count > 0, residuals.paired_count, pair_count, cross_products, cubes)
        for index, values in enumerate(fields):
            statistics[:, index] = values
        return statistics

    def add_run(self, run: int, statistics: FloatArray, *, use_max_lag: bool = False) -> None:
        """Queue the `statistics` of `run`, and apply those that are older than the lag.

        A short history has little lag, so one run of a real drop would dominate its estimate and hide the
        next. `use_max_lag` prevents that while a drop or a recovery is suspected.
        """
        self._pending.append((run, statistics))
        while len(self._pending) > (_MAX_LAG_RUNS if use_max_lag else self._lag):
            _, oldest = self._pending.popleft()
            self._statistics *= 1 - _FORGETTING_RATE * oldest[_RUN_COUNT]
            self._statistics += oldest

    def exclude_runs(self, series: slice | list[int], first_run: int) -> None:
        """Discard the queued statistics of `series` from `first_run` on, which a level change explains."""
        for run, statistics in self._pending:
            if run >= first_run:
                statistics[..., series] = 0

    def discount_history(self, series: int) -> None:
        """Let the latest runs of `series` dominate. Signals in quick succession mean the noise has grown."""
        run_count = self._statistics[_RUN_COUNT, UNWEIGHTED, series]
        self._statistics[..., series] *= _DISCOUNTED_RUN_COUNT / max(_DISCOUNTED_RUN_COUNT, run_count)
        for _, statistics in self._pending:
            self._statistics[..., series] += statistics[..., series]
            statistics[..., series] = 0
