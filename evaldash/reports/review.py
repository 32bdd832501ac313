"""The sentences of the Compare, Overview and Sign-off pages."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evaldash.analysis.alarms import Alarm
from evaldash.analysis.comparison import Comparison
from evaldash.analysis.flips import FlipCause
from evaldash.errors import format_name_list
from evaldash.gating.baseline import SignOff
from evaldash.gating.checks import CHECKS, CheckResult
from evaldash.gating.overview import Finding, SystemStatus
from evaldash.gating.policy import Policy
from evaldash.gating.review import Review
from evaldash.gating.signoff import Proposal
from evaldash.gating.verdict import Verdict
from evaldash.model import formatting
from evaldash.model.metric import Metric
from evaldash.reports.comparison_text import format_headline
from evaldash.reports.signoff import describe_total_change
from evaldash.reports.verdict import VERDICT_LABELS, describe_failures, summarize_verdict

NO_VERDICT_LABEL = "NO VERDICT"
DEFAULT_POLICY_NOTE = (
    "There is no policy file, so the default limits apply. `evaldash init` fits limits to a suite."
)

_MAX_NAMED_FAILURES = 3
_MAX_RUN_ID_LENGTH = 40
_MAX_BUCKET_LENGTH = 30
_FLIP_CAUSE_PHRASES = {
    FlipCause.LIKELY: "likely caused by this change",
    FlipCause.POSSIBLE: "caused by this change or by chance",
    FlipCause.FLAKY: "flaky on the mainline",
    FlipCause.ALREADY_FAILING: "already failing on the mainline",
    FlipCause.UNKNOWN: "with too little history",
}
_FINDING_PHRASES = {
    Finding.FAILED_CHECK: "a failed check",
    Finding.INCOMPLETE: "an incomplete run",
    Finding.NEEDS_BASELINE: "no usable baseline",
    Finding.NO_VERDICT: "no verdict",
    Finding.OPEN_ALARM: "an open drift alarm",
    Finding.UNREADABLE_RUN: "an unreadable run",
}
_BASELINE_NOUNS = {
    "committed": "baseline",
    "signed": "earlier baseline",
    "previous": "previous run",
    "chosen": "run",
}


def format_outcome_label(review: Review) -> str:
    """Return the verdict as a label, such as `PASS`."""
    return VERDICT_LABELS[review.verdict.verdict] if review.verdict else NO_VERDICT_LABEL


def summarize_review(review: Review) -> str:
    """Return the gate's own summary of the verdict. Without a verdict, return that of the comparison."""
    if review.verdict:
        return _capitalize(summarize_verdict(review.verdict))
    if review.comparison and not review.is_self_comparison:
        return format_headline(review.comparison)
    return "This run could not be evaluated."


def format_reason_label(review: Review) -> str:
    """Return the reason for the verdict, short enough for a table cell."""
    verdict = review.verdict
    if verdict is None:
        return (review.no_verdict_reason or "").replace("`", "")
    if verdict.verdict == "pass":
        if review.is_self_comparison:
            return "this run is the baseline"
        disabled_count = len(verdict.disabled_checks)
        passed = f"{formatting.format_count(len(verdict.checks), 'check')} passed"
        return f"{passed}, {disabled_count} disabled" if disabled_count else passed
    clauses = []
    if failures := describe_failures(verdict):
        other_count = len(failures) - 1
        clauses.append(f"{failures[0]} (+{other_count} more)" if other_count else failures[0])
    if reason := verdict.reason or (review.comparison and review.comparison.incomparability_reason):
        clauses.append(reason)
    if review.is_accepted:
        clauses.append("accepted in a sign-off")
    return "; ".join(clauses)


def describe_verdict_origin(review: Review) -> str:
    """Return whether the gate recorded the verdict or it was computed now, and from which inputs."""
    verdict = review.verdict
    if verdict is None:
        return review.no_verdict_reason or ""
    policy = describe_policy(verdict.policy)
    if review.recorded_at:
        time = formatting.format_date_time(review.recorded_at)
        sentences = [f"Recorded by the gate at {time} UTC, with {policy}."]
    else:
        sentences = [f"Computed now with {policy}; this is not a recorded gate verdict."]
    sentences.append(_describe_baseline(review))
    if verdict.rerun_runs:
        rerun_ids = format_name_list(formatting.truncate_middle(run.run_id) for run in verdict.rerun_runs)
        sentences.append(f"Results from reruns are included: {rerun_ids}.")
    if verdict.policy.settings.errors == "fail":
        sentences.append("Errors count as failures.")
    return " ".join(sentences)


def describe_policy(policy: Policy) -> str:
    """Return the policy's file name, with the lane unless it is the default one."""
    name = policy.path.name if policy.path else "the default policy"
    return name if policy.lane == "pr" else f"{name} ({policy.lane} lane)"


