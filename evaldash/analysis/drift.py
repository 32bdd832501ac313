"""Drift in one system's history: control charts, alarms and slow trends, for the suite and each bucket."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any

import numpy as np
lazy import pandas as pd

from evaldash.analysis.alarms import Alarm, build_alarm
from evaldash.analysis.date_range import DateRange
from evaldash.analysis.drift_chart import (
    ControlChartSeries,
    EventMarker,
    HoldoutGap,
    build_markers,
    build_series,
    compute_holdout_gap,
)
from evaldash.analysis.history import History, mask_rows
from evaldash.analysis.tables import to_frame, to_rows
from evaldash.errors import InputError, NotFoundError, suggest_name
from evaldash.model.arrays import BoolArray, FloatArray, group_indices_by_code
from evaldash.model.display import Displayable
from evaldash.model.metric import RESOURCE_METRICS, Metric
from evaldash.model.run_info import RunInfo, format_timestamp
from evaldash.stats.cusum.config import CusumConfig, MetricKind
from evaldash.stats.cusum.episodes import Episode, EpisodeAnalyzer
from evaldash.stats.cusum.monitor import compute_chart
from evaldash.stats.cusum.reference import BucketLayout
from evaldash.stats.cusum.signals import ControlChart, HistoryEvents, LevelChange
from evaldash.stats.trend import LinearTrend, compute_levels, find_trend

DEFAULT_ARL = 365
ARL_RANGE = (10, 1_000_000)
TREND_ALPHA = 0.05  # for the suite and its buckets together


@dataclass(frozen=True, kw_only=True)
class Trend:
    """A linear trend between two runs, after removing any significant steps."""

    bucket: str | None
    first_run: RunInfo
    last_run: RunInfo
    n_runs: int
    delta: float  # from the first run to the last
    ci: tuple[float, float]
    p_value: float  # two-sided, corrected for the number of series
    is_worse: bool

    def to_dict(self) -> dict[str, Any]:
        return {
            "bucket": self.bucket,
            "first_run_id": self.first_run.run_id,
            "last_run_id": self.last_run.run_id,
            "n_runs": self.n_runs,
            "delta": self.delta,
            "ci": list(self.ci),
            "p_value": self.p_value,
            "worse": self.is_worse,
        }


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class DriftReport(Displayable):
    """The result of `drift`. `shift`, `arl` and `detrend` repeat its arguments."""

    history: History
    shift: float | None
    arl: float
    detrend: bool
    overall: ControlChartSeries
    buckets: Sequence[ControlChartSeries]  # by name; none where the suite has fewer than two
    alarms: Sequence[Alarm]  # oldest first
    spikes: Sequence[tuple[str | None, RunInfo]]  # the bucket and run of each unconfirmed signal
    trends: Sequence[Trend]
    markers: Sequence[EventMarker]
    holdout: HoldoutGap | None

    @property
    def runs(self) -> Sequence[RunInfo]:
        """The mainline runs, oldest first. Each array of a series has one value per run."""
        return self.history.runs

    @property
    def open_alarms(self) -> list[Alarm]:
        return [alarm for alarm in self.alarms if alarm.is_open]

    @property
    def table(self) -> pd.DataFrame:
        """One row per alarm."""
        return to_frame([alarm.to_row() for alarm in self.alarms], ["bucket", "run_id", "onset_run_id"])

    def chart(self, bucket: str | None = None) -> pd.DataFrame:
        """Return the control chart of `bucket`, or by default of the whole suite, with one row per run."""
        frame = to_frame(self._build_run_columns() | self.get_series(bucket).to_columns())
        return frame.astype({"timestamp": "datetime64[us, UTC]"})

    def get_series(self, bucket: str | None) -> ControlChartSeries:
        """Return the series of `bucket`, or of the whole suite if it is None."""
        series_by_bucket = {series.bucket: series for series in (self.overall, *self.buckets)}
        if bucket not in series_by_bucket:
            suggestion = suggest_name(bucket or "", filter(None, series_by_bucket))
            raise NotFoundError(f"There is no bucket {bucket!r}. {suggestion}")
        return series_by_bucket[bucket]

    def select_representative_runs(self, series: ControlChartSeries) -> BoolArray:
        """Return a mask of the representative runs that scored `series`, or of all if none is."""
        is_scored = series.n_items > 0
        mask = is_scored & self.history.representative_mask
        return np.asarray(mask if mask.any() else is_scored)

    def select_alarms(self, bucket: str | None, period: DateRange) -> list[Alarm]:
        """Return the alarms that were open at some time in `period`: those still open first, then the newest.

        Args:
            bucket: Keep only the alarms that name this bucket. None keeps all.
            period: The date range.
        """
        alarms = [
            alarm
            for alarm in self.alarms
            if bucket in (None, alarm.bucket, *alarm.buckets)
            and period.has_overlap(alarm.onset, alarm.closing_run)
        ]
        return sorted(alarms, key=lambda alarm: (alarm.is_open, alarm.onset.sort_key), reverse=True)

    def to_dict(self) -> dict[str, Any]:
        history = self.history
        holdout_columns = self.holdout.to_columns() if self.holdout else {}
        return {
            "suite": history.suite,
            "system": history.system,
            "metric": history.metric.name,
            "by": history.by,
            "shift": self.shift,
            "arl": self.arl,
            "detrend": self.detrend,
            "n_runs": len(self.runs),
            "n_judged": self.overall.monitored_run_count,
            "alarms": [alarm.to_dict() for alarm in self.alarms],
            "spikes": [{"bucket": bucket, "run_id": run.run_id} for bucket, run in self.spikes],
            "trends": [trend.to_dict() for trend in self.trends],
            "markers": [marker.to_dict() for marker in self.markers],
            "runs": to_rows(self._build_run_columns() | self.overall.to_columns() | holdout_columns),
            "buckets": [series.get_latest_values() for series in self.buckets],
            "damaged": list(history.corrupt_runs),
        }

    def _build_run_columns(self) -> dict[str, Any]:
        return {
            "run_id": [run.run_id for run in self.runs],
            "timestamp": [format_timestamp(run.timestamp) for run in self.runs],
        }


def detect_drift(
    history: History,
    *,
    shift: float | None = None,
    arl: float = DEFAULT_ARL,
    detrend: bool = False,
    restarts: Collection[str] = (),
) -> DriftReport:
    """Monitor `history` run by run, and return its control charts, alarms and trends.

    Args:
        history: One system's mainline.
        shift: The drop to detect, in the metric's units. By default it follows the measured noise.
        arl: The mean number of runs between false alarms, for the suite and its buckets together.
        detrend: Whether to remove a linear trend before charting.
        restarts: The ids of the runs at which a sign-off takes effect.
    """
    metric = history.metric
    _validate_options(metric, shift, arl)
    config = CusumConfig(kind=_get_metric_kind(metric), arl=arl, shift=shift, detrend=detrend)
    bucket_codes, bucket_names = history.buckets
    bucket_codes = np.maximum(bucket_codes, 0)
    layout = BucketLayout(bucket_codes)
    series_buckets = [None, *(bucket_names if len(bucket_names) > 1 else [None])]
    signoff_rows = [row for row, run in enumerate(history.runs) if run.run_id in restarts]
    markers = build_markers(history, signoff_rows)
    events = _build_events(history, markers)
    all_values = history.values if metric.higher_is_better else -history.values
    # An outage in the reference would lower the target and widen the band, and so hide a later drop.
    values = mask_rows(all_values, history.outage_mask)

    chart = compute_chart(values, layout, config, events)
    level, paired_count = compute_levels(values, layout, events.breaks, events.edits)
    analyzer = EpisodeAnalyzer(
        matrix=values,
        buckets=bucket_codes,
        events=events,
        chart=chart,
        level=level,
        paired_count=paired_count,
    )
    episodes = {change: analyzer.describe_episode(change) for change in chart.alarms}
    episodes |= _describe_outages(history, replace(analyzer, matrix=all_values))
    alarms = [
        build_alarm(
            history, change, episodes[change], series_buckets=series_buckets, signoff_rows=signoff_rows
        )
        for change in sorted(episodes, key=lambda change: episodes[change].alarm_run)
    ]
    full_chart = _add_outage_scores(chart, all_values, layout, history.outage_mask)
    overall = build_series(full_chart, 0, None, metric)
    bucket_series = [
        build_series(full_chart, series, bucket, metric)
        for series, bucket in enumerate(series_buckets)
        if bucket is not None
    ]
    return DriftReport(
        history=history,
        shift=None if shift is None else float(shift),
        arl=float(arl),
        detrend=detrend,
        overall=overall,
        buckets=sorted(bucket_series, key=lambda series: series.bucket or ""),
        alarms=alarms,
        spikes=[(series_buckets[change.series], history.runs[change.run]) for change in chart.spikes],
        trends=_find_trends(history, series_buckets, analyzer, config),
        markers=markers,
        holdout=compute_holdout_gap(history, overall),
    )


def _validate_options(metric: Metric, shift: float | None, arl: float) -> None:
    min_arl, max_arl = ARL_RANGE
    if not min_arl <= arl <= max_arl:
        raise InputError(
            f"--arl is the mean number of runs between false alarms, from {min_arl} to {max_arl:,}; "
            f"got {arl:g}."
        )
    if shift is not None and not 0 < shift < math.inf:
        raise InputError(f"--shift is the size of the drop to detect, a number above 0; got {shift:g}.")
    if shift is not None and shift > 1 and metric.is_rate:
        raise InputError(
            f"Metric {metric.name!r} lies on 0..1, so it cannot drop by {shift:g}. "
            f"For {shift:g} points, use --shift {shift / 100:g}."
        )


def _get_metric_kind(metric: Metric) -> MetricKind:
    if metric.name in RESOURCE_METRICS:
        return "resource"
    return "rate" if metric.is_rate else "other"


def _build_events(history: History, markers: Sequence[EventMarker]) -> HistoryEvents:
    rows_by_kind = defaultdict(set)
    for marker in markers:
        rows_by_kind[marker.kind].add(history.row_by_run_id[marker.run.run_id])
    edit_rows, edit_columns = history.edits.T
    edit_groups = group_indices_by_code(edit_rows, len(history.runs))
    return HistoryEvents(
        breaks=rows_by_kind["provenance"],
        accepted=rows_by_kind["sign_off"],
        edits={row: edit_columns[indices] for row, indices in enumerate(edit_groups) if len(indices)},
        switches=rows_by_kind["model"],
    )


def _describe_outages(history: History, analyzer: EpisodeAnalyzer) -> dict[LevelChange, Episode]:
    """Return an episode for each sequence of consecutive outage runs whose score was significantly worse."""
    episodes = {}
    for is_outage, group in groupby(range(len(history.runs)), history.outage_mask.__getitem__):
        rows = list(group)
        scored_rows = [row for row in rows if is_outage and not np.isnan(history.values[row]).all()]
        if not scored_rows:
            continue
        onset = scored_rows[0]
        change = LevelChange(
            series=0, is_drop=True, run=onset, onset=onset, earliest_onset=onset, latest_onset=onset
        )
        if episode := analyzer.describe_outage(change, stop=rows[-1] + 1):
            episodes[change] = episode
    return episodes


def _add_outage_scores(
    chart: ControlChart, values: FloatArray, layout: BucketLayout, outage_mask: BoolArray
) -> ControlChart:
    """Return `chart` with the scores of the outage runs, which are displayed but not monitored."""
    scores = chart.score.copy()
    scored_counts = chart.scored_count.copy()
    for row in np.flatnonzero(outage_mask):
        score_sums, counts = layout.sum_by_series(np.array(layout.sort_scores(values[row])))
        scores[row] = score_sums / np.where(counts, counts, np.nan)
        scored_counts[row] = counts
    return replace(chart, score=scores, scored_count=scored_counts)


def _find_trends(
    history: History, series_buckets: Sequence[str | None], analyzer: EpisodeAnalyzer, config: CusumConfig
) -> list[Trend]:
    """Return the most significant trend of each series in each segment between provenance changes.

    The Bonferroni correction gives half of `TREND_ALPHA` to the suite and half to its buckets. A series
    divides its part among its segments in proportion to their lengths.
    """
    chart = analyzer.chart
    segments = list(pairwise([0, *sorted(analyzer.events.breaks), len(history.runs)]))
    bucket_count = sum(bucket is not None for bucket in series_buckets)
    series_corrections = [2, *[2 * bucket_count] * bucket_count] if bucket_count else [1]
    trends = []
    for series, series_correction in enumerate(series_corrections):
        is_usable = chart.select_in_control_runs(series) & (analyzer.paired_count[:, series] > 0)
        for start, stop in segments:
            rows = start + np.flatnonzero(is_usable[start:stop])
            if not len(rows):
                continue
            correction = float(series_correction * is_usable.sum() / len(rows))
            fit = find_trend(
                rows,
                analyzer.level[rows, series],
                analyzer.paired_count[rows, series],
                TREND_ALPHA / correction,
            )
            item_fraction = float(chart.scored_count[rows, series].sum() / chart.scored_count[rows, 0].sum())
            min_shift = config.compute_min_shift(
                abs(chart.score[rows[0], series]), item_fraction=item_fraction
            )
            if fit and abs(fit.change) >= min_shift:
                trends.append(_build_trend(history, series_buckets[series], fit, correction))
    return trends


def _build_trend(history: History, bucket: str | None, fit: LinearTrend, correction: float) -> Trend:
    sign = history.metric.sign
    low, high = sorted((sign * fit.low, sign * fit.high))
    return Trend(
        bucket=bucket,
        first_run=history.runs[fit.first],
        last_run=history.runs[fit.last],
        n_runs=int(fit.last - fit.first + 1),
        delta=sign * fit.change,
        ci=(low, high),
        p_value=fit.p_value * correction,
        is_worse=fit.change < 0,
    )
