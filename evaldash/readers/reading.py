"""The entry point of the readers: from a file or a data frame to validated runs."""

import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from evaldash.errors import InputError
from evaldash.model.read_options import ReadOptions
from evaldash.model.redaction import redact_run, redact_text
from evaldash.model.run import Run
from evaldash.model.run_info import DEFAULT_NAME
from evaldash.model.settings import SuiteSettings
from evaldash.questions import MAX_EXAMPLE_COUNT, AmbiguousInputError, format_flags
from evaldash.readers.columns import replace_lone_surrogates
from evaldash.readers.harness import read_harness_runs
from evaldash.readers.harness.detection import detect_format
from evaldash.readers.origin import add_origin_labels
from evaldash.readers.overrides import apply_overrides
from evaldash.readers.retries import drop_retried_rows
from evaldash.readers.source import SidecarFileError, Source, UnrecognizedFileError
from evaldash.readers.tables.column_mapping import EXPORT_MARKER_COLUMN
from evaldash.readers.tables.containers import is_text_file, open_table
from evaldash.readers.tables.mapping_inference import find_declared_suite, infer_column_mapping
from evaldash.readers.tables.metrics import resolve_directions
from evaldash.readers.tables.runs import SettingsLookup, TableContext, build_table_runs
from evaldash.readers.tables.table import LoadedTable, RawTable, load_table
from evaldash.readers.validation import UnvalidatedRun, validate_runs
lazy from evaldash.readers.directories import find_files
lazy from evaldash.readers.exports import read_export
lazy from evaldash.readers.harness.records import convert_harness_run
lazy from evaldash.readers.tables.frames import read_frame

__all__ = [
    "ReadResult",
    "SettingsLookup",
    "SidecarFileError",
    "TablePreview",
    "UnrecognizedFileError",
    "preview_table",
    "read_results",
]

PREVIEW_ROW_COUNT = 20
_DEFAULT_OPTIONS = ReadOptions()


class ReadResult(Struct, frozen=True):
    """The runs read from one source, and how they were read."""

    source: str
    format: str
    runs: Sequence[Run]
    mapping: Mapping[str, str] = {}  # Field name to column name. Empty unless the source is a table.
    columns: Sequence[str] = ()
    notes: Sequence[str] = ()  # Assumptions and warnings for the user, as sentences.


class TablePreview(Struct, frozen=True):
    """The first rows of a table. For a harness log, only `source` and `format` are set."""

    source: str
    format: str
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    mapping: Mapping[str, str] = {}


def _get_default_settings(_suite: str | None) -> SuiteSettings:
    return SuiteSettings()


def read_results(
    source: Any,
    options: ReadOptions = _DEFAULT_OPTIONS,
    *,
    now: datetime | None = None,
    import_paths: Collection[Path] = frozenset(),
    is_explicit: bool = True,
    get_settings: SettingsLookup = _get_default_settings,
) -> ReadResult:
    """Return all runs in `source`, validated and with credentials redacted.

    Args:
        source: A file, a directory, `-` for standard input, a file object, a `Source` or a data frame.
        options: The user's column mapping and overrides.
        now: The timestamp for runs that have none. Defaults to the current time.
        import_paths: The paths of all files in the same import. A file that is read as part of another of
            these raises `SidecarFileError`.
        is_explicit: False for a file that was found in a directory. If it may hold other data than results,
            it raises `UnrecognizedFileError` instead of a question.
        get_settings: Returns the policy's settings for the suite that the source declares, or for None.

    Raises:
        AmbiguousInputError: If `source` can be read in several ways.
        InputError: If any part of `source` is invalid. No partial result is returned.
    """
    now = now or datetime.now(UTC)
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        return _read_directory(Path(source), options, now, get_settings)
    file, notes = _open_source(source, options.apply_defaults(get_settings(None).import_options))
    with _prepare_errors_for_display(file, is_explicit=is_explicit):
        if file and (exported_runs := _read_unmodified_export(file, options)):
            return ReadResult(redact_text(file.name), "evaldash export", exported_runs)
        parsed = (
            _parse_harness_log(file, now, import_paths) if file and not options.has_column_mapping else None
        )
        result, unvalidated_runs = parsed or _parse_table(source, file, options, now, get_settings)
        notes += result.notes

        deduplicated = []
        for unvalidated in apply_overrides(unvalidated_runs, options):
            suite = unvalidated.info.suite
            metrics = resolve_directions(unvalidated, get_settings(None if suite == DEFAULT_NAME else suite))
            resolved = structs.replace(unvalidated, info=replace(unvalidated.info, metrics=metrics))
            deduplicated.append(drop_retried_rows(resolved))
        retried_row_count = sum(row_count for _, row_count in deduplicated)
        if retried_row_count:
            notes.append(f"Error or skipped rows replaced by a later retry: {retried_row_count:,}.")

        unique_notes = list(dict.fromkeys(map(redact_text, notes)))
        file_name = redact_text(replace_lone_surrogates(Path(result.source).name))
        runs = []
        for run in validate_runs(run for run, _ in deduplicated):
            info = replace(run.info, source=file_name)
            if EXPORT_MARKER_COLUMN not in result.columns:
                info = add_origin_labels(info, file.path if file else None, now)
            runs.append(replace(run, info=info, import_notes=tuple(unique_notes)))
    return structs.replace(result, source=redact_text(result.source), runs=runs, notes=unique_notes)


