"""Labelling a fresh run with the commit, branch and pull request that produced it: a CI job's, or git's."""

import os
import re
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
lazy import subprocess

from evaldash.model.run_info import RunInfo
from evaldash.model.settings import DEFAULT_BRANCH_LABEL, MAIN_BRANCHES, normalize_branch
from evaldash.readers.ci import CiJob, Environment, detect_ci_job

_MAX_FILE_AGE = timedelta(hours=24)  # where the job's start is unknown, an older file is not the job's
_MAX_RUN_DURATION = timedelta(hours=24)  # a run's timestamp is its start
_MAX_UTC_OFFSET = timedelta(hours=14)  # a local time with no zone is read as UTC
_MTIME_RESOLUTION_SECONDS = 0.1
_GIT_CACHE_SECONDS = 2  # long enough for one import of many files
_PROJECT_FILE_SUFFIXES = (".json", "evaldash.toml")  # a new baseline or policy does not make an experiment

_git_outputs: dict[
    tuple[Path, tuple[str, ...]], tuple[float, str]
] = {}  # by command: when it ran, and its output


def add_origin_labels(
    info: RunInfo, path: Path | None, now: datetime, env: Environment = os.environ
) -> RunInfo:
    """Return `info` with the labels of the CI job or checkout that has just produced it. Its own are kept.

    Args:
        info: The run's metadata.
        path: The file that the run was read from, if any.
        now: The time of reading, which is also the timestamp of a run that has none.
        env: The environment variables.
    """
    job = detect_ci_job(env) or _describe_checkout(path, now)
    if job is None or not _is_produced_by(job, info, path, now):
        return info
    labels = {
        "commit": job.commit,
        "branch": normalize_branch(job.branch or ""),
        "pull_request": job.pull_request,
    }
    default_branch = normalize_branch(job.default_branch or "")
    if default_branch not in MAIN_BRANCHES:
        labels[DEFAULT_BRANCH_LABEL] = default_branch
    # A harness that asks git for the branch of a detached checkout records `HEAD`.
    own_labels = {name: value for name, value in info.labels.items() if (name, value) != ("branch", "HEAD")}
    return replace(info, labels={name: value for name, value in labels.items() if value} | own_labels)


def is_job_commit(job: CiJob, commit: str) -> bool:
    """Return whether `commit`, a hash or the output of `git describe`, can be the one that `job` tests."""
    abbreviation = commit.removesuffix("-dirty").rpartition("-g")[2]
    if not re.fullmatch("[0-9a-f]+", abbreviation):  # a tag, which says nothing
        return True
    return any(known.startswith(abbreviation) for known in (job.commit, job.head_commit) if known)


def _is_produced_by(job: CiJob, info: RunInfo, path: Path | None, now: datetime) -> bool:
    """Return whether the run's time, commit and file all fit `job`."""
    start = job.started_at or now - _MAX_FILE_AGE
    earliest = (job.started_at or now - _MAX_RUN_DURATION) - _MAX_UTC_OFFSET
    is_date_only = info.timestamp.time() == time()
    is_too_old = info.timestamp.date() < earliest.date() if is_date_only else info.timestamp < earliest
    if is_too_old or info.timestamp > now + _MAX_UTC_OFFSET:
        return False
    # A mainline job may import the results of another commit. Any fresh file of another job would count as
    # mainline without its labels.
    commit = info.labels.get("commit")
    is_mainline_job = not job.pull_request and normalize_branch(job.branch or "") in (
        *MAIN_BRANCHES,
        job.default_branch,
    )
    if commit and is_mainline_job and not is_job_commit(job, commit):
        return False
    return path is None or (
        path.stat().st_mtime >= start.timestamp() and not _is_unmodified_tracked_file(path)
    )


def _describe_checkout(path: Path | None, now: datetime) -> CiJob | None:
    """Return the state of the checkout that holds the file `path`, as a job that started when HEAD moved."""
    if path is None or path.stat().st_mtime < (now - _MAX_FILE_AGE).timestamp():
        return None
    if not any((parent / ".git").exists() for parent in path.resolve().parents):
        return None
    lines = _run_git(
        path, "rev-parse", "HEAD", "--abbrev-ref", "HEAD", "--git-path", "logs/HEAD"
    ).splitlines()
    if len(lines) != 3 or not (path.parent / lines[2]).exists():
        return None
    commit, branch, reflog_path = lines
    moved_at = datetime.fromtimestamp((path.parent / reflog_path).stat().st_mtime, UTC)
    changed_paths = _run_git(path, "diff", "--name-only", "-z", "HEAD").split("\0")[:-1]
    # A detached checkout and uncommitted code are experiments, and must stay off the mainline.
    if branch == "HEAD":
        branch = "detached"
    elif any(not name.endswith((path.suffix, *_PROJECT_FILE_SUFFIXES)) for name in changed_paths):
        branch += "+uncommitted"
    default_branch = _run_git(path, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").strip()
    return CiJob(
        commit=commit, branch=branch, default_branch=normalize_branch(default_branch), started_at=moved_at
    )


def _is_unmodified_tracked_file(path: Path) -> bool:
    """Return whether git tracks `path` and it is unchanged. A checkout gives old files a new mtime."""
    names = _run_git(path, "ls-files", "-z", "--cached", "--modified").split("\0")
    return names.count(path.name) == 1  # a modified tracked file is listed twice


def _run_git(path: Path, *arguments: str) -> str:
    """Return the output of a git command in the directory of `path`, or an empty string if it fails.

    An output that is recent, and newer than the file `path`, is reused.
    """
    key = (path.parent.resolve(), arguments)
    started_at, output = _git_outputs.get(key, (0.0, ""))
    now = datetime.now(UTC).timestamp()
    if started_at > max(now - _GIT_CACHE_SECONDS, path.stat().st_mtime + _MTIME_RESOLUTION_SECONDS):
        return output
    try:
        output = os.fsdecode(
            subprocess.run(["git", *arguments], cwd=key[0], capture_output=True, check=True).stdout
        )
    except OSError, subprocess.CalledProcessError:
        output = ""
    _git_outputs[key] = (now, output)
    return output
