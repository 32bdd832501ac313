"""Input and label findings: the phrases and label values, alone or in pairs, that regressed items share."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from evaldash.analysis.explanation.findings import FindingKind, Matcher
from evaldash.analysis.explanation.patterns import Category, Pattern, format_contrast, is_specific
from evaldash.analysis.explanation.population import Population
from evaldash.analysis.explanation.tokens import (
    TokenizedTexts,
    choose_excerpt_length,
    extract_excerpts,
    measure_lengths,
)
from evaldash.model.arrays import BoolArray, IntArray, StringArray
from evaldash.model.formatting import truncate_middle
from evaldash.stats.patterns import (
    FeatureMatrix,
    Slice,
    compute_sign_p_values,
    correct_sign_tests,
    find_slices,
)

# The fraction of the level for slices that are selected without regard to the direction of their changes.
UNDIRECTED_FRACTION = 0.9
LENGTH_QUANTILES = (0.5, 0.75, 0.9, 0.97)
MAX_LABEL_LENGTH = 60


@dataclass(frozen=True, kw_only=True)
class _Condition:
    """One feature in words. `predicate` continues "these items ..."."""

    kind: FindingKind
    name: str
    predicate: str
    redacted_predicate: str | None = None
    matchers: tuple[Matcher, ...] = ()


@dataclass(frozen=True)
class _FeatureSource:
    matrix: FeatureMatrix
    describe_feature: Callable[[int], _Condition]


def find_slice_patterns(population: Population, alpha: float, notes: list[str]) -> list[Pattern]:
    """Return the slices that are enriched in regressed items and hold more regressed than improved items.

    The second test rejects a slice that is merely flaky.

    Args:
        population: The items.
        alpha: The family-wise error rate. The returned p-values are corrected within this search only.
        notes: Receives a note if the inputs were too long to search in full.
    """
    sources = [*_build_label_sources(population), *_build_input_sources(population, notes)]
    matrix = FeatureMatrix.concatenate([source.matrix for source in sources])
    offsets = np.cumsum([0, *(source.matrix.feature_count for source in sources)]).tolist()

    def describe_feature(feature: int) -> _Condition:
        index = bisect_right(offsets, feature) - 1
        return sources[index].describe_feature(feature - offsets[index])

    is_regressed = population.is_regressed & ~population.has_error
    patterns = []
    for slice_, p_value in _test_slices(population, matrix, alpha):
        regressed = slice_.mask[is_regressed]
        stable = slice_.mask[population.is_stable]
        if p_value <= alpha and is_specific(
            int(regressed.sum()), len(regressed), int(stable.sum()), len(stable)
        ):
            conditions = [describe_feature(feature) for feature in sorted(slice_.features)]
            patterns.append(_build_pattern(population, slice_.mask, conditions, p_value))
    return sorted(patterns, key=lambda pattern: pattern.p_value)


def _test_slices(population: Population, matrix: FeatureMatrix, alpha: float) -> list[tuple[Slice, float]]:
    """Return the slices of two searches, each with the larger p-value of its two tests."""
    is_tested = population.is_independent & ~population.has_error
    is_regressed = population.is_regressed & is_tested
    is_improved = population.is_improved & is_tested
    is_stable = population.is_stable & is_tested

    def count_directions(slices: list[Slice]) -> tuple[IntArray, IntArray]:
        members = FeatureMatrix.from_masks([slice_.mask for slice_ in slices], len(population))
        return members.count_items(is_regressed), members.count_items(is_improved)

    # This search ignores the direction of each change, so the sign tests are corrected only for its results.
    undirected = find_slices(matrix, is_regressed | is_improved, is_stable, alpha * UNDIRECTED_FRACTION)
    results = [
        (slice_, max(slice_.p_value, p_value) / UNDIRECTED_FRACTION)
        for slice_, p_value in zip(
            undirected, correct_sign_tests(*count_directions(undirected), mid_p=True), strict=True
        )
    ]
    # Many improvements can hide a slice from that search. This one sees it, at the cost of a full correction.
    directed_fraction = 1 - UNDIRECTED_FRACTION
    directed = (
        find_slices(matrix, is_regressed, is_stable, alpha * directed_fraction) if is_improved.any() else []
    )
    results += [
        (slice_, max(slice_.p_value, p_value * slice_.hypothesis_count) / directed_fraction)
        for slice_, p_value in zip(directed, compute_sign_p_values(*count_directions(directed)), strict=True)
    ]
    return results


def _build_pattern(
    population: Population, mask: BoolArray, conditions: list[_Condition], p_value: float
) -> Pattern:
    is_regressed = population.is_regressed & ~population.has_error
    subject = f"{(mask & is_regressed).sum():,} of {is_regressed.sum():,} {population.regressed_noun}"
    contrast = format_contrast(
        int((mask & population.is_stable).sum()), int(population.is_stable.sum()), population.stable_noun
    )
    predicate = " and ".join(condition.predicate for condition in conditions)
    redacted_predicate = " and ".join(
        condition.redacted_predicate or condition.predicate for condition in conditions
    )
    return Pattern(
        category=Category.SLICE,
        kind=conditions[-1].kind,
        name=" & ".join(condition.name for condition in conditions),
        description=f"{subject} {predicate}{contrast}.",
        redacted_description=f"{subject} {redacted_predicate}{contrast}.",
        mask=mask & is_regressed,
        p_value=float(p_value),
        matchers=tuple(matcher for condition in conditions for matcher in condition.matchers),
    )


def _build_label_sources(population: Population) -> list[_FeatureSource]:
    """Return the features of the bucket and of each label column.

    A column can hold a result, such as a finish reason, so a value is a label only if both runs agree on it.
    """
    sources = [_build_label_source("bucket", population.buckets, is_verified=True)]
    for column in population.candidate.label_columns:
        if column == "bucket":
            continue
        values = population.candidate.read_column(column)
        if population.baseline.has_column(column):
            baseline_values = population.baseline.read_column(column)
            is_label = pc.equal(values, baseline_values)
            is_verified = values.equals(baseline_values)
        else:
            is_label = _mark_probable_labels(population, values)
            is_verified = False
        sources.append(
            _build_label_source(column, pc.if_else(is_label, values, None), is_verified=is_verified)
        )
    return sources


def _mark_probable_labels(population: Population, values: StringArray) -> StringArray:
    """Return which `values` also occur on an item that did not regress or fail: others may be results."""
    return pc.is_in(values, values.filter(population.is_stable | population.is_improved))


def _build_label_source(column: str, values: StringArray, *, is_verified: bool) -> _FeatureSource:
    """Return a feature for each of `values`. Unless `is_verified`, they may be model output."""
    encoded = pc.dictionary_encode(values)
    codes = np.asarray(encoded.indices.fill_null(-1))
    item_indices = np.flatnonzero(codes >= 0)
    matrix, keys = FeatureMatrix.from_keys(item_indices, codes[item_indices], len(values))

    def describe_feature(feature: int) -> _Condition:
        value = truncate_middle(encoded.dictionary[keys[feature]].as_py(), MAX_LABEL_LENGTH)
        return _Condition(
            kind="label",
            name=f"{column} = {value}",
            predicate=f'have {column} "{value}"',
            redacted_predicate=None if is_verified else f"have the same {column}",
        )

    return _FeatureSource(matrix, describe_feature)


def _build_input_sources(population: Population, notes: list[str]) -> list[_FeatureSource]:
    """Return the features of the inputs' phrases and lengths."""
    run = population.candidate if population.candidate.has_column("input") else population.baseline
    if not run.has_column("input"):
        return []
    inputs = run.read_column("input")
    lengths = measure_lengths(inputs)
    excerpt_length = choose_excerpt_length(lengths)
    if excerpt_length is not None:
        notes.append(f"Long inputs were searched in their first and last {excerpt_length // 2:,} characters.")
    tokenized = TokenizedTexts(extract_excerpts(inputs, excerpt_length))
    phrase_matrix, keys = tokenized.build_ngram_matrix()

    def describe_phrase(feature: int) -> _Condition:
        words, text = tokenized.extend_phrase(
            tokenized.decode_key(keys[feature]), phrase_matrix.get_mask(feature)
        )
        matcher = Matcher(column="input", words=words)
        return _Condition(kind="input", name=text, predicate=f'mention "{text}"', matchers=(matcher,))

    limits = np.unique(np.quantile(lengths, LENGTH_QUANTILES, method="lower"))

    def describe_length(feature: int) -> _Condition:
        return _Condition(
            kind="input",
            name=f"input length > {limits[feature]}",
            predicate=f"have an input of more than {limits[feature]:,} characters",
        )

    length_matrix = FeatureMatrix.from_masks([lengths > limit for limit in limits], len(population))
    return [_FeatureSource(phrase_matrix, describe_phrase), _FeatureSource(length_matrix, describe_length)]
