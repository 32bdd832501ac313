"""Users' read-only SQL, over the documented views of the store's Parquet files."""

import glob
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import duckdb
import pyarrow as pa

from evaldash.errors import InputError
from evaldash.model.arrays import StringArray
from evaldash.model.corruption import CorruptRun
from evaldash.store import database
from evaldash.store.compaction import open_query_paths
from evaldash.store.holdout import HoldoutOption, collect_omitted_ids
from evaldash.store.parquet import DETAILS_FILE, SCORES_FILE, deduplicate_column_names
from evaldash.store.store import Store

_VIEWS_HINT = "The views: runs, metrics, results, item_scores, details."

# A file is opened only if the query mentions a view of it, or `query()`, which can name any view.
_REFERENCE_PATTERNS = {
    SCORES_FILE: re.compile("results|item_scores|query", re.IGNORECASE),
    DETAILS_FILE: re.compile("details|query", re.IGNORECASE),
}
# Empty relations that give a view all of its columns, including those that no stored file has.
_EMPTY_RELATIONS = {
    SCORES_FILE: """(SELECT '' AS suite, '' AS run_id, '' AS item_id, '' AS bucket, '' AS metric,
        0 AS "repeat", '' AS status, 0::DOUBLE AS score, 0::DOUBLE AS uncounted_score, false AS holdout,
        0::DOUBLE AS sample_weight, '' AS cluster LIMIT 0)""",
    DETAILS_FILE: """(SELECT '' AS suite, '' AS run_id, '' AS item_id, 0 AS "repeat", '' AS metric,
        '' AS input, '' AS expected, '' AS output, '' AS explanation, '' AS error LIMIT 0)""",
}
_CREATE_RESULTS_VIEW = """
CREATE VIEW results AS
SELECT suite, run_id, runs.timestamp, runs.system, item_id, bucket, metric, "repeat", status, scores.score,
       uncounted_score, coalesce(holdout, false) AS holdout, sample_weight, cluster
FROM ({scores}) AS scores JOIN runs USING (suite, run_id)
"""

# DuckDB types with values that Python's `datetime` module cannot hold: always too precise, or out of range.
_NANOSECOND_TYPE_PATTERN = re.compile(r"\bTIME\w*_NS\b")
_TEMPORAL_TYPE_PATTERN = re.compile(r"\b(DATE|TIME)")


def execute_user_query(
    store: Store, query: str, holdout: HoldoutOption, holdout_ids: Mapping[str, StringArray] | None = None
) -> tuple[Any, list[CorruptRun], int]:
    """Run a user's query.

    Args:
        store: The store to query.
        query: One SELECT statement.
        holdout: Whether the views omit or include the rows of holdout items.
        holdout_ids: Ids to treat as holdout, by suite, in addition to those that stored runs mark.

    Returns:
        The rows as an Arrow table, the corrupt runs that were skipped, and the number of omitted items.
    """
    store = store.pin_listing()
    catalog = store.catalog()
    referenced_files = list_referenced_files(query)
    intact_runs, corrupt_runs = store.partition_runs(catalog.list_runs(), checksums=referenced_files)
    omitted_ids = collect_omitted_ids(store, catalog.suites if referenced_files else (), holdout, holdout_ids)
    with ExitStack() as stack:
        paths: dict[str, list[str]] = {SCORES_FILE: [], DETAILS_FILE: []}
        for file_name in referenced_files:
            paths[file_name] = stack.enter_context(open_query_paths(store, intact_runs, file_name))
        connection = stack.enter_context(database.open_connection())
        database.create_run_tables(connection, catalog, intact_runs)
        create_views(connection, paths, omitted_ids)
        database.restrict_file_access(connection, [*paths[SCORES_FILE], *paths[DETAILS_FILE]])
        try:
            table = execute_select(connection, query)
        except duckdb.Error as error:
            raise InputError(f"{error}\n{_VIEWS_HINT}".replace("\n\n", "\n")) from error
    return table, [*catalog.unreadable, *corrupt_runs], sum(map(len, omitted_ids.values()))


