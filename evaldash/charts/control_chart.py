"""The control chart: the score in its prediction band above the CUSUM, with alarms and events marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from evaldash.analysis.alarms import Alarm
from evaldash.analysis.drift import DriftReport
from evaldash.analysis.drift_chart import ControlChartSeries, EventMarker
from evaldash.charts import axes, style
from evaldash.charts.axes import TimeAxis
from evaldash.charts.style import PlotlySpec
from evaldash.model.arrays import BoolArray, FloatArray
from evaldash.model.run_info import RunInfo
from evaldash.reports.drift import describe_alarm, describe_marker

OVERALL_LABEL = "Whole suite"

# In pixels.
HEIGHT = 430
HEIGHT_WITHOUT_CUSUM = 300

# The vertical extent of each panel, as fractions of the figure's height.
CUSUM_PANEL_TOP = 0.28
SCORE_PANEL_BOTTOM = 0.33
SCORE_PANEL_TOP = 0.93
EVENT_PANEL_BOTTOM = 0.94

MAX_DISPLAYED_CUSUM = 1.6  # in control limits; higher values are clipped, so that the climb stays visible
ALARM_MARKER_Y = 1.12 * MAX_DISPLAYED_CUSUM  # above the line, so that a click selects the alarm
MAX_RUNS_WITH_LARGE_MARKERS = 40
MAX_CONNECTED_RUNS = 300  # a line through more runs would hide the band
BAND_TRIM_FRACTION = 0.02  # of the band's extremes, which occur just after a restart, may lie off the chart
CHART_WIDTH_IN_CHARACTERS = 95  # of the narrowest chart

# A point's `customdata` starts with its run's index on the axis, or with this value and an alarm's index.
ALARM_POINT = -1

# The legend's name and the marker of each kind of event.
EVENT_STYLES = {
    "model": ("New model", {"color": style.SERIES_COLOURS[3], "symbol": "diamond"}),
    "provenance": ("Provenance", {"color": style.SERIES_COLOURS[6], "symbol": "square"}),
    "sign_off": ("Sign-off", {"color": style.SERIES_COLOURS[2], "symbol": "star"}),
    "outage": ("Outage?", {"color": style.CAUTION_COLOUR, "symbol": "x"}),
}


@dataclass(frozen=True, eq=False)
class ChartWindow:
    """One series of a drift report, limited to the runs `rows`."""

    report: DriftReport
    series: ControlChartSeries
    rows: slice

    @cached_property
    def runs(self) -> Sequence[RunInfo]:
        return self.report.runs[self.rows]

    @cached_property
    def axis(self) -> TimeAxis:
        return TimeAxis(self.runs)

    @cached_property
    def x(self) -> Any:
        """The coordinate of each of `runs`."""
        return self.axis.get_coordinates(self.runs)

    @cached_property
    def representative_mask(self) -> BoolArray:
        return self.report.select_representative_runs(self.series)[self.rows]


def format_series_label(bucket: str | None) -> str:
    return OVERALL_LABEL if bucket is None else bucket


def list_spikes(report: DriftReport, bucket: str | None) -> list[tuple[str | None, RunInfo]]:
    """Return the unconfirmed signals in `bucket`, or in any series if it is None, newest first."""
    return [
        (spike_bucket, run) for spike_bucket, run in reversed(report.spikes) if bucket in (None, spike_bucket)
    ]


def build_control_chart(
    window: ChartWindow, alarms: Sequence[Alarm], selected_alarm: Alarm | None = None
) -> PlotlySpec:
    """Return the chart of `window` with `alarms`, which must lie in it, and the onset of `selected_alarm`."""
    report = window.report
    metric = report.history.metric
    axis = window.axis
    markers = [marker for marker in report.markers if marker.run in axis]
    has_cusum = window.series.monitored_run_count > 0
    limits = _compute_score_limits(window)

    traces = [
        *_build_band_traces(window),
        *_build_score_traces(window, limits),
        *_build_event_traces(markers, axis),
    ]
    shapes = [_build_event_line(marker, axis) for marker in markers]
    annotations = _build_model_annotations(markers, axis)
    score_domain = [SCORE_PANEL_BOTTOM if has_cusum else 0, SCORE_PANEL_TOP]
    layout = {
        "xaxis": axis.to_spec() | {"anchor": "y2" if has_cusum else "y"},
        "yaxis": axes.build_score_axis(
            metric, limits, domain=score_domain, title=axes.build_title(metric.name)
        ),
        "yaxis3": {"domain": [EVENT_PANEL_BOTTOM, 1], "range": [-1, 1], "visible": False, "fixedrange": True},
    }
    if has_cusum:
        traces += [
            _build_cusum_trace(window),
            *_build_alarm_traces(window, alarms),
            *_build_spike_traces(window),
        ]
        shapes.append(axes.build_horizontal_line(1, "control limit", style.WORSE_COLOUR, "y2"))
        layout["yaxis2"] = {
            "domain": [0, CUSUM_PANEL_TOP],
            "range": [0, 1.1 * ALARM_MARKER_Y],
            "tickvals": [0, 1],
            "fixedrange": True,
            "title": axes.build_title("CUSUM"),
        }
    if selected_alarm and (selected_alarm.onset in axis or selected_alarm.run in axis):
        shapes += _build_onset_shapes(selected_alarm, axis)
        annotations.append(_build_onset_annotation(selected_alarm, axis))
    height = HEIGHT if has_cusum else HEIGHT_WITHOUT_CUSUM
    return style.build_figure(traces, shapes=shapes, annotations=annotations, height=height, **layout)


def _compute_score_limits(window: ChartWindow) -> list[float]:
    """Return the score axis's limits, which only representative runs affect."""
    series = window.series
    mask = window.representative_mask
    band_edges = np.concatenate([series.low[window.rows][mask], series.high[window.rows][mask]])
    band_edges = np.sort(band_edges[~np.isnan(band_edges)])
    trim_count = int(BAND_TRIM_FRACTION * len(band_edges))
    scores = series.score[window.rows]
    return axes.compute_score_range(
        window.report.history.metric,
        scores[mask] if mask.any() else scores,
        band_edges[trim_count : len(band_edges) - trim_count],
    )


