"""Reading the commits between two runs from the project's checkout."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
lazy import subprocess

from evaldash.analysis.items import Commit
from evaldash.api.workspace import Workspace

MAX_COMMITS = 200
GIT_TIMEOUT_SECONDS = 5

# A `commit` label comes from a results file, so only a hash is ever passed to git or put in a URL.
_SHA_PATTERN = re.compile(r"[0-9a-fA-F]{7,64}")


def read_commits(
    workspace: Workspace, suite: str, good_commit: str, run_commits: Sequence[str]
) -> list[Commit]:
    """Return up to `MAX_COMMITS` commits after `good_commit`, up to the last of `run_commits`, newest first.

    If the checkout lacks either end, as a shallow clone may, the result has only `run_commits`.

    Args:
        workspace: Its project directory is the checkout, and its policy may set `repository_url`.
        suite: The suite whose settings apply.
        good_commit: The `commit` label of the last good run.
        run_commits: The `commit` labels of the later runs, oldest first. Must not be empty.
    """
    directory = workspace.policies.root
    bad_commit = run_commits[-1]
    subjects: dict[str, str | None] = {}
    if _SHA_PATTERN.fullmatch(good_commit) and _SHA_PATTERN.fullmatch(bad_commit):
        subjects |= _read_subjects(directory, [f"{good_commit}..{bad_commit}"])
    if not subjects:
        subjects = dict.fromkeys(reversed(run_commits[-MAX_COMMITS:]))
        hashes = list(filter(_SHA_PATTERN.fullmatch, subjects))
        for full_sha, subject in _read_subjects(
            directory, ["--no-walk", "--ignore-missing", *hashes]
        ).items():
            subjects |= {sha: subject for sha in hashes if full_sha.startswith(sha.lower())}

    repository_url = workspace.policies.get_settings(suite).repository_url
    return [Commit(sha, subject, _build_commit_url(repository_url, sha)) for sha, subject in subjects.items()]


def _read_subjects(directory: Path, arguments: Sequence[str]) -> dict[str, str]:
    """Return the subjects of `git rev-list` by hash, or nothing if git or the repository is unavailable."""
    command = ["git", "rev-list", "--no-commit-header", "--format=%H %s", f"--max-count={MAX_COMMITS}"]
    try:
        result = subprocess.run(
            [*command, *arguments, "--"],
            cwd=directory,
            env=os.environ | {"GIT_NO_LAZY_FETCH": "1"},  # a partial clone would contact its remote
            capture_output=True,
            timeout=GIT_TIMEOUT_SECONDS,
            check=True,
        )
    except OSError, subprocess.SubprocessError:
        return {}
    lines = (line.decode(errors="replace").partition(" ") for line in result.stdout.splitlines())
    return {sha: subject for sha, _, subject in lines}


def _build_commit_url(repository_url: str | None, sha: str) -> str | None:
    if repository_url is None or not _SHA_PATTERN.fullmatch(sha):
        return None
    return f"{repository_url.rstrip('/').removesuffix('.git')}/commit/{sha}"
