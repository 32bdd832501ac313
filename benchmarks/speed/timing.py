"""Measuring the CPU time, wall time and peak memory of processes. Requires a POSIX system."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

PROJECT_ROOT = Path(__file__).parents[2]
EVALDASH = shlex.quote(str(Path(sys.executable).with_name("evaldash")))

_MAXRSS_UNITS_PER_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10
_VERDICT_EXIT_CODES = (0, 1, 3)


class Measurement(NamedTuple):
    """The resources that one process used."""

    cpu_seconds: float  # user and system
    wall_seconds: float
    peak_megabytes: int


def measure_command(command: str, directory: Path) -> Measurement:
    """Run `command` in `directory`. Exit if it crashes or rejects its input; a failing verdict is fine."""
    with tempfile.TemporaryFile() as stderr_file:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            shlex.split(command), cwd=directory, stdout=subprocess.DEVNULL, stderr=stderr_file
        )
        _, wait_status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        stderr_file.seek(0)
        stderr = stderr_file.read().decode()
    if process.returncode not in _VERDICT_EXIT_CODES or "Traceback" in stderr:
        raise SystemExit(f"`{command}` exited with code {process.returncode}:\n{stderr}")
    return Measurement(
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        wall_seconds=wall_seconds,
        peak_megabytes=usage.ru_maxrss // _MAXRSS_UNITS_PER_MEGABYTE,
    )


def summarize_measurements(measurements: Iterable[Measurement]) -> Measurement:
    """Return the median times and the maximum memory of `measurements`."""
    cpu_times, wall_times, peak_sizes = zip(*measurements, strict=True)
    return Measurement(statistics.median(cpu_times), statistics.median(wall_times), max(peak_sizes))


def measure_interleaved(
    commands: Mapping[str, str],
    directory: Path,
    round_count: int,
    setup: Callable[[], object] = lambda: None,
) -> dict[str, Measurement]:
    """Return a summary for each command. They run in rotation, so that background load affects all equally.

    Args:
        commands: Command lines by label.
        directory: The working directory.
        round_count: The number of times that each command runs.
        setup: Called before every process.
    """
    measurements = {label: [] for label in commands}
    for _ in range(round_count):
        for label, command in commands.items():
            setup()
            measurements[label].append(measure_command(command, directory))
    return {label: summarize_measurements(samples) for label, samples in measurements.items()}


def build_python_command(code: str) -> str:
    """Return the command line that runs the Python source `code`."""
    return shlex.join([sys.executable, "-c", code])


def run_benchmark_module(name: str, *arguments: object, **run_options: Any) -> subprocess.CompletedProcess:
    """Run `benchmarks.NAME` in a subprocess.

    This process must stay small, because a child's reported peak memory is at least its parent's.
    """
    command = [sys.executable, "-m", f"benchmarks.{name}", *map(str, arguments)]
    return subprocess.run(command, cwd=PROJECT_ROOT, check=True, **run_options)


def print_table_header(*column_names: str) -> None:
    """Print the header of a Markdown table whose columns are right-aligned, except for the first."""
    print()
    print_table_row(*column_names)
    print("|---|" + "--:|" * (len(column_names) - 1))


def print_table_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
