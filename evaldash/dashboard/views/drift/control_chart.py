"""The control chart, in which a click opens a run or an alarm."""

from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from evaldash.analysis.alarms import Alarm
from evaldash.charts.control_chart import ALARM_POINT, ChartWindow, build_control_chart
from evaldash.dashboard.components import charts, url


def show_control_chart(window: ChartWindow, alarms: Sequence[Alarm], selected_alarm: Alarm | None) -> None:
    """Show the chart of `window`, with a marker for each of `alarms` and the onset of `selected_alarm`."""
    alarms = [alarm for alarm in alarms if alarm.run in window.axis]
    caption = "Click a run or an alarm to open it." if alarms else "Click a run to open it."
    if window.series.monitored_run_count:
        caption = (
            "About 95% of unchanged runs lie in the band. The CUSUM accumulates results that are worse than "
            f"expected, and raises an alarm at its limit. {caption}"
        )

    def handle_click(point: Mapping[str, Any]) -> None:
        run_index, alarm_index = _parse_custom_data(point["customdata"])
        if run_index == ALARM_POINT:
            url.set_parameters(alarm=alarms[alarm_index].run_id, bucket=alarms[alarm_index].bucket, run=None)
        else:
            url.set_parameters(run=window.runs[run_index].run_id)

    with st.container(gap="xxsmall"):
        charts.show_figure(
            build_control_chart(window, alarms, selected_alarm),
            "drift",
            alt="The score of each run, and its CUSUM",
            on_click=handle_click,
            data=lambda: window.report.chart(window.series.bucket)[window.rows],
        )
        st.caption(caption)


def _parse_custom_data(data: Any) -> tuple[int, int]:
    """Return the first two values of a point's `data`, which arrives as a list or keyed by position."""
    if isinstance(data, Mapping):
        return int(data["0"]), int(data["1"])
    return int(data[0]), int(data[1])
