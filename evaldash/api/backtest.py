"""`evaldash.backtest`."""

from evaldash.analysis.outages import filter_complete_runs
from evaldash.analysis.reference import MAX_REFERENCE_RUNS
from evaldash.api.history import load_history
from evaldash.api.workspace import PathLike, Workspace, resolve_workspace
from evaldash.errors import InputError, NotFoundError
from evaldash.gating.backtest import DEFAULT_RUN_COUNT, Backtest, run_backtest
from evaldash.gating.baseline_lookup import list_system_names


def backtest(
    store: Workspace,
    *,
    suite: str | None = None,
    system: str | None = None,
    policy: PathLike | None = None,
    lane: str = "pr",
    last: int = DEFAULT_RUN_COUNT,
) -> Backtest:
    """Replay the policy over the latest runs, and over copies of a passing run with injected faults.

    Args:
        store: The result of `open_store`.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        policy: A policy file that replaces the one that `store` was opened with.
        lane: The lane whose limits apply: "pr", "nightly" or "release".
        last: The number of runs to replay.
    """
    workspace = resolve_workspace(store, policy)
    stored_suite = workspace.catalog().get_suite(suite)
    system = stored_suite.resolve_system(system)
    if last < 1:
        raise InputError(f"last must be 1 or more, got {last!r}.")
    runs = [run for run in stored_suite.systems[system] if not run.excluded]
    if not runs:
        raise NotFoundError(
            f"Every run of suite {stored_suite.name!r} is excluded, so there is nothing to replay."
        )
    suite_policy = workspace.policies.get_policy(stored_suite.name, list_system_names(runs[-1], system), lane)

    max_runs = last + 2 * MAX_REFERENCE_RUNS
    histories = {
        metric: load_history(
            workspace, stored_suite.name, system, metric, "bucket", max_runs=max_runs, for_verdict=True
        )
        for metric in suite_policy.list_tested_metrics(runs[-1].primary)
        if metric in runs[-1].metrics
    }
    return run_backtest(
        runs,
        suite_policy,
        system=system,
        last=last,
        complete_run_ids=[run.run_id for run in filter_complete_runs(stored_suite.get_mainline_runs(system))],
        histories=histories,
        load_run=workspace.load,
    )