def describe_candidate_signoff(review: Review) -> str | None:
    """Return a sentence on the sign-off of the candidate itself, if it has one."""
    if review.candidate_signoff is None:
        return None
    sentence = f"This run was {_describe_signoff(review.candidate_signoff)}"
    return f"{sentence}, which accepted this result." if review.is_accepted else f"{sentence}."


def describe_disabled_checks(verdict: Verdict) -> str | None:
    """Return a sentence that names the checks that the policy turns off, if there are any."""
    metric = verdict.evaluated_comparison.metric
    titles = [CHECKS[name].get_title(metric) for name in verdict.disabled_checks]
    return f"Disabled by the policy: {', '.join(titles)}." if titles else None


def describe_added_and_edited_items(comparison: Comparison) -> str | None:
    """Return the results of the items that are new or edited, which the paired figures leave out."""
    metric = comparison.metric
    sentences = []
    for label, mask in ("Added", comparison.pairing.added), ("Edited", comparison.pairing.edited):
        scores = comparison.scores.candidate.value[mask]
        scores = scores[~np.isnan(scores)]
        if not len(scores):
            continue
        if metric.pass_threshold is None:
            mean = formatting.format_score(metric, float(scores.mean()))
            result = f"{len(scores):,}, with a mean {metric.name} of {mean}"
        else:
            passed, _ = metric.classify_scores(scores)
            result = f"{passed.sum():,} of {len(scores):,} passed"
        sentences.append(f"{label} items: {result}.")
    return " ".join(sentences) or None


def describe_next_step(review: Review) -> str:
    """Return what to do about a run that was not compared with another."""
    comparison = review.comparison
    if review.candidate.score is None:
        return "No item was scored. Fix the cause of the errors, then run the evaluation again."
    alternative = "" if review.is_signoff_blocked else ", or sign off this run as the baseline"
    if comparison is None:
        return f"A comparison needs two runs. Select or import another{alternative}."
    if review.is_self_comparison:
        return "The candidate is the baseline itself. Select another candidate or baseline."
    if comparison.pairing.find_incomparability_reason(comparison.metric.name):
        return (
            "The runs were measured differently, so their scores cannot be compared. Select a baseline "
            f"that was measured like this run{alternative}."
        )
    return "No item was scored in both runs. Select another baseline."


def describe_flip_attribution(comparison: Comparison, broken_rows: Sequence[Mapping[str, Any]]) -> str | None:
    """Return how many of `broken_rows` have each cause, or None if none of the items has a history."""
    counts = Counter(comparison.get_flip_cause(row) for row in broken_rows)
    if counts[FlipCause.UNKNOWN] == len(broken_rows):
        return None
    clauses = [
        f"{counts[cause]:,} {phrase}" for cause, phrase in _FLIP_CAUSE_PHRASES.items() if counts[cause]
    ]
    return f"Broken items: {', '.join(clauses)}."


def format_baseline_label(review: Review) -> str:
    """Return the baseline's role and run id, such as `previous run nightly-7`."""
    if review.comparison is None:
        return "no baseline"
    run_id = formatting.truncate_middle(review.comparison.baseline.run_id, _MAX_RUN_ID_LENGTH)
    return f"{_BASELINE_NOUNS[review.baseline_source]} {run_id}"


def format_check_title(verdict: Verdict, check: CheckResult) -> str:
    """Return the title of `check`, with its metric unless that is the primary one."""
    comparison = verdict.evaluated_comparison
    metric = comparison.select_metric(check.metric or comparison.metric.name).metric
    title = CHECKS[check.name].get_title(metric)
    return f"{title} ({check.metric})" if check.metric else title


def format_finding_title(key: str, metric: Metric) -> str:
    """Return the title of an accepted finding. `key` is as in `--accept`, and `metric` the primary metric."""
    name, _, metric_name = key.partition(":")
    if name not in CHECKS:
        return {"incomplete": "Missing or unpaired results", "partial": "Partial coverage"}.get(name, name)
    title = CHECKS[name].get_title(metric)
    return f"{title} ({metric_name})" if metric_name else title


def summarize_proposal(proposal: Proposal) -> str:
    """Return what signing off the proposal's run would mean."""
    verdict = proposal.verdict
    if proposal.is_current:
        return f"This run is the baseline, {_describe_signoff(proposal.earlier_signoffs[-1])}."
    if any(not CHECKS[check.name].is_acceptable for check in verdict.failed_checks):
        return "A failed floor cannot be accepted. Fix the loss, or change the floor in the policy."
    if proposal.blockers:
        return f"{' '.join(proposal.blockers)} Run the evaluation again, or select another run."
    if verdict.failed_checks:
        return f"Signing off accepts {format_name_list(describe_failures(verdict), _MAX_NAMED_FAILURES)}."
    if list(proposal.to_accept) == ["partial"]:
        return "Signing off accepts a baseline that covers only part of the suite."
    if proposal.to_accept:
        return f"Signing off accepts that {describe_incompleteness(verdict)}."
    if verdict.comparison is None:
        floors = "Every floor passed." if verdict.checks else "The policy sets no floor."
        return f"This run would be the first baseline. {floors}"
    if reason := verdict.comparison.incomparability_reason:
        return f"This run would replace a baseline that it cannot be compared with: {reason}."
    total_change = describe_total_change(verdict.comparison.metric, proposal.signoffs)
    if total_change is None:
        return "No check failed."
    return f"No check failed. With this run, there is {total_change} since the first baseline."


