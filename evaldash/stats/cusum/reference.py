"""Each item's running moments, and the residuals of a new run against them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evaldash.stats.validation import FloatArray

type Float32Array = NDArray[np.float32]
type BoolArray = NDArray[np.bool_]

# Indices on the weighting axis.
UNWEIGHTED, WEIGHTED = 0, 1

# An item with this fraction of the mean variance has half the weight of a constant item (benchmark: delay).
_HALF_WEIGHT_VARIANCE_FRACTION = 0.25
_NAN_PLACEHOLDER = np.float32(-1e18)  # below any score, so that `np.fmax` replaces only NaN
_COMMON_SUM_COUNT = 3  # the leading fields of `Residuals`, which do not depend on the weighting
_MOMENT_SUM_COUNT = 6  # the fields from `weight` to `fourth_cumulant`


class BucketLayout:
    """The items sorted by bucket, so that each series is a slice.

    Args:
        buckets: The bucket code of each column of the score matrix, numbered from 0.
    """

    def __init__(self, buckets: NDArray[np.integer]) -> None:
        self.order = np.argsort(buckets, kind="stable")
        self.sorted_indices = np.argsort(self.order)  # each column's index after sorting
        self.bucket_sizes = np.bincount(buckets, minlength=1)
        self.series_count = len(self.bucket_sizes) + 1
        self._bucket_starts = np.cumsum(self.bucket_sizes) - self.bucket_sizes
        self._is_sorted = bool((np.diff(buckets) >= 0).all())

    def get_item_slice(self, series: int) -> slice:
        """Return the slice of the sorted items that belong to `series`."""
        if series == 0:
            return slice(0, len(self.order))
        start = int(self._bucket_starts[series - 1])
        return slice(start, start + int(self.bucket_sizes[series - 1]))

    def sort_scores(self, row: NDArray[np.floating]) -> tuple[Float32Array, Float32Array]:
        """Return `row` in sorted order with 0 for NaN, and a mask that is 1.0 where there is a score."""
        scores = (row if self._is_sorted else row.take(self.order)).astype(np.float32, copy=False)
        mask = (scores == scores).astype(np.float32)
        return np.fmax(scores, _NAN_PLACEHOLDER) * mask, mask  # many times faster than a masked copy

    def sum_by_series(self, values: Float32Array) -> FloatArray:
        """Reduce rows x sorted items to rows x series."""
        sums = np.empty((len(values), self.series_count))
        sums[:, 1:] = np.add.reduceat(values, self._bucket_starts, axis=1) if values.size else 0
        np.add.reduce(sums[:, 1:], axis=1, out=sums[:, 0])
        return sums


class Residuals(NamedTuple):
    """Sums over items, as runs x weightings x series. The first three fields have a weighting axis of size 1.

    After n results, an item's residual is its drop from its mean times `sqrt(n / (n + 1))`. This recursive
    residual is uncorrelated between runs although the mean is estimated. Its moments and weight use all
    n + 1 results, so they are exact when the new result is exchangeable with the earlier ones.
    """

    scored_count: FloatArray
    score_sum: FloatArray
    paired_count: FloatArray  # scored items that also have an earlier score
    weight: FloatArray  # the value of `drop` if every item's score fell by 1
    drop: FloatArray  # the sum of the residuals
    sum_of_squares: FloatArray
    variance: FloatArray  # of `drop`, for independent items
    third_cumulant: FloatArray
    fourth_cumulant: FloatArray  # only the part due to rare, large residuals
    age: FloatArray  # weighted runs since each item's mean reference run; 0 unless detrending

    @classmethod
    def from_sums(cls, sums: FloatArray) -> Self:
        """Unpack the results of `Reference.observe_run`, stacked by run."""
        common = sums[:, :_COMMON_SUM_COUNT, None].swapaxes(0, 1)
        by_weighting = sums[:, _COMMON_SUM_COUNT:].reshape(len(sums), 2, -1, sums.shape[-1])
        fields = np.moveaxis(by_weighting, 2, 0)
        age = fields[_MOMENT_SUM_COUNT] if len(fields) > _MOMENT_SUM_COUNT else np.zeros(1)
        return cls._make([*common, *fields[:_MOMENT_SUM_COUNT], age])

    @property
    def constant_item_weight(self) -> FloatArray:
        """The value of `drop` if every item had been constant and its score now fell by 1."""
        count = np.maximum(self.paired_count, 1)
        half_weight_variance = _HALF_WEIGHT_VARIANCE_FRACTION * (self.variance / count)[:, :WEIGHTED, :1]
        variance_after_drop = np.maximum(1 - (self.weight[:, :WEIGHTED] / count) ** 2, 1e-6)
        weighted = count * half_weight_variance / (half_weight_variance + variance_after_drop)
        return np.concatenate([count, weighted], axis=1)


@dataclass
class Reference:
    """Each item's moments, updated one run at a time (Welford 1962, extended to the third moment).

    Methods take `scores` and `mask` as `BucketLayout.sort_scores` returns them. The optional `run` index
    maintains
    the mean run index, which only detrending needs.

    Attributes:
        moments: Five rows by items: the count, the mean, the sums of the squared and of the cubed drops from
            the mean, and the mean run index.
    """

    moments: Float32Array

    @classmethod
    def create_empty(cls, item_count: int) -> Self:
        return cls(np.zeros((5, item_count), np.float32))

    @property
    def variances(self) -> Float32Array:
        """Each item's population variance."""
        count, _, sum_of_squares = self.moments[:3]
        return np.asarray(sum_of_squares / np.maximum(count, 1))

    def add_run(
        self, scores: Float32Array, mask: Float32Array, run: int | None = None
    ) -> tuple[Float32Array, Float32Array]:
        """Add a run, and return each item's drop from its previous mean and its factor `n / (n + 1)`."""
        count, mean, sum_of_squares, sum_of_cubes, mean_run = self.moments
        update_rate = mask / np.maximum(count + mask, 1)
        drop = mean - scores
        shrinkage = count * update_rate
        mean_decrease = drop * update_rate
        square_increase = drop * drop * shrinkage
        sum_of_cubes += square_increase * drop - mean_decrease * (2 * square_increase + 3 * sum_of_squares)
        sum_of_squares += square_increase
        mean -= mean_decrease
        count += mask
        if run is not None:
            mean_run += update_rate * (run - mean_run)
        return drop, shrinkage

    def remove_run(self, scores: Float32Array, mask: Float32Array, run: int | None = None) -> None:
        """Undo `add_run`, and clear the rounding error from moments that must be zero."""
        self.add_run(scores, -mask, run)
        count, mean, sum_of_squares, sum_of_cubes, _ = self.moments
        sum_of_squares *= (count > 1) & (sum_of_squares > 0)
        sum_of_cubes *= sum_of_squares > 0
        mean *= count > 0

    def observe_run(
        self, scores: Float32Array, mask: Float32Array, layout: BucketLayout, run: int | None = None
    ) -> FloatArray:
        """Add a run, and return its sums by series for `Residuals.from_sums`.

        This is the monitor's inner loop, so the per-item terms are written into one preallocated array.
        """
        count, _, sum_of_squares, sum_of_cubes, mean_run = self.moments
        field_count = _MOMENT_SUM_COUNT if run is None else _MOMENT_SUM_COUNT + 1
        terms = np.empty((_COMMON_SUM_COUNT + 2 * field_count, len(scores)), np.float32)
        unweighted, weighted = terms[_COMMON_SUM_COUNT:].reshape(2, field_count, len(scores))

        # These two need the moments from before the update.
        age = None if run is None else run - mean_run
        inverse_count = mask / np.maximum(count, 1)
        drop, shrinkage = self.add_run(scores, mask, run)
        is_paired = shrinkage > 0
        terms[0] = mask
        terms[1] = scores
        terms[2] = is_paired

        weight, residual, square, variance, third_cumulant, fourth_cumulant = unweighted[:_MOMENT_SUM_COUNT]
        np.sqrt(shrinkage, out=weight)
        np.multiply(drop, weight, out=residual)
        np.multiply(residual, residual, out=square)
        np.multiply(sum_of_squares, inverse_count, out=variance)
        paired_count = max(int(np.count_nonzero(is_paired)), 1)
        half_weight_variance = _HALF_WEIGHT_VARIANCE_FRACTION * float(variance.sum()) / paired_count + 1e-20
        # In a Poisson process, each cumulant is the previous one times the jump size.
        jump_size = sum_of_cubes / (sum_of_squares + half_weight_variance / 100)
        np.multiply(variance, jump_size, out=third_cumulant)
        np.multiply(third_cumulant, jump_size, out=fourth_cumulant)

        # A term of order p scales with the p-th power of the item's weight.
        item_weight = half_weight_variance / (variance + half_weight_variance)
        squared_weight = item_weight * item_weight
        np.multiply(unweighted[:2], item_weight, out=weighted[:2])
        np.multiply(unweighted[2:4], squared_weight, out=weighted[2:4])
        np.multiply(third_cumulant, squared_weight * item_weight, out=weighted[4])
        np.multiply(fourth_cumulant, squared_weight * squared_weight, out=weighted[5])
        if age is not None:
            unweighted[-1] = age * weight
            weighted[-1] = age * weighted[0]
        return layout.sum_by_series(terms)
