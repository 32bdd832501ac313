"""Which mainline runs count."""

import numpy as np
import pytest

import evaldash
from evaldash.analysis.outages import RunRole, classify_runs, filter_complete_runs
from tests.builders import build_run, build_store


@pytest.mark.parametrize(
    ("sizes", "expected_trial_indices"),
    [
        ([100, 100, 100, 1], [3]),
        ([1, 1, 16, 20, 16], [0, 1]),
        ([100, 1, 1, 1, 1, 1, 1], [1, 2, 3, 4, 5, 6]),
        ([100, 100, 100, 20, 100], [3]),
        ([100] * 6 + [20] * 5, []),  # the suite shrank
        ([10] * 6 + [100] * 6, []),  # the suite grew
        ([14, 14, 14, 70, 14], []),
        ([3, 3, 3], []),
    ],
)
def test_trial_runs_are_much_smaller_than_their_neighbours(sizes, expected_trial_indices):
    runs = [build_run(np.ones(size), day).info for day, size in enumerate(sizes)]
    roles = list(classify_runs(runs).values())
    assert [index for index, role in enumerate(roles) if role is RunRole.TRIAL] == expected_trial_indices


def test_only_a_complete_run_stands_for_the_suite():
    runs = [
        build_run(np.ones(20), 0).info,
        build_run(np.ones(5), 1, sample=True).info,
        build_run(np.ones(15), 2, finished=False).info,
        build_run([1] * 8 + [np.nan] * 12, 3).info,
        build_run(np.full(20, np.nan), 4).info,
        build_run([1], 5).info,
    ]
    roles = list(classify_runs(runs).values())
    assert roles == ["complete", "sample", "incomplete", "incomplete", "outage", "trial"]
    assert filter_complete_runs(runs) == runs[:1]


def test_trial_run_retires_no_item(tmp_path):
    report = evaldash.items(build_store(tmp_path, [np.ones(20)] * 3 + [[1]]))
    assert not report.retired_mask.any()
