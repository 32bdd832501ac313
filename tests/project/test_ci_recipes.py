"""The recipes in docs/ci and the action: linted, and their shell steps run against mocks."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

import evaldash
from tests.builders import write_csv
from tests.project.ci_mocks import ACTION, RECIPE_DIRECTORY, REPOSITORY_ROOT, CiRunner, load_action_inputs

GITLAB_TEMPLATE = yaml.safe_load((RECIPE_DIRECTORY / "gitlab-template.yml").read_text())


def require_program(name):
    return pytest.mark.skipif(not shutil.which(name), reason=f"needs {name}")


@pytest.fixture
def runner(tmp_path, monkeypatch):
    """A repository with a signed baseline of 40 passing items."""
    runner = CiRunner(tmp_path)
    monkeypatch.chdir(runner.checkout)
    evaldash.baseline(None, write_csv(tmp_path / "base.csv", [1] * 40), by="A", reason="B")
    runner.commit_all("First")
    (runner.checkout / "results").mkdir()
    return runner


@require_program("actionlint")
@pytest.mark.parametrize("name", ["github.yml", "github-bucket.yml", "github-pull.yml"])
def test_the_workflows_are_valid_and_fit_the_action(runner, name):
    shutil.copy(REPOSITORY_ROOT / "action.yml", runner.checkout)
    workflow = runner.checkout / ".github" / "workflows" / name
    workflow.parent.mkdir(parents=True)
    workflow.write_text((RECIPE_DIRECTORY / name).read_text().replace("OWNER/evaldash@main", "./"))
    result = subprocess.run(["actionlint"], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (0, "")


@require_program("shellcheck")
def test_the_shell_steps_pass_shellcheck():
    scripts = [step["run"] for step in ACTION["runs"]["steps"] if "run" in step]
    scripts += [
        "\n".join(job[key])
        for job in GITLAB_TEMPLATE.values()
        for key in ("script", "after_script")
        if key in job
    ]
    command = ["shellcheck", "--shell=bash", "--severity=warning", "-"]
    results = [
        subprocess.run(command, input=script, capture_output=True, text=True, check=False)
        for script in scripts
    ]
    assert [result.stdout for result in results] == [""] * len(scripts)


@require_program("jq")
@pytest.mark.parametrize("provider", ["github", "gitlab"])
def test_a_pull_request_is_blocked_and_its_one_comment_is_updated(runner, provider):
    def run_gitlab_job(run_id):
        job = GITLAB_TEMPLATE[".evaldash-gate"]
        variables = {
            "GITLAB_CI": "true",
            "CI_MERGE_REQUEST_IID": "7",
            "CI_PIPELINE_ID": str(run_id),
            "LANE": "pr",
        }
        exit_code = runner.run_script("\n".join(job["script"]), variables | {"EVAL_COMMAND": "true"})
        assert runner.run_script("\n".join(job["after_script"]), variables) == 0
        return exit_code

    def run_github_job(run_id):
        return runner.run_action(
            load_action_inputs("github.yml", "gate"), event="pull_request", run_id=run_id
        )

    for run_id, (broken_count, exit_code, label) in enumerate([(9, 1, "FAIL"), (0, 0, "PASS")]):
        write_csv(runner.checkout / "results" / "out.csv", [0] * broken_count + [1] * (40 - broken_count))
        assert (run_github_job if provider == "github" else run_gitlab_job)(run_id) == exit_code
        (body,) = runner.posted_bodies
        assert label in body


def test_a_red_night_does_not_block_and_keeps_one_issue(runner):
    write_csv(runner.checkout / "results" / "out.csv", [0] * 40)
    for run_id in 1, 2:
        assert (
            runner.run_action(load_action_inputs("github.yml", "gate"), event="schedule", run_id=run_id) == 0
        )
    (body,) = runner.posted_bodies
    assert "ci-2" in body


@require_program("jq")
def test_the_gitlab_jobs_import_shards_gate_them_and_push_a_sign_off(runner, tmp_path):
    def run_job(name, **variables):
        variables |= {
            "GITLAB_CI": "true",
            "CI_PIPELINE_ID": "1",
            "LANE": "pr",
            "EVALDASH_STORE": str(tmp_path / "store"),
        }
        return runner.run_script("\n".join(GITLAB_TEMPLATE[name]["script"]), variables)

    for number, exit_code in (1, 3), (2, 0):
        write_csv(
            runner.checkout / "results" / "out.csv", {f"q{index:05}": 1 for index in range(number - 1, 40, 2)}
        )
        assert run_job(".evaldash-import", SHARD=f"{number}/2") == 0
        assert run_job(".evaldash-gate") == exit_code
    evaldash.baseline(evaldash.open_store(tmp_path / "store"), "ci-1", by="A", reason="Newer")
    runner.run_git("checkout", "baselines")
    runner.run_git("config", f"url.{tmp_path}/.insteadOf", "https://oauth2:token@gitlab.example.com/")
    runner.run_git("--git-dir", tmp_path / "origin.git", "config", "receive.advertisePushOptions", "true")
    assert (
        run_job(
            ".evaldash-pull",
            BASELINE_TOKEN="token",
            CI_SERVER_HOST="gitlab.example.com",
            CI_PROJECT_PATH="origin",
        )
        == 0
    )
    assert "Newer" in runner.run_git(
        "--git-dir", tmp_path / "origin.git", "show", "evaldash-baselines:baselines/default.json"
    )


def test_the_pytest_example_reruns_only_the_missing_item(tmp_path):
    runner = CiRunner(tmp_path)
    shutil.copytree(RECIPE_DIRECTORY / "pytest", runner.checkout, dirs_exist_ok=True)
    guide = (REPOSITORY_ROOT / "docs" / "guides" / "ci.md").read_text()
    run_evals, run_gate = re.search(r"```sh\n(pytest.*)\n(evaldash.*)\n```", guide).groups()
    variables = {"PYTEST_ADDOPTS": ""}
    assert runner.run_script(f"{run_evals}\nevaldash baseline results/ --by A --reason B", variables) == 0
    assert runner.run_script(run_evals.replace("pytest", "pytest -k 'not Peru'"), variables) == 0
    assert runner.run_script("evaldash gate results/", variables) == 3
    assert runner.run_script(f"{run_gate} --json verdict.json", variables) == 0
    assert json.loads((runner.checkout / "verdict.json").read_text())["confirmation"]["result_count"] == 1
