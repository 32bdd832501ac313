"""Standardizes each run against the runs before it."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from evaldash.stats.cusum.config import CusumConfig
from evaldash.stats.cusum.history import ScoreMatrix
from evaldash.stats.cusum.noise import RunNoiseEstimator
from evaldash.stats.cusum.reference import UNWEIGHTED, WEIGHTED, BoolArray, Float32Array, Reference, Residuals
from evaldash.stats.validation import FloatArray

# Batching saves time. A batch shares one noise estimate, so it must be small beside the history.
_MAX_BATCH_SIZE = 16
_HISTORY_TO_BATCH_RATIO = 8
_MAX_EXCLUDABLE_RUNS = 10  # recent runs that can still be removed from the slope estimate


@dataclass(frozen=True, kw_only=True)
class ScoredBatch:
    """The standardized scores of consecutive runs."""

    runs: range

    # Runs x series.
    is_charted: BoolArray  # the series has scores and has finished its warm-up
    scored_count: FloatArray
    mean: FloatArray
    expected: FloatArray  # NaN unless charted
    standard_error: FloatArray  # of `mean - expected`; NaN unless charted

    # Runs x weightings x series.
    drop: FloatArray  # summed over the items
    variance: FloatArray
    z: FloatArray  # `drop` as a standard normal score

    allowances: FloatArray  # weightings x series

    # For `RunScorer.commit_batch`.
    previous_moments: Float32Array
    noise_statistics: FloatArray


class RunScorer:
    """Holds the running estimates of the items' moments, the run noise and, when detrending, the slope."""

    def __init__(self, matrix: ScoreMatrix, config: CusumConfig) -> None:
        self._matrix = matrix
        self._config = config
        self.reference = Reference.create_empty(len(matrix.layout.order))
        self.noise = RunNoiseEstimator(matrix.layout.series_count)
        # The sums of drop x age and of age squared, each as weightings x series.
        self._slope_sums = np.zeros((2, 2, matrix.layout.series_count))
        self._recent_slope_terms: deque[tuple[int, FloatArray]] = deque(maxlen=_MAX_EXCLUDABLE_RUNS)

    @property
    def batch_size(self) -> int:
        """The number of runs that `score_batch` may take at once."""
        if self._config.detrend:
            return 1
        return min(max(self.noise.run_count // _HISTORY_TO_BATCH_RATIO, 1), _MAX_BATCH_SIZE)

    def score_batch(self, runs: range) -> ScoredBatch:
        """Standardize each of `runs` against the runs before it. Call `commit_batch` next."""
        config = self._config
        unit = self._matrix.unit
        # A single run is never rolled back, so it needs no copy.
        previous_moments = self.reference.moments.copy() if len(runs) > 1 else self.reference.moments
        residuals = Residuals.from_sums(np.array([self._observe_run(run) for run in runs]))
        drop = residuals.drop
        weight = np.maximum(residuals.weight, 1e-6)
        if config.detrend:
            drop, weight = self._remove_trend(runs[0], residuals, weight)

        mean = residuals.score_sum / np.where(residuals.scored_count > 0, residuals.scored_count, np.nan)
        expected: FloatArray = mean + (drop / weight)[:, :WEIGHTED]
        level = np.asarray(np.fmax(np.abs(expected), 0), np.float64)  # 0 for NaN

        item_count = residuals.paired_count
        pair_count = item_count * (item_count - 1)
        if config.kind == "resource":  # the noise of a cost or latency is proportional to its level
            pair_count = pair_count * (level * level)
        max_run_noise = config.compute_max_run_noise(level, unit) * weight
        distribution = self.noise.estimate_distribution(residuals, pair_count, max_run_noise)

        min_shift = config.compute_min_shift(level, unit, item_count / np.maximum(item_count[..., :1], 1))
        half_shift = min_shift / 2 * np.minimum(weight, residuals.constant_item_weight)
        is_charted = self.noise.is_ready & (item_count > 0)
        # A batch shares one allowance per series. A run without scores has no noise to derive it from.
        first_scored_runs = (item_count > 0).argmax(axis=0, keepdims=True)
        (half_shift_z,) = np.take_along_axis(distribution.to_normal_score(half_shift), first_scored_runs, 0)
        standard_error = np.sqrt(distribution.variance) / weight
        return ScoredBatch(
            runs=runs,
            is_charted=is_charted[:, UNWEIGHTED],
            scored_count=residuals.scored_count[:, UNWEIGHTED],
            mean=mean[:, UNWEIGHTED],
            expected=np.where(is_charted, expected, np.nan)[:, UNWEIGHTED],
            standard_error=np.where(is_charted, standard_error, np.nan)[:, UNWEIGHTED],
            drop=drop,
            variance=distribution.variance,
            z=distribution.to_normal_score(drop),
            allowances=config.compute_allowances(half_shift_z),
            previous_moments=previous_moments,
            noise_statistics=self.noise.compute_statistics(
                residuals, pair_count, drop, distribution.variance
            ),
        )

    def commit_batch(self, batch: ScoredBatch, run_count: int, *, defer_noise_update: bool = False) -> None:
        """Keep the first `run_count` runs of `batch` in the estimates, and roll back the rest.

        With `defer_noise_update`, they wait as long as possible before they count as noise.
        """
        committed_runs = batch.runs[:run_count]
        if run_count < len(batch.runs):
            self.reference.moments = batch.previous_moments
            for run in committed_runs:
                self.reference.add_run(*self._matrix.read_run(run))
        for run, statistics in zip(committed_runs, batch.noise_statistics, strict=False):
            self.noise.add_run(run, statistics, use_max_lag=defer_noise_update)

    def exclude_runs(self, series: int, first_run: int) -> None:
        """Keep a level change of `series` at `first_run` out of the estimates of noise and slope."""
        affected_series = [0, series] if series else slice(None)
        self.noise.exclude_runs(affected_series, first_run)
        for run, terms in self._recent_slope_terms:
            if run >= first_run:
                self._slope_sums[..., affected_series] -= terms[..., affected_series]
                terms[..., affected_series] = 0
        np.maximum(self._slope_sums[1], 0, out=self._slope_sums[1])

    def _observe_run(self, run: int) -> FloatArray:
        scores, mask = self._matrix.read_run(run)
        return self.reference.observe_run(
            scores, mask, self._matrix.layout, run=run if self._config.detrend else None
        )

    def _remove_trend(
        self, run: int, residuals: Residuals, weight: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the recursive residual of a regression on time, and its weight; then update the slope.

        See Brown, Durbin and Evans (1975).
        """
        cross_products = self._slope_sums[0]
        age_squares = self._slope_sums[1] + 1e-9
        age = residuals.age
        terms = np.concatenate([residuals.drop, age]) * age / np.maximum(residuals.paired_count, 1)
        shrinkage = np.sqrt(age_squares / (age_squares + terms[1]))
        drop = (residuals.drop - age * cross_products / age_squares) * shrinkage
        self._slope_sums = self._slope_sums + terms
        self._recent_slope_terms.append((run, terms))
        return drop, weight * shrinkage
