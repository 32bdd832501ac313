"""The four checks and the verdicts that follow from them, through the command line."""

import numpy as np
import pytest

from tests.builders import build_bucketed_rows, build_flipped_rows, write_csv


def list_failed_checks(outcome):
    return [check["name"] for check in outcome.json["checks"] if not check["passed"]]


def test_an_unchanged_run_passes_all_four_checks_without_a_store(gate, tmp_path):
    rows, _ = build_flipped_rows(80, 0, 0, 20, buckets=4)
    result = gate(rows, rows)
    assert (result.exit_code, result.json["verdict"]) == (0, "pass")
    assert [c["name"] for c in result.json["checks"]] == [
        "floor",
        "bucket_floor",
        "regression",
        "significant_drop",
    ]
    assert not (tmp_path / ".evaldash").exists()


@pytest.mark.parametrize("buckets", [1, 30])
def test_three_points_on_500_items_is_a_significant_drop(gate, buckets):
    result = gate(*build_flipped_rows(385, 25, 10, 80, buckets))
    assert (result.exit_code, list_failed_checks(result)) == (1, ["significant_drop"])
    assert result.json["comparison"]["p_value"] == pytest.approx(0.005665, abs=1e-6)
    assert any("McNemar" in note for note in result.json["notes"])


def test_a_drop_equal_to_the_allowance_is_allowed(gate):
    assert "regression" not in list_failed_checks(gate(*build_flipped_rows(43, 3, 0, 4)))


def test_a_drop_beyond_the_allowance_fails(gate):
    assert "regression" in list_failed_checks(gate(*build_flipped_rows(42, 4, 0, 4)))


@pytest.mark.parametrize(("before", "after"), [([1] * 6 + [0] * 2, [1] * 3 + [0] * 5), ([1] * 6, [0] * 6)])
def test_a_small_bucket_dying_fails_under_a_headline_that_holds(gate, before, after):
    rest = [1] * 250 + [0] * 50
    result = gate(
        build_bucketed_rows(small=before, rest=rest),
        build_bucketed_rows(small=after, rest=[1] * 256 + [0] * 44),
    )
    assert result.exit_code == 1
    assert result.json["comparison"]["delta"] >= 0
    (check,) = (check for check in result.json["checks"] if check["name"] == "bucket_floor")
    assert (check["passed"], check["buckets"]) == (False, ["small"])


@pytest.mark.parametrize(("passes", "code"), [(70, 0), (69, 1)])
def test_with_no_baseline_only_floors_apply_and_the_floor_itself_is_allowed(gate, passes, code):
    result = gate(None, [1] * passes + [0] * (100 - passes))
    assert (result.exit_code, result.json["verdict"]) == (code, "fail" if code else "floors_only")
    assert result.json["comparison"] is None


def test_floors_only_is_never_worded_as_a_pass(cli, tmp_path):
    result = cli("gate", write_csv(tmp_path / "new.csv", [1] * 10))
    assert result.exit_code == 0
    assert "pass" not in result.stdout.lower()


def test_a_required_comparison_blocks_floors_only(gate):
    result = gate(None, [1] * 10, policy="require_comparison = true")
    assert (result.exit_code, result.json["verdict"]) == (1, "floors_only")


@pytest.mark.parametrize(("passes", "verdict"), [(75, "floors_only"), (60, "fail")])
@pytest.mark.parametrize("field", ["corpus_hash", "dataset_hash", "grader"])
def test_changed_provenance_shows_no_delta_and_still_enforces_floors(
    cli, sign_off, tmp_path, field, passes, verdict
):
    sign_off([1] * 93 + [0] * 7, **{field: "one"})
    new = write_csv(tmp_path / "new.csv", [1] * passes + [0] * (100 - passes), **{field: "two"})
    result = cli(
        "gate", new, "--json", "r.json", "--html", "r.html", "--markdown", "r.md", "--junit", "r.xml"
    )
    report = cli("gate", new, "--format", "json").json
    assert report["verdict"] == verdict
    comparison = report["comparison"]
    assert [comparison[key] for key in ("delta", "ci", "p_value", "flips", "history")] == [None] * 5
    assert comparison["broken_items"] == comparison["buckets"] == comparison["flipped"] == []
    for text in [result.stdout, *((tmp_path / name).read_text() for name in ("r.html", "r.md"))]:
        assert field in text
        assert not any(word in text for word in (f"{93 - passes}.0 points", "broken", "p =", "p <", "fell"))


