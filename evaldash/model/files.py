"""File naming and durable writes, shared by the store and the baseline files."""

import hashlib
import os
import re
from collections.abc import Buffer
from pathlib import Path

_MAX_SLUG_PREFIX_LENGTH = 40
_SLUG_HASH_LENGTH = 16


def build_slug(text: str) -> str:
    """Return a readable file name for `text` that is unique to it, also on case-insensitive file systems.

    Args:
        text: Any text, such as a suite name or a run id.
    """
    prefix = re.sub(r"[^a-z0-9]+", "-", text.lower())[:_MAX_SLUG_PREFIX_LENGTH].strip("-")
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_SLUG_HASH_LENGTH]
    return f"{prefix or 'x'}-{digest}"


def write_durably(path: Path, data: Buffer) -> None:
    """Write `data` to `path` and return once it has been flushed to the disk.

    Args:
        path: The file to create or overwrite.
        data: The file's complete content.
    """
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
