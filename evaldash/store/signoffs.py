"""The append-only log of each suite's sign-offs: `signoffs/SUITE/NUMBER/record.json`, numbered from 1."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from evaldash.errors import ConflictError, StoreError
from evaldash.model.files import build_slug
from evaldash.store.layout import SIGNOFFS_PREFIX, create_store, decode_record, encode_record
from evaldash.store.store import Store


class SignoffLog(NamedTuple):
    """One suite's sign-off records, oldest first. `suite` is None if there are none."""

    suite: str | None
    records: list[dict[str, Any]]


def read_signoffs(store: Store, suite: str) -> list[dict[str, Any]]:
    """Return the sign-off records of every system of `suite`, oldest first."""
    return read_signoff_log(store, build_slug(suite)).records


def list_signoff_logs(store: Store) -> list[str]:
    """Return the slug of each suite that has sign-offs. Such a suite need not have stored runs."""
    return sorted({entry.split("/")[1] for entry in store.backend.list_entries(SIGNOFFS_PREFIX)})


def read_signoff_log(store: Store, suite_slug: str) -> SignoffLog:
    """Return the log of the suite whose slug is `suite_slug`.

    Raises:
        StoreError: A record is corrupt, or is missing although a later one exists.
    """
    entries = store.backend.list_entries(f"{SIGNOFFS_PREFIX}{suite_slug}/")
    names = (entry.rpartition("/")[2] for entry in entries)
    record_count = max((int(name) for name in names if name.isdecimal()), default=0)
    keys = [_build_record_key(suite_slug, number) for number in range(1, record_count + 1)]
    store.backend.prefetch_keys(keys)
    stored_records = [_read_record(store, key) for key in keys]
    suite = stored_records[0]["suite"] if stored_records else None
    return SignoffLog(suite, [fields["record"] for fields in stored_records])


def append_signoff(store: Store, suite: str, record: Mapping[str, Any], *, after: int) -> None:
    """Append a record to a suite's log.

    Args:
        store: The store, which is created if it does not exist.
        suite: The suite's name.
        record: The sign-off, as JSON values.
        after: The number of records that the log had when the caller read it.

    Raises:
        ConflictError: The log has grown since then.
    """
    create_store(store.backend)
    key = _build_record_key(build_slug(suite), after + 1)
    if not store.backend.commit_entry(key, encode_record({"suite": suite, "record": record}), {}):
        raise ConflictError("Another sign-off was recorded in the meantime. Review it, then approve again.")


def _build_record_key(suite_slug: str, number: int) -> str:
    return f"{SIGNOFFS_PREFIX}{suite_slug}/{number:06}/record.json"


def _read_record(store: Store, key: str) -> dict[str, Any]:
    source = f"{store.backend.location}/{key}"
    try:
        return decode_record(store.backend.read_bytes(key), source)
    except (OSError, ValueError) as error:
        raise StoreError(
            f"The sign-off record {source} is missing or damaged. Restore it from a backup of the store."
        ) from error
