"""The Drift page's settings, its choice of view, and its Alarms view."""

from itertools import compress

import streamlit as st

import evaldash
from evaldash.analysis.date_range import DateRange
from evaldash.analysis.drift import ARL_RANGE, DEFAULT_ARL, DriftReport
from evaldash.charts.control_chart import ChartWindow, format_series_label, list_spikes
from evaldash.dashboard.components import pickers, url
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.scope import HistoryScope, pick_effect_size
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.views.drift.alarms import (
    get_selected_alarm,
    show_alarm,
    show_alarm_table,
    show_latest_run_warning,
    show_run,
)
from evaldash.dashboard.views.drift.control_chart import show_control_chart
from evaldash.model import formatting
from evaldash.model.run_info import find_label_changes
from evaldash.reports.drift import describe_marker, describe_method, describe_trend
from evaldash.reports.runs import format_run_times

MAX_EXPANDED_NOTES = 8
# A link with any of these is about one system.
SINGLE_SYSTEM_PARAMETERS = ("system", "alarm", "bucket", "run")


def configure_drift_report(scope: HistoryScope) -> DriftReport:
    """Show the popover with the detector's settings, and return the report for them."""
    with st.popover("Sensitivity", icon=":material/tune:"):
        arl = pickers.pick_number(
            "arl",
            "Runs between false alarms",
            DEFAULT_ARL,
            *ARL_RANGE,
            help="On average, for the suite and all its buckets together. Fewer detects drops sooner.",
            width=260,
            resets=["alarm"],
        )
        shift = pick_effect_size(
            scope,
            "shift",
            "Shift to detect",
            0.0,
            help="The size of change that the CUSUM detects fastest. At 0 it follows the measured noise.",
            width=260,
            resets=["alarm"],
        )
        detrend = pickers.pick_boolean(
            "detrend",
            "Remove linear trends",
            help="Detect steps on top of a linear trend, and raise no alarm for the trend itself.",
            resets=["alarm"],
        )
    report: DriftReport = call_cached(
        evaldash.drift, **scope.parameters, shift=shift or None, arl=arl, detrend=detrend
    )
    return report


def list_requested_parameters() -> set[str]:
    """Return those of `SINGLE_SYSTEM_PARAMETERS` that are set. Call it before a picker writes one."""
    return {name for name in SINGLE_SYSTEM_PARAMETERS if url.get_parameter(name) is not None}


def pick_view(report: DriftReport, requested_parameters: set[str]) -> str:
    """Show the view switch, and return the view. Its default depends on `list_requested_parameters`."""
    titles = {
        "alarms": "Alarms",
        "buckets": f"Buckets {len(report.buckets)}" if report.buckets else "Buckets",
    }
    if report.holdout:
        titles["holdout"] = "Holdout gap"

    if url.get_parameter("view") not in titles:  # another metric or system may lack the view
        default_view = "alarms"
        if report.buckets and not report.overall.monitored_run_count and requested_parameters <= {"system"}:
            default_view = "buckets"
        url.set_default("view", default_view)
    return str(pickers.pick_segment("view", "View", titles))


def show_summary(scope: HistoryScope, report: DriftReport) -> None:
    """Show the lines under the headline of one system: the next step, and any warning on its latest run."""
    runs = report.runs
    if len(runs) == 1:
        url.show_link("import", "Import more runs", icon=":material/upload:")
    elif report.overall.n_items.any() and not report.overall.monitored_run_count:
        _show_latest_comparison_link(scope, report)
    show_latest_run_warning(scope, report)


def show_alarms(scope: HistoryScope, report: DriftReport, bucket: str | None, period: DateRange) -> None:
    """Show the Alarms view of `bucket`, or of the whole suite if it is None, for the runs in `period`."""
    series = report.get_series(bucket)
    alarms = report.select_alarms(bucket, period)
    selected_alarm = get_selected_alarm(alarms, bucket)
    run_id = url.get_parameter("run")
    chart_area, panel_area = st.columns([8, 5]) if selected_alarm or run_id else (st.container(), None)
    with chart_area:
        show_control_chart(
            ChartWindow(report, series, period.select_rows(report.runs)), alarms, selected_alarm
        )
        if alarms:
            show_alarm_table(report, alarms, selected_alarm)
        if hidden_count := len(report.alarms) - len(alarms):
            hidden_alarms = formatting.format_count(hidden_count, "alarm is", "alarms are")
            st.markdown(f"{hidden_alarms} outside this bucket or date range.")
        _show_notes(report, bucket, period)
    if panel_area:
        with panel_area:
            if run_id:
                show_run(scope, report, run_id)
            if selected_alarm:
                show_alarm(scope, report, selected_alarm)


def _show_latest_comparison_link(scope: HistoryScope, report: DriftReport) -> None:
    """Show a link that compares the latest representative run with the latest comparable one, if any."""
    *earlier_runs, candidate = compress(report.runs, report.select_representative_runs(report.overall))
    for baseline in reversed(earlier_runs):
        if not find_label_changes(baseline.provenance, candidate.provenance, declared_by_both=True):
            label = "Until there are more runs, compare the last two comparable ones"
            scope.show_compare_link(label, baseline.run_id, candidate.run_id)
            return


def _show_notes(report: DriftReport, bucket: str | None, period: DateRange) -> None:
    """Show the trends, unconfirmed signals and events in `bucket` and `period`, and the method."""
    run_times = format_run_times(report.runs)
    trends = [
        describe_trend(report.history.metric, trend)
        for trend in sorted(report.trends, key=lambda trend: not trend.is_worse)
        if bucket in (None, trend.bucket) and period.has_overlap(trend.first_run, trend.last_run)
    ]
    spikes = [
        f"{run_times[run.run_id]}: {format_series_label(spike_bucket)}, "
        f"in run {formatting.truncate_middle(run.run_id)}."
        for spike_bucket, run in list_spikes(report, bucket)
        if period.has_overlap(run, run)
    ]
    events = [
        f"{run_times[marker.run.run_id]}: {describe_marker(marker)}"
        for marker in reversed(report.markers)
        if period.has_overlap(marker.run, marker.run)
    ]
    sections = {
        "Trends": trends,
        "Over the control limit, but too briefly for an alarm": spikes,
        "Events": events,
    }
    for title, sentences in sections.items():
        bullets = "\n".join(f"- {escape_markdown(sentence)}" for sentence in sentences)
        if len(sentences) > MAX_EXPANDED_NOTES:
            st.expander(f"{title} ({len(sentences):,})").markdown(bullets)
        elif sentences:
            st.markdown(f"**{title}**\n{bullets}")
    if method := describe_method(report):
        st.caption(escape_markdown(method))
