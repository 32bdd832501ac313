"""A word-level diff of two texts."""

import re
from difflib import SequenceMatcher
from itertools import groupby

type DiffSegments = list[
    tuple[str, bool]
]  # the segments of a text, each with whether the other text lacks it

# A token is a word or a symbol with its trailing whitespace. Each Chinese or Japanese character is a token.
_CJK_RANGES = "\u3040-\u30ff\u3400-\u9fff"
_TOKEN_PATTERN = re.compile(rf"(?:[^\W{_CJK_RANGES}]+|\S)\s*|\s+")
# Longer texts use difflib's autojunk heuristic, without which a repetitive output takes minutes.
MAX_EXACT_TOKENS = 600


def compute_word_diff(before: str, after: str) -> tuple[DiffSegments, DiffSegments]:
    """Return `before` with the removed words marked, and `after` with the added words marked."""
    before_tokens = _TOKEN_PATTERN.findall(before)
    after_tokens = _TOKEN_PATTERN.findall(after)
    matcher = SequenceMatcher(
        a=[token.rstrip() for token in before_tokens],
        b=[token.rstrip() for token in after_tokens],
        autojunk=max(len(before_tokens), len(after_tokens)) > MAX_EXACT_TOKENS,
    )
    is_removed = [True] * len(before_tokens)
    is_added = [True] * len(after_tokens)
    for before_start, after_start, size in matcher.get_matching_blocks():
        is_removed[before_start : before_start + size] = [False] * size
        is_added[after_start : after_start + size] = [False] * size
    return _join_segments(before_tokens, is_removed), _join_segments(after_tokens, is_added)


def _join_segments(tokens: list[str], is_changed: list[bool]) -> DiffSegments:
    segments = groupby(zip(tokens, is_changed, strict=True), key=lambda pair: pair[1])
    return [("".join(token for token, _ in segment), changed) for changed, segment in segments]
