"""The limits and test settings that the gate applies to one suite in one lane."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evaldash.analysis.difference import TestConfig
from evaldash.errors import InputError
from evaldash.gating.policy_schema import LEVELS, RULE_KEYS, ChangeTolerance, ScoreBound
from evaldash.model.metric import Metric
from evaldash.model.settings import SuiteSettings

# For a higher-is-better primary metric on 0..1.
DEFAULT_LIMITS = {
    "bound": ScoreBound(0.70, is_floor=True),
    "bucket_bound": ScoreBound(0.50, is_floor=True),
    "allowance": ChangeTolerance(0.06),
}
DEFAULT_MIN_DROP = 0.01  # one point on 0..1, and 1% of the baseline on other scales


@dataclass(frozen=True, kw_only=True)
class MetricThresholds:
    """One metric's limits. None disables a check. A bound is a floor, or a ceiling where lower is better."""

    metric: Metric
    bound: float | None = None
    bucket_bound: float | None = None
    allowance: ChangeTolerance | None = None
    min_drop: ChangeTolerance | None = None
    bucket_bounds: Mapping[str, float | None] = field(default_factory=dict)
    bucket_allowances: Mapping[str, ChangeTolerance] = field(default_factory=dict)

    @property
    def requires_baseline(self) -> bool:
        return bool(self.allowance or self.min_drop or self.bucket_allowances)

    def get_bucket_bound(self, bucket: str) -> float | None:
        """Return the bound of `bucket`: its own if it has one, or else the common one."""
        return self.bucket_bounds.get(bucket, self.bucket_bound)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The policy file's tables for one suite, system and lane, merged."""

    keys: Mapping[str, Any] = field(default_factory=dict)
    settings: SuiteSettings = field(default_factory=SuiteSettings)
    lane: str = "pr"
    path: Path | None = None
    root: Path = Path()  # what paths in the policy are relative to
    skip_name_validation: bool = (
        False  # for an older run, which may lack a metric or bucket that the policy names
    )

    @property
    def test_config(self) -> TestConfig:
        level = self.keys.get("level", "release")
        correction = "none" if self.confirm else self.keys.get("correction", "holm")
        return TestConfig(LEVELS.get(level, level), correction, unpaired=self.keys.get("unpaired", False))

    @property
    def requires_non_inferiority(self) -> bool:
        """Whether the confidence interval must rule out a loss beyond the allowance."""
        return self.keys.get("level") == "safety"

    @property
    def confirm(self) -> bool:
        return bool(self.keys.get("confirm"))

    @property
    def require_comparison(self) -> bool | None:
        """None by default: a comparison is then required once a baseline exists."""
        return self.keys.get("require_comparison")

    @property
    def quote_outputs(self) -> bool:
        """Whether the findings in the gate's reports may quote model output."""
        return bool(self.keys.get("quote_outputs"))

    @property
    def dashboard_url(self) -> str | None:
        return self.keys.get("dashboard_url")

    @property
    def gated_metrics(self) -> list[str]:
        """The metrics whose own table sets a limit."""
        return [name for name, table in self.keys.get("metrics", {}).items() if _enables_a_check(table)]

    def list_tested_metrics(self, primary: str) -> list[str]:
        """Return `primary` and the other metrics that `significant_drop` tests, and so needs history for."""
        others = [name for name, table in self.keys.get("metrics", {}).items() if table.get("min_drop")]
        return list(dict.fromkeys([primary, *others]))

    def get_thresholds(self, metric: Metric, *, primary: bool) -> MetricThresholds:
        """Return the limits of `metric`. If it is `primary`, the top-level limits and the defaults apply."""
        metric.require_direction()
        table = self.keys.get("metrics", {}).get(metric.name, {})
        if primary:
            top_level_limits = {key: self.keys[key] for key in RULE_KEYS if key in self.keys}
            table = _apply_defaults(merge_tables(top_level_limits, table), metric)
        buckets = table.get("buckets", {})
        allowances = {
            name: _validate_tolerance(keys.get("allowance"), metric) for name, keys in buckets.items()
        }
        return MetricThresholds(
            metric=metric,
            bound=_validate_bound(table.get("bound"), metric),
            bucket_bound=_validate_bound(table.get("bucket_bound"), metric),
            allowance=_validate_tolerance(table.get("allowance"), metric),
            min_drop=_validate_tolerance(table.get("min_drop"), metric),
            bucket_bounds={
                name: _validate_bound(keys["bound"], metric)
                for name, keys in buckets.items()
                if "bound" in keys
            },
            bucket_allowances={name: allowance for name, allowance in allowances.items() if allowance},
        )


def merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested tables key by key, with `overrides` taking precedence over `base`."""
    merged = {**base, **overrides}
    for key, value in overrides.items():
        if key in base and isinstance(value, dict):
            merged[key] = merge_tables(base[key], value)
    return merged


def _apply_defaults(table: dict[str, Any], primary: Metric) -> dict[str, Any]:
    if primary.is_rate and primary.higher_is_better:
        table = DEFAULT_LIMITS | table
    elif not _enables_a_check(table):
        description = "not on 0..1" if primary.higher_is_better else "lower-is-better"
        raise InputError(
            f"The primary metric {primary.name!r} is {description}, so the default limits do not fit it. "
            "Write a policy with `evaldash init`."
        )
    return {"min_drop": ChangeTolerance(DEFAULT_MIN_DROP, relative=not primary.is_rate)} | table


def _enables_a_check(table: Mapping[str, Any]) -> bool:
    return any(table.get(key) for key in RULE_KEYS)


def _validate_bound(bound: ScoreBound | None, metric: Metric) -> float | None:
    if bound is None:
        return None
    if bound.is_floor != metric.higher_is_better:
        given, expected = ("floor", "ceiling") if bound.is_floor else ("ceiling", "floor")
        direction = "higher" if metric.higher_is_better else "lower"
        raise InputError(
            f"The policy gives {metric.name!r} a {given}, but {direction} is better for it. "
            f"Give it a {expected}, or set `higher_is_better` under [metrics.{metric.name}]."
        )
    _validate_rate_limit(bound.value, metric)
    return bound.value


def _validate_tolerance(tolerance: ChangeTolerance | None, metric: Metric) -> ChangeTolerance | None:
    if tolerance and not tolerance.relative:
        _validate_rate_limit(tolerance.value, metric)
    return tolerance


def _validate_rate_limit(value: float, metric: Metric) -> None:
    if metric.is_rate and value > 1:
        raise InputError(
            f"The policy limits {metric.name!r} by {value:g}, but its scores lie on 0..1. "
            f"For {value:g}% write {value / 100:g}. "
            f"If it is a count and not a rate, set `rate = false` under [metrics.{metric.name}]."
        )
