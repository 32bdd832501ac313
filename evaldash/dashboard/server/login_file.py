"""The login file: an OpenID Connect provider, and the lists of viewers and approvers."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from evaldash.errors import EvaldashError, InputError, suggest_name

type Claims = Mapping[str, Any]

MIN_COOKIE_SECRET_LENGTH = 32
DEFAULT_SESSION_HOURS = 8.0  # one working day
MAX_SESSION_HOURS = 24.0  # claims are read once per login, so this bounds how long a revoked role is valid
# Providers do not guarantee that these claims are unique, or that users cannot edit them.
DISPLAY_CLAIMS = frozenset(
    {"name", "given_name", "family_name", "nickname", "preferred_username", "unique_name", "upn"}
)
GOOGLE_ISSUER = "https://accounts.google.com"
GMAIL_SUFFIXES = ("@gmail.com", "@googlemail.com")


class LoginError(EvaldashError):
    """A login failed, or its claims do not identify a user. The message is shown to that user."""


@dataclass(frozen=True, kw_only=True)
class Identity:
    """An authenticated user."""

    name: str  # recorded in sign-offs and exclusions
    claim_values: tuple[str, ...]  # matched against `viewers` and `approvers`


class LoginConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The contents of a login file. docs/reference/serving.md describes each key."""

    server_metadata_url: Annotated[str, msgspec.Meta(pattern="^https?://")]
    client_id: Annotated[str, msgspec.Meta(min_length=1)]
    client_secret: Annotated[str, msgspec.Meta(min_length=1)]
    cookie_secret: Annotated[str, msgspec.Meta(min_length=MIN_COOKIE_SECRET_LENGTH)]
    claim: Annotated[str, msgspec.Meta(min_length=1)] = "email"
    extra_scopes: tuple[str, ...] = ()
    issuer: str | None = None  # needed only if it is not the start of `server_metadata_url`
    session_hours: Annotated[float, msgspec.Meta(gt=0, le=MAX_SESSION_HOURS)] = DEFAULT_SESSION_HOURS
    viewers: tuple[str, ...] = ()
    approvers: tuple[str, ...] = ()

    def resolve_identity(self, claims: Claims) -> Identity:
        """Return the identity that the provider's `claims` establish.

        Raises:
            LoginError: The configured claim is missing, or it is an unverified e-mail address.
        """
        claim_value = claims.get(self.claim)
        elements = claim_value if isinstance(claim_value, list) else [claim_value]
        claim_values = tuple(element for element in elements if element and isinstance(element, str))
        if not claim_values:
            raise LoginError(
                f"The login provider sent no {self.claim!r} claim for this account. "
                "Ask an administrator to assign the account to this application."
            )
        if self.claim == "email":
            _require_verified_email(claims)
            return Identity(name=claim_values[0], claim_values=claim_values)
        return Identity(name=_format_user_name(claims), claim_values=claim_values)

    def is_viewer(self, identity: Identity) -> bool:
        """Return whether `identity` matches `viewers` or `approvers`."""
        return _is_listed(identity, self.viewers + self.approvers)

    def is_approver(self, identity: Identity) -> bool:
        """Return whether `identity` matches `approvers`."""
        return _is_listed(identity, self.approvers)


def read_login_file(path: Path) -> LoginConfig:
    """Parse and validate the login file at `path`.

    Raises:
        InputError: The file is unreadable, or a key is unknown, missing or invalid.
    """
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the login file {path}: {error}.") from error

    valid_keys = LoginConfig.__struct_fields__
    for key in table:
        if key not in valid_keys:
            raise InputError(f"Login file {path} has an unknown key {key!r}. {suggest_name(key, valid_keys)}")
    try:
        login_config = msgspec.convert(table, LoginConfig)
    except msgspec.ValidationError as error:
        raise InputError(f"Login file {path} is invalid: {error}.") from error

    if login_config.claim in DISPLAY_CLAIMS:
        raise InputError(
            f"Login file {path} sets claim = {login_config.claim!r}, an unverified display name that cannot "
            'grant access. Use "email", "roles", "groups", "oid" or "sub".'
        )
    return login_config


def _require_verified_email(claims: Claims) -> None:
    """Raise `LoginError` unless `claims` prove that the user owns the address in the `email` claim."""
    email = str(claims["email"])
    if "email_verified" not in claims:
        raise LoginError(
            f"The login provider sent no 'email_verified' claim, so the address {email} cannot grant access. "
            'An administrator must set another claim in the login file: "roles" for Microsoft Entra ID.'
        )
    if claims["email_verified"] not in (True, "true"):  # Amazon Cognito sends a string
        raise LoginError(f"The login provider reports that the address {email} is not verified.")

    # A personal Google account stays "verified" for a company address after its owner loses the mailbox.
    is_google_account = claims.get("iss") == GOOGLE_ISSUER
    if is_google_account and not claims.get("hd") and not email.lower().endswith(GMAIL_SUFFIXES):
        raise LoginError(
            f"{email} is a personal Google account (it has no 'hd' claim), so Google cannot confirm who owns "
            "the address. Log in with a Google Workspace account."
        )


def _format_user_name(claims: Claims) -> str:
    """Return a display name followed by the account's immutable id, because display names are not unique."""
    account_id = claims.get("oid") or claims["sub"]
    display_name = claims.get("preferred_username") or claims.get("name")
    return f"{display_name} ({account_id})" if display_name else str(account_id)


def _is_listed(identity: Identity, entries: Sequence[str]) -> bool:
    return any(_is_match(entry, value) for entry in entries for value in identity.claim_values)


def _is_match(entry: str, claim_value: str) -> bool:
    """Return whether `claim_value` matches `entry`: `*`, `*@domain` or a literal. Addresses ignore case."""
    if entry == "*":
        return True
    pattern = "[^@]+" + re.escape(entry[1:]) if entry.startswith("*@") else re.escape(entry)
    flags = re.ASCII | re.IGNORECASE if "@" in claim_value else re.ASCII
    return re.fullmatch(pattern, claim_value, flags) is not None
