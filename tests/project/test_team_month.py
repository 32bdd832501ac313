"""A team's month in a git repository with a store on MinIO, using only the commands of the CI recipes."""

import json
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from streamlit.testing.v1 import AppTest

import evaldash
from evaldash.dashboard.components.cache import StoreWatcher
from evaldash.dashboard.components.url import get_script_path
from evaldash.dashboard.server.config import AccessConfig, ServerConfig
from evaldash.dashboard.server.sessions import SessionManager
from evaldash.dashboard.shell import render_app
from tests.backends.fixtures import bucket_url, minio_port, set_endpoint  # noqa: F401 - fixtures
from tests.dashboard.browser_driver import TIMEOUT_SECONDS
from tests.dashboard.page_helpers import click_button
from tests.project.ci_mocks import RECIPE_DIRECTORY, CiRunner, load_action_inputs

pytestmark = pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")

SUITES = ["coding", "safety", "support"]
WORKFLOW = yaml.safe_load((RECIPE_DIRECTORY / "github-bucket.yml").read_text())
MATRIX = WORKFLOW["jobs"]["evaluate"]["strategy"]["matrix"]["include"]
# The team's harness. system.json stands for their code; $ERROR_COUNT for a provider's bad night.
HARNESS = """\
import json, os, pathlib, sys
directory, suite, shard = pathlib.Path(sys.argv[1]), sys.argv[2], (sys.argv[3:] or ["1/1"])[0]
system = json.load(open("system.json"))
number, total = map(int, shard.split("/"))
ids = [f"{suite}-{index:03}" for index in range(number - 1, 200, total)]
if "EVALDASH_ITEMS" in os.environ:
    ids = json.load(open(os.environ["EVALDASH_ITEMS"]))
directory.mkdir(exist_ok=True)
with open(directory / "results.jsonl", "w") as file:
    for item_id in ids:
        index = int(item_id[-3:])
        row = {"item_id": item_id, "bucket": index % 3, "grader": system["judges"].get(suite, "judge-1")}
        if index < int(os.environ.get("ERROR_COUNT", 0)):
            row |= {"status": "error", "error": "HTTP 503"}
        else:
            row |= {"status": "ok", "score": int(system["broken"].get(suite, 0) <= index < 190)}
        print(json.dumps(row), file=file)
"""


class Team:
    def __init__(self, directory, store_url):
        self.runner = CiRunner(directory)
        self.store_url = store_url
        self.run_count = 0
        (self.runner.checkout / "harness.py").write_text(HARNESS)
        script = self.runner.checkout / "run-evals.sh"
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -S harness.py "$@"\n')
        script.chmod(0o755)
        self.commit_system()

    def commit_system(self, broken=None, judges=None):
        system = {"broken": broken or {}, "judges": judges or {}}
        (self.runner.checkout / "system.json").write_text(json.dumps(system))
        self.runner.commit_all("Change the system")

    def run_workflow(self, event, *, matrix=MATRIX, error_count=0, with_gate=True):
        """Run the matrix jobs concurrently, then the gate. Return the gate's exit code and what it posted."""
        self.run_count += 1
        self.runner.clear_posts()
        (self.runner.checkout / "evaldash-issue.md").unlink(missing_ok=True)

        def run_matrix_job(index, entry):
            results, shard = f"results{index}/", entry.get("shard", "")
            command = f"./run-evals.sh {results} {entry['suite']} {shard}"
            assert self.runner.run_script(command, {"ERROR_COUNT": str(error_count)}) == 0
            overrides = {"results": results, "suite": entry["suite"], "shard": shard}
            assert self.run_job("github-bucket.yml", "evaluate", event, **overrides) == 0

        with ThreadPoolExecutor(len(matrix)) as pool:
            list(pool.map(run_matrix_job, range(len(matrix)), matrix))
        exit_code = self.run_job("github-bucket.yml", "gate", event) if with_gate else None
        return exit_code, "".join(self.runner.posted_bodies).replace("\\", "")

    def run_job(self, workflow_name, job_name, event, **overrides):
        inputs = load_action_inputs(workflow_name, job_name) | {"store": self.store_url} | overrides
        return self.runner.run_action(inputs, event=event, run_id=self.run_count)


