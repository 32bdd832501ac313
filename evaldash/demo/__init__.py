"""A synthetic eval history for trying evaldash."""
