"""Reruns of the items in doubt, through a team's own runner."""

import json
import shlex
import sys

import numpy as np
import pytest
from scipy import stats

import evaldash
from benchmarks.reruns import measure_confirmation
from evaldash.stats.confirmation import count_confirming_failures
from tests.builders import build_store, write_csv

RUNNER = """
import json, os, sys
ids = json.load(open(os.environ["EVALDASH_ITEMS"]))
print("log output")
with open("calls.jsonl", "a") as calls:
    print(json.dumps(ids), file=calls)
with open(os.path.join(os.environ["EVALDASH_RESULTS"], "results.jsonl"), "w") as results:
    for item_id in ids:
        print(json.dumps({"item_id": item_id, "score": int(item_id not in sys.argv[1:])}), file=results)
"""


@pytest.fixture(autouse=True)
def signed_history(cli, sign_off, tmp_path):
    build_store(tmp_path / ".evaldash", np.ones((21, 500)))
    sign_off("latest")
    (tmp_path / "runner.py").write_text(RUNNER)


def build_command(*broken_ids):
    return ["--rerun-command", shlex.join([sys.executable, "runner.py", *broken_ids])]


def build_rows(failed=(), errored=()):
    return [
        {"item_id": f"q{index:05}", "score": "" if index in errored else int(index not in failed)}
        for index in range(500)
    ]


def test_errors_are_rerun_first_then_failures_are_confirmed_or_cleared(cli, gate, tmp_path):
    rows = build_rows(failed=[1, 2], errored=range(100, 160))
    assert gate(None, rows).exit_code == 3
    result = gate(None, rows, *build_command("q00001"), "--markdown", "comment.md")
    calls = [json.loads(line) for line in (tmp_path / "calls.jsonl").read_text().splitlines()]
    assert [len(ids) for ids in calls] == [60, 2, 1, 1]
    confirmation = result.json["confirmation"]
    assert (confirmation["confirmed_items"], confirmation["cleared_items"]) == (["q00001"], ["q00002"])
    assert (result.exit_code, result.json["score"], confirmation["result_count"]) == (0, 0.996, 64)
    assert "Confirmed as broken (1): q00001" in (tmp_path / "comment.md").read_text().replace("\\", "")


def test_confirmed_items_fail_the_gate_only_through_the_limit(gate):
    result = gate(None, build_rows([1]), *build_command("q00001"), policy="max_confirmed_items = 0")
    assert (result.exit_code, [check["name"] for check in result.json["checks"] if not check["passed"]]) == (
        1,
        ["confirmed_items"],
    )
    assert gate(None, build_rows([1]), *build_command()).exit_code == 0
    assert gate(None, build_rows([1]), *build_command("q00001"), "--rerun-budget", 1).exit_code == 3


def test_passing_reruns_never_turn_a_drop_green(gate):
    result = gate(None, build_rows(range(40)), *build_command())
    assert (result.exit_code, len(result.json["confirmation"]["cleared_items"])) == (1, 40)


@pytest.mark.parametrize(
    "args",
    [["exit 7"], ["true"], ["sleep 60", "--rerun-timeout", 0.2], ['echo "?" > "$EVALDASH_RESULTS/out.txt"']],
    ids=["fails", "writes nothing", "hangs", "writes no results"],
)
def test_a_broken_command_is_never_a_pass(gate, args):
    assert gate(None, build_rows([1])).exit_code == 0
    result = gate(None, build_rows([1]), "--rerun-command", *args)
    assert (result.exit_code, result.json["confirmation"]["unresolved_items"]) == (3, ["q00001"])


def test_the_command_is_not_called_when_nothing_is_in_doubt(gate):
    assert gate(None, build_rows(), "--rerun-command", "exit 1").exit_code == 0


def test_an_exhausted_budget_is_reported(cli, gate):
    args = [*build_command(), "--rerun-budget", 10]
    assert gate(None, build_rows(errored=range(100)), *args).json["confirmation"]["budget_exhausted"]
    assert "--rerun-budget" in cli("gate", "new.csv", *args).unwrapped_stdout
    assert not gate(None, build_rows(errored=range(10)), *args).json["confirmation"]["budget_exhausted"]


def test_ids_never_reach_the_shell(gate, tmp_path):
    rows = [*build_rows(), {"item_id": "$(touch marker); `touch marker`", "score": ""}]
    assert gate(None, rows, *build_command()).json["confirmation"]["result_count"] == 1
    assert not (tmp_path / "marker").exists()


def test_the_api_takes_a_function_and_respects_the_budget(tmp_path):
    requests = []

    def rerun_items(ids):
        requests.append((ids.suite, len(ids)))
        return write_csv(tmp_path / "fresh.csv", dict.fromkeys(ids, 1))

    candidate = write_csv(tmp_path / "new.csv", build_rows(errored=range(200)))
    verdict = evaldash.gate(None, candidate, rerun_items=rerun_items, rerun_budget=80)
    assert (requests, verdict.verdict, len(verdict.rerun_ids)) == ([("default", 80)], "incomplete", 120)


def test_the_confirming_count_matches_the_beta_binomial_tail():
    (count,) = count_confirming_failures([19], [2], alpha=0.002, max_count=8)
    tails = [stats.betabinom.pmf(trials, trials, 2 + 1.5, 19 + 0.5) for trials in (count - 1, count)]
    assert tails[0] >= 0.002 > tails[1]
    assert count_confirming_failures([1], [0], alpha=0.01, max_count=8).tolist() == [0]


def test_one_broken_item_in_500_is_named_cheaply():
    rates = measure_confirmation(trial_count=20)
    assert rates.named >= 0.95
    assert rates.extra_calls <= 0.05
    assert rates.falsely_named <= 0.05


def test_the_runner_does_not_replace_a_lost_shard(cli, tmp_path):
    write_csv(tmp_path / "run-1-of-3.csv", build_rows()[:200])
    write_csv(tmp_path / "run-2-of-3.csv", build_rows()[200:400])
    assert cli("gate", "run-1-of-3.csv", "run-2-of-3.csv", *build_command()).exit_code == 3
    assert not (tmp_path / "calls.jsonl").exists()
