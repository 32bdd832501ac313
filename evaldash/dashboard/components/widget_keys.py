"""Keys for widgets whose value the script can change.

Until the browser receives such a change, it sends the old value with every event, which would look like a
change by the user. So the script replaces the widget, by giving it a new key.
"""

import itertools

import streamlit as st

_SERIAL_NUMBERS = itertools.count(1)


def get_widget_key(name: str) -> str:
    """Return the current key of the widget `name`."""
    return str(st.session_state.get(f"key-of-{name}", name))


def reset_widget_key(name: str) -> str:
    """Give the widget `name` a new key, and return it."""
    st.session_state[f"key-of-{name}"] = f"{name}-{next(_SERIAL_NUMBERS)}"
    return get_widget_key(name)
