"""A pattern with its test result, and the selection of a few patterns that do not restate each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from evaldash.analysis.explanation.findings import FindingKind, Matcher
from evaldash.model.arrays import BoolArray
from evaldash.stats.patterns import MIN_SUPPORT

MAX_FINDINGS = 6
MAX_RELATED = 2
MIN_MERGE_SIMILARITY = 0.7  # the Jaccard index from which two patterns cover the same items
MAX_COVERED_FRACTION = 0.7  # a pattern is redundant if other patterns cover more of its items
# A pattern is unspecific if its rate among comparison items exceeds this multiple of its own rate.
MAX_CONTROL_RATE_RATIO = 0.5


class Category(IntEnum):
    """The types of pattern, most informative first. Of two that cover the same items, the first leads."""

    ERROR = 0
    FORMAT = 1
    LENGTH = 2
    SLICE = 3
    FORMAT_LOSS = 4  # markup that the outputs lost, which a change of length can imply
    MESSAGE = 5  # a grader explanation, or the new value of a result column
    PHRASE = 6
    PUNCTUATION = 7
    ANSWER = 8  # a phrase that only restates the expected or the wrong answer


# Findings are ranked by this weight times the number of items that they newly explain.
_WEIGHTS = {
    Category.ERROR: 1.0,
    Category.FORMAT: 1.0,
    Category.LENGTH: 1.0,
    Category.SLICE: 0.7,
    Category.FORMAT_LOSS: 0.7,
    Category.MESSAGE: 0.4,
    Category.PHRASE: 0.4,
    Category.PUNCTUATION: 0.4,
    Category.ANSWER: 0.1,
}
_UNSPECIFIC_WEIGHT = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Pattern:
    """A significant pattern. `mask` holds the regressed items that have it; see `Finding` for the rest."""

    category: Category
    kind: FindingKind
    name: str
    description: str
    redacted_description: str
    mask: BoolArray
    p_value: float
    is_specific: bool = True  # False if the stable items changed in the same way nearly as often
    matchers: tuple[Matcher, ...] = ()


@dataclass(frozen=True, eq=False)
class PatternGroup:
    """A leading pattern, and the patterns that cover nearly the same items."""

    leader: Pattern
    related: list[Pattern] = field(default_factory=list)


def select_patterns(patterns: Sequence[Pattern]) -> list[PatternGroup]:
    """Return at most `MAX_FINDINGS` groups of `patterns`, best first.

    Patterns of one category must be in order of preference.
    """
    groups: list[PatternGroup] = []
    for pattern in sorted(patterns, key=lambda pattern: pattern.category):
        matches = (group for group in groups if _has_same_items(group.leader, pattern))
        if group := next(matches, None):
            if _adds_information(pattern, group) and len(group.related) < MAX_RELATED:
                group.related.append(pattern)
        elif not is_redundant(pattern.mask, _list_covering_masks(pattern, groups)):
            groups.append(PatternGroup(pattern))
    return _rank_groups(groups)


def is_redundant(mask: BoolArray, covering_masks: Sequence[BoolArray]) -> bool:
    """Return whether `covering_masks` together leave too few of the items in `mask` for another finding."""
    uncovered_count = (mask & ~np.logical_or.reduce([np.zeros_like(mask), *covering_masks])).sum()
    return bool(uncovered_count < max(MIN_SUPPORT, (1 - MAX_COVERED_FRACTION) * mask.sum()))


def is_specific(count: int, total: int, control_count: int, control_total: int) -> bool:
    """Return whether `count` of `total` is a clearly higher rate than `control_count` of `control_total`."""
    return control_count * total <= MAX_CONTROL_RATE_RATIO * count * control_total


def format_contrast(control_count: int, control_total: int, noun: str) -> str:
    """Return the clause that gives a pattern's count among the comparison items; empty if there are none."""
    return f", against {control_count:,} of {control_total:,} {noun}" if control_total else ""


def _has_same_items(first: Pattern, second: Pattern) -> bool:
    return bool((first.mask & second.mask).sum() >= MIN_MERGE_SIMILARITY * (first.mask | second.mask).sum())


def _adds_information(pattern: Pattern, group: PatternGroup) -> bool:
    """Return whether `pattern` is worth a sentence beside `group`, which covers the same items."""
    categories = {member.category for member in (group.leader, *group.related)}
    if pattern.category >= Category.PHRASE:  # words come and go with any other change of the output
        return pattern.is_specific and categories <= {Category.SLICE, Category.MESSAGE}
    return pattern.is_specific and pattern.category not in categories


def _list_covering_masks(pattern: Pattern, groups: Sequence[PatternGroup]) -> list[BoolArray]:
    """Return the masks that can make `pattern` redundant.

    A slice says where items regressed and the other categories say how, so neither replaces the other.
    """
    members = [member for group in groups for member in (group.leader, *group.related)]
    is_slice = pattern.category == Category.SLICE
    return [member.mask for member in members if (member.category == Category.SLICE) == is_slice]


def _rank_groups(groups: Sequence[PatternGroup]) -> list[PatternGroup]:
    """Return the best `groups`, each chosen for the items that it adds to those before it."""
    remaining = list(groups)
    ranked: list[PatternGroup] = []
    is_explained: BoolArray | np.bool_ = np.False_

    def compute_score(group: PatternGroup) -> tuple[float, float]:
        weight = _WEIGHTS[group.leader.category] * (1 if group.leader.is_specific else _UNSPECIFIC_WEIGHT)
        return weight * (group.leader.mask & ~is_explained).sum(), weight * group.leader.mask.sum()

    while remaining and len(ranked) < MAX_FINDINGS:
        best = max(remaining, key=compute_score)
        remaining.remove(best)
        masks = [group.leader.mask for group in ranked if group.leader.category == best.leader.category]
        if not (masks and is_redundant(best.leader.mask, masks)):
            ranked.append(best)
            is_explained = is_explained | best.leader.mask
    return ranked
