"""The append-only log of gate verdicts: `verdicts/SUITE/CANDIDATE.TIME.ID/record.json`, with one data file.

An entry's name holds the candidate's content hash, the time and the record's id, so that one listing finds
the latest verdict of every run.
"""

import hashlib
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec

from evaldash.errors import StoreError
from evaldash.model.files import build_slug
from evaldash.store.layout import MARKER_KEY, decode_record, encode_record
from evaldash.store.store import Store

VERDICTS_PREFIX = "verdicts/"

_RECORD_FILE = "record.json"
_SCORES_FILE = "scores.arrow"
_RECORD_ID_LENGTH = 16
_TIME_FORMAT = "%Y%m%d%H%M%S%f"
_ENTRY_PATTERN = re.compile(
    r"verdicts/(?P<suite>[^/]+)/(?P<candidate>[0-9a-f]+)\.(?P<time>[0-9]{20})\.(?P<id>[0-9a-f]+)"
)


@dataclass(frozen=True, kw_only=True, order=True)
class VerdictEntry:
    """The location of one recorded verdict. Entries sort by time.

    Attributes:
        time_key: The UTC time of recording, as digits.
        suite_slug: The slug of the candidate's suite.
        candidate_hash: The candidate's content hash.
        record_id: A hash of the record's content.
    """

    time_key: str
    suite_slug: str
    candidate_hash: str
    record_id: str

    @property
    def key_prefix(self) -> str:
        return f"{VERDICTS_PREFIX}{self.suite_slug}/{self.candidate_hash}.{self.time_key}.{self.record_id}"

    @property
    def recorded_at(self) -> datetime:
        return datetime.strptime(self.time_key, _TIME_FORMAT).replace(tzinfo=UTC)


def list_entries(
    store: Store, suite: str | None = None, candidate_hash: str | None = None
) -> list[VerdictEntry]:
    """Return the entries of `suite` (by default of all suites), oldest first.

    Args:
        store: The store, which need not exist.
        suite: The suite's name.
        candidate_hash: With `suite`, selects the verdicts on the run with this content hash.
    """
    prefix = VERDICTS_PREFIX
    if suite is not None:
        prefix += f"{build_slug(suite)}/"
        if candidate_hash:
            prefix += f"{candidate_hash}."
    matches = (_ENTRY_PATTERN.fullmatch(entry) for entry in store.backend.list_entries(prefix))
    return sorted(
        VerdictEntry(
            time_key=match["time"],
            suite_slug=match["suite"],
            candidate_hash=match["candidate"],
            record_id=match["id"],
        )
        for match in matches
        if match
    )


def can_append(store: Store) -> bool:
    """Return whether `store` exists. Recording a verdict must not create a store."""
    return store.backend.get_size(MARKER_KEY) is not None


def append_verdict(
    store: Store, *, suite: str, candidate_hash: str, record: Mapping[str, Any], scores: bytes
) -> VerdictEntry:
    """Append a verdict to the log, unless it repeats the candidate's latest one, and return its entry.

    Args:
        store: A store for which `can_append` is true.
        suite: The candidate's suite.
        candidate_hash: The candidate's content hash.
        record: The verdict, as JSON values.
        scores: The encoded scores that the verdict is based on.
    """
    record_id = hashlib.sha256(msgspec.json.encode(record) + scores).hexdigest()[:_RECORD_ID_LENGTH]
    earlier_entries = list_entries(store, suite, candidate_hash)
    if earlier_entries and earlier_entries[-1].record_id == record_id:
        return earlier_entries[-1]
    entry = VerdictEntry(
        time_key=datetime.now(UTC).strftime(_TIME_FORMAT),
        suite_slug=build_slug(suite),
        candidate_hash=candidate_hash,
        record_id=record_id,
    )
    _commit_verdict(store, entry, record, scores)
    return entry


def read_records(store: Store, entries: Sequence[VerdictEntry]) -> dict[VerdictEntry, dict[str, Any]]:
    """Return the record of each of `entries` that is intact. `find_corrupt_verdicts` reports the others."""
    store.backend.prefetch_keys(f"{entry.key_prefix}/{_RECORD_FILE}" for entry in entries)
    envelopes = {entry: _read_envelope(store, entry) for entry in entries}
    return {entry: envelope["record"] for entry, envelope in envelopes.items() if envelope}


def read_verdict(store: Store, entry: VerdictEntry) -> tuple[dict[str, Any], bytes]:
    """Return the record and the encoded scores of `entry`.

    Raises:
        StoreError: One of the two files is missing or does not match its checksum.
    """
    envelope = _read_envelope(store, entry)
    message = f"The recorded verdict {store.backend.location}/{entry.key_prefix} is corrupt."
    if envelope is None:
        raise StoreError(message)
    try:
        scores = store.backend.read_fresh_bytes(
            f"{envelope['data']}/{_SCORES_FILE}", envelope["scores_crc32"]
        )
    except OSError as error:
        raise StoreError(message) from error
    if zlib.crc32(scores) != envelope["scores_crc32"]:
        raise StoreError(message)
    return envelope["record"], scores


def find_corrupt_verdicts(store: Store) -> list[str]:
    """Return an error message for each recorded verdict that cannot be read."""
    messages = []
    for entry in list_entries(store):
        try:
            read_verdict(store, entry)
        except StoreError as error:
            messages.append(f"{error} Delete it, and run the gate again.")
    return messages


def copy_verdicts(source: Store, destination: Store, suite: str | None = None) -> None:
    """Copy the intact verdicts on `suite` (by default on all suites) that an existing `destination` lacks."""
    if not can_append(destination):
        return
    for entry in sorted(set(list_entries(source, suite)) - set(list_entries(destination, suite))):
        try:
            record, scores = read_verdict(source, entry)
        except StoreError:
            continue
        _commit_verdict(destination, entry, record, scores)


def _commit_verdict(store: Store, entry: VerdictEntry, record: Mapping[str, Any], scores: bytes) -> None:
    data_prefix = store.backend.allocate_data_prefix(entry.key_prefix)
    envelope = encode_record({"data": data_prefix, "scores_crc32": zlib.crc32(scores), "record": record})
    # If the entry exists, it has the same content, because its name contains the content's hash.
    store.backend.commit_entry(
        f"{entry.key_prefix}/{_RECORD_FILE}", envelope, {f"{data_prefix}/{_SCORES_FILE}": scores}
    )


def _read_envelope(store: Store, entry: VerdictEntry) -> dict[str, Any] | None:
    """Return the fields of the entry's record file, or None if it is missing or corrupt."""
    key = f"{entry.key_prefix}/{_RECORD_FILE}"
    try:
        return decode_record(store.backend.read_bytes(key), f"{store.backend.location}/{key}")
    except OSError, ValueError:
        return None