def preview_table(
    source: Any,
    options: ReadOptions = _DEFAULT_OPTIONS,
    *,
    get_settings: SettingsLookup = _get_default_settings,
) -> TablePreview:
    """Return a table's columns, first rows and inferred mapping, even if the table would fail validation.

    Args:
        source: A path, `-` for standard input, a file object, a `Source` or a data frame.
        options: The user's column mapping and overrides.
        get_settings: See `read_results`.
    """
    file, _ = _open_source(source, options.apply_defaults(get_settings(None).import_options))
    if file and not options.has_column_mapping and (harness_format := detect_format(file)):
        return TablePreview(file.name, harness_format.title)
    with _prepare_errors_for_display(file):
        table, cells, settings = _load_with_settings(source, file, options, get_settings, first_batch=True)
    columns = [cells.get_text(name) for name in cells.columns]
    row_count = min(len(cells), PREVIEW_ROW_COUNT)
    return TablePreview(
        source=table.name,
        format=table.format,
        columns=list(cells.columns),
        rows=[[redact_text(column[row]) for column in columns] for row in range(row_count)],
        mapping=infer_column_mapping(cells, options.apply_defaults(settings.import_options), settings).fields,
    )


def _read_directory(
    directory: Path, options: ReadOptions, now: datetime, get_settings: SettingsLookup
) -> ReadResult:
    """Return the runs of all files under `directory`. Files that contain no results are skipped."""
    paths = [file.path for file in find_files([directory])]
    import_paths = frozenset(paths)
    results = []
    for path in paths:
        with suppress(UnrecognizedFileError):
            results.append(
                read_results(
                    path,
                    options,
                    now=now,
                    import_paths=import_paths,
                    is_explicit=False,
                    get_settings=get_settings,
                )
            )
    if not results:
        raise InputError(f"Found no results in the directory {redact_text(str(directory))}.")
    return ReadResult(
        source=redact_text(str(directory)),
        format=", ".join(dict.fromkeys(result.format for result in results)),
        runs=[run for result in results for run in result.runs],
        notes=list(dict.fromkeys(note for result in results for note in result.notes)),
    )


def _open_source(source: Any, options: ReadOptions) -> tuple[Source | None, list[str]]:
    """Return `source` as a UTF-8 `Source`, or None for a data frame, and a note if it was transcoded."""
    if isinstance(source, str | os.PathLike):
        source = (
            Source.from_file_object("stdin", sys.stdin.buffer)
            if str(source) == "-"
            else Source.open(Path(source))
        )
    elif hasattr(source, "getvalue") or hasattr(source, "readline"):
        source = Source.from_file_object(str(getattr(source, "name", "results")), source)
    if not isinstance(source, Source):
        return None, []
    if not is_text_file(source):
        return source, []
    file = source.as_utf8(options.encoding)
    if file.recoded_from and not options.encoding:
        return file, [f"Read the text as {file.recoded_from}; pass --encoding to override."]
    return file, []


