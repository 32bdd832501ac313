"""The report of a sequential test."""

from evaldash.analysis.sequential import SprtResult
from evaldash.errors import format_name_list
from evaldash.model import formatting
from evaldash.reports.blocks import Block, Bullets, Heading, Paragraph


def build_sprt_report(result: SprtResult) -> list[Block]:
    """Return the blocks that `evaldash sprt` prints."""
    heading = Heading(format_headline(result), 1)
    if result.refusal:
        return [heading]
    return [
        heading,
        Paragraph(describe_evidence(result)),
        Paragraph(describe_method(result)),
        Bullets(list_notes(result)),
    ]


def format_headline(result: SprtResult) -> str:
    """Return the decision, and whether to stop."""
    items = formatting.format_count(result.n_used, "item")
    if result.refusal:
        return f"No decision: the runs cannot be compared, because {result.refusal}."
    if result.decision == "regression":
        return f"Regression: stop. Decided after {items}."
    if result.decision == "no_regression":
        delta = formatting.format_magnitude(result.metric, result.config.delta)
        return f"No regression of {delta}: stop. Decided after {items}."
    if result.held_by_errors:
        return f"Continue: {items} show no regression, but {len(result.errors):,} more have no score."
    if result.finished:
        return f"No decision after {items}, and the test has ended. Run the gate on the complete run."
    return f"Continue: undecided after {items}. The test uses at most {result.cap:,}."


def describe_evidence(result: SprtResult) -> str:
    """Return the log-likelihood ratio with its bounds, and the observed change."""
    ratio = (
        f"Log-likelihood ratio: {result.llr:.2f} (regression at {result.upper:.2f}, "
        f"no regression at {result.lower:.2f})."
    )
    if result.observed_delta is None:
        return ratio
    change = formatting.format_delta(result.metric, result.observed_delta)
    caveat = " Stopping early tends to overstate it." if result.decision == "regression" else ""
    return f"{ratio} Change on these items: {change}.{caveat}"


def describe_method(result: SprtResult) -> str:
    """Return the test's reference and error rates."""
    config = result.config
    references = {
        "history": f"its mean over {result.reference_runs} runs",
        "baseline": "its score in the baseline",
        "rate": f"the stated rate of {formatting.format_score(result.metric, config.rate)}",
    }
    delta = formatting.format_magnitude(result.metric, config.delta)
    return (
        f"Each item is compared with {references[result.against]}. The false-positive rate is at most "
        f"{config.alpha * 100:g}%, and the false-negative rate at most {config.beta * 100:g}% "
        f"for a loss of {delta}."
    )


def list_notes(result: SprtResult) -> list[str]:
    """Return the caveats about unused results, the item order and errors."""
    notes = []
    if result.waiting_for is not None:
        notes.append(
            f"Only {result.n_used:,} of {result.n_results:,} results can be used so far, because the buckets "
            f"must stay in proportion. Bucket {result.waiting_for!r} is needed next."
        )
    if not result.in_order:
        notes.append(
            "These items were not run in the seeded order, so the error rates hold only if their order was "
            f"random. `evaldash sample --seed {result.config.seed}` lists the order to run."
        )
    if result.errors:
        items = formatting.format_count(len(result.errors), "item has", "items have")
        note = f"{items} no score: {format_name_list(result.errors)}."
        if result.held_by_errors:
            note += " Failures there could change the decision, so rerun them."
        notes.append(note)
    return notes
