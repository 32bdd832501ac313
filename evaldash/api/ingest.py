"""`evaldash.ingest`: importing files, directories, data frames, uploads and other stores."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from io import IOBase
from itertools import pairwise
from pathlib import Path
from typing import Any, Unpack, get_args

lazy import pandas as pd

from evaldash.analysis.tables import to_frame
from evaldash.api.inputs import ReadArguments, build_settings_lookup, parse_read_arguments
from evaldash.api.job_results import assign_suites, join_job_parts, remove_shard_number
from evaldash.api.runs import summarize_run
from evaldash.api.workspace import Workspace, is_url, to_workspace
from evaldash.errors import EvaldashError, InputError, StoreError, format_name_list
from evaldash.model.arrays import merge_sorted_ids
from evaldash.model.display import Displayable
from evaldash.model.read_options import ReadOptions
from evaldash.model.run_info import RunInfo
from evaldash.model.suite import Suite
from evaldash.questions import AmbiguousInputError
from evaldash.readers.directories import find_files
from evaldash.readers.reading import ReadResult, read_results
from evaldash.readers.source import SidecarFileError, Source, UnrecognizedFileError
from evaldash.store.layout import is_store
from evaldash.store.merge import merge_store
from evaldash.store.shards import Shard, add_shard, parse_shard
from evaldash.store.store import Store
from evaldash.store.write_plan import WriteOutcome, WritePlan
from evaldash.store.writes import RunWriter

type ProgressCallback = Callable[[float, str], None]  # the completed fraction, and the current input's name

SORT_KEY_DIGITS = 30  # numbers in file names are padded to this width, so that they sort numerically


@dataclass(frozen=True, kw_only=True)
class ImportedFile:
    """One input of an import.

    Attributes:
        source: The input's name.
        format: The detected format.
        runs: Each run in it, with the outcome of storing it.
        mapping: The column that was read for each field.
        columns: The input's column names.
        notes: What the reader assumed or corrected.
    """

    source: str
    format: str
    runs: Sequence[WritePlan]
    mapping: Mapping[str, str] = field(default_factory=dict)
    columns: Sequence[str] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class ImportedSuite:
    """A suite that an import added to.

    Attributes:
        name: The suite's name.
        runs: The imported runs, oldest first.
        systems: All of the suite's systems after the import.
        split_by_model: Whether each model is a separate system.
        models: The mainline's models, if they form one system.
        off_mainline_count: The number of imported runs that are not on the mainline.
    """

    name: str
    runs: Sequence[RunInfo]
    systems: Sequence[str]
    split_by_model: bool
    models: Sequence[str]
    off_mainline_count: int


@dataclass(frozen=True, kw_only=True)
class ImportQuestion:
    """A question that stopped the import of `sources`, the names of one or more inputs."""

    error: AmbiguousInputError
    sources: Sequence[str]


@dataclass(frozen=True, kw_only=True, repr=False)
class IngestReport(Displayable):
    """The result of `ingest`.

    Attributes:
        store: The workspace that was imported into.
        dry_run: Whether the inputs were only validated.
        files: The inputs that were imported.
        passed_over: For each file in a directory that holds no results, the reason.
        failures: The error of each input that could not be imported. None of its runs is stored.
        questions: Those `failures` that an option resolves. Inputs with the same choices share one.
    """

    store: Workspace
    dry_run: bool
    files: Sequence[ImportedFile]
    passed_over: Mapping[str, str]
    failures: Sequence[EvaldashError]
    questions: Sequence[ImportQuestion] = ()

    @property
    def runs(self) -> list[RunInfo]:
        return [write.info for file in self.files for write in file.runs]

    @cached_property
    def suites(self) -> list[ImportedSuite]:
        """How the imported runs divide into systems, together with the runs that were already stored."""
        runs_by_suite: dict[str, dict[str, RunInfo]] = {}
        for run in self.runs:
            runs_by_suite.setdefault(run.suite, {})[run.run_id] = run
        return [_summarize_suite(self.store, name, runs) for name, runs in sorted(runs_by_suite.items())]

    @property
    def counts(self) -> dict[str, int]:
        """The number of runs with each outcome."""
        counts: Counter[str] = Counter(write.outcome for file in self.files for write in file.runs)
        return {outcome: counts[outcome] for outcome in get_args(WriteOutcome)}

    @property
    def table(self) -> pd.DataFrame:
        return to_frame(self._build_run_rows(), ["suite", "run_id", "outcome", "source"])

    def to_dict(self) -> dict[str, Any]:
        return {
            "store": self.store.location,
            "dry_run": self.dry_run,
            **self.counts,
            "runs": self._build_run_rows(),
            "files": [
                {
                    "source": file.source,
                    "format": file.format,
                    "mapping": dict(file.mapping),
                    "notes": list(file.notes),
                }
                for file in self.files
            ],
            "suites": [
                {"suite": suite.name, "systems": list(suite.systems), "split_by_model": suite.split_by_model}
                for suite in self.suites
            ],
            "passed_over": [{"source": name, "reason": reason} for name, reason in self.passed_over.items()],
            "failures": [str(error) for error in self.failures],
            "questions": [
                {"sources": list(question.sources), **question.error.to_dict()} for question in self.questions
            ],
        }

    def _build_run_rows(self) -> list[dict[str, Any]]:
        return [
            summarize_run(write.info) | {"outcome": write.outcome, "source": file.source}
            for file in self.files
            for write in file.runs
        ]


def ingest(
    store: Workspace,
    sources: Any,
    *,
    suite: str | None = None,
    system: str | None = None,
    shard: str | None = None,
    replace: bool = False,
    dry_run: bool = False,
    **read_arguments: Unpack[ReadArguments],
) -> IngestReport:
    """Import results. If an input cannot be imported, imports the others and then raises its error.

    Args:
        store: The result of `open_store`.
        sources: A file, a directory, a data frame, an open file or another store, or a list of them.
            With `run_id`, several files are joined into one run for each suite.
        suite: The suite of the runs. For another store, the only suite to copy.
        system: The system that the runs belong to.
        shard: Which part of the run `run_id` the sources are, as in "2/4". The run is unfinished until all
            parts have been imported, and a part that is imported again replaces its earlier attempt.
        replace: Replace a stored run that has the same id and other content.
        dry_run: Read and validate the inputs, but store nothing.
        **read_arguments: How to read a file or a data frame; see `ReadArguments`.
    """
    report = import_sources(
        store,
        sources,
        suite=suite,
        system=system,
        shard=shard,
        replace=replace,
        dry_run=dry_run,
        **read_arguments,
    )
    if len(report.failures) > 1:
        raise InputError("\n".join(map(str, report.failures)))
    if report.failures:
        raise report.failures[0]
    return report


def import_sources(
    store: Workspace,
    sources: Any,
    *,
    suite: str | None = None,
    system: str | None = None,
    shard: str | None = None,
    replace: bool = False,
    dry_run: bool = False,
    progress: ProgressCallback = lambda fraction, name: None,
    **read_arguments: Unpack[ReadArguments],
) -> IngestReport:
    """Do what `ingest` does, but return errors in the report's `failures` and report to `progress`."""
    options = parse_read_arguments(read_arguments, suite=suite, system=system)
    workspace = to_workspace(store).pin_remote_catalog()
    inputs = _list_inputs(workspace, sources)
    if shard is not None and not options.run_id:
        raise InputError("--shard needs --run-id, which names the run that the shards make up.")
    writer = RunWriter(workspace.store, replace_runs=replace, dry_run=dry_run)
    importer = _Importer(workspace, writer, options, inputs, None if shard is None else parse_shard(shard))
    batches = _group_inputs(inputs, is_one_run=bool(options.run_id))

    questions = []

    def report_progress(index: int, input_fraction: float) -> None:
        progress((index + input_fraction) / len(batches), batches[index][0].name)

    for index, batch in enumerate(batches):
        report_progress(index, 0)
        try:
            importer.import_batch(batch, partial(report_progress, index))
        except EvaldashError as error:
            importer.failures.append(error.with_traceback(None))  # a traceback would keep the rows in memory
            if isinstance(error, AmbiguousInputError):
                error.__context__ = None
                questions.append(ImportQuestion(error=error, sources=[source.name for source in batch]))
            if isinstance(error, StoreError):  # no later input could be stored either
                break
    if not (importer.files or importer.failures):
        importer.failures.append(InputError("Found no results to import."))
    return IngestReport(
        store=workspace,
        dry_run=dry_run,
        files=importer.files,
        passed_over=importer.skip_reasons,
        failures=importer.failures,
        questions=_merge_questions(questions),
    )