def _build_band_traces(window: ChartWindow) -> list[PlotlySpec]:
    """Return the band and its target. Each unbroken segment is a polygon, since a fill would bridge gaps."""
    series = window.series
    mask = window.representative_mask
    x = window.x[mask]
    low = series.low[window.rows][mask]
    high = series.high[window.rows][mask]
    indices = np.flatnonzero(~np.isnan(low))
    if not len(indices):
        return []
    outline_x: list[Any] = []
    outline_y: list[FloatArray] = []
    for segment in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1):
        outline_x += [*x[segment].tolist(), *x[segment[::-1]].tolist(), None]
        outline_y += [low[segment], high[segment[::-1]], np.array([np.nan])]
    colour = style.NEUTRAL_COLOUR
    band = axes.build_line_trace(
        outline_x, np.concatenate(outline_y), "Expected", colour, 0, hoverinfo="skip"
    )
    target = series.target[window.rows][mask]
    return [
        band | {"fill": "toself", "fillcolor": style.apply_opacity(colour, 0.22)},
        axes.build_line_trace(x, target, "", colour, 1, hoverinfo="skip", showlegend=False),
    ]


def _build_score_traces(window: ChartWindow, limits: list[float]) -> list[PlotlySpec]:
    """Return a line through the representative runs, and hollow markers for others, clipped to `limits`."""
    history = window.report.history
    runs = window.runs
    scores = window.series.score[window.rows]
    item_counts = window.series.n_items[window.rows]
    custom_data = np.column_stack([np.arange(len(runs)), item_counts, scores])
    labels = np.array([axes.format_run_label(run) for run in runs])
    score_template = axes.build_score_template(history.metric, "customdata[2]")
    hover_template = f"%{{text}}<br><b>{score_template}</b> on %{{customdata[1]:,}} items<extra></extra>"

    def build_hover_options(mask: BoolArray) -> PlotlySpec:
        return {"text": labels[mask], "customdata": custom_data[mask], "hovertemplate": hover_template}

    mask = window.representative_mask
    traces = [
        axes.build_line_trace(
            window.x[mask],
            scores[mask],
            style.escape_label(format_series_label(window.series.bucket), 16),
            style.BETTER_COLOUR,
            1.2,
            mode="lines+markers" if len(runs) <= MAX_CONNECTED_RUNS else "markers",
            marker={
                "size": 8 if len(runs) <= MAX_RUNS_WITH_LARGE_MARKERS else 4,
                "color": style.BETTER_COLOUR,
            },
            **build_hover_options(mask),
        )
    ]
    other_mask = ~mask & (item_counts > 0)
    if other_mask.any():
        symbols = axes.choose_open_symbols(scores[other_mask], limits)
        traces.append(
            axes.build_marker_trace(
                window.x[other_mask],
                np.clip(scores[other_mask], limits[0], limits[1]),
                "Partial run",
                {"color": style.CAUTION_COLOUR, "size": 9, "symbol": symbols},
                cliponaxis=False,
                showlegend=bool((other_mask & ~history.outage_mask[window.rows]).any()),
                **build_hover_options(other_mask),
            )
        )
    return traces


