"""A query's result, as a table and as a chart."""

from typing import Any

import pandas as pd
import pyarrow as pa
import streamlit as st

from evaldash.api.query import LimitedQueryResult, QueryLimits, run_limited_query
from evaldash.api.workspace import Workspace
from evaldash.charts import axes, style
from evaldash.dashboard.components import charts, pickers, tables
from evaldash.dashboard.components.cache import call_cached
from evaldash.dashboard.components.text import escape_markdown
from evaldash.errors import InputError
from evaldash.model.formatting import format_count

CHART_TYPES = {"line": "Line", "bar": "Bar", "scatter": "Scatter"}
MAX_CHART_ROWS = 5000
MAX_SERIES_COUNT = len(style.SERIES_COLOURS)  # more series could not be told apart
MAX_CATEGORY_TICKS = 30
NULL_LABEL = "(null)"


def show_result(query: str, limits: QueryLimits) -> None:
    """Run `query`, and show its rows and chart, or its error."""
    try:
        with st.spinner("Running the query"):
            result = call_cached(run_limited_query, query, limits)
    except InputError as error:
        st.error("The query failed.", icon=":material/error:")
        st.code(str(error), language=None, wrap_lines=True)
        return
    for corrupt_run in result.corrupt_runs:
        st.warning(escape_markdown(str(corrupt_run)), icon=":material/broken_image:")
    frame = call_cached(_load_frame, query, limits)
    with st.container(gap="xsmall"):
        st.markdown(_describe_result(result))
        if frame.empty:
            return
        tables.show_table(frame, "query", rows=8)
    _show_chart(frame)


def _describe_result(result: LimitedQueryResult) -> str:
    text = f"**{format_count(len(result.rows), 'row')}.**"
    if result.is_truncated:
        text += " The result has more. `evaldash sql` returns all of them."
    if result.holdout_item_count:
        text += f" The views leave out {format_count(result.holdout_item_count, 'holdout item')}."
    return text


def _load_frame(_: Workspace, query: str, limits: QueryLimits) -> pd.DataFrame:
    rows = call_cached(run_limited_query, query, limits).rows
    table = pa.table([_simplify_column(column) for column in rows.columns], rows.column_names)
    frame: pd.DataFrame = table.to_pandas(types_mapper=pd.ArrowDtype)
    return frame


def _simplify_column(column: Any) -> Any:
    """Return the Arrow `column` in a type that a table can show and sort."""
    data_type = column.type
    if pa.types.is_decimal(data_type):
        return column.cast(pa.float64(), safe=False)
    supported_predicates = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_boolean,
        pa.types.is_string,
        pa.types.is_timestamp,
        pa.types.is_date,
    )
    if any(predicate(data_type) for predicate in supported_predicates):
        return column
    values = column.to_pylist(maps_as_pydicts="lossy")
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _show_chart(frame: pd.DataFrame) -> None:
    names = list(frame.columns)
    numeric_names = [name for name in names if frame[name].dtype.kind in "iuf"]
    if not numeric_names or len(names) < 2:
        st.caption("A chart needs two columns, of which one is numeric.")
        return
    with pickers.create_toolbar():
        chart_type = pickers.pick_segment("chart", "Chart", CHART_TYPES)
        x_name = pickers.pick_option("x", "X", names)
        y_default = next((name for name in numeric_names if name != x_name), None)
        y_name = pickers.pick_option("y", "Y", numeric_names, y_default)
        series_name = pickers.pick_option("series", "One series per", names, optional="None")

    charted_rows = frame.head(MAX_CHART_ROWS)
    notes = [f"The chart has the first {MAX_CHART_ROWS:,} rows."] if len(frame) > MAX_CHART_ROWS else []
    series_labels = (
        _format_labels(charted_rows[series_name]) if series_name else pd.Series(y_name, charted_rows.index)
    )
    series_sizes = series_labels.value_counts()
    if len(series_sizes) > MAX_SERIES_COUNT:
        notes.append(
            f"The chart has the {MAX_SERIES_COUNT} series with the most rows, of {len(series_sizes):,}."
        )
    if (
        chart_type == "bar"
        and pd.DataFrame({"x": charted_rows[x_name], "series": series_labels}).duplicated().any()
    ):
        notes.append("Bars with the same X and series overlap. Aggregate them with GROUP BY.")

    x_values, x_axis = _build_x_axis(charted_rows[x_name])
    points = pd.DataFrame({"x": x_values, "y": _to_floats(charted_rows[y_name])})
    points["text"] = [style.escape_label(label) for label in _format_labels(charted_rows[x_name])]
    traces = [
        _build_trace(chart_type, points[series_labels == label], label, colour)
        for label, colour in zip(series_sizes.index, style.SERIES_COLOURS, strict=False)
    ]
    figure = style.build_figure(
        traces,
        xaxis=x_axis | {"title": axes.build_title(x_name)},
        yaxis={"title": axes.build_title(y_name)},
        showlegend=series_name is not None,
    )
    # The table's download has the chart's data.
    charts.show_figure(figure, "query", height=340, alt="The query's result", download=False)
    if notes:
        st.caption(" ".join(notes))


def _to_floats(column: pd.Series) -> Any:
    return column.to_numpy(float, na_value=float("nan"))


def _format_labels(column: pd.Series) -> pd.Series:
    return column.astype("str").fillna(NULL_LABEL)


def _build_x_axis(column: pd.Series) -> tuple[Any, style.PlotlySpec]:
    """Return the coordinates of `column` and their axis. Texts are categories, in order of appearance."""
    if column.dtype.kind in "iuf":
        return _to_floats(column), {}
    if column.dtype.kind == "M":
        return [None if pd.isna(value) else value for value in column.astype("str")], {"type": "date"}
    codes, labels = pd.factorize(_format_labels(column))
    tick_indices = axes.compute_tick_indices(len(labels), MAX_CATEGORY_TICKS)
    axis = style.build_category_axis([labels[index] for index in tick_indices])
    return codes, axis | {"tickvals": tick_indices}


def _build_trace(chart_type: str, points: pd.DataFrame, label: str, colour: str) -> style.PlotlySpec:
    if chart_type == "line":
        points = points.sort_values("x", kind="stable")
    trace: style.PlotlySpec = {
        "x": points["x"].tolist(),
        "y": points["y"].to_numpy(),
        "name": style.escape_label(label, 50),
        "marker": {"color": colour},
        "hovertext": points["text"].tolist(),
        "hovertemplate": "%{hovertext}: %{y:.4~g}",
    }
    if chart_type == "bar":
        return trace | {"type": "bar"}
    if chart_type == "line":
        return trace | {"type": "scatter", "mode": "lines+markers", "marker": {"color": colour, "size": 4}}
    return trace | {"type": "scatter", "mode": "markers"}
