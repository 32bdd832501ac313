"""A score that is derived from two columns: 1 where the prediction equals the expected value, else 0."""

import re
import unicodedata
from collections.abc import Collection
from decimal import Decimal
from itertools import product

import numpy as np

from evaldash.model.arrays import BoolArray, FloatArray
from evaldash.readers import names
from evaldash.readers.tables.table import LoadedTable

_MAX_PAIR_COUNT = 3  # the number of column pairs that a question offers
_MAX_COLUMNS_PER_ROLE = 10
_MAX_CLASS_COUNT = 20
_MAX_CLASS_LABEL_LENGTH = 40
_PLAIN_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)(\.\d+)?")  # 007 is a code, and is compared as text


def compare_columns(table: LoadedTable, expected_column: str, predicted_column: str) -> FloatArray:
    """Return each row's derived score, which is NaN if the row has no expected value.

    Case, whitespace and number format are ignored. An empty prediction scores 0.
    """
    codes_by_value: dict[str | Decimal, int] = {"": 0}

    def encode_text(text: str) -> int:
        return codes_by_value.setdefault(_normalize_answer(text), len(codes_by_value))

    expected = table.parse_column(expected_column, encode_text, np.int64)
    predicted = table.parse_column(predicted_column, encode_text, np.int64)
    return np.asarray(np.where(expected == 0, np.nan, expected == predicted), float)


def find_comparable_pairs(table: LoadedTable) -> list[tuple[str, str]]:
    """Return pairs of an expected and a predicted column that have values in common, the best first."""
    expected_columns = list(filter(names.is_expected_answer, table.columns))[:_MAX_COLUMNS_PER_ROLE]
    predicted_columns = list(filter(names.is_prediction, table.columns))[:_MAX_COLUMNS_PER_ROLE]
    if any(names.normalize_words(column).startswith("should ") for column in expected_columns):
        # The counterpart of a flag such as `should_refuse` may have any name.
        predicted_columns += [
            column
            for column in table.columns
            if not (
                names.is_expected_answer(column) or names.is_metric(column) or column in predicted_columns
            )
            and table.has_format(column, "(?i)true|false")
        ][:_MAX_COLUMNS_PER_ROLE]
    values = {
        column: set(map(_normalize_answer, table.sample_values(column)))
        for column in {*expected_columns, *predicted_columns}
    }
    pairs = [
        (expected, predicted)
        for expected, predicted in product(expected_columns, predicted_columns)
        if expected != predicted and values[expected] & values[predicted]
    ]
    pairs.sort(key=_count_shared_words, reverse=True)
    return pairs[:_MAX_PAIR_COUNT]


def match_values(table: LoadedTable, column: str, values: Collection[str]) -> BoolArray:
    """Return a mask of the rows whose cell in `column` equals one of `values`, ignoring case and format."""
    normalized_values = set(map(_normalize_answer, values))
    return table.parse_column(column, lambda text: _normalize_answer(text) in normalized_values, bool)


def has_class_labels(table: LoadedTable, column: str) -> bool:
    """Return whether `column` holds a few short values that recur, as a classifier's labels do."""
    values = table.sample_values(column)
    return len(values) <= min(_MAX_CLASS_COUNT, len(table) / 2) and all(
        len(text) <= _MAX_CLASS_LABEL_LENGTH for text in values
    )


def _count_shared_words(pair: tuple[str, str]) -> int:
    expected_words, predicted_words = (set(names.normalize_words(column).split()) for column in pair)
    return len(expected_words & predicted_words)


def _normalize_answer(text: str) -> str | Decimal:
    text = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else text
