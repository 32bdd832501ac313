"""How far two graders, or a grader and human labels, agree on identical outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from evaldash.analysis.attempts import Attempt, read_attempts, select_representative_attempt
from evaldash.analysis.corrected_scores import CorrectedScore, correct_score, describe_unused_labels
from evaldash.analysis.history import encode_buckets
from evaldash.analysis.human_labels import RunLabels, hash_output
from evaldash.analysis.pairing import Pairing
from evaldash.analysis.tables import to_frame
from evaldash.errors import InputError
from evaldash.model.arrays import BoolArray, FloatArray, IntArray, StringArray
from evaldash.model.display import Displayable
from evaldash.model.metric import Metric
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo
from evaldash.model.snapshot import Snapshot
from evaldash.stats.agreement import compute_cohen_kappa
from evaldash.stats.contingency import compute_hypergeometric_tails, compute_kappa_interval, run_trend_test
from evaldash.stats.intervals import Interval, compute_wilson_interval, estimate_mean
from evaldash.stats.multiple_testing import adjust_p_values
from evaldash.stats.paired import TestResult, run_paired_test

ALPHA = 0.05
HUMAN_LABELS = "human labels"
LENGTH_QUANTILES = (0.25, 0.5, 0.75)
DISAGREEMENT_COLUMNS = (
    "item_id",
    "bucket",
    "direction",
    "reference_score",
    "score",
    "input",
    "expected",
    "output",
    "explanation",
)


class NothingToAuditError(InputError):
    """No output has both a grader's score and a reference to compare it with."""


@dataclass(frozen=True)
class ConfusionTable:
    """Counts of outputs. `stricter`: only the reference passes it. `more_lenient`: only the grader does."""

    both_pass: int
    stricter: int
    more_lenient: int
    both_fail: int

    @property
    def item_count(self) -> int:
        """The number of outputs."""
        return self.both_pass + self.both_fail + self.disagreement_count

    @property
    def disagreement_count(self) -> int:
        """The number of outputs that exactly one side passes."""
        return self.stricter + self.more_lenient

    @property
    def agreement(self) -> float:
        """The fraction of outputs on which both sides agree."""
        return (self.both_pass + self.both_fail) / self.item_count

    @property
    def agreement_ci(self) -> Interval:
        """Wilson's 95% interval for `agreement`."""
        return compute_wilson_interval(self.both_pass + self.both_fail, self.item_count)

    @property
    def pass_rate_delta(self) -> float:
        """The grader's pass rate minus the reference's."""
        return (self.more_lenient - self.stricter) / self.item_count

    def to_dict(self) -> dict[str, Any]:
        """Return the counts and the rates."""
        return {
            "item_count": self.item_count,
            "agreement": self.agreement,
            "agreement_ci": self.agreement_ci,
            "pass_rate_delta": self.pass_rate_delta,
            "confusion": asdict(self),
        }


@dataclass(frozen=True)
class BucketAgreement:
    """One bucket. `p_adjusted` is Holm's, for disagreeing more often than the other buckets."""

    bucket: str
    confusion: ConfusionTable
    p_adjusted: float

    @property
    def is_significant(self) -> bool:
        """Whether the sides disagree significantly more often here."""
        return self.p_adjusted <= ALPHA


@dataclass(frozen=True)
class LengthBin:
    """The outputs of `min_length` to `max_length` characters."""

    min_length: int
    max_length: int
    confusion: ConfusionTable


