"""The report of a comparison."""

from collections.abc import Sequence

import numpy as np

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.difference import Difference, Flips
from evaldash.analysis.history import encode_buckets
from evaldash.analysis.tables import to_rows
from evaldash.errors import format_name_list
from evaldash.model import formatting
from evaldash.model.formatting import MISSING_VALUE, truncate_middle
from evaldash.reports import comparison_text
from evaldash.reports.blocks import Block, Bullets, Details, Heading, Paragraph, Table
lazy from evaldash.reports.corrected_scores import build_corrected_blocks

DEFAULT_MAX_ROWS = 15

_MAX_LISTED_IDS = 8
_MAX_BUCKET_CELL_LENGTH = 30
_UNPAIRED_LABELS = {
    "error": "Newly errored",
    "skipped": "Newly skipped",
    "unscored": "Newly unscored",
    "missing": "Missing from the candidate",
    "added": "Added",
    "edited": "Expected answer changed",
    "newly_scored": "Scored only in the candidate",
}


def build_comparison_report(comparison: Comparison, max_rows: int = DEFAULT_MAX_ROWS) -> list[Block]:
    """Return the headline, warnings and details of `comparison`, with at most `max_rows` rows per table."""
    blocks: list[Block] = [Heading(comparison_text.format_headline(comparison), 1)]
    if comparison.warnings:
        blocks.append(Bullets(comparison.warnings))
    if comparison.corrected:
        blocks += [*build_corrected_blocks(comparison.corrected), Heading("As scored by the grader")]
    return blocks + build_detail_blocks(comparison, max_rows)


def build_detail_blocks(comparison: Comparison, max_rows: int = DEFAULT_MAX_ROWS) -> list[Block]:
    """Return the blocks below the headline, with at most `max_rows` rows per table."""
    blocks: list[Block] = [Bullets(_describe_statistics(comparison))]
    if comparison.overall.flips:
        blocks.append(_build_flip_table(comparison.overall.flips))
    if len(comparison.buckets) > 1:
        blocks += [
            Heading("Buckets, worst first"),
            _build_bucket_table(comparison, max_rows),
            Paragraph(comparison_text.describe_significance_level(comparison)),
        ]
    if comparison.comparable and not comparison.test_config.unpaired:
        blocks += _build_changed_item_blocks(comparison, max_rows)
    if other_metrics := comparison.metrics[1:]:
        blocks += [Heading("Other metrics"), build_difference_table("Metric", other_metrics, max_rows)]
    if unpaired_lines := describe_unpaired_items(comparison):
        blocks += [Heading("Items that are not paired"), Bullets(unpaired_lines)]
        blocks += _build_unpaired_table(comparison, max_rows)
    if comparison.label_changes:
        blocks.append(Details("Labels that differ", [_build_label_table(comparison, max_rows)]))
    return blocks


def describe_scores(comparison: Comparison) -> list[str]:
    """Return one line each for the baseline and the candidate, with its score."""
    sides = (
        ("Baseline", comparison.baseline, comparison.overall.baseline),
        ("Candidate", comparison.candidate, comparison.overall.candidate),
    )
    return [
        f"{role} {comparison_text.describe_run(run)}: "
        f"{comparison_text.format_estimate(comparison.metric, estimate)}"
        for role, run, estimate in sides
    ]


def build_difference_table(name_header: str, differences: Sequence[Difference], max_rows: int) -> Table:
    """Return a table of the first `max_rows` of `differences`, whose first column is titled `name_header`."""
    header = [name_header, "Items", "Baseline", "Candidate", "Change", "95% interval", "Adjusted p", "Result"]
    rows = [_format_difference_row(difference) for difference in differences[:max_rows]]
    return Table(header, rows, align="lrrrrrr", omitted_row_count=len(differences) - len(rows))


def describe_unpaired_items(comparison: Comparison) -> list[str]:
    """Return one line per kind of unpaired item, with its count and its first ids."""
    lines = []
    counts = comparison.changes.counts
    for kind, label in _UNPAIRED_LABELS.items():
        count = counts[kind]
        if count:
            ids = comparison.pairing.get_item_ids(comparison.changes.select_indices(kind)[:_MAX_LISTED_IDS])
            suffix = f" and {count - len(ids):,} more" if count > len(ids) else ""
            lines.append(f"{label} ({count:,}): {format_name_list(map(truncate_middle, ids))}{suffix}")
    if comparison.accounting.ids_look_renamed:
        lines.append("The ids look renamed. Items pair by id: restore the old ids, or use a new baseline.")
    return lines


def _describe_statistics(comparison: Comparison) -> list[str]:
    pairing, overall = comparison.pairing, comparison.overall
    lines: list[str | None] = [*describe_scores(comparison)]
    if comparison.comparable:
        lines += [
            comparison_text.describe_two_run_test(overall),
            comparison_text.describe_history_test(overall),
            comparison_text.describe_detectable_drop(overall),
        ]
    elif not pairing.shared.any() and not pairing.find_incomparability_reason(comparison.metric.name):
        lines.append(
            "If the runs sampled different items from one pool, `compare --unpaired` tests their means."
        )
    lines.append(comparison_text.describe_holdout(comparison))
    return [line for line in lines if line]


