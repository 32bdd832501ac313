"""Restoring a sample's weights when the harness kept only ids and scores."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from evaldash.analysis.history import encode_buckets
from evaldash.model.arrays import find_indices, take_strings
from evaldash.model.snapshot import Snapshot


def apply_sampling_weights(candidate: Snapshot, suite: Snapshot) -> Snapshot:
    """Return `candidate` with the buckets and weights of a stratified sample of `suite`.

    Args:
        candidate: Returned unchanged if it is not a sample, or if it already has weights.
        suite: A run of the full suite, whose buckets are the strata.
    """
    items = candidate.items
    if not candidate.info.sample or items.weight is not None:
        return candidate
    suite_indices = find_indices(items.ids, suite.items.ids)
    is_in_suite = suite_indices >= 0
    suite_strata = np.maximum(encode_buckets(suite.items.bucket)[0], 0)
    sample_strata = suite_strata[suite_indices[is_in_suite]]
    population_sizes = np.bincount(suite_strata, suite.items.weight)
    sample_sizes = np.bincount(sample_strata)

    weights = np.ones(len(items))  # an item that is new to the suite represents only itself
    weights[is_in_suite] = population_sizes[sample_strata] / sample_sizes[sample_strata]
    buckets = pc.coalesce(items.bucket, take_strings(suite.items.bucket, suite_indices))
    return replace(candidate, items=replace(items, bucket=buckets, weight=weights))
