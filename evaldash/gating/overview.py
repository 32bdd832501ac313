"""The current status of a system: its latest verdict, its trend, its drift alarms and its broken items."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto

import numpy as np

from evaldash.analysis.alarms import Alarm
from evaldash.analysis.drift import DriftReport
from evaldash.analysis.history import History
from evaldash.analysis.items import build_item_report
from evaldash.gating.baseline import SignOff
from evaldash.gating.review import Review
from evaldash.model.arrays import FloatArray
from evaldash.model.metric import Metric
from evaldash.model.run_info import RunInfo

MAX_TREND_RUNS = 90
# A system is inactive if its last run is this much older than its suite's last run.
INACTIVITY_THRESHOLD = timedelta(days=45)


class Finding(Enum):
    """A reason why a system needs attention."""

    FAILED_CHECK = auto()
    INCOMPLETE = auto()
    NEEDS_BASELINE = auto()
    NO_VERDICT = auto()
    OPEN_ALARM = auto()
    UNREADABLE_RUN = auto()


_FINDING_BY_OUTCOME = {
    "fail": Finding.FAILED_CHECK,
    "incomplete": Finding.INCOMPLETE,
    "floors_only": Finding.NEEDS_BASELINE,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class TrendSummary:
    """The part of a system's drift report and item report that the Overview shows.

    Attributes:
        metric: The primary metric.
        runs: The latest mainline runs whose scores represent the suite.
        scores: The score of each of `runs`.
        provenance_change_rows: The indices in `runs` at which the provenance changed.
        onset_rows: The indices in `runs` at which an open alarm began.
        open_alarms: Newest first.
        closed_alarms: The alarms that recovered or were signed off, newest first.
        is_monitored: Whether the history is long enough to raise an alarm.
        broken_item_ids: The broken items, newest first. None if the metric has no pass threshold.
    """

    metric: Metric
    runs: Sequence[RunInfo]
    scores: FloatArray
    provenance_change_rows: Sequence[int]
    onset_rows: Sequence[int]
    open_alarms: Sequence[Alarm]
    closed_alarms: Sequence[Alarm]
    is_monitored: bool
    broken_item_ids: Sequence[str] | None

    @property
    def score_range(self) -> tuple[float, float] | None:
        """The lowest and the highest score, or None if there are fewer than two."""
        scores = self.scores[~np.isnan(self.scores)]
        return (float(scores.min()), float(scores.max())) if len(scores) > 1 else None


@dataclass(frozen=True, eq=False, kw_only=True)
class SystemStatus:
    """The status of one system.

    Attributes:
        suite: The suite's name.
        system: The system's name.
        review: The verdict on the latest run.
        is_inactive: Whether the system is no longer run; see `INACTIVITY_THRESHOLD`.
        skipped_trial_count: The number of trial runs that are later than the latest run.
        trend: None if the system has no readable mainline.
        signoffs: The chain of sign-offs that leads to the current baseline.
        read_errors: A message for each part of the history that could not be read.
    """

    suite: str
    system: str
    review: Review
    is_inactive: bool
    skipped_trial_count: int
    trend: TrendSummary | None
    signoffs: Sequence[SignOff]
    read_errors: Sequence[str]

    @property
    def latest_run(self) -> RunInfo:
        return self.review.candidate

    @property
    def open_alarms(self) -> Sequence[Alarm]:
        return self.trend.open_alarms if self.trend else ()

    @property
    def broken_item_ids(self) -> Sequence[str] | None:
        """None if the history is too short, or the metric has no pass threshold."""
        return self.trend.broken_item_ids if self.trend and self.trend.score_range else None

    @property
    def findings(self) -> list[Finding]:
        verdict = self.review.verdict
        findings = []
        if verdict is None:
            findings.append(Finding.NO_VERDICT)
        elif verdict.needs_attention and not self.review.is_accepted:
            findings.append(_FINDING_BY_OUTCOME[verdict.verdict])
        if self.open_alarms:
            findings.append(Finding.OPEN_ALARM)
        if self.read_errors:
            findings.append(Finding.UNREADABLE_RUN)
        return findings

    @property
    def largest_loss(self) -> float:
        """The suite's loss in an open alarm or since the baseline, whichever is larger.

        A metric that is not a rate gives it as a fraction of the score, so that suites can be ranked.
        """
        losses = [0.0]
        score = self.latest_run.score
        if self.trend:
            deltas = [alarm.delta for alarm in self.open_alarms if alarm.bucket is None]
            losses += [_normalize_loss(self.trend.metric, delta, score) for delta in deltas]
        comparison = self.review.comparison
        if comparison and not self.review.is_accepted:
            losses.append(_normalize_loss(comparison.metric, self.review.suite_delta, score))
        return max(losses)

    @property
    def sort_key(self) -> tuple[float, ...]:
        """Sorts the worst system first, and inactive systems last."""
        findings = self.findings
        has_loss = Finding.FAILED_CHECK in findings or Finding.OPEN_ALARM in findings
        return (
            self.is_inactive,
            not findings,
            not has_loss,
            -self.largest_loss if findings else 0.0,
            -len(findings),
            -len(self.broken_item_ids or ()),
        )


def summarize_trend(drift_report: DriftReport) -> TrendSummary:
    """Return the summary of `drift_report`, which keeps no reference to its score matrix."""
    history = drift_report.history
    rows = np.flatnonzero(history.representative_mask)[-MAX_TREND_RUNS:].tolist()
    runs = [history.runs[row] for row in rows]
    onset_run_ids = {alarm.onset_run_id for alarm in drift_report.open_alarms}
    return TrendSummary(
        metric=history.metric,
        runs=runs,
        scores=np.array([run.summaries[history.metric.name].mean for run in runs], float),
        provenance_change_rows=np.searchsorted(rows, list(history.provenance_changes)).tolist(),
        onset_rows=[index for index, run in enumerate(runs) if run.run_id in onset_run_ids],
        open_alarms=drift_report.open_alarms[::-1],
        closed_alarms=[alarm for alarm in reversed(drift_report.alarms) if not alarm.is_open],
        is_monitored=drift_report.overall.monitored_run_count > 0,
        broken_item_ids=_list_broken_item_ids(history),
    )


def _list_broken_item_ids(history: History) -> list[str] | None:
    if history.metric.pass_threshold is None:
        return None
    report = build_item_report(history)
    columns = report.selected_columns[np.isin(report.selected_columns, report.broken_columns)]
    return list(history.items.ids.take(columns).to_pylist())


def _normalize_loss(metric: Metric, delta: float | None, score: float | None) -> float:
    """Return the loss in `delta`: as it is for a rate, and otherwise relative to the size of `score`."""
    if not delta:
        return 0.0
    loss = -metric.sign * delta
    return loss if metric.is_rate else loss / (abs(score or 0.0) + abs(delta))
