"""The comparison of a candidate with a baseline: overall, by bucket, by metric and by item."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd

from evaldash.analysis.accounting import ItemAccounting
from evaldash.analysis.difference import (
    Difference,
    ScorePairs,
    TestConfig,
    apply_multiple_testing_correction,
    compute_paired_difference,
    compute_unpaired_difference,
)
from evaldash.analysis.flips import FlipCause, ItemChanges, classify_flip_cause, classify_item_changes
from evaldash.analysis.history import encode_buckets
from evaldash.analysis.holdout import compute_holdout_difference
from evaldash.analysis.item_texts import ItemTexts, join_item_texts
from evaldash.analysis.pairing import PairedScores, Pairing
from evaldash.analysis.reference import ReferenceWindow
from evaldash.analysis.tables import to_frame, to_rows
from evaldash.model.arrays import FloatArray, IntArray, StringArray, group_indices_by_code
from evaldash.model.display import Displayable
from evaldash.model.items import NO_BUCKET
from evaldash.model.metric import Metric, merge_metrics
from evaldash.model.provenance import find_provenance_changes, get_metric_graders
from evaldash.model.run_info import LabelChanges, RunInfo, find_label_changes, format_timestamp
from evaldash.model.snapshot import Snapshot
lazy from evaldash.analysis.corrected_scores import CorrectedChange


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable):
    """The result of `evaldash.compare`. Its properties are computed on first access.

    If the runs are not comparable, it has no delta, flips or p-values.

    Attributes:
        pairing: The two runs, joined by item id.
        metric: The metric that is compared.
        test_config: The settings of the significance tests.
        reference: The runs up to and including the baseline, which the history test uses.
        recent: The mainline runs up to the candidate, which are shown beside each flip.
        warnings: Caveats about the two runs and their files.
        gated_metrics: The other metrics that a gate tests, with their reference windows.
        difference_cache: Paired differences by their inputs. Copies made with `replace` share it, so that a
            scenario with imputed scores tests only the buckets that it changes.
        corrected: The scores and the change as corrected by human labels, if there are any.
        item_texts: Further columns of `item_table`, indexed by item id.
    """

    pairing: Pairing
    metric: Metric
    test_config: TestConfig = field(default_factory=TestConfig)
    reference: ReferenceWindow | None = None
    recent: ReferenceWindow | None = None
    warnings: Sequence[str] = ()
    gated_metrics: Mapping[str, ReferenceWindow | None] = field(default_factory=dict)
    difference_cache: dict[tuple[bytes, str], Difference] = field(default_factory=dict, repr=False)
    corrected: CorrectedChange | None = None
    item_texts: ItemTexts | None = None

    @property
    def baseline(self) -> RunInfo:
        return self.pairing.baseline.info

    @property
    def candidate(self) -> RunInfo:
        return self.pairing.candidate.info

    @cached_property
    def incomparability_reason(self) -> str | None:
        """A clause that explains why the runs are not comparable, or None if they are."""
        if reason := self.pairing.find_incomparability_reason(self.metric.name):
            return reason
        for role, scores in ("baseline", self.scores.baseline), ("candidate", self.scores.candidate):
            if np.isnan(scores.value).all():
                return f"the {role} scored no item"
        if not (self.scores.is_paired.any() or self.test_config.unpaired):
            return "no item was scored in both runs"
        return None

    @property
    def comparable(self) -> bool:
        return self.incomparability_reason is None

    @cached_property
    def scores(self) -> PairedScores:
        return self.pairing.pair_scores(self.metric.name)

    @cached_property
    def accounting(self) -> ItemAccounting:
        """The classification of the items that are not paired."""
        return ItemAccounting(
            pairing=self.pairing,
            metric=self.metric,
            scores=self.scores,
            history=self._reference_scores,
            is_unpaired_design=self.test_config.unpaired,
        )

    @cached_property
    def changes(self) -> ItemChanges:
        """How each item changed."""
        return classify_item_changes(self.pairing, self.scores, self.metric, self.recent or self.reference)

    @cached_property
    def overall(self) -> Difference:
        """The difference over all items outside the holdout."""
        if not self.comparable:
            baseline, candidate = self._score_pairs.estimate_means(self.metric)
            return Difference(self.metric, baseline=baseline, candidate=candidate)
        difference = self._compute_difference(np.arange(len(self.pairing.ids)))
        return apply_multiple_testing_correction([difference], self.test_config)[0]

    @cached_property
    def test_family(self) -> list[Difference]:
        """The tests that share half of alpha: the buckets, the holdout and the gated metrics."""
        if not self.comparable:
            return []
        members = self._compute_bucket_differences()
        if holdout := compute_holdout_difference(self.pairing, self.metric, is_comparable=True):
            members.append(holdout)
        members += [
            other.overall for name, other in self._other_metrics.items() if name in self.gated_metrics
        ]
        return apply_multiple_testing_correction(members, self.test_config)

    @cached_property
    def buckets(self) -> list[Difference]:
        """The difference in each bucket: significant drops first, then by descending loss."""
        buckets = [member for member in self.test_family if member.bucket is not None]
        if self.comparable and not buckets:  # a single bucket is the whole suite, and has no separate test
            _, names = encode_buckets(self.pairing.bucket)
            return [replace(self.overall, bucket=name) for name in names]
        return sorted(
            buckets, key=lambda bucket: (bucket.change != "worse", bucket.delta is None, -bucket.loss)
        )

    @cached_property
    def metrics(self) -> list[Difference]:
        """The difference on this metric, then on the others. Ungated metrics are a separate test family."""
        if not self.comparable:
            return []
        gated = []
        if self.gated_metrics:
            gated = [member for member in self.test_family if member.metric.name != self.metric.name]
        ungated = [
            other.overall for name, other in self._other_metrics.items() if name not in self.gated_metrics
        ]
        return [self.overall, *gated, *apply_multiple_testing_correction(ungated, self.test_config)]

    @cached_property
    def holdout(self) -> Difference | None:
        """The difference between the holdout aggregates, or None if there is no holdout."""
        if not self.comparable:
            return compute_holdout_difference(self.pairing, self.metric, is_comparable=False)
        return next((member for member in self.test_family if member.is_holdout), None)

    @property
    def label_changes(self) -> LabelChanges:
        """The labels and provenance fields that differ between the runs."""
        before, after = self.baseline, self.candidate
        changes = find_label_changes(
            {**before.provenance, **before.labels}, {**after.provenance, **after.labels}
        )
        if get_metric_graders(before) and get_metric_graders(after):
            changes.pop("grader", None)
            for name in (*after.metrics, self.metric.name):  # The compared metric's change takes precedence.
                changes |= find_provenance_changes(before, after, name)
        return changes

    @property
    def rerun_item_ids(self) -> list[str]:
        """The items that the baseline scored and the candidate did not."""
        indices = self.changes.select_indices("error", "skipped", "unscored", "missing")
        return self.pairing.get_item_ids(np.sort(indices))

    def select_metric(self, name: str) -> Comparison:
        """Return the comparison of the same two runs on the metric `name`."""
        if name == self.metric.name:
            return self
        if name not in self._comparisons_by_metric:
            self._comparisons_by_metric[name] = Comparison(
                pairing=self.pairing,
                metric=resolve_shared_metric(self.baseline, self.candidate, name),
                test_config=self.test_config,
                reference=self.gated_metrics.get(name),
                difference_cache=self.difference_cache,
            )
        return self._comparisons_by_metric[name]

    def attach_history(self, recent: ReferenceWindow | None, warnings: Sequence[str]) -> Comparison:
        """Return a copy with `warnings`, and the `recent` mainline runs to show beside each flip."""
        return self._copy_with_tests(recent=recent, warnings=warnings)

    def hide_items(self, ids: StringArray) -> Comparison:
        """Return a copy with the same statistics that lists none of `ids`."""
        return self._copy_with_tests(pairing=self.pairing.hide_items(ids))

    def list_flipped_items(self, *kinds: str, max_rows: int | None = None) -> list[dict[str, Any]]:
        """Return one row per item of these `kinds`, the least probable change first.

        Args:
            *kinds: Values of `CHANGE_KINDS`. By default, all of them.
            max_rows: The maximum number of rows. By default, there is no limit.
        """
        if not self.comparable:
            return []
        return to_rows(self.changes.to_columns(self.changes.select_indices(*kinds)[:max_rows]))

    def get_flip_cause(self, row: Mapping[str, Any]) -> FlipCause:
        """Return whether the candidate explains the flip in `row`, which is from `list_flipped_items`."""
        direction = "worse" if row["change"] == "broken" else "better"
        bucket_change = self._changes_by_bucket.get(row["bucket"] or NO_BUCKET)
        return classify_flip_cause(
            row, is_group_significant=direction in (self.overall.change, bucket_change)
        )

    @property
    def item_table(self) -> pd.DataFrame:
        """One row per item. It is empty if the runs are not comparable."""
        indices = self.changes.select_indices()
        table = to_frame(self.changes.to_columns(indices if self.comparable else indices[:0]))
        return join_item_texts(table, self.item_texts)

    @property
    def bucket_table(self) -> pd.DataFrame:
        """One row per bucket, worst first."""
        rows = [{"bucket": bucket.bucket, **flatten_difference(bucket)} for bucket in self.buckets]
        return to_frame(rows, ["bucket", *flatten_difference(self.overall)])

    @property
    def metric_table(self) -> pd.DataFrame:
        """One row per metric that both runs have."""
        rows = [
            {"metric": difference.metric.name, **flatten_difference(difference)}
            for difference in self.metrics
        ]
        return to_frame(rows, ["metric", *flatten_difference(self.overall)])

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON output of `evaldash compare`."""
        pairing = self.pairing
        flipped = self.list_flipped_items("broken", "fixed")
        unpaired = []
        if not self.test_config.unpaired:
            unpaired = self.list_flipped_items("edited", "added", "newly_scored")
        return {
            "suite": self.candidate.suite,
            "metric": self.metric.name,
            "higher_is_better": self.metric.higher_is_better,
            "baseline_run": serialize_run_header(self.baseline),
            "candidate_run": serialize_run_header(self.candidate),
            "comparable": self.comparable,
            "refusal": self.incomparability_reason,
            "paired": not self.test_config.unpaired,
            "alpha": self.test_config.alpha,
            **self.overall.to_dict(),
            "broken_items": [row["item_id"] for row in flipped if row["change"] == "broken"],
            "fixed_items": [row["item_id"] for row in flipped if row["change"] == "fixed"],
            "flipped": flipped,
            "buckets": [
                {"bucket": bucket.bucket, "p_adjusted": bucket.p_adjusted, **bucket.to_dict()}
                for bucket in self.buckets
            ],
            "metrics": [
                {
                    "metric": difference.metric.name,
                    "higher_is_better": difference.metric.higher_is_better,
                    **difference.to_dict(),
                }
                for difference in self.metrics
            ],
            "holdout": self.holdout and self.holdout.to_dict(),
            "added_items": pairing.get_item_ids(pairing.added),
            "missing_items": pairing.get_item_ids(pairing.missing),
            "edited_items": pairing.get_item_ids(pairing.edited),
            "rerun_items": self.rerun_item_ids,
            "accounting": self.accounting.to_dict(),
            "unpaired_items": unpaired,
            "label_changes": {name: list(pair) for name, pair in self.label_changes.items()},
            "corrected": self.corrected.to_dict() if self.corrected else None,
            "warnings": list(self.warnings),
        }

    def _copy_with_tests(self, **fields: Any) -> Comparison:
        """Return a copy with other values of `fields`, which no test reads, so cached tests are kept."""
        copied = replace(self, **fields)
        cached = {name: value for name, value in vars(self).items() if name not in vars(copied)}
        cached.pop("changes", None)
        if "pairing" in fields:
            cached["_comparisons_by_metric"] = {
                name: other._copy_with_tests(**fields) for name, other in self._comparisons_by_metric.items()
            }
        vars(copied).update(cached)
        return copied

    @cached_property
    def _reference_scores(self) -> FloatArray | None:
        return self.reference.align_scores(self.pairing.ids) if self.reference else None

    @cached_property
    def _comparisons_by_metric(self) -> dict[str, Comparison]:
        """The cache of `select_metric`."""
        return {}

    @property
    def _other_metrics(self) -> dict[str, Comparison]:
        """The comparisons on the candidate's other metrics, where the runs are comparable."""
        others = {
            name: self.select_metric(name) for name in self.candidate.metrics if name != self.metric.name
        }
        return {name: other for name, other in others.items() if other.comparable}

    @cached_property
    def _changes_by_bucket(self) -> dict[str | None, str]:
        return {bucket.bucket: bucket.change for bucket in self.buckets}

    @cached_property
    def _score_pairs(self) -> ScorePairs:
        reference = self._reference_scores
        return ScorePairs(
            baseline=self.scores.baseline.value,
            candidate=self.scores.candidate.value,
            reference=None if reference is None else self.metric.sign * reference,
            clusters=self.pairing.clusters,
            weights=self.pairing.weights,
        )

    def _compute_bucket_differences(self) -> list[Difference]:
        """Return the uncorrected difference in each bucket, if there are at least two."""
        codes, names = encode_buckets(self.pairing.bucket)
        if len(names) < 2:
            return []
        return [
            replace(self._compute_difference(indices), bucket=name)
            for name, indices in zip(names, group_indices_by_code(codes, len(names)), strict=True)
        ]

    def _compute_difference(self, indices: IntArray) -> Difference:
        if self.test_config.unpaired:
            return compute_unpaired_difference(self._score_pairs.select_items(indices), self.metric)
        pairs = self._score_pairs.select_items(indices[self.scores.is_paired[indices]])
        key = (pairs.compute_digest(), repr((self.metric, self.test_config)))
        if key not in self.difference_cache:
            self.difference_cache[key] = compute_paired_difference(pairs, self.metric, self.test_config)
        return self.difference_cache[key]


