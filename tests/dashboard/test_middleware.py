"""Which requests the security middleware forwards. They are ASGI calls, so no socket is opened."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import Response

from evaldash.dashboard.server.config import AccessConfig
from evaldash.dashboard.server.middleware import SecurityMiddleware
from evaldash.dashboard.server.sessions import SessionManager
from evaldash.errors import InputError

PRIVATE = AccessConfig()
PUBLIC = AccessConfig(address="0.0.0.0", anyone_may_read=True)
PROXIED = AccessConfig(url="https://evals.example.com/evals", anyone_may_read=True)
UPLOAD_PATH = "/_stcore/upload_file/session-id/file-id"


def get_status(access_config, client="127.0.0.1", method="GET", path="/", host="localhost:8501", **headers):
    """Return the status of one request to the middleware, whose inner app always returns 200."""
    headers["host"] = host
    scope = {
        "type": "http",
        "client": (client, 1),
        "method": method,
        "path": path,
        "headers": [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()],
    }
    messages = []

    async def send_message(message):
        messages.append(message)

    middleware = SecurityMiddleware(Response(), SessionManager(access_config), login_apps={})
    # Playwright may be running an event loop in this thread.
    with ThreadPoolExecutor() as executor:
        executor.submit(asyncio.run, middleware(scope, None, send_message)).result()
    return messages[0]["status"]


@pytest.mark.parametrize(
    ("access_config", "request_fields"),
    [
        (PRIVATE, {}),
        (PRIVATE, {"client": "::1", "host": "[::1]:8501", "origin": "http://[::1]:8501"}),
        (PRIVATE, {"host": "localhost:9000", "origin": "http://localhost:9000"}),  # an SSH tunnel
        (PRIVATE, {"method": "PUT", "path": UPLOAD_PATH}),
        (PUBLIC, {"client": "192.0.2.7", "host": "192.0.2.1:8501"}),
        (PUBLIC, {"path": "/media/0123.csv"}),
        (PROXIED, {"host": "Evals.Example.com", "x_forwarded_for": "192.0.2.7"}),
        (PROXIED, {"origin": "https://evals.example.com"}),  # a proxy that rewrites Host
    ],
)
def test_request_is_forwarded(access_config, request_fields):
    assert get_status(access_config, **request_fields) == 200


@pytest.mark.parametrize(
    ("access_config", "request_fields"),
    [
        (PRIVATE, {"client": "192.0.2.7"}),
        (PRIVATE, {"x_forwarded_for": "192.0.2.7"}),  # a proxy that the server is not configured for
        (PRIVATE, {"host": "other.example"}),
        (PRIVATE, {"host": "localhost.other.example"}),
        (PRIVATE, {"host": "192.0.2.1"}),
        (PRIVATE, {"host": ""}),
        (PRIVATE, {"host": "[malformed"}),
        (PRIVATE, {"origin": "http://localhost:3000"}),  # another app on this machine
        (PRIVATE, {"origin": "null"}),
        (PUBLIC, {"host": "other.example"}),
        (PUBLIC, {"method": "PUT", "path": UPLOAD_PATH}),
        (PUBLIC, {"method": "DELETE", "path": UPLOAD_PATH}),
        (PROXIED, {"host": "evals.example.com", "origin": "https://other.example"}),
    ],
)
def test_request_is_rejected(access_config, request_fields):
    assert get_status(access_config, **request_fields) == 403


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "", "192.0.2.1", "some-host"])
def test_non_loopback_address_requires_an_access_option(address):
    with pytest.raises(InputError, match="--anyone-may-read"):
        AccessConfig(address=address)


def test_url_requires_a_scheme():
    with pytest.raises(InputError, match="https://"):
        AccessConfig(url="evals.example.com", anyone_may_read=True)
