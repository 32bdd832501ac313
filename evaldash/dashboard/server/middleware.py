"""The ASGI middleware that authorizes every request before Streamlit receives it."""

from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from evaldash.dashboard.server.config import AccessConfig, is_loopback
from evaldash.dashboard.server.document import render_login_page
from evaldash.dashboard.server.sessions import SessionManager

SECURITY_HEADERS = {
    # Blocks requests to other origins, even if a page comes to contain a user's URL.
    "Content-Security-Policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; "
    "form-action 'self'; base-uri 'self'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}
PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
READ_METHODS = ("GET", "HEAD", "OPTIONS")  # uploads use the others
HEALTH_PATH = "/_stcore/health"


class SecurityMiddleware:
    """Rejects unauthorized requests, and adds the security headers to every response.

    Every path needs read permission except the health check and the login endpoints, so a route that a
    later Streamlit version adds is protected too.

    Args:
        app: The Streamlit app.
        session_manager: Provides the permissions of each request.
        login_apps: The app that handles each login endpoint, by path. Empty if there is no login.
    """

    def __init__(
        self, app: ASGIApp, session_manager: SessionManager, login_apps: Mapping[str, ASGIApp]
    ) -> None:
        self._app = app
        self._session_manager = session_manager
        self._access_config = session_manager.access_config
        self._login_apps = login_apps

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        connection = HTTPConnection(scope)

        async def receive_while_authorized() -> Message:
            # A WebSocket outlives its handshake, and its messages run callbacks before any page code.
            message = await receive()
            is_websocket_message = message["type"] == "websocket.receive"
            if is_websocket_message and not self._session_manager.get_user(connection.cookies).may_read:
                return {"type": "websocket.disconnect", "code": WS_1008_POLICY_VIOLATION}
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                headers.setdefault("Cache-Control", "no-store")  # a cached download would outlive a logout
            await send(message)

        app = self._select_app(connection)
        if scope["type"] == "websocket" and app is not self._app:
            app = WebSocketClose(WS_1008_POLICY_VIOLATION)
        await app(scope, receive_while_authorized, send_with_headers)

    def _select_app(self, connection: HTTPConnection) -> ASGIApp:
        """Return the app that handles `connection`: Streamlit, a login endpoint or a 403 response."""
        rejection_reason = _find_rejection_reason(connection, self._access_config)
        if rejection_reason:
            return _build_forbidden_response(rejection_reason)

        path = connection.scope["path"]
        if path in self._login_apps:
            return self._login_apps[path]
        if path == self._access_config.base_path + HEALTH_PATH:
            return self._app

        user = self._session_manager.get_user(connection.cookies)
        if not user.may_read:
            message = user.denial_reason or "Log in to see these eval results."
            return render_login_page(self._access_config, message, is_logged_in=user.is_logged_in)
        if connection.scope.get("method", "GET") not in READ_METHODS and not user.may_write:
            return _build_forbidden_response("Only approvers may upload files.")
        return self._app


def _find_rejection_reason(connection: HTTPConnection, access_config: AccessConfig) -> str | None:
    """Return an error message if the client address, Host or Origin of `connection` is not allowed."""
    headers = connection.headers
    if access_config.is_private:
        is_local_client = connection.client is not None and is_loopback(connection.client.host)
        if not is_local_client or any(name in headers for name in PROXY_HEADERS):
            return (
                "This server accepts only local connections. To share it, add --login or --anyone-may-read."
            )

    host = headers.get("host", "").lower()
    if not access_config.is_allowed_host(_parse_hostname(host)):
        return f"Host {host!r} is not allowed. Start the server with --url to set its public address."

    if "origin" in headers:
        origin_host = headers["origin"].lower().partition("://")[2]
        public_host = urlsplit(access_config.url or "").netloc.lower()
        if not origin_host or origin_host not in (host, public_host):
            return f"Cross-origin requests from {headers['origin']!r} are not allowed."
    return None


def _parse_hostname(host_header: str) -> str:
    """Return `host_header` without its port, or an empty string if it is malformed."""
    try:
        return urlsplit(f"//{host_header}").hostname or ""
    except ValueError:
        return ""


def _build_forbidden_response(message: str) -> Response:
    return PlainTextResponse(message, HTTPStatus.FORBIDDEN)
