"""The data of a drift chart: each series by run, the events on its time axis, and the holdout gap."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from evaldash.analysis.history import History
from evaldash.analysis.tables import to_rows
from evaldash.model.arrays import FloatArray, IntArray
from evaldash.model.metric import Metric
from evaldash.model.run_info import LabelChanges, RunInfo, format_timestamp
from evaldash.stats.cusum.signals import ControlChart

_BAND_Z = 1.96  # the half-width of the 95% prediction band, in standard errors


@dataclass(frozen=True, eq=False, kw_only=True)
class ControlChartSeries:
    """The suite or one bucket, with one value per run: NaN where it has no score or too little history."""

    bucket: str | None  # None: the whole suite
    n_items: IntArray
    score: FloatArray  # the mean over the scored items, without the holdout
    target: FloatArray  # the expected score of the same items, from earlier runs only
    low: FloatArray  # the 95% prediction band around the target
    high: FloatArray
    cusum: FloatArray  # as a fraction of its control limit
    limit: float = 1.0

    @property
    def monitored_run_count(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.cusum)))

    def to_columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("n_items", "score", "target", "low", "high", "cusum")}

    def get_latest_values(self) -> dict[str, Any]:
        """Return the values of the last run that scored this series."""
        row = int(np.flatnonzero(self.n_items).max(initial=0))
        columns = {name: values[row : row + 1] for name, values in self.to_columns().items()}
        return {"bucket": self.bucket, **to_rows(columns)[0]}


@dataclass(frozen=True)
class EventMarker:
    """An event at a run. Monitoring restarts at a provenance change and after a sign-off."""

    kind: Literal["model", "provenance", "sign_off", "outage"]
    run: RunInfo
    label_changes: LabelChanges = field(default_factory=dict)
    reason: str | None = None  # why the run looks like an outage

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "run_id": self.run.run_id,
            "timestamp": format_timestamp(self.run.timestamp),
            "changed": {name: list(pair) for name, pair in self.label_changes.items()},
            "reason": self.reason,
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class HoldoutGap:
    """The scores of the dev items and of the holdout, with one value per run."""

    dev: FloatArray
    holdout: FloatArray
    n_holdout: IntArray

    @property
    def gap(self) -> FloatArray:
        """Dev minus holdout."""
        return self.dev - self.holdout

    def to_columns(self) -> dict[str, Any]:
        return {"n_holdout": self.n_holdout, "holdout_score": self.holdout, "holdout_gap": self.gap}


def build_series(chart: ControlChart, series: int, bucket: str | None, metric: Metric) -> ControlChartSeries:
    """Return the column `series` of `chart`, which is that of `bucket`, in the direction of `metric`."""
    target = metric.sign * chart.expected[:, series] + 0.0  # adding zero turns -0.0 into 0.0
    margin = _BAND_Z * chart.standard_error[:, series]
    bounds = metric.bounds or (-np.inf, np.inf)
    return ControlChartSeries(
        bucket=bucket,
        n_items=chart.scored_count[:, series].astype(int),
        score=metric.sign * chart.score[:, series] + 0.0,
        target=np.clip(target, *bounds),
        low=np.clip(target - margin, *bounds),
        high=np.clip(target + margin, *bounds),
        cusum=chart.cusum[:, series],
    )


def build_markers(history: History, signoff_rows: Sequence[int] = ()) -> list[EventMarker]:
    """Return the events of `history`, oldest first, with a sign-off at each of `signoff_rows`."""
    markers = []
    previous_model = None
    for row, run in enumerate(history.runs):
        model = run.labels.get("model", previous_model)
        if previous_model not in (None, model):
            markers.append(EventMarker("model", run, {"model": (previous_model, model)}))
        previous_model = model
        if row in history.provenance_changes:
            markers.append(EventMarker("provenance", run, history.provenance_changes[row]))
        if run.run_id in history.outages:
            markers.append(EventMarker("outage", run, reason=history.outages[run.run_id]))
        if row in signoff_rows:
            markers.append(EventMarker("sign_off", run))
    return markers


def compute_holdout_gap(history: History, dev_series: ControlChartSeries) -> HoldoutGap | None:
    """Return the holdout's scores beside those of `dev_series`, or None if `history` has no holdout."""
    if not len(history.holdout_ids):
        return None
    return HoldoutGap(dev=dev_series.score, holdout=history.holdout_scores, n_holdout=history.holdout_counts)