@dataclass(frozen=True)
class LengthBias:
    """Whether the grader's leniency, relative to the reference, depends on the output's length.

    Attributes:
        bins: Up to four quantile bins, shortest first.
        correlation: Of leniency with the rank of length. Positive if the grader favours long outputs.
        p_value: Two-sided.
    """

    bins: Sequence[LengthBin]
    correlation: float
    p_value: float

    @property
    def is_significant(self) -> bool:
        """Whether leniency depends significantly on length."""
        return self.p_value <= ALPHA

    def to_dict(self) -> dict[str, Any]:
        """Return the test and the bins."""
        bins = [
            {"min_length": part.min_length, "max_length": part.max_length, **part.confusion.to_dict()}
            for part in self.bins
        ]
        return {"correlation": self.correlation, "p_value": self.p_value, "bins": bins}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GraderAgreement:
    """One grader against a reference, on the outputs that both scored. Every array has a value per item.

    Attributes:
        grader: The name of the audited grader.
        reference: The name of the other grader, or `HUMAN_LABELS`.
        run: The run that `grader` scored.
        is_representative: False for labels that were not sampled at random. The figures then describe only
            those items, so there is no interval for the agreement or kappa, and no test of the score.
        attempts: The repeats of each item in `run`, with their texts.
    """

    grader: str
    reference: str
    run: RunInfo
    metric: Metric
    item_ids: Sequence[str]
    buckets: StringArray
    clusters: IntArray | None
    scores: FloatArray
    reference_scores: FloatArray
    attempts: Mapping[str, Sequence[Attempt]]
    is_representative: bool = True

    @cached_property
    def confusion(self) -> ConfusionTable:
        """The confusion table of all items."""
        return self._count_outcomes(np.ones(len(self.item_ids), bool))

    @property
    def agreement_ci(self) -> Interval | None:
        """The 95% interval of `confusion.agreement`."""
        if not self.is_representative:
            return None
        return estimate_mean(self._leniency == 0, bounds=(0, 1), clusters=self.clusters).ci

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa, or None if both sides gave every output the same result."""
        return compute_cohen_kappa(self._reference_passes, self._passes)

    @cached_property
    def kappa_ci(self) -> Interval | None:
        """The 95% interval of `kappa`."""
        if self.kappa is None or not self.is_representative:
            return None
        table = self.confusion
        counts = np.array([[table.both_pass, table.stricter], [table.more_lenient, table.both_fail]])
        # With clusters, the counts shrink to the effective sample size of the agreement.
        is_agreement = self._leniency == 0
        independent_se = estimate_mean(is_agreement).se
        clustered_se = estimate_mean(is_agreement, clusters=self.clusters).se
        design_effect = (clustered_se / independent_se) ** 2 if independent_se and clustered_se else 1
        return compute_kappa_interval(counts / design_effect)

    @cached_property
    def score_test(self) -> TestResult | None:
        """The paired test of the grader's scores minus the reference's."""
        if not self.is_representative:
            return None
        return run_paired_test(
            self.reference_scores, self.scores, bounds=self.metric.bounds, clusters=self.clusters
        )

    @property
    def score_p_value(self) -> float | None:
        """The two-sided p-value of `score_test`."""
        test = self.score_test
        if test is None or test.p_value is None or test.p_better is None:
            return None
        return min(2 * min(test.p_value, test.p_better), 1.0)

    @cached_property
    def bucket_agreements(self) -> list[BucketAgreement]:
        """The buckets: significant ones first, then by agreement. Empty if there are fewer than two."""
        codes, names = encode_buckets(self.buckets)
        if len(names) < 2:
            return []
        masks = [codes == code for code in range(len(names))]
        p_values = [compute_hypergeometric_tails(mask, self._leniency != 0)[1] for mask in masks]
        buckets = [
            BucketAgreement(name, self._count_outcomes(mask), float(p_adjusted))
            for name, mask, p_adjusted in zip(names, masks, adjust_p_values(p_values), strict=True)
        ]
        return sorted(buckets, key=lambda bucket: (not bucket.is_significant, bucket.confusion.agreement))

    @cached_property
    def length_bias(self) -> LengthBias | None:
        """None if the outputs have one length, or if the sides never differ."""
        lengths = np.array(
            [sum(len(repeat.output or "") for repeat in repeats) // len(repeats) for repeats in self._repeats]
        )
        trend = run_trend_test(lengths, self._leniency)
        if trend is None:
            return None
        codes = np.searchsorted(np.quantile(lengths, LENGTH_QUANTILES), lengths)
        bins = [
            LengthBin(int(lengths[mask].min()), int(lengths[mask].max()), self._count_outcomes(mask))
            for mask in (codes == code for code in np.unique(codes))
        ]
        return LengthBias(bins, *trend)

    @cached_property
    def disagreements(self) -> list[dict[str, Any]]:
        """A row of `DISAGREEMENT_COLUMNS` for each output that one side passes, largest difference first."""
        indices = np.flatnonzero(self._leniency)
        gaps = np.abs(self.scores - self.reference_scores)[indices]
        return [self._build_disagreement(index) for index in indices[np.argsort(-gaps, kind="stable")]]

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and the disagreements as `--format json` prints them."""
        return {
            "run_id": self.run.run_id,
            "grader": self.grader,
            "reference": self.reference,
            "representative": self.is_representative,
            **self.confusion.to_dict(),
            "agreement_ci": self.agreement_ci,
            "kappa": self.kappa,
            "kappa_ci": self.kappa_ci,
            "delta": float((self.scores - self.reference_scores).mean()),
            "delta_ci": self.score_test.ci if self.score_test else None,
            "p_value": self.score_p_value,
            "buckets": [
                {"bucket": bucket.bucket, "p_adjusted": bucket.p_adjusted, **bucket.confusion.to_dict()}
                for bucket in self.bucket_agreements
            ],
            "length_bias": self.length_bias.to_dict() if self.length_bias else None,
            "disagreements": self.disagreements,
        }

    @cached_property
    def _repeats(self) -> list[Sequence[Attempt]]:
        return [self.attempts[item_id] for item_id in self.item_ids]

    @cached_property
    def _passes(self) -> BoolArray:
        return self.metric.classify_scores(self.scores)[0]

    @cached_property
    def _reference_passes(self) -> BoolArray:
        return self.metric.classify_scores(self.reference_scores)[0]

    @cached_property
    def _leniency(self) -> IntArray:
        """1 where only the grader passes the output, -1 where only the reference does, and otherwise 0."""
        return np.asarray(self._passes.astype(int) - self._reference_passes)

    def _count_outcomes(self, mask: BoolArray) -> ConfusionTable:
        cells = 2 * ~self._reference_passes[mask] + ~self._passes[mask]
        return ConfusionTable(*np.bincount(cells, minlength=4).tolist())

    def _build_disagreement(self, index: int) -> dict[str, Any]:
        is_stricter = bool(self._leniency[index] < 0)
        attempt = select_representative_attempt(self.metric, self._repeats[index], worst=is_stricter)
        values = {
            "item_id": self.item_ids[index],
            "bucket": self.buckets[index].as_py(),
            "direction": "stricter" if is_stricter else "more_lenient",
            "reference_score": float(self.reference_scores[index]),
            "score": float(self.scores[index]),
        }
        return {
            name: values[name] if name in values else getattr(attempt, name) for name in DISAGREEMENT_COLUMNS
        }


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GraderAudit(Displayable):
    """The result of `audit_grader`.

    Attributes:
        comparisons: The second run's grader against the first's, if there are two runs, and then each
            run's grader against the labels that apply to it.
        corrected_scores: The corrected score of each run that has labels.
        saved_label_count: The number of labels that this call added to the store.
        warnings: Sentences on what was left out.
    """

    comparisons: Sequence[GraderAgreement]
    corrected_scores: Sequence[CorrectedScore] = ()
    saved_label_count: int = 0
    warnings: Sequence[str] = field(default_factory=list)

    @property
    def primary(self) -> GraderAgreement:
        """The first of `comparisons`, which the other properties describe."""
        return self.comparisons[0]

    @property
    def agreement(self) -> float:
        """The fraction of outputs with the same pass or fail result."""
        return self.primary.confusion.agreement

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa."""
        return self.primary.kappa

    @property
    def disagreements(self) -> list[dict[str, Any]]:
        """The outputs that exactly one side passes."""
        return self.primary.disagreements

    @property
    def disagreement_table(self) -> pd.DataFrame:
        """`disagreements` as a data frame."""
        return to_frame(self.disagreements, DISAGREEMENT_COLUMNS)

    def to_dict(self) -> dict[str, Any]:
        """Return the audit as `--format json` prints it."""
        return {
            "suite": self.primary.run.suite,
            "metric": self.primary.metric.name,
            **self.primary.to_dict(),
            "other_comparisons": [comparison.to_dict() for comparison in self.comparisons[1:]],
            "corrected_scores": [score.to_dict() for score in self.corrected_scores],
            "saved_label_count": self.saved_label_count,
            "warnings": list(self.warnings),
        }


def audit_runs(
    runs: Sequence[Run],
    labels: Sequence[RunLabels],
    metric: Metric,
    *,
    by: str,
    cluster: str | None,
    holdout_ids: StringArray,
) -> GraderAudit:
    """Return the audit of one run against its labels, or of two runs against each other and their labels.

    Args:
        runs: One or two runs. The first of two is the reference.
        labels: The labels of each of `runs`.
        metric: The metric, which must have a pass threshold.
        by: The item column that defines the buckets.
        cluster: The item column that defines clusters of correlated items.
        holdout_ids: Items to leave out, besides those that the runs mark.
    """
    if metric.pass_threshold is None:
        raise InputError(
            f"Metric {metric.name!r} has no pass threshold, so there is no pass or fail to agree on. "
            "Set its `threshold` in the policy."
        )
    hidden_ids = pa.concat_arrays([holdout_ids, *(run.holdout_ids for run in runs)])
    snapshots = [run.to_snapshot(by, cluster, holdout_ids=hidden_ids) for run in runs]
    graders = [run.info.provenance.get("grader") or f"the grader of {run.info.run_id}" for run in runs]
    if len(set(graders)) < len(graders):
        graders = [f"{grader} ({run.info.run_id})" for grader, run in zip(graders, runs, strict=True)]

    comparisons = []
    corrected_scores = []
    warnings: list[str] = []
    if len(runs) == 2:
        comparisons.append(_compare_graders(runs, Pairing(*snapshots), graders, metric, warnings))
    for run, snapshot, run_labels, grader in zip(runs, snapshots, labels, graders, strict=True):
        if result := _compare_with_labels(run, snapshot, run_labels, grader, metric):
            comparisons.append(result[0])
            corrected_scores.append(result[1])
            warnings += describe_unused_labels(result[1], run_labels)
    if not comparisons:
        stale_note = " The outputs that were labelled have changed." if labels[0].stale_count else ""
        raise NothingToAuditError(
            f"No label applies to run {runs[0].info.run_id!r}.{stale_note} "
            "Pass --labels FILE, or a second run in which another grader scored the same outputs."
        )
    return GraderAudit(comparisons=comparisons, corrected_scores=corrected_scores, warnings=warnings)


def _compare_graders(
    runs: Sequence[Run], pairing: Pairing, graders: Sequence[str], metric: Metric, warnings: list[str]
) -> GraderAgreement:
    """Return the second run's grader against the first's, and append to `warnings` what is left out."""
    reference_run, run = runs
    scores = pairing.pair_scores(metric.name)
    mask = scores.is_paired.copy()
    item_ids = pairing.get_item_ids(mask)
    attempts = read_attempts(run, metric.name, item_ids)
    reference_attempts = read_attempts(reference_run, metric.name, item_ids)
    if unpaired_count := len(pairing.ids) - len(item_ids):
        warnings.append(f"Items left out as unscored, absent or edited in a run: {unpaired_count:,}.")

    if "output" in run.info.columns and "output" in reference_run.info.columns:
        mask[scores.is_paired] = [
            hash_output(run, attempts[item_id]) == hash_output(reference_run, reference_attempts[item_id])
            for item_id in item_ids
        ]
        if changed_count := len(item_ids) - int(mask.sum()):
            warnings.append(f"Items left out because the runs have different outputs: {changed_count:,}.")
    else:
        warnings.append(
            "A run has no `output` column, so the outputs cannot be checked. "
            "These figures describe the graders only if both scored the same outputs."
        )
        if "output" in reference_run.info.columns:
            attempts = reference_attempts
    if not mask.any():
        raise NothingToAuditError(
            f"Runs {reference_run.info.run_id!r} and {run.info.run_id!r} scored no identical output. "
            "To compare graders, score one run's outputs with both."
        )
    return _build_agreement(
        pairing,
        mask,
        scores=scores.candidate.value,
        reference_scores=scores.baseline.value,
        grader=graders[1],
        reference=graders[0],
        metric=metric,
        attempts=attempts,
    )


def _compare_with_labels(
    run: Run, snapshot: Snapshot, labels: RunLabels, grader: str, metric: Metric
) -> tuple[GraderAgreement, CorrectedScore] | None:
    """Return the grader against the random labels if there are enough, or else against all. None if none."""
    pairing = Pairing(snapshot, snapshot)
    scores = snapshot.scores[metric.name].value
    is_scored = ~np.isnan(scores)
    all_labels = labels.align_scores(pairing.ids, random_only=False)
    mask = is_scored & ~np.isnan(all_labels)
    if not mask.any():
        return None
    corrected = correct_score(
        pairing, is_scored, scores, labels, run_id=run.info.run_id, metric=metric, confidence=1 - ALPHA
    )
    if corrected.estimate is not None:
        mask &= ~np.isnan(labels.align_scores(pairing.ids, random_only=True))
    agreement = _build_agreement(
        pairing,
        mask,
        scores=scores,
        reference_scores=all_labels,
        grader=grader,
        reference=HUMAN_LABELS,
        metric=metric,
        attempts=read_attempts(run, metric.name, pairing.get_item_ids(mask)),
        is_representative=corrected.estimate is not None or not corrected.unused_label_count,
    )
    return agreement, corrected


def _build_agreement(
    pairing: Pairing, mask: BoolArray, *, scores: FloatArray, reference_scores: FloatArray, **fields: Any
) -> GraderAgreement:
    return GraderAgreement(
        run=pairing.candidate.info,
        item_ids=pairing.get_item_ids(mask),
        buckets=pairing.bucket.filter(mask),
        clusters=None if pairing.clusters is None else pairing.clusters[mask],
        scores=scores[mask],
        reference_scores=reference_scores[mask],
        **fields,
    )
