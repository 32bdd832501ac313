"""The path of a sequential test between its two bounds."""

import numpy as np

from evaldash.analysis.sequential import SprtResult
from evaldash.charts import axes, style
from evaldash.charts.style import PlotlySpec

CHART_HEIGHT = 200
DECISION_COLOURS = {
    "regression": style.WORSE_COLOUR,
    "no_regression": style.BETTER_COLOUR,
    "continue": style.NEUTRAL_COLOUR,
}


def build_path_figure(result: SprtResult) -> PlotlySpec:
    """Return the log-likelihood ratio of `result` after each item."""
    path = np.array([0, *result.path])
    colour = DECISION_COLOURS[result.decision]
    line = axes.build_line_trace(
        np.arange(len(path)),
        path,
        "",
        colour,
        text=["", *map(style.escape_label, result.item_ids)],
        hovertemplate="After %{x:,} items the log-likelihood ratio is %{y:.2f}<br>%{text}<extra></extra>",
    )
    end_marker = axes.build_marker_trace(
        [result.n_used], [result.llr], "", {"color": colour, "size": 10}, hoverinfo="skip"
    )
    y_low = min(result.lower, path.min())
    y_high = max(result.upper, path.max())
    y_margin = (y_high - y_low) / 5  # leaves room for the bounds' labels
    x_high = max(min(result.n_items, 3 * result.n_used), 10)  # keeps a short path legible
    return style.build_figure(
        [line, end_marker],
        xaxis={"title": axes.build_title(f"Items run, of {result.n_items:,}"), "range": [0, 1.02 * x_high]},
        yaxis={
            "title": axes.build_title("Log-likelihood ratio"),
            "showgrid": False,
            "range": [y_low - y_margin, y_high + y_margin],
        },
        shapes=[
            axes.build_horizontal_line(result.upper, "regression", style.WORSE_COLOUR),
            axes.build_horizontal_line(result.lower, "no regression", style.BETTER_COLOUR, below=True),
        ],
        showlegend=False,
        height=CHART_HEIGHT,
    )
