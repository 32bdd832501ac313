"""The contract that every storage backend meets, and the behaviour that is specific to the local one."""

import errno
import os
import shutil
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from evaldash import backends
from evaldash.backends import local, open_backend
from evaldash.errors import ConflictError, InputError
from evaldash.store.check import check_store
from evaldash.store.export import RunExporter
from evaldash.store.score_matrix import read_score_matrix
from evaldash.store.signoffs import append_signoff, read_signoffs
from evaldash.store.sql import execute_user_query
from evaldash.store.store import Store
from evaldash.store.writes import add_runs, set_excluded, set_removed
from tests.backends.helpers import commit_with_data
from tests.builders import build_run, write_csv
from tests.store.helpers import dump_run, dump_store, list_run_ids


@pytest.fixture
def backend(store_location):
    backend = open_backend(store_location)
    backend.initialize("store.json", b'{"format": 1}')
    return backend


def read_data_key(backend, entry):
    return backend.read_bytes(f"{entry}/run.json").decode()


class TestContract:
    def test_initializing_again_keeps_the_marker(self, backend):
        version = backend.get_version("store.json")
        backend.initialize("store.json", b"other")
        assert backend.read_bytes("store.json") == b'{"format": 1}'
        assert version is not None
        assert backend.get_version("store.json") == version

    def test_a_missing_key_is_reported_as_absent(self, backend):
        key = "runs/suite/run.1/run.json"
        assert backend.get_size(key) is None
        assert backend.get_version(key) is None
        with pytest.raises(FileNotFoundError):
            backend.read_bytes(key)

    def test_committed_data_is_readable_by_key_and_by_local_path(self, backend):
        assert commit_with_data(backend, "runs/suite/run.1", b"content")
        key = read_data_key(backend, "runs/suite/run.1")
        backend.prefetch_keys([key])
        (path,) = backend.get_local_paths([key])
        assert backend.read_bytes(key) == Path(path).read_bytes() == b"content"
        assert backend.get_size(key) == len(b"content")

    @pytest.mark.parametrize(
        ("prefix", "expected_entries"),
        [
            ("runs/", {"runs/a/x.1", "runs/a/xy.1", "runs/ab/x.1"}),
            ("runs/a/", {"runs/a/x.1", "runs/a/xy.1"}),
            ("runs/a/x.", {"runs/a/x.1"}),
            ("runs/missing/", set()),
            ("signoffs/", {"signoffs/a/000001"}),
        ],
    )
    def test_entries_are_listed_by_prefix(self, backend, prefix, expected_entries):
        for entry in ("runs/a/x.1", "runs/a/xy.1", "runs/ab/x.1", "signoffs/a/000001"):
            commit_with_data(backend, entry, b"content")
        assert backend.list_entries(prefix) == expected_entries

    def test_revisions_are_compared_as_numbers_across_gaps(self, backend):
        assert backend.find_latest_revision("runs/a/x") == 0
        for entry in ("runs/a/x.2", "runs/a/x.9", "runs/a/x.10", "runs/a/xy.11"):
            commit_with_data(backend, entry, b"content")
        assert backend.find_latest_revision("runs/a/x") == 10

    def test_exactly_one_concurrent_commit_succeeds_and_keeps_its_data(self, backend):
        contents = [f"writer {number}".encode() for number in range(4)]
        barrier = threading.Barrier(len(contents))

        def commit_concurrently(content):
            barrier.wait()
            return commit_with_data(backend, "runs/a/x.1", content)

        with ThreadPoolExecutor(len(contents)) as pool:
            is_committed = list(pool.map(commit_concurrently, contents))
        assert is_committed.count(True) == 1
        assert backend.read_bytes(read_data_key(backend, "runs/a/x.1")) == contents[is_committed.index(True)]
        assert backend.delete_abandoned_writes() == 0

    def test_committing_an_identical_record_again_fails(self, backend):
        assert backend.commit_entry("signoffs/a/000001/record.json", b"{}", {})
        assert not backend.commit_entry("signoffs/a/000001/record.json", b"{}", {})

    def test_deleting_counts_only_existing_keys_and_keeps_the_entry(self, backend):
        commit_with_data(backend, "runs/a/x.1", b"content")
        key = read_data_key(backend, "runs/a/x.1")
        assert backend.delete_keys([key, "runs/a/x.2/scores.parquet"]) == 1
        assert backend.get_size(key) is None
        assert backend.list_entries("runs/") == {"runs/a/x.1"}


