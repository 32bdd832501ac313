"""The word diff of two outputs."""

import pytest

from evaldash.analysis.word_diff import compute_word_diff


def list_changed_words(before, after):
    return [
        [text.strip() for text, is_changed in segments if is_changed]
        for segments in compute_word_diff(before, after)
    ]


@pytest.mark.parametrize(
    ("before", "after", "removed", "added"),
    [
        ("Return it in 14 days.", "Return it in 30 days, I think.", ["14"], ["30", ", I think"]),
        ("x = 1", "```python\nx = 1\n```", [], ["```python", "```"]),
        ("one  two\n", "one two", [], []),
        ("答案是三", "答案是四", ["三"], ["四"]),
        ("", "new", [], ["new"]),
    ],
)
def test_only_changed_words_are_marked(before, after, removed, added):
    assert list_changed_words(before, after) == [removed, added]
    assert ["".join(text for text, _ in segments) for segments in compute_word_diff(before, after)] == [
        before,
        after,
    ]


def test_long_repetitive_output_is_diffed():
    assert list_changed_words("so " * 5000 + "yes", "so " * 5000 + "no") == [["yes"], ["no"]]
