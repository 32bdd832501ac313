"""`evaldash.rank_systems`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import pyarrow as pa

from evaldash.analysis.date_range import DateRange
from evaldash.analysis.outages import detect_outages
from evaldash.analysis.ranking import Ranking, name_runs, rank_runs, select_latest_runs
from evaldash.analysis.score_series import build_system_series
from evaldash.api.inputs import (
    ReadArguments,
    RunSource,
    check_read_options,
    get_only_suite,
    is_stored_name,
    parse_read_arguments,
    resolve_runs,
)
from evaldash.api.workspace import Workspace, resolve_workspace
from evaldash.errors import InputError, NotFoundError, format_name_list, suggest_name
from evaldash.model.metric import merge_metrics
from evaldash.model.read_options import ReadOptions
from evaldash.model.run import Run
from evaldash.model.run_info import DEFAULT_NAME, RunInfo
from evaldash.model.settings import ErrorMode, validate_error_mode
lazy from evaldash.readers.reading import read_results


def rank_systems(
    store: Workspace | None,
    runs: Sequence[RunSource] = (),
    *,
    suite: str | None = None,
    metric: str | None = None,
    by: str | None = None,
    cluster: str | None = None,
    alpha: float = 0.05,
    errors: ErrorMode | None = None,
    **read_arguments: Unpack[ReadArguments],
) -> Ranking:
    """Rank systems on the items that all of them scored, and find those that are tied with the best.

    Args:
        store: The result of `open_store`, or None if `runs` are paths or data frames.
        runs: Run ids, the names of systems, paths or data frames. A file may hold several runs. Defaults
            to the latest complete mainline run of every system.
        suite: The suite, if there are several.
        metric: The metric to rank by. Defaults to the primary metric.
        by: The item column that defines the buckets.
        cluster: An item column; items that share a value are treated as correlated.
        alpha: The family-wise error rate of the ties and the rank intervals.
        errors: "fail" counts errored results as failures, "exclude" omits them. Defaults to the policy's.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`.
    """
    validate_error_mode(errors)
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1, got {alpha!r}.")
    workspace = resolve_workspace(store)
    sources = list(runs) if isinstance(runs, list | tuple) else [runs]
    options = parse_read_arguments(read_arguments)
    file_sources = [source for source in sources if not is_stored_name(workspace, source)]
    check_read_options(workspace, options, file_sources[0] if file_sources else None)

    skipped_runs: list[RunInfo] = []
    if sources:
        loaded = [run for source in sources for run in _load_source(workspace, source, options, suite)]
    else:
        selected, skipped_runs = select_latest_runs(workspace.catalog().get_suite(suite))
        loaded = [workspace.load(info) for info in selected]
    if len(loaded) < 2:
        raise InputError(
            f"A ranking needs two or more systems or runs, got {len(loaded)}. Name the runs to rank."
        )

    infos = [run.info for run in loaded]
    suite_names = sorted({info.suite for info in infos} - {DEFAULT_NAME}) or [DEFAULT_NAME]
    if len(suite_names) > 1:
        raise InputError(f"The runs belong to several suites: {format_name_list(suite_names)}. Rank one.")
    metric = metric or max(infos, key=lambda info: info.sort_key).primary
    metric_names = dict.fromkeys(name for info in infos for name in info.metrics)
    if metric not in metric_names:
        raise NotFoundError(f"No run has a metric {metric!r}. {suggest_name(metric, metric_names)}")
    merge_metrics([info.metrics[metric] for info in infos if metric in info.metrics]).require_direction()
    settings = workspace.policies.get_settings(suite_names[0])
    names = name_runs(infos, [workspace.get_system(info) for info in infos])
    ranking = rank_runs(
        dict(zip(names, loaded, strict=True)),
        metric,
        by=by or settings.by,
        cluster=cluster or settings.cluster,
        alpha=alpha,
        errors=errors or settings.errors,
        holdout_ids=pa.concat_arrays(workspace.list_holdout_ids(infos)),
        prefer_same_items=not sources,
    )
    import_notes = dict.fromkeys(f"{run.info.source}: {note}" for run in loaded for note in run.import_notes)
    ranking = replace(ranking, warnings=[*ranking.warnings, *import_notes])
    return _attach_history(workspace, ranking, suite_names[0], skipped_runs)


def _load_source(
    workspace: Workspace, source: RunSource, options: ReadOptions, suite: str | None
) -> list[Run]:
    """Return the stored run that `source` names, its system's latest run, or every run in its file."""
    if isinstance(source, Run):
        return [source]
    if is_stored_name(workspace, source):
        catalog = workspace.catalog()
        owners = [
            stored_suite
            for name, stored_suite in catalog.suites.items()
            if suite in (None, name) and source in stored_suite.systems
        ]
        if owners and not catalog.find_suites_with_run(source):
            stored_suite = owners[0] if len(owners) == 1 else catalog.get_suite(suite)
            return resolve_runs(workspace, ["latest"], options, suite=stored_suite.name, system=source)
        return resolve_runs(workspace, [source], options, suite=suite, system=None)
    result = read_results(source, options)
    file_runs = [run for run in result.runs if run.info.suite == suite] or result.runs
    return [_apply_policy(workspace, run, suite) for run in file_runs]


def _apply_policy(workspace: Workspace, run: Run, suite: str | None) -> Run:
    """Return a file's `run` in `suite`, its declared suite or the only known one, with its settings."""
    declared_suite = None if run.info.suite == DEFAULT_NAME else run.info.suite
    info = replace(run.info, suite=suite or declared_suite or get_only_suite(workspace))
    return replace(run, info=workspace.policies.get_settings(info.suite).apply_to_run(info))


def _attach_history(
    workspace: Workspace, ranking: Ranking, suite_name: str, skipped_runs: Sequence[RunInfo]
) -> Ranking:
    """Return `ranking` with each system's series, and with the warnings that need the store."""
    suite = workspace.find_suite(suite_name)
    if suite is None:
        return ranking
    warnings = [*ranking.warnings, *map(str, workspace.catalog().list_unreadable_runs(suite_name))]
    for system in ranking.systems:
        outages = detect_outages(suite.get_mainline_runs(suite.get_system_name(system.run)))
        if system.run.run_id in outages:
            warnings.append(f"The run of {system.system} looks like an outage: {outages[system.run.run_id]}.")
    oldest_ranked = min(system.run.timestamp for system in ranking.systems)
    if recent_ids := [run.run_id for run in skipped_runs if run.timestamp >= oldest_ranked]:
        warnings.append(
            "Each of these runs is a likely outage or covers only part of the suite, so its system is "
            f"represented by an earlier run: {format_name_list(recent_ids)}."
        )
    return replace(
        ranking, warnings=warnings, series=build_system_series(suite, ranking.metric.name, DateRange())
    )
