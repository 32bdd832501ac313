"""Reviewing the grader: a person grades a random sample of outputs, and the store keeps these labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st
from markupsafe import Markup

from evaldash.analysis.attempts import Attempt
from evaldash.api.comparison_views import load_item_attempts
from evaldash.api.labels import add_labels, draw_label_sample, list_labels
from evaldash.api.workspace import Workspace
from evaldash.dashboard.components import access, pickers, url
from evaldash.dashboard.components.attempts import show_answers
from evaldash.dashboard.components.cache import call_cached, get_result_cache
from evaldash.dashboard.components.text import escape_markdown
from evaldash.errors import EvaldashError
from evaldash.gating.grader_review import build_review_record, compare_with_grader
from evaldash.gating.signoff import Proposal
from evaldash.model import formatting
from evaldash.model.metric import Metric
from evaldash.model.run_info import RunInfo

_SEED = 0
_DEFAULT_SAMPLE_SIZE = 20
_MAX_SAMPLE_SIZE = 500


@dataclass(frozen=True, kw_only=True)
class _LabelScope:
    """The stored run whose outputs are graded, and the metric that the grades are on."""

    suite: str
    run_id: str
    metric: str


def show_grader_review(proposal: Proposal) -> None:
    """Show one item of the sample, with the controls that label it."""
    with pickers.create_toolbar():
        sample_size = pickers.pick_number(
            "sample", "Items to review", _DEFAULT_SAMPLE_SIZE, 1, _MAX_SAMPLE_SIZE, width=130
        )
        run = _pick_graded_run(proposal)
        st.caption(
            "Optional. Grade a random sample of outputs yourself. Each grade is saved in the store at once, "
            "and the sign-off records where you agreed with the grader. A corrected change needs grades of "
            "both this run and the baseline."
        )
    scope = _get_label_scope(proposal, run)
    item_ids = call_cached(_draw_sample, scope, sample_size)
    if not item_ids:
        st.caption("The run has no scored item to review.")
        return
    if "output" not in run.columns:
        st.info("This run has no outputs. To grade an item, read its output in your evaluation harness.")
    human_scores = _read_human_scores(scope)
    # Skipping an item would bias the sample, so the first unlabelled item is the last that can be opened.
    last_index = next(
        (index for index, item_id in enumerate(item_ids) if item_id not in human_scores), len(item_ids) - 1
    )
    requested_id = url.get_parameter("reviewed")
    index = item_ids.index(requested_id) if requested_id in item_ids[:last_index] else last_index
    item_id = item_ids[index]
    metric = proposal.verdict.evaluated_comparison.metric

    with st.container(horizontal=True, vertical_alignment="center"):
        _show_grade_controls(scope, metric, item_id, human_scores.get(item_id))
        _show_step_button("Previous item", item_ids, index - 1, is_enabled=index > 0)
        _show_step_button("Next item", item_ids, index + 1, is_enabled=index < last_index)
        labelled_count = sum(sampled_id in human_scores for sampled_id in item_ids)
        position = Markup("Item {} of {} ({} graded): <b>{}</b>")
        st.html(position.format(index + 1, len(item_ids), labelled_count, item_id))
    show_answers(metric, {"Grader's result": call_cached(_load_attempts, scope, item_id)})


def build_review(proposal: Proposal) -> dict[str, Any] | None:
    """Return the grader review to record with the sign-off, or None if no output of the run has a label."""
    return build_review_record(_compare_labels(proposal), _SEED)


def describe_review(proposal: Proposal) -> str:
    """Return a sentence on what the sign-off will record of the review, or "" if there is none."""
    agreement_by_item = _compare_labels(proposal)
    if not agreement_by_item:
        return ""
    items = formatting.format_count(len(agreement_by_item), "reviewed item")
    return f"It records agreement with the grader on {sum(agreement_by_item.values()):,} of {items}."


def _pick_graded_run(proposal: Proposal) -> RunInfo:
    """Return the run to grade. A comparable, stored baseline is offered too, for the corrected change."""
    comparison = proposal.verdict.comparison
    baseline = None
    if comparison and comparison.comparable:
        baseline = get_result_cache().store.find_run(comparison.baseline)
    if baseline is None:
        return proposal.run.info
    role = pickers.pick_segment(
        "graded",
        "Outputs to grade",
        {"candidate": "This run", "baseline": "Baseline"},
        resets=["reviewed"],
    )
    return baseline.info if role == "baseline" else proposal.run.info


def _show_grade_controls(scope: _LabelScope, metric: Metric, item_id: str, human_score: float | None) -> None:
    """Show the controls that set or clear the label. They stay on the item, so a double click is harmless."""
    is_disabled = access.get_read_only_reason() is not None
    if metric.scale == "binary":
        passing_score = 1.0 if metric.higher_is_better else 0.0
        for label, score in ("Should pass", passing_score), ("Should fail", 1 - passing_score):
            st.button(
                label,
                key=f"grade-{score}-{scope.run_id}-{item_id}",
                type="primary" if score == human_score else "secondary",
                icon=":material/check:" if score == human_score else None,
                disabled=is_disabled,
                on_click=_save_label,
                args=(scope, item_id, score),
            )
    else:
        minimum, maximum = (0.0, 1.0) if metric.is_rate else (None, None)
        key = f"grade-{scope.run_id}-{item_id}-{human_score}"
        st.number_input(
            "Your score",
            minimum,
            maximum,
            human_score,
            key=key,
            placeholder="Your score",
            label_visibility="collapsed",
            width=150,
            disabled=is_disabled,
            on_change=lambda: _save_label(scope, item_id, st.session_state[key]),
        )
    st.button(
        "Clear",
        type="tertiary",
        disabled=is_disabled or human_score is None,
        on_click=_save_label,
        args=(scope, item_id, None),
    )


def _show_step_button(label: str, item_ids: Sequence[str], index: int, *, is_enabled: bool) -> None:
    target_id = item_ids[index] if is_enabled else None
    st.button(label, disabled=not is_enabled, on_click=url.set_parameters, kwargs={"reviewed": target_id})


def _save_label(scope: _LabelScope, item_id: str, score: float | None) -> None:
    """Store `score` as the label of `item_id`, or withdraw its label if `score` is None."""
    url.set_parameters(reviewed=item_id)
    if access.get_read_only_reason() or _read_human_scores(scope).get(item_id) == score:
        return
    try:
        add_labels(
            get_result_cache().store,
            scope.run_id,
            {item_id: score},
            is_random=True,
            labelled_by=access.get_user_name(),
            suite=scope.suite,
            metric=scope.metric,
        )
    except EvaldashError as error:
        st.toast(escape_markdown(f"The grade was not saved. {error}"), duration="infinite")


def _compare_labels(proposal: Proposal) -> dict[str, bool]:
    return compare_with_grader(
        proposal.run,
        proposal.verdict.evaluated_comparison.metric,
        _read_human_scores(_get_label_scope(proposal, proposal.run.info)),
    )


def _read_human_scores(scope: _LabelScope) -> Mapping[str, float]:
    labels = list_labels(get_result_cache().store, scope.run_id, suite=scope.suite, metric=scope.metric)
    return {label.item_id: label.score for label in labels if label.score is not None}


def _get_label_scope(proposal: Proposal, run: RunInfo) -> _LabelScope:
    metric_name = proposal.verdict.evaluated_comparison.metric.name
    metric = metric_name if metric_name in run.metrics else run.primary
    return _LabelScope(suite=run.suite, run_id=run.run_id, metric=metric)


def _draw_sample(workspace: Workspace, scope: _LabelScope, size: int) -> list[str]:
    return draw_label_sample(
        workspace, scope.run_id, size, seed=_SEED, suite=scope.suite, metric=scope.metric
    )


def _load_attempts(workspace: Workspace, scope: _LabelScope, item_id: str) -> list[Attempt]:
    run = workspace.catalog().get_suite(scope.suite).runs_by_id[scope.run_id]
    return load_item_attempts(workspace, run, scope.metric, item_id)
