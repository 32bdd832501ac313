"""`evaldash.init`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from evaldash.analysis.outages import filter_complete_runs
from evaldash.api.history import load_references
from evaldash.api.inputs import ReadArguments, RunSource, load_runs, parse_read_arguments
from evaldash.api.workspace import PathLike, Workspace, resolve_workspace
from evaldash.errors import ConflictError, format_name_list
from evaldash.gating.baseline import Baseline
from evaldash.gating.fitting import PREAMBLE, format_import_table, format_suite_tables
from evaldash.gating.policy_file import DEFAULT_FILE, parse_policies
from evaldash.model.display import Displayable
from evaldash.model.read_options import POLICY_OPTIONS
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo
lazy from evaldash.readers.tables.metrics import find_metric

type _RunsBySystem = dict[str, Run]


@dataclass(frozen=True, kw_only=True, repr=False)
class WrittenPolicy(Displayable):
    """The result of `init`.

    Attributes:
        path: The policy file, or None if nothing was written.
        suites: The suites whose limits or import options were written.
        text: The TOML that was added.
    """

    path: Path | None
    suites: list[str]
    text: str

    def to_dict(self) -> dict[str, Any]:
        return {"path": self.path and str(self.path), "suites": self.suites, "text": self.text}


def init(
    store: Workspace | None,
    run: RunSource | None = None,
    *,
    out: PathLike | None = DEFAULT_FILE,
    suite: str | None = None,
    system: str | None = None,
    **read_arguments: Unpack[ReadArguments],
) -> WrittenPolicy:
    """Fit a policy to one run, or to each suite's history, and append it to the policy file.

    Args:
        store: The result of `open_store`, or None.
        run: A run id, "latest", "previous", a path or a data frame. Defaults to each suite's latest run.
        out: The policy file. "evaldash.toml" means the workspace's, which may be in a parent directory.
            Suites that it already covers are kept. With None, nothing is written.
        suite: Fit only this suite.
        system: Fit only this system.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`. Those that do not
            describe a single run are written to the suite's `import` table.
    """
    workspace = resolve_workspace(store)
    if out == DEFAULT_FILE:
        out = workspace.policy_path
    path = None if out is None else Path(out)
    existing_content = path.read_bytes() if path and path.exists() else b""
    covered_suites = parse_policies(existing_content, path).suites if path else {}

    given_runs = load_runs(
        workspace, [] if run is None else [run], read_arguments, suite=suite, system=system
    )
    runs_by_suite = {given.info.suite: {"": given} for given in given_runs}
    if run is None:
        runs_by_suite = _load_latest_scored_runs(workspace, suite, system)
    new_suites = [name for name in runs_by_suite if name not in covered_suites]
    import_tables = {
        name: format_import_table(name, import_options)
        for name, runs in runs_by_suite.items()
        if (import_options := _select_import_options(read_arguments, next(iter(runs.values())).info))
    }
    for name in import_tables:
        if "import" in covered_suites.get(name, {}):
            raise ConflictError(
                f"{path} already has import options for {name}. Edit them:\n{import_tables[name]}"
            )
    if (runs_by_suite or existing_content) and not (new_suites or import_tables):
        raise ConflictError(
            f"{path} already covers {format_name_list(runs_by_suite) or 'this'}. "
            "To see a fresh fit, pass --out -."
        )

    tables = [_fit_suite(workspace, name, runs_by_suite[name]) for name in new_suites]
    text = "\n".join(["" if existing_content else PREAMBLE, *tables, *import_tables.values()])
    if path:
        parse_policies(existing_content + text.encode(), path)  # never leave the file invalid
        with path.open("ab") as file:
            file.write(text.encode())
    return WrittenPolicy(path=path, suites=list(dict.fromkeys([*new_suites, *import_tables])), text=text)


def _select_import_options(read_arguments: ReadArguments, info: RunInfo) -> dict[str, Any]:
    """Return the `read_arguments` that a policy accepts, with metrics named as in the run `info`."""
    options = parse_read_arguments(read_arguments)

    def resolve_metrics(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(find_metric(info.metrics, name) or name for name in names)

    options = replace(
        options,
        primary=find_metric(info.metrics, options.primary),
        lower_is_better=resolve_metrics(options.lower_is_better),
        higher_is_better=resolve_metrics(options.higher_is_better),
    )
    return {name: value for name in POLICY_OPTIONS if (value := getattr(options, name))}


def _load_latest_scored_runs(
    workspace: Workspace, suite: str | None, system: str | None
) -> dict[str, _RunsBySystem]:
    """Return the latest scored run of each suite and system, preferring complete mainline runs."""
    runs_by_suite: dict[str, _RunsBySystem] = {}
    if not workspace.has_store:
        return runs_by_suite
    catalog = workspace.catalog()
    stored_suites = [catalog.get_suite(suite)] if suite or system else catalog.suites.values()
    for stored_suite in stored_suites:
        system_names = [stored_suite.resolve_system(system)] if system else stored_suite.systems
        for name in system_names:
            runs = filter_complete_runs(stored_suite.get_mainline_runs(name)) or stored_suite.systems[name]
            scored_runs = [run for run in runs if run.score is not None]
            if scored_runs:
                runs_by_suite.setdefault(stored_suite.name, {})[name] = workspace.load(scored_runs[-1])
    return runs_by_suite


def _fit_suite(workspace: Workspace, suite: str, runs: _RunsBySystem) -> str:
    """Return the TOML tables of `suite`, with limits fitted to each system's run and its history."""
    bucket_column = workspace.policies.get_settings(suite).by
    baselines = {
        system: Baseline(
            run.to_snapshot(bucket_column), references=load_references(workspace, run, list(run.info.metrics))
        )
        for system, run in runs.items()
    }
    return format_suite_tables(suite, baselines)
