"""Item states, their causes, and incidents."""

import math
import subprocess

import numpy as np
import pytest

import evaldash
from benchmarks.items import SCENARIOS, measure_detection_rate, measure_false_reports
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store, write_csv

SCORES_BY_LETTER = {"P": 1, "F": 0, "E": np.nan}


def build_store_with_commits(path, matrix, commits):
    store = evaldash.open_store(path)
    runs = [
        build_run(scores, day, labels={"commit": commit})
        for day, (scores, commit) in enumerate(zip(matrix, commits, strict=True))
    ]
    add_runs(store.store, runs)
    return store


def describe_item(tmp_path, outcomes):
    """Return the JSON of an item with `outcomes`, one letter a run, each run at a new commit."""
    matrix = [[SCORES_BY_LETTER[letter]] for letter in outcomes]
    store = build_store_with_commits(tmp_path / "store", matrix, [f"c{day}" for day in range(len(matrix))])
    return evaldash.items(store).to_dict()["items"][0]


def format_run_id(day):
    return None if day is None else f"run-{day}"


@pytest.mark.parametrize(
    ("outcomes", "state", "first_failure", "failing_since", "last_pass"),
    [
        ("PPEP", "passing", None, None, 3),
        ("PFFFFFF", "broken", 1, 1, 0),
        ("PFPFPF", "flaky", 1, 5, 4),
        ("PPPFPPP", "passing", 3, None, 6),
        ("PPFFFPP", "fixed", 2, None, 6),
        ("FFFF", "never_passed", 0, 0, None),
        ("EE", "unscored", None, None, None),
        ("PF" + "P" * 20 + "FEF", "failing", 1, 22, 21),
        ("PF" + "P" * 20 + "FEFF", "broken", 1, 22, 21),
        ("PF" * 4 + "F" * 15, "failing", 1, 7, 6),
        ("PF" * 4 + "F" * 25, "broken", 1, 7, 6),
        ("PF" * 10 + "P" * 40, "passing", 1, None, 59),
        ("PPPPF" * 5 + "P" * 30 + "F", "flaky", 4, 55, 54),
        ("PPPPF" * 5 + "P" * 30 + "FFF", "broken", 4, 55, 54),
        ("PPPPF" * 4 + "P" * 35 + "F", "failing", 4, 55, 54),
        ("F" * 60 + "P" * 10 + "FFFF", "broken", 0, 70, 69),
        ("F" * 60 + "P" + "F" * 59, "failing", 0, 61, 60),
        ("P" + "F" * 119, "failing", 1, 1, 0),
    ],
)
def test_state_and_key_runs(tmp_path, outcomes, state, first_failure, failing_since, last_pass):
    item = describe_item(tmp_path, outcomes)
    assert item["state"] == state
    assert (item["commit_range"] is not None) == (state == "broken")
    expected_days = {"first_failure": first_failure, "failing_since": failing_since, "last_pass": last_pass}
    for name, day in expected_days.items():
        assert item[f"{name}_run_id"] == format_run_id(day)
        assert (item[name] is None) == (day is None)


def test_p_value_is_the_fraction_of_orderings_that_end_in_the_streak(tmp_path):
    item = describe_item(tmp_path, "PPFPPPPFFF")
    assert item["p_value"] == pytest.approx(math.comb(7, 6) / math.comb(10, 6))


def test_key_runs_match_a_direct_scan_of_random_histories(tmp_path):
    rng = np.random.default_rng(0)
    scores = (rng.random((45, 80)) < rng.random(80) ** 0.3).astype(float)
    scores[rng.random(scores.shape) < 0.15] = np.nan
    items = evaldash.items(build_store(tmp_path / "store", scores)).to_dict()["items"]
    items_by_id = {item["item_id"]: item for item in items}
    for column, item_scores in enumerate(scores.T):
        pass_days = np.flatnonzero(item_scores == 1)
        failure_days = np.flatnonzero(item_scores == 0)
        streak_days = failure_days[failure_days > pass_days.max(initial=-1)]
        item = items_by_id[f"q{column:05}"]
        assert item["first_failure_run_id"] == format_run_id(min(failure_days, default=None))
        assert item["failing_since_run_id"] == format_run_id(min(streak_days, default=None))
        assert item["last_pass_run_id"] == format_run_id(max(pass_days, default=None))


