"""Axes, traces and shapes for Plotly charts of runs over time."""

import textwrap
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

import numpy as np

from evaldash.charts import style
from evaldash.charts.style import PlotlySpec
from evaldash.model import formatting
from evaldash.model.arrays import FloatArray
from evaldash.model.metric import Metric
from evaldash.model.run_info import RunInfo

DEFAULT_TICK_COUNT = 6
RANGE_PADDING = 0.1  # as a fraction of the scores' range
MAX_TIED_RUN_FRACTION = 0.1  # above this fraction of equal timestamps, runs are spaced evenly


class TimeAxis:
    """Places runs at their timestamps, or evenly in order if the timestamps do not distinguish them.

    Args:
        runs: At least one run, oldest first.
        shared_times: Whether equal timestamps are expected, as among systems that run side by side.
    """

    def __init__(self, runs: Sequence[RunInfo], *, shared_times: bool = False) -> None:
        self._runs = runs
        self._row_by_run_id = {run.run_id: row for row, run in enumerate(runs)}
        self._start_time = runs[0].timestamp
        self._duration = runs[-1].timestamp - runs[0].timestamp
        tie_count = sum(earlier.timestamp == later.timestamp for earlier, later in pairwise(runs))
        has_few_ties = shared_times or tie_count <= MAX_TIED_RUN_FRACTION * len(runs)
        self._is_temporal = has_few_ties and self._duration >= timedelta(hours=1)
        self._coordinates = np.array([self.get_coordinate(run) for run in runs])

    def __contains__(self, run: RunInfo) -> bool:
        return run.run_id in self._row_by_run_id

    def get_coordinate(self, run: RunInfo) -> str | int:
        """Return the position of `run`. A run outside the axis is clamped to the nearer end."""
        if run not in self:
            run = self._runs[0] if run.sort_key < self._runs[0].sort_key else self._runs[-1]
        return _format_coordinate(run.timestamp) if self._is_temporal else self.get_row_index(run)

    def get_row_index(self, run: RunInfo) -> int:
        """Return the index of `run` among the axis's runs."""
        return self._row_by_run_id[run.run_id]

    def get_coordinates(self, runs: Sequence[RunInfo]) -> Any:
        """Return an array of the positions of `runs`, which must all be on the axis."""
        return self._coordinates[[self.get_row_index(run) for run in runs]]

    def get_axis_fraction(self, run: RunInfo) -> float:
        """Return the position of `run`, which must be on the axis, on a scale from 0 to 1."""
        if self._is_temporal:
            return (run.timestamp - self._start_time) / self._duration
        return (self.get_row_index(run) + 0.5) / len(self._runs)

    def get_extent(self) -> tuple[str | float, float]:
        """Return the centre and the width of a bar that covers the axis and its margins."""
        if self._is_temporal:
            milliseconds = self._duration / timedelta(milliseconds=1)
            return _format_coordinate(self._start_time + self._duration / 2), 1.1 * milliseconds
        return (len(self._runs) - 1) / 2, len(self._runs)

    def to_spec(self, ticks: int = DEFAULT_TICK_COUNT) -> PlotlySpec:
        """Return Plotly's x-axis, with about `ticks` labels."""
        runs = self._runs
        if self._is_temporal:
            margin = self._duration / 60
            limits = (runs[0].timestamp - margin, runs[-1].timestamp + margin)
            return {"type": "date", "range": list(map(_format_coordinate, limits)), "nticks": ticks + 2}
        rows = compute_tick_indices(len(runs), ticks)
        labels = [style.escape_label(runs[row].run_id, 22) for row in rows]
        return {"range": [-0.5, len(runs) - 0.5], "tickvals": rows, "ticktext": labels, "zeroline": False}


def _format_coordinate(timestamp: datetime) -> str:
    """Return a UTC `timestamp` without its offset, which Plotly ignores."""
    return timestamp.replace(tzinfo=None).isoformat(timespec="seconds")


