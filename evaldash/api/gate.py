"""`evaldash.gate`."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from msgspec import structs

from evaldash.analysis.history import History
from evaldash.api.gate_findings import attach_findings
from evaldash.api.history import load_recent_history, load_references
from evaldash.api.inputs import (
    ReadArguments,
    RunSource,
    check_read_options,
    get_only_run,
    is_job_source,
    is_stored_name,
    parse_read_arguments,
    read_runs,
    remove_candidate_options,
    resolve_runs,
)
from evaldash.api.workspace import PathLike, Workspace, to_workspace
from evaldash.errors import InputError
from evaldash.gating.baseline import Baseline
from evaldash.gating.baseline_file import is_baseline, parse_baseline
from evaldash.gating.baseline_lookup import (
    check_suite_is_unambiguous,
    find_renamed_baseline,
    infer_default_suite,
    list_required_suites,
    list_system_names,
    load_committed_baseline,
)
from evaldash.gating.confirmation import Confirmation
from evaldash.gating.diagnostics import attach_diagnostics
from evaldash.gating.evaluation import evaluate_run
from evaldash.gating.job_verdict import JobVerdict
from evaldash.gating.policy import Policy
from evaldash.gating.signoff import (
    create_baseline,
    estimate_suite_size,
    list_blockers,
    list_findings_to_accept,
)
from evaldash.gating.verdict import Verdict
from evaldash.model.read_options import ReadOptions
from evaldash.model.redaction import redact_text
from evaldash.model.run import Run
from evaldash.model.run_info import DEFAULT_NAME, RunInfo
from evaldash.model.settings import ErrorMode, validate_error_mode
lazy from evaldash.api.verdict_records import record_verdict
lazy from evaldash.gating.rerun_loop import settle_with_reruns
lazy from evaldash.readers.ci import detect_ci_job
lazy from evaldash.readers.origin import is_job_commit


class RerunRequest(list[str]):
    """The ids of the items to run again. `suite` and `system` say which gate asks."""

    def __init__(self, ids: Sequence[str], *, suite: str, system: str) -> None:
        super().__init__(ids)
        self.suite = suite
        self.system = system


def gate(
    store: Workspace | None,
    candidate: RunSource,
    *,
    baseline: RunSource | None = None,
    policy: PathLike | None = None,
    lane: str = "pr",
    rerun: RunSource | list[RunSource] | None = None,
    rerun_items: Callable[[RerunRequest], RunSource] | None = None,
    rerun_budget: int | None = None,
    errors: ErrorMode | None = None,
    suite: str | None = None,
    system: str | None = None,
    all_suites: bool = False,
    **read_arguments: Unpack[ReadArguments],
) -> Verdict | JobVerdict:
    """Evaluate results against the policy and the baselines.

    Returns a `Verdict` for one suite, and a `JobVerdict` if there are several or a required one is missing.

    Args:
        store: The result of `open_store`, or None if every run is a path or a data frame.
        candidate: A run id, "latest", "previous", a data frame, a file, a directory or a list of paths.
            Several files of one suite are joined as shards and repeats.
        baseline: A baseline file or any run. Defaults to the suite's committed baseline file.
        policy: A policy file that replaces the one that `store` was opened with.
        lane: "pr", "nightly" or "release".
        rerun: Fresh results that fill in the candidate's missing results or confirm a drop: a run or a list.
        rerun_items: A function that evaluates a list of item ids again, and returns a path or a data frame.
            It is called for items with no result, then for surprising failures.
        rerun_budget: The most results to request from `rerun_items` for one suite. Defaults to half of its
            items, and at least 50.
        errors: "fail" counts errors as failures. Defaults to the policy's `errors`.
        suite: The only suite to evaluate.
        system: The system, if the suite has several.
        all_suites: Require results for every suite of the project. This is implied for a directory or a list
            of paths, unless `suite` or `baseline` is given.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`.
    """
    if rerun_budget is not None and rerun_budget < 0:
        raise InputError(f"rerun_budget must be 0 or more, got {rerun_budget!r}.")
    rerun_sources = [source for source in _to_list(rerun) if source is not None]
    workspace = to_workspace(store, policy).tolerate_outage([*_to_list(candidate), baseline, *rerun_sources])
    request = _GateRequest(
        workspace=workspace,
        candidate=candidate,
        baseline=baseline,
        baseline_file=read_baseline_file(baseline),
        options=parse_read_arguments(read_arguments),
        lane=lane,
        rerun_items=rerun_items,
        rerun_budget=rerun_budget,
        errors=errors,
        suite=suite,
        system=system,
        command_options={"policy": policy, "errors": errors, **read_arguments},
    )
    other_sources = [*rerun_sources, None if request.baseline_file else baseline]
    check_read_options(workspace, request.options, candidate, other_sources)
    runs = resolve_candidates(
        workspace, candidate, request.options, suite=suite, system=system, baseline=request.baseline_file
    )
    if len(runs) > 1 and baseline is not None:
        raise InputError(
            "--baseline applies to one suite, and the results hold several. Choose one with --suite."
        )
    reruns = [run for source in rerun_sources for run in request.read_related_runs(source, runs)]
    verdicts = [
        request.evaluate(run, _select_reruns(reruns, run, runs), is_one_of_several=len(runs) > 1)
        for run in runs
    ]

    missing_suites = []
    if all_suites or (is_job_source(candidate) and not suite and baseline is None):
        evaluated_suites = {run.info.suite for run in runs}
        missing_suites = [
            name for name in list_required_suites(workspace.policies, lane) if name not in evaluated_suites
        ]
    if len(verdicts) == 1 and not missing_suites:
        return verdicts[0]
    return JobVerdict(gates=verdicts, missing_suites=missing_suites, lane=lane)


@dataclass(frozen=True, kw_only=True)
class _GateRequest:
    """The arguments of one call of `gate`, which apply to each of its suites."""

    workspace: Workspace
    candidate: RunSource
    baseline: RunSource | None
    baseline_file: Baseline | None
    options: ReadOptions
    lane: str
    rerun_items: Callable[[RerunRequest], RunSource] | None
    rerun_budget: int | None
    errors: ErrorMode | None
    suite: str | None
    system: str | None
    command_options: Mapping[str, Any]  # those that the re-baseline command repeats

    def evaluate(self, run: Run, reruns: Sequence[Run], *, is_one_of_several: bool) -> Verdict:
        """Return the verdict on `run`, with its diagnostics."""
        workspace, system = self.workspace, self.system
        if is_stored_name(workspace, self.candidate):
            system = system or workspace.get_system(run.info)
        policy = workspace.policies.get_policy(run.info.suite, list_system_names(run.info, system), self.lane)
        policy = apply_error_mode(policy, self.errors)
        baseline, baseline_run = self._load_baseline(run, policy, system)
        _reject_results_of_other_commit(run.info, baseline)
        lost_baseline_reason = None
        if baseline is None:
            lost_baseline_reason = workspace.call_with_fallback(
                lambda: _find_lost_baseline(workspace, run, policy, system)
            )

        def evaluate_with(reruns: Sequence[Run], confirmation: Confirmation | None) -> Verdict:
            return evaluate_run(
                run,
                baseline,
                policy,
                reruns,
                lost_baseline_reason=lost_baseline_reason,
                confirmation=confirmation,
            )

        if self.rerun_items is None:
            verdict = evaluate_with(reruns, None)
        else:
            verdict = settle_with_reruns(
                evaluate_with, reruns, partial(self._run_items, run), self.rerun_budget
            )
        import_notes = [note for source in (run, *reruns) for note in source.import_notes]
        verdict = add_diagnostics(workspace, verdict, import_notes)
        verdict = attach_findings(workspace, verdict, run, baseline_run)
        options = {
            "suite": run.info.suite if is_one_of_several else self.suite,
            "system": self.system or (run.info.system if is_one_of_several else None),
            "out": self.baseline if self.baseline_file else None,
            **self.command_options,
        }
        if verdict.verdict != "pass":
            # `baseline` reads only the candidate, so the findings to accept are those without the reruns.
            signed = evaluate_with([], None) if verdict.rerun_runs else verdict
            if not (verdict.rerun_runs and list_blockers(signed)):
                command = _format_baseline_command(signed, self.candidate, options)
                verdict = replace(verdict, rebaseline_command=command)
        return record_verdict(workspace, verdict) if workspace.store_exists else verdict

    def read_related_runs(self, source: RunSource, candidates: Sequence[Run]) -> list[Run]:
        """Return the runs in `source`, a rerun or a baseline of `candidates`."""
        options = remove_candidate_options(self.options)
        if len(candidates) > 1 and not is_stored_name(self.workspace, source):
            return read_runs(self.workspace, [source], options, suite=None, system=None, default_suite=None)
        default_suite = candidates[0].info.suite
        return resolve_runs(
            self.workspace,
            [source],
            options,
            suite=self.suite,
            system=self.system,
            default_suite=default_suite,
        )

    def _load_baseline(
        self, run: Run, policy: Policy, system: str | None
    ) -> tuple[Baseline | None, Run | None]:
        """Return the baseline of `run`, and the run that it was built from unless it is a baseline file."""
        baseline_run = None
        if self.baseline is None:
            baseline = load_committed_baseline(policy, run.info, system)
        elif self.baseline_file:
            baseline = self.baseline_file
        else:
            (baseline_run,) = self.read_related_runs(self.baseline, [run])
            baseline = self.workspace.call_with_fallback(
                lambda: build_unsigned_baseline(self.workspace, baseline_run, policy, run.info)
            )
        if baseline:
            baseline.check_suite(run.info.suite)
        return baseline, baseline_run

    def _run_items(self, run: Run, ids: list[str]) -> Run:
        assert self.rerun_items is not None
        request = RerunRequest(ids, suite=run.info.suite, system=self.workspace.get_system(run.info))
        (rerun,) = self.read_related_runs(self.rerun_items(request), [run])
        return rerun


def _to_list(sources: RunSource | list[RunSource]) -> list[RunSource]:
    return sources if isinstance(sources, list) else [sources]


def _select_reruns(reruns: Sequence[Run], run: Run, candidates: Sequence[Run]) -> list[Run]:
    """Return the `reruns` that belong to `run`, one of `candidates`."""
    if len(candidates) == 1:
        return list(reruns)
    for rerun in reruns:
        if all(rerun.info.suite != other.info.suite for other in candidates):
            raise InputError(
                f"The rerun {rerun.info.source} is of suite {rerun.info.suite!r}, which is not gated."
            )
    return [
        rerun
        for rerun in reruns
        if (rerun.info.suite, rerun.info.system) == (run.info.suite, run.info.system)
    ]


def apply_error_mode(policy: Policy, errors: ErrorMode | None) -> Policy:
    """Return `policy` with `errors` in place of its own setting, if one is given."""
    if errors is None:
        return policy
    validate_error_mode(errors)
    return replace(policy, settings=structs.replace(policy.settings, errors=errors))


def add_diagnostics(workspace: Workspace, verdict: Verdict, import_notes: Sequence[str] = ()) -> Verdict:
    """Return `verdict` with its diagnostics, and without the ids of the store's holdout items."""
    history = workspace.call_with_fallback(lambda: load_candidate_history(workspace, verdict))
    holdout_ids = workspace.call_with_fallback(lambda: workspace.get_holdout_ids(verdict.candidate.suite))
    result = attach_diagnostics(verdict, history, import_notes).hide_items(holdout_ids)
    if workspace.store_warning:
        return replace(result, warnings=[*result.warnings, workspace.store_warning])
    return result


def load_candidate_history(workspace: Workspace, verdict: Verdict) -> History | None:
    """Return the recent mainline up to the verdict's candidate, on the verdict's primary metric."""
    return load_recent_history(
        workspace, verdict.candidate, verdict.evaluated_comparison.metric.name, for_verdict=True
    )


def build_baseline(workspace: Workspace, run: Run, policy: Policy) -> Baseline:
    """Return `run` as a baseline, with the store's reference window for each metric that `policy` tests."""
    metrics = policy.list_tested_metrics(policy.settings.apply_to_run(run.info).primary)
    return create_baseline(run, policy, load_references(workspace, run, metrics))


def build_unsigned_baseline(workspace: Workspace, run: Run, policy: Policy, candidate: RunInfo) -> Baseline:
    """Return `run` as a baseline for `candidate`. It has no history if that could contain `candidate`."""
    if run.info.sort_key < candidate.sort_key:
        return build_baseline(workspace, run, policy)
    return create_baseline(run, policy, {})


def resolve_candidates(
    workspace: Workspace,
    source: RunSource,
    options: ReadOptions,
    *,
    suite: str | None,
    system: str | None,
    baseline: Baseline | None,
) -> list[Run]:
    """Return the candidate of each suite in `source`.

    A file that names no suite is of `baseline`'s, or else of the project's only suite.
    """
    policies = workspace.policies
    default_suite = baseline.snapshot.info.suite if baseline else None
    if isinstance(source, Run):
        return [source]
    if is_stored_name(workspace, source):
        suites = workspace.catalog().find_suites_with_run(source)
        runs = [
            resolve_runs(
                workspace, [source], options, suite=name, system=system, default_suite=default_suite
            )[0]
            for name in (suites if len(suites) > 1 and not (suite or baseline) else [suite])
        ]
        if source == "latest" and runs[0].info.run_id != source:
            _reject_latest_in_pull_request(workspace, runs[0].info)
        return runs
    if default_suite in (None, DEFAULT_NAME) and not suite:
        default_suite = infer_default_suite(policies) or default_suite
    runs = read_runs(workspace, source, options, suite=suite, system=system, default_suite=default_suite)
    if not is_job_source(source) and len({run.info.suite for run in runs}) < len(runs):
        runs = [get_only_run(runs)]
    if not suite and (policies.suites or not baseline):
        for run in runs:
            check_suite_is_unambiguous(policies, run.info.suite)
    return runs


def read_baseline_file(source: RunSource | None) -> Baseline | None:
    """Return the baseline in the file `source`, or None if `source` is not a baseline file."""
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):  # noqa: PTH113 (takes any name)
        return None
    content = Path(source).read_bytes()
    return parse_baseline(content, Path(source)) if is_baseline(content) else None


def _find_lost_baseline(workspace: Workspace, run: Run, policy: Policy, system: str | None) -> str | None:
    """For a run with no baseline file, return evidence that one was signed off."""
    reason = find_renamed_baseline(workspace.policies, policy, run, system)
    if reason is None and (records := workspace.read_signoffs(run.info.suite)):
        return f"the baseline file is missing, though the store records a sign-off on {records[-1].at[:10]}"
    return reason


def _format_baseline_command(verdict: Verdict, candidate: RunSource, options: Mapping[str, Any]) -> str:
    """Return the shell command that signs off `candidate`, with the API's keyword `options` as flags."""
    names = [
        os.fspath(source) for source in _to_list(candidate) if isinstance(source, str | os.PathLike)
    ] or ["RESULTS"]
    words = ["evaldash", "baseline", *names, "--by", "Your name", "--reason", "Why this is intended"]
    suite_size = estimate_suite_size(verdict.candidate, verdict.baseline, None)
    for name, value in {"accept": list(list_findings_to_accept(verdict, suite_size)), **options}.items():
        flag = "--label" if name == "labels" else f"--{name.replace('_', '-')}"
        if isinstance(value, Mapping):
            value = [f"{key}={text}" for key, text in value.items()]
        if value is True:
            words.append(flag)
        elif value:
            for argument in value if isinstance(value, list | tuple) else [value]:
                words += [flag, str(argument)]
    return redact_text(shlex.join(words))


def _reject_results_of_other_commit(candidate: RunInfo, baseline: Baseline | None) -> None:
    """Raise `InputError` in a pull request's job if `candidate` declares a commit that is not the job's."""
    job = detect_ci_job()
    commit = candidate.labels.get("commit")
    if not (commit and job and job.pull_request and job.commit) or is_job_commit(job, commit):
        return
    # Where the provider does not name the pull request's head commit, a fresh file may be of that commit.
    may_be_head_commit = not job.head_commit and candidate.labels.get("pull_request") == job.pull_request
    if may_be_head_commit and not (baseline and baseline.snapshot.info.labels.get("commit") == commit):
        return
    raise InputError(
        f"Run {candidate.run_id!r} is of commit {commit[:12]}, but this job tests {job.commit[:12]}. "
        "Regenerate the results. If they are current, pass the job's commit with --commit."
    )


def _reject_latest_in_pull_request(workspace: Workspace, latest: RunInfo) -> None:
    """Raise `InputError` in a pull request's job, where `latest` is a mainline run that any change passes."""
    job = detect_ci_job()
    pull_request = job and job.pull_request
    newest = workspace.catalog().get_suite(latest.suite).runs[-1]
    if pull_request and newest.labels.get("pull_request") == pull_request:
        raise InputError(
            f"`latest` is the mainline's run {latest.run_id!r}, not this pull request's run "
            f"{newest.run_id!r}. Name the run or its file."
        )
