"""A replay of the sequential test on two stored runs: how early the candidate could have stopped."""

from collections.abc import Sequence

import streamlit as st

import evaldash
from evaldash.analysis.outages import filter_complete_runs
from evaldash.analysis.planning import Plan
from evaldash.analysis.sequential import SprtResult
from evaldash.api.workspace import Workspace
from evaldash.charts.sequential import build_path_figure
from evaldash.dashboard.components import charts, pickers
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.scope import HistoryScope
from evaldash.dashboard.components.text import escape_markdown
from evaldash.errors import EvaldashError
from evaldash.model.run_info import RunInfo
from evaldash.reports import sequential as sprt_text


def show_sprt_replay(scope: HistoryScope, plan: Plan) -> None:
    """Show the run pickers and the test's path, for the drop of `plan`."""
    st.markdown("**Could a run stop early?**")
    runs = [run for run in scope.catalog_suite.systems[scope.system] if scope.metric in run.metrics]
    if not plan.metric.is_rate:
        st.info("The sequential test needs a metric with scores between 0 and 1.")
        return
    if len(runs) < 2:
        st.info("The sequential test needs a baseline and a candidate. Import a second run to try it.")
        return
    try:
        baseline, candidate = _pick_runs(scope, plan, runs)
        result = call_cached(_replay_test, scope, baseline.run_id, candidate.run_id, plan.drop)
    except EvaldashError as error:  # the rest of the page does not depend on this section
        st.info(escape_markdown(str(error)))
        return
    headline = sprt_text.format_headline(result)
    if result.refusal:
        st.info(escape_markdown(f"{headline} Choose two runs that are comparable."))
        return
    details = [sprt_text.describe_evidence(result), *sprt_text.list_notes(result)]
    st.markdown(escape_markdown(headline), help="  \n".join(map(escape_markdown, details)))
    _show_path(result)
    st.caption(escape_markdown(f"{sprt_text.describe_method(result)} It tests only the overall score."))
    scope.show_compare_link("Compare these runs in detail", baseline.run_id, candidate.run_id)


def _pick_runs(scope: HistoryScope, plan: Plan, runs: Sequence[RunInfo]) -> tuple[RunInfo, RunInfo]:
    """Return the selected baseline and candidate.

    The default candidate is the plan's run. The default baseline is the gate's if it is older than the
    candidate, and otherwise the latest complete mainline run before the candidate.
    """
    suite = scope.catalog_suite
    with st.container(horizontal=True, wrap=False):
        candidate = pickers.pick_run(
            "candidate",
            "Candidate",
            suite,
            suite.runs_by_id[plan.run_id],
            selectable_runs=runs,
            resets=["baseline"],
        )
        complete_ids = {run.run_id for run in filter_complete_runs(suite.get_mainline_runs(scope.system))}
        default_baseline = max(
            (run for run in runs if run.run_id != candidate.run_id),
            key=lambda run: (
                run.sort_key < candidate.sort_key,
                run.run_id == plan.gate.baseline_run_id,
                run.run_id in complete_ids,
                run.sort_key,
            ),
        )
        baseline = pickers.pick_run("baseline", "Baseline", suite, default_baseline, selectable_runs=runs)
    return baseline, candidate


def _replay_test(
    workspace: Workspace, scope: HistoryScope, baseline_id: str, candidate_id: str, delta: float
) -> SprtResult:
    return evaldash.sprt(workspace, baseline_id, candidate_id, delta=delta, **scope.parameters)


def _show_path(result: SprtResult) -> None:
    charts.show_figure(
        build_path_figure(result),
        "sprt",
        alt="The sequential test's path between its two bounds",
        data=lambda: result.path_table,
    )
