"""The Compare page below its banner."""

import streamlit as st

from evaldash.api.grader import has_grader_change
from evaldash.dashboard.components import url
from evaldash.dashboard.components.banner import show_notes
from evaldash.dashboard.components.cache import get_result_cache
from evaldash.dashboard.components.findings import pick_finding
from evaldash.dashboard.components.markup import render_stat_card
from evaldash.dashboard.components.tabs import show_tabs
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.views.compare.bucket_plot import show_bucket_plot
from evaldash.dashboard.views.compare.detail_tabs import DETAIL_TABS, show_label_changes, show_rerun_summary
from evaldash.dashboard.views.compare.flip_table import show_filtered_items
from evaldash.dashboard.views.compare.score_change import show_flip_counts, show_score_change
from evaldash.dashboard.views.compare.selection import CompareContext
from evaldash.dashboard.views.grader.agreement import show_grader_agreement
from evaldash.dashboard.views.grader.corrected_scores import show_corrected_scores
from evaldash.gating.review import Review
from evaldash.model import formatting
from evaldash.model.run_info import RunInfo
from evaldash.reports.review import describe_next_step


def show_comparison(context: CompareContext) -> None:
    """Show the evidence for the verdict: the change, the buckets, the items and the tabs."""
    review = context.review
    comparison = context.comparison
    if review.verdict and review.verdict.cause == "baseline":
        _show_signoff_action(review)
    elif review.verdict and review.verdict.verdict == "incomplete":
        show_rerun_summary(review, context.primary_comparison, "rerun")

    bucket = url.get_parameter("bucket")
    left_column, right_column = st.columns([5, 7], border=True)
    left = left_column.container(gap="xsmall")
    right = right_column.container(gap="xxsmall")
    with left:
        show_score_change(comparison)
    if len(comparison.buckets) > 1:
        with left:
            show_flip_counts(comparison, bucket)
        with right:
            show_bucket_plot(comparison, bucket, review.verdict)
    else:
        left.caption(
            "The items have no buckets, so a loss in one topic can be hidden in the total. "
            "Add a `bucket` column to the results, or another column to group the items by."
        )
        with right:
            show_flip_counts(comparison, bucket)
    show_corrected_scores(comparison)
    show_filtered_items(comparison, bucket, pick_finding(comparison, review.verdict, bucket))
    show_notes(review.verdict.notes if review.verdict else comparison.warnings)
    show_tabs(DETAIL_TABS, context)


def show_candidate_only(review: Review) -> None:
    """Show the candidate's score and the next step, for a run that was not compared with another."""
    candidate = review.candidate
    left, right = st.columns([5, 7], border=True)
    score = formatting.format_score(candidate.metrics[candidate.primary], candidate.score)
    left.html(
        render_stat_card(
            f"Candidate's {candidate.primary}", score, "neutral", _describe_item_counts(candidate)
        )
    )
    with right:
        st.markdown(f"**Next step.** {escape_markdown(describe_next_step(review))}")
        with st.container(horizontal=True):
            _show_signoff_action(review)
            if review.is_imported:
                system = get_result_cache().store.get_system(candidate)
                url.show_link(
                    "items", "See the items", icon=":material/list:", suite=candidate.suite, system=system
                )
            url.show_link("import", "Import a run", icon=":material/upload:")
    if review.verdict:
        if review.verdict.rerun_ids:
            show_rerun_summary(review, review.verdict.evaluated_comparison, "rerun")
        show_notes(review.verdict.notes)
    if review.comparison and review.comparison.label_changes:
        st.markdown("**What differs between the runs**")
        show_label_changes(review.comparison)
    if review.comparison and review.is_imported and has_grader_change(review.comparison):
        st.subheader("Grader agreement", anchor=False)
        show_grader_agreement(review.comparison)


def format_signoff_link_label(review: Review, run_name: str) -> str:
    """Return the label of a link to the Sign-off page for the candidate, which is called `run_name`."""
    if review.candidate_signoff:
        return "See the sign-off"
    return "What blocks a sign-off" if review.is_signoff_blocked else f"Sign off {run_name}"


def _show_signoff_action(review: Review) -> None:
    """Link to the Sign-off page, or show the gate's command if the candidate is not in the store."""
    candidate = review.candidate
    if review.is_imported:
        label = format_signoff_link_label(review, "this run")
        url.show_link(
            "sign-off", label, icon=":material/approval:", suite=candidate.suite, candidate=candidate.run_id
        )
    elif review.verdict and review.verdict.rebaseline_command and not review.is_signoff_blocked:
        st.code(review.verdict.rebaseline_command, language=None, wrap_lines=True)


def _describe_item_counts(run: RunInfo) -> str:
    clauses = [f"{run.summaries[run.primary].n:,} of {formatting.format_count(run.n_items, 'item')} scored"]
    counts = {"errored": run.n_errors, "skipped": run.n_skipped, "unscored": run.n_unscored}
    clauses += [f"{count:,} {status}" for status, count in counts.items() if count]
    return f"{', '.join(clauses)}."
