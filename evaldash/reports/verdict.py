"""A verdict as a report, a pull-request comment or an issue body."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlencode

from evaldash.errors import format_name_list
from evaldash.gating.checks import CHECKS, CheckResult
from evaldash.gating.checks.base import describe_failure_scope
from evaldash.gating.signoff import list_blockers
from evaldash.gating.verdict import MainlineLoss, Verdict
from evaldash.model import formatting
from evaldash.model.run_info import DEFAULT_NAME
from evaldash.reports import comparison_text as words
from evaldash.reports.blocks import Block, Bullets, Code, Heading, Link, Paragraph
from evaldash.reports.comparison import DEFAULT_MAX_ROWS, build_detail_blocks
lazy from evaldash.reports.explanation import build_likely_causes

VERDICT_LABELS = {"pass": "PASS", "fail": "FAIL", "floors_only": "FLOORS ONLY", "incomplete": "INCOMPLETE"}
_CHECK_STATE_LABELS = {"passed": "ok", "failed": "FAILED", "undecided": "UNDECIDED"}
_MAX_NAMED_FAILURES = 3
_MIN_NOTES = 5


def format_verdict_headline(verdict: Verdict) -> str:
    """Return the verdict's label and its summary."""
    return f"{VERDICT_LABELS[verdict.verdict]}: {summarize_verdict(verdict)}"


def summarize_verdict(verdict: Verdict) -> str:
    """Return why the verdict is what it is. The first sentence of a red gate names its cause."""
    match verdict.verdict:
        case "pass":
            return _summarize_pass(verdict)
        case "fail":
            return _summarize_failure(verdict)
        case "incomplete" if verdict.cause == "baseline":
            return f"the baseline needs a new sign-off, because {verdict.reason}."
        case "incomplete" if verdict.cause == "errors":
            return f"results are missing, so the change cannot be evaluated: {verdict.reason}."
        case "incomplete":
            return f"this change may be worse: {verdict.reason}."
    floors = "The floors held." if verdict.checks else "The policy sets no floor."
    if verdict.needs_attention:
        return f"the baseline needs a sign-off, as this run could not be compared: {verdict.reason}. {floors}"
    return f"this run was not compared: {verdict.reason}. {floors}"


def describe_failures(verdict: Verdict) -> list[str]:
    """Return a noun phrase for each failed check: losses against the baseline, then floors."""
    failed = sorted(verdict.failed_checks, key=lambda check: not CHECKS[check.name].is_acceptable)
    return [
        CHECKS[check.name].describe_failure(
            check,
            verdict.evaluated_comparison.select_metric(
                check.metric or verdict.evaluated_comparison.metric.name
            ).metric,
        )
        for check in failed
    ]


def format_check_name(check: CheckResult) -> str:
    return f"{check.name} ({check.metric})" if check.metric else check.name


def build_verdict_report(verdict: Verdict, max_rows: int = DEFAULT_MAX_ROWS) -> list[Block]:
    """Return the report of `verdict`, in which no table has more than `max_rows` rows."""
    checks = sorted(verdict.checks, key=lambda check: (check.passed, not check.undecided))
    lines = [
        f"{format_check_name(check)} {_CHECK_STATE_LABELS[check.state]}: {check.message}" for check in checks
    ]
    lines += [f"{name} is disabled by the policy." for name in verdict.disabled_checks]
    warnings = [f"Warning: {warning}" for warning in verdict.warnings]
    blocks: list[Block] = [Heading(format_verdict_headline(verdict), 1), Bullets([*warnings, *lines])]
    if url := build_dashboard_url(verdict):
        blocks.append(Link("Open this comparison in the dashboard", url))
    blocks += _describe_confirmation(verdict, max_rows)
    blocks += _describe_next_steps(verdict, max_rows)
    blocks += describe_likely_causes(verdict, max_rows)
    blocks += [Heading("What was evaluated"), Paragraph(_describe_inputs(verdict))]
    if verdict.comparison:
        if verdict.comparison.incomparability_reason and verdict.verdict != "floors_only":
            blocks.append(Paragraph(words.format_headline(verdict.comparison)))
        blocks += build_detail_blocks(verdict.comparison, max_rows)
    if verdict.notes:
        blocks += [Heading("Notes"), Bullets(verdict.notes[: max(max_rows, _MIN_NOTES)])]
    return blocks