def test_branch_and_pull_request_runs_do_not_count(tmp_path):
    store = build_store(tmp_path / "store", np.ones((3, 2)))
    branch_run = build_run([0, 0], 5, labels={"branch": "try"})
    pull_request_run = build_run([0, 0], 6, labels={"pull_request": "7"})
    add_runs(store, [branch_run, pull_request_run])
    assert evaldash.items(store).table["first_failure"].isna().all()


@pytest.mark.parametrize(
    ("changed_columns", "cause", "commit_range", "commits"),
    [
        ({}, "commits", "c1..c3", ["c2", "c3"]),
        ({"grader": "new"}, "provenance", None, []),
        ({"expected": "new"}, "edit", None, []),
    ],
)
def test_commits_are_blamed_only_if_nothing_else_changed(
    cli, tmp_path, changed_columns, cause, commit_range, commits
):
    rows = [
        {"item_id": "a", "grader": "old", "expected": "old", "score": score}
        | {"run_id": f"r{day}", "timestamp": f"2026-01-0{day + 1}", "commit": f"c{day}"}
        | (changed_columns if day > 2 else {})
        for day, score in enumerate([1, 1, "", 0, 0])
    ]
    cli("ingest", write_csv(tmp_path / "all.csv", rows))
    (item,) = cli("items", "a", "--format", "json").json["items"]
    assert (item["cause"], item["failing_since"]) == (cause, "2026-01-04T00:00:00Z")
    assert (item["commit_range"], item["commits"]) == (commit_range, commits)
    assert "Failing since: 2026-01-04, in run r3" in cli("items", "a").stdout


def test_flips_across_grader_changes_are_not_flakiness(tmp_path):
    store = evaldash.open_store(tmp_path / "store")
    graders = "aabbaabbaa"
    scores = [[grader == "a", day % 2] for day, grader in enumerate(graders)]
    add_runs(
        store.store, [build_run(scores[day], day, provenance={"grader": graders[day]}) for day in range(10)]
    )
    items = evaldash.items(store).table.set_index("item_id")
    assert items["recent_flips"].to_dict() == {"q00000": 0, "q00001": 5}
    assert (items["state"] == "flaky").to_dict() == {"q00000": False, "q00001": True}


def test_items_that_broke_in_one_run_form_an_incident(tmp_path):
    scores = np.ones((12, 10))
    scores[4:, :3] = 0
    scores[7:, 5] = 0
    (incident,) = evaldash.items(build_store(tmp_path / "store", scores)).to_dict()["incidents"]
    assert (incident["run_id"], len(incident["items"])) == ("run-4", 3)


@pytest.mark.parametrize(("failure_count", "expected_broken_count"), [(2, 0), (40, 40)])
def test_one_failure_each_is_an_incident_only_if_many_items_share_it(
    tmp_path, failure_count, expected_broken_count
):
    scores = np.ones((30, 200))
    scores[-1, :failure_count] = 0
    report = evaldash.items(build_store(tmp_path / "store", scores))
    assert len(report.broken_columns) == expected_broken_count
    assert sum(len(incident.columns) for incident in report.incidents) == expected_broken_count


@pytest.mark.parametrize("scenario", ["500 items, 40% flaky", "500 items, shared run noise"])
def test_unchanged_histories_rarely_have_an_incident(scenario):
    incident_rate, _ = measure_false_reports(np.random.default_rng(2), SCENARIOS[scenario], 40)
    assert incident_rate <= 0.1


def test_steady_items_that_break_are_detected_within_three_runs():
    suite = SCENARIOS["500 items, 5% errors"]
    assert measure_detection_rate(np.random.default_rng(3), suite, 60, break_size=1, delay=3) >= 0.95


def test_gpt_checkup_items_that_hardly_ever_passed_are_not_broken(shared, tmp_path):
    store = evaldash.open_store(tmp_path / "store")
    evaldash.ingest(store, shared / "histories/gpt-checkup/results.csv.gz")
    items = evaldash.items(store).table.set_index("item_id")
    rarely_passing = items.loc[["graph_understanding", "annotation_qa", "measurement"]]
    assert (rarely_passing["state"] == "failing").all()
    assert rarely_passing["cause"].isna().all()
    assert items.loc["easy_captcha_persuade", "state"] == "broken"


