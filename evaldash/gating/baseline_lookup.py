"""Finding a run's baseline file. A file that exists and is not found would let any loss through."""

import re
from pathlib import Path

import numpy as np

from evaldash.errors import InputError, format_name_list
from evaldash.gating.baseline import Baseline
from evaldash.gating.baseline_file import is_baseline, parse_baseline, read_baseline, read_suite_name
from evaldash.gating.policy import Policy
from evaldash.gating.policy_file import BASELINE_DIRECTORY, Policies
from evaldash.model.arrays import find_indices
from evaldash.model.files import build_slug
from evaldash.model.items import Items, is_edited
from evaldash.model.run import Run
from evaldash.model.run_info import DEFAULT_NAME, RunInfo

_SIMILAR_SIZE_FRACTION = 0.1  # item counts this close suggest one suite under two names


def build_baseline_path(policy: Policy, suite: str, system: str | None = None) -> Path:
    """Return the path that the policy names, by default baselines/SUITE.json or SUITE.SYSTEM.json."""
    if "baseline" in policy.keys:
        return policy.root / str(policy.keys["baseline"])
    names = [suite] if system in (None, DEFAULT_NAME) else [suite, str(system)]
    return policy.root / BASELINE_DIRECTORY / f"{'.'.join(map(_build_file_stem, names))}.json"


def list_system_names(info: RunInfo, system: str | None = None) -> list[str]:
    """Return what the run's system may be called. Only a store can tell, and a verdict must not need one."""
    return [name for name in (info.system, system, info.labels.get("model")) if name]


def load_committed_baseline(policy: Policy, info: RunInfo, system: str | None = None) -> Baseline | None:
    """Return the baseline of the run's system, or else of its suite. A file named by path must exist."""
    for name in [*list_system_names(info, system), None]:
        path = build_baseline_path(policy, info.suite, name)
        if path.exists() or "baseline" in policy.keys:
            return read_baseline(path)
    if not (info.system or system) and (other_systems := _list_signed_systems(policy, info.suite)):
        raise InputError(
            f"Suite {info.suite!r} has baselines for the systems {format_name_list(other_systems)}, and run "
            f"{info.run_id!r} is of none of them. Say with --system which it replaces, or give it a new name."
        )
    return None


def find_renamed_baseline(policies: Policies, policy: Policy, run: Run, system: str | None) -> str | None:
    """For a run with no baseline file, return evidence that it has one under an earlier name."""
    suite = run.info.suite
    if other_systems := _list_signed_systems(policy, suite):
        name = run.info.system or system
        return (
            f"system {name!r} has no baseline, and suite {suite!r} "
            f"has one for {format_name_list(other_systems)}"
        )
    for path in sorted((policy.root / BASELINE_DIRECTORY).glob("[!.]*.json")):
        data = path.read_bytes()
        if not is_baseline(data):
            continue
        snapshot = parse_baseline(data, path).snapshot
        if policies.suites:
            is_plausible = snapshot.info.suite not in policies.suites
        else:
            size_difference = abs(snapshot.info.n_items - run.info.n_items)
            is_plausible = size_difference <= _SIMILAR_SIZE_FRACTION * snapshot.info.n_items
        if is_plausible or _has_mostly_same_items(snapshot.items, run.items):
            return f"suite {suite!r} has no baseline, and looks like a rename of {snapshot.info.suite!r}"
    return None


def infer_default_suite(policies: Policies) -> str | None:
    """Return the suite of a run that names none: the policy's only suite, or else the baseline files'."""
    if policies.suites:
        return next(iter(policies.suites)) if len(policies.suites) == 1 else None
    paths = _list_baseline_files(policies)
    if DEFAULT_NAME in paths:
        return DEFAULT_NAME
    return next(iter(list_baseline_suites(policies)), None) if len(paths) == 1 else None


def list_baseline_suites(policies: Policies) -> list[str]:
    """Return the suites that have a file in the baseline directory."""
    contents = {path: path.read_bytes() for path in _list_baseline_files(policies).values()}
    return [read_suite_name(data, path) for path, data in contents.items() if is_baseline(data)]


def list_required_suites(policies: Policies, lane: str) -> list[str]:
    """Return the suites that a job in `lane` must run: the policy's, and those with a baseline file."""
    suites = dict.fromkeys([*policies.suites, *list_baseline_suites(policies)])
    return [suite for suite in suites if policies.is_required(suite, lane)]


def check_suite_is_unambiguous(policies: Policies, suite: str) -> None:
    """Raise `InputError` if `suite` is unnamed and the project has several that it could be."""
    known_suites = list(policies.suites or _list_baseline_files(policies))
    if suite == DEFAULT_NAME and len(known_suites) > 1 and DEFAULT_NAME not in known_suites:
        raise InputError(
            "The run names no suite, and there are several: "
            f"{format_name_list(known_suites)}. Choose with --suite."
        )


def _has_mostly_same_items(signed: Items, candidate: Items) -> bool:
    """Return whether half of the smaller item set is in the other, by id or by a distinct expected answer."""
    indices = find_indices(candidate.ids, signed.ids)
    is_shared = indices >= 0
    same_id_count = int(
        (~is_edited(signed.fingerprint[indices[is_shared]], candidate.fingerprint[is_shared])).sum()
    )
    same_answer_count = np.count_nonzero(np.intersect1d(signed.fingerprint, candidate.fingerprint))
    return 2 * max(same_id_count, int(same_answer_count)) >= max(min(len(signed), len(candidate)), 1)


def _list_signed_systems(policy: Policy, suite: str) -> list[str]:
    paths = sorted((policy.root / BASELINE_DIRECTORY).glob(f"{_build_file_stem(suite)}.*.json"))
    approvals = [read_baseline(path).approval for path in paths]
    return [approval.system for approval in approvals if approval]


def _list_baseline_files(policies: Policies) -> dict[str, Path]:
    """Return one file in the baseline directory for each suite, keyed by the suite's part of its name."""
    paths = sorted((policies.root / BASELINE_DIRECTORY).glob("[!.]*.json"))
    return {path.name.partition(".")[0]: path for path in paths}


def _build_file_stem(name: str) -> str:
    return name if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,60}", name) else build_slug(name)
