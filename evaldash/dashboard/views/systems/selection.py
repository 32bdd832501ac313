"""The toolbar of the Systems page: the systems or runs to rank, the metric and the buckets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import streamlit as st

from evaldash.analysis.outages import filter_complete_runs
from evaldash.analysis.ranking import Ranking, select_latest_runs
from evaldash.api.rank import rank_systems
from evaldash.dashboard.components import pickers, url
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.scope import HistoryScope
from evaldash.dashboard.components.text import escape_markdown
from evaldash.errors import EvaldashError, format_name_list
from evaldash.model.suite import Suite

DEFAULT_RUN_COUNT = 5
NAME_SEPARATOR = "\n"  # in the URL, because a name may contain a comma
PAIR_PARAMETERS = ("first", "second")


@dataclass(frozen=True, eq=False, kw_only=True)
class SystemsContext:
    """What the Systems page shows.

    Attributes:
        scope: The suite, the metric and the bucket column. Its system is the one that ran last.
        ranking: The result of `rank_systems`, or None if the selection cannot be ranked.
    """

    scope: HistoryScope
    ranking: Ranking | None


def pick_ranking() -> SystemsContext:
    """Show the toolbar, and return the ranking that it selects. If there is none, show the reason."""
    with pickers.create_toolbar():
        suite = pickers.pick_suite()
        latest_runs = sorted(select_latest_runs(suite)[0], key=lambda run: run.sort_key)
        reference_runs = latest_runs or suite.runs
        metric = pickers.pick_metric(reference_runs, resets=PAIR_PARAMETERS)
        by = pickers.pick_bucket_column(suite, reference_runs[-1:])
        scope = HistoryScope(
            suite=suite.name, system=suite.get_system_name(reference_runs[-1]), metric=metric, by=by
        )
        unit = pickers.pick_segment(
            "unit",
            "Rank",
            {"systems": "Systems", "runs": "Runs"},
            "systems" if len(latest_runs) > 1 else "runs",
            resets=["ranked", *PAIR_PARAMETERS],
        )
    names = _pick_runs(suite, scope.system) if unit == "runs" else _pick_systems(suite)

    ranking = None
    if len(suite.runs) < 2:
        st.info("A ranking needs two or more systems or runs, and this suite has one run.")
        url.show_link("import", "Import more runs", icon=":material/upload:")
    elif len(names) == 1 or (not names and unit == "runs"):
        st.info(f"Choose two or more {unit} to rank.")
    elif not names and len(latest_runs) < 2:
        st.info("Fewer than two systems have a mainline run. Choose Runs above to rank runs.")
    else:
        try:
            ranking = call_cached(rank_systems, tuple(names), suite=suite.name, metric=metric, by=by)
        except EvaldashError as error:  # the chart over time does not depend on the ranking
            st.warning(escape_markdown(str(error)), icon=":material/error:")
    return SystemsContext(scope=scope, ranking=ranking)


def pick_names(
    name: str,
    label: str,
    options: Sequence[str],
    default: Sequence[str] = (),
    *,
    describe: Callable[[str], str] = str,
    resets: pickers.Resets = (),
    placeholder: str | None = None,
) -> list[str]:
    """Show a multiple choice that is bound to the URL, and return the selected options.

    Args:
        name: The URL parameter. A value that is not in `options` is reported and omitted.
        label: The widget's label for screen readers.
        options: The valid values.
        default: The selection if the URL has none.
        describe: Returns the plain-text label of an option.
        resets: The parameters to remove when the selection changes.
        placeholder: The text of an empty selection.
    """
    if url.get_parameter(name) is None and default:
        url.set_default(name, NAME_SEPARATOR.join(default))
    requested = dict.fromkeys(filter(None, (url.get_parameter(name) or "").split(NAME_SEPARATOR)))
    selected = [value for value in requested if value in options]
    st.multiselect(
        label,
        options,
        format_func=describe,
        placeholder=placeholder,
        label_visibility="collapsed",
        **pickers.bind_to_url(name, selected, resets, NAME_SEPARATOR.join),
    )
    if unknown := [value for value in requested if value not in selected]:
        message = f"This link names {format_name_list(map(repr, unknown))}, which this suite does not have."
        st.warning(escape_markdown(message), icon=":material/error:")
    return selected


def _pick_systems(suite: Suite) -> list[str]:
    """Return the selected systems. An empty list selects all."""
    if len(suite.systems) < 2 and url.get_parameter("ranked") is None:
        return []
    newest_first = sorted(suite.systems, key=lambda name: suite.systems[name][-1].sort_key, reverse=True)
    placeholder = f"All {len(newest_first):,} systems, each by its latest complete mainline run"
    return pick_names(
        "ranked", "Systems to rank", newest_first, resets=PAIR_PARAMETERS, placeholder=placeholder
    )


def _pick_runs(suite: Suite, default_system: str) -> list[str]:
    """Return the ids of the selected runs, by default the latest complete ones of `default_system`."""
    system_runs = suite.get_mainline_or_all_runs(default_system)
    default_runs = filter_complete_runs(system_runs)
    if len(default_runs) < 2:
        default_runs = list(suite.runs)
    return pick_names(
        "ranked",
        "Runs to rank",
        [run.run_id for run in reversed(suite.runs)],
        [run.run_id for run in default_runs[-DEFAULT_RUN_COUNT:]],
        describe=lambda run_id: pickers.format_run_label(suite, run_id),
        resets=PAIR_PARAMETERS,
        placeholder="Choose runs",
    )
