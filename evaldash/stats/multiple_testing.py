"""Multiple-testing corrections, for many buckets or metrics at once."""

import numpy as np
from numpy.typing import ArrayLike

from evaldash.stats import validation
from evaldash.stats.validation import FloatArray

CORRECTIONS = ("holm", "bonferroni", "bh", "none")


def adjust_p_values(p_values: ArrayLike, method: str = "holm") -> FloatArray:
    """Return adjusted p-values, in the order of `p_values`.

    Args:
        p_values: The p-values of one family of tests.
        method: One of `CORRECTIONS`. Holm and Bonferroni control the family-wise error rate, and
            Benjamini-Hochberg ("bh") controls the false discovery rate.
    """
    validation.validate_choice("method", method, CORRECTIONS)
    adjusted = np.array(p_values, dtype=np.float64).ravel()
    invalid = adjusted[~((adjusted >= 0) & (adjusted <= 1))]
    if invalid.size:
        raise ValueError(f"p-values must lie between 0 and 1, got {invalid[0]}")
    order = np.argsort(adjusted)
    ranks = np.arange(1, adjusted.size + 1)
    if method == "holm":
        adjusted[order] = np.maximum.accumulate(adjusted[order] * ranks[::-1])
    elif method == "bh":
        scaled = adjusted[order] * adjusted.size / ranks
        adjusted[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    elif method == "bonferroni":
        adjusted *= adjusted.size
    return np.minimum(adjusted, 1.0)
