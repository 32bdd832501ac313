"""How a policy and a baseline make the gate test a metric, for planning."""

import numpy as np

from evaldash.analysis.history import encode_buckets
from evaldash.analysis.pairing import Pairing
from evaldash.analysis.planning import GateDesign, GateStatus
from evaldash.analysis.score_history import ScoreHistory
from evaldash.errors import InputError
from evaldash.gating.baseline import Baseline
from evaldash.gating.policy import Policy
from evaldash.gating.policy_schema import ChangeTolerance


def build_gate_design(policy: Policy, baseline: Baseline | None, history: ScoreHistory) -> GateDesign:
    """Return how the gate would test a rerun of the last run of `history`, on its metric.

    Args:
        policy: The suite's policy.
        baseline: The committed baseline, if there is one.
        history: Provides the run and the metric.
    """
    config = policy.test_config
    snapshot, metric = history.snapshot, history.metric
    tolerance = _get_min_drop(policy, history)
    reference_run_count = None
    if tolerance is None:
        status = GateStatus.NOT_TESTED
    elif config.unpaired:
        status = GateStatus.UNPAIRED
    elif baseline is None:
        status = GateStatus.NO_BASELINE
    elif Pairing(baseline.snapshot, snapshot).find_incomparability_reason(metric.name):
        status = GateStatus.STALE_BASELINE
    else:
        status = GateStatus.TESTED
        reference = baseline.references.get(metric.name)
        reference_run_count = len(reference.run_ids) if reference else 0

    is_corrected = config.correction != "none"
    is_in_family = tolerance is not None and metric.name != snapshot.info.primary
    mean_score = float(np.nanmean(snapshot.scores[metric.name].value))
    return GateDesign(
        status=status,
        alpha=config.alpha,
        is_corrected=is_corrected,
        family_size=_count_family_tests(policy, history) if is_in_family and is_corrected else 1,
        min_drop=tolerance.to_absolute(mean_score) if tolerance else None,
        baseline_run_id=baseline.snapshot.info.run_id if baseline else None,
        reference_run_count=reference_run_count,
    )


def _get_min_drop(policy: Policy, history: ScoreHistory) -> ChangeTolerance | None:
    is_primary = history.metric.name == history.snapshot.info.primary
    try:
        return policy.get_thresholds(history.metric, primary=is_primary).min_drop
    except InputError:  # the policy has no limits that fit the metric, so the gate cannot run
        return None


def _count_family_tests(policy: Policy, history: ScoreHistory) -> int:
    """Return the size of `Comparison.test_family`: the buckets, the holdout and the other tested metrics."""
    snapshot = history.snapshot
    bucket_count = len(encode_buckets(snapshot.items.bucket)[1])
    other_metric_count = len(policy.list_tested_metrics(snapshot.info.primary)) - 1
    return (bucket_count if bucket_count > 1 else 0) + bool(snapshot.holdout) + other_metric_count
