"""Inference of a metric's scale."""

import numpy as np
import pytest

from evaldash.model.metric import infer_scale


@pytest.mark.parametrize(
    ("name", "scores", "scale"),
    [
        ("score", [0, 1], "binary"),
        ("score", [0, 0.5], "unit"),
        ("score", [1, 5], "positive"),
        ("score", [-1, 1], "real"),
        ("cost", [0.01], "positive"),
        ("bits_per_byte_per_doc", [0.7], "positive"),
    ],
)
def test_scale_is_inferred_from_the_name_and_the_scores(name, scores, scale):
    assert infer_scale(name, np.array(scores, float)) == scale
