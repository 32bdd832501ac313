"""The items x runs heatmap."""

from itertools import pairwise

import numpy as np

from evaldash.analysis.drift_chart import EventMarker, build_markers
from evaldash.analysis.heatmap import Heatmap
from evaldash.analysis.history import History
from evaldash.charts import axes, style
from evaldash.charts.style import PlotlySpec
from evaldash.model.arrays import IntArray
from evaldash.model.formatting import format_date
from evaldash.reports.drift import describe_marker
from evaldash.reports.items import format_state

# In pixels.
MAX_HEIGHT = 290
ROW_HEIGHT = 28
RULER_HEIGHT = 13
LABEL_HEIGHT = 14
VERTICAL_MARGINS = 50

MAX_LABELLED_ROWS = 24  # up to this many, each row is labelled with its item's id
MAX_SEPARATED_ROWS = 40  # up to these numbers, cells have a gap between them
MAX_SEPARATED_COLUMNS = 60
MIN_EVENT_LABEL_WIDTH = 1 / 7  # of the chart's width

PASS_COLOUR = style.apply_opacity(style.BETTER_COLOUR, 0.22)
# The scale turns red early, so that a few failures in an aggregated cell are visible.
FAILURE_COLOUR_SCALE = [
    [0, PASS_COLOUR],
    [0.1, style.apply_opacity(style.WORSE_COLOUR, 0.22)],
    [1, style.WORSE_COLOUR],
]
ERROR_COLOUR_SCALE = [[0, style.CAUTION_COLOUR], [1, style.CAUTION_COLOUR]]


def list_first_item_ids(history: History, columns: IntArray, grid: Heatmap) -> list[str]:
    """Return the id of the first item in each row of `grid`, which aggregates `columns` of `history`."""
    return list(history.items.ids.take(columns[grid.item_edges[:-1]]).to_pylist())


def build_item_heatmap(history: History, columns: IntArray, grid: Heatmap) -> PlotlySpec:
    """Return `grid`, which aggregates `columns` of `history`. `customdata` counts rows, then columns."""
    row_count, column_count = grid.failure_fraction.shape
    first_item_ids = list_first_item_ids(history, columns, grid)
    has_row_labels = len(columns) <= MAX_LABELLED_ROWS
    height = min(MAX_HEIGHT, 70 + ROW_HEIGHT * row_count)
    if has_row_labels:
        height = max(height, 60 + LABEL_HEIGHT * row_count)
    rows_per_pixel = row_count / (height - VERTICAL_MARGINS)
    ruler_height = RULER_HEIGHT * rows_per_pixel

    # Plotly cannot select a heatmap's cell, so bars receive the clicks: one invisible bar over each row, and
    # a ruler of runs below the rows.
    row_bars = _build_click_bars("items", _format_row_labels(first_item_ids, grid), first_index=0, opacity=0)
    row_bars |= {"orientation": "h", "x": [column_count] * row_count, "base": -0.5}
    ruler_bars = _build_click_bars(
        "runs", _format_column_labels(history, grid), first_index=row_count, opacity=0.3
    )
    ruler_bars |= {"y": [0.8 * ruler_height] * column_count, "base": row_count - 0.5 + 0.2 * ruler_height}

    bare_axis = {"showgrid": False, "zeroline": False, "ticks": "", "fixedrange": True}
    row_labels = style.build_category_axis(first_item_ids if has_row_labels else [])
    return style.build_figure(
        [*_build_cell_traces(grid), row_bars, ruler_bars],
        xaxis=bare_axis | _build_run_ticks(history, grid) | {"range": [-0.5, column_count - 0.5]},
        yaxis=bare_axis | row_labels | {"range": [row_count - 0.5 + ruler_height, -0.5]},
        annotations=[
            *_build_event_annotations(history, grid),
            *_build_band_annotations(grid, LABEL_HEIGHT * rows_per_pixel, is_on_right=has_row_labels),
        ],
        shapes=[_build_divider(band.rows.start - 0.5) for band in grid.bands[1:]],
        barmode="overlay",
        showlegend=False,
        height=height,
        margin={"t": 16, "b": 22} | ({"l": 0, "r": 100} if has_row_labels else {"l": 120, "r": 8}),
    )


def _format_row_labels(first_item_ids: list[str], grid: Heatmap) -> list[str]:
    labels = map(style.escape_label, first_item_ids)
    return [
        label if item_count == 1 else f"{item_count:,} items, from {label}"
        for label, item_count in zip(labels, np.diff(grid.item_edges), strict=True)
    ]


