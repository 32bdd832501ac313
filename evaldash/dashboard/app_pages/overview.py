"""Overview: which systems need attention, and the latest runs."""

import streamlit as st

from evaldash.dashboard.components import pickers
from evaldash.dashboard.components.cache import get_result_cache
from evaldash.dashboard.views.overview import run_table, system_status
from evaldash.reports.review import DEFAULT_POLICY_NOTE, describe_status_counts, summarize_system_statuses

# With more systems than this, only the worst get a card, and a table lists all.
MAX_CARDS = 3

result_cache = get_result_cache()
suites = result_cache.catalog.suites
with st.container(horizontal=True, vertical_alignment="center"):
    headline = st.container(gap=None)
    selected_suite = pickers.pick_option(
        "suite",
        "Suite",
        list(suites),
        optional="All suites",
        resets=["system", "page"],
        hide_single=True,
        label_visibility="collapsed",
    )
    scopes = [
        (name, system) for name in suites if selected_suite in (None, name) for system in suites[name].systems
    ]
    selected_system = pickers.pick_option(
        "system",
        "System",
        list(dict.fromkeys(system for _, system in scopes)),
        optional="All systems",
        resets=["page"],
        hide_single=True,
        label_visibility="collapsed",
    )

with st.spinner("Reading the histories"):
    statuses = [
        system_status.get_cached_status(result_cache, suite, system)
        for suite, system in scopes
        if selected_system in (None, system)
    ]
statuses.sort(key=lambda status: status.sort_key)

headline.subheader(summarize_system_statuses(statuses), anchor=False)
policy_note = "" if result_cache.policy_path else DEFAULT_POLICY_NOTE
if caption := f"{describe_status_counts(statuses)} {policy_note}".strip():
    headline.caption(caption)
has_table = len(statuses) > MAX_CARDS
with st.container(key="standings"):
    for status in statuses[: MAX_CARDS - 1] if has_table else statuses:
        system_status.show_status_card(status)
if has_table:
    system_status.show_status_table(statuses)
run_table.show_recent_runs(selected_suite, selected_system)
