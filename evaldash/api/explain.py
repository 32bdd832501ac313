"""`evaldash.explain_change`, and explanations of comparisons and runs that are already loaded."""

from collections.abc import Collection
from dataclasses import replace
from typing import Unpack

from evaldash.analysis.comparison import Comparison, resolve_shared_metric
from evaldash.analysis.comparison_history import compare_runs
from evaldash.analysis.difference import TestConfig
from evaldash.analysis.explanation.findings import Explanation
from evaldash.analysis.explanation.search import DEFAULT_ALPHA, find_explanation
from evaldash.api.inputs import ReadArguments, RunSource, load_runs
from evaldash.api.workspace import Workspace, resolve_workspace
from evaldash.model.arrays import StringArray, find_indices
from evaldash.model.formatting import format_count
from evaldash.model.run import Run


def explain_change(
    store: Workspace | None,
    baseline: RunSource,
    candidate: RunSource,
    *,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
    by: str | None = None,
    cluster: str | None = None,
    bucket: str | None = None,
    alpha: float = DEFAULT_ALPHA,
    **read_arguments: Unpack[ReadArguments],
) -> Explanation:
    """Find what the items that regressed between two runs have in common. No holdout item is searched.

    Args:
        store: The result of `open_store`, or None if both runs are paths or data frames.
        baseline: A run id, "latest", "previous", a path or a data frame.
        candidate: The run to compare with `baseline`, in any of the same forms.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        metric: The metric to compare. Defaults to the primary metric.
        by: The item column that defines the buckets.
        cluster: An item column; items that share a value count once in the tests.
        bucket: Search only the items of this bucket.
        alpha: The accepted probability of any finding when nothing changed.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`.
    """
    workspace = resolve_workspace(store)
    baseline_run, candidate_run = load_runs(
        workspace, [baseline, candidate], read_arguments, suite=suite, system=system
    )
    return explain_runs(
        workspace,
        baseline_run,
        candidate_run,
        metric=metric,
        by=by,
        cluster=cluster,
        bucket=bucket,
        alpha=alpha,
    )


def explain_runs(
    workspace: Workspace,
    baseline: Run,
    candidate: Run,
    *,
    metric: str | None = None,
    by: str | None = None,
    cluster: str | None = None,
    bucket: str | None = None,
    item_ids: Collection[str] | None = None,
    alpha: float = DEFAULT_ALPHA,
) -> Explanation:
    """Explain the change between two loaded runs, such as those on either side of a drift alarm's onset.

    Args:
        workspace: The source of the suite's settings and holdout set.
        baseline: The earlier run.
        candidate: The later run.
        metric: The metric to compare. Defaults to the primary metric.
        by: The item column that defines the buckets.
        cluster: An item column; items that share a value count once in the tests.
        bucket: Search only the items of this bucket.
        item_ids: Explain only these of the regressed items. The comparison items stay the same.
        alpha: The accepted probability of any finding when nothing changed.
    """
    settings = workspace.policies.get_settings(candidate.info.suite)
    comparison = compare_runs(
        baseline,
        candidate,
        metric=resolve_shared_metric(baseline.info, candidate.info, metric),
        by=by or settings.by,
        cluster=cluster or settings.cluster,
        test_config=TestConfig(alpha),
        errors=settings.errors,
        reference=None,
        holdout_ids=workspace.list_holdout_ids([baseline.info, candidate.info]),
    )
    explanation = find_explanation(
        comparison, baseline, candidate, bucket=bucket, item_ids=item_ids, alpha=alpha
    )
    if item_ids is None or not comparison.comparable or len(item_ids) == len(explanation.regressed_item_ids):
        return explanation
    note = (
        f"The search covers the {len(explanation.regressed_item_ids):,} of these {len(item_ids):,} items "
        "that regressed between the two runs."
    )
    return replace(explanation, notes=[note, *explanation.notes])


def explain_comparison(
    workspace: Workspace,
    comparison: Comparison,
    baseline: Run | None,
    candidate: Run,
    *,
    bucket: str | None = None,
    has_reruns: bool = False,
) -> Explanation:
    """Explain an existing comparison, such as a verdict's.

    Args:
        workspace: The source of the holdout set.
        comparison: The comparison, which supplies the scores.
        baseline: The baseline's run. With None, as for a baseline file without a store, there are no output
            findings.
        candidate: The candidate's run.
        bucket: Search only the items of this bucket.
        has_reruns: Whether reruns were merged into `comparison`. The items that they scored are left out,
            because the texts of `candidate` belong to the attempts that they replaced.
    """
    excluded_ids = workspace.list_holdout_ids([comparison.baseline, comparison.candidate])
    notes = []
    if has_reruns and len(rerun_ids := _find_rerun_ids(comparison, candidate)):
        excluded_ids.append(rerun_ids)
        items = format_count(len(rerun_ids), "item")
        notes.append(f"The search left out {items} whose results were incomplete before the reruns.")
    explanation = find_explanation(comparison, baseline, candidate, excluded_ids=excluded_ids, bucket=bucket)
    return replace(explanation, notes=[*explanation.notes, *notes])


def _find_rerun_ids(comparison: Comparison, candidate: Run) -> StringArray:
    """Return the ids of the items that have more scored repeats in `comparison` than in `candidate`."""
    ids = comparison.pairing.ids
    original_scores = candidate.scores[comparison.metric.name].take(find_indices(ids, candidate.items.ids))
    return ids.filter(comparison.scores.candidate.scored_count > original_scores.scored_count)
