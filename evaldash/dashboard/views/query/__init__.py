"""The views of the Query page."""
