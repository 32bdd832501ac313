"""Listing and reading a store. A read never takes a lock or waits for a writer."""

import copy
import os
import zlib
from collections.abc import Buffer, Callable, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self
lazy import tempfile
lazy from concurrent.futures import ThreadPoolExecutor

from evaldash.backends import open_backend
from evaldash.backends.base import StorageBackend
from evaldash.errors import NotFoundError
from evaldash.model.arrays import StringArray
from evaldash.model.corruption import CorruptRun, CorruptRunError
from evaldash.model.items import Items
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo
from evaldash.model.settings import SuiteSettings
from evaldash.store.catalog import Catalog
from evaldash.store.layout import MARKER_KEY, RUNS_PREFIX, validate_marker
from evaldash.store.manifest import Manifest, build_manifest_key, group_revisions, read_manifest
from evaldash.store.parquet import DATA_FILES, DETAILS_FILE, SCORES_FILE, ScoresFile, decode_details
lazy from evaldash.model.redaction import redact_details, redact_items
lazy from evaldash.store import legacy


@dataclass(kw_only=True)
class _ReadCache:
    """What a `Store` and its pinned copies have read. Committed entries never change, so it stays valid.

    Attributes:
        marker_version: Changes when the store is deleted and created again, which invalidates the entries.
        manifests_by_entry: Every readable manifest, by its entry.
        manifests_by_run: The same manifests, by suite, run id and content hash.
        listing: The entries of the last listing and their catalog.
        recent_items: The key from `Store.get_items_key` and the items that were read last.
        clean_items_hashes: The `items_hash` of legacy runs whose items need no redaction.
        holdout_ids: The ids that an item set marks as holdout, by its `items_hash`.
    """

    marker_version: Hashable = field(default_factory=object)
    manifests_by_entry: dict[str, Manifest] = field(default_factory=dict)
    manifests_by_run: dict[tuple[str, str, str], Manifest] = field(default_factory=dict)
    listing: tuple[frozenset[str], Catalog] | None = None
    recent_items: tuple[str, Items] | None = None
    clean_items_hashes: set[str] = field(default_factory=set)
    holdout_ids: dict[str, StringArray] = field(default_factory=dict)


