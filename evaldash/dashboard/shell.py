"""The layout that all pages share: navigation, the status bar, error messages and automatic refresh."""

from pathlib import Path

import streamlit as st

from evaldash.dashboard.components import access, url
from evaldash.dashboard.components.cache import WATCHER_KEY, StoreWatcher, start_rerun
from evaldash.dashboard.components.text import escape_markdown, escape_multiline_text
from evaldash.dashboard.server.config import ServerConfig
from evaldash.dashboard.server.document import render_session_link
from evaldash.dashboard.server.sessions import SessionManager, User
from evaldash.dashboard.server.streamlit_internals import is_fragment_rerun
from evaldash.errors import EvaldashError

ICON_PATH = Path(__file__).parent / "assets" / "icon.svg"
POLL_INTERVAL_SECONDS = 4
MAX_WARNING_COUNT = 3
TEMPORARY_STORE_NOTICES = {
    "demo": "Demo: all of this data is made up",
    "files": "Temporary store: deleted when the server stops",
}


def render_app(watcher: StoreWatcher, session_manager: SessionManager) -> None:
    """Render the shared layout and the selected page. Streamlit calls this on every script run.

    Args:
        watcher: Provides the current state of the store, the policy and the baselines.
        session_manager: Provides the user's permissions.
    """
    st.session_state[WATCHER_KEY] = watcher
    st.session_state[access.SESSION_MANAGER_KEY] = session_manager
    user = access.get_current_user()
    if not user.may_read:  # the session ended after the middleware accepted this run's message
        st.warning("Your session has ended. Reload the page to log in.")
        return

    pages = [
        st.Page(url.get_script_path(path), title=title, url_path=path, default=path == "overview")
        for path, (title, _) in url.PAGES.items()
    ]
    page = st.navigation(pages, position="top")
    st.set_page_config(page_title=f"{page.title} · evaldash", page_icon=ICON_PATH, layout="wide")
    st.logo(ICON_PATH)
    with st.container(key="corner", horizontal=True, vertical_alignment="center", width="content"):
        _render_status_bar(watcher.server_config, user)
        _poll_for_changes(watcher, user)

    try:
        result_cache = start_rerun(watcher)
        warnings = [*watcher.server_config.import_errors, *map(str, result_cache.catalog.unreadable)]
        for warning in warnings[:MAX_WARNING_COUNT]:
            st.warning(escape_markdown(warning), icon=":material/broken_image:")
        if not result_cache.catalog.suites and page.url_path != "import":
            url.switch_page("import")
        page.run()
    except (EvaldashError, OSError) as error:
        show_error(error)


def show_error(error: Exception) -> bool:
    """Show `error` if its message is intended for users, and return whether it was shown."""
    is_user_facing = isinstance(error, EvaldashError | OSError)
    if is_user_facing:
        st.warning(escape_multiline_text(str(error)), icon=":material/error:")
    return is_user_facing


def _render_status_bar(server_config: ServerConfig, user: User) -> None:
    if server_config.kind in TEMPORARY_STORE_NOTICES:
        st.badge(TEMPORARY_STORE_NOTICES[server_config.kind], color="orange")
    read_only_reason = access.get_read_only_reason()
    if read_only_reason:
        st.badge("Read-only", color="gray", help=escape_markdown(user.denial_reason or read_only_reason))
    if server_config.access_config.login_file:
        link = render_session_link(
            server_config.access_config, is_logged_in=user.is_logged_in, tooltip=user.name or ""
        )
        st.html(link, width="content")  # Streamlit's own links open in a new tab


def _poll_for_changes(watcher: StoreWatcher, rendered_user: User) -> None:
    """Rerun the page when the files on disk change, or the permissions differ from `rendered_user`."""
    rendered_version = watcher.compute_version()

    @st.fragment(run_every=POLL_INTERVAL_SECONDS)
    def rerun_if_changed() -> None:
        if is_fragment_rerun() and (
            watcher.compute_version() != rendered_version or access.get_current_user() != rendered_user
        ):
            st.rerun()

    rerun_if_changed()
