"""Missing results, errors beyond the usual rate, and reruns."""

from dataclasses import replace

import numpy as np
import pytest

from evaldash.analysis.comparison import compare_snapshots
from evaldash.analysis.imputation import impute_worst_scores
from evaldash.gating.baseline import Baseline
from evaldash.gating.evaluation import evaluate_run
from evaldash.gating.policy import Policy
from tests.builders import build_bucketed_rows, build_run, simulate_flaky_history, write_csv


def build_rows(statuses):
    return [
        {
            "item_id": f"q{n:05}",
            "score": 1 if status == "ok" else "",
            "status": "ok" if status == "blank" else status,
        }
        for n, status in enumerate(statuses)
        if status != "absent"
    ]


@pytest.mark.parametrize("status", ["error", "skipped", "blank", "absent"])
def test_two_passes_and_eight_lost_items_are_never_green(gate, status):
    result = gate([1] * 10, build_rows(["ok"] * 2 + [status] * 8))
    assert (result.exit_code, result.json["verdict"]) == (3, "incomplete")
    assert result.json["rerun_items"] == [f"q{n:05}" for n in range(2, 10)]


def test_errors_count_against_floors_with_no_baseline(gate):
    assert gate(None, build_rows(["ok"] * 5 + ["error"] * 5)).exit_code == 3


def test_a_half_run_is_incomplete_even_when_the_comparison_is_refused(gate, sign_off):
    sign_off([1] * 100, corpus_hash="one")
    assert gate(None, [1] * 50, corpus_hash="two").exit_code == 3


def test_a_new_dataset_is_not_charged_for_the_old_ones_items(gate, sign_off):
    sign_off([1] * 100, dataset_hash="one")
    assert (
        gate(None, {f"new-{index}": 1 for index in range(95)}, dataset_hash="two").json["verdict"]
        == "floors_only"
    )


def test_an_error_that_could_change_nothing_still_passes(gate):
    result = gate([1] * 200, build_rows(["ok"] * 199 + ["error"]))
    assert (result.json["verdict"], result.json["rerun_items"]) == ("pass", ["q00199"])


def test_items_that_the_baseline_skipped_too_are_not_charged(gate, sign_off):
    skipping = build_rows(["ok"] * 10 + ["skipped"] * 10)
    assert sign_off(skipping, "--accept", "incomplete").exit_code == 0
    assert gate(None, skipping).json["verdict"] == "pass"


def test_nothing_scored_is_incomplete_even_with_every_limit_off(gate):
    policy = "floor = false\nbucket_floor = false\nallowance = false\nmin_drop = false"
    assert gate([1] * 10, build_rows(["error"] * 10), policy=policy).exit_code == 3


def test_an_unfinished_run_is_incomplete_though_every_item_passed():
    verdict = evaluate_run(
        build_run([1] * 50, finished=False), Baseline(build_run([1] * 50).to_snapshot()), Policy()
    )
    assert (verdict.verdict, verdict.exit_code) == ("incomplete", 3)


def test_runs_that_share_no_item_give_no_delta_and_no_pass(gate):
    result = gate({"a": 0, "b": 0}, {"c": 1})
    assert result.exit_code == 3
    assert result.json["comparison"]["delta"] is None


def test_a_lost_bucket_is_incomplete_under_a_headline_that_would_hold(gate):
    result = gate(build_bucketed_rows(tiny=[1] * 2, rest=[1] * 498), build_bucketed_rows(rest=[1] * 498))
    assert [check["name"] for check in result.json["checks"] if check["undecided"]] == ["bucket_floor"]
    assert result.exit_code == 3


def test_errored_repeats_are_charged_too(gate):
    def build_repeats(lost):
        return [
            {
                "item_id": n,
                "repeat": r,
                "score": "" if r < lost else 1,
                "status": "error" if r < lost else "ok",
            }
            for n in range(30)
            for r in range(3)
        ]

    assert gate(build_repeats(0), build_repeats(2)).exit_code == 3


