"""Every change to a run. Each commits its next revision, and retries if another writer commits first."""

import zlib
from collections import ChainMap
from collections.abc import Buffer, Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
lazy from concurrent.futures import ThreadPoolExecutor

from evaldash.errors import ConflictError, NotFoundError, StoreError
from evaldash.model.corruption import CorruptRun
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo, format_timestamp
from evaldash.store.layout import create_store
from evaldash.store.manifest import Decision, Manifest, build_manifest_key, encode_manifest
from evaldash.store.parquet import encode_run
from evaldash.store.store import Store
from evaldash.store.write_plan import WritePlan, plan_rewritten_file, plan_write, read_latest_revision

# Parquet encoding and `fsync` release the GIL.
_WRITER_THREAD_COUNT = 3


class RunWriter:
    """One import, of any number of files. Its runs never replace each other.

    Args:
        store: The destination.
        replace_runs: Whether a run replaces a stored run that has its id and different content.
        dry_run: Whether to only plan the writes. Each plan still takes the earlier ones into account.
    """

    def __init__(self, store: Store, *, replace_runs: bool = False, dry_run: bool = False) -> None:
        self.store = store
        self.dry_run = dry_run
        self._replace_runs = replace_runs
        self._imported_runs: dict[tuple[str, str], RunInfo] = {}

    def add_runs(
        self,
        runs: Sequence[Run],
        report_progress: Callable[[float], None] = lambda fraction: None,
        modified_time: float = 0,
    ) -> list[WritePlan]:
        """Store the runs of one file, and return what happened to each.

        Args:
            runs: Runs whose secrets have been redacted, as every reader returns them.
            report_progress: Called with the fraction of `runs` that has been written.
            modified_time: When the file was last written, in seconds since the epoch; 0 if unknown.

        Raises:
            ConflictError: A run's id belongs to a run with different content. No run is stored.
        """
        planned_runs = ChainMap({}, self._imported_runs)
        plans = []
        for run in runs:
            plan = plan_write(
                self.store,
                run.info,
                replace_runs=self._replace_runs,
                planned_runs=planned_runs,
                listed_revisions=self._listed_revisions,
            )
            if modified_time:
                plan = plan_rewritten_file(self.store, plan, run.info, modified_time)
            plans.append(plan)
            planned_runs[plan.info.suite, plan.info.run_id] = plan.info
        if not self.dry_run:
            plans = self._write_runs(runs, plans, report_progress)
        self._imported_runs |= {(plan.info.suite, plan.info.run_id): plan.info for plan in plans}
        return plans

    @cached_property
    def _listed_revisions(self) -> Mapping[str, int] | None:
        """One listing of a remote store, which saves a request per run. A stale plan fails to commit."""
        return self.store.list_latest_revisions() if self.store.backend.is_remote else None

    def _write_runs(
        self, runs: Sequence[Run], plans: list[WritePlan], report_progress: Callable[[float], None]
    ) -> list[WritePlan]:
        create_store(self.store.backend)
        if len(runs) == 1:
            return [self._write_run(runs[0], plans[0])]
        executed_plans = []
        pool = ThreadPoolExecutor(_WRITER_THREAD_COUNT)
        try:
            for plan in pool.map(self._write_run, runs, plans):
                executed_plans.append(plan)
                report_progress(len(executed_plans) / len(runs))
        except StoreError as error:
            raise StoreError(
                f"{error} Some runs may have been stored, each completely. Import again to add the rest."
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)
        return executed_plans

    def _write_run(self, run: Run, plan: WritePlan) -> WritePlan:
        """Execute `plan`, or a new plan whenever another writer commits first. Return the last plan."""
        while plan.outcome != "unchanged" and not commit_run(self.store, run, plan):
            plan = plan_write(
                self.store, run.info, replace_runs=self._replace_runs, planned_runs=self._imported_runs
            )
        return plan


def add_runs(store: Store, runs: Sequence[Run], *, replace_runs: bool = False) -> list[WritePlan]:
    """Store `runs` as one import, and return what happened to each. See `RunWriter`."""
    return RunWriter(store, replace_runs=replace_runs).add_runs(runs)