def describe_likely_causes(verdict: Verdict, max_rows: int = DEFAULT_MAX_ROWS) -> list[Block]:
    """Return the section with at most `max_rows` findings of `verdict`. It is empty if none were sought."""
    if verdict.explanation is None:
        return []
    return build_likely_causes(verdict.explanation, verdict.evaluated_comparison.metric, max_rows)


def format_gate_name(verdict: Verdict) -> str:
    """Return the verdict's suite, with its system if it has a named one."""
    run, approval = verdict.candidate, verdict.baseline and verdict.baseline.approval
    system = run.system or (approval.system if approval else DEFAULT_NAME)
    return run.suite if system == DEFAULT_NAME else f"{run.suite}/{system}"


def build_dashboard_url(verdict: Verdict) -> str | None:
    """Return the URL of the comparison on the Compare page, if the policy names a dashboard."""
    if not verdict.policy.dashboard_url:
        return None
    parameters = {"suite": verdict.candidate.suite, "candidate": verdict.candidate.run_id}
    if verdict.comparison:
        parameters["baseline"] = verdict.comparison.baseline.run_id
    if verdict.policy.lane != "pr":
        parameters["lane"] = verdict.policy.lane
    if verdict.record_id:
        parameters["verdict"] = verdict.record_id
    return f"{verdict.policy.dashboard_url.rstrip('/')}/compare?{urlencode(parameters)}"


def _summarize_pass(verdict: Verdict) -> str:
    check_count, disabled = len(verdict.checks), verdict.disabled_checks
    if disabled:
        verb = "is" if len(disabled) == 1 else "are"
        checks = (
            f"{formatting.format_count(check_count, 'check')} passed; "
            f"{format_name_list(disabled)} {verb} disabled"
        )
    else:
        checks = f"all {check_count} checks passed"
    return f"{checks}. Overall, {words.describe_suite_change(verdict.evaluated_comparison)}."


def _summarize_failure(verdict: Verdict) -> str:
    comparison, mainline_loss = verdict.evaluated_comparison, verdict.mainline_loss
    if verdict.cause == "baseline":
        return "the baseline needs a sign-off of this run before it is released."
    findings = format_name_list(describe_failures(verdict), _MAX_NAMED_FAILURES)
    if not comparison.comparable:
        sentence = f"this change leaves {findings}."
        return (
            f"{sentence} Its {comparison.metric.name} could not be compared: "
            f"{comparison.incomparability_reason}."
            if verdict.baseline
            else sentence
        )
    movement = f"Overall, {words.describe_suite_change(comparison)}."
    mainline = _describe_mainline_loss(verdict, mainline_loss) if mainline_loss else None
    if verdict.cause == "mainline":
        reason = mainline or f"the baseline already has {findings}"
        return f"the cause is the mainline, not this change: {reason}. {movement}"
    losses = [check for check in verdict.failed_checks if CHECKS[check.name].requires_baseline]
    sentence = (
        f"this change regressed{_describe_scope(verdict, losses)}."
        if losses
        else f"this change leaves {findings}."
    )
    return f"{sentence} {movement} Of that loss, {mainline}." if mainline else f"{sentence} {movement}"


def _describe_scope(verdict: Verdict, checks: Sequence[CheckResult]) -> str:
    """Return where any of `checks` failed, as in ` overall and in billing`."""
    metrics = dict.fromkeys(check.metric or verdict.evaluated_comparison.metric.name for check in checks)
    union = replace(
        checks[0],
        metric=", ".join(metrics) if any(check.metric for check in checks) else None,
        buckets=tuple(dict.fromkeys(name for check in checks for name in check.buckets)),
        whole_suite=any(check.whole_suite for check in checks),
    )
    return describe_failure_scope(union)


def _describe_mainline_loss(verdict: Verdict, loss: MainlineLoss) -> str:
    if verdict.evaluated_comparison.metric.scale == "binary":
        items = formatting.format_count(loss.item_count, "item already fails", "items already fail")
    else:
        items = formatting.format_count(
            loss.item_count, "item already scores worse", "items already score worse"
        )
    since = "since at least" if loss.may_be_older else "since"
    return f"{items} on the mainline, {since} run {words.describe_run(loss.first_run)}"


