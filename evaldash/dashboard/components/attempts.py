"""One item in one or two runs: its input, expected answer, outputs and grader explanations."""

from collections.abc import Mapping, Sequence

import streamlit as st
from markupsafe import Markup

from evaldash.analysis.attempts import Attempt, select_representative_attempt
from evaldash.analysis.explanation.tokens import Span
from evaldash.analysis.word_diff import DiffSegments, compute_word_diff
from evaldash.dashboard.components.highlights import SpanFinder, render_highlights
from evaldash.dashboard.components.markup import render_chip, render_muted_text
from evaldash.model.formatting import format_count
from evaldash.model.metric import Metric
from evaldash.reports.comparison_text import format_item_score

MAX_TEXT_LENGTH = 20_000
MAX_REPEAT_COUNT = 20

_TONES_BY_OUTCOME = {True: "better", False: "worse", None: "neutral"}
_COLUMNS = Markup("<div class='sides'>{}</div>")


def show_answers(
    metric: Metric, sides: Mapping[str, Sequence[Attempt]], find_spans: SpanFinder = lambda text, column: ()
) -> None:
    """Show an item's texts, with the outputs of two runs side by side as a word diff.

    Args:
        metric: The metric of the attempts' scores.
        sides: The item's attempts in one or two runs, by card title, the earlier run first.
        find_spans: Returns the spans to highlight in a text. By default there are none.
    """
    representatives = [
        select_representative_attempt(metric, attempts, worst=index == len(sides) - 1)
        for index, attempts in enumerate(sides.values())
    ]
    outputs, note = _render_outputs(representatives, find_spans)
    attempts_shown = [attempt for attempt in representatives if attempt]
    if not any(attempt.input or attempt.expected or attempt.output for attempt in attempts_shown):
        note = "These results have no texts. Import input, expected and output columns to read them here."
    cards = [
        _render_run_card(metric, title, attempts, representative, output, find_spans)
        for (title, attempts), representative, output in zip(
            sides.items(), representatives, outputs, strict=True
        )
    ]
    sections = [
        _render_shared_field("input", [attempt.input for attempt in attempts_shown], find_spans),
        _render_shared_field("expected", [attempt.expected for attempt in attempts_shown], find_spans),
        _COLUMNS.format(Markup().join(cards)),
        render_muted_text(note),
    ]
    st.html(Markup("<div class='answers'>{}</div>").format(Markup().join(sections)))


def _render_outputs(
    attempts: Sequence[Attempt | None], find_spans: SpanFinder
) -> tuple[Sequence[Markup | None], str]:
    """Return the output of each of `attempts`, as a diff if there are two, and a note if those are equal."""
    texts = [
        _truncate_text(attempt.output) if attempt and attempt.output is not None else None
        for attempt in attempts
    ]
    match texts:
        case [str(old_text), str(new_text)]:
            old_segments, new_segments = compute_word_diff(old_text, new_text)
            has_changes = any(is_changed for _, is_changed in old_segments + new_segments)
            note = "" if has_changes else "The words shown are the same in both outputs."
            old_diff = _render_diff(old_segments, "del", find_spans(old_text, "output"))
            new_diff = _render_diff(new_segments, "ins", find_spans(new_text, "output"))
            return [old_diff, new_diff], note
    return [
        None if text is None else render_highlights(text, find_spans(text, "output")) for text in texts
    ], ""


def _render_shared_field(column: str, versions: Sequence[str | None], find_spans: SpanFinder) -> Markup:
    """Return a field that should be equal in both runs: once if it is, and otherwise as a diff."""
    label = column.capitalize()
    texts = [_truncate_text(text) for text in dict.fromkeys(versions) if text]
    spans = [find_spans(text, column) for text in texts]
    if len(texts) < 2:
        return _render_field(label, render_highlights(texts[0], spans[0])) if texts else Markup()
    old_segments, new_segments = compute_word_diff(*texts)
    old_field = _render_field(f"{label}, before", _render_diff(old_segments, "del", spans[0]))
    new_field = _render_field(f"{label}, edited", _render_diff(new_segments, "ins", spans[1]))
    return _COLUMNS.format(old_field + new_field)


