"""Every release must open the format-1 store in tests/fixtures, which is never regenerated."""

import shutil
from pathlib import Path

import pytest

from evaldash.model.run import create_run
from evaldash.store.store import Store
from tests.builders import write_csv

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-1" / "store"


@pytest.fixture
def store(store_path):
    return Store(shutil.copytree(FIXTURE_DIRECTORY, store_path))


def test_runs_keep_their_scores_exclusions_and_removals(cli, store):
    runs = cli("runs", "--format", "json").json["runs"]
    assert [(run["run_id"], run["metrics"][run["primary"]], bool(run["excluded"])) for run in runs] == [
        ("quick", 0.375, False),
        ("night-1", 1.0, False),
        ("night-2", 0.0, True),
        ("night-3", 0.8, False),
        ("night-4", 0.75, False),
    ]
    assert cli("restore", "mistake").exit_code == 0
    assert cli("check").exit_code == 0


def test_results_and_texts_are_readable(cli, store):
    comparison = cli("compare", "night-1", "night-4", "--format", "json").json
    assert comparison["n_paired"] == 3
    assert comparison["broken_items"] == ["001"]
    query = """
        SELECT status, score, uncounted_score, output, topic
        FROM results JOIN details USING (suite, run_id, item_id, "repeat")
        WHERE run_id = 'night-4' AND item_id = 'reset' AND results.metric = 'score' AND "repeat" = 2
    """
    assert cli("sql", query, "--format", "json").json["rows"] == [
        {"status": "error", "score": None, "uncounted_score": 0, "output": "I do not know", "topic": "t0"}
    ]


def test_content_hashes_are_reproduced(store):
    """Otherwise importing an old file again would conflict, and sign-offs would not match their runs."""
    for run in map(store.load, store.catalog().list_runs()):
        assert create_run(run.info, run.items, run.results, run.details).info == run.info


def test_new_runs_extend_the_history(cli, store):
    cli("ingest", write_csv(Path("new.csv"), {"001": 1}, suite="support", timestamp="2026-02-01"))
    items = cli("items", "--suite", "support", "--format", "json").json["items"]
    (item,) = (item for item in items if item["item_id"] == "001")
    assert item["first_failure"] == "2026-01-03T02:00:00Z"
    assert item["last_pass"] == "2026-02-01T00:00:00Z"
