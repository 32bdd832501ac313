"""An audit of a grader as a report."""

from evaldash.analysis.grader_audit import ALPHA, ConfusionTable, GraderAgreement, GraderAudit, LengthBias
from evaldash.model.formatting import (
    MISSING_VALUE,
    FormattedNumber,
    format_count,
    format_delta,
    format_delta_interval,
    format_integer,
    format_p_value,
    format_p_value_clause,
    format_score,
    truncate_middle,
)
from evaldash.reports.blocks import Block, Bullets, Heading, Paragraph, Table
from evaldash.reports.corrected_scores import HEADING as CORRECTED_HEADING
from evaldash.reports.corrected_scores import build_score_table
from evaldash.reports.ranking import FRACTION

DEFAULT_MAX_ROWS = 15
MAX_TEXT_LENGTH = 40
GROUP_COLUMNS = ("Items", "Agreement", "Stricter", "More lenient")


def build_grader_report(audit: GraderAudit, max_rows: int = DEFAULT_MAX_ROWS) -> list[Block]:
    """Return the report of `audit`. No table has more than `max_rows` rows."""
    primary = audit.primary
    sentences = [*describe_agreement(primary), *audit.warnings]
    if audit.saved_label_count:
        sentences.append(f"Saved {format_count(audit.saved_label_count, 'label')} in the store.")
    blocks: list[Block] = [Heading(format_agreement_headline(primary), 1), Bullets(sentences)]
    blocks.append(build_confusion_table(primary))
    for comparison in audit.comparisons[1:]:
        blocks += [Heading(format_agreement_headline(comparison)), Bullets(describe_agreement(comparison))]
    if audit.corrected_scores:
        blocks += [Heading(CORRECTED_HEADING), *build_corrected_score_blocks(audit)]
    if primary.bucket_agreements:
        blocks += [Heading("Buckets, most disagreement first"), build_bucket_table(primary, max_rows)]
    if primary.length_bias:
        blocks += [Heading("Output length"), build_length_table(primary.length_bias)]
    if primary.disagreements:
        blocks += [Heading("Disagreements"), _build_disagreement_table(primary, max_rows)]
    return blocks


def build_corrected_score_blocks(audit: GraderAudit) -> list[Block]:
    """Return a table of the corrected scores of `audit`, and the reason for each that is missing."""
    reasons = [
        Paragraph(f"The score is not corrected, because {score.reason}.")
        for score in audit.corrected_scores
        if score.reason
    ]
    return [*build_score_table(audit.primary.metric, audit.corrected_scores, 1 - ALPHA), *reasons]


def format_agreement_headline(comparison: GraderAgreement) -> str:
    """Return the sentence that gives the agreement."""
    confusion = comparison.confusion
    outputs = format_count(confusion.item_count, "output")
    grader, reference = truncate_middle(comparison.grader), truncate_middle(comparison.reference)
    return f"Agreement of {grader} with {reference}: {confusion.agreement:.1%} of {outputs}"


def describe_agreement(comparison: GraderAgreement) -> list[str]:
    """Return sentences on the agreement, kappa, the shift in score, the buckets and the length bias."""
    metric = comparison.metric
    grader = truncate_middle(comparison.grader)
    sentences = []
    if not comparison.is_representative:
        sentences.append(
            "The labels are not a random sample, so these figures describe only the labelled items."
        )
    if ci := comparison.agreement_ci:
        sentences.append(f"The 95% CI of the agreement is {ci[0]:.1%} to {ci[1]:.1%}.")
    if comparison.kappa is None:
        sentences.append("Cohen's kappa is undefined, because every output has the same result.")
    else:
        kappa_ci = comparison.kappa_ci
        interval = f" (95% CI {kappa_ci[0]:.2f} to {kappa_ci[1]:.2f})" if kappa_ci else ""
        sentences.append(f"Cohen's kappa is {comparison.kappa:.2f}{interval}.")
    if (test := comparison.score_test) and test.ci and (p_value := comparison.score_p_value) is not None:
        sentences.append(
            f"On the same outputs, {grader} shifts the score by {format_delta(metric, test.delta)} "
            f"(95% CI {format_delta_interval(metric, test.ci)}, {format_p_value_clause(p_value)})."
        )
    sentences += [
        f"They disagree more in {truncate_middle(bucket.bucket)} than elsewhere "
        f"({bucket.confusion.agreement:.1%} agreement, adjusted {format_p_value_clause(bucket.p_adjusted)})."
        for bucket in comparison.bucket_agreements
        if bucket.is_significant
    ]
    if (bias := comparison.length_bias) and bias.is_significant:
        direction = "more lenient" if bias.correlation > 0 else "stricter"
        sentences.append(
            f"Relative to {truncate_middle(comparison.reference)}, {grader} is {direction} on longer outputs "
            f"than on shorter ones ({format_p_value_clause(bias.p_value)})."
        )
    return sentences


def build_confusion_table(comparison: GraderAgreement) -> Table:
    """Return the output counts, with the reference's result in rows and the grader's in columns."""
    confusion = comparison.confusion
    grader = truncate_middle(comparison.grader, MAX_TEXT_LENGTH)
    reference = truncate_middle(comparison.reference, MAX_TEXT_LENGTH)
    rows = [
        [f"{reference}: pass", format_integer(confusion.both_pass), format_integer(confusion.stricter)],
        [f"{reference}: fail", format_integer(confusion.more_lenient), format_integer(confusion.both_fail)],
    ]
    return Table(["", f"{grader}: pass", f"{grader}: fail"], rows, "lrr")


def _format_group(confusion: ConfusionTable) -> list[str]:
    """Return the cells of `GROUP_COLUMNS`."""
    return [
        format_integer(confusion.item_count),
        format_score(FRACTION, confusion.agreement),
        format_integer(confusion.stricter),
        format_integer(confusion.more_lenient),
    ]


def build_bucket_table(comparison: GraderAgreement, max_rows: int) -> Table:
    """Return the agreement in the first `max_rows` buckets."""
    buckets = comparison.bucket_agreements
    rows = [
        [truncate_middle(bucket.bucket), *_format_group(bucket.confusion), format_p_value(bucket.p_adjusted)]
        for bucket in buckets[:max_rows]
    ]
    return Table(["Bucket", *GROUP_COLUMNS, "Adjusted p"], rows, "lrrrrr", len(buckets) - len(rows))


def build_length_table(bias: LengthBias) -> Table:
    """Return the agreement in each bin of output length."""
    rows = [
        [
            FormattedNumber(f"{part.min_length:,} to {part.max_length:,}", part.min_length),
            *_format_group(part.confusion),
        ]
        for part in bias.bins
    ]
    return Table(["Characters", *GROUP_COLUMNS], rows, "lrrrr")


def _build_disagreement_table(comparison: GraderAgreement, max_rows: int) -> Table:
    disagreements = comparison.disagreements[:max_rows]
    text_columns = [name for name in ("expected", "output") if any(row[name] for row in disagreements)]
    rows = [
        [
            truncate_middle(row["item_id"]),
            truncate_middle(
                comparison.reference if row["direction"] == "stricter" else comparison.grader, 24
            ),
            *(
                truncate_middle(" ".join((row[name] or MISSING_VALUE).split()), MAX_TEXT_LENGTH)
                for name in text_columns
            ),
        ]
        for row in disagreements
    ]
    header = ["Item", "Passed only by", *(name.capitalize() for name in text_columns)]
    return Table(header, rows, omitted_row_count=len(comparison.disagreements) - len(rows))
