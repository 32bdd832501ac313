"""Verifying a store, and deleting the files that interrupted or superseded writes left in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from evaldash.errors import StoreError
from evaldash.model.corruption import CorruptRun
from evaldash.model.display import Displayable
from evaldash.store.cache import ArrayCache
from evaldash.store.labels import find_corrupt_label_logs
from evaldash.store.layout import MARKER_KEY, RUNS_PREFIX, validate_marker
from evaldash.store.manifest import Manifest, group_revisions
from evaldash.store.parquet import DATA_FILES
from evaldash.store.signoffs import list_signoff_logs, read_signoff_log
from evaldash.store.store import Store
from evaldash.store.verdicts import find_corrupt_verdicts
from evaldash.store.writes import quarantine_run, set_removed


@dataclass(frozen=True, kw_only=True, repr=False)
class CheckReport(Displayable):
    """The result of `check`.

    Attributes:
        n_runs: The number of intact runs.
        n_signoffs: The number of records in intact sign-off logs.
        problems: A description of each corrupt run, sign-off log or recorded verdict that remains.
        set_aside: A description of each corrupt run that `repair` quarantined.
        leftovers: The number of interrupted writes whose files were deleted.
        purged: The number of files of removed and replaced runs that `purge` deleted.
    """

    n_runs: int
    n_signoffs: int
    problems: Sequence[str]
    set_aside: Sequence[str]
    leftovers: int
    purged: int

    @property
    def ok(self) -> bool:
        """Whether no problem remains."""
        return not self.problems

    def to_dict(self) -> dict[str, Any]:
        """Return the report as `--format json` prints it."""
        return {
            "ok": self.ok,
            "n_runs": self.n_runs,
            "n_signoffs": self.n_signoffs,
            "problems": self.problems,
            "set_aside": self.set_aside,
            "leftovers": self.leftovers,
            "purged": self.purged,
        }


def check_store(store: Store, *, repair: bool = False, purge: bool = False) -> CheckReport:
    """Verify every file against its checksum, and delete the cache and the files of interrupted writes.

    Args:
        store: The store to verify.
        repair: Whether to take corrupt runs out of the listing. Their files are kept.
        purge: Whether to delete the Parquet files of removed and replaced runs.
    """
    backend = store.backend
    if backend.get_size(MARKER_KEY) is None and not backend.list_entries(RUNS_PREFIX):
        raise StoreError(f"There is no store at {backend.location}.")
    validate_marker(backend)
    backend.clear_cache()
    store = Store(backend)  # a new handle reads every manifest again
    abandoned_write_count = backend.delete_abandoned_writes()
    ArrayCache(store.path).clear()
    # The purge precedes the repair, so that the files of a newly quarantined run can be recovered by hand.
    purged_count = backend.delete_keys(_find_obsolete_keys(store)) if purge else 0

    catalog = store.catalog()
    corrupt_runs = list(catalog.unreadable)
    if repair:
        for unreadable_run in catalog.unreadable:
            quarantine_run(store, unreadable_run)
    store.prefetch_files(catalog.list_runs(), DATA_FILES)
    intact_run_count = 0
    for run in catalog.list_runs():
        corrupt_run = store.verify_run(run, checksums=DATA_FILES)
        if corrupt_run is None:
            intact_run_count += 1
            continue
        corrupt_runs.append(corrupt_run)
        if repair:
            set_removed(store, run, True)

    problems = [] if repair else [str(corrupt_run) for corrupt_run in corrupt_runs]
    signoff_count = 0
    for suite_slug in list_signoff_logs(store):
        try:
            signoff_count += len(read_signoff_log(store, suite_slug).records)
        except StoreError as error:
            problems.append(str(error))
    problems += find_corrupt_verdicts(store)
    backend.clear_cache()  # it now holds a copy of every file
    problems += find_corrupt_label_logs(store)
    return CheckReport(
        n_runs=intact_run_count,
        n_signoffs=signoff_count,
        problems=problems,
        set_aside=[corrupt_run.description for corrupt_run in corrupt_runs] if repair else [],
        leftovers=abandoned_write_count,
        purged=purged_count,
    )


def _find_obsolete_keys(store: Store) -> Iterator[str]:
    """Yield the key of each Parquet file that no live run refers to. Manifests stay, as the audit trail."""
    for entries in group_revisions(store.backend.list_entries(RUNS_PREFIX)):
        manifests = [store.read_manifest(entry) for entry in entries]
        latest_manifest = manifests[-1]
        if isinstance(latest_manifest, CorruptRun):
            continue  # it may refer to the files of any revision
        # Without a readable manifest, only files inside the entry itself can be located.
        data_prefixes = {
            manifest.data if isinstance(manifest, Manifest) else entry
            for entry, manifest in zip(entries, manifests, strict=True)
        }
        if latest_manifest is not None and not latest_manifest.removed:
            data_prefixes.remove(latest_manifest.data)
        for data_prefix in sorted(data_prefixes):
            if _is_inside_store(data_prefix):
                yield from (f"{data_prefix}/{file_name}" for file_name in DATA_FILES)


def _is_inside_store(key_prefix: str) -> bool:
    """Return whether `key_prefix` is relative to the root, which a hand-edited manifest's need not be."""
    return all(segment not in ("", "..") for segment in key_prefix.replace("\\", "/").split("/"))
