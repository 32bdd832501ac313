"""The gate's result as an HTML report, with its charts."""

from functools import partial

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.difference import Difference
from evaldash.gating.checks import compute_bucket_scores, get_bound_name
from evaldash.gating.verdict import Verdict
from evaldash.model import formatting
from evaldash.reports.blocks import Block, Heading
from evaldash.reports.comparison_text import format_change_label
from evaldash.reports.html import render_html
from evaldash.reports.job import GateResult, combine_reports, format_gate_headline
from evaldash.reports.svg import IntervalRow, build_interval_plot
from evaldash.reports.verdict import build_verdict_report

_MAX_TABLE_ROWS = 500
_MAX_PLOT_ROWS = 40


def render_verdict_page(result: GateResult) -> str:
    """Return one self-contained HTML file for `result`."""
    return render_html(format_gate_headline(result), combine_reports(result, _build_report_with_charts))


def _build_report_with_charts(verdict: Verdict) -> list[Block]:
    heading, checks, *details = build_verdict_report(verdict, _MAX_TABLE_ROWS)
    comparison = verdict.evaluated_comparison
    chart = _build_change_chart(comparison) if comparison.comparable else _build_score_chart(verdict)
    return [heading, checks, *chart, *_build_holdout_chart(comparison), *details]


def _build_change_chart(comparison: Comparison) -> list[Block]:
    metric = comparison.metric
    format_delta = partial(formatting.format_delta, metric, unit=False)

    def build_row(label: str, difference: Difference) -> IntervalRow:
        note = f"{format_delta(difference.delta)}, {format_change_label(difference)}"
        return IntervalRow(label, difference.delta or 0.0, difference.ci, note, difference.change)

    rows = [build_row("Whole suite", comparison.overall)]
    if len(comparison.buckets) > 1:
        paired_buckets = [bucket for bucket in comparison.buckets if bucket.delta is not None]
        rows += [build_row(bucket.bucket or "", bucket) for bucket in paired_buckets[:_MAX_PLOT_ROWS]]
    unit = " in points" if metric.is_rate else ""
    title = f"Change in {metric.name}{unit}, with 95% intervals"
    return [Heading(title), build_interval_plot(title, rows, format_delta, 0.0)]


def _build_score_chart(verdict: Verdict) -> list[Block]:
    """Return a chart of the scores that the floors checked, for a run that was not compared."""
    if verdict.score is None:
        return []
    metric, thresholds = verdict.evaluated_comparison.metric, verdict.thresholds[0]
    format_score = partial(formatting.format_score, metric)
    failed_buckets = {name for check in verdict.failed_checks if not check.metric for name in check.buckets}
    scores = {name: score for name, (score, _) in compute_bucket_scores(verdict.evaluated_comparison).items()}
    rows = [IntervalRow("Whole suite", verdict.score, None, format_score(verdict.score))]
    for name in sorted(scores, key=lambda name: metric.sign * scores[name])[:_MAX_PLOT_ROWS]:
        if name in failed_buckets:
            rows.append(
                IntervalRow(name, scores[name], None, f"{format_score(scores[name])}, failed", "worse")
            )
        else:
            rows.append(IntervalRow(name, scores[name], None, format_score(scores[name])))
    bound = thresholds.bucket_bound if scores else thresholds.bound
    bound_name = f"bucket {get_bound_name(metric)}" if scores else get_bound_name(metric)
    title = metric.name if bound is None else f"{metric.name}, with the {bound_name} dashed"
    return [Heading(title), build_interval_plot(title, rows, format_score, bound)]


def _build_holdout_chart(comparison: Comparison) -> list[Block]:
    if comparison.holdout is None:
        return []
    format_score = partial(formatting.format_score, comparison.metric)
    estimates = {
        "Candidate, dev": comparison.overall.candidate,
        "Candidate, holdout": comparison.holdout.candidate,
    }
    if comparison.comparable:
        baselines = {
            "Baseline, dev": comparison.overall.baseline,
            "Baseline, holdout": comparison.holdout.baseline,
        }
        estimates = baselines | estimates
    rows = [
        IntervalRow(label, estimate.mean, estimate.ci, format_score(estimate.mean))
        for label, estimate in estimates.items()
        if estimate
    ]
    title = "The gap between dev and holdout"
    return [Heading(title), build_interval_plot(title, rows, format_score)] if rows else []