def compare_snapshots(baseline: Snapshot, candidate: Snapshot, metric: str | None = None) -> Comparison:
    """Return the comparison of two snapshots on `metric` (default: the primary), with no history."""
    return Comparison(
        Pairing(baseline, candidate), resolve_shared_metric(baseline.info, candidate.info, metric)
    )


def resolve_shared_metric(baseline: RunInfo, candidate: RunInfo, name: str | None = None) -> Metric:
    """Return the two runs' merged definition of the metric `name`.

    By default it is the baseline's primary metric, or the candidate's if the candidate lacks that one.

    Raises:
        NotFoundError: If neither run has the metric.
    """
    name = name or (baseline.primary if baseline.primary in candidate.metrics else candidate.primary)
    definitions = [run.metrics[name] for run in (baseline, candidate) if name in run.metrics]
    return merge_metrics(definitions or [candidate.get_metric(name)])


def serialize_run_header(run: RunInfo) -> dict[str, Any]:
    """Return the fields that identify `run` in JSON output."""
    return {
        "run_id": run.run_id,
        "timestamp": format_timestamp(run.timestamp),
        "n_items": run.n_items,
        "finished": run.finished,
    }


def flatten_difference(difference: Difference) -> Mapping[str, Any]:
    """Return `difference` as one row of a data frame."""
    low, high = difference.ci or (None, None)
    return {
        "n_paired": difference.n_paired,
        "baseline": difference.baseline and difference.baseline.mean,
        "candidate": difference.candidate and difference.candidate.mean,
        "delta": difference.delta,
        "ci_low": low,
        "ci_high": high,
        "broken": difference.flips and difference.flips.broken,
        "fixed": difference.flips and difference.flips.fixed,
        "p_value": difference.p_value,
        "p_history": difference.history and difference.history.p_value,
        "p_adjusted": difference.p_adjusted,
        "change": difference.change,
        "detectable_drop": difference.detectable_drop,
    }
