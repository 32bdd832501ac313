"""The Plan page: the suite's statistical power, a replay of the sequential test, and a backtest."""

import streamlit as st

from evaldash.analysis.planning import GateStatus
from evaldash.dashboard.components import pickers
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.scope import pick_effect_size, pick_scope
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.views.plan import power
from evaldash.dashboard.views.plan.backtest import show_backtest
from evaldash.dashboard.views.plan.sprt_replay import show_sprt_replay
from evaldash.errors import InputError
from evaldash.reports import planning as planning_text

MIN_DROP = 0.001

toolbar = pickers.create_toolbar()
with toolbar:
    scope = pick_scope()
try:
    default_plan = call_cached(power.build_default_plan, scope)
except InputError as error:
    st.info(escape_markdown(str(error)))
    st.stop()
with toolbar:
    noun = planning_text.get_change_noun(default_plan)
    drop = pick_effect_size(scope, "drop", f"{noun.capitalize()} to detect", default_plan.drop, MIN_DROP)
    power_percent = pickers.pick_number("power", "Target power, %", 80, 50, 99, step=5, width=130)
plan = call_cached(power.build_plan_for_drop, scope, drop, power_percent / 100)

with st.container(gap="xxsmall"):
    st.subheader(escape_markdown(planning_text.describe_recommendation(plan)), anchor=False)
    st.caption(escape_markdown(planning_text.describe_noise_source(plan)))
if noise_caveat := planning_text.describe_noise_caveat(plan):
    st.warning(escape_markdown(noise_caveat), icon=":material/error:")
if gate_caveat := planning_text.describe_gate_caveat(plan):
    show_notice = st.warning if plan.gate.status is GateStatus.NOT_TESTED else st.info
    show_notice(escape_markdown(gate_caveat), icon=":material/info:")
power.show_summary_statistics(plan)

left_column, right_column = st.columns(2, gap="medium")
with left_column, st.container(gap="xsmall"):
    power.show_power_curve(plan)
with right_column, st.container(gap="xsmall"):
    show_sprt_replay(scope, plan)
with st.container(gap="xsmall"):
    power.show_details(scope, plan)
with st.container(gap="xsmall"):
    show_backtest(scope)
