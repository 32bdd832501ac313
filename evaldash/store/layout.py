"""The store format: its version, its marker file, its key prefixes and the encoding of its JSON records."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from evaldash.backends.base import StorageBackend
from evaldash.errors import StoreError
from evaldash.model.files import build_slug

FORMAT_VERSION = 1
MARKER_KEY = "store.json"
RUNS_PREFIX = "runs/"
SIGNOFFS_PREFIX = "signoffs/"

_MARKER_CONTENT = json.dumps({"format": FORMAT_VERSION})
_CHECKSUM_FIELD = b', "crc32": '


def is_store(path: Path) -> bool:
    """Return whether the directory `path` is a store."""
    return (path / MARKER_KEY).is_file() and any(
        (path / name).is_dir() for name in (RUNS_PREFIX, SIGNOFFS_PREFIX)
    )


def create_store(backend: StorageBackend) -> None:
    """Create an empty store on `backend`, unless it already holds a store."""
    backend.initialize(MARKER_KEY, _MARKER_CONTENT.encode())
    validate_marker(backend)


def validate_marker(backend: StorageBackend) -> None:
    """Raise `StoreError` if `backend` holds a store whose marker is unreadable or of a newer format."""
    try:
        _validate_format_version(json.loads(backend.read_bytes(MARKER_KEY)), backend.location)
    except FileNotFoundError:
        return
    except OSError as error:
        raise StoreError(f"Cannot read the store {backend.location}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"{backend.location}/{MARKER_KEY} is damaged; it should contain {_MARKER_CONTENT}."
        ) from error


def build_suite_prefix(suite: str) -> str:
    """Return the prefix of every run entry of `suite`."""
    return f"{RUNS_PREFIX}{build_slug(suite)}/"


def encode_record(fields: Mapping[str, Any]) -> bytes:
    """Return `fields` as one JSON object, with the format version first and a CRC-32 of the rest last."""
    text = json.dumps({"format": FORMAT_VERSION, **fields}, allow_nan=False, ensure_ascii=False)
    # An unpaired surrogate is replaced, because it could not be decoded again.
    body = text.encode(errors="replace").removesuffix(b"}")
    return body + _format_checksum(body) + b"\n"


def decode_record(data: bytes, source: str) -> dict[str, Any]:
    """Return the fields of a record from `encode_record`.

    Args:
        data: The encoded record.
        source: Where `data` came from, for error messages.

    Raises:
        ValueError: The record is corrupt.
        StoreError: The record has a newer format.
    """
    body, separator, _ = data.rpartition(_CHECKSUM_FIELD)
    # The line ending is ignored, because git may convert it in a committed store.
    if not separator or data[len(body) :].rstrip() != _format_checksum(body):
        raise ValueError(f"{source}: CRC-32 mismatch")
    fields: dict[str, Any] = msgspec.json.decode(data)
    _validate_format_version(fields, source)
    return fields


def _format_checksum(body: bytes) -> bytes:
    return b"%s%d}" % (_CHECKSUM_FIELD, zlib.crc32(body))


def _validate_format_version(fields: Mapping[str, Any], source: str) -> None:
    if fields["format"] > FORMAT_VERSION:
        raise StoreError(
            f"{source} has store format {fields['format']}, and this evaldash reads up to {FORMAT_VERSION}. "
            "Please upgrade evaldash."
        )
