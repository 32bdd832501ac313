"""Everyday accidents that must not turn a real drop green, or an unchanged system red."""

import json
import shlex
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import evaldash
from evaldash.gating.baseline_file import read_baseline
from tests.builders import build_bucketed_rows, build_store, simulate_flaky_history, write_csv

ITEM_COUNT, PASS_COUNT, BROKEN_COUNT = 200, 188, 40
ABSOLUTE_POLICY = "floor = false\nbucket_floor = false\nallowance = 1\nmin_drop = 0.5"


def build_rows(broken_count=0, expected=lambda index: f"Answer {index}"):
    """Return a suite at 94% in four buckets, with its first `broken_count` items failing."""
    return [
        {
            "item_id": f"q{index:05}",
            "bucket": f"b{index % 4}",
            "score": int(broken_count <= index < PASS_COUNT),
            "expected": expected(index),
        }
        for index in range(ITEM_COUNT)
    ]


def mark_errors(rows, indices):
    return [
        row | ({"score": "", "status": "error"} if index in indices else {"status": "ok"})
        for index, row in enumerate(rows)
    ]


def run_rebaseline_command(cli, result):
    program, *args = shlex.split(result.json["rebaseline_command"])
    assert program == "evaldash"
    return cli(*args)


class TestEditedAnswers:
    @pytest.mark.parametrize(
        ("before", "after"),
        [
            ("Paris", "PARIS"),
            ("5", "5.0"),
            ("x = 2.50", "X = 2.5"),
            ("café", unicodedata.normalize("NFD", "café")),
        ],
    )
    def test_case_number_format_and_unicode_form_are_not_edits(self, gate, before, after):
        result = gate(build_rows(expected=lambda _: before), build_rows(BROKEN_COUNT, lambda _: after))
        assert (result.exit_code, result.json["comparison"]["edited_items"]) == (1, [])

    def test_an_edit_that_hides_a_loss_needs_a_sign_off(self, cli, gate):
        edited = build_rows(
            BROKEN_COUNT, lambda index: "Reworded" if index < BROKEN_COUNT else f"Answer {index}"
        )
        result = gate(build_rows(), edited)
        assert (result.exit_code, result.json["cause"]) == (3, "baseline")
        assert [row["candidate"] for row in result.json["comparison"]["unpaired_items"]] == [0] * BROKEN_COUNT
        assert run_rebaseline_command(cli, result).exit_code == 0
        assert gate(None, edited).exit_code == 0

    def test_an_edit_that_hides_no_loss_passes(self, gate):
        assert (
            gate(build_rows(), build_rows(expected=lambda index: f"Answer {max(index, 40)}")).exit_code == 0
        )

    def test_gate_and_compare_show_the_import_note_on_a_damaged_byte(self, cli, sign_off, tmp_path):
        sign_off(build_rows(expected=lambda index: f"café {index}" if index < BROKEN_COUNT else index))
        rows = build_rows(BROKEN_COUNT, lambda index: f"café {index}" if index < BROKEN_COUNT else index)
        path = write_csv(tmp_path / "new.csv", rows)
        path.write_bytes(path.read_bytes().replace("é".encode(), b"\xe9", 1))
        assert cli("gate", path).exit_code != 0
        for result in cli("gate", path), cli("compare", "base.csv", path):
            assert "1252" in result.stdout or result.exit_code == 2


class TestItemsWithNoBaselineScore:
    @staticmethod
    def add_items(score):
        return build_rows() + [
            {"item_id": f"new{index}", "bucket": "b0", "score": score} for index in range(10)
        ]

    def test_added_items_that_break_are_shown_and_are_not_a_pass(self, cli, gate):
        assert gate(build_rows(), self.add_items(1)).exit_code == 0
        result = gate(None, self.add_items(0))
        assert (result.exit_code, result.json["cause"], result.json["accounting"]["added"]) == (
            3,
            "baseline",
            10,
        )
        report = cli("gate", "new.csv").unwrapped_stdout
        assert "10 at 0.0%" in report
        assert "new0 b0 added" in report

    def test_added_items_that_break_are_not_a_pass_with_history(self, gate, sign_off, tmp_path):
        history = simulate_flaky_history(12, 200)
        build_store(tmp_path / ".evaldash", history)
        sign_off("latest")
        assert gate(None, [*history[-1], *[0] * 10]).exit_code == 3

    def test_a_first_baseline_with_many_errors_needs_acceptance_and_hides_no_loss(self, gate, sign_off):
        with_errors = mark_errors(build_rows(), range(BROKEN_COUNT))
        assert sign_off(with_errors).exit_code == 1
        assert sign_off(with_errors, "--accept", "incomplete").exit_code == 0
        assert gate(None, build_rows(BROKEN_COUNT)).exit_code == 3
        assert gate(None, build_rows()).exit_code == 0

    def test_a_few_baseline_errors_hide_no_loss(self, gate):
        assert gate(mark_errors(build_rows(), range(10)), build_rows(10)).exit_code == 3


