"""Ranking systems on their shared items, with ties, costs and scores by bucket."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from evaldash.analysis.history import encode_buckets
from evaldash.analysis.imputation import count_errors_as_failures
from evaldash.analysis.outages import filter_complete_runs
from evaldash.analysis.pairing import Pairing
from evaldash.analysis.score_series import SystemSeries
from evaldash.analysis.tables import to_frame
from evaldash.errors import InputError, format_name_list
from evaldash.model.arrays import (
    FloatArray,
    IntArray,
    StringArray,
    find_indices,
    group_indices_by_code,
    take_strings,
    take_values,
)
from evaldash.model.display import Displayable
from evaldash.model.formatting import format_count
from evaldash.model.metric import Metric, merge_metrics
from evaldash.model.provenance import find_provenance_changes, get_metric_graders, inherit_provenance
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo, format_timestamp
from evaldash.model.settings import ErrorMode
from evaldash.model.snapshot import Snapshot
from evaldash.model.suite import Suite
from evaldash.stats.intervals import Interval, estimate_mean
from evaldash.stats.ranking import compute_max_shortfall, compute_rank_confidence_set, find_pareto_frontier

# Two runs are ranked together if they share more than this fraction of the larger one's items. Runs that
# the user did not name must meet the strict limit if any two do, so that an old run cannot shrink the items.
MIN_ITEM_OVERLAP = 0.5
STRICT_ITEM_OVERLAP = 0.9
MIN_SCORED_FRACTION = 0.5
# The newest group of comparable runs is ranked, among those above this fraction of the largest one's size.
MIN_GROUP_FRACTION = 0.5
MIN_SHARED_ITEM_COUNT = 2
# A cost or latency is reported if it is known for this fraction of the shared items.
MIN_RESOURCE_COVERAGE = 0.5


@dataclass(frozen=True, kw_only=True)
class RankedSystem:
    """One system's results on the shared items.

    Attributes:
        system: The system's name, or the run's id if several ranked runs belong to the system.
        run: The run that represents it.
        score: The mean score.
        ci: The interval of `score` by itself. Overlapping intervals do not imply a tie.
        rank: 1 for the best score. Equal scores share a rank.
        rank_interval: The best and worst plausible rank. These intervals hold for all systems together.
        tied_with_best: Whether no system is significantly better.
        unscored_fraction: The fraction of the run's own items that errored or have no score.
        cost: The mean cost per item.
        cost_per_solved_item: The total cost divided by the number of passing items.
        latency: The median latency.
        on_frontier: Whether it has a cost, and no other system is at least as good on both score and cost
            and better on one.
        bucket_scores: The mean score in each bucket.
    """

    system: str
    run: RunInfo
    score: float
    ci: Interval | None
    rank: int
    rank_interval: tuple[int, int]
    tied_with_best: bool
    unscored_fraction: float
    cost: float | None
    cost_per_solved_item: float | None
    latency: float | None
    on_frontier: bool
    bucket_scores: Mapping[str, float]

    def to_dict(self) -> dict[str, Any]:
        """Return the system as `--format json` prints it."""
        values = {name: value for name, value in vars(self).items() if name != "run"}
        return {**values, "run_id": self.run.run_id, "timestamp": format_timestamp(self.run.timestamp)}


@dataclass(frozen=True)
class UnrankedSystem:
    """A system whose run is not comparable with the ranked ones."""

    system: str
    run: RunInfo
    reason: str


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Ranking(Displayable):
    """The result of `rank_systems`.

    Attributes:
        metric: The ranked metric.
        alpha: The family-wise error rate of the ties and the rank intervals.
        systems: The ranked systems, best first.
        unranked: The systems that are set apart.
        item_count: The number of items that every ranked system scored. All figures use only these.
        bucket_item_counts: The number of those items in each bucket.
        recommended: The cheapest system that is tied with the best, or the best if none has a cost.
        max_shortfall: An upper confidence bound on how much worse `recommended` is than the best system.
        series: The history of each stored system, for a chart over time.
        warnings: Sentences on what was left out.
    """

    metric: Metric
    alpha: float
    systems: Sequence[RankedSystem]
    unranked: Sequence[UnrankedSystem]
    item_count: int
    bucket_item_counts: Mapping[str, int]
    recommended: RankedSystem
    max_shortfall: float | None
    series: Sequence[SystemSeries] = ()
    warnings: Sequence[str] = ()

    @property
    def tied(self) -> list[RankedSystem]:
        """The systems that are tied with the best, best first."""
        return [system for system in self.systems if system.tied_with_best]

    @property
    def frontier(self) -> list[RankedSystem]:
        """The systems on the frontier of score against cost, cheapest first."""
        return [system for system in reversed(self.systems) if system.on_frontier]

    @property
    def system_table(self) -> pd.DataFrame:
        """A row for each ranked system."""
        return to_frame([system.to_dict() for system in self.systems]).drop(columns="bucket_scores")

    @property
    def bucket_table(self) -> pd.DataFrame:
        """The mean scores, with a row for each system and a column for each bucket."""
        rows = [system.bucket_scores for system in self.systems]
        return pd.DataFrame(rows, index=pd.Index([system.system for system in self.systems], name="system"))

    def to_dict(self) -> dict[str, Any]:
        """Return the ranking as `--format json` prints it."""
        return {
            "suite": self.systems[0].run.suite,
            "metric": self.metric.name,
            "higher_is_better": self.metric.higher_is_better,
            "alpha": self.alpha,
            "item_count": self.item_count,
            "recommended": self.recommended.system,
            "max_shortfall": self.max_shortfall,
            "systems": [system.to_dict() for system in self.systems],
            "unranked": [
                {"system": system.system, "run_id": system.run.run_id, "reason": system.reason}
                for system in self.unranked
            ],
            "bucket_item_counts": self.bucket_item_counts,
            "warnings": list(self.warnings),
        }


def select_latest_runs(suite: Suite) -> tuple[list[RunInfo], list[RunInfo]]:
    """Return each system's latest complete mainline run, and the latest runs that were passed over.

    A system with no complete run has its latest. In a suite with one system, each model counts as a system.
    """
    histories = [runs for runs in map(suite.get_mainline_runs, suite.systems) if runs]
    if len(histories) == 1:
        runs_by_model = defaultdict(list)
        for run in histories[0]:
            runs_by_model[run.labels.get("model")].append(run)
        histories = list(runs_by_model.values())
    selected_runs = [(filter_complete_runs(runs) or runs)[-1] for runs in histories]
    skipped_runs = [
        runs[-1] for runs, run in zip(histories, selected_runs, strict=True) if run is not runs[-1]
    ]
    return selected_runs, skipped_runs


def name_runs(runs: Sequence[RunInfo], system_names: Sequence[str]) -> list[str]:
    """Return a distinct name for each of `runs`: their systems, or else their models, or else their ids."""
    models = [run.labels.get("model", run.run_id) for run in runs]
    run_ids = [run.run_id for run in runs]
    for names in (system_names, models, run_ids):
        if len(set(names)) == len(runs):
            return list(names)
    return [f"{run_id} ({number})" for number, run_id in enumerate(run_ids, 1)]


def rank_runs(
    runs: Mapping[str, Run],
    metric_name: str,
    *,
    by: str,
    cluster: str | None,
    alpha: float,
    errors: ErrorMode,
    holdout_ids: StringArray,
    prefer_same_items: bool,
) -> Ranking:
    """Return the ranking of the comparable runs among `runs`.

    Args:
        runs: Two or more runs, by the name to show.
        metric_name: The metric to rank by.
        by: The item column that defines the buckets.
        cluster: The item column that defines clusters of correlated items.
        alpha: The family-wise error rate.
        errors: With "fail", an errored result counts as the worst score.
        holdout_ids: Items to leave out, besides those that the runs mark.
        prefer_same_items: Whether to try `STRICT_ITEM_OVERLAP` first.
    """
    hidden_ids = pa.concat_arrays([holdout_ids, *(run.holdout_ids for run in runs.values())])
    raw_snapshots = _build_snapshots(runs, by, cluster, hidden_ids)
    snapshots = raw_snapshots
    if errors == "fail":
        snapshots = {name: count_errors_as_failures(snapshot) for name, snapshot in snapshots.items()}
    pairings, reasons = _select_comparable_runs(snapshots, metric_name, prefer_same_items=prefer_same_items)
    shared = _find_shared_items(pairings, metric_name)
    names = list(pairings)
    metric = merge_metrics([snapshots[name].info.metrics[metric_name] for name in reversed(names)])

    scores = np.stack([shared.align_values(snapshots[name], metric_name) for name in names])
    design: dict[str, Any] = {"clusters": shared.clusters, "weights": shared.weights}
    estimates = [estimate_mean(row, bounds=metric.bounds, confidence=1 - alpha, **design) for row in scores]
    oriented_means = np.array([float(f"{metric.sign * estimate.mean:.12g}") for estimate in estimates])
    confidence_set = compute_rank_confidence_set(metric.sign * scores, alpha=alpha, **design)
    rank_intervals = confidence_set.rank_intervals
    costs = [shared.compute_mean_cost(raw_snapshots[name]) for name in names]
    # Harnesses record 0 for a model whose price they do not know.
    zero_cost_systems = [name for name, cost in zip(names, costs, strict=True) if cost == 0]
    costs = [cost or None for cost in costs]
    on_frontier = find_pareto_frontier(oriented_means, np.array(costs, float))
    codes, bucket_names = encode_buckets(shared.buckets)
    bucket_indices = dict(zip(bucket_names, group_indices_by_code(codes, len(bucket_names)), strict=True))

    systems = []
    for index, name in enumerate(names):
        cost = costs[index]
        solved_fraction = shared.compute_mean(_get_solved_fractions(metric, scores[index]))
        systems.append(
            RankedSystem(
                system=name,
                run=runs[name].info,
                score=estimates[index].mean,
                ci=estimates[index].ci,
                rank=1 + int((oriented_means > oriented_means[index]).sum()),
                rank_interval=rank_intervals[index],
                tied_with_best=rank_intervals[index][0] == 1,
                unscored_fraction=_get_unscored_fraction(raw_snapshots[name], metric_name),
                cost=cost,
                cost_per_solved_item=cost / solved_fraction if cost is not None and solved_fraction else None,
                latency=shared.compute_median_latency(raw_snapshots[name]),
                on_frontier=bool(on_frontier[index]),
                bucket_scores={
                    bucket: shared.compute_mean(scores[index], indices)
                    for bucket, indices in bucket_indices.items()
                },
            )
        )
    systems.sort(key=lambda system: (system.rank, _get_cost_or_infinity(system), system.system))
    recommended = min((system for system in systems if system.tied_with_best), key=_get_cost_or_infinity)
    max_shortfall = compute_max_shortfall(
        metric.sign * scores,
        names.index(recommended.system),
        bounds=metric.oriented_bounds,
        alpha=alpha,
        **design,
    )
    warnings = _describe_omissions([snapshots[name] for name in names], len(shared.ids))
    if zero_cost_systems:
        warnings.append(
            f"Every recorded cost is 0 for {format_name_list(zero_cost_systems)}, so it counts as unknown."
        )
    return Ranking(
        metric=metric,
        alpha=alpha,
        systems=systems,
        unranked=[UnrankedSystem(name, runs[name].info, reason) for name, reason in sorted(reasons.items())],
        item_count=len(shared.ids),
        bucket_item_counts={bucket: len(indices) for bucket, indices in bucket_indices.items()},
        recommended=recommended,
        max_shortfall=max_shortfall,
        warnings=warnings,
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _SharedItems:
    """The items that every ranked run scored."""

    ids: StringArray
    buckets: StringArray
    clusters: IntArray | None
    weights: FloatArray | None

    def align_values(self, snapshot: Snapshot, metric_name: str) -> FloatArray:
        """Return each item's value of `metric_name` in `snapshot`, or NaN."""
        if metric_name not in snapshot.scores:
            return np.full(len(self.ids), np.nan)
        return take_values(
            snapshot.scores[metric_name].value, find_indices(self.ids, snapshot.items.ids), np.nan
        )

    def compute_mean(self, values: FloatArray, indices: IntArray | slice = slice(None)) -> float:
        weights = None if self.weights is None else self.weights[indices]
        return float(np.average(values[indices], weights=weights))

    def compute_mean_cost(self, snapshot: Snapshot) -> float | None:
        costs = self.align_values(snapshot, "cost")
        indices = np.flatnonzero(~np.isnan(costs))
        return (
            self.compute_mean(costs, indices) if len(indices) >= MIN_RESOURCE_COVERAGE * len(costs) else None
        )

    def compute_median_latency(self, snapshot: Snapshot) -> float | None:
        latencies = self.align_values(snapshot, "latency")
        return (
            float(np.nanmedian(latencies)) if (~np.isnan(latencies)).mean() >= MIN_RESOURCE_COVERAGE else None
        )


