"""How each item of a comparison changed, and how probable that change is given the item's history."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from typing import Any

import numpy as np

from evaldash.analysis.item_states import FLAKY, NEVER_PASSED, classify_items
from evaldash.analysis.pairing import PairedScores, Pairing
from evaldash.analysis.reference import ReferenceWindow
from evaldash.model.arrays import BoolArray, FloatArray, IntArray
from evaldash.model.metric import TOLERANCE, Metric, Status
from evaldash.stats.history import compute_tail_probabilities

# In display order. `worse` and `better` items changed score without crossing the pass threshold.
CHANGE_KINDS = (
    "broken", "worse", "error", "skipped", "unscored", "missing", "fixed", "better",
    "edited", "added", "newly_scored", "both_fail", "both_pass", "unchanged", "not_scored",
)  # fmt: skip
MIN_HISTORY_RUNS = 3  # with fewer scored runs, an item's history is not classified
STRIP_RUN_COUNT = 20
# A flip with at least this probability under the item's history is not attributed to the candidate.
CHANCE_FLIP_PROBABILITY = 0.1
FLAKY_CHANCE_FLIP_PROBABILITY = 0.05  # the same, for an item that is known to be flaky


class FlipCause(StrEnum):
    """Whether the change under review explains an item's flip."""

    LIKELY = auto()  # improbable for this item, and its bucket or the suite moved significantly
    POSSIBLE = auto()
    FLAKY = auto()  # the item flips this often with no change
    ALREADY_FAILING = auto()  # on the mainline, before the candidate
    ALREADY_PASSING = auto()
    UNKNOWN = auto()  # the item has too little history


@dataclass(frozen=True, eq=False)
class ItemChanges:
    """The kind of change of every item in a pairing, on one metric."""

    pairing: Pairing
    scores: PairedScores
    metric: Metric
    change: IntArray  # indices into CHANGE_KINDS
    recent: ReferenceWindow | None  # the mainline runs just before the candidate

    def select_indices(self, *kinds: str) -> IntArray:
        """Return the indices of the visible items of these `kinds` (default: all).

        They are sorted by kind, then by ascending flip probability, then by descending size of the change.
        """
        indices = np.flatnonzero(self._match_kinds(*kinds or CHANGE_KINDS) & ~self.pairing.hidden)
        deltas = self.scores.candidate.value[indices] - self.scores.baseline.value[indices]
        magnitudes = np.nan_to_num(np.abs(deltas))
        probabilities = np.nan_to_num(self._tail_probabilities[indices], nan=0.5)
        return indices[np.lexsort([-magnitudes, probabilities, self.change[indices]])]

    @property
    def counts(self) -> dict[str, int]:
        """The number of items of each kind, including hidden items."""
        counts = np.bincount(self.change, minlength=len(CHANGE_KINDS)).tolist()
        return dict(zip(CHANGE_KINDS, counts, strict=True))

    def to_columns(self, indices: IntArray) -> dict[str, Any]:
        """Return the items at `indices` as columns. The keys are those of the JSON output."""
        baseline, candidate = self.scores.baseline, self.scores.candidate
        passed, failed = self.metric.classify_scores(self._get_recent_scores(indices))
        return {
            "item_id": self.pairing.ids.take(indices),
            "bucket": self.pairing.bucket.take(indices),
            "change": np.array(CHANGE_KINDS, object)[self.change[indices]],
            "baseline": baseline.value[indices],
            "candidate": candidate.value[indices],
            "baseline_repeats": baseline.scored_count[indices],
            "candidate_repeats": candidate.scored_count[indices],
            "past": _classify_histories(passed, failed),
            "past_passes": passed.sum(axis=0),
            "past_runs": (passed | failed).sum(axis=0),
            "chance": self._tail_probabilities[indices],
            "strip": _encode_outcome_strips(passed[-STRIP_RUN_COUNT:], failed[-STRIP_RUN_COUNT:]),
        }

    def _match_kinds(self, *kinds: str) -> BoolArray:
        return np.isin(self.change, [CHANGE_KINDS.index(kind) for kind in kinds])

    def _get_recent_scores(self, indices: IntArray) -> FloatArray:
        if self.recent is None:
            return np.empty((0, len(indices)), np.float32)
        return self.recent.align_scores(self.pairing.ids.take(indices))

    @cached_property
    def _tail_probabilities(self) -> FloatArray:
        """For each item, the probability under its history of a score at least as extreme as the candidate's.

        The model is fitted on all items. On the flipped items alone, the baseline would look like a step.
        """
        if self.recent is None:
            return np.full(len(self.change), np.nan)
        recent_scores = self.metric.sign * self.recent.align_scores(self.pairing.ids)
        candidate_scores = self.metric.sign * self.scores.candidate.value.astype(np.float32)
        return compute_tail_probabilities(
            recent_scores, candidate_scores, self._match_kinds("fixed", "better")
        )


