import pytest

from evaldash.gating.policy_file import load_policies
from evaldash.model.metric import Metric
from tests.builders import build_bucketed_rows, build_store, simulate_flaky_history, write_csv


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("flor = 0.5", "unknown key 'flor'. Did you mean 'floor'?"),
        (
            "[suites.default.metrics.score]\nalowance = 1",
            "[suites.default.metrics.score]: unknown key 'alowance'",
        ),
        ("[lanes.nighty]\nfloor = 0.1", "Did you mean 'nightly'?"),
        ('floor = "high"', "floor is 'high'; expected a number"),
        ("floor = true", "expected a number"),
        ("floor = nan", "expected a number"),
        ("floor = 70", "For 70% write 0.7"),
        ("allowance = 6", "For 6% write 0.06"),
        ("relative_allowance = 20", "0.2 is 20%"),
        ("floor = 0.5\nceiling = 0.9", "floor or ceiling, not both"),
        ("ceiling = 0.9", "higher is better"),
        ('level = "strict"', "development, release, safety"),
        ('confirm = true\ncorrection = "holm"', "one or the other"),
        ('dashboard_url = "javascript:alert(1)"', "http://"),
        ("metrics = 3", "expected a table"),
        ("floor = ", "not valid TOML"),
        ("[metrics.scroe]\nfloor = 0.1", "Did you mean 'score'?"),
        ("[buckets.mtah]\nfloor = 0.1", "Did you mean 'math'?"),
        ('baseline = "gone.json"', "no baseline file"),
        ("[suites.a]\n[suites.b]", "Choose with --suite"),
    ],
)
def test_a_bad_policy_exits_2_and_says_what_to_do(gate, policy, message):
    result = gate(None, build_bucketed_rows(math=[1] * 5), policy=policy)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("option", ["--policy", "--baseline"])
def test_a_named_file_that_is_not_there_exits_2(gate, option):
    result = gate(None, [1] * 5, option, "gone.file")
    assert result.exit_code == 2
    assert "gone.file" in result.stderr


def test_a_misspelt_suite_does_not_lose_its_limits(gate):
    result = gate(None, [1] * 5, policy="[suites.rag-eval]\nfloor = 0.9", suite="rag_eval")
    assert result.exit_code == 2
    assert "Did you mean 'rag-eval'?" in result.stderr


def test_a_file_that_names_no_suite_is_of_the_policys_only_one(gate):
    result = gate(None, [1] * 8 + [0] * 2, policy="[suites.rag]\nfloor = 0.9")
    assert (result.exit_code, result.json["suite"]) == (1, "rag")


def test_a_policy_saved_with_a_byte_order_mark_and_crlf_is_read(gate, tmp_path):
    (tmp_path / "evaldash.toml").write_bytes(b"\xef\xbb\xbffloor = 0.9\r\n")
    assert gate(None, [1] * 8 + [0] * 2).exit_code == 1


def test_the_suite_then_the_system_then_the_lane_win(tmp_path):
    (tmp_path / "p.toml").write_text(
        "floor = 0.1\nallowance = 0.1\nlanes.release.floor = 0.4\n"
        "[suites.s]\nfloor = 0.2\nrelative_allowance = 0.5\nsystems.big.floor = 0.3"
    )
    policies = load_policies(tmp_path / "p.toml")
    scopes = [("other", [], "pr"), ("s", [], "pr"), ("s", ["big"], "pr"), ("s", ["big"], "release")]
    rules = [policies.get_policy(*scope).get_thresholds(Metric("score"), primary=True) for scope in scopes]
    assert [thresholds.bound for thresholds in rules] == [0.1, 0.2, 0.3, 0.4]
    assert [thresholds.allowance.relative for thresholds in rules] == [False, True, True, True]


def test_a_count_that_happens_to_lie_on_0_to_1_can_be_declared_one(gate):
    rows = [
        {"item_id": n, "metric": m, "score": s} for n in range(9) for m, s in [("score", 1), ("retries", 0)]
    ]
    assert gate(None, rows, policy="[metrics.retries]\nceiling = 2").exit_code == 2
    assert gate(None, rows, policy="[metrics.retries]\nceiling = 2\nrate = false").exit_code == 0


