"""The reports of the `export`, `sql` and `check` commands."""

import json
from typing import Any

from evaldash.api.export import CheckReport, ExportReport, QueryResult
from evaldash.model.formatting import format_count, truncate_middle
from evaldash.reports.blocks import Block, Bullets, Heading, Paragraph, Table

MAX_ROWS = 1_000
MAX_CELL_LENGTH = 120


def build_export_report(report: ExportReport) -> list[Block]:
    results, runs = format_count(report.n_results, "result"), format_count(len(report.runs), "run")
    sentence = f"Wrote {results} of {runs} to {report.path}."
    return [
        Paragraph(f"{sentence} {describe_omitted_holdout(report.n_locked)}" if report.n_locked else sentence)
    ]


def describe_omitted_holdout(item_count: int) -> str:
    return f"Left out {format_count(item_count, 'locked holdout item')}; --holdout include shows them."


def build_query_report(result: QueryResult) -> list[Block]:
    rows = [list(row.values()) for row in result.to_rows(MAX_ROWS)]
    is_numeric = [any(type(value) in (int, float) for value in column) for column in zip(*rows, strict=True)]
    alignment = "".join("r" if is_number else "l" for is_number in is_numeric)
    cells = [[_format_cell(value) for value in row] for row in rows]
    return [Table(result.arrow.column_names, cells, alignment, len(result.arrow) - len(rows))]


def build_check_report(report: CheckReport) -> list[Block]:
    intact = f"{format_count(report.n_runs, 'run')} and {format_count(report.n_signoffs, 'sign-off')}"
    sentences = [
        f"The store is intact: {intact}." if report.ok else f"The store is damaged. Intact: {intact}."
    ]
    if report.leftovers:
        sentences.append(
            f"Deleted the temporary data of {format_count(report.leftovers, 'interrupted write')}."
        )
    if report.purged:
        sentences.append(f"Deleted {format_count(report.purged, 'file')} of removed and replaced runs.")
    blocks: list[Block] = [Paragraph(" ".join(sentences))]
    for heading, lines in ("Problems", report.problems), ("Quarantined", report.set_aside):
        if lines:
            blocks += [Heading(heading), Bullets(lines)]
    return blocks


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    if value is None or isinstance(value, str):
        return truncate_middle(value or "", MAX_CELL_LENGTH)
    return json.dumps(value, ensure_ascii=False)
