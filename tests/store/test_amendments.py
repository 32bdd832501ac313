"""Removing, restoring, excluding and including runs."""

import numpy as np
import pytest

import evaldash
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store, write_csv
from tests.store.helpers import dump_store, list_run_ids

SPECIAL_NAMES = [
    "../../out",
    "a/b",
    "A",
    "a",
    "x'); DROP VIEW runs; --",
    "run[1]",
    "*",
    "s=9",
    "CON",
    ".",
    "é" * 300,
    "\x1b[2J",
]


@pytest.fixture
def store(store_path):
    build_store(store_path, np.eye(3))
    return Store(store_path)


def test_a_removed_run_is_restored_unchanged(cli, store):
    expected_runs = dump_store(store.path)
    assert cli("remove", "run-1", "latest").exit_code == 0
    assert list_run_ids(store.path) == ["run-0"]
    assert "run-1" in cli("runs", "--removed").stdout
    assert "restore" in cli("exclude", "run-1", "--reason", "x").stderr
    assert cli("restore", "run-1", "run-2").exit_code == 0
    assert dump_store(store.path) == expected_runs


def test_one_unknown_run_id_prevents_every_removal(cli, store):
    assert cli("remove", "run-0", "run-7").exit_code == 2
    assert len(list_run_ids(store.path)) == 3


def test_a_run_id_in_two_suites_requires_the_suite(cli, store):
    add_runs(store, [build_run([1], suite="other")])
    assert "--suite" in cli("remove", "run-0").stderr
    cli("remove", "run-0", "--suite", "other")
    assert list(store.catalog().suites) == ["default"]


def test_purge_deletes_removed_and_replaced_runs_only(cli, store):
    evaldash.remove(store, "run-0")
    evaldash.exclude(store, "run-1", reason="its data stays in an earlier revision")
    add_runs(store, [build_run([1, 1, 1], 2)], replace_runs=True)
    expected_runs = dump_store(store.path)
    assert cli("check", "--purge", "--format", "json").json["purged"] == 2
    assert dump_store(store.path) == expected_runs
    assert "Import it again" in cli("restore", "run-0").stderr


def test_excluding_and_including_an_outage_is_recorded(cli, tmp_path):
    rows = [
        {"run_id": f"n{day}", "timestamp": f"2026-01-0{day}", "item_id": f"q{item_number}"}
        | ({"score": 0, "latency": 0.1} if day == 4 else {"score": 1, "latency": 2})
        for day in range(1, 6)
        for item_number in range(10)
    ]
    cli("ingest", write_csv(tmp_path / "history.csv", rows))

    def get_outage_run():
        return cli("runs", "--format", "json").json["runs"][3]

    def list_history_run_ids():
        (item,) = cli("items", "q0", "--format", "json").json["items"]
        return [row["run_id"] for row in item["timeline"]]

    assert "every item failed" in get_outage_run()["likely_outage"]
    assert cli("exclude", "n4").exit_code == 2
    assert cli("exclude", "n4", "--reason", " ").exit_code == 2

    cli("exclude", "n4", "--reason", "provider down", "--by", "on call")
    cli("ingest", "history.csv")
    assert list_history_run_ids() == ["n1", "n2", "n3", "n5"]
    assert "excluded by on call" in cli("runs").stdout

    cli("include", "n4", "--reason", "our own bug")
    assert len(list_history_run_ids()) == 5
    assert get_outage_run()["excluded"] is None
    assert "Nothing to change" in cli("include", "n4").stdout
    decisions = [(decision["action"], decision["reason"]) for decision in get_outage_run()["decisions"]]
    assert decisions == [("exclude", "provider down"), ("include", "our own bug")]


def test_special_names_stay_literal_in_paths_sql_and_the_terminal(cli, tmp_path):
    store = Store(tmp_path / "it's [1]" / "suite=9*")
    add_runs(store, [build_run([1], suite=name, run_id=name) for name in SPECIAL_NAMES])
    assert [path.name for path in tmp_path.iterdir()] == ["it's [1]"]
    rows = evaldash.sql(store, "SELECT suite, run_id FROM results").to_dict()["rows"]
    assert sorted((row["suite"], row["run_id"]) for row in rows) == sorted(
        (name, name) for name in SPECIAL_NAMES
    )
    assert "\x1b" not in cli("runs", "--store", store.path).stdout
    assert "\x1b" not in cli("sql", "FROM runs", "--store", store.path).stdout
    assert len(evaldash.remove(store, SPECIAL_NAMES).changed) == len(SPECIAL_NAMES)


def test_runs_are_listed_as_a_data_frame(store):
    table = evaldash.runs(store).table
    assert table["run_id"].tolist() == ["run-0", "run-1", "run-2"]
    assert table["score"].tolist() == pytest.approx([1 / 3] * 3)
