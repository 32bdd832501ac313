"""A plan's summary statistics, power curve and detail tables."""

from dataclasses import replace

import streamlit as st
from markupsafe import Markup

import evaldash
from evaldash.analysis.planning import Plan
from evaldash.analysis.sampling import Sample
from evaldash.api.workspace import Workspace
from evaldash.charts.power import build_power_figure, tabulate_power_curve
from evaldash.dashboard.components import charts, pickers, tables
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.markup import render_stat_card
from evaldash.dashboard.components.scope import HistoryScope
from evaldash.dashboard.components.text import escape_markdown
from evaldash.model import formatting
from evaldash.reports import planning as planning_text
from evaldash.reports.sampling import encode_sample_csv

MAX_INPUT_VALUE = 10**9
DETAIL_TITLES = {
    "tests": "Tests",
    "sizes": "Suite size",
    "noise": "Variance components",
    "buckets": "Buckets",
    "sample": "Sample for pull requests",
}


def build_default_plan(workspace: Workspace, scope: HistoryScope) -> Plan:
    return evaldash.plan(workspace, **scope.parameters)


def build_plan_for_drop(_: Workspace, scope: HistoryScope, drop: float, power: float) -> Plan:
    """Return the plan for `drop` and `power`, reusing the default plan's noise estimate."""
    return replace(call_cached(build_default_plan, scope), drop=drop, power=power)


def show_summary_statistics(plan: Plan) -> None:
    """Show the noise floor, the minimum detectable drop, the power and the required number of items."""
    estimate = plan.gate_estimate
    noun = planning_text.get_change_noun(plan)
    statistics = [
        (
            "Noise floor",
            formatting.format_magnitude(plan.metric, plan.noise.floor),
            "95% of the differences between unchanged runs are smaller.",
        ),
        (
            f"Minimum detectable {noun}",
            planning_text.format_detectable_drop(plan, estimate.detectable_drop),
            f"At {plan.power:.0%} power.",
        ),
        (
            f"Power at {formatting.format_magnitude(plan.metric, plan.drop)}",
            planning_text.format_power(estimate.power),
            f"The probability of detecting this {noun}.",
        ),
        (
            "Items needed",
            planning_text.format_required_count(estimate.items_needed),
            f"For {plan.power:.0%} power. The suite has {plan.n_items:,} scored items.",
        ),
    ]
    cards = Markup().join(
        render_stat_card(title, value, "neutral", note) for title, value, note in statistics
    )
    with st.container(border=True):
        st.html(Markup("<div class='figures'>{}</div>").format(cards))


def show_power_curve(plan: Plan) -> None:
    """Show each test's power by size of the drop. The test that decides has a solid line."""
    noun = planning_text.get_change_noun(plan)
    st.markdown("**Power curve**")
    charts.show_figure(
        build_power_figure(plan),
        "power",
        alt=f"The probability of detecting a {noun} of each size",
        data=lambda: tabulate_power_curve(plan),
    )
    st.caption(escape_markdown(planning_text.describe_test(plan)))


def show_details(scope: HistoryScope, plan: Plan) -> None:
    """Show the detail table, or the sample form, that the URL selects."""
    titles = {name: title for name, title in DETAIL_TITLES.items() if name != "buckets" or plan.buckets}
    st.markdown("**Details**")
    detail = pickers.pick_segment("detail", "Detail", titles)
    match detail:
        case "tests":
            caption = "The items or repeats that each test needs for the target power."
            table = planning_text.build_power_table(plan)
        case "sizes":
            caption = f"The minimum detectable {planning_text.get_change_noun(plan)} by number of items."
            table = planning_text.build_size_table(plan)
        case "noise":
            caption = "Each source's share of the variance, and what reduces it."
            table = planning_text.build_variance_table(plan)
        case "buckets":
            caption = "Least sensitive first. Only a floor can protect a very small bucket."
            table = planning_text.build_bucket_table(plan, max_rows=len(plan.buckets))
        case _:
            _show_sample_form(scope, plan)
            return
    st.caption(caption)
    tables.show_report_table(table, f"plan-{detail}")


def _draw_sample(workspace: Workspace, scope: HistoryScope, size: int, seed: int) -> Sample:
    return evaldash.sample(
        workspace, size=size, seed=seed, suite=scope.suite, system=scope.system, by=scope.by
    )


def _show_sample_form(scope: HistoryScope, plan: Plan) -> None:
    st.caption("A stratified sample in running order. Its results are weighted back to the whole suite.")
    required_size = min(plan.gate_estimate.items_needed or plan.n_items, plan.n_items)
    min_size = max(len(plan.bucket_noise), 1)  # one item per bucket
    with pickers.create_toolbar():
        size = pickers.pick_number("size", "Items", required_size, min_size, MAX_INPUT_VALUE)
        seed = pickers.pick_number("seed", "Seed", 0, 0, MAX_INPUT_VALUE)
        sample = call_cached(_draw_sample, scope, size, seed)
        st.download_button(
            f"Download {formatting.format_count(len(sample.indices), 'item')}",
            data=lambda: encode_sample_csv(sample),
            file_name="sample.csv",
            mime="text/csv",
            on_click="ignore",
            icon=":material/download:",
        )
