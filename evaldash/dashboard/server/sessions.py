"""Login sessions, and the permissions that they grant.

The session cookie holds only a random token. The session itself is in the server's memory, so a
logout or a restart invalidates every copy of the cookie.
"""

import logging
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass

from evaldash.dashboard.server.config import AccessConfig
from evaldash.dashboard.server.login_file import MAX_SESSION_HOURS, Claims, LoginError, read_login_file
from evaldash.errors import InputError

SESSION_COOKIE = "evaldash_session"
SECONDS_PER_HOUR = 3600

logger = logging.getLogger("evaldash")


@dataclass(frozen=True)
class User:
    """The permissions of one request or script run."""

    may_read: bool
    may_write: bool = False
    is_logged_in: bool = False
    name: str | None = None  # None unless the provider's claims identify the user
    denial_reason: str | None = None  # set if a logged-in user is neither a viewer nor an approver


@dataclass(frozen=True, kw_only=True)
class LoginSession:
    """The result of one successful login."""

    claims: Claims
    id_token: str  # the provider's logout endpoint requires it
    created_at: float

    @property
    def age_hours(self) -> float:
        return (time.time() - self.created_at) / SECONDS_PER_HOUR


class SessionManager:
    """Creates and revokes login sessions, and maps a request's cookies to a `User`.

    Only the server's event loop modifies the sessions. Script threads only look them up.
    """

    def __init__(self, access_config: AccessConfig) -> None:
        self.access_config = access_config
        self._sessions_by_token: dict[str, LoginSession] = {}

    def create_session(self, claims: Claims, id_token: str) -> str:
        """Store a session for the validated `claims` and `id_token`, and return its cookie value."""
        self._sessions_by_token = {
            token: session
            for token, session in self._sessions_by_token.items()
            if session.age_hours < MAX_SESSION_HOURS
        }
        token = secrets.token_urlsafe()
        self._sessions_by_token[token] = LoginSession(
            claims=claims, id_token=id_token, created_at=time.time()
        )
        return token

    def revoke_session(self, cookies: Mapping[str, str]) -> LoginSession | None:
        """Remove and return the session that `cookies` refer to, or return None if there is none."""
        return self._sessions_by_token.pop(cookies.get(SESSION_COOKIE, ""), None)

    def get_user(self, cookies: Mapping[str, str]) -> User:
        """Return the current permissions of the client that sent `cookies`.

        The login file is read on every call, so that an edit applies without a restart.
        """
        access_config = self.access_config
        if access_config.login_file is None:
            return User(may_read=True, may_write=access_config.is_private)

        anonymous_user = User(may_read=access_config.anyone_may_read)
        session = self._sessions_by_token.get(cookies.get(SESSION_COOKIE, ""))
        if session is None:
            return anonymous_user
        try:
            login_config = read_login_file(access_config.login_file)
            if session.age_hours >= login_config.session_hours:
                return anonymous_user
            identity = login_config.resolve_identity(session.claims)
        except InputError as error:
            logger.error("%s", error)  # the message has server paths, so users do not see it
            return self._build_denied_user("The server's login file is invalid. Its log has the details.")
        except LoginError as error:
            return self._build_denied_user(str(error))

        if not login_config.is_viewer(identity):
            return self._build_denied_user(
                f"{identity.name} is not in this dashboard's list of viewers or approvers. "
                "Ask an administrator for access."
            )
        may_write = login_config.is_approver(identity)
        return User(may_read=True, may_write=may_write, is_logged_in=True, name=identity.name)

    def _build_denied_user(self, reason: str) -> User:
        """Return a logged-in user who has only the permissions of an anonymous one."""
        return User(may_read=self.access_config.anyone_may_read, is_logged_in=True, denial_reason=reason)
