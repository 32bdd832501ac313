"""A run that the current CI job produced gets the job's commit and branch. Other runs do not."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from evaldash.model.read_options import ReadOptions
from evaldash.model.settings import SuiteSettings
from evaldash.readers.reading import read_results
from tests.builders import write_csv

SHA = "0123456789abcdef0123456789abcdef01234567"
GITHUB_PUSH = {
    "GITHUB_ACTIONS": "true",
    "GITHUB_SHA": SHA,
    "GITHUB_REF": "refs/heads/main",
    "GITHUB_HEAD_REF": "",
}
GITHUB_PULL_REQUEST = GITHUB_PUSH | {
    "GITHUB_REF": "refs/pull/7/merge",
    "GITHUB_REF_NAME": "7/merge",
    "GITHUB_HEAD_REF": "fix",
}
GITLAB_PUSH = {"GITLAB_CI": "true", "CI_COMMIT_SHA": SHA, "CI_COMMIT_REF_NAME": "main"}
GITLAB_MERGE_REQUEST = GITLAB_PUSH | {
    "CI_MERGE_REQUEST_IID": "7",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "fix",
}
JENKINS = {"JENKINS_URL": "https://ci.example.com/", "GIT_COMMIT": SHA}
CIRCLECI = {"CIRCLECI": "true", "CIRCLE_SHA1": SHA}
BUILDKITE = {"BUILDKITE": "true", "BUILDKITE_COMMIT": SHA}
AZURE = {"TF_BUILD": "True", "BUILD_SOURCEVERSION": SHA}
AZURE_PULL_REQUEST = AZURE | {
    "BUILD_SOURCEBRANCH": "refs/pull/7/merge",
    "SYSTEM_PULLREQUEST_SOURCEBRANCH": "refs/heads/fix",
    "SYSTEM_PULLREQUEST_PULLREQUESTID": "7",
}
MAINLINE_LABELS = {"commit": SHA, "branch": "main"}
PULL_REQUEST_LABELS = {"commit": SHA, "branch": "fix", "pull_request": "7"}


@pytest.fixture
def read_labels(monkeypatch):
    """Return a function that reads a file with the environment `env` and returns its run's labels."""

    def read_in_job(env, path, **options):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        return read_results(path, ReadOptions(**options)).runs[0].info.labels

    return read_in_job


def format_time_ago(**duration):
    return (datetime.now(UTC) - timedelta(**duration)).isoformat()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, {}),
        (GITHUB_PUSH, MAINLINE_LABELS),
        (GITHUB_PULL_REQUEST, PULL_REQUEST_LABELS),
        (GITLAB_PUSH, MAINLINE_LABELS),
        (GITLAB_MERGE_REQUEST, PULL_REQUEST_LABELS),
        (JENKINS | {"GIT_BRANCH": "origin/main"}, MAINLINE_LABELS),
        (JENKINS | {"BRANCH_NAME": "PR-7", "CHANGE_ID": "7", "CHANGE_BRANCH": "fix"}, PULL_REQUEST_LABELS),
        (CIRCLECI | {"CIRCLE_BRANCH": "main"}, MAINLINE_LABELS),
        (
            CIRCLECI | {"CIRCLE_BRANCH": "fix", "CIRCLE_PULL_REQUEST": "https://example.com/pull/7"},
            PULL_REQUEST_LABELS,
        ),
        (BUILDKITE | {"BUILDKITE_BRANCH": "main", "BUILDKITE_PULL_REQUEST": "false"}, MAINLINE_LABELS),
        (BUILDKITE | {"BUILDKITE_BRANCH": "fix", "BUILDKITE_PULL_REQUEST": "7"}, PULL_REQUEST_LABELS),
        (AZURE | {"BUILD_SOURCEBRANCH": "refs/heads/main"}, MAINLINE_LABELS),
        (AZURE_PULL_REQUEST, PULL_REQUEST_LABELS),
    ],
)
def test_new_file_gets_the_job_labels(read_labels, tmp_path, env, expected):
    assert read_labels(env, write_csv(tmp_path / "results.csv", [1])) == expected


def test_only_a_timestamp_within_the_job_gets_the_labels(read_labels, tmp_path):
    def read_with_timestamp(env, timestamp):
        return read_labels(env, write_csv(tmp_path / "results.csv", [1], timestamp=timestamp))

    assert read_with_timestamp(GITHUB_PUSH, format_time_ago(minutes=20)) == MAINLINE_LABELS
    assert read_with_timestamp(GITHUB_PUSH, datetime.now(UTC).date().isoformat()) == MAINLINE_LABELS
    assert read_with_timestamp(GITHUB_PUSH, format_time_ago(days=2)) == {}
    assert read_with_timestamp(GITHUB_PUSH, format_time_ago(days=-2)) == {}

    pipeline = GITLAB_PUSH | {"GITHUB_ACTIONS": "", "CI_PIPELINE_CREATED_AT": format_time_ago(minutes=10)}
    assert read_with_timestamp(pipeline, format_time_ago(minutes=5)) == MAINLINE_LABELS
    assert read_with_timestamp(pipeline, format_time_ago(hours=15)) == {}


def test_file_modified_before_the_job_gets_no_labels(read_labels, tmp_path):
    path = write_csv(tmp_path / "results.csv", [1])
    os.utime(path, (1e9, 1e9))
    assert read_labels(GITHUB_PUSH, path) == {}