def classify_item_changes(
    pairing: Pairing, scores: PairedScores, metric: Metric, recent: ReferenceWindow | None
) -> ItemChanges:
    """Return the kind of change of every item.

    Args:
        pairing: The two runs' items.
        scores: Their scores on `metric`.
        metric: Provides the direction and the pass threshold.
        recent: The mainline runs before the candidate, if there are any.
    """
    baseline, candidate = scores.baseline, scores.candidate
    was_passing, was_failing = metric.classify_scores(baseline.value)
    is_passing, is_failing = metric.classify_scores(candidate.value)
    was_scored = baseline.status == Status.OK.value
    is_scored = candidate.status == Status.OK.value
    gain = metric.sign * (candidate.value - baseline.value)
    has_changed = np.abs(gain) > TOLERANCE * np.abs(baseline.value)
    # The first condition that holds gives the item's kind.
    conditions = {
        "missing": pairing.missing,
        "added": pairing.added,
        "edited": pairing.edited,
        "error": was_scored & (candidate.status == Status.ERROR.value),
        "skipped": was_scored & (candidate.status == Status.SKIPPED.value),
        "unscored": was_scored & pairing.shared & ~is_scored,
        "newly_scored": pairing.shared & is_scored & ~was_scored,
        "broken": was_passing & is_failing,
        "fixed": was_failing & is_passing,
        "worse": has_changed & (gain < 0),
        "better": has_changed & (gain > 0),
        "both_pass": was_passing & is_passing,
        "both_fail": was_failing & is_failing,
        "unchanged": was_scored & is_scored,
    }
    change = np.select(
        list(conditions.values()),
        [CHANGE_KINDS.index(kind) for kind in conditions],
        default=CHANGE_KINDS.index("not_scored"),
    )
    return ItemChanges(pairing, scores, metric, change, recent)


def classify_flip_cause(row: Mapping[str, Any], *, is_group_significant: bool) -> FlipCause:
    """Return whether the change under review explains a flip.

    Args:
        row: A broken or fixed item, with the keys of `ItemChanges.to_columns`.
        is_group_significant: Whether the item's bucket or the suite moved significantly in the flip's
            direction. Among many steady items a few flip by chance, so one improbable flip is not enough.
    """
    if row["past"] is None or row["chance"] is None:
        return FlipCause.UNKNOWN
    if row["change"] == "broken" and row["past"] == "already_failing":
        return FlipCause.ALREADY_FAILING
    if row["change"] == "fixed" and row["past"] == "steady":
        return FlipCause.ALREADY_PASSING
    if row["past"] == "flaky" and row["chance"] >= FLAKY_CHANCE_FLIP_PROBABILITY:
        return FlipCause.FLAKY
    if row["chance"] < CHANCE_FLIP_PROBABILITY and is_group_significant:
        return FlipCause.LIKELY
    return FlipCause.POSSIBLE


def _classify_histories(passed: BoolArray, failed: BoolArray) -> Any:
    """Return each item's `steady`, `flaky` or `already_failing`, or None if it has too little history."""
    states = classify_items(passed, failed)
    labels = np.full(passed.shape[1], "steady", object)
    labels[states.state == FLAKY] = "flaky"
    labels[(states.state != FLAKY) & ((states.failing_since >= 0) | (states.state == NEVER_PASSED))] = (
        "already_failing"
    )
    labels[states.scored_count < MIN_HISTORY_RUNS] = None
    return labels


def _encode_outcome_strips(passed: BoolArray, failed: BoolArray) -> list[str]:
    """Return one string per item, with one character per run, oldest first: P, F, or a dot for no score."""
    run_count, item_count = passed.shape
    if not passed.size:
        return [""] * item_count
    code_points = np.select([passed, failed], [ord("P"), ord("F")], ord("."))
    return list(np.ascontiguousarray(code_points.T, np.uint32).view(f"U{run_count}").ravel().tolist())
