"""Seeded stratified ordering and sampling of a suite's items.

Throughout, `strata` holds each item's stratum code, and `keys` its key from `compute_shuffle_keys`.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from evaldash.stats.validation import FloatArray
lazy from evaldash.stats import special

type IndexArray = NDArray[np.intp]

_IMBALANCE_ALPHA = 0.001  # the probability that a random subset is classified as imbalanced


def compute_shuffle_keys(ids: Iterable[str], seed: int) -> FloatArray:
    """Return a pseudorandom key in [0, 1) for each of `ids`.

    A key depends only on its id and `seed`, so adding items does not reorder the others.
    """
    digests = b"".join(
        hashlib.blake2b(f"{seed}:{item_id}".encode(), digest_size=4).digest() for item_id in ids
    )
    return np.frombuffer(digests, dtype="<u4").astype(np.float64) / 2**32


def compute_stratified_order(strata: IndexArray, keys: FloatArray) -> IndexArray:
    """Return item indices, ordered so that every prefix has the strata in proportion, up to rounding."""
    ranks = _rank_within_strata(strata, keys)
    stratum_sizes = np.bincount(strata)
    # Systematic sampling: each stratum is evenly spaced from a random offset, so that small strata do not all
    # land in the middle. The offset is the low 16 bits of its first key, which do not determine the rank.
    offsets = np.bincount(strata, (ranks == 0) * (keys * 2**16 % 1))
    return np.lexsort((keys, (ranks + offsets[strata]) / stratum_sizes[strata]))


def draw_stratified_sample(strata: IndexArray, keys: FloatArray, size: int) -> IndexArray:
    """Return the first `size` indices of the stratified order, adjusted to include every stratum."""
    stratum_count = np.count_nonzero(np.bincount(strata))
    if not stratum_count <= size <= strata.size:
        raise ValueError(
            f"size must lie between {stratum_count} (the number of strata) and {strata.size}, got {size!r}"
        )
    order = compute_stratified_order(strata, keys)
    is_selected = _rank_within_strata(strata, keys)[order] == 0
    is_selected[np.flatnonzero(~is_selected)[: size - stratum_count]] = True
    return np.asarray(order[is_selected])


def compute_sample_weights(strata: IndexArray, sample: IndexArray) -> FloatArray:
    """Return the weight of each index in `sample`: its stratum's size over that stratum's sample size."""
    sample_strata = strata[sample]
    return np.asarray(np.bincount(strata)[sample_strata] / np.bincount(sample_strata)[sample_strata])


def select_representative_prefix(
    order: IndexArray, strata: IndexArray, has_result: NDArray[np.bool_]
) -> IndexArray:
    """Return the items with results, in the planned order, for as long as they represent the suite.

    Results that are written bucket by bucket are not a random subset. In that case each planned slot takes
    the next result of its stratum, and the sequence ends at the first slot that has none.

    Args:
        order: The planned order, as item indices.
        strata: Each item's stratum code.
        has_result: Whether each item has been run.
    """
    slot_strata = strata[order]
    slot_has_result = has_result[order]
    if not slot_has_result.any() or not _is_imbalanced(slot_strata, slot_has_result):
        return order[slot_has_result]
    slots = np.arange(order.size, dtype=np.float64)
    results_first = np.lexsort((slots, ~slot_has_result, slot_strata))
    stratum_starts = _compute_stratum_starts(slot_strata)
    source_slots = results_first[stratum_starts[slot_strata] + _rank_within_strata(slot_strata, slots)]
    is_in_prefix = np.logical_and.accumulate(slot_has_result[source_slots])
    return np.asarray(order[source_slots[is_in_prefix]])


def _is_imbalanced(strata: IndexArray, is_present: NDArray[np.bool_]) -> bool:
    """Return whether a two-sided binomial test of any stratum rejects `is_present` as a random subset."""
    stratum_sizes = np.bincount(strata)
    present_counts = np.bincount(strata[is_present], minlength=stratum_sizes.size)
    fraction = float(is_present.mean())
    lower_tails = special.bdtr(present_counts, stratum_sizes, fraction)
    upper_tails = special.bdtr(stratum_sizes - present_counts, stratum_sizes, 1 - fraction)
    tail_alpha = _IMBALANCE_ALPHA / 2 / stratum_sizes.size  # Bonferroni
    return bool((np.minimum(lower_tails, upper_tails) < tail_alpha).any())


def _rank_within_strata(strata: IndexArray, keys: FloatArray) -> IndexArray:
    """Return each item's rank by `keys` within its stratum, from 0."""
    order = np.lexsort((keys, strata))
    ranks = np.empty(strata.size, dtype=np.intp)
    ranks[order] = np.arange(strata.size) - _compute_stratum_starts(strata)[strata[order]]
    return ranks


def _compute_stratum_starts(strata: IndexArray) -> IndexArray:
    """Return the index at which each stratum starts when the items are sorted by stratum."""
    stratum_sizes = np.bincount(strata)
    return stratum_sizes.cumsum() - stratum_sizes
