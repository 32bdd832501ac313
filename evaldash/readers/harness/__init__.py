"""Readers for the logs of eval harnesses. A harness's module is imported only when a file needs it."""

import importlib
from collections.abc import Collection
from pathlib import Path

from evaldash.readers.harness.detection import HarnessFormat
from evaldash.readers.source import Source
lazy from evaldash.readers.harness.parsing import ErrorContext
lazy from evaldash.readers.harness.records import HarnessRun


def read_harness_runs(
    source: Source, harness_format: HarnessFormat, import_paths: Collection[Path]
) -> list[HarnessRun]:
    """Return the runs in a harness log.

    Args:
        source: The log file.
        harness_format: Its format, as `detect_format` returned it.
        import_paths: The paths of all files in the same import.

    Raises:
        SidecarFileError: If `source` is read as part of another file in `import_paths`.
    """
    module = importlib.import_module(f"{__name__}.{harness_format.module}")
    with ErrorContext(source.name):
        runs: list[HarnessRun] = module.read_runs(source, import_paths)
    for run in runs:
        run.suite = run.suite or harness_format.default_suite
    return runs
