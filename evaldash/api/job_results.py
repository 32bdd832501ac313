"""Reading all the results of one CI job, as one run for each suite and system."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from evaldash.api.workspace import Workspace
from evaldash.errors import InputError, format_name_list
from evaldash.gating.baseline_file import is_baseline
from evaldash.gating.baseline_lookup import build_baseline_path, infer_default_suite, list_baseline_suites
from evaldash.gating.policy import Policy
from evaldash.model.joining import join_runs
from evaldash.model.read_options import ReadOptions
from evaldash.model.run import Run, create_run
from evaldash.model.run_info import DEFAULT_NAME
from evaldash.readers.directories import find_files
from evaldash.readers.reading import SettingsLookup, read_results
from evaldash.readers.source import SidecarFileError, UnrecognizedFileError

type NamedRun = tuple[str, Run]  # the path that a run was read from, and the run

_MAX_LISTED_SHARDS = 32
_SHARD_OF_TOTAL = re.compile(r"(?<![0-9])([0-9]{1,5})[-_ ]?of[-_ ]?([0-9]{1,5})(?![0-9])", re.IGNORECASE)
_NUMBERED_SHARD = re.compile(r"(?<![a-z])(?:shard|part|chunk|split|worker|node)[-_ .]?[0-9]+", re.IGNORECASE)


def read_job_parts(
    paths: Sequence[str | os.PathLike[str]], options: ReadOptions, get_lookup: Callable[[str], SettingsLookup]
) -> list[NamedRun]:
    """Return the runs in the files under `paths`. A directory's other files are skipped.

    `get_lookup` returns the policy's settings for a file's path; see `build_settings_lookup`.
    """
    files = find_files(paths)
    import_paths = frozenset(file.path for file in files)
    parts = []
    for file in files:
        if not file.is_explicit and file.path.suffix == ".json" and is_baseline(file.path.read_bytes()):
            continue
        try:
            reading = read_results(
                file.path,
                options,
                import_paths=import_paths,
                is_explicit=file.is_explicit,
                get_settings=get_lookup(str(file.path)),
            )
            parts += [(str(file.path), run) for run in reading.runs]
        except SidecarFileError:
            continue
        except UnrecognizedFileError:
            if file.is_explicit:
                raise
    if not parts:
        raise InputError(f"Found no results in {', '.join(map(str, paths))}.")
    return parts


def join_job_parts(
    workspace: Workspace, parts: Sequence[NamedRun], run_id: str | None = None, *, is_partial: bool = False
) -> list[Run]:
    """Return one run for each suite and system in `parts`.

    Args:
        workspace: The project, which determines whether models are separate systems.
        parts: The runs that were read, each in its suite.
        run_id: The id of a joined run. Defaults to the name that its files have in common.
        is_partial: Whether other shards are imported separately, and so are not missing.
    """
    groups: dict[tuple[str, str | None], list[NamedRun]] = {}
    for name, run in parts:
        groups.setdefault((run.info.suite, _find_declared_system(workspace, run)), []).append((name, run))
    runs = []
    for key in sorted(groups, key=lambda key: key[0]):
        run = _join_group(groups[key], run_id)
        runs.append(run if is_partial else _mark_missing_shards(run, [name for name, _ in groups[key]]))
    return runs


def assign_suites(
    workspace: Workspace, parts: Sequence[NamedRun], default_suite: str | None
) -> list[NamedRun]:
    """Return `parts`, each in its declared suite, or else the one that its path names, or `default_suite`."""
    if all(run.info.suite != DEFAULT_NAME for _, run in parts):
        return list(parts)
    known_suites = list(workspace.policies.suites) or list_baseline_suites(workspace.policies)
    default_suite = default_suite or infer_default_suite(workspace.policies) or DEFAULT_NAME
    assigned = []
    for name, run in parts:
        if run.info.suite == DEFAULT_NAME:
            suite = find_suite_in_path(name, known_suites) or default_suite
            run = replace(run, info=replace(run.info, suite=suite))
        assigned.append((name, run))
    return assigned


def remove_shard_number(path: str) -> str | None:
    """Return `path` without a shard number such as `shard-2` or `2-of-4`, or None if it has none."""
    remainder = _NUMBERED_SHARD.sub("", _SHARD_OF_TOTAL.sub("", path))
    return None if remainder == path else remainder


def find_suite_in_path(path: str, suites: Sequence[str]) -> str | None:
    """Return the suite that is named nearest to the end of `path`. A longer name wins over a part of it."""
    for component in reversed(Path(path).parts):
        for suite in sorted(suites, key=len, reverse=True):
            if re.search(rf"(?<![^\W_]){re.escape(suite)}(?![^\W_])", component, re.IGNORECASE):
                return suite
    return None


def _find_declared_system(workspace: Workspace, run: Run) -> str | None:
    """Return the run's system, or its model if that has a baseline file or a history of its own."""
    model = run.info.labels.get("model")
    if run.info.system or not model:
        return run.info.system
    has_baseline = build_baseline_path(Policy(root=workspace.policies.root), run.info.suite, model).exists()
    return model if has_baseline or workspace.get_system(run.info) == model else None


def _join_group(parts: Sequence[NamedRun], run_id: str | None) -> Run:
    names = [name for name, _ in parts]
    if len(set(names)) < len(names):
        name = next(name for name in names if names.count(name) > 1)
        raise InputError(
            f"{name} holds {names.count(name)} runs of suite {parts[0][1].info.suite!r}; expected one. "
            "Import it with `evaldash ingest`, then name a run by its id."
        )
    if len(parts) == 1:
        return parts[0][1]
    source = Path(os.path.commonpath([Path(name).resolve() for name in names])).name
    default_id = (
        Path(remove_shard_number(Path(names[0]).name) or "").stem.strip("-_. ") or source or "results"
    )
    run = join_runs(parts, run_id=run_id or default_id, source=source)
    return run if run_id else replace(run, info=replace(run.info, stem=default_id))


def _mark_missing_shards(run: Run, names: Sequence[str]) -> Run:
    """Return `run`, marked unfinished if file `names` like `2-of-4` do not make up their total."""
    matches = [match[-1] for name in names if (match := _SHARD_OF_TOTAL.findall(name))]
    total = max((int(total) for _, total in matches), default=0)
    received_numbers = {int(number) for number, _ in matches}
    if len(received_numbers) >= total:
        return run
    received = format_name_list(map(str, sorted(received_numbers)), _MAX_LISTED_SHARDS)
    note = f"The file names show only {len(received_numbers)} of {total} shards: {received}."
    unfinished = create_run(
        replace(run.info, finished=False), run.items, run.results, run.details, has_timestamp=False
    )
    return replace(unfinished, import_notes=(*run.import_notes, note))
