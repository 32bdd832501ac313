"""What a sign-off would accept: the change from the current baseline, and the total since the first."""

from collections.abc import Sequence

import pandas as pd
import streamlit as st
from markupsafe import Markup

from evaldash.api.baseline import propose_baseline
from evaldash.api.workspace import Workspace
from evaldash.charts.signoffs import build_waterfall, has_total_change
from evaldash.dashboard.components import charts, tables, url
from evaldash.dashboard.components.banner import render_checks, render_notes, render_warnings, show_banner
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.markup import render_stat_card
from evaldash.dashboard.components.text import escape_multiline_text
from evaldash.dashboard.views.compare.bucket_plot import show_bucket_plot
from evaldash.gating.baseline import SignOff, compute_total_change
from evaldash.gating.checks import CHECKS, compute_bucket_scores, get_bound_name
from evaldash.gating.grader_review import GraderAgreement, compute_grader_agreement
from evaldash.gating.signoff import Proposal
from evaldash.gating.verdict import Verdict
from evaldash.model import formatting
from evaldash.model.metric import Metric
from evaldash.model.run_info import PROVENANCE_FIELDS, RunInfo
from evaldash.reports import review as review_text
from evaldash.reports.blocks import Table
from evaldash.reports.signoff import describe_agreement

_MAX_RUN_ID_LENGTH = 40


def get_cached_proposal(run: RunInfo) -> Proposal:
    """Return the proposal that `evaldash baseline` would make for the stored `run`."""
    return call_cached(_propose_stored_run, run.suite, run.run_id)


def get_selected_bucket(proposal: Proposal) -> str | None:
    """Return the bucket in the URL, or None if the proposal's comparison has no such bucket."""
    bucket = url.get_parameter("bucket")
    is_known = any(
        difference.bucket == bucket for difference in proposal.verdict.evaluated_comparison.buckets
    )
    return bucket if is_known else None


def show_proposal_banner(proposal: Proposal) -> None:
    """Show whether the run is the baseline, is blocked, needs review or is ready to be signed off."""
    verdict = proposal.verdict
    summary = review_text.summarize_proposal(proposal)
    if proposal.is_current:
        show_banner(
            "BASELINE", "better", summary, render_notes([f"Reason: {proposal.earlier_signoffs[-1].reason}"])
        )
        return
    if proposal.blockers:
        blocking_checks = [check for check in verdict.failed_checks if not CHECKS[check.name].is_acceptable]
        body = render_checks(verdict, blocking_checks)
        if blocking_checks and not verdict.policy.path:
            body += render_notes([review_text.DEFAULT_POLICY_NOTE])
        show_banner("BLOCKED", "worse", summary, body)
        return
    warnings = review_text.list_candidate_warnings(proposal)
    body = render_warnings([*warnings, review_text.describe_disabled_checks(verdict)])
    is_comparable = verdict.comparison is None or verdict.comparison.comparable
    if verdict.comparison and is_comparable:
        body += render_warnings([review_text.describe_added_and_edited_items(verdict.comparison)])
    if proposal.to_accept or warnings or not is_comparable:
        show_banner("NEEDS REVIEW", "caution", summary, body)
    else:
        show_banner("READY", "better", summary, body)


def show_changes(proposal: Proposal) -> None:
    """Show the run's score, its change from the baseline and the total change, with a chart or a table."""
    comparison = proposal.verdict.evaluated_comparison
    metric = comparison.metric
    signoffs = proposal.signoffs
    step = signoffs[-1]
    has_total = has_total_change(signoffs)

    holdout_note = "Includes the holdout." if comparison.holdout else ""
    cards = [
        render_stat_card(
            f"This run's {metric.name}", formatting.format_score(metric, step.score), "neutral", holdout_note
        )
    ]
    if step.replaces:
        change = "Not comparable" if step.refusal else formatting.format_delta(metric, step.delta)
        note = f"Against {formatting.truncate_middle(step.replaces, _MAX_RUN_ID_LENGTH)}."
        cards.append(render_stat_card("This step", change, _get_change_tone(metric, step.delta), note))
    if has_total:
        cards.append(_render_total_card(metric, signoffs))
    st.html(Markup("<div class='figures'>{}</div>").format(Markup("").join(cards)))

    if proposal.verdict.comparison and not proposal.is_current:
        _show_provenance_changes(proposal)
    if has_total:
        alt = "The change at each sign-off, and their total"
        figure = build_waterfall(metric, signoffs)
        charts.show_figure(figure, "steps", alt=alt, data=lambda: _build_step_frame(signoffs))
        st.caption("Each bar is one sign-off, and starts where the previous one ends.")
    elif not proposal.is_current and step.delta is not None and len(comparison.buckets) > 1:
        show_bucket_plot(comparison, get_selected_bucket(proposal), proposal.verdict)
    else:
        _show_bucket_scores(proposal.verdict)
    if step.replaces and call_cached(_is_comparison_available, proposal):
        run = proposal.run.info
        url.show_link(
            "compare",
            "Open the full comparison",
            icon=":material/arrow_forward:",
            suite=run.suite,
            baseline=step.replaces,
            candidate=run.run_id,
        )


