"""The table of a comparison's items, each with its mainline history."""

from typing import Any

import pandas as pd
import streamlit as st

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.comparison_queries import ItemGroup
from evaldash.analysis.tables import to_rows
from evaldash.api.comparison_views import ItemSelection, load_item_inputs, select_items
from evaldash.api.workspace import Workspace
from evaldash.charts import style
from evaldash.dashboard.components import pickers, sparklines, tables, url
from evaldash.dashboard.components.cache import call_cached, get_result_cache
from evaldash.dashboard.components.drawer import open_drawer
from evaldash.dashboard.components.findings import FindingFilter
from evaldash.dashboard.views.compare.flip_drawer import FLIP_CHANGES, format_item_change, show_item
from evaldash.model import formatting
from evaldash.reports.comparison_text import describe_flip_cause, describe_item_history, format_item_score

MAX_ROWS = 500

_VISIBLE_ROW_COUNT = 10
_INPUT_PREVIEW_LENGTH = 160
_HISTORY_COLUMN = "Recent mainline runs"
_CAUSE_COLUMN = "Caused by this change?"
_FILTER_TITLES = {
    ItemGroup.CHANGED: "Changed",
    ItemGroup.BROKEN: "Broken",
    ItemGroup.FIXED: "Fixed",
    ItemGroup.BOTH_FAIL: "Still failing",
    ItemGroup.BOTH_PASS: "Still passing",
    ItemGroup.ADDED_OR_EDITED: "Added or edited",
    ItemGroup.UNPAIRED: "Not paired",
    ItemGroup.ALL: "All",
}
_EMPTY_GROUP_MESSAGES = {
    ItemGroup.CHANGED: "No item changed{scope}. Select All to browse the items.",
    ItemGroup.LOST: "No item{scope} is worse than in the baseline.",
    ItemGroup.GAINED: "No item{scope} is better than in the baseline.",
}
_CHANGE_COLOURS = {
    **dict.fromkeys(["broken", "worse"], style.WORSE_COLOUR),
    **dict.fromkeys(["fixed", "better"], style.BETTER_COLOUR),
    **dict.fromkeys(["error", "skipped", "unscored", "missing", "edited"], style.CAUTION_COLOUR),
}


def show_filtered_items(
    comparison: Comparison, bucket: str | None, finding_filter: FindingFilter | None
) -> None:
    """Show the item filters, whose counts respect the arguments and the search, and the matching items."""
    item_ids = finding_filter.item_ids if finding_filter else None
    search = url.get_parameter("search") or ""
    counts = call_cached(select_items, comparison, ItemGroup.ALL, bucket, search, item_ids).group_counts
    permanent_groups = (ItemGroup.CHANGED, ItemGroup.ALL, url.get_parameter("show"))
    titles = {
        group.value: f"{title} {counts[group]:,}"
        for group, title in _FILTER_TITLES.items()
        if counts[group] or group in permanent_groups
    }
    with st.container(horizontal=True, vertical_alignment="center"):
        group = ItemGroup(pickers.pick_segment("show", "Items", titles))
        if len(comparison.buckets) > 1 or bucket is not None:
            names = [difference.bucket or "" for difference in comparison.buckets]
            pickers.pick_option(
                "bucket", "Bucket", names, optional="All buckets", label_visibility="collapsed", width=190
            )
        pickers.ask_search_text(
            "search", "Search", placeholder="Search ids and texts", label_visibility="collapsed"
        )
    show_item_table(comparison, group, url.get_parameter("bucket"), search, finding_filter)