class TestScales:
    @pytest.mark.parametrize(
        ("before", "after"),
        [((0, 1), (0, 10)), ((0, 1), (0, 100)), ((0, 1), (1, 5)), ((1, 5), (1, 10)), ((0, 100), (0, 1))],
    )
    def test_another_scale_exits_2_and_cannot_be_signed_off(
        self, cli, gate, sign_off, tmp_path, before, after
    ):
        baseline = [before[index < PASS_COUNT] for index in range(ITEM_COUNT)]
        candidate = [after[index < 18] for index in range(ITEM_COUNT)]
        cli("init", write_csv(tmp_path / "base.csv", baseline))
        assert sign_off(baseline).exit_code == 0
        for result in gate(None, candidate), sign_off(candidate, name="new"):
            assert result.exit_code == 2
            assert f"{before[0]}..{before[1]}" in result.stderr
            assert f"{after[0]}..{after[1]}" in result.stderr
        assert cli("compare", "base.csv", "new.csv", "--format", "json").json["comparable"] is False

    def test_a_declared_scale_can_be_signed_off_and_is_enforced(self, cli, gate):
        policy = "floor = 3\nallowance = 0.2\n[metrics.score]\nscale = [1, 5]"
        result = gate([1] * 19 + [0], [5] * 19 + [1], policy=policy)
        assert (result.exit_code, result.json["verdict"]) == (1, "floors_only")
        assert run_rebaseline_command(cli, result).exit_code == 0
        assert gate(None, [5] * 19 + [1]).exit_code == 0
        assert gate(None, [5] * 19 + [6]).exit_code == 2

    def test_a_total_failure_on_a_rating_is_a_failure(self, gate, sign_off, tmp_path):
        (tmp_path / "evaldash.toml").write_text("allowance = 0.2")
        sign_off([5, 4] * 20)
        assert gate(None, [1] * 40).exit_code == 1


class TestNotComparable:
    @pytest.mark.parametrize(
        "change",
        [
            {"grader": "Rate the answer. "},
            {"dataset_hash": "b"},
            {"metric": "accuracy"},
            {"system": "renamed"},
            {"suite": "renamed"},
        ],
        ids=lambda change: next(iter(change)),
    )
    def test_it_exits_1_with_a_command_that_rebaselines(self, cli, gate, sign_off, change):
        original = {
            "grader": "Rate it.",
            "dataset_hash": "a",
            "metric": "score",
            "system": "s",
            "suite": "qa",
        }
        sign_off(build_rows(), **original)
        result = gate(None, build_rows(BROKEN_COUNT), **original | change)
        assert (result.exit_code, result.json["verdict"], result.json["cause"]) == (
            1,
            "floors_only",
            "baseline",
        )
        assert "evaldash baseline" in cli("gate", "new.csv").stdout
        assert run_rebaseline_command(cli, result).exit_code == 0
        assert cli("gate", "new.csv").exit_code == 0

    def test_the_command_repeats_the_options_that_read_the_run(self, cli, gate, sign_off):
        args = ["--suite", "my suite", "--map", "item_id=name", "--store", "elsewhere"]
        rows = [{"name": index, "score": 1} for index in range(50)]
        sign_off(rows, *args, "--label", "grader=old")
        result = gate(None, rows, *args, "--label", "grader=it's new")
        assert run_rebaseline_command(cli, result).exit_code == 0
        assert gate(None, rows, *args, "--label", "grader=it's new").json["verdict"] == "pass"

    def test_a_deleted_file_exits_1_while_the_store_has_its_sign_off(self, cli, gate, sign_off, tmp_path):
        cli("ingest", write_csv(tmp_path / "first.csv", build_rows()))
        sign_off("latest")
        shutil.rmtree(tmp_path / "baselines")
        result = gate(None, build_rows(BROKEN_COUNT))
        assert (result.exit_code, result.json["cause"]) == (1, "baseline")

    def test_a_new_suite_beside_a_signed_one_exits_0(self, gate, sign_off):
        sign_off(build_rows(), suite="old")
        assert gate(None, build_bucketed_rows(other=[1] * 30), suite="new").exit_code == 0

    def test_the_policy_can_waive_the_comparison(self, gate, sign_off):
        sign_off(build_rows(), grader="a")
        assert gate(None, build_rows(), policy="require_comparison = false", grader="b").exit_code == 0

    @pytest.mark.parametrize("row_count", [8, 120])
    def test_a_crash_on_a_new_dataset_is_incomplete(self, gate, sign_off, row_count):
        sign_off(build_rows(), dataset_hash="a")
        result = gate(None, build_rows()[:row_count], policy="require_comparison = false", dataset_hash="b")
        assert (result.exit_code, result.json["verdict"]) == (3, "incomplete")

    def test_renamed_ids_are_named_as_such(self, cli, gate):
        result = gate(build_rows(), [row | {"item_id": f"v2/{row['item_id']}"} for row in build_rows()])
        assert (result.exit_code, result.json["cause"]) == (3, "baseline")
        assert "renamed" in cli("gate", "new.csv").stdout.splitlines()[0]
        assert run_rebaseline_command(cli, result).exit_code == 0


