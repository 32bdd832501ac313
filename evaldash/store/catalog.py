"""A listing of a store's runs by suite, and the rules that resolve a run's name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from evaldash.errors import InputError, NotFoundError, format_name_list, suggest_name
from evaldash.model.corruption import CorruptRun, CorruptRunError
from evaldash.model.files import build_slug
from evaldash.model.run_info import RunInfo
from evaldash.model.settings import SuiteSettings
from evaldash.model.suite import Suite, resolve_name
from evaldash.store.layout import RUNS_PREFIX, build_suite_prefix

# Each name's index into a system's mainline runs.
RELATIVE_NAMES = {"latest": -1, "previous": -2}


class Catalog:
    """The runs that a store held when it was listed.

    Attributes:
        suites: The suites that have live runs, by name in sorted order.
        removed: The removed runs, by suite and then oldest first.
        unreadable: The runs whose manifest is corrupt.
    """

    def __init__(
        self,
        *,
        location: str,
        runs: Iterable[RunInfo],
        removed: Sequence[RunInfo],
        unreadable: Sequence[CorruptRun],
        get_settings: Callable[[str], SuiteSettings],
    ) -> None:
        runs_by_suite = defaultdict(list)
        for run in runs:
            runs_by_suite[run.suite].append(run)
        self.suites = {
            name: Suite(name, runs_by_suite[name], get_settings(name)) for name in sorted(runs_by_suite)
        }
        self.removed = sorted(removed, key=lambda run: (run.suite, run.sort_key))
        self.unreadable = unreadable
        self._location = location

    def get_suite(self, name: str | None = None) -> Suite:
        """Return the suite called `name`, or the only suite if `name` is None."""
        if name not in self.suites:
            # A suite whose manifests are all corrupt must be reported as corrupt, not as absent.
            listed_prefixes = tuple(map(build_suite_prefix, self.suites))
            for corrupt_run in self.list_unreadable_runs(name):
                if not corrupt_run.key_prefix.startswith(listed_prefixes):
                    raise CorruptRunError(corrupt_run)
        if not self.suites:
            raise NotFoundError(
                f"The store {self._location} has no runs. Add some with `evaldash ingest FILE`."
            )
        return self.suites[resolve_name(name, list(self.suites), kind="suite", owner="The store")]

    def list_runs(self, suite: str | None = None) -> list[RunInfo]:
        """Return the live runs of `suite`, or of every suite, by suite and then oldest first."""
        selected_suites = [self.get_suite(suite)] if suite else self.suites.values()
        return [run for selected_suite in selected_suites for run in selected_suite.runs]

    def list_unreadable_runs(self, suite: str | None) -> list[CorruptRun]:
        """Return the runs of `suite`, or of every suite, whose manifest is corrupt."""
        prefix = build_suite_prefix(suite) if suite else RUNS_PREFIX
        return [corrupt_run for corrupt_run in self.unreadable if corrupt_run.key_prefix.startswith(prefix)]

    def find_suites_with_run(self, run_id: str) -> list[str]:
        """Return the names of the suites that have a live run with the id `run_id`."""
        return [name for name, suite in self.suites.items() if run_id in suite.runs_by_id]

    def find_run(self, name: str, suite: str | None = None, system: str | None = None) -> RunInfo:
        """Return the live run that `name` refers to.

        Args:
            name: A run id, or `latest` or `previous` for a mainline run. A run id takes precedence.
            suite: The suite to search; None searches all of them.
            system: The system whose mainline `latest` and `previous` refer to; None selects the only one.
        """
        for corrupt_run in self.list_unreadable_runs(suite):
            if corrupt_run.key_prefix.rpartition("/")[2].startswith(build_slug(name)):
                raise CorruptRunError(corrupt_run)
        suite_names = [
            suite_name for suite_name in self.find_suites_with_run(name) if suite in (None, suite_name)
        ]
        if suite_names:
            return self.suites[_require_single_suite(name, suite_names)].runs_by_id[name]
        if name in RELATIVE_NAMES:
            return self._find_relative_run(name, self.get_suite(suite), system)
        if any(run.run_id == name and suite in (None, run.suite) for run in self.removed):
            raise NotFoundError(f"Run {name!r} was removed. `evaldash restore` brings it back.")
        # In an empty store, looking up the suite raises the more helpful error.
        searched_suites = [self.get_suite(suite)] if suite or not self.suites else self.suites.values()
        run_ids = [run.run_id for searched_suite in searched_suites for run in reversed(searched_suite.runs)]
        raise NotFoundError(f"There is no run or file {name!r}. {suggest_name(name, run_ids)}")

    def find_removed_run(self, run_id: str, suite: str | None = None) -> RunInfo:
        """Return the removed run with the id `run_id`, from `suite` or from the only suite that has one."""
        removed_runs = [run for run in self.removed if suite in (None, run.suite)]
        run_by_suite = {run.suite: run for run in removed_runs if run.run_id == run_id}
        if not run_by_suite:
            hint = suggest_name(run_id, (run.run_id for run in removed_runs))
            raise NotFoundError(f"There is no removed run {run_id!r}. {hint}")
        return run_by_suite[_require_single_suite(run_id, list(run_by_suite))]

    def _find_relative_run(self, name: str, suite: Suite, system: str | None) -> RunInfo:
        # A run with a corrupt manifest has no known timestamp, so it could be the requested run.
        if corrupt_runs := self.list_unreadable_runs(suite.name):
            raise CorruptRunError(corrupt_runs[0])
        runs = suite.get_mainline_runs(suite.resolve_system(system))
        index = RELATIVE_NAMES[name]
        if len(runs) < -index:
            raise NotFoundError(
                f"There is no {name} run: suite {suite.name!r} has {len(runs)} on its mainline."
            )
        return runs[index]


def _require_single_suite(run_id: str, suite_names: list[str]) -> str:
    if len(suite_names) > 1:
        raise InputError(
            f"Several suites have a run {run_id!r}: {format_name_list(suite_names)}. Choose one with --suite."
        )
    return suite_names[0]