def describe_incompleteness(verdict: Verdict) -> str:
    """Return a clause on the missing or unpaired results that a sign-off has to accept."""
    return (
        verdict.reason if verdict.verdict == "incomplete" and verdict.reason else "some results are missing"
    )


def list_candidate_warnings(proposal: Proposal) -> list[str]:
    """Return the reasons, other than failed checks, why the proposal's run may be a poor baseline."""
    run = proposal.run.info
    verdict = proposal.verdict
    warnings = list(verdict.evaluated_comparison.warnings)
    if not verdict.policy.settings.is_mainline(run):
        warnings.append("This run is not on the mainline.")
    if run.excluded:
        warnings.append("This run is excluded from history.")
    if verdict.comparison and run.sort_key < verdict.comparison.baseline.sort_key:
        warnings.append("This run is older than the baseline that it would replace.")
    return warnings


def summarize_system_statuses(statuses: Sequence[SystemStatus]) -> str:
    """Return the Overview's headline, which counts the `statuses` that have a finding."""
    has_several_systems = len({status.suite for status in statuses}) < len(statuses)
    noun = "system" if has_several_systems else "suite"
    if len(statuses) == 1:
        return _summarize_single_status(statuses[0])
    active_statuses = [status for status in statuses if not status.is_inactive]
    if not active_statuses:
        return f"None of these {len(statuses):,} {noun}s is still run."
    if len(active_statuses) < len(statuses):
        noun = f"active {noun}"
    attention_count = sum(bool(status.findings) for status in active_statuses)
    if not attention_count:
        return f"No {noun} needs attention."
    verb = "needs" if attention_count == 1 else "need"
    return f"{attention_count:,} of {formatting.format_count(len(active_statuses), noun)} {verb} attention."


def describe_status_counts(statuses: Sequence[SystemStatus]) -> str:
    """Return how many of several `statuses` have each finding, and how many are inactive."""
    if len(statuses) < 2:
        return ""
    active_statuses = [status for status in statuses if not status.is_inactive]
    counts = Counter(finding for status in active_statuses for finding in status.findings)
    clauses = [
        f"{formatting.format_count(counts[finding], 'has', 'have')} {phrase}"
        for finding, phrase in _FINDING_PHRASES.items()
        if counts[finding]
    ]
    if accepted_count := sum(status.review.is_accepted for status in active_statuses):
        clauses.append(
            f"{formatting.format_count(accepted_count, 'has', 'have')} a finding that was signed off"
        )
    inactive_count = len(statuses) - len(active_statuses)
    if inactive_count and active_statuses:
        clauses.append(f"{formatting.format_count(inactive_count, 'other is', 'others are')} no longer run")
    return f"{'; '.join(clauses)}." if clauses else ""


def format_alarm_label(metric: Metric, alarm: Alarm) -> str:
    """Return the scope, size and onset of `alarm`, and its state unless it is open."""
    label = (
        "Whole suite"
        if alarm.bucket is None
        else formatting.truncate_middle(alarm.bucket, _MAX_BUCKET_LENGTH)
    )
    if alarm.delta is not None:
        label += f" {formatting.describe_change(metric, alarm.delta)}"
    label += f", starting {formatting.format_date(alarm.onset.timestamp)}"
    return label if alarm.is_open else f"{label} ({alarm.state.replace('_', ' ')})"


def _summarize_single_status(status: SystemStatus) -> str:
    findings = " and ".join(_FINDING_PHRASES[finding] for finding in status.findings)
    if status.is_inactive:
        ending = f" It ended with {findings}." if findings else ""
        return f"This system is no longer run.{ending}"
    if findings:
        return f"This system needs attention: it has {findings}."
    if status.review.is_accepted:
        return "Nothing needs attention: the latest run was signed off."
    return "Nothing needs attention."


def _describe_baseline(review: Review) -> str:
    approval = review.baseline_approval
    if review.comparison is None:
        return "There is no baseline, so only the floors apply."
    if review.baseline_source == "committed" and approval:
        return f"The baseline is the committed one, {_describe_signoff(approval)}."
    if approval:
        return f"The baseline was {_describe_signoff(approval)}, and is not the committed one."
    if review.baseline_source == "previous":
        return "The baseline is the previous mainline run."
    return "The baseline is a selected run, not a baseline file."


def _describe_signoff(signoff: SignOff) -> str:
    return f"signed off by {formatting.truncate_middle(signoff.by)} on {signoff.at[:10]}"


def _capitalize(text: str) -> str:
    """Return `text` with an upper-case first letter. Unlike `str.capitalize`, it keeps the other letters."""
    return text[:1].upper() + text[1:]
