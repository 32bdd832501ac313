"""The `compare` command and API."""

import json

import numpy as np
import pandas as pd
import pytest

import evaldash
from evaldash.analysis.flips import FlipCause
from evaldash.model.formatting import format_p_value, format_p_value_clause
from evaldash.reports.comparison import build_difference_table
from evaldash.reports.comparison_text import describe_two_run_test
from tests.builders import (
    build_bucketed_rows,
    build_flipped_rows,
    build_store,
    simulate_flaky_history,
    write_csv,
)


@pytest.fixture
def compare(cli, tmp_path):
    """`compare(baseline_rows, candidate_rows, *args)` runs the command on two new files."""

    def run_compare(baseline_rows, candidate_rows, *args):
        baseline_path = write_csv(tmp_path / "old.csv", baseline_rows)
        candidate_path = write_csv(tmp_path / "new.csv", candidate_rows)
        return cli("compare", baseline_path, candidate_path, *args)

    return run_compare


@pytest.fixture
def compare_json(compare):
    """Like `compare`, but returns the JSON output, which must contain no NaN."""

    def run_compare(*args):
        result = compare(*args, "--format", "json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout, parse_constant=pytest.fail)

    return run_compare


def test_mcnemar_results_match_reference_values(compare_json):
    result = compare_json(*build_flipped_rows(385, 25, 10, 80))
    assert result["flips"] == {"broken": 25, "fixed": 10, "both_pass": 385, "both_fail": 80}
    assert (result["n_paired"], result["delta"], result["history"]) == (500, pytest.approx(-0.03), None)
    assert result["ci"] == pytest.approx([-0.0552, -0.0072], abs=1e-4)
    assert result["p_value"] == pytest.approx(0.005665, abs=1e-6)
    assert compare_json(*build_flipped_rows(385, 25, 10, 80), "--method", "exact")[
        "p_value"
    ] == pytest.approx(0.008337, abs=1e-6)


def test_unpaired_test_is_labelled_and_has_less_power(compare_json):
    result = compare_json(*build_flipped_rows(385, 25, 10, 80), "--unpaired")
    assert (result["paired"], result["change"], result["flips"]) == (False, "none", None)
    assert result["p_value"] == pytest.approx(0.1154, abs=1e-3)  # z = 1.198


def test_repeats_are_averaged_and_then_paired_by_id(compare_json):
    def build_rows(ids, scores):
        return [{"item_id": item, "score": score} for item, score in zip(ids, scores, strict=True)]

    result = compare_json(build_rows("aab", [1, 0, 1]), build_rows("baaa", [0, 1, 1, 1]))
    assert (result["n_paired"], result["baseline"]["score"], result["candidate"]["score"]) == (2, 0.75, 0.5)


def test_duplicating_every_repeat_does_not_shrink_the_p_value(compare_json):
    pair = build_flipped_rows(40, 6, 2, 2)
    assert compare_json(*(rows * 5 for rows in pair))["p_value"] == compare_json(*pair)["p_value"]


def test_missing_added_and_edited_items_are_named_and_not_paired(compare_json, compare):
    def build_rows(**expected):
        return [{"item_id": item, "score": 1, "expected": text} for item, text in expected.items()]

    pair = build_rows(a="x", b="x", d="x", e="x  y"), build_rows(b="x", c="x", d="other", e="x y")
    result = compare_json(*pair)
    assert [result[f"{kind}_items"] for kind in ("missing", "added", "edited")] == [["a"], ["c"], ["d"]]
    assert result["n_paired"] == 2
    assert "Missing from the candidate (1): a" in compare(*pair).stdout


def test_runs_with_mostly_edited_items_are_not_comparable(compare_json):
    baseline_rows, candidate_rows = (
        [{"item_id": index, "score": 1, "expected": f"{text} {index}"} for index in range(4)] for text in "ab"
    )
    assert "expected answer changed" in compare_json(baseline_rows, candidate_rows)["refusal"]


def test_runs_with_different_graders_are_not_comparable(compare, compare_json):
    baseline_rows, candidate_rows = (
        [row | {"grader": name} for row in rows]
        for name, rows in zip("ab", build_flipped_rows(5, 5, 0, 0), strict=True)
    )
    assert "grader changed from 'a' to 'b'" in compare(baseline_rows, candidate_rows).stdout
    result = compare_json(baseline_rows, candidate_rows)
    assert (result["comparable"], result["delta"], result["broken_items"]) == (False, None, [])


def test_no_shared_item_gives_no_delta(compare_json):
    result = compare_json({"a": 0, "b": 0}, {"c": 1})
    assert (result["comparable"], result["delta"], result["p_value"]) == (False, None, None)


def test_bucket_can_be_named_overall_and_have_one_item(compare_json):
    buckets = compare_json(
        build_bucketed_rows(all=[1] * 9, overall=[1]), build_bucketed_rows(all=[1] * 9, overall=[0])
    )["buckets"]
    assert {bucket["bucket"]: bucket["n_paired"] for bucket in buckets} == {"all": 9, "overall": 1}
    assert all(bucket["ci"][1] - bucket["ci"][0] > 0.3 for bucket in buckets)
    assert buckets[0]["too_small"]


@pytest.mark.parametrize(
    ("table", "expected_text"),
    [((9, 0, 0, 1), "unchanged"), ((0, 1200, 1100, 0), "p = 0.019"), ((0, 1100, 0, 0), "p < 0.0001")],
)
def test_extreme_tables_neither_overflow_nor_show_zero(compare, compare_json, table, expected_text):
    assert expected_text in compare(*build_flipped_rows(*table)).unwrapped_stdout
    assert compare_json(*build_flipped_rows(*table))["p_value"] > 0


def test_item_score_is_shown_as_a_count_of_repeats(compare):
    baseline_rows, candidate_rows = (
        [{"item_id": f"i{index}", "score": int(index > 0 or passes)} for index in range(10)] * 10
        for passes in (True, False)
    )
    assert "i0 10/10 0/10" in compare(baseline_rows, candidate_rows).unwrapped_stdout


def test_insignificant_result_reports_the_minimum_detectable_drop(compare):
    assert "Minimum detectable drop" in compare(*build_flipped_rows(80, 4, 4, 12)).unwrapped_stdout


def test_clustering_raises_the_p_value(compare_json):
    baseline_rows, candidate_rows = (
        [row | {"topic": f"t{index // 10}"} for index, row in enumerate(rows)]
        for rows in build_flipped_rows(80, 20, 0, 0)
    )
    assert (
        compare_json(baseline_rows, candidate_rows)["p_value"]
        < 1e-5
        < 0.05
        < compare_json(baseline_rows, candidate_rows, "--cluster", "topic")["p_value"]
    )
    assert len(compare_json(baseline_rows, candidate_rows, "--by", "topic")["buckets"]) == 10


def test_higher_latency_is_worse(compare_json):
    rng = np.random.default_rng(0)
    baseline_rows, candidate_rows = (
        [
            {"item_id": index, "score": 1, "latency": latency * scale}
            for index, latency in enumerate(rng.lognormal(0, 0.2, 80))
        ]
        for scale in (1, 1.5)
    )
    result = compare_json(baseline_rows, candidate_rows, "--metric", "latency")
    assert (result["change"], result["flips"]) == ("worse", None)
    assert 0 < result["ci"][0] < result["delta"] < result["ci"][1]


def test_reference_window_excludes_the_candidate_and_later_runs(tmp_path):
    runs = simulate_flaky_history(30, 100)
    results = [
        evaldash.compare(
            build_store(tmp_path / str(run_count), runs[:run_count]), "run-9", "run-12"
        ).to_dict()
        for run_count in (13, 30)
    ]
    assert results[0] == results[1]
    assert results[0]["history"]["runs"] == 10


def test_api_accepts_and_returns_data_frames():
    result = evaldash.compare(None, *map(pd.DataFrame, build_flipped_rows(6, 2, 1, 1, buckets=2)))
    assert result.item_table["change"].value_counts()["broken"] == 2
    assert sorted(result.bucket_table["bucket"]) == ["b0", "b1"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run-0", "run-11"], "Did you mean 'run-1'?"),
        (["run-0", "run-1", "--metric", "scor"], "Did you mean 'score'?"),
        (["run-0", "run-1", "--by", "topic"], "no column 'topic'"),
        (["run-0", "run-1", "--alpha", "5"], "between 0 and 1, got 5"),
    ],
)
def test_invalid_argument_exits_2_with_a_suggestion(cli, tmp_path, args, message):
    build_store(tmp_path / ".evaldash", np.ones((2, 3)))
    result = cli("compare", *args)
    assert result.exit_code == 2
    assert message in result.stderr


