"""The dashboard, for `streamlit run app.py`. docs/reference/serving.md lists its options."""

import sys

import streamlit as st

from evaldash.cli.serve import parse_app_arguments

app = st.App(**parse_app_arguments(sys.argv[1:]))
