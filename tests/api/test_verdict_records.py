"""Recording a gate's verdict in the store, and restoring it."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import evaldash
from evaldash.api import verdict_records
from evaldash.errors import StoreError
from evaldash.reports.verdict import build_verdict_report
from evaldash.store import verdicts as verdict_log
from tests.builders import simulate_flaky_history, write_csv

POLICY = """
cluster = "topic"
allowance = 0.05
[buckets.b0]
floor = 0.2
[metrics.latency]
relative_min_drop = 0.1
"""
ITEM_COUNT = 120


def write_run(path, scores, day, *, holdout_indices=(), **columns):
    rows = [
        {
            "item_id": f"item-{index:03}",
            "bucket": f"b{index % 3}",
            "topic": f"t{index // 2}",
            "score": "" if np.isnan(score) else score,
            "error": "timeout" if np.isnan(score) else "",
            "latency": 1 + (index * (day + 1)) % 7 / 10,
            "output": f"private answer {index}",
            "holdout": index in holdout_indices,
        }
        for index, score in enumerate(scores)
    ]
    return write_csv(path, rows, timestamp=f"2026-01-{day + 1:02}", **columns)


@pytest.fixture
def scores():
    return simulate_flaky_history(8, ITEM_COUNT)


@pytest.fixture
def workspace(tmp_path, monkeypatch, scores):
    """Seven mainline runs, the last of which is the baseline."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "evaldash.toml").write_text(POLICY)
    workspace = evaldash.open_store()
    for day in range(7):
        evaldash.ingest(workspace, write_run(tmp_path / f"run-{day}.csv", scores[day], day))
    evaldash.baseline(workspace, "latest", by="A", reason="First")
    return workspace


@pytest.fixture
def candidate_path(tmp_path, scores):
    scores[7, 40:60] = 0
    return write_run(tmp_path / "candidate.csv", scores[7], 7, branch="feature")


def restore_verdict(workspace, verdict):
    recorded = verdict_records.find_recorded_verdict(workspace, verdict.candidate.suite, verdict.record_id)
    restored = verdict_records.load_recorded_verdict(workspace, recorded)
    return verdict_records.attach_item_history(workspace, restored)


@pytest.mark.parametrize(
    "scenario", ["regression", "errors", "rerun", "new grader", "no baseline", "release"]
)
def test_restored_verdict_equals_the_original_without_any_input_file(workspace, tmp_path, scores, scenario):
    candidate_scores = scores[7].copy()
    candidate_scores[40:70] = np.nan if scenario in ("errors", "rerun") else 0
    options = {"lane": "release"} if scenario == "release" else {}
    if scenario == "rerun":
        options["rerun"] = write_run(tmp_path / "rerun.csv", scores[7], 7)
    if scenario == "no baseline":
        workspace = evaldash.open_store(tmp_path / "other")
        evaldash.ingest(workspace, tmp_path / "run-0.csv")
        shutil.rmtree(tmp_path / "baselines")
    if scenario == "new grader":
        options["baseline"] = write_run(tmp_path / "old.csv", scores[6], 6, grader="v1")
    path = write_run(tmp_path / "candidate.csv", candidate_scores, 7, grader="v2")
    verdict = evaldash.gate(workspace, path, **options)

    path.unlink()
    (tmp_path / "evaldash.toml").unlink()
    shutil.rmtree(tmp_path / "baselines", ignore_errors=True)
    restored = restore_verdict(evaldash.open_store(workspace.path), verdict)

    assert restored.to_dict() == verdict.to_dict()
    assert build_verdict_report(restored) == build_verdict_report(verdict)
    assert restored.thresholds == verdict.thresholds
    assert restored.policy.keys == verdict.policy.keys


