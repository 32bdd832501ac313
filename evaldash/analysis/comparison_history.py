"""Comparing two runs, and attaching their system's history to the comparison."""

from collections.abc import Sequence

import pyarrow as pa

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.difference import TestConfig
from evaldash.analysis.history import History
from evaldash.analysis.imputation import count_errors_as_failures, count_history_errors_as_failures
from evaldash.analysis.pairing import Pairing
from evaldash.analysis.reference import ReferenceWindow, select_comparable_runs
from evaldash.analysis.weighting import apply_sampling_weights
from evaldash.model.arrays import StringArray
from evaldash.model.metric import Metric
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo
from evaldash.model.settings import ErrorMode


def compare_runs(
    baseline: Run,
    candidate: Run,
    *,
    metric: Metric,
    by: str,
    cluster: str | None,
    test_config: TestConfig,
    reference: ReferenceWindow | None,
    holdout_ids: Sequence[StringArray],
    errors: ErrorMode,
) -> Comparison:
    """Return the comparison of two runs.

    Args:
        baseline: The earlier run.
        candidate: The run under test. If only it has the column `by` or `cluster`, its values serve both.
        metric: The metric to compare.
        by: The item column that defines the buckets.
        cluster: The item column that defines clusters of correlated items.
        test_config: The test's configuration.
        reference: The reference window that ends at `baseline`.
        holdout_ids: Items to treat as holdout, besides those that either run marks.
        errors: With "fail", an errored result counts as the worst score.
    """
    all_holdout_ids = pa.concat_arrays([baseline.holdout_ids, candidate.holdout_ids, *holdout_ids])
    baseline_cluster = cluster if cluster and baseline.has_column(cluster) else None
    if baseline.has_column(by):
        baseline_snapshot = baseline.to_snapshot(by, baseline_cluster, holdout_ids=all_holdout_ids)
    else:
        baseline_snapshot = baseline.to_snapshot(
            "bucket", baseline_cluster, holdout_ids=all_holdout_ids
        ).drop_buckets()
    candidate_snapshot = candidate.to_snapshot(by, cluster, holdout_ids=all_holdout_ids)
    if errors == "fail":
        if reference:
            reference = count_history_errors_as_failures(reference, baseline_snapshot, metric.name)
        baseline_snapshot = count_errors_as_failures(baseline_snapshot)
        candidate_snapshot = count_errors_as_failures(candidate_snapshot)
    candidate_snapshot = apply_sampling_weights(candidate_snapshot, baseline_snapshot)
    return Comparison(Pairing(baseline_snapshot, candidate_snapshot), metric, test_config, reference)


def attach_recent_history(
    comparison: Comparison, history: History | None, import_notes: Sequence[str] = ()
) -> Comparison:
    """Return `comparison` with each flipped item's recent history and with warnings. No test changes.

    Args:
        comparison: The comparison. Its own warnings are kept.
        history: The recent mainline, up to the candidate.
        import_notes: What the readers reported about the two runs' files.
    """
    warnings = [*comparison.warnings, *import_notes, *(history.corrupt_runs if history else ())]
    for role, run in ("baseline", comparison.baseline), ("candidate", comparison.candidate):
        if history and run.run_id in history.outages:
            warnings.append(f"The {role} looks like an outage: {history.outages[run.run_id]}.")
        if not run.finished:
            warnings.append(f"The {role} is unfinished: its harness stopped early.")
    recent = _get_window_before(history, comparison.candidate) if history else None
    return comparison.attach_history(recent, list(dict.fromkeys(warnings)))


def _get_window_before(history: History, candidate: RunInfo) -> ReferenceWindow | None:
    """Return the comparable mainline runs just before `candidate`, which may be the last run of `history`."""
    end = len(history.runs)
    if end:
        latest = history.runs[-1]
        if (latest.run_id, latest.content_hash) == (candidate.run_id, candidate.content_hash):
            end -= 1
    window = select_comparable_runs(history, candidate, end)
    return window if window.run_ids else None
