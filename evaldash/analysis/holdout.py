"""The difference between two runs on a holdout, computed from summary statistics only."""

import math
from dataclasses import replace

from evaldash.analysis.difference import Difference, build_difference
from evaldash.analysis.pairing import Pairing
from evaldash.model.metric import TOLERANCE, Metric
from evaldash.model.snapshot import HoldoutSummary
from evaldash.stats.intervals import Estimate, compute_wilson_interval
from evaldash.stats.unpaired import run_unpaired_test_on_summaries


def compute_holdout_difference(pairing: Pairing, metric: Metric, *, is_comparable: bool) -> Difference | None:
    """Return the holdout's difference, or None if neither run has a holdout.

    Summary statistics cannot be paired, so the test is unpaired, which is conservative.

    Args:
        pairing: The two runs.
        metric: The metric to compare.
        is_comparable: Whether the runs are comparable. If not, the result has both means but no test.
    """
    baseline_summary = pairing.baseline.holdout.get(metric.name, HoldoutSummary())
    candidate_summary = pairing.candidate.holdout.get(metric.name, HoldoutSummary())
    if not (baseline_summary.n_items or candidate_summary.n_items):
        return None
    baseline = _estimate_mean(baseline_summary, metric)
    candidate = _estimate_mean(candidate_summary, metric)
    if not (baseline and candidate and is_comparable):
        return Difference(metric, baseline=baseline, candidate=candidate, is_holdout=True)

    is_binary = (
        metric.scale == "binary" and _is_pass_fail(baseline_summary) and _is_pass_fail(candidate_summary)
    )
    # The test of proportions takes the fraction of good outcomes.
    offset = 1 if is_binary and not metric.higher_is_better else 0
    test = run_unpaired_test_on_summaries(
        baseline_mean=offset + metric.sign * baseline.mean,
        baseline_sd=baseline_summary.sd or 0.0,
        baseline_count=baseline_summary.n,
        candidate_mean=offset + metric.sign * candidate.mean,
        candidate_sd=candidate_summary.sd or 0.0,
        candidate_count=candidate_summary.n,
        binary=is_binary,
    )
    return replace(build_difference(test, metric, baseline, candidate), is_holdout=True)


def _is_pass_fail(summary: HoldoutSummary) -> bool:
    """Return whether every score is 0 or 1: only then is the variance the maximum for its mean."""
    mean = summary.mean or 0.0
    sum_of_squares = (summary.sd or 0) ** 2 * (summary.n - 1)
    return math.isclose(sum_of_squares, summary.n * mean * (1 - mean), abs_tol=TOLERANCE)


def _estimate_mean(summary: HoldoutSummary, metric: Metric) -> Estimate | None:
    if summary.mean is None:
        return None
    return Estimate(
        mean=summary.mean,
        ci=compute_wilson_interval(summary.mean * summary.n, summary.n) if metric.is_rate else None,
        se=summary.sd / math.sqrt(summary.n) if summary.sd else None,
        n=summary.n,
        method="totals",
    )
