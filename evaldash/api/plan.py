"""`evaldash.plan`, `sample`, `sprt` and `sprt_monitor`: what to run, and when to stop."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np

from evaldash.analysis.outages import filter_complete_runs
from evaldash.analysis.score_history import ScoreHistory, load_score_history, replace_history_with_reruns
from evaldash.api.history import load_recent_history
from evaldash.api.inputs import ReadArguments, RunSource, load_runs
from evaldash.api.workspace import Workspace, resolve_workspace
from evaldash.errors import InputError, NotFoundError
from evaldash.gating.baseline_lookup import list_system_names, load_committed_baseline
from evaldash.model.run import Run
lazy from evaldash.analysis.planning import GateDesign, Plan, build_plan
lazy from evaldash.analysis.sampling import Sample, draw_sample
lazy from evaldash.analysis.sequential import SprtConfig, SprtMonitor, SprtResult, replay_sprt
lazy from evaldash.gating.design import build_gate_design


def plan(
    store: Workspace | None,
    *runs: RunSource,
    drop: float | None = None,
    alpha: float | None = None,
    power: float = 0.8,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
    by: str | None = None,
    **read_arguments: Unpack[ReadArguments],
) -> Plan:
    """Return the noise floor, the minimum detectable drop, and the items or repeats needed for `drop`.

    Args:
        store: The result of `open_store`, or None if every run is a path or a data frame.
        *runs: One run, whose history gives the noise, or several runs of one unchanged system.
            Defaults to the latest complete mainline run.
        drop: The drop to detect. Defaults to 0.03, or to 3% of a score that is not on 0..1.
        alpha: The significance level. Defaults to the policy's `level`.
        power: The required probability of detecting `drop`.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        metric: The metric to plan for. Defaults to the primary metric.
        by: The item column that defines the buckets.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`.
    """
    _check_fractions(power=power)
    if alpha is not None:
        _check_fractions(alpha=alpha)
    workspace = resolve_workspace(store)
    *reruns, run = _load_runs_or_latest(workspace, runs, read_arguments, suite=suite, system=system)
    history = _load_score_history(workspace, run, metric=metric, by=by, other_runs=reruns)
    if drop is not None and history.metric.is_rate:
        _check_fractions(drop=drop)
    elif drop is not None and not 0 < drop < math.inf:
        raise InputError(f"drop must be a size above 0, got {drop!r}.")
    if reruns:
        history = replace_history_with_reruns(history, reruns)
    if np.isnan(history.values[-1]).all():
        raise InputError(f"Run {run.info.run_id!r} has no score for {history.metric.name!r} to plan from.")
    gate = _load_gate_design(workspace, history)
    if alpha is not None:
        gate = replace(gate, alpha=alpha)
    if power <= gate.alpha:
        raise InputError(f"power must be above alpha = {gate.alpha}, got {power!r}.")
    return build_plan(run, history, drop=drop, power=power, gate=gate, is_unchanged_system=bool(reruns))


def sample(
    store: Workspace | None,
    run: RunSource = None,
    *,
    size: int | None = None,
    fraction: float | None = None,
    seed: int = 0,
    suite: str | None = None,
    system: str | None = None,
    by: str | None = None,
    **read_arguments: Unpack[ReadArguments],
) -> Sample:
    """Return a stratified sample of a run's items, in the order in which to run them.

    With neither `size` nor `fraction`, returns every item, in the order that `sprt` uses for `seed`.

    Args:
        store: The result of `open_store`, or None if `run` is a path or a data frame.
        run: The run whose items to sample. Defaults to the latest complete mainline run.
        size: The number of items.
        fraction: The fraction of the items, in place of `size`.
        seed: The random seed.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        by: The item column that defines the strata.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`.
    """
    if size is not None and fraction is not None:
        raise InputError("Give a size or a fraction, not both.")
    if size is not None and not (size >= 1 and size % 1 == 0):
        raise InputError(f"size must be a whole number of items, 1 or more, got {size!r}.")
    if fraction is not None and fraction != 1:
        _check_fractions(fraction=fraction)
    workspace = resolve_workspace(store)
    sources = [] if run is None else [run]
    (source_run,) = _load_runs_or_latest(workspace, sources, read_arguments, suite=suite, system=system)
    snapshot = _load_score_history(workspace, source_run, metric=None, by=by).snapshot
    if size is None:
        size = max(round((fraction or 1) * len(snapshot.items)), 1)
    return draw_sample(snapshot, int(size), seed)


def sprt(
    store: Workspace | None,
    baseline: RunSource,
    candidate: RunSource = None,
    *,
    delta: float,
    alpha: float = 0.05,
    beta: float = 0.2,
    rate: float | None = None,
    seed: int = 0,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
    by: str | None = None,
    **read_arguments: Unpack[ReadArguments],
) -> SprtResult:
    """Test sequentially whether a complete or partial run shows a drop of `delta` or rules it out.

    Args:
        store: The result of `open_store`, or None if every run is a path or a data frame.
        baseline: A run id, "latest", "previous", a path or a data frame.
        candidate: The results so far. With `rate` it may be omitted, and `baseline` is tested.
        delta: The drop to detect: 0.03 is 3 points.
        alpha: The false-positive rate.
        beta: The false-negative rate at a drop of `delta`.
        rate: A fixed pass rate to test against. The baseline then only lists the suite's items.
        seed: The seed of the item order, as passed to `sample`.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        metric: The metric to test. Defaults to the primary metric.
        by: The item column that defines the strata.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`.
    """
    config = _build_sprt_config(delta=delta, alpha=alpha, beta=beta, rate=rate, seed=seed)
    sources = [source for source in (baseline, candidate) if source is not None]
    if len(sources) < (2 if rate is None else 1):
        raise InputError("Expected a baseline and a candidate, or one run and a stated rate (--rate).")
    workspace = resolve_workspace(store)
    runs = load_runs(workspace, sources, read_arguments, suite=suite, system=system)
    baseline_run = runs[0]
    candidate_run = runs[-1]
    history = _load_score_history(workspace, baseline_run, metric=metric, by=by, other_runs=[candidate_run])
    is_candidate_stored = workspace.has_store and workspace.catalog().find_suites_with_run(
        candidate_run.info.run_id
    )
    if is_candidate_stored and baseline_run.info.sort_key >= candidate_run.info.sort_key:
        history = replace(history, values=history.values[-1:])  # a reference must not contain the candidate
    snapshot = candidate_run.to_snapshot(holdout_ids=workspace.get_holdout_ids(candidate_run.info.suite))
    return replay_sprt(history, snapshot, config, open_ended=len(runs) == 1)


def sprt_monitor(
    store: Workspace | None,
    baseline: RunSource = None,
    *,
    delta: float,
    alpha: float = 0.05,
    beta: float = 0.2,
    rate: float | None = None,
    seed: int = 0,
    suite: str | None = None,
    system: str | None = None,
    metric: str | None = None,
    by: str | None = None,
    **read_arguments: Unpack[ReadArguments],
) -> SprtMonitor:
    """Return the test of `sprt` for a runner, which adds one result at a time until it has `finished`.

    Args:
        store: The result of `open_store`, or None if `baseline` is a path or a data frame.
        baseline: The run to test against. Defaults to the latest complete mainline run.
        delta: The drop to detect: 0.03 is 3 points.
        alpha: The false-positive rate.
        beta: The false-negative rate at a drop of `delta`.
        rate: A fixed pass rate to test against. The baseline then only lists the suite's items.
        seed: The seed of the item order.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        metric: The metric to test. Defaults to the primary metric.
        by: The item column that defines the strata.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`.
    """
    config = _build_sprt_config(delta=delta, alpha=alpha, beta=beta, rate=rate, seed=seed)
    workspace = resolve_workspace(store)
    sources = [] if baseline is None else [baseline]
    (run,) = _load_runs_or_latest(workspace, sources, read_arguments, suite=suite, system=system)
    return SprtMonitor(_load_score_history(workspace, run, metric=metric, by=by), config)


def _load_runs_or_latest(
    workspace: Workspace,
    sources: Sequence[RunSource],
    arguments: ReadArguments,
    *,
    suite: str | None,
    system: str | None,
) -> list[Run]:
    """Return the runs in `sources`, or with none, the latest complete mainline run."""
    if runs := load_runs(workspace, sources, arguments, suite=suite, system=system):
        return runs
    if not workspace.has_store:
        raise InputError("Name a results file, or give a store.")
    stored_suite = workspace.catalog().get_suite(suite)
    system_runs = stored_suite.get_mainline_or_all_runs(stored_suite.resolve_system(system))
    return [workspace.load((filter_complete_runs(system_runs) or system_runs)[-1])]


def _load_score_history(
    workspace: Workspace, run: Run, *, metric: str | None, by: str | None, other_runs: Sequence[Run] = ()
) -> ScoreHistory:
    """Return the scores of `run` and its reference runs, without the suite's or `other_runs`' holdout."""
    suite = run.info.suite
    selected_metric = run.info.get_metric(metric or run.info.primary)
    selected_metric.require_direction()
    return load_score_history(
        run,
        load_recent_history(workspace, run.info, selected_metric.name),
        metric=selected_metric,
        by=by or workspace.policies.get_settings(suite).by,
        holdout_ids=[workspace.get_holdout_ids(suite), *(other.holdout_ids for other in other_runs)],
    )


def _load_gate_design(workspace: Workspace, history: ScoreHistory) -> GateDesign:
    """Return the design of the gate that the policy and the committed baseline define for `history`."""
    run = history.snapshot.info
    system = workspace.get_system(run)
    policy = workspace.policies.get_policy(run.suite, list_system_names(run, system))
    try:
        baseline = load_committed_baseline(policy, run, system)
    except NotFoundError:  # the policy names a baseline file that has not been created yet
        baseline = None
    return build_gate_design(policy, baseline, history)


def _build_sprt_config(
    *, delta: float, alpha: float, beta: float, rate: float | None, seed: int
) -> SprtConfig:
    _check_fractions(delta=delta, alpha=alpha, beta=beta)
    if rate is not None:
        _check_fractions(rate=rate)
    if alpha + beta >= 1:
        raise InputError(f"alpha and beta must add up to less than 1, got {alpha!r} and {beta!r}.")
    return SprtConfig(delta=delta, alpha=alpha, beta=beta, rate=rate, seed=seed)


def _check_fractions(**fractions: float) -> None:
    """Raise `InputError`, naming the parameter, unless each value is strictly between 0 and 1."""
    for name, value in fractions.items():
        if not 0 < value < 1:
            raise InputError(f"{name} must lie between 0 and 1 (0.03 is 3 in 100), got {value!r}.")
