"""The Drift page's table of alarms, and its panels for one alarm and for one run."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import streamlit as st

from evaldash.analysis.alarms import Alarm
from evaldash.analysis.drift import DriftReport
from evaldash.analysis.outages import RunRole
from evaldash.api.commits import read_commits
from evaldash.api.items import load_label_totals
from evaldash.api.workspace import Workspace
from evaldash.charts.control_chart import format_series_label
from evaldash.charts.units import to_display_units
from evaldash.dashboard.components import tables, url
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.findings import show_alarm_findings
from evaldash.dashboard.components.scope import HistoryScope
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.components.units import build_score_column
from evaldash.dashboard.views.drift.run_notices import show_exclusion_form
from evaldash.dashboard.views.items.commit_list import show_commits
from evaldash.dashboard.views.items.item_drawer import open_item
from evaldash.errors import format_name_list
from evaldash.model import formatting
from evaldash.model.formatting import format_count, truncate_middle
from evaldash.model.metric import Metric
from evaldash.model.run_info import RunInfo
from evaldash.reports.drift import describe_alarm, describe_marker, list_alarm_details
from evaldash.reports.runs import describe_exclusion, format_run_times

ALARM_STATE_LABELS = {"open": "Open", "recovered": "Recovered", "signed_off": "Signed off"}
ALARM_STATE_COLOURS = {"open": "red", "recovered": "blue", "signed_off": "gray"}
ROLE_DESCRIPTIONS = {
    RunRole.TRIAL: "A trial run: it has far fewer items than the runs around it.",
    RunRole.INCOMPLETE: "An incomplete run: it stopped early, or at least half of its items have no score.",
    RunRole.SAMPLE: "A sample of the suite.",
}


def get_selected_alarm(alarms: Sequence[Alarm], bucket: str | None) -> Alarm | None:
    """Return the alarm that the URL names, by default the first. Within one run, `bucket` has priority."""
    if url.get_parameter("alarm") is None and alarms:
        url.set_default("alarm", alarms[0].run_id)
    run_id = url.get_parameter("alarm")
    matching_alarms = [alarm for alarm in alarms if alarm.run_id == run_id]
    if run_id is not None and not matching_alarms:
        message = f"This link names an alarm at run {run_id!r}, but these runs and settings give none there."
        st.warning(escape_markdown(message), icon=":material/error:")
    return min(matching_alarms, key=lambda alarm: alarm.bucket != bucket, default=None)


def show_latest_run_warning(scope: HistoryScope, report: DriftReport) -> None:
    """Show a warning if the latest representative run is unusually bad but has not raised an alarm."""
    history = report.history
    metric = history.metric
    series = report.overall
    rows = report.select_representative_runs(series).nonzero()[0]
    if not len(rows):
        return
    row = int(rows[-1])
    run = report.runs[row]
    subject = "The latest run" if run is report.runs[-1] else f"Run {truncate_middle(run.run_id)}"
    band = (series.low[row], series.high[row])
    worse_edge = band[0] if metric.higher_is_better else band[1]
    spiking_series = [bucket or "the whole suite" for bucket, spike_run in report.spikes if spike_run is run]
    if spiking_series:
        text = f"{subject} exceeded the control limit in {format_name_list(spiking_series, 3)}."
    elif metric.sign * series.score[row] < metric.sign * worse_edge and not report.open_alarms:
        text = (
            f"{subject} is at {formatting.format_score(metric, series.score[row])}, outside the expected "
            f"range of {formatting.format_score_interval(metric, band)}."
        )
    else:
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f":orange-badge[Not an alarm yet] {escape_markdown(text)}", width="content")
        scope.show_previous_run_link(history, run.run_id)


def show_alarm_table(report: DriftReport, alarms: Sequence[Alarm], selected_alarm: Alarm | None) -> None:
    """Show `alarms` of `report` in a table whose rows select an alarm."""
    metric = report.history.metric
    run_times = format_run_times(report.runs)
    frame = pd.DataFrame(
        {
            "Alarm in": [format_series_label(alarm.bucket) for alarm in alarms],
            "State": [_format_state(alarm) for alarm in alarms],
            "Onset": [run_times[alarm.onset_run_id] for alarm in alarms],
            "Before": to_display_units(metric, [alarm.before for alarm in alarms]),
            "After": to_display_units(metric, [alarm.after for alarm in alarms]),
            "Items": [len(alarm.items) for alarm in alarms],
            "What changed": [_format_cause(alarm) for alarm in alarms],
        }
    )
    columns = _build_mean_columns(metric) | {
        "Onset": st.column_config.Column(help="The most probable first bad run."),
        "Items": st.column_config.Column(help="The number of items that account for the change."),
    }

    def select_alarm(row: int | None) -> None:
        if row is not None:
            url.set_parameters(alarm=alarms[row].run_id, bucket=alarms[row].bucket, run=None)

    selected_row = alarms.index(selected_alarm) if selected_alarm else None
    tables.show_table(
        frame, "alarms", columns=columns, on_select=select_alarm, selected_row=selected_row, rows=8
    )


def show_alarm(scope: HistoryScope, report: DriftReport, alarm: Alarm) -> None:
    """Show the panel of `alarm`, and open the drawer if the URL names an item."""
    metric = report.history.metric
    baseline_id = alarm.last_good.run_id
    with st.container(border=True, gap="xsmall"):
        onset_time = escape_markdown(format_run_times(report.runs)[alarm.onset_run_id])
        title = escape_markdown(truncate_middle(format_series_label(alarm.bucket), 40))
        badge = f":{ALARM_STATE_COLOURS[alarm.state]}-badge[{_format_state(alarm)}]"
        st.markdown(f"{badge} **{title}: onset {onset_time}**")
        st.markdown(escape_markdown(describe_alarm(metric, alarm)))
        scope.show_compare_link(
            "Compare across the onset", baseline_id, alarm.onset_run_id, bucket=alarm.bucket
        )
        if alarm.bucket not in (None, url.get_parameter("bucket")):
            st.button(
                "Chart this bucket",
                icon=":material/monitoring:",
                on_click=lambda: url.set_parameters(bucket=alarm.bucket),
            )
        show_alarm_findings(report.history, alarm)
        _show_alarm_items(metric, alarm)
        st.caption("  \n".join(map(escape_markdown, list_alarm_details(alarm))))
        good_commit, bad_commit = alarm.label_changes.get("commit", (None, None))
        if good_commit and bad_commit and not alarm.outage_reason:
            show_commits(call_cached(read_commits, scope.suite, good_commit, (bad_commit,)))

    item_id = url.get_parameter("item")
    if metric.pass_threshold is not None:
        open_item(scope, alarm.items.ids, alarm)
    elif item_id is not None:  # without a threshold the item has no state, so Compare shows its two results
        url.switch_page(
            "compare", **scope.parameters, baseline=baseline_id, candidate=alarm.onset_run_id, item=item_id
        )


def show_run(scope: HistoryScope, report: DriftReport, run_id: str) -> None:
    """Show the panel of the run `run_id`, which need not be in the history of `report`."""
    history = report.history
    run = scope.catalog_suite.runs_by_id.get(run_id)
    with st.container(border=True, gap="xsmall"):
        with st.container(horizontal=True, horizontal_alignment="distribute", vertical_alignment="center"):
            st.markdown(f"**Run {escape_markdown(truncate_middle(run_id, 40))}**", width="content")
            st.button(
                "Close",
                icon=":material/close:",
                type="tertiary",
                on_click=lambda: url.set_parameters(run=None),
            )
        if run is None:
            st.markdown("This run is not here. It may have been removed.")
            return
        st.caption("  \n".join(map(escape_markdown, _list_run_details(report, run))))
        if run_id in history.row_by_run_id:
            if report.buckets and run.n_items:
                _show_bucket_totals(scope, history.metric, run_id)
            scope.show_previous_run_link(history, run_id)
            if history.row_by_run_id[run_id] and history.metric.pass_threshold is not None:
                scope.show_link(
                    "items", "Items that went from pass to fail", ":material/list:", run=run_id, current=0
                )
        show_exclusion_form(scope, run, "run")


def _show_alarm_items(metric: Metric, alarm: Alarm) -> None:
    items = alarm.items
    if not len(items):
        st.markdown("No item stands out: the change is spread over many.")
        return
    st.markdown(
        f"**{format_count(len(items), 'item accounts', 'items account')} for it**, largest change first"
    )
    frame = pd.DataFrame(
        {
            "Item": items.ids.to_pylist(),
            "Before": to_display_units(metric, items.before),
            "After": to_display_units(metric, items.after),
        }
    )
    columns = {"Item": st.column_config.Column(width=150), **_build_mean_columns(metric)}
    tables.show_item_table(frame, "alarm-items", columns=columns, rows=8)


def _list_run_details(report: DriftReport, run: RunInfo) -> list[str]:
    lines = [
        f"{formatting.format_date_time(run.timestamp)} UTC",
        f"{format_count(run.n_items, 'item')}, {format_count(run.n_errors, 'error')}",
        *(f"{name}: {truncate_middle(value)}" for name, value in run.labels.items()),
        *(describe_marker(marker) for marker in report.markers if marker.run.run_id == run.run_id),
    ]
    role = report.history.roles.get(run.run_id)
    if role in ROLE_DESCRIPTIONS:
        lines.append(ROLE_DESCRIPTIONS[role])
    if run.excluded:
        lines.append(f"It was {describe_exclusion(run.excluded)}")
    return lines


def _show_bucket_totals(scope: HistoryScope, metric: Metric, run_id: str) -> None:
    totals = call_cached(_load_bucket_totals, scope, run_id)
    if totals is None:
        return
    frame = pd.DataFrame(
        {
            "Bucket": totals["value"],
            "Score": to_display_units(metric, totals["mean"]),
            "Scored": totals["n_scored"],
            "Errors": totals["n_errors"],
        }
    )
    tables.show_table(frame, "run-buckets", columns={"Score": build_score_column(metric)}, rows=5)


def _load_bucket_totals(workspace: Workspace, scope: HistoryScope, run_id: str) -> dict[str, Any] | None:
    """Return the totals of a run by bucket, or None if the run lacks the column that defines the buckets."""
    run = workspace.load(scope.catalog_suite.runs_by_id[run_id])
    if not run.has_column(scope.by):
        return None
    return dict(load_label_totals(workspace, run, scope.metric, scope.by).to_pydict())


def _format_state(alarm: Alarm) -> str:
    """Return the label of the state of `alarm`. The end of an outage does not imply a recovered score."""
    return "Ended" if alarm.outage_reason and alarm.state == "recovered" else ALARM_STATE_LABELS[alarm.state]


def _format_cause(alarm: Alarm) -> str | None:
    return "likely outage" if alarm.outage_reason else ", ".join(alarm.label_changes) or None


def _build_mean_columns(metric: Metric) -> dict[str, Any]:
    help_template = "The mean score {} the onset, over the items that were scored on both sides."
    return {
        title: build_score_column(metric, help=help_template.format(title.lower()), width=68)
        for title in ("Before", "After")
    }
