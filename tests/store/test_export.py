"""The `export` command, importing its files again, and the holdout in exports and SQL."""

import csv
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evaldash
from evaldash.model.items import Items
from evaldash.model.metric import Metric
from evaldash.model.run import create_run
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Results
from evaldash.model.spreadsheet import encode_csv, escape_formulas, unescape_formulas
from evaldash.store.export import RunExporter
from evaldash.store.holdout import read_holdout_ids
from evaldash.store.sql import execute_user_query
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, write_csv
from tests.store.helpers import dump_store, find_run_file, invert_one_bit, list_run_ids

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "'=1"]


def build_edge_case_run():
    """Return a run with all the metadata that a plain table lacks, and with texts that CSV could alter."""
    item_ids = sorted(["001", "1", "NA", *FORMULAS])
    item_count = len(item_ids)
    row_count = 2 * item_count
    item_indices = np.repeat(np.arange(item_count), 2)
    repeats = np.tile([1, 3], item_count)
    statuses = (np.arange(row_count) % 5 % 3).astype(np.int8)
    judge_scores = np.where(item_indices == 2, np.nan, np.arange(row_count) / 7 - 1)
    results = {
        "judge": Results(item_indices, repeats, statuses, judge_scores),
        "=harm": Results(item_indices[:6], repeats[:6], statuses[:6], np.ones(6)),
    }
    texts = ['line\r\nbreak, "quoted"', "", None, "null", "'", "-5", "😀 \x00", *FORMULAS] * 2
    details = pa.table(
        {"item_id": pa.array(item_ids).take(item_indices), "repeat": repeats.astype(np.int32)}
        | dict.fromkeys(["output", "Status", "suite", "=label", "a.b"], texts[:row_count])
    )
    items = Items.from_columns(
        pa.array(item_ids),
        bucket=pa.array([None, *item_ids[1:]]),
        fingerprint=np.arange(item_count) * (2**59 + 1),  # too many digits for a float64
        weight=np.full(item_count, 2.5),
        cluster=pa.array(item_ids),
    )
    info = RunInfo(
        suite="=suite",
        run_id="@run",
        timestamp=datetime(2026, 3, 1, 1, 2, 3, 456, UTC),
        metrics={
            "judge": Metric("judge", threshold=0.7, reducer="max"),
            "=harm": Metric("=harm", higher_is_better=False),
        },
        primary="=harm",
        system="-x",
        labels={"model": "=m", "score": "taken"},
        provenance={"grader": "g"},
        finished=False,
    )
    return create_run(info, items, results, details)


@pytest.fixture
def store(store_path):
    store = Store(store_path)
    branch_run = build_run([0, 0, 1], 1, labels={"branch": "fix"})
    add_runs(store, [build_edge_case_run(), build_run([1, 0, np.nan]), branch_run])
    return store


@pytest.mark.parametrize("file_name", ["out.csv", "out.csv.gz", "out.parquet", "out.duckdb"])
def test_an_export_round_trips(cli, store, file_name):
    evaldash.exclude(store, "run-0", reason="outage")
    assert cli("export", file_name).exit_code == 0
    assert cli("ingest", file_name, "--store", "copy").exit_code == 0
    assert dump_store("copy") == dump_store(store.path)
    assert cli("ingest", file_name, "--format", "json").json["unchanged"] == 3


def test_every_real_format_round_trips(cli, shared, store_path):
    cli("ingest", shared / "formats", shared / "histories" / "tau-bench-airline")
    assert len(list_run_ids(store_path)) > 10
    assert cli("export", "out.csv").exit_code == 0
    assert cli("ingest", "out.csv", "--store", "copy").exit_code == 0
    assert dump_store("copy") == dump_store(store_path)


def test_texts_that_differ_by_metric_round_trip(cli, store_path):
    rows = [
        {
            "item_id": item_id,
            "metric": metric,
            "score": 1,
            "cost": 0.1,
            "explanation": f"{item_id} is {metric}",
        }
        for item_id in "ab"
        for metric in ("factual", "brief")
    ]
    assert cli("ingest", write_csv(Path("in.csv"), rows), "--primary", "factual").exit_code == 0
    cli("export", "out.parquet")
    cli("ingest", "out.parquet", "--store", "copy")
    assert dump_store("copy") == dump_store(store_path)


def test_no_csv_cell_is_a_formula(cli, store):
    cli("export", "out.csv")
    csv_texts = [
        Path("out.csv").read_bytes().decode(),
        encode_csv(pd.DataFrame({"=x": FORMULAS, "n": -1})).decode(),
        cli("sql", "SELECT '=1' AS \"@x\"", "--format", "csv").stdout,
    ]
    for csv_text in csv_texts:
        cells = [cell for row in csv.reader(csv_text.split("\n")) for cell in row]
        assert cells
        for cell in cells:
            if cell.lstrip().startswith(("=", "+", "-", "@")):
                assert float(cell) < 0


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.none() | st.text("'=+-@ \t1.a%", max_size=5)))
def test_formula_escaping_is_reversible(texts):
    assert unescape_formulas(escape_formulas(pa.array(texts, pa.string()))).to_pylist() == texts


