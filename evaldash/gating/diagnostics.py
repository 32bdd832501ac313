"""Diagnostics beside a verdict: doubtful inputs, limits inside the noise, and a stale baseline."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.comparison_history import attach_recent_history
from evaldash.analysis.history import History, encode_buckets
from evaldash.errors import format_name_list
from evaldash.gating.attribution import attribute_failure
from evaldash.gating.checks import get_bound_name
from evaldash.gating.policy import DEFAULT_MIN_DROP, MetricThresholds
from evaldash.gating.policy_schema import ChangeTolerance
from evaldash.gating.verdict import Verdict
from evaldash.model import formatting
from evaldash.model.arrays import FloatArray, group_indices_by_code
from evaldash.model.metric import Metric
from evaldash.stats.history import MIN_REFERENCE_RUNS
from evaldash.stats.noise import NoiseEstimate, estimate_noise

# A baseline is stale when this many recent mainline runs differ from it by this multiple of `min_drop`.
_STALE_RUN_COUNT = 5
_STALE_MIN_DROP_MULTIPLE = 2
_MIN_PAIRED_FRACTION = 0.5  # of the baseline's items; fewer do not represent the suite's noise
_FLOAT32_TOLERANCE = 1e-6  # history is stored as float32


def attach_diagnostics(
    verdict: Verdict, history: History | None = None, import_notes: Sequence[str] = ()
) -> Verdict:
    """Return `verdict` with its diagnostics. The outcome does not change.

    Args:
        verdict: The result of the evaluation.
        history: The recent mainline of the candidate's system, which adds each flipped item's past.
        import_notes: What the readers reported about the files of the runs.
    """
    comparison = attach_recent_history(verdict.evaluated_comparison, history)
    verdict = replace(verdict, evaluated_comparison=comparison)
    notes = [*comparison.warnings, *_describe_baseline(verdict)] if verdict.baseline else []
    for thresholds in verdict.thresholds:
        notes += _describe_limits_inside_noise(comparison.select_metric(thresholds.metric.name), thresholds)
    if verdict.baseline and comparison.comparable:
        gains = _compute_recent_gains(comparison, history)
        notes += _describe_staleness(
            comparison, verdict.thresholds[0], gains, has_passed=verdict.verdict == "pass"
        )
    verdict = replace(verdict, notes=[*import_notes, *notes], warnings=_describe_doubtful_candidate(verdict))
    return attribute_failure(verdict, history)


def estimate_metric_noise(values: FloatArray, metric: Metric) -> NoiseEstimate | None:
    """Return the noise of `values` (runs x items), oriented so that a higher level is better."""
    return estimate_noise(metric.sign * values, bounds=metric.oriented_bounds)


def _describe_doubtful_candidate(verdict: Verdict) -> list[str]:
    """Return a warning if the candidate is probably not the result of the change under review."""
    candidate, baseline = verdict.candidate, verdict.evaluated_comparison.baseline
    if verdict.baseline is None or verdict.policy.lane == "release":
        return []
    if candidate.content_hash == baseline.content_hash:
        return [
            "The candidate is identical to the baseline's own run. Check that the results were regenerated."
        ]
    if candidate.timestamp.date() < baseline.timestamp.date():
        return [
            f"The candidate ({formatting.format_date(candidate.timestamp)}) is older than the baseline "
            f"({formatting.format_date(baseline.timestamp)}). Check that the results were regenerated."
        ]
    return []


def _describe_baseline(verdict: Verdict) -> list[str]:
    comparison, notes = verdict.evaluated_comparison, []
    is_signed = bool(verdict.baseline and verdict.baseline.approval)
    if not is_signed:
        notes.append(
            "The baseline is a plain run that nobody signed off. `evaldash baseline` writes one to commit."
        )
    if comparison.comparable and verdict.thresholds[0].min_drop and not comparison.overall.history:
        signed_count = len(comparison.reference.run_ids) if comparison.reference else 1
        stored_count = len(comparison.recent.run_ids) if comparison.recent else 0
        note = f"significant_drop uses the two-run test ({comparison.overall.method}). "
        if is_signed and signed_count < MIN_REFERENCE_RUNS <= stored_count:
            note += (
                f"The baseline was signed off with {formatting.format_count(signed_count, 'reference run')}, "
                f"and the store now has {stored_count}. Sign off again to enable the history test: "
                '`evaldash baseline latest --by NAME --reason "Add history"`.'
            )
        else:
            note += f"The history test needs a baseline with {MIN_REFERENCE_RUNS} comparable mainline runs."
        notes.append(note)
    if all(comparison.label_changes.get("seed", [None])):
        notes.append("The runs have different seeds. They are still comparable.")
    return notes


def _describe_limits_inside_noise(comparison: Comparison, thresholds: MetricThresholds) -> list[str]:
    metric, scores = comparison.metric, comparison.scores
    codes, names = encode_buckets(comparison.pairing.bucket)
    values = scores.candidate.value[None]
    if comparison.comparable:
        baseline_item_count = np.count_nonzero(~np.isnan(scores.baseline.value))
        if np.count_nonzero(scores.is_paired) < _MIN_PAIRED_FRACTION * baseline_item_count:
            return []
        history = comparison.accounting.history
        values = (scores.baseline.value[None] if history is None else history).compress(
            scores.is_paired, axis=1
        )
        codes = codes[scores.is_paired]
    noise = estimate_metric_noise(values, metric)
    if noise is None:
        return []

    notes = []
    basis = f"measured on {noise.run_count} runs" if noise.is_measured else "estimated from one run"
    if comparison.comparable and thresholds.allowance:
        allowance = thresholds.allowance.to_absolute(noise.mean_score)
        if allowance < noise.floor:
            notes.append(
                f"The allowance of {formatting.format_magnitude(metric, allowance)} "
                f"on {metric.name} is inside the "
                f"noise floor of {formatting.format_magnitude(metric, noise.floor)} ({basis}), "
                "so an unchanged system can fail it."
            )
    scopes = ["the whole suite"] if _is_inside_noise(thresholds.bound, values, metric) else []
    for name, indices in zip(names, group_indices_by_code(codes, len(names)), strict=True):
        if _is_inside_noise(thresholds.get_bucket_bound(name), values.take(indices, axis=1), metric):
            scopes.append(formatting.truncate_middle(name))
    if scopes:
        notes.append(
            f"The {get_bound_name(metric)} on {metric.name} is inside the "
            f"noise ({basis}) for {format_name_list(scopes)}, "
            "so chance alone can cross it. `evaldash init` sets limits outside the noise."
        )
    return notes


def _is_inside_noise(bound: float | None, values: FloatArray, metric: Metric) -> bool:
    """Return whether unchanged runs like `values` can land on either side of `bound`."""
    if bound is None or (noise := estimate_metric_noise(values, metric)) is None:
        return False
    return abs(noise.mean_score - metric.sign * bound) < noise.mean_score - noise.compute_lower_quantile()


def _describe_staleness(
    comparison: Comparison, thresholds: MetricThresholds, gains: FloatArray, *, has_passed: bool
) -> list[str]:
    metric = comparison.metric
    min_drop = thresholds.min_drop or ChangeTolerance(DEFAULT_MIN_DROP, relative=not metric.is_rate)
    min_gap = _STALE_MIN_DROP_MULTIPLE * min_drop.to_absolute(
        float(np.nanmean(comparison.scores.baseline.value))
    )
    if len(gains) > 1:
        gap = float(np.median(gains))
        if abs(gap) >= max(min_gap * (1 - _FLOAT32_TOLERANCE), float(gains.std())):
            prefix = (
                f"The baseline is stale: recent mainline runs are {formatting.format_magnitude(metric, gap)}"
            )
            if gap > 0:
                return [f"{prefix} better, and that gain is unguarded until you sign off a new baseline."]
            return [f"{prefix} worse, so that much of any loss was there before this change."]
    if has_passed and comparison.overall.change == "better" and -comparison.overall.loss >= min_gap:
        gain = formatting.format_magnitude(metric, comparison.overall.delta)
        return [f"This run is {gain} better than the baseline. Sign it off to guard that gain."]
    return []


def _compute_recent_gains(comparison: Comparison, history: History | None) -> FloatArray:
    """Return the mean gain over the baseline of each recent mainline run that is later than it."""
    if comparison.recent is None or history is None:
        return np.empty(0)
    recent = comparison.recent.drop_runs_before(-_STALE_RUN_COUNT)
    runs = [history.runs[history.row_by_run_id[run_id]] for run_id in recent.run_ids]
    is_later = np.array([run.sort_key > comparison.baseline.sort_key for run in runs], bool)
    values = recent.align_scores(comparison.pairing.ids)[is_later]
    item_gains = comparison.metric.sign * (values - comparison.scores.baseline.value)
    return np.array([np.nanmean(run) for run in item_gains if not np.isnan(run).all()])
