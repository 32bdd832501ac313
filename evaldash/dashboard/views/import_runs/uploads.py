"""Importing uploads as `evaldash ingest` imports the same files: from a directory, through the same API."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from streamlit.runtime.uploaded_file_manager import UploadedFile

from evaldash.api.ingest import ImportQuestion, IngestReport, import_sources
from evaldash.api.workspace import Workspace
from evaldash.errors import EvaldashError, InputError
from evaldash.questions import AmbiguousInputError

# Some readers search a file's ancestors for related files. These levels keep them in the temporary directory.
_PADDING_DIRECTORIES = Path(*"_" * 6)


@dataclass(frozen=True, kw_only=True)
class Uploads:
    """Uploaded files.

    Attributes:
        files: The files, by their distinct relative paths.
        is_directory: Whether they are a directory's contents, in which other files than results are skipped.
    """

    files: Mapping[str, UploadedFile]
    is_directory: bool

    @classmethod
    def from_files(cls, files: Sequence[UploadedFile], *, is_directory: bool) -> Uploads:
        """Return `files` by path. A file whose name is taken is put in a numbered directory."""
        files_by_path = {}
        for index, file in enumerate(files, 1):
            parts = [part for part in PurePosixPath(file.name.replace("\\", "/")).parts if part.strip("./")]
            path = "/".join(parts).replace(":", "_") or "results"  # a colon would start a drive on Windows
            files_by_path[f"{index}/{path}" if path in files_by_path else path] = file
        return cls(files=dict(sorted(files_by_path.items())), is_directory=is_directory)

    @property
    def cache_key(self) -> tuple[object, ...]:
        return self.is_directory, *(file.file_id for file in self.files.values())


@dataclass(frozen=True, kw_only=True)
class ImportCommand:
    """One call of `evaldash ingest` on uploads.

    Attributes:
        arguments: The keyword arguments of `ingest`.
        paths: The relative paths to import, or None for all uploads.
    """

    arguments: Mapping[str, Any]
    paths: Sequence[str] | None = None


def import_uploads(
    workspace: Workspace, uploads: Uploads, command: ImportCommand, *, dry_run: bool
) -> IngestReport:
    """Return the report of running `command` on `uploads`, with paths as they were uploaded."""
    with _write_uploads(uploads) as directory:
        if command.paths is None and uploads.is_directory:
            sources = [directory]
        else:
            sources = [directory / path for path in command.paths or uploads.files]
        prefix = f"{directory}{os.sep}"
        try:
            report = import_sources(workspace, sources, dry_run=dry_run, **command.arguments)
        except EvaldashError as error:
            report = IngestReport(
                store=workspace, dry_run=dry_run, files=[], passed_over={}, failures=[error]
            )
    return _remove_path_prefix(report, prefix)


@contextmanager
def _write_uploads(uploads: Uploads) -> Iterator[Path]:
    """Yield a temporary directory that contains `uploads`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, _PADDING_DIRECTORIES)
        for relative_path, file in uploads.files.items():
            path = directory / relative_path
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(file.getvalue())
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", None) or error
                raise InputError(f"Cannot save the upload {relative_path!r}: {reason}.") from None
        yield directory


def _remove_path_prefix(report: IngestReport, prefix: str) -> IngestReport:
    def shorten_text(text: str) -> str:
        return text.replace(prefix, "")

    def shorten_question(error: AmbiguousInputError) -> AmbiguousInputError:
        return AmbiguousInputError(error.kind, shorten_text(error.question), error.choices)

    return replace(
        report,
        files=[
            replace(file, source=shorten_text(file.source), notes=list(map(shorten_text, file.notes)))
            for file in report.files
        ],
        passed_over={shorten_text(name): shorten_text(reason) for name, reason in report.passed_over.items()},
        failures=[
            shorten_question(error)
            if isinstance(error, AmbiguousInputError)
            else InputError(shorten_text(str(error)))
            for error in report.failures
        ],
        questions=[
            ImportQuestion(
                error=shorten_question(question.error), sources=list(map(shorten_text, question.sources))
            )
            for question in report.questions
        ],
    )
