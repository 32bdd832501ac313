"""Widgets, charts and session state that several pages share."""
