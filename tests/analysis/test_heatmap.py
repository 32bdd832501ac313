"""The heatmap's aggregation, newly failing items, date ranges and score series."""

from datetime import date
from itertools import pairwise

import numpy as np
import pytest

import evaldash
from evaldash.analysis import heatmap
from evaldash.analysis.date_range import DateRange
from evaldash.analysis.item_search import compute_newly_failing_mask
from evaldash.analysis.score_series import build_bucket_series, compute_moving_average
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store

ERROR = np.nan


def test_cell_is_the_fraction_of_its_scored_results_that_failed(tmp_path, monkeypatch):
    monkeypatch.setattr(heatmap, "MAX_COLUMNS", 7)
    rng = np.random.default_rng(0)
    scores = (rng.random((25, 500)) < rng.random(500) ** 0.2).astype(float)
    scores[rng.random(scores.shape) < 0.05] = ERROR
    report = evaldash.items(build_store(tmp_path, scores))
    grid = heatmap.build_heatmap(report, report.selected_columns, slice(2, 25))
    assert grid.failure_fraction.shape == (heatmap.MAX_ROWS, 7)
    assert grid.item_edges[[0, -1]].tolist() == [0, 500]
    assert grid.run_edges[[0, -1]].tolist() == [2, 25]
    for row, (first_index, stop_index) in enumerate(pairwise(grid.item_edges)):
        columns = report.selected_columns[first_index:stop_index]
        assert len(set(report.states.state[columns])) == 1
        expected = [1 - np.nanmean(scores[start:stop, columns]) for start, stop in pairwise(grid.run_edges)]
        assert grid.failure_fraction[row] == pytest.approx(expected, abs=1e-6)


def test_error_is_not_a_failure(tmp_path):
    report = evaldash.items(build_store(tmp_path, [[1, 1], [ERROR, 1]]))
    grid = heatmap.build_heatmap(report, np.array([0]), slice(0, 2))
    np.testing.assert_equal(grid.failure_fraction, [[0, np.nan]])
    np.testing.assert_equal(grid.error_fraction, [[np.nan, 1]])


def test_item_is_newly_failing_if_its_previous_score_passed(tmp_path):
    scores = [[1, 1, 0, ERROR, 1], [1, ERROR, ERROR, ERROR, 0], [0, 0, 0, 0, 0]]
    history = evaldash.items(build_store(tmp_path, scores)).history
    assert compute_newly_failing_mask(history, 2).tolist() == [True, True, False, False, False]
    assert not compute_newly_failing_mask(history, 0).any()


def test_date_range_includes_both_ends():
    runs = [build_run([1], day).info for day in (0, 1, 1.9, 2, 3)]
    assert DateRange(date(2026, 1, 2), date(2026, 1, 3)).select_rows(runs) == slice(1, 4)
    assert runs[DateRange(date(2026, 1, 3), date(2026, 1, 1)).select_rows(runs)] == []


def test_moving_average_starts_with_a_shorter_window():
    assert compute_moving_average(np.array([3.0, 1, 2, 6]), 3).tolist() == [3, 2, 2, 3]


def test_bucket_change_ignores_a_grader_change_and_added_items(tmp_path):
    scores = np.ones((12, 30))
    scores[4:, :8] = 0  # a stricter grader in bucket a
    scores[:8, 15:20] = ERROR  # failing items join bucket b
    scores[8:, 15:20] = 0
    scores[11, 20] = 0  # the only real loss, in bucket c
    buckets = [name for name in "abc" for _ in range(10)]
    store = Store(tmp_path)
    runs = [
        build_run(row, day, buckets=buckets, provenance={"grader": "old" if day < 4 else "new"})
        for day, row in enumerate(scores)
    ]
    add_runs(store, runs)
    all_series = build_bucket_series(evaldash.drift(store), slice(0, 12))
    assert [(series.bucket, series.change) for series in all_series] == [("c", -0.05), ("a", 0), ("b", 0)]
