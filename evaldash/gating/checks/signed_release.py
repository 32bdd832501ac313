"""The `signoff` check of the release lane: the baseline is a sign-off of the candidate itself."""

from evaldash.gating.checks.base import CheckContext, CheckDefinition, CheckResult


def _evaluate_signoff(context: CheckContext) -> CheckResult:
    approval = context.baseline.approval if context.baseline else None
    if approval and approval.content_hash == context.comparison.candidate.content_hash:
        return CheckResult(
            name="signoff", passed=True, message=f"{approval.by} signed off this run on {approval.at[:10]}."
        )
    message = "A release needs a sign-off of this run: use `evaldash baseline` or the Sign-off page."
    return CheckResult(name="signoff", passed=False, message=message)


SIGNOFF = CheckDefinition(
    name="signoff",
    get_title=lambda _: "Sign-off",
    is_enabled=lambda context: context.policy.lane == "release",
    evaluate=_evaluate_signoff,
    describe_failure=lambda *_: "no sign-off",
    requires_baseline=False,
    is_acceptable=True,
    is_per_metric=False,
)
