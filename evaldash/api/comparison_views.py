"""The views of a comparison that need the store: other metrics and buckets, and the item table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evaldash.analysis.attempts import Attempt
from evaldash.analysis.comparison import Comparison
from evaldash.analysis.comparison_history import attach_recent_history
from evaldash.analysis.comparison_queries import (
    ItemGroup,
    build_item_index,
    build_rerun_table,
    regroup_comparison,
)
from evaldash.analysis.tables import to_rows
from evaldash.api.history import load_recent_history, load_reference
from evaldash.api.items import load_attempts
from evaldash.api.workspace import Workspace
from evaldash.errors import NotFoundError
from evaldash.model.arrays import IntArray, StringArray, find_indices, take_strings
from evaldash.model.run_info import RunInfo
lazy from evaldash.store.queries import ItemQuery, query_item_table


@dataclass(frozen=True, eq=False, kw_only=True)
class ItemSelection:
    """The result of `select_items`.

    Attributes:
        indices: The matching items, as indices in the comparison's pairing, the most important first.
        ids: Their ids.
        group_counts: For each group, the number of its items that match the bucket and the search.
    """

    indices: IntArray
    ids: StringArray
    group_counts: dict[ItemGroup, int]


def switch_metric(workspace: Workspace, comparison: Comparison, metric: str) -> Comparison:
    """Return `comparison` on `metric`, with that metric's reference window and history."""
    switched = comparison.select_metric(metric)
    if switched is comparison:
        return comparison
    workspace = workspace.pin_catalog()
    needs_reference = (
        metric not in comparison.gated_metrics
        and comparison.baseline.sort_key < comparison.candidate.sort_key
    )
    if needs_reference and (baseline_run := workspace.find_run(comparison.baseline)):
        switched = replace(switched, reference=load_reference(workspace, baseline_run, metric))
    history = load_recent_history(workspace, comparison.candidate, metric, for_verdict=True)
    return attach_recent_history(switched, history)


def switch_bucket_column(workspace: Workspace, comparison: Comparison, by: str) -> Comparison:
    """Return `comparison` with the stored candidate's column `by` as the bucket."""
    return regroup_comparison(comparison, workspace.load(comparison.candidate), by)


def select_items(
    workspace: Workspace,
    comparison: Comparison,
    group: ItemGroup,
    bucket: str | None = None,
    search: str = "",
    item_ids: Sequence[str] | None = None,
) -> ItemSelection:
    """Return the items of `comparison` that match all filters. Holdout items are never included.

    Args:
        workspace: The workspace, whose stored runs supply the texts to search.
        comparison: The comparison.
        group: The group to list.
        bucket: The bucket to list, or None for all.
        search: A case-insensitive substring of an item's id, bucket or texts.
        item_ids: The items to list, or None for all.
    """
    item_index = build_item_index(comparison)
    distinct_flags = item_index["group_flags"].unique().to_pylist()
    filters = {"group_flags": [flags for flags in distinct_flags if flags & group.flag]}
    if bucket is not None:
        filters["bucket"] = [bucket]
    if item_ids is not None:
        filters["item_id"] = list(item_ids)
    searched_runs = [comparison.baseline, comparison.candidate] if search.strip() else []
    page = query_item_table(
        item_index,
        ItemQuery(filters=filters, search_text=search, facet_column="group_flags"),
        holdout_ids=workspace.get_holdout_ids(comparison.candidate.suite),
        runs=list(filter(None, map(workspace.find_run, searched_runs))),
    )
    group_counts = dict.fromkeys(ItemGroup, 0)
    for flags in distinct_flags:
        for counted_group in ItemGroup:
            if flags & counted_group.flag:
                group_counts[counted_group] += page.facet_counts.get(flags, 0)
    return ItemSelection(
        indices=np.asarray(page.rows["item_index"]),
        ids=page.rows["item_id"].combine_chunks(),
        group_counts=group_counts,
    )


def get_item_row(workspace: Workspace, comparison: Comparison, item_id: str) -> dict[str, Any]:
    """Return one item's row of `Comparison.item_table`. Raises `NotFoundError` for a holdout item."""
    page = query_item_table(
        build_item_index(comparison),
        ItemQuery(filters={"item_id": [item_id]}),
        holdout_ids=workspace.get_holdout_ids(comparison.candidate.suite),
    )
    if not len(page.rows):
        raise NotFoundError(f"Item {item_id!r} is in neither run, or is in the holdout.")
    return to_rows(comparison.changes.to_columns(np.asarray(page.rows["item_index"])))[0]


def list_rerun_items(workspace: Workspace, comparison: Comparison, requested_ids: Sequence[str]) -> Any:
    """Return `build_rerun_table(comparison, requested_ids)` without the suite's holdout items."""
    holdout_ids = workspace.get_holdout_ids(comparison.candidate.suite)
    return query_item_table(
        build_rerun_table(comparison, requested_ids), ItemQuery(), holdout_ids=holdout_ids
    ).rows


def load_item_inputs(workspace: Workspace, run: RunInfo, item_ids: StringArray) -> list[str | None] | None:
    """Return the input text of each of `item_ids`, or None if `run` has no inputs or is not stored."""
    stored_run = workspace.find_run(run) if "input" in run.columns else None
    if stored_run is None:
        return None
    indices = find_indices(item_ids, stored_run.items.ids)
    return list(take_strings(stored_run.get_column("input"), indices).to_pylist())


def load_item_attempts(workspace: Workspace, run: RunInfo, metric: str, item_id: str) -> list[Attempt]:
    """Return the repeats of `item_id` in `run`, with their texts. There are none if `run` is not stored."""
    stored_run = workspace.find_run(run)
    return load_attempts(workspace, stored_run, metric, item_id) if stored_run else []
