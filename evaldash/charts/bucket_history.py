"""Small multiples of the buckets' scores over time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from evaldash.analysis.drift import DriftReport
from evaldash.analysis.score_series import BucketSeries
from evaldash.charts import axes, style
from evaldash.charts.axes import TimeAxis
from evaldash.charts.style import PlotlySpec
from evaldash.model.formatting import format_count, format_delta, format_score
from evaldash.model.metric import Metric
from evaldash.model.run_info import RunInfo

MAX_COLUMNS = 4
PANELS_PER_PAGE = 12
MAX_MARKED_RUNS = 30  # up to this many, each run has a marker

# In pixels.
PANEL_HEIGHT = 205
TITLE_HEIGHT = 44
TICKS_HEIGHT = 40

# As fractions of the figure's width.
COLUMN_GAP = 0.02
COLUMN_GAP_WITH_TICKS = 0.05


def list_provenance_runs(report: DriftReport, rows: slice) -> list[RunInfo]:
    """Return the runs in `rows`, other than the first, at which the provenance changed."""
    return [report.runs[row] for row in report.history.provenance_changes if rows.start < row < rows.stop]


def build_bucket_panels(
    report: DriftReport, page: Sequence[BucketSeries], rows: slice, *, has_separate_scales: bool = False
) -> PlotlySpec:
    """Return a panel for each series of `page`, over the runs `rows`. `customdata` is the panel's index."""
    metric = report.history.metric
    axis = TimeAxis(report.runs[rows])
    provenance_runs = list_provenance_runs(report, rows)
    column_count = min(MAX_COLUMNS, len(page))
    row_count = math.ceil(len(page) / column_count)
    height = row_count * PANEL_HEIGHT
    gap = COLUMN_GAP_WITH_TICKS if has_separate_scales else COLUMN_GAP
    column_width = (1 + gap) / column_count
    shared_limits = axes.compute_score_range(metric, *(series.score for series in page))

    traces: list[PlotlySpec] = []
    layout: dict[str, Any] = {"annotations": [], "shapes": [], "margin": {"l": 52, "r": 8, "t": 0, "b": 0}}
    for index, series in enumerate(page):
        row, column = divmod(index, column_count)
        suffix = str(index + 1) if index else ""  # Plotly names its axes x, x2, x3 and so on
        left = column * column_width
        top = 1 - row / row_count
        x_domain = [left, min(left + column_width - gap, 1)]
        y_domain = [top - (PANEL_HEIGHT - TICKS_HEIGHT) / height, top - TITLE_HEIGHT / height]
        limits = axes.compute_score_range(metric, series.score) if has_separate_scales else shared_limits

        layout[f"xaxis{suffix}"] = axis.to_spec(2) | {
            "domain": x_domain,
            "anchor": f"y{suffix}",
            "tickangle": 0,
        }
        layout[f"yaxis{suffix}"] = axes.build_score_axis(
            metric,
            limits,
            domain=y_domain,
            anchor=f"x{suffix}",
            nticks=5,
            showticklabels=has_separate_scales or column == 0,
        )
        layout["annotations"].append(
            axes.build_annotation(
                _format_title(metric, series),
                left,
                y_domain[1],
                xref="paper",
                yref="paper",
                xanchor="left",
                yanchor="bottom",
                align="left",
            )
        )
        layout["shapes"] += [
            axes.build_vertical_line(axis.get_coordinate(run), style.NEUTRAL_COLOUR)
            | {"xref": f"x{suffix}", "yref": f"y{suffix} domain"}
            for run in provenance_runs
        ]
        panel_options = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}", "customdata": [index]}
        traces += [trace | panel_options for trace in _build_panel_traces(series, axis, limits)]
    return style.build_figure(traces, showlegend=False, height=height, **layout)


def _build_panel_traces(series: BucketSeries, axis: TimeAxis, limits: list[float]) -> list[PlotlySpec]:
    low, high = limits
    centre, width = axis.get_extent()
    # Plotly cannot select a line, so a pale bar behind it receives the click.
    background = {
        "type": "bar",
        "x": [centre],
        "width": width,
        "base": low,
        "y": [high - low],
        "marker": {"color": style.apply_opacity(style.NEUTRAL_COLOUR, 0.06), "line": {"width": 0}},
        "hoverinfo": "none",
    }
    line = axes.build_line_trace(
        axis.get_coordinates(series.runs),
        series.score,
        "",
        style.WORSE_COLOUR if series.open_alarm_count else style.BETTER_COLOUR,
        1.3,
        hoverinfo="skip",
        mode="lines+markers" if len(series.runs) <= MAX_MARKED_RUNS else "lines",
    )
    onsets = [axis.get_coordinate(alarm.onset) for alarm in series.alarms if alarm.onset in axis]
    marker = {"color": style.WORSE_COLOUR, "symbol": "triangle-up", "size": 10}
    onset_markers = axes.build_marker_trace(
        onsets, np.full(len(onsets), low), "", marker, hoverinfo="skip", cliponaxis=False
    )
    return [background, line, onset_markers]


def _format_title(metric: Metric, series: BucketSeries) -> str:
    """Return a panel's two-line title, in Plotly's subset of HTML."""
    status = ""
    if series.open_alarm_count:
        status = format_count(series.open_alarm_count, "open alarm")
    elif series.has_worsening_trend:
        status = "worsening"
    title = f"<b>{style.escape_label(series.bucket, 18 if status else 28)}</b>"
    if status:
        title += f" <span style='color:{style.WORSE_COLOUR}'>{status}</span>"
    if not series.runs:
        return f"{title}<br>no score in these runs"
    summary = f"{format_score(metric, series.score[-1])} on {format_count(series.n_items[-1], 'item')}"
    if series.change is not None:
        summary += f" ({format_delta(metric, series.change)})"
    return f"{title}<br>{summary}"
