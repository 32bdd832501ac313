"""Sortable, selectable tables with a CSV download.

The server sorts the rows, and the sort order is in the URL. Streamlit's own sorting compares displayed text,
and the server cannot see it, so a download or the drawer's Next button could not follow it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import streamlit as st

from evaldash.charts.style import apply_opacity
from evaldash.dashboard.components import url, widget_keys
from evaldash.dashboard.components.downloads import show_csv_download
from evaldash.model.arrays import IntArray, StringArray
from evaldash.model.formatting import MISSING_VALUE, FormattedNumber
from evaldash.reports.blocks import Table

__all__ = [
    "SortOrder",
    "build_frame",
    "build_label_column",
    "get_sort_order",
    "get_sorted_item_ids",
    "show_csv_download",
    "show_item_table",
    "show_report_table",
    "show_table",
]

# In pixels.
ROW_HEIGHT = 30
HEADER_HEIGHT = 37

_LABEL_OPACITY = 0.28
_SORTED_ITEMS_KEY = "sorted-items"  # in `st.session_state`

type RowHandler = Callable[[int | None], None]


@dataclass(frozen=True)
class SortOrder:
    """In the URL, it is `sort-TABLE=asc:COLUMN` or `sort-TABLE=desc:COLUMN`."""

    column: str
    is_descending: bool


@dataclass(frozen=True)
class _SortedItems:
    table_name: str
    sort_order: SortOrder
    ids: StringArray


def build_frame(table: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return a data frame from columns or rows, in which `FormattedNumber` cells keep their values.

    `pd.DataFrame(table)` converts such cells to plain strings, which sort as text.
    """
    frame = pd.DataFrame(table, dtype=object)
    for name in frame:
        if not _has_formatted_numbers(frame[name]):
            frame[name] = frame[name].tolist()  # infers the dtype
    return frame


def get_sort_order(name: str) -> SortOrder | None:
    """Return the order that the user chose for the table `name`, or None for its default order."""
    direction, _, column = (url.get_parameter(f"sort-{name}") or "").partition(":")
    return SortOrder(column, is_descending=direction == "desc") if direction in ("asc", "desc") else None


def show_table(
    frame: pd.DataFrame,
    name: str,
    *,
    columns: Mapping[str, Any] | None = None,
    on_select: RowHandler | None = None,
    selected_row: int | None = None,
    rows: int = 12,
    download: bool = True,
    compact: bool = False,
    keep_scroll_position: bool = False,
) -> IntArray:
    """Show a table, and return the indices of the rows of `frame` in their displayed order.

    Args:
        frame: The rows in their default order. Use `build_frame` if any cell is a `FormattedNumber`.
        name: Identifies the table on the page, in the URL and in the download's file name.
        columns: Streamlit's `column_config`, in which None hides a column.
        on_select: Called with the index in `frame` of the row that the user selects, or None on deselection.
        selected_row: The index in `frame` of the selected row.
        rows: The number of rows that are visible without scrolling.
        download: Whether to offer the rows, in their displayed order, as CSV.
        compact: Make the table only as wide as its content.
        keep_scroll_position: Keep the scroll position when `selected_row` changes.
    """
    sort_order = get_sort_order(name)
    if sort_order and sort_order.column in frame:
        row_order = _sort_rows(frame[sort_order.column], is_descending=sort_order.is_descending)
        frame = frame.iloc[row_order].reset_index(drop=True)
    else:
        row_order = np.arange(len(frame))
    column_config = _configure_columns(frame, columns or {}, sort_order)
    selection_options = _bind_selection(
        name,
        row_order,
        selected_row=selected_row,
        on_select=on_select,
        keep_scroll_position=keep_scroll_position,
    )
    # assets/navigation.js and style.css find the table by these keys.
    with st.container(key=f"grid-{name}", gap="xxsmall"):
        st.container(key=f"selectable-{name}" if on_select else None).dataframe(
            frame,
            height="content" if len(frame) <= rows else ROW_HEIGHT * rows + HEADER_HEIGHT,
            row_height=ROW_HEIGHT,
            hide_index=True,
            column_config=column_config,
            width="content" if compact else "stretch",
            placeholder=MISSING_VALUE,
            lazy=False,
            **selection_options,
        )
        if download:
            show_csv_download(lambda: _prepare_download(frame, column_config), name)
    return row_order


def show_item_table(frame: pd.DataFrame, name: str, **options: Any) -> None:
    """Show a table with an `Item` column. Selecting a row puts its id in the URL, which opens the drawer."""
    ids = frame["Item"]
    open_item = url.get_parameter("item")
    selected_rows = np.flatnonzero(ids == open_item).tolist()
    row_order = show_table(
        frame,
        name,
        on_select=lambda row: url.set_parameters(item=None if row is None else ids.iloc[row]),
        selected_row=selected_rows[0] if selected_rows else None,
        keep_scroll_position=True,
        **options,
    )
    sort_order = get_sort_order(name)
    if sort_order:
        sorted_items = _SortedItems(name, sort_order, pa.array(ids.iloc[row_order].tolist(), pa.string()))
        if st.session_state.get(_SORTED_ITEMS_KEY) != sorted_items:
            st.session_state[_SORTED_ITEMS_KEY] = sorted_items
            if open_item is not None:
                st.rerun()  # the drawer may already have been rendered with the previous order