def _build_snapshots(
    runs: Mapping[str, Run], by: str, cluster: str | None, holdout_ids: StringArray
) -> dict[str, Snapshot]:
    """Return the runs' snapshots, newest first. A column that only some runs have serves for all."""
    for column in filter(None, (by, cluster)):
        if not any(run.has_column(column) for run in runs.values()):
            next(iter(runs.values())).get_column(column)  # raises, with the names of the known columns
    snapshots = {}
    for name, run in sorted(runs.items(), key=lambda entry: entry[1].info.sort_key, reverse=True):
        run_cluster = cluster if cluster and run.has_column(cluster) else None
        snapshot = run.to_snapshot(
            by if run.has_column(by) else "bucket", run_cluster, holdout_ids=holdout_ids
        )
        snapshots[name] = snapshot if run.has_column(by) else snapshot.drop_buckets()
    return snapshots


def _select_comparable_runs(
    snapshots: Mapping[str, Snapshot], metric_name: str, *, prefer_same_items: bool
) -> tuple[dict[str, Pairing], dict[str, str]]:
    """Return the group to rank, each paired with its newest run, and why each other run is set apart."""
    unusable = {
        name: reason
        for name, snapshot in snapshots.items()
        if (reason := _find_unusable_reason(snapshot, metric_name))
    }
    usable = {name: snapshot for name, snapshot in snapshots.items() if name not in unusable}
    anchors: dict[object, str] = {}
    for name, snapshot in usable.items():
        info = snapshot.info
        anchors.setdefault(
            (
                info.items_hash,
                frozenset(info.provenance.items()),
                get_metric_graders(info).get(metric_name),
                info.metrics[metric_name],
            ),
            name,
        )

    reasons = unusable
    for min_overlap in (STRICT_ITEM_OVERLAP, MIN_ITEM_OVERLAP) if prefer_same_items else (MIN_ITEM_OVERLAP,):
        groups = [_build_group(usable, anchor, metric_name, min_overlap) for anchor in anchors.values()]
        largest_size = max((len(pairings) for pairings, _ in groups), default=0)
        for pairings, group_reasons in groups:
            reasons = unusable | group_reasons
            if len(pairings) > max(MIN_GROUP_FRACTION * largest_size, 1):
                return pairings, reasons
    details = format_name_list((f"{name} ({reason})" for name, reason in reasons.items()), 4)
    raise InputError(f"No two of the {len(snapshots)} runs are comparable. Set apart: {details}.")