def _format_column_labels(history: History, grid: Heatmap) -> list[str]:
    labels = []
    for start, stop in pairwise(grid.run_edges):
        label = axes.format_run_label(history.runs[start])
        labels.append(
            label if stop - start == 1 else f"{label} to {axes.format_run_label(history.runs[stop - 1])}"
        )
    return labels


def _build_cell_traces(grid: Heatmap) -> list[PlotlySpec]:
    row_count, column_count = grid.failure_fraction.shape
    options = {
        "type": "heatmap",
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "hoverinfo": "skip",
        "xgap": 1 if column_count <= MAX_SEPARATED_COLUMNS else 0,
        "ygap": 1 if row_count <= MAX_SEPARATED_ROWS else 0,
    }
    traces: list[PlotlySpec] = [{**options, "z": grid.failure_fraction, "colorscale": FAILURE_COLOUR_SCALE}]
    if not np.isnan(grid.error_fraction).all():
        traces.append({**options, "z": grid.error_fraction, "colorscale": ERROR_COLOUR_SCALE})
    return traces


def _build_click_bars(name: str, hover_texts: list[str], *, first_index: int, opacity: float) -> PlotlySpec:
    """Return a bar for each of `hover_texts`, whose `customdata` counts up from `first_index`."""
    return {
        "type": "bar",
        "name": name,
        "width": 1,
        "hoverinfo": "text",
        "marker": {"color": style.apply_opacity(style.NEUTRAL_COLOUR, opacity), "line": {"width": 0}},
        "hovertext": hover_texts,
        "customdata": list(range(first_index, first_index + len(hover_texts))),
    }


def _build_run_ticks(history: History, grid: Heatmap) -> PlotlySpec:
    """Return ticks that show the runs' dates, or their ids if the dates are not distinct."""
    columns = axes.compute_tick_indices(len(grid.run_edges) - 1, 4)
    runs = [history.runs[row] for row in grid.run_edges[columns]]
    labels = [format_date(run.timestamp) for run in runs]
    if len(set(labels)) < len(labels):
        labels = [style.escape_label(run.run_id, 16) for run in runs]
    return {"tickvals": columns, "ticktext": labels, "tickangle": 0}


def _build_event_annotations(history: History, grid: Heatmap) -> list[PlotlySpec]:
    """Return a triangle above each event's column, labelled where there is room before the next one."""
    edges = grid.run_edges
    column_count = len(edges) - 1
    events = [
        (marker, int(np.searchsorted(edges, row, "right")) - 1)
        for marker in build_markers(history)
        if edges[0] <= (row := history.row_by_run_id[marker.run.run_id]) < edges[-1]
    ]
    next_columns = [*(column for _, column in events[1:]), column_count]
    annotations = []
    for (marker, column), next_column in zip(events, next_columns, strict=False):
        has_room = next_column - column >= MIN_EVENT_LABEL_WIDTH * column_count
        annotations.append(
            axes.build_annotation(
                f"▼ {_format_event_label(marker)}" if has_room else "▼",
                column,
                1,
                hovertext=axes.wrap_hover_text(describe_marker(marker)),
                yref="paper",
                yanchor="bottom",
                xanchor="left",
                xshift=-7,
            )
        )
    return annotations


def _format_event_label(marker: EventMarker) -> str:
    if marker.kind == "outage":
        return "outage?"
    return f"new {next(iter(marker.label_changes)).removesuffix('_hash')}"


def _build_band_annotations(grid: Heatmap, min_spacing: float, *, is_on_right: bool) -> list[PlotlySpec]:
    """Return a label beside each state's band, at least `min_spacing` rows below the previous label."""
    max_y = len(grid.failure_fraction) - 0.5
    x = 1 if is_on_right else 0
    anchor = {"xanchor": "left", "xshift": 4} if is_on_right else {"xanchor": "right", "xshift": -4}
    annotations = []
    y = -np.inf
    for band in grid.bands:
        y = max((band.rows.start + band.rows.stop - 1) / 2, y + min_spacing)
        text = f"{band.n_items:,} {format_state(band.state)}"
        annotations.append(
            axes.build_annotation(text, x, min(y, max_y), xref="paper", yanchor="middle", **anchor)
        )
    return annotations


def _build_divider(y: float) -> PlotlySpec:
    options = {"color": style.NEUTRAL_COLOUR, "width": 1}
    return {"type": "line", "x0": 0, "x1": 1, "xref": "paper", "y0": y, "y1": y, "line": options}
