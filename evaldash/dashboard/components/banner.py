"""The banner at the top of a page, which states the verdict."""

from collections.abc import Iterable, Sequence

import streamlit as st
from markupsafe import Markup

from evaldash.charts import style
from evaldash.dashboard.components.markup import render_inline_text, render_muted_text
from evaldash.gating.checks import CheckResult
from evaldash.gating.review import Review
from evaldash.gating.verdict import Verdict
from evaldash.model import formatting
from evaldash.reports import review as review_text
from evaldash.reports.verdict import VERDICT_LABELS

_TONE_BY_OUTCOME = {"pass": "better", "fail": "worse", "incomplete": "caution", "floors_only": "caution"}
_COLOUR_BY_TONE = {
    "better": style.BETTER_COLOUR,
    "worse": style.WORSE_COLOUR,
    "caution": style.CAUTION_COLOUR,
}
_SYMBOL_AND_TONE_BY_CHECK_STATE = {
    "failed": ("✕", "worse"),
    "undecided": ("?", "caution"),
    "passed": ("✓", "better"),
}

VERDICT_COLOURS = {
    VERDICT_LABELS[outcome]: _COLOUR_BY_TONE[tone] for outcome, tone in _TONE_BY_OUTCOME.items()
}


def get_verdict_tone(review: Review) -> str:
    """Return the CSS class that colours the review's verdict."""
    return _TONE_BY_OUTCOME[review.verdict.verdict] if review.verdict else "neutral"


def show_notes(notes: Sequence[str]) -> None:
    """Show `notes` in a neutral box, or nothing if there are none."""
    if notes:
        st.html(Markup("<div class='banner neutral'>{}</div>").format(render_notes(notes)))


def show_banner(label: str, tone: str, sentence: str, body: Markup) -> None:
    """Show a banner in the colour `tone`, headed by `label` and `sentence`."""
    template = Markup("<div class='banner {}'><h2><b class='stamp'>{}</b> {}</h2>{}</div>")
    st.html(template.format(tone, label, render_inline_text(sentence), body))


def show_verdict(review: Review) -> None:
    """Show the gate's summary, its warnings, the checks that did not pass, and the verdict's origin."""
    notes = [review_text.describe_candidate_signoff(review), review_text.describe_verdict_origin(review)]
    body = render_notes([" ".join(filter(None, notes))])
    if verdict := review.verdict:
        passed_checks = [check for check in verdict.checks if check.passed and not check.undecided]
        undecided_checks = [check for check in verdict.checks if check.passed and check.undecided]
        open_checks = [*verdict.failed_checks, *undecided_checks]
        body = render_warnings(_list_warnings(review, verdict)) + render_checks(verdict, open_checks) + body
        if verdict.failed_checks and not verdict.policy.path:
            body += render_muted_text(review_text.DEFAULT_POLICY_NOTE)
        if passed_checks:
            noun = "other check" if open_checks else "check"
            body += Markup("<details><summary>{} passed</summary>{}</details>").format(
                formatting.format_count(len(passed_checks), noun), render_checks(verdict, passed_checks)
            )
    label = review_text.format_outcome_label(review)
    show_banner(label, get_verdict_tone(review), review_text.summarize_review(review), body)


def render_checks(verdict: Verdict, checks: Sequence[CheckResult]) -> Markup:
    """Return a description list with the title and the message of each of the verdict's `checks`."""
    rows = []
    for check in checks:
        symbol, tone = _SYMBOL_AND_TONE_BY_CHECK_STATE[check.state]
        title = review_text.format_check_title(verdict, check)
        rows.append(
            Markup("<dt class='{}'>{} {}</dt><dd>{}</dd>").format(
                tone, symbol, title, render_inline_text(check.message)
            )
        )
    return Markup("<dl>{}</dl>").format(Markup("").join(rows)) if rows else Markup("")


def render_warnings(warnings: Iterable[str | None]) -> Markup:
    """Return a line for each of `warnings` that is not None."""
    return Markup("").join(
        Markup("<div>{}</div>").format(render_inline_text(warning)) for warning in warnings if warning
    )


def render_notes(notes: Iterable[str | None]) -> Markup:
    """Return a muted paragraph for each of `notes` that is not None."""
    return Markup("").join(render_muted_text(note) for note in notes if note)


def _list_warnings(review: Review, verdict: Verdict) -> list[str | None]:
    """Return what qualifies the verdict: doubtful inputs, disabled checks and unpaired results."""
    warnings: list[str | None] = []
    # The gate warns about a candidate that equals the baseline, but here the page has paired them itself.
    if review.recorded_at or not review.is_self_comparison:
        warnings += [f"Warning: {warning}" for warning in verdict.warnings]
    warnings.append(review_text.describe_disabled_checks(verdict))
    if review.has_difference:
        warnings.append(review_text.describe_added_and_edited_items(verdict.evaluated_comparison))
    return warnings
