"""The store's copy of each signed baseline file: `baselines/SUITE/HASH/record.json`."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from evaldash.errors import StoreError
from evaldash.model.files import build_slug
from evaldash.store.layout import create_store, decode_record, encode_record
from evaldash.store.store import Store

_IDENTITY_KEYS = ("content_hash", "system", "by", "at", "reason", "replaces")


def write_baseline_copy(store: Store, suite: str, signoff: Mapping[str, Any], text: str) -> None:
    """Store `text`, the baseline file that the sign-off record `signoff` produced."""
    create_store(store.backend)
    store.backend.commit_entry(_build_key(suite, signoff), encode_record({"text": text}), {})


def read_baseline_copy(store: Store, suite: str, signoff: Mapping[str, Any]) -> str | None:
    """Return the baseline file that `signoff` produced, or None if the store has no copy."""
    key = _build_key(suite, signoff)
    try:
        return str(decode_record(store.backend.read_bytes(key), key)["text"])
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise StoreError(
            f"The baseline copy {store.backend.location}/{key} is corrupt. Sign off again."
        ) from error


def _build_key(suite: str, signoff: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps([signoff[name] for name in _IDENTITY_KEYS]).encode()).hexdigest()
    return f"baselines/{build_slug(suite)}/{digest[:32]}/record.json"
