"""The scale of a metric's scores, and detection of a run that is scored on another one."""

import math

import numpy as np

from evaldash.model.arrays import FloatArray
from evaldash.model.metric import RESOURCE_METRICS, Metric
from evaldash.model.run_info import RunInfo
from evaldash.model.snapshot import HoldoutSummary, ScoreScale, Snapshot

UNIT_SCALE: ScoreScale = (0.0, 1.0)
_RATING_MAXIMA = (5.0, 10.0)
_PERCENT_MAXIMUM = 100.0
_MIN_UNNORMALIZED_MEAN = 5.0  # a run with a higher mean is not on the scale of a run within 0..1
# A rating's maximum is only inferred, so a few scores slightly above it do not prove another scale.
_MAX_FRACTION_ABOVE_SCALE = 0.05
_MAX_MULTIPLE_OF_SCALE = 2
# With no maximum, an improvement of the mean by one of these factors is taken to be a change of unit.
_UNIT_GROWTH_FACTOR = 5
_UNIT_SHRINK_FACTOR = 50
_RESOURCE_SHRINK_FACTOR = 500  # a cheaper model can cost 50 times less; milliseconds to seconds is 1,000


def infer_scale(metric: Metric, scores: FloatArray) -> ScoreScale:
    """Return the conventional scale that holds `scores`. An end with no convention is infinite."""
    if metric.is_rate:
        return UNIT_SCALE
    if metric.scale == "real":
        return -math.inf, math.inf
    scores = scores[~np.isnan(scores)]
    if not (metric.higher_is_better and len(scores)):
        return 0.0, math.inf
    for maximum in _RATING_MAXIMA:
        if scores.max() <= maximum:
            return float(scores.min() >= 1), maximum
    return 0.0, _PERCENT_MAXIMUM if scores.max() == _PERCENT_MAXIMUM else math.inf


def get_scale(snapshot: Snapshot, metric_name: str) -> ScoreScale:
    """Return the scale that `snapshot` records for the metric, or else the one that its scores suggest."""
    if metric_name in snapshot.scales:
        return snapshot.scales[metric_name]
    return infer_scale(snapshot.info.metrics[metric_name], snapshot.list_all_values(metric_name))


def find_scale_mismatch(baseline: Snapshot, candidate: Snapshot, metric_name: str) -> str | None:
    """Return a clause that names both scales if the candidate's scores are not on the baseline's."""
    if metric_name not in baseline.scores or metric_name not in candidate.scores:
        return None
    metric, scale = baseline.info.metrics[metric_name], get_scale(baseline, metric_name)
    dev_before = _drop_nan(baseline.scores[metric_name].value)
    holdout_mean = baseline.holdout.get(metric_name, HoldoutSummary()).mean
    groups = {
        "the candidate": (dev_before, _drop_nan(candidate.scores[metric_name].value)),
        "the candidate's holdout": (
            dev_before if holdout_mean is None else np.array([holdout_mean]),
            _drop_nan(candidate.get_holdout_values(metric_name)),
        ),
    }
    for group_name, (before, after) in groups.items():
        if len(before) and len(after) and _is_other_scale(metric, scale, before, after):
            baseline_range = scale if math.isfinite(scale[1]) else find_range(np.append(dev_before, before))
            return (
                f"{metric_name} is on {format_scale(baseline_range)} in the baseline, "
                f"but on {format_scale(find_range(after))} in {group_name}"
            )
    return None


def is_rescaled(first: RunInfo, second: RunInfo, metric: Metric) -> bool:
    """Return whether the means of two runs show that they report `metric` in different units."""
    if any(metric.name not in run.summaries for run in (first, second)):
        return False
    low_mean, high_mean = sorted(run.summaries[metric.name].mean or 0.0 for run in (first, second))
    if low_mean <= 0:
        return False
    is_normalized = metric.higher_is_better and low_mean <= 1 and high_mean > _MIN_UNNORMALIZED_MEAN
    return is_normalized or high_mean >= _RESOURCE_SHRINK_FACTOR * low_mean


def find_range(scores: FloatArray) -> ScoreScale:
    return float(np.nanmin(scores)), float(np.nanmax(scores))


def format_scale(scale: ScoreScale) -> str:
    return f"{scale[0]:g}..{scale[1]:g}"


def _is_other_scale(metric: Metric, scale: ScoreScale, before: FloatArray, after: FloatArray) -> bool:
    minimum, maximum = scale
    if scale == UNIT_SCALE:
        return bool(after.max() > maximum or after.min() < minimum)
    if math.isfinite(maximum):
        is_above = (after > maximum).mean() > _MAX_FRACTION_ABOVE_SCALE
        has_outlier = after.max() > _MAX_MULTIPLE_OF_SCALE * maximum
        # A constant run may be a total failure on the same scale.
        is_normalized = after.min() < after.max() <= 1 and before.mean() > maximum / 2
        return bool(is_above or has_outlier or is_normalized)
    if not (before.mean() > 0 and after.mean() > 0):
        return False
    if metric.higher_is_better:
        return bool(np.abs(after).mean() >= _UNIT_GROWTH_FACTOR * np.abs(before).mean())
    factor = _RESOURCE_SHRINK_FACTOR if metric.name in RESOURCE_METRICS else _UNIT_SHRINK_FACTOR
    return bool(before.mean() >= factor * after.mean())


def _drop_nan(scores: FloatArray) -> FloatArray:
    return scores[~np.isnan(scores)]
