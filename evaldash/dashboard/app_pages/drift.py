"""Drift: when a system got worse, in which bucket, and which items account for it."""

import streamlit as st

from evaldash.dashboard.components import pickers, url
from evaldash.dashboard.components.scope import pick_bucket, pick_period, pick_scope, show_empty_period
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.views.drift.bucket_charts import show_bucket_charts
from evaldash.dashboard.views.drift.holdout import show_holdout
from evaldash.dashboard.views.drift.layout import (
    configure_drift_report,
    list_requested_parameters,
    pick_view,
    show_alarms,
    show_summary,
)
from evaldash.dashboard.views.drift.run_notices import show_no_mainline, show_run_notices
from evaldash.reports.drift import format_headline

if url.get_parameter("view") == "systems":  # published links name this view, which is now a page
    query = {name: url.get_parameter(name) for name in ("suite", "metric", "systems", "since", "until")}
    url.switch_page("systems", tab="history", **query)

requested_parameters = list_requested_parameters()
with pickers.create_toolbar():
    scope = pick_scope()
    bucket_picker_area = st.container(width="content")
    period = pick_period(scope, resets=["alarm"])
    report = configure_drift_report(scope)
history = report.history
if not history.runs:
    show_no_mainline(scope, history)
    st.stop()

with st.container(gap="xxsmall"):
    with st.container(horizontal=True, vertical_alignment="center"):
        title_area = st.container()
        view = pick_view(report, requested_parameters)
    title_area.subheader(escape_markdown(format_headline(report)), anchor=False)
    for message in history.corrupt_runs:
        st.warning(escape_markdown(message), icon=":material/broken_image:")
    show_summary(scope, report)
    if view == "alarms":
        show_run_notices(scope, history)

rows = period.select_rows(history.runs)
if rows.start == rows.stop:
    show_empty_period()
elif not report.overall.n_items.any():
    st.info("Each item errored or was skipped. Rerun the suite and import it.", icon=":material/replay:")
    scope.show_link("items", "Read the errors", ":material/list:")
elif view == "buckets":
    show_bucket_charts(report, rows)
elif view == "holdout":
    show_holdout(report, rows)
else:
    with bucket_picker_area:
        bucket = pick_bucket([series.bucket or "" for series in report.buckets], resets=["alarm"])
    show_alarms(scope, report, bucket, period)
