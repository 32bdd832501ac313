"""Widgets that are bound to URL parameters. `url` describes when a value is kept, reset or reported."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date
from functools import lru_cache
from typing import Any

import streamlit as st

from evaldash.api.workspace import RELATIVE_NAMES
from evaldash.dashboard.components import url, widget_keys
from evaldash.dashboard.components.cache import get_result_cache
from evaldash.dashboard.components.text import escape_markdown
from evaldash.errors import InputError, NotFoundError
from evaldash.model import formatting
from evaldash.model.run import list_item_columns
from evaldash.model.run_info import RunInfo
from evaldash.model.suite import Suite

# The parameters that survive a change of suite or system, if the user chose their values. All others are
# reset. Add a parameter only if a picker validates it, or if every value is valid for every suite.
KEPT_ACROSS_SUITES = frozenset({
    "system", "metric", "by", "bucket", "since", "until", "lane", "view", "tab", "detail", "state", "current",
    "arl", "detrend", "zoom", "power", "last", "seed", "sample",
})  # fmt: skip
KEPT_ACROSS_SYSTEMS = KEPT_ACROSS_SUITES | {"search", "drop", "shift", "size"}

# The names of the parameters to remove, or a function that lists them when the widget changes.
type Resets = Sequence[str] | Callable[[], Sequence[str]]


def create_toolbar() -> Any:
    """Return the container for the row of pickers at the top of a page."""
    return st.container(horizontal=True, vertical_alignment="bottom")


def bind_to_url(name: str, value: object, resets: Resets = (), to_url: Callable[[Any], Any] = str) -> Any:
    """Return the keyword arguments that bind a Streamlit widget to a URL parameter.

    Args:
        name: The URL parameter.
        value: The value that the widget shows.
        resets: The parameters to remove when the user changes the widget.
        to_url: Converts the widget's value to the parameter's value.
    """
    widget_name = f"url-{name}"
    key = widget_keys.get_widget_key(widget_name)
    if key in st.session_state and st.session_state[key] != value:
        key = widget_keys.reset_widget_key(widget_name)
    if key not in st.session_state:
        st.session_state[key] = value

    def handle_change() -> None:
        if key == widget_keys.get_widget_key(widget_name):
            new_value = st.session_state[key]
            parameters: dict[str, url.ParameterValue] = dict.fromkeys(_list_resets(resets))
            parameters[name] = None if new_value in (None, "") else to_url(new_value)
            url.change_selection(**parameters)

    return {"key": key, "on_change": handle_change}


def pick_option(
    name: str,
    label: str,
    options: Sequence[str],
    default: str | None = None,
    *,
    describe: Callable[[str], str] = str,
    optional: str | None = None,
    resets: Resets = (),
    as_segments: bool = False,
    hide_single: bool = False,
    **widget_options: Any,
) -> Any:
    """Show a select box, and return the selected option.

    Args:
        name: The URL parameter.
        label: The widget's label.
        options: The valid values.
        default: The value if the URL has none. If it is not in `options`, the first option is used.
        describe: Returns the plain-text label of an option.
        optional: A placeholder. If given, the selection may be None, and is by default.
        resets: The parameters to remove when the selection changes.
        as_segments: Show a row of buttons instead of a select box.
        hide_single: Show no widget if there are fewer than two options.
        **widget_options: Passed to the Streamlit widget.

    Raises:
        NotFoundError: If a link has a value that is not in `options`. The widget is shown first.
    """
    if url.consume_carried_over(name) and url.get_parameter(name) not in options:
        _reset_parameter(name, resets)
    value = url.get_parameter(name)
    if value is None:
        if default in options:
            value = default
        elif options and not optional:
            value = options[0]
        url.set_default(name, value)

    is_invalid = value is not None and value not in options
    if is_invalid or len(options) > 1 or not hide_single:
        widget_options |= bind_to_url(name, None if is_invalid else value, resets)
        if as_segments:
            st.segmented_control(
                label,
                options,
                format_func=lambda option: escape_markdown(describe(option)),
                required=not optional,
                **widget_options,
            )
        else:
            widget_options.setdefault("width", 200)
            index = None if optional or is_invalid else 0
            st.selectbox(label, options, index, describe, placeholder=optional, **widget_options)
    if is_invalid:
        raise NotFoundError(
            f"This link names {label.lower()} {value!r}, which does not exist here. It may have been removed "
            "or renamed. Choose another above."
        )
    return value


def pick_segment(
    name: str, label: str, titles: Mapping[str, str], default: str | None = None, **options: Any
) -> Any:
    """Show `pick_option` as a row of buttons with a hidden label. `titles` has each option's text."""
    options |= {"describe": titles.__getitem__, "as_segments": True, "label_visibility": "collapsed"}
    return pick_option(name, label, list(titles), default, **options)


