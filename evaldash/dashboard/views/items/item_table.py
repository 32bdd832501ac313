"""The Items page below its pickers: the filters, the heatmap, the incidents and the table of items."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import streamlit as st

from evaldash.analysis.date_range import DateRange
from evaldash.analysis.heatmap import Heatmap, build_heatmap
from evaldash.analysis.item_search import ItemFilter, ItemMatches
from evaldash.analysis.items import Commit, Incident, ItemReport
from evaldash.analysis.tables import to_frame
from evaldash.api.items import load_cause_commits, search_items
from evaldash.api.workspace import Workspace
from evaldash.dashboard.components import pickers, tables, url
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.findings import show_incident_findings
from evaldash.dashboard.components.scope import HistoryScope, load_item_report, show_empty_period
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.views.items.commit_list import show_commits
from evaldash.dashboard.views.items.heatmap import show_heatmap
from evaldash.dashboard.views.items.item_drawer import MILESTONE_HELP, open_item
from evaldash.model.arrays import StringArray
from evaldash.model.formatting import format_count, truncate_middle
from evaldash.reports.items import (
    MILESTONE_TITLES,
    STATE_DESCRIPTIONS,
    describe_failure_cause,
    format_cause_label,
    format_state,
)
from evaldash.reports.runs import format_run_times

COUNT_COLUMNS = ("Failures", "Runs")
FILTER_PARAMETERS = ("bucket", "search", "run", "incident", "state", "ranks")
STATE_HELP = "  \n".join(f"**{format_state(state)}**: {text}" for state, text in STATE_DESCRIPTIONS.items())


@dataclass(frozen=True, eq=False, kw_only=True)
class ItemTable:
    """The items that match a filter, as the page displays them."""

    matches: ItemMatches
    ids: StringArray
    frame: pd.DataFrame


def show_items(scope: HistoryScope, bucket: str | None, period: DateRange) -> None:
    """Show the items of `scope` in `bucket` that match the URL's filters, with the runs in `period`."""
    report = call_cached(load_item_report, scope)
    item_filter = _read_filter(scope, report, bucket)
    table = call_cached(_build_item_table, scope, item_filter)
    _show_filters(scope, report, item_filter, table.matches)
    open_item(scope, table.ids)
    if table.frame.empty:
        st.info("No item matches.", icon=":material/search_off:")
        cleared_filters = dict.fromkeys(FILTER_PARAMETERS)
        st.button("Clear the filters", on_click=lambda: url.set_parameters(**cleared_filters, current=0))
        return

    incidents = [incident for incident in report.incidents if period.has_overlap(incident.run, incident.run)]
    heatmap_area, incident_area = st.columns([5, 3]) if incidents else (st.container(), None)
    with heatmap_area:
        grid = call_cached(_build_heatmap, scope, item_filter, period)
        if grid is None:
            show_empty_period()
        elif len(report.history.runs) > 1:
            show_heatmap(report.history, table.matches, grid)
    if incident_area:
        with incident_area:
            _show_incident_table(report, incidents, item_filter.incident_run_id)
    tables.show_item_table(table.frame, "items", columns=_build_column_config())
    if holdout_count := len(report.history.holdout_ids):
        st.caption(f"{format_count(holdout_count, 'holdout item is', 'holdout items are')} not shown.")


def _read_filter(scope: HistoryScope, report: ItemReport, bucket: str | None) -> ItemFilter:
    """Return the filter in the URL. Retired items are hidden by default if they are the majority."""
    if url.get_parameter("current") is None and 2 * report.retired_mask.sum() > len(report.retired_mask):
        url.set_default("current", 1)
    state = url.get_parameter("state")
    ranks = re.fullmatch(r"([1-9][0-9]{0,9})-([0-9]{1,10})", url.get_parameter("ranks") or "")
    return ItemFilter(
        bucket=bucket,
        text=url.get_parameter("search") or "",
        failing_run_id=_read_run_id(scope, report),
        incident_run_id=_read_incident_run_id(report),
        hide_retired=url.get_parameter("current") == "1",
        state=state if state in STATE_DESCRIPTIONS else None,
        ranks=(int(ranks[1]), int(ranks[2])) if ranks else None,
    )


