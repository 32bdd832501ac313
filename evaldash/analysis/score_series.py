"""Scores over time, for line charts: each system of a suite, and each bucket of a system."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evaldash.analysis.alarms import Alarm
from evaldash.analysis.date_range import DateRange
from evaldash.analysis.drift import DriftReport
from evaldash.analysis.history import History
from evaldash.analysis.outages import classify_runs
from evaldash.model.arrays import BoolArray, FloatArray, IntArray, group_indices_by_code
from evaldash.model.run_info import RunInfo
from evaldash.model.suite import Suite

MAX_ENDPOINT_RUNS = 5  # averaged at each end of a bucket's series, so that one noisy run does not decide


@dataclass(frozen=True, eq=False, kw_only=True)
class SystemSeries:
    """One value per scored mainline run of a system, oldest first."""

    system: str
    runs: Sequence[RunInfo]
    score: FloatArray
    n_items: IntArray
    representative_mask: BoolArray

    @property
    def latest_index(self) -> int:
        """The index of the last representative run, or of the last run if none is representative."""
        indices = np.flatnonzero(self.representative_mask)
        return int(indices[-1]) if len(indices) else len(self.runs) - 1


def build_system_series(suite: Suite, metric: str, period: DateRange) -> list[SystemSeries]:
    """Return the series of each system that scored `metric` in `period`, longest first."""
    all_series = []
    for system in suite.systems:
        mainline = suite.get_mainline_runs(system)
        runs = [
            run
            for run in mainline[period.select_rows(mainline)]
            if metric in run.summaries and run.summaries[metric].n
        ]
        if not runs:
            continue
        roles = classify_runs(mainline)
        all_series.append(
            SystemSeries(
                system=system,
                runs=runs,
                score=np.array([run.summaries[metric].mean for run in runs]),
                n_items=np.array([run.summaries[metric].n for run in runs]),
                representative_mask=np.array([roles[run.run_id].is_representative for run in runs]),
            )
        )
    return sorted(all_series, key=lambda series: -len(series.runs))


def compute_moving_average(values: FloatArray, window: int) -> FloatArray:
    """Return the mean of each value and those before it, up to `window` values in all."""
    kernel = np.ones(window)
    sums = np.convolve(values, kernel)
    counts = np.convolve(np.ones(len(values)), kernel)
    return np.asarray(sums / counts)[: len(values)]


@dataclass(frozen=True, eq=False, kw_only=True)
class BucketSeries:
    """One value per representative run that scored a bucket, oldest first.

    Attributes:
        change: From the first to the last few runs since provenance last changed, over the items scored at
            both ends. None if there are no such items.
    """

    bucket: str
    runs: Sequence[RunInfo]
    score: FloatArray
    n_items: IntArray
    change: float | None
    alarms: Sequence[Alarm]
    has_worsening_trend: bool

    @property
    def open_alarm_count(self) -> int:
        return sum(alarm.is_open for alarm in self.alarms)


def build_bucket_series(report: DriftReport, rows: slice) -> list[BucketSeries]:
    """Return each bucket's series in the runs `rows`: open alarms first, then trends, then largest losses."""
    history = report.history
    bucket_codes, bucket_names = history.buckets
    columns_by_bucket = dict(
        zip(bucket_names, group_indices_by_code(bucket_codes, len(bucket_names)), strict=True)
    )
    displayed_rows = np.arange(len(report.runs))[rows]
    worsening_buckets = {trend.bucket for trend in report.trends if trend.is_worse}
    all_series = []
    for series in report.buckets:
        bucket = series.bucket or ""
        scored_rows = displayed_rows[report.select_representative_runs(series)[rows]]
        all_series.append(
            BucketSeries(
                bucket=bucket,
                runs=[report.runs[row] for row in scored_rows.tolist()],
                score=series.score[scored_rows],
                n_items=series.n_items[scored_rows],
                change=_compute_paired_change(history, scored_rows, columns_by_bucket[bucket]),
                alarms=[alarm for alarm in report.alarms if alarm.bucket == bucket],
                has_worsening_trend=bucket in worsening_buckets,
            )
        )
    sign = history.metric.sign
    return sorted(
        all_series,
        key=lambda series: (
            -series.open_alarm_count,
            not series.has_worsening_trend,
            sign * (series.change or 0),
        ),
    )


def _compute_paired_change(history: History, rows: IntArray, columns: IntArray) -> float | None:
    """Return `BucketSeries.change` for the items `columns` in the runs `rows`. Edited items do not count."""
    last_row = rows.max(initial=0)
    rows = rows[rows >= max((row for row in history.provenance_changes if row <= last_row), default=0)]
    if len(rows) < 2:
        return None
    edit_rows, edit_columns = history.edits.T
    columns = np.setdiff1d(columns, edit_columns[(edit_rows > rows[0]) & (edit_rows <= last_row)])
    endpoint_size = min(max(len(rows) // 4, 1), MAX_ENDPOINT_RUNS)
    first_means, last_means = (
        np.ma.masked_invalid(history.values[np.ix_(endpoint_rows, columns)]).mean(axis=0, dtype=float)
        for endpoint_rows in (rows[:endpoint_size], rows[-endpoint_size:])
    )
    item_changes = np.ma.compressed(last_means - first_means)
    return float(item_changes.mean()) if len(item_changes) else None
