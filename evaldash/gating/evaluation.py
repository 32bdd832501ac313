"""Evaluating a candidate. The verdict is a pure function of the candidate, the baseline and the policy."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evaldash.analysis.accounting import MAX_ERROR_FRACTION
from evaldash.analysis.comparison import Comparison, resolve_shared_metric
from evaldash.analysis.history import encode_buckets
from evaldash.analysis.imputation import (
    count_errors_as_failures,
    count_history_errors_as_failures,
    find_worst_score,
    impute_baseline_scores,
    impute_worst_scores,
    pair_unguarded_items,
)
from evaldash.analysis.pairing import Pairing
from evaldash.analysis.scales import UNIT_SCALE, find_range, find_scale_mismatch, format_scale, get_scale
from evaldash.analysis.weighting import apply_sampling_weights
from evaldash.errors import InputError, NotFoundError, suggest_name
from evaldash.gating.baseline import Baseline
from evaldash.gating.checks import CHECKS, CheckResult, run_checks
from evaldash.gating.confirmation import Confirmation
from evaldash.gating.policy import MetricThresholds, Policy
from evaldash.gating.policy_schema import format_toml_key
from evaldash.gating.reruns import complete_candidate, confirm_drops, merge_rerun, validate_rerun
from evaldash.gating.verdict import Cause, Verdict
from evaldash.model import formatting
from evaldash.model.items import NO_BUCKET
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo
from evaldash.model.settings import SuiteSettings
from evaldash.model.snapshot import HoldoutSummary, Snapshot

MIN_SAMPLE_SIZE = 30  # a smaller sample, unless it is half of the suite, cannot show even a large loss


class _IncompleteReason(NamedTuple):
    """A reason for the verdict `incomplete`."""

    cause: Cause
    reason: str


def evaluate_run(
    run: Run,
    baseline: Baseline | None,
    policy: Policy,
    reruns: Sequence[Run] = (),
    *,
    lost_baseline_reason: str | None = None,
    confirmation: Confirmation | None = None,
) -> Verdict:
    """Evaluate `run` as the policy reads it. An item that any input marks as holdout is holdout in all.

    Args:
        run: The candidate.
        baseline: The baseline, or None if there is none.
        policy: The policy of the candidate's suite and lane.
        reruns: Fresh results, which fill the candidate's missing results and can confirm a drop.
        lost_baseline_reason: With no `baseline`, the evidence that one was signed off.
        confirmation: The outcome of rerunning the surprising failures.
    """
    settings = policy.settings
    holdout_ids = pa.concat_arrays([source.holdout_ids for source in (run, *reruns)])

    def build_snapshot(source: Run) -> Snapshot:
        configured = replace(source, info=settings.apply_to_run(source.info))
        snapshot = configured.to_snapshot(settings.by, settings.cluster, holdout_ids=holdout_ids)
        return (
            snapshot.aggregate_holdout(baseline.compute_holdout_mask(snapshot.items.ids))
            if baseline
            else snapshot
        )

    if baseline:
        reference = replace(baseline.snapshot, info=settings.apply_to_run(baseline.snapshot.info))
        baseline = replace(
            baseline, snapshot=reference if baseline.by == settings.by else reference.drop_buckets()
        )
        baseline = baseline.aggregate_holdout(holdout_ids)
    rerun_snapshots = [build_snapshot(rerun) for rerun in reruns]
    return evaluate_snapshot(
        build_snapshot(run),
        baseline,
        policy,
        rerun_snapshots,
        lost_baseline_reason=lost_baseline_reason,
        confirmation=confirmation,
    )


def evaluate_snapshot(
    candidate: Snapshot,
    baseline: Baseline | None,
    policy: Policy,
    reruns: Sequence[Snapshot] = (),
    *,
    lost_baseline_reason: str | None = None,
    confirmation: Confirmation | None = None,
) -> Verdict:
    """Evaluate the snapshot `candidate`. The other arguments are those of `evaluate_run`."""
    for rerun in reruns:
        validate_rerun(candidate, rerun)
    comparison, thresholds = _build_comparison(
        complete_candidate(candidate, reruns, baseline), baseline, policy
    )
    checks = run_checks(comparison, thresholds, policy, baseline, confirmation)
    incomplete_reasons = _find_insufficient_data(comparison, thresholds)
    if confirmation and confirmation.failure:
        incomplete_reasons.insert(0, _IncompleteReason("errors", confirmation.failure))
    elif any(check.name == "confirmed_items" and check.undecided for check in checks):
        incomplete_reasons.append(
            _IncompleteReason("errors", "the reruns stopped before they settled every surprising failure")
        )
    rerun_ids: list[str] = []
    if policy.confirm:
        rerun_comparison = None
        if reruns:
            fresh = reduce(merge_rerun, reruns)
            fresh = replace(fresh, info=replace(fresh.info, sample=True))
            rerun_comparison = replace(comparison, pairing=Pairing(comparison.pairing.baseline, fresh))
        checks, rerun_ids = confirm_drops(checks, comparison, rerun_comparison, thresholds, policy)
        if rerun_ids:
            incomplete_reasons.append(
                _IncompleteReason("change", "a significant drop awaits confirmation on a rerun")
            )
    checks, unpaired_reasons = _account_for_unpaired_items(checks, comparison, thresholds, policy)
    incomplete_reasons += unpaired_reasons
    for limits in thresholds:
        rerun_ids += comparison.pairing.get_item_ids(
            comparison.select_metric(limits.metric.name).accounting.rerun
        )

    verdict = Verdict(
        verdict="pass",
        checks=checks,
        policy=policy,
        thresholds=thresholds,
        baseline=baseline,
        evaluated_comparison=comparison,
        rerun_ids=sorted(set(rerun_ids)),
        rerun_runs=[rerun.info for rerun in reruns],
        confirmation=confirmation,
    )
    if verdict.failed_checks:
        only_lacks_signoff = all(check.name == "signoff" for check in verdict.failed_checks)
        return replace(verdict, verdict="fail", cause="baseline" if only_lacks_signoff else "change")
    if incomplete_reasons:
        return replace(
            verdict,
            verdict="incomplete",
            cause=incomplete_reasons[0].cause,
            reason=incomplete_reasons[0].reason,
        )
    reason = _find_incomparability(comparison, thresholds) if baseline else lost_baseline_reason
    if baseline and reason is None:
        return verdict
    is_required = reason is not None if policy.require_comparison is None else policy.require_comparison
    cause: Cause | None = "baseline" if is_required else None
    return replace(verdict, verdict="floors_only", cause=cause, reason=reason or "there is no baseline")


def _build_comparison(
    candidate: Snapshot, baseline: Baseline | None, policy: Policy
) -> tuple[Comparison, list[MetricThresholds]]:
    """Return the comparison on the primary metric, and the limits of each gated metric."""
    settings = policy.settings
    reference = (
        baseline.snapshot
        if baseline
        else Snapshot(candidate.info, candidate.items.take(np.empty(0, int)), {})
    )
    metric_names = _list_gated_metrics(reference.info, candidate.info, policy)
    reference = _select_scales(reference, metric_names, settings)
    if not policy.skip_name_validation:
        _validate_scales(reference, candidate, metric_names, settings)
    candidate = replace(candidate, scales={**reference.scales, **settings.scales})
    histories = dict(baseline.references) if baseline else {}
    if settings.errors == "fail":
        histories = {
            name: count_history_errors_as_failures(history, reference, name)
            for name, history in histories.items()
        }
        reference, candidate = count_errors_as_failures(reference), count_errors_as_failures(candidate)
    if baseline:
        candidate = apply_sampling_weights(candidate, reference)
    thresholds = [
        policy.get_thresholds(
            resolve_shared_metric(reference.info, candidate.info, name), primary=name == metric_names[0]
        )
        for name in metric_names
    ]
    comparison = Comparison(
        Pairing(reference, candidate),
        thresholds[0].metric,
        policy.test_config,
        reference=histories.get(metric_names[0]),
        gated_metrics={
            limits.metric.name: histories.get(limits.metric.name)
            for limits in thresholds[1:]
            if limits.min_drop
        },
    )
    if not policy.skip_name_validation:
        _validate_metric_names(reference.info, candidate.info, policy)
        _validate_bucket_names(comparison, thresholds)
    return comparison, thresholds


def _list_gated_metrics(baseline: RunInfo, candidate: RunInfo, policy: Policy) -> list[str]:
    """Return the primary metric and the other gated ones.

    The baseline's primary stays the primary, so that a crashed grader cannot hand over to another metric.
    """
    is_renamed = baseline.primary not in candidate.metrics and candidate.primary not in baseline.metrics
    primary = policy.settings.primary or (candidate.primary if is_renamed else baseline.primary)
    names = dict.fromkeys([primary, *policy.gated_metrics])
    return [name for name in names if name in baseline.metrics or name in candidate.metrics] or [
        candidate.primary
    ]


def _select_scales(baseline: Snapshot, metric_names: Sequence[str], settings: SuiteSettings) -> Snapshot:
    """Return `baseline` with a scale for each gated metric, and for no other."""
    unscaled = replace(baseline, scales={})
    scales = {}
    for name in metric_names:
        if name in baseline.scores:
            scales[name] = get_scale(baseline, name)
            is_count = name in settings.not_rates and name not in settings.scales
            if is_count and scales[name] == UNIT_SCALE:
                scales[name] = get_scale(unscaled, name)
    return replace(baseline, scales=scales)


def _validate_scales(
    baseline: Snapshot, candidate: Snapshot, metric_names: Sequence[str], settings: SuiteSettings
) -> None:
    """Raise `InputError` for scores outside the declared scale, or by default the baseline's."""
    for name in metric_names:
        if name not in candidate.scores:
            continue
        if name in settings.scales:
            minimum, maximum = settings.scales[name]
            values = candidate.list_all_values(name)
            if (values < minimum).any() or (values > maximum).any():
                observed = format_scale(find_range(values))
                raise InputError(
                    f"The policy declares {name} on {format_scale((minimum, maximum))}, "
                    f"but run {candidate.info.run_id!r} has scores on {observed}."
                )
        elif mismatch := find_scale_mismatch(baseline, candidate, name):
            raise InputError(
                f"The scales differ: {mismatch}. Correct the results. If the new scale is intended, "
                f"declare `scale = [LOWEST, HIGHEST]` under [metrics.{format_toml_key(name)}] in the policy, "
                "update the limits, and sign off a new baseline."
            )