def set_removed(store: Store, info: RunInfo, removed: bool) -> bool:
    """Remove or restore the run `info`, according to `removed`. Return whether its state changed."""
    if not removed and (corrupt_run := store.verify_stored_files(info)):
        raise NotFoundError(
            f"Run {info.run_id!r} cannot be restored: {corrupt_run.problem}. Import it again."
        )
    return _amend_manifest(store, info, lambda manifest: replace(manifest, removed=removed))


def set_excluded(store: Store, info: RunInfo, excluded: bool, reason: str, by: str) -> bool:
    """Record a decision on whether a run counts in history. Return False if it includes a counted run.

    Args:
        store: The store that lists the run.
        info: The run.
        excluded: True to exclude the run, False to include it.
        reason: The reason for the decision.
        by: Who made the decision.
    """
    action = "exclude" if excluded else "include"
    decision = {"action": action, "reason": reason, "by": by, "at": format_timestamp(datetime.now(UTC))}

    def append_decision(manifest: Manifest) -> Manifest:
        if excluded or manifest.info.excluded:
            return manifest.replace_decisions([*manifest.decisions, decision])
        return manifest

    return _amend_manifest(store, info, append_decision)


def merge_decisions(store: Store, info: RunInfo, decisions: Sequence[Decision]) -> bool:
    """Add another store's `decisions` to the run `info`, in order of time. Return whether any was new."""

    def insert_decisions(manifest: Manifest) -> Manifest:
        new_decisions = [decision for decision in decisions if decision not in manifest.decisions]
        if not new_decisions:
            return manifest
        history = [*manifest.decisions, *new_decisions]
        history.sort(key=lambda decision: datetime.fromisoformat(decision["at"]))
        return manifest.replace_decisions(history)

    return _amend_manifest(store, info, insert_decisions)


def quarantine_run(store: Store, corrupt_run: CorruptRun) -> None:
    """Supersede the unreadable manifest of `corrupt_run` with a tombstone, and keep its files."""
    entry_stem, _, revision = corrupt_run.key_prefix.rpartition(".")
    _commit_revision(store, f"{entry_stem}.{int(revision) + 1}", None, data_files={})


def commit_run(store: Store, run: Run, plan: WritePlan) -> bool:
    """Commit `run` as the entry of `plan`. Return False if another writer has committed that entry."""
    files = encode_run(replace(run, info=plan.info))
    manifest = Manifest(
        info=plan.info,
        data=store.backend.allocate_data_prefix(plan.entry),
        files={name: [memoryview(data).nbytes, zlib.crc32(data)] for name, data in files.items()},
        has_holdout=bool(run.items.holdout.any()),
    )
    if plan.previous_manifest:
        manifest = manifest.replace_decisions(plan.previous_manifest.decisions)
    elif plan.info.excluded:
        manifest = manifest.replace_decisions([{"action": "exclude", **plan.info.excluded}])
    data_files = {manifest.get_file_key(name): data for name, data in files.items()}
    return _commit_revision(store, plan.entry, manifest, data_files=data_files)


def _amend_manifest(store: Store, info: RunInfo, amend: Callable[[Manifest], Manifest]) -> bool:
    """Commit `amend(manifest)` as the next revision of `info`. Return False if it changes nothing."""
    stored_info = store.get_stored_info(info)
    while True:
        manifest, next_entry = read_latest_revision(store, stored_info.suite, stored_info.run_id)
        if not isinstance(manifest, Manifest) or manifest.info.content_hash != info.content_hash:
            raise ConflictError(
                f"Run {info.run_id!r} was changed by another process. Review it, then try again."
            )
        amended_manifest = amend(manifest)
        if amended_manifest == manifest:
            return False
        if _commit_revision(store, next_entry, amended_manifest, data_files={}):
            return True


def _commit_revision(
    store: Store, entry: str, manifest: Manifest | None, *, data_files: Mapping[str, Buffer]
) -> bool:
    """Commit `entry`. Return False if another writer has."""
    is_committed = store.backend.commit_entry(
        build_manifest_key(entry), encode_manifest(manifest), data_files
    )
    store.update_listing(entry, is_committed=is_committed)
    return is_committed
