"""No data is lost when real processes race, are killed, or cannot write."""

import random
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import evaldash
from evaldash.store.signoffs import read_signoffs
from evaldash.store.store import Store
from tests.builders import build_store
from tests.store import process_jobs
from tests.store.helpers import list_run_ids, read_file_tree
from tests.store.processes import PROCESS_CONTEXT, ChildProcess, read_failure_counts, write_run_file


def run_kill_trials(build_argv, trial_count):
    """Run `build_argv(trial)` for each trial, killing it at a different file operation each time.

    Yield each trial's number and whether its command finished. Trial 0 counts the operations, and finishes.
    """
    operation_count = ChildProcess(process_jobs.count_file_operations, *build_argv(0)).wait_for_result()
    yield 0, True
    kill_indices = [
        operation_count - trial % min(operation_count, trial_count) for trial in range(trial_count)
    ]
    random.Random(1).shuffle(kill_indices)
    for trial, kill_index in enumerate(kill_indices, 1):
        result = ChildProcess(process_jobs.run_until_killed, kill_index, *build_argv(trial)).wait_for_result()
        assert result is None or result.exit_code == 0, result.stderr
        yield trial, result is not None


def assert_check_deletes_abandoned_writes(store_path):
    report = evaldash.check(evaldash.open_store(store_path))
    assert report.problems == []
    assert report.leftovers > 0
    assert list((store_path / "tmp").iterdir()) == []


def test_eight_concurrent_writers_and_a_reader(cli, store_location):
    cli("ingest", write_run_file("first", 0))
    expected_counts = {f"w{writer}-{run}": 5 * writer + run for writer in range(8) for run in range(5)}
    commands = [("ingest", write_run_file(name, count)) for name, count in expected_counts.items()]
    barrier = PROCESS_CONTEXT.Barrier(9)
    stop_event = PROCESS_CONTEXT.Event()
    reader = ChildProcess(process_jobs.poll_history, barrier, stop_event)
    writers = [
        ChildProcess(process_jobs.run_commands_after_barrier, barrier, commands[offset::8])
        for offset in range(8)
    ]
    exit_codes = [result.exit_code for writer in writers for result in writer.wait_for_result()]
    stop_event.set()
    observed_run_counts = reader.wait_for_result()
    assert exit_codes == [0] * 40
    assert read_failure_counts(store_location) == {"first": 0, **expected_counts}
    assert observed_run_counts == sorted(observed_run_counts)
    assert observed_run_counts[-1] == 41


def test_exactly_one_of_two_writers_gets_a_contested_run_id(store_location):
    run_ids = [f"r{number}" for number in range(30)]
    barrier = PROCESS_CONTEXT.Barrier(2)
    writers = []
    for failure_count in (0, 1):
        commands = [
            ("ingest", write_run_file(f"{failure_count}-{run_id}", failure_count, run_id))
            for run_id in run_ids
        ]
        writers.append(ChildProcess(process_jobs.run_commands_after_barrier, barrier, commands))
    results_by_writer = [writer.wait_for_result() for writer in writers]
    expected_counts = {}
    for run_id, *results in zip(run_ids, *results_by_writer, strict=True):
        exit_codes = [result.exit_code for result in results]
        assert sorted(exit_codes) == [0, 2]
        expected_counts[run_id] = exit_codes.index(0)
    assert read_failure_counts(store_location) == expected_counts


def test_writers_of_the_same_content_all_succeed_on_a_new_store(store_location):
    barrier = PROCESS_CONTEXT.Barrier(4)
    commands = [("ingest", write_run_file("a", 3), "--format", "json")]
    writers = [ChildProcess(process_jobs.run_commands_after_barrier, barrier, commands) for _ in range(4)]
    assert sorted(writer.wait_for_result()[0].json["added"] for writer in writers) == [0, 0, 0, 1]
    assert read_failure_counts(store_location) == {"a": 3}


def test_a_killed_import_stores_the_complete_run_or_nothing(cli, store_path):
    cli("ingest", write_run_file("first", 0))
    previous_counts = {"first": 0}
    commit_states_after_kill = set()
    for trial, is_finished in run_kill_trials(
        lambda trial: ("ingest", write_run_file(f"r{trial}", trial)), 34
    ):
        counts = read_failure_counts(store_path)
        is_committed = counts == previous_counts | {f"r{trial}": trial}
        assert is_committed or (counts == previous_counts and not is_finished)
        if not is_finished:
            commit_states_after_kill.add(is_committed)
        previous_counts = counts
    assert commit_states_after_kill == {True, False}
    assert_check_deletes_abandoned_writes(store_path)