def test_a_primary_that_is_not_a_rate_needs_a_policy_which_init_writes(cli, gate, sign_off):
    ratings = [3, 4, 5, 4] * 10
    result = gate(None, ratings)
    assert result.exit_code == 2
    assert "evaldash init" in result.stderr
    assert cli("init", "new.csv").exit_code == sign_off(ratings).exit_code == 0
    assert gate(None, ratings).json["verdict"] == "pass"
    assert gate(None, [rating - 1 for rating in ratings]).json["verdict"] == "fail"


def test_nightly_never_blocks_and_writes_an_issue_only_when_red(gate, tmp_path):
    issue = tmp_path / "evaldash-issue.md"
    result = gate([1] * 20, [0] * 20, "--lane", "nightly")
    assert (result.exit_code, result.json["verdict"]) == (0, "fail")
    assert "FAIL" in issue.read_text()
    assert gate(None, [1] * 20, "--lane", "nightly").exit_code == 0
    assert not issue.exists()


def test_release_needs_a_sign_off_of_that_very_run(cli, gate, sign_off):
    assert gate([1] * 19 + [0], [1] * 20, "--lane", "release").exit_code == 1
    assert sign_off("new.csv").exit_code == 0
    assert cli("gate", "new.csv", "--lane", "release").exit_code == 0


class TestInit:
    def test_fitted_limits_sit_outside_the_noise_and_catch_every_fault(self, cli, sign_off, tmp_path):
        buckets = ["weak"] * 20 + [f"b{n % 5}" for n in range(180)]
        build_store(
            tmp_path / ".evaldash",
            simulate_flaky_history(40, 200),
            buckets=buckets,
            provenance={"grader": "g"},
        )
        assert cli("init").exit_code == sign_off("latest").exit_code == 0
        assert "weak.floor" in (tmp_path / "evaldash.toml").read_text()
        assert not any("noise" in note for note in cli("gate", "latest", "--format", "json").json["notes"])
        report = cli("backtest", "--lane", "release", "--format", "json").json
        assert {name for run in report["runs"] for name in run["failed"]} <= {"significant_drop"}
        assert all(drill["caught"] for drill in report["drills"])

    def test_a_weak_suite_gets_a_floor_that_it_meets(self, cli, tmp_path):
        weak = write_csv(tmp_path / "weak.csv", [1, 0, 0] * 100)
        assert cli("gate", weak).exit_code == 1
        cli("init", weak)
        assert cli("gate", weak).exit_code == 0

    def test_it_adds_suites_and_never_rewrites_one(self, cli, tmp_path):
        (tmp_path / "evaldash.toml").write_text("[suites.a]\nfloor = 0.123")
        odd = 'b "2".x'
        assert cli("init", write_csv(tmp_path / "a.csv", [1, 0] * 9, suite="a")).exit_code == 2
        assert cli("init", write_csv(tmp_path / "b.csv", [1, 0] * 9, suite=odd)).exit_code == 0
        suites = load_policies(tmp_path / "evaldash.toml").suites
        assert (list(suites), suites["a"]["bound"].value) == (["a", odd], 0.123)

    def test_with_no_runs_it_writes_a_valid_policy(self, cli):
        assert cli("init").exit_code == 0
        assert load_policies().table["level"] == "release"


@pytest.mark.parametrize("row", [{"score": "", "status": "error"}, {"score": 1, "holdout": "true"}])
def test_init_refuses_a_run_with_no_score_that_it_may_see(cli, tmp_path, row):
    result = cli("init", write_csv(tmp_path / "run.csv", [{"item_id": "a", **row}]))
    assert (result.exit_code, "nothing to fit to" in result.stderr) == (2, True)


@pytest.mark.parametrize("key", ["buckets.{}.floor = 0.1", "metrics.{}.floor = 0.1"])
def test_a_backtest_allows_for_what_was_added_later_but_not_for_a_misspelling(cli, tmp_path, key):
    old = build_bucketed_rows(first=[1] * 9)
    new = [
        row | {"metric": name}
        for row in old + build_bucketed_rows(late=[1] * 3)
        for name in ("score", "late")
    ]
    for day, rows in enumerate([old, old, new, new], 1):
        cli("ingest", write_csv(tmp_path / f"{day}.csv", rows, timestamp=f"2026-03-0{day}"))
    (tmp_path / "evaldash.toml").write_text(key.format("late"))
    assert cli("backtest", "--format", "json").json["n_runs"] == 4
    (tmp_path / "evaldash.toml").write_text(key.format("lat"))
    assert "Did you mean 'late'" in cli("backtest").stderr
