"""Questions about runs: what changed, where, and since when."""
