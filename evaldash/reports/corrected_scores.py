"""Corrected scores as part of a report."""

from collections.abc import Sequence

from evaldash.analysis.corrected_scores import CorrectedChange, CorrectedScore
from evaldash.model.formatting import (
    format_count,
    format_delta,
    format_delta_interval,
    format_score,
    format_score_interval,
    truncate_middle,
)
from evaldash.model.metric import Metric
from evaldash.reports.blocks import Block, Bullets, Heading, Table

HEADING = "Corrected by human labels"


def build_corrected_blocks(corrected: CorrectedChange | None) -> list[Block]:
    """Return the section of a comparison's report on its corrected scores, which is empty for None."""
    if corrected is None:
        return []
    metric = corrected.metric
    blocks: list[Block] = [
        Heading(HEADING),
        Bullets([*describe_corrected_change(corrected), *corrected.warnings]),
    ]
    change_rows = []
    if corrected.delta is not None:
        change_rows.append(
            [
                "Change",
                format_delta(metric, corrected.raw_delta),
                format_delta(metric, corrected.delta),
                format_delta_interval(metric, corrected.ci),
                f"{corrected.label_count:,}",
            ]
        )
    scores = [corrected.baseline, corrected.candidate]
    return blocks + build_score_table(metric, scores, corrected.confidence, change_rows)


def describe_corrected_change(corrected: CorrectedChange) -> list[str]:
    """Return sentences on the corrected change, the grader's part in the raw one, and the labels needed."""
    metric = corrected.metric
    if corrected.delta is None:
        return [f"The change is not corrected, because {corrected.reason}."]
    interval = ""
    if corrected.ci is not None:
        interval = f" ({corrected.confidence * 100:g}% CI {format_delta_interval(metric, corrected.ci)})"
    sample = format_count(corrected.label_count, "item" if corrected.is_paired else "label")
    sentences = [
        f"The corrected change is {format_delta(metric, corrected.delta)}{interval}, against the grader's "
        f"{format_delta(metric, corrected.raw_delta)}. This takes the {sample} to be a random sample."
    ]
    if corrected.grader_fraction is not None:
        is_majority = corrected.grader_fraction > 0.5
        sentences.append(
            f"The raw change is {'mostly' if is_majority else 'partly'} the grader's: an estimated "
            f"{corrected.grader_fraction:.0%} of it."
        )
    elif corrected.is_raw_delta_excluded:
        sentences.append("The raw change is outside that interval: the grader misses part of the change.")
    if corrected.ci is None:
        return sentences
    if corrected.additional_label_count == 0:
        sentences.append("The interval excludes zero, so no more labels are needed to show the direction.")
    elif corrected.additional_label_count is None:
        sentences.append(
            "A change of this size would not be distinguishable from zero even with every item labelled."
        )
    else:
        more_items = format_count(corrected.additional_label_count, "more item")
        sentences.append(
            f"About {more_items}, labelled in both runs, would distinguish this change from zero."
        )
    return sentences


def build_score_table(
    metric: Metric,
    scores: Sequence[CorrectedScore],
    confidence: float,
    extra_rows: Sequence[Sequence[str]] = (),
) -> list[Block]:
    """Return a table of those of `scores` that are corrected, followed by `extra_rows`. Empty if none is."""
    rows = [
        [
            truncate_middle(score.run_id),
            format_score(metric, score.raw_score),
            format_score(metric, score.estimate.mean),
            format_score_interval(metric, score.estimate.ci),
            f"{score.label_count:,}",
        ]
        for score in scores
        if score.estimate is not None
    ]
    header = ["Run", "Grader", "Corrected", f"{confidence * 100:g}% CI", "Labels"]
    return [Table(header, [*rows, *extra_rows], "lrrrr")] if rows else []
