"""User-supplied text on a page. Streamlit renders most strings as Markdown, and fetches their images."""

from collections.abc import Sequence
from itertools import groupby

import streamlit as st

from evaldash.reports.blocks import Block, Chart, Code, Details
from evaldash.reports.escaping import escape_markdown
from evaldash.reports.markdown import render_markdown

__all__ = ["escape_markdown", "escape_multiline_text", "show_blocks"]


def escape_multiline_text(text: str) -> str:
    """Return `text` escaped as by `escape_markdown`, but with its line breaks."""
    return "  \n".join(map(escape_markdown, text.splitlines()))


def show_blocks(blocks: Sequence[Block]) -> None:
    """Show the report `blocks`. Charts are omitted."""
    for needs_widget, group in groupby(blocks, lambda block: isinstance(block, Code | Details | Chart)):
        if not needs_widget:
            st.markdown(render_markdown(list(group)), anchors=False)
            continue
        for block in group:
            if isinstance(block, Code):
                st.code(block.text, language=None, wrap_lines=True)
            elif isinstance(block, Details):
                with st.expander(escape_markdown(block.summary)):
                    show_blocks(block.blocks)
