"""The deployment in docs/reference/serving.md, on loopback: nginx with TLS, evaldash and a mock provider."""

import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import threading
import tomllib
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from pathlib import Path
from unittest.mock import patch

import httpx
import oidc_provider_mock
from authlib.oauth2.rfc6749 import OAuth2Request
from flask import request
from oidc_provider_mock._app import OpenIDCode
from werkzeug.serving import make_server

from tests.dashboard import browser_driver

# oidc-provider-mock 0.4 reads these attributes of a request, which Authlib 1.10 has moved to its payload.
for _attribute in ("redirect_uri", "data"):
    setattr(OAuth2Request, _attribute, property(attrgetter(f"payload.{_attribute}")))

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "reference" / "serving.md"
NGINX_PATH = shutil.which("nginx", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate certificate.pem;
        ssl_certificate_key key.pem;
        {location_block}
    }}
}}
"""
CREATE_CERTIFICATE_COMMAND = (
    "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem "
    "-subj /CN=evaldash-test -addext subjectAltName=IP:127.0.0.1"
)
METADATA_PATH = "/.well-known/openid-configuration"


def read_code_block(heading):
    """Return the first fenced code block after `heading` in docs/reference/serving.md."""
    section = MANUAL_PATH.read_text("utf-8").partition(f"# {heading}\n")[2]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1]


def write_login_file(directory, recipe="Google", **overrides):
    """Write the manual's login file for `recipe`, and return its path. An override of None omits a key."""
    table = tomllib.loads(read_code_block(recipe))
    table |= {"server_metadata_url": "http://127.0.0.1/unused", "cookie_secret": "test-only-" * 4}
    table |= overrides
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in table.items() if value is not None]
    temporary_path = directory / "login.tmp"  # a running server must not read a partial file
    temporary_path.write_text("".join(lines))
    return temporary_path.replace(directory / "login.toml")


class MockProvider:
    """oidc-provider-mock, with the variations of real providers.

    Attributes:
        metadata_overrides: Entries that replace those of the discovery document. None removes one.
        userinfo_only_claims: Claims that ID tokens omit, and only the UserInfo endpoint returns.
        token_error: If set, the token endpoint returns this error document.
    """

    def __init__(self):
        self._app = oidc_provider_mock.app()
        self._app.after_request(self._rewrite_response)
        self._server = make_server("127.0.0.1", 0, self._app, threaded=True)
        self.metadata_url = f"http://127.0.0.1:{self._server.server_port}{METADATA_PATH}"
        self.reset_behavior()

    def reset_behavior(self):
        self.metadata_overrides = {}
        self.userinfo_only_claims = set()
        self.token_error = None

    def add_user(self, claims):
        response = self._app.test_client().put(f"/users/{claims['sub']}", json=claims)
        assert response.status_code == 204

    @contextmanager
    def run_server(self):
        generate_all_claims = OpenIDCode.generate_user_info

        def generate_id_token_claims(*args):
            claims = generate_all_claims(*args)
            return {name: claims[name] for name in claims.keys() - self.userinfo_only_claims}

        get_protocol_claims = OpenIDCode.get_compatible_claims

        def override_protocol_claims(grant, token_request):
            overrides = {
                name: value for name, value in token_request.user.claims.items() if name in ("iss", "aud")
            }
            return get_protocol_claims(grant, token_request) | overrides

        with patch.multiple(
            OpenIDCode,
            generate_user_info=generate_id_token_claims,
            get_compatible_claims=override_protocol_claims,
        ):
            threading.Thread(target=self._server.serve_forever, args=[0.05]).start()
            try:
                yield self
            finally:
                self._server.shutdown()

    def _rewrite_response(self, response):
        if request.path == METADATA_PATH:
            metadata = response.json | self.metadata_overrides
            response.data = json.dumps({key: value for key, value in metadata.items() if value is not None})
        elif request.path == "/oauth2/token" and self.token_error:
            response.status_code = 401
            response.data = json.dumps(self.token_error)
        return response


class Deployment:
    """A dashboard in `directory`, behind nginx at `url`, whose users log in through `provider`."""

    def __init__(self, directory, provider):
        self.directory = directory
        self.provider = provider
        self._proxy_port = browser_driver.find_free_port()
        self._server_port = browser_driver.find_free_port()
        self._server_stack = ExitStack()
        self._server = None
        self._recipe = None
        self.url = f"https://127.0.0.1:{self._proxy_port}/evals"

    @property
    def log(self):
        return self._server.log

    @contextmanager
    def run_proxy(self):
        """Run nginx with the manual's location block. The dashboard also stops when the context exits."""
        location_block = read_code_block("Behind a proxy").replace("8501", str(self._server_port))
        config_path = self.directory / "nginx.conf"
        config_path.write_text(NGINX_CONFIG.format(port=self._proxy_port, location_block=location_block))
        subprocess.run(
            CREATE_CERTIFICATE_COMMAND.split(), cwd=self.directory, check=True, capture_output=True
        )
        command = [NGINX_PATH, "-p", self.directory, "-c", config_path, "-e", "stderr"]
        with subprocess.Popen(command) as nginx:
            try:
                browser_driver.wait_until(lambda: _is_listening(self._proxy_port))
                with self._server_stack:
                    yield self
            finally:
                nginx.terminate()

    def apply_recipe(self, recipe, **overrides):
        """Write the login file for `recipe`, and restart the dashboard if it was using another recipe."""
        if issuer := self.provider.metadata_overrides.get("issuer"):
            overrides["issuer"] = issuer
        write_login_file(self.directory, recipe, server_metadata_url=self.provider.metadata_url, **overrides)
        if recipe != self._recipe:
            self._recipe = recipe
            self.restart_server()

    def restart_server(self):
        self._server_stack.close()
        args = ["--port", self._server_port, "--login", "login.toml", "--url", self.url]
        self._server = self._server_stack.enter_context(browser_driver.start_server(self.directory, *args))

    def create_client(self, **options):
        """Return an HTTP client that trusts the proxy's certificate, and has its own cookies."""
        ssl_context = ssl.create_default_context(cafile=self.directory / "certificate.pem")
        return httpx.Client(
            base_url=self.url,
            verify=ssl_context,
            trust_env=False,
            timeout=browser_driver.TIMEOUT_SECONDS,
            **options,
        )

    def log_in(self, client, claims, **request_options):
        """Log `client` in as the user with `claims`, and return the final response."""
        self.provider.add_user(claims)
        authorization_url = client.get("/auth/login", **request_options).headers["location"]
        return client.post(authorization_url, data={"sub": claims["sub"]}, follow_redirects=True)

    def log_in_browser(self, tab, claims, path="/"):
        """Open `path` in `tab`, and log in as the user with `claims` through the provider's form."""
        self.provider.add_user(claims)
        tab.page.goto(self.url + path)
        submit_login_form(tab.page, claims)
        return tab.wait_until_idle()


def submit_login_form(page, claims):
    """Follow the "Log in" link on `page`, and submit the provider's form as the user with `claims`."""
    page.get_by_role("link", name="Log in").click()
    page.locator("input[name=sub]:visible").fill(claims["sub"])
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.get_by_role("link", name="Log out").wait_for()


def _is_listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0
