"""The monitor's access to the score matrix, and its retrospective search for a step that the CUSUM missed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evaldash.stats.change_points import find_last_change_point
from evaldash.stats.cusum.config import CusumConfig
from evaldash.stats.cusum.reference import BucketLayout, Float32Array, Reference

# The search's significance level is this factor divided by the ARL, up to a maximum (benchmark: false).
_SEARCH_ALPHA_FACTOR = 3.0
_MAX_SEARCH_ALPHA = 0.05


class Step(NamedTuple):
    onset: int
    is_drop: bool


class ScoreMatrix:
    """A runs x items matrix, read in the order of `layout` and in multiples of `unit`.

    Attributes:
        unit: A power of two near the scores' magnitude. Dividing by it is exact, and keeps fourth powers
            within the range of float32.
        first_valid_runs: For each item, the first run after its latest edit or restart.
    """

    def __init__(self, matrix: NDArray[np.floating], layout: BucketLayout) -> None:
        self._matrix = matrix
        self.layout = layout
        row_magnitudes = (np.fmax.reduce(np.abs(row), initial=0) for row in matrix)
        magnitude = next(filter(None, row_magnitudes), 1.0)
        self.unit = 2.0 ** round(float(np.log2(magnitude)))
        self.first_valid_runs = np.zeros(matrix.shape[1], np.intp)

    def read_run(self, run: int) -> tuple[Float32Array, Float32Array]:
        """Return the scores of `run`, and a mask that is 1.0 where there is a score."""
        scores, mask = self.layout.sort_scores(self._matrix[run])
        return (scores if self.unit == 1 else scores / self.unit), mask

    def read_valid_scores(self, run: int, items: slice = slice(None)) -> tuple[Float32Array, Float32Array]:
        """Return `read_run` for `items`, masking those that were edited or restarted after `run`."""
        scores, mask = self.read_run(run)
        return scores[items], mask[items] * (self.first_valid_runs[items] <= run)

    def build_reference(self, items: slice, first_run: int, last_run: int) -> Reference:
        """Return the moments of `items` from `first_run` to `last_run`, inclusive."""
        reference = Reference.create_empty(items.stop - items.start)
        for run in range(first_run, last_run + 1):
            reference.add_run(*self.read_valid_scores(run, items), run)
        return reference

    def find_step(self, runs: list[int], config: CusumConfig) -> Step | None:
        """Return the last step within `runs`, if it exceeds half of the minimum shift.

        A short reference absorbs a step within a few runs, after which the CUSUM can no longer signal it.
        """
        window = np.empty((len(runs), self._matrix.shape[1]), np.float32)
        for index, run in enumerate(runs):
            scores, mask = self.read_valid_scores(run)
            window[index] = np.where(mask > 0, scores, np.nan)
        split = find_last_change_point(window, min(_SEARCH_ALPHA_FACTOR / config.arl, _MAX_SEARCH_ALPHA))
        if not split:
            return None
        drop = _compute_mean_drop(window[:split], window[split:])
        min_shift = config.compute_min_shift(abs(float(np.nanmean(window))), self.unit)
        if abs(drop) <= min_shift / 2:
            return None
        is_partial_recovery = _compute_mean_drop(window[split - 1 : split], window[split:]) < 0
        return Step(onset=runs[split], is_drop=drop > 0 and not is_partial_recovery)


def _compute_mean_drop(before: Float32Array, after: Float32Array) -> float:
    """Return the mean drop between two runs x items windows, over the items scored in both."""
    counts = np.array([np.count_nonzero(~np.isnan(window), axis=0) for window in (before, after)])
    means = np.array([np.nansum(window, axis=0) for window in (before, after)]) / np.maximum(counts, 1)
    is_paired = counts.all(axis=0)
    return float((means[0] - means[1]) @ is_paired / max(is_paired.sum(), 1))
