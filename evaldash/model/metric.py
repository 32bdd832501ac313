"""A metric's definition: its scale, direction, pass threshold and reducer."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from enum import IntEnum
from typing import Any, Literal, get_args

import numpy as np

from evaldash.errors import InputError
from evaldash.model.arrays import BoolArray, FloatArray

# From narrowest to widest: 0 or 1; within 0..1; non-negative; unbounded.
Scale = Literal["binary", "unit", "positive", "real"]

# Measured in US dollars and seconds, so values below 1 do not make them rates.
RESOURCE_METRICS = ("cost", "latency")

# The floating-point error allowed when a score is compared with a threshold.
TOLERANCE = 1e-9

DEFAULT_PASS_THRESHOLD = 0.5  # for scores within 0..1


class Status(IntEnum):
    """A result is OK, ERROR or SKIPPED. An item can also be UNSCORED (ran, no score) or ABSENT."""

    OK = 0
    ERROR = 1
    SKIPPED = 2
    UNSCORED = 3
    ABSENT = 4


@dataclass(frozen=True)
class Metric:
    """The field names are stored in manifests and baseline files."""

    name: str
    scale: Scale = "binary"
    higher_is_better: bool = True
    threshold: float | None = None  # as declared by the source or the policy; see `pass_threshold`
    reducer: str = "mean"  # the function that reduces an item's repeats to one score
    has_direction: bool = True  # False if `higher_is_better` is unknown, so that no change may be judged

    def replace_direction(self, higher_is_better: bool | None) -> Metric:
        """Return a copy with the direction `higher_is_better`, or this metric if that is None."""
        if higher_is_better is None:
            return self
        return replace(self, higher_is_better=higher_is_better, has_direction=True)

    def require_direction(self) -> None:
        """Raise `InputError` if the direction is unknown."""
        if not self.has_direction:
            raise InputError(
                f"It is not known whether a higher {self.name!r} is better, so its changes cannot be judged. "
                f"Set `higher_is_better` under [metrics.{json.dumps(self.name)}] in the policy."
            )

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which has `has_direction` only if that is False."""
        record = asdict(self)
        if self.has_direction:
            del record["has_direction"]
        return record

    @property
    def direction(self) -> Literal["higher", "lower", "unknown"]:
        """Which scores are better."""
        if not self.has_direction:
            return "unknown"
        return "higher" if self.higher_is_better else "lower"

    @property
    def is_rate(self) -> bool:
        """Whether scores are within 0..1, and therefore displayed as percentages."""
        return self.scale in ("binary", "unit")

    @property
    def sign(self) -> int:
        """The factor, 1 or -1, that orients scores so that higher is better."""
        return 1 if self.higher_is_better else -1

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and highest possible score, or None if scores are unbounded."""
        if self.scale == "real":
            return None
        return 0.0, (1.0 if self.is_rate else math.inf)

    @property
    def oriented_bounds(self) -> tuple[float, float] | None:
        """The bounds of scores multiplied by `sign`."""
        if self.bounds is None or self.higher_is_better:
            return self.bounds
        return (-self.bounds[1], -self.bounds[0])

    @property
    def pass_threshold(self) -> float | None:
        """The worst passing score, or None if the metric has no pass/fail outcome, as for cost."""
        return DEFAULT_PASS_THRESHOLD if self.threshold is None and self.is_rate else self.threshold

    def classify_scores(self, scores: FloatArray) -> tuple[BoolArray, BoolArray]:
        """Return the masks of the passing and of the failing `scores`. NaN is in neither."""
        if self.pass_threshold is None:
            return np.zeros(scores.shape, bool), np.zeros(scores.shape, bool)
        limit = scores.dtype.type(self.pass_threshold - self.sign * TOLERANCE)
        if self.higher_is_better:
            return scores >= limit, scores < limit
        return scores <= limit, scores > limit


def infer_scale(name: str, scores: FloatArray) -> Scale:
    """Return the narrowest scale of the metric `name` that contains `scores`, which must have no NaN."""
    if scores.min(initial=0) < 0:
        return "real"
    if name in RESOURCE_METRICS or name.startswith("bits_per_") or scores.max(initial=0) > 1:
        return "positive"
    return "binary" if ((scores == 0) | (scores == 1)).all() else "unit"


def merge_metrics(metrics: Sequence[Metric]) -> Metric:
    """Return the last of `metrics`, several runs' definitions of one metric, on their widest scale."""
    widest_scale = max((metric.scale for metric in metrics), key=get_args(Scale).index)
    direction = next((metric.higher_is_better for metric in reversed(metrics) if metric.has_direction), None)
    return replace(metrics[-1], scale=widest_scale).replace_direction(direction)
