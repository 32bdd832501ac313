"""SQL for the dashboard's Query page."""

from evaldash.api.export import sql
from evaldash.api.workspace import Workspace, resolve_workspace
from evaldash.model.run import list_item_columns
from evaldash.store.sandbox import LimitedQueryResult, QueryLimits, execute_limited_query

__all__ = ["LimitedQueryResult", "QueryLimits", "list_view_columns", "run_limited_query"]

_COLUMNS_QUERY = """
SELECT table_name, column_name, data_type FROM information_schema.columns ORDER BY ordinal_position
"""


def run_limited_query(store: Workspace, query: str, limits: QueryLimits) -> LimitedQueryResult:
    """Run `query` as `evaldash.sql` does, but within `limits` and with no way to read holdout items."""
    return execute_limited_query(resolve_workspace(store).store, query, limits)


def list_view_columns(store: Workspace) -> dict[str, dict[str, str]]:
    """Return the DuckDB type of each column, by view and column name."""
    workspace = resolve_workspace(store)
    columns_by_view: dict[str, dict[str, str]] = {}
    for row in sql(workspace, _COLUMNS_QUERY).to_rows():
        columns_by_view.setdefault(row["table_name"], {})[row["column_name"]] = row["data_type"]
    # The item labels are read from the manifests, so that no data file has to be opened.
    for run in workspace.catalog().list_runs():
        for name in list_item_columns(run):
            columns_by_view["details"].setdefault(name, "VARCHAR")
    return columns_by_view
