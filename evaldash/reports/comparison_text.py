"""The sentences and labels that describe a comparison, shared by reports and pages."""

from collections.abc import Mapping
from typing import Any

from evaldash.analysis.accounting import MAX_ERROR_FRACTION
from evaldash.analysis.comparison import Comparison
from evaldash.analysis.difference import Difference
from evaldash.analysis.flips import FlipCause
from evaldash.errors import format_name_list
from evaldash.gating.checks import HOLDOUT_LABEL
from evaldash.model import formatting
from evaldash.model.formatting import FormattedNumber
from evaldash.model.metric import Metric
from evaldash.model.run_info import RunInfo
from evaldash.stats.intervals import Estimate

MAX_NAME_LENGTH = 40
FLIP_CAUSE_LABELS = {
    FlipCause.LIKELY: "likely",
    FlipCause.POSSIBLE: "possibly",
    FlipCause.FLAKY: "unlikely: flaky",
    FlipCause.ALREADY_FAILING: "no: already failing",
    FlipCause.ALREADY_PASSING: "no: already passing",
    FlipCause.UNKNOWN: "unknown",
}

_HEADLINE_LABELS = {"worse": "Worse", "better": "Better", "none": "No clear change"}
_MAX_HEADLINE_BUCKETS = 4
_MIN_PAIRED_FRACTION = 0.95  # below it, the headline states how many items were paired
_MIN_STEADY_PASS_RATE = 0.8  # below it, a steady item is described as only recently steady
_MAX_DISPLAYED_POWER = 0.99  # rounding to 100% would claim certainty


def format_headline(comparison: Comparison) -> str:
    """Return the result in one sentence. It leads with missing results, which the statistics leave out."""
    if comparison.incomparability_reason:
        return f"Not comparable: {comparison.incomparability_reason}."
    sentence = _describe_paired_change(comparison)
    if missing := describe_missing_results(comparison):
        return f"Incomplete: {missing}; on the rest, {sentence[0].lower()}{sentence[1:]}"
    return sentence


def describe_missing_results(comparison: Comparison) -> str | None:
    """Return a clause on the errors beyond the reference rate and the skipped items, if there are any."""
    accounting = comparison.accounting
    clauses = []
    if accounting.excess_errors.any():
        reference_rate = accounting.reference_error_rate
        suffix = "" if reference_rate is None else f" (usually {reference_rate:.1%})"
        item_count = len(comparison.pairing.candidate.items)
        clauses.append(f"{accounting.errored.sum():,} of {item_count:,} items newly errored{suffix}")
    skipped_count = int((accounting.absent & comparison.pairing.shared).sum())
    if skipped_count > MAX_ERROR_FRACTION * comparison.pairing.shared.sum():
        clauses.append(f"{formatting.format_count(skipped_count, 'item was', 'items were')} newly skipped")
    return " and ".join(clauses) or None


def _describe_paired_change(comparison: Comparison) -> str:
    """Return the change of the paired items. Worse buckets are named whatever the overall result."""
    overall = comparison.overall
    label = _HEADLINE_LABELS[overall.change]
    change = describe_suite_change(comparison)
    if overall.change == "worse" and overall.loss <= 0:
        return f"Worse: steady items broke, offset by gains on flaky items ({change})."
    worse_buckets = format_name_list(list_worse_buckets(comparison), _MAX_HEADLINE_BUCKETS)
    if not worse_buckets:
        return f"{label}: {change}."
    if overall.change == "worse":
        return f"{label}: {change}, most clearly in {worse_buckets}."
    return f"{label} overall, but worse in {worse_buckets}: {change}."


def list_worse_buckets(comparison: Comparison) -> list[str]:
    """Return the display names of the buckets, and of the holdout, that are significantly worse."""
    buckets = comparison.buckets if len(comparison.buckets) > 1 else []
    names = [
        formatting.truncate_middle(bucket.bucket or "", MAX_NAME_LENGTH)
        for bucket in buckets
        if bucket.change == "worse"
    ]
    if comparison.holdout and comparison.holdout.change == "worse":
        names.append(HOLDOUT_LABEL)
    return names


