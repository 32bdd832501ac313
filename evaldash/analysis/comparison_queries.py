"""Tables derived from a comparison: its items with their groups, and the items to run again."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any

import numpy as np
import pyarrow as pa

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.flips import CHANGE_KINDS
from evaldash.analysis.pairing import Pairing
from evaldash.model.arrays import BoolArray, find_indices, take_strings
from evaldash.model.items import NO_BUCKET
from evaldash.model.run import Run

_NO_RESULT_CHANGES = ("error", "skipped", "unscored")


class ItemGroup(StrEnum):
    """A filter on a comparison's items. Groups overlap."""

    CHANGED = "changed"
    BROKEN = "broken"
    FIXED = "fixed"
    BOTH_FAIL = "both_fail"
    BOTH_PASS = "both_pass"
    ADDED_OR_EDITED = "added"
    UNPAIRED = "unpaired"
    ALL = "all"
    LOST = "lost"
    GAINED = "gained"

    @property
    def flag(self) -> int:
        """The group's bit in the `group_flags` column of `build_item_index`."""
        return 1 << list(ItemGroup).index(self)


def regroup_comparison(comparison: Comparison, candidate: Run, by: str) -> Comparison:
    """Return `comparison` with the column `by` of the `candidate` run as the bucket."""
    snapshot = comparison.pairing.candidate
    bucket = take_strings(candidate.get_column(by), find_indices(snapshot.items.ids, candidate.items.ids))
    snapshot = replace(snapshot, items=replace(snapshot.items, bucket=bucket))
    pairing = Pairing(comparison.pairing.baseline.drop_buckets(), snapshot)
    hidden_ids = comparison.pairing.ids.filter(comparison.pairing.hidden)
    return replace(comparison, pairing=pairing.hide_items(hidden_ids))


def build_item_index(comparison: Comparison) -> Any:
    """Return an Arrow table of the items that may be listed, the most important first.

    The columns are `item_id`, `item_index` (in the comparison's pairing), `bucket` and `group_flags`.
    """
    pairing = comparison.pairing
    buckets = pairing.bucket.fill_null(NO_BUCKET)
    indices = comparison.changes.select_indices()
    if not comparison.overall.history:
        # Without history to rank the items by, those of the worst bucket come first.
        buckets_worst_first = pa.array([difference.bucket for difference in comparison.buckets], pa.string())
        bucket_ranks = find_indices(buckets.take(indices), buckets_worst_first)
        indices = indices[np.lexsort([bucket_ranks, comparison.changes.change[indices]])]
    group_flags = np.zeros(len(pairing.ids), np.int64)
    for group, mask in _compute_group_masks(comparison).items():
        group_flags[mask] |= group.flag
    return pa.table(
        {
            "item_id": pairing.ids.take(indices),
            "item_index": indices,
            "bucket": buckets.take(indices),
            "group_flags": group_flags[indices],
        }
    )


def build_rerun_table(comparison: Comparison, requested_ids: Sequence[str]) -> Any:
    """Return an Arrow table of the items to run again, with the columns `item_id` and `reason`.

    Args:
        comparison: The comparison. Its broken items and those with no result are listed.
        requested_ids: Further ids, which a verdict asks to rerun.
    """
    pairing = comparison.pairing
    rerun_changes = [*_NO_RESULT_CHANGES, "missing"]
    if comparison.comparable:
        rerun_changes.append("broken")
    has_rerun_change = _has_change(comparison, *rerun_changes)
    is_requested = find_indices(pairing.ids, pa.array(requested_ids, pa.string())) >= 0
    is_unscored = np.isnan(comparison.scores.candidate.value)
    change_names = np.array(CHANGE_KINDS, object)[comparison.changes.change]
    reasons = np.select([has_rerun_change, is_unscored], [change_names, "unscored"], "unconfirmed")
    indices = np.flatnonzero((has_rerun_change | is_requested) & ~pairing.hidden)
    return pa.table({"item_id": pairing.ids.take(indices), "reason": pa.array(reasons[indices], pa.string())})


def _compute_group_masks(comparison: Comparison) -> dict[ItemGroup, BoolArray]:
    scores = comparison.scores
    baseline_passed, baseline_failed = comparison.metric.classify_scores(scores.baseline.value)
    candidate_passed, candidate_failed = comparison.metric.classify_scores(scores.candidate.value)
    is_worse = _has_change(comparison, "broken", "worse", *_NO_RESULT_CHANGES)
    is_better = _has_change(comparison, "fixed", "better")
    return {
        ItemGroup.CHANGED: is_worse | is_better,
        ItemGroup.BROKEN: scores.is_paired & baseline_passed & candidate_failed,
        ItemGroup.FIXED: scores.is_paired & baseline_failed & candidate_passed,
        ItemGroup.BOTH_FAIL: scores.is_paired & baseline_failed & candidate_failed,
        ItemGroup.BOTH_PASS: scores.is_paired & baseline_passed & candidate_passed,
        ItemGroup.ADDED_OR_EDITED: _has_change(comparison, "added", "edited"),
        ItemGroup.UNPAIRED: ~scores.is_paired,
        ItemGroup.ALL: np.ones(len(scores.is_paired), bool),
        ItemGroup.LOST: is_worse | _has_change(comparison, "missing"),
        ItemGroup.GAINED: is_better,
    }


def _has_change(comparison: Comparison, *kinds: str) -> BoolArray:
    return np.isin(comparison.changes.change, [CHANGE_KINDS.index(kind) for kind in kinds])
