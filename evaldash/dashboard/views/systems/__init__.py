"""The sections of the Systems page."""