def describe_suite_change(comparison: Comparison) -> str:
    """Return a clause on the overall change, which says so if it omits the holdout or unpaired items."""
    overall, holdout = comparison.overall, comparison.holdout
    change = describe_difference(overall)
    if holdout and holdout.delta is not None:
        holdout_change = formatting.describe_change(comparison.metric, holdout.delta)
        return f"{change} on the dev items; the holdout {holdout_change}"
    item_count = max(comparison.baseline.n_items, comparison.candidate.n_items)
    is_subset = overall.n_paired < _MIN_PAIRED_FRACTION * item_count or comparison.accounting.unguarded.any()
    if overall.n_paired and is_subset:
        return f"{change} on the {formatting.format_count(overall.n_paired, 'paired item')}"
    return change


def describe_difference(difference: Difference) -> str:
    """Return a clause such as `score fell 5.0 points, from 88.3% to 83.3%`."""
    metric = difference.metric
    if difference.delta is None or not (difference.baseline and difference.candidate):
        return f"{metric.name} has no paired scores"
    change = f"{metric.name} {formatting.describe_change(metric, difference.delta)}"
    candidate_score = formatting.format_score(metric, difference.candidate.mean)
    if formatting.is_zero_change(difference.delta):
        return f"{change} at {candidate_score}"
    return f"{change}, from {formatting.format_score(metric, difference.baseline.mean)} to {candidate_score}"


def describe_run(run: RunInfo) -> str:
    """Return the id of `run`, followed by its date, model, branch and commit."""
    details = [formatting.format_date(run.timestamp)]
    for name in "model", "branch":
        if name in run.labels:
            details.append(formatting.truncate_middle(run.labels[name], MAX_NAME_LENGTH))
    if "commit" in run.labels:
        details.append(formatting.format_commit(run.labels["commit"]))
    return f"{formatting.truncate_middle(run.run_id)} ({', '.join(details)})"


def format_estimate(metric: Metric, estimate: Estimate | None) -> str:
    """Return the mean, confidence interval and item count of `estimate`."""
    if estimate is None:
        return "no score"
    score = formatting.format_score(metric, estimate.mean)
    interval = f" ({formatting.format_score_interval(metric, estimate.ci)})" if estimate.ci else ""
    return f"{score}{interval} on {formatting.format_count(estimate.n, 'item')}"


def describe_two_run_test(difference: Difference) -> str:
    """Return the confidence interval and the two-run test. A significant gain shows its own p-value."""
    if difference.p_value is None:
        return "There are too few independent items to test the change."
    direction, p_value = "worse", difference.p_value
    if difference.change == "better" and difference.p_better is not None:
        direction, p_value = "better", difference.p_better
    test = (
        f'Two-run test for "{direction}" (one-sided, {difference.method}): '
        f"{formatting.format_p_value_clause(p_value)}."
    )
    if difference.ci is None:
        return test
    interval = formatting.format_delta_interval(difference.metric, difference.ci)
    return f"95% interval of the change: {interval}. {test}"


def describe_history_test(difference: Difference) -> str | None:
    """Return the result of the history test, or None if it was not run."""
    history = difference.history
    if history is None:
        return None
    relation = "equal to"
    if history.delta:
        magnitude = formatting.format_magnitude(difference.metric, history.delta)
        relation = f"{magnitude} {'worse' if history.delta < 0 else 'better'} than"
    return (
        f'History test for "worse": {formatting.format_p_value_clause(history.p_value)}. The candidate is '
        f"{relation} the mean of {history.run_count} reference runs. This test decides whether it is worse, "
        "because it accounts for flaky items."
    )


