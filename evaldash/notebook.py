"""The `repr`, the HTML report and the Plotly figures of the API's results, which `Displayable` calls."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.drift import DriftReport
from evaldash.analysis.explanation.findings import Explanation
from evaldash.analysis.grader_audit import GraderAudit
from evaldash.analysis.items import ItemReport
from evaldash.analysis.planning import Plan
from evaldash.analysis.ranking import Ranking
from evaldash.analysis.sampling import Sample
from evaldash.analysis.sequential import SprtResult
from evaldash.api.export import CheckReport, ExportReport, QueryResult
from evaldash.api.ingest import IngestReport
from evaldash.api.init import WrittenPolicy
from evaldash.api.pull import PullReport
from evaldash.api.runs import Amendment, RunList
from evaldash.gating.backtest import Backtest
from evaldash.gating.job_verdict import JobVerdict
from evaldash.gating.signoff import Approval, Proposal
from evaldash.gating.verdict import Verdict
from evaldash.model.formatting import format_count
from evaldash.reports.backtest import build_backtest_report
from evaldash.reports.blocks import Block, Bullets, Code, Heading, Paragraph
from evaldash.reports.comparison import build_comparison_report
from evaldash.reports.drift import build_drift_report
from evaldash.reports.drift import format_headline as format_drift_headline
from evaldash.reports.escaping import escape_for_terminal
from evaldash.reports.explanation import build_explanation_report, summarize_explanation
from evaldash.reports.export import build_check_report, build_export_report, build_query_report
from evaldash.reports.grader import build_grader_report
from evaldash.reports.html import render_html_fragment
from evaldash.reports.ingest import build_ingest_report
from evaldash.reports.items import build_items_report
from evaldash.reports.job import build_gate_report
from evaldash.reports.planning import build_plan_report
from evaldash.reports.ranking import build_ranking_report
from evaldash.reports.review import summarize_proposal
from evaldash.reports.runs import build_amendment_report, build_runs_report
from evaldash.reports.sampling import build_sample_report
from evaldash.reports.sequential import build_sprt_report
from evaldash.reports.signoff import build_approval_report, build_proposal_report, build_pull_report
lazy from evaldash.charts.results import build_result_figures
lazy from evaldash.charts.style import to_plotly_figure

MAX_SUMMARY_LENGTH = 200
FIGURE_TEMPLATE = "plotly_white"


def format_repr(result: object) -> str:
    """Return one line with the class of `result` and its summary, which is usually its report's headline."""
    summary = textwrap.shorten(_summarize_result(result), MAX_SUMMARY_LENGTH, placeholder=" ...")
    return f"<{type(result).__name__}: {escape_for_terminal(summary.removesuffix('.'))}>"


def render_report(result: object) -> str:
    """Return the report of `result` as an HTML fragment, with all of its text escaped."""
    return render_html_fragment(REPORT_BUILDERS[type(result)](result))


def build_figures(result: object) -> dict[str, Any]:
    """Return the Plotly figures of `result`, by name."""
    return {
        name: to_plotly_figure(figure, validate=True, template=FIGURE_TEMPLATE)
        for name, figure in build_result_figures(result).items()
    }


def _summarize_result(result: object) -> str:
    match result:
        case QueryResult():
            return f"{format_count(len(result.arrow), 'row')} of {', '.join(result.arrow.column_names)}"
        case RunList():
            return format_count(len(result.runs), "removed run" if result.removed else "run")
        case DriftReport():
            return format_drift_headline(result)
        case Explanation():
            return summarize_explanation(result)
    for block in REPORT_BUILDERS[type(result)](result):
        if isinstance(block, Heading | Paragraph):
            return block.text
        if isinstance(block, Bullets) and block.items:
            return block.items[0]
    return "empty"


def _build_proposal_report(proposal: Proposal) -> list[Block]:
    """Return the command's report, after what it prints as an error: the blockers and findings to accept."""
    findings = [*proposal.blockers, *(f"{name}: {message}" for name, message in proposal.to_accept.items())]
    return [Heading(summarize_proposal(proposal), 1), Bullets(findings), *build_proposal_report(proposal)]


def _build_query_report(result: QueryResult) -> list[Block]:
    """Return the rows, and the omissions that the command prints to standard error."""
    notes = [*result.damaged]
    if result.n_locked:
        notes.append(f"Left out: {format_count(result.n_locked, 'holdout item')}.")
    return [*build_query_report(result), Bullets(notes)]


def _build_policy_report(policy: WrittenPolicy) -> list[Block]:
    return [Heading(f"Limits for {format_count(len(policy.suites), 'suite')}", 1), Code(policy.text)]


REPORT_BUILDERS: dict[type, Callable[[Any], Sequence[Block]]] = {
    Amendment: build_amendment_report,
    Approval: build_approval_report,
    Backtest: build_backtest_report,
    CheckReport: build_check_report,
    Comparison: build_comparison_report,
    DriftReport: build_drift_report,
    Explanation: build_explanation_report,
    ExportReport: build_export_report,
    GraderAudit: build_grader_report,
    IngestReport: build_ingest_report,
    ItemReport: build_items_report,
    JobVerdict: build_gate_report,
    Plan: build_plan_report,
    Proposal: _build_proposal_report,
    PullReport: build_pull_report,
    QueryResult: _build_query_report,
    Ranking: build_ranking_report,
    RunList: build_runs_report,
    Sample: build_sample_report,
    SprtResult: build_sprt_report,
    Verdict: build_gate_report,
    WrittenPolicy: _build_policy_report,
}
