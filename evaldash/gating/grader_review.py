"""Evidence on the grader for a sign-off: its agreement with the previous grader, and with a person."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from evaldash.analysis.attempts import read_attempts
from evaldash.gating.signoff import Proposal, has_grader_changed
from evaldash.model.arrays import find_indices
from evaldash.model.metric import Metric
from evaldash.model.run import Run
from evaldash.stats.agreement import compute_cohen_kappa
from evaldash.stats.intervals import Interval, compute_wilson_interval


@dataclass(frozen=True, kw_only=True)
class GraderAgreement:
    """The agreement of two graders, over the outputs that two runs have in common.

    Attributes:
        n: The number of distinct outputs that both runs gave for the same item.
        stricter_count: How many of them the old grader passed and the new one fails.
        more_lenient_count: How many of them the old grader failed and the new one passes.
        kappa: Cohen's kappa, or None if it is undefined.
    """

    n: int = 0
    stricter_count: int = 0
    more_lenient_count: int = 0
    kappa: float | None = None

    @property
    def agreement_count(self) -> int:
        return self.n - self.stricter_count - self.more_lenient_count

    @property
    def rate(self) -> float | None:
        return self.agreement_count / self.n if self.n else None

    @property
    def ci(self) -> Interval | None:
        return compute_wilson_interval(self.agreement_count, self.n) if self.n else None


def compute_grader_agreement(proposal: Proposal) -> GraderAgreement | None:
    """Return the agreement of the baseline's grader with the proposal's, or None if they are the same."""
    if not has_grader_changed(proposal.verdict):
        return None
    comparison = proposal.verdict.evaluated_comparison
    metric = comparison.metric
    if proposal.baseline_run is None or metric.pass_threshold is None:
        return GraderAgreement()
    item_ids = comparison.pairing.get_item_ids(comparison.scores.is_paired)
    old_scores = _read_scores_by_output(proposal.baseline_run, metric.name, item_ids)
    new_scores = _read_scores_by_output(proposal.run, metric.name, item_ids)
    shared_keys = [key for key in old_scores if key in new_scores]
    old_passed, _ = metric.classify_scores(np.array([old_scores[key] for key in shared_keys], float))
    new_passed, _ = metric.classify_scores(np.array([new_scores[key] for key in shared_keys], float))
    return GraderAgreement(
        n=len(shared_keys),
        stricter_count=int((old_passed & ~new_passed).sum()),
        more_lenient_count=int((new_passed & ~old_passed).sum()),
        kappa=compute_cohen_kappa(old_passed, new_passed),
    )


def compare_with_grader(run: Run, metric: Metric, human_scores: Mapping[str, float]) -> dict[str, bool]:
    """Return, for each item of `human_scores`, whether the person agrees with the grader of `run`.

    They agree if both scores pass or both fail. If `metric` has no pass threshold, the scores must be equal.
    """
    if not human_scores or metric.name not in run.scores:
        return {}
    indices = find_indices(pa.array(list(human_scores), pa.string()), run.items.ids)
    grader_values = run.scores[metric.name].value[indices]
    human_values = np.array(list(human_scores.values()), float)
    if metric.pass_threshold is None:
        agrees = np.isclose(grader_values, human_values)
    else:
        agrees = metric.classify_scores(grader_values)[0] == metric.classify_scores(human_values)[0]
    return dict(zip(human_scores, agrees.tolist(), strict=True))


def build_review_record(agreement_by_item: Mapping[str, bool], seed: int = 0) -> dict[str, Any] | None:
    """Return the value of `SignOff.review`, or None if no item was reviewed.

    Args:
        agreement_by_item: For each reviewed item's id, whether the person agrees with the grader.
        seed: The seed with which the items were sampled.
    """
    if not agreement_by_item:
        return None
    return {
        "seed": seed,
        "agreed": sorted(item_id for item_id, agrees in agreement_by_item.items() if agrees),
        "disagreed": sorted(item_id for item_id, agrees in agreement_by_item.items() if not agrees),
    }


def _read_scores_by_output(
    run: Run, metric_name: str, item_ids: Sequence[str]
) -> dict[tuple[str, str], float]:
    """Return the score of each scored output of `item_ids`, keyed by item id and output."""
    return {
        (item_id, attempt.output): attempt.score
        for item_id, attempts in read_attempts(run, metric_name, item_ids).items()
        for attempt in attempts
        if attempt.output and attempt.score is not None
    }
