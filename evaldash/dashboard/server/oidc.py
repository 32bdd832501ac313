"""The OpenID Connect endpoints: login, callback and logout.

They replace `st.login`, whose self-contained cookie cannot be revoked, and which neither calls the
UserInfo endpoint nor shows the provider's errors.
"""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from authlib.integrations.starlette_client import OAuth, OAuthError
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from evaldash.dashboard.server.config import CALLBACK_PATH, LOGIN_PATH, LOGOUT_PATH
from evaldash.dashboard.server.document import list_page_paths, render_login_page
from evaldash.dashboard.server.login_file import Claims, LoginConfig, LoginError
from evaldash.dashboard.server.sessions import SESSION_COOKIE, SessionManager

DEFAULT_SCOPES = ("openid", "email", "profile")
STATE_COOKIE = "evaldash_login_state"  # holds the state, nonce and PKCE verifier until the callback
LOGIN_TIMEOUT_SECONDS = 30 * 60
PROVIDER_TIMEOUT_SECONDS = 15
ENTRA_TENANT_PLACEHOLDER = "{tenantid}"  # in the issuer of Microsoft Entra ID's multi-tenant metadata
MULTI_TENANT_MESSAGE = (
    "server_metadata_url is a multi-tenant endpoint, which lets any organization assign roles. "
    "An administrator must put the tenant id in that URL."
)

logger = logging.getLogger("evaldash")