def test_overall_gain_on_llmdrift_does_not_hide_the_worse_buckets(cli, shared):
    cli("ingest", shared / "histories" / "llmdrift")
    runs = [run for run in cli("runs", "--format", "json").json["runs"] if "gpt-3.5" in run["run_id"]]
    headline = cli("compare", *(run["run_id"] for run in runs)).stdout.splitlines()[0]
    assert headline.startswith("Better overall, but worse in")
    assert all(word in headline for word in ("composite", "leetcode", "from 68.1% to 80.5%"))


def test_significant_gain_is_shown_with_the_p_value_for_better():
    comparison = evaldash.compare(None, *map(pd.DataFrame, build_flipped_rows(70, 4, 16, 10)))
    overall = comparison.overall
    (row,) = build_difference_table("Metric", [overall], max_rows=1).rows
    assert overall.p_better < 0.01 < 0.9 < overall.p_value
    assert row[-2:] == [format_p_value(overall.p_better), "better"]
    assert format_p_value_clause(overall.p_better) in describe_two_run_test(overall)


@pytest.mark.parametrize(
    ("candidate_grader", "shows_values"),
    [
        ("qa, options a713fb63, judge x", False),
        ("qa, judge x", False),
        ("qa, options a713fb63, judge y", True),
    ],
)
def test_change_of_only_the_grader_options_is_described_without_hashes(
    compare_json, candidate_grader, shows_values
):
    graders = "qa, options 417f2963, judge x", candidate_grader
    refusal = compare_json(*([{"item_id": "a", "score": 1, "grader": grader}] for grader in graders))[
        "refusal"
    ]
    assert "grader" in refusal
    assert ("417f2963" in refusal) == shows_values


def test_flip_cause_follows_from_the_item_history(tmp_path):
    scores = np.ones((22, 100))
    scores[1::2, 0] = 0  # flaky
    scores[11:, 1] = 0  # broke on the mainline after the baseline
    scores[-1, 80:] = 0  # broken by the candidate
    comparison = evaldash.compare(build_store(tmp_path / "store", scores), "run-10", "run-21")
    causes = {
        row["item_id"]: comparison.get_flip_cause(row) for row in comparison.list_flipped_items("broken")
    }
    assert causes.pop("q00000") is FlipCause.FLAKY
    assert causes.pop("q00001") is FlipCause.ALREADY_FAILING
    assert list(causes.values()) == [FlipCause.LIKELY] * 20
