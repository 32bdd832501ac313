"""Power analysis of a suite: its noise floor, minimum detectable drop and required sample size."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from enum import StrEnum, auto
from functools import cached_property
from typing import Any, Literal

import numpy as np
from msgspec import structs
lazy import pandas as pd

from evaldash.analysis.difference import DEFAULT_POWER_DROP
from evaldash.analysis.history import encode_buckets
from evaldash.analysis.score_history import ScoreHistory
from evaldash.analysis.tables import to_frame
from evaldash.errors import InputError
from evaldash.model.arrays import FloatArray, IntArray, find_indices, group_indices_by_code
from evaldash.model.display import Displayable
from evaldash.model.metric import Metric
from evaldash.model.run import Run
from evaldash.stats.history import MIN_REFERENCE_RUNS
from evaldash.stats.noise import NoiseEstimate, estimate_noise
from evaldash.stats.planning import ComparisonDesign

CURVE_POINT_COUNT = 61
CURVE_EXTENT_FACTOR = 1.5  # the curve extends to this multiple of the largest drop of interest
SUITE_SIZE_FACTORS = (0.1, 0.2, 0.5, 1, 2, 5)  # multiples of the current number of items
BUCKET_COLUMNS = ("bucket", "n_items", "score", "noise_floor", "detectable_drop")


class GateStatus(StrEnum):
    """Whether the gate runs the significance test that a plan describes."""

    TESTED = auto()
    NOT_TESTED = auto()  # the policy has no `min_drop` for the metric
    UNPAIRED = auto()  # the policy sets `unpaired`, whose test a plan does not model
    NO_BASELINE = auto()
    STALE_BASELINE = auto()  # the committed baseline is not comparable with the planned run


@dataclass(frozen=True, kw_only=True)
class GateDesign:
    """How the policy and the committed baseline make the gate test one metric.

    Attributes:
        status: Whether the gate runs the test.
        alpha: The significance level of the whole comparison.
        is_corrected: Whether the buckets' tests are corrected for multiple testing.
        family_size: The number of tests that share this metric's half of alpha; 1 for the primary metric.
        min_drop: The gate ignores a significant drop that is smaller, in the metric's units.
        baseline_run_id: The run of the committed baseline.
        reference_run_count: The number of reference runs in that baseline, if `status` is `TESTED`.
    """

    status: GateStatus
    alpha: float
    is_corrected: bool = True
    family_size: int = 1
    min_drop: float | None = None
    baseline_run_id: str | None = None
    reference_run_count: int | None = None


@dataclass(frozen=True, kw_only=True)
class PowerEstimate:
    """The sensitivity of one test on this suite. None means unattainable. Field names are JSON keys."""

    detectable_drop: float | None
    power: float  # at the plan's drop
    items_needed: int | None  # with the current number of repeats
    repeats_needed: int | None  # with the current number of items


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Plan(Displayable):
    """The result of `evaldash.plan`. Drops are positive sizes in the metric's units.

    Attributes:
        run_id: The run whose items and history the plan is based on.
        repeats: The mean number of scored repeats per item.
        noise: The noise estimate, oriented so that higher is better.
        drop: The drop to detect.
        power: The required probability of detecting `drop`.
        gate: How the gate tests the metric.
        bucket_noise: The item count and noise estimate of each bucket.
    """

    suite: str
    run_id: str
    metric: Metric
    n_items: int
    repeats: float
    noise: NoiseEstimate
    drop: float
    power: float
    gate: GateDesign
    bucket_noise: Mapping[str, tuple[int, NoiseEstimate | None]]

    @property
    def alpha(self) -> float:
        """The significance level of the whole comparison."""
        return self.gate.alpha

    @property
    def test_alpha(self) -> float:
        """The one-sided significance level of the test of this metric's overall score."""
        return self.alpha / 2 / self.gate.family_size

    @property
    def score(self) -> float:
        """The mean score over the runs that the noise was measured on."""
        return self._get_mean_score(self.noise)

    @property
    def noise_source(self) -> Literal["runs", "repeats", "assumed"]:
        if self.noise.run_count > 1:
            return "runs"
        return "repeats" if self.noise.is_measured else "assumed"

    @property
    def uses_history(self) -> bool:
        """Whether the gate runs the history test or, with no usable baseline, would after a sign-off."""
        run_count = self.gate.reference_run_count
        return (self.noise.run_count if run_count is None else run_count) >= MIN_REFERENCE_RUNS

    @cached_property
    def paired(self) -> PowerEstimate:
        """The sensitivity of the two-run test."""
        return self._estimate_power(self._designs["paired"])

    @cached_property
    def history(self) -> PowerEstimate | None:
        """The sensitivity of the history test, or None if there are too few runs for it."""
        return self._estimate_power(self._designs["history"]) if "history" in self._designs else None

    @property
    def gate_estimate(self) -> PowerEstimate:
        """The sensitivity of the test that decides in the gate."""
        return self.history if self.history and self.uses_history else self.paired

    @cached_property
    def curve(self) -> list[dict[str, float | None]]:
        """Rows of `drop`, and the power of the `paired` and of the `history` test at that drop."""
        detectable_drops = [
            design.find_min_detectable_drop(self.power) or 0 for design in self._designs.values()
        ]
        max_drop = min(
            CURVE_EXTENT_FACTOR * max(self.drop, *detectable_drops), self._designs["paired"].max_drop
        )
        return [
            {"drop": drop, "paired": None, "history": None}
            | {name: design.compute_power(drop) for name, design in self._designs.items()}
            for drop in np.linspace(0, max_drop, CURVE_POINT_COUNT).tolist()
        ]

    @cached_property
    def sizes(self) -> list[dict[str, float | None]]:
        """Rows of `n_items`, and the minimum detectable drop of the `paired` and of the `history` test."""
        rows = []
        for item_count in sorted({max(round(factor * self.n_items), 1) for factor in SUITE_SIZE_FACTORS}):
            row: dict[str, float | None] = {"n_items": item_count, "paired": None, "history": None}
            for name, design in self._designs.items():
                row[name] = replace(design, items=item_count).find_min_detectable_drop(self.power)
            rows.append(row)
        return rows

    @cached_property
    def variance(self) -> list[dict[str, Any]]:
        """Rows of `source`, its `variance` and `share` in one result, and its `noise_share` in a run."""
        components = self.noise.variances
        result_variances = asdict(components)
        run_mean_variances = {
            "items": 0.0,  # pairing cancels it
            "repeats": components.repeats / self.repeats / self.n_items,
            "item_runs": components.item_runs / self.n_items,
            "runs": components.runs or 0.0,
        }
        result_total = sum(variance or 0 for variance in result_variances.values())
        run_mean_total = sum(run_mean_variances.values())
        rows = []
        for source, variance in result_variances.items():
            if source == "item_runs" and not variance:
                continue
            row = {"source": source, "variance": variance, "share": None, "noise_share": None}
            if variance is not None and result_total:
                row["share"] = variance / result_total
            if variance is not None and run_mean_total:
                row["noise_share"] = run_mean_variances[source] / run_mean_total
            rows.append(row)
        return rows

    @cached_property
    def buckets(self) -> list[dict[str, Any]]:
        """Rows of `BUCKET_COLUMNS`, the least sensitive bucket first."""
        family_size = max(len(self.bucket_noise), 1) if self.gate.is_corrected else 1
        rows = []
        for name, (item_count, noise) in self.bucket_noise.items():
            row: dict[str, Any] = dict.fromkeys(BUCKET_COLUMNS) | {"bucket": name, "n_items": item_count}
            if noise:
                designs = self._build_designs(noise, item_count, alpha=self.alpha / 2 / family_size)
                design = designs.get("history" if self.uses_history else "paired", designs["paired"])
                row["score"] = self._get_mean_score(noise)
                row["noise_floor"] = noise.floor
                row["detectable_drop"] = design.find_min_detectable_drop(self.power)
            rows.append(row)
        return sorted(rows, key=lambda row: -(row["detectable_drop"] or np.inf))

    @property
    def curve_table(self) -> pd.DataFrame:
        return to_frame(self.curve)

    @property
    def size_table(self) -> pd.DataFrame:
        return to_frame(self.sizes)

    @property
    def variance_table(self) -> pd.DataFrame:
        return to_frame(self.variance)

    @property
    def bucket_table(self) -> pd.DataFrame:
        return to_frame(self.buckets, BUCKET_COLUMNS)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON output of `evaldash plan`."""
        return {
            "suite": self.suite,
            "run_id": self.run_id,
            "metric": self.metric.name,
            "n_items": self.n_items,
            "repeats": self.repeats,
            "runs": self.noise.run_count,
            "basis": self.noise_source,
            "score": self.score,
            "run_sd": self.noise.sd,
            "noise_floor": self.noise.floor,
            "alpha": self.alpha,
            "target_power": self.power,
            "drop": self.drop,
            **asdict(self.gate_estimate),
            "gate": {
                "status": self.gate.status.value,
                "test": "history" if self.uses_history else "paired",
                "test_alpha": self.test_alpha,
                "min_drop": self.gate.min_drop,
                "baseline_run_id": self.gate.baseline_run_id,
                "reference_runs": self.gate.reference_run_count,
            },
            "paired": asdict(self.paired),
            "history": self.history and asdict(self.history),
            "variance": self.variance,
            "sizes": self.sizes,
            "buckets": self.buckets,
            "curve": self.curve,
        }

    @cached_property
    def _designs(self) -> dict[str, ComparisonDesign]:
        return self._build_designs(self.noise, self.n_items, alpha=self.test_alpha)

    def _build_designs(
        self, noise: NoiseEstimate, item_count: int, *, alpha: float
    ) -> dict[str, ComparisonDesign]:
        """Return the design of the `paired` test and, if there are enough runs, of the `history` test."""
        paired = ComparisonDesign(
            variances=noise.variances,
            items=item_count,
            repeats=self.repeats,
            reference_runs=1,
            score_range=1.0 if self.metric.is_rate else 0.0,
            alpha=alpha,
            max_drop=noise.mean_score - noise.min_score,
        )
        # If the baseline has too few reference runs, show what a new sign-off would provide.
        run_count = self.gate.reference_run_count or 0
        if run_count < MIN_REFERENCE_RUNS:
            run_count = noise.run_count
        if run_count < MIN_REFERENCE_RUNS:
            return {"paired": paired}
        return {"paired": paired, "history": replace(paired, reference_runs=run_count)}

    def _estimate_power(self, design: ComparisonDesign) -> PowerEstimate:
        return PowerEstimate(
            detectable_drop=design.find_min_detectable_drop(self.power),
            power=design.compute_power(self.drop),
            items_needed=design.find_required_items(self.drop, self.power),
            repeats_needed=design.find_required_repeats(self.drop, self.power),
        )

    def _get_mean_score(self, noise: NoiseEstimate) -> float:
        return self.metric.sign * noise.mean_score + 0.0  # adding 0.0 turns -0.0 into 0.0


def build_plan(
    run: Run,
    history: ScoreHistory,
    *,
    drop: float | None,
    power: float,
    gate: GateDesign,
    is_unchanged_system: bool,
) -> Plan:
    """Return the plan for reruns of `run`.

    Args:
        run: Provides the repeats. It must have at least one score.
        history: The scores of `run` and of the comparable runs before it.
        drop: The drop to detect. By default, 3 points, or 3% of a score that is not a rate.
        power: The required probability of detecting `drop`.
        gate: How the gate tests the metric.
        is_unchanged_system: Whether the runs of `history` are known to be reruns of one system.

    Raises:
        InputError: If the metric has no measurable noise.
    """
    metric = history.metric
    items = history.snapshot.items
    is_scored = ~np.isnan(history.values[-1])
    run_indices = find_indices(items.ids, run.items.ids)
    repeat_counts, sums_of_squares = (values[run_indices] for values in _summarize_repeats(run, metric))
    mean_repeats = max(float(repeat_counts[is_scored].mean()), 1.0)
    # In a short history, a real change between runs would be mistaken for noise that whole runs share.
    ignores_run_offsets = (
        metric.is_rate and not is_unchanged_system and len(history.values) < MIN_REFERENCE_RUNS
    )

    def estimate_subset_noise(indices: IntArray) -> NoiseEstimate | None:
        degrees_of_freedom = np.maximum(repeat_counts[indices] - 1, 0).sum()
        within_variance = None
        if degrees_of_freedom:
            within_variance = float(sums_of_squares[indices].sum() / degrees_of_freedom)
        values: FloatArray = history.values[:, indices]
        if ignores_run_offsets:
            values = _remove_run_offsets(values)
        estimate = estimate_noise(
            values, bounds=metric.oriented_bounds, repeats=mean_repeats, within=within_variance
        )
        if estimate and ignores_run_offsets and not estimate.variances.runs:
            return structs.replace(estimate, variances=replace(estimate.variances, runs=None))
        return estimate

    noise = estimate_subset_noise(np.arange(len(items)))
    if noise is None or not (noise.sd or metric.is_rate):
        raise InputError(f"{metric.name!r} never varies in these results, so it has no noise to plan for.")
    codes, bucket_names = encode_buckets(items.bucket)
    bucket_noise = {}
    if len(bucket_names) > 1:
        for name, indices in zip(bucket_names, group_indices_by_code(codes, len(bucket_names)), strict=True):
            bucket_noise[name] = (int(is_scored[indices].sum()), estimate_subset_noise(indices))
    score_scale = 1 if metric.is_rate else (abs(noise.mean_score) or noise.sd)
    return Plan(
        suite=run.info.suite,
        run_id=run.info.run_id,
        metric=metric,
        n_items=int(is_scored.sum()),
        repeats=mean_repeats,
        noise=noise,
        drop=drop or DEFAULT_POWER_DROP * score_scale,
        power=power,
        gate=gate,
        bucket_noise=bucket_noise,
    )


def _remove_run_offsets(values: FloatArray) -> FloatArray:
    """Return runs x items `values` with each run shifted to the last run's mean on their common items."""
    differences = values - values[-1]
    common_counts = np.count_nonzero(~np.isnan(differences), axis=1)
    offsets = np.nansum(differences, axis=1) / np.maximum(common_counts, 1)
    return np.asarray(values - offsets[:, None])


def _summarize_repeats(run: Run, metric: Metric) -> tuple[IntArray, FloatArray]:
    """Return, for each item, the number of scored repeats and their sum of squared deviations."""
    results = run.results[metric.name]
    scores = run.scores[metric.name]
    if metric.reducer != "mean":  # a reducer such as pass@k turns all repeats into one observation
        return np.minimum(scores.scored_count, 1), np.zeros(len(run.items))
    item_indices = results.item_index[results.is_scored]
    deviations = results.score[results.is_scored] - scores.value[item_indices]
    return scores.scored_count, np.asarray(np.bincount(item_indices, deviations**2, len(run.items)), float)
