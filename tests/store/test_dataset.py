"""Exporting a partitioned Parquet dataset, and exporting to a bucket."""

from pathlib import Path

import duckdb
import pandas as pd
import pytest

from evaldash.backends import is_url
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.backends.helpers import list_keys, read_key, write_key
from tests.builders import build_run, write_csv
from tests.store.helpers import dump_store, find_run_file, invert_one_bit


@pytest.fixture(autouse=True)
def _import_runs(cli, store_path):
    runs = [
        build_run([1, 1], 0, suite="001", run_id="january", labels={"run_month": "a label"}),
        build_run([1, 0], 1, suite="001", run_id="excluded"),
        build_run([1, 1], 2, suite="001", run_id="branch", labels={"branch": "feature"}),
        build_run([1, 1], 31, suite="001", run_id="removed"),
        build_run([1, 1], 60, suite="a/b=c", run_id="replaced"),
    ]
    add_runs(Store(store_path), runs)
    add_runs(Store(store_path), [build_run([0, 0], 60, suite="a/b=c", run_id="replaced")], replace_runs=True)
    cli("exclude", "excluded", "--reason", "outage")
    cli("remove", "removed")


@pytest.fixture(params=["local", "bucket"])
def destination(request, tmp_path):
    return request.getfixturevalue("bucket_url") if request.param == "bucket" else str(tmp_path / "dataset")


def download_dataset(destination):
    """Return a local directory with the files of the dataset at `destination`."""
    if not is_url(destination):
        return destination
    for key in list_keys(destination):
        write_key("downloaded", key, read_key(destination, key))
    return "downloaded"


def test_other_readers_get_the_live_runs_and_their_partitions(cli, destination):
    assert cli("export", f"{destination}/", "--format", "json").json["n_results"] == 8
    directory = download_dataset(destination)
    assert Path(directory, "_SUCCESS").exists()
    rows = duckdb.sql(
        f"""SELECT suite, run_id, run_month, in_history::BOOLEAN, sum(score)
        FROM read_parquet('{directory}/**/*.parquet', hive_partitioning = true) GROUP BY ALL ORDER BY ALL"""
    ).fetchall()
    assert rows == [
        ("001", "branch", "2026-01", False, 2),
        ("001", "excluded", "2026-01", False, 1),
        ("001", "january", "2026-01", True, 2),
        ("a/b=c", "replaced", "2026-03", True, 0),
    ]
    frame = pd.read_parquet(directory)
    assert len(frame) == 8
    assert set(frame["run_month_2"].dropna()) == {"a label"}


def test_importing_a_dataset_gives_the_same_runs(cli, store_path):
    Path("dataset").mkdir()
    assert cli("export", "dataset").exit_code == 0
    assert cli("ingest", "dataset", "--store", "copy").exit_code == 0
    assert dump_store("copy") == dump_store(store_path)


def test_replacing_a_dataset_deletes_partitions_that_no_longer_have_runs(cli, destination):
    cli("export", f"{destination}/")
    original_keys = list_keys(destination)
    cli("remove", "replaced")
    assert cli("export", f"{destination}/").exit_code == 2
    assert list_keys(destination) == original_keys
    assert cli("export", f"{destination}/", "--replace").exit_code == 0
    assert list_keys(destination) == [key for key in original_keys if "2026-03" not in key]


def test_a_destination_with_other_files_is_never_replaced(cli, destination):
    cli("export", f"{destination}/")
    write_key(destination, "notes.txt", b"not part of the dataset")
    original_keys = list_keys(destination)
    result = cli("export", f"{destination}/", "--replace")
    assert result.exit_code == 2
    assert "notes.txt" in result.stderr
    assert list_keys(destination) == original_keys


def test_a_corrupt_run_is_named_and_leaves_no_empty_file(cli, store_path):
    invert_one_bit(find_run_file(store_path, "replaced"))
    result = cli("export", "dataset/")
    assert result.exit_code == 2
    assert "replaced" in result.stderr
    assert not any("2026-03" in key for key in list_keys("dataset"))


def test_holdout_items_are_exported_only_on_request(cli):
    rows = [{"item_id": name, "score": 1, "holdout": name == "secret"} for name in ("public", "secret")]
    cli("ingest", write_csv(Path("holdout.csv"), rows), "--suite", "held")
    assert cli("export", "dataset/").exit_code == 2
    assert not Path("dataset").exists()
    assert cli("export", "dataset/", "--holdout", "omit", "--suite", "held").exit_code == 0
    assert pd.read_parquet("dataset")["item_id"].tolist() == ["public"]


def test_a_single_file_is_exported_to_a_bucket(cli, bucket_url):
    assert cli("export", f"{bucket_url}/all.csv").exit_code == 0
    assert read_key(bucket_url, "all.csv").decode() == cli("export", "-").stdout
    assert cli("export", f"{bucket_url}/all.csv", "--run", "january").exit_code == 2
    assert cli("export", f"{bucket_url}/all.csv", "--run", "january", "--replace").exit_code == 0
    assert b"excluded," not in read_key(bucket_url, "all.csv")
