"""The drawer for one item: its state, its first failure, its timeline and its answers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import streamlit as st

from evaldash.analysis.alarms import Alarm
from evaldash.analysis.attempts import Attempt
from evaldash.analysis.history import History
from evaldash.analysis.items import ItemDetails
from evaldash.analysis.outages import RunRole
from evaldash.analysis.tables import to_frame, to_rows
from evaldash.api.items import load_attempts, load_item_details
from evaldash.api.workspace import Workspace
from evaldash.charts.item_timeline import build_timeline_figure
from evaldash.dashboard.components import charts, url
from evaldash.dashboard.components.attempts import show_answers
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.drawer import open_drawer, show_heading
from evaldash.dashboard.components.markup import render_chip
from evaldash.dashboard.components.scope import HistoryScope, load_item_report
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.views.items.commit_list import show_commits
from evaldash.model.arrays import StringArray
from evaldash.model.formatting import MISSING_VALUE, truncate_middle
from evaldash.reports.items import MILESTONE_TITLES, STATE_DESCRIPTIONS, describe_failure_cause, format_state
from evaldash.reports.runs import format_run_times

type Timeline = Mapping[str, Any]  # `ItemDetails.timeline`

STATE_TONES = {"broken": "worse", "failing": "caution", "flaky": "caution", "fixed": "better"}
MILESTONE_HELP = {
    "first_failure": "The first mainline run in which it failed, not counting outages that have ended.",
    "failing_since": "The first run of its current failing streak.",
    "last_pass": "The latest mainline run in which it passed.",
}


def open_item(scope: HistoryScope, item_ids: StringArray, alarm: Alarm | None = None) -> None:
    """Open the drawer if the URL names an item.

    Args:
        scope: The history that the item is in.
        item_ids: The ids that Previous and Next step through.
        alarm: The alarm that lists the item. The drawer then shows the runs around its onset.
    """
    open_drawer(lambda item_id: _show_item(scope, item_id, item_ids, alarm))


def _show_item(scope: HistoryScope, item_id: str, item_ids: StringArray, alarm: Alarm | None) -> None:
    report = call_cached(load_item_report, scope)
    history = report.history
    column = history.get_column_index(item_id)
    (item,) = to_rows(report.to_columns(np.array([column])))
    details = call_cached(_load_details, scope, item_id)
    timeline = details.timeline
    run_times = format_run_times(history.runs)

    state = item["state"]
    show_heading(
        item_id, render_chip(format_state(state), STATE_TONES.get(state, "neutral")), item["bucket"], item_ids
    )
    retirement_note = " It is no longer in the suite." if item["retired"] else ""
    st.markdown(f"It {STATE_DESCRIPTIONS[state]}.{retirement_note}")
    with st.container(horizontal=True):
        for name, title in MILESTONE_TITLES.items():
            time = run_times.get(item[f"{name}_run_id"], MISSING_VALUE)
            st.metric(title, escape_markdown(time), help=MILESTONE_HELP[name], width="content")
        failures = f"{item['n_failures']:,} of {item['n_runs']:,}"
        st.metric("Failed", failures, help="Of the runs that scored it.", width="content")

    cause = report.causes[column]
    if alarm:
        default_runs = _select_runs_around_onset(history, timeline, alarm)
        onset_time = escape_markdown(run_times[alarm.onset_run_id])
        st.markdown(f"The answers below are from around the alarm's onset, {onset_time}.")
    else:
        default_runs = _select_runs_for_state(item, timeline)
        if description := describe_failure_cause(cause):
            st.markdown(f"**Between the last good and the first bad run:** {escape_markdown(description)}")
        show_commits(details.commits)
    _show_timeline(history, timeline)

    run_ids_by_title = _select_runs_from_url(timeline) or default_runs
    _show_answer_controls(scope, item, list(run_ids_by_title.values()))
    attempts_by_title = {
        f"{title} · {truncate_middle(run_id, 40)}": call_cached(_load_attempts, scope, run_id, item_id)
        for title, run_id in run_ids_by_title.items()
    }
    show_answers(history.metric, attempts_by_title)


def _show_answer_controls(scope: HistoryScope, item: Mapping[str, Any], shown_run_ids: list[str]) -> None:
    first_failure_id = item["first_failure_run_id"]
    with st.container(horizontal=True, vertical_alignment="center"):
        if first_failure_id is not None and first_failure_id not in shown_run_ids:
            st.button(
                "Show the first failing answer", on_click=lambda: url.set_parameters(at=first_failure_id)
            )
        if url.get_parameter("at") is not None:
            st.button(
                "Back to the default runs", type="tertiary", on_click=lambda: url.set_parameters(at=None)
            )
        if len(shown_run_ids) == 2:
            earlier_id, later_id = shown_run_ids
            scope.show_compare_link("Compare these two runs", earlier_id, later_id, item=item["item_id"])


def _find_scored_indices(timeline: Timeline, *outcomes: str) -> list[int]:
    """Return the indices of the results in `timeline` that have one of `outcomes`, outside outages."""
    results = enumerate(zip(timeline["outcome"], timeline["role"], strict=True))
    return [index for index, (outcome, role) in results if outcome in outcomes and role != RunRole.OUTAGE]


def _select_runs_from_url(timeline: Timeline) -> dict[str, str]:
    """Return the run in the parameter `at`, after the item's previous scored run. Empty if there is none."""
    run_ids = timeline["run_id"]
    selected_id = url.get_parameter("at")
    if selected_id is None or selected_id not in run_ids:
        return {}
    selected_index = run_ids.index(selected_id)
    earlier_indices = [
        index for index in _find_scored_indices(timeline, "pass", "fail") if index < selected_index
    ]
    if not earlier_indices:
        return {"Selected run": selected_id}
    return {"Previous scored run": run_ids[earlier_indices[-1]], "Selected run": selected_id}


