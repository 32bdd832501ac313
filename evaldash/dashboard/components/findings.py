"""The "Likely causes" section: what the regressed items of a comparison, an alarm or an incident share."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import streamlit as st
from markupsafe import Markup

from evaldash.analysis.alarms import Alarm
from evaldash.analysis.comparison import Comparison
from evaldash.analysis.explanation.findings import Example, Explanation, Finding
from evaldash.analysis.history import History
from evaldash.analysis.items import Incident
from evaldash.api.stored_findings import explain_alarm, explain_incident, explain_stored_comparison
from evaldash.dashboard.components import url
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.highlights import render_highlights
from evaldash.dashboard.components.markup import render_muted_text
from evaldash.dashboard.components.text import escape_markdown
from evaldash.errors import EvaldashError
from evaldash.gating.verdict import Verdict
from evaldash.model.formatting import format_count, format_p_value_clause, truncate_middle
from evaldash.reports.explanation import (
    LIKELY_CAUSES_TITLE,
    describe_method,
    format_sentences,
    summarize_explanation,
)

UNEXPLAINED_KEY = "unexplained"  # the value of the URL parameter `finding` for the items without a finding

_KEY_LENGTH = 8
_BUTTON_WIDTH = 150
_MAX_NAME_LENGTH = 40


@dataclass(frozen=True, kw_only=True)
class FindingFilter:
    """A selectable set of regressed items: those of `finding`, or the unexplained ones if that is None."""

    key: str
    item_ids: tuple[str, ...]
    finding: Finding | None = None


def pick_finding(comparison: Comparison, verdict: Verdict | None, bucket: str | None) -> FindingFilter | None:
    """Show the findings for `bucket` of `comparison`, and return the filter that the URL selects, if any.

    Shows nothing if no item regressed. `verdict` supplies the findings of a run that is not stored.
    """
    explanation = _load_explanation(
        lambda: call_cached(explain_stored_comparison, comparison, verdict, bucket)
    )
    filters = _list_filters(explanation) if explanation else []
    selected_filter = _read_selected_filter(filters)
    if explanation is None or not explanation.regressed_item_ids:
        return None
    is_recorded = verdict is not None and explanation is verdict.explanation
    scope = "" if bucket is None or is_recorded else f" in {truncate_middle(bucket, _MAX_NAME_LENGTH)}"
    with st.container(key="findings", border=True, gap="xsmall"):
        _show_summary(explanation, scope)
        for item_filter in filters:
            with st.container(horizontal=True, wrap=False, vertical_alignment="center"):
                _show_filter_button(item_filter, is_selected=item_filter is selected_filter)
                finding = item_filter.finding
                st.html(
                    _render_finding(finding) if finding else render_muted_text("No finding covers these.")
                )
    return selected_filter


def show_alarm_findings(history: History, alarm: Alarm) -> None:
    """Show the findings of `alarm`, which was raised on `history`."""
    _show_findings_with_examples(_load_explanation(lambda: call_cached(explain_alarm, history, alarm)))


def show_incident_findings(history: History, incident: Incident) -> None:
    """Show the findings of `incident`, which occurred in `history`."""
    _show_findings_with_examples(_load_explanation(lambda: call_cached(explain_incident, history, incident)))


def show_item_finding(finding: Finding) -> None:
    """Show `finding` above the texts of one of its items."""
    st.html(Markup("<div class='item-finding'><mark>Finding</mark>{}</div>").format(_render_finding(finding)))


def _load_explanation(load: Callable[[], Explanation | None]) -> Explanation | None:
    """Return `load()`. If a run cannot be read, say so and return None, so that the page is still shown."""
    try:
        return load()
    except EvaldashError as error:
        st.caption(escape_markdown(f"The search for likely causes failed: {error}"))
        return None


def _list_filters(explanation: Explanation) -> list[FindingFilter]:
    """Return a filter for each finding, and one for the items that the findings leave unexplained."""
    filters: dict[str, FindingFilter] = {}
    for finding in explanation.findings:
        # A hash keeps model output out of the URL, and selects the same pattern in another bucket or run.
        identity = f"{finding.kind}:{finding.pattern or finding.description}"
        key = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:_KEY_LENGTH]
        if key in filters:  # the same text in two roles, such as a phrase that is both gained and lost
            key += f"-{len(filters)}"
        filters[key] = FindingFilter(key=key, item_ids=finding.item_ids, finding=finding)
    if filters and (unexplained_ids := explanation.unexplained_item_ids):
        filters[UNEXPLAINED_KEY] = FindingFilter(key=UNEXPLAINED_KEY, item_ids=tuple(unexplained_ids))
    return list(filters.values())


def _read_selected_filter(filters: list[FindingFilter]) -> FindingFilter | None:
    """Return the filter that the URL names. An unknown one is removed, with a message if a link named it."""
    is_carried_over = url.consume_carried_over("finding")
    key = url.get_parameter("finding")
    selected_filter = next((item_filter for item_filter in filters if item_filter.key == key), None)
    if key is not None and selected_filter is None:
        if not is_carried_over:
            st.toast(
                "These runs do not have the finding in this link, so it was dropped.", duration="infinite"
            )
        url.set_parameters(finding=None)
    return selected_filter


def _show_filter_button(item_filter: FindingFilter, *, is_selected: bool) -> None:
    item_count = len(item_filter.item_ids)
    items = format_count(item_count, "item") if item_filter.finding else f"{item_count:,} unexplained"
    st.button(
        items,
        key=f"finding-{item_filter.key}",
        type="primary" if is_selected else "secondary",
        icon=":material/close:" if is_selected else ":material/filter_list:",
        width=_BUTTON_WIDTH,
        on_click=lambda: url.change_selection(
            finding=None if is_selected else item_filter.key, show=None, search=None, item=None
        ),
    )


def _show_summary(explanation: Explanation, scope: str) -> None:
    """Show the title followed by `scope`, the number of explained items, and the notes."""
    summary = Markup("<div class='finding'><b title='{}'>{}{}.</b> {}{}</div>").format(
        describe_method(explanation),
        LIKELY_CAUSES_TITLE,
        scope,
        summarize_explanation(explanation),
        render_muted_text(" ".join(explanation.notes)),
    )
    st.html(summary)


def _show_findings_with_examples(explanation: Explanation | None) -> None:
    if explanation is None:
        return
    baseline_id = truncate_middle(explanation.baseline.run_id, _MAX_NAME_LENGTH)
    candidate_id = truncate_middle(explanation.candidate.run_id, _MAX_NAME_LENGTH)
    with st.container(key="findings", gap="xsmall"):
        _show_summary(explanation, f", from {baseline_id} to {candidate_id}")
        for finding in explanation.findings:
            example = _render_example(finding, finding.example) if finding.example else ""
            st.html(
                Markup("<div class='listed-finding'>{}{}</div>").format(_render_finding(finding), example)
            )


def _render_finding(finding: Finding) -> Markup:
    """Return the main sentence of `finding` with its p-value, above its other sentences."""
    main_sentence, *other_sentences = format_sentences(finding)
    template = Markup(
        "<div class='finding'>{} <span class='quiet'>Adjusted {}</span><p class='quiet'>{}</p></div>"
    )
    return template.format(main_sentence, format_p_value_clause(finding.p_value), " ".join(other_sentences))


def _render_example(finding: Finding, example: Example) -> Markup:
    """Return a collapsed element with the excerpts of `example`, in which `finding` is highlighted."""
    texts_by_label = {"Before": example.baseline, "After": example.candidate}
    if example.baseline == example.candidate:
        texts_by_label = {"In both runs": example.candidate}
    fields = Markup().join(
        Markup("<section><small>{}</small><div class='text' dir='auto'>{}</div></section>").format(
            label, render_highlights(text, finding.find_spans(text, example.column))
        )
        for label, text in texts_by_label.items()
        if text is not None
    )
    template = Markup(
        "<details><summary>Example: the {} of {}</summary><div class='answers'>{}</div></details>"
    )
    return template.format(example.column, example.item_id, fields)
