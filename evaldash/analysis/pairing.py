"""Joining two runs' items by id, and deciding whether the runs are comparable."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from evaldash.analysis.scales import find_scale_mismatch
from evaldash.model.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    StringArray,
    dictionary_encode,
    find_indices,
    merge_sorted_ids,
    take_strings,
    take_values,
)
from evaldash.model.items import Items, is_edited
from evaldash.model.metric import Status
from evaldash.model.provenance import describe_provenance_changes
from evaldash.model.scores import Scores
from evaldash.model.snapshot import Snapshot

_EMPTY_SCORES = Scores(np.empty(0), np.empty(0, np.int8), np.empty(0, int), np.empty(0, int))
_MAX_EDITED_FRACTION = 0.5  # of the shared items; beyond it, the dataset is considered a different one


class PairedScores(Struct, frozen=True, eq=False):
    """Both runs' scores on one metric, aligned with `Pairing.ids`."""

    baseline: Scores
    candidate: Scores
    is_paired: BoolArray  # both runs scored the item, and its expected answer is unchanged


class Pairing:
    """The outer join of two runs' items. Every array attribute has one element per id in `ids`."""

    def __init__(self, baseline: Snapshot, candidate: Snapshot) -> None:
        self.baseline = baseline
        self.candidate = candidate
        self.ids, union_indices = merge_sorted_ids([baseline.items.ids, candidate.items.ids])
        # Each id's index in the run's items, or -1.
        self._baseline_indices = _invert_indices(union_indices[0], len(self.ids))
        self._candidate_indices = _invert_indices(union_indices[1], len(self.ids))

        self.in_baseline: BoolArray = self._baseline_indices >= 0
        self.in_candidate: BoolArray = self._candidate_indices >= 0
        self.shared: BoolArray = self.in_baseline & self.in_candidate
        # An item outside a sample is neither missing from it nor new to it.
        self.missing: BoolArray = ~self.in_candidate & (not candidate.info.sample)
        self.added: BoolArray = ~self.in_baseline & (not baseline.info.sample)
        self.edited: BoolArray = is_edited(
            take_values(baseline.items.fingerprint, self._baseline_indices, 0),
            take_values(candidate.items.fingerprint, self._candidate_indices, 0),
        )
        self.hidden: BoolArray = np.zeros(len(self.ids), bool)  # counted in every statistic, never listed

    @cached_property
    def bucket(self) -> StringArray:
        """Each item's bucket in the candidate, or else in the baseline."""
        return self._coalesce_columns(self.baseline.items.bucket, self.candidate.items.bucket)

    @cached_property
    def clusters(self) -> IntArray | None:
        """Each item's cluster code, or None if neither run has clusters. Other items are singletons."""
        if self.baseline.items.cluster is None and self.candidate.items.cluster is None:
            return None
        codes, names = dictionary_encode(self._cluster_names)
        return np.where(codes < 0, len(names) + np.arange(len(codes)), codes)

    @cached_property
    def weights(self) -> FloatArray | None:
        """The candidate's sampling weights, or else the baseline's. Other items get the mean weight."""
        for run in self.candidate, self.baseline:
            if run.items.weight is not None:
                mean_weight = float(run.items.weight.mean()) if len(run.items) else 1.0
                return take_values(run.items.weight, self._get_indices(run), mean_weight)
        return None

    def pair_scores(self, metric: str) -> PairedScores:
        """Return both runs' scores on `metric`. If a run lacks the metric, all its items are absent."""
        baseline = self._align_scores(self.baseline, metric)
        candidate = self._align_scores(self.candidate, metric)
        is_scored_in_both = (baseline.status == Status.OK.value) & (candidate.status == Status.OK.value)
        return PairedScores(baseline, candidate, is_scored_in_both & ~self.edited)

    def build_candidate(self, scores: Mapping[str, Scores], mask: BoolArray) -> Snapshot:
        """Return a candidate of the items in `mask`, in which `scores` replace those of the same metrics."""
        indices = np.flatnonzero(mask)
        original_scores = {name: self._align_scores(self.candidate, name) for name in self.candidate.scores}
        return replace(
            self.candidate,
            items=self.build_items(self.candidate).take(indices),
            scores={name: values.take(indices) for name, values in {**original_scores, **scores}.items()},
        )

    def build_items(self, side: Snapshot) -> Items:
        """Return the items of both runs, with the fingerprints and weights of `side`."""
        return Items.from_columns(
            self.ids,
            self.bucket,
            take_values(side.items.fingerprint, self._get_indices(side), 0),
            weight=None if side.items.weight is None else self.weights,
            cluster=None if self.clusters is None else self._cluster_names,
        )

    def hide_items(self, ids: StringArray) -> Pairing:
        """Return a copy that lists none of `ids`."""
        pairing = copy.copy(self)
        pairing.hidden = self.hidden | (find_indices(self.ids, ids) >= 0)
        return pairing

    def get_item_ids(self, selection: BoolArray | IntArray) -> list[str]:
        """Return the ids that `selection`, a mask or indices, selects. Hidden items are left out."""
        indices = np.flatnonzero(selection) if selection.dtype == bool else selection
        return list(self.ids.take(indices[~self.hidden[indices]]).to_pylist())

    def find_incomparability_reason(self, metric: str) -> str | None:
        """Return a clause that explains why the runs are not comparable on `metric`, or None if they are."""
        baseline, candidate = self.baseline.info, self.candidate.info
        if reason := describe_provenance_changes(baseline, candidate, metric):
            return reason

        for role, info in ("baseline", baseline), ("candidate", candidate):
            if metric not in info.metrics:
                return f"the {role} has no metric {metric!r}"
        old_metric, new_metric = baseline.metrics[metric], candidate.metrics[metric]
        have_directions = old_metric.has_direction and new_metric.has_direction
        if have_directions and old_metric.higher_is_better != new_metric.higher_is_better:
            return f"the runs disagree on whether a higher {metric!r} is better"
        if old_metric.reducer != new_metric.reducer:
            return f"the reducer of repeats changed from {old_metric.reducer} to {new_metric.reducer}"

        edited_count = int(self.edited.sum())
        shared_count = int(self.shared.sum())
        if edited_count > _MAX_EDITED_FRACTION * shared_count:
            return f"the expected answer changed for {edited_count:,} of the {shared_count:,} shared items"
        if metric == baseline.primary or metric in self.baseline.scales:
            return find_scale_mismatch(self.baseline, self.candidate, metric)
        return None

    @property
    def _cluster_names(self) -> StringArray:
        columns = (
            pa.nulls(len(items), pa.string()) if items.cluster is None else items.cluster
            for items in (self.baseline.items, self.candidate.items)
        )
        return self._coalesce_columns(*columns)

    def _get_indices(self, run: Snapshot) -> IntArray:
        return self._candidate_indices if run is self.candidate else self._baseline_indices

    def _align_scores(self, run: Snapshot, metric: str) -> Scores:
        if metric not in run.scores:
            return _EMPTY_SCORES.take(np.full(len(self.ids), -1))
        return run.scores[metric].take(self._get_indices(run))

    def _coalesce_columns(self, baseline: StringArray, candidate: StringArray) -> StringArray:
        """Return, for each id, the value in the `candidate` column, or else in the `baseline` column."""
        return pc.coalesce(
            take_strings(candidate, self._candidate_indices), take_strings(baseline, self._baseline_indices)
        )


def _invert_indices(indices: IntArray, size: int) -> IntArray:
    """Return the array of length `size` that maps `indices[k]` to k, and every other index to -1."""
    inverse = np.full(size, -1)
    inverse[indices] = np.arange(len(indices))
    return inverse
