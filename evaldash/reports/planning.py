"""The report of a plan."""

import math

from evaldash.analysis.planning import GateStatus, Plan, PowerEstimate
from evaldash.model import formatting
from evaldash.model.formatting import FormattedNumber
from evaldash.reports.blocks import Block, Bullets, Heading, Paragraph, Table
from evaldash.stats.history import MIN_REFERENCE_RUNS
from evaldash.stats.planning import ASSUMED_NOISE_FRACTION

DEFAULT_MAX_BUCKETS = 30
UNATTAINABLE = FormattedNumber("unattainable", math.inf)
TEST_TITLES = {"paired": "Two-run test", "history": "History test"}

_MAX_DISPLAYED_POWER = 0.99
# The title of each variance component, and what reduces it.
_VARIANCE_SOURCES = {
    "items": ("Between items", "pairing"),
    "repeats": ("Between repeats of an item", "more items or repeats"),
    "item_runs": ("Of one item, between runs", "more items"),
    "runs": ("Shared by a whole run", "only more runs"),
}


def build_plan_report(plan: Plan) -> list[Block]:
    """Return the blocks that `evaldash plan` prints."""
    noun = get_change_noun(plan)
    caveats = [describe_noise_caveat(plan), describe_gate_caveat(plan)]
    blocks: list[Block] = [
        Heading(f"Plan for {plan.suite}: {plan.metric.name}", 1),
        Paragraph(describe_noise_source(plan)),
        *(Paragraph(caveat) for caveat in caveats if caveat),
        Bullets([describe_noise_floor(plan), describe_sensitivity(plan), describe_recommendation(plan)]),
        Heading(f"To detect {describe_target_change(plan)}"),
        build_power_table(plan),
        Paragraph(describe_test(plan)),
        Heading("Variance components"),
        build_variance_table(plan),
        Heading(f"Minimum detectable {noun} by suite size"),
        build_size_table(plan),
    ]
    if plan.buckets:
        blocks += [Heading("Buckets, least sensitive first"), build_bucket_table(plan)]
    return blocks


def get_change_noun(plan: Plan) -> str:
    """Return the noun for a change of the plan's metric in its bad direction."""
    return "drop" if plan.metric.higher_is_better else "rise"


def describe_target_change(plan: Plan) -> str:
    """Return the change to detect: `a drop of 3.0 points`."""
    return f"a {get_change_noun(plan)} of {formatting.format_magnitude(plan.metric, plan.drop)}"


def describe_noise_source(plan: Plan) -> str:
    """Return the suite's size and expected score, and the data that its noise was measured on."""
    items = formatting.format_count(plan.n_items, "item")
    repeats = f" with {plan.repeats:.3g} repeats each" if plan.repeats > 1 else ""
    suite = (
        f"{items}{repeats}; expected {plan.metric.name} {formatting.format_score(plan.metric, plan.score)}."
    )
    match plan.noise_source:
        case "runs":
            return f"{suite} Noise is measured on {plan.noise.run_count} runs, up to {plan.run_id}."
        case "repeats":
            return f"{suite} Noise is measured on the repeats in {plan.run_id}."
        case "assumed":
            return f"{suite} Run {plan.run_id} has no repeats, and follows no comparable run of its model."


def describe_noise_caveat(plan: Plan) -> str | None:
    """Return why the noise estimate is unreliable, or None if there are enough runs."""
    if plan.noise_source == "assumed":
        return (
            f"These figures are a guess: {ASSUMED_NOISE_FRACTION:.0%} of the variance is assumed to be "
            "noise. A second run would measure it."
        )
    if plan.noise.variances.runs is None:
        return (
            f"Noise that is shared by a whole run is left out, because fewer than {MIN_REFERENCE_RUNS} runs "
            "cannot separate it from a real change. The noise floor may be higher."
        )
    return None


def describe_gate_caveat(plan: Plan) -> str | None:
    """Return how the gate differs from the test that the plan describes, or None if it does not."""
    gate = plan.gate
    match gate.status:
        case GateStatus.NOT_TESTED:
            return (
                f"The gate does not test {plan.metric.name} for significance, because the policy gives it no "
                "min_drop. These figures are for the test in evaldash compare."
            )
        case GateStatus.UNPAIRED:
            return "The policy makes the gate run an unpaired test. These figures are for a paired test."
        case GateStatus.NO_BASELINE:
            return (
                "There is no baseline, so the gate checks only the floors. These figures apply once run "
                f"{plan.run_id} is signed off."
            )
        case GateStatus.STALE_BASELINE:
            return (
                f"The baseline {gate.baseline_run_id} is not comparable with run {plan.run_id}. These "
                "figures apply once that run is signed off."
            )
        case GateStatus.TESTED if plan.history and not plan.uses_history:
            return (
                f"The baseline {gate.baseline_run_id} has fewer than {MIN_REFERENCE_RUNS} reference runs, "
                "so the gate uses the two-run test. Sign off a recent run to enable the history test."
            )
    return None


def describe_noise_floor(plan: Plan) -> str:
    floor = formatting.format_magnitude(plan.metric, plan.noise.floor)
    return f"Noise floor: {floor}. 95% of the differences between unchanged runs are smaller."


