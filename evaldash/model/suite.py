"""One suite's runs, grouped into systems."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby

from evaldash.errors import InputError, NotFoundError, format_name_list, suggest_name
from evaldash.model.run_info import DEFAULT_NAME, RunInfo
from evaldash.model.settings import SuiteSettings

# A reversion is a switch back to a model that ran earlier. One is a rollback. More indicate models that run
# in parallel, if they are frequent for the length of the history or numerous in any history.
_MIN_REVERSION_COUNT = 2
_RUNS_PER_FREQUENT_REVERSION = 10
_CONCLUSIVE_REVERSION_COUNT = 6


class Suite:
    """One suite's runs, with the policy's settings applied.

    Attributes:
        runs: Every run on any branch, oldest first.
        by_id: The same runs by run id.
    """

    def __init__(self, name: str, runs: Iterable[RunInfo], settings: SuiteSettings) -> None:
        self.name = name
        self.settings = settings
        self.runs = sorted(map(settings.apply_to_run, runs), key=lambda run: run.sort_key)
        self.runs_by_id = {run.run_id: run for run in self.runs}

    @cached_property
    def is_split_by_model(self) -> bool:
        """Whether each model is a separate system, among the runs that declare no system."""
        undeclared_runs = [run for run in self.runs if not run.system and self.settings.is_mainline(run)]
        return _has_parallel_models(undeclared_runs)

    @cached_property
    def systems(self) -> dict[str, list[RunInfo]]:
        """Each system's runs on any branch, by system name in sorted order."""
        runs_by_system = defaultdict(list)
        for run in self.runs:
            runs_by_system[self.get_system_name(run)].append(run)
        return dict(sorted(runs_by_system.items()))

    def get_system_name(self, run: RunInfo) -> str:
        """Return the name of the system that `run` belongs to. The run need not be stored."""
        model = run.labels.get("model") if self.is_split_by_model else None
        return run.system or model or DEFAULT_NAME

    def resolve_system(self, name: str | None = None) -> str:
        """Return the validated name of a system.

        Args:
            name: A system's name. None selects the only system, preferring those with mainline runs.
        """
        candidates = list(self.systems)
        if name is None:
            candidates = [system for system in candidates if self.get_mainline_runs(system)] or candidates
        return resolve_name(name, candidates, kind="system", owner=f"Suite {self.name!r}")

    def get_mainline_runs(self, system: str) -> list[RunInfo]:
        """Return the history of `system`: its mainline runs that are not excluded, oldest first."""
        return list(self._mainline_runs_by_system.get(system, ()))

    def get_mainline_or_all_runs(self, system: str) -> list[RunInfo]:
        """Return the mainline runs of `system`, or all of its runs if it has none."""
        return self.get_mainline_runs(system) or self.systems[system]

    @cached_property
    def _mainline_runs_by_system(self) -> dict[str, list[RunInfo]]:
        return {
            system: [run for run in runs if self.settings.is_mainline(run) and not run.excluded]
            for system, runs in self.systems.items()
        }


def resolve_name(name: str | None, candidates: Sequence[str], *, kind: str, owner: str) -> str:
    """Return `name` if it is one of `candidates`, or the only candidate if `name` is None.

    Args:
        name: The name that the user gave, if any.
        candidates: The names that exist; at least one.
        kind: What is named, which is also its command-line option: `suite` or `system`.
        owner: What holds the candidates, as the subject of an error message.
    """
    if name is None:
        if len(candidates) > 1:
            raise InputError(
                f"{owner} has {len(candidates)} {kind}s: "
                f"{format_name_list(candidates)}. Choose one with --{kind}."
            )
        return candidates[0]
    if name not in candidates:
        raise NotFoundError(f"{owner} has no {kind} {name!r}. {suggest_name(name, candidates)}")
    return name


def _has_parallel_models(runs: Sequence[RunInfo]) -> bool:
    """Return whether different models share a timestamp in `runs`, or keep alternating."""
    model_runs = [(run.timestamp, run.labels["model"]) for run in runs if "model" in run.labels]
    if len(set(model_runs)) > len({timestamp for timestamp, _ in model_runs}):
        return True
    model_sequence = [model for model, _ in groupby(model for _, model in model_runs)]
    reversion_count = len(model_sequence) - len(set(model_sequence))
    if reversion_count >= _CONCLUSIVE_REVERSION_COUNT:
        return True
    return reversion_count >= max(_MIN_REVERSION_COUNT, len(model_runs) / _RUNS_PER_FREQUENT_REVERSION)