def test_a_killed_replace_leaves_the_old_run_or_the_new_one(cli, store_path):
    cli("ingest", write_run_file("r", 99))
    previous_counts = {"r": 99}
    commit_states_after_kill = set()
    for trial, is_finished in run_kill_trials(
        lambda trial: ("ingest", write_run_file("r", trial), "--replace"), 33
    ):
        counts = read_failure_counts(store_path)
        is_committed = counts == {"r": trial}
        assert is_committed or (counts == previous_counts and not is_finished)
        if not is_finished:
            commit_states_after_kill.add(is_committed)
        previous_counts = counts
    assert commit_states_after_kill == {True, False}
    assert_check_deletes_abandoned_writes(store_path)


def test_a_killed_signoff_leaves_a_valid_baseline_that_the_store_records(cli, store_path):
    def prepare_signoff(trial):
        cli("ingest", write_run_file(f"r{trial}", trial % 2))
        return "baseline", f"r{trial}", "--by", "A", "--reason", f"trial {trial}.", "--out", "baseline.txt"

    assert cli(*prepare_signoff(99)).exit_code == 0
    previous_records = []
    commit_states_after_kill = set()
    for trial, is_finished in run_kill_trials(prepare_signoff, 33):
        records = read_signoffs(Store(store_path), "default")
        assert records[: len(previous_records)] == previous_records
        baseline_text = Path("baseline.txt").read_text()
        committed_reasons = [record["reason"] for record in records if record["reason"] in baseline_text]
        assert committed_reasons
        is_committed = f"trial {trial}." in committed_reasons
        assert is_committed or not is_finished
        assert (
            cli("gate", f"r{trial}", "--baseline", "baseline.txt", "--format", "json").json["verdict"]
            == "pass"
        )
        if not is_finished:
            commit_states_after_kill.add(is_committed)
        previous_records = records
    assert commit_states_after_kill == {True, False}
    assert_check_deletes_abandoned_writes(store_path)


@pytest.mark.parametrize("max_bytes", [0, 300, 1000])
def test_a_partial_write_fails_and_changes_nothing(cli, store_path, max_bytes):
    cli("ingest", write_run_file("r", 1))
    original_files = read_file_tree(store_path)
    for argv in (
        ["ingest", write_run_file("new", 2)],
        ["ingest", write_run_file("r", 3), "--replace"],
        ["export", "out.csv"],
    ):
        result = ChildProcess(process_jobs.run_with_file_size_limit, max_bytes, *argv).wait_for_result()
        assert result.exit_code == 2
        assert "Cannot write" in result.stderr
    assert read_file_tree(store_path) == original_files
    assert not Path("out.csv").exists()


def test_an_import_on_a_full_disk_succeeds_only_if_the_run_is_complete(cli, store_path):
    cli("ingest", write_run_file("first", 0))
    counting_process = ChildProcess(process_jobs.count_file_operations, "ingest", write_run_file("second", 0))
    operation_count = counting_process.wait_for_result()
    exit_codes = set()
    for fault_index in range(max(operation_count - 20, 0), operation_count):
        run_id = f"r{fault_index}"
        argv = ("ingest", write_run_file(run_id, 7))
        result = ChildProcess(process_jobs.run_until_disk_is_full, fault_index, *argv).wait_for_result()
        failure_count = read_failure_counts(store_path).get(run_id)
        if result.exit_code == 0:
            assert failure_count == 7
        else:
            assert failure_count in (7, None)
            assert "No space left" in result.stderr
        exit_codes.add(result.exit_code)
    assert 2 in exit_codes
    assert cli("check").exit_code == 0


def test_a_read_only_store_can_be_read_and_rejects_writes(monkeypatch):
    read_commands = [
        ["runs"],
        ["items"],
        ["compare", "previous", "latest"],
        ["gate", "latest"],
        ["sql", "FROM results"],
        ["check"],
    ]
    write_commands = [["ingest", "new.csv"], ["remove", "run-0"], ["exclude", "run-1", "--reason", "x"]]
    with tempfile.TemporaryDirectory() as directory:  # other users cannot enter pytest's directories
        monkeypatch.chdir(directory)
        Path().chmod(0o755)
        store_path = build_store(Path("store"), np.ones((60, 5))).path
        shutil.copytree("store", "warm-up")
        write_run_file("new", 1)
        original_files = read_file_tree(store_path)
        process = ChildProcess(process_jobs.run_on_read_only_store, read_commands + write_commands)
        results = process.wait_for_result()
        for result in results[: len(read_commands)]:
            assert (result.exit_code, result.stderr) == (0, "")
        for result in results[len(read_commands) :]:
            assert result.exit_code == 2
            assert "Cannot write to the store" in result.stderr
        assert read_file_tree(store_path) == original_files
        assert len(list_run_ids(store_path)) == 60
