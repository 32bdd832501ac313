"""A chart of the dev items' score, the holdout's score and the gap between them."""

from typing import Any

import numpy as np

from evaldash.analysis.drift import DriftReport
from evaldash.analysis.score_series import compute_moving_average
from evaldash.charts import axes, style
from evaldash.charts.style import PlotlySpec
from evaldash.charts.units import append_unit, to_display_units
from evaldash.model.arrays import FloatArray, IntArray

SMOOTHING_WINDOW = 10  # runs; a small holdout is too noisy to read run by run
MIN_SMOOTHED_RUNS = 3 * SMOOTHING_WINDOW


def select_charted_rows(report: DriftReport, rows: slice) -> IntArray:
    """Return the indices of the representative runs in `rows` that scored both dev and holdout items."""
    if report.holdout is None:
        return np.array([], int)
    is_charted = report.select_representative_runs(report.overall) & ~np.isnan(report.holdout.gap)
    return np.asarray(np.arange(len(report.runs))[rows][is_charted[rows]])


def get_smoothing_window(run_count: int) -> int:
    """Return the number of runs in each moving average, for a chart of `run_count` runs."""
    return SMOOTHING_WINDOW if run_count >= MIN_SMOOTHED_RUNS else 1


def build_holdout_figure(report: DriftReport, rows: slice) -> PlotlySpec:
    """Return the chart of the runs `rows`, for which `select_charted_rows` must not be empty."""
    holdout = report.holdout
    if holdout is None:
        raise ValueError("report has no holdout.")
    charted_rows = select_charted_rows(report, rows)
    metric = report.history.metric
    runs = [report.runs[row] for row in charted_rows]
    axis = axes.TimeAxis(report.runs[rows])
    x = axis.get_coordinates(runs)
    dev_scores = holdout.dev[charted_rows]
    holdout_scores = holdout.holdout[charted_rows]
    gaps = to_display_units(metric, holdout.gap[charted_rows])
    window = get_smoothing_window(len(runs))
    score_format = axes.get_score_format(metric)
    gap_points, gap_line = _build_traces(
        x, gaps, "Dev minus holdout", style.NEUTRAL_COLOUR, window, yhoverformat="+.3~g", yaxis="y2"
    )
    traces = [
        *_build_traces(x, dev_scores, "Dev", style.BETTER_COLOUR, window, yhoverformat=score_format),
        *_build_traces(x, holdout_scores, "Holdout", style.CAUTION_COLOUR, window, yhoverformat=score_format),
        gap_points,
        gap_line | {"fill": "tozeroy", "fillcolor": style.apply_opacity(style.NEUTRAL_COLOUR)},
    ]
    gap_limit = 1.1 * float(np.abs(gaps).max()) or 1
    score_limits = axes.compute_score_range(metric, dev_scores, holdout_scores)
    return style.build_figure(
        traces,
        xaxis=axis.to_spec() | {"anchor": "y2"},
        yaxis=axes.build_score_axis(metric, score_limits, domain=[0.42, 1]),
        yaxis2={
            "domain": [0, 0.35],
            "range": [-gap_limit, gap_limit],
            "title": axes.build_title(append_unit("Gap", metric, is_change=True)),
        },
        hovermode="x unified",
        hoversubplots="axis",
        height=460,
    )


def _build_traces(
    x: Any, values: FloatArray, name: str, colour: str, window: int, **options: Any
) -> list[PlotlySpec]:
    """Return the points of `values`, and the line of their moving average over `window` runs."""
    marker = {"color": style.apply_opacity(colour, 0.5), "size": 4 if window > 1 else 8}
    return [
        axes.build_marker_trace(x, values, name, marker, showlegend=False, **options),
        axes.build_line_trace(
            x, compute_moving_average(values, window), name, colour, hoverinfo="skip", **options
        ),
    ]