def test_record_holds_no_output_and_no_holdout_id(workspace, tmp_path, scores, candidate_path):
    later_run = write_run(tmp_path / "later.csv", scores[7], 9, holdout_indices=(0, 41, 42))
    evaldash.ingest(workspace, later_run)
    verdict = evaldash.gate(workspace, candidate_path)

    (entry,) = verdict_log.list_entries(workspace.store)
    record, encoded_scores = verdict_log.read_verdict(workspace.store, entry)
    content = f"{record}{pa.ipc.open_stream(encoded_scores).read_all().to_pylist()}"
    assert "item-043" in content
    assert [text for text in ("item-000", "item-041", "item-042", "private answer") if text in content] == []
    assert restore_verdict(workspace, verdict).to_dict() == verdict.to_dict()


def test_item_that_becomes_holdout_later_is_hidden(workspace, tmp_path, scores, candidate_path):
    verdict = evaldash.gate(workspace, candidate_path)
    evaldash.ingest(workspace, write_run(tmp_path / "later.csv", scores[7], 9, holdout_indices=(41,)))

    assert "item-041" in str(verdict.to_dict())
    assert "item-041" not in str(restore_verdict(workspace, verdict).to_dict())


def test_only_a_changed_verdict_is_appended(workspace, candidate_path):
    lanes = ["pr", "pr", "nightly", "pr"]
    verdicts = [evaldash.gate(workspace, candidate_path, lane=lane) for lane in lanes]

    recorded_verdicts = verdict_records.list_recorded_verdicts(workspace, verdicts[0].candidate)
    assert [recorded.record.policy.lane for recorded in recorded_verdicts] == ["pr", "nightly", "pr"]


def test_import_under_another_id_keeps_the_verdict(workspace, candidate_path):
    verdict = evaldash.gate(workspace, candidate_path)
    (recorded,) = verdict_records.list_unimported_verdicts(workspace)
    assert recorded.candidate.run_id == "candidate"

    evaldash.ingest(workspace, candidate_path, run_id="pr-7")
    assert verdict_records.list_unimported_verdicts(workspace) == []
    assert restore_verdict(workspace, verdict).candidate.run_id == "pr-7"


def test_gate_creates_no_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    verdict = evaldash.gate(evaldash.open_store(), write_csv(tmp_path / "results.csv", [1, 1]))

    assert verdict.record_id is None
    assert [path.name for path in tmp_path.iterdir()] == ["results.csv"]


def test_write_failure_adds_a_note_and_keeps_the_exit_code(workspace, candidate_path):
    (workspace.path / "verdicts").write_text("A file where the directory should be.")
    verdict = evaldash.gate(workspace, candidate_path)

    assert (verdict.exit_code, verdict.record_id) == (1, None)
    assert "not recorded" in verdict.notes[-1]


@pytest.mark.parametrize("file_name", ["record.json", "scores.arrow"])
def test_corrupt_record_is_detected(workspace, candidate_path, file_name):
    evaldash.gate(workspace, candidate_path)
    (entry,) = verdict_log.list_entries(workspace.store)
    path = Path(workspace.path, entry.key_prefix, file_name)
    path.write_bytes(path.read_bytes()[:-9])

    with pytest.raises(StoreError):
        verdict_log.read_verdict(workspace.store, entry)
    assert len(verdict_log.find_corrupt_verdicts(workspace.store)) == 1


def test_verdicts_are_copied_to_another_store_once(workspace, tmp_path, candidate_path):
    verdict = evaldash.gate(workspace, candidate_path)
    destination = evaldash.open_store(tmp_path / "destination")
    evaldash.ingest(destination, tmp_path / "run-0.csv")
    for _ in range(2):
        verdict_log.copy_verdicts(workspace.store, destination.store)

    assert verdict_log.list_entries(destination.store) == verdict_log.list_entries(workspace.store)
    assert restore_verdict(destination, verdict).checks == verdict.checks


def test_verdict_is_recorded_on_each_backend(store_location, tmp_path):
    workspace = evaldash.open_store(store_location)
    path = write_csv(tmp_path / "results.csv", [1, 1, 0])
    assert evaldash.gate(workspace, path).record_id is None

    evaldash.ingest(workspace, path)
    verdict = evaldash.gate(workspace, path)
    assert restore_verdict(evaldash.open_store(store_location), verdict).to_dict() == verdict.to_dict()
