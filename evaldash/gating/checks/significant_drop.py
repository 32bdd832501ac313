"""The `significant_drop` check: no loss of `min_drop` or more is significant, overall or in a bucket."""

from evaldash.analysis.difference import Difference
from evaldash.gating.checks.base import (
    CheckContext,
    CheckDefinition,
    CheckResult,
    build_loss_result,
    describe_failure_scope,
    describe_subject,
    exceeds_limit,
    join_clauses,
    resolve_tolerance,
)
from evaldash.model import formatting

# A drop this many times the loss against the baseline is explained, since the two figures visibly differ.
_EXPLAINED_DROP_RATIO = 1.5


def _evaluate_significant_drop(context: CheckContext) -> CheckResult | None:
    metric, min_drop, comparison = context.metric, context.thresholds.min_drop, context.primary_comparison
    if min_drop is None:
        return None
    tests = [
        test for test in [comparison.overall, *comparison.test_family] if test.metric.name == metric.name
    ]
    failures = [
        test
        for test in tests
        if test.change == "worse" and not exceeds_limit(resolve_tolerance(min_drop, test), test.drop)
    ]
    if failures:
        message = f"{join_clauses([_describe_drop(test) for test in failures])}."
        return build_loss_result("significant_drop", failures, message)
    overall = tests[0]
    threshold = formatting.format_magnitude(metric, resolve_tolerance(min_drop, overall))
    scope = ", overall or in a bucket" if len(tests) > 1 else ""
    message = f"No significant loss of {threshold} or more in {metric.name}{scope}."
    if overall.detectable_drop is None:
        message += " There are too few items to detect any drop with 80% power."
    else:
        message += (
            " Minimum detectable drop: "
            f"{formatting.format_magnitude(metric, overall.detectable_drop)} at 80% power."
        )
    return CheckResult(name="significant_drop", passed=True, message=message)


def _describe_drop(difference: Difference) -> str:
    metric, flips = difference.metric, difference.flips
    change = formatting.describe_change(metric, difference.delta or 0.0)
    if exceeds_limit(difference.drop, _EXPLAINED_DROP_RATIO * difference.loss):
        is_on_stable_items = difference.drop == difference.stable_item_loss
        reference = "on items that had never varied" if is_on_stable_items else "than in the reference runs"
        size = formatting.format_magnitude(metric, difference.drop)
        change = f"is {size} worse {reference}, though against the baseline it {change}"
    evidence = [f"{flips.broken:,} broken, {flips.fixed:,} fixed"] if flips and flips.broken else []
    p_value = formatting.format_p_value_clause(difference.p_adjusted or 0.0)
    evidence.append(p_value if difference.p_adjusted == difference.deciding_p else f"corrected {p_value}")
    return f"{describe_subject(difference)} {change} ({'; '.join(evidence)})"


SIGNIFICANT_DROP = CheckDefinition(
    name="significant_drop",
    get_title=lambda _: "Significant drop",
    is_enabled=lambda context: context.thresholds.min_drop is not None,
    evaluate=_evaluate_significant_drop,
    describe_failure=lambda check, _: f"a significant loss{describe_failure_scope(check)}",
    requires_baseline=True,
    is_acceptable=True,
)