@pytest.mark.parametrize("has_policy", [True, False])
def test_a_subdirectory_finds_the_project(cli, sign_off, tmp_path, monkeypatch, has_policy):
    (tmp_path / ".git").mkdir()
    cli("ingest", write_csv(tmp_path / "first.csv", build_rows()))
    if has_policy:
        cli("init")
    sign_off("latest")
    subdirectory = tmp_path / "evals" / "support"
    subdirectory.mkdir(parents=True)
    monkeypatch.chdir(subdirectory)
    assert cli("gate", write_csv(subdirectory / "new.csv", build_rows(BROKEN_COUNT))).exit_code == 1
    assert cli("gate", "latest").exit_code == 0


class TestSamples:
    @staticmethod
    def draw_sample(rows):
        return [row | {"sample_weight": 2} for index, row in enumerate(rows) if index % 8 < 4]

    def test_a_complete_sample_passes(self, gate):
        assert gate(build_rows(), self.draw_sample(build_rows())).exit_code == 0

    def test_a_sample_whose_runner_dropped_the_broken_items_is_incomplete(self, gate):
        result = gate(build_rows(), self.draw_sample(build_rows())[29:])
        assert (result.exit_code, result.json["cause"]) == (3, "errors")
        assert "142 of 200" in result.json["reason"]

    @pytest.mark.parametrize("row_count", [1, 3, 8])
    def test_a_tiny_sample_is_incomplete(self, gate, row_count):
        assert gate(build_rows(), build_rows()[:row_count], "--sample").exit_code == 3