@dataclass(frozen=True, kw_only=True)
class _Input:
    name: str
    content: Any  # anything that `read_results` accepts, or a store's path
    is_explicit: bool = True  # False for a file found in a directory, which need not hold results

    @property
    def is_store(self) -> bool:
        """Whether `content` is the URL or the directory of another store."""
        return isinstance(self.content, str) or (isinstance(self.content, Path) and is_store(self.content))


class _Importer:
    """Imports one input at a time, and collects the outcomes."""

    def __init__(
        self,
        workspace: Workspace,
        writer: RunWriter,
        options: ReadOptions,
        inputs: Sequence[_Input],
        shard: Shard | None,
    ) -> None:
        self.files: list[ImportedFile] = []
        self.skip_reasons: dict[str, str] = {}
        self.failures: list[EvaldashError] = []
        self._workspace = workspace
        self._shard = shard
        self._writer = writer
        self._options = options
        self._paths = frozenset(source.content for source in inputs if isinstance(source.content, Path))
        self._file_name_counts = Counter(path.name for path in self._paths)

    def import_batch(self, sources: Sequence[_Input], report_progress: Callable[[float], None]) -> None:
        """Import `sources`. If they are parts of one run and one of them is invalid, none is stored."""
        readings = []
        for source in sources:
            if source.is_store:
                self._merge_store(source.content, report_progress)
            elif reading := self._read_input(source):
                readings.append((source, reading))
        if not readings:
            return

        def report_write_progress(fraction: float) -> None:
            report_progress((1 + fraction) / 2)  # reading counts as the first half

        if self._options.run_id:
            is_job = self._shard is not None or len(readings) > 1 or not readings[0][0].is_explicit
        else:
            is_job = len(readings) > 1 and _look_like_shards([reading for _, reading in readings])
        if is_job:
            self._import_job(readings, report_write_progress)
            return
        for source, reading in readings:
            modified_time = self._get_modification_time(source)
            self._record_file(
                reading, self._writer.add_runs(reading.runs, report_write_progress, modified_time)
            )

    def _read_input(self, source: _Input) -> ReadResult | None:
        """Return the content of `source`, or None for a file that is not imported by itself."""
        try:
            return read_results(
                source.content,
                self._options,
                import_paths=self._paths,
                is_explicit=source.is_explicit,
                get_settings=build_settings_lookup(self._workspace, source.name, suite=self._options.suite),
            )
        except SidecarFileError:
            return None  # a sidecar file is imported with its main file
        except UnrecognizedFileError as error:
            if source.is_explicit:
                raise
            self.skip_reasons[source.name] = error.reason
            return None

    def _import_job(
        self, readings: Sequence[tuple[_Input, ReadResult]], report_progress: Callable[[float], None]
    ) -> None:
        """Store `readings` as one run for each suite, or as one shard of each."""
        parts = [
            (source.name if isinstance(source.content, Path) else f"{source.name}-{index}", run)
            for index, (source, reading) in enumerate(readings, 1)
            for run in reading.runs
        ]
        parts = assign_suites(self._workspace, parts, None)
        runs = join_job_parts(
            self._workspace, parts, self._options.run_id, is_partial=self._shard is not None
        )
        if self._shard:
            store, dry_run = self._writer.store, self._writer.dry_run
            writes = [add_shard(store, run, self._shard, dry_run=dry_run) for run in runs]
        else:
            writes = self._writer.add_runs(runs, report_progress)
        first_reading = readings[0][1]
        summary = ReadResult(
            source=first_reading.source if len(readings) == 1 else f"{len(readings):,} files",
            format=format_name_list(dict.fromkeys(reading.format for _, reading in readings)),
            runs=runs,
            mapping=first_reading.mapping,
            columns=first_reading.columns,
            notes=list(dict.fromkeys(note for run in runs for note in run.import_notes)),
        )
        self._record_file(summary, writes)

    def _record_file(self, reading: ReadResult, writes: Sequence[WritePlan]) -> None:
        self.files.append(
            ImportedFile(
                source=reading.source,
                format=reading.format,
                runs=writes,
                mapping=reading.mapping,
                columns=reading.columns,
                notes=reading.notes,
            )
        )

    def _get_modification_time(self, source: _Input) -> float:
        """Return the file's mtime, or 0 if another input has its name: copies of old runs have new mtimes."""
        path = source.content
        if isinstance(path, Path) and self._file_name_counts[path.name] == 1 and path.is_file():
            return path.stat().st_mtime
        return 0

    def _merge_store(self, path: Path | str, report_progress: Callable[[float], None]) -> None:
        options = replace(self._options, suite=None)
        option_names = [option.name for option in fields(options) if getattr(options, option.name)]
        if option_names:
            raise InputError(
                f"{path} is a store, whose runs are copied as they are; "
                f"{format_name_list(option_names)} cannot apply to it."
            )
        result = merge_store(self._writer, path, self._options.suite, report_progress)
        self.files.append(
            ImportedFile(source=str(path), format="evaldash store", runs=result.runs, notes=result.notes)
        )
        self.failures += result.failures