def get_sorted_item_ids() -> StringArray | None:
    """Return the ids of the page's item table in the user's sort order, or None if it is not sorted."""
    sorted_items = st.session_state.get(_SORTED_ITEMS_KEY)
    if sorted_items and get_sort_order(sorted_items.table_name) == sorted_items.sort_order:
        return sorted_items.ids
    return None


def show_report_table(table: Table, name: str, **options: Any) -> None:
    """Show a report's `table` with its alignment. `name` and `options` are passed to `show_table`."""
    columns = {
        title: st.column_config.Column(alignment="right" if table.is_right_aligned(index) else "left")
        for index, title in enumerate(table.header)
    }
    frame = build_frame(
        {title: [row[index] for row in table.rows] for index, title in enumerate(table.header)}
    )
    show_table(frame, name, columns=columns, compact=True, **options)


def build_label_column(title: str, colours: Mapping[str, str], **options: Any) -> Any:
    """Return the configuration of a column whose cells are lists of labels. `colours` is by label."""
    backgrounds = [apply_opacity(colour, _LABEL_OPACITY) for colour in colours.values()]
    return st.column_config.MultiselectColumn(title, options=list(colours), color=backgrounds, **options)


def _has_formatted_numbers(column: pd.Series) -> bool:
    return column.dtype == object and any(isinstance(cell, FormattedNumber) for cell in column)


def _join_labels(cell: Any) -> Any:
    return ", ".join(map(str, cell)) if isinstance(cell, list) else cell


def _sort_rows(column: pd.Series, *, is_descending: bool) -> IntArray:
    """Return the indices that sort `column` by value. The sort is stable, and missing values are last."""
    if _has_formatted_numbers(column):
        keys = pd.Series([getattr(cell, "value", math.nan) for cell in column])
    elif column.dtype.kind in "OU":  # text, categories or lists
        texts = column.astype(object).map(_join_labels).astype("str")
        keys = texts.mask(texts == MISSING_VALUE).str.casefold()
    else:
        keys = column
    return np.asarray(
        keys.reset_index(drop=True).sort_values(ascending=not is_descending, kind="stable").index
    )


def _configure_columns(
    frame: pd.DataFrame, columns: Mapping[str, Any], sort_order: SortOrder | None
) -> dict[str, Any]:
    """Return `columns` with formatted numbers right-aligned, and an arrow in the sorted column's header."""
    column_config = dict(columns)
    for name in frame.columns:
        config = columns.get(name, {})
        if not isinstance(config, dict):
            continue
        config = dict(config)
        if _has_formatted_numbers(frame[name]) and not config.get("alignment"):
            config["alignment"] = "right"
        if sort_order and sort_order.column == name:
            arrow = "↓" if sort_order.is_descending else "↑"
            config["label"] = f"{arrow} {config.get('label') or name}"
        column_config[name] = config
    return column_config


def _prepare_download(frame: pd.DataFrame, column_config: Mapping[str, Any]) -> pd.DataFrame:
    """Return `frame` without its image columns, and with lists of labels as text."""
    image_columns = [
        name
        for name, config in column_config.items()
        if isinstance(config, dict) and (config.get("type_config") or {}).get("type") == "image"
    ]
    frame = frame.drop(columns=image_columns, errors="ignore")
    return pd.DataFrame(
        frame.apply(lambda column: column.map(_join_labels) if column.dtype == object else column)
    )


def _bind_selection(
    name: str,
    row_order: IntArray,
    *,
    selected_row: int | None,
    on_select: RowHandler | None,
    keep_scroll_position: bool,
) -> dict[str, Any]:
    """Return the arguments of `st.dataframe` with which a header click sorts and a row click selects."""
    widget_name = f"table-{name}"
    key = widget_keys.get_widget_key(widget_name)
    displayed_rows = [] if selected_row is None else np.flatnonzero(row_order == selected_row).tolist()
    if key in st.session_state:
        selection = st.session_state[key]["selection"]
        # A sort leaves its column selected, and only a new widget reliably clears that in the browser.
        if selection["columns"] or (selection["rows"] != displayed_rows and not keep_scroll_position):
            key = widget_keys.reset_widget_key(widget_name)
    expected_selection = {"rows": displayed_rows, "columns": [], "cells": []}
    if st.session_state.get(key, {}).get("selection") != expected_selection:
        st.session_state[key] = {"selection": expected_selection}

    def handle_selection() -> None:
        if key != widget_keys.get_widget_key(widget_name):
            return
        selection = st.session_state[key]["selection"]
        if selection["columns"]:
            _cycle_sort_order(name, selection["columns"][0])
        elif on_select:
            on_select(int(row_order[selection["rows"][0]]) if selection["rows"] else None)

    modes = ["single-column", "single-row"] if on_select else ["single-column"]
    return {"key": key, "on_select": handle_selection, "selection_mode": modes}


def _cycle_sort_order(name: str, column: str) -> None:
    """Advance the order of the table `name` by `column`: ascending, then descending, then the default."""
    current_order = get_sort_order(name)
    value: str | None
    if current_order is None or current_order.column != column:
        value = f"asc:{column}"
    else:
        value = None if current_order.is_descending else f"desc:{column}"
    url.set_parameters(**{f"sort-{name}": value})
