"""The findings in a red gate's reports. They never change its verdict."""

from dataclasses import replace

from evaldash.api.workspace import Workspace
from evaldash.errors import StoreError
from evaldash.gating.verdict import Verdict
from evaldash.model.run import DETAIL_KEYS, Run
from evaldash.model.run_info import RunInfo
lazy from evaldash.api.explain import explain_comparison

_REGRESSED_CHANGES = ("broken", "worse", "error")
# These columns give no finding that the table of buckets does not already show.
_UNINFORMATIVE_COLUMNS = frozenset({*DETAIL_KEYS, "bucket", "expected"})


def attach_findings(workspace: Workspace, verdict: Verdict, candidate: Run, baseline: Run | None) -> Verdict:
    """Return `verdict` with an explanation of its regressed items, if it is red and has any.

    The explanation is redacted unless the policy sets `quote_outputs`. If the search raises an exception, the
    result has a note instead.

    Args:
        workspace: The source of the holdout set, and of the baseline's texts if `baseline` is None.
        verdict: The gate's verdict.
        candidate: The candidate's run.
        baseline: The run that served as the baseline. None for a baseline file, which holds no text.
    """
    if verdict.cause in (None, "baseline") or verdict.comparison is None:
        return verdict
    if _UNINFORMATIVE_COLUMNS.issuperset(candidate.info.columns):
        return verdict
    try:
        comparison = verdict.comparison.select_metric(
            verdict.deciding_metric_name or verdict.comparison.metric.name
        )
        if not (
            comparison.comparable and any(comparison.changes.counts[kind] for kind in _REGRESSED_CHANGES)
        ):
            return verdict
        explanation = explain_comparison(
            workspace,
            comparison,
            baseline or _find_readable_run(workspace, comparison.baseline),
            candidate,
            has_reruns=bool(verdict.rerun_runs),
        )
    except Exception as error:
        # The exception's message could quote an output, so the note has only its type.
        note = f"The search for likely causes failed with {type(error).__name__}. Run `evaldash explain`."
        return replace(verdict, notes=[*verdict.notes, note])
    if not explanation.regressed_item_ids:
        return verdict
    return replace(verdict, explanation=explanation if verdict.policy.quote_outputs else explanation.redact())


def _find_readable_run(workspace: Workspace, info: RunInfo) -> Run | None:
    """Return the stored run `info`, or None if the store lacks it or cannot read it."""
    try:
        return workspace.find_run(info)
    except StoreError:
        return None
