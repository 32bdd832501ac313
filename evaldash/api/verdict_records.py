"""Recording the gate's verdicts in the store, and reading them back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from evaldash.analysis.comparison_history import attach_recent_history
from evaldash.api.history import load_recent_history
from evaldash.api.workspace import Workspace
from evaldash.errors import StoreError
from evaldash.gating.verdict import Verdict
from evaldash.model.run_info import RunInfo
lazy from evaldash.gating.verdict_record import (
    VerdictRecord,
    encode_verdict,
    parse_verdict_record,
    restore_verdict,
)
lazy from evaldash.store import verdicts as verdict_log
lazy from evaldash.store.verdicts import VerdictEntry


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedVerdict:
    """A verdict in the store, without its per-item scores.

    Attributes:
        entry: Its location in the store, with its id and time.
        record: What the gate decided, and on which inputs.
        stored_candidate: The stored run with the candidate's content, or None if it was never imported.
    """

    entry: VerdictEntry
    record: VerdictRecord
    stored_candidate: RunInfo | None

    @property
    def candidate(self) -> RunInfo:
        """The candidate, under the id that it is stored with if it was imported."""
        return self.stored_candidate or self.record.candidate


def record_verdict(workspace: Workspace, verdict: Verdict) -> Verdict:
    """Save `verdict` in the workspace's store, if that exists, and return it with its `record_id`.

    If the store cannot be written, the result has a note instead. The outcome never changes.
    """
    if not workspace.has_store:
        return verdict
    candidate = verdict.candidate
    try:
        if not verdict_log.can_append(workspace.store):
            return verdict
        record, scores = encode_verdict(verdict.hide_items(workspace.get_holdout_ids(candidate.suite)))
        entry = verdict_log.append_verdict(
            workspace.store,
            suite=candidate.suite,
            candidate_hash=candidate.content_hash,
            record=record,
            scores=scores,
        )
    except (StoreError, OSError) as error:
        note = f"This verdict was not recorded, so the dashboard cannot show it. {error}"
        return replace(verdict, notes=[*verdict.notes, note])
    return replace(verdict, record_id=entry.record_id)


def list_verdict_entries(workspace: Workspace) -> frozenset[VerdictEntry]:
    """Return the entry of every recorded verdict. The set grows whenever a gate records one."""
    return frozenset(verdict_log.list_entries(workspace.store))


def list_recorded_verdicts(workspace: Workspace, run: RunInfo) -> list[RecordedVerdict]:
    """Return the verdicts on the content of `run`, newest first."""
    entries = verdict_log.list_entries(workspace.store, run.suite, run.content_hash)
    return _read_recorded_verdicts(workspace, entries[::-1])


def find_recorded_verdict(workspace: Workspace, suite: str, record_id: str) -> RecordedVerdict | None:
    """Return the verdict `record_id` on a run of `suite`, or None if the store has no such record."""
    entries = [
        entry for entry in verdict_log.list_entries(workspace.store, suite) if entry.record_id == record_id
    ]
    return next(iter(_read_recorded_verdicts(workspace, entries[-1:])), None)


def list_unimported_verdicts(workspace: Workspace) -> list[RecordedVerdict]:
    """Return the latest verdict on each candidate that was gated but never imported, newest first."""
    catalog = workspace.catalog()
    imported_hashes = {run.content_hash for run in (*catalog.list_runs(), *catalog.removed)}
    latest_entries = {
        (entry.suite_slug, entry.candidate_hash): entry
        for entry in verdict_log.list_entries(workspace.store)
        if entry.candidate_hash not in imported_hashes
    }
    return _read_recorded_verdicts(workspace, sorted(latest_entries.values(), reverse=True))


def load_recorded_verdict(workspace: Workspace, recorded: RecordedVerdict) -> Verdict:
    """Return the verdict as the gate gave it, without the items that have since become holdout.

    Raises:
        StoreError: The record's scores are corrupt.
    """
    _, scores = verdict_log.read_verdict(workspace.store, recorded.entry)
    record = recorded.record
    # An import can give the run another id than the gate read from its file.
    candidate = replace(record.candidate, run_id=recorded.candidate.run_id)
    record = structs.replace(
        record, candidate_snapshot=structs.replace(record.candidate_snapshot, run=candidate)
    )
    verdict = replace(restore_verdict(record, scores), record_id=recorded.entry.record_id)
    return verdict.hide_items(workspace.get_holdout_ids(candidate.suite))


def attach_item_history(workspace: Workspace, verdict: Verdict) -> Verdict:
    """Return a recorded `verdict` with the mainline history that is shown beside each flipped item."""
    comparison = verdict.evaluated_comparison
    history = load_recent_history(workspace, verdict.candidate, comparison.metric.name, for_verdict=True)
    return replace(verdict, evaluated_comparison=attach_recent_history(comparison, history))


def _read_recorded_verdicts(workspace: Workspace, entries: Sequence[VerdictEntry]) -> list[RecordedVerdict]:
    recorded_verdicts = []
    for entry, json_record in verdict_log.read_records(workspace.store, entries).items():
        record = parse_verdict_record(json_record)
        stored_candidate = _find_run_by_content(workspace, record.candidate)
        recorded_verdicts.append(
            RecordedVerdict(entry=entry, record=record, stored_candidate=stored_candidate)
        )
    return recorded_verdicts


def _find_run_by_content(workspace: Workspace, candidate: RunInfo) -> RunInfo | None:
    """Return the stored run with the content of `candidate`, preferring the one with the same id."""
    suite = workspace.find_suite(candidate.suite)
    runs = [run for run in suite.runs if run.content_hash == candidate.content_hash] if suite else []
    return max(runs, key=lambda run: run.run_id == candidate.run_id, default=None)
