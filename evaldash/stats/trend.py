"""A series' level adjusted for its changing set of items, and gradual trends in that level."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evaldash.stats.cusum.reference import BucketLayout
from evaldash.stats.validation import FloatArray
lazy from evaldash.stats import special

# `benchmarks/drift.py --only trend` measures the false-positive rate and the coverage that these give.
_MIN_TREND_RUNS = 12  # a faster change counts as a step
_KNOT_COUNT = 13  # evenly spaced runs at which a trend may start or end
_MAX_STEP_COUNT = 8
_MIN_STRUCTURE_F_STATISTIC = 6  # any relevant trend lets the best step explain at least this much
_MIN_STEP_F_STATISTIC = 16  # for a step in addition to a trend
_MAX_AUTOCORRELATION = 0.9
_EFFECTIVE_TEST_COUNT = 8  # the overlapping candidate trends amount to about this many independent tests
_INTERVAL_QUANTILE = 0.985  # gives 95% coverage after selecting the best of the candidates


@dataclass(frozen=True, kw_only=True)
class LinearTrend:
    """A linear trend from row `first` to row `last`, excluding any significant steps between them."""

    first: int
    last: int
    change: float  # over the whole trend
    low: float  # the ends of the 95% interval for `change`
    high: float
    p_value: float  # two-sided, corrected for the search over `first` and `last`


class _RampFit(NamedTuple):
    """Weighted least-squares fits of a mean for each segment plus one ramp, for every candidate ramp."""

    endpoints: NDArray[np.intp]  # candidates x (start, end)
    coefficients: FloatArray  # the height of each ramp
    squared_norms: FloatArray  # of each centered ramp
    best_index: int
    residuals: FloatArray  # of the best candidate
    residual_squares: float


def compute_levels(
    matrix: NDArray[np.floating],
    layout: BucketLayout,
    breaks: Collection[int] = (),
    edits: Mapping[int, NDArray[np.integer]] | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Return each series' level and the number of items behind it, both as runs x series.

    The level is a chained index that compares each item with its own earlier scores. Items that are added,
    removed, edited or not sampled therefore do not move it.

    Args:
        matrix: Runs x items, oldest first, with NaN for a missing score.
        layout: The items' buckets.
        breaks: The runs at which the index restarts from 0.
        edits: For each run, the columns whose earlier scores are no longer comparable.
    """
    run_levels, paired_counts = np.zeros((2, len(matrix), layout.series_count))
    item_counts, item_effects = np.zeros((2, matrix.shape[1]), np.float32)
    terms = np.empty((2, matrix.shape[1]), np.float32)
    is_paired, paired_deviations = terms
    level = np.zeros(layout.series_count)
    has_level = np.zeros(layout.series_count, bool)
    for run, row in enumerate(matrix):
        if run in breaks:
            item_counts[:] = 0
            level[:] = 0
            has_level[:] = False
        if edits and run in edits:
            item_counts[layout.sorted_indices[edits[run]]] = 0
        scores, mask = layout.sort_scores(row)
        deviations = scores - item_effects
        np.multiply(mask, item_counts > 0, out=is_paired)
        np.multiply(deviations, is_paired, out=paired_deviations)
        paired_counts[run], total_deviations = layout.sum_by_series(terms)

        # A series without paired items keeps its level. A new bucket starts at the suite's level.
        np.divide(total_deviations, paired_counts[run], out=level, where=paired_counts[run] > 0)
        has_level |= paired_counts[run] > 0
        level = np.where(has_level, level, level[0])
        run_levels[run] = level

        item_counts += mask
        bucket_levels = np.repeat(level[1:].astype(np.float32), layout.bucket_sizes)
        item_effects += (deviations - bucket_levels) * mask / np.maximum(item_counts, 1)
    return run_levels, paired_counts


def fit_step(values: FloatArray, weights: FloatArray) -> tuple[int, float]:
    """Return the index of the best single step in `values`, and the weighted sum of squares it explains."""
    centered = values - np.average(values, weights=weights)
    return _find_best_split(centered, weights, segment_starts=np.array([0]))


