"""A waterfall chart of the change at each sign-off."""

from collections.abc import Sequence

from evaldash.charts import style
from evaldash.charts.comparison import build_change_axis
from evaldash.charts.style import PlotlySpec
from evaldash.charts.units import get_display_factor
from evaldash.gating.baseline import SignOff, compute_total_change
from evaldash.model import formatting
from evaldash.model.metric import Metric

_MAX_WATERFALL_STEPS = 12


def has_total_change(signoffs: Sequence[SignOff]) -> bool:
    """Return whether `signoffs` have a total to show. With only one step, the total equals that step."""
    return len(signoffs) > 2 and compute_total_change(signoffs) is not None


def build_waterfall(metric: Metric, signoffs: Sequence[SignOff]) -> PlotlySpec:
    """Return a waterfall chart of the steps in `signoffs`. The oldest steps of a long chain are merged."""
    steps = signoffs[1:]
    names = _format_step_names(steps)
    deltas = [step.delta if step.metric == metric.name else None for step in steps]
    if len(steps) > _MAX_WATERFALL_STEPS:
        merged_count = len(steps) - _MAX_WATERFALL_STEPS + 1
        names[:merged_count] = [f"{merged_count} earlier"]
        deltas[:merged_count] = [sum(filter(None, deltas[:merged_count]))]
    labels = [
        "not comparable" if delta is None else formatting.format_delta(metric, delta, unit=False)
        for delta in deltas
    ]
    total_label = formatting.format_delta(metric, compute_total_change(signoffs), unit=False)
    rise_colour = style.BETTER_COLOUR if metric.higher_is_better else style.WORSE_COLOUR
    fall_colour = style.WORSE_COLOUR if metric.higher_is_better else style.BETTER_COLOUR
    trace = {
        "type": "waterfall",
        "y": [*(get_display_factor(metric) * (delta or 0) for delta in deltas), 0],
        "measure": [*("relative" for _ in deltas), "total"],
        "text": [*labels, f"<b>{total_label}</b>"],
        "textposition": "outside",
        "cliponaxis": False,
        "width": 0.5,
        "hoverinfo": "skip",
        "increasing": {"marker": {"color": rise_colour}},
        "decreasing": {"marker": {"color": fall_colour}},
        "totals": {"marker": {"color": style.NEUTRAL_COLOUR}},
        "connector": {"line": {"color": style.NEUTRAL_COLOUR, "width": 1, "dash": "dot"}},
    }
    return style.build_figure(
        [trace],
        xaxis=style.build_category_axis([*names, "Total"]) | {"fixedrange": True, "ticklabelstandoff": 14},
        yaxis=build_change_axis(metric),
        margin={"l": 0, "r": 8, "t": 18, "b": 0},
        height=220,
    )


def _format_step_names(steps: Sequence[SignOff]) -> list[str]:
    """Return each step's date, with the time if two steps share a date. A proposed step has no approver."""
    dates = [step.at[:10] for step in steps if step.by]
    length = len("YYYY-MM-DD") if len(set(dates)) == len(dates) else len("YYYY-MM-DD hh:mm")
    return [step.at[:length].replace("T", " ") if step.by else "This sign-off" for step in steps]