@contextmanager
def _prepare_errors_for_display(file: Source | None, *, is_explicit: bool = True) -> Iterator[None]:
    """Redact input errors, which may quote a cell, and add the file name where they lack it."""
    try:
        yield
    except UnrecognizedFileError as error:
        error.source = redact_text(file.name) if file else "The data frame"
        error.reason = redact_text(error.reason)
        raise
    except AmbiguousInputError as error:
        if file and error.may_be_other_data and not is_explicit:
            reason = "no column is named as a score or an item id; import it by itself to select one"
            raise UnrecognizedFileError(reason, redact_text(file.name)) from None
        raise _redact_question(error) from None
    except InputError as error:
        error.args = (redact_text(str(error)),)
        raise


def _redact_question(error: AmbiguousInputError) -> AmbiguousInputError:
    """Return `error` without credentials. A choice whose arguments contain one is omitted."""
    choices = [
        replace(
            choice,
            label=redact_text(choice.label),
            examples=[redact_text(text) for text in choice.examples[:MAX_EXAMPLE_COUNT]],
        )
        for choice in error.choices
        if all(redact_text(word) == word for word in format_flags(choice.arguments))
    ]
    return AmbiguousInputError(error.kind, redact_text(error.question), choices, error.may_be_other_data)


def _read_unmodified_export(file: Source, options: ReadOptions) -> list[Run] | None:
    """Return the runs of an export, or None if `file` is not one or `options` would change its runs."""
    may_be_export = EXPORT_MARKER_COLUMN.encode() in file.head or not is_text_file(file)
    if not may_be_export or replace(options, suite=None, system=None) != _DEFAULT_OPTIONS:
        return None
    runs = read_export(file) or []
    for run in runs:
        if options.suite not in (None, run.info.suite) or options.system not in (None, run.info.system):
            return None
    return [redact_run(run) for run in runs] or None


def _parse_harness_log(
    file: Source, now: datetime, import_paths: Collection[Path]
) -> tuple[ReadResult, list[UnvalidatedRun]] | None:
    """Return a result that has no runs yet and the unvalidated runs, or None if no harness wrote `file`."""
    harness_format = detect_format(file)
    if harness_format is None:
        return None
    harness_runs = read_harness_runs(file, harness_format, import_paths)
    if not harness_runs:
        return None
    notes = [note for run in harness_runs for note in run.notes]
    result = ReadResult(source=file.name, format=harness_format.title, runs=(), notes=notes)
    return result, [convert_harness_run(run, file, now) for run in harness_runs]


def _parse_table(
    source: Any, file: Source | None, options: ReadOptions, now: datetime, get_settings: SettingsLookup
) -> tuple[ReadResult, list[UnvalidatedRun]]:
    """Return a result that has no runs yet, and the table's unvalidated runs."""
    table, cells, settings = _load_with_settings(source, file, options, get_settings)
    context = TableContext(
        options=options.apply_defaults(settings.import_options),
        settings=settings,
        get_settings=get_settings,
        file_stem=file.stem if file else "results",
        now=now,
    )
    mapping = infer_column_mapping(cells, context.options, settings)
    notes = list(table.notes)
    unvalidated_runs = build_table_runs(mapping, context, notes)
    result = ReadResult(
        source=table.name,
        format=table.format,
        runs=(),
        mapping=mapping.fields,
        columns=list(cells.columns),
        notes=notes,
    )
    return result, unvalidated_runs


def _load_with_settings(
    source: Any,
    file: Source | None,
    options: ReadOptions,
    get_settings: SettingsLookup,
    *,
    first_batch: bool = False,
) -> tuple[RawTable, LoadedTable, SuiteSettings]:
    """Return the table, its cells and its suite's settings. It is reloaded if they have other options."""

    def load(settings: SuiteSettings) -> tuple[RawTable, LoadedTable]:
        table_options = options.apply_defaults(settings.import_options)
        table = open_table(file, table_options) if file else read_frame(source, table_options)
        return table, load_table(table, table_options, first_batch=first_batch)

    assumed_settings = get_settings(None)
    table, cells = load(assumed_settings)
    settings = get_settings(
        find_declared_suite(cells, options.apply_defaults(assumed_settings.import_options))
    )
    if EXPORT_MARKER_COLUMN in cells.columns:  # an export has its own columns
        settings = structs.replace(settings, import_options={})
    if settings.import_options != assumed_settings.import_options:
        table, cells = load(settings)
    return table, cells, settings