def find_trend(
    rows: NDArray[np.intp], values: FloatArray, weights: FloatArray, alpha: float
) -> LinearTrend | None:
    """Return the most significant gradual trend, or None if there is none or steps fit better.

    Args:
        rows: The row of the history that each value belongs to.
        values: A series' level, oldest first.
        weights: The relative precision of each value.
        alpha: The two-sided significance level.
    """
    if len(values) < _MIN_TREND_RUNS:
        return None
    weights = weights / weights.mean()
    min_variance = 1e-10 * float(np.abs(values).max()) ** 2 + 1e-150  # float32 rounding
    selection = _select_model(values, weights, min_variance)
    if selection is None:
        return None
    fit, segment_count = selection
    best = fit.best_index
    change = float(fit.coefficients[best])

    # Positive lag-1 autocorrelation reduces the effective sample size by (1 - r) / (1 + r).
    residuals = fit.residuals * np.sqrt(weights)
    residual_squares = max(fit.residual_squares, min_variance)
    autocorrelation = float(residuals[1:] @ residuals[:-1]) / residual_squares
    autocorrelation = min(max(autocorrelation, 0), _MAX_AUTOCORRELATION)
    parameter_count = segment_count + 3  # the ramp's start, end and height
    df = max((len(values) - parameter_count) * (1 - autocorrelation) / (1 + autocorrelation), 1)
    standard_error = math.sqrt(residual_squares / df / fit.squared_norms[best])
    p_value = min(2 * _EFFECTIVE_TEST_COUNT * float(special.stdtr(df, -abs(change) / standard_error)), 1)
    if p_value >= alpha:
        return None

    # A profile interval: it includes every candidate ramp that fits nearly as well as the best.
    explained_squares = fit.coefficients**2 * fit.squared_norms
    max_excess_squares = (special.stdtrit(df, _INTERVAL_QUANTILE) * standard_error) ** 2 * fit.squared_norms[
        best
    ]
    slack = max_excess_squares - (explained_squares[best] - explained_squares)
    is_plausible = slack >= 0
    changes = fit.coefficients[is_plausible]
    margins = np.sqrt(slack[is_plausible] / fit.squared_norms[is_plausible])
    first, last = rows[fit.endpoints[best]].tolist()
    return LinearTrend(
        first=first,
        last=last,
        change=change,
        low=float(min(changes - margins)),
        high=float(max(changes + margins)),
        p_value=p_value,
    )


def _select_model(
    values: FloatArray, weights: FloatArray, min_variance: float
) -> tuple[_RampFit, int] | None:
    """Add steps until a ramp fits better than another step; return that fit and the number of segments.

    Return None if the steps alone explain `values`, or too many are needed.
    """
    segment_starts = np.array([0])
    for _ in range(_MAX_STEP_COUNT):
        centered = _center_segments(values, weights, segment_starts)
        split, explained_squares = _find_best_split(centered, weights, segment_starts)
        step_squares = float(weights @ centered**2) - explained_squares
        if explained_squares < _MIN_STRUCTURE_F_STATISTIC * max(step_squares / len(values), min_variance):
            return None
        fit = _fit_ramps(values, weights, segment_starts)
        if fit.residual_squares < step_squares:  # the ramp fits better, but it may have absorbed a step
            residual_split, _ = _find_best_split(fit.residuals, weights, segment_starts)
            combined_squares, split = min(
                (_fit_ramps(values, weights, np.union1d(segment_starts, index)).residual_squares, index)
                for index in {split, residual_split} - set(segment_starts.tolist())
            )
            variance = max(combined_squares / len(values), min_variance)
            if fit.residual_squares - combined_squares < _MIN_STEP_F_STATISTIC * variance:
                return fit, len(segment_starts)
        segment_starts = np.union1d(segment_starts, split)
    return None


def _fit_ramps(values: FloatArray, weights: FloatArray, segment_starts: NDArray[np.intp]) -> _RampFit:
    """Fit a ramp from 0 to 1 between each pair of knots that are far enough apart."""
    knots = np.linspace(0, len(values) - 1, _KNOT_COUNT).round().astype(np.intp).tolist()
    endpoints = np.array(
        [(start, end) for start in knots for end in knots if end - start + 1 >= _MIN_TREND_RUNS]
    )
    starts, ends = endpoints[:, :1], endpoints[:, 1:]
    ramps = np.clip((np.arange(len(values)) - starts) / (ends - starts), 0, 1)
    ramps = _center_segments(ramps, weights, segment_starts)
    centered = _center_segments(values, weights, segment_starts)

    squared_norms = ramps**2 @ weights + 1e-12
    coefficients = ramps @ (weights * centered) / squared_norms
    best_index = int(np.argmax(coefficients**2 * squared_norms))
    residuals = centered - coefficients[best_index] * ramps[best_index]
    return _RampFit(
        endpoints=endpoints,
        coefficients=coefficients,
        squared_norms=squared_norms,
        best_index=best_index,
        residuals=residuals,
        residual_squares=float(weights @ residuals**2),
    )


def _center_segments(values: FloatArray, weights: FloatArray, segment_starts: NDArray[np.intp]) -> FloatArray:
    """Return `values` minus the weighted mean of each segment, along the last axis."""
    totals = np.add.reduceat(values * weights, segment_starts, axis=-1)
    means = totals / np.add.reduceat(weights, segment_starts)
    segment_lengths = np.diff(segment_starts, append=len(weights))
    return np.asarray(values - np.repeat(means, segment_lengths, axis=-1))


def _find_best_split(
    centered: FloatArray, weights: FloatArray, segment_starts: NDArray[np.intp]
) -> tuple[int, float]:
    """Return the additional split that explains the most of `centered`, and its explained sum of squares."""
    segment_lengths = np.diff(segment_starts, append=len(weights))
    segment_weight = np.repeat(np.add.reduceat(weights, segment_starts), segment_lengths)
    cumulative_weight = np.cumsum(weights) - weights
    weight_before = cumulative_weight - np.repeat(cumulative_weight[segment_starts], segment_lengths)
    total_before = np.cumsum(weights * centered) - weights * centered  # earlier segments sum to zero
    explained_squares = np.divide(
        total_before**2 * segment_weight,
        weight_before * (segment_weight - weight_before),
        out=np.zeros(len(weights)),
        where=weight_before > 0,
    )
    return int(explained_squares.argmax()), float(explained_squares.max())
