"""The findings that the dashboard shows: for a comparison, a drift alarm or an incident."""

import numpy as np

from evaldash.analysis.alarms import Alarm
from evaldash.analysis.comparison import Comparison
from evaldash.analysis.explanation.findings import Explanation
from evaldash.analysis.history import History
from evaldash.analysis.items import Incident
from evaldash.api.explain import explain_comparison, explain_runs
from evaldash.api.workspace import Workspace
from evaldash.gating.verdict import Verdict
from evaldash.model.arrays import FloatArray
from evaldash.model.run_info import RunInfo

# On each side of an alarm's onset, the nearest run is used in which the alarm's items show this fraction of
# their largest difference. More distant runs add few regressed items, and more unrelated changes.
MIN_DIFFERENCE_FRACTION = 0.9
MAX_LOOKBACK_RUNS = 30


def explain_stored_comparison(
    workspace: Workspace, comparison: Comparison, verdict: Verdict | None, bucket: str | None
) -> Explanation | None:
    """Return the explanation of `comparison` from its stored runs, or None if there is none.

    Args:
        workspace: The source of the runs' texts.
        comparison: The comparison.
        verdict: The verdict that `comparison` belongs to. If either run is not stored, its findings are used.
        bucket: Search only the items of this bucket. The findings of `verdict` always cover every bucket.
    """
    baseline = workspace.find_run(comparison.baseline)
    candidate = workspace.find_run(comparison.candidate)
    recorded = verdict.explanation if verdict else None
    if recorded and recorded.metric.name == comparison.metric.name and not (baseline and candidate):
        return recorded
    if candidate is None:
        return None
    has_reruns = bool(verdict and verdict.rerun_runs)
    return explain_comparison(
        workspace, comparison, baseline, candidate, bucket=bucket, has_reruns=has_reruns
    )


def explain_alarm(workspace: Workspace, history: History, alarm: Alarm) -> Explanation:
    """Return what the items of `alarm` have in common, or its regressed items if none stands out."""
    baseline, candidate = _select_alarm_runs(history, alarm)
    return explain_runs(
        workspace,
        workspace.load(baseline),
        workspace.load(candidate),
        metric=history.metric.name,
        by=history.by,
        bucket=alarm.bucket,
        item_ids=alarm.items.ids.to_pylist() or None,
    )


def explain_incident(workspace: Workspace, history: History, incident: Incident) -> Explanation:
    """Return what the items of `incident` have in common, between the last good run and the first bad one."""
    return explain_runs(
        workspace,
        workspace.load(incident.cause.last_good),
        workspace.load(incident.run),
        metric=history.metric.name,
        by=history.by,
        item_ids=history.items.ids.take(incident.columns).to_pylist(),
    )


def _select_alarm_runs(history: History, alarm: Alarm) -> tuple[RunInfo, RunInfo]:
    """Return the runs to compare, one on each side of the onset and with the same provenance.

    These are the adjacent runs after a sudden drop. In a gradual drift, few items differ between those.
    """
    if alarm.outage_reason or not len(alarm.items):
        return alarm.last_good, alarm.onset
    good_row = history.row_by_run_id[alarm.last_good.run_id]
    onset_row = history.row_by_run_id[alarm.onset_run_id]
    start_rows = [
        0,
        good_row - MAX_LOOKBACK_RUNS,
        *(row for row in history.provenance_changes if row <= good_row),
    ]
    end_rows = [len(history.runs), *(row for row in history.provenance_changes if row > onset_row)]
    if alarm.closing_run and alarm.closing_run.run_id in history.row_by_run_id:
        end_rows.append(history.row_by_run_id[alarm.closing_run.run_id])

    def select_nearest_run(
        first_row: int, other_rows: range, opposite_means: FloatArray, sign: int
    ) -> RunInfo:
        rows = [first_row, *(row for row in other_rows if not history.outage_mask[row])]
        scores = history.values[np.ix_(rows, alarm.items.columns)]
        differences = np.nansum(sign * (scores - opposite_means), axis=1)
        return history.runs[rows[np.argmax(differences >= MIN_DIFFERENCE_FRACTION * differences.max())]]

    sign = history.metric.sign
    return (
        select_nearest_run(good_row, range(max(start_rows), good_row)[::-1], alarm.items.after, sign),
        select_nearest_run(onset_row, range(onset_row + 1, min(end_rows)), alarm.items.before, -sign),
    )
