"""The Buckets view: pages of small charts, worst first."""

from itertools import batched

import pandas as pd
import streamlit as st

from evaldash.analysis.drift import DriftReport
from evaldash.analysis.score_series import build_bucket_series
from evaldash.charts.bucket_history import PANELS_PER_PAGE, build_bucket_panels, list_provenance_runs
from evaldash.dashboard.components import charts, pickers, url


def show_bucket_charts(report: DriftReport, rows: slice) -> None:
    """Show one page of the buckets of `report`, over the runs `rows`."""
    if not report.buckets:
        st.info(
            "This suite has fewer than two buckets. Add a `bucket` column to the results, or set `by` in "
            "evaldash.toml to a column that they have.",
            icon=":material/category:",
        )
        return
    all_series = build_bucket_series(report, rows)
    pages = {
        str(number): page for number, page in enumerate(batched(all_series, PANELS_PER_PAGE, strict=False), 1)
    }
    has_provenance_change = bool(list_provenance_runs(report, rows))
    start = "the last provenance change (dotted line)" if has_provenance_change else "the first runs shown"
    caption = (
        "Worst first, with the latest score and, in parentheses, the change on the same items since "
        f"{start}. ▲ marks an alarm's onset. Click a chart to open it."
    )

    page_number = "1"
    with st.container(horizontal=True, vertical_alignment="center"):
        if len(pages) > 1:
            page_number = pickers.pick_option(
                "page",
                "Page",
                list(pages),
                describe=lambda number: f"Page {number} of {len(pages)}",
                label_visibility="collapsed",
            )
        has_separate_scales = pickers.pick_boolean("zoom", "Separate scales")
        st.caption(caption)

    page = pages[page_number]
    figure = build_bucket_panels(report, page, rows, has_separate_scales=has_separate_scales)
    charts.show_figure(
        figure,
        "buckets",
        alt="Each bucket's score over time",
        on_click=lambda point: url.change_selection(
            bucket=page[point["customdata"]].bucket, view="alarms", alarm=None
        ),
        data=lambda: pd.concat(
            report.chart(series.bucket)[rows].assign(bucket=series.bucket) for series in all_series
        ),
    )
