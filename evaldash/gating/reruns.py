"""Fresh results for a candidate: filling its missing results, and confirming a significant drop."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import reduce

import numpy as np

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.pairing import Pairing
from evaldash.errors import InputError
from evaldash.gating.baseline import Baseline
from evaldash.gating.checks import CheckResult, run_checks
from evaldash.gating.policy import MetricThresholds, Policy
from evaldash.model.arrays import find_indices
from evaldash.model.items import NO_BUCKET
from evaldash.model.run_info import find_label_changes
from evaldash.model.scores import Scores
from evaldash.model.snapshot import HoldoutSummary, Snapshot


def validate_rerun(candidate: Snapshot, rerun: Snapshot) -> None:
    """Raise `InputError` unless `rerun` has the suite, commit, model and provenance of `candidate`."""
    before, after = candidate.info, rerun.info
    changed_labels = find_label_changes(before.labels, after.labels, declared_by_both=True)
    differences = {name: values for name, values in changed_labels.items() if name in ("commit", "model")}
    differences |= find_label_changes({"suite": before.suite}, {"suite": after.suite})
    clauses = [f"its {name} is {new!r}, not {old!r}" for name, (old, new) in differences.items()]
    if reason := "; ".join(clauses) or Pairing(candidate, rerun).find_incomparability_reason(before.primary):
        raise InputError(f"The rerun {after.run_id!r} does not belong to the candidate: {reason}.")


def merge_rerun(candidate: Snapshot, rerun: Snapshot) -> Snapshot:
    """Return `candidate` with the result of `rerun` for each item that it scored in too few repeats."""
    pairing = Pairing(rerun, candidate)
    scores = {}
    for name in candidate.scores:
        paired = pairing.pair_scores(name)
        fresh, original = paired.baseline, paired.candidate
        is_replaced = (fresh.scored_count > original.scored_count) & (
            original.scored_count < np.maximum(original.repeat_count, 1)
        )
        columns = {
            column.name: np.where(is_replaced, getattr(fresh, column.name), getattr(original, column.name))
            for column in fields(Scores)
        }
        scores[name] = Scores(**columns)
    holdout = {
        name: max(
            candidate.holdout.get(name, HoldoutSummary()),
            rerun.holdout.get(name, HoldoutSummary()),
            key=lambda totals: totals.n,
        )
        for name in {**candidate.holdout, **rerun.holdout}
    }
    holdout_values = {
        name: np.concatenate([candidate.get_holdout_values(name), rerun.get_holdout_values(name)])
        for name in holdout
    }
    merged = pairing.build_candidate(scores, np.ones(len(pairing.ids), bool))
    return replace(merged, holdout=holdout, holdout_values=holdout_values)


def complete_candidate(
    candidate: Snapshot, reruns: Sequence[Snapshot], baseline: Baseline | None
) -> Snapshot:
    """Return `candidate` with `reruns` merged in. It is finished if they supply all the items it lacked."""
    merged = reduce(merge_rerun, reruns, candidate)
    if baseline is None or len(merged.items) == len(candidate.items):
        return merged
    if (find_indices(baseline.snapshot.items.ids, merged.items.ids) < 0).any():
        return merged
    return replace(merged, info=replace(merged.info, finished=True))


def confirm_drops(
    checks: Sequence[CheckResult],
    comparison: Comparison,
    rerun_comparison: Comparison | None,
    thresholds: Sequence[MetricThresholds],
    policy: Policy,
) -> tuple[list[CheckResult], list[str]]:
    """Return `checks` without the drops that the rerun does not repeat, and the ids still to rerun.

    Whole buckets are rerun, since items selected because they flipped would regress to the mean.
    """
    rerun_checks = run_checks(rerun_comparison, thresholds, policy) if rerun_comparison else []
    results, pending_ids = [], set[str]()
    for check in checks:
        if check.name != "significant_drop" or check.passed:
            results.append(check)
        elif ids := _list_unconfirmed_ids(check, comparison, rerun_comparison):
            pending_ids |= ids
            results.append(
                replace(check, passed=True, undecided=True, message=f"{check.message} Not yet confirmed.")
            )
        else:
            results.append(_apply_rerun_result(check, rerun_checks))
    return results, sorted(pending_ids)


def _list_unconfirmed_ids(
    check: CheckResult, comparison: Comparison, rerun_comparison: Comparison | None
) -> set[str]:
    metric_name = check.metric or comparison.metric.name
    suspect = comparison.select_metric(metric_name).scores.is_paired
    if not check.whole_suite:
        suspect = suspect & np.isin(comparison.pairing.bucket.fill_null(NO_BUCKET).tolist(), check.buckets)
    ids = set(comparison.pairing.get_item_ids(suspect))
    if rerun_comparison:
        ids -= set(
            rerun_comparison.pairing.get_item_ids(
                rerun_comparison.select_metric(metric_name).scores.is_paired
            )
        )
    return ids


def _apply_rerun_result(check: CheckResult, rerun_checks: Sequence[CheckResult]) -> CheckResult:
    for repeated in rerun_checks:
        overlaps = (repeated.whole_suite and check.whole_suite) or set(repeated.buckets) & set(check.buckets)
        if repeated.key == check.key and overlaps:
            return replace(check, message=f"{check.message} The rerun confirms it: {repeated.message}")
    message = f"{check.message} The rerun did not confirm it."
    return CheckResult(name=check.name, metric=check.metric, passed=True, message=message)
