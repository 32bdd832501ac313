"""`evaldash.drift`."""

from bisect import bisect_left

from evaldash.analysis.drift import DEFAULT_ARL, DriftReport, detect_drift
from evaldash.analysis.history import History
from evaldash.api.history import load_history
from evaldash.api.workspace import Workspace, resolve_workspace
from evaldash.store.signoffs import read_signoffs


def drift(
    store: Workspace,
    *,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
    by: str | None = None,
    shift: float | None = None,
    arl: float = DEFAULT_ARL,
    detrend: bool = False,
) -> DriftReport:
    """Find when, and in which bucket, a system's mainline got worse.

    Args:
        store: The result of `open_store`.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        metric: The metric to monitor. Defaults to the primary metric.
        by: The item column that defines the buckets.
        shift: The drop to detect, in the metric's units. Defaults to a size fitted to the noise.
        arl: The mean number of runs between false alarms, for the suite and its buckets together.
        detrend: Detect steps on top of a linear trend, and raise no alarm for the trend itself.
    """
    workspace = resolve_workspace(store)
    history = load_history(workspace, suite, system, metric, by)
    restarts = _find_signoff_restarts(workspace, history)
    return detect_drift(history, shift=shift, arl=arl, detrend=detrend, restarts=restarts)


def _find_signoff_restarts(workspace: Workspace, history: History) -> list[str]:
    """Return the id of the run at which each sign-off takes effect: the signed run, or else the next one."""
    stored_runs = workspace.catalog().get_suite(history.suite).runs_by_id
    rows = [
        bisect_left(history.runs, stored_runs[record["run_id"]].sort_key, key=lambda run: run.sort_key)
        for record in read_signoffs(workspace.store, history.suite)
        if record["system"] == history.system and record["run_id"] in stored_runs
    ]
    return [history.runs[row].run_id for row in rows if row < len(history.runs)]
