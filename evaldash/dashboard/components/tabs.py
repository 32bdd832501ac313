"""Tabs that are declared as data. Only the open tab is rendered, and the URL holds its name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import streamlit as st

from evaldash.dashboard.components import pickers, url


@dataclass(frozen=True, kw_only=True)
class Tab[Context]:
    """One tab of a page.

    Attributes:
        name: The value of the URL parameter `tab`.
        title: The tab's label.
        render: Renders the tab's content from the page's context.
        is_available: Returns whether the tab is offered for the page's context.
    """

    name: str
    title: str
    render: Callable[[Context], None]
    is_available: Callable[[Context], bool] = lambda context: True


def show_tabs[Context](tabs: Sequence[Tab[Context]], context: Context) -> None:
    """Show the available `tabs`, and render the one whose name or title is in the URL, or else the first."""
    available_tabs = [tab for tab in tabs if tab.is_available(context)]
    requested = url.get_parameter("tab")
    open_tab = next((tab for tab in available_tabs if requested in (tab.name, tab.title)), available_tabs[0])
    names_by_title = {tab.title: tab.name for tab in available_tabs}
    binding = pickers.bind_to_url("tab", open_tab.title, to_url=names_by_title.get)
    with st.tabs(list(names_by_title), **binding)[available_tabs.index(open_tab)]:
        open_tab.render(context)
