"""The table of recent runs on any branch, each with its verdict."""

import math
from dataclasses import dataclass
from typing import Any

import streamlit as st

from evaldash.analysis.outages import RunRole, classify_runs
from evaldash.api.review import get_run_review, load_recorded_review
from evaldash.api.verdict_records import RecordedVerdict, list_unimported_verdicts
from evaldash.api.workspace import Workspace
from evaldash.dashboard.components import pickers, tables, url
from evaldash.dashboard.components.banner import VERDICT_COLOURS
from evaldash.dashboard.components.cache import ResultCache, get_result_cache
from evaldash.dashboard.views.compare.selection import build_compare_parameters
from evaldash.gating.review import Review
from evaldash.model import formatting
from evaldash.model.run_info import DEFAULT_NAME, RunInfo
from evaldash.reports import review as review_text

PAGE_SIZE = 10

_COMMIT_LENGTH = 8
_ROLE_NOTES = {RunRole.TRIAL: "trial run", RunRole.OUTAGE: "likely outage", RunRole.SAMPLE: "sample"}
_SOURCE_HELP = (
    "Gate: the verdict that the gate recorded. "
    "Computed: the gate recorded none, so the run was evaluated now, with the current policy."
)


@dataclass(frozen=True, eq=False)
class RunRow:
    """One row of the table: its cells by column, and the URL parameters of its Compare page."""

    cells: dict[str, Any]
    compare_parameters: dict[str, str | None]


def show_recent_runs(suite: str | None, system: str | None) -> None:
    """Show one page of the runs of `suite` and `system`. None selects all."""
    result_cache = get_result_cache()
    page_count = math.ceil(len(result_cache.call_cached(_list_runs, suite, system)) / PAGE_SIZE)
    page = next(
        (number for number in range(1, page_count + 1) if str(number) == url.get_parameter("page")), 1
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.subheader("Recent runs", anchor=False, width="content")
        st.caption("Click a run to open its comparison.")
        if page_count > 1:
            st.pagination(page_count, **pickers.bind_to_url("page", page))
    with st.spinner("Reading the verdicts"):
        rows = get_run_rows(result_cache, suite, system, page)
    frame = tables.build_frame([row.cells for row in rows]).dropna(axis="columns", how="all")
    if set(frame["Suite"]) == set(result_cache.catalog.suites) and frame["Suite"].nunique() == 1:
        frame = frame.drop(columns="Suite")
    columns = {
        "Verdict": tables.build_label_column("Verdict", VERDICT_COLOURS),
        "Source": st.column_config.Column(help=_SOURCE_HELP),
        # Streamlit underestimates the width of a column that is mostly empty.
        "Change": st.column_config.Column(width=100),
        "Reason": st.column_config.Column(width=340),
    }

    def open_comparison(row_index: int | None) -> None:
        if row_index is not None:
            url.switch_page("compare", **rows[row_index].compare_parameters)

    tables.show_table(frame, "recent", columns=columns, on_select=open_comparison)


def get_run_rows(
    result_cache: ResultCache, suite: str | None = None, system: str | None = None, page: int = 1
) -> list[RunRow]:
    """Return the rows of the table's page number `page`. The other arguments are as in `show_recent_runs`."""
    runs = result_cache.call_cached(_list_runs, suite, system)[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    return [
        result_cache.call_cached(_build_unimported_row, run)
        if isinstance(run, RecordedVerdict)
        else result_cache.call_cached(_build_stored_row, run.suite, run.run_id)
        for run in runs
    ]


def format_review_score(review: Review) -> str:
    """Return the score that the verdict is based on, which includes reruns, or else the run's own."""
    if review.verdict:
        return formatting.format_score(review.verdict.evaluated_comparison.metric, review.verdict.score)
    run = review.candidate
    return formatting.format_score(run.metrics[run.primary], run.score)


def _list_runs(
    workspace: Workspace, suite: str | None, system: str | None
) -> list[RunInfo | RecordedVerdict]:
    """Return the stored runs, and the verdicts on runs that were never imported, newest first."""
    workspace = workspace.pin_catalog()

    def get_info(entry: RunInfo | RecordedVerdict) -> RunInfo:
        return entry.candidate if isinstance(entry, RecordedVerdict) else entry

    entries: list[RunInfo | RecordedVerdict] = [*list_unimported_verdicts(workspace)]
    for stored_suite in workspace.catalog().suites.values():
        entries += stored_suite.runs
    selected_entries = [
        entry
        for entry in entries
        if suite in (None, get_info(entry).suite) and system in (None, workspace.get_system(get_info(entry)))
    ]
    return sorted(selected_entries, key=lambda entry: get_info(entry).sort_key, reverse=True)


def _build_stored_row(workspace: Workspace, suite: str, run_id: str) -> RunRow:
    workspace = workspace.pin_catalog()
    review = get_run_review(workspace, suite, run_id, with_history=False)
    system = workspace.get_system(review.candidate)
    role = classify_runs(workspace.catalog().get_suite(suite).get_mainline_runs(system)).get(run_id)
    note = _ROLE_NOTES.get(role) if role else None
    return _build_row(review, system, "excluded" if review.candidate.excluded else note)


def _build_unimported_row(workspace: Workspace, recorded: RecordedVerdict) -> RunRow:
    review = load_recorded_review(workspace, recorded, with_history=False)
    return _build_row(review, workspace.get_system(review.candidate), "not imported")


def _build_row(review: Review, system: str, note: str | None) -> RunRow:
    run = review.candidate
    source = "Gate" if review.recorded_at else "Computed"
    cells = {
        "Verdict": [review_text.format_outcome_label(review)],
        "Source": source if review.verdict else None,
        "Run": f"{run.run_id} ({note})" if note else run.run_id,
        "Suite": run.suite,
        "System": None if system == DEFAULT_NAME or system in run.run_id else system,
        "Score": format_review_score(review),
        "Change": _format_suite_change(review),
        "Reason": review_text.format_reason_label(review),
        "Time (UTC)": formatting.format_date_time(run.timestamp),
        "Items": formatting.format_integer(run.n_items),
        "Branch": run.labels.get("branch"),
        "Commit": run.labels.get("commit", "")[:_COMMIT_LENGTH] or None,
        "Compared with": review_text.format_baseline_label(review),
    }
    return RunRow(cells, build_compare_parameters(review))


def _format_suite_change(review: Review) -> str | None:
    delta = review.suite_delta
    if delta is None or review.comparison is None:
        return None
    return formatting.format_delta(review.comparison.metric, delta)
