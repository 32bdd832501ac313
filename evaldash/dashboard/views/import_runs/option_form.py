"""The Import page's controls for the options of `evaldash ingest`."""

from typing import Any

import pandas as pd
import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from evaldash.api.inputs import build_settings_lookup
from evaldash.dashboard.components import tables
from evaldash.dashboard.components.cache import get_result_cache
from evaldash.dashboard.views.import_runs.uploads import Uploads
from evaldash.errors import EvaldashError
from evaldash.model.read_options import CHOICES_BY_OPTION, ReadOptions
from evaldash.readers.reading import TablePreview, preview_table
from evaldash.readers.source import Source

_CONTROL_WIDTH = 300
_PREVIEW_ROW_COUNT = 6
_MAX_PREVIEW_ATTEMPTS = 20  # the number of uploads that are searched for a table

_MAIN_FIELD_LABELS = {
    "score": "Score",
    "bucket": "Bucket",
    "run_id": "Run",
    "timestamp": "Time",
    "model": "Model",
}
_OTHER_FIELDS = (
    *("suite", "system", "metric", "repeat", "status", "input", "expected", "output"),
    *("explanation", "cost", "latency", "commit", "branch", "grader"),
)
_CHOICE_LABELS = {
    "date_order": "Order in dates",
    "decimal": "Decimal mark",
    "layout": "Score columns are",
    "keys": "JSON keys are",
    "duplicates": "Rows of one item",
    "latency_unit": "Latency unit",
}
_TEXT_LABELS = {
    "system": "System",
    "run_id": "Run id",
    "timestamp": "Time of the run",
    "primary": "Primary metric",
    "sheet": "Sheet",
    "separator": "Separator",
    "encoding": "Encoding",
}
_LIST_LABELS = {
    "lower_is_better": "Lower-is-better metrics",
    "higher_is_better": "Higher-is-better metrics",
    "error_values": "Values that mean an error",
}


def ask_options() -> dict[str, Any]:
    """Show the controls for all options except `map`, and return those that are set, by argument name."""
    arguments: dict[str, Any] = {}
    arguments["suite"] = st.text_input("Suite", placeholder="As the file says", key="import-suite", width=240)
    with st.popover("More options"), st.container(horizontal=True, width=640):
        for name, label in _CHOICE_LABELS.items():
            arguments[name] = st.selectbox(
                _format_label(label, name),
                CHOICES_BY_OPTION[name],
                index=None,
                placeholder="Detect",
                key=f"import-{name}",
                width=_CONTROL_WIDTH,
            )
        for name, label in _TEXT_LABELS.items():
            arguments[name] = st.text_input(
                _format_label(label, name), key=f"import-{name}", width=_CONTROL_WIDTH
            )
        for name, label in _LIST_LABELS.items():
            text = st.text_input(
                _format_label(label, name),
                placeholder="Separated by commas",
                key=f"import-{name}",
                width=_CONTROL_WIDTH,
            )
            arguments[name] = tuple(filter(None, map(str.strip, text.split(","))))
        arguments["replace"] = st.checkbox(_format_label("Replace a stored run of the same id", "replace"))
    return {name: value for name, value in arguments.items() if value}


def find_first_table(uploads: Uploads, arguments: dict[str, Any]) -> UploadedFile | None:
    """Return the first upload that is a table, or None if there is none or a directory was uploaded."""
    files = [] if uploads.is_directory else list(uploads.files.values())[:_MAX_PREVIEW_ATTEMPTS]
    for file in files:
        preview = _load_preview(file, arguments)
        if preview and preview.columns:
            return file
    return None


def ask_column_mapping(file: UploadedFile, arguments: dict[str, Any]) -> dict[str, str]:
    """Show the first rows of the table `file` and a control per field. Return the selected columns."""
    widget_keys = {
        field: f"map-{file.file_id}-{field}" for field in ("item_id", *_MAIN_FIELD_LABELS, *_OTHER_FIELDS)
    }
    selections = {field: st.session_state.get(key) for field, key in widget_keys.items()}
    selections["item_id"] = "+".join(selections["item_id"] or ()) or None
    mapping = {field: column for field, column in selections.items() if column is not None}
    preview = _load_preview(file, {**arguments, "map": mapping}) or _load_preview(file, arguments)
    assert preview is not None  # see `find_first_table`

    def format_placeholder(field: str) -> str:
        return f"{preview.mapping[field]} (detected)" if field in preview.mapping else "None detected"

    def show_column_picker(field: str, label: str) -> None:
        st.selectbox(
            label,
            [*preview.columns, ""],
            index=None,
            format_func=lambda column: column or "No column",
            placeholder=format_placeholder(field),
            key=widget_keys[field],
        )

    st.markdown(_format_label("The columns of all files", "map"))
    with st.grid(3):
        st.multiselect(
            "Item id",
            preview.columns,
            placeholder=format_placeholder("item_id"),
            help="Select several columns if they form the id together.",
            key=widget_keys["item_id"],
        )
        for field, label in _MAIN_FIELD_LABELS.items():
            show_column_picker(field, label)
    with st.expander("Other columns"), st.grid(3):
        for field in _OTHER_FIELDS:
            show_column_picker(field, field.capitalize())
    frame = pd.DataFrame(preview.rows, columns=list(preview.columns))
    tables.show_table(frame, "preview", rows=_PREVIEW_ROW_COUNT, download=False)
    return mapping


def _format_label(label: str, option: str) -> str:
    """Return `label` followed by the command-line flag of `option`, which error messages refer to."""
    return f"{label} :gray[`--{option.replace('_', '-')}`]"


def _load_preview(file: UploadedFile, arguments: dict[str, Any]) -> TablePreview | None:
    """Return the first rows of `file`, or None if it cannot be opened. The dry run then reports the cause."""
    cache = get_result_cache()
    read_arguments = {name: value for name, value in arguments.items() if name != "replace"}

    def read_preview() -> TablePreview | None:
        get_settings = build_settings_lookup(cache.store, file.name, suite=arguments.get("suite"))
        try:
            source = Source.from_bytes(file.name, file.getvalue())
            return preview_table(source, ReadOptions(**read_arguments), get_settings=get_settings)
        except EvaldashError:
            return None

    return cache.get_or_compute(("preview", file.file_id, repr(read_arguments)), read_preview)
