"""One score per item and metric: the form in which comparisons read a run or a baseline file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from evaldash.model.arrays import BoolArray, FloatArray
from evaldash.model.items import Items
from evaldash.model.metric import Status
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Scores

type ScoreScale = tuple[float, float]  # the lowest and the highest possible score; either may be infinite


@dataclass(frozen=True)
class HoldoutSummary:
    """The aggregate of the holdout items on one metric. Nothing else about them may be shown."""

    n_items: int = 0
    n: int = 0  # the number of scored items
    mean: float | None = None
    sd: float | None = None

    @classmethod
    def from_scores(cls, scores: Scores, mask: BoolArray) -> HoldoutSummary:
        """Return the summary of the `scores` that `mask` selects."""
        values = scores.value[mask & (scores.status == Status.OK.value)]
        return cls(
            n_items=int((scores.status[mask] != Status.ABSENT.value).sum()),
            n=len(values),
            mean=float(values.mean()) if len(values) else None,
            sd=float(values.std(ddof=1)) if len(values) > 1 else None,
        )

    def __add__(self, other: HoldoutSummary) -> HoldoutSummary:
        """Return the pooled summary of two disjoint sets of items."""
        item_count = self.n_items + other.n_items
        scored_count = self.n + other.n
        if self.mean is None or other.mean is None:
            scored = other if self.mean is None else self
            return HoldoutSummary(item_count, scored_count, scored.mean, scored.sd)
        within_sum_of_squares = sum((part.n - 1) * (part.sd or 0) ** 2 for part in (self, other))
        between_sum_of_squares = (self.mean - other.mean) ** 2 * self.n * other.n / scored_count
        return HoldoutSummary(
            n_items=item_count,
            n=scored_count,
            mean=(self.mean * self.n + other.mean * other.n) / scored_count,
            sd=math.sqrt((within_sum_of_squares + between_sum_of_squares) / (scored_count - 1)),
        )


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A run's scores. Holdout items are not in `items`; they are aggregated in `holdout`."""

    info: RunInfo
    items: Items
    scores: Mapping[str, Scores]
    holdout: Mapping[str, HoldoutSummary] = field(default_factory=dict)
    scales: Mapping[str, ScoreScale] = field(default_factory=dict)  # by metric, where recorded or declared
    # By metric, the holdout's scores in sorted order, for validating their scale. They are never saved.
    holdout_values: Mapping[str, FloatArray] = field(default_factory=dict)

    def get_holdout_values(self, metric_name: str) -> FloatArray:
        """Return the holdout's scores on the metric. It is empty if only the aggregate is known."""
        return self.holdout_values.get(metric_name, np.empty(0))

    def list_all_values(self, metric_name: str) -> FloatArray:
        """Return the scores of the dev items, then those of the holdout."""
        return np.concatenate([self.scores[metric_name].value, self.get_holdout_values(metric_name)])

    def aggregate_holdout(self, holdout_mask: BoolArray) -> Snapshot:
        """Return a copy with the items in `holdout_mask` moved into the holdout aggregate."""
        if not holdout_mask.any():
            return self
        dev_indices = np.flatnonzero(~holdout_mask)
        return Snapshot(
            self.info,
            self.items.take(dev_indices),
            {name: scores.take(dev_indices) for name, scores in self.scores.items()},
            {
                name: self.holdout.get(name, HoldoutSummary())
                + HoldoutSummary.from_scores(scores, holdout_mask)
                for name, scores in self.scores.items()
            },
            self.scales,
            {
                name: np.sort(np.concatenate([self.get_holdout_values(name), scores.value[holdout_mask]]))
                for name, scores in self.scores.items()
            },
        )

    def drop_buckets(self) -> Snapshot:
        """Return a copy with no buckets, so that a pairing uses the other run's buckets."""
        return replace(self, items=replace(self.items, bucket=pa.nulls(len(self.items), pa.string())))
