"""Scores as numbers for tables and axes, in the same units as the text that describes them."""

from typing import Any

import numpy as np

from evaldash.model.arrays import FloatArray
from evaldash.model.formatting import get_unit_affixes
from evaldash.model.metric import Metric


def get_display_factor(metric: Metric) -> int:
    """Return 100 for a rate, which is displayed in percent and changes in points, and otherwise 1."""
    return 100 if metric.is_rate else 1


def to_display_units(metric: Metric, scores: Any) -> FloatArray:
    """Return `scores` multiplied by the display factor of `metric`. None becomes NaN."""
    return np.asarray(np.array(scores, float) * get_display_factor(metric))


def get_unit_label(metric: Metric, *, is_change: bool = False) -> str:
    """Return `%`, `$`, `s` or an empty string. If `is_change`, the unit of a rate is `points`."""
    if metric.is_rate and is_change:
        return "points"
    return "".join(get_unit_affixes(metric)).strip()


def append_unit(title: str, metric: Metric, *, is_change: bool = False) -> str:
    """Return the axis or column `title` with the unit of `metric`, if it has one: `Change (points)`."""
    unit = get_unit_label(metric, is_change=is_change)
    return f"{title} ({unit})" if unit else title
