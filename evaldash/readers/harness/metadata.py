"""Extraction of labels and buckets from a harness's free-form metadata."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from evaldash.model.redaction import is_credential_name
from evaldash.model.run import DETAIL_KEYS, TEXT_COLUMNS
from evaldash.readers import limits, names
from evaldash.readers.harness.parsing import to_text

_RESERVED_NAMES = {"bucket", *DETAIL_KEYS, *TEXT_COLUMNS}
_BUCKET_NAMES = ("bucket", "category", "topic", "subject", "domain", "subset", "group", "task", "type")
_BUCKET_LABELS = ("metadata.bucket", *(variant for name in _BUCKET_NAMES for variant in (name, name.title())))
_SENSITIVE_KEY = re.compile(r"passphrase|(token| keys?)$|(^| )(key|pwd|auth|jwt|dsn|pat|env|session)($| )")


@lru_cache(maxsize=4096)
def is_sensitive_key(key: str) -> bool:
    """Return whether the metadata `key` is skipped, because it may hold a credential or a per-run value.

    This is stricter than `is_credential_name`, since the user did not choose to import metadata.
    Content-based ids exclude these keys, so changing the rule changes ids.
    """
    return is_credential_name(key) or bool(_SENSITIVE_KEY.search(names.normalize_words(key)))


def drop_sensitive_keys(value: Any) -> Any:
    """Return the JSON `value` without its sensitive keys, at any depth."""
    if isinstance(value, dict):
        return {key: drop_sensitive_keys(child) for key, child in value.items() if not is_sensitive_key(key)}
    if isinstance(value, list):
        return [drop_sensitive_keys(child) for child in value]
    return value


def extract_labels(metadata: Mapping[str, Any] | None) -> dict[str, str]:
    """Return the short scalar values of `metadata` as text, without sensitive and `_private` keys."""
    labels = {}
    for key, value in (metadata or {}).items():
        if not key or key.startswith("_") or isinstance(value, dict | list) or is_sensitive_key(key):
            continue
        text = to_text(value)
        if text and len(text) <= limits.MAX_LABEL_CHARS:
            labels[f"metadata.{key}" if key in _RESERVED_NAMES else key] = text
    return labels


def find_bucket(labels: Mapping[str, str]) -> str | None:
    """Return the value of the first bucket-like label. Only names decide, so all runs choose the same one."""
    return next((labels[name] for name in _BUCKET_LABELS if name in labels), None)
