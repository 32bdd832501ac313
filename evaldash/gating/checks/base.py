"""The interface of a check, and the figures and phrases that several checks use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.difference import Difference
from evaldash.analysis.history import encode_buckets
from evaldash.errors import format_name_list
from evaldash.gating.baseline import Baseline
from evaldash.gating.confirmation import Confirmation
from evaldash.gating.policy import MetricThresholds, Policy
from evaldash.gating.policy_schema import ChangeTolerance
from evaldash.model import formatting
from evaldash.model.arrays import FloatArray
from evaldash.model.metric import TOLERANCE, Metric
from evaldash.model.snapshot import HoldoutSummary

HOLDOUT_LABEL = "the holdout"
_MAX_CLAUSES = 5
_MAX_NAMED_BUCKETS = 3
_MIN_ROUNDING_SCALE = 1e-3  # keeps the rounding tolerance above zero for a limit of zero


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """The result of one check on one metric."""

    name: str
    passed: bool
    message: str
    metric: str | None = None  # None for the primary metric
    buckets: tuple[str, ...] = ()  # those that failed
    whole_suite: bool = False  # the suite as a whole, or the holdout, failed
    undecided: bool = False  # it did not fail, but only further results or a sign-off can settle it

    @property
    def key(self) -> str:
        """The name that `--accept` takes."""
        return f"{self.name}:{self.metric}" if self.metric else self.name

    @property
    def state(self) -> str:
        if not self.passed:
            return "failed"
        return "undecided" if self.undecided else "passed"


@dataclass(frozen=True)
class CheckContext:
    """What a check reads."""

    primary_comparison: Comparison  # holds the tests of all gated metrics, corrected as one family
    thresholds: MetricThresholds
    policy: Policy
    baseline: Baseline | None
    confirmation: Confirmation | None = None  # None unless the gate reran items

    @property
    def metric(self) -> Metric:
        return self.thresholds.metric

    @property
    def comparison(self) -> Comparison:
        """The comparison on the metric under check."""
        return self.primary_comparison.select_metric(self.metric.name)


@dataclass(frozen=True, kw_only=True)
class CheckDefinition:
    """All that the gate, the sign-off and the reports know about a check."""

    name: str
    get_title: Callable[[Metric], str]
    is_enabled: Callable[[CheckContext], bool]
    evaluate: Callable[[CheckContext], CheckResult | None]  # None where there is nothing to check
    describe_failure: Callable[
        [CheckResult, Metric], str
    ]  # a noun phrase, such as "a significant loss in billing"
    requires_baseline: bool  # it runs only if the candidate is comparable with the baseline
    is_acceptable: bool  # a sign-off may accept its failure
    is_per_metric: bool = True


def compute_suite_score(comparison: Comparison) -> float | None:
    """Return the candidate's mean over every item that it scored, the holdout included."""
    values = comparison.scores.candidate.value
    weights = np.where(np.isnan(values), 0.0, _get_candidate_weights(comparison))
    holdout = comparison.pairing.candidate.holdout.get(comparison.metric.name, HoldoutSummary())
    total_weight = float(weights.sum()) + holdout.n
    if not total_weight:
        return None
    return (float(np.nan_to_num(values) @ weights) + holdout.n * (holdout.mean or 0)) / total_weight


def compute_bucket_scores(comparison: Comparison) -> dict[str, tuple[float, int]]:
    """Return the candidate's mean and its number of scored items in each bucket that has any."""
    codes, names = encode_buckets(comparison.pairing.bucket)
    values = comparison.scores.candidate.value
    scored = ~np.isnan(values) & (codes >= 0)
    weights = _get_candidate_weights(comparison)[scored]
    counts = np.bincount(codes[scored], minlength=len(names))
    total_weights = np.bincount(codes[scored], weights, len(names))
    sums = np.bincount(codes[scored], weights * values[scored], len(names))
    return {
        name: (float(sums[code] / total_weights[code]), int(counts[code]))
        for code, name in enumerate(names)
        if counts[code]
    }


def compute_suite_delta(comparison: Comparison) -> float | None:
    """Return the change of the suite's score: that of the paired items, pooled with the holdout's."""
    dev, holdout = comparison.overall, comparison.holdout
    if dev.delta is None or not (holdout and holdout.candidate and holdout.delta is not None):
        return dev.delta
    dev_count = dev.candidate.n if dev.candidate else 0
    return (dev.delta * dev_count + holdout.delta * holdout.candidate.n) / (dev_count + holdout.candidate.n)


def get_bound_name(metric: Metric) -> str:
    """Return `floor`, or `ceiling` where lower is better."""
    return "floor" if metric.higher_is_better else "ceiling"


def exceeds_limit(size: float, limit: float) -> bool:
    """Return whether `size` is above `limit` by more than floating-point rounding."""
    return size > limit + TOLERANCE * max(abs(limit), abs(size), _MIN_ROUNDING_SCALE)


def resolve_tolerance(tolerance: ChangeTolerance, difference: Difference) -> float:
    """Return `tolerance` in the metric's own units, at the baseline score of `difference`."""
    return tolerance.to_absolute(difference.baseline.mean if difference.baseline else 0.0)


def build_loss_result(name: str, failures: Sequence[Difference], message: str) -> CheckResult:
    """Return the result of the check `name`, which failed on each difference in `failures`."""
    buckets = tuple(difference.bucket for difference in failures if difference.bucket is not None)
    return CheckResult(
        name=name,
        passed=not failures,
        message=message,
        buckets=buckets,
        whole_suite=len(buckets) < len(failures),
    )


def describe_subject(difference: Difference) -> str:
    """Return the metric's name, with the bucket or the holdout that `difference` covers."""
    scope = HOLDOUT_LABEL if difference.is_holdout else difference.bucket
    return (
        difference.metric.name
        if scope is None
        else f"{difference.metric.name} in {formatting.truncate_middle(scope)}"
    )


def describe_suite_metric(comparison: Comparison) -> str:
    """Return the metric's name, saying so if the suite's score includes a holdout."""
    name = comparison.metric.name
    return f"{name} with the holdout" if comparison.pairing.candidate.holdout else name


def format_failed_buckets(check: CheckResult) -> str:
    names = [formatting.truncate_middle(name, 30) for name in check.buckets]
    return " and ".join(names) if len(names) == 2 else format_name_list(names, _MAX_NAMED_BUCKETS)


def describe_failure_scope(check: CheckResult) -> str:
    """Return the suffix that says where `check` failed, such as ` on latency overall and in billing`."""
    scope = f" on {check.metric}" if check.metric else ""
    if not check.buckets:
        return scope
    return f"{scope}{' overall and' if check.whole_suite else ''} in {format_failed_buckets(check)}"


def join_clauses(clauses: Sequence[str]) -> str:
    omitted_count = len(clauses) - _MAX_CLAUSES
    return "; ".join(clauses[:_MAX_CLAUSES]) + (f"; and {omitted_count:,} more" if omitted_count > 0 else "")


def _get_candidate_weights(comparison: Comparison) -> FloatArray:
    weights = comparison.pairing.weights
    return (
        weights
        if weights is not None and comparison.candidate.sample
        else np.ones(len(comparison.pairing.ids))
    )
