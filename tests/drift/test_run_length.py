"""The CUSUM's numerical building blocks, against published values and NumPy."""

import numpy as np
import pytest

from evaldash.stats.cusum.reference import Reference
from evaldash.stats.cusum.run_length import compute_average_run_length, solve_control_limit


# From the manual of R's spc package: Brook and Evans (1972), Waldmann (1986) and Vance (1986).
@pytest.mark.parametrize(
    ("k", "h", "shift", "expected_arl"),
    [
        (0.5, 3, 0, 117.59),
        (0.5, 3, 0.5, 17.35),
        (0.5, 3, 1.5, 3.75),
        (0, 10, 0, 124.66),
        (0, 10, 0.5, 20.37),
        (0, 10, 1, 10.75),
    ],
)
def test_average_run_length_matches_published_values(k, h, shift, expected_arl):
    assert compute_average_run_length(k, h, shift) == pytest.approx(expected_arl, abs=0.011)


@pytest.mark.parametrize("k", [0.25, 0.75, 1.5])
@pytest.mark.parametrize("arl", [50, 365, 1e6, 1e9])
def test_control_limit_gives_the_requested_arl(k, arl):
    assert compute_average_run_length(k, solve_control_limit(k, arl)) == pytest.approx(arl, rel=1e-3)


def test_running_moments_match_numpy_after_adding_and_removing_runs():
    scores = np.random.default_rng(0).lognormal(size=(30, 8)).astype(np.float32)
    reference = Reference.create_empty(8)
    mask = np.ones(8, np.float32)
    for row in scores:
        reference.add_run(row, mask)
    for row in scores[20:]:
        reference.remove_run(row, mask)
    drops = scores[:20].mean(axis=0) - scores[:20]
    expected = [20 * mask, scores[:20].mean(axis=0), (drops**2).sum(axis=0), (drops**3).sum(axis=0)]
    np.testing.assert_allclose(reference.moments[:4], expected, rtol=2e-3)
