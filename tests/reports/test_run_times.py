"""Runs that share a day are told apart by their time, or else by their id."""

import evaldash
from evaldash.dashboard.components.pickers import format_run_time
from evaldash.reports.runs import format_run_times
from tests.builders import write_csv

TIMESTAMPS = {
    "alone": "2026-01-01T08:00",
    "morning": "2026-01-02T08:00",
    "evening": "2026-01-02T20:30",
    "first": "2026-01-03T08:00",
    "second": "2026-01-03T08:00",
}


def test_runs_on_one_day_have_distinct_labels(tmp_path):
    workspace = evaldash.open_store(tmp_path / "store")
    for index, (run_id, timestamp) in enumerate(TIMESTAMPS.items()):
        path = write_csv(tmp_path / f"{run_id}.csv", [1] * index + [0] * (10 - index))
        evaldash.ingest(workspace, path, run_id=run_id, timestamp=timestamp)
    suite = workspace.catalog().get_suite("default")

    assert format_run_times(suite.runs) == {
        "alone": "2026-01-01",
        "morning": "2026-01-02 08:00",
        "evening": "2026-01-02 20:30",
        "first": "2026-01-03 (first)",
        "second": "2026-01-03 (second)",
    }
    assert [format_run_time(suite, run) for run in suite.runs[:3]] == [
        "2026-01-01",
        "2026-01-02 08:00",
        "2026-01-02 20:30",
    ]
