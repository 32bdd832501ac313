"""Shared logic for benchmarks that run an agent in trials and write a file per trial."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from evaldash.readers.harness.parsing import parse_iso_timestamp
from evaldash.readers.harness.records import Record
from evaldash.readers.source import SidecarFileError, Source


def list_trial_files(source: Source, import_paths: Collection[Path], *, depth: int) -> list[Source]:
    """Return the trial files in `import_paths` that belong to the same run as the trial file `source`.

    Args:
        source: A trial's result file.
        import_paths: The paths of all files in the same import.
        depth: The number of directories between the run's directory and a trial file.

    Raises:
        SidecarFileError: If `source` is not the first of these files, which reads all of them.
    """
    path = source.path
    if path is None or path not in import_paths or len(path.parents) <= depth:
        return [source]
    candidates = sorted(path.parents[depth].glob("*/" * depth + path.name))
    trial_paths = [candidate for candidate in candidates if candidate in import_paths] or [path]
    if trial_paths[0] != path:
        raise SidecarFileError(f"read with {trial_paths[0]}")
    return [Source.open(trial_path) for trial_path in trial_paths]


def measure_duration(start: Any, end: Any) -> float | None:
    """Return the seconds between the ISO 8601 times `start` and `end`, or None if either is missing."""
    start_time = parse_iso_timestamp(start)
    end_time = parse_iso_timestamp(end)
    return (end_time - start_time).total_seconds() if start_time and end_time else None


def describe_missing_results(harness: str, missing_count: int) -> list[str]:
    """Return a note if `missing_count` attempts have no result, which `harness` counts as failures."""
    if not missing_count:
        return []
    return [f"Attempts that ended without a result count as failures, as in {harness}: {missing_count:,}."]


def count_error_messages(records: Iterable[Record]) -> int:
    """Return the number of `records` that have an error message."""
    return sum(record.error is not None for record in records)
