"""The monitor's configuration, and the allowance `k` and control limit `h` that it gives each CUSUM."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Literal

import numpy as np

from evaldash.stats.cusum.reference import UNWEIGHTED, WEIGHTED
from evaldash.stats.cusum.run_length import solve_control_limit
from evaldash.stats.validation import FloatArray

type MetricKind = Literal["rate", "resource", "other"]

# Allowances, in standard deviations of the run-to-run noise (benchmark: delay).
_DEFAULT_ALLOWANCE = 0.75  # half of a drop of 1.5 standard deviations
_WEIGHTED_ALLOWANCE_FACTOR = 1.4  # low-variance items that fail give a few large scores
_ALLOWANCE_GRID = (0.25, 0.3, 0.35, 0.42, 0.5, 0.6, 0.75, 0.9, 1.05, 1.25, 1.5, 1.9, 2.4, 3.2, 4.2, 5.5, 7)

# Fractions of the false-alarm rate, as (unweighted, weighted) (benchmarks: false, delay).
_SUITE_ONLY_BUDGET = (0.8, 0.2)
_SUITE_BUDGET = (0.7, 0.08)
_BUCKET_BUDGET = (0.16, 0.06)  # for all buckets together
_BUCKET_COUNTS_PER_DOUBLING = 8  # bucket counts are rounded up to this grid, so that few limits are solved

# Absolute for a rate, and relative to the mean for a resource (cost or latency).
_MIN_DEFAULT_SHIFT = {"rate": 0.005, "resource": 0.02, "other": 0.0}
_MAX_RUN_NOISE = {"rate": 0.08, "resource": 0.3, "other": 1e30}
_MIN_ITEM_FRACTION = 0.01  # limits a bucket's minimum shift to ten times the suite's


@dataclass(frozen=True)
class CusumConfig:
    """What the monitor detects, and how often it may raise a false alarm.

    Attributes:
        kind: The metric's kind, which sets the scale of the default shift and of the noise bound.
        arl: The mean number of runs between false alarms, over all series and weightings together.
        shift: The drop to detect, in the metric's units. By default it follows the measured noise.
        detrend: Whether to remove a linear trend before charting.
    """

    kind: MetricKind = "other"
    arl: float = 365
    shift: float | None = None
    detrend: bool = False

    def compute_min_shift(
        self, level: FloatArray | float, unit: float = 1, item_fraction: FloatArray | float = 1
    ) -> FloatArray | float:
        """Return the smallest drop of interest: `shift` if it is set, or else the minimum for `kind`.

        Args:
            level: The series' absolute mean score, in multiples of `unit`.
            unit: The unit of `level` and of the result.
            item_fraction: The series' fraction of the items. The minimum grows with a bucket's noise.
        """
        if self.shift:
            return self.shift / unit
        suite_shift = _MIN_DEFAULT_SHIFT[self.kind] * self._get_scale(level, unit)
        min_shift: FloatArray | float = suite_shift / np.sqrt(np.maximum(item_fraction, _MIN_ITEM_FRACTION))
        return min_shift

    def compute_max_run_noise(self, level: FloatArray, unit: float) -> FloatArray | float:
        """Return a prior upper bound on the standard deviation of the noise common to a run's items."""
        return _MAX_RUN_NOISE[self.kind] * self._get_scale(level, unit)

    def compute_allowances(self, half_shift_z: FloatArray) -> FloatArray:
        """Return `k` as weightings x series, given half of the minimum shift as a normal score."""
        min_allowance = _ALLOWANCE_GRID[0] if self.shift else _DEFAULT_ALLOWANCE
        unweighted = np.maximum(half_shift_z[UNWEIGHTED], min_allowance)
        weighted = np.maximum(half_shift_z[WEIGHTED], _WEIGHTED_ALLOWANCE_FACTOR * unweighted)
        return np.array([unweighted, weighted])

    def compute_control_limits(self, allowances: FloatArray, bucket_count: int) -> FloatArray:
        """Return `h` for each of `allowances`. A single bucket equals the suite, so its limit is infinite."""
        limits = np.full(allowances.shape, np.inf)
        suite_budget = _SUITE_BUDGET if bucket_count > 1 else _SUITE_ONLY_BUDGET
        for weighting, k in enumerate(allowances):
            limits[weighting, :1] = _interpolate_limits(k[:1], self.arl / suite_budget[weighting])
            if bucket_count > 1:
                bucket_arl = self.arl * _round_up_bucket_count(bucket_count) / _BUCKET_BUDGET[weighting]
                limits[weighting, 1:] = _interpolate_limits(k[1:], bucket_arl)
        return limits

    def _get_scale(self, level: FloatArray | float, unit: float) -> FloatArray | float:
        return level if self.kind == "resource" else 1 / unit


def _round_up_bucket_count(bucket_count: int) -> float:
    grid_index = math.ceil(_BUCKET_COUNTS_PER_DOUBLING * math.log2(bucket_count))
    return 2 ** (grid_index / _BUCKET_COUNTS_PER_DOUBLING)


def _interpolate_limits(allowances: FloatArray, arl: float) -> FloatArray:
    """Interpolate `h` on the allowance grid. The curve is convex, so the result is conservative."""
    start = max(bisect_right(_ALLOWANCE_GRID, allowances.min()) - 1, 0)
    stop = bisect_left(_ALLOWANCE_GRID, allowances.max()) + 1
    knots = _ALLOWANCE_GRID[start:stop]
    return np.asarray(np.interp(allowances, knots, [solve_control_limit(knot, arl) for knot in knots]))
