"""Reference runs must not hide a drop that the gate detects without them."""

import numpy as np
import pytest

from tests.builders import build_store, simulate_flaky_history

EXPERIMENT_INDICES = {
    "alternating": [1, 3, 5, 7, 9],
    "oldest": [0, 1, 2, 3, 4],
    "newest": [5, 6, 7, 8, 9],
}


def get_failed_checks(result):
    return [check["name"] for check in result.json["checks"] if not check["passed"]]


@pytest.mark.parametrize("indices", EXPERIMENT_INDICES.values(), ids=EXPERIMENT_INDICES)
def test_local_experiments_among_reference_runs_do_not_hide_a_drop(gate, sign_off, tmp_path, indices):
    rng = np.random.default_rng(0)
    reference = np.ones((11, 200))
    reference[:, -12:] = 0
    for index, broken_count in zip(indices, [60, 8, 25, 90, 15], strict=True):
        reference[index, rng.choice(200, broken_count, replace=False)] = 0
    build_store(tmp_path / ".evaldash", reference)
    assert sign_off("latest").exit_code == 0
    candidate = reference[-1].copy()
    assert gate(None, candidate.tolist()).exit_code == 0

    candidate[:11] = 0
    result = gate(None, candidate.tolist())

    assert result.exit_code == 1
    assert get_failed_checks(result) == ["significant_drop"]


@pytest.mark.parametrize("run_count", [6, 11, 26])
@pytest.mark.parametrize("runs_since_fix", [1, 2])
def test_reverting_a_signed_fix_of_two_points_fails(gate, sign_off, tmp_path, run_count, runs_since_fix):
    scores = simulate_flaky_history(run_count + 1, 500)
    scores[:, 25:100] = 1
    scores[-1 - runs_since_fix :, -10:] = 1
    *reference, candidate = scores
    build_store(tmp_path / ".evaldash", reference)
    assert sign_off("latest").exit_code == 0
    assert gate(None, candidate.tolist()).exit_code == 0

    candidate[-10:] = 0
    result = gate(None, candidate.tolist())

    assert result.exit_code == 1
    assert get_failed_checks(result) == ["significant_drop"]