def _format_difference_row(difference: Difference) -> list[str]:
    metric = difference.metric
    baseline, candidate = difference.baseline, difference.candidate
    name = metric.name if difference.bucket is None else difference.bucket
    return [
        truncate_middle(name, comparison_text.MAX_NAME_LENGTH),
        formatting.format_integer(difference.n_paired or (candidate.n if candidate else 0)),
        formatting.format_score(metric, baseline.mean if baseline else None),
        formatting.format_score(metric, candidate.mean if candidate else None),
        formatting.format_delta(metric, difference.delta, unit=False),
        formatting.format_delta_interval(metric, difference.ci),
        comparison_text.format_adjusted_p_value(difference),
        comparison_text.format_change_label(difference),
    ]


def _build_bucket_table(comparison: Comparison, max_rows: int) -> Table:
    """Return the bucket table, with a column for the results of unpaired items where a bucket has any."""
    table = build_difference_table("Bucket", comparison.buckets, max_rows)
    unguarded = comparison.accounting.unguarded
    if not unguarded.any():
        return table
    codes, names = encode_buckets(comparison.pairing.bucket)
    rows = []
    for bucket, row in zip(comparison.buckets, table.rows, strict=False):
        scores = comparison.scores.candidate.value[unguarded & (codes == names.index(bucket.bucket or ""))]
        cell = ""
        if len(scores):
            cell = f"{len(scores):,} at {formatting.format_score(comparison.metric, float(scores.mean()))}"
        rows.append([*row, cell])
    return Table([*table.header, "Not paired"], rows, table.align, table.omitted_row_count)


def _build_unpaired_table(comparison: Comparison, max_rows: int) -> list[Block]:
    """Return a table of the scored items that have no valid baseline score, the worst result first."""
    metric = comparison.metric
    indices = np.flatnonzero(comparison.accounting.unguarded & ~comparison.pairing.hidden)
    if not (comparison.comparable and len(indices)):
        return []
    indices = indices[np.argsort(metric.sign * comparison.scores.candidate.value[indices], kind="stable")]
    rows = [
        [
            truncate_middle(row["item_id"]),
            _format_bucket_cell(row["bucket"]),
            row["change"].replace("_", " "),
            comparison_text.format_item_score(metric, row["baseline"], row["baseline_repeats"]),
            comparison_text.format_item_score(metric, row["candidate"], row["candidate_repeats"]),
        ]
        for row in to_rows(comparison.changes.to_columns(indices[:max_rows]))
    ]
    header = ["Item", "Bucket", "Status", "Baseline", "Candidate"]
    return [Table(header, rows, omitted_row_count=len(indices) - len(rows))]


def _build_label_table(comparison: Comparison, max_rows: int) -> Table:
    changes = list(comparison.label_changes.items())
    rows = [
        [truncate_middle(text or MISSING_VALUE) for text in (name, *values)]
        for name, values in changes[:max_rows]
    ]
    return Table(["Label", "Baseline", "Candidate"], rows, omitted_row_count=len(changes) - len(rows))


def _build_flip_table(flips: Flips) -> Table:
    rows = [
        ["Baseline passes", f"{flips.both_pass:,}", f"{flips.broken:,} broken"],
        ["Baseline fails", f"{flips.fixed:,} fixed", f"{flips.both_fail:,}"],
    ]
    return Table(["", "Candidate passes", "Candidate fails"], rows, align="lrr")


def _build_changed_item_blocks(comparison: Comparison, max_rows: int) -> list[Block]:
    """Return the broken and the fixed items or, if none flipped, the items whose score changed."""
    counts = comparison.changes.counts
    has_flips = counts["broken"] or counts["fixed"]
    loss_kind, gain_kind = ("broken", "fixed") if has_flips else ("worse", "better")
    blocks: list[Block] = []
    if counts[loss_kind]:
        blocks.append(Heading(f"{loss_kind.capitalize()} items ({counts[loss_kind]:,})"))
        blocks.append(_build_item_table(comparison, loss_kind, max_rows))
    if counts[gain_kind]:
        table = _build_item_table(comparison, gain_kind, max_rows // 3)
        blocks.append(Details(f"{gain_kind.capitalize()} items ({counts[gain_kind]:,})", [table]))
    return blocks


def _build_item_table(comparison: Comparison, kind: str, max_rows: int) -> Table:
    rows = comparison.list_flipped_items(kind, max_rows=max_rows)
    columns = {"Item": [truncate_middle(row["item_id"]) for row in rows]}
    if comparison.buckets:
        columns["Bucket"] = [_format_bucket_cell(row["bucket"]) for row in rows]
    for role in "baseline", "candidate":
        columns[role.capitalize()] = [
            comparison_text.format_item_score(comparison.metric, row[role], row[f"{role}_repeats"])
            for row in rows
        ]
    if any(row["past"] for row in rows):
        columns["On the mainline"] = [comparison_text.describe_item_history(row) for row in rows]
        columns["Caused by this change?"] = [
            comparison_text.describe_flip_cause(comparison, row) for row in rows
        ]
    return Table(
        header=list(columns),
        rows=list(zip(*columns.values(), strict=True)),
        omitted_row_count=comparison.changes.counts[kind] - len(rows),
    )


def _format_bucket_cell(bucket: str | None) -> str:
    return truncate_middle(bucket or MISSING_VALUE, _MAX_BUCKET_CELL_LENGTH)