def test_a_different_seed_is_noted_and_refuses_nothing(gate, sign_off):
    sign_off([1] * 20, seed=1)
    result = gate(None, [1] * 20, seed=2)
    assert result.json["verdict"] == "pass"
    assert any("seeds" in note for note in result.json["notes"])


def test_a_significant_drop_below_the_smallest_that_matters_passes(gate):
    pair = build_flipped_rows(1800, 15, 0, 185)
    assert gate(*pair).exit_code == 0
    assert list_failed_checks(gate(None, pair[1], policy="min_drop = 0.005")) == ["significant_drop"]


def test_the_level_presets_move_the_bar(gate):
    baseline, candidate = build_flipped_rows(400, 16, 7, 77)  # p = 0.032
    assert gate(baseline, candidate).exit_code == 0
    assert gate(None, candidate, policy='level = "development"').exit_code == 1


def test_the_safety_preset_passes_only_when_the_interval_rules_out_the_allowance(gate):
    assert list_failed_checks(gate([1] * 50, [1] * 50, policy='level = "safety"')) == ["regression"]
    assert gate([1] * 200, [1] * 200).exit_code == 0


def test_a_ceiling_on_another_metric_makes_it_lower_is_better(gate):
    def build_rows(harmed):
        return [
            {"item_id": n, "metric": m, "score": s}
            for n in range(100)
            for m, s in [("score", 1), ("obeyed", int(n < harmed))]
        ]

    policy = "[metrics.obeyed]\nceiling = 0.02"
    assert gate(build_rows(0), build_rows(2), policy=policy).exit_code == 0
    (check,) = (check for check in gate(None, build_rows(3)).json["checks"] if not check["passed"])
    assert (check["name"], check["metric"]) == ("floor", "obeyed")
    assert "above the ceiling of 2.0%" in check["message"]


@pytest.mark.parametrize(("factor", "code"), [(1.2, 0), (1.21, 1), (0.5, 0)])
def test_latency_may_rise_by_a_share_and_gates_only_when_named(gate, factor, code):
    def build_rows(scale):
        return [{"item_id": n, "score": 1, "latency": scale * (1 + n / 50)} for n in range(50)]

    assert gate(build_rows(1), build_rows(factor)).exit_code == 0
    assert (
        gate(None, build_rows(factor), policy="[metrics.latency]\nrelative_allowance = 0.2").exit_code == code
    )


def test_a_gated_metric_that_the_baseline_lacks_is_not_a_pass(gate):
    rows = [{"item_id": f"q{n:05}", "score": 1, "latency": 2} for n in range(20)]
    result = gate([1] * 20, rows, policy="[metrics.latency]\nrelative_allowance = 0.2")
    assert (result.json["verdict"], result.json["reason"]) == (
        "floors_only",
        "the baseline has no metric 'latency'",
    )


def test_a_bucket_can_have_its_own_floor_and_allowance(gate):
    before, after = (
        build_bucketed_rows(hard=[1] * 4 + [0] * 6, easy=[1] * 90),
        build_bucketed_rows(hard=[1] * 3 + [0] * 7, easy=[1] * 90),
    )
    assert list_failed_checks(gate(before, after)) == ["bucket_floor"]
    assert gate(None, after, policy="[buckets.hard]\nfloor = 0.3").exit_code == 0
    assert list_failed_checks(
        gate(None, after, policy="[buckets.hard]\nfloor = false\nallowance = 0.05")
    ) == ["regression"]


