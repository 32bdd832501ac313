"""One item's result in each run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evaldash.analysis.history import History
from evaldash.charts import axes, style
from evaldash.charts.style import PlotlySpec

OUTCOME_MARKERS = {
    "pass": {"color": style.BETTER_COLOUR, "symbol": "circle"},
    "fail": {"color": style.WORSE_COLOUR, "symbol": "x"},
    "error": {"color": style.CAUTION_COLOUR, "symbol": "diamond"},
    "skipped": {"color": style.NEUTRAL_COLOUR, "symbol": "circle-open"},
    "unscored": {"color": style.NEUTRAL_COLOUR, "symbol": "square-open"},
    "likely outage": {"color": style.CAUTION_COLOUR, "symbol": "x-open"},
}


def build_timeline_figure(history: History, timeline: Mapping[str, Any]) -> PlotlySpec:
    """Return the chart of `timeline`, an `ItemDetails.timeline`. A point's `customdata` is its row index."""
    metric = history.metric
    runs = [history.runs[history.row_by_run_id[run_id]] for run_id in timeline["run_id"]]
    scores = timeline["score"]
    is_scored = ~np.isnan(scores)
    is_outage = np.array([run.run_id in history.outages for run in runs], bool)
    outcomes = np.where(is_outage, "likely outage", timeline["outcome"])
    is_binary = metric.scale == "binary" and np.isin(scores[is_scored], (0, 1)).all()
    threshold = metric.pass_threshold or 0.0
    limits = axes.compute_score_range(metric, scores, np.array([0.0, 1.0] if metric.is_rate else [threshold]))

    axis = axes.TimeAxis(history.runs)
    x = axis.get_coordinates(runs)
    y = np.where(is_scored, scores, 0.5 if is_binary else limits[0])
    line_colour = style.apply_opacity(style.NEUTRAL_COLOUR, 0.4)
    traces = [
        axes.build_line_trace(
            x[~is_outage], scores[~is_outage], "", line_colour, 1, hoverinfo="skip", showlegend=False
        )
    ]
    for outcome, marker in OUTCOME_MARKERS.items():
        indices = np.flatnonzero(outcomes == outcome)
        hover_text = f"%{{text}}: {outcome}"
        if outcome in ("pass", "fail") and not is_binary:
            hover_text += f", {axes.build_score_template(metric, 'y')}"
        traces.append(
            axes.build_marker_trace(
                x[indices],
                y[indices],
                outcome,
                {**marker, "size": 7},
                text=[axes.format_run_label(runs[index]) for index in indices],
                customdata=indices.tolist(),
                hovertemplate=f"{hover_text}<extra></extra>",
                cliponaxis=False,
            )
        )

    edit_label = {"label": {"text": "edited", "font": {"size": 11}}}
    edit_positions = x[np.array(timeline["edited"], bool)].tolist()
    shapes = [
        axes.build_vertical_line(position, style.NEUTRAL_COLOUR) | edit_label for position in edit_positions
    ]
    score_axis = axes.build_score_axis(metric, limits)
    if is_binary:
        tick_labels = ["fail", "pass"] if metric.higher_is_better else ["pass", "fail"]
        score_axis |= {"tickvals": [0, 1], "ticktext": tick_labels}
    else:
        shapes.append(axes.build_horizontal_line(threshold, "pass threshold", style.NEUTRAL_COLOUR))
    return style.build_figure(
        traces,
        xaxis=axis.to_spec(),
        yaxis=score_axis,
        shapes=shapes,
        showlegend=True,
        height=140 if is_binary else 200,
    )
