"""Resolving the caller's arguments: run ids, `latest`, files and data frames, and the read options."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypedDict

from msgspec import structs

from evaldash.api.workspace import Workspace
from evaldash.errors import InputError, NotFoundError, format_name_list, suggest_name
from evaldash.model.metric import merge_metrics
from evaldash.model.read_options import (
    DateOrder,
    DecimalMark,
    DuplicateMode,
    JsonKeyKind,
    LatencyUnit,
    Layout,
    ReadOptions,
)
from evaldash.model.run import Run
from evaldash.model.run_info import DEFAULT_NAME
from evaldash.model.settings import SuiteSettings
from evaldash.store.catalog import RELATIVE_NAMES
lazy from evaldash.api.job_results import assign_suites, find_suite_in_path, join_job_parts, read_job_parts
lazy from evaldash.readers.reading import SettingsLookup, read_results

type RunSource = Any  # a run id, "latest", "previous", a path, a data frame or a Run

LABEL_ARGUMENTS = ("model", "commit", "branch")
# These options describe one run. Every other read option describes a file format or a metric.
_CANDIDATE_OPTIONS = ("run_id", "timestamp", "labels", "sample")


class ReadArguments(TypedDict, total=False):
    """The keyword arguments of every function that reads a results file or a data frame.

    `run_id`, `timestamp`, `model`, `commit`, `branch`, `labels` and `sample` describe the candidate only.

    Attributes:
        run_id: The run's id. Defaults to the file's name.
        timestamp: When the run started, in ISO 8601.
        model: The `model` label.
        commit: The `commit` label.
        branch: The `branch` label.
        labels: Other labels, and provenance fields such as `grader`.
        sample: Whether the run intentionally covers only part of the suite.
        primary: The primary metric.
        lower_is_better: Metrics to minimize.
        higher_is_better: Metrics to maximize.
        map: The column that holds each field, as in `{"item_id": "id", "score": "expected==predicted"}`.
        scores: The only columns that hold scores.
        layout: Whether several score columns are metrics or runs.
        keys: What the outer keys of a JSON object identify.
        date_order: The field order of ambiguous dates such as 03/04/2026.
        decimal: The decimal mark.
        separator: The cell separator.
        encoding: The text encoding.
        sheet: The worksheet of a workbook.
        error_values: Values that mark an error: `VALUE` in a score column, or `COLUMN=VALUE`.
        valid_values: Values, in the same forms, that look like errors or totals but are neither.
        total_rows: The ids of rows that are totals, and not items.
        duplicates: Whether several rows for one item are "repeats", or only the "last" counts.
        latency_unit: The unit of latencies whose column and cells name none.
    """

    run_id: str | None
    timestamp: str | None
    model: str | None
    commit: str | None
    branch: str | None
    labels: Mapping[str, str]
    sample: bool
    primary: str | None
    lower_is_better: Sequence[str]
    higher_is_better: Sequence[str]
    map: Mapping[str, str]
    scores: Sequence[str]
    layout: Layout | None
    keys: JsonKeyKind | None
    date_order: DateOrder | None
    decimal: DecimalMark | None
    separator: str | None
    encoding: str | None
    sheet: str | None
    error_values: Sequence[str]
    valid_values: Sequence[str]
    total_rows: Sequence[str]
    duplicates: DuplicateMode | None
    latency_unit: LatencyUnit | None


class UnknownArgumentError(InputError, TypeError):
    """A function was called with a keyword argument that it does not have."""


def parse_read_arguments(
    arguments: ReadArguments, *, suite: str | None = None, system: str | None = None
) -> ReadOptions:
    """Return `arguments` as the readers' options. Raises `UnknownArgumentError` for an unknown name."""
    known_names = [*(field.name for field in fields(ReadOptions)), *LABEL_ARGUMENTS]
    for name in arguments:
        if name not in known_names:
            raise UnknownArgumentError(f"Unexpected keyword argument {name!r}.")
    options: dict[str, Any] = {name: value for name, value in arguments.items() if value is not None}
    labels = {name: options.pop(name) for name in LABEL_ARGUMENTS if name in options}
    options["labels"] = {**options.get("labels", {}), **labels}
    return ReadOptions(suite=suite, system=system, **options)


def check_read_options(
    workspace: Workspace, options: ReadOptions, candidate: RunSource, other_sources: Sequence[RunSource] = ()
) -> None:
    """Raise `InputError` if one of `options` would be ignored because the runs are already stored."""
    if _needs_reading(workspace, candidate):
        return
    unused_names = [field.name for field in fields(options) if getattr(options, field.name)]
    if any(_needs_reading(workspace, source) for source in other_sources):
        unused_names = [name for name in unused_names if name in _CANDIDATE_OPTIONS]
    if not unused_names:
        return
    flags = [f"--{name.replace('_', '-')}" for name in unused_names if name != "labels"]
    flags += [f"--{name}" if name in LABEL_ARGUMENTS else f"--label {name}" for name in options.labels]
    raise InputError(
        f"{format_name_list(flags)} cannot apply to a stored run: read "
        "options apply only to a file or a data frame. "
        "Set a metric's direction or the primary metric in the policy, "
        "or import the run again with `evaldash ingest --replace`."
    )