class TestStoreOnBackend:
    @pytest.fixture
    def runs(self):
        return [build_run([1, 0], 0), build_run([1, 1], 1), build_run([0, 0], 2)]

    @pytest.fixture
    def store(self, backend, runs):
        store = Store(backend)
        add_runs(store, runs)
        return store

    def test_runs_are_loaded_scanned_queried_and_exported(self, store, runs, tmp_path):
        assert dump_store(store.backend) == [dump_run(run) for run in runs]
        _, matrix, _ = read_score_matrix(store, store.catalog().list_runs(), "score")
        assert matrix.values.tolist() == [[1, 0], [1, 1], [0, 0]]
        table, _, _ = execute_user_query(store, "SELECT sum(score) AS total FROM results", "omit")
        assert table.to_pylist() == [{"total": 3}]
        exporter = RunExporter(store, store.catalog().list_runs(), None)
        assert exporter.write_file(tmp_path / "out.csv", replace=False).n_results == 6

    def test_purge_deletes_only_the_files_of_removed_and_replaced_runs(self, store):
        removed_run, excluded_run, _ = store.catalog().list_runs()
        set_removed(store, removed_run, True)
        set_excluded(store, excluded_run, True, "outage", "on call")
        add_runs(store, [build_run([1, 1], 2)], replace_runs=True)
        expected_runs = dump_store(store.backend)
        report = check_store(store, purge=True)
        assert (report.purged, report.n_runs, report.problems) == (2, 2, [])
        assert dump_store(store.backend) == expected_runs

    def test_a_signoff_is_appended_once(self, store):
        append_signoff(store, "default", {"by": "first"}, after=0)
        with pytest.raises(ConflictError):
            append_signoff(store, "default", {"by": "second"}, after=0)
        assert read_signoffs(store, "default") == [{"by": "first"}]

    def test_a_pinned_handle_sees_only_its_own_writes(self, store):
        pinned_store = store.pin_listing()
        assert len(pinned_store.catalog().list_runs()) == 3
        add_runs(store, [build_run([1, 1], 3)])
        assert len(pinned_store.catalog().list_runs()) == 3
        add_runs(pinned_store, [build_run([1, 1], 4)])
        assert "run-4" in pinned_store.catalog().get_suite().runs_by_id


class TestOpenBackend:
    def test_an_unsupported_url_is_not_taken_for_a_directory(self):
        with pytest.raises(InputError, match="ftp://"):
            open_backend("ftp://127.0.0.1/evals")

    def test_a_module_in_the_package_adds_its_scheme(self, tmp_path, monkeypatch):
        (tmp_path / "example.py").write_text(
            "from evaldash.backends.base import StorageBackend\n"
            "class ExampleBackend(StorageBackend):\n"
            "    schemes = ('example',)\n"
            "ExampleBackend.__abstractmethods__ = frozenset()\n"
        )
        monkeypatch.setattr(backends, "__path__", [*backends.__path__, str(tmp_path)])
        backend = open_backend("example://bucket/evals")
        assert (type(backend).__name__, backend.location) == ("ExampleBackend", "example://bucket/evals")


class TestLocalBackend:
    @pytest.fixture
    def results_path(self, cli):
        return write_csv(Path("results.csv"), [1, 0], output="a model's answer")

    @pytest.mark.skipif(shutil.which("git") is None, reason="needs git")
    def test_git_ignores_a_new_store(self, cli, results_path):
        subprocess.run(["git", "init", "--quiet"], check=True)
        assert cli("ingest", results_path).exit_code == 0
        untracked_paths = subprocess.check_output(
            ["git", "ls-files", "--others", "--exclude-standard"], text=True
        )
        assert untracked_paths.split() == ["results.csv"]

    def test_an_edited_gitignore_is_kept(self, cli, results_path, store_path):
        cli("ingest", results_path)
        (store_path / ".gitignore").write_text("/cache/\n")
        assert cli("ingest", results_path, "--run-id", "second").exit_code == 0
        assert (store_path / ".gitignore").read_text() == "/cache/\n"

    @pytest.mark.parametrize(
        ("error_number", "expected_exit_code", "expected_run_ids"),
        [(errno.EINVAL, 0, ["results"]), (errno.ENOTSUP, 0, ["results"]), (errno.EIO, 2, [])],
    )
    def test_only_an_unsupported_directory_sync_is_ignored(
        self, cli, results_path, store_path, monkeypatch, error_number, expected_exit_code, expected_run_ids
    ):
        def sync_files_only(descriptor):
            if stat.S_ISDIR(os.fstat(descriptor).st_mode):
                raise OSError(error_number, os.strerror(error_number))

        monkeypatch.setattr(os, "fsync", sync_files_only)
        assert cli("ingest", results_path).exit_code == expected_exit_code
        assert list_run_ids(store_path) == expected_run_ids

    def test_check_keeps_the_staging_directory_of_another_container(
        self, cli, results_path, store_path, tmp_path, monkeypatch
    ):
        cli("ingest", results_path)
        with subprocess.Popen([sys.executable, "-c", ""]) as exited_process:
            pass
        other_namespace_link = tmp_path / "pid-namespace"
        other_namespace_link.symlink_to("pid:[1]")
        with monkeypatch.context() as patch:
            # Both writers have this host name, and a process id that does not exist in this namespace.
            patch.setattr(os, "getpid", lambda: exited_process.pid)
            dead_writer_name = local.build_staging_name()
            patch.setattr(local, "PID_NAMESPACE_PATH", other_namespace_link)
            container_writer_name = local.build_staging_name()
        for name in (dead_writer_name, container_writer_name):
            (store_path / "tmp" / name).mkdir()
        assert cli("check", "--format", "json").json["leftovers"] == 1
        assert [path.name for path in (store_path / "tmp").iterdir()] == [container_writer_name]

    def test_check_deletes_an_old_staging_directory_and_nothing_else(self, cli, results_path, store_path):
        cli("ingest", results_path)
        old_directory = store_path / "tmp" / local.build_staging_name()
        active_directory = store_path / "tmp" / local.build_staging_name()
        unrelated_directory = store_path / "tmp" / "notes"
        for directory in (old_directory, active_directory, unrelated_directory):
            directory.mkdir()
        for directory in (old_directory, unrelated_directory):
            os.utime(directory, (0, 0))
        assert cli("check", "--format", "json").json["leftovers"] == 1
        assert set((store_path / "tmp").iterdir()) == {active_directory, unrelated_directory}
