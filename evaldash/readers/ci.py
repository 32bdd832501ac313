"""The commit, branch and pull request of the current CI job, from its provider's environment variables."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

type Environment = Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class CiJob:
    """What a CI job tests. A value that the provider does not give is None or empty."""

    commit: str | None = None
    branch: str | None = None
    pull_request: str | None = None
    head_commit: str | None = None  # of the pull request, where `commit` is a merge commit
    default_branch: str | None = None
    started_at: datetime | None = None


def detect_ci_job(env: Environment = os.environ) -> CiJob | None:
    """Return the CI job that the environment variables `env` describe, or None outside CI."""
    for marker, read_job in _PROVIDERS.items():
        if env.get(marker, "false").lower() not in ("", "false"):
            return read_job(env)
    return None


def _read_github_job(env: Environment) -> CiJob:
    event_path = Path(env.get("GITHUB_EVENT_PATH", ""))
    event: dict[str, Any] = json.loads(event_path.read_bytes()) if event_path.is_file() else {}
    default_branch = event.get("repository", {}).get("default_branch")
    # For these two events, GITHUB_SHA and GITHUB_REF are the default branch's, whatever the job checks out.
    if workflow_run := event.get("workflow_run"):
        is_pull_request = workflow_run.get("event", "").startswith("pull_request")
        # The list of pull requests is empty for a fork.
        numbers = [str(request["number"]) for request in workflow_run.get("pull_requests") or []]
        branch = workflow_run.get("head_branch")
        return CiJob(
            commit=workflow_run.get("head_sha"),
            branch=branch,
            pull_request=next(iter(numbers), branch) if is_pull_request else None,
            default_branch=default_branch,
        )
    if "pull_request" in event.get("issue", {}):
        return CiJob(pull_request=str(event["issue"]["number"]), default_branch=default_branch)
    ref, head_ref = env.get("GITHUB_REF", ""), env.get("GITHUB_HEAD_REF")
    number_match = re.match(r"refs/pull/(\d+)/", ref)
    request = event.get("pull_request", {})
    return CiJob(
        commit=env.get("GITHUB_SHA"),
        branch=head_ref or env.get("GITHUB_REF_NAME") or ref.split("/", 2)[-1],
        pull_request=number_match[1] if number_match else str(request.get("number") or head_ref or ""),
        head_commit=request.get("head", {}).get("sha"),
        default_branch=default_branch,
    )


def _read_gitlab_job(env: Environment) -> CiJob:
    created_at = env.get("CI_PIPELINE_CREATED_AT")
    return CiJob(
        commit=env.get("CI_COMMIT_SHA"),
        branch=_get_first(
            env, "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME", "CI_COMMIT_BRANCH", "CI_COMMIT_REF_NAME"
        ),
        pull_request=_get_first(env, "CI_MERGE_REQUEST_IID", "CI_EXTERNAL_PULL_REQUEST_IID"),
        head_commit=env.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA"),
        default_branch=env.get("CI_DEFAULT_BRANCH"),
        started_at=datetime.fromisoformat(created_at).astimezone(UTC) if created_at else None,
    )


def _read_jenkins_job(env: Environment) -> CiJob:
    """Read a multibranch pipeline's variables, or else those of the Git and pull request builder plugins."""
    branch = _get_first(env, "CHANGE_BRANCH", "ghprbSourceBranch", "BRANCH_NAME", "GIT_BRANCH")
    return CiJob(
        commit=env.get("GIT_COMMIT"),
        branch=branch,
        pull_request=_get_first(env, "CHANGE_ID", "ghprbPullId"),
        head_commit=env.get("ghprbActualCommit"),
        default_branch=branch if env.get("BRANCH_IS_PRIMARY") == "true" else None,
    )


def _read_circleci_job(env: Environment) -> CiJob:
    # CIRCLE_PR_NUMBER is set only for a fork; CIRCLE_PULL_REQUEST is a URL.
    number = env.get("CIRCLE_PR_NUMBER") or env.get("CIRCLE_PULL_REQUEST", "").rpartition("/")[2]
    return CiJob(
        commit=env.get("CIRCLE_SHA1"),
        branch=_get_first(env, "CIRCLE_BRANCH", "CIRCLE_TAG"),
        pull_request=number,
    )


def _read_buildkite_job(env: Environment) -> CiJob:
    commit, number = env.get("BUILDKITE_COMMIT"), env.get("BUILDKITE_PULL_REQUEST")
    return CiJob(
        commit=None if commit == "HEAD" else commit,
        branch=env.get("BUILDKITE_BRANCH"),
        pull_request=None if number == "false" else number,
        default_branch=env.get("BUILDKITE_PIPELINE_DEFAULT_BRANCH"),
    )


def _read_azure_job(env: Environment) -> CiJob:
    return CiJob(
        commit=env.get("BUILD_SOURCEVERSION"),
        branch=_get_first(env, "SYSTEM_PULLREQUEST_SOURCEBRANCH", "BUILD_SOURCEBRANCH"),
        pull_request=_get_first(
            env, "SYSTEM_PULLREQUEST_PULLREQUESTNUMBER", "SYSTEM_PULLREQUEST_PULLREQUESTID"
        ),
        head_commit=env.get("SYSTEM_PULLREQUEST_SOURCECOMMITID"),
    )


def _get_first(env: Environment, *names: str) -> str | None:
    return next((env[name] for name in names if env.get(name)), None)


# By the variable that marks the provider.
_PROVIDERS: dict[str, Callable[[Environment], CiJob]] = {
    "GITHUB_ACTIONS": _read_github_job,
    "GITLAB_CI": _read_gitlab_job,
    "CIRCLECI": _read_circleci_job,
    "BUILDKITE": _read_buildkite_job,
    "TF_BUILD": _read_azure_job,
    "JENKINS_URL": _read_jenkins_job,
}
