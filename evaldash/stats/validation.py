"""Argument validation for the public statistical functions.

Each function raises `ValueError` with the parameter's `name` and the invalid value.
"""

import math
from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike, NDArray

type FloatArray = NDArray[np.float64]


def validate_probability(name: str, value: float) -> None:
    """Require `0 < value < 1`."""
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie between 0 and 1, got {value!r}")


def validate_positive(name: str, value: float) -> None:
    """Require a finite `value` above 0."""
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number, got {value!r}")


def validate_non_negative(name: str, value: float) -> None:
    """Require a finite `value` of at least 0."""
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be 0 or more, got {value!r}")


def validate_choice(name: str, value: str, choices: Collection[str]) -> None:
    """Require `value` to be in `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def validate_scores(name: str, values: ArrayLike, size: int | None = None) -> FloatArray:
    """Return `values` as a non-empty vector of finite numbers, of length `size` if that is given."""
    array = np.asarray(values, dtype=np.float64)
    if array.ndim != 1 or not array.size or size not in (None, array.size):
        raise ValueError(f"{name} must be a list of {size or 'one or more'} numbers, got shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}")
    return array


def normalize_weights(weights: ArrayLike | None, size: int) -> FloatArray:
    """Return `size` positive `weights` scaled to a mean of 1, or all ones if `weights` is None."""
    if weights is None:
        return np.ones(size)
    array = validate_scores("weights", weights, size)
    validate_positive("every weight", float(array.min()))
    return array / float(array.mean())


def encode_clusters(clusters: ArrayLike | None, size: int) -> NDArray[np.intp] | None:
    """Return `size` cluster labels as consecutive codes from 0, or None if no two items share a cluster."""
    if clusters is None:
        return None
    array = np.asarray(clusters)
    if array.shape != (size,):
        raise ValueError(f"clusters must name one cluster for each of {size} items, got shape {array.shape}")
    labels, codes = np.unique(array, return_inverse=True)
    return codes if labels.size < size else None
