"""Whether a failed gate is due to the change under review, or to a loss that the mainline already has."""

from dataclasses import replace

import numpy as np

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.history import History
from evaldash.analysis.pairing import Pairing
from evaldash.gating.checks import CHECKS, CheckResult, run_checks
from evaldash.gating.verdict import MainlineLoss, Verdict
from evaldash.model.arrays import FloatArray
from evaldash.model.metric import TOLERANCE, Status
from evaldash.model.snapshot import Snapshot


def attribute_failure(verdict: Verdict, history: History | None) -> Verdict:
    """Return `verdict` with the loss that the mainline's latest run shares with the candidate, if any.

    The cause becomes `mainline` if that run fails every check that the candidate fails, and the candidate
    passes the checks with that run as its baseline; or if the baseline itself fails the same floors.
    The outcome does not change.
    """
    comparison, recent = verdict.evaluated_comparison, verdict.evaluated_comparison.recent
    if verdict.verdict != "fail" or not comparison.comparable:
        return verdict
    if _is_failed_by_baseline(verdict):
        return replace(verdict, cause="mainline")
    if history is None or recent is None:
        return verdict
    runs = [history.runs[history.row_by_run_id[run_id]] for run_id in recent.run_ids]
    runs = [run for run in runs if run.sort_key > comparison.baseline.sort_key]
    if not runs:
        return verdict
    mainline_scores = recent.align_scores(comparison.pairing.ids)[-len(runs) :]
    mainline = _build_snapshot(comparison, mainline_scores[-1])
    mainline_failures = _list_failures(
        verdict, replace(comparison, pairing=Pairing(comparison.pairing.baseline, mainline))
    )
    inherited = [check for check in verdict.failed_checks if _is_among(check, mainline_failures)]

    baseline_scores = comparison.scores.baseline.value
    tolerance = max(TOLERANCE, float(np.finfo(np.float32).eps)) * np.abs(baseline_scores)
    mainline_losses = comparison.metric.sign * (baseline_scores - mainline_scores)
    candidate_losses = comparison.metric.sign * (baseline_scores - comparison.scores.candidate.value)
    shared = comparison.scores.is_paired & (candidate_losses > tolerance) & (mainline_losses[-1] > tolerance)
    if verdict.confirmation and set(verdict.confirmation.confirmed_items) <= set(
        comparison.pairing.get_item_ids(shared)
    ):
        inherited += [check for check in verdict.failed_checks if check.name == "confirmed_items"]
    if not (inherited and shared.any()):
        return verdict

    against_mainline = replace(
        comparison, pairing=Pairing(mainline, comparison.pairing.candidate), reference=recent
    )
    adds_loss = any(
        CHECKS[check.name].requires_baseline for check in _list_failures(verdict, against_mainline)
    )
    is_inherited = len(inherited) == len(verdict.failed_checks) and not adds_loss
    # A flaky item that happens to fail in both runs is not evidence of a loss on the mainline.
    indices = np.flatnonzero(shared)
    steady_indices = indices[np.asarray(comparison.changes.to_columns(indices)["past"]) != "flaky"]
    if not (len(steady_indices) or is_inherited):
        return verdict
    indices = steady_indices if len(steady_indices) else indices
    streak_start = _find_streak_start(mainline_losses[:, indices])
    loss = MainlineLoss(
        item_count=len(indices),
        first_run=runs[streak_start],
        may_be_older=streak_start == 0 and len(runs) == len(recent.run_ids) and len(history.runs) > len(runs),
    )
    return replace(verdict, mainline_loss=loss, cause="mainline" if is_inherited else verdict.cause)


def _is_failed_by_baseline(verdict: Verdict) -> bool:
    """Return whether only floors failed, and the baseline is outside each of them as well."""
    if any(CHECKS[check.name].is_acceptable for check in verdict.failed_checks):
        return False
    baseline = verdict.evaluated_comparison.pairing.baseline
    failures = _list_failures(
        verdict, replace(verdict.evaluated_comparison, pairing=Pairing(baseline, baseline))
    )
    return all(_is_among(check, failures) for check in verdict.failed_checks)


def _build_snapshot(comparison: Comparison, values: FloatArray) -> Snapshot:
    """Return a run with the scores `values`, and the baseline's where it has none or only totals."""
    pairing, baseline = comparison.pairing, comparison.scores.baseline
    keeps_baseline = np.isnan(values) | (values == baseline.value.astype(values.dtype))
    values = np.where(keeps_baseline, baseline.value, values)
    scores = replace(
        baseline, value=values, status=np.where(np.isnan(values), baseline.status, Status.OK.value)
    )
    snapshot = pairing.build_candidate({comparison.metric.name: scores}, pairing.in_candidate)
    return replace(snapshot, holdout=pairing.baseline.holdout)


def _list_failures(verdict: Verdict, comparison: Comparison) -> list[CheckResult]:
    checks = run_checks(comparison, verdict.thresholds[:1], verdict.policy, verdict.baseline)
    return [check for check in checks if not check.passed and CHECKS[check.name].is_per_metric]


def _is_among(check: CheckResult, failures: list[CheckResult]) -> bool:
    """Return whether one of `failures` is the same check, failed overall or in all the same buckets."""
    return any(
        other.key == check.key and (other.whole_suite or set(check.buckets) <= set(other.buckets))
        for other in failures
    )


def _find_streak_start(losses: FloatArray) -> int:
    """Return the first row of `losses` (runs x items) from which the mean exceeds half the last row's."""
    scored_counts = (~np.isnan(losses)).sum(axis=1)
    means = np.nansum(losses, axis=1) / np.maximum(scored_counts, 1)
    healthy_rows = np.flatnonzero((scored_counts > 0) & (means <= means[-1] / 2))
    first_row = int(healthy_rows[-1]) + 1 if len(healthy_rows) else 0
    return first_row + int(np.argmax(scored_counts[first_row:] > 0))
