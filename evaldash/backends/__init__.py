"""Storage backends: where a store's bytes are kept.

To add a backend, add one module to this package with a `StorageBackend` subclass that sets `schemes` and
takes the store's URL as its only argument.
"""

import os
import re
from pathlib import Path
lazy import importlib
lazy import pkgutil

from evaldash.backends.base import StorageBackend
from evaldash.backends.local import LocalBackend
from evaldash.errors import InputError

# A scheme has at least two characters, so that a Windows drive letter is not mistaken for one.
_URL_PATTERN = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")


def open_backend(location: str | os.PathLike[str]) -> StorageBackend:
    """Return the backend for a store, which need not exist yet.

    Args:
        location: A directory path, or a URL whose scheme selects the backend.

    Raises:
        InputError: No backend supports the URL's scheme.
    """
    location = os.fspath(location)
    url_match = _URL_PATTERN.match(location)
    if url_match is None:
        return LocalBackend(Path(location))
    scheme = url_match[1].lower()
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    for backend_class in StorageBackend.__subclasses__():
        if scheme in backend_class.schemes:
            return backend_class(location)
    raise InputError(
        f"{scheme}:// URLs are not supported. A store is a directory, or an s3://, gs:// or az:// URL."
    )


def is_url(location: str | os.PathLike[str]) -> bool:
    """Return whether `location` is a URL and not a local path."""
    return _URL_PATTERN.match(os.fspath(location)) is not None
