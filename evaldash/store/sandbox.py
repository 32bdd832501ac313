"""SQL from a dashboard's users, run in a subprocess with time, memory and size limits.

DuckDB's own memory limit and interrupts do not cover every function, so the parent enforces the limits by
killing the subprocess. The query's connection can open no file that contains a holdout item: with a filter
alone, a query could read those files directly, or see their values in an error message.
"""

import faulthandler
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.ipc
lazy import psutil

from evaldash.errors import InputError, StoreError
from evaldash.model.arrays import StringArray
from evaldash.model.corruption import CorruptRun
from evaldash.store import database
from evaldash.store.compaction import open_query_paths
from evaldash.store.holdout import collect_omitted_ids
from evaldash.store.parquet import DETAILS_FILE, SCORES_FILE
from evaldash.store.sql import build_relation, create_views, execute_select, list_referenced_files
from evaldash.store.store import Store

_MEBIBYTE = 2**20
_POLL_INTERVAL_SECONDS = 0.02
_DUCKDB_MEMORY_FRACTION = 0.6  # of the limit; the rest is for the interpreter and the result
_MAX_CONCURRENT_QUERIES = 2
_EXIT_QUERY_ERROR = 3  # standard output is then a message for the user

_query_slots = threading.BoundedSemaphore(_MAX_CONCURRENT_QUERIES)


@dataclass(frozen=True, kw_only=True)
class QueryLimits:
    """A query that exceeds the time or the memory fails. A result that exceeds either size is truncated."""

    timeout_seconds: float = 30
    memory_bytes: int = 1024 * _MEBIBYTE
    max_rows: int = 100_000
    max_result_bytes: int = 50 * _MEBIBYTE


@dataclass(frozen=True, kw_only=True)
class LimitedQueryResult:
    """The rows of a query, as an Arrow table, and what they leave out."""

    rows: Any
    is_truncated: bool
    corrupt_runs: list[CorruptRun]
    holdout_item_count: int


@dataclass(frozen=True, kw_only=True)
class _Job:
    """The subprocess's input. Paths are grouped by file name, which is `SCORES_FILE` or `DETAILS_FILE`."""

    query: str
    limits: QueryLimits
    run_tables: dict[str, Any]  # the Arrow tables `runs` and `metrics`
    open_paths: dict[str, list[str]]  # of the suites with no holdout
    restricted_paths: dict[str, list[str]]  # of the other suites
    holdout_ids: dict[str, StringArray]  # by suite
    temporary_directory: str


def execute_limited_query(store: Store, query: str, limits: QueryLimits) -> LimitedQueryResult:
    """Run one SELECT over the views of `sql.execute_user_query`, always without holdout items.

    Raises:
        InputError: If `query` is invalid, is not a SELECT, reads another file or exceeds `limits`.
    """
    store = store.pin_listing()
    catalog = store.catalog()
    file_names = list_referenced_files(query)
    runs, corrupt_runs = store.partition_runs(catalog.list_runs(), checksums=file_names)
    holdout_ids = collect_omitted_ids(store, catalog.suites if file_names else (), "omit")
    with database.open_connection() as connection:
        database.create_run_tables(connection, catalog, runs)
        run_tables = {name: connection.table(name).to_arrow_table() for name in ("runs", "metrics")}

    open_runs = [run for run in runs if run.suite not in holdout_ids]
    restricted_runs = [run for run in runs if run.suite in holdout_ids]
    with _query_slots, ExitStack() as stack:
        job = _Job(
            query=query,
            limits=limits,
            run_tables=run_tables,
            open_paths={
                name: stack.enter_context(open_query_paths(store, open_runs, name)) for name in file_names
            },
            restricted_paths={
                name: stack.enter_context(open_query_paths(store, restricted_runs, name))
                for name in file_names
            },
            holdout_ids=holdout_ids,
            temporary_directory=stack.enter_context(tempfile.TemporaryDirectory(prefix="evaldash-")),
        )
        rows = pyarrow.ipc.open_stream(_run_subprocess(job)).read_all()
    return LimitedQueryResult(
        rows=rows.replace_schema_metadata(None),
        is_truncated=b"truncated" in (rows.schema.metadata or {}),
        corrupt_runs=[*catalog.unreadable, *corrupt_runs],
        holdout_item_count=sum(map(len, holdout_ids.values())),
    )


