"""The tabs below the ranking: cost, buckets, scores over time, and the systems that are set apart."""

from collections.abc import Callable, Sequence

import pandas as pd
import streamlit as st

from evaldash.analysis.date_range import DateRange
from evaldash.analysis.ranking import Ranking
from evaldash.analysis.score_series import SystemSeries, build_system_series
from evaldash.api.workspace import Workspace
from evaldash.charts import ranking as ranking_charts
from evaldash.dashboard.components import charts, pickers, tables, url
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.scope import HistoryScope, pick_period
from evaldash.dashboard.components.tabs import Tab
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.views.systems.selection import SystemsContext, pick_names
from evaldash.errors import format_name_list
from evaldash.model import formatting
from evaldash.model.metric import Metric, merge_metrics

_COST_COLUMNS = ["system", "run_id", "score", "ci", "cost", "tied_with_best", "on_frontier"]


def _show_cost_chart(ranking: Ranking) -> None:
    systems = ranking_charts.list_systems_with_cost(ranking)
    charts.show_figure(
        ranking_charts.build_cost_figure(ranking),
        "cost",
        alt="Each system's score against its cost per item, with the frontier",
        on_click=lambda point: url.change_selection(second=systems[point["customdata"]].system),
        data=lambda: ranking.system_table[_COST_COLUMNS],
    )
    caption = (
        "The frontier is the best observed score at or below each cost. Bars are each score's own interval, "
        "and their overlap does not imply a tie. Hover over a point for its name, or click it to make it "
        "the candidate."
    )
    if omitted_names := [system.system for system in ranking.systems if system.cost is None]:
        caption += f" Not shown, because the cost is unknown: {format_name_list(omitted_names)}."
    st.caption(escape_markdown(caption))


def _show_bucket_heatmap(ranking: Ranking) -> None:
    charts.show_figure(
        ranking_charts.build_bucket_heatmap(ranking),
        "system-buckets",
        alt="Each system's score in each bucket",
        data=lambda: ranking.bucket_table.reset_index(allow_duplicates=True),
    )
    caption = (
        "Scores on the shared items. Differences in a bucket are not tested here: compare a pair for that."
    )
    bucket_count = len(ranking.bucket_item_counts)
    if bucket_count > ranking_charts.MAX_HEATMAP_BUCKETS:
        caption += (
            f" These are the {ranking_charts.MAX_HEATMAP_BUCKETS} largest of {bucket_count:,} buckets. "
            "The download has all."
        )
    st.caption(caption)


def _show_unranked_systems(ranking: Ranking) -> None:
    st.caption("These runs are not comparable with the ranked ones. To rank another group, choose it above.")
    rows = [
        {
            "System": system.system,
            "Run date": formatting.format_date(system.run.timestamp),
            "Reason": system.reason,
            "Run": system.run.run_id,
        }
        for system in sorted(ranking.unranked, key=lambda system: system.run.timestamp, reverse=True)
    ]
    tables.show_table(tables.build_frame(rows), "unranked", columns={"Run": None})


def _show_history(context: SystemsContext) -> None:
    scope = context.scope
    with pickers.create_toolbar():
        period = pick_period(scope)
        all_series = call_cached(_build_series, scope, period)
        series_by_system = {series.system: series for series in all_series}
        names = pick_names(
            "systems",
            "Systems to plot",
            list(dict.fromkeys([*series_by_system, *scope.catalog_suite.systems])),
            [series.system for series in ranking_charts.select_default_series(all_series, context.ranking)],
            placeholder="Choose systems to plot",
        )
    if not all_series:
        st.info("No mainline run in this date range scored this metric.", icon=":material/event_busy:")
        return
    metric = merge_metrics([series.runs[-1].metrics[scope.metric] for series in all_series])
    if plotted := [series_by_system[name] for name in names if name in series_by_system]:
        charts.show_figure(
            ranking_charts.build_history_figure(plotted, metric),
            "systems",
            alt="Each system's score over time",
            on_click=lambda point: _open_run(scope, point["customdata"]),
            data=lambda: _tabulate_series(plotted),
        )
        st.caption(
            "Each run's score on its own items, so it can differ from the ranking. A line breaks where the "
            "grader changed. A hollow point is a likely outage or a partial run, and a triangle lies outside "
            "the axis. Click a point or a row to open it in Drift."
        )
    _show_series_table(scope, all_series, metric)


def _show_series_table(scope: HistoryScope, all_series: Sequence[SystemSeries], metric: Metric) -> None:
    rows = [
        {
            "System": series.system,
            "Latest score": formatting.format_score(metric, series.score[series.latest_index]),
            "Items scored": series.n_items[series.latest_index],
            "Latest run": formatting.format_date(series.runs[series.latest_index].timestamp),
            "First run": formatting.format_date(series.runs[0].timestamp),
            "Runs": len(series.runs),
        }
        for series in all_series
    ]

    def open_system(row_index: int | None) -> None:
        if row_index is not None:
            url.switch_page(
                "drift", suite=scope.suite, system=all_series[row_index].system, metric=scope.metric
            )

    tables.show_table(tables.build_frame(rows), "systems", on_select=open_system, compact=True)


def _build_series(workspace: Workspace, scope: HistoryScope, period: DateRange) -> list[SystemSeries]:
    return build_system_series(scope.catalog_suite, scope.metric, period)


def _open_run(scope: HistoryScope, run_id: str) -> None:
    url.switch_page("drift", suite=scope.suite, metric=scope.metric, run=run_id, view="alarms")


def _tabulate_series(all_series: Sequence[SystemSeries]) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame(
            {
                "system": series.system,
                "run_id": [run.run_id for run in series.runs],
                "timestamp": [run.timestamp for run in series.runs],
                "score": series.score,
                "n_items": series.n_items,
                "representative": series.representative_mask,
            }
        )
        for series in all_series
    )


def _create_ranking_tab(
    name: str, title: str, render: Callable[[Ranking], None], is_available: Callable[[Ranking], object]
) -> Tab[SystemsContext]:
    """Return a tab that is offered only if there is a ranking for which `is_available` is true."""
    return Tab(
        name=name,
        title=title,
        render=lambda context: render(context.ranking) if context.ranking else None,
        is_available=lambda context: bool(context.ranking and is_available(context.ranking)),
    )


DETAIL_TABS: tuple[Tab[SystemsContext], ...] = (
    _create_ranking_tab("cost", "Score and cost", _show_cost_chart, ranking_charts.list_systems_with_cost),
    _create_ranking_tab(
        "buckets", "Buckets", _show_bucket_heatmap, lambda ranking: len(ranking.bucket_item_counts) > 1
    ),
    Tab(name="history", title="Over time", render=_show_history),
    _create_ranking_tab("unranked", "Set apart", _show_unranked_systems, lambda ranking: ranking.unranked),
)
