"""SQL over compacted files gives the rows of the runs' own files."""

import shutil

import numpy as np
import pytest

import evaldash
from evaldash.store import compaction
from evaldash.store.parquet import SCORES_FILE
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run
from tests.store.helpers import find_run_file, invert_one_bit

RUN_COUNT = 24


@pytest.fixture
def store(store_path, monkeypatch):
    """Runs with errors, in which every third has holdout items and so a column that the others lack."""
    monkeypatch.setattr(compaction, "MEAN_RUNS_PER_FILE", 4)
    rng = np.random.default_rng(0)
    store = Store(store_path)
    for day in range(RUN_COUNT):
        run = build_run(rng.choice([0, 1, np.nan], 6), day, buckets=["a", "b", None] * 2)
        run.items.holdout[0] = day % 3 == 0
        add_runs(store, [run])
    return store


def query_rows(store, holdout="include"):
    query = "FROM results ORDER BY timestamp, item_id"
    return evaldash.sql(store, query, holdout=holdout).to_dict()["rows"]


def query_uncompacted_rows(store, holdout="include"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compaction, "MAX_SCORES_PER_RUN", 0)
        return query_rows(store, holdout)


def test_small_runs_share_files(store):
    with compaction.open_query_paths(store, store.catalog().list_runs(), SCORES_FILE) as paths:
        assert len(paths) < RUN_COUNT / 2


@pytest.mark.parametrize("holdout", ["include", "omit"])
def test_rows_are_equal_with_a_cold_warm_corrupt_or_deleted_cache(store, holdout):
    expected_rows = query_uncompacted_rows(store, holdout)
    assert len(expected_rows) == RUN_COUNT * (6 if holdout == "include" else 5)
    assert query_rows(store, holdout) == expected_rows
    assert query_rows(store, holdout) == expected_rows
    cache_files = list((store.path / "cache").iterdir())
    assert cache_files
    for path in cache_files:
        invert_one_bit(path)
    assert query_rows(store, holdout) == expected_rows
    shutil.rmtree(store.path / "cache")
    assert query_rows(store, holdout) == expected_rows


def test_cached_rows_of_removed_replaced_and_corrupt_runs_are_not_returned(store):
    query_rows(store)
    evaldash.remove(store, "run-2")
    invert_one_bit(find_run_file(store.path, "run-7"))
    add_runs(store, [build_run([0.25] * 6, 13)], replace_runs=True)
    rows = query_rows(store)
    assert rows == query_uncompacted_rows(store)
    assert {"run-2", "run-7"}.isdisjoint(row["run_id"] for row in rows)
    assert {row["score"] for row in rows if row["run_id"] == "run-13"} == {0.25}
