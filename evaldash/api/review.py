"""The verdicts that the dashboard shows: the gate's recorded verdict, or else one that is computed now."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from evaldash.analysis.drift import DriftReport
from evaldash.api.baseline import rebuild_signed_baseline
from evaldash.api.compare import compare
from evaldash.api.drift import drift
from evaldash.api.gate import add_diagnostics, build_unsigned_baseline
from evaldash.api.verdict_records import (
    RecordedVerdict,
    attach_item_history,
    list_recorded_verdicts,
    load_recorded_verdict,
)
from evaldash.api.workspace import Workspace, resolve_workspace
from evaldash.errors import EvaldashError, InputError, NotFoundError, StoreError
from evaldash.gating.baseline import Baseline, SignOff
from evaldash.gating.baseline_lookup import list_system_names, load_committed_baseline
from evaldash.gating.evaluation import evaluate_run
from evaldash.gating.overview import INACTIVITY_THRESHOLD, SystemStatus, summarize_trend
from evaldash.gating.policy import Policy
from evaldash.gating.review import (
    BaselineCandidates,
    BaselineSource,
    Review,
    find_run_signoff,
    select_latest_run,
)
from evaldash.gating.signoff import Proposal
from evaldash.gating.signoff_log import merge_signoffs, select_system_signoffs, trace_signoff_chain
from evaldash.model.run_info import RunInfo


def find_baseline_candidates(
    store: Workspace, suite: str, run_id: str, lane: str = "pr"
) -> BaselineCandidates:
    """Return the baselines that the stored run `run_id` of `suite` can be evaluated against in `lane`."""
    workspace = resolve_workspace(store)
    stored_suite = workspace.catalog().get_suite(suite)
    candidate = stored_suite.runs_by_id[run_id]
    system = stored_suite.get_system_name(candidate)
    committed = None
    error_message = None
    try:
        committed = load_committed_baseline(_get_policy(workspace, candidate, lane), candidate, system)
    except (InputError, NotFoundError) as error:
        error_message = str(error)
    if committed:
        signoffs = committed.signoffs
    else:
        records = workspace.read_signoffs(suite)
        signoffs = trace_signoff_chain(records, select_system_signoffs(records, stored_suite, system))
    return BaselineCandidates(
        suite=stored_suite,
        candidate=candidate,
        committed=committed,
        signoffs=signoffs,
        error_message=error_message,
    )


def compute_review(
    store: Workspace,
    candidates: BaselineCandidates,
    baseline_id: str | None,
    lane: str = "pr",
    *,
    with_history: bool = True,
) -> Review:
    """Evaluate a stored run with the current policy. Returns only a comparison if the policy does not apply.

    Args:
        store: The result of `open_store`.
        candidates: The run and its possible baselines.
        baseline_id: The run id of the baseline, or None to check only the floors.
        lane: "pr", "nightly" or "release".
        with_history: Whether to add the diagnostics that need the mainline. They never change the outcome.
    """
    workspace = resolve_workspace(store)
    candidate = candidates.candidate
    review = Review(
        candidate=candidate,
        no_verdict_reason=candidates.error_message,
        candidate_signoff=find_run_signoff(candidates.signoffs, candidate),
    )
    if not review.no_verdict_reason:
        is_superseded = select_latest_run(candidates.suite, candidates.system).sort_key > candidate.sort_key
        try:
            policy = replace(_get_policy(workspace, candidate, lane), skip_name_validation=is_superseded)
            baseline_source, baseline = _resolve_baseline(workspace, candidates, baseline_id, policy)
            verdict = evaluate_run(workspace.load(candidate), baseline, policy)
        except (InputError, NotFoundError) as error:
            review = replace(review, no_verdict_reason=str(error))
        else:
            if with_history:
                verdict = add_diagnostics(workspace, verdict)
            return replace(
                review, baseline_source=baseline_source, comparison=verdict.comparison, verdict=verdict
            )
    if baseline_id not in candidates.suite.runs_by_id:
        return review
    return replace(
        review,
        baseline_source=_classify_unsigned_baseline(candidates, baseline_id),
        comparison=compare(workspace, baseline_id, candidate.run_id, suite=candidate.suite),
    )


def load_recorded_review(store: Workspace, recorded: RecordedVerdict, *, with_history: bool = True) -> Review:
    """Return the review that holds the gate's `recorded` verdict, or the reason why that is unreadable.

    See `compute_review` for `with_history`.
    """
    workspace = resolve_workspace(store)
    candidate = recorded.candidate
    is_imported = recorded.stored_candidate is not None
    try:
        verdict = load_recorded_verdict(workspace, recorded)
    except StoreError as error:
        return Review(candidate=candidate, no_verdict_reason=str(error), is_imported=is_imported)
    if with_history:
        verdict = attach_item_history(workspace, verdict)
    baseline_source: BaselineSource = "none"
    if verdict.baseline:
        baseline_source = "committed" if verdict.baseline.path else "chosen"
    if is_imported:
        signoffs = find_baseline_candidates(workspace, candidate.suite, candidate.run_id).signoffs
    else:
        signoffs = workspace.read_signoffs(candidate.suite)
    return Review(
        candidate=candidate,
        baseline_source=baseline_source,
        comparison=verdict.comparison,
        verdict=verdict,
        recorded_at=recorded.entry.recorded_at,
        is_imported=is_imported,
        candidate_signoff=find_run_signoff(signoffs, candidate),
    )


def get_run_review(store: Workspace, suite: str, run_id: str, *, with_history: bool = True) -> Review:
    """Return a stored run's latest recorded verdict, or else evaluate it against its default baseline.

    An error is returned in the review, so that a list of runs can show the others.
    See `compute_review` for `with_history`.
    """
    workspace = resolve_workspace(store)
    candidate = workspace.catalog().get_suite(suite).runs_by_id[run_id]
    try:
        if recorded_verdicts := list_recorded_verdicts(workspace, candidate):
            recorded = replace(recorded_verdicts[0], stored_candidate=candidate)
            return load_recorded_review(workspace, recorded, with_history=with_history)
        candidates = find_baseline_candidates(workspace, suite, run_id)
        return compute_review(workspace, candidates, candidates.default_run_id, with_history=with_history)
    except EvaldashError as error:
        return Review(candidate=candidate, no_verdict_reason=str(error))


def get_system_status(
    store: Workspace, suite: str, system: str, get_drift_report: Callable[..., DriftReport] = drift
) -> SystemStatus:
    """Return a system's latest verdict and trend. Errors are returned in it, so other systems still show.

    Args:
        store: The result of `open_store`.
        suite: The suite's name.
        system: The system's name.
        get_drift_report: A replacement for `drift`, such as a cached one.
    """
    workspace = resolve_workspace(store)
    stored_suite = workspace.catalog().get_suite(suite)
    runs = stored_suite.get_mainline_or_all_runs(system)
    latest_run = select_latest_run(stored_suite, system)
    trend = None
    signoffs: Sequence[SignOff] = ()
    read_errors: list[str] = []
    try:
        signoffs = find_baseline_candidates(workspace, suite, latest_run.run_id).signoffs
        if stored_suite.get_mainline_runs(system):
            drift_report = get_drift_report(workspace, suite=suite, system=system)
            trend = summarize_trend(drift_report)
            read_errors += drift_report.history.corrupt_runs
    except EvaldashError as error:
        read_errors.append(str(error))
    return SystemStatus(
        suite=suite,
        system=system,
        review=get_run_review(workspace, suite, latest_run.run_id, with_history=False),
        is_inactive=stored_suite.runs[-1].timestamp - runs[-1].timestamp > INACTIVITY_THRESHOLD,
        skipped_trial_count=sum(run.sort_key > latest_run.sort_key for run in runs),
        trend=trend,
        signoffs=signoffs,
        read_errors=read_errors,
    )


def list_all_signoffs(store: Workspace, proposal: Proposal) -> list[SignOff]:
    """Return every sign-off of the proposal's system, oldest first, including those that were reverted."""
    workspace = resolve_workspace(store)
    suite = proposal.run.info.suite
    records = select_system_signoffs(
        workspace.read_signoffs(suite), workspace.find_suite(suite), proposal.system
    )
    return merge_signoffs(proposal.earlier_signoffs, records)