def ask_search_text(name: str, label: str, resets: Resets = (), **widget_options: Any) -> str:
    """Show a text input that is bound to the parameter `name`, and return its value."""
    value = url.get_parameter(name) or ""
    st.text_input(label, **bind_to_url(name, value, resets), **widget_options)
    return value


def pick_boolean(
    name: str, label: str, default: bool = False, resets: Resets = (), **widget_options: Any
) -> bool:
    """Show a toggle that is bound to the parameter `name`, which is 0 or 1, and return its value."""
    text = url.get_parameter(name)
    value = default if text is None else text == "1"
    st.toggle(label, **bind_to_url(name, value, resets, int), **widget_options)
    return value


def pick_number(
    name: str, label: str, default: float, low: float, high: float, resets: Resets = (), **widget_options: Any
) -> Any:
    """Show a number input that is bound to the parameter `name`. The result has the type of `default`.

    Raises:
        InputError: If a link has a value that is not a number from `low` to `high`.
    """
    number_type = type(default)

    def parse_parameter() -> float | None:
        try:
            number = number_type(url.get_parameter(name) or "")
        except ValueError:
            return None
        return number if low <= number <= high else None

    if url.consume_carried_over(name) and parse_parameter() is None:
        _reset_parameter(name, resets)
    if url.get_parameter(name) is None:
        url.set_default(name, number_type(min(max(default, low), high)))
    value = parse_parameter()
    widget_options.setdefault("width", 160)
    binding = bind_to_url(name, value, resets)
    st.number_input(label, number_type(low), number_type(high), **binding, **widget_options)
    if value is None:
        raise InputError(
            f"{label} must be a number from {low:g} to {high:g}; this link has {url.get_parameter(name)!r}."
        )
    return value


def pick_suite() -> Suite:
    """Show the suite picker, and return the suite. The default is the suite that was viewed last."""
    suites = get_result_cache().catalog.suites
    name = pick_option(
        "suite",
        "Suite",
        list(suites),
        st.session_state.get("last-suite"),
        resets=lambda: _list_stale_parameters(KEPT_ACROSS_SUITES),
    )
    st.session_state["last-suite"] = name
    return suites[name]


def pick_system(suite: Suite) -> str:
    """Show the system picker if `suite` has several, and return the system's name.

    The default is the system of a run in the URL, or else the system that was viewed last.
    """
    linked_runs = (suite.runs_by_id.get(url.get_parameter(name) or "") for name in ("candidate", "run"))
    linked_run = next(filter(None, linked_runs), None)
    default = suite.get_system_name(linked_run) if linked_run else st.session_state.get("last-system")
    system: str = pick_option(
        "system",
        "System",
        sorted(suite.systems, key=lambda name: -len(suite.get_mainline_runs(name))),
        default,
        resets=lambda: _list_stale_parameters(KEPT_ACROSS_SYSTEMS),
        hide_single=True,
    )
    st.session_state["last-system"] = system
    return system


def pick_suite_and_system() -> tuple[Suite, str]:
    """Show the suite and system pickers, and return their values."""
    suite = pick_suite()
    return suite, pick_system(suite)