def _find_unusable_reason(snapshot: Snapshot, metric_name: str) -> str | None:
    if metric_name not in snapshot.scores:
        return f"it has no metric {metric_name!r}"
    scored_count = int((~np.isnan(snapshot.scores[metric_name].value)).sum())
    if not scored_count or scored_count < MIN_SCORED_FRACTION * len(snapshot.items):
        return f"it scored {scored_count:,} of its {format_count(len(snapshot.items), 'item')}"
    return None


def _build_group(
    snapshots: Mapping[str, Snapshot], anchor_name: str, metric_name: str, min_overlap: float
) -> tuple[dict[str, Pairing], dict[str, str]]:
    """Return the pairing with the anchor of each run that is comparable with it, and the others' reasons."""
    anchor = snapshots[anchor_name]
    # The group's provenance accumulates, because the anchor may declare less than two runs that differ.
    declared = anchor.info
    pairings = {anchor_name: Pairing(anchor, anchor)}
    reasons = {}
    for name, snapshot in snapshots.items():
        if name == anchor_name:
            continue
        changes = find_provenance_changes(declared, snapshot.info, metric_name)
        if changes:
            reasons[name] = "; ".join(
                f"its {field} is {actual!r}, not {expected!r}"
                for field, (expected, actual) in changes.items()
            )
            continue
        pairing = Pairing(anchor, snapshot)
        shared_count = int((pairing.shared & ~pairing.edited).sum())
        if shared_count <= min_overlap * max(len(anchor.items), len(snapshot.items)):
            reasons[name] = (
                f"it ran other items: {len(snapshot.items):,}, of which {shared_count:,} "
                f"are among the ranked systems' {len(anchor.items):,}"
            )
        elif reason := pairing.find_incomparability_reason(metric_name):
            reasons[name] = f"with {anchor_name} as the baseline, {reason}"
        else:
            pairings[name] = pairing
            declared = inherit_provenance(snapshot.info, declared, metric_name)
    return pairings, reasons


