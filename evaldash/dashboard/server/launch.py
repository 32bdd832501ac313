"""Opening the listening socket, and running the server on it."""

import errno
import socket
import threading
import webbrowser

# These take half a second to import, which an invalid command line should not wait for.
lazy import streamlit as st
lazy import uvicorn

from evaldash.dashboard.server.config import ServerConfig
from evaldash.errors import InputError
lazy from evaldash.dashboard.server.app import build_app_arguments

DEFAULT_PORTS = range(8501, 8601)
SHUTDOWN_TIMEOUT_SECONDS = 2


def open_listener(address: str, port: int | None) -> socket.socket:
    """Return a socket that listens on `address` and `port`, or on the first free one of `DEFAULT_PORTS`."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    candidate_ports = DEFAULT_PORTS if port is None else [port]
    for candidate_port in candidate_ports:
        try:
            return socket.create_server((address, candidate_port), family=family)
        except (OSError, OverflowError) as error:
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise InputError(f"Cannot listen on {address}, port {candidate_port}: {error}.") from error
    raise InputError(f"Port {candidate_ports[0]} is in use. Choose another with --port.")


def run_server(server_config: ServerConfig, listener: socket.socket, *, open_browser: bool) -> None:
    """Serve the dashboard until the process is interrupted.

    Args:
        server_config: The store to serve, and who may access it.
        listener: The socket to accept connections on.
        open_browser: Whether to open the dashboard in the default browser.
    """
    port = listener.getsockname()[1]
    app = st.App(**build_app_arguments(server_config, port))
    if open_browser:
        url = server_config.access_config.build_url(port)
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
    uvicorn_config = uvicorn.Config(
        app,
        log_level="warning",
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    uvicorn.Server(uvicorn_config).run([listener])
