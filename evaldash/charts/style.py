"""The style of all figures, with colours that suit both themes and colour-blind readers."""

import html
from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from evaldash.model.formatting import get_unit_affixes, truncate_middle
from evaldash.model.metric import Metric
from evaldash.reports.escaping import escape_for_terminal

# Based on the Okabe-Ito palette. Better and worse are blue and vermilion, never green and red.
WORSE_COLOUR = "#D9541A"
BETTER_COLOUR = "#2284C9"
CAUTION_COLOUR = "#D49A00"
NEUTRAL_COLOUR = "#858D99"
SERIES_COLOURS = (
    BETTER_COLOUR,
    CAUTION_COLOUR,
    "#009E73",
    "#C46BA0",
    "#56B4E9",
    WORSE_COLOUR,
    "#8A72D6",
    NEUTRAL_COLOUR,
)

type PlotlySpec = dict[str, Any]  # a figure, trace, axis or shape in Plotly's JSON schema
LAYOUT: PlotlySpec = {
    "dragmode": False,
    "height": 300,
    "margin": {"l": 0, "r": 8, "t": 8, "b": 0},
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "font": {"size": 11}},
}


def apply_opacity(colour: str, opacity: float = 0.18) -> str:
    """Return the hex `colour` as a translucent CSS colour, for bands and fills on either theme."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red}, {green}, {blue}, {opacity})"


def escape_label(text: str, max_length: int = 80) -> str:
    """Return user-supplied `text` for a name, tick, hover or annotation, where Plotly interprets HTML."""
    escaped = html.escape(escape_for_terminal(truncate_middle(text, max_length)), quote=False)
    return escaped.replace("%{", "%&#123;")  # the start of a hover template variable


def build_category_axis(names: Sequence[str], max_length: int = 28) -> PlotlySpec:
    """Return an axis that labels position k with `names[k]`, so that similar or numeric names stay apart."""
    return {
        "tickmode": "array",
        "tickvals": list(range(len(names))),
        "ticktext": [escape_label(name, max_length) for name in names],
        "zeroline": False,
    }


def build_score_axis(metric: Metric) -> PlotlySpec:
    """Return an axis for raw scores of `metric`, whose ticks show its unit."""
    if metric.is_rate:
        return {"tickformat": ".1~%"}
    prefix, suffix = get_unit_affixes(metric)
    return {"tickprefix": prefix, "ticksuffix": suffix}


def build_figure(traces: Sequence[PlotlySpec], **layout: Any) -> PlotlySpec:
    """Return a figure of `traces` with the `layout` properties."""
    return {"data": list(traces), "layout": layout}


def to_plotly_figure(figure: PlotlySpec, *, validate: bool = False, **layout: Any) -> go.Figure:
    """Return `figure` as a Plotly object, with `LAYOUT` as its defaults and `layout` as overrides.

    Plotly's `update_layout` and similar methods need `validate`. It would dominate the time of a page's
    rerun, so the pages leave it to the tests.
    """
    spec = {"data": figure["data"], "layout": LAYOUT | figure["layout"] | layout}
    return go.Figure(spec, _validate=validate)