def show_item_table(
    comparison: Comparison,
    group: ItemGroup,
    bucket: str | None,
    search: str = "",
    finding_filter: FindingFilter | None = None,
) -> None:
    """Show the items that `select_items` returns for these filters, and the drawer of the item in the URL."""
    item_ids = finding_filter.item_ids if finding_filter else None
    selection = call_cached(select_items, comparison, group, bucket, search, item_ids)
    item_count = len(selection.ids)
    if item_count:
        workspace = get_result_cache().store
        frame = call_cached(_build_preview_frame, comparison, selection)
        tables.show_item_table(
            frame, "items", columns=_build_column_config(), rows=_VISIBLE_ROW_COUNT, download=False
        )
        has_outputs = all("output" in run.columns for run in (comparison.baseline, comparison.candidate))
        caption = "Click a row to read both outputs." if has_outputs else "Click a row to open the item."
        if item_count > MAX_ROWS:
            caption += f" The table has the first {MAX_ROWS:,} of {item_count:,} items; the download has all."
        with st.container(horizontal=True, vertical_alignment="center"):
            tables.show_csv_download(lambda: build_item_frame(workspace, comparison, selection), "items")
            st.caption(caption)
    elif finding_filter:
        st.caption("No item of the selected finding matches the other filters.")
    elif search:
        st.caption("No item in this selection contains that text. Clear the search, or select All.")
    else:
        message = _EMPTY_GROUP_MESSAGES.get(group, "There is no such item{scope}.")
        st.caption(message.format(scope="" if bucket is None else " in this bucket"))
    if hidden_count := int(comparison.pairing.hidden.sum()):
        items = formatting.format_count(hidden_count, "item")
        st.caption(f"Counted in the scores but not listed: {items} that another run marks as holdout.")
    finding = finding_filter.finding if finding_filter else None
    open_drawer(lambda item_id: show_item(comparison, selection.ids, item_id, finding))


def build_item_frame(
    workspace: Workspace, comparison: Comparison, selection: ItemSelection, max_rows: int | None = None
) -> pd.DataFrame:
    """Return the table of the first `max_rows` items of `selection` (by default all), with text only."""
    metric = comparison.metric
    rows = to_rows(comparison.changes.to_columns(selection.indices[:max_rows]))
    columns: dict[str, list[Any]] = {
        "Item": [row["item_id"] for row in rows],
        "Change": [format_item_change(row["change"]) for row in rows],
    }
    if len(comparison.buckets) > 1:
        columns["Bucket"] = [row["bucket"] for row in rows]
    for role in "baseline", "candidate":
        columns[role.capitalize()] = [
            format_item_score(metric, row[role], row[f"{role}_repeats"]) for row in rows
        ]
    if any(row["past"] for row in rows):
        columns[_HISTORY_COLUMN] = [row["strip"] for row in rows]
        columns[_CAUSE_COLUMN] = [
            describe_flip_cause(comparison, row) if row["change"] in FLIP_CHANGES else None for row in rows
        ]
        columns["On the mainline"] = [describe_item_history(row) for row in rows]
    if inputs := load_item_inputs(workspace, comparison.candidate, selection.ids[:max_rows]):
        columns["Input"] = inputs
    return tables.build_frame(columns)


def _build_preview_frame(
    workspace: Workspace, comparison: Comparison, selection: ItemSelection
) -> pd.DataFrame:
    """Return the table for display: with coloured labels, images of the history, and shortened inputs."""
    frame = build_item_frame(workspace, comparison, selection, MAX_ROWS)
    frame["Change"] = [[label] for label in frame["Change"]]
    if _HISTORY_COLUMN in frame:
        frame[_HISTORY_COLUMN] = [
            str(sparklines.render_outcome_strip(strip)) for strip in frame[_HISTORY_COLUMN]
        ]
    if "Input" in frame:
        frame["Input"] = frame["Input"].map(_shorten_input, na_action="ignore")
    return frame


def _shorten_input(text: str) -> str:
    return " ".join(text[:_INPUT_PREVIEW_LENGTH].split())


def _build_column_config() -> dict[str, Any]:
    return {
        "Change": tables.build_label_column("Change", _CHANGE_COLOURS),
        _HISTORY_COLUMN: st.column_config.ImageColumn(width=160, help=sparklines.STRIP_LEGEND),
        _CAUSE_COLUMN: st.column_config.TextColumn(
            help="Likely if the flip is improbable given the item's history, "
            "and its bucket or the suite changed significantly."
        ),
        "On the mainline": st.column_config.TextColumn(help="Over the comparable runs before the candidate."),
        "Input": st.column_config.TextColumn(width="large"),
    }
