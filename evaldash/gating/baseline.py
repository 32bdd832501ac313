"""A baseline: a run's scores, the reference runs behind them, and the chain of sign-offs."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from evaldash.analysis.reference import ReferenceWindow
from evaldash.errors import InputError
from evaldash.model.arrays import BoolArray, StringArray, find_indices
from evaldash.model.redaction import redact_text
from evaldash.model.run_info import DEFAULT_NAME
from evaldash.model.snapshot import Snapshot


@dataclass(frozen=True)
class SignOff:
    """One approval. The field names are the keys in baseline files, in the store's records and in JSON."""

    run_id: str
    content_hash: str  # binds the approval to the run's content
    system: str
    by: str
    at: str
    reason: str
    metric: str
    score: float | None
    replaces: str | None = None  # the run id of the previous baseline
    delta: float | None = None  # against the previous baseline; None if there is no comparable one
    refusal: str | None = None  # why the two could not be compared
    accepted: Mapping[str, str] = field(default_factory=dict)  # each accepted finding, with its message
    review: Mapping[str, Any] | None = None  # {seed, agreed, disagreed}: ids, as marked against the grader
    delta_ci: Sequence[float] | None = None  # the 95% interval of `delta`; format 1 has none

    def __post_init__(self) -> None:
        # In format 1, a refusal could quote a grader or a hash that held a credential.
        if self.refusal:
            object.__setattr__(self, "refusal", redact_text(self.refusal))


@dataclass(frozen=True, eq=False)
class Baseline:
    """What a candidate is evaluated against."""

    snapshot: Snapshot
    signoffs: Sequence[SignOff] = ()  # oldest first; empty where a plain run stands in
    references: Mapping[str, ReferenceWindow] = field(default_factory=dict)  # by metric
    holdout_hashes: frozenset[str] = frozenset()  # `hash_item_id` of each holdout item
    by: str = "bucket"  # the column that its buckets came from
    path: Path | None = None

    @property
    def approval(self) -> SignOff | None:
        return self.signoffs[-1] if self.signoffs else None

    def check_suite(self, suite: str) -> None:
        """Raise `InputError` if the baseline belongs to a suite other than `suite`."""
        baseline_suite = self.snapshot.info.suite
        if suite != baseline_suite and DEFAULT_NAME not in (suite, baseline_suite):
            raise InputError(
                f"The baseline {self.path or self.snapshot.info.run_id} is of suite {baseline_suite!r}, "
                f"and the run is of {suite!r}. If they are the same suite, pass --suite."
            )

    def compute_holdout_mask(self, ids: StringArray) -> BoolArray:
        """Return which of `ids` are in this baseline's holdout."""
        mask = np.zeros(len(ids), bool)
        if self.holdout_hashes:
            unlisted = np.flatnonzero(find_indices(ids, self.snapshot.items.ids) < 0)
            mask[unlisted] = [
                hash_item_id(item_id) in self.holdout_hashes for item_id in ids.take(unlisted).to_pylist()
            ]
        return mask

    def drop_references_containing(self, run_id: str | None) -> Baseline:
        """Return a copy without the reference windows whose `run_ids` include `run_id`.

        Scores from before an accepted regression would make `significant_drop` report it again.
        """
        references = {
            name: window for name, window in self.references.items() if run_id not in window.run_ids
        }
        return replace(self, references=references)

    def aggregate_holdout(self, ids: StringArray) -> Baseline:
        """Return a copy with the items in `ids` moved into the holdout."""
        if not len(ids):
            return self
        return replace(
            self, snapshot=self.snapshot.aggregate_holdout(find_indices(self.snapshot.items.ids, ids) >= 0)
        )


def hash_item_id(item_id: str) -> str:
    """Return the hash by which a baseline file lists a holdout item without naming it."""
    return hashlib.sha256(item_id.encode()).hexdigest()[:12]


def compute_total_change(signoffs: Sequence[SignOff]) -> float | None:
    """Return the change since the first of `signoffs`, leaving out steps that could not be compared."""
    steps = _list_measured_steps(signoffs)
    return sum(step.delta or 0.0 for step in steps) if steps else None


def compute_total_change_interval(signoffs: Sequence[SignOff]) -> tuple[float, float] | None:
    """Return a 95% interval for the total change, or None if a step has no interval.

    The steps' margins are added in quadrature. Consecutive steps share a run, whose noise cancels in the sum,
    so the interval is conservative.
    """
    steps = _list_measured_steps(signoffs)
    bounded_steps = [(step.delta or 0.0, step.delta_ci) for step in steps if step.delta_ci]
    if not steps or len(bounded_steps) < len(steps):
        return None
    total = sum(delta for delta, _ in bounded_steps)
    lower_margin = math.hypot(*(delta - interval[0] for delta, interval in bounded_steps))
    upper_margin = math.hypot(*(interval[1] - delta for delta, interval in bounded_steps))
    return total - lower_margin, total + upper_margin


def _list_measured_steps(signoffs: Sequence[SignOff]) -> list[SignOff]:
    return [step for step in signoffs if step.delta is not None and step.metric == signoffs[-1].metric]
