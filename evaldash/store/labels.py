"""The append-only log of each suite's human labels: `labels/SUITE/NUMBER/record.json`, numbered from 1."""

from collections.abc import Sequence

import msgspec

from evaldash.errors import StoreError
from evaldash.model.files import build_slug
from evaldash.model.human_label import HumanLabel
from evaldash.store.layout import create_store, decode_record, encode_record
from evaldash.store.store import Store

LABELS_PREFIX = "labels/"


class _LabelRecord(msgspec.Struct):
    suite: str
    labels: list[HumanLabel]


def read_labels(store: Store, suite: str) -> list[HumanLabel]:
    """Return every label of `suite`, oldest first, including those that were replaced or withdrawn.

    Raises:
        StoreError: A record is corrupt, or is missing although a later one exists.
    """
    return [label for record in _read_log(store, build_slug(suite)) for label in record.labels]


def append_labels(store: Store, suite: str, labels: Sequence[HumanLabel]) -> None:
    """Append `labels` to the log of `suite` as one record. Concurrent writers each get their own."""
    create_store(store.backend)
    suite_slug = build_slug(suite)
    content = encode_record(msgspec.to_builtins(_LabelRecord(suite, list(labels))))
    number = _count_records(store, suite_slug) + 1
    while not store.backend.commit_entry(_build_record_key(suite_slug, number), content, {}):
        number += 1


def count_label_records(store: Store, suite: str) -> int:
    """Return the number of records in the log of `suite`, without reading them."""
    return _count_records(store, build_slug(suite))


def find_corrupt_label_logs(store: Store) -> list[str]:
    """Return a description of each label log that cannot be read."""
    problems = []
    for suite_slug in sorted({entry.split("/")[1] for entry in store.backend.list_entries(LABELS_PREFIX)}):
        try:
            _read_log(store, suite_slug)
        except StoreError as error:
            problems.append(str(error))
    return problems


def merge_labels(destination: Store, source: Store, suite: str, *, dry_run: bool = False) -> int:
    """Append the labels of `suite` that only `source` has to `destination`, and return their number."""
    existing_labels = set(read_labels(destination, suite))
    new_labels = [label for label in read_labels(source, suite) if label not in existing_labels]
    if new_labels and not dry_run:
        append_labels(destination, suite, new_labels)
    return len(new_labels)


def _count_records(store: Store, suite_slug: str) -> int:
    names = (
        entry.rpartition("/")[2] for entry in store.backend.list_entries(f"{LABELS_PREFIX}{suite_slug}/")
    )
    return max((int(name) for name in names if name.isdecimal()), default=0)


def _build_record_key(suite_slug: str, number: int) -> str:
    return f"{LABELS_PREFIX}{suite_slug}/{number:06}/record.json"


def _read_log(store: Store, suite_slug: str) -> list[_LabelRecord]:
    keys = [_build_record_key(suite_slug, index + 1) for index in range(_count_records(store, suite_slug))]
    store.backend.prefetch_keys(keys)
    return [_read_record(store, key) for key in keys]


def _read_record(store: Store, key: str) -> _LabelRecord:
    source = f"{store.backend.location}/{key}"
    try:
        return msgspec.convert(decode_record(store.backend.read_bytes(key), source), _LabelRecord)
    except (OSError, ValueError) as error:
        raise StoreError(
            f"The label record {source} is missing or damaged. Restore it from a backup of the store."
        ) from error
