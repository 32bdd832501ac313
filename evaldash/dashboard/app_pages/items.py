"""Items: each item's state, first failure and timeline."""

import streamlit as st

from evaldash.dashboard.components import pickers
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.scope import load_item_report, pick_bucket, pick_period, pick_scope
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.views.drift.run_notices import show_no_mainline, show_run_notices
from evaldash.dashboard.views.items.item_table import show_items
from evaldash.errors import InputError
from evaldash.reports.items import describe_history_caveat, format_headline

toolbar = pickers.create_toolbar()
with toolbar:
    scope = pick_scope()
try:
    report = call_cached(load_item_report, scope)
except InputError:
    st.info(
        f"{escape_markdown(scope.metric)} is not on 0..1 and has "
        "no pass threshold, so items neither pass nor fail. "
        "Set `threshold` for it in evaldash.toml, or choose another metric above.",
        icon=":material/straighten:",
    )
    scope.show_link("drift", "See how it moved over time", ":material/monitoring:")
    st.stop()
history = report.history
if not history.runs:
    show_no_mainline(scope, history)
    st.stop()

with toolbar:
    bucket = pick_bucket(history.buckets[1], resets=["ranks"])
    period = pick_period(scope)
with st.container(gap="xxsmall"):
    st.subheader(escape_markdown(format_headline(report)), anchor=False)
    if caveat := describe_history_caveat(report):
        st.markdown(escape_markdown(caveat))
    for message in history.corrupt_runs:
        st.warning(escape_markdown(message), icon=":material/broken_image:")
    show_run_notices(scope, history)
show_items(scope, bucket, period)