def test_an_edited_export_is_imported_as_a_plain_table(cli, store):
    cli("export", "out.csv", "--suite", "default")
    table = pd.read_csv("out.csv", dtype=str)
    table.loc[1, "score"] = "1"
    table.assign(item_id="'=" + table["item_id"]).to_csv("rewritten.csv", index=False)
    Path("patched.csv").write_text(Path("out.csv").read_text().replace('"ok",0,', '"ok",1,', 1))
    for name in ("rewritten", "patched"):
        runs = cli("ingest", f"{name}.csv", "--store", name, "--format", "json").json["runs"]
        assert [run["metrics"] for run in runs] == [{"score": 1.0}, {"score": 1 / 3}]
    assert dump_store("rewritten")[0]["item_ids"][0] == "=q00000"


def test_a_duckdb_export_is_self_contained(cli, store):
    cli("export", "out.duckdb", "--run", "run-0")
    with duckdb.connect("out.duckdb") as connection:
        assert connection.sql("SELECT run_id, score FROM runs").fetchall() == [("run-0", 0.5)]
        assert connection.sql("SELECT count(*), avg(mean) FROM item_scores").fetchall() == [(3, 0.5)]
        connection.execute("UPDATE results SET score = 1")
    assert "changed after its export" in cli("ingest", "out.duckdb").stderr


@pytest.mark.parametrize("file_name", ["out.txt", "missing/out.csv"])
def test_an_unknown_extension_or_directory_is_rejected(cli, store, file_name):
    assert cli("export", file_name).exit_code == 2


def test_an_existing_file_is_overwritten_only_with_replace(cli, store):
    path = Path("existing.csv")
    path.write_text("original")
    assert cli("export", path).exit_code == 2
    assert path.read_text() == "original"
    assert cli("export", path, "--replace").exit_code == 0
    assert path.read_bytes() == cli("export", "-").stdout.encode()


def test_a_corrupt_run_is_reported_and_the_others_are_exported(cli, store):
    invert_one_bit(find_run_file(store.path, "@run", "details.parquet"))
    result = cli("export", "out.duckdb")
    assert result.exit_code == 2
    assert "'@run'" in result.stderr
    cli("ingest", "out.duckdb", "--store", "copy")
    assert list_run_ids("copy") == ["run-0", "run-1"]


class TestHoldout:
    @pytest.fixture(autouse=True)
    def _runs_with_a_late_holdout(self, cli):
        rows = [
            {"item_id": "open", "score": 1, "output": "open text"},
            {"item_id": "secret", "score": 0, "output": "secret text"},
        ]
        cli("ingest", write_csv(Path("early.csv"), rows))
        marked_rows = [row | {"holdout": row["item_id"] == "secret"} for row in rows]
        cli("ingest", write_csv(Path("late.csv"), marked_rows))

    def test_holdout_ids_come_from_the_live_runs_of_the_suite(self, cli, store_path):
        store = Store(store_path)
        assert read_holdout_ids(store, "default").to_pylist() == ["secret"]
        assert read_holdout_ids(store, "other").to_pylist() == []
        cli("remove", "late")
        assert read_holdout_ids(store, "default").to_pylist() == []

    def test_export_requires_the_holdout_option(self, cli):
        assert "--holdout omit" in cli("export", "out.csv", "--run", "early").stderr

    def test_export_can_omit_the_holdout(self, cli):
        cli("export", "dev.csv", "--holdout", "omit")
        assert "secret" not in Path("dev.csv").read_text()
        runs = cli("ingest", "dev.csv", "--store", "dev", "--format", "json").json["runs"]
        assert [run["n_items"] for run in runs] == [1, 1]

    def test_export_can_include_the_holdout(self, cli, store_path):
        cli("export", "all.csv", "--holdout", "include")
        cli("ingest", "all.csv", "--store", "copy")
        assert dump_store("copy") == dump_store(store_path)

    @pytest.mark.parametrize("view", ["results", "item_scores", "details"])
    def test_sql_omits_the_holdout_by_default(self, cli, view):
        result = cli("sql", f"FROM {view}", "--format", "json")
        assert {row["item_id"] for row in result.json["rows"]} == {"open"}
        assert result.json["n_locked"] == 1
        assert "--holdout include" in cli("sql", f"FROM {view}").stderr
        assert "secret" in cli("sql", f"FROM {view}", "--holdout", "include").stdout

    def test_run_totals_include_the_holdout(self, cli):
        assert cli("sql", "SELECT DISTINCT score FROM runs", "--format", "json").json["rows"] == [
            {"score": 0.5}
        ]

    def test_the_callers_holdout_ids_are_also_omitted(self, store_path):
        store = Store(store_path)
        holdout_ids = {"default": pa.array(["open"])}
        table, _, omitted_count = execute_user_query(store, "FROM results", "omit", holdout_ids)
        assert (len(table), omitted_count) == (0, 2)
        exporter = RunExporter(store, store.catalog().list_runs(), "omit", holdout_ids)
        assert exporter.write_file(Path("out.csv"), replace=False).n_results == 0
