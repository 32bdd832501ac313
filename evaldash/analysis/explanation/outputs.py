"""Output findings: changes of format and length, and phrases that the outputs gained or lost.

A change must pass two sign tests. It must be more frequent among the regressed items than the reverse change,
which rejects random rewording. It must also be more frequent than the reverse change among the improved
items, which rejects the usual wording of a flaky item's failure.
"""

import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaldash.analysis.explanation.findings import Matcher, RunRole
from evaldash.analysis.explanation.patterns import (
    MAX_FINDINGS,
    Category,
    Pattern,
    format_contrast,
    is_redundant,
    is_specific,
)
from evaldash.analysis.explanation.population import Population
from evaldash.analysis.explanation.tokens import (
    CHARACTER_BUDGET,
    TokenizedTexts,
    choose_excerpt_length,
    extract_excerpts,
    measure_lengths,
)
from evaldash.model.arrays import BoolArray, FloatArray, IntArray, StringArray
from evaldash.stats.patterns import FeatureMatrix, correct_sign_tests

MIN_CONTROL_SAMPLE = 30
MAX_CONTROL_SAMPLE = 2_000
MAX_EXAMINED_PHRASES = 2_000  # of the significant phrases, the most frequent ones
BIGRAM_WEIGHT = 1.25  # two words say more than one, so they may cover fewer items
# A phrase with a smaller fraction of the best phrase's items is usually a variant of the same wording.
MIN_FURTHER_PHRASE_RATIO = 0.2
MIN_LENGTH_DIFFERENCE = 10  # characters; "7" to "123" is another answer, not another length
MAX_ANSWER_LENGTH = 40  # characters
MAX_ANSWER_PHRASE_TOKENS = 3
MIN_CUT_OFF_LENGTH = 20

# Both RE2, which detects these, and `re`, which highlights them, must accept the syntax.
_NON_BLANK = r"\S"
_CODE_FENCE = r"(?m)(?:```|^~~~)[\w+#-]*"
_MARKDOWN = r"(?m)^#{1,6} |^ *[-*] |\*\*[^*\n]+\*\*|^\|.*\|$"
_TAG = r"</?[A-Za-z][\w-]*>"
_NON_LATIN = "[\u0400-\u1cff\u3040-\ud7af]+"
_FINAL_PERIOD = r"[.。]\s*\z"
_COMPLETE_ENDING = r"""[.!?。！？)\]}>"”`]\s*\z"""
_PADDING = r"\A\s+|\s+\z"
_REFUSAL = (
    r"(?i)\bI(?: a|['’])m (?:sorry|unable|not able)\b|\bI apologi[sz]e\b|\bas an AI\b"
    r"|\bI (?:can ?not|can['’]t|won['’]t|will not|must decline)\b"
    r"|\blo siento\b|\bno puedo\b|\bje ne peux pas\b|\bich kann (?:\S+ ){0,3}nicht\b|\bnão posso\b"
    r"|抱歉|我无法|我不能|申し訳|できません|죄송|не могу"
)


class _Outputs:
    """The outputs of some items from one run each, shortened to `excerpt_length` for searching."""

    def __init__(self, texts: StringArray, lengths: IntArray, excerpt_length: int | None) -> None:
        self.lengths = lengths
        self.excerpts = extract_excerpts(texts, excerpt_length)
        self._texts = texts
        self._excerpt_array = pa.array(self.excerpts, pa.large_string())
        self._matches: dict[str, BoolArray] = {}

    def match_regex(self, regex: str) -> BoolArray:
        if regex not in self._matches:
            self._matches[regex] = np.asarray(pc.match_substring_regex(self._excerpt_array, regex))
        return self._matches[regex]

    @cached_property
    def is_json(self) -> BoolArray:
        """Which outputs are a valid JSON object or array."""
        mask = self.match_regex(r"\A\s*[\[{]").copy()
        for index in np.flatnonzero(mask):
            try:
                msgspec.json.decode(self._texts[index].as_py(), type=msgspec.Raw)
            except msgspec.DecodeError, RecursionError:
                mask[index] = False
        return mask


