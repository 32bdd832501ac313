"""The store's documented guarantees on every backend, and commands on a bucket whose server fails."""

import itertools
import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import evaldash
from evaldash.backends import bucket, is_url
from evaldash.backends.bucket import Bucket
from evaldash.store.store import Store
from evaldash.store.verdicts import append_verdict, list_entries
from evaldash.store.writes import add_runs
from tests.backends.helpers import delete_bucket_cache, list_keys, read_key, write_key
from tests.backends.servers import find_free_port
from tests.builders import build_run, build_store, write_csv
from tests.store import process_jobs
from tests.store.helpers import dump_store, list_run_ids
from tests.store.processes import TIMEOUT_SECONDS, ChildProcess, read_failure_counts, write_run_file

TOTAL_QUERY = "SELECT count(DISTINCT run_id) AS run_count, sum(score) AS total FROM results"
READ_COMMANDS = [
    ["runs"],
    ["items"],
    ["drift"],
    ["compare", "previous", "latest"],
    ["gate", "latest", "--baseline", "previous"],
    ["sql", "FROM results ORDER BY ALL"],
    ["check"],
]


@pytest.fixture(autouse=True)
def _shorten_backoff(monkeypatch):
    monkeypatch.setattr(bucket, "INITIAL_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def bucket_store(cli, bucket_url, monkeypatch):
    """`bucket_url`, as the store that `cli` uses by default."""
    monkeypatch.setenv("EVALDASH_STORE", bucket_url)
    return bucket_url


def import_runs(cli, run_count=3):
    """Import the runs `r0`, `r1` and so on, of which `rN` has N failures among 100 items."""
    assert (
        cli("ingest", *(write_run_file(f"r{number}", number) for number in range(run_count))).exit_code == 0
    )


def query_totals(cli):
    (row,) = cli("sql", TOTAL_QUERY, "--format", "json").json["rows"]
    return row["run_count"], row["total"]


def find_key(location, run_id, file_name):
    (key,) = [key for key in list_keys(location) if f"/{run_id}-" in key and key.endswith(file_name)]
    return key


def truncate_key(location, key):
    write_key(location, key, read_key(location, key)[:-50])


class TestEveryBackend:
    def test_amendments_take_effect(self, cli, store_location):
        import_runs(cli)
        assert cli("ingest", "r0.csv", "--format", "json").json["unchanged"] == 1
        assert cli("ingest", write_run_file("r0", 5)).exit_code == 2
        assert cli("ingest", "r0.csv", "--replace").exit_code == 0
        assert cli("remove", "r1").exit_code == 0
        assert read_failure_counts(store_location) == {"r0": 5, "r2": 2}
        assert cli("restore", "r1").exit_code == 0
        assert cli("exclude", "r0", "--reason", "outage").exit_code == 0
        assert Store(store_location).catalog().find_run("latest").run_id == "r2"

    def test_reading_and_dry_runs_create_no_store(self, cli, store_location):
        assert cli("runs").exit_code == 0
        assert cli("ingest", write_run_file("r0", 0), "--dry-run").exit_code == 0
        assert cli("gate", "r0.csv").exit_code == 0
        assert cli("check").exit_code == 2
        assert list_keys(store_location) == []

    @pytest.mark.parametrize("file_name", ["scores.parquet", "details.parquet", "run.json"])
    def test_a_corrupt_run_is_named_left_out_and_repaired_by_an_import(self, cli, store_location, file_name):
        import_runs(cli)
        truncate_key(store_location, find_key(store_location, "r1", file_name))
        delete_bucket_cache()
        result = cli("sql", TOTAL_QUERY, "--format", "json").json
        assert result["rows"] == [{"run_count": 2, "total": 198}]
        assert len(result["damaged"]) == 1
        assert "r1" in result["damaged"][0]
        assert cli("gate", "r1").exit_code == 2
        assert cli("check").exit_code == 2
        assert cli("ingest", "r1.csv", "--format", "json").json["repaired"] == 1
        assert cli("check").exit_code == 0
        assert query_totals(cli) == (3, 297)

    def test_check_and_import_verify_the_store_and_not_a_cache(self, cli, store_location):
        import_runs(cli)
        query_totals(cli)
        for run_id in ("r1", "r2"):
            truncate_key(store_location, find_key(store_location, run_id, "scores.parquet"))
        assert cli("ingest", "r1.csv", "--format", "json").json["repaired"] == 1
        assert len(cli("check", "--repair", "--format", "json").json["set_aside"]) == 1
        assert list_run_ids(store_location) == ["r0", "r1"]

    def test_a_run_that_another_machine_purged_cannot_be_restored(
        self, cli, store_location, tmp_path, monkeypatch
    ):
        import_runs(cli)
        query_totals(cli)
        cli("remove", "r1")
        with monkeypatch.context() as patch:
            patch.setenv("EVALDASH_CACHE_DIR", str(tmp_path / "other-machine"))
            assert cli("check", "--purge", "--format", "json").json["purged"] == 2
        assert cli("restore", "r1").exit_code == 2
        assert list_run_ids(store_location) == ["r0", "r2"]

    def test_a_newer_format_is_not_touched(self, cli, store_location):
        import_runs(cli, 1)
        write_key(store_location, "store.json", json.dumps({"format": 2}).encode())
        original_keys = list_keys(store_location)
        for argv in (["runs"], ["ingest", write_run_file("new", 1)], ["remove", "r0"], ["check", "--purge"]):
            result = cli(*argv)
            assert result.exit_code == 2
            assert "upgrade" in result.stderr
        assert list_keys(store_location) == original_keys

    def test_an_open_handle_notices_that_the_store_was_created_again(self, cli, store_location):
        import_runs(cli, 1)
        store = Store(store_location)
        assert store.catalog().find_run("r0").score == 1
        for key in list_keys(store_location):
            if is_url(store_location):
                Bucket(store_location).delete_objects([key])
            else:
                Path(store_location, key).unlink()
        if not is_url(store_location):
            Path(store_location).rename("deleted")
        cli("ingest", write_run_file("r0", 50))
        assert store.catalog().find_run("r0").score == 0.5

    def test_recorded_verdicts_are_copied_and_verified(self, cli, store_location):
        source = build_store(Path("source"), [[1, 0]])
        append_verdict(source, suite="default", candidate_hash="abc", record={}, scores=b"scores" * 20)
        assert cli("ingest", "source").exit_code == 0
        assert list_entries(Store(store_location)) == list_entries(source)
        assert cli("check").exit_code == 0
        (key,) = [key for key in list_keys(store_location) if key.endswith(".arrow")]
        truncate_key(store_location, key)
        assert len(cli("check", "--format", "json").json["problems"]) == 1

    def test_a_signoff_is_recorded(self, cli, store_location):
        import_runs(cli, 1)
        workspace = evaldash.open_store(store_location)
        previous_version = workspace.get_signoff_version()
        assert cli("baseline", "r0", "--by", "A", "--reason", "first").exit_code == 0
        assert [signoff.reason for signoff in workspace.read_signoffs("default")] == ["first"]
        assert workspace.get_signoff_version() != previous_version


class TestBucketStore:
    def test_commands_give_the_results_of_a_local_store(self, cli, bucket_store):
        local_store = build_store(Path("local"), np.random.default_rng(0).random((12, 40)) < 0.8)
        assert cli("ingest", "local", "--format", "json").json["store"] == bucket_store
        for argv in READ_COMMANDS:
            expected = cli(*argv, "--format", "json", "--store", local_store.path)
            expected_output = expected.stdout.replace(str(local_store.path), bucket_store)
            assert expected.stderr == ""
            delete_bucket_cache()
            for _ in ("cold", "warm"):
                result = cli(*argv, "--format", "json", "--store", bucket_store)
                assert (result.exit_code, result.stdout, result.stderr) == (
                    expected.exit_code,
                    expected_output,
                    "",
                )

    def test_a_store_is_imported_from_a_url(self, cli, bucket_store):
        import_runs(cli)
        assert cli("ingest", bucket_store, "--store", "first").exit_code == 0
        evaldash.ingest(evaldash.open_store("second"), evaldash.open_store(bucket_store))
        assert dump_store("first") == dump_store("second") == dump_store(bucket_store)

    def test_a_file_by_file_copy_is_a_store_on_the_other_backend(self, cli, bucket_store):
        build_store(Path("local"), [[1, 0], [1, 1]])
        for key in list_keys("local"):
            write_key(bucket_store, key, read_key("local", key))
        import_runs(cli, 1)
        for key in list_keys(bucket_store):
            write_key("backup", key, read_key(bucket_store, key))
        assert list_run_ids("backup") == ["run-0", "run-1", "r0"]
        assert dump_store("backup") == dump_store(bucket_store)

    def test_a_corrupt_cache_is_rebuilt(self, cli, bucket_store):
        import_runs(cli)
        query_totals(cli)
        cached_paths = [path for path in Path(os.environ["EVALDASH_CACHE_DIR"]).rglob("*") if path.is_file()]
        assert len(cached_paths) > 3
        for path in cached_paths:
            path.write_bytes(path.read_bytes()[::-1])
        assert query_totals(cli) == (3, 297)

    def test_the_cache_need_not_be_writable(self, cli, bucket_store, monkeypatch):
        monkeypatch.setenv("EVALDASH_CACHE_DIR", f"{os.devnull}/cache")
        import_runs(cli)
        assert query_totals(cli) == (3, 297)
        assert cli("items").exit_code == 0

    def test_read_only_credentials_can_read(self, cli, bucket_store, proxy):
        build_store(bucket_store, np.ones((3, 5)))
        proxy.select_fault = lambda request: None if request.method in ("GET", "HEAD") else 403
        proxy.requests.clear()
        assert [cli(*argv).exit_code for argv in READ_COMMANDS] == [0] * len(READ_COMMANDS)
        writes = [request.target for request in proxy.requests if request.method not in ("GET", "HEAD")]
        assert len(writes) <= 2  # the gate tries to record its verdict
        for argv in (["ingest", write_run_file("new", 1)], ["remove", "run-0"]):
            result = cli(*argv)
            assert result.exit_code == 2
            assert f"Cannot write to {bucket_store}" in result.stderr

    def test_a_failed_download_is_not_taken_for_corruption(self, cli, bucket_store, proxy):
        import_runs(cli)
        proxy.select_fault = lambda request: 403 if "scores.parquet" in request.target else None
        assert cli("check", "--repair").exit_code == 2
        assert len(list_run_ids(bucket_store)) == 3

    def test_a_long_history_takes_few_requests(self, cli, bucket_store, proxy, monkeypatch):
        monkeypatch.setattr(bucket, "MAX_SIZE_REQUESTS", 8)
        store = Store(bucket_store)
        add_runs(store, [build_run([1, 0], day) for day in range(bucket.MAX_UNINDEXED_RECORDS + 1)])
        assert cli("ingest", write_csv(Path("new.csv"), [1, 1])).exit_code == 0
        delete_bucket_cache()
        proxy.requests.clear()
        assert cli("runs").exit_code == 0
        assert len(proxy.requests) == 6  # the marker, two listings, the index, and two records that it lacks
        assert cli("items").exit_code == 0
        proxy.requests.clear()
        assert cli("items").exit_code == cli("runs").exit_code == 0
        assert len(proxy.requests) == 4  # each requests the marker and a listing

    def test_an_import_that_is_killed_at_any_request_is_atomic(self, cli, bucket_store, proxy):
        import_runs(cli, 1)
        expected_counts = {"r0": 0}
        commit_states_after_kill = set()
        for kill_index in range(1, 30):
            argv = ("ingest", write_run_file("r0", kill_index), "--replace")
            is_finished = run_until_request(proxy, kill_index, argv) is not None
            counts = read_failure_counts(bucket_store)
            is_committed = counts == {"r0": kill_index}
            assert is_committed or (counts == expected_counts and not is_finished)
            if is_finished:
                break
            commit_states_after_kill.add(is_committed)
            expected_counts = counts
        assert commit_states_after_kill == {True, False}
        report = cli("check", "--purge", "--format", "json").json
        assert report["ok"]
        assert report["leftovers"] > 0
        assert len(list_keys(bucket_store, "data/")) == 2


def run_until_request(proxy, kill_index, argv):
    """Run a command in a process that is killed at its request number `kill_index`.

    The server still executes that request, and none after it.
    """
    has_started = threading.Event()
    request_numbers = itertools.count(1)
    fatal_requests = []

    def kill_at_index(request):
        request_number = next(request_numbers)
        if request_number != kill_index:
            return None if request_number < kill_index else "drop_request"
        fatal_requests.append(request)
        has_started.wait()
        process.kill()
        return "drop_response"

    proxy.requests.clear()
    proxy.select_fault = kill_at_index
    process = ChildProcess(process_jobs.run_command, *argv)
    has_started.set()
    result = process.wait_for_result()
    for request in fatal_requests:
        assert request.is_finished.wait(TIMEOUT_SECONDS)
    proxy.select_fault = lambda request: None
    return result


class TestOutage:
    @pytest.fixture(autouse=True)
    def _sign_off_baseline(self, cli, bucket_store):
        import_runs(cli)
        assert cli("baseline", "r2", "--by", "A", "--reason", "first").exit_code == 0
        delete_bucket_cache()

    @pytest.mark.parametrize(("failure_count", "expected_exit_code"), [(2, 0), (40, 1)])
    def test_a_gate_on_files_gives_its_verdict_and_a_warning(
        self, cli, bucket_store, set_endpoint, failure_count, expected_exit_code
    ):
        path = write_run_file("candidate", failure_count)
        expected = cli("gate", path, "--format", "json").json
        set_endpoint(find_free_port())
        result = cli("gate", path, "--format", "json", "--markdown", "comment.md")
        assert result.exit_code == expected_exit_code
        assert result.json["checks"] == expected["checks"]
        (warning,) = set(result.json["warnings"]) - set(expected["warnings"])
        assert bucket_store in warning
        assert "history" in warning
        assert "Connection refused" in Path("comment.md").read_text()

    @pytest.mark.parametrize("baseline_options", [[], ["--baseline", "r2.csv"]])
    def test_a_gate_survives_a_server_that_fails_after_the_listing(self, cli, proxy, baseline_options):
        proxy.select_fault = lambda request: "drop_request" if "/data/" in request.target else None
        result = cli("gate", write_run_file("candidate", 40), *baseline_options, "--format", "json")
        assert result.exit_code == 1
        assert any("127.0.0.1" in warning for warning in result.json["warnings"])

    def test_a_command_that_needs_the_store_exits_2_and_names_it(self, cli, bucket_store, set_endpoint):
        baseline_text = Path("baselines/default.json").read_text()
        set_endpoint(find_free_port())
        for argv in (
            ["gate", "latest"],
            ["gate", "r2.csv", "--baseline", "r1"],
            ["ingest", write_run_file("new", 1)],
            ["baseline", "new.csv", "--by", "A", "--reason", "second"],
            ["runs"],
        ):
            result = cli(*argv)
            assert result.exit_code == 2
            assert bucket_store in result.stderr
        assert Path("baselines/default.json").read_text() == baseline_text