def resolve_runs(
    workspace: Workspace,
    sources: Sequence[RunSource],
    options: ReadOptions,
    *,
    suite: str | None,
    system: str | None,
    default_suite: str | None = None,
    metric: str | None = None,
) -> list[Run]:
    """Return a run for each source. A source that determines the suite or system does so for all.

    Args:
        workspace: The workspace in which run ids are looked up.
        sources: The runs to resolve. The last one is the candidate.
        options: How to read the sources that are files or data frames.
        suite: The suite, which overrides the one that a file declares.
        system: The system.
        default_suite: The suite to use if neither `suite` nor a source names one.
        metric: A metric besides the primary one that will be judged, and so needs a direction.
    """
    runs: dict[int, Run] = {}
    priorities = [_get_resolution_priority(workspace, source, suite) for source in sources]
    for index in sorted(range(len(sources)), key=priorities.__getitem__):
        source = sources[index]
        if isinstance(source, Run):
            run = source
        elif is_stored_name(workspace, source):
            run = _load_stored_run(workspace, source, suite=suite, default_suite=default_suite, system=system)
        else:
            is_candidate = index == len(sources) - 1
            source_options = options if is_candidate else remove_candidate_options(options)
            run = get_only_run(
                read_runs(
                    workspace,
                    source,
                    source_options,
                    suite=suite,
                    system=system,
                    default_suite=default_suite,
                    metric=metric,
                )
            )
        runs[index] = run
        if stored_suite := workspace.find_suite(run.info.suite):
            default_suite = stored_suite.name
            run_system = stored_suite.get_system_name(run.info)
            if system is None and run_system in stored_suite.systems:
                system = run_system
    return [runs[index] for index in range(len(sources))]


def load_runs(
    workspace: Workspace,
    sources: Sequence[RunSource],
    arguments: ReadArguments,
    *,
    suite: str | None,
    system: str | None,
    metric: str | None = None,
) -> list[Run]:
    """Validate `arguments`, and return a run for each of `sources`, of which the last is the candidate."""
    options = parse_read_arguments(arguments)
    check_read_options(workspace, options, sources[-1] if sources else None, sources[:-1])
    return resolve_runs(workspace, sources, options, suite=suite, system=system, metric=metric)


def read_runs(
    workspace: Workspace,
    source: RunSource,
    options: ReadOptions,
    *,
    suite: str | None,
    system: str | None,
    default_suite: str | None,
    metric: str | None = None,
) -> list[Run]:
    """Return the runs in `source`: a file, a data frame, or a job's directory or list of paths.

    `suite` and `system` select among several runs. See `resolve_runs` for the other arguments.
    """
    build_lookup = partial(
        build_settings_lookup, workspace, suite=suite, default_suite=default_suite, metric=metric
    )
    if is_job_source(source):
        parts = read_job_parts(source if isinstance(source, list) else [source], options, build_lookup)
        parts = assign_suites(workspace, parts, suite or default_suite)
        selected = _select_runs([run for _, run in parts], suite=suite, system=system)
        runs = join_job_parts(workspace, [part for part in parts if part[1] in selected], options.run_id)
    else:
        is_path = isinstance(source, str) and source != "-"
        reading = read_results(Path(source) if is_path else source, options, get_settings=build_lookup(None))
        runs = _select_runs(reading.runs, suite=suite or default_suite, system=system)
    if len(runs) > 1 and suite and runs[0].info.suite != suite:
        raise NotFoundError(
            f"The results have no suite {suite!r}. {suggest_name(suite, [run.info.suite for run in runs])}"
        )
    assigned = []
    for run in runs:
        declared_suite = None if run.info.suite == DEFAULT_NAME else run.info.suite
        run_suite = suite or declared_suite or default_suite or get_only_suite(workspace)
        assigned.append(_assign_to_suite(workspace, run, run_suite, system))
    return assigned


def build_settings_lookup(
    workspace: Workspace,
    path: str | None,
    *,
    suite: str | None,
    default_suite: str | None = None,
    metric: str | None = None,
) -> SettingsLookup:
    """Return the function that gives a reader the policy's settings for the suite of one input.

    Args:
        workspace: The workspace, whose policy is used.
        path: The input's path, if the name of a suite in it selects that suite.
        suite: The suite that the user selected, which overrides the one that the input declares.
        default_suite: The suite of an input that names none. Defaults to the policy's only suite.
        metric: A metric to treat as gated.
    """
    policy_suites = list(workspace.policies.suites)
    if default_suite is None and len(policy_suites) == 1:
        default_suite = policy_suites[0]
    assumed_suite = (path and find_suite_in_path(path, policy_suites)) or default_suite or DEFAULT_NAME

    @cache
    def get_settings(declared_suite: str | None) -> SuiteSettings:
        settings = workspace.policies.get_settings(suite or declared_suite or assumed_suite)
        return (
            structs.replace(settings, gated_metrics=settings.gated_metrics | {metric}) if metric else settings
        )

    return get_settings


