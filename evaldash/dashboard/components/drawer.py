"""The side drawer that shows the item named in the URL."""

from collections.abc import Callable

import pyarrow as pa
import streamlit as st
from markupsafe import Markup

from evaldash.dashboard.components import tables, url
from evaldash.dashboard.components.text import escape_markdown
from evaldash.errors import EvaldashError
from evaldash.model.arrays import StringArray, find_indices


def open_drawer(show_item: Callable[[str], None]) -> None:
    """If the URL names an item, open the drawer and call `show_item` in it with the item's id."""

    @st.dialog("Item", width=820, position="right", on_dismiss=lambda: _select_item(None))
    def show_drawer() -> None:
        try:
            # The parameter is read here, because Previous and Next rerun only this function.
            show_item(url.get_parameter("item") or "")
        except EvaldashError as error:
            st.warning(escape_markdown(str(error)), icon=":material/error:")

    if url.get_parameter("item") is not None:
        show_drawer()


def show_heading(item: str, label: Markup, bucket: str | None, item_ids: StringArray) -> None:
    """Show the drawer's heading, with Previous and Next buttons.

    Args:
        item: The id of the open item.
        label: Shown beside the id.
        bucket: The item's bucket.
        item_ids: The ids that the buttons step through, unless the user sorted the item table.
    """
    sorted_ids = tables.get_sorted_item_ids()
    if sorted_ids is not None:
        item_ids = sorted_ids
    with st.container(horizontal=True, vertical_alignment="center"):
        bucket_label = Markup("<span class='quiet'>in {}</span>").format(bucket) if bucket else ""
        st.html(Markup("<div class='line'><h3>{}</h3>{}{}</div>").format(item, label, bucket_label))
        index = int(find_indices(pa.array([item], pa.string()), item_ids)[0])
        if index < 0:
            return
        st.caption(f"{index + 1:,} of {len(item_ids):,}", width="content")
        for title, target_index, shortcut in ("Previous", index - 1, "Left"), ("Next", index + 1, "Right"):
            target_id = item_ids[target_index].as_py() if 0 <= target_index < len(item_ids) else None
            st.button(
                title,
                key=title,
                on_click=_select_item,
                args=(target_id,),
                disabled=target_id is None,
                shortcut=shortcut,
            )


def _select_item(item: str | None) -> None:
    url.set_parameters(item=item, at=None)
