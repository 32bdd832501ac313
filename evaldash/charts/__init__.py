"""Plotly figures of results, for the dashboard and for notebooks. Nothing here imports Streamlit."""
