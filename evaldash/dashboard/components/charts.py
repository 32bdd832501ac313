"""Showing a figure of `evaldash.charts`, with its clicks and a download of its data."""

import html
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import streamlit as st

from evaldash.charts.style import LAYOUT, PlotlySpec, to_plotly_figure
from evaldash.dashboard.components.downloads import FrameSource, show_csv_download


def show_figure(
    figure: PlotlySpec,
    name: str,
    *,
    height: int | None = None,
    alt: str | None = None,
    on_click: Callable[[Mapping[str, Any]], None] | None = None,
    data: FrameSource | None = None,
    download: bool = True,
) -> None:
    """Show a chart, with a button that downloads its data.

    Args:
        figure: The result of `style.build_figure`.
        name: Identifies the chart on the page and in the download's file name.
        height: In pixels. By default, the figure's own.
        alt: The description for screen readers.
        on_click: Called before the rerun with the clicked point, which includes its `customdata`.
        data: The table to download. By default, the result of `tabulate_figure`.
        download: False if the page offers the same data in another download.
    """
    key = f"chart-{name}"
    click_count_key = f"{key}-clicks"
    click_count = st.session_state.get(click_count_key, 0)

    def handle_selection() -> None:
        points = st.session_state[key]["selection"]["points"]
        if on_click and points:
            st.session_state[click_count_key] = click_count + 1
            on_click(points[0])

    height = height or figure["layout"].get("height", LAYOUT["height"])
    # A new `datarevision` clears the selection, so that the same point can be clicked again.
    plotly_figure = to_plotly_figure(figure, height=height, datarevision=click_count)
    with st.container(gap=None):
        st.plotly_chart(
            plotly_figure,
            key=key,
            height=height,
            alt=alt,
            config={"displayModeBar": False, "showTips": False},
            on_select=handle_selection if on_click else "ignore",
            selection_mode="points",
        )
        if download:
            source = (lambda: tabulate_figure(figure)) if data is None else data
            show_csv_download(source, f"{name}-chart", "Download chart data")


def tabulate_figure(figure: PlotlySpec) -> pd.DataFrame:
    """Return one row per point of `figure`, with its series, its coordinates and its hover text."""
    frames = []
    for trace_index, trace in enumerate(figure["data"]):
        if "z" in trace:
            grid = pd.DataFrame(trace["z"], index=trace.get("y"), columns=trace.get("x"))
            frame = pd.DataFrame({"z": grid.stack()}).rename_axis(["y", "x"]).reset_index()
        else:
            frame = pd.DataFrame({axis: pd.Series(trace[axis]) for axis in ("x", "y") if axis in trace})
            hover_texts = trace.get("hovertext", trace.get("text"))
            if np.ndim(hover_texts) == 1 and len(hover_texts) == len(frame):
                frame["description"] = [_unescape_label(text) for text in hover_texts]
        frame.insert(0, "series", _unescape_label(trace.get("name") or f"series {trace_index + 1}"))
        frames.append(frame)
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=["series"])


def _unescape_label(label: object) -> str:
    return html.unescape(re.sub("<[^>]*>", "", str(label).replace("<br>", "; ")))