def _render_run_card(
    metric: Metric,
    title: str,
    attempts: Sequence[Attempt],
    representative: Attempt | None,
    output: Markup | None,
    find_spans: SpanFinder,
) -> Markup:
    template = Markup("<section><header>{}<span>{}</span></header>{}</section>")
    if representative is None:
        return template.format(title, "", render_muted_text("No stored result."))
    has_repeats = len(attempts) > 1
    listed_attempts = attempts[:MAX_REPEAT_COUNT]
    chips = Markup().join(
        _render_score_chip(metric, attempt, is_outlined=has_repeats and attempt is representative)
        for attempt in listed_attempts
    )
    if len(attempts) > MAX_REPEAT_COUNT:
        chips += f"and {len(attempts) - MAX_REPEAT_COUNT:,} more"

    body = Markup()
    if output is not None:
        label = "Output of the outlined repeat" if has_repeats else "Output"
        body += _render_field(label, output or Markup("<i>(empty)</i>"))
    body += _render_error_and_explanation(representative, find_spans)
    other_repeats = [
        attempt
        for attempt in listed_attempts
        if attempt is not representative and (attempt.output or attempt.error)
    ]
    if other_repeats:
        body += _render_other_repeats(metric, other_repeats, find_spans)
    return template.format(title, chips, body)


def _render_other_repeats(metric: Metric, attempts: Sequence[Attempt], find_spans: SpanFinder) -> Markup:
    repeats = Markup().join(
        Markup("<div>{}{}{}</div>").format(
            _render_score_chip(metric, attempt),
            _render_field("Output", _render_text(attempt.output or "", "output", find_spans)),
            _render_error_and_explanation(attempt, find_spans),
        )
        for attempt in attempts
    )
    summary = format_count(len(attempts), "other repeat")
    return Markup("<details><summary>{}</summary>{}</details>").format(summary, repeats)


def _render_error_and_explanation(attempt: Attempt, find_spans: SpanFinder) -> Markup:
    fields = [("Error", "error", attempt.error), ("Grader's explanation", "explanation", attempt.explanation)]
    return Markup().join(
        _render_field(label, _render_text(text, column, find_spans)) for label, column, text in fields if text
    )


def _render_text(text: str, column: str, find_spans: SpanFinder) -> Markup:
    text = _truncate_text(text)
    return render_highlights(text, find_spans(text, column))


def _render_score_chip(metric: Metric, attempt: Attempt, *, is_outlined: bool = False) -> Markup:
    if attempt.score is None:
        text = "unscored" if attempt.status == "ok" else attempt.status
        tone = "caution"
    else:
        text = format_item_score(metric, attempt.score)
        tone = _TONES_BY_OUTCOME[attempt.is_passing(metric)]
    return render_chip(text, f"{tone} outlined" if is_outlined else tone)


def _render_field(label: str, content: Markup | str) -> Markup:
    return Markup("<div><small>{}</small><div class='text' dir='auto'>{}</div></div>").format(label, content)


def _render_diff(segments: DiffSegments, tag: str, spans: Sequence[Span]) -> Markup:
    """Return `segments` with `spans` highlighted, and the changed ones, right-trimmed, in `tag` elements."""
    parts: list[str] = []
    offset = 0
    for text, is_changed in segments:
        changed_text = text.rstrip() if is_changed else ""
        if is_changed:
            parts.append(Markup("<{0}>{1}</{0}>").format(tag, render_highlights(changed_text, spans, offset)))
        parts.append(render_highlights(text[len(changed_text) :], spans, offset + len(changed_text)))
        offset += len(text)
    return Markup().join(parts)


def _truncate_text(text: str) -> str:
    """Return both ends of a long `text`, because the answer is often at the end."""
    omitted_length = len(text) - MAX_TEXT_LENGTH
    if omitted_length <= 0:
        return text
    end_length = MAX_TEXT_LENGTH // 2
    return f"{text[:end_length]}\n[{omitted_length:,} characters omitted]\n{text[-end_length:]}"
