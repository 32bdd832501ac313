"""Comparisons with assumed scores in place of missing ones: the worst case, and the case of no change."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.pairing import Pairing
from evaldash.analysis.reference import ReferenceWindow
from evaldash.analysis.scales import get_scale
from evaldash.model.arrays import BoolArray, FloatArray, IntArray, find_indices, take_values
from evaldash.model.metric import TOLERANCE, Status
from evaldash.model.scores import Scores
from evaldash.model.snapshot import HoldoutSummary, Snapshot


def impute_worst_scores(comparison: Comparison, metric_names: Sequence[str]) -> Comparison | None:
    """Return `comparison` with the candidate's missing results at the worst score. None if it has none."""
    scores = {}
    holdout = dict(comparison.pairing.candidate.holdout)
    imputed = np.zeros(len(comparison.pairing.ids), bool)
    for name in metric_names:
        selected = comparison.select_metric(name)
        accounting = selected.accounting
        if not accounting.missing_count or (score_range := _find_score_range(selected)) is None:
            continue
        worst = score_range[0]
        padded = _append_repeats(
            selected.scores.candidate, accounting.missing_repeats, worst, selected.metric.reducer
        )
        scores[name] = _fill_scores(padded, accounting.excess_errors | accounting.absent, worst)
        imputed |= accounting.missing
        if accounting.missing_holdout_count:
            holdout[name] = holdout.get(name, HoldoutSummary()) + HoldoutSummary(
                0, accounting.missing_holdout_count, worst, 0.0
            )
    return _replace_candidate(comparison, scores, imputed, holdout) if scores else None


def impute_baseline_scores(comparison: Comparison, metric_names: Sequence[str]) -> Comparison | None:
    """Return `comparison` as if the errored and absent items had not changed. None if there are none.

    A missing item with no usable baseline score gets the best score, and an ordinary error is left out.
    """
    scores = {}
    imputed = np.zeros(len(comparison.pairing.ids), bool)
    for name in metric_names:
        selected = comparison.select_metric(name)
        accounting = selected.accounting
        missing = accounting.excess_errors | accounting.absent
        if not (missing | accounting.errored).any() or (score_range := _find_score_range(selected)) is None:
            continue
        assumed = np.where(missing, score_range[1], np.nan)
        if selected.pairing.find_incomparability_reason(name) is None:
            baseline = selected.scores.baseline.value
            assumed = np.where(np.isnan(baseline), assumed, baseline)
        filled = (missing | accounting.errored) & ~np.isnan(assumed)
        scores[name] = _fill_scores(selected.scores.candidate, filled, assumed)
        imputed |= filled
    if not imputed.any():
        return None
    return _replace_candidate(comparison, scores, imputed, comparison.pairing.candidate.holdout)


def pair_unguarded_items(comparison: Comparison, metric_names: Sequence[str]) -> Comparison | None:
    """Return `comparison` with the largest loss that its unguarded items could hide. None if it is zero.

    An unguarded item's assumed baseline score is its last known one, or else the best. It never counts as a
    gain, and an added item that lost nothing stays unpaired, so that it cannot dilute a loss.
    """
    pairing = comparison.pairing
    scores = {name: pairing.pair_scores(name).baseline for name in pairing.baseline.scores}
    references = {comparison.metric.name: comparison.reference, **comparison.gated_metrics}
    in_baseline = pairing.in_baseline.copy()
    hides_loss = False
    for name in metric_names:
        selected = comparison.select_metric(name)
        unguarded = selected.accounting.unguarded
        if not (unguarded.any() and selected.comparable and (score_range := _find_score_range(selected))):
            continue
        candidate = selected.scores.candidate.value
        assumed = _find_last_known_scores(selected, default=score_range[1])
        lost = unguarded & (selected.metric.sign * (assumed - candidate) > TOLERANCE * np.abs(assumed))
        paired = lost | (unguarded & ~pairing.added)
        scores[name] = _fill_scores(scores[name], paired, np.where(lost, assumed, candidate))
        if selected.reference:
            references[name] = _fill_history(selected, paired, scores[name].value)
        in_baseline |= paired
        hides_loss |= bool(lost.any())
    if not hides_loss:
        return None
    indices = np.flatnonzero(in_baseline)
    items = pairing.build_items(pairing.baseline)
    baseline = replace(
        pairing.baseline,
        items=replace(items, fingerprint=np.zeros_like(items.fingerprint)).take(indices),
        scores={name: values.take(indices) for name, values in scores.items()},
    )
    return replace(
        comparison,
        pairing=Pairing(baseline, pairing.candidate),
        reference=references[comparison.metric.name],
        gated_metrics={name: references[name] for name in comparison.gated_metrics},
    )


