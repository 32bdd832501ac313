"""The drawer for one item of a comparison: its history, its texts and both runs' outputs."""

from collections.abc import Mapping
from typing import Any

import streamlit as st
from markupsafe import Markup

from evaldash.analysis.attempts import Attempt
from evaldash.analysis.comparison import Comparison
from evaldash.analysis.explanation.findings import Finding
from evaldash.api.comparison_views import get_item_row, load_item_attempts
from evaldash.api.workspace import Workspace
from evaldash.dashboard.components import sparklines, url
from evaldash.dashboard.components.attempts import show_answers
from evaldash.dashboard.components.cache import call_cached, get_result_cache
from evaldash.dashboard.components.drawer import show_heading
from evaldash.dashboard.components.findings import show_item_finding
from evaldash.dashboard.components.markup import render_chip
from evaldash.model import formatting
from evaldash.model.arrays import StringArray
from evaldash.reports.comparison_text import describe_flip_cause, describe_item_history, format_item_score

FLIP_CHANGES = ("broken", "fixed")

_MAX_RUN_ID_LENGTH = 40
_CHANGE_LABELS = {"both_pass": "still passing", "both_fail": "still failing"}
_TONE_BY_CHANGE = {"broken": "worse", "worse": "worse", "fixed": "better", "better": "better"}


def format_item_change(change: str) -> str:
    """Return the label of `change`, which is one of `CHANGE_KINDS`."""
    return _CHANGE_LABELS.get(change, change.replace("_", " "))


def show_item(comparison: Comparison, listed_ids: StringArray, item_id: str, finding: Finding | None) -> None:
    """Show the item `item_id` with `finding` highlighted. Previous and Next step through `listed_ids`."""
    row = call_cached(get_item_row, comparison, item_id)
    metric = comparison.metric
    chip = render_chip(format_item_change(row["change"]), _TONE_BY_CHANGE.get(row["change"], "neutral"))
    show_heading(item_id, chip, row["bucket"], listed_ids)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.html(Markup("<div class='line'>{}</div>").format(_render_history(comparison, row)))
        if row["past_runs"]:
            url.show_link(
                "items",
                "History and first failure",
                icon=":material/history:",
                suite=comparison.candidate.suite,
                system=get_result_cache().store.get_system(comparison.candidate),
                metric=metric.name,
                item=item_id,
            )
    baseline_attempts, candidate_attempts = call_cached(_load_both_attempts, comparison, item_id)
    attempts_by_title = {}
    for role, run, attempts in (
        ("baseline", comparison.baseline, baseline_attempts),
        ("candidate", comparison.candidate, candidate_attempts),
    ):
        title = f"{role.capitalize()} · {formatting.truncate_middle(run.run_id, _MAX_RUN_ID_LENGTH)}"
        # The comparison has a score without a stored one if the run is not imported, or a rerun supplied it.
        if row[role] is not None and all(attempt.score is None for attempt in attempts):
            title += f" · counted as {format_item_score(metric, row[role], row[f'{role}_repeats'])}"
        attempts_by_title[title] = attempts
    if finding and item_id in finding.item_ids:
        show_item_finding(finding)
        show_answers(metric, attempts_by_title, finding.find_spans)
    else:
        show_answers(metric, attempts_by_title)


def _load_both_attempts(workspace: Workspace, comparison: Comparison, item_id: str) -> list[list[Attempt]]:
    runs = (comparison.baseline, comparison.candidate)
    return [load_item_attempts(workspace, run, comparison.metric.name, item_id) for run in runs]


def _render_history(comparison: Comparison, row: Mapping[str, Any]) -> Markup:
    if row["past"] is None:
        return Markup("<span class='quiet'>This item has too little pass and fail history to show.</span>")
    text = Markup("On the mainline: {}.").format(describe_item_history(row))
    if row["change"] in FLIP_CHANGES:
        cause = describe_flip_cause(comparison, row).capitalize()
        text += Markup(" Caused by this change? <b>{}.</b>").format(cause)
    return Markup('<img src="{source}" alt="{legend}" title="{legend}"><span>{text}</span>').format(
        source=sparklines.render_outcome_strip(row["strip"]), legend=sparklines.STRIP_LEGEND, text=text
    )
