"""A forest plot of each bucket's change with its interval, worst first."""

from collections.abc import Mapping, Sequence

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.difference import Difference
from evaldash.charts import style
from evaldash.charts.style import PlotlySpec
from evaldash.charts.units import get_display_factor
from evaldash.gating.verdict import Verdict
from evaldash.model import formatting
from evaldash.model.metric import Metric
from evaldash.reports.comparison_text import format_change_label

MAX_WORST_BUCKETS = 12

_COLOUR_BY_CHANGE = {
    "worse": style.WORSE_COLOUR,
    "better": style.BETTER_COLOUR,
    "none": style.NEUTRAL_COLOUR,
}
_MIN_HEIGHT = 216
_ROW_HEIGHT = 22
_AXIS_HEIGHT = 36
_MAX_LABEL_LENGTH = 24
_RANGE_PADDING_FRACTION = 0.04
_SELECTED_ROW_OPACITY = 0.14


def select_plotted_buckets(
    comparison: Comparison, verdict: Verdict | None = None, selected_bucket: str | None = None
) -> list[Difference]:
    """Return the worst buckets, those that fail a check of `verdict`, and `selected_bucket`."""
    failed_names = [name for check in verdict.failed_checks for name in check.buckets] if verdict else []
    required_names = {selected_bucket, *failed_names[:MAX_WORST_BUCKETS]}
    return [
        difference
        for rank, difference in enumerate(comparison.buckets)
        if rank < MAX_WORST_BUCKETS or difference.bucket in required_names
    ]


def build_bucket_figure(differences: Sequence[Difference], selected_bucket: str | None = None) -> PlotlySpec:
    """Return a row for each of `differences`, with that of `selected_bucket` highlighted."""
    metric = differences[0].metric
    factor = get_display_factor(metric)
    values = [
        factor * value for entry in differences for value in (0.0, entry.delta or 0.0, *(entry.ci or ()))
    ]
    padding = _RANGE_PADDING_FRACTION * (max(values) - min(values)) or 1
    x_range = (min(values) - padding, max(values) + padding)

    traces = [_build_row_trace(differences, selected_bucket, x_range)]
    for change in _COLOUR_BY_CHANGE:
        differences_by_row = {
            row: difference
            for row, difference in enumerate(differences)
            if difference.change == change and difference.delta is not None
        }
        if differences_by_row:
            traces.append(_build_interval_trace(differences_by_row, change, factor))
    # Plotly draws the axis with the scores only if a trace uses it.
    traces.append({"type": "scatter", "x": [None], "y": [None], "yaxis": "y2"})

    name_axis = style.build_category_axis(
        [entry.bucket or "" for entry in differences], _MAX_LABEL_LENGTH
    ) | {
        "range": [len(differences) - 0.5, -0.5],
        "fixedrange": True,
        "showgrid": False,
        "tickfont": {"size": 13},
    }
    score_axis = name_axis | {
        # Without the trailing space, Plotly clips the last digit.
        "ticktext": [f"{_format_score_label(entry)}\N{NO-BREAK SPACE}" for entry in differences],
        "overlaying": "y",
        "side": "right",
    }
    change_axis = build_change_axis(metric) | {"range": list(x_range), "showgrid": True}
    return style.build_figure(
        traces,
        showlegend=False,
        hovermode="closest",
        xaxis=change_axis,
        yaxis=name_axis,
        yaxis2=score_axis,
        height=max(_MIN_HEIGHT, _ROW_HEIGHT * len(differences) + _AXIS_HEIGHT),
    )


def build_change_axis(metric: Metric) -> PlotlySpec:
    """Return an axis for changes of `metric` in display units, with a line at zero."""
    prefix, suffix = ("", " pts") if metric.is_rate else formatting.get_unit_affixes(metric)
    return {
        "fixedrange": True,
        "tickprefix": prefix,
        "ticksuffix": suffix,
        "zeroline": True,
        "zerolinecolor": style.NEUTRAL_COLOUR,
        "zerolinewidth": 1,
    }


def _build_row_trace(
    differences: Sequence[Difference], selected_bucket: str | None, x_range: tuple[float, float]
) -> PlotlySpec:
    """Return a full-width bar for each row, which receives clicks and highlights `selected_bucket`."""
    minimum, maximum = x_range
    opacities = [_SELECTED_ROW_OPACITY if entry.bucket == selected_bucket else 0.0 for entry in differences]
    return {
        "type": "bar",
        "orientation": "h",
        "y": list(range(len(differences))),
        "x": [maximum - minimum] * len(differences),
        "base": minimum,
        "width": 0.92,
        "marker": {"color": [style.apply_opacity(style.BETTER_COLOUR, opacity) for opacity in opacities]},
        "hovertext": [_format_hover_text(difference) for difference in differences],
        "hoverinfo": "text",
    }


def _build_interval_trace(
    differences_by_row: Mapping[int, Difference], change: str, factor: float
) -> PlotlySpec:
    """Return the markers and error bars of differences that all have the same `change`."""
    deltas = []
    lower_margins = []
    upper_margins = []
    for difference in differences_by_row.values():
        delta = difference.delta or 0.0
        lower_bound, upper_bound = difference.ci or (delta, delta)
        deltas.append(factor * delta)
        lower_margins.append(factor * (delta - lower_bound))
        upper_margins.append(factor * (upper_bound - delta))
    colour = _COLOUR_BY_CHANGE[change]
    shape = {"symbol": "circle", "size": 8} if change == "none" else {"symbol": "diamond", "size": 11}
    return {
        "type": "scatter",
        "mode": "markers",
        "x": deltas,
        "y": list(differences_by_row),
        "marker": {"color": colour, **shape},
        "error_x": {
            "array": upper_margins,
            "arrayminus": lower_margins,
            "color": colour,
            "thickness": 2,
            "width": 0,
        },
        "hoverinfo": "skip",
    }


def _format_score_label(difference: Difference) -> str:
    if not (difference.baseline and difference.candidate):
        return "not paired"
    baseline_score = formatting.format_score(difference.metric, difference.baseline.mean)
    candidate_score = formatting.format_score(difference.metric, difference.candidate.mean)
    label = f"{baseline_score} → {candidate_score} of {difference.n_paired or difference.candidate.n:,}"
    if difference.change == "none":
        return label
    colour = _COLOUR_BY_CHANGE[difference.change]
    return f"<span style='color:{colour}'><b>{label}  {difference.change}</b></span>"


def _format_hover_text(difference: Difference) -> str:
    lines = [f"<b>{style.escape_label(difference.bucket or '')}</b>: {format_change_label(difference)}"]
    if difference.delta is not None:
        delta = formatting.format_delta(difference.metric, difference.delta)
        interval = formatting.format_delta_interval(difference.metric, difference.ci)
        lines.append(f"{delta} ({interval}), {formatting.format_count(difference.n_paired, 'item')}")
    if difference.flips:
        lines.append(f"{difference.flips.broken:,} broken, {difference.flips.fixed:,} fixed")
    if difference.p_adjusted is not None:
        lines.append(f"Test for a loss: adjusted {formatting.format_p_value_clause(difference.p_adjusted)}")
    return "<br>".join(lines)
