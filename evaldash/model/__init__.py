"""The words every layer shares: metrics, items, runs and their per-item scores."""
