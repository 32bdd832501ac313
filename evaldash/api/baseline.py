"""`evaldash.propose_baseline` and `evaldash.baseline`. Nothing else writes a baseline file."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Unpack

from evaldash.api.gate import (
    add_diagnostics,
    apply_error_mode,
    build_baseline,
    load_candidate_history,
    read_baseline_file,
    resolve_candidates,
)
from evaldash.api.history import mark_holdout
from evaldash.api.inputs import (
    ReadArguments,
    RunSource,
    check_read_options,
    get_only_run,
    is_stored_name,
    parse_read_arguments,
)
from evaldash.api.workspace import PathLike, Workspace, resolve_workspace
from evaldash.errors import ConflictError, InputError, StoreError
from evaldash.gating.baseline import Baseline, SignOff
from evaldash.gating.baseline_file import encode_baseline, parse_baseline
from evaldash.gating.baseline_lookup import build_baseline_path, list_system_names
from evaldash.gating.evaluation import evaluate_run
from evaldash.gating.policy import Policy
from evaldash.gating.signoff import (
    Approval,
    Proposal,
    accepts_loss,
    check_approval,
    estimate_suite_size,
    has_grader_changed,
    inherit_history,
)
from evaldash.gating.signoff_log import select_system_signoffs, trace_signoff_chain
from evaldash.model.files import write_durably
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo
from evaldash.model.settings import ErrorMode
lazy from evaldash.store.baseline_copies import read_baseline_copy, write_baseline_copy
lazy from evaldash.store.signoffs import append_signoff


def propose_baseline(
    store: Workspace | None,
    candidate: RunSource,
    *,
    out: PathLike | None = None,
    policy: PathLike | None = None,
    lane: str = "release",
    errors: ErrorMode | None = None,
    suite: str | None = None,
    system: str | None = None,
    **read_arguments: Unpack[ReadArguments],
) -> Proposal:
    """Return what signing off a run would accept. Writes nothing.

    Args:
        store: The result of `open_store`, or None if `candidate` is a path or a data frame.
        candidate: A run id, "latest", "previous", a data frame, a file, a directory or a list of paths.
        out: The baseline file to replace. Defaults to the one that the gate reads.
        policy: A policy file that replaces the one that `store` was opened with.
        lane: The lane whose limits apply: "pr", "nightly" or "release".
        errors: "fail" counts errors as failures. Defaults to the policy's `errors`.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`.
    """
    options = parse_read_arguments(read_arguments)
    workspace = resolve_workspace(store, policy)
    check_read_options(workspace, options, candidate)
    baseline_file = read_baseline_file(out)
    run = get_only_run(
        resolve_candidates(workspace, candidate, options, suite=suite, system=system, baseline=baseline_file)
    )
    if is_stored_name(workspace, candidate):
        system = system or workspace.get_system(run.info)
    names = list_system_names(run.info, system)
    suite_policy = apply_error_mode(workspace.policies.get_policy(run.info.suite, names, lane), errors)
    system = _find_system_with_baseline_file(suite_policy, run.info, names) or workspace.get_system(run.info)
    return _build_proposal(workspace, run, suite_policy, system, None if out is None else Path(out))


def baseline(
    store: Workspace | None,
    candidate: RunSource,
    *,
    by: str,
    reason: str,
    accept: Collection[str] = (),
    out: PathLike | None = None,
    policy: PathLike | None = None,
    lane: str = "release",
    errors: ErrorMode | None = None,
    suite: str | None = None,
    system: str | None = None,
    **read_arguments: Unpack[ReadArguments],
) -> Approval:
    """Sign off a run as the new baseline: write the baseline file and add to the store's record.

    Args:
        store: The result of `open_store`, or None if `candidate` is a path or a data frame.
        candidate: A run id, "latest", "previous", a data frame, a file, a directory or a list of paths.
        by: The approver's name.
        reason: The reason for the sign-off.
        accept: The failed checks to accept; see `Proposal.to_accept`.
        out: The baseline file to write. Defaults to the one that the gate reads.
        policy: A policy file that replaces the one that `store` was opened with.
        lane: The lane whose limits apply: "pr", "nightly" or "release".
        errors: "fail" counts errors as failures. Defaults to the policy's `errors`.
        suite: The suite, if there are several.
        system: The system, if the suite has several.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`.
    """
    workspace = resolve_workspace(store, policy)
    proposal = propose_baseline(
        workspace, candidate, out=out, lane=lane, errors=errors, suite=suite, system=system, **read_arguments
    )
    return approve_proposal(workspace, proposal, by, reason, [accept] if isinstance(accept, str) else accept)


def approve_proposal(
    store: Workspace | None,
    proposal: Proposal,
    by: str,
    reason: str,
    accept: Collection[str] = (),
    *,
    review: Mapping[str, Any] | None = None,
    now: datetime | None = None,
) -> Approval:
    """Write the baseline file and the sign-off record.

    Args:
        store: The workspace that `proposal` was made in.
        proposal: The result of `propose_baseline`.
        by: The approver's name.
        reason: The reason for the sign-off.
        accept: The failed checks to accept.
        review: The record of a manual grader review.
        now: The sign-off's time. Defaults to the current time.

    Raises:
        RefusedError: A check blocks the sign-off, or a failed check is not in `accept`.
        ConflictError: The baseline file or the record changed after `proposal` was made.
    """
    check_approval(proposal, by, reason, accept)
    workspace = resolve_workspace(store)
    signoffs = [*proposal.earlier_signoffs, replace(proposal.build_signoff(by, reason, now), review=review)]
    text = encode_baseline(replace(_build_next_baseline(workspace, proposal), signoffs=signoffs))
    _commit_signoff(workspace, proposal, text, signoffs[-1])
    previous_text = (proposal.file_content or b"").decode(errors="replace")
    return Approval(proposal.path, text, previous_text, signoffs, proposal)


def rebuild_signed_baseline(
    workspace: Workspace, suite: str, signoffs: Sequence[SignOff], policy: Policy
) -> Baseline | None:
    """Return the baseline that the last of `signoffs` wrote, from the store's copy or else from its run.

    Returns None if the store has neither.
    """
    stored_suite = workspace.find_suite(suite)
    if not (stored_suite and signoffs):
        return None
    latest = signoffs[-1]
    with suppress(InputError, StoreError):  # a corrupt copy must not prevent a new sign-off
        if text := read_baseline_copy(workspace.store, suite, asdict(latest)):
            return replace(parse_baseline(text.encode(), workspace.path), path=None)
    info = stored_suite.runs_by_id.get(latest.run_id)
    if info is None or info.content_hash != latest.content_hash:
        return None
    rebuilt = replace(build_baseline(workspace, workspace.load(info), policy), signoffs=signoffs)
    return rebuilt.drop_references_containing(latest.replaces) if accepts_loss(latest.accepted) else rebuilt


def _find_system_with_baseline_file(policy: Policy, info: RunInfo, names: Sequence[str]) -> str | None:
    """Return the first of the system `names` that has its own baseline file, which the gate would read."""
    if "baseline" in policy.keys:
        return None
    return next((name for name in names if build_baseline_path(policy, info.suite, name).exists()), None)


def _select_baseline_path(workspace: Workspace, policy: Policy, suite: str, system: str) -> Path:
    """Return the file that a sign-off of `system` writes.

    A system that was signed off before it had a name keeps the suite's file. Any other has its own file.
    """
    system_path = build_baseline_path(policy, suite, system)
    suite_baseline = None if system_path.exists() else _read_suite_baseline(policy, suite)
    if suite_baseline and workspace.get_system(suite_baseline.snapshot.info) == system:
        return build_baseline_path(policy, suite)
    return system_path


def _read_suite_baseline(policy: Policy, suite: str) -> Baseline | None:
    """Return the suite's baseline file, which the gate reads for a system that has no file of its own."""
    path = build_baseline_path(policy, suite)
    content = path.read_bytes() if path.exists() else None
    return parse_baseline(content, path) if content else None


def _build_proposal(
    workspace: Workspace, run: Run, policy: Policy, system: str, out: Path | None
) -> Proposal:
    """Evaluate `run` against the baseline that it would replace: the file `out`, or else the policy's."""
    suite = run.info.suite
    records = workspace.read_signoffs(suite)
    path = out or _select_baseline_path(workspace, policy, suite, system)
    file_content = path.read_bytes() if path.exists() else None
    previous = parse_baseline(file_content, path) if file_content else None
    if not (previous or out):
        previous = _read_suite_baseline(policy, suite)
    earlier_signoffs = previous.signoffs if previous else []
    if not (previous or out):  # deleting the file must not hide what earlier sign-offs accepted
        system_records = select_system_signoffs(records, workspace.find_suite(suite), system)
        earlier_signoffs = trace_signoff_chain(records, system_records)
        previous = rebuild_signed_baseline(workspace, suite, earlier_signoffs, policy)
    if previous:
        previous.check_suite(suite)
    verdict = evaluate_run(run, previous, replace(policy, lane="pr"))
    history = None if previous else load_candidate_history(workspace, verdict)
    return Proposal(
        run=run,
        system=system,
        verdict=add_diagnostics(workspace, verdict, run.import_notes),
        path=path,
        file_content=file_content,
        record_count=len(records),
        earlier_signoffs=earlier_signoffs,
        suite_size=estimate_suite_size(run.info, previous, history),
        baseline_run=workspace.find_run(verdict.evaluated_comparison.baseline)
        if has_grader_changed(verdict)
        else None,
    )


def _build_next_baseline(workspace: Workspace, proposal: Proposal) -> Baseline:
    """Return the proposal's run as a baseline. The file is committed, so it must name no holdout item."""
    run = proposal.run
    previous = proposal.verdict.baseline
    items = mark_holdout(run.items, workspace.get_holdout_ids(run.info.suite))
    if previous:
        items = replace(items, holdout=items.holdout | previous.compute_holdout_mask(items.ids))
    info = replace(run.info, primary=proposal.verdict.evaluated_comparison.metric.name)
    next_baseline = build_baseline(workspace, replace(run, info=info, items=items), proposal.verdict.policy)
    stored_suite = workspace.find_suite(run.info.suite)
    return inherit_history(next_baseline, proposal, stored_suite.runs_by_id if stored_suite else ())


def _commit_signoff(workspace: Workspace, proposal: Proposal, text: str, signoff: SignOff) -> None:
    """Append the record, which only one of two concurrent approvers can do; then replace the file."""

    def record_signoff() -> None:
        file_content = proposal.path.read_bytes() if proposal.path.exists() else None
        if file_content != proposal.file_content:
            raise ConflictError("The baseline changed in the meantime. Review it, then approve again.")
        if workspace.store_exists:
            suite, record = proposal.run.info.suite, asdict(signoff)
            write_baseline_copy(workspace.store, suite, record, text)
            append_signoff(workspace.store, suite, record, after=proposal.record_count)

    replace_baseline_file(proposal.path, text, before_commit=record_signoff)


def replace_baseline_file(path: Path, text: str, before_commit: Callable[[], None] = lambda: None) -> None:
    """Replace the file at `path` atomically. If `before_commit` raises, the file is unchanged."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    staged_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        write_durably(staged_path, text.encode())
        before_commit()
        staged_path.replace(path)
    finally:
        staged_path.unlink(missing_ok=True)
