"""A plan's power curve."""

import pandas as pd

from evaldash.analysis.planning import Plan
from evaldash.charts import axes, style
from evaldash.charts.style import PlotlySpec
from evaldash.charts.units import append_unit, get_display_factor
from evaldash.reports import planning as planning_text

CHART_HEIGHT = 340


def build_power_figure(plan: Plan) -> PlotlySpec:
    """Return each test's power by size of the drop. The test that decides has a solid line."""
    factor = get_display_factor(plan.metric)
    noun = planning_text.get_change_noun(plan)
    deciding_test = "history" if plan.uses_history else "paired"
    curve = plan.curve_table
    drops = curve["drop"].to_numpy() * factor
    traces = [
        axes.build_line_trace(
            drops,
            curve[test].to_numpy(float),
            planning_text.TEST_TITLES[test],
            colour=style.BETTER_COLOUR if test == deciding_test else style.NEUTRAL_COLOUR,
            width=2.5,
            dash="solid" if test == deciding_test else "dash",
        )
        for test in _list_tests(plan)
    ]
    traces.append(
        axes.build_marker_trace(
            [plan.drop * factor],
            [plan.gate_estimate.power],
            f"{noun.capitalize()} to detect",
            {"color": style.WORSE_COLOUR, "size": 10},
            hoverinfo="skip",
            cliponaxis=False,
        )
    )
    return style.build_figure(
        traces,
        xaxis={
            "title": axes.build_title(_format_drop_title(plan)),
            "hoverformat": ".3~g",
            "rangemode": "tozero",
        },
        yaxis={"title": axes.build_title("Power"), "range": [0, 1.03], "tickformat": ".0%", "dtick": 0.25},
        shapes=[axes.build_horizontal_line(plan.power, f"{plan.power:.0%}", style.NEUTRAL_COLOUR)],
        hovermode="x unified",
        height=CHART_HEIGHT,
    )


def tabulate_power_curve(plan: Plan) -> pd.DataFrame:
    """Return the lines of `build_power_figure` in its units."""
    curve = plan.curve_table
    powers = {f"{planning_text.TEST_TITLES[test]} power": curve[test] for test in _list_tests(plan)}
    return pd.DataFrame({_format_drop_title(plan): curve["drop"] * get_display_factor(plan.metric)} | powers)


def _list_tests(plan: Plan) -> list[str]:
    return ["history", "paired"] if plan.history else ["paired"]


def _format_drop_title(plan: Plan) -> str:
    return append_unit(f"True {planning_text.get_change_noun(plan)}", plan.metric, is_change=True)
