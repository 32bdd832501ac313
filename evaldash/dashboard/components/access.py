"""The current user's permissions. Every call looks them up again, so a logout applies immediately."""

import streamlit as st

from evaldash.dashboard.components.cache import get_server_config
from evaldash.dashboard.server.sessions import SessionManager, User

SESSION_MANAGER_KEY = "session_manager"  # in `st.session_state`


def get_current_user() -> User:
    """Return the user of the current script run."""
    session_manager: SessionManager = st.session_state[SESSION_MANAGER_KEY]
    return session_manager.get_user(st.context.cookies)


def get_read_only_reason() -> str | None:
    """Return a message that explains why the current user may not write, or None if they may."""
    current_user = get_current_user()
    if current_user.may_write:
        return None
    if current_user.is_logged_in:
        return "Only approvers can make changes here, and you are not in the list of approvers."
    if get_server_config().access_config.login_file:
        return "Log in as an approver to make changes here."
    return "This dashboard is read-only. Make changes with the evaldash command."


def get_user_name() -> str | None:
    """Return the logged-in user's name, or None if there is no login and the page must ask for a name."""
    return get_current_user().name
