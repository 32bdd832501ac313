"""The window of mainline runs that the history test compares a candidate with."""

import numpy as np
from msgspec import Struct

from evaldash.analysis.history import History
from evaldash.analysis.scales import is_rescaled
from evaldash.model.arrays import FloatArray, StringArray, find_indices, take_values
from evaldash.model.provenance import list_provenance_changes
from evaldash.model.run_info import RunInfo

MAX_REFERENCE_RUNS = 30  # the maximum length of a window


class ReferenceWindow(Struct, frozen=True, eq=False):
    """The scores of comparable mainline runs on one metric, oldest first."""

    run_ids: tuple[str, ...]
    ids: StringArray  # of the items
    values: FloatArray  # runs x items; NaN where unscored, and before an item's last edit

    def align_scores(self, ids: StringArray) -> FloatArray:
        """Return runs x `ids` scores, with NaN for items that the window lacks."""
        return take_values(self.values, find_indices(ids, self.ids), np.nan)

    def drop_runs_before(self, start: int) -> ReferenceWindow:
        """Return the window without the runs before index `start`."""
        return ReferenceWindow(self.run_ids[start:], self.ids, self.values[start:])


def select_comparable_runs(history: History, run: RunInfo, end: int) -> ReferenceWindow:
    """Return the latest consecutive runs that are comparable with `run`, without likely outages.

    Args:
        history: The mainline history of one metric.
        run: The run whose provenance and reducer must match. It is included even if it is an outage.
        end: The index in `history.runs` before which the window ends.
    """
    min_start = max(end - MAX_REFERENCE_RUNS, 0)
    start = end
    while start > min_start and _is_comparable(history.runs[start - 1], run, history):
        start -= 1

    values = history.values[start:end].copy()
    edit_rows = history.edits[:, 0]
    for row, column in history.edits[(edit_rows > start) & (edit_rows < end)].tolist():
        values[: row - start, column] = np.nan

    run_ids = [info.run_id for info in history.runs[start:end]]
    rows = [
        row for row, run_id in enumerate(run_ids) if run_id == run.run_id or run_id not in history.outages
    ]
    return ReferenceWindow(tuple(run_ids[row] for row in rows), history.items.ids, values[rows])


def select_reference_window(history: History, baseline: RunInfo) -> ReferenceWindow | None:
    """Return the window that ends at `baseline` and starts after the last change of model.

    Returns None if `baseline` is not in `history`.
    """
    baseline_row = history.row_by_run_id.get(baseline.run_id)
    if baseline_row is None or history.runs[baseline_row].content_hash != baseline.content_hash:
        return None
    window = select_comparable_runs(history, baseline, baseline_row + 1)
    models = [history.runs[history.row_by_run_id[run_id]].labels.get("model") for run_id in window.run_ids]
    start = max((row + 1 for row, model in enumerate(models) if model != models[-1]), default=0)
    return window.drop_runs_before(start)


def _is_comparable(earlier_run: RunInfo, run: RunInfo, history: History) -> bool:
    """Return whether both runs have the same provenance, reducer and unit for the metric of `history`."""
    metric_name = history.metric.name
    metric = run.metrics.get(metric_name)
    if metric is not None and earlier_run.metrics[metric_name].reducer != metric.reducer:
        return False
    if earlier_run.run_id not in history.outages and is_rescaled(earlier_run, run, history.metric):
        return False
    return not list_provenance_changes(earlier_run, run, metric_name)
