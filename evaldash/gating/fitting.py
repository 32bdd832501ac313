"""The commented policy that `evaldash init` writes, with thresholds outside each suite's noise."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evaldash.analysis.history import encode_buckets
from evaldash.errors import InputError
from evaldash.gating.baseline import Baseline
from evaldash.gating.checks import get_bound_name
from evaldash.gating.policy_schema import format_toml_key, format_toml_string
from evaldash.model import formatting
from evaldash.model.arrays import FloatArray, group_indices_by_code
from evaldash.model.metric import TOLERANCE, Metric
from evaldash.stats.noise import NoiseEstimate, estimate_noise

# benchmarks/gate.py measures the false-alarm rate and power that these constants give.
BOUND_FALSE_ALARM_RATE = 0.002  # for the overall floor, and again for all bucket floors together
ALLOWANCE_IN_NOISE_FLOORS = 1.5
MIN_RATE_ALLOWANCE = 0.02
MIN_RELATIVE_ALLOWANCE = 0.10
MAX_RELATIVE_ALLOWANCE = 4
MIN_DROP = 0.01

# A suite whose noise requires a wider allowance than this is reported as too small or too noisy to gate.
MAX_USEFUL_RATE_ALLOWANCE = 0.15
MAX_USEFUL_RELATIVE_ALLOWANCE = 0.25

# The distance from the mean score to its floor: for a rate, half the failure rate within these limits;
# on other scales, this fraction of the mean.
MIN_RATE_MARGIN = 0.02
MAX_RATE_MARGIN = 0.10
RELATIVE_MARGIN = 0.3

# The default bucket floor is this fraction of the suite's pass rate, capped, and rounded down to 5 points.
BUCKET_FLOOR_FRACTION = 0.65
MAX_BUCKET_FLOOR = 0.5

COMMENT_COLUMN = 26

PREAMBLE = """\
# The limits that `evaldash gate` checks for each suite. A limit set to false is not checked.

# dashboard_url = "https://evals.example.com"  # pull-request comments then link to the dashboard
# main_branch = "develop"                      # if it is neither main nor master

level = "release"    # the false-alarm rate: development 0.10, release 0.05, safety 0.01
correction = "holm"  # the multiple-testing correction for buckets; confirm = true uses a rerun instead

# Lanes (--lane): pr blocks, nightly only writes an issue body, release needs a sign-off.
"""


@dataclass(frozen=True)
class _MetricFit:
    """The thresholds that fit one metric's reference scores."""

    metric: Metric
    scores: FloatArray  # runs x items

    @cached_property
    def noise(self) -> NoiseEstimate | None:
        return estimate_noise(self.metric.sign * self.scores, bounds=self.metric.oriented_bounds)

    @property
    def mean_score(self) -> float:
        return self.metric.sign * self.noise.mean_score if self.noise else float(np.nanmean(self.scores))

    @property
    def bound(self) -> float | None:
        """The floor or ceiling. Its margin allows a few accepted losses, and is smaller for better scores."""
        if self.metric.is_rate:
            failure_rate = 1 - self.mean_score if self.metric.higher_is_better else self.mean_score
            margin = min(max(failure_rate / 2, MIN_RATE_MARGIN), MAX_RATE_MARGIN)
        else:
            margin = RELATIVE_MARGIN * abs(self.mean_score)
        return self.relax_bound(self.mean_score - self.metric.sign * margin, BOUND_FALSE_ALARM_RATE)

    @property
    def allowance(self) -> tuple[str, float]:
        """The policy key of the allowance, absolute or relative, and its value."""
        noise_allowance = ALLOWANCE_IN_NOISE_FLOORS * (self.noise.floor if self.noise else 0.0)
        if self.metric.is_rate:
            return "allowance", min(_round_up_to_percent(max(noise_allowance, MIN_RATE_ALLOWANCE)), 1)
        if self.metric.scale == "real" or not self.mean_score:
            allowance = max(noise_allowance, MIN_RELATIVE_ALLOWANCE * abs(self.mean_score))
            return "allowance", -_round_down(-allowance, self.metric)
        fraction = max(noise_allowance / self.mean_score, MIN_RELATIVE_ALLOWANCE)
        return "relative_allowance", min(_round_up_to_percent(fraction), MAX_RELATIVE_ALLOWANCE)

    def relax_bound(self, requested_bound: float, false_alarm_rate: float) -> float | None:
        """Return `requested_bound`, relaxed until noise crosses it with at most `false_alarm_rate`.

        The result is rounded, and is None if it reaches the end of the scale.
        """
        oriented_bound = self.metric.sign * requested_bound
        if self.noise:
            oriented_bound = min(oriented_bound, self.noise.compute_lower_quantile(false_alarm_rate))
        oriented_bound = _round_down(oriented_bound, self.metric)
        score_range = self.metric.oriented_bounds
        if score_range and oriented_bound <= score_range[0]:
            return None
        return self.metric.sign * oriented_bound + 0.0  # adding 0.0 turns -0.0 into 0.0


