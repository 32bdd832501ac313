"""The score of each run in a backtest, and whether the gate fired."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from evaldash.charts import axes, style
from evaldash.charts.style import PlotlySpec
from evaldash.gating.backtest import Backtest, ReplayedRun
from evaldash.model import formatting

MAX_HOVER_MESSAGE_LENGTH = 300


class _MarkerStyle(NamedTuple):
    name: str
    colour: str
    symbol: str
    size: int


# By verdict, and by whether it blocks a pull request.
_MARKER_STYLES = {
    ("pass", False): _MarkerStyle("Passed", style.BETTER_COLOUR, "circle", 7),
    ("floors_only", False): _MarkerStyle("Not compared", style.NEUTRAL_COLOUR, "square", 8),
    ("floors_only", True): _MarkerStyle("Fired: not comparable", style.CAUTION_COLOUR, "square", 9),
    ("incomplete", True): _MarkerStyle("Fired: incomplete", style.CAUTION_COLOUR, "diamond", 10),
    ("fail", True): _MarkerStyle("Fired: failed", style.WORSE_COLOUR, "x", 11),
}


def build_backtest_figure(backtest: Backtest) -> PlotlySpec:
    """Return a marker for each of `backtest.runs`, with its index as `customdata`."""
    metric = backtest.metric
    time_axis = axes.TimeAxis([replayed.run for replayed in backtest.runs])
    limits = axes.compute_score_range(metric, np.array([replayed.score for replayed in backtest.runs], float))
    runs_by_style = defaultdict(list)
    for replayed in backtest.runs:
        runs_by_style[_get_marker_style(replayed)].append(replayed)
    traces = [
        axes.build_marker_trace(
            time_axis.get_coordinates([replayed.run for replayed in runs]),
            [limits[0] if replayed.score is None else replayed.score for replayed in runs],
            marker.name,
            {"color": marker.colour, "symbol": marker.symbol, "size": marker.size},
            text=[_format_hover_text(backtest, replayed) for replayed in runs],
            customdata=[time_axis.get_row_index(replayed.run) for replayed in runs],
            hovertemplate="%{text}<extra></extra>",
            cliponaxis=False,
        )
        for marker, runs in sorted(runs_by_style.items())
    ]
    score_axis = axes.build_score_axis(metric, limits, title=axes.build_title(metric.name))
    return style.build_figure(
        traces, xaxis=time_axis.to_spec(), yaxis=score_axis, showlegend=True, height=220
    )


def _get_marker_style(replayed: ReplayedRun) -> _MarkerStyle:
    marker = _MARKER_STYLES[replayed.verdict, replayed.fired]
    if replayed.mainline:
        return marker
    return marker._replace(name=f"{marker.name}, on a branch", symbol=f"{marker.symbol}-open")


def _format_hover_text(backtest: Backtest, replayed: ReplayedRun) -> str:
    score = formatting.format_score(backtest.metric, replayed.score)
    items = formatting.format_count(replayed.run.n_items, "item")
    message = axes.wrap_hover_text(formatting.truncate_middle(replayed.message, MAX_HOVER_MESSAGE_LENGTH))
    return f"{axes.format_run_label(replayed.run)}: {score} on {items}<br>{message}"
