"""The rules of a sign-off: what a proposal accepts, what blocks it, and the baseline that it produces."""

import hashlib
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
lazy import difflib

import numpy as np

from evaldash.analysis.accounting import MAX_ERROR_FRACTION
from evaldash.analysis.comparison import Comparison
from evaldash.analysis.history import History
from evaldash.analysis.reference import MAX_REFERENCE_RUNS, ReferenceWindow
from evaldash.analysis.scales import is_rescaled
from evaldash.errors import EvaldashError, InputError
from evaldash.gating.baseline import (
    Baseline,
    SignOff,
    compute_total_change,
    compute_total_change_interval,
    hash_item_id,
)
from evaldash.gating.checks import CHECKS, CheckResult, compute_suite_delta, run_checks
from evaldash.gating.policy import Policy
from evaldash.gating.verdict import Verdict
from evaldash.model.arrays import find_indices, take_values
from evaldash.model.display import Displayable
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo, format_timestamp

_SUITE_SIZE_RUN_COUNT = 7  # the largest of this many recent mainline runs gives the suite's size


class RefusedError(EvaldashError):
    """The run cannot be signed off, or not without accepting a finding."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Proposal(Displayable):
    """What signing off a run would accept."""

    run: Run
    system: str
    verdict: Verdict  # against the baseline that it would replace
    path: Path
    file_content: bytes | None  # the baseline file's content when the proposal was made
    record_count: int  # the number of sign-off records in the store at that time
    earlier_signoffs: Sequence[SignOff]
    suite_size: int  # the number of items in the previous baseline, or else in recent mainline runs
    baseline_run: Run | None = None  # the previous baseline's stored run, loaded only if the grader changed

    @property
    def token(self) -> str:
        """A hash that changes when the run, the baseline, the record or the policy does."""
        parts = [self.run.info.content_hash, self.file_content, self.record_count, self.verdict.policy.keys]
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    @property
    def is_current(self) -> bool:
        """Whether the baseline file already holds this run."""
        if not (self.earlier_signoffs and self.file_content):
            return False
        latest, info = self.earlier_signoffs[-1], self.run.info
        return (latest.run_id, latest.content_hash) == (info.run_id, info.content_hash)

    @property
    def blockers(self) -> list[str]:
        """The findings that no approval can accept."""
        return list_blockers(self.verdict)

    @property
    def to_accept(self) -> dict[str, str]:
        """The findings that the approver must accept by name, each with its message."""
        return list_findings_to_accept(self.verdict, self.suite_size)

    @property
    def signoffs(self) -> list[SignOff]:
        """The chain of sign-offs, with this run as its last step."""
        return [*self.earlier_signoffs] if self.is_current else [*self.earlier_signoffs, self.build_signoff()]

    def build_signoff(self, by: str = "", reason: str = "", now: datetime | None = None) -> SignOff:
        """Return the record that an approval by `by`, for `reason`, at the time `now` would add."""
        comparison, info = self.verdict.comparison, self.run.info
        delta = compute_suite_delta(comparison) if comparison else None
        interval = None
        if comparison and delta is not None and comparison.overall.ci:
            # The holdout has no paired interval, so the dev items' margins serve for the whole suite.
            interval = [end - (comparison.overall.delta or 0.0) + delta for end in comparison.overall.ci]
        return SignOff(
            run_id=info.run_id,
            content_hash=info.content_hash,
            system=self.system,
            by=by.strip(),
            at=format_timestamp((now or datetime.now(UTC)).replace(microsecond=0)),
            reason=reason.strip(),
            metric=self.verdict.evaluated_comparison.metric.name,
            score=self.verdict.score,
            replaces=self.earlier_signoffs[-1].run_id if self.earlier_signoffs else None,
            delta=delta,
            refusal=comparison.incomparability_reason if comparison else None,
            accepted=self.to_accept,
            delta_ci=interval,
        )


@dataclass(frozen=True, repr=False)
class Approval(Displayable):
    """A completed sign-off."""

    path: Path
    text: str  # of the file that was written
    previous_text: str
    signoffs: Sequence[SignOff]
    proposal: Proposal

    @property
    def diff(self) -> str:
        """The change to the baseline file, as a unified diff."""
        old, new = (
            text.replace("\r\n", "\n").splitlines(keepends=True) for text in (self.previous_text, self.text)
        )
        return "".join(difflib.unified_diff(old, new, f"a/{self.path.name}", f"b/{self.path.name}", n=1))

    def to_dict(self) -> dict[str, Any]:
        interval = compute_total_change_interval(self.signoffs)
        return {
            "path": str(self.path),
            "suite": self.proposal.run.info.suite,
            **asdict(self.signoffs[-1]),
            "total_change": compute_total_change(self.signoffs),
            "total_change_ci": interval and list(interval),
            "signoffs": [asdict(signoff) for signoff in self.signoffs],
        }


def list_blockers(verdict: Verdict) -> list[str]:
    """Return the findings of `verdict` that rule out signing off its candidate."""
    blockers = [
        f"{check.message} A failed {check.name} cannot be accepted, only changed in the policy."
        for check in (*verdict.failed_checks, *_list_deferred_floor_failures(verdict))
        if not CHECKS[check.name].is_acceptable
    ]
    if not verdict.candidate.finished:
        blockers.append("The harness marks the run unfinished.")
    if verdict.score is None:
        blockers.append(f"No item has a {verdict.evaluated_comparison.metric.name}.")
    return blockers


def list_findings_to_accept(verdict: Verdict, suite_size: int) -> dict[str, str]:
    """Return what a sign-off of the verdict's candidate must accept, in a suite of `suite_size` items."""
    info = verdict.candidate
    findings = {
        check.key: check.message
        for check in verdict.failed_checks
        if CHECKS[check.name].is_acceptable and CHECKS[check.name].is_per_metric
    }
    gaps = [check.message for check in verdict.checks if check.undecided]
    unscored_count = info.n_items - _count_scored_items(verdict)
    if unscored_count > MAX_ERROR_FRACTION * info.n_items:
        gaps.append(f"{unscored_count:,} of {info.n_items:,} items have no score to compare later runs with.")
    if gaps:
        findings["incomplete"] = " ".join(gaps)
    if info.sample or 2 * info.n_items < suite_size:
        full_size = f" of {suite_size:,}" if suite_size > info.n_items else ""
        findings["partial"] = (
            f"The run covers only part of the suite: {info.n_items:,}{full_size} items. "
            "No relative check would guard the rest."
        )
    return findings


