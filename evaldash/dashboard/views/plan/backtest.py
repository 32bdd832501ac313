"""The backtest: the policy replayed over history, and over a run with injected faults."""

import streamlit as st

import evaldash
from evaldash.charts.backtest import build_backtest_figure
from evaldash.dashboard.components import charts, pickers, tables, url
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.scope import HistoryScope
from evaldash.dashboard.components.text import escape_markdown, show_blocks
from evaldash.errors import EvaldashError
from evaldash.gating.backtest import Backtest, ReplayedRun
from evaldash.model import formatting
from evaldash.reports import backtest as backtest_text

RUN_COUNT_TITLES = {str(count): f"Last {count} runs" for count in (30, 100, 300)}
MAX_AUTOMATIC_ITEM_COUNT = 2000  # a larger suite is replayed only on request


def show_backtest(scope: HistoryScope) -> None:
    """Show the backtest of the system in `scope`, over the number of runs that the URL selects."""
    max_item_count = max(run.n_items for run in scope.catalog_suite.systems[scope.system])
    placeholder = None if max_item_count <= MAX_AUTOMATIC_ITEM_COUNT else "None"
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown("**Backtest of the policy**", width="content")
        run_count = pickers.pick_segment("last", "Runs to replay", RUN_COUNT_TITLES, optional=placeholder)
    if run_count is None:
        st.caption("Choose how many runs to replay, to see on which of them the gate would have fired.")
        return
    try:
        with st.spinner("Replaying the policy"):
            backtest = call_cached(
                evaldash.backtest, suite=scope.suite, system=scope.system, last=int(run_count)
            )
    except EvaldashError as error:
        st.info(escape_markdown(str(error)))
        return

    st.markdown(escape_markdown(backtest_text.format_headline(backtest)))
    if backtest.uses_default_limits:
        st.info(backtest_text.DEFAULT_LIMITS_NOTE, icon=":material/info:")
    if backtest.runs:
        _show_chart(backtest)
    st.caption(f"{backtest_text.METHOD_DESCRIPTION} Click a run to open its comparison.")
    if backtest.fired:
        _show_fired_runs(scope, backtest)
    show_blocks(backtest_text.build_fault_injection_blocks(backtest))
    for message in backtest.corruption_messages:
        st.warning(escape_markdown(message), icon=":material/broken_image:")


def _show_chart(backtest: Backtest) -> None:
    charts.show_figure(
        build_backtest_figure(backtest),
        "backtest",
        alt="The score of each replayed run, and whether the gate fired",
        on_click=lambda point: _open_comparison(backtest.runs[point["customdata"]]),
        data=lambda: backtest.table,
    )


def _show_fired_runs(scope: HistoryScope, backtest: Backtest) -> None:
    fired = backtest.fired[::-1]
    rows = [
        {
            "Date": pickers.format_run_time(scope.catalog_suite, replayed.run),
            "Run": replayed.run.run_id,
            "Items": replayed.run.n_items,
            "Score": formatting.format_score(backtest.metric, replayed.score),
            "Cause": ", ".join(backtest_text.list_causes(replayed)),
            "Details": replayed.message,
        }
        for replayed in fired
    ]

    def open_row(row_index: int | None) -> None:
        if row_index is not None:
            _open_comparison(fired[row_index])

    columns = {"Details": st.column_config.Column(width=1000)}
    tables.show_table(tables.build_frame(rows), "fired", columns=columns, on_select=open_row, rows=8)


def _open_comparison(replayed: ReplayedRun) -> None:
    run = replayed.run
    url.switch_page("compare", suite=run.suite, candidate=run.run_id, baseline=replayed.baseline_run_id)