def _read_run_id(scope: HistoryScope, report: ItemReport) -> str | None:
    """Return the parameter `run`. If the history lacks that run, show a warning and return None."""
    run_id = url.get_parameter("run")
    if run_id is None or run_id in report.history.row_by_run_id:
        return run_id
    is_stored = run_id in scope.catalog_suite.runs_by_id
    reason = "is not in this mainline history" if is_stored else "is not here, and may have been removed"
    _show_link_warning(f"This link names run {run_id!r}, which {reason}.")
    if is_stored:
        url.show_link("compare", "See what flipped in it", suite=scope.suite, candidate=run_id)
    return None


def _read_incident_run_id(report: ItemReport) -> str | None:
    """Return the parameter `incident`. If that run has no incident, show a warning and return None."""
    run_id = url.get_parameter("incident")
    if run_id is None or any(incident.run.run_id == run_id for incident in report.incidents):
        return run_id
    _show_link_warning(f"This link names an incident at run {run_id!r}, but none is open there now.")
    return None


def _show_link_warning(message: str) -> None:
    st.warning(escape_markdown(f"{message} That filter is not applied."), icon=":material/error:")


def _show_filters(
    scope: HistoryScope, report: ItemReport, item_filter: ItemFilter, matches: ItemMatches
) -> None:
    state_titles = {
        state: f"{format_state(state).capitalize()} {count:,}"
        for state, count in matches.state_counts.items()
        if count or state == item_filter.state
    }
    item_count = format_count(len(matches.columns), "item")
    incident = next(
        (other for other in report.incidents if other.run.run_id == item_filter.incident_run_id), None
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        pickers.pick_segment("state", "State", state_titles, optional="All", resets=["ranks"])
        st.markdown("", help=STATE_HELP, width="content")
        pickers.ask_search_text(
            "search",
            "Search",
            resets=["ranks"],
            placeholder="Search ids and texts",
            icon=":material/search:",
            label_visibility="collapsed",
            width=220,
        )
        if matches.retired_count:
            label = f"Hide {matches.retired_count:,} retired"
            pickers.pick_boolean("current", label, resets=["ranks"], help="Items that have left the suite.")
        if item_filter.ranks:
            _show_filter_chip(f"Zoomed in on {item_count}", ranks=None)
        if run_id := item_filter.failing_run_id:
            _show_filter_chip(
                f"{item_count} went from pass to fail in {truncate_middle(run_id, 40)}", run=None, ranks=None
            )
            scope.show_previous_run_link(report.history, run_id)
        if incident:
            run_id = incident.run.run_id
            _show_filter_chip(
                f"{item_count} of the incident at {truncate_middle(run_id, 40)}", incident=None, ranks=None
            )
            scope.show_compare_link("Compare with the last good run", incident.cause.last_good.run_id, run_id)
    if incident:
        if description := describe_failure_cause(incident.cause):
            st.markdown(f"**What changed:** {escape_markdown(description)}")
        show_commits(call_cached(_load_incident_commits, scope, incident.run.run_id))
        show_incident_findings(report.history, incident)


def _show_filter_chip(text: str, **cleared_parameters: None) -> None:
    st.button(
        escape_markdown(text),
        icon=":material/close:",
        on_click=lambda: url.set_parameters(**cleared_parameters),
    )


def _show_incident_table(
    report: ItemReport, incidents: Sequence[Incident], selected_run_id: str | None
) -> None:
    run_ids = [incident.run.run_id for incident in incidents]
    run_times = format_run_times(report.history.runs)
    frame = pd.DataFrame(
        {
            "Date": [run_times[run_id] for run_id in run_ids],
            "Items": [len(incident.columns) for incident in incidents],
            "What changed": [format_cause_label(incident.cause) for incident in incidents],
            "Details": [describe_failure_cause(incident.cause) for incident in incidents],
            "Run": run_ids,
        }
    )

    def select_incident(row: int | None) -> None:
        parameters: dict[str, url.ParameterValue] = dict.fromkeys(FILTER_PARAMETERS)
        url.set_parameters(**parameters | {"incident": None if row is None else run_ids[row]})

    with st.container(gap="xsmall"):
        st.markdown(
            "**Incidents in the whole suite**",
            help="Items that broke in the same run and are still broken: more than chance explains.",
        )
        tables.show_table(
            frame,
            "incidents",
            columns={"Details": None, "Run": None},
            rows=7,
            selected_row=run_ids.index(selected_run_id) if selected_run_id in run_ids else None,
            on_select=select_incident,
        )


def _load_incident_commits(workspace: Workspace, scope: HistoryScope, run_id: str) -> list[Commit]:
    incidents = call_cached(load_item_report, scope).incidents
    cause = next(incident.cause for incident in incidents if incident.run.run_id == run_id)
    return load_cause_commits(workspace, scope.suite, cause)


def _build_item_table(workspace: Workspace, scope: HistoryScope, item_filter: ItemFilter) -> ItemTable:
    report = call_cached(load_item_report, scope)
    matches = search_items(workspace, report, item_filter)
    items = to_frame(report.to_columns(matches.columns))
    run_times = format_run_times(report.history.runs)
    causes = [report.causes[column] for column in matches.columns.tolist()]
    distinct_causes = {id(cause): cause for cause in causes}  # many items share one object
    descriptions = {key: describe_failure_cause(cause) for key, cause in distinct_causes.items()}
    frame = pd.DataFrame(
        {
            "Item": items["item_id"],
            "Bucket": items["bucket"],
            "State": items["state"].map(format_state).astype("str"),
            **{
                title: items[f"{name}_run_id"].map(run_times).astype("str")
                for name, title in MILESTONE_TITLES.items()
            },
            "Failures": items["n_failures"],
            "Runs": items["n_runs"],
            "What changed": pd.array([descriptions[id(cause)] for cause in causes], "str"),
        }
    )
    frame.loc[items["retired"], "State"] += ", retired"
    frame = frame.drop(columns=[name for name in ("Bucket", "What changed") if frame[name].isna().all()])
    # A categorical column sends each repeated text to the browser once.
    frame = frame.astype(
        {name: "int32" if name in COUNT_COLUMNS else "category" for name in frame.columns[1:]}
    )
    return ItemTable(matches=matches, ids=report.history.items.ids.take(matches.columns), frame=frame)


def _build_heatmap(
    _: Workspace, scope: HistoryScope, item_filter: ItemFilter, period: DateRange
) -> Heatmap | None:
    """Return the heatmap of the matching items, or None if no run lies in `period`."""
    report = call_cached(load_item_report, scope)
    rows = period.select_rows(report.history.runs)
    if rows.start == rows.stop:
        return None
    return build_heatmap(report, call_cached(_build_item_table, scope, item_filter).matches.columns, rows)


def _build_column_config() -> dict[str, Any]:
    help_texts = {
        "State": f"{STATE_HELP}  \n**retired**: no longer in the suite",
        **{title: MILESTONE_HELP[name] for name, title in MILESTONE_TITLES.items()},
        "What changed": "Between its last pass and its failing streak. Only a broken item names commits.",
    }
    return {
        **{title: st.column_config.TextColumn(help=text) for title, text in help_texts.items()},
        "Failures": st.column_config.NumberColumn(format="localized"),
        "Runs": st.column_config.NumberColumn(format="localized", help="The mainline runs that scored it."),
    }
