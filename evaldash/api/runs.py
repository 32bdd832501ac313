"""`evaldash.runs`, and the reversible changes to runs: `remove`, `restore`, `exclude` and `include`."""

import getpass
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

lazy import pandas as pd

from evaldash.analysis.outages import RunRole, classify_runs, detect_outages
from evaldash.analysis.tables import to_frame
from evaldash.api.workspace import Workspace, resolve_workspace
from evaldash.errors import InputError
from evaldash.model.display import Displayable
from evaldash.model.run_info import RunInfo, format_timestamp
from evaldash.model.suite import Suite
lazy from evaldash.store.writes import set_excluded, set_removed

type RunNames = str | Sequence[str]


@dataclass(frozen=True, kw_only=True)
class ListedRun:
    """One row of a `RunList`.

    Attributes:
        info: The run's metadata.
        system: The system that the run belongs to.
        mainline: Whether the run is on the mainline.
        decisions: Every exclusion and inclusion of the run, oldest first.
        role: What the run counts for in history; None if it is off the mainline or excluded.
        outage: Why the run looks like an outage, if it does.
        damage: Why the run's files cannot be read, if they cannot.
    """

    info: RunInfo
    system: str | None
    mainline: bool
    decisions: Sequence[Mapping[str, str]]
    role: RunRole | None = None
    outage: str | None = None
    damage: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return summarize_run(self.info) | {
            "system": self.system,
            "mainline": self.mainline,
            "role": self.role and self.role.value,
            "likely_outage": self.outage,
            "excluded": self.info.excluded and dict(self.info.excluded),
            "decisions": [dict(decision) for decision in self.decisions],
            "damage": self.damage,
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class RunList(Displayable):
    """The result of `runs`.

    Attributes:
        runs: The runs, sorted by suite and then oldest first.
        damaged: A message for each run that cannot be read.
        removed: Whether `runs` lists the removed runs.
    """

    runs: Sequence[ListedRun]
    damaged: Sequence[str]
    removed: bool = False

    def to_dict(self) -> dict[str, Any]:
        return {"runs": [run.to_dict() for run in self.runs], "damaged": list(self.damaged)}

    @property
    def table(self) -> pd.DataFrame:
        """A row per run, with a column for each label and metric whose name no other column has."""
        rows = []
        for run in self.runs:
            row: dict[str, Any] = run.to_dict() | {"timestamp": run.info.timestamp}
            nested_values = row.pop("labels") | row.pop("provenance") | row.pop("metrics")
            rows.append(row | {name: value for name, value in nested_values.items() if name not in row})
        return to_frame(rows, ["suite", "run_id", "timestamp"])


@dataclass(frozen=True, kw_only=True, repr=False)
class Amendment(Displayable):
    """The result of `remove`, `restore`, `exclude` or `include`.

    Attributes:
        action: The name of that function.
        changed: The runs that it changed.
        unchanged: The runs that were already in the requested state.
    """

    action: str
    changed: Sequence[RunInfo]
    unchanged: Sequence[RunInfo]

    def to_dict(self) -> dict[str, Any]:
        return {
            "action": self.action,
            "changed": [summarize_run(run) for run in self.changed],
            "unchanged": [summarize_run(run) for run in self.unchanged],
        }


def runs(
    store: Workspace, *, suite: str | None = None, system: str | None = None, removed: bool = False
) -> RunList:
    """List the stored runs, sorted by suite and then oldest first.

    Args:
        store: The result of `open_store`.
        suite: List only this suite.
        system: List only this system.
        removed: List the removed runs instead.
    """
    workspace = resolve_workspace(store)
    if removed:
        return _list_removed_runs(workspace, suite)
    catalog = workspace.catalog()
    stored_suites = [catalog.get_suite(suite)] if suite else list(catalog.suites.values())
    if system is not None:
        matching_suites = [stored_suite for stored_suite in stored_suites if system in stored_suite.systems]
        stored_suites = matching_suites or [catalog.get_suite(suite)]  # which reports the unknown system
    listed_runs = [
        run for stored_suite in stored_suites for run in _list_suite_runs(workspace, stored_suite, system)
    ]
    errors = [str(corrupt_run) for corrupt_run in catalog.list_unreadable_runs(suite)]
    errors += [run.damage for run in listed_runs if run.damage]
    return RunList(runs=listed_runs, damaged=errors)


def remove(
    store: Workspace, runs: RunNames, *, suite: str | None = None, system: str | None = None
) -> Amendment:
    """Remove runs from the store. Their files are kept, so that `restore` can undo it.

    Args:
        store: The result of `open_store`.
        runs: A run id, "latest" or "previous", or a list of them.
        suite: The suite, if a name is ambiguous.
        system: The system, if a name is ambiguous.
    """
    workspace = resolve_workspace(store)
    infos = find_runs(workspace, runs, suite=suite, system=system)
    return _amend_runs("remove", infos, lambda run: set_removed(workspace.store, run, True))


def restore(store: Workspace, runs: RunNames, *, suite: str | None = None) -> Amendment:
    """Restore removed runs.

    Args:
        store: The result of `open_store`.
        runs: A run id or a list of them.
        suite: The suite, if an id is ambiguous.
    """
    workspace = resolve_workspace(store)
    infos = [workspace.catalog().find_removed_run(run_id, suite) for run_id in _to_list(runs)]
    return _amend_runs(
        "restore", _drop_duplicates(infos), lambda run: set_removed(workspace.store, run, False)
    )


def exclude(
    store: Workspace,
    runs: RunNames,
    *,
    reason: str,
    by: str | None = None,
    suite: str | None = None,
    system: str | None = None,
) -> Amendment:
    """Exclude runs from history (first failures, flakiness, drift). They can still be listed and compared.

    Args:
        store: The result of `open_store`.
        runs: A run id, "latest" or "previous", or a list of them.
        reason: The reason, for the record.
        by: Who decided. Defaults to the login name.
        suite: The suite, if a name is ambiguous.
        system: The system, if a name is ambiguous.
    """
    if not reason.strip():
        raise InputError("An exclusion needs a reason, such as 'the provider was down'.")
    workspace = resolve_workspace(store)
    infos = find_runs(workspace, runs, suite=suite, system=system)
    author = by or _get_login_name()
    return _amend_runs("exclude", infos, lambda run: set_excluded(workspace.store, run, True, reason, author))


def include(
    store: Workspace,
    runs: RunNames,
    *,
    reason: str = "",
    by: str | None = None,
    suite: str | None = None,
    system: str | None = None,
) -> Amendment:
    """Include excluded runs in history again. The exclusion stays on their record.

    Args:
        store: The result of `open_store`.
        runs: A run id or a list of them.
        reason: The reason, for the record.
        by: Who decided. Defaults to the login name.
        suite: The suite, if a name is ambiguous.
        system: The system, if a name is ambiguous.
    """
    workspace = resolve_workspace(store)
    infos = find_runs(workspace, runs, suite=suite, system=system)
    author = by or _get_login_name()
    return _amend_runs(
        "include", infos, lambda run: set_excluded(workspace.store, run, False, reason, author)
    )


def list_decisions(workspace: Workspace, suite: str, system: str) -> list[tuple[RunInfo, Mapping[str, str]]]:
    """Return every exclusion and inclusion of the runs of `system` in `suite`, newest first."""
    decisions = [
        (run, decision)
        for run in workspace.catalog().get_suite(suite).systems[system]
        for decision in workspace.store.get_manifest(run).decisions
    ]
    return sorted(decisions, key=lambda entry: datetime.fromisoformat(entry[1]["at"]), reverse=True)


def find_runs(
    workspace: Workspace, names: RunNames, *, suite: str | None, system: str | None
) -> list[RunInfo]:
    """Return the stored runs that `names` refer to, each once. Raises if any name is unknown."""
    return _drop_duplicates([workspace.catalog().find_run(name, suite, system) for name in _to_list(names)])


def summarize_run(run: RunInfo) -> dict[str, Any]:
    """Return the JSON fields that identify and summarize `run`."""
    return {
        "suite": run.suite,
        "run_id": run.run_id,
        "timestamp": format_timestamp(run.timestamp),
        "n_items": run.n_items,
        "n_errors": run.n_errors,
        "n_skipped": run.n_skipped,
        "n_unscored": run.n_unscored,
        "primary": run.primary,
        "metrics": {name: summary.mean for name, summary in run.summaries.items()},
        "labels": dict(run.labels),
        "provenance": dict(run.provenance),
        "finished": run.finished,
        "sample": run.sample,
    }


def _list_suite_runs(workspace: Workspace, suite: Suite, system: str | None) -> Iterator[ListedRun]:
    systems = list(suite.systems) if system is None else [suite.resolve_system(system)]
    outages: dict[str, str] = {}
    roles: dict[str, RunRole] = {}
    for name in systems:
        mainline = suite.get_mainline_runs(name)
        # Only the mainline decides the outages of the mainline, so that they are the history's.
        other_outages = detect_outages(suite.systems[name])
        mainline_roles = classify_runs(mainline)
        outages |= {
            run_id: reason for run_id, reason in other_outages.items() if run_id not in mainline_roles
        }
        outages |= detect_outages(mainline)
        roles |= mainline_roles
    workspace.store.prefetch_sizes(suite.runs)
    for run in suite.runs:
        if suite.get_system_name(run) not in systems:
            continue
        corruption = workspace.store.verify_run(run)
        yield ListedRun(
            info=run,
            system=suite.get_system_name(run),
            mainline=suite.settings.is_mainline(run),
            decisions=workspace.store.get_manifest(run).decisions,
            role=roles.get(run.run_id),
            outage=outages.get(run.run_id),
            damage=str(corruption) if corruption else None,
        )


def _list_removed_runs(workspace: Workspace, suite: str | None) -> RunList:
    removed_runs = [
        ListedRun(
            info=run, system=run.system, mainline=False, decisions=workspace.store.get_manifest(run).decisions
        )
        for run in workspace.catalog().removed
        if suite in (None, run.suite)
    ]
    return RunList(runs=removed_runs, damaged=[], removed=True)


def _amend_runs(action: str, runs: Sequence[RunInfo], amend: Callable[[RunInfo], bool]) -> Amendment:
    """Call `amend` on each run. It returns False if the run was already in the requested state."""
    changed = []
    unchanged = []
    for run in runs:
        if amend(run):
            changed.append(run)
        else:
            unchanged.append(run)
    return Amendment(action=action, changed=changed, unchanged=unchanged)


def _to_list(names: RunNames) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _drop_duplicates(runs: Sequence[RunInfo]) -> list[RunInfo]:
    return list({(run.suite, run.run_id): run for run in runs}.values())


def _get_login_name() -> str:
    with suppress(OSError):  # a container's user may have no name
        return getpass.getuser()
    return "unknown"
