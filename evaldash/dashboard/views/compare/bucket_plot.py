"""The plot of each bucket's change, in which a click selects a bucket."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from evaldash.analysis.comparison import Comparison
from evaldash.charts.comparison import MAX_WORST_BUCKETS, build_bucket_figure, select_plotted_buckets
from evaldash.dashboard.components import charts, url
from evaldash.gating.verdict import Verdict


def show_bucket_plot(comparison: Comparison, selected_bucket: str | None, verdict: Verdict | None) -> None:
    """Plot the worst buckets, `selected_bucket`, and those that fail a check of `verdict` without moving."""
    differences = select_plotted_buckets(comparison, verdict, selected_bucket)
    names = [difference.bucket for difference in differences]

    def toggle_bucket(point: Mapping[str, Any]) -> None:
        name = names[round(point["y"])]
        url.change_selection(bucket=None if name == selected_bucket else name, item=None)

    # The key depends on the selection, because a chart with the same key would keep its last click.
    selection_key = names.index(selected_bucket) if selected_bucket in names else "all"
    charts.show_figure(
        build_bucket_figure(differences, selected_bucket),
        f"buckets-{selection_key}",
        alt="The change in each bucket with its 95% interval, worst first",
        on_click=toggle_bucket,
        data=lambda: comparison.bucket_table,
    )
    caption = "Change by bucket, with 95% intervals. A diamond is significant. Click a row for its items."
    if len(differences) < len(comparison.buckets):
        worse_count = sum(difference.change == "worse" for difference in comparison.buckets)
        has_further_failures = bool(set(names[MAX_WORST_BUCKETS:]) - {selected_bucket})
        caption += (
            f" Shown: the {MAX_WORST_BUCKETS} worst of {len(comparison.buckets):,} buckets"
            f"{', and others that fail a check' if has_further_failures else ''}. "
            f"Significantly worse: {worse_count:,}."
        )
    st.caption(caption)