def describe_sensitivity(plan: Plan) -> str:
    size = format_detectable_drop(plan, plan.gate_estimate.detectable_drop)
    return f"Minimum detectable {get_change_noun(plan)}: {size} at {plan.power:.0%} power."


def describe_recommendation(plan: Plan) -> str:
    """Return the power at the plan's drop, and the sample size that reaches the target power."""
    estimate = plan.gate_estimate
    power = f"Power to detect {describe_target_change(plan)}: {format_power(estimate.power)}."
    if estimate.items_needed is None:
        is_possible_drop = plan.drop <= plan.noise.mean_score - plan.noise.min_score
        reason = (
            ", because of noise shared by whole runs"
            if plan.noise.variances.runs and is_possible_drop
            else ""
        )
        return f"{power} No number of items reaches {plan.power:.0%}{reason}."
    items = formatting.format_count(estimate.items_needed, "item")
    if estimate.power >= plan.power:
        return f"{power} {items} would be enough for {plan.power:.0%}."
    repeats = f", or {estimate.repeats_needed:,} repeats per item" if estimate.repeats_needed else ""
    return f"{power} Reaching {plan.power:.0%} takes {items}{repeats}."


def describe_test(plan: Plan) -> str:
    """Return the test that the headline figures are for, with its significance level and assumptions."""
    noun = get_change_noun(plan)
    title = TEST_TITLES["history" if plan.uses_history else "paired"].lower()
    sentences = [
        f"The figures are for the {title}, one-sided at {plan.test_alpha:.3g} (its part of alpha = "
        f"{plan.alpha:g}), and for a {noun} that is spread over all items."
    ]
    if not plan.history:
        sentences.append(f"The history test needs {MIN_REFERENCE_RUNS} comparable runs.")
    if plan.gate.min_drop:
        min_drop = formatting.format_magnitude(plan.metric, plan.gate.min_drop)
        sentences.append(f"The gate ignores a significant {noun} of less than {min_drop} (min_drop).")
    return " ".join(sentences)


def build_power_table(plan: Plan) -> Table:
    """Return the sensitivity of the two-run test and of the history test."""
    rows = [_format_power_row(plan, "paired", plan.paired)]
    if plan.history:
        rows.append(_format_power_row(plan, "history", plan.history))
    header = ["Test", "Power", "Items needed", "Or repeats", f"Minimum detectable {get_change_noun(plan)}"]
    return Table(header, rows, align="lrrrr")


def build_variance_table(plan: Plan) -> Table:
    """Return each variance component's share of one result, and of the noise of a run's mean."""
    rows = []
    for row in plan.variance:
        title, remedy = _VARIANCE_SOURCES[row["source"]]
        rows.append([title, _format_fraction(row["share"]), _format_fraction(row["noise_share"]), remedy])
    return Table(["Source", "Of one result", "Of a run's noise", "Reduced by"], rows, align="lrrl")


def build_size_table(plan: Plan) -> Table:
    """Return the minimum detectable drop of each test, for other numbers of items."""
    tests = list(TEST_TITLES) if plan.history else ["paired"]
    rows = [
        [
            formatting.format_integer(int(row["n_items"] or 0)),
            *(format_detectable_drop(plan, row[test]) for test in tests),
        ]
        for row in plan.sizes
    ]
    return Table(["Items", *(TEST_TITLES[test] for test in tests)], rows, align="rrr")


def build_bucket_table(plan: Plan, max_rows: int = DEFAULT_MAX_BUCKETS) -> Table:
    """Return the noise floor and minimum detectable drop of the `max_rows` least sensitive buckets."""
    rows = [
        [
            formatting.truncate_middle(row["bucket"]),
            formatting.format_integer(row["n_items"]),
            formatting.format_score(plan.metric, row["score"]),
            formatting.format_magnitude(plan.metric, row["noise_floor"]),
            format_detectable_drop(plan, row["detectable_drop"]),
        ]
        for row in plan.buckets[:max_rows]
    ]
    header = ["Bucket", "Items", "Score", "Noise floor", f"Minimum detectable {get_change_noun(plan)}"]
    return Table(header, rows, align="lrrrr", omitted_row_count=len(plan.buckets) - len(rows))


def format_detectable_drop(plan: Plan, drop: float | None) -> FormattedNumber:
    return UNATTAINABLE if drop is None else formatting.format_magnitude(plan.metric, drop)


def format_required_count(count: int | None) -> FormattedNumber:
    return UNATTAINABLE if count is None else formatting.format_integer(count)


def format_power(power: float) -> FormattedNumber:
    """Return `power` as a percentage that never rounds up to 100%."""
    if power > _MAX_DISPLAYED_POWER:
        return FormattedNumber(f"over {_MAX_DISPLAYED_POWER:.0%}", power * 100)
    return _format_fraction(power)


def _format_power_row(plan: Plan, test: str, estimate: PowerEstimate) -> list[str]:
    return [
        TEST_TITLES[test],
        format_power(estimate.power),
        format_required_count(estimate.items_needed),
        format_required_count(estimate.repeats_needed),
        format_detectable_drop(plan, estimate.detectable_drop),
    ]


def _format_fraction(fraction: float | None) -> FormattedNumber:
    if fraction is None:
        return FormattedNumber(formatting.MISSING_VALUE)
    return FormattedNumber(f"{fraction:.0%}", fraction * 100)