class OidcEndpoints:
    """Runs the authorization code flow, and stores the result in `session_manager`."""

    def __init__(self, login_config: LoginConfig, session_manager: SessionManager) -> None:
        self._login_config = login_config
        self._session_manager = session_manager
        self._access_config = session_manager.access_config
        self._base_url = (self._access_config.url or "").rstrip("/")
        self._cookie_path = self._access_config.base_path or "/"
        self._is_https = urlsplit(self._base_url).scheme == "https"
        self._client = OAuth().register(
            "provider",
            server_metadata_url=login_config.server_metadata_url,
            issuer=login_config.issuer,
            client_id=login_config.client_id,
            client_secret=login_config.client_secret,
            client_kwargs={
                "scope": " ".join(DEFAULT_SCOPES + login_config.extra_scopes),
                "code_challenge_method": "S256",
                "timeout": PROVIDER_TIMEOUT_SECONDS,
            },
        )

    def build_apps_by_path(self) -> dict[str, ASGIApp]:
        """Return the ASGI app that handles each endpoint's path."""
        base_path = self._access_config.base_path
        routes = [
            Route(base_path + LOGIN_PATH, self._handle_login),
            Route(base_path + CALLBACK_PATH, self._handle_callback),
            Route(base_path + LOGOUT_PATH, self._handle_logout),
        ]
        app = SessionMiddleware(
            Router(routes),
            secret_key=self._login_config.cookie_secret,
            session_cookie=STATE_COOKIE,
            max_age=LOGIN_TIMEOUT_SECONDS,
            path=self._cookie_path,
            https_only=self._is_https,
        )
        return {route.path: app for route in routes}

    async def _handle_login(self, request: Request) -> Response:
        """Redirect to the provider's authorization endpoint."""
        request.session["return_url"] = self._get_return_url(request)
        try:
            metadata = await self._client.load_server_metadata()
            # Without a logout endpoint (Google has none), only the account chooser lets users switch.
            prompt = None if "end_session_endpoint" in metadata else "select_account"
            response: Response = await self._client.authorize_redirect(
                request, self._base_url + CALLBACK_PATH, prompt=prompt
            )
        except Exception as error:  # network, JSON and protocol errors have no common base class
            is_multi_tenant = ENTRA_TENANT_PLACEHOLDER in str(error)  # Authlib rejects that issuer
            return self._report_failure(LoginError(MULTI_TENANT_MESSAGE) if is_multi_tenant else error)
        return response

    async def _handle_callback(self, request: Request) -> Response:
        """Create a session from the provider's response, and redirect to the page that the user requested."""
        if request.query_params.keys().isdisjoint({"code", "error"}):  # the redirect after a logout
            return RedirectResponse(f"{self._base_url}/", HTTPStatus.FOUND)
        try:
            return_url = request.session.pop("return_url", None)
            if return_url is None:
                raise LoginError(f"The login timed out, or did not start at {self._base_url}. Log in again.")
            token = await self._client.authorize_access_token(request)
            claims = await self._fetch_claims(token)
        except Exception as error:  # network, JSON, JWT and protocol errors have no common base class
            return self._report_failure(error)

        self._session_manager.revoke_session(request.cookies)
        response = RedirectResponse(return_url, HTTPStatus.FOUND)
        response.set_cookie(
            SESSION_COOKIE,
            self._session_manager.create_session(claims, token["id_token"]),
            path=self._cookie_path,
            secure=self._is_https,
            httponly=True,
        )
        return response

    async def _handle_logout(self, request: Request) -> Response:
        """Revoke the session, and redirect to the provider's logout endpoint if it has one."""
        redirect_url = f"{self._base_url}/"
        if request.headers.get("sec-fetch-site") == "cross-site":  # another site must not log users out
            return RedirectResponse(redirect_url, HTTPStatus.FOUND)

        session = self._session_manager.revoke_session(request.cookies)
        if session and "end_session_endpoint" in self._client.server_metadata:
            logout_request = await self._client.create_logout_url(
                post_logout_redirect_uri=self._base_url + CALLBACK_PATH,
                id_token_hint=session.id_token,
                client_id=self._login_config.client_id,
            )
            redirect_url = logout_request["url"]
        response = RedirectResponse(redirect_url, HTTPStatus.FOUND)
        response.delete_cookie(SESSION_COOKIE, path=self._cookie_path, secure=self._is_https, httponly=True)
        return response

    async def _fetch_claims(self, token: Mapping[str, Any]) -> Claims:
        """Return the ID token's claims, supplemented from the UserInfo endpoint if a required one is missing.

        Okta, for example, returns `email_verified` and `groups` only from that endpoint.
        """
        if "id_token" not in token:
            raise LoginError("The login provider returned no ID token.")
        claims: Claims = token["userinfo"]  # Authlib's key for the validated ID token claims
        claim_name = self._login_config.claim
        required_names = {"email", "email_verified"} if claim_name == "email" else {claim_name}
        if required_names <= claims.keys() or "userinfo_endpoint" not in self._client.server_metadata:
            return claims
        return merge_userinfo(claims, await self._client.userinfo(token=token))

    def _get_return_url(self, request: Request) -> str:
        """Return the URL of the dashboard page that linked to `request`, or of the home page."""
        referrer = request.headers.get("referer", "")
        page_urls = {self._base_url + path for path in list_page_paths()}
        return referrer if referrer.partition("?")[0] in page_urls else f"{self._base_url}/"

    def _report_failure(self, error: Exception) -> Response:
        """Log `error`, and return a login page that states it."""
        if isinstance(error, LoginError):
            message = str(error)
        elif isinstance(error, OAuthError):
            message = f"The login provider returned an error: {error}"
        else:
            message = f"The request to the login provider failed: {type(error).__name__}: {error}"
        logger.warning("Login failed: %r", message)
        return render_login_page(self._access_config, message)


def merge_userinfo(id_token_claims: Claims, userinfo: Claims) -> Claims:
    """Return `id_token_claims` plus the claims that only the UserInfo response `userinfo` has.

    Raises:
        LoginError: The two sources describe different accounts.
    """
    if userinfo.get("sub") != id_token_claims["sub"]:
        raise LoginError("The login provider's ID token and UserInfo response have different 'sub' claims.")
    claims = {**userinfo, **id_token_claims}
    is_same_email = all(
        source.get("email") == claims.get("email")
        for source in (id_token_claims, userinfo)
        if "email_verified" in source
    )
    if not is_same_email:  # `email_verified` applies only to the address in the same source
        claims["email_verified"] = False
    return claims
