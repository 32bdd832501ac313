"""The app that both `evaldash serve` and `streamlit run app.py` run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import streamlit as st
from starlette.middleware import Middleware
from starlette.types import ASGIApp

from evaldash.dashboard import shell
from evaldash.dashboard.components.cache import StoreWatcher
from evaldash.dashboard.server.config import AccessConfig, ServerConfig
from evaldash.dashboard.server.document import build_document_routes
from evaldash.dashboard.server.login_file import read_login_file
from evaldash.dashboard.server.middleware import SecurityMiddleware
from evaldash.dashboard.server.sessions import SessionManager
from evaldash.dashboard.server.streamlit_internals import configure_streamlit
from evaldash.dashboard.server.warm_up import WarmUpThread
lazy from evaldash.dashboard.server.oidc import OidcEndpoints


def build_app_arguments(server_config: ServerConfig, port: int | None = None) -> dict[str, Any]:
    """Configure Streamlit, and return the keyword arguments of `st.App`.

    Args:
        server_config: The store to serve, and who may access it.
        port: The port to print at start-up. Defaults to Streamlit's `server.port` option.
    """
    access_config = server_config.access_config
    configure_streamlit(access_config)
    watcher = StoreWatcher(server_config)
    # reports an invalid store or policy in the terminal, before the server starts
    watcher.get_current_cache()
    session_manager = SessionManager(access_config)
    warm_up_thread = WarmUpThread(watcher)

    def run_script() -> None:
        warm_up_thread.imports_finished.wait()
        shell.render_app(watcher, session_manager)

    @asynccontextmanager
    async def lifespan(app: st.App) -> AsyncIterator[None]:
        warm_up_thread.start()
        url = access_config.build_url(port or st.get_option("server.port"))
        print(f"evaldash is at {url}\n{_describe_permissions(access_config)} Ctrl-C stops it.", flush=True)
        yield
        warm_up_thread.stop()

    return {
        "script_path": run_script,
        "routes": build_document_routes(access_config),
        "middleware": [Middleware(SecurityMiddleware, session_manager, _build_login_apps(session_manager))],
        "lifespan": lifespan,
        "on_script_error": shell.show_error,
    }


def get_streamlit_address() -> str:
    """Return the address that `streamlit run` listens on."""
    return st.get_option("server.address") or "0.0.0.0"


def _build_login_apps(session_manager: SessionManager) -> dict[str, ASGIApp]:
    login_file = session_manager.access_config.login_file
    if login_file is None:
        return {}
    return OidcEndpoints(read_login_file(login_file), session_manager).build_apps_by_path()


def _describe_permissions(access_config: AccessConfig) -> str:
    if access_config.is_private:
        return "Only this machine can connect."
    readers = "Anyone who can reach it" if access_config.anyone_may_read else "Logged-in viewers"
    writers = "approvers" if access_config.login_file else "nobody"
    return f"{readers} may read; {writers} may write."