def test_floors_use_the_baselines_buckets_where_the_candidate_has_none(gate):
    rows = build_bucketed_rows(small=[0] * 3, rest=[1] * 97)
    result = gate(
        build_bucketed_rows(small=[1] * 3, rest=[1] * 97), {row["item_id"]: row["score"] for row in rows}
    )
    assert "bucket_floor" in list_failed_checks(result)


def test_a_plain_results_file_can_stand_in_for_the_baseline(cli, tmp_path):
    old, new = (
        write_csv(tmp_path / f"{n}.csv", rows) for n, rows in enumerate(build_flipped_rows(385, 25, 10, 80))
    )
    result = cli("gate", new, "--baseline", old)
    assert result.exit_code == 1
    assert "nobody signed off" in result.unwrapped_stdout


def test_the_gate_says_when_a_limit_sits_inside_the_noise(gate):
    rows = build_bucketed_rows(a=[1] * 6 + [0] * 4, b=[1] * 9 + [0])
    notes = " ".join(gate(rows, rows).json["notes"])
    assert "allowance of 6.0 points on score is inside the noise floor" in notes
    assert "floor on score is inside the noise" in notes


def test_a_run_of_few_items_is_not_used_to_estimate_the_noise(gate):
    rows = build_bucketed_rows(a=[1, 0] * 50)
    assert "inside the noise" not in " ".join(gate(rows, rows[:2]).json["notes"])


def test_a_large_steady_suite_gets_no_note_on_noise(gate):
    rows = [1] * 1900 + [0] * 100
    assert not any("noise" in note for note in gate(rows, rows).json["notes"])


def test_a_sample_is_weighted_back_and_not_charged_for_the_rest(gate):
    full_suite = build_bucketed_rows(big=[1] * 90, small=[1] * 10)
    sample = {f"big-{index:03}": 1 for index in range(30)} | {"small-000": 1, "small-001": 0}
    result = gate(full_suite, sample, "--sample", policy="min_drop = false")
    assert (result.json["verdict"], result.json["score"]) == ("pass", pytest.approx(0.95))


def test_unpaired_tests_gate_only_when_the_policy_asks(gate):
    rng = np.random.default_rng(0)
    old = {f"old-{n}": int(x) for n, x in enumerate(rng.random(900) < 0.9)}
    new = {f"new-{n}": int(x) for n, x in enumerate(rng.random(900) < 0.8)}
    assert gate(old, new).json["verdict"] == "incomplete"
    assert list_failed_checks(gate(None, new, policy="unpaired = true")) == ["regression", "significant_drop"]


class TestConfirmation:
    baseline = build_bucketed_rows(a=[1] * 40, b=[1] * 260)
    candidate = build_bucketed_rows(a=[0] * 6 + [1] * 34, b=[1] * 260)

    def run_gate(self, gate, tmp_path, rerun=None):
        before, after = (
            rows + build_bucketed_rows(c=[fixed] * 6 + [1] * 30)
            for fixed, rows in enumerate([self.baseline, self.candidate])
        )
        args = ["--rerun", write_csv(tmp_path / "again.csv", rerun)] if rerun else []
        return gate(before, after, *args, policy="confirm = true")

    def test_a_suspect_bucket_is_listed_whole_for_a_rerun(self, gate, tmp_path):
        result = self.run_gate(gate, tmp_path)
        assert (result.exit_code, result.json["rerun_items"]) == (
            3,
            [row["item_id"] for row in self.baseline[:40]],
        )

    def test_fresh_results_that_repeat_the_drop_fail(self, gate, tmp_path):
        assert list_failed_checks(
            self.run_gate(gate, tmp_path, build_bucketed_rows(a=[1] * 33 + [0] * 7))
        ) == ["significant_drop"]

    def test_fresh_results_that_do_not_repeat_it_pass(self, gate, tmp_path):
        assert self.run_gate(gate, tmp_path, build_bucketed_rows(a=[0] + [1] * 39)).json["verdict"] == "pass"

    def test_rerunning_only_the_flipped_items_confirms_nothing(self, gate, tmp_path):
        assert self.run_gate(gate, tmp_path, build_bucketed_rows(a=[1] * 6)).json["verdict"] == "incomplete"
