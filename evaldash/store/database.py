"""DuckDB connections, the tables that `sql` and a DuckDB export have in common, and that export's file."""

import glob
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from evaldash.errors import InputError
from evaldash.model.run_info import PROVENANCE_FIELDS, RunInfo
from evaldash.store.catalog import Catalog
from evaldash.store.export_rows import MARKER_COLUMN

CREATE_ITEM_SCORES_VIEW = """
CREATE VIEW item_scores AS
SELECT suite, run_id, timestamp, system, item_id, bucket, metric,
       avg(score) AS mean, count(score) AS n_scored, count(*) AS n_repeats
FROM results GROUP BY ALL
"""
# Without `hive_partitioning = false`, a directory named `a=b` would overwrite the column `a`.
READ_PARQUET_OPTIONS = "union_by_name = true, hive_partitioning = false"

_EXPORT_BATCH_ROWS = 100_000
_LABEL_COLUMNS = ("model", "commit", "branch")
_RUNS_SCHEMA = pa.schema(
    {
        "suite": pa.string(),
        "run_id": pa.string(),
        "timestamp": pa.timestamp("us", "UTC"),
        "system": pa.string(),
        "mainline": pa.bool_(),
        "excluded": pa.bool_(),
        "finished": pa.bool_(),
        "sample": pa.bool_(),
        "primary_metric": pa.string(),
        "score": pa.float64(),
        "n_items": pa.int64(),
        "n_errors": pa.int64(),
        **dict.fromkeys([*_LABEL_COLUMNS, *PROVENANCE_FIELDS], pa.string()),
        "labels": pa.map_(pa.string(), pa.string()),
    }
)
_METRICS_SCHEMA = pa.schema(
    {
        "suite": pa.string(),
        "run_id": pa.string(),
        "metric": pa.string(),
        "higher_is_better": pa.bool_(),
        "threshold": pa.float64(),
        "reducer": pa.string(),
        "n": pa.int64(),
        "mean": pa.float64(),
        "median": pa.float64(),
    }
)


def create_connection(spill_directory: str) -> duckdb.DuckDBPyConnection:
    """Return a new in-memory database that uses UTC, loads no extension and ignores Python variables.

    Args:
        spill_directory: Where a query may write data that exceeds memory; empty to disable spilling.
    """
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": "false",
            "autoload_known_extensions": "false",
            "python_enable_replacements": "false",
            "temp_directory": spill_directory,
        }
    )
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


@contextmanager
def open_connection() -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a private connection that spills to a temporary directory, and close it afterwards."""
    with (
        tempfile.TemporaryDirectory(prefix="evaldash-") as spill_directory,
        create_connection(spill_directory) as connection,
    ):
        yield connection


def restrict_file_access(connection: duckdb.DuckDBPyConnection, paths: Sequence[str]) -> None:
    """Permanently deny `connection` access to every file except `paths`."""
    # DuckDB checks a path both as a glob pattern and after expanding it.
    allowed_paths = {*paths, *map(glob.escape, paths)}
    connection.execute(f"SET allowed_paths = [{', '.join(map(quote_literal, allowed_paths))}]")
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")


def quote_literal(text: str) -> str:
    """Return `text` as a SQL string literal, for the statements that accept no bound parameters."""
    return "'" + text.replace("'", "''") + "'"


def create_run_tables(
    connection: duckdb.DuckDBPyConnection, catalog: Catalog, runs: Sequence[RunInfo]
) -> None:
    """Create the tables `runs` and `metrics` on `connection`, for `runs` as `catalog` lists them."""
    run_rows = [_build_run_row(catalog, run) for run in runs]
    metric_rows = [_build_metric_row(run, metric_name) for run in runs for metric_name in run.metrics]
    connection.from_arrow(pa.Table.from_pylist(run_rows, _RUNS_SCHEMA)).create("runs")
    connection.from_arrow(pa.Table.from_pylist(metric_rows, _METRICS_SCHEMA)).create("metrics")


@contextmanager
def create_export_database(
    path: Path, schema: Any, catalog: Catalog, runs: Sequence[RunInfo]
) -> Iterator[Callable[[Any], None]]:
    """Create a DuckDB file, and yield a function that appends an Arrow table to its `results`.

    Args:
        path: The file to create.
        schema: The Arrow schema of `results`.
        catalog: The catalog that lists `runs`.
        runs: The rows of `runs` and `metrics`. It is read on exit, so the caller may still append to it.
    """
    try:
        with open_connection() as connection:
            # DuckDB 1 can also open this storage version.
            connection.execute(f"ATTACH {quote_literal(str(path))} AS export (STORAGE_VERSION 'v1.2.0')")
            connection.execute("USE export; BEGIN")
            connection.from_arrow(schema.empty_table()).create("results")
            yield lambda table: connection.from_arrow(table).insert_into("results")
            create_run_tables(connection, catalog, runs)
            connection.execute(CREATE_ITEM_SCORES_VIEW)
            connection.execute("COMMIT; CHECKPOINT")
    except duckdb.OperationalError as error:
        raise OSError(str(error)) from error


@contextmanager
def open_exported_results(path: Path) -> Iterator[Any]:
    """Yield the `results` of the DuckDB file `path` as Arrow batches, or None if it is not an export.

    A view in the file cannot read any other file.
    """
    try:
        with open_connection() as connection:
            quoted_path = quote_literal(str(path.absolute()))
            connection.execute(f"ATTACH {quoted_path} AS export (TYPE duckdb, READ_ONLY)")
            restrict_file_access(connection, [])
            marker_columns = connection.sql(
                f"FROM duckdb_columns() WHERE table_name = 'results' AND column_name = '{MARKER_COLUMN}'"
            ).fetchall()
            if marker_columns:
                yield connection.sql("FROM export.results").to_arrow_reader(_EXPORT_BATCH_ROWS)
            else:
                yield None
    except duckdb.Error as error:
        raise InputError(f"{path} cannot be read as an evaldash export: {error}") from error


def _build_run_row(catalog: Catalog, run: RunInfo) -> dict[str, Any]:
    suite = catalog.suites[run.suite]
    return {
        "suite": run.suite,
        "run_id": run.run_id,
        "timestamp": run.timestamp,
        "system": suite.get_system_name(run),
        "mainline": suite.settings.is_mainline(run),
        "excluded": bool(run.excluded),
        "finished": run.finished,
        "sample": run.sample,
        "primary_metric": run.primary,
        "score": run.score,
        "n_items": run.n_items,
        "n_errors": run.n_errors,
        **{name: run.labels.get(name) for name in _LABEL_COLUMNS},
        **{name: run.provenance.get(name) for name in PROVENANCE_FIELDS},
        "labels": list(run.labels.items()),
    }


def _build_metric_row(run: RunInfo, metric_name: str) -> dict[str, Any]:
    metric = run.metrics[metric_name]
    summary = run.summaries[metric_name]
    return {
        "suite": run.suite,
        "run_id": run.run_id,
        "metric": metric_name,
        "higher_is_better": metric.higher_is_better,
        "threshold": metric.pass_threshold,
        "reducer": metric.reducer,
        "n": summary.n,
        "mean": summary.mean,
        "median": summary.median,
    }
