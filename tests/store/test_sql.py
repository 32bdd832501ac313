"""The `sql` command."""

import re
from pathlib import Path

import numpy as np
import pytest

import evaldash
from evaldash.store.store import Store
from tests.builders import build_store
from tests.store.helpers import find_run_file, invert_one_bit, read_file_tree, truncate_file

DOCUMENTATION_PATH = Path(__file__).parents[2] / "docs" / "reference" / "store.md"


@pytest.fixture
def store(store_path):
    build_store(store_path, [[1, 1, np.nan], [1, 0, 0]], buckets=["a", "a", "b"])
    return Store(store_path)


def test_errors_are_neither_passes_nor_failures(store):
    query = "SELECT run_id, avg(score) AS mean, count(*) AS n FROM results GROUP BY 1 ORDER BY 1"
    assert evaldash.sql(store, query).table.to_numpy().tolist() == [["run-0", 1, 3], ["run-1", 1 / 3, 3]]


@pytest.mark.parametrize("view", ["runs", "metrics", "results", "item_scores", "details"])
def test_a_view_has_its_documented_columns_even_in_an_empty_store(cli, view):
    columns_cell = re.search(rf"^\| `{view}` \|.*\|(.*)\|$", DOCUMENTATION_PATH.read_text(), re.MULTILINE)[1]
    expected_columns = re.findall("`(.+?)`", columns_cell)
    assert cli("sql", f"FROM {view}", "--format", "json").json["columns"] == expected_columns


def test_the_documented_queries_run(cli, store):
    queries = re.findall(r'evaldash sql "(.+?)"', DOCUMENTATION_PATH.read_text(), re.DOTALL)
    assert queries
    for query in queries:
        assert cli("sql", query).exit_code == 0


@pytest.mark.parametrize(
    ("expression", "expected_value"),
    [
        ("'nan'::DOUBLE", None),
        ("1.5", 1.5),
        ("sum(2)", 4),
        ("[1]", [1]),
        ("MAP {'a': 1}", {"a": 1}),
        ("NULL", None),
        ("max(timestamp)", "2026-01-02T00:00:00Z"),
        ("max(timestamp) - min(timestamp)", "1 day, 0:00:00"),
        ("DATE '2026-01-01'", "2026-01-01"),
        ("TIMESTAMP_NS '2026-01-01 00:00:00.123456789'", "2026-01-01 00:00:00.123456789"),
        ("[TIMESTAMP_NS '2026-01-01 00:00:00.123456789']", "['2026-01-01 00:00:00.123456789']"),
        ("'01:02:03.123456789'::TIME_NS", "01:02:03.123456789"),
        ("'infinity'::TIMESTAMPTZ", "infinity"),
        ("DATE '20000-01-01'", "20000-01-01"),
    ],
)
def test_every_type_can_be_printed_in_every_format(cli, store, expression, expected_value):
    query = f"SELECT {expression} AS value, count(*) AS value FROM runs"
    assert cli("sql", query, "--format", "json").json["rows"] == [{"value": expected_value, "value_2": 2}]
    for output_format in ("text", "markdown", "csv"):
        assert cli("sql", query, "--format", output_format).exit_code == 0


@pytest.mark.parametrize(
    "query",
    [
        "COPY runs TO 'out.csv'",
        "SELECT 1; COPY runs TO 'out.csv'",
        "COPY runs TO '{scores_path}'",
        "EXPLAIN ANALYZE COPY runs TO '{scores_path}'",
        "FROM query('COPY runs TO ''out.csv''')",
        "ATTACH 'new.duckdb'",
        "DELETE FROM runs",
        "SET enable_external_access = true",
        "FROM 'private.csv'",
        "FROM read_text('private.csv')",
        "FROM read_text('{scores_path}/../../../../../private.csv')",
        "FROM glob('*')",
        "",
    ],
)
def test_a_query_neither_writes_nor_reads_other_files(cli, store, tmp_path, query):
    Path("private.csv").write_text("word\nhidden\n")
    original_files = read_file_tree(tmp_path)
    result = cli("sql", query.format(scores_path=find_run_file(store.path, "run-0")))
    assert (result.exit_code, result.stdout) == (2, "")
    assert read_file_tree(tmp_path) == original_files


@pytest.mark.parametrize("corrupt_file", [truncate_file, invert_one_bit])
def test_a_corrupt_run_is_reported_and_the_others_are_queried(cli, store, corrupt_file):
    corrupt_file(find_run_file(store.path, "run-0"))
    result = cli("sql", "SELECT DISTINCT run_id FROM results", "--format", "json")
    assert result.json["rows"] == [{"run_id": "run-1"}]
    assert "'run-0'" in result.stderr
