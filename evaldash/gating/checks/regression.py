"""The `regression` check: the loss against the baseline is within the allowance."""

import math
from dataclasses import replace

from evaldash.analysis.difference import Difference
from evaldash.gating.checks.base import (
    CheckContext,
    CheckDefinition,
    CheckResult,
    build_loss_result,
    compute_suite_delta,
    describe_failure_scope,
    describe_subject,
    describe_suite_metric,
    exceeds_limit,
    join_clauses,
    resolve_tolerance,
)
from evaldash.gating.policy_schema import ChangeTolerance
from evaldash.model import formatting
from evaldash.model.metric import TOLERANCE

_NEAR_MISS_EXTRA_DIGITS = 2


def _evaluate_regression(context: CheckContext) -> CheckResult | None:
    comparison, thresholds = context.comparison, context.thresholds
    scopes = [(replace(comparison.overall, delta=compute_suite_delta(comparison)), thresholds.allowance)]
    if thresholds.bucket_allowances:
        scopes += [
            (bucket, thresholds.bucket_allowances.get(bucket.bucket or "")) for bucket in comparison.buckets
        ]
    failures, failure_clauses, passing_clauses = [], [], []
    for difference, allowance in scopes:
        if allowance is None or difference.delta is None:
            continue
        is_allowed, clause = _apply_allowance(context, difference, allowance)
        if is_allowed:
            passing_clauses.append(clause)
        else:
            failures.append(difference)
            failure_clauses.append(clause)
    clauses = failure_clauses or passing_clauses[:1]
    return build_loss_result("regression", failures, f"{join_clauses(clauses)}.") if clauses else None


def _apply_allowance(
    context: CheckContext, difference: Difference, allowance: ChangeTolerance
) -> tuple[bool, str]:
    """Return whether `difference` is within `allowance`, and a clause that says so."""
    metric, max_loss = difference.metric, resolve_tolerance(allowance, difference)
    is_exceeded = exceeds_limit(difference.loss, max_loss)
    is_near_miss = is_exceeded and formatting.format_magnitude(
        metric, difference.loss
    ) == formatting.format_magnitude(metric, max_loss)
    extra_digits = _NEAR_MISS_EXTRA_DIGITS if is_near_miss else 0
    limit = f"the allowance of {formatting.format_magnitude(metric, max_loss, extra_digits=extra_digits)}"
    if allowance.relative:
        limit += f" ({allowance.value * 100:g}% of the baseline)"
    subject = (
        describe_suite_metric(context.comparison)
        if difference.bucket is None
        else describe_subject(difference)
    )
    change = f"{subject} {formatting.describe_change(metric, difference.delta or 0.0, extra_digits)}"
    if is_exceeded:
        return False, f"{change}, more than {limit}"
    if not context.policy.requires_non_inferiority:
        is_gain = difference.loss < -TOLERANCE
        return True, f"{change}, which is not a loss" if is_gain else f"{change}, within {limit}"
    worst_loss = max(-metric.sign * end for end in difference.ci) if difference.ci else math.inf
    is_ruled_out = math.isfinite(worst_loss) and not exceeds_limit(worst_loss, max_loss)
    interval = formatting.format_delta_interval(metric, difference.ci)
    verb = "rules out" if is_ruled_out else "does not rule out"
    return is_ruled_out, f"{change}, and its interval ({interval}) {verb} a loss beyond {limit}"


REGRESSION = CheckDefinition(
    name="regression",
    get_title=lambda _: "Allowance",
    is_enabled=lambda context: bool(context.thresholds.allowance or context.thresholds.bucket_allowances),
    evaluate=_evaluate_regression,
    describe_failure=lambda check, _: f"a loss over the allowance{describe_failure_scope(check)}",
    requires_baseline=True,
    is_acceptable=True,
)
