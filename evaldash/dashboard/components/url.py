"""The URL holds the state of the view. Widgets read their value from it and write their changes to it.

A parameter's value has one of three origins, which decides what happens when it no longer applies:

- From a link: an invalid value is reported, because the link's reader must not see something else unawares.
- Carried over when the user changed another widget: an invalid value is replaced by the default.
- A default that a picker wrote: it is computed again when the suite or the system changes.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

import streamlit as st

from evaldash.dashboard.components.text import escape_markdown

# The title and the script in app_pages/ of each page, by URL path. Overview is served at `/`.
PAGES = {
    "overview": ("Overview", "overview.py"),
    "compare": ("Compare", "compare.py"),
    "items": ("Items", "items.py"),
    "drift": ("Drift", "drift.py"),
    "systems": ("Systems", "systems.py"),
    "sign-off": ("Sign-off", "sign_off.py"),
    "plan": ("Plan", "plan.py"),
    "query": ("Query", "query.py"),
    "import": ("Import", "import_runs.py"),
}

type ParameterValue = str | int | float | None

# Keys of `st.session_state`. Each holds parameter values by name.
_CARRIED_OVER_KEY = "carried-over-parameters"
_DEFAULTS_KEY = "default-parameters"


def get_script_path(page: str) -> Path:
    """Return the script of `page`, which is a key of `PAGES`."""
    return Path(__file__).parents[1] / "app_pages" / PAGES[page][1]


def get_parameter(name: str) -> str | None:
    """Return the value of the URL parameter `name`, or None if it is absent."""
    return st.query_params.get(name)


def set_parameters(**values: ParameterValue) -> None:
    """Set parameters of the current URL. A value of None removes the parameter."""
    current_query = st.query_params.to_dict()
    new_query = _build_query({**current_query, **values})
    if new_query != current_query:
        st.query_params.from_dict(new_query)


def change_selection(**values: ParameterValue) -> None:
    """Set parameters in response to a user's action, and mark all other parameters as carried over."""
    set_parameters(**values)
    query = st.query_params.to_dict()
    st.session_state[_CARRIED_OVER_KEY] = {name: query[name] for name in query if name not in values}
    for name in values:
        st.session_state.get(_DEFAULTS_KEY, {}).pop(name, None)


def consume_carried_over(name: str) -> bool:
    """Return whether the parameter `name` was carried over by `change_selection`, and clear that mark.

    The mark is cleared so that a run that is later removed from the store is reported, not replaced.
    """
    carried_value = st.session_state.get(_CARRIED_OVER_KEY, {}).pop(name, None)
    return carried_value is not None and carried_value == get_parameter(name)


def set_default(name: str, value: ParameterValue) -> None:
    """Write a picker's default to the URL, so that a copied link keeps showing the same view."""
    set_parameters(**{name: value})
    st.session_state.setdefault(_DEFAULTS_KEY, {})[name] = get_parameter(name)


def is_default(name: str) -> bool:
    """Return whether the value of the parameter `name` was written by `set_default`."""
    return bool(st.session_state.get(_DEFAULTS_KEY, {}).get(name) == get_parameter(name))


def show_link(page: str, label: str, *, icon: str | None = None, **query: ParameterValue) -> None:
    """Show a link that opens `page` with the `query` parameters, without a reload. `label` is plain text."""
    st.page_link(
        get_script_path(page), label=escape_markdown(label), icon=icon, query_params=_build_query(query)
    )


def switch_page(page: str, **query: ParameterValue) -> NoReturn:
    """Stop the current script run, and open `page` with the `query` parameters."""
    st.switch_page(get_script_path(page), query_params=_build_query(query))


def _build_query(values: Mapping[str, ParameterValue]) -> dict[str, str]:
    return {name: str(value) for name, value in values.items() if value is not None}
