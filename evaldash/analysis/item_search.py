"""Filters on a history's items, and the table that the store's item query applies them to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from evaldash.analysis.history import History
from evaldash.analysis.items import ItemReport, select_counted_values
from evaldash.model.arrays import BoolArray, IntArray
from evaldash.model.items import NO_BUCKET


@dataclass(frozen=True, kw_only=True)
class ItemFilter:
    """The conditions that an item must all meet. The defaults match every item.

    Attributes:
        bucket: The item's bucket.
        text: A case-insensitive substring of its id, or of its bucket or texts in the latest complete run.
        failing_run_id: A run in which it failed after passing in its previous scored run.
        incident_run_id: The run of an incident that it belongs to.
        hide_retired: Whether it must still be in the suite.
        state: Its state.
        ranks: Its first and last allowed position among the other matches, counted from 1.
    """

    bucket: str | None = None
    text: str = ""
    failing_run_id: str | None = None
    incident_run_id: str | None = None
    hide_retired: bool = False
    state: str | None = None
    ranks: tuple[int, int] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ItemMatches:
    """The items that match an `ItemFilter`. The counts ignore `ranks`."""

    columns: IntArray  # of the history, worst first
    first_rank: int
    state_counts: dict[str, int]  # ignoring the filter on the state
    retired_count: int  # ignoring `hide_retired`


def build_filter_table(report: ItemReport, item_filter: ItemFilter) -> Any:
    """Return an Arrow table with a row for each of `report.selected_columns`.

    Its columns are `item_id`, `bucket`, `state` (an index into `STATES`), `retired`, and `is_in_run`, which
    is whether the item meets the conditions of `item_filter` on runs.
    """
    history = report.history
    is_in_run = np.ones(len(history.items), bool)
    if item_filter.failing_run_id is not None:
        is_in_run &= compute_newly_failing_mask(history, history.row_by_run_id[item_filter.failing_run_id])
    if item_filter.incident_run_id is not None:
        is_in_incident = np.zeros_like(is_in_run)
        for incident in report.incidents:
            is_in_incident[incident.columns] = incident.run.run_id == item_filter.incident_run_id
        is_in_run &= is_in_incident
    columns = {
        "item_id": history.items.ids,
        "bucket": history.items.bucket.fill_null(NO_BUCKET),
        "state": report.states.state,
        "retired": report.retired_mask,
        "is_in_run": is_in_run,
    }
    return pa.table(columns).take(report.selected_columns)


def compute_newly_failing_mask(history: History, row: int) -> BoolArray:
    """Return a mask of the items that failed in run `row` and passed in their previous scored run."""
    _, is_unresolved = history.metric.classify_scores(history.values[row])
    is_newly_failing = np.zeros_like(is_unresolved)
    for earlier_scores in select_counted_values(history)[:row][::-1]:
        passed, failed = history.metric.classify_scores(earlier_scores)
        is_newly_failing |= is_unresolved & passed
        is_unresolved &= ~(passed | failed)
        if not is_unresolved.any():
            break
    return is_newly_failing
