"""The views of the Sign-off page."""