def format_suite_tables(suite: str, systems: Mapping[str, Baseline]) -> str:
    """Return the TOML tables of one suite.

    Args:
        suite: The suite's name.
        systems: Each system's latest run and reference windows, by name. Several get a table each.

    Raises:
        InputError: If a run has no score on its primary metric.
    """
    table_name = f"suites.{format_toml_key(suite)}"
    if len(systems) == 1:
        return _format_tables(table_name, *systems.values())
    return "\n".join(
        _format_tables(f"{table_name}.systems.{format_toml_key(system)}", baseline)
        for system, baseline in systems.items()
    )


def format_import_table(suite: str, options: Mapping[str, Any]) -> str:
    """Return the TOML table that holds the import `options` of `suite`, by option name."""
    lines = [
        "# How the suite's files are read. Each key is an option of `evaldash ingest`.",
        f"[suites.{format_toml_key(suite)}.import]",
    ]
    for name, value in options.items():
        if isinstance(value, Mapping):
            lines += [
                f"{name}.{format_toml_key(key)} = {format_toml_string(text)}" for key, text in value.items()
            ]
        elif isinstance(value, str):
            lines.append(f"{name} = {format_toml_string(value)}")
        else:
            lines.append(f"{name} = [{', '.join(map(format_toml_string, value))}]")
    return "\n".join([*lines, ""])


def _fit_metrics(baseline: Baseline) -> dict[str, _MetricFit]:
    """Return a fit for each metric that has a score, from its reference window if it has one."""
    snapshot = baseline.snapshot
    fits = {}
    for name, metric in snapshot.info.metrics.items():
        scores = snapshot.scores[name].value
        if metric.has_direction and not np.isnan(scores).all():
            window = baseline.references.get(name)
            fits[name] = _MetricFit(
                metric, window.align_scores(snapshot.items.ids) if window else scores[None]
            )
    return fits


def _format_tables(table_name: str, baseline: Baseline) -> str:
    """Return the primary metric's thresholds, and commented-out thresholds for the other metrics."""
    info = baseline.snapshot.info
    info.metrics[info.primary].require_direction()
    fits = _fit_metrics(baseline)
    if info.primary not in fits:
        scope = " outside the holdout" if baseline.snapshot.holdout else ""
        raise InputError(f"Run {info.run_id!r} scored no item{scope}, so there is nothing to fit to.")
    primary_fit = fits.pop(info.primary)
    bound_key = get_bound_name(primary_fit.metric)
    min_drop_key = "min_drop" if primary_fit.metric.is_rate else "relative_min_drop"
    default_bucket_bound, bucket_bounds = _fit_bucket_bounds(primary_fit, baseline)

    lines = [
        f"[{table_name}]",
        _format_noise_comment(primary_fit),
        *_format_allowance_warning(primary_fit),
        _format_setting(bound_key, primary_fit.bound, "limits the total of many small accepted losses"),
        _format_setting(
            f"bucket_{bound_key}", default_bucket_bound, "catches a bucket that the overall score hides"
        ),
        _format_setting(*primary_fit.allowance, "the largest loss against the baseline that passes"),
        _format_setting(min_drop_key, MIN_DROP, "a significant loss below this passes"),
    ]
    if bucket_bounds:
        lines += [
            "",
            f"# These buckets are too weak or too noisy for bucket_{bound_key}.",
            f"[{table_name}.buckets]",
        ]
        lines += [
            f"{format_toml_key(name)}.{bound_key} = {_format_value(bound)}"
            for name, bound in bucket_bounds.items()
        ]
    for name, fit in fits.items():
        allowance_key, allowance = fit.allowance
        lines += [
            "",
            _format_noise_comment(fit),
            "# To gate it too, uncomment these lines.",
            f"# [{table_name}.metrics.{format_toml_key(name)}]",
            f"# {allowance_key} = {_format_value(allowance)}",
        ]
        if fit.metric.is_rate:
            lines.append(f"# {get_bound_name(fit.metric)} = {_format_value(fit.bound)}")
    return "\n".join([*lines, ""])


