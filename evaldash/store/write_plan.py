"""Planning the import of a run: which id it gets, and whether it is new, already stored or in conflict."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from evaldash.errors import ConflictError
from evaldash.model.corruption import CorruptRun, CorruptRunError
from evaldash.model.files import build_slug
from evaldash.model.run import create_run
from evaldash.model.run_info import RunInfo
from evaldash.store.layout import build_suite_prefix
from evaldash.store.manifest import Manifest
from evaldash.store.store import Store

WriteOutcome = Literal["added", "unchanged", "replaced", "repaired", "amended"]
# The runs that the same import has already planned, by suite and run id.
type PlannedRuns = Mapping[tuple[str, str], RunInfo]

_ORIGIN_LABELS = ("commit", "branch", "pull_request")


@dataclass(frozen=True)
class WritePlan:
    """What importing one run does to the store.

    Attributes:
        info: The run under its final id.
        outcome: The effect on the store.
        entry: The entry to commit, unless the outcome is `unchanged`.
        previous_manifest: An earlier revision with the same content, whose decisions carry over.
    """

    info: RunInfo
    outcome: WriteOutcome
    entry: str = ""
    previous_manifest: Manifest | None = None


class LatestRevision(NamedTuple):
    """The current state of a run id, which is None if it is unused, and the entry of its next revision."""

    manifest: Manifest | CorruptRun | None
    next_entry: str


def read_latest_revision(
    store: Store, suite: str, run_id: str, listed_revisions: Mapping[str, int] | None = None
) -> LatestRevision:
    """Return the latest revision of `run_id` in `suite`, according to `listed_revisions` or the backend."""
    entry_stem = build_suite_prefix(suite) + build_slug(run_id)
    if listed_revisions is None:
        revision = store.backend.find_latest_revision(entry_stem)
    else:
        revision = listed_revisions.get(entry_stem, 0)
    manifest = store.read_manifest(f"{entry_stem}.{revision}") if revision else None
    return LatestRevision(manifest, f"{entry_stem}.{revision + 1}")


def plan_write(
    store: Store,
    info: RunInfo,
    *,
    replace_runs: bool,
    planned_runs: PlannedRuns,
    listed_revisions: Mapping[str, int] | None = None,
) -> WritePlan:
    """Return the plan for importing a run. One named after its file gets a suffix if that name is taken.

    Args:
        store: The destination.
        info: The run to import.
        replace_runs: Whether it may replace a stored run that has its id and different content.
        planned_runs: The runs of the same import, which it may never replace.
        listed_revisions: The result of `Store.list_latest_revisions`. None queries the backend for each id.

    Raises:
        ConflictError: The run's id belongs to a run with different content.
    """
    candidate_ids = [info.run_id]
    if info.stem is not None:
        candidate_ids.append(f"{info.stem}-{_compute_id_suffix(info)}")
    revisions = {
        run_id: read_latest_revision(store, info.suite, run_id, listed_revisions)
        for run_id in dict.fromkeys([*candidate_ids, info.stem or info.run_id])
    }

    for run_id, (manifest, next_entry) in revisions.items():
        if planned_run := planned_runs.get((info.suite, run_id)):
            if _is_same_run(planned_run, info):
                return WritePlan(planned_run, "unchanged")
        elif isinstance(manifest, Manifest) and _is_stored_as(store, manifest.info, info):
            return WritePlan(manifest.info, _classify_reimport(store, manifest), next_entry, manifest)

    for run_id in candidate_ids:
        if (info.suite, run_id) in planned_runs:
            continue
        renamed_info = replace(info, run_id=run_id)
        manifest, next_entry = revisions[run_id]
        if isinstance(manifest, Manifest) and not manifest.removed:
            if replace_runs:
                _require_unambiguous_target(store, info)
                return WritePlan(renamed_info, "replaced", next_entry)
        # A removed or corrupt run that has only its file name in common with this one stays recoverable.
        elif manifest is None or run_id == candidate_ids[-1]:
            return WritePlan(
                renamed_info, "repaired" if isinstance(manifest, CorruptRun) else "added", next_entry
            )

    raise _build_conflict_error(info, planned_runs.get((info.suite, info.run_id)))


def plan_rewritten_file(store: Store, plan: WritePlan, info: RunInfo, modified_time: float) -> WritePlan:
    """Return a plan for a new run if an undated file was rewritten with an older run's results, else `plan`.

    A deterministic suite produces such a file after a revert. Skipping it would leave `latest` stale.

    Args:
        store: The destination.
        plan: The result of `plan_write` for `info`.
        info: The run to import.
        modified_time: When the file was last written, in seconds since the epoch.
    """
    if plan.outcome != "unchanged" or info.stem is None or plan.info.timestamp == info.timestamp:
        return plan
    same_stem_runs = [run for run in store.catalog().get_suite(info.suite).runs if run.stem == info.stem]
    if not same_stem_runs:
        return plan
    latest_run = same_stem_runs[-1]
    if (
        _is_stored_as(store, store.get_manifest(latest_run).info, info)
        or modified_time <= latest_run.timestamp.timestamp()
    ):
        return plan
    run_id = f"{info.stem}-{zlib.crc32(info.timestamp.isoformat().encode()):08x}"
    next_entry = read_latest_revision(store, info.suite, run_id).next_entry
    return WritePlan(replace(info, run_id=run_id), "added", next_entry)


def _classify_reimport(store: Store, manifest: Manifest) -> WriteOutcome:
    """Return the outcome of importing the content of `manifest` again."""
    if manifest.removed:
        return "added"
    return "repaired" if store.verify_stored_files(manifest.info) else "unchanged"


def _require_unambiguous_target(store: Store, info: RunInfo) -> None:
    """Raise `ConflictError` if `info` is named after its file and so are several stored runs."""
    if info.stem is None:
        return
    suffixed_id_pattern = re.compile(re.escape(info.stem) + "-[0-9a-f]{8}")
    if any(
        suffixed_id_pattern.fullmatch(run_id) for run_id in store.catalog().get_suite(info.suite).runs_by_id
    ):
        raise ConflictError(
            f"{info.source}: several runs of suite {info.suite!r} are named after a file {info.stem!r}. "
            "Pass --run-id to choose the one to replace."
        )


def _build_conflict_error(info: RunInfo, planned_run: RunInfo | None) -> ConflictError:
    source = info.source or "The table"
    if planned_run:
        return ConflictError(
            f"{source}: run {info.run_id!r} of suite {info.suite!r} also comes from "
            f"{planned_run.source or 'another table'}, with other content. Give each run its own id."
        )
    return ConflictError(
        f"{source}: suite {info.suite!r} already has a run {info.run_id!r} with other content. "
        "Pass --replace to replace it, or give this run another id."
    )


def _is_same_run(existing: RunInfo, imported: RunInfo) -> bool:
    """Return whether the content is equal. Without an explicit id, the commit and branch must be too."""
    is_identified_by_origin = imported.stem is not None and "commit" in imported.labels
    if is_identified_by_origin and _get_origin(existing) != _get_origin(imported):
        return False
    return existing.content_hash == imported.content_hash


def _is_stored_as(store: Store, stored: RunInfo, imported: RunInfo) -> bool:
    """Return whether `imported` is the same run as `stored`, whose hash may predate its redaction."""
    if _is_same_run(stored, imported):
        return True
    if (stored.summaries, stored.labels) != (imported.summaries, imported.labels):
        return False
    try:
        run = store.load(stored)
        details = run.details
    except CorruptRunError:
        return False
    if details is not None:
        details = details.sort_by("item_id")  # redacting an id can change its position
    # Whether the timestamp is part of the hash is not recorded, so both variants are computed.
    redacted_infos = [
        create_run(stored, run.items, run.results, details, has_timestamp=is_dated).info
        for is_dated in (True, False)
    ]
    if stored.content_hash in (info.content_hash for info in redacted_infos):
        return False  # redaction changed nothing
    return any(_is_same_run(info, imported) for info in redacted_infos)


def _get_origin(info: RunInfo) -> list[str]:
    return [info.labels.get(name, "") for name in _ORIGIN_LABELS]


def _compute_id_suffix(info: RunInfo) -> str:
    origin_hash = zlib.crc32("".join(_get_origin(info)).encode())
    return f"{int(info.content_hash[:8], 16) ^ origin_hash:08x}"