def get_only_run(runs: Sequence[Run]) -> Run:
    """Return the one run in `runs`, which were read from one source, or raise `InputError`."""
    if len(runs) == 1:
        return runs[0]
    suites = list(dict.fromkeys(run.info.suite for run in runs))
    if len(suites) == len(runs) > 1:
        raise InputError(f"The results hold the suites {format_name_list(suites)}. Choose one with --suite.")
    run_ids = format_name_list(run.info.run_id for run in runs)
    raise InputError(
        f"{runs[0].info.source if runs else 'The input'} holds {len(runs)} runs ({run_ids}); expected one. "
        "Import it with `evaldash ingest`, then name a run by its id."
    )


def is_job_source(source: RunSource) -> bool:
    """Return whether `source` is a directory or a list of paths, whose files make up one run per suite."""
    if isinstance(source, list):
        return bool(source) and all(isinstance(path, str | os.PathLike) for path in source)
    return isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112 (takes any name)


def remove_candidate_options(options: ReadOptions) -> ReadOptions:
    """Return `options` without those that describe the candidate, for reading any other run."""
    defaults = ReadOptions()
    return replace(options, **{name: getattr(defaults, name) for name in _CANDIDATE_OPTIONS})


def is_stored_name(workspace: Workspace, source: RunSource) -> bool:
    """Return whether `source` names a stored run. A run id shadows a file; `./name` always means the file."""
    if not workspace.has_store or not isinstance(source, str):
        return False
    if source in RELATIVE_NAMES or workspace.catalog().find_suites_with_run(source):
        return True
    return source != "-" and not os.path.exists(source)  # noqa: PTH110 (Path raises on a very long name)


def _needs_reading(workspace: Workspace, source: RunSource) -> bool:
    """Return whether `source` is a file or a data frame, to which the read options apply."""
    if source is None or isinstance(source, Run):
        return False
    if not is_stored_name(workspace, source):
        return True
    # A name that is neither a run nor a file is reported as not found, which is the more useful error.
    return not (source in RELATIVE_NAMES or workspace.catalog().find_suites_with_run(source))


def _get_resolution_priority(workspace: Workspace, source: RunSource, suite: str | None) -> int:
    """Return 0 for an unambiguous run id, 1 for a file, and 2 for a name that needs the suite to be known."""
    if not is_stored_name(workspace, source):
        return 1
    is_unique_id = len(workspace.catalog().find_suites_with_run(source)) == 1
    is_id_in_named_suite = bool(suite) and source not in RELATIVE_NAMES
    return 0 if is_unique_id or is_id_in_named_suite else 2


def _load_stored_run(
    workspace: Workspace, name: str, *, suite: str | None, default_suite: str | None, system: str | None
) -> Run:
    catalog = workspace.catalog()
    if not (catalog.suites or catalog.unreadable or name in RELATIVE_NAMES):
        raise NotFoundError(f"There is no file {name!r}, and the store {workspace.location} has no runs.")
    if suite is None and default_suite in (catalog.find_suites_with_run(name) or catalog.suites):
        suite = default_suite
    return workspace.load(catalog.find_run(name, suite, system))


def get_only_suite(workspace: Workspace) -> str:
    """Return the policy's only suite, or else the store's, or else the default name."""
    names = list(workspace.policies.suites)
    if not names and workspace.has_store:
        names = list(workspace.catalog().suites)
    return names[0] if len(names) == 1 else DEFAULT_NAME


def _assign_to_suite(workspace: Workspace, run: Run, suite: str, system: str | None) -> Run:
    """Return a file's `run` as a member of `suite`. If it was imported, it takes its stored id and time."""
    info = replace(run.info, suite=suite)
    stored_suite = workspace.find_suite(suite)
    stored_runs = stored_suite.runs if stored_suite else []
    same_source = [stored for stored in stored_runs if stored.source == info.source]
    for stored in reversed(same_source):
        has_same_content = (stored.content_hash, stored.labels) == (info.content_hash, info.labels)
        if has_same_content and (stored is same_source[-1] or stored.timestamp == info.timestamp):
            # The content hash does not tell an unknown direction from higher-is-better.
            metrics = {
                name: merge_metrics([info.metrics[name], metric]) for name, metric in stored.metrics.items()
            }
            return replace(run, info=replace(stored, metrics=metrics))
    has_system = info.system or (stored_suite and stored_suite.is_split_by_model)
    if system not in (None, DEFAULT_NAME) and not has_system:
        info = replace(info, system=system)
    return replace(run, info=workspace.policies.get_settings(suite).apply_to_run(info))


def _select_runs(runs: Sequence[Run], *, suite: str | None, system: str | None) -> list[Run]:
    """Return the `runs` of `suite` and `system`. A filter that would leave none is ignored."""
    selected = [run for run in runs if run.info.suite == suite] or list(runs)
    if system is None:
        return selected
    return [run for run in selected if system in (run.info.system, run.info.labels.get("model"))] or selected