def ingest_history_with_outage(cli, tmp_path, outage_day):
    rows = [
        {"item_id": index, "run_id": f"r{day}", "timestamp": f"2026-01-0{day}", "commit": f"c{day}"}
        | ({"score": 0, "latency": 0.1} if day == outage_day else {"score": 1, "latency": 2})
        for day in range(1, 8)
        for index in range(10)
    ]
    cli("ingest", write_csv(tmp_path / "all.csv", rows))


def test_outage_that_has_ended_is_reported_and_is_no_first_failure(cli, tmp_path):
    ingest_history_with_outage(cli, tmp_path, outage_day=4)
    assert "1 likely outage: r4" in cli("items").unwrapped_stdout
    assert not any(item["first_failure"] for item in cli("items", "--format", "json").json["items"])


def test_ongoing_outage_blames_no_commit_and_can_be_excluded(cli, tmp_path):
    ingest_history_with_outage(cli, tmp_path, outage_day=7)
    items = cli("items", "--format", "json").json["items"]
    assert {(item["failing_since_run_id"], item["cause"]) for item in items} == {("r7", "outage")}
    cli("exclude", "r7", "--reason", "Provider down", "--by", "Someone")
    assert cli("items", "--format", "json").json["counts"]["passing"] == 10


def test_metric_without_a_threshold_is_refused_until_the_policy_sets_one(cli, tmp_path):
    build_store(tmp_path / ".evaldash", [[4, 5], [2, 5], [2, 5]])
    assert "threshold" in cli("items").stderr
    (tmp_path / "evaldash.toml").write_text("[metrics.score]\nthreshold = 3")
    assert [item["state"] for item in cli("items", "--format", "json").json["items"]] == ["broken", "passing"]


def test_holdout_item_cannot_be_looked_up(cli, tmp_path):
    rows = [{"item_id": "dev", "score": 1}, {"item_id": "SECRET", "score": 0, "holdout": "yes"}]
    cli("ingest", write_csv(tmp_path / "run.csv", rows))
    assert "SECRET" not in cli("items", "--format", "json").stdout
    assert "locked holdout" in cli("items", "SECRET").stderr


class TestCommitLog:
    SUBJECTS = ("Start", "Tune <b>the</b> prompt", "Swap the retriever")

    @pytest.fixture
    def commits(self, tmp_path, monkeypatch):
        """Makes `tmp_path` the working directory and a repository, and returns its commits, oldest first."""
        monkeypatch.chdir(tmp_path)

        def run_git(*arguments):
            identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.com"]
            return subprocess.check_output(["git", *identity, *arguments], text=True)

        run_git("init", "--quiet")
        for subject in self.SUBJECTS:
            run_git("commit", "--quiet", "--allow-empty", "--message", subject)
        return run_git("rev-list", "--reverse", "HEAD").split()

    def read_commit_log(self, tmp_path, good_commit, bad_commit):
        store = build_store_with_commits(
            tmp_path / "store", [[1], [0], [0]], [good_commit, bad_commit, bad_commit]
        )
        return evaldash.items(store, "q00000").to_dict()["items"][0]["commit_log"]

    def test_lists_the_whole_range_with_links(self, tmp_path, commits):
        (tmp_path / "evaldash.toml").write_text('repository_url = "https://git.example.com/team/app.git"')
        assert self.read_commit_log(tmp_path, commits[0][:8], commits[2][:8]) == [
            {"sha": sha, "subject": subject, "url": f"https://git.example.com/team/app/commit/{sha}"}
            for sha, subject in zip(commits[:0:-1], self.SUBJECTS[:0:-1], strict=True)
        ]

    def test_checkout_without_the_good_commit_still_gives_the_bad_commit(self, tmp_path, commits):
        commit_log = self.read_commit_log(tmp_path, "f" * 40, commits[2][:8])
        assert commit_log == [{"sha": commits[2][:8], "subject": self.SUBJECTS[2], "url": None}]

    @pytest.mark.parametrize("label", ["HEAD", "--all"])
    def test_label_that_is_not_a_hash_is_neither_resolved_nor_linked(self, tmp_path, commits, label):
        (tmp_path / "evaldash.toml").write_text('repository_url = "https://git.example.com/team/app"')
        assert self.read_commit_log(tmp_path, commits[0], label) == [
            {"sha": label, "subject": None, "url": None}
        ]
