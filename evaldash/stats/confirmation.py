"""The number of fresh failures that confirms that an item is broken."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_JEFFREYS_PRIOR = 0.5


def count_confirming_failures(
    pass_counts: ArrayLike, failure_counts: ArrayLike, *, alpha: float, max_count: int
) -> NDArray[np.int64]:
    """Return, for each item, the fewest consecutive failures whose probability is below `alpha`.

    The probability is beta-binomial, from the item's history. The failure that selected the item for a rerun
    is added to that history, because an unchanged item that has just failed is more likely to be flaky.
    The result is 0 for an item that `max_count` failures could not confirm.

    Args:
        pass_counts: Each item's passes in the reference runs.
        failure_counts: Each item's failures in the reference runs.
        alpha: The significance level for one item.
        max_count: The largest number of reruns of one item.
    """
    failures = np.asarray(failure_counts, float)[:, None] + _JEFFREYS_PRIOR + 1 + np.arange(max_count)
    passes = np.asarray(pass_counts, float)[:, None] + _JEFFREYS_PRIOR
    is_confirmed = np.cumprod(failures / (failures + passes), axis=1) < alpha
    return np.asarray(np.where(is_confirmed.any(axis=1), is_confirmed.argmax(axis=1) + 1, 0), np.int64)
