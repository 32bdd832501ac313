"""Agreement between two graders."""

import numpy as np
from numpy.typing import ArrayLike


def compute_cohen_kappa(a: ArrayLike, b: ArrayLike) -> float | None:
    """Return Cohen's (1960) kappa: 1 for perfect agreement, and 0 for the agreement expected by chance.

    Return None where kappa is undefined: the inputs are empty, or all of their labels are equal.

    Args:
        a: The first grader's labels, 1 for pass and 0 for fail.
        b: The second grader's labels for the same outputs.
    """
    labels_a = np.asarray(a, dtype=np.float64)
    labels_b = np.asarray(b, dtype=np.float64)
    if labels_a.ndim != 1 or labels_a.shape != labels_b.shape:
        raise ValueError(
            f"a and b must label the same outputs, got shapes {labels_a.shape} and {labels_b.shape}"
        )
    labels = np.concatenate([labels_a, labels_b])
    invalid_labels = labels[(labels != 0) & (labels != 1)]
    if invalid_labels.size:
        raise ValueError(f"labels must be pass (1) or fail (0), got {invalid_labels[0]}")
    if not labels.size or labels.min() == labels.max():
        return None
    rate_a, rate_b = labels_a.mean(), labels_b.mean()
    expected_disagreement = rate_a * (1 - rate_b) + rate_b * (1 - rate_a)
    return float(1 - np.mean(labels_a != labels_b) / expected_disagreement)
