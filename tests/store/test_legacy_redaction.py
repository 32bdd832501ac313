"""Runs that an older release stored with their credentials are redacted on every path out of the store."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

from evaldash.model import redaction
from evaldash.model.items import Items
from evaldash.model.run import create_run
from evaldash.store import manifest
from evaldash.store.layout import decode_record, encode_record
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, write_csv
from tests.store.helpers import dump_store, find_run_file, list_run_ids

SECRET = "Zx9" * 8
API_KEY = f"sk-proj-{SECRET}"
GRADER_URL = f"https://user:{SECRET}@127.0.0.1/judge"

# Redaction changes the sort order of the last two ids.
ITEM_IDS = ["plain", "x a", f"x {API_KEY}"]
BUCKETS = ["math", "math", GRADER_URL]
OUTPUTS = [f"the key is {API_KEY}", "five", "four"]


def build_unredacted_run(run_id, *, day, scores):
    """Return a run with credentials in an item id, a bucket, a text, a column, a label and the provenance."""
    details = pa.table(
        {
            "item_id": ITEM_IDS,
            "repeat": pa.array([1, 1, 1], pa.int32()),
            "openai_key": [SECRET] * 3,
            "output": OUTPUTS,
        }
    )
    run = build_run(
        scores, day, run_id=run_id, labels={"model": GRADER_URL}, provenance={"grader": GRADER_URL}
    )
    results = {"score": replace(run.results["score"], repeat=details["repeat"].to_numpy())}
    return create_run(run.info, Items.from_columns(pa.array(ITEM_IDS), pa.array(BUCKETS)), results, details)


def write_unredacted_csv(run_id, *, day, scores):
    """Write the file that `build_unredacted_run` stands for."""
    rows = [
        {"item_id": item_id, "repeat": 1, "bucket": bucket, "score": score, "output": output}
        for item_id, bucket, score, output in zip(ITEM_IDS, BUCKETS, scores, OUTPUTS, strict=True)
    ]
    run_columns = {
        "run_id": run_id,
        "timestamp": f"2026-01-0{day + 1}",
        "grader": GRADER_URL,
        "model": GRADER_URL,
    }
    return write_csv(Path(f"{run_id}.csv"), rows, openai_key=SECRET, **run_columns)


def add_legacy_runs(store_path, runs):
    """Store `runs` as a release without redaction did, whose manifests lack the key `redacted`."""
    add_runs(Store(store_path), runs)
    for path in store_path.glob("runs/*/*/run.json"):
        fields = decode_record(path.read_bytes(), str(path))
        path.write_bytes(
            encode_record({key: fields[key] for key in fields if key not in ("redacted", "crc32")})
        )


@pytest.fixture
def legacy_runs(store_path):
    runs = [
        build_unredacted_run("good", day=0, scores=[1, 1, 1]),
        build_unredacted_run("bad", day=1, scores=[0, 1, 0]),
    ]
    add_legacy_runs(store_path, runs)
    return runs


@pytest.mark.usefixtures("legacy_runs")
@pytest.mark.parametrize(
    "command",
    [
        ["runs", "--format", "json"],
        ["items", "--format", "json"],
        ["compare", "good", "bad", "--format", "json"],
        ["sql", "FROM runs", "--format", "json"],
        ["sql", "FROM results", "--format", "json"],
        ["sql", "FROM item_scores", "--format", "json"],
        ["sql", "FROM details", "--format", "json"],
        ["export", "-"],
    ],
    ids=" ".join,
)
def test_no_command_prints_a_credential(cli, command):
    result = cli(*command)
    assert "[redacted]" in result.stdout
    assert SECRET not in result.stdout + result.stderr


def test_a_baseline_file_holds_no_credential(cli, legacy_runs):
    assert cli("baseline", "good", "--by", "A", "--reason", "first", "--out", "baseline.json").exit_code == 0
    assert SECRET not in Path("baseline.json").read_text()


def test_sql_cannot_read_the_unredacted_file(cli, legacy_runs, store_path):
    path = find_run_file(store_path, "good", "details.parquet")
    result = cli("sql", f"FROM read_parquet('{path}')")
    assert (result.exit_code, result.stdout) == (2, "")


def test_scores_stay_with_their_items_when_redaction_reorders_them(cli, legacy_runs, store_path):
    expected_run = redaction.redact_run(legacy_runs[1])
    store = Store(store_path)
    run = store.load(store.catalog().find_run("bad"))
    assert run.items.ids.equals(expected_run.items.ids)
    assert run.scores["score"].value.tolist() == expected_run.scores["score"].value.tolist() == [0, 0, 1]
    query = (
        "SELECT output FROM results JOIN details USING (run_id, item_id) WHERE run_id = 'bad' AND score = 1"
    )
    assert cli("sql", query, "--format", "json").json["rows"] == [{"output": "five"}]


def test_a_new_import_has_the_same_provenance_and_items(cli, legacy_runs, store_path):
    cli("ingest", write_unredacted_csv("new", day=2, scores=[1, 1, 1]))
    catalog = Store(store_path).catalog()
    assert catalog.find_run("new").provenance == catalog.find_run("good").provenance != {}
    assert cli("compare", "good", "new", "--format", "json").json["n_paired"] == 3


@pytest.mark.parametrize(("scores", "expected_exit_code"), [([0, 1, 0], 0), ([1, 0, 0], 2)])
def test_importing_the_original_file_again_is_not_a_conflict(
    cli, legacy_runs, store_path, scores, expected_exit_code
):
    expected_runs = dump_store(store_path)
    assert cli("ingest", write_unredacted_csv("bad", day=1, scores=scores)).exit_code == expected_exit_code
    assert dump_store(store_path) == expected_runs


def test_an_amended_run_is_still_redacted(cli, store_path):
    add_legacy_runs(store_path, [build_unredacted_run(f"run {API_KEY}", day=0, scores=[1, 1, 1])])
    (run_id,) = list_run_ids(store_path)
    assert cli("exclude", run_id, "--reason", "outage").exit_code == 0
    query = "FROM runs JOIN results USING (run_id) JOIN details USING (run_id, item_id)"
    result = cli("sql", query, "--format", "json")
    assert [row["excluded"] for row in result.json["rows"]] == [True] * 3
    assert SECRET not in result.stdout


def test_a_merged_copy_stores_no_credential(cli, legacy_runs, store_path):
    assert cli("ingest", store_path, "--store", "copy").exit_code == 0
    assert dump_store(Path("copy")) == dump_store(store_path)
    copied_store = Store("copy")
    for run in copied_store.catalog().list_runs():
        assert copied_store.get_manifest(run).legacy_info is None  # so `dump_store` saw the stored content


def test_a_run_that_was_redacted_on_import_is_not_redacted_again(cli, monkeypatch):
    cli("ingest", write_unredacted_csv("new", day=0, scores=[1, 1, 1]))
    monkeypatch.setattr(manifest, "redact_run_info", None)
    monkeypatch.setattr(redaction, "redact_array", None)
    assert cli("sql", "FROM results JOIN details USING (item_id)").exit_code == 0
    assert cli("export", "-").exit_code == 0
