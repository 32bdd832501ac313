"""The server's configuration: which store it serves, and who may access it."""

import socket
from dataclasses import KW_ONLY, dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from evaldash.errors import InputError
lazy from evaldash.dashboard.server.login_file import read_login_file

LOOPBACK_ADDRESS = "127.0.0.1"
WILDCARD_ADDRESSES = ("", "0.0.0.0", "::")

# The login endpoints, relative to `AccessConfig.base_path`.
LOGIN_PATH = "/auth/login"
LOGOUT_PATH = "/auth/logout"
CALLBACK_PATH = "/oauth2callback"


@dataclass(frozen=True, kw_only=True)
class AccessConfig:
    """Who may connect. A non-loopback `address` or `url` requires `login_file` or `anyone_may_read`."""

    address: str = LOOPBACK_ADDRESS  # the address to listen on
    url: str | None = None  # the public URL, if a proxy or a host name makes it differ from `address`
    login_file: Path | None = None
    anyone_may_read: bool = False

    def __post_init__(self) -> None:
        url_parts = urlsplit(self.url or "")
        is_valid_url = url_parts.scheme in ("http", "https") and url_parts.hostname and not url_parts.query
        if self.url and not is_valid_url:
            raise InputError(f"--url is {self.url!r}; expected a URL like https://evals.example.com.")

        if self.login_file:
            if not self.url:
                raise InputError("--login requires --url, the URL that the provider redirects users back to.")
            read_login_file(self.login_file)  # raises if the file is invalid

        for host in (self.address, url_parts.hostname or LOOPBACK_ADDRESS):
            if self.is_private and not is_loopback(host):
                raise InputError(
                    f"Serving on {host or 'every address'} would expose your results to other machines. "
                    "Add --login FILE to require a login, or --anyone-may-read to allow anonymous reading."
                )

    @property
    def is_private(self) -> bool:
        """Whether only local clients can connect. They may then write without logging in."""
        return not (self.login_file or self.anyone_may_read)

    @property
    def base_path(self) -> str:
        """The path prefix of `url` without a trailing slash, such as `/evals`, or an empty string."""
        return urlsplit(self.url or "").path.rstrip("/")

    def is_allowed_host(self, hostname: str) -> bool:
        """Return whether a request's Host header may name `hostname`. This prevents DNS rebinding."""
        if is_loopback(hostname) or hostname == urlsplit(self.url or "").hostname:
            return True
        if self.is_private:
            return False
        return _is_ip_address(hostname) or hostname in (self.address.lower(), socket.gethostname().lower())

    def build_url(self, port: int) -> str:
        """Return the URL that users open when the server listens on `port`."""
        if self.url:
            return self.url
        host = LOOPBACK_ADDRESS if self.address in WILDCARD_ADDRESSES else self.address
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@dataclass(frozen=True)
class ServerConfig:
    """The data that one server process serves, and its `AccessConfig`."""

    store: Path | str | None = None  # a path or a URL; defaults to $EVALDASH_STORE, then .evaldash
    _: KW_ONLY
    policy: Path | None = None  # defaults to evaldash.toml in `directory`, if that file exists
    directory: Path = field(default_factory=Path.cwd)  # contains the policy and the baseline files
    kind: Literal["store", "files", "demo"] = "store"  # "files" and "demo" use a temporary store
    access_config: AccessConfig = field(default_factory=AccessConfig)
    import_errors: tuple[str, ...] = ()  # one message per input file that could not be imported


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    return host == "localhost" or (_is_ip_address(host) and ip_address(host).is_loopback)


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
