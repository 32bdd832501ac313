"""Rerunning the items in doubt: first those with no result, then failures that are surprising."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.pairing import Pairing
from evaldash.errors import EvaldashError
from evaldash.gating.confirmation import Confirmation
from evaldash.gating.reruns import validate_rerun
from evaldash.gating.verdict import Verdict
from evaldash.model.run import Run
from evaldash.stats.confirmation import count_confirming_failures

type RunItems = Callable[[list[str]], Run]  # evaluates the items with these ids again
type Evaluate = Callable[[Sequence[Run], Confirmation | None], Verdict]  # the gate, given reruns

MIN_DEFAULT_BUDGET = 50  # results; the default budget is this or half the suite, whichever is larger
_MAX_RETRY_ROUNDS = 3
_MAX_CONFIRMATION_ROUNDS = 8
_MIN_PASS_RATE = 0.8  # an item that passed less often than this is flaky, and its failure is no surprise
_CONFIRMATION_ALPHA = 0.01  # shared by all the items that are rerun


@dataclass(kw_only=True)
class _RerunSession:
    """The calls to the runner for one candidate."""

    run_items: RunItems
    verdict: Verdict
    budget: int
    result_count: int = 0
    failure: str | None = None
    is_budget_exhausted: bool = False
    retries: list[Run] = field(default_factory=list)

    def request_results(self, ids: Sequence[str]) -> Run | None:
        """Return fresh results for as many of `ids` as the budget allows. None if there are none."""
        self.is_budget_exhausted |= self.result_count + len(ids) > self.budget
        ids = ids[: self.budget - self.result_count]
        if self.failure or not ids:
            return None
        self.result_count += len(ids)
        try:
            run = self.run_items(list(ids))
            run = replace(run, info=self.verdict.policy.settings.apply_to_run(run.info))
            validate_rerun(self.verdict.evaluated_comparison.pairing.candidate, run.to_snapshot())
        except EvaldashError as error:
            self.failure = str(error).rstrip(".")
            return None
        return run


def settle_with_reruns(
    evaluate: Evaluate, reruns: Sequence[Run], run_items: RunItems, budget: int | None = None
) -> Verdict:
    """Return the verdict after rerunning the items in doubt.

    Args:
        evaluate: Evaluates the candidate with a list of reruns, and the confirmation so far.
        reruns: Fresh results that the caller already has.
        run_items: The team's runner. It raises `EvaldashError` if it fails.
        budget: The largest number of results to request.
    """
    verdict = evaluate(reruns, None)
    if budget is None:
        suite_size = max(verdict.candidate.n_items, verdict.evaluated_comparison.baseline.n_items)
        budget = max(MIN_DEFAULT_BUDGET, suite_size // 2)
    session = _RerunSession(run_items=run_items, verdict=verdict, budget=budget, retries=list(reruns))
    # Only the baseline's items can be requested, and an unfinished run may also lack new ones.
    for _ in range(_MAX_RETRY_ROUNDS if verdict.candidate.finished else 0):
        pending_ids = session.verdict.rerun_ids
        if (retry := session.request_results(pending_ids)) is None:
            break
        session.retries.append(retry)
        session.verdict = evaluate(session.retries, None)
        if session.verdict.rerun_ids == pending_ids:
            break
    confirmation = _confirm_failures(session)
    return evaluate(session.retries, confirmation)


def _confirm_failures(session: _RerunSession) -> Confirmation:
    """Rerun each surprising failure until it passes once, or has failed too often for chance."""
    remaining_failures = _select_suspects(session.verdict.evaluated_comparison)
    confirmed: list[str] = []
    cleared: list[str] = []
    for _ in range(_MAX_CONFIRMATION_ROUNDS):
        rerun = session.request_results(list(remaining_failures))
        if rerun is None:
            break
        passed_ids, failed_ids = _classify_results(session.verdict.evaluated_comparison, rerun)
        if not (passed_ids | failed_ids) & remaining_failures.keys():
            session.failure = "the rerun scored none of the requested items"
        for item_id in list(remaining_failures):
            remaining_failures[item_id] -= item_id in failed_ids
            if item_id in passed_ids or not remaining_failures[item_id]:
                (cleared if item_id in passed_ids else confirmed).append(item_id)
                del remaining_failures[item_id]
    return Confirmation(
        confirmed_items=sorted(confirmed),
        cleared_items=sorted(cleared),
        unresolved_items=sorted(remaining_failures),
        result_count=session.result_count,
        failure=session.failure,
        is_budget_exhausted=session.is_budget_exhausted,
    )


def _select_suspects(comparison: Comparison) -> dict[str, int]:
    """Return the number of fresh failures that would confirm each surprising failure, fewest first."""
    history = comparison.accounting.history
    if history is None or not comparison.comparable:
        return {}
    passed, failed = comparison.metric.classify_scores(history)
    pass_counts, failure_counts = passed.sum(axis=0), failed.sum(axis=0)
    is_suspect = (
        comparison.metric.classify_scores(comparison.scores.candidate.value)[1] & ~comparison.pairing.edited
    )
    is_suspect &= (pass_counts > 0) & (pass_counts >= _MIN_PASS_RATE * (pass_counts + failure_counts))
    is_suspect &= ~failed[-2:].all(axis=0)  # already failing when the baseline was signed off
    indices = np.flatnonzero(is_suspect)
    required_counts = count_confirming_failures(
        pass_counts[indices],
        failure_counts[indices],
        alpha=_CONFIRMATION_ALPHA / max(len(indices), 1),
        max_count=_MAX_CONFIRMATION_ROUNDS,
    )
    order = np.argsort(required_counts, kind="stable")
    order = order[required_counts[order] > 0]
    return dict(
        zip(comparison.pairing.get_item_ids(indices[order]), required_counts[order].tolist(), strict=True)
    )


def _classify_results(comparison: Comparison, rerun: Run) -> tuple[set[str], set[str]]:
    """Return the ids that pass in `rerun`, and those that fail."""
    pairing = Pairing(comparison.pairing.candidate, rerun.to_snapshot())
    scores = pairing.pair_scores(comparison.metric.name).candidate.value
    passed, failed = comparison.metric.classify_scores(scores)
    return set(pairing.get_item_ids(passed)), set(pairing.get_item_ids(failed))
