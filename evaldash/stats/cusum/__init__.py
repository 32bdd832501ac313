"""A self-starting CUSUM chart over per-item results (Page 1954; Hawkins 1987).

`monitor.compute_chart` is the entry point, and `episodes` describes its alarms. Terms:

- Series: the whole suite (index 0) or one bucket (index 1 + bucket code).
- Run: a row of the runs x items score matrix, oldest first. Higher scores are better.
- Reference: each item's running moments since its series last restarted.
- Weighting: every series is charted twice. The unweighted chart detects a small drop in all items. The
  weighted chart favours low-variance items, and detects a few of them failing outright.
- Signal: a CUSUM crosses its control limit. An alarm is a signalled drop that is new and has been confirmed.
- ARL: average run length, the mean number of runs between false alarms.

Thresholds without a cited source are empirical. `benchmarks/drift.py` measures their effect; comments name
its tables, as in "benchmark: delay" for `--only delay`.
"""
