"""The CSV download button of tables and charts."""

from collections.abc import Callable

import pandas as pd
import streamlit as st

from evaldash.model.spreadsheet import encode_csv

type FrameSource = pd.DataFrame | Callable[[], pd.DataFrame]


def show_csv_download(frame: FrameSource, name: str, label: str = "Download CSV") -> None:
    """Show a button that encodes `frame` only when it is clicked.

    Args:
        frame: The data, or a function that returns it. The function cannot use Streamlit's session.
        name: The file name's stem, which must be unique on the page. It must not be user-supplied text.
        label: The button's text, as Markdown.
    """
    st.download_button(
        label,
        data=lambda: encode_csv(frame() if callable(frame) else frame),
        file_name=f"{name}.csv",
        mime="text/csv",
        key=f"csv-{name}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )
