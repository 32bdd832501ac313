"""Finding and parsing evaldash.toml, and merging the tables that apply to a run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any
lazy import difflib
lazy import tomllib

from evaldash.errors import InputError, NotFoundError, suggest_name
from evaldash.gating.policy import Policy, merge_tables
from evaldash.gating.policy_schema import LANES, RULE_KEYS, format_toml_key, validate_table
from evaldash.model.run_info import DEFAULT_NAME
from evaldash.model.settings import SuiteSettings
lazy from evaldash.gating.baseline_file import is_baseline

DEFAULT_FILE = "evaldash.toml"
BASELINE_DIRECTORY = "baselines"
_TYPO_SIMILARITY = 0.9  # `suport` and `support` score 0.92; `rag-en` and `rag-de` score 0.83


@dataclass(frozen=True)
class Policies:
    """A parsed policy file. With no file, every suite gets the default limits."""

    table: Mapping[str, Any] = field(default_factory=dict)
    path: Path | None = None
    root: Path = Path()  # the project directory, which holds the policy, `baselines` and the default store

    @property
    def suites(self) -> Mapping[str, Any]:
        return dict(self.table.get("suites", {}))

    def get_settings(self, suite: str) -> SuiteSettings:
        """Return the keys that say how to read the runs of `suite`."""
        keys = merge_tables(self.table, self.suites.get(suite, {}))
        metrics = keys.get("metrics", {})
        directions = {name: _infer_direction(table) for name, table in metrics.items()}
        import_options = dict(keys.get("import", {}))
        # These three options also apply to harness logs and to stored runs.
        imported_primary = import_options.pop("primary", None)
        imported_directions = {
            **dict.fromkeys(import_options.pop("higher_is_better", ()), True),
            **dict.fromkeys(import_options.pop("lower_is_better", ()), False),
        }
        return SuiteSettings(
            main_branch=keys.get("main_branch"),
            repository_url=keys.get("repository_url"),
            primary=keys.get("primary", imported_primary),
            by=keys.get("by", "bucket"),
            cluster=keys.get("cluster"),
            thresholds={name: table["threshold"] for name, table in metrics.items() if "threshold" in table},
            higher_is_better=imported_directions
            | {name: value for name, value in directions.items() if value is not None},
            not_rates=frozenset(name for name, table in metrics.items() if _declares_non_rate(table)),
            scales={name: table["scale"] for name, table in metrics.items() if "scale" in table},
            errors=keys.get("errors", "exclude"),
            gated_metrics=frozenset(
                name for name, table in metrics.items() if any(map(table.get, RULE_KEYS))
            ),
            floored_metrics=frozenset(name for name, table in metrics.items() if _sets_floor(table)),
            import_options=import_options,
        )

    __call__ = get_settings  # a store takes a function from suite to settings

    def get_policy(self, suite: str, systems: Sequence[str] = (), lane: str = "pr") -> Policy:
        """Return the policy of `suite` in `lane`, for the first of the names in `systems` that has a table.

        Later tables override earlier ones: the top level, the suite, the system, then the lane table of each.

        Raises:
            NotFoundError: The file lists other suites or systems and sets no limit above them, so a
                misspelt name would silently get the default limits.
        """
        if lane not in LANES:
            raise InputError(f"There is no lane {lane!r}. {suggest_name(lane, LANES)}")
        tables = [self.table, self._get_suite_table(suite), self._get_system_table(suite, systems)]
        tables += [table.get("lanes", {}).get(lane, {}) for table in tables]
        return Policy(
            keys=reduce(merge_tables, tables),
            settings=self.get_settings(suite),
            lane=lane,
            path=self.path,
            root=self.root,
        )

    def is_required(self, suite: str, lane: str) -> bool:
        """Return whether a job in `lane` that gates all suites must have results for `suite`."""
        tables = [self.table, self.suites.get(suite, {})]
        tables += [table.get("lanes", {}).get(lane, {}) for table in tables]
        return bool(reduce(merge_tables, tables).get("required", True))

    def _get_suite_table(self, suite: str) -> Mapping[str, Any]:
        if self.suites and suite not in self.suites and not self._accepts_unlisted_suite(suite):
            raise NotFoundError(
                f"{self.path} has no [suites.{format_toml_key(suite)}]. {suggest_name(suite, self.suites)} "
                "Add that table: an empty one gates the suite by the defaults."
            )
        table: Mapping[str, Any] = self.suites.get(suite, {})
        return table

    def _get_system_table(self, suite: str, systems: Sequence[str]) -> Mapping[str, Any]:
        suite_table = self.suites.get(suite, {})
        system_tables: Mapping[str, Mapping[str, Any]] = suite_table.get("systems", {})
        for name in [*systems, DEFAULT_NAME]:
            if name in system_tables:
                return system_tables[name]
        if system_tables and not (_sets_limits(self.table) or _sets_limits(suite_table)):
            name = systems[0] if systems else DEFAULT_NAME
            raise NotFoundError(
                f"{self.path} has no [suites.{format_toml_key(suite)}.systems.{format_toml_key(name)}]. "
                f"{suggest_name(name, system_tables)} Add that table, or choose a system with --system."
            )
        return {}

    def _accepts_unlisted_suite(self, suite: str) -> bool:
        """Return whether top-level limits apply to `suite`, and no listed name looks like a typo of it."""
        near_misses = difflib.get_close_matches(suite, self.suites, cutoff=_TYPO_SIMILARITY)
        return _sets_limits(self.table) and not near_misses


def load_policies(path: str | os.PathLike[str] | None = None) -> Policies:
    """Load the policy file at `path`, which must exist, or by default the project's evaldash.toml if any."""
    if path:
        if not Path(path).exists():
            raise NotFoundError(f"There is no policy file {path}. `evaldash init` writes one.")
        return parse_policies(Path(path).read_bytes(), Path(path))
    root = find_project_root()
    file = root / DEFAULT_FILE
    return parse_policies(file.read_bytes(), file) if file.exists() else Policies(root=root)


def find_project_root() -> Path:
    """Return the nearest of `list_search_directories` with a policy or a baseline file, or else `.`."""
    return next(filter(_is_project_root, list_search_directories()), Path())


def list_search_directories() -> list[Path]:
    """Return relative paths from the working directory up to the repository root.

    Outside a repository the list ends below the home directory, or at the file system's root.
    """
    directories = []
    for depth, directory in enumerate([Path.cwd(), *Path.cwd().parents]):
        is_repository_root = (directory / ".git").exists()
        if depth > 0 and directory == Path.home() and not is_repository_root:
            break
        directories.append(Path(*[".."] * depth))
        if is_repository_root:
            break
    return directories


def parse_policies(data: bytes, path: Path) -> Policies:
    """Parse and validate `data`, the content of the policy file at `path`."""
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, which TOML must be. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    return Policies(validate_table(table, str(path)), path, path.parent)


def _is_project_root(directory: Path) -> bool:
    if (directory / DEFAULT_FILE).is_file():
        return True
    return any(is_baseline(path.read_bytes()) for path in (directory / BASELINE_DIRECTORY).glob("*.json"))


def _sets_limits(table: Mapping[str, Any]) -> bool:
    """Return whether `table` limits the primary metric. A `metrics` table alone does not."""
    return any(key in table for key in RULE_KEYS)


def _declares_non_rate(metric_table: Mapping[str, Any]) -> bool:
    return metric_table.get("rate") is False or metric_table.get("scale", (0, 1))[1] > 1


def _sets_floor(metric_table: Mapping[str, Any]) -> bool:
    tables = [metric_table, *metric_table.get("buckets", {}).values()]
    bounds = [table.get(key) for table in tables for key in ("bound", "bucket_bound")]
    return any(bound and bound.is_floor for bound in bounds)


def _infer_direction(metric_table: Mapping[str, Any]) -> bool | None:
    """Return `higher_is_better` as the table states it, False if it has a ceiling, or else None."""
    if "higher_is_better" in metric_table:
        return bool(metric_table["higher_is_better"])
    bounds = [metric_table.get("bound"), metric_table.get("bucket_bound")]
    return False if any(bound and not bound.is_floor for bound in bounds) else None