def list_referenced_files(query: str) -> list[str]:
    """Return the names of the run files that `query` may read through a view."""
    return [name for name, pattern in _REFERENCE_PATTERNS.items() if pattern.search(query)]


def create_views(
    connection: duckdb.DuckDBPyConnection,
    paths: Mapping[str, Sequence[str]],
    omitted_ids: Mapping[str, StringArray],
) -> None:
    """Create `results`, `item_scores` and `details` over `paths`, without the items in `omitted_ids`."""
    relations = {file_name: build_relation(file_name, file_paths) for file_name, file_paths in paths.items()}
    if omitted_ids:
        id_tables = [
            pa.table({"suite": pa.repeat(suite, len(ids)), "item_id": ids})
            for suite, ids in omitted_ids.items()
        ]
        connection.from_arrow(pa.concat_tables(id_tables)).create("holdout_ids")
        relations = {
            file_name: f"FROM ({relation}) ANTI JOIN holdout_ids USING (suite, item_id)"
            for file_name, relation in relations.items()
        }
    connection.execute(_CREATE_RESULTS_VIEW.format(scores=relations[SCORES_FILE]))
    connection.execute(database.CREATE_ITEM_SCORES_VIEW)
    connection.execute(f"CREATE VIEW details AS {relations[DETAILS_FILE]}")


def build_relation(file_name: str, paths: Sequence[str]) -> str:
    """Return the SQL for all rows of `paths`, which are the `file_name` files of several runs."""
    empty_relation = _EMPTY_RELATIONS[file_name]
    if not paths:
        return empty_relation
    patterns = ", ".join(database.quote_literal(glob.escape(path)) for path in paths)
    return (
        f"{empty_relation} UNION ALL BY NAME FROM read_parquet([{patterns}], {database.READ_PARQUET_OPTIONS})"
    )


def execute_select(connection: duckdb.DuckDBPyConnection, query: str, max_rows: int | None = None) -> Any:
    """Return the first `max_rows` rows of `query`, or all of them, as an Arrow table.

    Raises:
        InputError: If `query` is not one SELECT, or reads a file that `connection` may not open.
        duckdb.Error: If it fails for another reason.
    """
    try:
        statements = connection.extract_statements(query)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise InputError(f"SQL is read-only and takes one SELECT. {_VIEWS_HINT}")
        relation = connection.sql(_strip_semicolons(statements[0].query))
        return _fetch_table(relation if max_rows is None else relation.limit(max_rows))
    except duckdb.PermissionException as error:
        raise InputError(f"SQL reads only the store, and no other file. {_VIEWS_HINT}") from error


def _strip_semicolons(statement: str) -> str:
    """Return `statement` up to its terminating semicolon, so that DuckDB can use it as a subquery."""
    data = statement.encode()
    for offset, _ in duckdb.tokenize(statement):
        if data[offset : offset + 1] == b";":
            return data[:offset].decode()
    return statement


def _fetch_table(relation: duckdb.DuckDBPyRelation) -> Any:
    """Return the rows of `relation`. A column with dates or times that Python cannot hold becomes text."""
    table = relation.to_arrow_table()
    column_names = deduplicate_column_names(table.column_names)
    needs_text = [
        not _is_representable(column, str(column_type))
        for column, column_type in zip(table.columns, relation.types, strict=True)
    ]
    if any(needs_text):
        expressions = [
            f"#{position}::VARCHAR" if is_text else f"#{position}"
            for position, is_text in enumerate(needs_text, 1)
        ]
        table = relation.project(", ".join(expressions)).to_arrow_table()
    return table.rename_columns(column_names)


def _is_representable(column: Any, type_name: str) -> bool:
    """Return whether Python can hold every value of the Arrow `column`, whose DuckDB type is `type_name`."""
    if _NANOSECOND_TYPE_PATTERN.search(type_name):
        return False
    if _TEMPORAL_TYPE_PATTERN.search(type_name):
        values = column if pa.types.is_nested(column.type) else column.unique()
        try:
            values.to_pylist()
        except OverflowError, ValueError:
            return False
    return True
