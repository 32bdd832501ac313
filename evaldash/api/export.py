"""`evaldash.export`, `sql` and `check`: reading results out of a store, and verifying it."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
lazy import pandas as pd

from evaldash.analysis.tables import to_frame
from evaldash.api.runs import RunNames, find_runs
from evaldash.api.runs import runs as list_runs
from evaldash.api.workspace import PathLike, Workspace, resolve_workspace, to_workspace
from evaldash.errors import NotFoundError
from evaldash.model.display import Displayable
from evaldash.model.run_info import format_timestamp
from evaldash.store.check import CheckReport, check_store
from evaldash.store.export import ExportReport, RunExporter, is_dataset_path
from evaldash.store.holdout import HoldoutOption
lazy from evaldash.store.sql import execute_user_query

__all__ = ["CheckReport", "ExportReport", "HoldoutOption", "QueryResult", "check", "export", "sql"]

DAYS_PER_INTERVAL_MONTH = 30  # DuckDB's convention for an INTERVAL


@dataclass(frozen=True, kw_only=True, repr=False)
class QueryResult(Displayable):
    """The result of `sql`.

    Attributes:
        arrow: The rows, as an Arrow table.
        damaged: A message for each corrupt run, which is left out so that it does not fail the query.
        n_locked: The number of holdout items that were left out.
    """

    arrow: Any
    damaged: Sequence[str]
    n_locked: int

    def to_rows(self, max_rows: int | None = None) -> list[dict[str, Any]]:
        """Return the first `max_rows` rows, or all of them, as JSON-compatible values."""
        rows = self.arrow.slice(0, max_rows).to_pylist(maps_as_pydicts="lossy")
        return [_to_json_value(row) for row in rows]

    def to_dict(self) -> dict[str, Any]:
        return {
            "columns": self.arrow.column_names,
            "rows": self.to_rows(),
            "n_locked": self.n_locked,
            "damaged": list(self.damaged),
        }

    @property
    def table(self) -> pd.DataFrame:
        return to_frame(dict(zip(self.arrow.column_names, self.arrow.columns, strict=True)))


def export(
    store: Workspace,
    path: PathLike,
    *,
    suite: str | None = None,
    system: str | None = None,
    runs: RunNames = (),
    holdout: HoldoutOption | None = None,
    replace: bool = False,
) -> ExportReport:
    """Write runs to a file or a partitioned Parquet dataset that `ingest` reads back as the same runs.

    Args:
        store: The result of `open_store`.
        path: A .csv, .csv.gz, .parquet or .duckdb file, a dataset's directory (ending in "/"), or "-" for
            CSV on standard output. A file or a directory may be an s3://, gs:// or az:// URL.
        suite: Export only this suite.
        system: Export only this system.
        runs: Export only these runs.
        holdout: "omit" or "include". Required if a suite has holdout items.
        replace: Overwrite `path` if it exists.
    """
    workspace = resolve_workspace(store)
    if runs:
        infos = find_runs(workspace, runs, suite=suite, system=system)
    else:
        infos = [run.info for run in list_runs(workspace, suite=suite, system=system).runs]
    if not infos:
        raise NotFoundError(f"The store {workspace.location} has no runs to export.")
    exporter = RunExporter(workspace.store, infos, holdout)
    if path == "-":
        report = exporter.write_stream(sys.stdout.buffer)
    elif is_dataset_path(path):
        report = exporter.write_dataset(path, replace=replace)
    else:
        report = exporter.write_file(path, replace=replace)
    if not runs:
        report.damaged += workspace.catalog().list_unreadable_runs(suite)
    return report


def sql(store: Workspace, query: str, *, holdout: HoldoutOption = "omit") -> QueryResult:
    """Run a read-only SQL query.

    Args:
        store: The result of `open_store`.
        query: One SELECT over the views `runs`, `metrics`, `results`, `item_scores` and `details`.
        holdout: Whether to "omit" or "include" holdout items.
    """
    rows, corrupt_runs, holdout_count = execute_user_query(resolve_workspace(store).store, query, holdout)
    return QueryResult(arrow=rows, damaged=[str(run) for run in corrupt_runs], n_locked=holdout_count)


def check(store: Workspace, *, repair: bool = False, purge: bool = False) -> CheckReport:
    """Verify every file's checksum, and delete the cache and the leftovers of interrupted writes.

    Args:
        store: The result of `open_store`.
        repair: Quarantine corrupt runs.
        purge: Permanently delete the files of removed and replaced runs.
    """
    return check_store(to_workspace(store).store, repair=repair, purge=purge)


def _to_json_value(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Decimal():
            return int(value) if value.as_tuple().exponent == 0 else float(value)
        case datetime() if value.tzinfo:
            return format_timestamp(value)
        case pa.MonthDayNano():
            days = DAYS_PER_INTERVAL_MONTH * value.months + value.days
            return str(timedelta(days=days, microseconds=value.nanoseconds // 1000))
        case dict():
            return {str(key): _to_json_value(member) for key, member in value.items()}
        case list():
            return [_to_json_value(element) for element in value]
    return str(value)
