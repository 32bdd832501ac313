"""`evaldash.pull_baseline`: writing the store's newest sign-offs into a checkout."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from evaldash.api.baseline import rebuild_signed_baseline, replace_baseline_file
from evaldash.api.workspace import PathLike, Workspace, resolve_workspace
from evaldash.errors import ConflictError, NotFoundError
from evaldash.gating.baseline import SignOff
from evaldash.gating.baseline_file import encode_baseline, parse_baseline, read_baseline
from evaldash.gating.baseline_lookup import build_baseline_path
from evaldash.gating.policy import Policy
from evaldash.model.display import Displayable
from evaldash.store.baseline_copies import read_baseline_copy
from evaldash.store.signoffs import list_signoff_logs, read_signoff_log

# `ahead`: the file holds a later sign-off that the store lacks, so it is kept.
type PullOutcome = Literal["written", "unchanged", "ahead"]


@dataclass(frozen=True, kw_only=True)
class PulledBaseline:
    suite: str
    path: Path
    outcome: PullOutcome
    signoff: SignOff  # the store's newest for this file


@dataclass(frozen=True, repr=False)
class PullReport(Displayable):
    """The result of `pull_baseline`."""

    baselines: Sequence[PulledBaseline]

    @property
    def written_paths(self) -> list[Path]:
        return [baseline.path for baseline in self.baselines if baseline.outcome == "written"]

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {"suite": entry.suite, "path": str(entry.path), "outcome": entry.outcome, **asdict(entry.signoff)}
            for entry in self.baselines
        ]
        return {"baselines": rows}


def pull_baseline(
    store: Workspace, *, suite: str | None = None, system: str | None = None, policy: PathLike | None = None
) -> PullReport:
    """Write the store's newest sign-off of each suite and system to its baseline file.

    Args:
        store: The result of `open_store`.
        suite: The only suite to pull. Defaults to those that the policy lists, or else to all.
        system: The only system to pull. Defaults to all.
        policy: A policy file that replaces the one that `store` was opened with.

    Raises:
        ConflictError: A file and the store hold different sign-offs since their last common one.
            Nothing is written.
    """
    workspace = resolve_workspace(store, policy)
    suites = [suite] if suite else list(workspace.policies.suites) or _list_signed_suites(workspace)
    baselines, texts = [], {}
    for suite_name in suites:
        for path, (file_policy, records) in _group_by_file(workspace, suite_name, system).items():
            outcome = _classify_file(path, records)
            if outcome == "written":
                texts[path] = _load_baseline_text(workspace, suite_name, records, file_policy, path)
            baselines.append(
                PulledBaseline(suite=suite_name, path=path, outcome=outcome, signoff=records[-1])
            )
    if not baselines and (suite or system):
        raise NotFoundError(f"The store records no sign-off of {' / '.join(filter(None, [suite, system]))}.")
    for path, text in texts.items():
        replace_baseline_file(path, text)
    return PullReport(baselines)


def _list_signed_suites(workspace: Workspace) -> list[str]:
    logs = [read_signoff_log(workspace.store, slug) for slug in list_signoff_logs(workspace.store)]
    return [log.suite for log in logs if log.suite is not None]


def _group_by_file(
    workspace: Workspace, suite: str, system: str | None
) -> dict[Path, tuple[Policy, list[SignOff]]]:
    """Return the policy and the sign-off records, oldest first, of each baseline file of `suite`."""
    groups: dict[Path, tuple[Policy, list[SignOff]]] = {}
    for record in workspace.read_signoffs(suite):
        if system in (None, record.system):
            policy = workspace.policies.get_policy(suite, [record.system])
            groups.setdefault(build_baseline_path(policy, suite, record.system), (policy, []))[1].append(
                record
            )
    return groups


def _classify_file(path: Path, records: Sequence[SignOff]) -> PullOutcome:
    local_chain = read_baseline(path).signoffs if path.exists() else []
    if records[-1] in local_chain:
        return "unchanged" if local_chain[-1] == records[-1] else "ahead"
    return "written"


def _load_baseline_text(
    workspace: Workspace, suite: str, records: Sequence[SignOff], policy: Policy, path: Path
) -> str:
    """Return the file of the last of `records`, after checking that it continues the file at `path`."""
    text = read_baseline_copy(workspace.store, suite, asdict(records[-1]))
    if text is None:  # signed off by a release that kept no copy
        rebuilt = rebuild_signed_baseline(workspace, suite, records, policy)
        if rebuilt is None:
            raise NotFoundError(
                f"The signed run {records[-1].run_id!r} of suite {suite!r} is no longer stored."
            )
        text = encode_baseline(rebuilt)
    local_signoff = read_baseline(path).approval if path.exists() else None
    if local_signoff and local_signoff not in parse_baseline(text.encode(), path).signoffs:
        raise ConflictError(
            f"{path} holds a sign-off by {local_signoff.by} on {local_signoff.at[:10]} that the store's "
            f"newest sign-off, of run {records[-1].run_id!r}, did not build on. Sign off that run "
            "again in this checkout, so that it is evaluated against the committed baseline."
        )
    return text