def _fit_bucket_bounds(fit: _MetricFit, baseline: Baseline) -> tuple[float | None, dict[str, float | None]]:
    """Return the default bound for buckets, and a looser one for each bucket whose noise would cross it."""
    metric = fit.metric
    if not metric.is_rate:
        return None, {}
    pass_rate = fit.mean_score if metric.higher_is_better else 1 - fit.mean_score
    min_pass_rate = math.floor(20 * min(MAX_BUCKET_FLOOR, BUCKET_FLOOR_FRACTION * pass_rate)) / 20
    if not min_pass_rate:
        return None, {}
    default_bound = min_pass_rate if metric.higher_is_better else round(1 - min_pass_rate, 2)
    choose_looser = min if metric.higher_is_better else max

    codes, names = encode_buckets(baseline.snapshot.items.bucket)
    bucket_bounds = {}
    for name, item_indices in zip(names, group_indices_by_code(codes, len(names)), strict=True):
        bucket_fit = _MetricFit(metric, fit.scores.take(item_indices, axis=1))
        if np.isnan(bucket_fit.scores).all():
            continue
        requested_bound = choose_looser(default_bound, bucket_fit.mean_score)
        bound = bucket_fit.relax_bound(requested_bound, BOUND_FALSE_ALARM_RATE / len(names))
        if bound != default_bound:
            bucket_bounds[name] = bound
    return default_bound, bucket_bounds


def _format_noise_comment(fit: _MetricFit) -> str:
    """Return a one-line comment with the metric's mean score and noise floor."""
    text = f"{fit.metric.name} is about {formatting.format_score(fit.metric, fit.mean_score)}"
    if fit.noise:
        basis = (
            f"measured on {fit.noise.run_count} runs" if fit.noise.is_measured else "estimated from one run"
        )
        text += (
            "; unchanged runs differ by up to "
            f"{formatting.format_magnitude(fit.metric, fit.noise.floor)} ({basis})"
        )
    # A line break in a metric's name must not end the comment.
    return "# " + "".join(character if character.isprintable() else " " for character in text) + "."


def _format_allowance_warning(fit: _MetricFit) -> list[str]:
    """Return comment lines that explain an allowance too wide to be useful, or no lines."""
    key, allowance = fit.allowance
    allowance_text: str
    if fit.metric.is_rate and allowance > MAX_USEFUL_RATE_ALLOWANCE:
        allowance_text = formatting.format_magnitude(fit.metric, allowance)
    elif key == "relative_allowance" and allowance > MAX_USEFUL_RELATIVE_ALLOWANCE:
        allowance_text = f"{allowance:.0%}"
    else:
        return []
    if fit.noise and fit.noise.variances.runs:
        cause = "This suite is too noisy to gate: its runs share noise, so"
        remedy = "Find what varies between runs"
    else:
        cause = (
            f"This suite is too small to gate: with {formatting.format_count(fit.scores.shape[1], 'item')},"
        )
        remedy = "Add items or mainline runs"
    return [
        f"# {cause} the allowance must be {allowance_text} to exceed the noise.",
        f"# Smaller losses can pass. {remedy}, then refit with `evaldash init --out -`.",
    ]


def _round_up_to_percent(value: float) -> float:
    return math.ceil(100 * value) / 100


def _round_down(value: float, metric: Metric) -> float:
    """Round `value` down to a percentage point for a rate, and otherwise to two significant digits."""
    step = 0.01 if metric.is_rate or not value else 10.0 ** (math.floor(math.log10(abs(value))) - 1)
    return float(f"{math.floor(value / step + TOLERANCE) * step:.12g}")


def _format_value(value: float | None) -> str:
    return "false" if value is None else f"{value:.12g}"


def _format_setting(key: str, value: float | None, comment: str) -> str:
    assignment = f"{key} = {_format_value(value)}"
    return f"{assignment:<{COMMENT_COLUMN}} # {comment}"
