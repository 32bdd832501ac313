"""The limits and the holdout barrier of the Query page's SQL."""

import psutil
import pytest

import evaldash
from evaldash.api.query import QueryLimits, list_view_columns, run_limited_query
from evaldash.errors import InputError
from tests.builders import write_csv

LIMITS = QueryLimits(timeout_seconds=120)
HOLDOUT_TEXT = "holdout-only"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """The suite `open`, and the suite `locked`, in which only the second run marks the holdout item."""
    directory = tmp_path_factory.mktemp("sandbox")
    workspace = evaldash.open_store(directory / ".evaldash")
    for day, is_marked in enumerate([False, True], 1):
        rows = [
            {"item_id": "visible", "score": 1, "output": "1", "holdout": False},
            {"item_id": HOLDOUT_TEXT, "score": 0, "output": HOLDOUT_TEXT, "holdout": is_marked},
        ]
        path = write_csv(directory / f"run-{day}.csv", rows, timestamp=f"2026-01-0{day}", topic="billing")
        evaldash.ingest(workspace, path, suite="locked")
    rows = [{"item_id": item, "score": 1, "output": "2", "language": item} for item in "ab"]
    evaldash.ingest(workspace, write_csv(directory / "open.csv", rows), suite="open")
    return workspace


@pytest.mark.parametrize("view", ["runs", "metrics", "results", "item_scores", "details"])
def test_views_equal_those_of_the_sql_command_and_have_the_listed_columns(workspace, view):
    query = f"FROM {view} WHERE suite != 'é;é' ORDER BY suite, run_id, #3, #5; -- a comment"
    rows = run_limited_query(workspace, query, LIMITS).rows
    assert rows.to_pylist() == evaldash.sql(workspace, query).arrow.to_pylist()
    assert set(rows.column_names) == set(list_view_columns(workspace)[view])
    assert HOLDOUT_TEXT not in str(rows.to_pylist())


def test_holdout_value_does_not_cause_a_conversion_error(workspace):
    result = run_limited_query(workspace, "SELECT item_id FROM details WHERE output::INT = 1", LIMITS)
    assert result.rows["item_id"].to_pylist() == ["visible", "visible"]
    assert result.holdout_item_count == 1


def test_holdout_ids_and_files_are_not_readable(workspace):
    path = next(workspace.path.glob("runs/locked*/run-2*/scores.parquet"))
    for query in "FROM holdout_ids, results", f"FROM read_parquet('{path}'), results":
        with pytest.raises(InputError) as raised:
            run_limited_query(workspace, query, LIMITS)
        assert HOLDOUT_TEXT not in str(raised.value)


def test_other_files_are_neither_read_nor_written(workspace, tmp_path):
    path = write_csv(tmp_path / "other.csv", [1])
    output_path = tmp_path / "output.csv"
    with pytest.raises(InputError, match="no other file"):
        run_limited_query(workspace, f"FROM read_csv('{path}')", LIMITS)
    with pytest.raises(InputError, match="one SELECT"):
        run_limited_query(workspace, f"COPY runs TO '{output_path}'", LIMITS)
    assert not output_path.exists()


@pytest.mark.parametrize(
    ("query", "limits", "message"),
    [
        ("SELECT sum(hash(range)) FROM range(1e13::BIGINT)", QueryLimits(timeout_seconds=2), "time limit"),
        ("SELECT list(range) FROM range(1e8::BIGINT)", QueryLimits(memory_bytes=300 * 2**20), "memory limit"),
        # The result is outside DuckDB's own memory accounting.
        (
            "SELECT repeat('x', 5000) FROM range(100000)",
            QueryLimits(memory_bytes=300 * 2**20),
            "memory limit",
        ),
    ],
)
def test_query_over_a_limit_is_stopped(workspace, query, limits, message):
    children = psutil.Process().children()
    with pytest.raises(InputError, match=message):
        run_limited_query(workspace, query, limits)
    assert set(psutil.Process().children()) <= set(children)


@pytest.mark.parametrize(
    ("row_count", "limits", "expected_count"),
    [
        (10, QueryLimits(max_rows=10), 10),
        (10**12, QueryLimits(max_rows=10), 10),
        (1000, QueryLimits(max_result_bytes=5000), 500),
    ],
)
def test_large_result_is_truncated_and_says_so(workspace, row_count, limits, expected_count):
    result = run_limited_query(workspace, f"FROM range({row_count})", limits)
    assert result.rows["range"].to_pylist() == list(range(expected_count))
    assert result.is_truncated == (row_count > expected_count)
