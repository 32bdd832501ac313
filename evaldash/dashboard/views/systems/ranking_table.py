"""The ranking's summary and table, and the link that opens any pair in Compare."""

import streamlit as st

from evaldash.analysis.ranking import RankedSystem, Ranking
from evaldash.dashboard.components import pickers, tables, url
from evaldash.dashboard.components.banner import render_notes, render_warnings, show_banner
from evaldash.dashboard.components.text import escape_markdown
from evaldash.dashboard.views.systems.selection import SystemsContext
from evaldash.errors import NotFoundError
from evaldash.reports.ranking import build_system_columns, describe_ranking, format_ranking_headline

# The label and the help text of the columns of `build_system_columns`.
_COLUMN_DESCRIPTIONS = {
    "Score": ("Score", "The mean on the items that all ranked systems scored."),
    "Rank": ("Rank", "The best and the worst plausible rank."),
    "Tied": ("Tied with best", "No other system is significantly better on paired items."),
    "Unscored": ("Unscored", "The fraction of the run's own items that errored or have no score."),
    "Cost": ("Cost per item", "The mean cost of a shared item."),
    "Per solved": ("Per solved item", "The total cost, divided by the number of passing items."),
    "Frontier": ("Frontier", "No other system is as good on both score and cost, and better on one."),
    "Latency": ("Latency", "The median on the shared items."),
}


def show_ranking(context: SystemsContext, ranking: Ranking) -> None:
    """Show the summary of `ranking`, a row for each ranked system, and the pair to compare."""
    body = render_warnings(ranking.warnings) + render_notes([" ".join(describe_ranking(ranking))])
    show_banner("RANKING", "neutral", format_ranking_headline(ranking), body)
    table_area = st.container()
    candidate = _pick_pair(context, ranking)

    def select_candidate(row_index: int | None) -> None:
        if row_index is not None:
            url.change_selection(second=ranking.systems[row_index].system)

    columns = {
        name: st.column_config.Column(label, help=help_text)
        for name, (label, help_text) in _COLUMN_DESCRIPTIONS.items()
    }
    frame = tables.build_frame(
        {**build_system_columns(ranking), "Run": [system.run.run_id for system in ranking.systems]}
    )
    with table_area:
        tables.show_table(
            frame,
            "ranking",
            columns=columns | {"Run": None},
            on_select=select_candidate,
            selected_row=ranking.systems.index(candidate) if candidate else None,
            keep_scroll_position=True,
        )


def _pick_pair(context: SystemsContext, ranking: Ranking) -> RankedSystem | None:
    """Show two pickers and a link to their comparison, and return the candidate."""
    systems_by_name = {system.system: system for system in ranking.systems}
    names = list(systems_by_name)
    best = ranking.systems[0]
    default_candidate = ranking.systems[1] if ranking.recommended is best else ranking.recommended
    with pickers.create_toolbar():
        try:
            baseline_name = pickers.pick_option("first", "Baseline", names, best.system, width=260)
            candidate_name = pickers.pick_option(
                "second", "Candidate", names, default_candidate.system, width=260
            )
        except NotFoundError as error:
            st.warning(escape_markdown(str(error)), icon=":material/error:")
            return None
        baseline = systems_by_name[baseline_name]
        candidate = systems_by_name[candidate_name]
        if baseline is candidate:
            st.caption("Choose two different rows to compare them.")
        else:
            url.show_link(
                "compare",
                "Compare this pair",
                icon=":material/compare_arrows:",
                suite=context.scope.suite,
                baseline=baseline.run.run_id,
                candidate=candidate.run.run_id,
                metric=context.scope.metric,
                by=context.scope.by,
            )
    return candidate