def test_a_crashed_grader_does_not_hand_over_to_another_metric(gate):
    both = [
        {"item_id": n, "metric": name, "score": 1} for n in range(20) for name in ("score", "faithfulness")
    ]
    result = gate(both, both[1::2])
    assert (result.exit_code, result.json["metric"]) == (3, "score")


@pytest.mark.parametrize(("score", "verdict"), [(1, "pass"), (0, "fail")])
def test_a_rerun_fills_the_gaps_and_never_replaces_a_score(gate, tmp_path, score, verdict):
    rerun = write_csv(tmp_path / "again.csv", [0, 0] + [score] * 8)
    result = gate([1] * 10, build_rows(["ok"] * 2 + ["error"] * 4 + ["absent"] * 4), "--rerun", rerun)
    assert (result.json["verdict"], result.json["score"]) == (verdict, 0.2 + 0.8 * score)


def test_turning_failures_into_excess_errors_never_turns_red_into_green():
    rng, reds = np.random.default_rng(0), 0
    buckets = [f"b{n % 4}" for n in range(60)]
    for _ in range(150):
        before = (rng.random(60) < 0.9).astype(float)
        after = np.where(rng.random(60) < rng.uniform(0.1, 0.3), 0, before)
        baseline = Baseline(build_run(before, buckets=buckets).to_snapshot())
        crashed = np.where((after == 0) & (rng.random(60) < 0.7), np.nan, after)
        has_excess_errors = (np.isnan(crashed) & (before == 1)).sum() > 6
        if (
            has_excess_errors
            and evaluate_run(build_run(after, buckets=buckets), baseline, Policy()).exit_code
        ):
            reds += 1
            assert evaluate_run(build_run(crashed, buckets=buckets), baseline, Policy()).exit_code
    assert reds > 50


@pytest.mark.parametrize("label", ["commit", "model", "suite"])
def test_a_rerun_of_something_else_is_refused(gate, tmp_path, label):
    rerun = write_csv(tmp_path / "again.csv", [1] * 10, **{label: "old"})
    assert f"its {label} is 'old'" in gate(None, [1] * 5, "--rerun", rerun, **{label: "new"}).stderr


@pytest.mark.parametrize(("kept", "verdict"), [(130, "incomplete"), (100, "pass")])
def test_a_run_cut_off_among_its_repeats_is_not_one_with_fewer_repeats(gate, kept, verdict):
    all_rows = [{"item_id": n, "repeat": repeat, "score": 1} for repeat in range(5) for n in range(100)]
    assert gate(all_rows, all_rows[:kept]).json["verdict"] == verdict


@pytest.mark.parametrize(("blank", "verdict"), [(2, "pass"), (98, "incomplete")])
def test_a_scale_with_no_worst_score_cannot_lack_most_results(gate, blank, verdict):
    def build_timed_rows(blank):
        return [{"item_id": n, "score": 1, "latency": "" if n < blank else 2} for n in range(100)]

    policy = "[metrics.latency]\nrelative_allowance = 0.2"
    assert gate(build_timed_rows(0), build_timed_rows(blank), policy=policy).json["verdict"] == verdict


def test_an_unpaired_run_cannot_be_a_stub_of_the_baseline(gate):
    assert gate([1] * 90 + [0] * 10, {"x": 1, "y": 1}, policy="unpaired = true").exit_code == 3


def test_the_worst_case_keeps_only_the_tests_that_it_would_repeat():
    buckets, before = ["a", "b", None] * 10, simulate_flaky_history(1, 30)[0]
    after = np.where(np.isin(np.arange(30), [9, 11, 12, 14]), np.nan, np.roll(before, 2))
    comparison = compare_snapshots(
        *(build_run(scores, buckets=buckets).to_snapshot() for scores in (before, after))
    )
    original_tests = {bucket.bucket: bucket.sensitivity for bucket in comparison.buckets}
    worst_case = impute_worst_scores(comparison, ["score"])
    reused = [bucket for bucket in worst_case.buckets if bucket.sensitivity is original_tests[bucket.bucket]]
    assert [bucket.bucket for bucket in reused] == ["b"]
    assert worst_case.to_dict() == replace(worst_case, difference_cache={}).to_dict()