def _propose_stored_run(workspace: Workspace, suite: str, run_id: str) -> Proposal:
    return propose_baseline(workspace, run_id, suite=suite)


def _is_comparison_available(workspace: Workspace, proposal: Proposal) -> bool:
    """Return whether the Compare page can load the baseline that the proposal's run replaces."""
    baseline = proposal.verdict.baseline
    if baseline and baseline.path and not proposal.is_current:
        return True
    return proposal.signoffs[-1].replaces in workspace.catalog().get_suite(proposal.run.info.suite).runs_by_id


def _render_total_card(metric: Metric, signoffs: Sequence[SignOff]) -> Markup:
    total = compute_total_change(signoffs)
    note = f"{formatting.format_count(len(signoffs) - 1, 'step')} since {signoffs[0].at[:10]}"
    if unmeasured_count := sum(signoff.delta is None for signoff in signoffs[1:]):
        note += f", {unmeasured_count:,} not comparable"
    return render_stat_card(
        "Since the first baseline",
        formatting.format_delta(metric, total),
        _get_change_tone(metric, total),
        f"{note}.",
    )


def _show_bucket_scores(verdict: Verdict) -> None:
    """Show each bucket's score beside its floor, for a run that has no change to plot."""
    metric = verdict.evaluated_comparison.metric
    scores_by_bucket = compute_bucket_scores(verdict.evaluated_comparison)
    rows = []
    for bucket in sorted(scores_by_bucket, key=lambda name: metric.sign * scores_by_bucket[name][0]):
        score, item_count = scores_by_bucket[bucket]
        bound = verdict.thresholds[0].get_bucket_bound(bucket)
        rows.append(
            [
                bucket,
                formatting.format_integer(item_count),
                formatting.format_score(metric, score),
                formatting.format_score(metric, bound),
            ]
        )
    if len(rows) > 1:
        header = ["Bucket, worst first", "Items", "Score", get_bound_name(metric).capitalize()]
        tables.show_report_table(Table(header, rows, "lrrr"), "floors", rows=6)
    st.caption("The gate compares later runs with the baseline, item by item.")


def _show_provenance_changes(proposal: Proposal) -> None:
    label_changes = proposal.verdict.evaluated_comparison.label_changes
    lines = []
    for name in (*PROVENANCE_FIELDS, "model"):
        if name in label_changes:
            old_value, new_value = label_changes[name]
            lines.append(
                f"The {name.replace('_', ' ')} changed from {old_value or 'none'} to {new_value or 'none'}."
            )
    if agreement := call_cached(_compute_agreement, proposal):
        lines.append(describe_agreement(agreement))
    if lines:
        st.warning(escape_multiline_text("\n".join(lines)), icon=":material/swap_horiz:")


def _compute_agreement(workspace: Workspace, proposal: Proposal) -> GraderAgreement | None:
    return compute_grader_agreement(proposal)


def _get_change_tone(metric: Metric, delta: float | None) -> str:
    if not delta:
        return "neutral"
    return "better" if metric.sign * delta > 0 else "worse"


def _build_step_frame(signoffs: Sequence[SignOff]) -> pd.DataFrame:
    rows = [
        (step.at if step.by else "proposed", step.run_id, step.metric, step.score, step.delta)
        for step in signoffs
    ]
    return pd.DataFrame(rows, columns=["signed_at", "run_id", "metric", "score", "delta"])