class TestBaselineFile:
    @pytest.mark.parametrize(
        ("path", "value"),
        [
            (("run", "metrics", "score", "reducer"), "max"),
            (("run", "metrics", "score", "higher_is_better"), False),
            (("run", "primary"), "latency"),
            (("run", "sample"), True),
            (("by",), "topic"),
            (("locked",), ["0123456789ab"]),
            (("scales", "score"), [0, 100]),
            (("items", 0, "weight"), 9),
            (("items", 0, "cluster"), "other"),
            (("items", 0, "expected"), "0123456789ab"),
            (("items", 0, "scores", "score"), [1, 1, 3]),
            (("evaldash_baseline",), 1),
        ],
        ids=str,
    )
    def test_any_edit_exits_2(self, gate, sign_off, tmp_path, path, value):
        rows = [row | {"latency": 2, "sample_weight": 1, "cluster": row["bucket"]} for row in build_rows()]
        sign_off(rows, "--accept", "partial", sample="false")
        file = tmp_path / "baselines" / "default.json"
        fields = target = json.loads(file.read_text())
        for key in path[:-1]:
            target = target[key]
        target[path[-1]] = not value if target[path[-1]] is value else value
        file.write_text(json.dumps(fields))
        assert gate(None, rows).exit_code == 2

    @pytest.mark.parametrize(("row", "run_count"), [(11, 12), (12, 13)], ids=["same run", "next run"])
    def test_signing_off_without_the_store_keeps_the_history(self, gate, sign_off, tmp_path, row, run_count):
        history = simulate_flaky_history(14, 500, seed=3)
        build_store(tmp_path / ".evaldash", history[:12])
        sign_off("latest")
        exported = tmp_path / "latest.csv"
        evaldash.export(evaldash.open_store(), exported, runs=["latest"])
        shutil.rmtree(tmp_path / ".evaldash")
        assert sign_off(str(exported) if row == 11 else history[row].tolist()).exit_code == 0
        assert (
            len(read_baseline(tmp_path / "baselines" / "default.json").references["score"].run_ids)
            == run_count
        )
        history[13, 200:208] = 0
        assert gate(None, history[13].tolist()).exit_code == 1

    def test_a_baseline_signed_too_early_says_to_sign_again(self, cli, gate, sign_off, tmp_path):
        build_store(tmp_path / ".evaldash", np.ones((14, 100)))
        sign_off("run-0")
        assert any("evaldash baseline latest" in note for note in gate(None, [1] * 100).json["notes"])
        assert sign_off("latest").exit_code == 0
        assert gate(None, [1] * 100).json["comparison"]["history"]["runs"] == 14

    def test_the_total_over_rebaselines_of_an_unchanged_system_has_an_interval_around_zero(self, sign_off):
        for run in simulate_flaky_history(3, 200):
            result = sign_off(run.tolist(), "--format", "json")
        low, high = result.json["total_change_ci"]
        assert low < min(0, result.json["total_change"])
        assert high > max(0, result.json["total_change"])


class TestStaleResults:
    @pytest.fixture
    def pull_request_job(self, monkeypatch):
        for name, value in {"ACTIONS": "true", "REF": "refs/pull/7/merge", "SHA": "b" * 40}.items():
            monkeypatch.setenv(f"GITHUB_{name}", value)

    def test_the_baselines_own_file_at_another_commit_exits_2(self, cli, sign_off, request):
        sign_off(build_rows(), commit="a" * 40)
        request.getfixturevalue("pull_request_job")
        result = cli("gate", "base.csv")
        assert result.exit_code == 2
        assert "a" * 12 in result.stderr

    def test_the_pull_requests_head_commit_is_the_jobs(self, gate, sign_off, request, monkeypatch, tmp_path):
        sign_off(build_rows(), commit="a" * 40)
        request.getfixturevalue("pull_request_job")
        (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"head": {"sha": "c" * 40}}}))
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
        assert gate(None, build_rows(), commit="c" * 7).exit_code == 0

    def test_an_older_or_identical_file_gets_a_warning_at_the_top(self, cli, gate, sign_off):
        sign_off(build_rows(), timestamp="2026-12-01")
        assert "2025-07-01" in gate(None, build_rows(), timestamp="2025-07-01").json["warnings"][0]
        assert "identical" in "".join(cli("gate", "base.csv").stdout.splitlines()[:4])
        assert gate(None, build_rows(), timestamp="2026-12-02").json["warnings"] == []


class TestPolicy:
    def test_disabled_checks_are_named_in_the_first_sentence(self, cli, gate):
        result = gate(build_rows(), build_rows(BROKEN_COUNT), policy="allowance = false\nmin_drop = false")
        assert result.json["disabled_checks"] == ["regression", "significant_drop"]
        assert "regression, significant_drop are disabled" in cli("gate", "new.csv").stdout.splitlines()[0]

    @pytest.mark.parametrize("shared_table", ["[metrics.score]\nthreshold = 0.5\n", "floor = 0.1\n"])
    def test_a_misspelt_suite_exits_2_beside_a_top_level_table(self, gate, shared_table):
        assert (
            gate(
                None, build_rows(), policy=f"{shared_table}[suites.suport]\nfloor = 0.99", suite="support"
            ).exit_code
            == 2
        )

    def test_a_small_relative_allowance_is_not_rounded_to_zero(self, gate):
        checks = gate(build_rows(), build_rows(), policy="relative_allowance = 0.005").json["checks"]
        assert "0.5% of the baseline" in checks[2]["message"]


