"""The change of the score, and the two-by-two table of items that passed or failed in each run."""

import streamlit as st
from markupsafe import Markup, escape

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.comparison_queries import ItemGroup
from evaldash.analysis.difference import Difference
from evaldash.analysis.tables import to_rows
from evaldash.api.comparison_views import select_items
from evaldash.api.workspace import Workspace
from evaldash.dashboard.components import url
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.markup import render_chip, render_stat_card
from evaldash.gating.checks import compute_suite_delta, compute_suite_score
from evaldash.model import formatting
from evaldash.reports import comparison_text
from evaldash.reports.review import describe_flip_attribution

_ROW_HEADER_WIDTH = 96  # pixels; equal to the first column of `.flip-head` in style.css
_MAX_BUCKET_LENGTH = 18
_CELL_LABELS_BY_ROW = {
    "Passed before": {ItemGroup.BOTH_PASS: "still pass", ItemGroup.BROKEN: "broken"},
    "Failed before": {ItemGroup.FIXED: "fixed", ItemGroup.BOTH_FAIL: "still fail"},
}


def show_score_change(comparison: Comparison) -> None:
    """Show the overall change with its interval and its test."""
    overall = comparison.overall
    metric = comparison.metric
    title = f"Change in {metric.name}"
    if not metric.higher_is_better:
        title += " (lower is better)"
    interval = (
        f"95% interval {formatting.format_delta_interval(metric, overall.ci)}"
        if overall.ci
        else "No interval"
    )
    tone = "neutral" if overall.change == "none" else overall.change
    chip = render_chip(comparison_text.format_change_label(overall), tone)
    card = render_stat_card(
        title,
        formatting.format_delta(metric, overall.delta),
        tone,
        _describe_scores(comparison),
        _describe_test(overall),
        detail_html=Markup("<span>{}</span>{}").format(interval, chip),
    )
    st.html(card)


def show_flip_counts(comparison: Comparison, bucket: str | None) -> None:
    """Show the counts for `bucket` (None: all items). Each cell toggles the item table's filter."""
    difference = next((entry for entry in comparison.buckets if entry.bucket == bucket), comparison.overall)
    if difference.flips is None:
        st.caption("Pass and fail counts need paired items and a metric with a pass threshold.")
        return
    with st.container(key="flips", gap="xxsmall"):
        header = Markup("<div class='flip-head'><b>{}</b><span>Passes now</span><span>Fails now</span></div>")
        st.html(header.format(formatting.truncate_middle(bucket or "", _MAX_BUCKET_LENGTH)))
        for row_title, labels in _CELL_LABELS_BY_ROW.items():
            with st.container(horizontal=True, wrap=False, gap="xxsmall", vertical_alignment="center"):
                st.caption(row_title, width=_ROW_HEADER_WIDTH)
                for group, label in labels.items():
                    _show_cell(group, label, getattr(difference.flips, group.value))
    if attribution := call_cached(_describe_broken_items, comparison, bucket):
        st.html(escape(attribution))


def _show_cell(group: ItemGroup, label: str, item_count: int) -> None:
    is_selected = url.get_parameter("show") == group
    st.button(
        f"**{item_count:,}** {label}",
        key=f"flip-{group}",
        type="primary" if is_selected else "secondary",
        width="stretch",
        disabled=not (item_count or is_selected),
        on_click=url.set_parameters,
        # The count ignores the search and the selected finding, so both are cleared.
        kwargs={"show": None if is_selected else group, "item": None, "search": None, "finding": None},
    )


def _describe_scores(comparison: Comparison) -> str:
    """Return both runs' scores, and with a holdout also the figures that the Overview shows."""
    overall = comparison.overall
    metric = comparison.metric
    baseline_score = formatting.format_score(metric, overall.baseline.mean if overall.baseline else None)
    candidate_score = formatting.format_score(metric, overall.candidate.mean if overall.candidate else None)
    items = formatting.format_count(overall.n_paired, "paired item") if overall.n_paired else "unpaired items"
    sentence = f"{baseline_score} → {candidate_score} on {items}."
    if not comparison.holdout:
        return sentence
    suite_score = formatting.format_score(metric, compute_suite_score(comparison))
    suite_delta = formatting.format_delta(metric, compute_suite_delta(comparison))
    return f"{sentence} With the holdout: {suite_score}, {suite_delta}."


def _describe_test(difference: Difference) -> str:
    """Return the p-value of a loss, or else the smallest loss that the test could detect."""
    if difference.deciding_p is None:
        return comparison_text.describe_two_run_test(difference)
    if difference.drop > 0:
        history = difference.history
        basis = f"each item's last {history.run_count} runs" if history else "these two runs"
        return (
            f"Test for a loss, based on {basis}: {formatting.format_p_value_clause(difference.deciding_p)}."
        )
    if difference.detectable_drop is None:
        return comparison_text.describe_detectable_drop(difference) or ""
    magnitude = formatting.format_magnitude(difference.metric, difference.detectable_drop)
    return f"Minimum detectable drop: {magnitude} at 80% power."


def _describe_broken_items(workspace: Workspace, comparison: Comparison, bucket: str | None) -> str | None:
    if not comparison.changes.recent:
        return None
    indices = select_items(workspace, comparison, ItemGroup.BROKEN, bucket).indices
    return describe_flip_attribution(comparison, to_rows(comparison.changes.to_columns(indices)))
