"""Notices about runs that do not count as usual, and the form that excludes a run or includes it again."""

from collections.abc import Mapping

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

import evaldash
from evaldash.analysis.history import History
from evaldash.analysis.outages import RunRole
from evaldash.api.runs import list_decisions
from evaldash.dashboard.components import access, tables, url
from evaldash.dashboard.components.cache import call_cached, get_result_cache
from evaldash.dashboard.components.scope import HistoryScope
from evaldash.dashboard.components.text import escape_markdown
from evaldash.errors import InputError
from evaldash.model.formatting import format_count, truncate_middle
from evaldash.model.run_info import RunInfo
from evaldash.reports.runs import describe_exclusion

MAX_EXPANDED_NOTICES = 2
CONFIRMATION_KEY = "exclusion-confirmation"  # in `st.session_state`


def show_run_notices(scope: HistoryScope, history: History) -> None:
    """Show the likely outages and excluded runs of `scope`, and the record of exclusions."""
    if confirmation := st.session_state.pop(CONFIRMATION_KEY, None):
        st.success(escape_markdown(confirmation), icon=":material/check:")
    if history.runs and history.roles[history.runs[-1].run_id] is RunRole.TRIAL:
        latest_run = history.runs[-1]
        text = (
            f"The latest run, {truncate_middle(latest_run.run_id)}, has only "
            f"{format_count(latest_run.n_items - latest_run.n_skipped, 'item')}. It counts for the items "
            "that it ran, but its score is not the suite's."
        )
        st.markdown(f":gray-badge[Trial run] {escape_markdown(text)}")

    system_runs = scope.catalog_suite.systems[scope.system]
    runs = [run for run in reversed(system_runs) if run.excluded or run.run_id in history.outages]
    container: DeltaGenerator
    if len(runs) > MAX_EXPANDED_NOTICES:
        excluded_count = sum(bool(run.excluded) for run in runs)
        counts = {"likely outage": len(runs) - excluded_count, "excluded run": excluded_count}
        summary = ", ".join(format_count(count, noun) for noun, count in counts.items() if count)
        container = st.expander(summary, icon=":material/power_off:")
    else:
        container = st.container(gap="xxsmall")
    with container:
        for run in runs:
            _show_run_notice(scope, run, history.outages)
    _show_decisions(scope)


def show_no_mainline(scope: HistoryScope, history: History) -> None:
    """Show why `history` has no runs, and what can be done with the other runs of `scope`."""
    run_count = format_count(len(scope.catalog_suite.systems[scope.system]), "run")
    st.info(
        f"There is no history yet: of {run_count}, none is on the mainline. "
        "Pull-request, branch and excluded runs do not count. Import a run from `main`, or name your branch "
        "as `main_branch` in evaldash.toml.",
        icon=":material/timeline:",
    )
    scope.show_link("compare", "Compare the runs that are here", ":material/compare_arrows:")
    show_run_notices(scope, history)


def show_exclusion_form(scope: HistoryScope, run: RunInfo, key_prefix: str) -> None:
    """Show a form that excludes `run`, or includes it again. `key_prefix` makes its key unique."""
    if run.excluded:
        action, title, icon = "Include", "Include again", ":material/undo:"
        explanation = "The run will count in history again. Its exclusion stays on the record."
    else:
        action, title, icon = "Exclude", "Exclude from history", ":material/block:"
        explanation = (
            "The run will leave this history and its charts. It stays stored, and can be included again."
        )
    # The key includes the action, so that the popover closes instead of showing the opposite form.
    key = f"{key_prefix}-{action}-{scope.suite}-{run.run_id}"
    read_only_reason = access.get_read_only_reason()
    popover = st.popover(
        title,
        type="tertiary",
        icon=icon,
        disabled=bool(read_only_reason),
        help=read_only_reason,
        key=f"open-{key}",
    )
    with popover, st.form(key, border=False, width=340):
        st.caption(explanation)
        reason = st.text_input("Reason (optional)" if run.excluded else "Reason", key=f"reason-{key}")
        author = access.get_user_name() or st.text_input("Your name", key=f"name-{key}").strip()
        if not st.form_submit_button(f"{action} run", type="primary"):
            return
        try:
            st.session_state[CONFIRMATION_KEY] = _toggle_exclusion(run, reason, author)
        except InputError as error:
            st.error(escape_markdown(str(error)))
            return
    # These parameters may name results that the decision has changed.
    url.set_parameters(alarm=None, run=None, incident=None, ranks=None)
    st.rerun()


def _toggle_exclusion(run: RunInfo, reason: str, author: str) -> str:
    """Exclude `run`, or include it if it is excluded, and return a confirmation."""
    if read_only_reason := access.get_read_only_reason():
        raise InputError(read_only_reason)
    if not author:
        raise InputError("Give your name, for the record.")
    amend = evaldash.include if run.excluded else evaldash.exclude
    amend(get_result_cache().store, run.run_id, reason=reason, by=author, suite=run.suite)
    result = "is included in history again" if run.excluded else "is now excluded from history"
    return f"Run {run.run_id} {result}. The decision is recorded under the name {author}."


def _show_run_notice(scope: HistoryScope, run: RunInfo, outages: Mapping[str, str]) -> None:
    if run.excluded:
        badge = ":gray-badge[Excluded]"
        text = f"Run {truncate_middle(run.run_id)} was {describe_exclusion(run.excluded)}"
    else:
        badge = ":orange-badge[:material/power_off: Likely outage]"
        text = f"Run {truncate_middle(run.run_id)}: {outages[run.run_id]}."
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(
            f"{badge} {escape_markdown(text)}",
            help=None
            if run.excluded
            else "An outage that has ended affects no item's state and no expected score.",
            width="content",
        )
        show_exclusion_form(scope, run, "notice")


def _show_decisions(scope: HistoryScope) -> None:
    decisions = call_cached(list_decisions, scope.suite, scope.system)
    if not decisions:
        return
    rows = [
        {
            "Time (UTC)": decision["at"][:16].replace("T", " "),
            "Run": run.run_id,
            "Decision": decision["action"],
            "By": decision["by"],
            "Reason": decision["reason"],
        }
        for run, decision in decisions
    ]
    with st.expander(f"Exclusion record: {format_count(len(rows), 'decision')}", icon=":material/history:"):
        tables.show_table(pd.DataFrame(rows), "decisions", rows=6)