def _build_cusum_trace(window: ChartWindow) -> PlotlySpec:
    cusum = window.series.cusum[window.rows]
    trace = axes.build_line_trace(
        window.x,
        np.minimum(cusum, MAX_DISPLAYED_CUSUM),
        "CUSUM",
        style.BETTER_COLOUR,
        1.5,
        yaxis="y2",
        fill="tozeroy",
        fillcolor=style.apply_opacity(style.BETTER_COLOUR),
        showlegend=False,
        customdata=np.column_stack([np.arange(len(cusum)), np.zeros(len(cusum)), cusum]),
        hovertemplate="CUSUM at %{customdata[2]:.0%} of its limit<extra></extra>",
    )
    if np.count_nonzero(~np.isnan(cusum)) <= MAX_RUNS_WITH_LARGE_MARKERS:  # a line hides an isolated value
        trace |= {"mode": "lines+markers", "cliponaxis": False}
    return trace


def _build_alarm_traces(window: ChartWindow, alarms: Sequence[Alarm]) -> list[PlotlySpec]:
    """Return hollow markers for the alarms of other series, and solid ones for the charted series."""
    metric = window.report.history.metric
    bucket = window.series.bucket
    other_name = "Bucket alarm" if bucket is None else "Wider alarm"
    traces = []
    for is_same_series, name, symbol in (
        (False, other_name, "triangle-up-open"),
        (True, "Alarm", "triangle-up"),
    ):
        group = {
            index: alarm for index, alarm in enumerate(alarms) if (alarm.bucket == bucket) == is_same_series
        }
        if not group:
            continue
        traces.append(
            axes.build_marker_trace(
                [window.axis.get_coordinate(alarm.run) for alarm in group.values()],
                [ALARM_MARKER_Y] * len(group),
                name,
                {"color": style.WORSE_COLOUR, "size": 12, "symbol": symbol},
                yaxis="y2",
                customdata=[[ALARM_POINT, index] for index in group],
                text=[axes.wrap_hover_text(describe_alarm(metric, alarm)) for alarm in group.values()],
                hovertemplate="%{text}<extra></extra>",
                cliponaxis=False,
            )
        )
    return traces


