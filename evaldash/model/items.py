"""The items of a run: their ids, buckets, fingerprints and sampling design."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from evaldash.model.arrays import BoolArray, FloatArray, IntArray, StringArray, update_digest

# The bucket of items that have none, in a suite where others do.
NO_BUCKET = "(no bucket)"

_TEXT_HASH_BITS = 48
_TEXT_HASH_MASK = (1 << _TEXT_HASH_BITS) - 1
_NORMALIZED_HASH_MODULUS = (1 << 15) - 1
_DECIMAL_NUMBER = re.compile(r"(?<![\d.])\d+\.\d+(?!\.?\d)")


@dataclass(frozen=True, eq=False)
class Items:
    """Parallel arrays with one element per item."""

    ids: StringArray  # distinct, in Arrow's sort order
    bucket: StringArray  # null where the item has none
    fingerprint: IntArray  # of the expected answer; 0 where there is none
    holdout: BoolArray  # a holdout item is reported only as part of an aggregate
    weight: FloatArray | None = None  # in a sample: the number of suite items that this one represents
    cluster: StringArray | None = None  # items that share a value are not independent

    @classmethod
    def from_columns(
        cls,
        ids: StringArray,
        bucket: StringArray | None = None,
        fingerprint: IntArray | None = None,
        holdout: BoolArray | None = None,
        weight: FloatArray | None = None,
        cluster: StringArray | None = None,
    ) -> Items:
        """Return items with no bucket, fingerprint or holdout flag wherever that argument is None."""
        return cls(
            ids,
            pa.nulls(len(ids), pa.string()) if bucket is None else bucket,
            np.zeros(len(ids), np.int64) if fingerprint is None else fingerprint,
            np.zeros(len(ids), bool) if holdout is None else holdout,
            weight,
            cluster,
        )

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, indices: IntArray) -> Items:
        """Return the items at `indices`."""
        return Items(
            self.ids.take(indices),
            self.bucket.take(indices),
            self.fingerprint[indices],
            self.holdout[indices],
            None if self.weight is None else self.weight[indices],
            None if self.cluster is None else self.cluster.take(indices),
        )

    @cached_property
    def digest(self) -> str:
        """A hash of all columns. Runs with the same digest share one item list in the history."""
        digest = hashlib.sha256()
        for column in (self.ids, self.bucket, self.cluster):
            digest.update(b"|")
            if column is not None:
                update_digest(digest, column)
        digest.update((self.fingerprint.astype("<i8") & _TEXT_HASH_MASK).data)
        digest.update(self.holdout.astype("u1").data)
        if self.weight is not None:
            digest.update(self.weight.astype("<f8").data)
        return digest.hexdigest()[:32]


def compute_fingerprint(expected: str | None) -> int:
    """Return the fingerprint of an item's `expected` answer, or 0 if it has none.

    The low 48 bits hash the answer with its whitespace collapsed. If normalizing its case, Unicode form and
    decimals changes the text, the next 15 bits hash the normalized text. Compare with `is_edited`.
    """
    text = " ".join((expected or "").split())
    if not text:
        return 0
    normalized = _normalize_answer(text)
    if normalized == text:
        return _hash_text(text)
    return _hash_text(text) | (_hash_text(normalized) % _NORMALIZED_HASH_MODULUS + 1) << _TEXT_HASH_BITS


def is_edited(before: IntArray, after: IntArray) -> BoolArray:
    """Return which pairs of fingerprints belong to different expected answers.

    A change of whitespace, letter case, Unicode form or trailing decimal zeros is not an edit, and neither
    is gaining or losing the expected answer.
    """
    text_differs = (before & _TEXT_HASH_MASK) != (after & _TEXT_HASH_MASK)
    normalized_text_differs = _extract_normalized_hash(before) != _extract_normalized_hash(after)
    return np.asarray((before != 0) & (after != 0) & text_differs & normalized_text_differs)


def _extract_normalized_hash(fingerprints: IntArray) -> IntArray:
    high_bits = fingerprints >> _TEXT_HASH_BITS
    return np.where(high_bits, high_bits, fingerprints % _NORMALIZED_HASH_MODULUS + 1)


def _normalize_answer(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold()
    return _DECIMAL_NUMBER.sub(lambda match: match[0].rstrip("0").rstrip("."), folded)


def _hash_text(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[: _TEXT_HASH_BITS // 8], "big")