def describe_detectable_drop(difference: Difference) -> str | None:
    """Return the minimum detectable drop, or None if `difference` is already significantly worse."""
    if difference.change == "worse" or difference.delta is None:
        return None
    metric = difference.metric
    if difference.detectable_drop is None:
        return "There are too few items to detect a drop of any size at 80% power."
    noun = "drop" if metric.higher_is_better else "increase"
    size = formatting.format_magnitude(metric, difference.detectable_drop)
    sentence = f"Minimum detectable {noun}: {size} at 80% power."
    if difference.power is None:
        return sentence
    power = min(difference.power, _MAX_DISPLAYED_POWER)
    effect_size = formatting.format_magnitude(metric, difference.power_drop)
    return f"{sentence} The two-run test has {power:.0%} power at {effect_size}."


def describe_significance_level(comparison: Comparison) -> str:
    """Return the significance threshold, and how alpha is divided."""
    config = comparison.test_config
    return (
        f"A change is significant at an adjusted p of {config.family_alpha:g} or less: alpha "
        f"({config.alpha:g}) is split equally between the overall test and the buckets."
    )


def describe_holdout(comparison: Comparison) -> str | None:
    """Return the holdout's result and its gap to the dev items, or None if there is no holdout."""
    holdout = comparison.holdout
    if holdout is None:
        return None
    metric = comparison.metric
    if holdout.delta is None:
        sentence = f"Locked holdout: {format_estimate(metric, holdout.candidate)}."
    else:
        item_count = formatting.format_count(holdout.candidate.n if holdout.candidate else 0, "item")
        sentence = f"Locked holdout ({item_count}): {describe_difference(holdout)}."
    dev = comparison.overall.candidate
    if dev and holdout.candidate:
        gap = formatting.format_delta(metric, dev.mean - holdout.candidate.mean)
        sentence += f" Dev minus holdout is {gap}."
    return sentence


def format_change_label(difference: Difference) -> str:
    """Return the result of `difference` for a table cell."""
    if difference.delta is None:
        return "not paired"
    if not difference.metric.has_direction:
        return "direction unknown"
    if difference.change != "none":
        return difference.change
    return "too small to test" if difference.too_small else "not significant"


def format_adjusted_p_value(difference: Difference) -> FormattedNumber:
    """Return the adjusted p-value to show beside `format_change_label`: that of "better" beside "better"."""
    is_better = difference.change == "better"
    return formatting.format_p_value(difference.p_better_adjusted if is_better else difference.p_adjusted)


def format_item_score(metric: Metric, value: float | None, repeat_count: int = 1) -> FormattedNumber:
    """Return an item's score: `pass`, `fail`, a count such as `7/10` over repeats, or the number."""
    if value is None or not metric.is_rate:
        return formatting.format_score(metric, value)
    if metric.scale == "binary":
        if repeat_count > 1 and metric.reducer == "mean":
            return FormattedNumber(f"{round(value * repeat_count)}/{repeat_count}", value)
        if value in (0, 1):
            return FormattedNumber("pass" if (value == 1) == metric.higher_is_better else "fail", value)
    return formatting.format_number(value)


def describe_item_history(row: Mapping[str, Any]) -> str:
    """Return the mainline history of the item in `row`, which is from `Comparison.list_flipped_items`."""
    if row["past"] is None:
        return "too little history"
    state = row["past"].replace("_", " ")
    if row["past"] == "steady" and row["past_passes"] < _MIN_STEADY_PASS_RATE * row["past_runs"]:
        state = "recently steady"
    return f"{state}, passed {row['past_passes']} of {row['past_runs']}"


def describe_flip_cause(comparison: Comparison, row: Mapping[str, Any]) -> str:
    """Return the answer to "Caused by this change?" for `row`. Logic uses `Comparison.get_flip_cause`."""
    return FLIP_CAUSE_LABELS[comparison.get_flip_cause(row)]
