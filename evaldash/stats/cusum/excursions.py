"""Tests whether a series returns to its previous level shortly after a change."""

from statistics import median_low

import numpy as np

from evaldash.stats.cusum.history import ScoreMatrix
from evaldash.stats.cusum.reference import Float32Array, Reference
from evaldash.stats.cusum.signals import LevelChange

_RETURN_LLR_THRESHOLD = 5.0  # log-likelihood ratio of the previous level to the new one (benchmark: shuffled)


class Excursion:
    """A recent change, with the reference from before it, which is restored if the change is transient.

    Args:
        change: The change that was just signalled.
        last_run: The last run that is tested for a return.
        reference: The moments of all items, including the runs up to the signal.
        matrix: The scores.
        variance: The variance of a run's mean at the previous level, times its item count.
    """

    def __init__(
        self,
        change: LevelChange,
        *,
        last_run: int,
        reference: Reference,
        matrix: ScoreMatrix,
        variance: float,
    ) -> None:
        self.change = change
        self.last_run = last_run
        self.items = matrix.layout.get_item_slice(change.series)
        self.return_run = 0  # the first run of the current evidence for a return

        changed_runs = {
            run: matrix.read_valid_scores(run, self.items) for run in range(change.onset, change.run + 1)
        }
        self.previous_reference = Reference(reference.moments[:, self.items].copy())
        for run, (scores, mask) in reversed(changed_runs.items()):
            self.previous_reference.remove_run(scores, mask, run)

        item_variances = self.previous_reference.variances
        if change.is_weighted_only:  # test only the low-variance items that showed the change
            self._is_tested = item_variances <= max(item_variances.mean(), item_variances.min())
            self._variance = float(item_variances[self._is_tested].mean())
        else:
            self._is_tested = np.ones(len(item_variances), bool)
            self._variance = variance

        self._run_shifts: list[float] = []  # the mean shift of each run at the new level
        self._item_shift_variance = 0.0
        self._llr = 0.0
        for run, (scores, mask) in changed_runs.items():
            self.add_run(run, scores, mask)

    @property
    def is_persisting(self) -> bool:
        """Whether the latest run gave no evidence of a return."""
        return not self._llr

    @property
    def has_returned(self) -> bool:
        return self._llr >= _RETURN_LLR_THRESHOLD

    @property
    def run_count(self) -> int:
        """The number of runs at the new level."""
        return max(len(self._run_shifts), 1)

    def add_run(self, run: int, scores: Float32Array, mask: Float32Array) -> None:
        """Update a CUSUM of the log-likelihood ratio with the `scores` of this excursion's items."""
        count, mean = self.previous_reference.moments[:2]
        item_shifts = self.change.sign * (mean - scores)[(mask > 0) & (count > 0) & self._is_tested]
        if not len(item_shifts):
            return
        shift = float(item_shifts.mean())
        if run > self.change.run and self._run_shifts:
            if not self._llr:
                self.return_run = run
            step_size = max(median_low(self._run_shifts), 0)
            if step_size:  # equal levels give no evidence, and zero variance in a deterministic suite
                variance = (self._variance + self._item_shift_variance + step_size**2 / 4) / len(item_shifts)
                self._llr = max(0.0, self._llr + step_size * (step_size / 2 - shift) / variance)
        if not self._llr:
            self._run_shifts.append(shift)
            self._item_shift_variance = float(item_shifts.var())
