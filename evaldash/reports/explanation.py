"""The report of an explanation."""

from evaldash.analysis.explanation.findings import Example, Explanation, Finding
from evaldash.model.formatting import format_count, format_p_value_clause, truncate_middle
from evaldash.model.metric import Metric
from evaldash.reports.blocks import Block, Bullets, Code, Heading, Paragraph
from evaldash.stats.patterns import MIN_SUPPORT

LIKELY_CAUSES_TITLE = "Likely causes"
MAX_LISTED_ITEMS = 5
MAX_LIKELY_CAUSES = 3  # in a gate's report
MAX_SENTENCE_LENGTH = 400  # a quoted token, such as encoded data, can have any length


def build_explanation_report(explanation: Explanation) -> list[Block]:
    """Return the report of `explanation`. It quotes model output unless `explanation` is redacted."""
    title = (
        f"{explanation.candidate.run_id} against {explanation.baseline.run_id} on {explanation.metric.name}"
    )
    blocks: list[Block] = [Heading(title, level=1), Paragraph(summarize_explanation(explanation))]
    for number, finding in enumerate(explanation.findings, 1):
        blocks.append(Heading(f"Finding {number}: {finding.kind}, {format_p_value_clause(finding.p_value)}"))
        blocks.append(Paragraph(finding.description))
        blocks.append(Paragraph(f"Items: {_format_item_ids(finding)}"))
        if finding.example:
            blocks.append(Code(_format_example(finding.example)))
    method_notes = [describe_method(explanation)] if explanation.findings else []
    if notes := [*explanation.notes, *method_notes]:
        blocks += [Heading("Notes"), Bullets(notes)]
    return blocks


def build_likely_causes(explanation: Explanation, primary_metric: Metric, max_rows: int) -> list[Block]:
    """Return a short section for a gate's report, with at most `max_rows` of the best findings.

    The title names the metric of `explanation` unless that is `primary_metric`.
    """
    title = LIKELY_CAUSES_TITLE
    if explanation.metric.name != primary_metric.name:
        title += f" on {explanation.metric.name}"
    listed_findings = explanation.findings[: min(max_rows, MAX_LIKELY_CAUSES)]
    lines = [" ".join(format_sentences(finding)) for finding in listed_findings]
    if omitted_count := len(explanation.findings) - len(listed_findings):
        lines.append(f"{format_count(omitted_count, 'further finding')} in the JSON report.")
    summary = Paragraph(" ".join([summarize_explanation(explanation), *explanation.notes]))
    return [Heading(title), summary, Bullets(lines)] if lines else [Heading(title), summary]


def format_sentences(finding: Finding) -> list[str]:
    """Return the sentences of `finding`, each shortened to `MAX_SENTENCE_LENGTH` characters."""
    return [truncate_middle(sentence, MAX_SENTENCE_LENGTH) for sentence in finding.sentences]


def summarize_explanation(explanation: Explanation) -> str:
    """Return how many items regressed and how many of them remain unexplained."""
    if explanation.incomparability_reason:
        return f"The runs cannot be compared: {explanation.incomparability_reason}."
    regressed_count = len(explanation.regressed_item_ids)
    if not regressed_count:
        return "No item broke, newly errored or worsened markedly."
    subject = f"{format_count(regressed_count, 'item')} regressed"
    if regressed_count < MIN_SUPPORT:
        return f"{subject}. A pattern needs at least {MIN_SUPPORT} items to be distinguishable from chance."
    if not explanation.findings:
        return f"{subject}. The search found nothing that they share beyond chance."
    unexplained_count = len(explanation.unexplained_item_ids)
    return (
        f"{subject}: {regressed_count - unexplained_count:,} covered by "
        f"{format_count(len(explanation.findings), 'finding')}, {unexplained_count:,} unexplained."
    )


def describe_method(explanation: Explanation) -> str:
    """Return how the p-values of `explanation` are corrected, and what a finding does not establish."""
    return (
        f"P-values are corrected for the whole search (alpha {explanation.alpha:g}). "
        "A finding is an association, which need not be the cause."
    )


def _format_item_ids(finding: Finding) -> str:
    omitted_count = len(finding.item_ids) - MAX_LISTED_ITEMS
    listed_ids = ", ".join(finding.item_ids[:MAX_LISTED_ITEMS])
    return f"{listed_ids} and {omitted_count:,} more" if omitted_count > 0 else listed_ids


def _format_example(example: Example) -> str:
    """Return the example with one line for each run, or a single line if the runs' texts are equal."""
    texts = {"baseline:  ": example.baseline, "candidate: ": example.candidate}
    if example.baseline == example.candidate:
        texts = {"": example.candidate}
    lines = [f"{label}{text!r}" for label, text in texts.items() if text is not None]
    return "\n".join([f"{example.column} of {example.item_id}", *lines])
