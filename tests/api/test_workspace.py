"""Finding and opening the store."""

import tomllib

import pytest

import evaldash
from evaldash.store.store import Store
from tests.builders import write_csv


@pytest.fixture
def subdirectory(cli, tmp_path):
    """Return a subdirectory of a repository whose root is the working directory and holds results.csv."""
    (tmp_path / ".git").mkdir()
    write_csv(tmp_path / "results.csv", [1] * 190 + [0] * 10)
    path = tmp_path / "evals" / "nightly"
    path.mkdir(parents=True)
    return path


def list_run_ids(cli):
    return [run["run_id"] for run in cli("runs", "--format", "json").json["runs"]]


def test_the_store_is_found_from_a_subdirectory(cli, subdirectory, monkeypatch):
    cli("ingest", "results.csv")
    monkeypatch.chdir(subdirectory)
    assert list_run_ids(cli) == ["results"]


def test_the_search_stops_at_the_repository_root(cli, subdirectory, monkeypatch):
    cli("ingest", "results.csv")
    (subdirectory.parent / ".git").mkdir()
    monkeypatch.chdir(subdirectory)
    assert list_run_ids(cli) == []


def test_a_subproject_with_its_own_policy_has_its_own_store(cli, subdirectory, monkeypatch):
    cli("ingest", "results.csv")
    (subdirectory / "evaldash.toml").touch()
    monkeypatch.chdir(subdirectory)
    assert list_run_ids(cli) == []


def test_commands_in_a_subdirectory_write_beside_the_policy(cli, tmp_path, subdirectory, monkeypatch):
    assert cli("init", "results.csv", "--suite", "first").exit_code == 0
    monkeypatch.chdir(subdirectory)
    assert cli("ingest", tmp_path / "results.csv", "--suite", "second").exit_code == 0
    assert cli("init").exit_code == 0
    assert evaldash.init(None, tmp_path / "results.csv", suite="third").suites == ["third"]
    assert cli("baseline", "latest", "--by", "Approver", "--reason", "First").exit_code == 0

    assert list(tomllib.loads((tmp_path / "evaldash.toml").read_text())["suites"]) == [
        "first",
        "second",
        "third",
    ]
    assert (tmp_path / ".evaldash").is_dir()
    assert (tmp_path / "baselines" / "second.json").is_file()
    assert list(subdirectory.iterdir()) == []


@pytest.mark.parametrize("from_environment", [False, True])
def test_a_store_url_with_an_unknown_scheme_is_an_error(cli, tmp_path, monkeypatch, from_environment):
    path = write_csv(tmp_path / "results.csv", [1, 0])
    url = "unknown://bucket/evals"
    if from_environment:
        monkeypatch.setenv("EVALDASH_STORE", url)
    result = cli("ingest", path, *([] if from_environment else ["--store", url]))
    assert result.exit_code == 2
    assert "unknown://" in result.stderr
    assert list(tmp_path.iterdir()) == [path]


def test_one_call_lists_the_store_once_and_the_next_call_sees_new_runs(cli, tmp_path, monkeypatch):
    workspace = evaldash.open_store()
    evaldash.ingest(workspace, write_csv(tmp_path / "first.csv", [1] * 20), timestamp="2026-01-01")
    assert evaldash.gate(workspace, "latest").candidate.run_id == "first"
    cli("ingest", write_csv(tmp_path / "second.csv", [1] * 21), "--timestamp", "2026-01-02")

    listings = []
    list_entries = Store._list_entries
    monkeypatch.setattr(Store, "_list_entries", lambda store: listings.append(store) or list_entries(store))
    assert evaldash.gate(workspace, "latest", baseline="previous").candidate.run_id == "second"
    assert len(listings) == 1


@pytest.mark.parametrize("store", [None, ".evaldash"])
def test_a_missing_or_unopened_store_is_an_error(cli, store):
    with pytest.raises(evaldash.EvaldashError, match="open_store"):
        evaldash.runs(store)
