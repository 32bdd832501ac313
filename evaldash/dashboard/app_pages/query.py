"""The Query page: read-only SQL over the store's views."""

import streamlit as st

from evaldash.api.query import QueryLimits
from evaldash.dashboard.views.query.editor import ask_query, show_schema
from evaldash.dashboard.views.query.result import show_result

limits = QueryLimits()
editor_column, schema_column = st.columns([2, 1], gap="medium")
with editor_column, st.container(gap="xsmall"):
    query = ask_query(limits)
with schema_column, st.container(gap="xsmall"):
    show_schema()
show_result(query, limits)
