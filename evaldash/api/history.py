"""Loading a system's history matrix and reference windows from the store."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from evaldash.analysis.history import History, build_history
from evaldash.analysis.outages import detect_outages
from evaldash.analysis.reference import MAX_REFERENCE_RUNS, ReferenceWindow, select_reference_window
from evaldash.api.workspace import Workspace
from evaldash.errors import NotFoundError, suggest_name
from evaldash.model.arrays import StringArray, find_indices, take_strings
from evaldash.model.items import Items
from evaldash.model.metric import merge_metrics
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo
lazy from evaldash.store.score_matrix import read_score_matrix


def load_history(
    workspace: Workspace,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
    by: str | None = None,
    *,
    until: RunInfo | None = None,
    max_runs: int | None = None,
    for_verdict: bool = False,
    require_direction: bool = True,
) -> History:
    """Return the mainline of one system as a runs x items matrix.

    Args:
        workspace: The workspace to read.
        suite: The suite's name. Defaults to the only one.
        system: The system's name. Defaults to the only one.
        metric: The metric's name. Defaults to the latest run's primary metric.
        by: The item column that defines the buckets. Defaults to the policy's.
        until: Leave out runs that are later than this one.
        max_runs: Keep only this many of the latest runs.
        for_verdict: Apply only the holdout marks of the loaded runs instead of the suite's holdout set.
            A mark in another run must not change a verdict.
        require_direction: Raise `InputError` if the stored runs do not give the metric a direction.
    """
    catalog = workspace.catalog()
    stored_suite = catalog.get_suite(suite)
    system = stored_suite.resolve_system(system)
    system_runs = stored_suite.get_mainline_or_all_runs(system)
    metric = metric or system_runs[-1].primary
    definitions = [run.metrics[metric] for run in system_runs if metric in run.metrics]
    if not definitions:
        metric_names = dict.fromkeys(name for run in system_runs for name in run.metrics)
        raise NotFoundError(
            f"Suite {stored_suite.name!r} has no metric {metric!r}. {suggest_name(metric, metric_names)}"
        )

    if require_direction:
        merge_metrics(definitions).require_direction()

    mainline = stored_suite.get_mainline_runs(system)
    selected = [run for run in mainline if metric in run.metrics]
    if until is not None:
        selected = [run for run in selected if run.sort_key <= until.sort_key]
    if max_runs:
        selected = selected[-max_runs:]
    runs, matrix, corrupt_runs = read_score_matrix(workspace.store, selected, metric)

    items = matrix.items
    by = by or stored_suite.settings.by
    if by != "bucket" and runs:
        items = replace(items, bucket=_load_latest_column(workspace, runs, items, by))
    if not for_verdict:
        items = mark_holdout(items, workspace.get_holdout_ids(stored_suite.name))
    return build_history(
        suite=stored_suite.name,
        system=system,
        metric=merge_metrics(definitions),
        runs=runs,
        items=items,
        values=matrix.values,
        status=matrix.status,
        edits=matrix.edits,
        by=by,
        outages=detect_outages(mainline),
        corrupt_runs=[str(run) for run in (*catalog.list_unreadable_runs(stored_suite.name), *corrupt_runs)],
    )


def load_recent_history(
    workspace: Workspace,
    run: RunInfo,
    metric: str,
    *,
    until: RunInfo | None = None,
    for_verdict: bool = False,
) -> History | None:
    """Return one reference window of the history of `run`'s system, or None if it has none for `metric`.

    The window ends at `until`, which defaults to `run`. See `load_history` for `for_verdict`.
    """
    suite = workspace.find_suite(run.suite)
    if suite is None:
        return None
    system = suite.get_system_name(run)
    if not any(metric in info.metrics for info in suite.get_mainline_runs(system)):
        return None
    return load_history(
        workspace,
        suite.name,
        system,
        metric,
        "bucket",
        until=until or run,
        max_runs=MAX_REFERENCE_RUNS + 1,
        for_verdict=for_verdict,
        require_direction=False,  # `run` supplies it
    )


def load_reference(workspace: Workspace, run: Run, metric: str) -> ReferenceWindow | None:
    """Return the reference window that `run` would have as a baseline. `run` need not be stored."""
    history = load_recent_history(workspace, run.info, metric, for_verdict=True)
    if history is None or metric not in run.scores:
        return None
    return select_reference_window(history, run.info) or select_reference_window(
        history.append_run(run), run.info
    )


def load_references(workspace: Workspace, run: Run, metrics: Sequence[str]) -> dict[str, ReferenceWindow]:
    """Return the reference window of `run` for each of `metrics` that has one."""
    references = {metric: load_reference(workspace, run, metric) for metric in metrics}
    return {metric: reference for metric, reference in references.items() if reference}


def mark_holdout(items: Items, holdout_ids: StringArray) -> Items:
    """Return `items` with those in `holdout_ids` marked as holdout too."""
    if not len(holdout_ids):
        return items
    return replace(items, holdout=items.holdout | (find_indices(items.ids, holdout_ids) >= 0))


def _load_latest_column(
    workspace: Workspace, runs: Sequence[RunInfo], items: Items, column: str
) -> StringArray:
    """Return each item's value of `column` in the latest run that has both the item and the column."""
    runs_with_column = [run for run in runs if column in run.columns or column in run.labels] or runs[-1:]
    latest_by_item_list = {run.items_hash: run for run in runs_with_column}
    values = pa.nulls(len(items), pa.string())
    for info in sorted(latest_by_item_list.values(), key=lambda run: run.sort_key, reverse=True):
        run = workspace.load(info)
        values = values.fill_null(
            take_strings(run.get_column(column), find_indices(items.ids, run.items.ids))
        )
        if not values.null_count:
            break
    return values
