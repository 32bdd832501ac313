"""Binding human labels to outputs, matching them to a run, and checking that they are a random sample."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pyarrow as pa

from evaldash.analysis.attempts import Attempt, read_attempts
from evaldash.analysis.history import encode_buckets
from evaldash.errors import InputError, NotFoundError
from evaldash.model.arrays import BoolArray, FloatArray, StringArray, find_indices, take_values
from evaldash.model.human_label import HumanLabel
from evaldash.model.metric import Metric
from evaldash.model.run import Run
from evaldash.stats.contingency import compute_hypergeometric_tails
from evaldash.stats.prediction_powered import MIN_LABEL_COUNT
from evaldash.stats.sampling import compute_shuffle_keys

# How often a truly random sample is rejected as unrepresentative.
SAMPLING_CHECK_ALPHA = 0.001


@dataclass(frozen=True)
class RunLabels:
    """The labels that apply to one run's outputs on one metric.

    Attributes:
        by_item: The latest label of each labelled item.
        random_ids: The items among them that are a random sample of this run.
        stale_count: The number of items labelled under this run's id whose output has changed since.
    """

    by_item: Mapping[str, HumanLabel] = field(default_factory=dict)
    random_ids: frozenset[str] = frozenset()
    stale_count: int = 0

    def align_scores(self, item_ids: StringArray, *, random_only: bool) -> FloatArray:
        """Return the label of each of `item_ids`, or NaN."""
        labelled_ids = list(self.random_ids if random_only else self.by_item)
        scores = np.array([self.by_item[item_id].score for item_id in labelled_ids], float)
        return take_values(scores, find_indices(item_ids, pa.array(labelled_ids, pa.string())), np.nan)


def hash_output(run: Run, attempts: Sequence[Attempt]) -> str:
    """Return a hash of one item's outputs. In a run that keeps no outputs, it is the run's own hash."""
    if "output" not in run.info.columns:
        return run.info.content_hash
    outputs = sorted(attempt.output or "" for attempt in attempts)
    return hashlib.sha256(json.dumps(outputs).encode()).hexdigest()[:32]


def find_labellable_items(run: Run, metric: str, holdout_ids: StringArray) -> BoolArray:
    """Return which items of `run` have a score on `metric` and are not holdout."""
    is_holdout = run.items.holdout | (find_indices(run.items.ids, holdout_ids) >= 0)
    return np.asarray(~np.isnan(run.scores[metric].value) & ~is_holdout)


def list_labellable_ids(run: Run, metric: str, holdout_ids: StringArray) -> list[str]:
    """Return the ids of the items that `find_labellable_items` selects."""
    return list(run.items.ids.filter(find_labellable_items(run, metric, holdout_ids)).to_pylist())


def shuffle_item_ids(item_ids: Sequence[str], seed: int) -> list[str]:
    """Return `item_ids` in a random order that is the same in every run, so that samples are paired."""
    keys = compute_shuffle_keys(item_ids, seed)
    return [item_ids[index] for index in np.argsort(keys, kind="stable")]


def create_labels(
    run: Run,
    metric: Metric,
    scores: Mapping[str, float | None],
    *,
    random_ids: Iterable[str],
    holdout_ids: StringArray,
    labelled_by: str | None,
    labelled_at: datetime,
) -> list[HumanLabel]:
    """Return a label for each of `scores`, by item id, bound to the item's output in `run`.

    Raises:
        NotFoundError: An item is absent, unscored or holdout.
        InputError: A score is outside the scale of `metric`.
    """
    labellable_ids = set(list_labellable_ids(run, metric.name, holdout_ids))
    lowest, highest = metric.bounds or (-math.inf, math.inf)
    for item_id, score in scores.items():
        if item_id not in labellable_ids:
            raise NotFoundError(f"Run {run.info.run_id!r} has no scored item {item_id!r} to label.")
        if score is not None and not (math.isfinite(score) and lowest <= score <= highest):
            raise InputError(
                f"The label of item {item_id!r} is {score:g}; expected {lowest:g} to {highest:g}, "
                f"the scale of {metric.name!r}."
            )
    attempts = read_attempts(run, metric.name, list(scores))
    sampled_ids = set(random_ids)
    return [
        HumanLabel(
            item_id=item_id,
            output_hash=hash_output(run, attempts[item_id]),
            metric=metric.name,
            score=None if score is None else float(score),
            is_random=item_id in sampled_ids,
            run_id=run.info.run_id,
            run_hash=run.info.content_hash,
            run_item_count=run.info.n_items,
            labelled_by=labelled_by,
            labelled_at=labelled_at,
        )
        for item_id, score in scores.items()
    ]


def select_current_labels(log: Iterable[HumanLabel]) -> list[HumanLabel]:
    """Return the labels of `log` that were not withdrawn. Those of the same output are oldest first."""
    labels_by_output: dict[tuple[str, str, str], list[HumanLabel]] = defaultdict(list)
    for label in sorted(log, key=lambda label: label.labelled_at):
        same_output = labels_by_output[label.item_id, label.metric, label.output_hash]
        same_output.append(label)
        if label.score is None:
            same_output.clear()
    return [label for labels in labels_by_output.values() for label in labels]


def match_labels(run: Run, metric: str, log: Iterable[HumanLabel], holdout_ids: StringArray) -> RunLabels:
    """Return the labels in `log` whose output `run` has.

    Another run's random sample is one of `run` only if all of it applies, as it does after regrading. The
    part whose outputs happen to be unchanged is not random.
    """
    current_labels = [label for label in select_current_labels(log) if label.metric == metric]
    if not current_labels or metric not in run.scores:
        return RunLabels()
    labellable_ids = set(list_labellable_ids(run, metric, holdout_ids))
    labels = [label for label in current_labels if label.item_id in labellable_ids]
    attempts = read_attempts(run, metric, [label.item_id for label in labels])
    output_hashes = {item_id: hash_output(run, repeats) for item_id, repeats in attempts.items()}

    def is_applicable(label: HumanLabel) -> bool:
        return label.output_hash == output_hashes[label.item_id]

    samples = defaultdict(list)
    for label in labels:
        if label.is_random and label.run_item_count >= run.info.n_items:
            samples[label.run_hash].append(label)
    random_ids: set[str] = set()
    for run_hash, sample in samples.items():
        can_transfer = run_hash == run.info.content_hash or len(sample) >= MIN_LABEL_COUNT
        if can_transfer and all(map(is_applicable, sample)):
            random_ids.update(label.item_id for label in sample)
    by_item = {label.item_id: label for label in labels if is_applicable(label)}
    stale_ids = {label.item_id for label in labels if label.run_id == run.info.run_id} - by_item.keys()
    return RunLabels(by_item, frozenset(random_ids), len(stale_ids))


def find_sampling_bias(
    is_labelled: BoolArray,
    scores: FloatArray,
    buckets: StringArray,
    other_groups: Mapping[str, BoolArray] | None = None,
) -> str | None:
    """Return the evidence that the labelled items are not a random sample, or None if there is none.

    Args:
        is_labelled: For each item, whether it is labelled.
        scores: The grader's score of each item.
        buckets: Each item's bucket.
        other_groups: Further sets of items that a sample should represent, by description.
    """
    if not is_labelled.any():
        return None
    groups = {"have a below-average score": scores < scores.mean(), **(other_groups or {})}
    codes, names = encode_buckets(buckets)
    bucket_groups = {f"are in bucket {name!r}": codes == code for code, name in enumerate(names)}
    # Each family gets half of the level, so that many buckets cannot hide a selection by score.
    for family in (groups, bucket_groups):
        for description, in_group in family.items():
            p_value = 2 * min(compute_hypergeometric_tails(in_group, is_labelled))
            if p_value * len(family) < SAMPLING_CHECK_ALPHA / 2:
                return (
                    f"{in_group[is_labelled].mean():.0%} of the labelled items {description}, "
                    f"against {in_group.mean():.0%} of all items"
                )
    return None
