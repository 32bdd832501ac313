"""A seeded, stratified sample of a suite's items, in the order in which to run them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import pandas as pd

from evaldash.analysis.history import encode_buckets
from evaldash.analysis.tables import to_frame, to_rows
from evaldash.errors import InputError
from evaldash.model.arrays import IntArray
from evaldash.model.display import Displayable
from evaldash.model.items import Items
from evaldash.model.snapshot import Snapshot
from evaldash.stats.sampling import (
    IndexArray,
    compute_sample_weights,
    compute_shuffle_keys,
    draw_stratified_sample,
)
from evaldash.stats.validation import FloatArray


@dataclass(frozen=True, eq=False, repr=False)
class Sample(Displayable):
    """The result of `evaldash.sample`."""

    suite: str
    run_id: str  # the run whose items were sampled
    seed: int
    population: Items
    indices: IntArray  # indices into `population`, in running order
    weights: FloatArray  # the number of the suite's items that each sampled item represents
    n_holdout: int  # holdout items, which are never sampled

    @property
    def ids(self) -> list[str]:
        return list(self.population.ids.take(self.indices).to_pylist())

    @property
    def columns(self) -> dict[str, Any]:
        items = self.population.take(self.indices)
        return {"item_id": items.ids, "bucket": items.bucket, "sample_weight": self.weights}

    @property
    def buckets(self) -> list[dict[str, Any]]:
        """Rows of `bucket`, `n_items` in the suite and `n_sampled`."""
        codes, names = encode_buckets(self.population.bucket)
        if not names:
            return []
        item_counts = np.bincount(codes)
        sampled_counts = np.bincount(codes[self.indices])
        return to_rows({"bucket": names, "n_items": item_counts, "n_sampled": sampled_counts})

    @property
    def item_table(self) -> pd.DataFrame:
        return to_frame(self.columns)

    def to_dict(self) -> dict[str, Any]:
        return {
            "suite": self.suite,
            "run_id": self.run_id,
            "seed": self.seed,
            "n_items": len(self.population),
            "n_sampled": len(self.indices),
            "n_holdout": self.n_holdout,
            "buckets": self.buckets,
            "items": to_rows(self.columns),
        }


def compute_strata_and_keys(items: Items, seed: int) -> tuple[IndexArray, FloatArray]:
    """Return each item's stratum and its sort key for `seed`, which together determine the order."""
    strata = np.maximum(encode_buckets(items.bucket)[0], 0).astype(np.intp)
    return strata, compute_shuffle_keys(items.ids.to_pylist(), seed)


def draw_sample(snapshot: Snapshot, size: int, seed: int) -> Sample:
    """Return a sample of `size` items of `snapshot`, or of all if it has fewer."""
    items = snapshot.items
    info = snapshot.info
    strata, keys = compute_strata_and_keys(items, seed)
    stratum_count = int(strata.max()) + 1
    if size < stratum_count:
        raise InputError(
            f"A sample of {size:,} cannot represent {stratum_count:,} buckets. "
            f"Ask for at least {stratum_count:,} items, or name a coarser column with --by."
        )
    indices = draw_stratified_sample(strata, keys, min(size, len(items)))
    weights = compute_sample_weights(strata, indices)
    return Sample(
        suite=info.suite,
        run_id=info.run_id,
        seed=seed,
        population=items,
        indices=indices,
        weights=weights,
        n_holdout=info.n_items - len(items),
    )
