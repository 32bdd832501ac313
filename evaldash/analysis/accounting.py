"""Accounting for every item of a comparison that did not pair.

The gate, the sign-off and the reports all read this one classification.

| Item | Treatment |
|---|---|
| Errored at the reference's usual rate | Left out, and listed for a rerun |
| Errored beyond that rate, skipped or absent | `missing`: evaluated again at the worst score |
| Added, edited or unscored in the baseline | `unguarded`: evaluated again as the largest possible loss |
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evaldash.analysis.history import encode_buckets
from evaldash.analysis.pairing import PairedScores, Pairing
from evaldash.model.arrays import BoolArray, FloatArray, IntArray
from evaldash.model.metric import Metric, Status
from evaldash.model.run_info import find_label_changes
from evaldash.model.scores import Scores
from evaldash.model.snapshot import HoldoutSummary
from evaldash.stats.error_rates import compute_binomial_tail, compute_excess_p_value

MAX_ERROR_FRACTION = 0.1  # more errors than this are never ordinary, whatever the reference had
_ERROR_ALPHA = 0.01
_BUCKET_ERROR_ALPHA = 0.005  # shared by all buckets
_BUCKET_HISTORY_ALPHA = 0.05  # a bucket with earlier errors must also exceed its own rate at this level
_RENAME_COUNT_RATIO = 0.8  # ids look renamed if the added and the absent items are this close in number


@dataclass(frozen=True, eq=False, kw_only=True)
class ItemAccounting:
    """One metric's unpaired items. Every array has a value for each of `pairing.ids`."""

    pairing: Pairing
    metric: Metric
    scores: PairedScores
    history: FloatArray | None  # the reference runs x items; the last row is the baseline
    is_unpaired_design: bool = False  # the runs drew different items on purpose

    @cached_property
    def errored(self) -> BoolArray:
        """Items that ran without a score, except those that the baseline did not score either."""
        return _is_error(self.scores.candidate) & self._expected

    @cached_property
    def has_excess_errors(self) -> bool:
        """Whether the run as a whole has more errors than its reference explains."""
        error_count = int(self.errored.sum())
        item_count = int(self._expected.sum())
        if error_count > MAX_ERROR_FRACTION * item_count:
            return True
        errors, trials = self._reference_errors
        p_value = compute_excess_p_value(error_count, item_count, errors.sum(axis=1), trials.sum(axis=1))
        return p_value <= _ERROR_ALPHA

    @cached_property
    def excess_errors(self) -> BoolArray:
        """Errored items beyond the usual rate, overall or in their bucket."""
        if self.has_excess_errors or not self.errored.any():
            return self.errored
        codes, names = encode_buckets(self.pairing.bucket)
        suspect_codes = [
            code
            for code in np.unique(codes[self.errored])
            if self._has_concentrated_errors(codes == code, len(names))
        ]
        return self.errored & np.isin(codes, suspect_codes)

    @property
    def reference_error_rate(self) -> float | None:
        """The fraction of items that errored in the reference runs. None with no baseline."""
        errors, trials = self._reference_errors
        return float(errors.sum() / trials.sum()) if trials.any() else None

    @cached_property
    def absent(self) -> BoolArray:
        """Items that should have a result, and were skipped or have no row."""
        status = self.scores.candidate.status
        absent = self._expected & ((status == Status.SKIPPED.value) | (status == Status.ABSENT.value))
        not_run = self._was_scored & ~self.pairing.in_candidate
        if self.is_unpaired_design:
            return absent
        if self.pairing.candidate.info.sample:
            return absent | self._select_sample_gaps(not_run)
        if self._has_new_dataset:
            return absent | self._select_dataset_shortfall(not_run)
        return absent | not_run

    @cached_property
    def missing_repeats(self) -> IntArray:
        """For each scored item, its number of repeats that are absent or errored beyond the usual rate."""
        before, after = self.scores.baseline, self.scores.candidate
        repeat_counts = np.zeros(len(after.value), int)
        if self._expects_every_item:
            # A run may make fewer repeats throughout. Fewer for only some items means that it was cut off.
            expected_repeats = np.minimum(before.repeat_count, after.repeat_count.max(initial=0))
            repeat_counts += np.maximum(expected_repeats - after.repeat_count, 0)
        if self._has_excess_repeat_errors:
            repeat_counts += np.maximum(_count_errors(after) - _count_errors(before), 0)
        return repeat_counts * self._is_scored

    @cached_property
    def missing(self) -> BoolArray:
        """Items that the gate evaluates again with the worst score."""
        return self.excess_errors | self.absent | (self.missing_repeats > 0)

    @cached_property
    def missing_holdout_count(self) -> int:
        """The same for the holdout, of which only totals are known."""
        before, after = (
            side.holdout.get(self.metric.name, HoldoutSummary())
            for side in (self.pairing.baseline, self.pairing.candidate)
        )
        absent_count = max(before.n_items - after.n_items, 0) if self._expects_every_item else 0
        errors_before, errors_after = before.n_items - before.n, after.n_items - after.n
        new_errors = max(errors_after - errors_before, 0)
        if not new_errors:
            return max(absent_count + errors_after - errors_before, 0)
        p_values = [
            compute_excess_p_value(errors_after, after.n_items, errors_before, before.n_items),
            compute_excess_p_value(new_errors, after.n_items, self.errored.sum(), self._expected.sum()),
        ]
        item_count = after.n_items + int(self._expected.sum())
        is_excess = self.has_excess_errors or new_errors > MAX_ERROR_FRACTION * item_count
        return absent_count + (new_errors if is_excess or min(p_values) <= _BUCKET_ERROR_ALPHA else 0)

    @property
    def missing_count(self) -> int:
        return int(self.missing.sum()) + self.missing_holdout_count

    @cached_property
    def newly_scored(self) -> BoolArray:
        """Items that both runs have and only the candidate scored."""
        return self.pairing.shared & self._is_scored & ~self._was_scored

    @cached_property
    def unguarded(self) -> BoolArray:
        """Scored items with no valid baseline score, in which a loss would not show."""
        if self.is_unpaired_design:
            return np.zeros(len(self.pairing.ids), bool)
        changed = self._is_scored & (self.pairing.added | self.pairing.edited)
        return changed | (self.newly_scored & ~self._ordinary_baseline_errors)

    @property
    def ids_look_renamed(self) -> bool:
        """Whether about as many ids appeared as disappeared, with the same expected answers if any."""
        pairing = self.pairing
        removed = self.absent & pairing.missing
        counts = int(pairing.added.sum()), int(removed.sum())
        if min(counts) < 2 or min(counts) < _RENAME_COUNT_RATIO * max(counts):
            return False
        old_answers = pairing.build_items(pairing.baseline).fingerprint[removed]
        new_answers = pairing.build_items(pairing.candidate).fingerprint[pairing.added]
        return bool(np.isin(new_answers, old_answers).mean() >= _RENAME_COUNT_RATIO)

    @property
    def rerun(self) -> BoolArray:
        """Items to run again: the missing ones and ordinary errors."""
        rerun = self.missing | self.errored
        # Which items a sample or a new dataset should have held is unknown.
        return rerun if self._expects_every_item else rerun & self.pairing.in_candidate

    def to_dict(self) -> dict[str, Any]:
        return {
            "paired": int(self.scores.is_paired.sum()),
            "errored": int(self.errored.sum()),
            "excess_errors": int(self.excess_errors.sum()),
            "usual_error_rate": self.reference_error_rate,
            "absent": int(self.absent.sum()),
            "missing": self.missing_count,
            "added": int(self.pairing.added.sum()),
            "edited": int(self.pairing.edited.sum()),
            "newly_scored": int(self.newly_scored.sum()),
            "unguarded": int(self.unguarded.sum()),
            "ids_look_renamed": self.ids_look_renamed,
        }

    @cached_property
    def _was_scored(self) -> BoolArray:
        return np.asarray(self.scores.baseline.status == Status.OK.value)

    @cached_property
    def _is_scored(self) -> BoolArray:
        return np.asarray(self.scores.candidate.status == Status.OK.value)

    @cached_property
    def _expected(self) -> BoolArray:
        """The candidate's items, except those that neither run scored."""
        in_baseline = self.scores.baseline.status != Status.ABSENT.value
        has_rows = self.scores.candidate.status != Status.ABSENT.value
        return self.pairing.in_candidate & (self._was_scored | self._is_scored | (has_rows & ~in_baseline))

    @property
    def _has_new_dataset(self) -> bool:
        before, after = self.pairing.baseline.info, self.pairing.candidate.info
        return "dataset_hash" in find_label_changes(
            before.provenance, after.provenance, declared_by_both=True
        )

    @property
    def _expects_every_item(self) -> bool:
        return not (self.is_unpaired_design or self.pairing.candidate.info.sample or self._has_new_dataset)

    @cached_property
    def _reference_errors(self) -> tuple[BoolArray, BoolArray]:
        """Reference runs x items: which errored, and which could have.

        History holds no statuses, so there an error is a gap after an item's first score. A run with many
        gaps was a sample or an outage, and says nothing about the usual rate.
        """
        errors = _is_error(self.scores.baseline) & (self._is_scored | ~self.pairing.in_candidate)
        trials = errors | self._was_scored
        if self.history is None or len(self.history) < 2:
            return errors[None], trials[None]
        has_score = ~np.isnan(self.history[:-1])
        earlier_trials = np.logical_or.accumulate(has_score, axis=0)[:-1] & self._was_scored
        earlier_errors = earlier_trials & ~has_score[1:]
        is_typical = earlier_errors.sum(axis=1) <= MAX_ERROR_FRACTION * earlier_trials.sum(axis=1)
        return np.vstack([earlier_errors[is_typical], errors]), np.vstack(
            [earlier_trials[is_typical], trials]
        )

    def _has_concentrated_errors(self, in_bucket: BoolArray, bucket_count: int) -> bool:
        """Return whether a bucket has more errors than both the rest of the run and its own past explain."""
        error_count = int((self.errored & in_bucket).sum())
        item_count = int((self._expected & in_bucket).sum())
        other_errors = int(self.errored.sum()) - error_count
        other_items = int(self._expected.sum()) - item_count
        p_value = compute_excess_p_value(error_count, item_count, other_errors, other_items)
        if p_value * bucket_count > _BUCKET_ERROR_ALPHA:
            return False
        errors, trials = (mask[:, in_bucket].sum(axis=1) for mask in self._reference_errors)
        if not errors.any():
            return True
        return compute_excess_p_value(error_count, item_count, errors, trials) <= _BUCKET_HISTORY_ALPHA

    @property
    def _has_excess_repeat_errors(self) -> bool:
        before, after = self.scores.baseline, self.scores.candidate
        error_counts = _count_errors(after) * self._is_scored
        if not error_counts.any():
            return False
        repeat_count = int(after.repeat_count[self._is_scored].sum())
        new_error_count = np.maximum(error_counts - _count_errors(before), 0).sum()
        if self.has_excess_errors or new_error_count > MAX_ERROR_FRACTION * repeat_count:
            return True
        baseline_errors = _count_errors(before)[self._is_scored].sum()
        baseline_repeats = before.repeat_count[self._is_scored].sum()
        p_value = compute_excess_p_value(
            int(error_counts.sum()), repeat_count, baseline_errors, baseline_repeats
        )
        return p_value <= _ERROR_ALPHA

    @property
    def _ordinary_baseline_errors(self) -> BoolArray:
        """The baseline's errors, if they were few and those items now score as well as expected."""
        recovered = self.newly_scored & _is_error(self.scores.baseline)
        if not (recovered.any() and self._was_scored.any()):
            return np.zeros_like(recovered)
        if recovered.sum() > MAX_ERROR_FRACTION * (recovered.sum() + self._was_scored.sum()):
            return np.zeros_like(recovered)
        baseline = self.metric.sign * self.scores.baseline.value[self._was_scored]
        threshold = baseline.mean() - np.finfo(np.float32).eps * abs(baseline.mean())
        # Each item's chance of a score below the mean: its own history, with the suite's rate as the prior.
        low_counts = np.full(recovered.sum(), (baseline < threshold).mean())
        run_counts = np.ones(recovered.sum())
        if self.history is not None:
            past = self.metric.sign * self.history[:, recovered]
            low_counts += (past < threshold).sum(axis=0)
            run_counts += (~np.isnan(past)).sum(axis=0)
        low_count = int((self.metric.sign * self.scores.candidate.value[recovered] < threshold).sum())
        p_value = compute_binomial_tail(
            low_count, int(recovered.sum()), float((low_counts / run_counts).mean())
        )
        return recovered & (p_value > _ERROR_ALPHA)

    def _select_sample_gaps(self, not_run: BoolArray) -> BoolArray:
        """Return baseline items to stand for the part of the suite that the sample's weights do not cover.

        Which rows were dropped is unknown, so these are the best items of the least covered buckets.
        """
        pairing, gaps = self.pairing, np.zeros_like(not_run)
        sample_weights = pairing.candidate.items.weight
        if sample_weights is None or not len(sample_weights) or not not_run.any():
            return gaps
        baseline_weights = pairing.baseline.items.weight
        suite_size = len(pairing.baseline.items) if baseline_weights is None else baseline_weights.sum()
        gap_count = round(float((suite_size - sample_weights.sum()) / sample_weights.mean()))
        codes = np.maximum(encode_buckets(pairing.bucket)[0], 0)
        coverage = np.bincount(codes[pairing.in_candidate], sample_weights, codes.max() + 1)
        coverage = coverage / np.bincount(codes).clip(1)
        indices = np.flatnonzero(not_run)
        order = np.lexsort(
            [coverage[codes[indices]], -self.metric.sign * self.scores.baseline.value[indices]]
        )
        gaps[indices[order[: max(gap_count, 0)]]] = True
        return gaps

    def _select_dataset_shortfall(self, not_run: BoolArray) -> BoolArray:
        """Return as many old items as a new dataset is smaller, if that is by more than errors explain."""
        old_size, new_size = len(self.pairing.baseline.items), len(self.pairing.candidate.items)
        shortfall = np.zeros_like(not_run)
        if old_size - new_size > MAX_ERROR_FRACTION * old_size:
            shortfall[np.flatnonzero(not_run)[: old_size - new_size]] = True
        return shortfall


def _is_error(scores: Scores) -> BoolArray:
    """Return which items ran and have no score. A grader that times out often leaves only a blank."""
    return np.asarray((scores.status == Status.ERROR.value) | (scores.status == Status.UNSCORED.value))


def _count_errors(scores: Scores) -> IntArray:
    return scores.repeat_count - scores.scored_count