def accepts_loss(accepted_names: Collection[str]) -> bool:
    """Return whether `accepted_names` holds a failed check, as opposed to only missing results."""
    return any(name.partition(":")[0] in CHECKS for name in accepted_names)


def estimate_suite_size(run: RunInfo, baseline: Baseline | None, history: History | None) -> int:
    """Return the suite's item count: that of `baseline`, or else of `history`, or else of `run`."""
    if baseline:
        return baseline.snapshot.info.n_items
    if history:
        return max((info.n_items for info in history.runs[-_SUITE_SIZE_RUN_COUNT:]), default=0)
    return run.n_items


def has_grader_changed(verdict: Verdict) -> bool:
    """Return whether the baseline and the candidate declare different graders."""
    comparison = verdict.comparison
    return comparison is not None and all(comparison.label_changes.get("grader", [None]))


def check_approval(proposal: Proposal, by: str, reason: str, accept: Collection[str]) -> None:
    """Raise `RefusedError` if `proposal` has a blocker, or a finding that is not in `accept`."""
    if not (by.strip() and reason.strip()):
        raise InputError("A sign-off needs a name and a reason.")
    if proposal.blockers:
        raise RefusedError("\n".join(proposal.blockers))
    unaccepted = [f"{key}: {message}" for key, message in proposal.to_accept.items() if key not in accept]
    if unaccepted:
        flags = " ".join(f"--accept {key}" for key in proposal.to_accept)
        raise RefusedError("\n".join([*unaccepted, f"To sign off anyway, add {flags}"]))