def _run_subprocess(job: _Job) -> bytes:
    """Return the result of `job` as an Arrow stream. The subprocess is killed if it exceeds a limit."""
    job_path = Path(job.temporary_directory, "job.pickle")
    job_path.write_bytes(pickle.dumps(job))
    # -P keeps the working directory, which may be any checkout, out of the import path.
    command = [sys.executable, "-P", "-c", f"from {__name__} import run_job; run_job()", str(job_path)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    deadline = time.monotonic() + job.limits.timeout_seconds
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output, error_output = process.communicate(timeout=_POLL_INTERVAL_SECONDS)
                    break
                _check_limits(process.pid, job.limits, deadline)
        finally:
            process.kill()
    if process.returncode == _EXIT_QUERY_ERROR:
        raise InputError(output.decode())
    if process.returncode:
        last_line = error_output.decode(errors="replace").strip().rpartition("\n")[2]
        raise StoreError(f"The query's process exited with code {process.returncode}. {last_line}")
    return output


def _check_limits(process_id: int, limits: QueryLimits, deadline: float) -> None:
    if time.monotonic() > deadline:
        raise InputError(
            f"The query exceeded the time limit of {limits.timeout_seconds:g} s. "
            "Narrow it with WHERE, or run it with `evaldash sql`, which has no limits."
        )
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(process_id)
        # On Windows, a virtual environment's interpreter is a launcher that starts the real one.
        members = [process, *(process.children() if os.name == "nt" else ())]
        if sum(member.memory_info().rss for member in members) > limits.memory_bytes:
            raise InputError(_describe_memory_limit(limits))


def _describe_memory_limit(limits: QueryLimits) -> str:
    return (
        f"The query exceeded the memory limit of {limits.memory_bytes // _MEBIBYTE:,} MiB. "
        "Narrow it with WHERE, or run it with `evaldash sql`, which has no limits."
    )


def run_job() -> None:
    """The subprocess's entry point: run the job in the file `sys.argv[1]`, and write to standard output."""
    job: _Job = pickle.loads(Path(sys.argv[1]).read_bytes())
    # Ends this process even if the parent died and cannot kill it.
    faulthandler.dump_traceback_later(2 * job.limits.timeout_seconds, exit=True)
    try:
        rows = _execute_job(job)
    except InputError as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(_EXIT_QUERY_ERROR)
    with pyarrow.ipc.new_stream(sys.stdout.buffer, rows.schema) as writer:
        writer.write_table(rows)


def _execute_job(job: _Job) -> Any:
    try:
        paths: dict[str, list[str]] = {SCORES_FILE: [], DETAILS_FILE: [], **job.open_paths}
        for file_name, restricted_paths in job.restricted_paths.items():
            if restricted_paths:
                paths[file_name] = [*paths[file_name], _copy_without_holdout(job, file_name)]
        with _create_connection(job.limits) as connection:
            for name, table in job.run_tables.items():
                connection.from_arrow(table).create(name)
            create_views(connection, paths, omitted_ids={})
            database.restrict_file_access(connection, [*paths[SCORES_FILE], *paths[DETAILS_FILE]])
            rows = execute_select(connection, job.query, max_rows=job.limits.max_rows + 1)
    except duckdb.OutOfMemoryException as error:
        raise InputError(_describe_memory_limit(job.limits)) from error
    except duckdb.Error as error:
        raise InputError(str(error)) from error
    return _truncate_rows(rows, job.limits)


def _create_connection(limits: QueryLimits) -> duckdb.DuckDBPyConnection:
    connection = database.create_connection(spill_directory="")
    connection.execute(f"SET memory_limit = '{int(limits.memory_bytes * _DUCKDB_MEMORY_FRACTION)}B'")
    return connection


def _copy_without_holdout(job: _Job, file_name: str) -> str:
    """Return the path of a new Parquet file with the other rows of the restricted `file_name` files."""
    path = str(Path(job.temporary_directory, file_name))
    id_tables = [
        pa.table({"suite": pa.repeat(suite, len(ids)), "item_id": ids})
        for suite, ids in job.holdout_ids.items()
    ]
    relation = build_relation(file_name, job.restricted_paths[file_name])
    with _create_connection(job.limits) as connection:
        connection.register("holdout_ids", pa.concat_tables(id_tables))
        connection.execute("SET preserve_insertion_order = false")
        connection.sql(f"FROM ({relation}) ANTI JOIN holdout_ids USING (suite, item_id)").to_parquet(path)
    return path


def _truncate_rows(rows: Any, limits: QueryLimits) -> Any:
    """Return a prefix of `rows` within `limits`, with the metadata key `truncated` if it is shorter."""
    prefix = rows.slice(0, limits.max_rows)
    while len(prefix) and prefix.nbytes > limits.max_result_bytes:
        prefix = prefix.slice(0, len(prefix) // 2)
    return prefix.replace_schema_metadata({"truncated": ""} if len(prefix) < len(rows) else None)
