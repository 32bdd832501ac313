"""Through `compare`: "better" mirrors "worse", and the paired test agrees with its interval."""

import numpy as np
import pytest

from tests.builders import write_csv

OPPOSITE_CHANGE = {"better": "worse", "worse": "better", "none": "none"}


@pytest.fixture
def compare(cli, tmp_path):
    """Return a function that compares two lists of rows or scores and returns the JSON result."""

    def run_compare(baseline, candidate, *options):
        paths = write_csv(tmp_path / "a.csv", baseline), write_csv(tmp_path / "b.csv", candidate)
        return cli("compare", *paths, "--format", "json", *options).json

    return run_compare


def build_scores(pass_count, item_count):
    return [1] * pass_count + [0] * (item_count - pass_count)


def build_holdout_rows(pass_count):
    rows = [{"item_id": f"dev-{index}", "score": 1, "holdout": "false"} for index in range(10)]
    for index, score in enumerate(build_scores(pass_count, 20)):
        rows.append({"item_id": f"holdout-{index}", "score": score, "holdout": "true"})
    return rows


@pytest.mark.parametrize(
    ("options", "item_count", "fixed_count", "expected"),
    [
        (["--method", "exact"], 100, 1, "none"),
        (["--method", "exact"], 100, 5, "none"),
        (["--method", "exact"], 100, 6, "better"),
        (["--method", "mid-p"], 100, 5, "better"),
        (["--unpaired"], 20, 1, "none"),
        (["--unpaired"], 20, 8, "better"),
    ],
)
def test_swapping_runs_swaps_better_and_worse(compare, options, item_count, fixed_count, expected):
    worse = build_scores(item_count - fixed_count, item_count)
    better = build_scores(item_count, item_count)
    assert compare(worse, better, *options)["change"] == expected
    assert compare(better, worse, *options)["change"] == OPPOSITE_CHANGE[expected]


@pytest.mark.parametrize(("pass_count", "expected"), [(19, "none"), (12, "better")])
def test_swapping_runs_swaps_better_and_worse_in_a_holdout(compare, pass_count, expected):
    worse, better = build_holdout_rows(pass_count), build_holdout_rows(20)
    assert compare(worse, better)["holdout"]["change"] == expected
    assert compare(better, worse)["holdout"]["change"] == OPPOSITE_CHANGE[expected]


@pytest.mark.parametrize(("slowdown", "outlier_side", "expected"), [(1.1, 1, "worse"), (0.9, 0, "better")])
def test_interval_excludes_zero_beside_a_significant_change_with_an_outlier(
    compare, slowdown, outlier_side, expected
):
    rng = np.random.default_rng(0)
    latencies = rng.lognormal(0, 0.3, 200) * [[1], [slowdown]] * rng.lognormal(0, 0.1, (2, 200))
    latencies[outlier_side, 0] = 600
    runs = [
        [{"item_id": f"q{index}", "score": 1, "latency": latency} for index, latency in enumerate(run)]
        for run in latencies.tolist()
    ]

    result = compare(*runs, "--metric", "latency")

    low, high = result["ci"]
    assert result["change"] == expected
    assert low < result["delta"] < high
    assert low * high > 0
