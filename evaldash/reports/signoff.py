"""What a sign-off accepts, and the record of earlier ones."""

from collections.abc import Sequence

from evaldash.gating.baseline import SignOff, compute_total_change, compute_total_change_interval
from evaldash.gating.grader_review import GraderAgreement, compute_grader_agreement
from evaldash.gating.signoff import Approval, Proposal, accepts_loss
from evaldash.model import formatting
from evaldash.model.metric import TOLERANCE, Metric
from evaldash.reports import comparison_text as words
from evaldash.reports.blocks import Block, Bullets, Heading, Paragraph, Table
from evaldash.stats.history import MIN_REFERENCE_RUNS
lazy from evaldash.api.pull import PullReport

_PULL_OUTCOMES = {"written": "now holds", "unchanged": "already holds", "ahead": "is newer than the store's"}
_HISTORY_RESTARTS = (
    "Reference runs from before the accepted loss would report it again, so the baseline's history restarts. "
    f"Sign off again after {MIN_REFERENCE_RUNS} mainline runs to restore the history test."
)


def describe_total_change(metric: Metric, signoffs: Sequence[SignOff]) -> str | None:
    """Return the change summed over `signoffs` as a noun phrase, with its interval."""
    total = compute_total_change(signoffs)
    if total is None:
        return None
    interval = compute_total_change_interval(signoffs)
    suffix = f" (95% interval {formatting.format_delta_interval(metric, interval)})" if interval else ""
    if abs(total) <= TOLERANCE:
        return f"no net change{suffix}"
    if interval and interval[0] <= 0 <= interval[1]:
        return f"a total change of {formatting.format_delta(metric, total)}{suffix}"
    return (
        f"a total {'loss' if metric.sign * total < 0 else 'gain'} of "
        f"{formatting.format_magnitude(metric, total)}{suffix}"
    )


def summarize_total_change(metric: Metric, signoffs: Sequence[SignOff]) -> str | None:
    """Return the change summed over every re-baseline, so that small accepted steps cannot add up unseen."""
    total = describe_total_change(metric, signoffs)
    if total is None:
        return None
    sentence = (
        f"Over {formatting.format_count(len(signoffs) - 1, 're-baseline')} since {signoffs[0].at[:10]}, "
        f"{metric.name} shows {total}."
    )
    if unmeasured_count := sum(signoff.delta is None for signoff in signoffs[1:]):
        sentence += (
            f" That leaves out {formatting.format_count(unmeasured_count, 'step')} "
            "that could not be compared."
        )
    if incomplete_count := sum("incomplete" in signoff.accepted for signoff in signoffs[1:]):
        sentence += (
            f" It covers only paired items, and {formatting.format_count(incomplete_count, 'step')} "
            "accepted edited, added or missing items that could hide a loss."
        )
    return sentence


def describe_agreement(agreement: GraderAgreement) -> str:
    if agreement.rate is None or agreement.ci is None:
        return "The grader changed, and the store holds no output that both graders marked."
    kappa = "" if agreement.kappa is None else f"; kappa {agreement.kappa:.2f}"
    return (
        f"On {formatting.format_count(agreement.n, 'identical output')}, "
        f"the two graders agree {agreement.rate:.1%} "
        f"of the time ({agreement.ci[0]:.1%} to {agreement.ci[1]:.1%}{kappa}). "
        f"The new one fails {agreement.stricter_count:,} that the old one passed, "
        f"and passes {agreement.more_lenient_count:,} that it failed."
    )


def describe_grader_review(signoff: SignOff) -> str:
    if not signoff.review:
        return formatting.MISSING_VALUE
    agreed = len(signoff.review["agreed"])
    return f"agreed on {agreed} of {agreed + len(signoff.review['disagreed'])}"


def build_signoff_table(metric: Metric, signoffs: Sequence[SignOff]) -> Table:
    rows = [
        [
            signoff.at[:10] if signoff.by else "proposed",
            formatting.truncate_middle(signoff.run_id, 40),
            formatting.format_score(metric, signoff.score),
            "not comparable"
            if signoff.refusal
            else formatting.format_delta(metric, signoff.delta, unit=False),
            ", ".join(signoff.accepted) or formatting.MISSING_VALUE,
            formatting.truncate_middle(signoff.by, 30),
            formatting.truncate_middle(signoff.reason, 60),
        ]
        for signoff in signoffs
    ]
    return Table(["Signed", "Run", "Score", "Change", "Accepted", "By", "Reason"], rows, "llrr")


def build_proposal_report(proposal: Proposal, signoffs: Sequence[SignOff] | None = None) -> list[Block]:
    comparison, metric = proposal.verdict.comparison, proposal.verdict.evaluated_comparison.metric
    signoffs, agreement = signoffs or proposal.signoffs, compute_grader_agreement(proposal)
    facts = [
        words.format_headline(comparison)
        if comparison
        else "There is no earlier baseline to compare it with.",
        agreement and describe_agreement(agreement),
        summarize_total_change(metric, signoffs),
    ]
    return [Bullets([fact for fact in facts if fact]), build_signoff_table(metric, signoffs)]


def build_pull_report(report: PullReport) -> list[Block]:
    if not report.baselines:
        return [Paragraph("The store records no sign-off, so nothing was written.")]
    lines = [
        f"{entry.path}: {_PULL_OUTCOMES[entry.outcome]} run {entry.signoff.run_id}, signed off by "
        f"{entry.signoff.by} on {entry.signoff.at[:10]}: {entry.signoff.reason}"
        for entry in report.baselines
    ]
    if not report.written_paths:
        return [Heading("The baseline files are up to date.", 1), Bullets(lines)]
    files = formatting.format_count(len(report.written_paths), "baseline file")
    return [Heading(f"Wrote {files}, to be committed.", 1), Bullets(lines)]


def build_approval_report(approval: Approval) -> list[Block]:
    proposal, signoff = approval.proposal, approval.signoffs[-1]
    return [
        Heading(f"Signed off {signoff.run_id} as the baseline of suite {proposal.run.info.suite}.", 1),
        Bullets([f"Accepted {key}: {message}" for key, message in signoff.accepted.items()]),
        *build_proposal_report(proposal, approval.signoffs),
        *([Paragraph(_HISTORY_RESTARTS)] if accepts_loss(signoff.accepted) else []),
        Paragraph(f"Commit {approval.path} to put it into effect."),
    ]
