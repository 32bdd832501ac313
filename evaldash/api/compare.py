"""`evaldash.compare`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from evaldash.analysis.comparison import Comparison, resolve_shared_metric
from evaldash.analysis.comparison_history import attach_recent_history, compare_runs
from evaldash.analysis.difference import TestConfig
from evaldash.analysis.history import History
from evaldash.analysis.item_texts import read_paired_texts
from evaldash.analysis.reference import MAX_REFERENCE_RUNS, ReferenceWindow, select_reference_window
from evaldash.api.history import load_recent_history
from evaldash.api.inputs import RunSource, load_runs
from evaldash.api.labels import LabelSource, attach_corrected_scores, separate_run_labels
from evaldash.api.workspace import Workspace, resolve_workspace
from evaldash.model.run_info import RunInfo
from evaldash.model.settings import ErrorMode, validate_error_mode


def compare(
    store: Workspace | None,
    baseline: RunSource,
    candidate: RunSource,
    *,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
    by: str | None = None,
    cluster: str | None = None,
    alpha: float = 0.05,
    correction: str = "holm",
    method: str = "mid-p",
    unpaired: bool = False,
    errors: ErrorMode | None = None,
    labels: LabelSource | None = None,
    run_labels: Mapping[str, str] | None = None,
    include_texts: bool = False,
    **read_arguments: Any,
) -> Comparison:
    """Compare two runs item by item, using the stored history of the baseline's system.

    Args:
        store: The result of `open_store`, or None if both runs are paths or data frames.
        baseline: A run id, "latest", "previous", a path or a data frame.
        candidate: The run to compare with `baseline`, in any of the same forms.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        metric: The metric to compare. Defaults to the primary metric.
        by: The item column that defines the buckets.
        cluster: An item column; items that share a value are treated as correlated.
        alpha: The significance level.
        correction: The multiple-testing correction across buckets.
        method: The variant of McNemar's test.
        unpaired: Compare the means, because the runs drew different items.
        errors: "fail" counts errored results as failures, "exclude" omits them. Defaults to the policy's.
        labels: A path or a data frame of human labels, with `run_id`, `item_id` and `score`, which give
            `Comparison.corrected`. Defaults to the stored labels. A dict of names and values is `run_labels`.
        run_labels: The candidate's own labels and provenance fields, which `ReadArguments` calls `labels`.
        include_texts: Add each item's input, expected answer and both outputs to `item_table`.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`.
    """
    validate_error_mode(errors)
    test_config = TestConfig(alpha, correction, method, unpaired)
    workspace = resolve_workspace(store)
    labels, arguments = separate_run_labels(labels, run_labels, read_arguments)
    baseline_run, candidate_run = load_runs(
        workspace, [baseline, candidate], arguments, suite=suite, system=system, metric=metric
    )
    settings = workspace.policies.get_settings(candidate_run.info.suite)
    compared_metric = resolve_shared_metric(baseline_run.info, candidate_run.info, metric)
    compared_metric.require_direction()
    history = load_recent_history(
        workspace, baseline_run.info, compared_metric.name, until=candidate_run.info
    )
    comparison = compare_runs(
        baseline_run,
        candidate_run,
        metric=compared_metric,
        by=by or settings.by,
        cluster=cluster or settings.cluster,
        test_config=test_config,
        errors=errors or settings.errors,
        reference=_load_baseline_reference(workspace, history, baseline_run.info, candidate_run.info),
        holdout_ids=workspace.list_holdout_ids([baseline_run.info, candidate_run.info]),
    )
    comparison = attach_corrected_scores(workspace, comparison, labels, (baseline_run, candidate_run))
    if include_texts:
        item_ids = comparison.pairing.ids.to_pylist()
        texts = read_paired_texts(baseline_run, candidate_run, compared_metric, item_ids)
        comparison = replace(comparison, item_texts=texts)
    import_notes = [
        f"{role} file: {note}"
        for role, run in (("Baseline", baseline_run), ("Candidate", candidate_run))
        for note in run.import_notes
    ]
    return attach_recent_history(comparison, history, import_notes)


def _load_baseline_reference(
    workspace: Workspace, history: History | None, baseline: RunInfo, candidate: RunInfo
) -> ReferenceWindow | None:
    """Return the reference window that ends at `baseline`, from `history` if that covers the window."""
    if (
        history is None or baseline.sort_key >= candidate.sort_key
    ):  # a reference must not contain the candidate
        return None
    is_entire_history = len(history.runs) + len(history.corrupt_runs) <= MAX_REFERENCE_RUNS
    has_full_window = history.row_by_run_id.get(baseline.run_id, -1) >= MAX_REFERENCE_RUNS - 1
    if not (is_entire_history or has_full_window):
        history = load_recent_history(workspace, baseline, history.metric.name)
    return select_reference_window(history, baseline) if history else None