def create_baseline(run: Run, policy: Policy, references: Mapping[str, ReferenceWindow]) -> Baseline:
    """Return `run` as an unsigned baseline, with `references` as its reference window for each metric."""
    settings = policy.settings
    snapshot = replace(run, info=settings.apply_to_run(run.info)).to_snapshot(settings.by, settings.cluster)
    scales = {name: scale for name, scale in settings.scales.items() if name in snapshot.scores}
    return Baseline(
        snapshot=replace(snapshot, scales=scales),
        references=references,
        holdout_hashes=frozenset(map(hash_item_id, run.holdout_ids.to_pylist())),
        by=settings.by,
    )


def inherit_history(successor: Baseline, proposal: Proposal, stored_run_ids: Container[str]) -> Baseline:
    """Return `successor` with the history and the scales of the baseline that `proposal` replaces.

    Reference runs that the store lacks are carried forward, so that signing off in a checkout with no store
    loses none. History restarts after an accepted loss, and after a change of model or provenance.

    Args:
        successor: The proposal's run as a baseline, with the history that the store has.
        proposal: The proposal that is being approved.
        stored_run_ids: The suite's stored runs. The store has already decided which of these count.
    """
    previous, comparison = proposal.verdict.baseline, proposal.verdict.evaluated_comparison
    if previous is None:
        return successor
    # A run that happens to score low throughout must not narrow the scale.
    scales = {
        name: scale
        for name, scale in comparison.pairing.baseline.scales.items()
        if comparison.select_metric(name).comparable
    }
    successor = replace(
        successor, snapshot=replace(successor.snapshot, scales=scales | dict(successor.snapshot.scales))
    )
    if accepts_loss(proposal.to_accept):
        return successor.drop_references_containing(previous.snapshot.info.run_id)
    if "model" in comparison.label_changes:
        return successor
    references = dict(successor.references)
    for name, reference in previous.references.items():
        if name in successor.snapshot.scores and _continues_history(comparison.select_metric(name)):
            references[name] = _prepend_reference_runs(reference, successor, name, proposal, stored_run_ids)
    return replace(successor, references=references)


def _continues_history(comparison: Comparison) -> bool:
    return comparison.comparable and not is_rescaled(
        comparison.baseline, comparison.candidate, comparison.metric
    )


def _prepend_reference_runs(
    earlier: ReferenceWindow,
    successor: Baseline,
    metric_name: str,
    proposal: Proposal,
    stored_run_ids: Container[str],
) -> ReferenceWindow:
    snapshot, comparison = successor.snapshot, proposal.verdict.evaluated_comparison
    ids = snapshot.items.ids
    own_scores = snapshot.scores[metric_name].value[None].astype(np.float32)
    later = successor.references.get(metric_name) or ReferenceWindow((snapshot.info.run_id,), ids, own_scores)
    is_same_run = comparison.baseline.content_hash == snapshot.info.content_hash
    row_count = len(earlier.run_ids) - 1 if is_same_run else len(earlier.run_ids)
    rows = [row for row in range(row_count) if earlier.run_ids[row] not in stored_run_ids]
    values = earlier.align_scores(ids)[rows]
    values[:, take_values(comparison.pairing.edited, find_indices(ids, comparison.pairing.ids), False)] = (
        np.nan
    )
    run_ids = (*(earlier.run_ids[row] for row in rows), *later.run_ids)
    return ReferenceWindow(run_ids, ids, np.vstack([values, later.align_scores(ids)])).drop_runs_before(
        -MAX_REFERENCE_RUNS
    )


def _list_deferred_floor_failures(verdict: Verdict) -> list[CheckResult]:
    """Return the floors that the run fails as it stands, and that only its missing results left undecided."""
    keys = {check.key for check in verdict.checks if check.undecided and not CHECKS[check.name].is_acceptable}
    checks = run_checks(verdict.evaluated_comparison, verdict.thresholds, verdict.policy) if keys else []
    return [check for check in checks if check.key in keys and not check.passed]


def _count_scored_items(verdict: Verdict) -> int:
    comparison = verdict.evaluated_comparison
    holdout = comparison.pairing.candidate.holdout.get(comparison.metric.name)
    return int((~np.isnan(comparison.scores.candidate.value)).sum()) + (holdout.n if holdout else 0)