def sign_off_in_dashboard(store_url, directory, **query):
    def run_script(render, watcher, session_manager):  # AppTest runs its source without this module's names
        render(watcher, session_manager)

    watcher = StoreWatcher(ServerConfig(store_url, directory=directory))
    script_args = (render_app, watcher, SessionManager(AccessConfig()))
    page = AppTest.from_function(run_script, args=script_args, default_timeout=TIMEOUT_SECONDS).run()
    page.switch_page(str(get_script_path("sign-off")))
    page.query_params.update(query)
    page.run()
    page.text_input(key="approver").input("Release manager")
    page.text_area(key="reason").input("A stricter judge")
    click_button(page, "Sign off as the baseline")
    assert not page.exception
    assert not page.error


def test_a_month(bucket_url, tmp_path, monkeypatch):  # noqa: F811
    team = Team(tmp_path, bucket_url)
    runner = team.runner
    monkeypatch.chdir(runner.checkout)

    # Five nights of history, then a policy and a baseline for each suite.
    for _ in range(5):
        team.run_workflow("schedule", with_gate=False)
    sign_offs = [f"evaldash baseline latest --suite {suite} --by A --reason First" for suite in SUITES]
    assert runner.run_script("\n".join(["evaldash init", *sign_offs]), {"EVALDASH_STORE": bucket_url}) == 0
    runner.commit_all("Add the baselines")

    # Main breaks. The night reports it, and an innocent pull request is not blamed.
    team.commit_system(broken={"support": 24})
    exit_code, issue = team.run_workflow("schedule")
    assert (exit_code, "support got worse" in issue) == (0, True)
    breaking_run = f"ci-{team.run_count}"
    runner.commit_all("Edit the README")
    exit_code, comment = team.run_workflow("pull_request")
    assert (exit_code, "support already failed on the mainline" in comment.splitlines()[1]) == (1, True)
    assert f"24 items already fail on the mainline, since run {breaking_run}" in comment

    # Main is fixed, on a night when a fifth of the calls fail. Reruns cure it, so no issue is filed.
    team.commit_system()
    assert team.run_workflow("schedule", error_count=40) == (0, "")
    assert "fresh results" in (runner.checkout / "evaldash-report" / "comment.md").read_text()

    # A bad pull request is blamed, and its reruns name the broken items. A lost shard is never green.
    team.commit_system(broken={"coding": 12})
    exit_code, comment = team.run_workflow("pull_request", matrix=MATRIX[1:])
    assert (exit_code, "coding got worse with this change" in comment.splitlines()[1]) == (1, True)
    assert "support: INCOMPLETE" in comment
    assert "safety: PASS" in comment

    # A new judge blocks the gate until it is signed off in the dashboard, pulled and committed.
    team.commit_system(judges={"safety": "judge-2"})
    exit_code, comment = team.run_workflow("pull_request")
    assert (exit_code, "safety cannot pass without a sign-off" in comment) == (1, True)
    dashboard_checkout = shutil.copytree(runner.checkout, tmp_path / "dashboard")
    sign_off_in_dashboard(bucket_url, dashboard_checkout, suite="safety", candidate=f"ci-{team.run_count}")
    runner.clear_posts()
    assert team.run_job("github-pull.yml", "pull", "schedule") == 0
    assert "A stricter judge" in runner.posted_bodies[0]
    assert (
        runner.run_git("diff", "--name-only", "HEAD~", "origin/evaldash-baselines") == "baselines/safety.json"
    )
    assert team.run_workflow("pull_request")[0] == 0

    # Only the seven nights are history, each as one run of 200 items.
    runs = evaldash.runs(evaldash.open_store(bucket_url), suite="support").to_dict()["runs"]
    assert [(run["n_items"], run["finished"]) for run in runs if run["mainline"]] == [(200, True)] * 7
