"""The views of the Items page."""