def compute_tick_indices(count: int, max_ticks: int = DEFAULT_TICK_COUNT) -> list[int]:
    """Return the midpoints of up to `max_ticks` equal parts of `range(count)`."""
    part_count = min(count, max_ticks)
    return [(2 * part + 1) * count // (2 * part_count) for part in range(part_count)]


def compute_score_range(metric: Metric, *values: FloatArray) -> list[float]:
    """Return axis limits that just contain `values`, so that a small change is visible."""
    scores = np.concatenate(values)
    scores = scores[~np.isnan(scores)]
    low, high = (float(scores.min()), float(scores.max())) if len(scores) else (0.0, 1.0)
    margin = RANGE_PADDING * (high - low)
    if not margin:
        magnitude = 1 if metric.is_rate or not high else abs(high)
        margin = 0.02 * magnitude
    return [low - margin, high + margin]


def build_score_axis(metric: Metric, limits: list[float], **options: Any) -> PlotlySpec:
    """Return a y-axis of scores. `limits` may extend past 0% or 100%, but the ticks do not."""
    spec = style.build_score_axis(metric) | {"range": limits, "zeroline": False, "fixedrange": True} | options
    if metric.is_rate and limits[1] - limits[0] > 0.7:
        spec["tickvals"] = [0, 0.25, 0.5, 0.75, 1]
    return spec


def choose_open_symbols(scores: FloatArray, limits: list[float]) -> list[str]:
    """Return a hollow marker for each score: a triangle that points to it if it lies outside `limits`."""
    low, high = limits
    symbols = np.select(
        [scores < low, scores > high], ["triangle-down-open", "triangle-up-open"], "circle-open"
    )
    return list(symbols.tolist())


def get_score_format(metric: Metric) -> str:
    """Return the d3 number format for scores of `metric` in hover labels."""
    return ".1%" if metric.is_rate else ".4~g"


def build_score_template(metric: Metric, variable: str) -> str:
    """Return the part of a hover template that shows Plotly's `variable` as a score with its unit."""
    number = f"%{{{variable}:{get_score_format(metric)}}}"
    if metric.is_rate:
        return number
    prefix, suffix = formatting.get_unit_affixes(metric)
    return f"{prefix}{number}{suffix}"


def build_title(text: str) -> PlotlySpec:
    return {"text": style.escape_label(text, 30), "standoff": 12, "font": {"size": 12}}


def format_run_label(run: RunInfo) -> str:
    """Return a hover label with the id of `run`, and its time unless the id contains its date."""
    label = style.escape_label(run.run_id, 200)
    if formatting.format_date(run.timestamp) in run.run_id:
        return label
    return f"{label} · {formatting.format_date_time(run.timestamp)}"


def wrap_hover_text(sentence: str) -> str:
    """Return `sentence` escaped and with line breaks, since Plotly does not wrap hover labels."""
    return "<br>".join(map(style.escape_label, textwrap.wrap(sentence, 60)))


def build_line_trace(
    x: Any, y: Any, name: str, colour: str, width: float = 2, dash: str = "solid", **options: Any
) -> PlotlySpec:
    """Return a line trace. The caller must escape `name`."""
    line = {"color": colour, "width": width, "dash": dash}
    return {"type": "scatter", "mode": "lines", "x": x, "y": y, "name": name, "line": line, **options}


def build_marker_trace(x: Any, y: Any, name: str, marker: PlotlySpec, **options: Any) -> PlotlySpec:
    return {"type": "scatter", "mode": "markers", "x": x, "y": y, "name": name, "marker": marker, **options}


def build_vertical_line(x: Any, colour: str, dash: str = "dot", width: float = 1) -> PlotlySpec:
    """Return a line at `x` that spans the figure's height."""
    line = {"color": colour, "width": width, "dash": dash}
    return {"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper", "line": line}


def build_horizontal_line(
    y: float, text: str, colour: str, yref: str = "y", *, below: bool = False
) -> PlotlySpec:
    """Return a line at `y` that spans the figure's width, labelled `text`."""
    label = {"text": text, "textposition": "start", "yanchor": "top" if below else "bottom"}
    return {
        "type": "line",
        "x0": 0,
        "x1": 1,
        "xref": "paper",
        "y0": y,
        "y1": y,
        "yref": yref,
        "line": {"color": colour, "width": 1, "dash": "dash"},
        "label": {**label, "font": {"color": colour, "size": 12}},
    }


def build_annotation(text: str, x: Any, y: Any, **options: Any) -> PlotlySpec:
    return {"text": text, "x": x, "y": y, "showarrow": False, "font": {"size": 12}, **options}
