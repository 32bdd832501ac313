"""The score matrix matches the runs that it was built from, in every state of the cache."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from evaldash.model.items import Items, compute_fingerprint
from evaldash.model.metric import Status
from evaldash.model.run import create_run
from evaldash.store import score_matrix
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, write_csv
from tests.store.helpers import clear_file, find_run_file, invert_one_bit, read_file_tree, truncate_file

RUN_COUNT = 40
ITEM_COUNT = 12


def generate_runs(*, has_changing_items, is_binary):
    """Yield runs with 10% errors. Changing items are sometimes absent, and a third are edited weekly."""
    generator = np.random.default_rng(1)
    for day in range(RUN_COUNT):
        item_numbers = np.arange(ITEM_COUNT)
        if has_changing_items and day % 9 > 3:
            item_numbers = item_numbers[generator.random(ITEM_COUNT) < 0.8]
        max_rating = 1 if is_binary else 4
        scores = generator.integers(max_rating + 1, size=len(item_numbers)) / max_rating
        scores[generator.random(len(item_numbers)) < 0.1] = np.nan
        week = day // 7 if has_changing_items else 0
        answers = [f"answer {week}" if number % 3 == 0 else "answer" for number in item_numbers]
        items = Items.from_columns(
            pa.array([f"q{number:02}" for number in item_numbers]),
            pa.array([f"b{number % 2}" for number in item_numbers]),
            np.array([compute_fingerprint(answer) for answer in answers]),
        )
        run = build_run(scores, day)
        yield create_run(run.info, items, run.results)


def assert_matrix_matches(matrix, runs):
    item_ids = matrix.items.ids.to_pylist()
    assert item_ids == sorted({item_id for run in runs for item_id in run.items.ids.to_pylist()})
    assert len(matrix.values) == len(runs)
    expected_edits = []
    fingerprint_by_column = {}
    for row, run in enumerate(runs):
        columns = [item_ids.index(item_id) for item_id in run.items.ids.to_pylist()]
        expected_values = np.full(len(item_ids), np.nan)
        expected_values[columns] = run.scores["score"].value
        np.testing.assert_array_equal(matrix.values[row], expected_values)
        expected_status = np.full(len(item_ids), Status.ABSENT)
        expected_status[columns] = run.scores["score"].status
        np.testing.assert_array_equal(matrix.status[row], expected_status)
        for column, item_fingerprint in zip(columns, run.items.fingerprint, strict=True):
            if fingerprint_by_column.get(column, item_fingerprint) != item_fingerprint:
                expected_edits.append([row, column])
            fingerprint_by_column[column] = item_fingerprint
    assert matrix.edits.tolist() == expected_edits


def read_store_matrix(store_path, run_indices=range(RUN_COUNT)):
    """Return `read_matrix` for the runs at `run_indices`, through a new handle."""
    store = Store(store_path)
    runs = store.catalog().list_runs()
    return score_matrix.read_score_matrix(store, [runs[index] for index in run_indices], "score")


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(score_matrix, "MAX_MEAN_RUNS_PER_BLOCK", 3)


@pytest.fixture(params=[(False, True), (True, True), (True, False)], ids=["steady", "changing", "continuous"])
def runs(request, tmp_path):
    has_changing_items, is_binary = request.param
    runs = list(generate_runs(has_changing_items=has_changing_items, is_binary=is_binary))
    add_runs(Store(tmp_path), runs)
    return runs


def test_any_selection_matches_with_a_cold_or_warm_cache(tmp_path, runs):
    all_indices = range(RUN_COUNT)
    indices_with_gap = [index for index in all_indices if index != 17]
    for run_indices in (all_indices, all_indices, all_indices[-11:], indices_with_gap, [0], []):
        _, matrix, _ = read_store_matrix(tmp_path, run_indices)
        assert_matrix_matches(matrix, [runs[index] for index in run_indices])


@pytest.mark.parametrize("corrupt_file", [truncate_file, invert_one_bit, clear_file])
def test_a_corrupt_cache_is_rebuilt(tmp_path, runs, corrupt_file):
    read_store_matrix(tmp_path)
    expected_cache = read_file_tree(tmp_path / "cache")
    assert len(expected_cache) > 3
    for name in expected_cache:
        corrupt_file(tmp_path / "cache" / name)
    _, matrix, _ = read_store_matrix(tmp_path)
    assert_matrix_matches(matrix, runs)
    assert read_file_tree(tmp_path / "cache") == expected_cache


def test_a_replaced_run_is_not_served_from_the_cache(tmp_path, runs):
    read_store_matrix(tmp_path)
    results = runs[20].results["score"]
    runs[20] = create_run(runs[20].info, runs[20].items, {"score": replace(results, score=1 - results.score)})
    add_runs(Store(tmp_path), [runs[20]], replace_runs=True)
    _, matrix, _ = read_store_matrix(tmp_path)
    assert_matrix_matches(matrix, runs)


@pytest.mark.parametrize("corrupt_file", [truncate_file, invert_one_bit])
def test_corrupt_runs_are_reported_and_skipped(tmp_path, runs, corrupt_file):
    corrupt_ids = [f"run-{day}" for day in (0, *range(15, 25))]
    for run_id in corrupt_ids:
        corrupt_file(find_run_file(tmp_path, run_id))
    for _cache_state in ("cold", "warm"):
        readable_runs, matrix, corrupt_runs = read_store_matrix(tmp_path)
        assert sorted(corrupt_run.run_id for corrupt_run in corrupt_runs) == sorted(corrupt_ids)
        assert len(readable_runs) == RUN_COUNT - len(corrupt_ids)
        assert_matrix_matches(matrix, [run for run in runs if run.info.run_id not in corrupt_ids])


def test_a_sliding_window_adds_nothing_to_the_cache(tmp_path, runs):
    read_store_matrix(tmp_path)
    expected_paths = set((tmp_path / "cache").iterdir())
    for start in range(30):
        read_store_matrix(tmp_path, range(start, start + 10))
    assert set((tmp_path / "cache").iterdir()) == expected_paths


def test_a_change_of_case_or_number_format_is_not_an_edit(cli):
    for day, answer in enumerate(["5 Apples", "5 apples", "5.0 APPLES", "6 apples"], 1):
        cli(
            "ingest",
            write_csv(Path(f"day-{day}.csv"), {"a": 1}, expected=answer, timestamp=f"2026-01-0{day}"),
        )
    (item,) = cli("items", "a", "--format", "json").json["items"]
    assert [row["edited"] for row in item["timeline"]] == [False, False, False, True]