def count_errors_as_failures(snapshot: Snapshot) -> Snapshot:
    """Return `snapshot` with each errored item and repeat at the worst score, on metrics that have one."""
    scores, holdout = dict(snapshot.scores), dict(snapshot.holdout)
    for name, original in snapshot.scores.items():
        worst = find_worst_score(snapshot, name)
        if worst is None:
            continue
        errored_repeats = (original.repeat_count - original.scored_count) * (
            original.status == Status.OK.value
        )
        padded = _append_repeats(original, errored_repeats, worst, snapshot.info.metrics[name].reducer)
        filled = _fill_scores(padded, original.status == Status.ERROR.value, worst)
        scores[name] = replace(
            filled, scored_count=np.where(filled.status == Status.OK.value, filled.repeat_count, 0)
        )
        totals = holdout.get(name)
        if totals and totals.n < totals.n_items:
            holdout[name] = totals + HoldoutSummary(0, totals.n_items - totals.n, worst, 0.0)
    return replace(snapshot, scores=scores, holdout=holdout)


def count_history_errors_as_failures(
    reference: ReferenceWindow, baseline: Snapshot, metric_name: str
) -> ReferenceWindow:
    """Return `reference` with its errors at the worst score.

    History holds no statuses. An error is a gap after an item's first score, or any gap of an item that
    errored in `baseline`.
    """
    worst = find_worst_score(baseline, metric_name) if metric_name in baseline.scores else None
    if worst is None:
        return reference
    has_score = ~np.isnan(reference.values)
    status = take_values(
        baseline.scores[metric_name].status, find_indices(reference.ids, baseline.items.ids), Status.ABSENT
    )
    was_run = np.logical_or.accumulate(has_score, axis=0) | (status == Status.ERROR.value)
    values = np.where(was_run & ~has_score, np.float32(worst), reference.values)
    return ReferenceWindow(reference.run_ids, reference.ids, values)


def find_worst_score(snapshot: Snapshot, metric_name: str) -> float | None:
    """Return the bad end of the metric's scale, or None where it has none, as for latency."""
    minimum, maximum = get_scale(snapshot, metric_name)
    worst = minimum if snapshot.info.metrics[metric_name].higher_is_better else maximum
    return worst if math.isfinite(worst) else None


def _find_score_range(comparison: Comparison) -> tuple[float, float] | None:
    """Return the worst and the best score: the ends of the scale, or else the extremes of the two runs."""
    metric, pairing = comparison.metric, comparison.pairing
    observed = np.concatenate([comparison.scores.baseline.value, comparison.scores.candidate.value])
    scale = get_scale(
        pairing.baseline if metric.name in pairing.baseline.scores else pairing.candidate, metric.name
    )
    known = np.concatenate([observed, scale])
    known = known[np.isfinite(known)]
    if not len(known):
        return None
    minimum, maximum = float(known.min()), float(known.max())
    if metric.higher_is_better:
        return minimum, maximum
    # No item takes zero seconds, so the best of an open-ended cost is the best one observed.
    return maximum, minimum if math.isfinite(scale[1]) else float(np.nanmin(observed, initial=maximum))


def _find_last_known_scores(comparison: Comparison, default: float) -> FloatArray:
    """Return each item's baseline score, or else its last one in the reference runs, or else `default`."""
    known = comparison.scores.baseline.value
    history = comparison.accounting.history
    for run_scores in () if history is None else history[::-1]:
        known = np.where(np.isnan(known), run_scores, known)
    return np.where(np.isnan(known), default, known)


def _fill_history(comparison: Comparison, mask: BoolArray, assumed: FloatArray) -> ReferenceWindow:
    """Return the reference with `assumed` as the last score, and any unknown one, of the items in `mask`."""
    assert comparison.reference is not None
    values = comparison.reference.align_scores(comparison.pairing.ids)
    unknown = mask & np.isnan(values).all(axis=0)
    values[:, unknown] = assumed[unknown]
    values[-1, mask] = assumed[mask]
    return ReferenceWindow(comparison.reference.run_ids, comparison.pairing.ids, values)


def _fill_scores(scores: Scores, mask: BoolArray, values: FloatArray | float) -> Scores:
    return replace(
        scores,
        value=np.where(mask, values, scores.value),
        status=np.where(mask, Status.OK.value, scores.status),
    )


def _append_repeats(scores: Scores, repeat_counts: IntArray, worst: float, reducer: str) -> Scores:
    """Return `scores` with `repeat_counts` more repeats of each item at the score `worst`."""
    if reducer == "max" or reducer.startswith("at_least"):  # a further failure changes nothing
        return scores
    if reducer == "min" or reducer.startswith("pass_all"):
        return _fill_scores(scores, repeat_counts > 0, worst)
    total_repeats = np.maximum(scores.scored_count + repeat_counts, 1)
    means = (scores.value * scores.scored_count + worst * repeat_counts) / total_repeats
    return _fill_scores(scores, repeat_counts > 0, means)


def _replace_candidate(
    comparison: Comparison,
    scores: Mapping[str, Scores],
    imputed: BoolArray,
    holdout: Mapping[str, HoldoutSummary],
) -> Comparison:
    """Return `comparison` with these candidate scores."""
    pairing = comparison.pairing
    candidate = replace(pairing.build_candidate(scores, pairing.in_candidate | imputed), holdout=holdout)
    return replace(comparison, pairing=Pairing(pairing.baseline, candidate))