class Store:
    """A handle on a store, which need not exist yet. Threads may share one.

    Args:
        location: A directory, a URL or a backend.
        settings: Returns the policy's settings for a suite. They apply to listed runs and are never stored.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] | StorageBackend,
        settings: Callable[[str], SuiteSettings] = lambda suite: SuiteSettings(),
    ) -> None:
        self.backend = location if isinstance(location, StorageBackend) else open_backend(location)
        self.settings = settings
        self._cache = _ReadCache()
        # A remote store is first contacted when it is used, so that a gate on files can outlive its server.
        if not self.backend.is_remote:
            self._refresh_marker()
        self._is_pinned = False
        self._pinned_entries: set[str] | None = None
        self._pinned_catalog: Catalog | None = None

    def __repr__(self) -> str:
        return f"Store({self.backend.location!r})"

    @property
    def path(self) -> Path:
        """The store's directory on this machine. For a remote backend it holds only the cache."""
        return self.backend.local_directory

    def catalog(self) -> Catalog:
        """Return the store's current runs. The same object is returned until a run changes."""
        if not self._is_pinned:
            return self._load_catalog(self._list_entries())
        if self._pinned_entries is None:
            self._pinned_entries = set(self._list_entries())
        if self._pinned_catalog is None:
            self._pinned_catalog = self._load_catalog(frozenset(self._pinned_entries))
        return self._pinned_catalog

    def pin_listing(self) -> Self:
        """Return a handle that lists the store once, and then follows only the writes through that handle.

        One command then sees one consistent set of runs, however often it asks for the catalog.
        """
        pinned_store = copy.copy(self)
        pinned_store._is_pinned = True
        return pinned_store

    def update_listing(self, entry: str, *, is_committed: bool) -> None:
        """Update the listing of a handle from `pin_listing` after it has tried to commit `entry`."""
        self._pinned_catalog = None
        if not is_committed:
            self._pinned_entries = None  # another writer has changed the store
        elif (pinned_entries := self._pinned_entries) is not None:
            pinned_entries.add(entry)

    def list_latest_revisions(self) -> dict[str, int]:
        """List the store. Return each run's highest revision, by its entry without the revision suffix."""
        entries = self._list_entries()
        self._load_catalog(entries)  # fetches the manifests concurrently
        if self._is_pinned:
            self._pinned_entries = set(entries)
            self._pinned_catalog = None
        latest_entries = (revisions[-1].rpartition(".") for revisions in group_revisions(entries))
        return {entry_stem: int(revision) for entry_stem, _, revision in latest_entries}

    def read_manifest(self, entry: str) -> Manifest | CorruptRun | None:
        """Read the manifest in `entry` from the backend, even if it has been read before.

        Returns:
            The manifest, a `CorruptRun` if it is unreadable, or None if it is a tombstone.
        """
        manifest = read_manifest(self.backend, entry)
        if isinstance(manifest, Manifest):
            self._cache.manifests_by_run[_get_run_key(manifest.info)] = manifest
            self._cache.manifests_by_entry[entry] = manifest
        return manifest

    def get_manifest(self, info: RunInfo) -> Manifest:
        """Return the manifest of the listed run `info`, which lacks the policy's settings."""
        manifest = self._cache.manifests_by_run.get(_get_run_key(info))
        if manifest is None:
            raise NotFoundError(f"Run {info.run_id!r} is not in the store {self.backend.location}.")
        return manifest

    def get_stored_info(self, info: RunInfo) -> RunInfo:
        """Return `info` with the suite and run id that it is stored under, which redaction can change."""
        manifest = self._cache.manifests_by_run.get(_get_run_key(info))
        return info if manifest is None else manifest.stored_info

    def get_items_key(self, info: RunInfo) -> str:
        """Return a key that is equal for listed runs whose items are identical.

        `items_hash` omits the part of a fingerprint that legacy runs lack, so they need a different key.
        """
        return f"{info.items_hash}-legacy" if self.get_manifest(info).legacy_info else info.items_hash

    def load(self, info: RunInfo) -> Run:
        """Return the listed run `info`, after verifying all of its files. Its texts are decoded on demand.

        Raises:
            CorruptRunError: A file is missing or does not match its checksum.
        """
        self.prefetch_files([info], DATA_FILES)
        if DETAILS_FILE in self.get_manifest(info).files:
            self.read_file(info, DETAILS_FILE)
        scores_file = self.open_scores_file(info)
        results = {metric: scores_file.read_results(metric) for metric in info.metrics}
        return Run(info, self.read_items(info, scores_file), results, partial(self.read_details, info))

    def open_scores_file(self, info: RunInfo) -> ScoresFile:
        """Return a reader for the verified and redacted scores of the listed run `info`."""
        data = self.read_file(info, SCORES_FILE)
        return ScoresFile(self._redact_file(info, SCORES_FILE, data) or data, info)

    def read_items(self, info: RunInfo, scores_file: ScoresFile | None = None) -> Items:
        """Return the items of a run. Consecutive calls for runs with equal items return the same object.

        Args:
            info: A listed run.
            scores_file: The run's scores, if the caller has already opened them.
        """
        items_key = self.get_items_key(info)
        recent_items = self._cache.recent_items
        if recent_items is not None and recent_items[0] == items_key:
            return recent_items[1]
        items = (scores_file or self.open_scores_file(info)).read_items()
        self._cache.recent_items = (items_key, items)
        return items

    def read_marked_holdout_ids(self, info: RunInfo) -> StringArray:
        """Return the ids that the listed run `info` marks as holdout, reading each item set only once."""
        if info.items_hash not in self._cache.holdout_ids:
            items = self.read_items(info)
            self._cache.holdout_ids[info.items_hash] = items.ids.filter(items.holdout)
        return self._cache.holdout_ids[info.items_hash]

    def read_details(self, info: RunInfo, column_names: list[str]) -> Any:
        """Return the columns `column_names` of the listed run `info`'s details, redacted, as Arrow."""
        data = self.read_file(info, DETAILS_FILE)
        legacy_info = self.get_manifest(info).legacy_info
        if legacy_info is None:
            return decode_details(data, info, column_names)
        return redact_details(decode_details(data, legacy_info, column_names))

    def read_file(self, info: RunInfo, file_name: str) -> bytes:
        """Return the stored bytes of the file `file_name` of the listed run `info`, without redaction.

        Raises:
            CorruptRunError: The file is missing or does not match its checksum.
        """
        manifest = self.get_manifest(info)
        expected_size, expected_checksum = manifest.files[file_name]
        try:
            data = self.backend.read_fresh_bytes(manifest.get_file_key(file_name), expected_checksum)
        except OSError as error:
            problem = f"{file_name} cannot be read ({error.strerror})"
        else:
            if len(data) < expected_size:
                problem = f"{file_name} is cut short to {len(data):,} of {expected_size:,} bytes"
            elif len(data) > expected_size or zlib.crc32(data) != expected_checksum:
                problem = f"{file_name} does not match its checksum"
            else:
                return data
        raise CorruptRunError(CorruptRun(manifest.data, problem, info.suite, info.run_id))

    def prefetch_files(self, runs: Iterable[RunInfo], file_names: Container[str]) -> None:
        """Let a remote backend download the files `file_names` of the listed `runs` concurrently."""
        self.backend.prefetch_keys(self._iter_file_keys(runs, file_names))

    def prefetch_sizes(self, runs: Iterable[RunInfo]) -> None:
        """Let a remote backend request the file sizes that `verify_run` needs for `runs` concurrently."""
        self.backend.prefetch_sizes(self._iter_file_keys(runs, DATA_FILES))

    def _iter_file_keys(self, runs: Iterable[RunInfo], file_names: Container[str]) -> Iterator[str]:
        for manifest in map(self.get_manifest, runs):
            yield from (manifest.get_file_key(name) for name in manifest.files if name in file_names)

    def verify_run(self, info: RunInfo, *, checksums: Container[str] = ()) -> CorruptRun | None:
        """Verify a run's files, and return the first problem, or None if there is none.

        Args:
            info: A listed run.
            checksums: The names of the files to verify by checksum. Other files are verified by size.
        """
        manifest = self.get_manifest(info)
        try:
            for file_name, (expected_size, _) in manifest.files.items():
                key = manifest.get_file_key(file_name)
                if file_name in checksums or self.backend.get_size(key) != expected_size:
                    self.read_file(info, file_name)
        except CorruptRunError as error:
            return error.corrupt_run
        return None

    def verify_stored_files(self, info: RunInfo) -> CorruptRun | None:
        """Do what `verify_run` does with every checksum, on the stored files and not on cached copies."""
        self.backend.evict_keys(self._iter_file_keys([info], DATA_FILES))
        self.prefetch_files([info], DATA_FILES)
        return self.verify_run(info, checksums=DATA_FILES)

    def partition_runs(
        self, runs: Sequence[RunInfo], *, checksums: Container[str] = ()
    ) -> tuple[list[RunInfo], list[CorruptRun]]:
        """Return the intact and the corrupt among the listed `runs`. See `verify_run` for `checksums`."""
        self.prefetch_files(runs, checksums)
        self.prefetch_sizes(runs)
        intact_runs = []
        corrupt_runs = []
        for run in runs:
            if corrupt_run := self.verify_run(run, checksums=checksums):
                corrupt_runs.append(corrupt_run)
            else:
                intact_runs.append(run)
        return intact_runs, corrupt_runs

    @contextmanager
    def open_local_paths(self, runs: Sequence[RunInfo], file_name: str) -> Iterator[list[str]]:
        """Yield a local path to the file `file_name` of each of the intact `runs` that has one, for DuckDB.

        The path is that of a temporary copy if a legacy file needs redaction, or if a file cannot be cached.
        """
        runs = [run for run in runs if file_name in self.get_manifest(run).files]
        paths = self.backend.get_local_paths([self.get_manifest(run).get_file_key(file_name) for run in runs])
        with tempfile.TemporaryDirectory(prefix="evaldash-") as directory:
            for index, run in enumerate(runs):
                is_missing = self.backend.is_remote and not os.path.exists(paths[index])  # noqa: PTH110
                if not is_missing and self.get_manifest(run).legacy_info is None:
                    continue
                data = self.read_file(run, file_name)
                redacted_data = self._redact_file(run, file_name, data)
                if redacted_data or is_missing:
                    paths[index] = f"{directory}/{index}.parquet"
                    Path(paths[index]).write_bytes(redacted_data or data)
            yield paths

    def _redact_file(self, info: RunInfo, file_name: str, data: bytes) -> Buffer | None:
        """Return a redacted copy of `data`, the file `file_name` of `info`, or None if it needs none."""
        manifest = self.get_manifest(info)
        legacy_info = manifest.legacy_info
        if legacy_info is None:
            return None
        if file_name == DETAILS_FILE:
            return legacy.redact_details_file(data, legacy_info, manifest.info)
        if info.items_hash not in self._cache.clean_items_hashes:
            items = ScoresFile(data, legacy_info).read_items()
            redacted_items, _ = redact_items(items)
            if redacted_items is items:
                self._cache.clean_items_hashes.add(info.items_hash)
        has_clean_items = info.items_hash in self._cache.clean_items_hashes
        if has_clean_items and legacy.has_same_identity(legacy_info, manifest.info):
            return None
        return legacy.redact_scores_file(data, legacy_info, manifest.info)

    def _refresh_marker(self) -> None:
        """If the marker has changed, validate it and discard the manifests of the previous store."""
        cache = self._cache
        marker_version = self.backend.get_version(MARKER_KEY)
        if marker_version != cache.marker_version:
            validate_marker(self.backend)
            cache.manifests_by_entry = {}
            cache.listing = None
            cache.marker_version = marker_version

    def _list_entries(self) -> frozenset[str]:
        if not self.backend.is_remote:
            self._refresh_marker()
            return self.backend.list_entries(RUNS_PREFIX)
        with ThreadPoolExecutor(1) as pool:  # saves a round trip
            entries = pool.submit(self.backend.list_entries, RUNS_PREFIX)
            self._refresh_marker()
            return entries.result()

    def _load_catalog(self, entries: frozenset[str]) -> Catalog:
        cache = self._cache
        previous_entries, catalog = cache.listing or (None, None)
        if catalog is None or entries != previous_entries or self._has_repaired_manifest(catalog):
            catalog = self._build_catalog(entries)
            cache.listing = (entries, catalog)
        return catalog

    def _has_repaired_manifest(self, catalog: Catalog) -> bool:
        """Return whether a manifest that `catalog` lists as corrupt has changed since."""
        return any(
            self.read_manifest(corrupt_run.key_prefix) != corrupt_run for corrupt_run in catalog.unreadable
        )

    def _build_catalog(self, entries: frozenset[str]) -> Catalog:
        latest_entries = [revisions[-1] for revisions in group_revisions(entries)]
        cached_manifests = self._cache.manifests_by_entry
        self.backend.prefetch_keys(
            build_manifest_key(entry) for entry in latest_entries if entry not in cached_manifests
        )
        records = [cached_manifests.get(entry) or self.read_manifest(entry) for entry in latest_entries]
        manifests = [record for record in records if isinstance(record, Manifest)]
        return Catalog(
            location=self.backend.location,
            runs=[manifest.info for manifest in manifests if not manifest.removed],
            removed=[manifest.info for manifest in manifests if manifest.removed],
            unreadable=sorted((record for record in records if isinstance(record, CorruptRun)), key=str),
            get_settings=self.settings,
        )


def _get_run_key(info: RunInfo) -> tuple[str, str, str]:
    return info.suite, info.run_id, info.content_hash
