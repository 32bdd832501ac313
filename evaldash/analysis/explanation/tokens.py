"""Splitting a column of texts into tokens, and finding phrases among them.

A token is a case-insensitive run of letters and digits. In scripts that are written without spaces, each
character is a token, so that phrases are character n-grams.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaldash.model.arrays import BoolArray, IntArray, StringArray
from evaldash.stats.patterns import FeatureMatrix

type Span = tuple[int, int]  # the start and end offsets, in code points
type Phrase = tuple[int, ...]  # token ids

CHARACTER_BUDGET = 4_000_000  # per column; if its texts are longer in total, their middles are not searched
MIN_EXCERPT_LENGTH = 1_200
MAX_PHRASE_TOKENS = 8

_SEPARATOR, _LETTER, _UNSPACED_LETTER = range(3)
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "HALFWIDTH", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_ASCII_LIMIT = 128


class TokenizedTexts:
    """The tokens of all `texts`, in order. Null counts as an empty text.

    Attributes:
        token_ids: Each token's index in the vocabulary.
        text_indices: The index of each token's text.
    """

    def __init__(self, texts: Sequence[str | None]) -> None:
        self.text_count = len(texts)
        self._joined = "".join(f"{text or ''}\n" for text in texts)
        encoding, dtype = ("ascii", np.uint8) if self._joined.isascii() else ("utf-32-le", np.uint32)
        code_points: IntArray = np.frombuffer(self._joined.encode(encoding, "replace"), dtype)
        lowercase, classes = _classify_code_points(code_points)

        # A segment is a token, or a run of separators between two tokens.
        is_segment_start = classes == _UNSPACED_LETTER
        is_segment_start[1:] |= classes[1:] != classes[:-1]
        is_segment_start[:1] = True
        offsets = np.append(np.flatnonzero(is_segment_start), len(classes))
        is_token = classes[offsets[:-1]] != _SEPARATOR
        buffers = [None, pa.py_buffer(offsets * lowercase.itemsize), pa.py_buffer(lowercase)]
        segments = pa.Array.from_buffers(pa.large_binary(), len(is_token), buffers)
        encoded = pc.dictionary_encode(segments.filter(is_token))

        self._encoding = encoding
        self._vocabulary = encoded.dictionary
        self._starts = offsets[:-1][is_token]
        self._ends = offsets[1:][is_token]
        self.token_ids: IntArray = np.asarray(encoded.indices).astype(np.int64)
        text_ends = np.cumsum([len(text or "") + 1 for text in texts])
        token_counts = np.diff(np.searchsorted(self._starts, text_ends), prepend=0)
        self.text_indices: IntArray = np.repeat(np.arange(len(texts)), token_counts)

    def list_ngrams(self) -> tuple[IntArray, IntArray]:
        """Return the text index and the key of every unigram and bigram. `decode_key` reverses a key."""
        is_bigram = self.text_indices[1:] == self.text_indices[:-1]
        bigram_keys = (self.token_ids[:-1] + 1) * len(self._vocabulary) + self.token_ids[1:]
        return (
            np.concatenate([self.text_indices, self.text_indices[1:][is_bigram]]),
            np.concatenate([self.token_ids, bigram_keys[is_bigram]]),
        )

    def build_ngram_matrix(self) -> tuple[FeatureMatrix, IntArray]:
        """Return which texts have each frequent unigram and bigram, and the keys of these n-grams."""
        return FeatureMatrix.from_keys(*self.list_ngrams(), self.text_count)

    def mark_bigrams(self, keys: IntArray) -> BoolArray:
        """Return which of the `keys` from `list_ngrams` are bigrams."""
        return keys >= len(self._vocabulary)

    def decode_key(self, key: int) -> Phrase:
        """Return the phrase of a key from `list_ngrams`."""
        first, last = divmod(int(key), len(self._vocabulary))
        return (first - 1, last) if first else (last,)

    def get_words(self, phrase: Phrase) -> tuple[str, ...]:
        """Return the lowercase text of each token of `phrase`."""
        return tuple(self._vocabulary[token_id].as_py().decode(self._encoding) for token_id in phrase)

    def find_words(self, words: Sequence[str]) -> IntArray:
        """Return the token index at which each occurrence of the lowercase `words` starts."""
        encoded = pa.array([word.encode(self._encoding, "replace") for word in words], pa.large_binary())
        return self._find_phrase(tuple(pc.index_in(encoded, self._vocabulary).fill_null(-1).to_pylist()))

    def match_words(self, words: Sequence[str]) -> BoolArray:
        """Return the mask of the texts that contain the lowercase `words` in sequence."""
        return np.bincount(self.text_indices[self.find_words(words)], minlength=self.text_count) > 0

    def get_span(self, token_index: int, token_count: int) -> Span:
        """Return the offsets of `token_count` tokens from `token_index`, from the start of the first text."""
        return int(self._starts[token_index]), int(self._ends[token_index + token_count - 1])

    def extend_phrase(self, phrase: Phrase, text_mask: BoolArray) -> tuple[tuple[str, ...], str]:
        """Return the longest phrase around `phrase` that all texts in `text_mask` contain.

        Returns:
            Its lowercase words, and its first occurrence as written.
        """
        starts = self._find_phrase(phrase)
        starts = starts[text_mask[self.text_indices[starts]]]
        length = len(phrase)
        for is_forward in (True, False):
            while length < MAX_PHRASE_TOKENS:
                neighbors = starts + length if is_forward else starts - 1
                is_shared = self._match_shared_neighbor(starts, neighbors)
                if not is_shared.any():
                    break
                starts = starts[is_shared] if is_forward else neighbors[is_shared]
                length += 1
        start, end = self.get_span(starts[0], length)
        words = self.get_words(tuple(self.token_ids[starts[0] : starts[0] + length]))
        return words, " ".join(self._joined[start:end].split())

    def _find_phrase(self, phrase: Phrase) -> IntArray:
        starts = np.flatnonzero(self.token_ids == phrase[0])
        starts = starts[starts + len(phrase) <= len(self.token_ids)]
        for offset, token_id in enumerate(phrase[1:], 1):
            starts = starts[self.token_ids[starts + offset] == token_id]
        return starts[self.text_indices[starts] == self.text_indices[starts + len(phrase) - 1]]

    def _match_shared_neighbor(self, starts: IntArray, neighbors: IntArray) -> BoolArray:
        """Return which of `neighbors` hold a token that is such a neighbor in every text of `starts`."""
        texts = self.text_indices[starts]
        clipped = np.clip(neighbors, 0, len(self.token_ids) - 1)
        is_in_text = (clipped == neighbors) & (self.text_indices[clipped] == texts)
        tokens = self.token_ids[clipped]
        distinct_tokens = np.unique((tokens * self.text_count + texts)[is_in_text]) // self.text_count
        text_counts = np.bincount(distinct_tokens, minlength=1)
        if text_counts.max() < len(np.unique(texts)):
            return np.zeros(len(starts), bool)
        return is_in_text & (tokens == text_counts.argmax())


def find_phrase_spans(text: str, words: Sequence[str]) -> list[Span]:
    """Return the spans of `text` that hold the lowercase `words` in sequence."""
    tokenized = TokenizedTexts([text])
    return [tokenized.get_span(start, len(words)) for start in tokenized.find_words(words)]


def measure_lengths(texts: StringArray) -> IntArray:
    """Return the number of characters of each of `texts`; 0 for null."""
    return np.asarray(pc.utf8_length(texts).fill_null(0))


def choose_excerpt_length(lengths: IntArray) -> int | None:
    """Return the length to which texts of these `lengths` are shortened, or None if they fit the budget."""
    ordered = np.sort(lengths)
    longer_counts = np.arange(len(ordered), 0, -1)
    limits = (CHARACTER_BUDGET - (np.cumsum(ordered) - ordered)) // longer_counts
    exceeded_limits = limits[ordered > limits]
    if not len(exceeded_limits) or ordered[-1] <= MIN_EXCERPT_LENGTH:
        return None
    return max(int(exceeded_limits[0]), MIN_EXCERPT_LENGTH)


def extract_excerpts(texts: StringArray, max_length: int | None) -> list[str]:
    """Return `texts` with the middle cut from each one that exceeds `max_length`. Null becomes empty."""
    if max_length is None:
        return list(texts.fill_null("").to_pylist())
    half = max_length // 2
    strings = (scalar.as_py() or "" for scalar in texts)
    return [text if len(text) <= max_length else f"{text[:half]}\n{text[-half:]}" for text in strings]


def _classify_code_points(code_points: IntArray) -> tuple[IntArray, IntArray]:
    """Return the lowercase form and the character class of each of `code_points`."""
    non_ascii = np.flatnonzero(np.bincount(code_points[code_points >= _ASCII_LIMIT]))
    present = [*range(_ASCII_LIMIT), *non_ascii.tolist()]
    lowercase = np.zeros(present[-1] + 1, code_points.dtype)
    classes = np.zeros(present[-1] + 1, np.uint8)
    lowercase[present], classes[present] = zip(*map(_classify_code_point, present), strict=True)
    return lowercase[code_points], classes[code_points]


@cache
def _classify_code_point(code_point: int) -> tuple[int, int]:
    character = chr(code_point)
    if unicodedata.category(character)[0] not in "LNM":
        return code_point, _SEPARATOR
    is_unspaced = unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
    return ord(character.lower()[0]), _UNSPACED_LETTER if is_unspaced else _LETTER
