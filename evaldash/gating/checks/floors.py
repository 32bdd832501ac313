"""The `floor` and `bucket_floor` checks: absolute limits that need no baseline."""

from typing import NamedTuple

from evaldash.gating.checks.base import (
    HOLDOUT_LABEL,
    CheckContext,
    CheckDefinition,
    CheckResult,
    compute_bucket_scores,
    compute_suite_score,
    describe_suite_metric,
    exceeds_limit,
    format_failed_buckets,
    get_bound_name,
    join_clauses,
)
from evaldash.model import formatting
from evaldash.model.metric import Metric
from evaldash.model.snapshot import HoldoutSummary

_MAX_EXTRA_DIGITS = 6


class _BoundedScore(NamedTuple):
    bucket: str | None  # None for the holdout
    label: str
    score: float
    bound: float


def _evaluate_floor(context: CheckContext) -> CheckResult:
    metric, bound = context.metric, context.thresholds.bound
    score = compute_suite_score(context.comparison)
    if score is None or bound is None:
        return CheckResult(name="floor", passed=True, message=f"No item has a {metric.name}.", undecided=True)
    failed = _violates_bound(metric, score, bound)
    message = f"{describe_suite_metric(context.comparison)} is {_describe_score(metric, score, bound)}."
    return CheckResult(name="floor", passed=not failed, message=message, whole_suite=failed)


def _evaluate_bucket_floor(context: CheckContext) -> CheckResult:
    metric = context.metric
    groups = sorted(
        _list_bounded_scores(context), key=lambda group: metric.sign * (group.score - group.bound)
    )
    if not groups:
        return CheckResult(name="bucket_floor", passed=True, message="No scored bucket has a limit to check.")
    failures = [group for group in groups if _violates_bound(metric, group.score, group.bound)]
    clauses = [
        f"{group.label} is at {_describe_score(metric, group.score, group.bound)}"
        for group in failures or groups[:1]
    ]
    prefix = (
        f"On {metric.name}, " if failures else f"Every bucket meets its limit on {metric.name}. Closest: "
    )
    buckets = tuple(group.bucket for group in failures if group.bucket is not None)
    return CheckResult(
        name="bucket_floor",
        passed=not failures,
        message=f"{prefix}{join_clauses(clauses)}.",
        buckets=buckets,
        whole_suite=len(buckets) < len(failures),
    )


def _has_bucket_bound(context: CheckContext) -> bool:
    bounds = [context.thresholds.bucket_bound, *context.thresholds.bucket_bounds.values()]
    return any(bound is not None for bound in bounds)


def _list_bounded_scores(context: CheckContext) -> list[_BoundedScore]:
    groups = []
    for name, (score, item_count) in compute_bucket_scores(context.comparison).items():
        bound = context.thresholds.get_bucket_bound(name)
        if bound is not None:
            label = f"{formatting.truncate_middle(name)} ({formatting.format_count(item_count, 'item')})"
            groups.append(_BoundedScore(name, label, score, bound))
    holdout = context.comparison.pairing.candidate.holdout.get(context.metric.name, HoldoutSummary())
    if holdout.mean is not None and context.thresholds.bucket_bound is not None:
        groups.append(_BoundedScore(None, HOLDOUT_LABEL, holdout.mean, context.thresholds.bucket_bound))
    return groups


def _violates_bound(metric: Metric, score: float, bound: float) -> bool:
    return exceeds_limit(-metric.sign * score, -metric.sign * bound)


def _describe_score(metric: Metric, score: float, bound: float) -> str:
    """Return `score` beside `bound`, with enough digits to tell a near miss from the bound."""
    relation, extra_digits = "which meets", 0
    if _violates_bound(metric, score, bound):
        relation = _describe_bad_side(metric)
        while extra_digits < _MAX_EXTRA_DIGITS and (
            formatting.format_score(metric, score, extra_digits)
            == formatting.format_score(metric, bound, extra_digits)
        ):
            extra_digits += 1
    limit = f"the {get_bound_name(metric)} of {formatting.format_score(metric, bound, extra_digits)}"
    return f"{formatting.format_score(metric, score, extra_digits)}, {relation} {limit}"


def _describe_bad_side(metric: Metric) -> str:
    return "below" if metric.higher_is_better else "above"


def _describe_floor_failure(check: CheckResult, metric: Metric) -> str:
    return f"{check.metric or 'the whole suite'} {_describe_bad_side(metric)} the {get_bound_name(metric)}"


def _describe_bucket_floor_failure(check: CheckResult, metric: Metric) -> str:
    description = (
        f"{format_failed_buckets(check) or HOLDOUT_LABEL} "
        f"{_describe_bad_side(metric)} the {get_bound_name(metric)}"
    )
    return f"{description} on {check.metric}" if check.metric else description


FLOOR = CheckDefinition(
    name="floor",
    get_title=lambda metric: get_bound_name(metric).capitalize(),
    is_enabled=lambda context: context.thresholds.bound is not None,
    evaluate=_evaluate_floor,
    describe_failure=_describe_floor_failure,
    requires_baseline=False,
    is_acceptable=False,
)
BUCKET_FLOOR = CheckDefinition(
    name="bucket_floor",
    get_title=lambda metric: f"Bucket {get_bound_name(metric)}",
    is_enabled=_has_bucket_bound,
    evaluate=_evaluate_bucket_floor,
    describe_failure=_describe_bucket_floor_failure,
    requires_baseline=False,
    is_acceptable=False,
)
