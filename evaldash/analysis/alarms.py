"""Drift alarms, with the monitor's row and column indices resolved to runs, labels and items."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
lazy import pandas as pd

from evaldash.analysis.history import History
from evaldash.analysis.tables import to_frame, to_rows
from evaldash.model.arrays import FloatArray, IntArray, StringArray
from evaldash.model.metric import Metric
from evaldash.model.run_info import LabelChanges, RunInfo, find_label_changes, format_timestamp
from evaldash.stats.cusum.episodes import DropEstimate, Episode
from evaldash.stats.cusum.signals import LevelChange

type AlarmState = Literal["open", "recovered", "signed_off"]

_ALWAYS_REPORTED_LABELS = ("model", "commit")
_LABEL_LOOKBACK_RUNS = 20  # a label that changed in half of these runs is not reported


@dataclass(frozen=True, eq=False, kw_only=True)
class AlarmItems:
    """The items that account for an alarm, largest loss first, with their mean score on each side."""

    columns: IntArray  # of the history
    ids: StringArray
    buckets: StringArray
    before: FloatArray
    after: FloatArray

    def __len__(self) -> int:
        return len(self.columns)

    def to_columns(self) -> dict[str, Any]:
        return {"item_id": self.ids, "bucket": self.buckets, "before": self.before, "after": self.after}

    @property
    def table(self) -> pd.DataFrame:
        return to_frame(self.to_columns())


@dataclass(frozen=True, eq=False, kw_only=True)
class Alarm:
    """One regression. Later runs may change its means, items and state, but never its bucket or runs.

    Attributes:
        bucket: The bucket that regressed, or None for the whole suite.
        run: The run that raised the alarm.
        onset: The most probable first bad run.
        onset_interval: The 95% interval of `onset`.
        last_good: The last run before `onset` that scored the same series.
        before: The mean score before the onset, or None if the means show no regression.
        after: The mean score after the onset, or None likewise.
        n_paired: The number of items behind both means: those that were scored on both sides.
        recent_mean: The mean of the last five comparable runs, if it differs significantly from `after`.
        label_changes: The labels that differ between `last_good` and `onset`.
        interval_label_changes: The labels that differ across `onset_interval`.
        items: The items that account for the regression.
        buckets: The buckets other than `bucket` that regressed significantly.
        suite_means: The suite's means before and after, if a bucket's regression extended to the suite.
        is_retrospective: Whether the retrospective search raised it, so the CUSUM may be below its limit.
        worsening_runs: The later runs at which the same regression deepened or spread.
        outage_reason: Why `onset` looks like an outage, if it does.
        state: Whether the alarm is open, or how it was closed.
        closing_run: The first run back at the previous level or after the outage, or the signed-off run.
    """

    bucket: str | None
    run: RunInfo
    onset: RunInfo
    onset_interval: tuple[RunInfo, RunInfo]
    last_good: RunInfo
    before: float | None
    after: float | None
    n_paired: int
    recent_mean: float | None
    label_changes: LabelChanges
    interval_label_changes: LabelChanges
    items: AlarmItems
    buckets: tuple[str, ...]
    suite_means: tuple[float, float] | None
    is_retrospective: bool
    worsening_runs: tuple[RunInfo, ...]
    outage_reason: str | None
    state: AlarmState
    closing_run: RunInfo | None

    @property
    def run_id(self) -> str:
        return self.run.run_id

    @property
    def onset_run_id(self) -> str:
        return self.onset.run_id

    @property
    def is_open(self) -> bool:
        return self.state == "open"

    @property
    def delta(self) -> float | None:
        return None if self.before is None or self.after is None else self.after - self.before

    def to_row(self) -> dict[str, Any]:
        """Return the scalar fields, for one row of a table."""
        return {
            "bucket": self.bucket,
            "run_id": self.run_id,
            "timestamp": format_timestamp(self.run.timestamp),
            "onset_run_id": self.onset_run_id,
            "onset_timestamp": format_timestamp(self.onset.timestamp),
            "onset_interval": [run.run_id for run in self.onset_interval],
            "last_good_run_id": self.last_good.run_id,
            "before": self.before,
            "after": self.after,
            "delta": self.delta,
            "lately": self.recent_mean,
            "n_paired": self.n_paired,
            "n_items": len(self.items),
            "open": self.is_open,
            "state": self.state,
            "closed_run_id": self.closing_run and self.closing_run.run_id,
            "outage": self.outage_reason,
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            **self.to_row(),
            "changed": {name: list(pair) for name, pair in self.label_changes.items()},
            "changed_nearby": {name: list(pair) for name, pair in self.interval_label_changes.items()},
            "buckets": list(self.buckets),
            "suite_levels": self.suite_means and list(self.suite_means),
            "looked_back": self.is_retrospective,
            "worsened_run_ids": [run.run_id for run in self.worsening_runs],
            "items": to_rows(self.items.to_columns()),
        }


def build_alarm(
    history: History,
    change: LevelChange,
    episode: Episode,
    *,
    series_buckets: Sequence[str | None],
    signoff_rows: Sequence[int],
) -> Alarm:
    """Return the alarm for one of the monitor's changes.

    Args:
        history: The history that was monitored.
        change: The change that raised the alarm.
        episode: The description of `change`.
        series_buckets: The bucket of each series; None for the suite.
        signoff_rows: The rows at which a sign-off takes effect.
    """
    runs = history.runs
    metric = history.metric
    drop = episode.drop
    suite_drop = episode.suite_drop
    continuations = [later for later in episode.continuations if not later.is_residual]
    changes = [change, *continuations]

    last_onset = max(related.onset for related in changes)
    closing_events: list[tuple[int, AlarmState]] = [
        (row, "signed_off") for row in signoff_rows if row >= last_onset
    ]
    if episode.recovery_run is not None:
        closing_events.append((episode.recovery_run, "recovered"))
    closing_event = min(closing_events, default=None)

    suite_means = None
    if suite_drop and not math.isnan(suite_drop.before):
        suite_means = (metric.sign * suite_drop.before, metric.sign * suite_drop.after)
    return Alarm(
        bucket=series_buckets[change.series],
        run=runs[episode.alarm_run],
        onset=runs[change.onset],
        onset_interval=(runs[change.earliest_onset], runs[change.latest_onset]),
        last_good=runs[episode.run_before_onset],
        before=_to_score(metric, drop.before),
        after=_to_score(metric, drop.after),
        recent_mean=_to_score(metric, episode.recent_level),
        n_paired=drop.n_paired,
        label_changes=_find_notable_label_changes(runs, episode.run_before_onset, change.onset),
        interval_label_changes=_find_notable_label_changes(
            runs, episode.run_before_onset_interval, change.latest_onset
        ),
        items=_build_alarm_items(history, suite_drop or drop),
        buckets=tuple(
            name
            for series in _list_other_series(history, changes, episode)
            if (name := series_buckets[series])
        ),
        suite_means=suite_means,
        is_retrospective=change.is_retrospective,
        worsening_runs=tuple(runs[row] for row in sorted({later.run for later in continuations})),
        outage_reason=history.outages.get(runs[change.onset].run_id),
        state=closing_event[1] if closing_event else "open",
        closing_run=runs[closing_event[0]] if closing_event else None,
    )


def _list_other_series(history: History, changes: Sequence[LevelChange], episode: Episode) -> list[int]:
    """Return the series of the other buckets that `changes` name and that the whole history confirms.

    The monitor may name a bucket for one steady item that failed, although the bucket's mean did not fall.
    """
    drop = episode.suite_drop or episode.drop
    bucket_codes, _ = history.buckets
    confirmed_codes = np.intersect1d(drop.regressed_buckets, bucket_codes[drop.items])
    named_series = dict.fromkeys(series for change in changes for series in change.buckets)
    return [
        series for series in named_series if series != changes[0].series and series - 1 in confirmed_codes
    ]


def _build_alarm_items(history: History, drop: DropEstimate) -> AlarmItems:
    sign = history.metric.sign
    return AlarmItems(
        columns=drop.items,
        ids=history.items.ids.take(drop.items),
        buckets=history.items.bucket.take(drop.items),
        before=sign * drop.items_before + 0.0,  # adding zero turns -0.0 into 0.0
        after=sign * drop.items_after + 0.0,
    )


def _to_score(metric: Metric, level: float) -> float | None:
    """Return the monitor's higher-is-better `level` as a score within the bounds of `metric`."""
    if math.isnan(level):
        return None
    lower_bound, upper_bound = metric.bounds or (-math.inf, math.inf)
    return min(max(metric.sign * level + 0.0, lower_bound), upper_bound)


def _find_notable_label_changes(runs: Sequence[RunInfo], good_row: int, bad_row: int) -> LabelChanges:
    """Return the labels that differ between two rows, except those that always change, such as a build id."""
    recent_runs = runs[max(good_row - _LABEL_LOOKBACK_RUNS, 0) : good_row + 1]
    change_counts = Counter(
        name
        for earlier, later in pairwise(recent_runs)
        for name in find_label_changes(earlier.labels, later.labels)
    )
    changes = find_label_changes(runs[good_row].labels, runs[bad_row].labels, declared_by_both=True)
    rare_names = [name for name in changes if change_counts[name] < len(recent_runs) / 2]
    return {name: changes[name] for name in (*_ALWAYS_REPORTED_LABELS, *rare_names) if name in changes}
