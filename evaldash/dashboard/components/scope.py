"""The selection on the history pages: one system's history of one metric, and a date range."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import date, timedelta
from typing import Any

import streamlit as st

import evaldash
from evaldash.analysis.date_range import DateRange
from evaldash.analysis.history import History
from evaldash.analysis.items import ItemReport
from evaldash.analysis.outages import filter_complete_runs
from evaldash.api.workspace import Workspace
from evaldash.charts.units import get_unit_label
from evaldash.dashboard.components import pickers, url
from evaldash.dashboard.components.cache import get_result_cache
from evaldash.dashboard.components.text import escape_markdown
from evaldash.model.formatting import truncate_middle
from evaldash.model.metric import merge_metrics
from evaldash.model.suite import Suite

PERIOD_PRESETS = {"Last 30 days": 30, "Last 90 days": 90, "All": None}  # in days, up to the latest run


@dataclass(frozen=True)
class HistoryScope:
    """Identifies one history. `by` is the item column that defines its buckets."""

    suite: str
    system: str
    metric: str
    by: str

    @property
    def parameters(self) -> dict[str, Any]:
        """The fields, as keyword arguments of the API or as the parameters of a link."""
        return asdict(self)

    @property
    def catalog_suite(self) -> Suite:
        return get_result_cache().catalog.suites[self.suite]

    def show_link(self, page: str, label: str, icon: str | None = None, **query: url.ParameterValue) -> None:
        """Show a link to `page` for this scope, with the further parameters `query`."""
        url.show_link(page, label, icon=icon, **self.parameters, **query)

    def show_compare_link(
        self, label: str, baseline: str, candidate: str, **query: url.ParameterValue
    ) -> None:
        """Show a link that compares the runs with the ids `baseline` and `candidate`."""
        self.show_link(
            "compare", label, ":material/compare_arrows:", baseline=baseline, candidate=candidate, **query
        )

    def show_previous_run_link(self, history: History, run_id: str) -> None:
        """Show a link that compares `run_id` with the previous representative run, if there is one."""
        if previous_run := history.find_previous_run(run_id):
            label = f"Compare with {truncate_middle(previous_run.run_id, 30)}"
            self.show_compare_link(label, previous_run.run_id, run_id)


def load_item_report(workspace: Workspace, scope: HistoryScope) -> ItemReport:
    return evaldash.items(workspace, **scope.parameters)


def pick_scope() -> HistoryScope:
    """Show the pickers of the suite, system, metric and bucket column, and return their values."""
    suite, system = pickers.pick_suite_and_system()
    runs = suite.get_mainline_or_all_runs(system)
    metric = pickers.pick_metric(runs, resets=["alarm", "incident", "shift", "drop", "ranks", "page"])
    latest_run = (filter_complete_runs(runs) or runs)[-1]
    bucket_column = pickers.pick_bucket_column(
        suite, [latest_run], resets=["alarm", "bucket", "ranks", "page"]
    )
    return HistoryScope(suite=suite.name, system=system, metric=metric, by=bucket_column)


def pick_bucket(names: list[str], resets: list[str]) -> str | None:
    """Show a picker if there are several bucket `names`, and return the bucket, or None for all."""
    if len(names) < 2 and url.get_parameter("bucket") is None:
        return None
    bucket: str | None = pickers.pick_option(
        "bucket", "Bucket", names, optional="All", resets=resets, width=170
    )
    return bucket


def pick_period(scope: HistoryScope, resets: Sequence[str] = ()) -> DateRange:
    """Show the date range picker. Either end may be empty, so that a link can include future runs."""
    since = _read_date("since")
    until = _read_date("until")
    latest_date = scope.catalog_suite.get_mainline_or_all_runs(scope.system)[-1].timestamp.date()
    title = " ".join(
        f"{preposition} {value}" for preposition, value in (("from", since), ("to", until)) if value
    )
    with st.popover(title.capitalize() or "All dates", icon=":material/date_range:", key="dates"):
        with st.container(horizontal=True):
            for name, label, value in ("since", "From", since), ("until", "To", until):
                # `st.date_input` ignores a typed date until it loses the focus.
                binding = pickers.bind_to_url(name, value.isoformat() if value else "", resets, str.strip)
                st.text_input(label, placeholder="YYYY-MM-DD", width=160, **binding)
        with st.container(horizontal=True):
            for label, day_count in PERIOD_PRESETS.items():
                start = None if day_count is None else str(latest_date - timedelta(days=day_count - 1))
                parameters = {**dict.fromkeys(resets), "since": start, "until": None}
                st.button(label, on_click=url.change_selection, kwargs=parameters)
        st.caption("Dates limit what is shown. States and alarms always come from the whole history.")
    return DateRange(since or date.min, until or date.max)


def _read_date(name: str) -> date | None:
    """Return the date in the URL parameter `name`. An invalid one is removed, with a message."""
    text = url.get_parameter(name)
    try:
        return None if text is None else date.fromisoformat(text)
    except ValueError:
        message = f"The date {text!r} is not in the format YYYY-MM-DD, so it was ignored."
        st.toast(escape_markdown(message), duration="infinite")
        url.set_parameters(**{name: None})
        return None


def show_empty_period() -> None:
    st.info("No mainline run falls in this date range.", icon=":material/event_busy:")
    st.button("Show all dates", on_click=lambda: url.set_parameters(since=None, until=None))


def pick_effect_size(
    scope: HistoryScope, name: str, label: str, default: float, minimum: float = 0.0, **widget_options: Any
) -> float:
    """Show an input for the size of a change, and return it in the metric's units.

    Args:
        scope: Selects the metric. For a rate, the input and the URL are in points.
        name: The URL parameter.
        label: The input's label, without the unit.
        default: The default size, in the metric's units.
        minimum: The smallest size for a rate, and the smallest fraction of `default` for any other metric.
        **widget_options: Passed to `pickers.pick_number`.
    """
    runs = scope.catalog_suite.systems[scope.system]
    metric = merge_metrics([run.metrics[scope.metric] for run in runs if scope.metric in run.metrics])
    if unit := get_unit_label(metric, is_change=True):
        label = f"{label}, {unit}"
    options = {"format": "%g", **widget_options}
    if metric.is_rate:
        points = pickers.pick_number(
            name, label, round(100 * default, 2), 100 * minimum, 99, step=0.5, **options
        )
        return float(points / 100)
    default = float(f"{default:.2g}")
    step = float(f"{default / 4:.1g}") or None
    return float(pickers.pick_number(name, label, default, minimum * default, 1e12, step=step, **options))
