"""One gate for a job: shards, repeat files and several suites."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import evaldash
from tests.builders import write_csv

SUITES = ("coding", "safety", "support")


def build_rows(broken_count=0, prefix="q"):
    return [
        {
            "item_id": f"{prefix}{index:03}",
            "score": int(broken_count <= index < 95),
            "input": f"Question {index}",
        }
        for index in range(100)
    ]


def write_shards(directory, rows, name="shard-{}.csv", **columns):
    directory.mkdir(parents=True, exist_ok=True)
    return [write_csv(directory / name.format(index + 1), rows[index::4], **columns) for index in range(4)]


def list_runs(cli):
    return cli("runs", "--format", "json").json["runs"]


class TestShards:
    def test_a_directory_gives_the_verdict_of_the_single_file(self, cli, gate, tmp_path):
        expected = gate(build_rows(), build_rows(12)).json
        write_shards(tmp_path / "results", build_rows(12))
        (tmp_path / "results" / "README.txt").write_text("Nightly evals.")
        result = cli("gate", "results", "--format", "json")
        assert (result.exit_code, result.json["checks"]) == (1, expected["checks"])
        assert result.json["comparison"]["broken_items"] == expected["comparison"]["broken_items"]

    def test_shards_in_different_formats_and_repeat_files_are_joined(self, cli, tmp_path):
        first = write_csv(tmp_path / "a.csv", build_rows()[:50], seed=1)
        second = tmp_path / "b.jsonl"
        second.write_text("\n".join(json.dumps(row) for row in build_rows()[50:]))
        repeat = write_csv(tmp_path / "c.csv", build_rows(10), seed=2)
        assert cli("ingest", first, second, repeat, "--run-id", "job").exit_code == 0
        (run,) = list_runs(cli)
        assert (run["n_items"], run["metrics"]["score"]) == (100, pytest.approx(0.90))
        query = "select repeat, seed from details where item_id = 'q000' order by repeat"
        assert [list(row.values()) for row in cli("sql", query, "--format", "json").json["rows"]] == [
            [0, "1"],
            [1, "2"],
        ]

    def test_a_lost_shard_is_incomplete(self, cli, sign_off, tmp_path):
        sign_off(build_rows())
        write_shards(tmp_path / "results", build_rows())[2].unlink()
        assert cli("gate", "results").exit_code == 3

    def test_a_rerun_can_supply_a_lost_shard(self, cli, sign_off, tmp_path):
        sign_off(build_rows())
        lost = write_shards(tmp_path / "results", build_rows(), "run-{}-of-4.csv")[2].rename("lost.csv")
        assert "only 3 of 4 shards: 1, 2, 4" in cli("gate", "results").unwrapped_stdout
        assert cli("gate", "results", "--rerun", lost).exit_code == 0
        assert cli("gate", "results", "--rerun", write_csv(lost, build_rows()[2:50:4])).exit_code == 3

    @pytest.mark.parametrize(("broken_count", "exit_code"), [(0, 0), (40, 1)])
    def test_a_retried_shard_replaces_the_errors_of_its_first_attempt(
        self, cli, sign_off, tmp_path, broken_count, exit_code
    ):
        sign_off(build_rows())
        rows = build_rows(broken_count)
        write_shards(tmp_path / "results", rows, status="ok")
        errored_rows = [row | {"score": "", "status": "error"} for row in rows[1::4]]
        write_csv(tmp_path / "results" / "first-attempt.csv", errored_rows)
        result = cli("gate", "results", "--format", "json")
        assert (result.exit_code, result.json["accounting"]["missing"]) == (exit_code, 0)

    def test_file_names_reveal_a_lost_shard_with_no_baseline(self, cli, tmp_path):
        paths = write_shards(tmp_path / "results", build_rows(), "run-{}-of-4.csv")
        assert cli("gate", "results").exit_code == 0
        paths[0].unlink()
        assert cli("gate", "results").exit_code == 3

    @pytest.mark.parametrize("column", ["commit", "model", "grader"])
    @pytest.mark.parametrize("command", [["gate"], ["ingest", "--run-id", "job"]], ids=str)
    def test_files_that_disagree_are_refused_by_name(self, cli, tmp_path, column, command):
        paths = write_shards(tmp_path / "results", build_rows(), **{column: "aaaaaaa"})
        write_csv(paths[2], build_rows()[2::4], **{column: "bbbbbbb"})
        result = cli(*command, "results")
        assert result.exit_code == 2
        assert all(word in result.stderr for word in ("shard-1.csv", "shard-3.csv", column))
        assert not (tmp_path / ".evaldash").exists()

    def test_shards_that_number_their_own_items_are_refused(self, cli, tmp_path):
        rows = [row | {"item_id": index // 4} for index, row in enumerate(build_rows())]
        write_shards(tmp_path / "results", rows)
        assert "unique across the shards" in cli("gate", "results").stderr

    def test_an_old_log_is_not_taken_for_a_repeat(self, cli, tmp_path):
        old = write_csv(tmp_path / "old.csv", build_rows(), timestamp="2026-01-01")
        new = write_csv(tmp_path / "new.csv", build_rows(30), timestamp="2026-02-01")
        assert cli("gate", old, new).exit_code == 2

    @pytest.mark.parametrize("args", [[], ["--run-id", "job"]], ids=str)
    def test_ingest_stores_one_run(self, cli, tmp_path, args):
        write_shards(tmp_path / "results", build_rows())
        for _ in range(2):
            assert cli("ingest", "results", *args).exit_code == 0
            assert [(run["n_items"], run["finished"]) for run in list_runs(cli)] == [(100, True)]

    def test_a_directory_can_be_signed_off_and_compared(self, cli, tmp_path):
        write_shards(tmp_path / "old", build_rows())
        write_shards(tmp_path / "new", build_rows(12))
        assert cli("baseline", "old", "--by", "A", "--reason", "B").exit_code == 0
        assert cli("gate", "new").exit_code == 1
        assert cli("compare", "old", "new", "--format", "json").json["flips"]["broken"] == 12


class TestShardJobs:
    def test_the_run_is_unfinished_until_all_arrive_and_a_retry_replaces_its_shard(
        self, cli, sign_off, tmp_path
    ):
        sign_off(build_rows())
        paths = write_shards(tmp_path, build_rows())
        crashed = write_csv(
            tmp_path / "crashed.csv", [{"item_id": "q001", "score": 0}, {"item_id": "x", "score": 0}]
        )
        for path, shard in (crashed, "2/4"), (paths[3], "4/4"), (paths[0], "1/4"), (paths[1], "2/4"):
            assert cli("ingest", path, "--run-id", "job", "--shard", shard).exit_code == 0
        assert [(run["n_items"], run["finished"]) for run in list_runs(cli)] == [(75, False)]
        assert cli("gate", "job").exit_code == 3
        cli("ingest", paths[2], "--run-id", "job", "--shard", "3/4")
        assert [(run["n_items"], run["finished"], run["metrics"]["score"]) for run in list_runs(cli)] == [
            (100, True, 0.95)
        ]
        assert cli("gate", "job").exit_code == 0
        assert (
            cli("ingest", paths[1], "--run-id", "job", "--shard", "2/4", "--format", "json").json["unchanged"]
            == 1
        )

    def test_concurrent_jobs_lose_no_shard(self, cli, tmp_path):
        command = [sys.executable, "-m", "evaldash", "ingest", "--run-id", "job", "--shard"]
        paths = write_shards(tmp_path, build_rows())
        jobs = [subprocess.Popen([*command, f"{number}/4", path]) for number, path in enumerate(paths, 1)]
        assert [job.wait() for job in jobs] == [0] * 4
        assert [(run["n_items"], run["finished"]) for run in list_runs(cli)] == [(100, True)]

    @pytest.mark.parametrize("args", [["2/3"], ["0/4"], ["two"], ["2/4", "--commit", "bbbbbbb"]], ids=str)
    def test_a_shard_that_does_not_fit_changes_nothing(self, cli, tmp_path, args):
        paths = write_shards(tmp_path, build_rows())
        cli("ingest", paths[0], "--run-id", "job", "--shard", "1/4", "--commit", "aaaaaaa")
        assert cli("ingest", paths[1], "--run-id", "job", "--shard", *args).exit_code == 2
        assert [run["n_items"] for run in list_runs(cli)] == [25]


class TestSeveralSuites:
    @pytest.fixture(autouse=True)
    def results(self, cli, sign_off, tmp_path):
        for suite in SUITES:
            sign_off(build_rows(prefix=suite), "--suite", suite)
        write_shards(tmp_path / "results" / "support", build_rows(prefix="support"))
        write_csv(tmp_path / "results" / "coding.csv", build_rows(prefix="coding"))
        write_csv(tmp_path / "results" / "output.csv", build_rows(prefix="safety"), suite="safety")
        return tmp_path / "results"

    def test_the_worst_verdict_decides_and_every_report_covers_all(self, cli, results, tmp_path):
        assert cli("gate", results).exit_code == 0
        write_csv(results / "coding.csv", build_rows(20, "coding"))
        result = cli(
            "gate", results, "--format", "json", "--markdown", "c.md", "--html", "r.html", "--junit", "r.xml"
        )
        assert (result.exit_code, result.json["verdict"], result.json["exit_code"]) == (1, "fail", 1)
        assert [(gate["suite"], gate["verdict"]) for gate in result.json["gates"]] == [
            ("coding", "fail"),
            ("safety", "pass"),
            ("support", "pass"),
        ]
        comment = (tmp_path / "c.md").read_text()
        assert comment.count("<!-- evaldash:") == 1
        assert all(suite in comment and suite in (tmp_path / "r.html").read_text() for suite in SUITES)
        assert len(ElementTree.parse(tmp_path / "r.xml").getroot()) == 3
        assert "--suite coding" in result.json["gates"][0]["rebaseline_command"]

    def test_a_suite_that_did_not_run_is_never_green(self, cli, results, tmp_path):
        marker = cli("gate", results, "--format", "markdown").stdout.splitlines()[0]
        (results / "coding.csv").unlink()
        (results / "output.csv").unlink()
        result = cli("gate", results, "--format", "json")
        assert (result.exit_code, result.json["missing_suites"]) == (3, ["coding", "safety"])
        assert cli("gate", results, "--format", "markdown").stdout.startswith(marker)
        assert cli("gate", results, "--suite", "support").exit_code == 0
        policy = (
            "[suites.support]\n[suites.coding]\nrequired = false\n[suites.safety.lanes.pr]\nrequired = false"
        )
        (tmp_path / "evaldash.toml").write_text(policy)
        assert cli("gate", results).exit_code == 0

    def test_a_stored_job_is_gated_by_its_id(self, cli, results):
        cli("ingest", results / "support", "--run-id", "job")
        assert cli("gate", "job").exit_code == 0
        assert cli("gate", "job", "--all-suites").exit_code == 3
        assert cli("ingest", results, "--run-id", "job").exit_code == 0
        assert len(cli("gate", "job", "--all-suites", "--format", "json").json["gates"]) == 3

    def test_one_suite_of_a_job_can_be_signed_off(self, cli, results):
        assert cli("baseline", results, "--by", "A", "--reason", "B").exit_code == 2
        assert cli("baseline", results, "--suite", "support", "--by", "A", "--reason", "B").exit_code == 0

    def test_reruns_go_to_their_own_suite(self, cli, results, tmp_path):
        write_csv(results / "coding.csv", build_rows(prefix="coding")[30:])
        assert cli("gate", results).exit_code == 3
        rerun = write_csv(tmp_path / "coding-retry.csv", build_rows(prefix="coding")[:30])
        assert evaldash.gate(None, results, rerun=rerun).exit_code == 0

    def test_separate_nightly_gates_share_one_issue_body(self, cli, results, tmp_path):
        def run_nightly(suite, broken_count):
            path = write_csv(tmp_path / "night.csv", build_rows(broken_count, suite), suite=suite)
            assert cli("gate", path, "--lane", "nightly").exit_code == 0
            issue = tmp_path / "evaldash-issue.md"
            return (
                [name for name in SUITES if f"Suite {name}" in issue.read_text()] if issue.exists() else None
            )

        assert run_nightly("coding", 20) == ["coding"]
        assert run_nightly("safety", 20) == ["coding", "safety"]
        assert run_nightly("support", 0) == ["coding", "safety"]
        assert run_nightly("coding", 0) == ["safety"]
        assert run_nightly("safety", 0) is None