def _merge_questions(questions: Sequence[ImportQuestion]) -> list[ImportQuestion]:
    """Return the first of `questions` for each list of choices, with the sources of all that have it."""
    merged: dict[str, ImportQuestion] = {}
    for question in questions:
        key = repr([choice.arguments for choice in question.error.choices])
        first = merged.setdefault(key, replace(question, sources=[]))
        merged[key] = replace(first, sources=[*first.sources, *question.sources])
    return list(merged.values())


def _group_inputs(inputs: Sequence[_Input], *, is_one_run: bool) -> list[list[_Input]]:
    """Return `inputs` in batches that may make up one run: all of them, or files named like shards."""
    batches: dict[object, list[_Input]] = {}
    for index, source in enumerate(inputs):
        key = "run" if is_one_run else remove_shard_number(source.name)
        batches.setdefault(index if key is None else key, []).append(source)
    return list(batches.values())


def _look_like_shards(readings: Sequence[ReadResult]) -> bool:
    """Return whether `readings` hold one run each, and no two share an item."""
    if any(len(reading.runs) != 1 for reading in readings):
        return False
    id_lists = [reading.runs[0].items.ids for reading in readings]
    return len(merge_sorted_ids(id_lists)[0]) == sum(map(len, id_lists))


def _list_inputs(workspace: Workspace, sources: Any) -> list[_Input]:
    """Return each file under the paths in `sources` once, followed by the sources that are not paths."""
    if isinstance(sources, Iterator) and not hasattr(sources, "read"):
        sources = list(sources)
    is_source_list = isinstance(sources, list | tuple) and not any(isinstance(row, dict) for row in sources)
    paths = []
    in_memory_inputs = []
    for source in sources if is_source_list else [sources]:
        if isinstance(source, Workspace | Store):
            source = to_workspace(source).location
        if isinstance(source, str) and is_url(source):
            in_memory_inputs.append(_Input(name=source, content=source))
        elif isinstance(source, str | os.PathLike):
            paths.append(Path(source).expanduser())
        else:
            name = source.name if isinstance(source, Source | IOBase) and hasattr(source, "name") else "table"
            in_memory_inputs.append(_Input(name=str(name), content=source))

    destination = workspace.path.resolve()
    files = [
        file for file in find_files(paths, is_store) if file.is_explicit or file.path.resolve() != destination
    ]
    # Undated runs are dated in this order. If it is merely alphabetical, put `run2` before `run10`.
    if all(first.path <= second.path for first, second in pairwise(files)):
        files.sort(key=lambda file: _build_natural_sort_key(file.path))
    file_inputs = [
        _Input(name=str(file.path), content=file.path, is_explicit=file.is_explicit) for file in files
    ]
    return file_inputs + in_memory_inputs


def _build_natural_sort_key(path: Path) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(SORT_KEY_DIGITS), str(path))


def _summarize_suite(workspace: Workspace, name: str, imported_runs: dict[str, RunInfo]) -> ImportedSuite:
    stored_suite = workspace.find_suite(name)
    all_runs = (stored_suite.runs_by_id if stored_suite else {}) | imported_runs  # a dry run stores nothing
    suite = Suite(name, all_runs.values(), workspace.policies.get_settings(name))
    mainline = [run for run in suite.runs if suite.settings.is_mainline(run)]
    models = [run.labels["model"] for run in mainline if "model" in run.labels and not run.system]
    runs = [run for run in suite.runs if run.run_id in imported_runs]
    return ImportedSuite(
        name=name,
        runs=runs,
        systems=list(suite.systems),
        split_by_model=suite.is_split_by_model,
        models=[] if suite.is_split_by_model else list(dict.fromkeys(models)),
        off_mainline_count=sum(not suite.settings.is_mainline(run) for run in runs),
    )
