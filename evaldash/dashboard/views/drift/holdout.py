"""The Holdout view: the gap between the dev items' score and the holdout's."""

import pandas as pd
import streamlit as st

from evaldash.analysis.drift import DriftReport
from evaldash.charts.holdout import build_holdout_figure, get_smoothing_window, select_charted_rows
from evaldash.dashboard.components import charts
from evaldash.dashboard.components.text import escape_markdown
from evaldash.reports.drift import describe_holdout_gap


def show_holdout(report: DriftReport, rows: slice = slice(None), height: int | None = None) -> None:
    """Show the holdout gap of `report` in the runs `rows`, in a chart of `height` pixels."""
    holdout = report.holdout
    description = describe_holdout_gap(report)
    if holdout is None or description is None:
        st.info("No run scores both dev and holdout items, so there is no gap to draw.")
        return
    st.markdown(escape_markdown(description))
    charted_rows = select_charted_rows(report, rows)
    if not len(charted_rows):
        return

    runs = [report.runs[row] for row in charted_rows]
    window = get_smoothing_window(len(runs))
    columns = {
        "run_id": [run.run_id for run in runs],
        "timestamp": [run.timestamp for run in runs],
        "dev_score": holdout.dev[charted_rows],
        **{name: values[charted_rows] for name, values in holdout.to_columns().items()},
    }
    caption = (
        "A growing gap suggests overfitting to the dev items. Likely outages and trial runs are not shown."
    )
    if window > 1:
        caption += f" Lines are moving averages of {window} runs."
    with st.container(gap="xxsmall"):
        alt = "Dev and holdout scores over time, and their gap"
        figure = build_holdout_figure(report, rows)
        charts.show_figure(figure, "holdout", height=height, alt=alt, data=lambda: pd.DataFrame(columns))
        st.caption(caption)
