"""The figures of each kind of result, as its page first shows them."""

from functools import singledispatch

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.date_range import DateRange
from evaldash.analysis.drift import DriftReport
from evaldash.analysis.grader_audit import GraderAudit
from evaldash.analysis.heatmap import build_heatmap
from evaldash.analysis.items import ItemReport
from evaldash.analysis.planning import Plan
from evaldash.analysis.ranking import Ranking
from evaldash.analysis.score_series import build_bucket_series
from evaldash.analysis.sequential import SprtResult
from evaldash.charts import bucket_history, grader, holdout, ranking
from evaldash.charts.backtest import build_backtest_figure
from evaldash.charts.comparison import build_bucket_figure, select_plotted_buckets
from evaldash.charts.control_chart import ChartWindow, build_control_chart
from evaldash.charts.item_heatmap import build_item_heatmap
from evaldash.charts.item_timeline import build_timeline_figure
from evaldash.charts.power import build_power_figure
from evaldash.charts.sequential import build_path_figure
from evaldash.charts.signoffs import build_waterfall, has_total_change
from evaldash.charts.style import PlotlySpec
from evaldash.gating.backtest import Backtest
from evaldash.gating.job_verdict import JobVerdict
from evaldash.gating.signoff import Approval, Proposal
from evaldash.gating.verdict import Verdict

type Figures = dict[str, PlotlySpec]


@singledispatch
def build_result_figures(result: object) -> Figures:
    """Return the figures of `result` by name, without those for which it has no data."""
    return {}


@build_result_figures.register(Comparison)
def _build_comparison_figures(comparison: Comparison, verdict: Verdict | None = None) -> Figures:
    differences = select_plotted_buckets(comparison, verdict)
    return {"buckets": build_bucket_figure(differences)} if differences else {}


@build_result_figures.register(Verdict)
def _build_verdict_figures(verdict: Verdict) -> Figures:
    return _build_comparison_figures(verdict.comparison, verdict) if verdict.comparison else {}


@build_result_figures.register(JobVerdict)
def _build_job_figures(job: JobVerdict) -> Figures:
    """Return each verdict's figures as `SUITE/NAME`, or as `SUITE/SYSTEM/NAME` if a suite has several."""
    has_distinct_suites = len({verdict.candidate.suite for verdict in job.gates}) == len(job.gates)
    figures: Figures = {}
    for verdict in job.gates:
        prefix = verdict.candidate.suite
        if not has_distinct_suites:
            run = verdict.candidate
            prefix += f"/{run.system or run.labels.get('model', run.run_id)}"
        figures |= {f"{prefix}/{name}": figure for name, figure in _build_verdict_figures(verdict).items()}
    return figures


@build_result_figures.register(Proposal)
@build_result_figures.register(Approval)
def _build_signoff_figures(result: Proposal | Approval) -> Figures:
    verdict = result.verdict if isinstance(result, Proposal) else result.proposal.verdict
    figures = _build_verdict_figures(verdict)
    if has_total_change(result.signoffs):
        figures["signoffs"] = build_waterfall(verdict.evaluated_comparison.metric, result.signoffs)
    return figures


@build_result_figures.register(ItemReport)
def _build_item_figures(report: ItemReport) -> Figures:
    history = report.history
    columns = report.selected_columns
    if not (history.runs and len(columns)):
        return {}
    if report.details:
        return {"timeline": build_timeline_figure(history, report.details.timeline)}
    grid = build_heatmap(report, columns, slice(0, len(history.runs)))
    return {"heatmap": build_item_heatmap(history, columns, grid)}


@build_result_figures.register(DriftReport)
def _build_drift_figures(report: DriftReport) -> Figures:
    if not report.overall.n_items.any():
        return {}
    rows = slice(0, len(report.runs))
    alarms = report.select_alarms(None, DateRange())
    window = ChartWindow(report, report.overall, rows)
    figures = {"control_chart": build_control_chart(window, alarms, next(iter(alarms), None))}
    if report.buckets:
        page = build_bucket_series(report, rows)[: bucket_history.PANELS_PER_PAGE]
        figures["buckets"] = bucket_history.build_bucket_panels(report, page, rows)
    if len(holdout.select_charted_rows(report, rows)):
        figures["holdout"] = holdout.build_holdout_figure(report, rows)
    return figures


@build_result_figures.register(Ranking)
def _build_ranking_figures(result: Ranking) -> Figures:
    figures = {}
    if ranking.list_systems_with_cost(result):
        figures["cost"] = ranking.build_cost_figure(result)
    if len(result.bucket_item_counts) > 1:
        figures["buckets"] = ranking.build_bucket_heatmap(result)
    if all_series := ranking.select_default_series(result.series, result):
        figures["history"] = ranking.build_history_figure(all_series, result.metric)
    return figures


@build_result_figures.register(GraderAudit)
def _build_grader_figures(audit: GraderAudit) -> Figures:
    figures = {}
    if audit.primary.bucket_agreements:
        figures["buckets"] = grader.build_bucket_figure(audit.primary)
    if audit.primary.length_bias:
        figures["length"] = grader.build_length_figure(audit.primary.length_bias)
    return figures


@build_result_figures.register(Plan)
def _build_plan_figures(plan: Plan) -> Figures:
    return {"power": build_power_figure(plan)}


@build_result_figures.register(SprtResult)
def _build_sprt_figures(result: SprtResult) -> Figures:
    return {} if result.refusal else {"path": build_path_figure(result)}


@build_result_figures.register(Backtest)
def _build_backtest_figures(backtest: Backtest) -> Figures:
    return {"runs": build_backtest_figure(backtest)} if backtest.runs else {}
