"""Corrupt, missing and newer files are detected and reported, and can be repaired."""

import json
import shutil
from pathlib import Path

import pytest

from evaldash.errors import ConflictError, StoreError
from evaldash.store import layout
from evaldash.store.signoffs import append_signoff, read_signoffs
from evaldash.store.store import Store
from tests.builders import write_csv
from tests.store.helpers import (
    clear_file,
    dump_store,
    find_run_file,
    invert_one_bit,
    list_run_ids,
    read_file_tree,
    truncate_file,
)

RUN_FILES = ["scores.parquet", "details.parquet", "run.json"]


@pytest.fixture
def store(cli, store_path):
    """Three intact runs, `n1` to `n3`, of which the last passes the gate against the first."""
    for day in (1, 2, 3):
        rows = [
            {"item_id": f"q{number}", "score": int(number != day), "output": f"text {number}"}
            for number in range(20)
        ]
        cli("ingest", write_csv(Path(f"n{day}.csv"), rows, run_id=f"n{day}", timestamp=f"2026-01-0{day}"))
    return Store(store_path)


@pytest.mark.parametrize("corrupt_file", [truncate_file, invert_one_bit, Path.unlink, clear_file])
@pytest.mark.parametrize("file_name", RUN_FILES)
def test_check_reports_a_corrupt_run_and_importing_it_again_repairs_it(cli, store, file_name, corrupt_file):
    expected_runs = dump_store(store.path)
    corrupt_file(find_run_file(store.path, "n3", file_name))
    result = cli("check", "--format", "json")
    assert result.exit_code == 2
    assert result.json["n_runs"] == 2
    assert "n3" in result.json["problems"][0]
    assert cli("runs").exit_code == 0

    assert cli("ingest", "n3.csv", "--format", "json").json["repaired"] == 1
    assert cli("check").exit_code == 0
    assert dump_store(store.path) == expected_runs


@pytest.mark.parametrize("corrupt_file", [truncate_file, invert_one_bit, Path.unlink])
@pytest.mark.parametrize("file_name", RUN_FILES)
def test_the_gate_never_passes_a_corrupt_run(cli, store, file_name, corrupt_file):
    assert cli("baseline", "n1", "--by", "A", "--reason", "first").exit_code == 0
    assert cli("gate", "latest").exit_code == 0
    corrupt_file(find_run_file(store.path, "n3", file_name))
    for candidate in ("n3", "latest"):
        result = cli("gate", candidate)
        assert result.exit_code == 2
        assert "n3" in result.stderr
        assert "damaged" in result.stderr
    for command in (["gate", "n2"], ["compare", "n1", "n2"], ["items"]):
        assert cli(*command).exit_code == 0


@pytest.mark.parametrize("file_name", ["scores.parquet", "run.json"])
def test_repair_quarantines_a_corrupt_run_and_keeps_its_files(cli, store, file_name):
    truncate_file(find_run_file(store.path, "n3", file_name))
    original_files = read_file_tree(store.path)
    assert cli("check", "--repair").exit_code == 0
    assert cli("check").exit_code == 0
    assert list_run_ids(store.path) == ["n1", "n2"]
    assert original_files.items() <= read_file_tree(store.path).items()


def test_purge_deletes_nothing_outside_the_store(cli, store):
    outside_path = Path("scores.parquet")
    outside_path.write_text("not the store's")
    manifest_path = find_run_file(store.path, "n3", "run.json")
    fields = layout.decode_record(manifest_path.read_bytes(), str(manifest_path))
    del fields["crc32"]
    manifest_path.write_bytes(layout.encode_record(fields | {"data": "..", "removed": True}))
    assert cli("check", "--purge", "--format", "json").json["purged"] == 0
    assert outside_path.exists()


def test_an_open_handle_sees_a_restored_manifest(store):
    path = find_run_file(store.path, "n3", "run.json")
    original_content = path.read_bytes()
    truncate_file(path)
    assert len(store.catalog().unreadable) == 1
    assert store.catalog() is store.catalog()
    path.write_bytes(original_content)
    assert store.catalog().find_run("latest").run_id == "n3"


def test_an_import_is_listed_after_an_earlier_revision_was_deleted(cli, store):
    first_revision_directory = find_run_file(store.path, "n3").parent
    cli("remove", "n3")
    shutil.rmtree(first_revision_directory)
    cli("ingest", "n3.csv")
    assert list_run_ids(store.path) == ["n1", "n2", "n3"]
    assert cli("check").exit_code == 0


def test_check_requires_a_store(cli):
    assert "no store" in cli("check").stderr


@pytest.mark.parametrize("corrupt_file", [invert_one_bit, lambda path: shutil.rmtree(path.parent)])
def test_a_modified_or_missing_signoff_is_detected(cli, store, corrupt_file):
    for record_count in range(2):
        append_signoff(store, "default", {"by": "someone"}, after=record_count)
    with pytest.raises(ConflictError):
        append_signoff(store, "default", {"by": "late"}, after=1)
    corrupt_file(next(store.path.glob("signoffs/*/000001/record.json")))
    with pytest.raises(StoreError, match="000001"):
        read_signoffs(store, "default")
    assert cli("check", "--repair").exit_code == 2


@pytest.mark.parametrize(
    "command", [["runs"], ["ingest", "n1.csv"], ["check", "--repair"], ["sql", "FROM runs"]]
)
@pytest.mark.parametrize("file_name", ["store.json", "run.json"])
def test_a_newer_format_requires_an_upgrade(cli, store, command, file_name):
    newer_format = {"format": layout.FORMAT_VERSION + 1}
    if file_name == "store.json":
        (store.path / file_name).write_text(json.dumps(newer_format))
    else:
        find_run_file(store.path, "n1", file_name).write_bytes(layout.encode_record(newer_format))
    original_files = read_file_tree(store.path)
    result = cli(*command)
    assert result.exit_code == 2
    assert "Please upgrade" in result.stderr
    assert read_file_tree(store.path) == original_files
