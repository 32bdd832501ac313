"""The `ingest` command and function: run ids, conflicts, directories, and merging one store into another."""

import io
import os
import shutil
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import evaldash
from evaldash.cli import progress
from evaldash.errors import ConflictError, InputError
from evaldash.store.signoffs import append_signoff, read_signoffs
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, write_csv
from tests.store.helpers import dump_store, find_run_file, list_run_ids, read_file_tree, truncate_file


def write_results(name, rows=(1, 0, 1), **constant_columns):
    """Write `rows`, as `write_csv` takes them, to the relative path `name`, and return the path."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_csv(path, rows, **constant_columns)


def test_the_report_describes_the_imported_runs(cli):
    rows = [
        {"id": item_id, "model": model, "correct": score, "status": "error" if score == "" else "ok"}
        for model in ("small", "large")
        for item_id, score in (("a", 1), ("b", 0), ("c", ""))
    ]
    output = cli("ingest", write_results("night.csv", rows, suite="faq", date="2026-03-01")).unwrapped_stdout
    for expected_text in (
        "added 2 runs",
        "Suite faq",
        "2 runs of 3 items",
        "2 systems: large, small",
        "item_id = id",
        "2 errored items",
    ):
        assert expected_text in output


def test_importing_a_file_again_changes_nothing(cli, store_path):
    cli("ingest", write_results("a.csv"))
    original_files = read_file_tree(store_path)
    result = cli("ingest", "a.csv")
    assert result.exit_code == 0
    assert "already stored" in result.unwrapped_stdout
    assert read_file_tree(store_path) == original_files


def test_two_scores_for_one_repeat_are_rejected_with_both_line_numbers(cli, store_path):
    rows = [
        {"item_id": item_id, "repeat": 1, "score": score} for item_id, score in (("a", 1), ("b", 1), ("a", 0))
    ]
    result = cli("ingest", write_results("a.csv", rows))
    assert result.exit_code == 2
    for expected_text in ("a.csv", "line 2", "line 4"):
        assert expected_text in result.stderr
    assert not store_path.exists()


def test_a_stored_run_id_with_different_content_requires_replace(cli):
    cli("ingest", write_results("a.csv", [1, 1], run_id="r"))
    result = cli("ingest", write_results("b.csv", [1, 0], run_id="r"))
    assert result.exit_code == 2
    assert "--replace" in result.stderr
    assert cli("ingest", "b.csv", "--replace", "--format", "json").json["replaced"] == 1
    assert [run["metrics"] for run in cli("runs", "--format", "json").json["runs"]] == [{"score": 0.5}]


def test_a_conflict_stores_none_of_the_files_runs(cli, store_path):
    cli("ingest", write_results("a.csv", [1], run_id="r2"))
    rows = [{"run_id": run_id, "item_id": "x", "score": 0} for run_id in ("r1", "r2", "r3")]
    assert cli("ingest", write_results("history.csv", rows)).exit_code == 2
    assert list_run_ids(store_path) == ["r2"]


@pytest.mark.parametrize("option", ["--replace", "--dry-run"])
def test_two_files_of_one_import_cannot_have_the_same_run_id(cli, option):
    paths = [write_results("a.csv", [1], run_id="r"), write_results("b.csv", [0], run_id="r")]
    result = cli("ingest", *paths, option)
    assert result.exit_code == 2
    assert "also comes from a.csv" in result.stderr


def test_each_version_of_one_file_name_is_a_new_run(cli, store_path):
    for scores in ([1, 1], [1, 0], [0, 0], [0, 0]):
        assert cli("ingest", write_results("results.csv", scores)).exit_code == 0
    assert [run_id[:8] for run_id in list_run_ids(store_path)] == ["results", "results-", "results-"]
    result = cli("ingest", write_results("results.csv", [0, 1]), "--replace")
    assert result.exit_code == 2
    assert "--run-id" in result.stderr


@pytest.mark.parametrize(("age_seconds", "expected_scores"), [(-60, [1, 0, 1]), (60, [1, 0])])
def test_older_results_are_a_new_run_only_if_the_file_was_rewritten(
    cli, store_path, age_seconds, expected_scores
):
    for scores in ([1, 1], [0, 0]):
        cli("ingest", write_results("results.csv", scores))
    path = write_results("results.csv", [1, 1])
    modified_time = time.time() - age_seconds
    os.utime(path, (modified_time, modified_time))
    for _ in range(2):
        cli("ingest", path)
    assert [run.score for run in Store(store_path).catalog().list_runs()] == expected_scores


def test_a_directory_import_skips_other_files_and_reports_a_corrupt_one(cli, store_path):
    write_results("logs/a.csv")
    write_results("logs/deep/b.csv", [0, 0, 1])
    Path("logs/settings.json").write_text('{"theme": "dark"}')
    result = cli("ingest", "logs")
    assert result.exit_code == 0
    assert "Passed over 1 file - logs/settings.json" in result.unwrapped_stdout

    Path("logs/b0.jsonl").write_text('{"item_id": "a", "score": 1}\n{"item_id": "b", "sco')
    write_results("logs/c.csv", [0, 1, 1])
    result = cli("ingest", "logs")
    assert result.exit_code == 2
    assert "logs/b0.jsonl, line 2" in result.stderr
    assert sorted(list_run_ids(store_path)) == ["a", "b", "c"]


def test_undated_files_are_ordered_by_name_in_a_directory_and_otherwise_as_given(cli, store_path):
    for number in (10, 2, 1):
        write_results(f"logs/run{number}.csv")
    cli("ingest", "logs")
    cli("ingest", write_results("before.csv"), write_results("after.csv"))
    assert list_run_ids(store_path) == ["run1", "run2", "run10", "before", "after"]


@pytest.mark.parametrize("path", ["logs", "logs/settings.json", "absent.csv"])
def test_a_path_without_results_is_an_error(cli, path):
    Path("logs").mkdir()
    Path("logs/settings.json").write_text('{"theme": "dark"}')
    assert cli("ingest", path).exit_code == 2


def test_a_directory_import_skips_the_destination_store(cli):
    write_results("a.csv")
    cli("ingest", ".", "--store", "history")
    report = cli("ingest", ".", "--store", "history", "--format", "json").json
    assert [file["source"] for file in report["files"]] == ["a.csv"]


def test_a_dry_run_reports_the_outcomes_of_the_real_import(cli, store_path):
    write_results("x/results.csv")
    write_results("y/results.csv", [0, 0, 0])
    write_results("z/results.csv")

    def list_outcomes(*options):
        report = cli("ingest", "x", "y", "z", "--format", "json", *options).json
        return [(run["run_id"], run["outcome"]) for run in report["runs"]]

    planned_outcomes = list_outcomes("--dry-run")
    assert not store_path.exists()
    assert list_outcomes() == planned_outcomes
    assert [outcome for _, outcome in planned_outcomes] == ["added", "added", "unchanged"]


def test_standard_input_is_imported(cli, store_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"item_id,score\na,1\n")))
    assert cli("ingest", "-", "--run-id", "piped").exit_code == 0
    assert list_run_ids(store_path) == ["piped"]


def test_the_function_accepts_data_frames_and_open_files_and_raises_on_failure(store_path):
    workspace = evaldash.open_store(store_path)
    upload = io.BytesIO(b"item_id,score\na,0\n")
    upload.name = "uploaded.csv"
    frame = pd.DataFrame({"run_id": "frame", "item_id": ["a"], "score": [1]})
    assert evaldash.ingest(workspace, [frame, upload]).table["run_id"].tolist() == ["frame", "uploaded"]
    with pytest.raises(ConflictError):
        evaldash.ingest(workspace, frame.assign(score=0))
    with pytest.raises(InputError, match="maybe"):
        evaldash.ingest(workspace, frame.assign(score="maybe"))


def test_a_directory_with_other_files_does_not_become_a_store(cli):
    assert cli("ingest", write_results("documents/a.csv"), "--store", "documents").exit_code == 2
    assert list(read_file_tree(Path("documents"))) == ["a.csv"]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_a_progress_bar(monkeypatch, is_terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    with progress.show_progress_bar() as report_progress:
        report_progress(0.4, "log\x1b[2J.eval")
        deadline = time.monotonic() + (20 if is_terminal else 0.3)
        while ".eval" not in stderr.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert (" 40%" in stderr.getvalue()) == is_terminal
    assert "\x1b[2J" not in stderr.getvalue()


def test_an_open_handle_follows_a_recreated_store(cli, store_path):
    store = Store(store_path)
    for score in (1, 0):
        shutil.rmtree(store_path, ignore_errors=True)
        cli("ingest", write_results("a.csv", [score]))
        assert store.load(store.catalog().find_run("a")).scores["score"].value.tolist() == [score]
        time.sleep(0.02)  # longer than the resolution of file timestamps


def test_items_with_different_metrics_are_loaded_in_order(cli, store_path):
    Path("run.csv").write_text("item_id,metric,score\nb,accuracy,1\nc,accuracy,0\na,recall,0.5\n")
    cli("ingest", "run.csv")
    store = Store(store_path)
    run = store.load(store.catalog().find_run("run"))
    assert run.items.ids.to_pylist() == ["a", "b", "c"]
    assert run.scores["recall"].value[0] == 0.5


def test_a_label_with_an_unpaired_surrogate_is_stored_and_can_be_signed_off(cli, store_path):
    add_runs(Store(store_path), [build_run([1, 1], labels={"note": "naïve \ud83d"})])
    assert Store(store_path).catalog().list_runs()[0].labels == {"note": "naïve ?"}
    assert cli("baseline", "latest", "--by", "A", "--reason", "B").exit_code == 0


def test_numeric_names_and_labels_are_stored_as_text(store_path):
    labels = {"seed": 0, "note": None}
    evaldash.ingest(
        evaldash.open_store(), write_results("r.csv"), suite=2, run_id=17, labels=labels, sample=1
    )
    (run,) = Store(store_path).catalog().list_runs()
    assert (run.suite, run.run_id, run.labels, run.sample) == ("2", "17", {"seed": "0"}, True)


class TestMerge:
    @pytest.fixture(autouse=True)
    def _source_store(self, cli):
        """The store `source`, with the run `a` and the excluded run `b`."""
        paths = [write_results("a.csv", output="text"), write_results("b.csv", [0, 0, 0])]
        cli("ingest", *paths, "--store", "source")
        cli("exclude", "b", "--reason", "outage", "--store", "source")

    def test_live_runs_are_copied_once_with_their_exclusions(self, cli, store_path):
        cli("ingest", write_results("c.csv", [1]), "--store", "source")
        cli("remove", "c", "--store", "source")
        assert cli("ingest", "source").exit_code == 0
        assert dump_store(store_path) == dump_store("source")
        original_files = read_file_tree(store_path)
        assert cli("ingest", "source", "--format", "json").json["unchanged"] == 2
        assert read_file_tree(store_path) == original_files

    def test_the_latest_decision_takes_effect(self, cli):
        cli("ingest", "source")
        cli("include", "b")
        cli("exclude", "a", "--reason", "wrong model", "--store", "source")
        assert cli("ingest", "source", "--format", "json").json["amended"] == 1
        assert [bool(run["excluded"]) for run in cli("runs", "--format", "json").json["runs"]] == [
            True,
            False,
        ]

    def test_a_corrupt_run_is_reported_and_the_others_are_copied(self, cli, store_path):
        truncate_file(find_run_file("source", "a"))
        result = cli("ingest", "source")
        assert result.exit_code == 2
        assert "Run 'a'" in result.stderr
        assert list_run_ids(store_path) == ["b"]

    def test_signoffs_are_copied_unless_the_logs_have_diverged(self, cli, store_path):
        destination = Store(store_path)
        source = Store("source")
        for number in range(2):
            append_signoff(source, "default", {"n": number}, after=number)
            cli("ingest", "source")
        assert read_signoffs(destination, "default") == [{"n": 0}, {"n": 1}]
        append_signoff(destination, "default", {"n": "destination"}, after=2)
        append_signoff(source, "default", {"n": "source"}, after=2)
        assert "separately" in cli("ingest", "source").unwrapped_stdout
        assert read_signoffs(destination, "default")[2:] == [{"n": "destination"}]

    def test_an_option_that_would_relabel_the_runs_is_rejected(self, cli):
        assert cli("ingest", "source", "--model", "other").exit_code == 2
