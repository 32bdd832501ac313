"""Runs Apache Otava with its defaults after every run, as a CI job would. It needs its own environment.

Reads a JSON list of keyword arguments for `detect_alarms`, and writes a JSON list of their results.
"""

import json
import sys

from otava.analysis import compute_change_points

WINDOW_RUNS = 100  # passed to Otava in each call: two of its windows
DUPLICATE_DISTANCE_RUNS = 10  # a change point this close to an earlier one counts as the same


def detect_alarms(means: list[float], first_run: int, stop_at_first_alarm: bool) -> list[int]:
    """Return the runs, from `first_run` on, at which Otava reports a new drop in `means`."""
    onsets: list[int] = []
    alarm_runs: list[int] = []
    for run in range(first_run, len(means)):
        window_start = max(run + 1 - WINDOW_RUNS, 0)
        for change_point in compute_change_points(means[window_start : run + 1])[0]:
            onset = window_start + change_point.index
            is_drop = change_point.stats.mean_2 < change_point.stats.mean_1
            is_new = all(abs(onset - earlier) > DUPLICATE_DISTANCE_RUNS for earlier in onsets)
            if is_drop and is_new:
                onsets.append(onset)
                if run - onset < WINDOW_RUNS // 2:  # an older onset is an artifact of the window
                    alarm_runs.append(run)
        if alarm_runs and stop_at_first_alarm:
            break
    return alarm_runs


if __name__ == "__main__":
    json.dump([detect_alarms(**arguments) for arguments in json.load(sys.stdin)], sys.stdout)
