"""The gate's result for one suite or several: as a report, a pull-request comment or an issue body."""

import re
from collections.abc import Callable

from evaldash.errors import format_name_list
from evaldash.gating.job_verdict import JobVerdict
from evaldash.gating.verdict import Verdict
from evaldash.model import formatting
from evaldash.model.files import build_slug
from evaldash.reports.blocks import Block, Bullets, Details, Heading
from evaldash.reports.comparison import DEFAULT_MAX_ROWS
from evaldash.reports.verdict import (
    VERDICT_LABELS,
    build_verdict_report,
    format_gate_name,
    format_verdict_headline,
)
lazy from evaldash.reports.markdown import render_markdown

type GateResult = Verdict | JobVerdict

MAX_COMMENT_BYTES = 60_000  # GitHub takes 65,536 characters
_COMMENT_ROW_LIMITS = (25, 10, 3, 0)  # tried in order until the comment fits
_MAX_HEADLINE_LENGTH = 500
_MAX_NAMED_SUITES = 5
_CAUSE_DESCRIPTIONS = {
    "change": "got worse with this change",
    "mainline": "already failed on the mainline",
    "errors": "had missing results",
    "baseline": "cannot pass without a sign-off",
}
_MARKER_LINE_START = re.compile(r"^(?=<!-- evaldash:)", re.MULTILINE)


def format_gate_headline(result: GateResult) -> str:
    """Return the outcome's label, and a sentence that says which suites cause it and why."""
    if isinstance(result, Verdict):
        return format_verdict_headline(result)
    red_gates = [gate for gate in result.gates_worst_first if gate.needs_attention]
    clauses = [
        f"{format_name_list(names, _MAX_NAMED_SUITES)} {description}"
        for cause, description in _CAUSE_DESCRIPTIONS.items()
        if (names := [format_gate_name(gate) for gate in red_gates if gate.cause == cause])
    ]
    if result.missing_suites:
        clauses.append(f"{format_name_list(result.missing_suites, _MAX_NAMED_SUITES)} did not run")
    pass_count = sum(gate.verdict == "pass" for gate in result.gates)
    tally = f"{pass_count} of {len(result.gates) + len(result.missing_suites)} suites passed."
    return f"{VERDICT_LABELS[result.verdict]}: {'; '.join(clauses) + '. ' if clauses else ''}{tally}"


def describe_missing_suite(suite: str) -> str:
    return (
        f"{suite}: INCOMPLETE: the job has no results for this suite. Run it. If that is intended, "
        "pass --suite or set `required = false` for it in the policy."
    )


def build_gate_report(result: GateResult, max_rows: int = DEFAULT_MAX_ROWS) -> list[Block]:
    """Return the report of `result`, in which no table has more than `max_rows` rows."""
    return combine_reports(result, lambda verdict: build_verdict_report(verdict, max_rows))


def combine_reports(result: GateResult, build_report: Callable[[Verdict], list[Block]]) -> list[Block]:
    """Return `build_report` of one verdict, or for a job a summary and a section for each suite."""
    if isinstance(result, Verdict):
        return build_report(result)
    blocks = _build_summary(result)
    for gate in result.gates_worst_first:
        _, *body = build_report(gate)
        title = f"{format_gate_name(gate)}: {VERDICT_LABELS[gate.verdict]}"
        blocks += [Heading(title, 1), *body] if gate.needs_attention else [Details(title, body)]
    return blocks


def render_gate_comment(result: GateResult) -> str:
    """Return Markdown that fits one pull-request comment. CI finds the comment again by its first line."""
    marker = format_comment_marker(result)
    for max_rows in _COMMENT_ROW_LIMITS:
        text = f"{marker}\n{render_markdown(build_gate_report(result, max_rows))}"
        if len(text.encode()) <= MAX_COMMENT_BYTES:
            return text
    if isinstance(result, JobVerdict):
        text = f"{marker}\n{render_markdown(_build_summary(result))}"
        if len(text.encode()) <= MAX_COMMENT_BYTES:
            return text
    headline = formatting.truncate_middle(format_gate_headline(result), _MAX_HEADLINE_LENGTH)
    return f"{marker}\n{render_markdown([Heading(headline, 1)])}"


def format_comment_marker(result: GateResult) -> str:
    """Return an HTML comment that is unique to the lane and to the suites and systems of `result`."""
    if isinstance(result, Verdict):
        return f"<!-- evaldash:{result.policy.lane}:{build_slug(format_gate_name(result))} -->"
    suites = sorted({*(gate.candidate.suite for gate in result.gates), *result.missing_suites})
    return f"<!-- evaldash:{result.lane}:{build_slug('+'.join(suites))} -->"


def update_issue_body(body: str, result: GateResult) -> str:
    """Return the issue `body` with the section of `result` replaced, or removed if it is green.

    The sections of other gates are kept. A `body` that no gate wrote is only replaced by a red result.
    """
    marker = format_comment_marker(result)
    preamble, *sections = _MARKER_LINE_START.split(body)
    other_sections = [section.strip() for section in sections if not section.startswith(marker)]
    if result.needs_attention:
        return "\n\n".join([*other_sections, render_gate_comment(result)])
    return body if preamble or len(other_sections) == len(sections) else "\n\n".join(other_sections)


def _build_summary(job: JobVerdict) -> list[Block]:
    lines = [f"{format_gate_name(gate)}: {format_verdict_headline(gate)}" for gate in job.gates_worst_first]
    return [
        Heading(format_gate_headline(job), 1),
        Bullets([*map(describe_missing_suite, job.missing_suites), *lines]),
    ]