def _find_shared_items(pairings: Mapping[str, Pairing], metric_name: str) -> _SharedItems:
    anchor_ids = next(iter(pairings.values())).ids
    mask = np.ones(len(anchor_ids), bool)
    for pairing in pairings.values():
        mask &= pairing.pair_scores(metric_name).is_paired[find_indices(anchor_ids, pairing.ids)]
    if mask.sum() < MIN_SHARED_ITEM_COUNT:
        raise InputError(
            f"Only {format_count(int(mask.sum()), 'item')} had a score in every run, and a ranking needs "
            f"{MIN_SHARED_ITEM_COUNT}. Rank fewer runs, or pass --errors fail."
        )
    ids = anchor_ids.filter(mask)
    buckets = []
    clusters = weights = None
    for pairing in pairings.values():
        indices = find_indices(ids, pairing.ids)
        buckets.append(take_strings(pairing.bucket, indices))
        if clusters is None and pairing.clusters is not None:
            clusters = pairing.clusters[indices]
        if weights is None and pairing.weights is not None:
            weights = pairing.weights[indices]
    return _SharedItems(ids=ids, buckets=pc.coalesce(*buckets), clusters=clusters, weights=weights)


def _get_solved_fractions(metric: Metric, scores: FloatArray) -> FloatArray:
    """Return the fraction of each item's repeats that pass, or for graded scores, whether the item passes."""
    if metric.scale == "binary":
        return scores if metric.higher_is_better else 1 - scores
    return metric.classify_scores(scores)[0].astype(float)


def _get_unscored_fraction(snapshot: Snapshot, metric_name: str) -> float:
    return float(np.isnan(snapshot.scores[metric_name].value).mean())


def _get_cost_or_infinity(system: RankedSystem) -> float:
    return np.inf if system.cost is None else system.cost


def _describe_omissions(snapshots: Sequence[Snapshot], shared_count: int) -> list[str]:
    warnings = [
        f"Run {snapshot.info.run_id} is unfinished: its harness stopped early."
        for snapshot in snapshots
        if not snapshot.info.finished
    ]
    total_count = len(pc.unique(pa.concat_arrays([snapshot.items.ids for snapshot in snapshots])))
    if total_count > shared_count:
        warnings.append(
            f"Left out for every system: {total_count - shared_count:,} of {total_count:,} items, "
            "which are unscored, absent or edited in at least one run."
        )
    return warnings
