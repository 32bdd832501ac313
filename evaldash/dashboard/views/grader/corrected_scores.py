"""Scores and their change as corrected by human labels, beside the grader's."""

from collections.abc import Hashable, Sequence

import streamlit as st
from markupsafe import Markup

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.corrected_scores import CorrectedChange, CorrectedScore
from evaldash.analysis.grader_audit import ALPHA
from evaldash.api.labels import correct_comparison, get_label_version
from evaldash.api.workspace import Workspace
from evaldash.dashboard.components.banner import render_warnings
from evaldash.dashboard.components.cache import call_cached, get_result_cache
from evaldash.dashboard.components.markup import render_stat_card
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.views.grader.agreement import get_cached_audits
from evaldash.errors import EvaldashError
from evaldash.model import formatting
from evaldash.model.metric import Metric
from evaldash.reports.corrected_scores import HEADING, describe_corrected_change


def show_corrected_scores(comparison: Comparison) -> None:
    """Show the corrected change and scores of `comparison`, or nothing if no stored label applies.

    If the runs are not comparable, only the candidate's score is corrected.
    """
    metric = comparison.metric
    try:
        label_version = get_label_version(get_result_cache().store, comparison.candidate.suite)
        if not label_version:
            return
        if corrected := call_cached(_correct_comparison, comparison, label_version):
            _show_corrected_change(corrected)
        elif not comparison.comparable and metric.pass_threshold is not None:
            _show_candidate_score(comparison)
    except EvaldashError as error:  # the rest of the page does not depend on the labels
        st.warning(escape_markdown(str(error)), icon=":material/broken_image:")


def _correct_comparison(
    workspace: Workspace, comparison: Comparison, label_version: Hashable
) -> CorrectedChange | None:
    """Return `correct_comparison`. `label_version` is only a part of the cache key."""
    return correct_comparison(workspace, comparison)


def _show_corrected_change(corrected: CorrectedChange) -> None:
    metric = corrected.metric
    cards = [
        _render_score_card("Baseline", metric, corrected.baseline, corrected.confidence),
        _render_score_card("Candidate", metric, corrected.candidate, corrected.confidence),
    ]
    notes = [*describe_corrected_change(corrected), *corrected.warnings]
    if corrected.delta is not None:
        interval = formatting.format_delta_interval(metric, corrected.ci)
        change_card = render_stat_card(
            "Change, corrected",
            formatting.format_delta(metric, corrected.delta),
            "neutral",
            f"{corrected.confidence:.0%} interval {interval}.",
            f"Grader: {formatting.format_delta(metric, corrected.raw_delta)}.",
        )
        cards.insert(0, change_card)
        notes.append("Each figure is estimated separately, so the scores need not subtract exactly.")
    _show_cards(cards, notes)


def _show_candidate_score(comparison: Comparison) -> None:
    scores = (score for audit in get_cached_audits(comparison) for score in audit.corrected_scores)
    if score := next((score for score in scores if score.run_id == comparison.candidate.run_id), None):
        notes = [f"The score is not corrected, because {score.reason}."] if score.reason else []
        _show_cards([_render_score_card("Candidate", comparison.metric, score, 1 - ALPHA)], notes)


def _render_score_card(role: str, metric: Metric, score: CorrectedScore, confidence: float) -> Markup:
    if score.estimate is None:
        return Markup()
    return render_stat_card(
        f"{role}, corrected",
        formatting.format_score(metric, score.estimate.mean),
        "neutral",
        f"{confidence:.0%} interval {formatting.format_score_interval(metric, score.estimate.ci)}, "
        f"from {formatting.format_count(score.label_count, 'label')}.",
        f"Grader: {formatting.format_score(metric, score.raw_score)}.",
    )


def _show_cards(cards: Sequence[Markup], notes: Sequence[str]) -> None:
    with st.container(border=True, gap="xsmall"):
        st.markdown(f"**{HEADING}.** Labels never change the gate's verdict.")
        if any(cards):
            st.html(Markup("<div class='figures'>{}</div>").format(Markup().join(cards)))
        if notes:
            st.html(render_warnings([" ".join(notes)]))