def _resolve_baseline(
    workspace: Workspace, candidates: BaselineCandidates, run_id: str | None, policy: Policy
) -> tuple[BaselineSource, Baseline | None]:
    """Return the baseline for `run_id`: the committed file, an earlier sign-off, or else the plain run."""
    if run_id is None:
        return "none", None
    suite = candidates.suite
    if candidates.committed and run_id == candidates.committed_run_id:
        candidates.committed.check_suite(suite.name)
        return "committed", candidates.committed
    signed = rebuild_signed_baseline(workspace, suite.name, candidates.list_signoffs_until(run_id), policy)
    if signed:
        return "signed", signed
    run = workspace.load(workspace.catalog().find_run(run_id, suite.name))
    unsigned = build_unsigned_baseline(workspace, run, policy, candidates.candidate)
    return _classify_unsigned_baseline(candidates, run_id), unsigned


def _classify_unsigned_baseline(candidates: BaselineCandidates, run_id: str | None) -> BaselineSource:
    return "previous" if run_id == candidates.previous_run_id else "chosen"


def _get_policy(workspace: Workspace, run: RunInfo, lane: str) -> Policy:
    """Return the policy that the gate applies to the stored `run` in `lane`."""
    return workspace.policies.get_policy(run.suite, list_system_names(run, workspace.get_system(run)), lane)