def _describe_confirmation(verdict: Verdict, max_rows: int) -> list[Block]:
    confirmation = verdict.confirmation
    if confirmation is None or not (confirmation.result_count or confirmation.is_budget_exhausted):
        return []
    groups = {
        "Confirmed as broken": confirmation.confirmed_items,
        "Cleared by a passing rerun": confirmation.cleared_items,
        "Unresolved": confirmation.unresolved_items,
    }
    lines = [
        f"{label} ({len(ids):,}): {format_name_list(map(formatting.truncate_middle, ids), max(max_rows, 1))}"
        for label, ids in groups.items()
        if ids
    ]
    if confirmation.failure:
        lines.append(f"The reruns stopped early: {confirmation.failure}.")
    elif confirmation.is_budget_exhausted:
        lines.append("The reruns stopped early, at the limit that --rerun-budget sets.")
    return [
        Paragraph(
            f"The gate requested {formatting.format_count(confirmation.result_count, 'fresh result')}."
        ),
        Bullets(lines),
    ]


def _describe_next_steps(verdict: Verdict, max_rows: int) -> list[Block]:
    blocks: list[Block] = []
    accounting = verdict.evaluated_comparison.accounting
    if verdict.rerun_ids and not accounting.ids_look_renamed:
        ids = format_name_list(map(formatting.truncate_middle, verdict.rerun_ids), max(max_rows, 1))
        items = formatting.format_count(len(verdict.rerun_ids), "item")
        if verdict.needs_attention:
            blocks.append(Paragraph(f"Rerun {items} and pass the results with --rerun: {ids}"))
        else:
            blocks.append(Paragraph(f"{items} had no result, which does not affect the verdict: {ids}"))
    if verdict.needs_attention and accounting.missing_holdout_count:
        items = formatting.format_count(accounting.missing_holdout_count, "holdout item")
        blocks.append(
            Paragraph(
                f"Results are missing for {items}. Holdout ids are never listed or requested, "
                "so rerun the whole holdout and pass the results with --rerun."
            )
        )
    if verdict.rebaseline_command and (introduction := _introduce_rebaseline(verdict)):
        blocks += [Paragraph(introduction), Code(verdict.rebaseline_command)]
        if verdict.rerun_runs:
            blocks.append(Paragraph("That signs off the original results, without those of the reruns."))
    return blocks


def _introduce_rebaseline(verdict: Verdict) -> str | None:
    """Return the sentence before the re-baseline command, or None where a sign-off is not the remedy."""
    instruction = "sign off this run and commit the baseline file in the same pull request:"
    if verdict.baseline is None and not verdict.needs_attention:
        return "To compare later runs with this one, sign it off and commit the baseline file:"
    if list_blockers(verdict):
        is_comparable = verdict.baseline is None or verdict.evaluated_comparison.comparable
        return None if is_comparable else f"Once the run is within the policy's limits, {instruction}"
    if verdict.evaluated_comparison.accounting.ids_look_renamed:
        return f"Items pair by id. Restore the old ids, or if the new ones are intended, {instruction}"
    if verdict.cause == "errors":
        has_removed_items = (
            verdict.evaluated_comparison.accounting.absent & verdict.evaluated_comparison.pairing.missing
        ).any()
        return f"If the absent items were removed on purpose, {instruction}" if has_removed_items else None
    if verdict.cause == "mainline" or (verdict.cause == "change" and not verdict.failed_checks):
        return None
    return f"If this is intended, {instruction}"


def _describe_inputs(verdict: Verdict) -> str:
    run, baseline, policy = verdict.candidate, verdict.baseline, verdict.policy
    lane = "nightly lane, which never blocks" if policy.lane == "nightly" else f"{policy.lane} lane"
    sentences = [
        (
            f"Suite {formatting.truncate_middle(run.suite)}, in the "
            f"{lane}, by {policy.path or 'the default policy'}."
        )
    ]
    if policy.settings.errors == "fail":
        sentences.append("Errors count as failures.")
    sentences += [
        f"The rerun {words.describe_run(rerun)} supplied fresh results." for rerun in verdict.rerun_runs
    ]
    if baseline is None:
        sentences.append(
            f"Run {words.describe_run(run)} scored "
            f"{formatting.format_score(verdict.evaluated_comparison.metric, verdict.score)}."
        )
    elif approval := baseline.approval:
        approver, reason = (
            formatting.truncate_middle(approval.by),
            formatting.truncate_middle(approval.reason, 200),
        )
        sentences.append(f"The baseline was signed off by {approver} on {approval.at[:10]}: {reason}")
    return " ".join(sentences)