def _select_runs_for_state(item: Mapping[str, Any], timeline: Timeline) -> dict[str, str]:
    """Return the runs whose answers explain the state of `item`, by title, oldest first."""
    run_ids = timeline["run_id"]
    last_pass_id = item["last_pass_run_id"]
    if last_pass_id and item["failing_since_run_id"]:
        titles = ("Last good", "First bad") if item["state"] == "broken" else ("Last pass", "Next failure")
        return dict(zip(titles, (last_pass_id, item["failing_since_run_id"]), strict=True))
    failure_indices = _find_scored_indices(timeline, "fail")
    if last_pass_id and failure_indices:
        return {"Last failure": run_ids[failure_indices[-1]], "Last pass": last_pass_id}
    return {"Latest": run_ids[-1]} if run_ids else {}


def _select_runs_around_onset(history: History, timeline: Timeline, alarm: Alarm) -> dict[str, str]:
    """Return the item's last pass before the onset of `alarm`, and its first failure from the onset on."""
    onset_row = history.row_by_run_id[alarm.onset_run_id]
    run_ids = timeline["run_id"]
    onset_index = sum(history.row_by_run_id[run_id] < onset_row for run_id in run_ids)
    passes = [run_ids[index] for index in _find_scored_indices(timeline, "pass") if index < onset_index]
    failures = [run_ids[index] for index in _find_scored_indices(timeline, "fail") if index >= onset_index]
    if alarm.outage_reason or not passes or not failures:
        return {"Before the onset": alarm.last_good.run_id, "At the onset": alarm.onset_run_id}
    return {"Last good": passes[-1], "First bad": failures[0]}


def _load_details(workspace: Workspace, scope: HistoryScope, item_id: str) -> ItemDetails:
    return load_item_details(workspace, call_cached(load_item_report, scope), item_id)


def _load_attempts(workspace: Workspace, scope: HistoryScope, run_id: str, item_id: str) -> list[Attempt]:
    return load_attempts(
        workspace, workspace.load(scope.catalog_suite.runs_by_id[run_id]), scope.metric, item_id
    )


def _show_timeline(history: History, timeline: Timeline) -> None:
    with st.container(gap="xxsmall"):
        st.caption("Click a run to read its answer beside the previous one.")
        charts.show_figure(
            build_timeline_figure(history, timeline),
            "timeline",
            alt="The item's result in each run",
            on_click=lambda point: url.set_parameters(at=timeline["run_id"][point["customdata"]]),
            data=lambda: to_frame(timeline),
        )