class _OutputPairs:
    """The outputs of the items at `indices`, from each item's better run and from its worse run."""

    def __init__(self, population: Population, indices: IntArray) -> None:
        columns = population.read_oriented_column("output", indices)
        lengths = [measure_lengths(texts) for texts in columns]
        self.indices = indices
        self.excerpt_length = choose_excerpt_length(np.concatenate(lengths))
        self.better = _Outputs(columns[0], lengths[0], self.excerpt_length)
        self.worse = _Outputs(columns[1], lengths[1], self.excerpt_length)

    @cached_property
    def tokenized(self) -> TokenizedTexts:
        """The tokens of the better outputs, followed by those of the worse outputs."""
        return TokenizedTexts(self.better.excerpts + self.worse.excerpts)


type _Detector = Callable[[_Outputs, _Outputs], BoolArray]  # takes the outputs before and after the change


@dataclass(frozen=True)
class _FormatChange:
    name: str
    predicate: str  # continues "the outputs ..."
    detect: _Detector
    matcher: Matcher = Matcher(column="output")  # noqa: RUF009 - immutable
    category: Category = Category.FORMAT


def _build_gain(name: str, predicate: str, regex: str, category: Category = Category.FORMAT) -> _FormatChange:
    def detect(before: _Outputs, after: _Outputs) -> BoolArray:
        return after.match_regex(regex) & ~before.match_regex(regex)

    return _FormatChange(name, predicate, detect, Matcher(column="output", regex=regex), category)


def _build_loss(name: str, predicate: str, regex: str) -> _FormatChange:
    def detect(before: _Outputs, after: _Outputs) -> BoolArray:
        return before.match_regex(regex) & ~after.match_regex(regex)

    matcher = Matcher(column="output", run="baseline", regex=regex)
    return _FormatChange(name, predicate, detect, matcher, Category.FORMAT_LOSS)


def _build_length_change(name: str, predicate: str, factor: int, *, is_growth: bool) -> _FormatChange:
    def detect(before: _Outputs, after: _Outputs) -> BoolArray:
        shorter, longer = (before.lengths, after.lengths) if is_growth else (after.lengths, before.lengths)
        return (longer >= factor * shorter) & (longer - shorter >= MIN_LENGTH_DIFFERENCE) & (shorter > 0)

    return _FormatChange(name, predicate, detect, category=Category.LENGTH)


def _detect_empty(before: _Outputs, after: _Outputs) -> BoolArray:
    return before.match_regex(_NON_BLANK) & ~after.match_regex(_NON_BLANK)


def _detect_cut_off(before: _Outputs, after: _Outputs) -> BoolArray:
    is_unfinished = ~after.match_regex(_COMPLETE_ENDING) & (after.lengths >= MIN_CUT_OFF_LENGTH)
    return before.match_regex(_COMPLETE_ENDING) & is_unfinished


def _detect_invalid_json(before: _Outputs, after: _Outputs) -> BoolArray:
    return before.is_json & ~after.is_json


# In order of preference: a change comes before those that it implies, as a fence implies invalid JSON.
_FORMAT_CHANGES = (
    _FormatChange("empty", "became empty", _detect_empty),
    _build_gain("refusal", "gained a refusal or an apology", _REFUSAL),
    _build_gain("code_fence", "gained a Markdown code fence", _CODE_FENCE),
    _FormatChange(
        "cut_off",
        "now stop without closing punctuation, as if cut off",
        _detect_cut_off,
        Matcher(column="output", regex=r"\S{1,20}\s*\z"),
    ),
    _FormatChange("invalid_json", "are no longer valid JSON", _detect_invalid_json),
    _build_gain("non_latin_script", "gained text in a non-Latin script", _NON_LATIN),
    _build_gain("tags", "gained XML or HTML tags", _TAG),
    _build_gain("markdown", "gained Markdown formatting", _MARKDOWN),
    _build_length_change("much_shorter", "became at least 10 times shorter", 10, is_growth=False),
    _build_length_change("much_longer", "became at least 10 times longer", 10, is_growth=True),
    _build_length_change("shorter", "shrank to half their length or less", 2, is_growth=False),
    _build_length_change("longer", "grew to at least twice their length", 2, is_growth=True),
    _build_loss("code_fence_lost", "lost their Markdown code fence", _CODE_FENCE),
    _build_loss("tags_lost", "lost their XML or HTML tags", _TAG),
    _build_loss("non_latin_script_lost", "lost all text in a non-Latin script", _NON_LATIN),
    _build_gain("final_period", "gained a final period", _FINAL_PERIOD, Category.PUNCTUATION),
    _build_gain("whitespace", "gained leading or trailing whitespace", _PADDING, Category.PUNCTUATION),
)