def test_tracked_file_gets_no_labels_until_the_job_modifies_it(read_labels, tmp_path):
    path = write_csv(tmp_path / "results[1].csv", [1])
    for arguments in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", *arguments], cwd=tmp_path, check=True)
    assert read_labels(GITHUB_PUSH, path) == {}
    assert read_labels(GITHUB_PUSH, write_csv(path, [1, 0])) == MAINLINE_LABELS


def test_run_of_another_commit_gets_no_labels_on_the_mainline(read_labels, tmp_path):
    path = write_csv(tmp_path / "results.csv", [1], commit="feedbee")
    assert read_labels(GITHUB_PUSH, path) == {"commit": "feedbee"}


@pytest.mark.parametrize("commit", [SHA[:7], "feedbee"], ids=["merge commit", "head commit"])
def test_pull_request_run_is_labelled_and_keeps_explicit_labels(read_labels, tmp_path, commit):
    path = write_csv(tmp_path / "results.csv", [1], commit=commit, timestamp=format_time_ago(minutes=1))
    assert read_labels(GITHUB_PULL_REQUEST, path) == PULL_REQUEST_LABELS | {"commit": commit}
    assert read_labels(GITHUB_PULL_REQUEST, path, labels={"branch": "explicit"})["branch"] == "explicit"


def is_mainline(path):
    return SuiteSettings().is_mainline(read_results(path).runs[0].info)


@pytest.mark.parametrize(
    "columns",
    [
        {"commit": "feedbee"},
        {"commit": f"v1.0-3-g{SHA[:7]}"},
        {"branch": "HEAD"},
        {"timestamp": format_time_ago(hours=8).removesuffix("+00:00")},
        {"timestamp": format_time_ago(hours=20)},
    ],
    ids=["head commit", "git describe", "detached", "local time", "long run"],
)
def test_any_file_written_in_a_pull_request_job_is_off_the_mainline(read_labels, tmp_path, columns):
    labels = read_labels(GITHUB_PULL_REQUEST, write_csv(tmp_path / "results.csv", [1], **columns))
    assert (labels["pull_request"], labels["branch"]) == ("7", "fix")


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ({"issue": {"number": 7, "pull_request": {}}}, False),
        ({"workflow_run": {"event": "pull_request", "head_branch": "main", "pull_requests": []}}, False),
        ({"workflow_run": {"event": "push", "head_branch": "fix", "head_sha": "feedbee"}}, False),
        ({"workflow_run": {"event": "push", "head_branch": "main", "head_sha": SHA}}, True),
        ({"issue": {"number": 7}}, True),
    ],
)
def test_github_events_that_run_on_the_default_branch(read_labels, tmp_path, event, expected):
    (tmp_path / "event.json").write_text(json.dumps(event))
    path = write_csv(tmp_path / "results.csv", [1])
    read_labels(GITHUB_PUSH | {"GITHUB_EVENT_PATH": str(tmp_path / "event.json")}, path)
    assert is_mainline(path) is expected


def test_the_default_branch_and_a_branch_of_head_are_the_mainline(read_labels, tmp_path):
    assert is_mainline(write_csv(tmp_path / "head.csv", [1], branch="HEAD"))
    path = write_csv(tmp_path / "results.csv", [1])
    read_labels(GITLAB_PUSH | {"CI_COMMIT_REF_NAME": "develop", "CI_DEFAULT_BRANCH": "develop"}, path)
    assert is_mainline(path)
    read_labels({"CI_COMMIT_REF_NAME": "fix"}, path)
    assert not is_mainline(path)


class TestCheckout:
    @pytest.fixture
    def run_git(self, tmp_path):
        def run(*arguments):
            command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
            return subprocess.run(
                command, cwd=tmp_path, check=True, capture_output=True, text=True
            ).stdout.strip()

        (tmp_path / "prompt.txt").write_text("Be brief.")
        run("init", "-b", "main")
        run("add", ".")
        run("commit", "-m", "First")
        return run

    def test_a_fresh_file_takes_the_commit_and_branch(self, run_git, read_labels, tmp_path):
        expected = {"commit": run_git("rev-parse", "HEAD"), "branch": "main"}
        assert read_labels({}, write_csv(tmp_path / "results.csv", [1])) == expected

    @pytest.mark.parametrize("arguments", [["-b", "experiment"], ["--detach"]])
    def test_another_branch_is_off_the_mainline(self, run_git, tmp_path, arguments):
        run_git("checkout", *arguments)
        assert not is_mainline(write_csv(tmp_path / "results.csv", [1]))

    def test_uncommitted_code_is_off_the_mainline(self, run_git, tmp_path):
        (tmp_path / "prompt.txt").write_text("Be verbose.")
        assert not is_mainline(write_csv(tmp_path / "results.csv", [1]))

    def test_an_old_file_takes_nothing(self, run_git, read_labels, tmp_path):
        run_git("checkout", "-b", "experiment")
        assert (
            read_labels({}, write_csv(tmp_path / "dated.csv", [1], timestamp=format_time_ago(days=3))) == {}
        )
        path = write_csv(tmp_path / "results.csv", [1])
        os.utime(path, (path.stat().st_mtime - 600,) * 2)
        assert read_labels({}, path) == {}