def _validate_metric_names(baseline: RunInfo, candidate: RunInfo, policy: Policy) -> None:
    if candidate.score is None:
        return
    for name in filter(None, [policy.settings.primary, *policy.keys.get("metrics", {})]):
        if name not in baseline.metrics and name not in candidate.metrics:
            raise NotFoundError(
                f"The policy names a metric {name!r}, which run {candidate.run_id!r} lacks. "
                f"{suggest_name(name, candidate.metrics)}"
            )


def _validate_bucket_names(comparison: Comparison, thresholds: Sequence[MetricThresholds]) -> None:
    """Raise `NotFoundError` for a misspelt or vanished bucket, which would silently lose its limit."""
    names = [name for limits in thresholds for name in (*limits.bucket_bounds, *limits.bucket_allowances)]
    if not names or not comparison.candidate.finished or comparison.candidate.sample:
        return
    known_names = encode_buckets(comparison.pairing.bucket)[1]
    for name in names:
        if name not in known_names and name != NO_BUCKET:
            raise NotFoundError(
                f"The policy names a bucket {name!r}, which has no items. {suggest_name(name, known_names)}"
            )


def _find_insufficient_data(
    comparison: Comparison, thresholds: Sequence[MetricThresholds]
) -> list[_IncompleteReason]:
    """Return the reasons for `incomplete` that hold whatever the checks say."""
    reasons = [_find_too_few_results(comparison.select_metric(limits.metric.name)) for limits in thresholds]
    if not comparison.candidate.finished:
        reasons.insert(0, "the run is unfinished: its harness stopped early, or a shard is missing")
    return [_IncompleteReason("errors", reason) for reason in reasons if reason]


