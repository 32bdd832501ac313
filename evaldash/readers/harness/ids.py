"""Content-based item ids, for harnesses that only number their items.

Stored runs and baseline files pair items by these ids, so the output of these functions must not change.
"""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from evaldash.model.redaction import mask_text
lazy from evaldash.readers.harness.records import Record

_MAX_SLUG_CHARS = 24
_SLUG_SOURCE_CHARS = 48
_MASKED_CHARS = 192  # Long enough to recognize a credential that starts within the slug's source.
_HASH_CHARS = 12  # Among 200,000 items, the probability of a collision is below 1 in 10,000.
_SUFFIX_CHARS = 8
# Deleting or filtering rows leaves ids above the dataset's size, which must not change how all ids are read.
_MAX_ROW_NUMBER_RATIO = 2
_WORD = re.compile(r"[^\W_]+")
_LONG_TOKEN_OR_URL = re.compile(r"[a-z0-9_-]{16,}|://\S+")  # May be a credential of an unknown format.
_CANONICAL_ENCODER = json.JSONEncoder(sort_keys=True)


def hash_content(*content: Any) -> str:
    """Return a short hexadecimal hash of the JSON values in `content`."""
    return hashlib.sha256(_CANONICAL_ENCODER.encode(content).encode()).hexdigest()[:_HASH_CHARS]


def build_content_id(title: str | None, *content: Any) -> str:
    """Return the first words of `title` followed by a hash of `content`: `capital-of-peru-3f9c2ab81d07`."""
    prefix = mask_text((title or "")[:_MASKED_CHARS])[:_SLUG_SOURCE_CHARS].lower()
    slug = "-".join(_WORD.findall(_LONG_TOKEN_OR_URL.sub(" ", prefix)))
    if len(slug) > _MAX_SLUG_CHARS:
        slug = slug[: _MAX_SLUG_CHARS + 1].rpartition("-")[0] or slug[:_MAX_SLUG_CHARS]
    return f"{slug or 'item'}-{hash_content(*content)}"


def build_hash_id(task: str, content_hash: str) -> str:
    """Return the id of an item of `task` for which the harness already computed `content_hash`."""
    return f"{task}-{content_hash[:_HASH_CHARS]}"


def disambiguate_ids(item_ids: Sequence[str], details: Sequence[Any]) -> list[str]:
    """Return `item_ids` with a hash of the row's detail appended where equal ids have different details.

    Args:
        item_ids: One id per row.
        details: One JSON value per row. Rows with the same id and detail remain repeats of one item.
    """
    row_counts = Counter(item_ids)
    rows = [
        (item_id, hash_content(detail) if row_counts[item_id] > 1 else "")
        for item_id, detail in zip(item_ids, details, strict=True)
    ]
    distinct_hashes = defaultdict(set)
    for item_id, detail_hash in rows:
        distinct_hashes[item_id].add(detail_hash)
    return [
        f"{item_id}-{detail_hash[:_SUFFIX_CHARS]}" if len(distinct_hashes[item_id]) > 1 else item_id
        for item_id, detail_hash in rows
    ]


def make_unique(names: Iterable[str]) -> list[str]:
    """Return `names` with `~2`, `~3` and so on appended to the second and later occurrences of a name."""
    counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        counts[name] += 1
        unique_names.append(name if counts[name] == 1 else f"{name}~{counts[name]}")
    return unique_names


def assign_ids(records: Sequence[Record], item_ids: Iterable[str]) -> None:
    """Set the `item_id` of every record to the corresponding element of `item_ids`."""
    for record, item_id in zip(records, item_ids, strict=True):
        record.item_id = item_id


def are_row_numbers(item_ids: Iterable[Any], dataset_size: int) -> bool:
    """Return whether all `item_ids` could be row numbers in a dataset of `dataset_size` rows."""
    max_row_number = _MAX_ROW_NUMBER_RATIO * dataset_size
    return all(type(item_id) is int and 0 <= item_id <= max_row_number for item_id in item_ids)
