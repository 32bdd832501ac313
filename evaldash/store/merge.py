"""Importing one store into another: its runs, their exclusions and its sign-offs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evaldash.errors import ConflictError, EvaldashError, StoreError
from evaldash.model.corruption import CorruptRunError
from evaldash.model.formatting import format_count
from evaldash.model.run_info import RunInfo
from evaldash.store.labels import merge_labels
from evaldash.store.parquet import DATA_FILES
from evaldash.store.signoffs import append_signoff, list_signoff_logs, read_signoff_log, read_signoffs
from evaldash.store.store import Store
from evaldash.store.verdicts import copy_verdicts
from evaldash.store.write_plan import WritePlan
from evaldash.store.writes import RunWriter, merge_decisions


@dataclass
class MergeResult:
    """The runs that a merge copied, its notes for the user, and an error for each thing that it skipped."""

    runs: list[WritePlan] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    failures: list[EvaldashError] = field(default_factory=list)


def merge_store(
    writer: RunWriter, path: Path | str, suite: str | None, report_progress: Callable[[float], None]
) -> MergeResult:
    """Copy another store's runs, sign-offs, labels and verdicts, but no run that is corrupt or conflicts.

    Args:
        writer: The import into the destination store.
        path: The source store's directory or URL.
        suite: The only suite to copy; None copies all.
        report_progress: Called with the fraction of the runs that has been copied.
    """
    try:
        source = Store(path)  # without a policy, because settings must not change what is stored
        catalog = source.catalog()
    except StoreError as error:
        return MergeResult(failures=[error])

    result = MergeResult()
    location = source.backend.location
    for corrupt_run in catalog.list_unreadable_runs(suite):
        result.failures.append(StoreError(f"{location}: {corrupt_run.description}"))
    runs = catalog.list_runs(suite)
    source.prefetch_files(runs, DATA_FILES)
    for run_number, info in enumerate(runs, 1):
        try:
            result.runs.append(_merge_run(writer, source, info))
        except CorruptRunError as error:
            result.failures.append(StoreError(f"{location}: {error.corrupt_run.description}"))
        except ConflictError as error:
            result.failures.append(ConflictError(f"{location}, from {error}"))
        report_progress(run_number / len(runs))
    for suite_slug in list_signoff_logs(source):
        try:
            log = read_signoff_log(source, suite_slug)
        except StoreError as error:
            result.failures.append(error)
            continue
        if log.suite is not None and suite in (None, log.suite):
            result.notes += _merge_signoffs(writer, log.suite, log.records)
    for suite_name in catalog.suites:
        if suite not in (None, suite_name):
            continue
        try:
            label_count = merge_labels(writer.store, source, suite_name, dry_run=writer.dry_run)
        except StoreError as error:
            result.failures.append(error)
            continue
        if label_count:
            result.notes.append(f"With {format_count(label_count, 'human label')} of suite {suite_name!r}.")
    if not writer.dry_run:
        copy_verdicts(source, writer.store, suite)
    return result


def _merge_run(writer: RunWriter, source: Store, info: RunInfo) -> WritePlan:
    (plan,) = writer.add_runs([source.load(info)])
    decisions = source.get_manifest(info).decisions
    if writer.dry_run or not decisions:
        return plan
    has_new_decisions = merge_decisions(writer.store, plan.info, decisions)
    return replace(plan, outcome="amended") if has_new_decisions and plan.outcome == "unchanged" else plan


def _merge_signoffs(writer: RunWriter, suite: str, source_records: list[dict[str, Any]]) -> list[str]:
    """Append the `source_records` that extend the destination's log, and return notes for the user.

    Each sign-off builds on the previous one, so nothing is copied from a log that has diverged.
    """
    existing_records = read_signoffs(writer.store, suite)
    if existing_records[: len(source_records)] != source_records[: len(existing_records)]:
        return [f"The two stores signed off suite {suite!r} separately, so its sign-offs were not copied."]
    new_records = source_records[len(existing_records) :]
    if not new_records:
        return []
    if not writer.dry_run:
        for record_count, record in enumerate(new_records, len(existing_records)):
            append_signoff(writer.store, suite, record, after=record_count)
    return [f"With {format_count(len(new_records), 'sign-off')} of suite {suite!r}."]