class TestErrors:
    def test_errors_at_the_usual_rate_are_left_out_and_listed(self, gate, sign_off, tmp_path):
        history = simulate_flaky_history(11, 1000)
        history[np.random.default_rng(0).random(history.shape) < 0.03] = np.nan
        build_store(tmp_path / ".evaldash", history[:10])
        sign_off("latest")
        errored = set(np.flatnonzero(np.isnan(history[10])))
        rows = [{"item_id": f"q{index:05}", "score": score} for index, score in enumerate(history[10])]
        result = gate(None, mark_errors(rows, errored))
        assert (result.exit_code, result.json["accounting"]["excess_errors"]) == (0, 0)
        assert len(result.json["rerun_items"]) > 20
        assert gate(None, mark_errors(rows, errored | set(range(300, 350)))).json["cause"] == "errors"

    def test_errors_concentrated_in_a_bucket_are_not_ordinary(self, gate):
        rows = build_bucketed_rows(small=[1] * 4, rest=[1] * 196)
        result = gate(rows, mark_errors(rows, range(4)))
        assert (result.exit_code, result.json["accounting"]["excess_errors"]) == (3, 4)

    def test_an_ordinary_error_does_not_push_a_bucket_under_its_floor(self, gate):
        rows = build_bucketed_rows(weak=[1] * 10 + [0] * 10, rest=[1] * 180)
        assert gate(rows, mark_errors(rows, [0, 50, 90])).exit_code == 0

    def test_a_bucket_under_its_floor_only_because_of_errors_is_incomplete(self, gate):
        rows = build_bucketed_rows(small=[1] * 27 + [0] * 3, rest=[1] * 170)
        result = gate(rows, mark_errors(rows, range(25)))
        assert (result.exit_code, result.json["cause"]) == (3, "errors")

    def test_every_rerun_is_read(self, gate, tmp_path):
        rows = build_rows()
        reruns = [write_csv(tmp_path / f"rerun{start}.csv", rows[start : start + 30]) for start in (0, 30)]
        result = gate(rows, mark_errors(rows, range(60)), "--rerun", reruns[0], "--rerun", reruns[1])
        assert (result.exit_code, result.json["rerun_items"], len(result.json["rerun_runs"])) == (0, [], 2)

    @pytest.mark.parametrize("how", [{"policy": 'errors = "fail"'}, {"args": ["--errors", "fail"]}], ids=str)
    def test_errors_can_count_as_failures(self, gate, how):
        rows = mark_errors(build_rows(), range(BROKEN_COUNT))
        result = gate(build_rows(), rows, *how.get("args", []), policy=how.get("policy"))
        assert (result.exit_code, result.json["score"]) == (1, pytest.approx(0.74))
        assert len(result.json["comparison"]["broken_items"]) == BROKEN_COUNT

    def test_compare_leads_with_excess_errors(self, cli, tmp_path):
        resolved = [{"item_id": index, "score": 1} for index in range(100)]
        baseline = write_csv(tmp_path / "old.csv", resolved)
        candidate = write_csv(tmp_path / "new.csv", mark_errors(resolved, range(50)))
        assert cli("compare", baseline, candidate).stdout.startswith("Incomplete: 50 of 100 items")
        assert (
            cli("compare", baseline, candidate, "--errors", "fail", "--format", "json").json["delta"] == -0.5
        )


def test_a_floor_that_the_baseline_fails_too_is_not_blamed_on_the_change(gate):
    assert gate(build_rows(), build_rows(), policy="floor = 0.99").json["cause"] == "mainline"
    assert gate(None, build_rows(3), policy="floor = 0.93\nmin_drop = false").json["cause"] == "change"


def test_a_limit_on_unbucketed_items_is_no_error_in_a_run_that_has_none(gate):
    assert gate(build_rows(), build_rows(), policy='buckets."(no bucket)".floor = 0.1').exit_code == 0


def test_replaced_items_with_other_answers_are_not_called_renamed(gate):
    rows = [row | {"item_id": f"v2/{row['item_id']}", "expected": "Other"} for row in build_rows()[:20]]
    assert not gate(build_rows(), rows + build_rows()[20:]).json["accounting"]["ids_look_renamed"]


class TestCause:
    @pytest.fixture(autouse=True)
    def broken_mainline(self, cli, sign_off, tmp_path):
        history = np.ones((14, 200))
        history[10:, :20] = 0
        build_store(tmp_path / ".evaldash", history)
        sign_off("run-7")

    def test_an_innocent_change_names_the_mainline_and_since_when(self, cli, gate):
        result = gate(None, [0] * 20 + [1] * 180)
        assert (result.exit_code, result.json["cause"]) == (1, "mainline")
        assert result.json["mainline_loss"] == {
            "n_items": 20,
            "since_run_id": "run-10",
            "since": "2026-01-11T00:00:00Z",
        }
        assert "2026-01-11" in cli("gate", "new.csv").stdout.splitlines()[0]

    def test_a_change_that_breaks_more_is_the_cause(self, gate):
        result = gate(None, [0] * 30 + [1] * 170)
        assert (result.json["cause"], result.json["mainline_loss"]["n_items"]) == ("change", 20)


