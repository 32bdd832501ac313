"""The interface between the store and its storage.

A *key* is the `/`-separated path of one file, relative to the store's root. An *entry* is a key prefix
with three segments, `AREA/GROUP/NAME`, that is committed once and never modified. It holds one JSON record,
which may refer to data files. Two examples are `runs/SUITE/RUN.REVISION` and `signoffs/SUITE/NUMBER`.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Buffer, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from evaldash.errors import StoreError

# The age at which a write's temporary data is deleted although its writer cannot be shown to be dead.
ABANDONED_WRITE_AGE_SECONDS = 24 * 3600

_STORE_DIRECTORY_NAMES = frozenset({"runs", "signoffs", "cache", "tmp", "lost+found"})


class StoreUnavailableError(StoreError):
    """The server of a remote store cannot be reached, or refuses the request."""


class StorageBackend(ABC):
    """Immutable files with atomic, create-only commits. Threads and processes share one without locks.

    A method that cannot reach the storage or cannot write raises `StoreError`.

    Attributes:
        schemes: The URL schemes that select this backend.
        is_remote: Whether reading takes a network round trip, and may be answered from a local cache.
        location: The store's absolute path or URL.
        local_directory: A directory on this machine under which the store may keep its cache.
    """

    schemes: ClassVar[tuple[str, ...]] = ()
    is_remote: ClassVar[bool] = False
    local_directory: Path

    def __init__(self, location: str) -> None:
        self.location = location

    @abstractmethod
    def initialize(self, marker_key: str, content: bytes) -> None:
        """Create the store, by writing `content` to `marker_key`, unless that key exists.

        Raises:
            StoreError: The location holds files that do not belong to a store.
        """

    @abstractmethod
    def list_entries(self, prefix: str) -> frozenset[str]:
        """Return the committed entries that start with `prefix`, which begins with `AREA/`."""

    @abstractmethod
    def read_bytes(self, key: str) -> bytes:
        """Return the content of `key`.

        Raises:
            FileNotFoundError: The key does not exist.
            OSError: This one key is unreadable. The store then reports its run as corrupt.
        """

    @abstractmethod
    def get_size(self, key: str) -> int | None:
        """Return the size of `key` in bytes, or None if it does not exist."""

    @abstractmethod
    def get_version(self, key: str) -> Hashable | None:
        """Return a value that changes when `key` is deleted and created again, or None if it is absent."""

    @abstractmethod
    def get_local_paths(self, keys: Sequence[str]) -> list[str]:
        """Return, for each of `keys`, the absolute path of a local file with its content, for DuckDB.

        A remote backend's file is missing if its cache is not writable.
        """

    @abstractmethod
    def allocate_data_prefix(self, entry: str) -> str:
        """Return the key prefix under which one attempt to commit `entry` must put its data files.

        A backend that can publish several files atomically returns `entry`. Any other returns a new prefix
        on each call, so that concurrent writers never overwrite each other's data.
        """

    @abstractmethod
    def commit_entry(self, record_key: str, record: bytes, data_files: Mapping[str, Buffer]) -> bool:
        """Create an entry atomically and durably: a reader that lists it can read all of its files.

        Args:
            record_key: The key of the entry's record, `ENTRY/FILE`.
            record: The record's content.
            data_files: Content by key. Every key is directly under a prefix from `allocate_data_prefix`.

        Returns:
            False, with the store unchanged, if the entry already exists.
        """

    @abstractmethod
    def delete_keys(self, keys: Iterable[str]) -> int:
        """Delete `keys` and return how many of them existed."""

    @abstractmethod
    def delete_abandoned_writes(self) -> int:
        """Delete the temporary data of writers that have died, and return the number of such writes."""

    def find_latest_revision(self, entry_stem: str) -> int:
        """Return the highest N for which the entry `{entry_stem}.N` exists, or 0 if there is none."""
        suffixes = (entry.rpartition(".")[2] for entry in self.list_entries(f"{entry_stem}."))
        return max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)

    def read_fresh_bytes(self, key: str, expected_crc32: int) -> bytes:
        """Return `read_bytes(key)`, but not from a cached copy whose CRC-32 differs from `expected_crc32`."""
        content = self.read_bytes(key)
        if self.is_remote and zlib.crc32(content) != expected_crc32:
            self.evict_keys([key])
            return self.read_bytes(key)
        return content

    def prefetch_keys(self, keys: Iterable[str]) -> None:  # noqa: B027 - an optional hook
        """Announce that `keys` are about to be read, so that a remote backend can fetch them concurrently."""

    def prefetch_sizes(self, keys: Iterable[str]) -> None:  # noqa: B027 - an optional hook
        """Announce that the sizes of `keys` are about to be requested."""

    def evict_keys(self, keys: Iterable[str]) -> None:  # noqa: B027 - an optional hook
        """Delete any cached copies of `keys`, so that they are next read from the storage."""

    def clear_cache(self) -> None:  # noqa: B027 - an optional hook
        """Delete every cached copy, so that all keys are next read from the storage."""

    def _reject_unrelated_files(self, root_names: Sequence[str], marker_key: str) -> None:
        """Raise `StoreError` unless each of `root_names` is hidden or could be from a concurrent writer."""
        if marker_key in root_names:
            return
        for name in root_names:
            if name not in _STORE_DIRECTORY_NAMES and not name.startswith("."):
                raise StoreError(
                    f"{self.location} is not a store and holds other files ({name}). "
                    "Pass an empty or new directory."
                )
