"""The gate's checks. A new check is a module here and an entry in `CHECKS`."""

from collections.abc import Sequence
from dataclasses import replace

from evaldash.analysis.comparison import Comparison
from evaldash.gating.baseline import Baseline
from evaldash.gating.checks.base import (
    HOLDOUT_LABEL,
    CheckContext,
    CheckResult,
    compute_bucket_scores,
    compute_suite_delta,
    compute_suite_score,
    get_bound_name,
)
from evaldash.gating.checks.confirmed_items import CONFIRMED_ITEMS
from evaldash.gating.checks.floors import BUCKET_FLOOR, FLOOR
from evaldash.gating.checks.regression import REGRESSION
from evaldash.gating.checks.signed_release import SIGNOFF
from evaldash.gating.checks.significant_drop import SIGNIFICANT_DROP
from evaldash.gating.confirmation import Confirmation
from evaldash.gating.policy import MetricThresholds, Policy

__all__ = [
    "CHECKS",
    "FLOOR_CHECK_NAMES",
    "HOLDOUT_LABEL",
    "CheckResult",
    "compute_bucket_scores",
    "compute_suite_delta",
    "compute_suite_score",
    "get_bound_name",
    "run_checks",
]

CHECKS = {
    check.name: check
    for check in (FLOOR, BUCKET_FLOOR, REGRESSION, SIGNIFICANT_DROP, CONFIRMED_ITEMS, SIGNOFF)
}
FLOOR_CHECK_NAMES = (FLOOR.name, BUCKET_FLOOR.name)


def run_checks(
    comparison: Comparison,
    thresholds: Sequence[MetricThresholds],
    policy: Policy,
    baseline: Baseline | None = None,
    confirmation: Confirmation | None = None,
) -> list[CheckResult]:
    """Return the result of each enabled check: the primary metric's, the other metrics', then the run's.

    Args:
        comparison: The comparison on the primary metric. If it is refused, checks that need it are skipped.
        thresholds: The limits of each gated metric, the primary's first.
        policy: The policy that `thresholds` came from.
        baseline: The baseline, for checks that read its sign-off.
        confirmation: What reruns showed, if the gate made any.
    """
    contexts = [CheckContext(comparison, limits, policy, baseline, confirmation) for limits in thresholds]
    pending = [(check, context) for context in contexts for check in CHECKS.values() if check.is_per_metric]
    pending += [(check, contexts[0]) for check in CHECKS.values() if not check.is_per_metric]
    results = []
    for check, context in pending:
        if not check.is_enabled(context) or (check.requires_baseline and not context.comparison.comparable):
            continue
        if result := check.evaluate(context):
            results.append(result if context is contexts[0] else replace(result, metric=context.metric.name))
    return results


def list_disabled_checks(comparison: Comparison, thresholds: MetricThresholds, policy: Policy) -> list[str]:
    """Return the names of the checks that `thresholds`, the primary metric's limits, turn off."""
    context = CheckContext(comparison, thresholds, policy, None)
    return [name for name, check in CHECKS.items() if check.is_per_metric and not check.is_enabled(context)]
