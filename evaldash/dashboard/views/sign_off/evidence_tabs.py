"""The tabs at the bottom of the Sign-off page."""

from collections.abc import Sequence
from datetime import datetime

import pandas as pd
import streamlit as st

from evaldash.analysis.comparison_queries import ItemGroup
from evaldash.api.review import list_all_signoffs
from evaldash.dashboard.components import tables
from evaldash.dashboard.components.cache import call_cached, get_result_cache
from evaldash.dashboard.components.findings import pick_finding
from evaldash.dashboard.components.tabs import Tab
from evaldash.dashboard.views.compare.detail_tabs import show_bucket_table, show_metric_table
from evaldash.dashboard.views.compare.flip_table import show_item_table
from evaldash.dashboard.views.drift.holdout import show_holdout
from evaldash.dashboard.views.grader.agreement import show_grader_agreement
from evaldash.dashboard.views.overview.system_status import get_default_drift_report
from evaldash.dashboard.views.sign_off.grader_sample import show_grader_review
from evaldash.dashboard.views.sign_off.proposal_summary import get_selected_bucket
from evaldash.gating.baseline import SignOff
from evaldash.gating.signoff import Proposal
from evaldash.model import formatting
from evaldash.reports.review import format_finding_title
from evaldash.reports.signoff import describe_grader_review

_HOLDOUT_CHART_HEIGHT = 340


def _has_changes(proposal: Proposal) -> bool:
    comparison = proposal.verdict.comparison
    return not proposal.is_current and comparison is not None and comparison.comparable


def _has_added_or_edited_items(proposal: Proposal) -> bool:
    pairing = proposal.verdict.evaluated_comparison.pairing
    return _has_changes(proposal) and bool((pairing.added | pairing.edited).any())


def _has_holdout_history(proposal: Proposal) -> bool:
    run = proposal.run.info
    suite = get_result_cache().catalog.get_suite(run.suite)
    has_mainline = bool(suite.get_mainline_runs(suite.get_system_name(run)))
    return has_mainline and proposal.verdict.evaluated_comparison.holdout is not None


def _show_items(proposal: Proposal, group: ItemGroup) -> None:
    show_item_table(proposal.verdict.evaluated_comparison, group, get_selected_bucket(proposal))


def _show_lost_items(proposal: Proposal) -> None:
    comparison = proposal.verdict.evaluated_comparison
    bucket = get_selected_bucket(proposal)
    finding_filter = pick_finding(comparison, proposal.verdict, bucket)
    show_item_table(comparison, ItemGroup.LOST, bucket, finding_filter=finding_filter)


def _show_differences(proposal: Proposal) -> None:
    comparison = proposal.verdict.evaluated_comparison
    if len(comparison.buckets) > 1:
        show_bucket_table(comparison)
    show_metric_table(comparison.metrics, comparison.test_config.family_alpha)


def _show_holdout_history(proposal: Proposal) -> None:
    result_cache = get_result_cache()
    run = proposal.run.info
    drift_report = get_default_drift_report(result_cache, run.suite, result_cache.store.get_system(run))
    show_holdout(drift_report, height=_HOLDOUT_CHART_HEIGHT)


def _show_signoffs(proposal: Proposal) -> None:
    signoffs = call_cached(list_all_signoffs, proposal)[::-1]
    if not signoffs:
        st.caption("No run has been signed off.")
        return
    rows = [_build_signoff_row(proposal, signoff) for signoff in signoffs]
    tables.show_table(tables.build_frame(rows), "sign-offs")
    if any(signoff not in proposal.earlier_signoffs for signoff in signoffs):
        st.caption(
            "A sign-off that is not in effect was reverted, or is not merged into this checkout. "
            "The total change leaves it out."
        )
    _show_review_marks(proposal, signoffs)


def _build_signoff_row(proposal: Proposal, signoff: SignOff) -> dict[str, object]:
    primary_metric = proposal.verdict.evaluated_comparison.metric
    metric = proposal.run.info.metrics.get(signoff.metric, primary_metric)
    if signoff not in proposal.earlier_signoffs:
        status = "not in effect"
    elif signoff != proposal.earlier_signoffs[-1]:
        status = "replaced"
    else:
        status = "current" if proposal.verdict.baseline and proposal.verdict.baseline.path else "file missing"
    return {
        "Signed (UTC)": _format_signoff_time(signoff),
        "Status": status,
        "Run": signoff.run_id,
        "Score": formatting.format_score(metric, signoff.score),
        "Change": formatting.format_delta(metric, signoff.delta),
        "Accepted": ", ".join(format_finding_title(key, metric) for key in signoff.accepted) or None,
        "By": signoff.by,
        "Reason": signoff.reason,
        "Replaced run": f"{signoff.replaces} (not comparable)" if signoff.refusal else signoff.replaces,
        "Grader review": describe_grader_review(signoff),
    }


def _show_review_marks(proposal: Proposal, signoffs: Sequence[SignOff]) -> None:
    """List each item that was reviewed for one of `signoffs`, unless it has since become holdout."""
    holdout_ids = set(get_result_cache().store.get_holdout_ids(proposal.run.info.suite).to_pylist())
    rows = [
        {
            "Signed (UTC)": _format_signoff_time(signoff),
            "Run": signoff.run_id,
            "Item": item_id,
            "Reviewer": mark,
        }
        for signoff in signoffs
        for mark in ("disagreed", "agreed")
        for item_id in (signoff.review or {}).get(mark, ())
        if item_id not in holdout_ids
    ]
    if rows:
        st.markdown("**Grader reviews:** whether the reviewer agreed with the grader on each item")
        tables.show_table(pd.DataFrame(rows), "grader-reviews", compact=True)


def _format_signoff_time(signoff: SignOff) -> str:
    return formatting.format_date_time(datetime.fromisoformat(signoff.at))


EVIDENCE_TABS: tuple[Tab[Proposal], ...] = (
    Tab(
        name="lost",
        title="What is lost",
        render=_show_lost_items,
        is_available=_has_changes,
    ),
    Tab(
        name="gained",
        title="What is gained",
        render=lambda proposal: _show_items(proposal, ItemGroup.GAINED),
        is_available=_has_changes,
    ),
    Tab(
        name="added",
        title="Added or edited",
        render=lambda proposal: _show_items(proposal, ItemGroup.ADDED_OR_EDITED),
        is_available=_has_added_or_edited_items,
    ),
    Tab(name="buckets", title="Buckets and metrics", render=_show_differences, is_available=_has_changes),
    Tab(
        name="grader",
        title="Review the grader",
        render=show_grader_review,
        is_available=lambda proposal: not proposal.is_current,
    ),
    Tab(name="record", title="The record", render=_show_signoffs),
    Tab(
        name="agreement",
        title="Grader agreement",
        render=lambda proposal: show_grader_agreement(proposal.verdict.evaluated_comparison),
    ),
    Tab(name="holdout", title="Holdout", render=_show_holdout_history, is_available=_has_holdout_history),
)
