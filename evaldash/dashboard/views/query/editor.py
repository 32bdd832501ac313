"""The query editor, and the list of views and columns beside it."""

from dataclasses import asdict

import streamlit as st

from evaldash.api.query import QueryLimits, list_view_columns
from evaldash.dashboard.components import pickers, tables, url
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.views.query.examples import EXAMPLES

EDITOR_HEIGHT = 196
VIEW_DESCRIPTIONS = {
    "runs": "One row per run, on any branch. Its score includes the holdout, as a total.",
    "metrics": "One row per run and metric. Cost is in US dollars, and latency in seconds.",
    "results": "One row per run, item, metric and repeat. An error's score is null.",
    "item_scores": "One row per run, item and metric, with the mean of the repeats.",
    "details": "One row per run, item and repeat, with its texts and item labels.",
}


def ask_query(limits: QueryLimits) -> str:
    """Show the editor, and return the query in the URL. The default is the first example."""
    if url.get_parameter("sql") is None:
        _load_example(next(iter(EXAMPLES)))
    query = url.get_parameter("sql") or ""
    binding = pickers.bind_to_url("sql", query, resets=["sort-query"])
    with st.container(key="sql-editor"):
        st.text_area("SQL (DuckDB dialect)", height=EDITOR_HEIGHT, **binding)
    with st.container(horizontal=True, vertical_alignment="center"):
        # Leaving the editor submits its text, so the button needs no callback.
        st.button("Run", type="primary", icon=":material/play_arrow:", help="Or Ctrl+Enter in the editor")
        if title := st.menu_button("Examples", list(EXAMPLES)):
            _load_example(title)
            st.rerun()
        st.caption(
            f"Read-only. Limits: {limits.timeout_seconds:g} s, {limits.memory_bytes / 2**30:g} GiB of memory "
            f"and {limits.max_rows:,} rows. The URL holds the query."
        )
    return query


def show_schema() -> None:
    """Show the columns of the view that the user selects."""
    view = pickers.pick_option("table", "View", list(VIEW_DESCRIPTIONS), width="stretch")
    st.caption(VIEW_DESCRIPTIONS[view])
    column_types = call_cached(list_view_columns)[view]
    st.code(", ".join(column_types), language=None, wrap_lines=True)
    with st.popover("Column types", type="tertiary"):
        frame = tables.build_frame({"Column": list(column_types), "Type": list(column_types.values())})
        tables.show_table(frame, "columns", download=False, compact=True)


def _load_example(title: str) -> None:
    url.set_parameters(**asdict(EXAMPLES[title]), **{"sort-query": None})
