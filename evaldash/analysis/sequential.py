"""The sequential probability ratio test (SPRT), on results as they arrive or on a partial run."""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from evaldash.analysis.history import encode_buckets
from evaldash.analysis.pairing import Pairing
from evaldash.analysis.sampling import compute_strata_and_keys
from evaldash.analysis.score_history import ScoreHistory
from evaldash.analysis.tables import to_frame
from evaldash.errors import InputError
from evaldash.model.arrays import find_indices
from evaldash.model.display import Displayable
from evaldash.model.metric import Metric, Status
from evaldash.model.snapshot import Snapshot
from evaldash.stats.sampling import compute_stratified_order, select_representative_prefix
from evaldash.stats.sequential import Decision, SequentialTest, estimate_expected_scores

# A partial run follows the seeded order if this fraction of its items are the first ones in that order.
# It is below 1 because parallel workers finish out of order.
MIN_IN_ORDER_FRACTION = 0.8
# Once this fraction of the items has run, a bucket with no results counts as errors instead of being awaited.
NEARLY_COMPLETE_FRACTION = 0.9


@dataclass(frozen=True, kw_only=True)
class SprtConfig:
    """The hypotheses and error rates of the test. Field names are JSON keys."""

    delta: float  # the drop to detect
    alpha: float = 0.05  # the false-positive rate
    beta: float = 0.2  # the false-negative rate at `delta`
    rate: float | None = None  # a fixed pass rate to test against, in place of a baseline
    seed: int = 0  # of the item order


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SprtResult(Displayable):
    """The state of the test. Field names, except `metric` and `config`, are JSON keys.

    Attributes:
        against: What each item's expected score comes from.
        finished: No further result can change the decision, even if that is `continue`.
        path: The log-likelihood ratio after each of `item_ids`.
        upper: The ratio at or above which the decision is `regression`.
        lower: The ratio at or below which the decision is `no_regression`.
        cap: The maximum number of results that the test uses.
        n_items: The number of items that have an expected score.
        observed_delta: The mean of observed minus expected scores. Stopping at a bound biases it.
        errors: The items so far that errored or have no score.
        held_by_errors: `no_regression` is withheld, because it would not hold if `errors` had failed.
        n_results: The number of scored results that are available.
        waiting_for: The bucket whose results the test needs next, if they arrive bucket by bucket.
        in_order: False if a partial run did not follow the seeded order.
        refusal: The reason why the runs are not comparable.
    """

    metric: Metric
    config: SprtConfig
    against: Literal["history", "baseline", "rate"]
    reference_runs: int
    decision: Decision
    finished: bool
    path: list[float]
    item_ids: list[str]
    upper: float
    lower: float
    cap: int
    n_items: int
    observed_delta: float | None
    errors: list[str]
    held_by_errors: bool
    n_results: int
    waiting_for: str | None = None
    in_order: bool = True
    refusal: str | None = None

    @property
    def n_used(self) -> int:
        """The number of results that the test has used."""
        return len(self.path)

    @property
    def llr(self) -> float:
        """The current log-likelihood ratio."""
        return self.path[-1] if self.path else 0.0

    @property
    def path_table(self) -> pd.DataFrame:
        return to_frame({"n": np.arange(1, self.n_used + 1), "item_id": self.item_ids, "llr": self.path})

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON output of `evaldash sprt`."""
        field_names = [field.name for field in fields(self) if field.name not in ("metric", "config")]
        return {
            "decision": self.decision,
            "n_used": self.n_used,
            "metric": self.metric.name,
            **asdict(self.config),
            "llr": self.llr,
            **{name: getattr(self, name) for name in field_names},
        }


class SprtMonitor:
    """An incremental test: run the items of `order`, pass each score to `update`, and stop once `finished`.

    Args:
        history: Provides the items and their expected scores.
        config: The hypotheses and error rates.
        open_ended: Whether the suite may have more items than `history` lists.
    """

    def __init__(self, history: ScoreHistory, config: SprtConfig, *, open_ended: bool = False) -> None:
        _validate_config(history.metric, config)
        self._metric = history.metric
        self._config = config
        self._is_open_ended = open_ended
        items = history.snapshot.items

        design: dict[str, Any] = {"alpha": config.alpha, "beta": config.beta}
        if config.rate is None:
            # Oriented scores of a lower-is-better rate are on -1..0, and the test needs 0..1.
            offset = 0 if self._metric.higher_is_better else 1
            estimate = estimate_expected_scores(history.values + offset)
            expected_scores = estimate.scores
            self._reference_run_count = estimate.runs
            design |= {"variance": estimate.variance, "run_variance": estimate.run_variance}
        else:
            design["rate"] = self._orient_score(config.rate)
            expected_scores = np.full(len(items), design["rate"])
            self._reference_run_count = 0
        self._test = SequentialTest(config.delta, **design)
        self._worst_case_test = SequentialTest(config.delta, **design)  # counts each error as the worst score
        self._expected_scores = dict(zip(items.ids.to_pylist(), expected_scores.tolist(), strict=True))
        self._used_ids: list[str] = []
        self._errored_ids: list[str] = []
        self._seen_ids: set[str] = set()

        indices = compute_stratified_order(*compute_strata_and_keys(items, config.seed))
        self.order: list[str] = items.ids.take(indices[~np.isnan(expected_scores[indices])]).to_pylist()

    @property
    def decision(self) -> Decision:
        return "continue" if self._is_held_by_errors else self._test.decision

    @property
    def finished(self) -> bool:
        """Whether to stop. The decision is still `continue` if the items ran out or the cap was reached."""
        return (self._worst_case_test if self._is_held_by_errors else self._test).finished

    def update(self, item_id: str, score: float | None) -> Decision:
        """Add one item's result, and return the current decision.

        Args:
            item_id: An id in `order` that has not been added before.
            score: The mean of the item's repeats, on 0..1, or None for an error.
        """
        if item_id not in self._expected_scores:
            raise InputError(f"Item {item_id!r} is not one of the items in `order`.")
        if item_id in self._seen_ids:
            raise InputError(f"Item {item_id!r} was given twice. Average its repeats into one score.")
        if score is not None and math.isnan(score):
            score = None
        if score is not None and not 0 <= score <= 1:
            raise InputError(f"Item {item_id!r} scored {score!r}; expected 0 to 1, or None for an error.")
        expected_score = self._expected_scores[item_id]
        if self.finished or math.isnan(expected_score):
            return self.decision

        self._seen_ids.add(item_id)
        oriented_score = 0.0 if score is None else self._orient_score(float(score))
        self._worst_case_test.update(oriented_score, expected_score)
        if score is None:
            self._errored_ids.append(item_id)
        elif not self._test.finished:
            self._test.update(oriented_score, expected_score)
            self._used_ids.append(item_id)
        if len(self._seen_ids) == len(self.order) and not self._is_open_ended:
            self._test.close()
            self._worst_case_test.close()
        return self.decision

    @property
    def result(self) -> SprtResult:
        """The current state of the test."""
        test = self._test
        against: Literal["history", "baseline", "rate"] = "rate"
        if self._reference_run_count:
            against = "baseline" if self._reference_run_count == 1 else "history"
        return SprtResult(
            metric=self._metric,
            config=self._config,
            against=against,
            reference_runs=self._reference_run_count,
            decision=self.decision,
            finished=self.finished,
            path=list(test.path),
            item_ids=list(self._used_ids),
            upper=test.upper,
            lower=test.lower,
            cap=test.cap,
            n_items=len(self.order),
            observed_delta=test.observed_delta and self._metric.sign * test.observed_delta,
            errors=list(self._errored_ids),
            held_by_errors=self._is_held_by_errors,
            n_results=len(self._seen_ids) - len(self._errored_ids),
        )

    @property
    def _is_held_by_errors(self) -> bool:
        return self._test.decision == "no_regression" and self._worst_case_test.decision != "no_regression"

    def _orient_score(self, score: float) -> float:
        return score if self._metric.higher_is_better else 1 - score


def replay_sprt(
    history: ScoreHistory, candidate: Snapshot, config: SprtConfig, *, open_ended: bool = False
) -> SprtResult:
    """Return the result of testing the available results of `candidate` in the seeded order.

    The other arguments are those of `SprtMonitor`.
    """
    metric_name = history.metric.name
    items = history.snapshot.items
    _validate_config(candidate.info.metrics.get(metric_name, history.metric), config)
    pairing = Pairing(history.snapshot, candidate)
    is_edited = pairing.edited[find_indices(items.ids, pairing.ids)]
    history = replace(history, values=np.where(is_edited, np.nan, history.values))
    monitor = SprtMonitor(history, config, open_ended=open_ended)
    if refusal := _find_refusal(pairing, metric_name, config):
        return replace(monitor.result, refusal=refusal, finished=True)

    scores = candidate.scores[metric_name].take(find_indices(items.ids, candidate.items.ids))
    # In a run that stopped early, a skipped item may simply not have been reached.
    has_run = ~np.isin(scores.status, [Status.ABSENT.value, Status.SKIPPED.value])
    planned_indices = find_indices(pa.array(monitor.order, items.ids.type), items.ids).astype(np.intp)
    run_item_count = int(has_run[planned_indices].sum())
    bucket_codes, bucket_names = encode_buckets(items.bucket)
    strata = np.maximum(bucket_codes, 0).astype(np.intp)
    usable_indices = select_representative_prefix(planned_indices, strata, has_run)
    is_nearly_complete = run_item_count >= NEARLY_COMPLETE_FRACTION * len(planned_indices)
    if is_nearly_complete and len(usable_indices) < run_item_count:
        usable_indices = planned_indices

    usable_ids = items.ids.take(usable_indices).to_pylist()
    for item_id, score in zip(usable_ids, scores.value[usable_indices].tolist(), strict=True):
        monitor.update(item_id, score)
        if monitor.finished:
            break
    awaited_bucket = None
    if len(usable_indices) < run_item_count and not monitor.finished:
        awaited_bucket = bucket_names[bucket_codes[planned_indices[len(usable_indices)]]]
    in_order_count = has_run[planned_indices[:run_item_count]].sum()
    return replace(
        monitor.result,
        n_results=int((scores.status == Status.OK.value).sum()),
        waiting_for=awaited_bucket,
        in_order=bool(in_order_count >= MIN_IN_ORDER_FRACTION * run_item_count),
    )


def _find_refusal(pairing: Pairing, metric_name: str, config: SprtConfig) -> str | None:
    """Return why the runs cannot be tested. Against a fixed rate, their provenance need not match."""
    reason = None
    if config.rate is None or metric_name not in pairing.candidate.scores:
        reason = pairing.find_incomparability_reason(metric_name)
    return reason or (None if pairing.shared.any() else "they share no item")


def _validate_config(metric: Metric, config: SprtConfig) -> None:
    if not metric.is_rate:
        raise InputError(
            f"The sequential test needs scores between 0 and 1, which {metric.name!r} does not have. "
            "Name another with --metric, or use `evaldash compare` on the finished run."
        )
    if config.rate is not None and not 0 < config.rate - metric.sign * config.delta < 1:
        raise InputError(f"A rate of {config.rate} cannot get worse by {config.delta}.")