def _build_spike_traces(window: ChartWindow) -> list[PlotlySpec]:
    axis = window.axis
    spikes = [
        (bucket, run) for bucket, run in list_spikes(window.report, window.series.bucket) if run in axis
    ]
    if not spikes:
        return []
    trace = axes.build_marker_trace(
        [axis.get_coordinate(run) for _, run in spikes],
        [ALARM_MARKER_Y] * len(spikes),
        "Too brief to alarm",
        {"color": style.CAUTION_COLOUR, "size": 8, "symbol": "circle-open-dot"},
        yaxis="y2",
        customdata=[[axis.get_row_index(run), 0] for _, run in spikes],
        text=[
            f"{axes.format_run_label(run)}<br>{style.escape_label(format_series_label(bucket))}"
            for bucket, run in spikes
        ],
        hovertemplate="%{text}: over the control limit, too briefly for an alarm<extra></extra>",
        cliponaxis=False,
    )
    return [trace]


def _build_event_traces(markers: Sequence[EventMarker], axis: TimeAxis) -> list[PlotlySpec]:
    traces = []
    for kind, (name, marker_style) in EVENT_STYLES.items():
        group = [marker for marker in markers if marker.kind == kind]
        if not group:
            continue
        traces.append(
            axes.build_marker_trace(
                [axis.get_coordinate(marker.run) for marker in group],
                [0] * len(group),
                name,
                {**marker_style, "size": 9},
                yaxis="y3",
                customdata=[[axis.get_row_index(marker.run), 0] for marker in group],
                text=[
                    f"{axes.format_run_label(marker.run)}<br>{axes.wrap_hover_text(describe_marker(marker))}"
                    for marker in group
                ],
                hovertemplate="%{text}<extra></extra>",
            )
        )
    return traces


def _build_event_line(marker: EventMarker, axis: TimeAxis) -> PlotlySpec:
    _, marker_style = EVENT_STYLES[marker.kind]
    return axes.build_vertical_line(
        axis.get_coordinate(marker.run), style.apply_opacity(marker_style["color"], 0.7)
    )


def _build_model_annotations(markers: Sequence[EventMarker], axis: TimeAxis) -> list[PlotlySpec]:
    """Return the name of each new model, where it fits before the next change of model."""
    model_markers = [marker for marker in markers if marker.kind == "model"]
    positions = [*(axis.get_axis_fraction(marker.run) for marker in model_markers), 1.02]
    annotations = []
    for marker, (start, end) in zip(model_markers, pairwise(positions), strict=True):
        model = marker.label_changes["model"][1] or ""
        if len(model) > (end - start) * CHART_WIDTH_IN_CHARACTERS:
            continue
        annotations.append(
            axes.build_annotation(
                style.escape_label(model),
                axis.get_coordinate(marker.run),
                EVENT_PANEL_BOTTOM,
                yref="paper",
                xanchor="left",
                yanchor="top",
                xshift=2,
            )
        )
    return annotations


def _build_onset_shapes(alarm: Alarm, axis: TimeAxis) -> list[PlotlySpec]:
    """Return a shaded rectangle for the onset's interval, and a line at the onset if it is on the axis."""
    start, end = map(axis.get_coordinate, alarm.onset_interval)
    interval = axes.build_vertical_line(start, style.WORSE_COLOUR, width=0)
    shapes = [
        interval | {"type": "rect", "x1": end, "fillcolor": style.apply_opacity(style.WORSE_COLOUR, 0.14)}
    ]
    if alarm.onset in axis:
        shapes.append(
            axes.build_vertical_line(axis.get_coordinate(alarm.onset), style.WORSE_COLOUR, "solid", 1.5)
        )
    return [shape | {"y1": SCORE_PANEL_TOP} for shape in shapes]


def _build_onset_annotation(alarm: Alarm, axis: TimeAxis) -> PlotlySpec:
    is_visible = alarm.onset in axis
    has_room_on_left = is_visible and axis.get_axis_fraction(alarm.onset) > 0.1
    return axes.build_annotation(
        "onset" if is_visible else "← onset",
        axis.get_coordinate(alarm.onset),
        (CUSUM_PANEL_TOP + SCORE_PANEL_BOTTOM) / 2,
        yref="paper",
        xanchor="right" if has_room_on_left else "left",
        yanchor="middle",
        font={"color": style.WORSE_COLOUR, "size": 12},
    )
