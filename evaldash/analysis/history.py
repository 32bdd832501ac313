"""One system's mainline as a runs x items matrix, the input to item states, drift and reference windows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from evaldash.analysis.outages import RunRole, classify_runs
from evaldash.errors import NotFoundError, suggest_name
from evaldash.model.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    StringArray,
    dictionary_encode,
    find_indices,
    take_values,
)
from evaldash.model.items import NO_BUCKET, Items, is_edited
from evaldash.model.metric import Metric
from evaldash.model.provenance import find_provenance_changes, inherit_provenance
from evaldash.model.run import Run
from evaldash.model.run_info import LabelChanges, RunInfo


@dataclass(frozen=True, eq=False)
class History:
    """Mainline runs that have the metric, oldest first. Holdout items are only in `holdout_scores`."""

    suite: str
    system: str
    metric: Metric
    runs: Sequence[RunInfo]
    items: Items  # bucketed by `by`
    values: FloatArray  # runs x items, float32, NaN unless the status is OK
    status: IntArray
    edits: IntArray  # (row, column) pairs: from this run on the item has another expected answer
    by: str
    holdout_ids: StringArray  # the ids of the holdout items
    holdout_scores: FloatArray  # the mean of each run; NaN where it scored no holdout item
    holdout_counts: IntArray
    outages: dict[str, str]  # run id -> why it looks like an outage
    corrupt_runs: Sequence[str]  # a message for each run that is left out because it cannot be read

    @cached_property
    def buckets(self) -> tuple[IntArray, list[str]]:
        """Each item's bucket code, and the buckets' names. No names where no item has a bucket."""
        return encode_buckets(self.items.bucket)

    @cached_property
    def provenance_changes(self) -> dict[int, LabelChanges]:
        """By row: the fields that differ from their last declared value."""
        changes_by_row: dict[int, LabelChanges] = {}
        declared: RunInfo | None = None
        for row, run in enumerate(self.runs):
            if declared and (changes := find_provenance_changes(declared, run, self.metric.name)):
                changes_by_row[row] = changes
            declared = inherit_provenance(declared or run, run, self.metric.name)
        return changes_by_row

    @cached_property
    def roles(self) -> dict[str, RunRole]:
        """Each run's role, by run id."""
        return classify_runs(self.runs, self.outages)

    @cached_property
    def representative_mask(self) -> BoolArray:
        """For each row: whether the run's score is an estimate of the suite's score."""
        return np.array([self.roles[run.run_id].is_representative for run in self.runs], bool)

    @cached_property
    def outage_mask(self) -> BoolArray:
        """For each row: whether the run is a likely outage."""
        return np.array([run.run_id in self.outages for run in self.runs], bool)

    @cached_property
    def latest_complete_row(self) -> int | None:
        """The row of the latest run whose items are the suite's, or None if no run is complete."""
        rows = [row for row, run in enumerate(self.runs) if self.roles[run.run_id] is RunRole.COMPLETE]
        return rows[-1] if rows else None

    @cached_property
    def row_by_run_id(self) -> dict[str, int]:
        return {run.run_id: row for row, run in enumerate(self.runs)}

    def find_previous_run(self, run_id: str) -> RunInfo | None:
        """Return the last representative run before `run_id`, or else the run just before it, if any."""
        row = self.row_by_run_id[run_id]
        earlier_rows = np.flatnonzero(self.representative_mask[:row])
        if len(earlier_rows):
            return self.runs[int(earlier_rows[-1])]
        return self.runs[row - 1] if row else None

    def append_run(self, run: Run) -> History:
        """Return a copy with `run` as its last row, over the same items. `run` need not be stored."""
        indices = find_indices(self.items.ids, run.items.ids)
        scores = run.scores[self.metric.name].take(indices)
        row = len(self.runs)
        edited = np.flatnonzero(
            is_edited(self.items.fingerprint, take_values(run.items.fingerprint, indices, 0))
        )
        return replace(
            self,
            runs=[*self.runs, run.info],
            values=np.vstack([self.values, scores.value], dtype=np.float32),
            status=np.vstack([self.status, scores.status]),
            edits=np.vstack([self.edits, np.column_stack([np.full(len(edited), row), edited])]),
            holdout_scores=np.append(self.holdout_scores, np.nan),
            holdout_counts=np.append(self.holdout_counts, 0),
        )

    def get_column_index(self, item_id: str) -> int:
        """Return the column of `item_id`. Raises `NotFoundError` for an unknown or holdout item."""
        requested_ids = pa.array([item_id], pa.string())
        if (column := int(find_indices(requested_ids, self.items.ids)[0])) >= 0:
            return column
        if find_indices(requested_ids, self.holdout_ids)[0] >= 0:
            raise NotFoundError(f"Item {item_id!r} is in the locked holdout, which is only shown as a total.")
        hint = suggest_name(item_id, self.items.ids[:5000].to_pylist())
        raise NotFoundError(f"Suite {self.suite!r} has no item {item_id!r} on its mainline. {hint}")


def mask_rows(values: FloatArray, row_mask: BoolArray) -> FloatArray:
    """Return the runs x items `values` with NaN in the rows of `row_mask`, copied only if needed."""
    return np.where(row_mask[:, None], np.nan, values) if row_mask.any() else values


def encode_buckets(buckets: StringArray) -> tuple[IntArray, list[str]]:
    """Return each item's bucket code and the names of the codes: -1 and no names if all are null."""
    if buckets.null_count == len(buckets):
        return np.full(len(buckets), -1), []
    codes, names = dictionary_encode(buckets.fill_null(NO_BUCKET))
    return codes, names.to_pylist()


def build_history(
    *,
    suite: str,
    system: str,
    metric: Metric,
    runs: Sequence[RunInfo],
    items: Items,
    values: FloatArray,
    status: IntArray,
    edits: IntArray,
    by: str,
    outages: dict[str, str],
    corrupt_runs: Sequence[str],
) -> History:
    """Return a `History` in which the columns that `items` marks as holdout are reduced to a mean per run."""
    holdout_values = values[:, items.holdout]
    holdout_counts = (~np.isnan(holdout_values)).sum(axis=1)
    holdout_sums = np.nansum(holdout_values, axis=1, dtype=np.float64)
    holdout_ids = items.ids.filter(items.holdout)
    if len(holdout_ids):
        visible_columns = np.flatnonzero(~items.holdout)
        edits = edits[~items.holdout[edits[:, 1]]]
        edits = np.column_stack([edits[:, 0], np.searchsorted(visible_columns, edits[:, 1])])
        items = items.take(visible_columns)
        values = values.take(visible_columns, axis=1)
        status = status.take(visible_columns, axis=1)
    return History(
        suite=suite,
        system=system,
        metric=metric,
        runs=runs,
        items=items,
        values=values,
        status=status,
        edits=edits,
        by=by,
        holdout_ids=holdout_ids,
        holdout_scores=holdout_sums / np.where(holdout_counts, holdout_counts, np.nan),
        holdout_counts=holdout_counts,
        outages=outages,
        corrupt_runs=corrupt_runs,
    )