def apply_accident(name, rows, rng):
    """Return `rows` with one accident, applied to the failing rows or to a random subset."""
    fraction = rng.choice([0.05, 0.3, 1.0])
    only_failures = rng.random() < 0.6
    selected = [rng.random() < fraction and (not only_failures or not row.get("passes")) for row in rows]

    def update(change):
        return [
            row | change(row) if is_selected else row for row, is_selected in zip(rows, selected, strict=True)
        ]

    match name:
        case "rename_items":
            return update(lambda row: {"item_id": f"renamed/{row['item_id']}"})
        case "rename_buckets":
            return update(lambda _: {"bucket": "other"})
        case "edit":
            return update(lambda row: {"expected": f"{row['expected']} (revised)"})
        case "error":
            return update(lambda _: {"score": "", "status": rng.choice(["error", "skipped", "ok"])})
        case "drop":
            return [row for row, is_selected in zip(rows, selected, strict=True) if not is_selected] or rows[
                :1
            ]
        case "repeat":
            return rows + [row for row, is_selected in zip(rows, selected, strict=True) if is_selected]
        case "add":
            template = next((row for row in rows if row["passes"]), rows[0])
            return rows + [template | {"item_id": f"added{index}"} for index in range(rng.integers(1, 400))]
        case "rescale":
            factor, offset = [(10, 0), (100, 0), (4, 1)][rng.integers(3)]
            return [row | {"score": row["score"] and row["score"] * factor + offset} for row in rows]
    return [row | {name: "changed"} for row in rows]


@pytest.mark.parametrize("reference_run_count", [1, 10])
def test_no_combination_of_accidents_makes_a_failing_run_exit_0(cli, tmp_path, sign_off, reference_run_count):
    accidents = ["rename_items", "rename_buckets", "edit", "error", "drop", "repeat", "add", "rescale"]
    accidents += ["grader", "dataset_hash", "metric", "suite", "system"]
    weights = np.array([5] * 7 + [1] * 6) / 41
    columns = {
        "status": "ok",
        "grader": "g",
        "dataset_hash": "d",
        "metric": "score",
        "suite": "qa",
        "system": "s",
    }
    for day in range(1, reference_run_count + 1):
        cli(
            "ingest",
            write_csv(tmp_path / f"{day}.csv", build_rows(), timestamp=f"2026-01-{day:02}", **columns),
        )
    cli("init")
    assert sign_off("latest").exit_code == 0
    shutil.rmtree(tmp_path / ".evaldash")
    exit_codes = set()
    for seed in range(120):
        rng = np.random.default_rng(seed)
        rows = [row | columns | {"passes": row["score"]} for row in build_rows(int(rng.choice([15, 40])))]
        names = rng.choice(accidents, rng.integers(1, 5), replace=False, p=weights)
        for name in names:
            rows = apply_accident(name, rows, rng)
        rows = [{key: value for key, value in row.items() if key != "passes"} for row in rows]
        exit_codes.add(cli("gate", write_csv(tmp_path / "new.csv", rows)).exit_code)
        assert 0 not in exit_codes, (seed, names)
    assert exit_codes == {1, 2, 3}


