"""Injecting faults into a passing run, to find out which checks detect them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evaldash.analysis.history import encode_buckets
from evaldash.gating.baseline import Baseline
from evaldash.gating.evaluation import evaluate_snapshot
from evaldash.gating.policy import Policy
from evaldash.gating.verdict import Outcome, Verdict
from evaldash.model import formatting
from evaldash.model.arrays import FloatArray
from evaldash.model.metric import TOLERANCE, Status
from evaldash.model.snapshot import Snapshot

# Drops are absolute for a rate, and relative to the score for other metrics.
OVERALL_DROP = 0.08
DECAY_STEP_DROP = 0.005
MAX_DECAY_STEPS = 100
OUTAGE_ERROR_FRACTION = 0.8


@dataclass(frozen=True, kw_only=True)
class FaultInjectionResult:
    """The gate's response to one injected fault."""

    name: str  # overall_drop, dead_bucket, slow_decay, changed_hash or outage
    description: str
    verdict: Outcome | None  # None if the fault does not apply to the suite
    failed: Sequence[str] = ()  # the keys of the failed checks
    caught: bool = False  # the gate would have blocked the run

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "damage": self.description,
            "verdict": self.verdict,
            "failed": list(self.failed),
            "caught": self.caught,
        }


def run_fault_injections(passing_run: Baseline, policy: Policy) -> list[FaultInjectionResult]:
    """Return the verdict of `policy` on each faulty copy of `passing_run`, with the original as baseline."""
    injector = _FaultInjector(passing_run, policy)
    if not len(injector.shuffled_indices):
        return []
    return [
        injector.inject_overall_drop(),
        injector.inject_dead_bucket(),
        injector.inject_slow_decay(),
        injector.inject_provenance_change(),
        injector.inject_outage(),
    ]


class _FaultInjector:
    def __init__(self, baseline: Baseline, policy: Policy) -> None:
        self.baseline = baseline
        self.policy = policy
        self.snapshot = baseline.snapshot
        self.metric = self.snapshot.info.metrics[self.snapshot.info.primary]
        self.scores = self.snapshot.scores[self.metric.name].value
        self.shuffled_indices = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(self.scores)))

    def inject_overall_drop(self) -> FaultInjectionResult:
        scores = self._degrade_scores(OVERALL_DROP)
        description = f"{self._describe_change(scores)} across the suite"
        return self._evaluate_fault("overall_drop", description, self._replace_scores(scores))

    def inject_dead_bucket(self) -> FaultInjectionResult:
        """Fail the smallest bucket that is not already failing, which is the hardest one to detect."""
        codes, names = encode_buckets(self.snapshot.items.bucket)
        worst_scores = self._degrade_scores(1.0)
        degradable_codes = np.unique(codes[np.abs(worst_scores - self.scores) > 0])
        if len(names) < 2 or not len(degradable_codes):
            return FaultInjectionResult(
                name="dead_bucket", description="no bucket can be failed separately", verdict=None
            )
        bucket_sizes = np.bincount(codes)
        code = degradable_codes[bucket_sizes[degradable_codes].argmin()]
        effect = "fails every item" if self.metric.is_rate else "gets 100% worse"
        description = (
            f"bucket {formatting.truncate_middle(names[code], 40)} "
            f"({formatting.format_count(int(bucket_sizes[code]), 'item')}) {effect}"
        )
        candidate = self._replace_scores(np.where(codes == code, worst_scores, self.scores))
        return self._evaluate_fault("dead_bucket", description, candidate)

    def inject_slow_decay(self) -> FaultInjectionResult:
        """Apply small losses, each of which becomes the next baseline, until a check fails."""
        baseline = Baseline(self.snapshot)
        rebaseline_count = 0
        for step in range(1, MAX_DECAY_STEPS + 1):
            scores = self._degrade_scores(step * DECAY_STEP_DROP)
            baseline_scores = baseline.snapshot.scores[self.metric.name].value
            if step > 1 and np.array_equal(scores, baseline_scores, equal_nan=True):
                continue
            candidate = self._replace_scores(scores)
            verdict = evaluate_snapshot(candidate, baseline, self.policy)
            baseline = Baseline(candidate)
            rebaseline_count += 1
            if verdict.needs_attention:
                break
        steps = formatting.format_count(rebaseline_count, "small re-baseline")
        return _summarize_verdict("slow_decay", f"{self._describe_change(scores)} over {steps}", verdict)

    def inject_provenance_change(self) -> FaultInjectionResult:
        provenance = self.snapshot.info.provenance
        field_name = next(iter(provenance), "corpus_hash")
        description = f"{field_name} changes"
        if not provenance:
            description += ", but the baseline declares no provenance"
        new_provenance = {**provenance, field_name: f"not {provenance.get(field_name)}"}
        candidate = replace(self.snapshot, info=replace(self.snapshot.info, provenance=new_provenance))
        return self._evaluate_fault("changed_hash", description, candidate)

    def inject_outage(self) -> FaultInjectionResult:
        error_count = round(OUTAGE_ERROR_FRACTION * len(self.shuffled_indices))
        is_errored = np.isin(np.arange(len(self.scores)), self.shuffled_indices[:error_count])
        scores_by_metric = {
            name: replace(
                scores,
                value=np.where(is_errored, np.nan, scores.value),
                status=np.where(is_errored, Status.ERROR.value, scores.status),
                scored_count=np.where(is_errored, 0, scores.scored_count),
            )
            for name, scores in self.snapshot.scores.items()
        }
        description = f"{OUTAGE_ERROR_FRACTION:.0%} of the items end in an error"
        return self._evaluate_fault("outage", description, replace(self.snapshot, scores=scores_by_metric))

    def _degrade_scores(self, drop: float) -> FloatArray:
        """Return scores that are worse by `drop`. For a rate, items fail in a seeded order to reach it."""
        if not self.metric.is_rate:
            return self.scores - self.metric.sign * drop * np.abs(self.scores)
        worst_score = 0.0 if self.metric.higher_is_better else 1.0
        cumulative_losses = np.abs(self.scores[self.shuffled_indices] - worst_score).cumsum()
        failure_count = np.searchsorted(cumulative_losses, drop * len(self.shuffled_indices) - TOLERANCE) + 1
        scores = self.scores.copy()
        scores[self.shuffled_indices[:failure_count]] = worst_score
        return scores

    def _replace_scores(self, values: FloatArray) -> Snapshot:
        scores = replace(self.snapshot.scores[self.metric.name], value=values)
        return replace(self.snapshot, scores={**self.snapshot.scores, self.metric.name: scores})

    def _describe_change(self, scores: FloatArray) -> str:
        delta = float(np.nanmean(scores - self.scores))
        return f"{self.metric.name} {formatting.describe_change(self.metric, delta)}"

    def _evaluate_fault(self, name: str, description: str, candidate: Snapshot) -> FaultInjectionResult:
        return _summarize_verdict(name, description, evaluate_snapshot(candidate, self.baseline, self.policy))


def _summarize_verdict(name: str, description: str, verdict: Verdict) -> FaultInjectionResult:
    return FaultInjectionResult(
        name=name,
        description=description,
        verdict=verdict.verdict,
        failed=[check.key for check in verdict.failed_checks],
        caught=verdict.needs_attention,
    )