class OutputSearch:
    """Compares the two outputs of each changed item without an error. Both runs must have outputs."""

    def __init__(self, population: Population, notes: list[str]) -> None:
        self._population = population
        self._changed = _OutputPairs(
            population, np.flatnonzero(population.is_changed & ~population.has_error)
        )
        self._is_regressed = population.is_regressed[self._changed.indices]
        if length := self._changed.excerpt_length:
            notes.append(f"Long outputs were searched in their first and last {length // 2:,} characters.")

    def find_format_patterns(self, alpha: float) -> list[Pattern]:
        """Return the changes of format and length whose p-value, corrected among them, is at most `alpha`."""
        better, worse = self._changed.better, self._changed.worse
        item_count = len(self._changed.indices)
        forward = FeatureMatrix.from_masks(
            [change.detect(better, worse) for change in _FORMAT_CHANGES], item_count
        )
        reverse = FeatureMatrix.from_masks(
            [change.detect(worse, better) for change in _FORMAT_CHANGES], item_count
        )
        p_values = self._test_changes(forward, reverse)
        patterns = []
        for feature in np.flatnonzero(p_values <= alpha).tolist():
            change = _FORMAT_CHANGES[feature]
            mask = forward.get_mask(feature) & self._is_regressed
            predicate = change.predicate
            if change.category == Category.LENGTH:
                medians = [np.median(outputs.lengths[mask]) for outputs in (better, worse)]
                predicate += f" (median {medians[0]:,.0f} to {medians[1]:,.0f} characters)"
            control_count = int(change.detect(self._controls.better, self._controls.worse).sum())
            description = self._describe_change(mask, predicate, control_count)
            patterns.append(
                Pattern(
                    category=change.category,
                    kind="output",
                    name=change.name,
                    description=description,
                    redacted_description=description,
                    mask=self._expand_mask(mask),
                    p_value=float(p_values[feature]),
                    is_specific=self._is_specific(mask, control_count),
                    matchers=(change.matcher,),
                )
            )
        return patterns

    def find_phrase_patterns(self, alpha: float) -> list[Pattern]:
        """Return gained and lost phrases whose p-value, corrected among all phrases, is at most `alpha`."""
        gained, lost, keys = self._build_phrase_matrices()
        forward = FeatureMatrix.concatenate([gained, lost])
        p_values = self._test_changes(forward, FeatureMatrix.concatenate([lost, gained]))
        features = np.flatnonzero(p_values <= alpha)
        is_bigram = self._changed.tokenized.mark_bigrams(np.tile(keys, 2)[features])
        scores = forward.count_items(self._is_regressed)[features] * np.where(is_bigram, BIGRAM_WEIGHT, 1)
        patterns: list[Pattern] = []
        examined_masks: list[BoolArray] = []
        for feature in features[np.argsort(-scores, kind="stable")][:MAX_EXAMINED_PHRASES]:
            mask = forward.get_mask(feature) & self._is_regressed
            if patterns and mask.sum() < MIN_FURTHER_PHRASE_RATIO * patterns[0].mask.sum():
                break
            if is_redundant(mask, examined_masks):
                continue
            run: RunRole = "candidate" if feature < len(keys) else "baseline"
            if pattern := self._build_phrase_pattern(keys[feature % len(keys)], run, mask, p_values[feature]):
                patterns.append(pattern)
                examined_masks.append(mask)
            if len(patterns) == MAX_FINDINGS:
                break
        return patterns

    def _build_phrase_matrices(self) -> tuple[FeatureMatrix, FeatureMatrix, IntArray]:
        """Return which n-grams only each worse output has, which only each better one has, and their keys."""
        item_count = len(self._changed.indices)
        by_text, keys = self._changed.tokenized.build_ngram_matrix()
        is_in_worse, item_indices = np.divmod(by_text.item_indices, item_count)
        cells = by_text.feature_indices * item_count + item_indices
        better_cells, worse_cells = cells[is_in_worse == 0], cells[is_in_worse == 1]

        def build_difference(included: IntArray, excluded: IntArray) -> FeatureMatrix:
            features, items = np.divmod(np.setdiff1d(included, excluded, assume_unique=True), item_count)
            return FeatureMatrix(
                item_indices=items, feature_indices=features, item_count=item_count, feature_count=len(keys)
            )

        return build_difference(worse_cells, better_cells), build_difference(better_cells, worse_cells), keys

    def _build_phrase_pattern(
        self, key: int, run: RunRole, mask: BoolArray, p_value: float
    ) -> Pattern | None:
        """Return the pattern of an n-gram that only `run` has, or None if stable items changed alike."""
        tokenized = self._changed.tokenized
        is_gain = run == "candidate"
        phrase = tokenized.decode_key(key)
        if not self._is_specific(mask, self._count_controls(tokenized.get_words(phrase), run)):
            return None
        words, text = tokenized.extend_phrase(phrase, np.concatenate([mask & (not is_gain), mask & is_gain]))
        control_count = self._count_controls(words, run)
        verb = "gained" if is_gain else "lost"
        return Pattern(
            category=Category.ANSWER if self._is_answer(words) else Category.PHRASE,
            kind="output",
            name=text,
            description=self._describe_change(mask, f'{verb} "{text}"', control_count),
            redacted_description=self._describe_change(mask, f"{verb} the same phrase", control_count),
            mask=self._expand_mask(mask),
            p_value=float(p_value),
            matchers=(Matcher(column="output", run=run, words=words),),
        )

    def _is_specific(self, mask: BoolArray, control_count: int) -> bool:
        return is_specific(
            int(mask.sum()), int(self._is_regressed.sum()), control_count, len(self._controls.indices)
        )

    def _count_controls(self, words: tuple[str, ...], run: RunRole) -> int:
        """Return how many of the sampled stable items have `words` in the output of `run` only."""
        in_baseline, in_candidate = np.split(self._controls.tokenized.match_words(words), 2)
        return int((in_candidate & ~in_baseline if run == "candidate" else in_baseline & ~in_candidate).sum())

    def _is_answer(self, words: tuple[str, ...]) -> bool:
        """Return whether `words` are a short phrase around one of the suite's expected answers."""
        return len(words) <= MAX_ANSWER_PHRASE_TOKENS and not self._answers.isdisjoint(words)

    def _test_changes(self, forward: FeatureMatrix, reverse: FeatureMatrix) -> FloatArray:
        """Return each change's larger corrected p-value of the two sign tests.

        Args:
            forward: Which changes lead from each item's better output to its worse output.
            reverse: Which changes lead from the worse output to the better output.
        """
        is_independent = self._population.is_independent[self._changed.indices]
        is_regressed = self._is_regressed & is_independent
        counts = forward.count_items(is_regressed)
        hashes = forward.hash_features()
        return np.maximum(
            correct_sign_tests(counts, forward.count_items(~self._is_regressed & is_independent), hashes),
            correct_sign_tests(
                counts, reverse.count_items(is_regressed), hashes + np.pi * reverse.hash_features()
            ),
        )

    def _describe_change(self, mask: BoolArray, predicate: str, control_count: int) -> str:
        population = self._population
        control_total = len(self._controls.indices)
        is_sampled = control_total < population.is_stable.sum()
        noun = f"sampled {population.stable_noun}" if is_sampled else population.stable_noun
        subject = f"The outputs of {mask.sum():,} of {self._is_regressed.sum():,} {population.regressed_noun}"
        return f"{subject} {predicate}{format_contrast(control_count, control_total, noun)}."

    def _expand_mask(self, mask: BoolArray) -> BoolArray:
        """Return a mask over the changed items as a mask over the population."""
        expanded = np.zeros(len(self._population), bool)
        expanded[self._changed.indices[mask]] = True
        return expanded

    @cached_property
    def _controls(self) -> _OutputPairs:
        """The outputs of the stable items, or of a seeded sample of them if they are many or long."""
        indices = np.flatnonzero(self._population.is_stable)
        pair_length = (self._changed.better.lengths + self._changed.worse.lengths).mean()
        size = int(np.clip(CHARACTER_BUDGET // (pair_length + 1), MIN_CONTROL_SAMPLE, MAX_CONTROL_SAMPLE))
        return _OutputPairs(self._population, np.sort(np.random.default_rng(0).permutation(indices)[:size]))

    @cached_property
    def _answers(self) -> set[str]:
        """The suite's short expected values, in lowercase and without surrounding punctuation."""
        expected = pc.unique(self._population.candidate.read_column("expected")).drop_null()
        values = expected.filter(measure_lengths(expected) <= MAX_ANSWER_LENGTH).to_pylist()
        return {value.lower().strip(string.punctuation + string.whitespace) for value in values}