def _find_too_few_results(comparison: Comparison) -> str | None:
    name, candidate = comparison.metric.name, comparison.pairing.candidate
    baseline_count = int((~np.isnan(comparison.scores.baseline.value)).sum())
    scored_count = int((~np.isnan(comparison.scores.candidate.value)).sum())
    if not (scored_count or candidate.holdout.get(name, HoldoutSummary()).n):
        return f"no item has a {name}"
    if 2 * scored_count < baseline_count:
        if candidate.info.sample and scored_count < MIN_SAMPLE_SIZE:
            return (
                f"a sample of {formatting.format_count(scored_count, 'scored item')} "
                "is too small to stand for "
                f"{baseline_count:,}; it takes at least {MIN_SAMPLE_SIZE}"
            )
        if not candidate.info.sample:
            items = formatting.format_count(scored_count, "item has", "items have")
            return f"only {items} a {name}, against {baseline_count:,} in the baseline"
    error_count = int(comparison.accounting.errored.sum())
    item_count = error_count + scored_count
    if error_count > MAX_ERROR_FRACTION * item_count and find_worst_score(candidate, name) is None:
        return f"{error_count:,} of {item_count:,} items have no {name}, and it could be any size"
    return None


def _account_for_unpaired_items(
    checks: list[CheckResult], comparison: Comparison, thresholds: Sequence[MetricThresholds], policy: Policy
) -> tuple[list[CheckResult], list[_IncompleteReason]]:
    """Return `checks`, undecided where unpaired items could change them, and the reasons why."""
    metric_names = [limits.metric.name for limits in thresholds]
    accountings = [comparison.select_metric(name).accounting for name in metric_names]
    has_missing_results = any(accounting.missing_count for accounting in accountings)

    def evaluate_scenario(scenario: Comparison | None) -> dict[str, CheckResult]:
        results = run_checks(scenario, thresholds, policy) if scenario else []
        return {check.key: check for check in results if CHECKS[check.name].is_per_metric}

    if any(not check.passed for check in checks):
        unchanged_case = evaluate_scenario(impute_baseline_scores(comparison, metric_names))
        checks = [
            _reassess_failure(check, unchanged_case.get(check.key), has_missing_results) for check in checks
        ]

    incomplete_reasons = []
    worst_case = impute_worst_scores(comparison, metric_names)
    checks, is_decisive = _mark_undecided(
        checks, evaluate_scenario(worst_case), "the missing results at their worst"
    )
    if is_decisive:
        incomplete_reasons.append(_describe_missing_results(comparison, metric_names))
    if comparison.comparable:
        hidden_loss_case = evaluate_scenario(pair_unguarded_items(worst_case or comparison, metric_names))
        checks, is_decisive = _mark_undecided(
            checks, hidden_loss_case, "the unpaired items at their largest loss"
        )
        if is_decisive:
            incomplete_reasons.append(_describe_unguarded_items(comparison, metric_names))
    if not incomplete_reasons and has_missing_results and any(check.undecided for check in checks):
        incomplete_reasons.append(_describe_missing_results(comparison, metric_names))
    return checks, incomplete_reasons


