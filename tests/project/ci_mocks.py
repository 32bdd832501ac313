"""Running the shell steps of the CI recipes in a git repository, with mocks of the providers' clients."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
RECIPE_DIRECTORY = REPOSITORY_ROOT / "docs" / "ci"
ACTION = yaml.safe_load((REPOSITORY_ROOT / "action.yml").read_text())

# A mock of both `gh` and `curl`. It keeps the comments, issues and pull requests in $POSTS_FILE.
MOCK_CLIENT = """\
import json, os, pathlib, re, sys
arguments, posts_file = " ".join(sys.argv[1:]), pathlib.Path(os.environ["POSTS_FILE"])
posts = json.loads(posts_file.read_text())
if body_match := re.search(r"(?:body=?@|--body-file )(\\S+)", arguments):
    edit_match = re.search(r"(?:comments/|notes/|edit )(\\d+)", arguments)
    number = int(edit_match[1]) if edit_match else len(posts)
    posts[number : number + 1] = [{"id": number, "user": {"type": "Bot"}, "body": open(body_match[1]).read()}]
    posts_file.write_text(json.dumps(posts))
elif arguments.startswith(("issue list", "pr list")):
    print(len(posts) - 1 if len(posts) > 1 else "")
else:
    print(json.dumps(posts))
"""


class CiRunner:
    """A clone with an `origin`, in which recipe steps run.

    Args:
        directory: An empty directory for the clone, the remote and the mocks.
    """

    def __init__(self, directory):
        self.checkout = directory / "checkout"
        self._directory = directory
        self._posts_file = directory / "posts.json"
        self.clear_posts()
        for name in "gh", "curl":
            (directory / name).write_text(f"#!{sys.executable}\n{MOCK_CLIENT}")
            (directory / name).chmod(0o755)
        subprocess.run(["git", "init", "-q", "--bare", directory / "origin.git"], check=True)
        subprocess.run(["git", "init", "-q", "-b", "main", self.checkout], check=True)
        self.run_git("remote", "add", "origin", directory / "origin.git")
        (self.checkout / ".gitignore").write_text(
            "results*/\nreports/\nevaldash-report/\nevaldash-issue.md\n"
        )

    @property
    def posted_bodies(self):
        return [post["body"] for post in json.loads(self._posts_file.read_text())[1:]]

    def clear_posts(self):
        self._posts_file.write_text(json.dumps([{"id": 0, "user": {"type": "User"}, "body": "Looks fine"}]))

    def run_git(self, *arguments):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
        return subprocess.run(
            command, cwd=self.checkout, check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit_all(self, message):
        self.run_git("add", "-A")
        self.run_git("commit", "--allow-empty", "-m", message)

    def run_script(self, script, variables):
        """Run `script` as the providers do, and return its exit code."""
        search_path = os.pathsep.join(
            [str(self._directory), str(Path(sys.executable).parent), os.environ["PATH"]]
        )
        environment = os.environ | {
            "PATH": search_path,
            "POSTS_FILE": str(self._posts_file),
            "RUNNER_TEMP": str(self._directory),
            **variables,
        }
        command = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.run(command, cwd=self.checkout, env=environment, check=False).returncode

    def run_action(self, inputs, *, event, run_id, variables=None):
        """Run the action's shell steps for `inputs` and a GitHub `event`, and return the job's exit code."""
        is_pull_request = event == "pull_request"
        context = {f"inputs.{name}": spec.get("default", "") for name, spec in ACTION["inputs"].items()}
        context |= {"inputs.lane": "pr" if is_pull_request else "nightly", "inputs.token": "test-token"}
        context |= {f"inputs.{name}": value for name, value in inputs.items()}
        context |= {
            "github.event_name": event,
            "github.event.number": "7",
            "github.event.pull_request.head.repo.fork": "",
        }
        job_variables = {
            "GITHUB_ACTIONS": "true",
            "GITHUB_RUN_ID": str(run_id),
            "GITHUB_SHA": self.run_git("rev-parse", "HEAD"),
            "GITHUB_REF": "refs/pull/7/merge" if is_pull_request else "refs/heads/main",
            "GITHUB_HEAD_REF": "change" if is_pull_request else "",
            **(variables or {}),
        }
        exit_code = 0
        for step in ACTION["runs"]["steps"]:
            if "if" not in step or "run" not in step or (exit_code and "cancelled" not in step["if"]):
                continue
            if evaluate_expression(step["if"], context):
                step_variables = {
                    name: evaluate_expression(value, context) for name, value in step["env"].items()
                }
                step_exit_code = self.run_script(step["run"], job_variables | step_variables)
                if not evaluate_expression(step.get("continue-on-error", "${{ '' }}"), context):
                    exit_code = exit_code or step_exit_code
        return exit_code


def evaluate_expression(expression, context):
    """Return the value of a `${{ ... }}` expression with names from `context`, comparisons and `&&`."""
    source = (
        expression.removeprefix("${{").removesuffix("}}").replace("cancelled()", "False").replace("&&", "and")
    )
    source = re.sub(r"!(?!=)", "not ", source)
    source = re.sub(r"(?:inputs|github)\.[\w.-]+", lambda name: repr(context[name[0]]), source)
    return eval(source.strip(), {})


def load_action_inputs(workflow_name, job_name):
    """Return the inputs that a job of a recipe passes to the action."""
    steps = yaml.safe_load((RECIPE_DIRECTORY / workflow_name).read_text())["jobs"][job_name]["steps"]
    return dict(steps[-1]["with"])
