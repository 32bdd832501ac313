"""The stored form of a verdict: the decision as JSON, and the scores behind it as an Arrow table.

The two parts restore the verdict without the results file, the baseline file or the policy file. They hold
no model output and no holdout id.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.pairing import Pairing
from evaldash.analysis.reference import ReferenceWindow
from evaldash.gating.baseline import Baseline, SignOff
from evaldash.gating.checks import CheckResult
from evaldash.gating.confirmation import Confirmation
from evaldash.gating.policy import MetricThresholds, Policy
from evaldash.gating.policy_schema import ChangeTolerance, ScoreBound
from evaldash.gating.verdict import Cause, MainlineLoss, Outcome, Verdict
from evaldash.model.arrays import StringArray, find_indices, take_strings, take_values
from evaldash.model.items import Items
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Scores
from evaldash.model.settings import SuiteSettings
from evaldash.model.snapshot import HoldoutSummary, Snapshot
lazy from evaldash.analysis.explanation.findings import Explanation, Finding

# The policy's tables for other suites, systems and lanes. Those that apply have already been merged.
_UNMERGED_POLICY_TABLES = ("suites", "systems", "lanes")


class SnapshotRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The part of a snapshot that is not per item. In `scales`, None stands for an infinite bound."""

    run: RunInfo
    metric_names: list[str]
    holdout: dict[str, HoldoutSummary]
    scales: dict[str, tuple[float | None, float | None]]


class BaselineRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The baseline's origin. `path` is None if a plain run served as the baseline."""

    path: str | None
    approval: SignOff | None


class PolicyRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The policy as the gate applied it. `path` is None for the default policy."""

    path: str | None
    lane: str
    keys: dict[str, Any]
    settings: SuiteSettings
    thresholds: list[MetricThresholds]


class FindingRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A finding with its redacted sentences."""

    kind: Literal["input", "label", "output", "error"]
    sentences: tuple[str, ...]
    item_ids: tuple[str, ...]
    p_value: float
    related: list[FindingRecord]


class ExplanationRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A red gate's explanation. It is redacted even if the policy sets `quote_outputs`."""

    metric_name: str
    alpha: float
    findings: list[FindingRecord]
    regressed_item_ids: list[str]
    notes: list[str]


class VerdictRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A verdict without its per-item scores. The field names are the keys in the store."""

    verdict: Outcome
    cause: Cause | None
    reason: str | None
    checks: list[CheckResult]
    policy: PolicyRecord
    baseline: BaselineRecord | None
    baseline_snapshot: SnapshotRecord
    candidate_snapshot: SnapshotRecord
    gated_metric_names: list[str]
    reference_run_ids: dict[str, tuple[str, ...]]  # by metric
    rerun_ids: list[str]
    rerun_runs: list[RunInfo]
    mainline_loss: MainlineLoss | None
    rebaseline_command: str | None
    warnings: list[str]
    notes: list[str]
    confirmation: Confirmation | None = None
    explanation: ExplanationRecord | None = None

    @property
    def candidate(self) -> RunInfo:
        return self.candidate_snapshot.run

    @property
    def baseline_run_id(self) -> str | None:
        return self.baseline_snapshot.run.run_id if self.baseline else None


def encode_verdict(verdict: Verdict) -> tuple[dict[str, Any], bytes]:
    """Return the JSON record and the encoded scores of `verdict`, without the ids that it hides."""
    comparison = verdict.evaluated_comparison
    pairing = comparison.pairing
    windows = {comparison.metric.name: comparison.reference, **comparison.gated_metrics}
    references = {name: window for name, window in windows.items() if window}
    record = VerdictRecord(
        verdict=verdict.verdict,
        cause=verdict.cause,
        reason=verdict.reason,
        checks=list(verdict.checks),
        policy=_build_policy_record(verdict),
        baseline=_build_baseline_record(verdict.baseline) if verdict.baseline else None,
        baseline_snapshot=_build_snapshot_record(pairing.baseline),
        candidate_snapshot=_build_snapshot_record(pairing.candidate),
        gated_metric_names=list(comparison.gated_metrics),
        reference_run_ids={name: window.run_ids for name, window in references.items()},
        rerun_ids=list(verdict.rerun_ids),
        rerun_runs=list(verdict.rerun_runs),
        mainline_loss=verdict.mainline_loss,
        rebaseline_command=verdict.rebaseline_command,
        warnings=list(verdict.warnings),
        notes=list(verdict.notes),
        confirmation=verdict.confirmation,
        explanation=_build_explanation_record(verdict.explanation) if verdict.explanation else None,
    )
    json_record = msgspec.json.decode(msgspec.json.encode(record, enc_hook=_convert_numpy_scalar))
    return json_record, _encode_scores(pairing, references)


def parse_verdict_record(json_record: Mapping[str, Any]) -> VerdictRecord:
    """Return the typed form of a record from `encode_verdict`."""
    return msgspec.convert(json_record, VerdictRecord)


def restore_verdict(record: VerdictRecord, encoded_scores: bytes) -> Verdict:
    """Return the verdict that `encode_verdict` was given. No check is evaluated again."""
    table = pa.ipc.open_stream(encoded_scores).read_all()
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    ids, hidden_ids = _restore_item_ids(columns["item_id"])
    baseline_snapshot = _restore_snapshot(record.baseline_snapshot, "baseline", ids, columns)
    candidate_snapshot = _restore_snapshot(record.candidate_snapshot, "candidate", ids, columns)
    references = {
        name: ReferenceWindow(
            run_ids, ids, np.stack([columns[f"reference/{name}/{row}"] for row in range(len(run_ids))])
        )
        for name, run_ids in record.reference_run_ids.items()
    }
    policy = Policy(
        keys=_restore_policy_values(record.policy.keys),
        settings=record.policy.settings,
        lane=record.policy.lane,
        path=Path(record.policy.path) if record.policy.path else None,
    )
    primary_metric = record.policy.thresholds[0].metric
    comparison = Comparison(
        Pairing(baseline_snapshot, candidate_snapshot).hide_items(hidden_ids),
        primary_metric,
        policy.test_config,
        reference=references.get(primary_metric.name),
        gated_metrics={name: references.get(name) for name in record.gated_metric_names},
    )
    baseline = None
    if record.baseline:
        baseline = Baseline(
            snapshot=baseline_snapshot,
            signoffs=[record.baseline.approval] if record.baseline.approval else [],
            references=references,
            by=policy.settings.by,
            path=Path(record.baseline.path) if record.baseline.path else None,
        )
    return Verdict(
        verdict=record.verdict,
        cause=record.cause,
        reason=record.reason,
        checks=record.checks,
        policy=policy,
        thresholds=record.policy.thresholds,
        baseline=baseline,
        evaluated_comparison=comparison,
        rerun_ids=record.rerun_ids,
        rerun_runs=record.rerun_runs,
        mainline_loss=record.mainline_loss,
        rebaseline_command=record.rebaseline_command,
        warnings=record.warnings,
        notes=record.notes,
        confirmation=record.confirmation,
        explanation=_restore_explanation(record.explanation, comparison) if record.explanation else None,
    )


def _build_explanation_record(explanation: Explanation) -> ExplanationRecord:
    return ExplanationRecord(
        metric_name=explanation.metric.name,
        alpha=explanation.alpha,
        findings=[_build_finding_record(finding) for finding in explanation.findings],
        regressed_item_ids=list(explanation.regressed_item_ids),
        notes=list(explanation.notes),
    )


def _build_finding_record(finding: Finding) -> FindingRecord:
    return FindingRecord(
        kind=finding.kind,
        sentences=finding.redacted_sentences,
        item_ids=finding.item_ids,
        p_value=finding.p_value,
        related=[_build_finding_record(related) for related in finding.related],
    )


def _restore_explanation(record: ExplanationRecord, comparison: Comparison) -> Explanation:
    return Explanation(
        baseline=comparison.baseline,
        candidate=comparison.candidate,
        metric=comparison.select_metric(record.metric_name).metric,
        alpha=record.alpha,
        findings=[_restore_finding(finding) for finding in record.findings],
        regressed_item_ids=record.regressed_item_ids,
        notes=record.notes,
    )


def _restore_finding(record: FindingRecord) -> Finding:
    return Finding(
        kind=record.kind,
        pattern=None,
        sentences=record.sentences,
        redacted_sentences=record.sentences,
        item_ids=record.item_ids,
        p_value=record.p_value,
        related=tuple(_restore_finding(related) for related in record.related),
    )


def _build_policy_record(verdict: Verdict) -> PolicyRecord:
    policy = verdict.policy
    return PolicyRecord(
        path=str(policy.path) if policy.path else None,
        lane=policy.lane,
        keys={key: value for key, value in policy.keys.items() if key not in _UNMERGED_POLICY_TABLES},
        settings=policy.settings,
        thresholds=list(verdict.thresholds),
    )


def _restore_policy_values(value: Any) -> Any:
    """Return a JSON value of `Policy.keys`, with its bounds and tolerances as objects again."""
    if not isinstance(value, dict):
        return value
    if value.keys() == {"value", "is_floor"}:
        return ScoreBound(**value)
    if value.keys() == {"value", "relative"}:
        return ChangeTolerance(**value)
    return {key: _restore_policy_values(nested_value) for key, nested_value in value.items()}


def _build_baseline_record(baseline: Baseline) -> BaselineRecord:
    # A grader review lists item ids, which may since have become holdout.
    approval = replace(baseline.approval, review=None) if baseline.approval else None
    return BaselineRecord(path=str(baseline.path) if baseline.path else None, approval=approval)


def _build_snapshot_record(snapshot: Snapshot) -> SnapshotRecord:
    return SnapshotRecord(
        run=snapshot.info,
        metric_names=list(snapshot.scores),
        holdout=dict(snapshot.holdout),
        scales=dict(snapshot.scales),  # JSON encodes infinity as null
    )


def _convert_numpy_scalar(value: np.generic) -> Any:
    return value.item()


def _encode_scores(pairing: Pairing, references: Mapping[str, ReferenceWindow]) -> bytes:
    """Return an Arrow stream with a row for each item of `pairing`. The id of a hidden item is null."""
    visible_indices = np.where(pairing.hidden, -1, np.arange(len(pairing.ids)))
    columns: dict[str, Any] = {"item_id": take_strings(pairing.ids, visible_indices)}
    if pairing.clusters is not None:
        columns["cluster"] = pairing.clusters  # codes, because a cluster's name can be an item's id
    for role, snapshot in ("baseline", pairing.baseline), ("candidate", pairing.candidate):
        items = snapshot.items
        indices = find_indices(pairing.ids, items.ids)
        columns[f"{role}/is_present"] = indices >= 0
        columns[f"{role}/bucket"] = take_strings(items.bucket, indices)
        columns[f"{role}/fingerprint"] = take_values(items.fingerprint, indices, 0)
        if items.weight is not None:
            columns[f"{role}/weight"] = take_values(items.weight, indices, np.nan)
        for name, scores in snapshot.scores.items():
            aligned_scores = scores.take(indices)
            columns[f"{role}/{name}/value"] = aligned_scores.value
            columns[f"{role}/{name}/status"] = aligned_scores.status
            columns[f"{role}/{name}/scored_count"] = aligned_scores.scored_count
            columns[f"{role}/{name}/repeat_count"] = aligned_scores.repeat_count
    for name, window in references.items():
        for row, values in enumerate(window.align_scores(pairing.ids)):
            columns[f"reference/{name}/{row}"] = values

    table = pa.table(columns)
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _restore_item_ids(stored_ids: StringArray) -> tuple[StringArray, StringArray]:
    """Return `stored_ids` with a placeholder for each null, and those placeholders.

    A placeholder sorts directly after the preceding id, so the items keep their order, and seeded tests
    their results.
    """
    ids = []
    placeholders = []
    preceding_id = ""
    for index, item_id in enumerate(stored_ids.to_pylist()):
        if item_id is None:
            placeholders.append(f"{preceding_id}\0{index:010}")
            ids.append(placeholders[-1])
        else:
            ids.append(item_id)
            preceding_id = item_id
    return pa.array(ids, pa.string()), pa.array(placeholders, pa.string())


def _restore_snapshot(
    record: SnapshotRecord, role: str, ids: StringArray, columns: Mapping[str, Any]
) -> Snapshot:
    """Return the snapshot of `role`, "baseline" or "candidate", from the decoded `columns`."""
    indices = np.flatnonzero(np.asarray(columns[f"{role}/is_present"]))

    def read_column(name: str) -> Any:
        return np.asarray(columns[f"{role}/{name}"])[indices]

    cluster = None
    if "cluster" in columns:
        codes = np.asarray(columns["cluster"])[indices]
        cluster = pa.array([f"{code:010}" for code in codes.tolist()], pa.string())
    items = Items.from_columns(
        ids.take(indices),
        bucket=columns[f"{role}/bucket"].take(indices),
        fingerprint=read_column("fingerprint"),
        weight=read_column("weight") if f"{role}/weight" in columns else None,
        cluster=cluster,
    )
    scores = {
        name: Scores(
            value=read_column(f"{name}/value"),
            status=read_column(f"{name}/status"),
            scored_count=read_column(f"{name}/scored_count"),
            repeat_count=read_column(f"{name}/repeat_count"),
        )
        for name in record.metric_names
    }
    scales = {
        name: (-np.inf if minimum is None else minimum, np.inf if maximum is None else maximum)
        for name, (minimum, maximum) in record.scales.items()
    }
    return Snapshot(record.run, items, scores, record.holdout, scales)
