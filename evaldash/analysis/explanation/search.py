"""The whole search: every family of patterns under one error rate, reduced to a few findings."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.explanation.findings import Example, Explanation, Finding, Matcher
from evaldash.analysis.explanation.messages import find_message_patterns
from evaldash.analysis.explanation.outputs import OutputSearch
from evaldash.analysis.explanation.patterns import Pattern, select_patterns
from evaldash.analysis.explanation.population import Population, build_population
from evaldash.analysis.explanation.slices import find_slice_patterns
from evaldash.model.arrays import StringArray
from evaldash.model.run import Run
from evaldash.stats.patterns import MIN_SUPPORT

DEFAULT_ALPHA = 0.05

# Each family's fraction of alpha. Changes of format are few, so their own fraction keeps them detectable.
SLICE_FRACTION = 0.45
FORMAT_FRACTION = 0.25
MESSAGE_FRACTION = 0.2
PHRASE_FRACTION = 0.1

EXAMPLE_LENGTH = 160
EXAMPLE_CONTEXT = 40  # characters before the first match
MAX_LISTED_BUCKETS = 2
MIN_LISTED_BUCKET_COVERAGE = 0.9  # buckets are named if so few hold this fraction of a finding's items


def find_explanation(
    comparison: Comparison,
    baseline: Run | None,
    candidate: Run,
    *,
    excluded_ids: Sequence[StringArray] = (),
    bucket: str | None = None,
    item_ids: Collection[str] | None = None,
    alpha: float = DEFAULT_ALPHA,
) -> Explanation:
    """Return what the regressed items of `comparison` have in common.

    Args:
        comparison: The comparison, which supplies the scores.
        baseline: The baseline's run, or None if its texts are unavailable. Outputs are then not compared.
        candidate: The candidate's run.
        excluded_ids: Items to leave out, besides those that either run marks as holdout.
        bucket: Search only the items of this bucket.
        item_ids: Explain only these of the regressed items. The comparison items stay the same.
        alpha: The accepted probability of any finding when nothing changed.
    """
    explanation = Explanation(
        baseline=comparison.baseline,
        candidate=comparison.candidate,
        metric=comparison.metric,
        alpha=alpha,
        incomparability_reason=comparison.incomparability_reason,
    )
    if not comparison.comparable:
        return explanation
    marked_ids = [run.holdout_ids for run in (baseline, candidate) if run is not None]
    population = build_population(
        comparison,
        baseline,
        candidate,
        holdout_ids=pa.concat_arrays([*marked_ids, *excluded_ids]),
        bucket=bucket,
        item_ids=item_ids,
    )
    regressed_ids = population.ids.filter(population.is_regressed).to_pylist()
    if len(regressed_ids) < MIN_SUPPORT:
        return replace(explanation, regressed_item_ids=regressed_ids)
    notes: list[str] = []
    findings = [
        _build_finding(population, group.leader, group.related)
        for group in select_patterns(_find_patterns(population, alpha, notes))
    ]
    return replace(explanation, findings=findings, regressed_item_ids=regressed_ids, notes=notes)


def _find_patterns(population: Population, alpha: float, notes: list[str]) -> list[Pattern]:
    """Return the significant patterns of every family, with p-values corrected across the families."""
    searches: list[tuple[float, Callable[[float], list[Pattern]]]] = [
        (MESSAGE_FRACTION, partial(find_message_patterns, population)),
        (SLICE_FRACTION, partial(find_slice_patterns, population, notes=notes)),
    ]
    if not population.baseline.is_available:
        notes.append("The baseline's outputs are unavailable, so outputs were not compared.")
    elif population.baseline.has_column("output") and population.candidate.has_column("output"):
        outputs = OutputSearch(population, notes)
        searches.append((FORMAT_FRACTION, outputs.find_format_patterns))
        searches.append((PHRASE_FRACTION, outputs.find_phrase_patterns))
    else:  # import drops a column that is empty in every row
        role = "baseline" if population.candidate.has_column("output") else "candidate"
        notes.append(f"The {role}'s outputs are missing or all empty, so outputs were not compared.")

    total_fraction = sum(fraction for fraction, _ in searches)
    return [
        replace(pattern, p_value=pattern.p_value * total_fraction / fraction)
        for fraction, find_patterns in searches
        for pattern in find_patterns(alpha * fraction / total_fraction)
    ]


def _build_finding(population: Population, pattern: Pattern, related: Sequence[Pattern] = ()) -> Finding:
    members = [pattern, *related]
    descriptions = [member.description for member in members]
    redacted_descriptions = [member.redacted_description for member in members]
    if related or pattern.kind in ("output", "error"):
        has_label = any(member.kind == "label" for member in members)
        bucket_sentences = [] if has_label else _describe_buckets(population, pattern)
        descriptions[1:1] = redacted_descriptions[1:1] = bucket_sentences
    return Finding(
        kind=pattern.kind,
        pattern=pattern.name,
        sentences=tuple(descriptions),
        redacted_sentences=tuple(redacted_descriptions),
        item_ids=tuple(population.ids.filter(pattern.mask).to_pylist()),
        p_value=pattern.p_value,
        example=_build_example(population, pattern),
        related=tuple(_build_finding(population, member) for member in related),
        matchers=pattern.matchers,
    )


def _describe_buckets(population: Population, pattern: Pattern) -> list[str]:
    """Return a sentence that names the buckets of the pattern's items, if a few buckets hold nearly all."""
    counts = Counter(population.buckets.filter(pattern.mask).drop_null().to_pylist())
    largest = counts.most_common(MAX_LISTED_BUCKETS)
    is_concentrated = sum(count for _, count in largest) >= MIN_LISTED_BUCKET_COVERAGE * pattern.mask.sum()
    if not is_concentrated or len(population.buckets.unique()) <= len(largest):
        return []
    return [f"By bucket: {', '.join(f'{count:,} in {name}' for name, count in largest)}."]


def _build_example(population: Population, pattern: Pattern) -> Example | None:
    """Return excerpts of the pattern's first item, or None if it has no text in the pattern's column."""
    matcher = pattern.matchers[0] if pattern.matchers else Matcher(column="input")
    indices = np.flatnonzero(pattern.mask)[:1]
    baseline_text, candidate_text = (
        run.read_column(matcher.column, indices)[0].as_py()
        for run in (population.baseline, population.candidate)
    )
    if baseline_text is None and candidate_text is None:
        return None
    spans = matcher.find_spans((baseline_text if matcher.run == "baseline" else candidate_text) or "")
    start = max(spans[0][0] - EXAMPLE_CONTEXT, 0) if spans else 0
    return Example(
        item_id=population.ids[indices[0]].as_py(),
        column=matcher.column,
        baseline=_cut_excerpt(baseline_text, start),
        candidate=_cut_excerpt(candidate_text, start),
    )


def _cut_excerpt(text: str | None, start: int) -> str | None:
    """Return `EXAMPLE_LENGTH` characters of `text` that include offset `start`, with ellipses at the cuts."""
    if text is None:
        return None
    start = max(min(start, len(text) - EXAMPLE_LENGTH), 0)
    end = start + EXAMPLE_LENGTH
    return f"{'…' if start else ''}{text[start:end]}{'…' if end < len(text) else ''}"