def pick_metric(runs: Sequence[RunInfo], resets: Resets = ()) -> str:
    """Show a picker if `runs` have several metrics. The default is the last run's primary metric."""
    names = list(dict.fromkeys(name for run in reversed(runs) for name in run.metrics))
    return str(
        pick_option("metric", "Metric", names, runs[-1].primary, resets=resets, hide_single=True, width=160)
    )


def pick_bucket_column(suite: Suite, runs: Sequence[RunInfo], resets: Resets = ()) -> str:
    """Show a picker if several item columns of `runs` can define the buckets, and return the column."""
    item_columns = [name for run in runs for name in list_item_columns(run)]
    names = list(dict.fromkeys([suite.settings.by, "bucket", *item_columns]))
    return str(pick_option("by", "Group by", names, resets=resets, hide_single=True, width=130))


def pick_run(
    name: str,
    label: str,
    suite: Suite,
    default: RunInfo | None = None,
    *,
    selectable_runs: Sequence[RunInfo] | None = None,
    **options: Any,
) -> RunInfo:
    """Show a picker of runs, newest first, and return the selected run.

    Args:
        name: The URL parameter. A value of `latest` or `previous` is replaced by that run's id.
        label: The widget's label.
        suite: The runs' suite. A link may name any of its runs.
        default: The run to select if the URL names none.
        selectable_runs: The runs to offer, oldest first. By default, all runs of `suite`.
        **options: Passed to `pick_option`.
    """
    requested_id = url.get_parameter(name)
    if requested_id in RELATIVE_NAMES and requested_id not in suite.runs_by_id:
        catalog = get_result_cache().catalog
        requested_id = catalog.find_run(requested_id, suite.name, url.get_parameter("system")).run_id
        url.set_parameters(**{name: requested_id})
    run_ids = [run.run_id for run in reversed(suite.runs if selectable_runs is None else selectable_runs)]
    if requested_id in suite.runs_by_id and requested_id not in run_ids:
        run_ids.insert(0, requested_id)
    if not run_ids:
        raise NotFoundError(f"There is no run to choose as the {label.lower()}.")
    options.setdefault("width", "stretch")
    run_id = pick_option(
        name,
        label,
        run_ids,
        default.run_id if default else None,
        describe=lambda run_id: format_run_label(suite, run_id),
        **options,
    )
    return suite.runs_by_id[run_id]


def format_run_label(suite: Suite, run_id: str) -> str:
    """Return a label such as `pr-412 · 2026-03-01 · fix-retriever`, without details that the id contains."""
    run = suite.runs_by_id[run_id]
    details = [format_run_time(suite, run)]
    if len(suite.systems) > 1:
        details.append(suite.get_system_name(run))
    if not suite.settings.is_mainline(run):
        details.append(run.labels.get("branch", "pull request"))
    if run.excluded:
        details.append("excluded")
    return " · ".join([run_id, *(detail for detail in details if detail not in run_id)])


def format_run_time(suite: Suite, run: RunInfo) -> str:
    """Return the date of `run`, with its time if another run of its system has the same date."""
    if _count_runs_by_date(suite)[suite.get_system_name(run), run.timestamp.date()] > 1:
        return formatting.format_date_time(run.timestamp)
    return formatting.format_date(run.timestamp)


@lru_cache(maxsize=4)
def _count_runs_by_date(suite: Suite) -> Counter[tuple[str, date]]:
    """Return the number of runs of `suite` for each system and date."""
    return Counter((suite.get_system_name(run), run.timestamp.date()) for run in suite.runs)


def _list_resets(resets: Resets) -> Sequence[str]:
    return resets() if callable(resets) else resets


def _reset_parameter(name: str, resets: Resets) -> None:
    url.set_parameters(**dict.fromkeys([name, *_list_resets(resets)]))


def _list_stale_parameters(kept_names: Collection[str]) -> list[str]:
    """Return the parameters to reset with the suite or system: defaults, and those not in `kept_names`."""
    return [
        name
        for name in st.query_params
        if name != "suite" and (name not in kept_names or url.is_default(name))
    ]