class TestHoldoutResults:
    @staticmethod
    def build_rows(holdout_scores, dev_score=1):
        dev_rows = [{"item_id": f"q{index}", "score": dev_score, "holdout": False} for index in range(100)]
        return dev_rows + [
            {"item_id": f"secret{index}", "score": score, "holdout": True}
            for index, score in enumerate(holdout_scores)
        ]

    @pytest.mark.parametrize("policy", [None, "[metrics.score]\nscale = [0, 1]"])
    @pytest.mark.parametrize("scores", [[100] + [0] * 20 + [1] * 39, [0] * 20 + [100] * 40])
    def test_scores_on_another_scale_are_refused(self, gate, scores, policy):
        result = gate(self.build_rows([1] * 60), self.build_rows(scores), policy=policy)
        assert (result.exit_code, "0..100" in result.stderr) == (2, True)

    def test_a_rerun_cannot_bring_in_another_scale(self, gate, tmp_path):
        rerun = write_csv(tmp_path / "rerun.csv", self.build_rows([100] + [0] * 59))
        assert gate(self.build_rows([1] * 60), self.build_rows([""] * 60), "--rerun", rerun).exit_code == 2

    def test_the_baselines_scale_covers_its_holdout(self, gate, sign_off, tmp_path):
        (tmp_path / "evaldash.toml").write_text(ABSOLUTE_POLICY)
        rows = self.build_rows([7, 9] * 30, dev_score=4)
        assert sign_off(rows).exit_code == 0
        assert gate(None, rows).exit_code == 0

    def test_missing_results_come_with_a_next_step(self, cli, gate):
        assert gate(self.build_rows([1] * 60), self.build_rows([1, ""] * 30)).exit_code == 3
        report = cli("gate", "new.csv").unwrapped_stdout
        assert "Results are missing for 30 holdout items" in report
        assert "secret" not in report


class TestSignOffCommand:
    def test_a_run_below_the_floor_is_refused_although_items_are_absent(self, cli, gate):
        result = gate(build_rows(), build_rows(4)[:-112] + build_rows()[-12:], policy="floor = 0.85")
        assert (result.exit_code, result.json["score"]) == (3, 0.84)
        refusal = run_rebaseline_command(cli, result)
        assert refusal.exit_code == 1
        assert "A failed floor cannot be accepted" in refusal.unwrapped_stdout + refusal.stderr

    def test_it_accepts_the_findings_of_the_run_without_its_reruns(self, cli, gate, tmp_path):
        rerun = write_csv(tmp_path / "rerun.csv", build_rows(20)[100:160])
        candidate = mark_errors(build_rows(20), range(100, 160))
        result = gate(build_rows(), candidate, "--rerun", rerun, policy="floor = false\nbucket_floor = false")
        assert result.exit_code == 1
        assert run_rebaseline_command(cli, result).exit_code == 0

    def test_the_total_change_says_that_it_omits_edited_items(self, cli, gate):
        edited = build_rows(10, lambda index: "Reworded" if index < 10 else f"Answer {index}")
        approval = run_rebaseline_command(cli, gate(build_rows(), edited))
        assert "It covers only paired items, and 1 step accepted" in approval.unwrapped_stdout


@pytest.mark.parametrize("has_store", [True, False])
def test_runs_on_an_earlier_scale_are_not_history(gate, sign_off, tmp_path, has_store):
    build_store(tmp_path / ".evaldash", np.tile(np.arange(ITEM_COUNT) < PASS_COUNT, (8, 1)).astype(float))
    assert sign_off("latest").exit_code == 0
    if not has_store:
        shutil.rmtree(tmp_path / ".evaldash")
    rows = [{"item_id": row["item_id"], "score": 100 * row["score"]} for row in build_rows()]
    (tmp_path / "evaldash.toml").write_text(f"{ABSOLUTE_POLICY}\n[metrics.score]\nscale = [0, 100]")
    assert sign_off(rows).exit_code == 0
    result = gate(None, rows)
    assert result.exit_code == 0
    assert "stale" not in " ".join(result.json["notes"])
    references = read_baseline(Path(result.json["baseline_file"])).references
    assert {run_id for window in references.values() for run_id in window.run_ids} <= {"base"}


def test_flaky_items_are_not_counted_in_the_mainlines_loss(gate, sign_off, tmp_path):
    history = np.ones((14, ITEM_COUNT))
    history[1::2, 100:103] = 0
    history[-3:, :20] = 0
    build_store(tmp_path / ".evaldash", history)
    assert (
        sign_off(evaldash.runs(evaldash.open_store()).table.sort_values("timestamp").run_id.iloc[8]).exit_code
        == 0
    )
    rows = [{"item_id": f"q{index:05}", "score": score} for index, score in enumerate(history[-1])]
    result = gate(None, rows).json
    assert (result["cause"], result["mainline_loss"]["n_items"]) == ("mainline", 20)


def test_a_gain_is_not_described_as_within_the_allowance(gate):
    checks = {check["name"]: check for check in gate(build_rows(BROKEN_COUNT), build_rows()).json["checks"]}
    assert checks["regression"]["message"].endswith("which is not a loss.")