def _reassess_failure(
    check: CheckResult, if_unchanged: CheckResult | None, has_missing_results: bool
) -> CheckResult:
    """Return `check` without its failure if that follows only from which items have no result."""
    if check.passed or if_unchanged is None or not if_unchanged.passed:
        return check
    if has_missing_results:
        message = f"{check.message} It would hold if the items with no result were unchanged."
        return replace(check, passed=True, undecided=True, message=message)
    if CHECKS[check.name].requires_baseline:  # a paired figure is not biased by which items errored
        return check
    return replace(
        if_unchanged, message=f"{if_unchanged.message} Errored items count at their baseline score."
    )


def _mark_undecided(
    checks: Sequence[CheckResult], scenario_checks: dict[str, CheckResult], assumption: str
) -> tuple[list[CheckResult], bool]:
    """Return `checks`, undecided where they fail under `assumption`, and whether any newly does."""
    results = []
    settled_keys = {check.key for check in checks if not check.passed}
    for check in checks:
        scenario_check = scenario_checks.get(check.key)
        if check.passed and not check.undecided and scenario_check and not scenario_check.passed:
            message = f"{check.message} But with {assumption}: {scenario_check.message}"
            check = replace(check, undecided=True, message=message)
        results.append(check)
    is_decisive = any(not check.passed and key not in settled_keys for key, check in scenario_checks.items())
    return results, is_decisive


def _describe_missing_results(comparison: Comparison, metric_names: Sequence[str]) -> _IncompleteReason:
    accountings = [comparison.select_metric(name).accounting for name in metric_names]
    accounting = max(accountings, key=lambda entry: entry.missing_count)
    absent_count = int(accounting.absent.sum())
    if accounting.ids_look_renamed:
        added_count = int(comparison.pairing.added.sum())
        reason = f"the item ids look renamed ({absent_count:,} are gone and {added_count:,} are new)"
        return _IncompleteReason("baseline", reason)
    weights = comparison.pairing.candidate.items.weight
    if weights is not None and (accounting.absent & ~comparison.pairing.in_candidate).any():
        suite_size = len(comparison.pairing.baseline.items)
        return _IncompleteReason(
            "errors", f"the sample's weights cover only {weights.sum():,.0f} of {suite_size:,} items"
        )
    error_count = int(accounting.excess_errors.sum())
    if error_count == accounting.missing_count:
        problem = (
            f"{formatting.format_count(error_count, 'item')} errored or got no score, more than usual and"
        )
    else:
        problem = f"{formatting.format_count(accounting.missing_count, 'item lacks', 'items lack')} a result,"
    return _IncompleteReason("errors", f"{problem} enough to change the verdict")


def _describe_unguarded_items(comparison: Comparison, metric_names: Sequence[str]) -> _IncompleteReason:
    pairing = comparison.pairing
    unguarded = np.any([comparison.select_metric(name).accounting.unguarded for name in metric_names], axis=0)
    groups = {
        "added": unguarded & pairing.added,
        "edited": unguarded & pairing.edited,
        "unscored in the baseline": unguarded & ~pairing.added & ~pairing.edited,
    }
    counts = ", ".join(f"{mask.sum():,} {label}" for label, mask in groups.items() if mask.any())
    subject = formatting.format_count(int(unguarded.sum()), "unpaired item")
    return _IncompleteReason("baseline", f"{subject} ({counts}) could hide a loss that fails a check")


def _find_incomparability(comparison: Comparison, thresholds: Sequence[MetricThresholds]) -> str | None:
    required = [
        comparison.select_metric(limits.metric.name) for limits in thresholds if limits.requires_baseline
    ]
    return next(
        (entry.incomparability_reason for entry in [comparison, *required] if entry.incomparability_reason),
        None,
    )
