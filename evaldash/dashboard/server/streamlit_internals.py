"""Every dependency of the server on Streamlit's private API, and the start-up check that each one exists.

Assigning to a renamed attribute or setting a renamed option raises no error, so without the check a
Streamlit upgrade could silently disable a security measure. The imports are lazy so that it runs first.
"""

import hashlib
import pkgutil
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

lazy import streamlit as st
lazy from streamlit import config, file_util, net_util
lazy from streamlit.runtime import memory_media_file_storage, scriptrunner

from evaldash.dashboard.server.config import AccessConfig
from evaldash.errors import EvaldashError

OPTIONS_FILE = Path(__file__).with_name("streamlit.toml")

# Each table maps an internal to the feature that depends on it.
REQUIRED_ATTRIBUTES = {
    "streamlit.config:set_option": "the server settings",
    "streamlit.config:get_option": "the server settings",
    "streamlit.config:on_config_parsed": "overriding config.toml",
    "streamlit.file_util:get_static_dir": "the HTML document",
    "streamlit.net_util:get_external_ip": "blocking outbound address look-ups",
    "streamlit.net_util:get_internal_ip": "blocking outbound address look-ups",
    "streamlit.runtime.memory_media_file_storage:_calculate_file_id": "serving the correct download",
    "streamlit.runtime.scriptrunner:get_script_run_ctx": "refreshing open pages",
    "streamlit.runtime.scriptrunner:ScriptRunContext.fragment_ids_this_run": "refreshing open pages",
    "streamlit.runtime.uploaded_file_manager:UploadedFile": "the Import page",
}
REQUIRED_HTML_TAGS = {
    "</head>": "the session check and history scripts",
    "</body>": "the style sheet",
}
REQUIRED_FRONTEND_STRINGS = {
    "stElementToolbarButton": "hiding the CSV download that does not escape formulas",
    "Download as CSV": "hiding the CSV download that does not escape formulas",
}


class IncompatibleStreamlitError(EvaldashError):
    """The installed Streamlit version lacks an internal that the server depends on."""

    def __init__(self, missing_internals: Mapping[str, str]) -> None:
        details = "; ".join(f"{name!r}, needed for {feature}" for name, feature in missing_internals.items())
        super().__init__(
            f"Cannot start safely: Streamlit {st.__version__} lacks {details}. "
            "Run `pip install --upgrade evaldash` to install a supported version."
        )


def configure_streamlit(access_config: AccessConfig) -> None:
    """Apply streamlit.toml and the URL in `access_config`, and patch Streamlit's unsafe defaults.

    Raises:
        IncompatibleStreamlitError: A required attribute, option or frontend name is missing.
    """
    options = dict(_flatten_table(tomllib.loads(OPTIONS_FILE.read_text("utf-8"))))
    options["server.baseUrlPath"] = access_config.base_path
    options["server.corsAllowedOrigins"] = [access_config.url] if access_config.url else []
    _verify_internals(options)

    def apply_options() -> None:
        for name, value in options.items():
            config.set_option(name, value)

    apply_options()
    config.on_config_parsed(apply_options, force_connect=True)  # Streamlit can re-read config.toml

    # Streamlit contacts external hosts to find this machine's addresses, and no option disables that.
    net_util.get_external_ip = lambda: None  # type: ignore[assignment]
    net_util.get_internal_ip = lambda: None
    # Streamlit hashes only three samples of a file over 1 MiB, so different downloads can share a URL.
    memory_media_file_storage._calculate_file_id = _compute_media_file_id


def read_index_html() -> str:
    """Return the text of Streamlit's `index.html`."""
    return Path(file_util.get_static_dir(), "index.html").read_text("utf-8")


def is_fragment_rerun() -> bool:
    """Return whether the current script run executes only fragments, not the full page."""
    context = scriptrunner.get_script_run_ctx()
    return bool(context and context.fragment_ids_this_run)


def _compute_media_file_id(data: bytes, mimetype: str, filename: str | None = None) -> str:
    """Return a hash of all of `data`, `mimetype` and `filename`."""
    digest = hashlib.sha256(repr((mimetype, filename)).encode())
    digest.update(data)
    return digest.hexdigest()


def _verify_internals(options: Mapping[str, Any]) -> None:
    """Raise `IncompatibleStreamlitError` if a required internal or one of `options` does not exist."""
    missing = {name: feature for name, feature in REQUIRED_ATTRIBUTES.items() if not _has_attribute(name)}
    if missing:  # the remaining checks call these attributes
        raise IncompatibleStreamlitError(missing)

    index_html = read_index_html()
    missing |= {name: "the server settings" for name in options if not _has_option(name)}
    missing |= {tag: feature for tag, feature in REQUIRED_HTML_TAGS.items() if tag not in index_html}
    missing |= _find_missing_frontend_strings()
    if missing:
        raise IncompatibleStreamlitError(missing)


def _has_attribute(qualified_name: str) -> bool:
    try:
        pkgutil.resolve_name(qualified_name)
    except ImportError, AttributeError:
        return False
    return True


def _has_option(name: str) -> bool:
    try:
        config.get_option(name)
    except RuntimeError:
        return False
    return True


def _find_missing_frontend_strings() -> dict[str, str]:
    """Return the entries of `REQUIRED_FRONTEND_STRINGS` that none of Streamlit's scripts contains."""
    missing = dict(REQUIRED_FRONTEND_STRINGS)
    for script_path in Path(file_util.get_static_dir()).rglob("*.js"):
        script = script_path.read_bytes()
        missing = {text: feature for text, feature in missing.items() if text.encode() not in script}
        if not missing:
            break
    return missing


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the value of every key in the nested `table`."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
