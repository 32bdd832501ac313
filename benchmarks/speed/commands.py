"""Every command on a store, measured as a process, and as an API call after its modules are imported."""

import contextlib
import importlib
import json
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import evaldash
from benchmarks.speed.fixtures import prepare_directory
from benchmarks.speed.timing import (
    EVALDASH,
    measure_command,
    print_table_header,
    print_table_row,
    run_benchmark_module,
    summarize_measurements,
)

MIN_TOTAL_CPU_SECONDS = 1.0  # a read-only command is repeated until it has used this much
QUERY = "SELECT bucket, avg(score) FROM results GROUP BY bucket"
RUN_PAIR = {"baseline": "previous", "candidate": "latest"}

# The keyword arguments of each command line's API function. Later commands depend on earlier ones.
MUTATING_COMMANDS = {
    "init": {},
    "baseline previous --by benchmark --reason Initial": {
        "candidate": "previous",
        "by": "benchmark",
        "reason": "Initial",
    },
    "remove run-1": {"runs": "run-1"},
    "restore run-1": {"runs": "run-1"},
    "exclude run-1 --reason Outage": {"runs": "run-1", "reason": "Outage"},
    "include run-1": {"runs": "run-1"},
}
READ_ONLY_COMMANDS = {
    "runs": {},
    "compare previous latest": RUN_PAIR,
    "explain previous latest": RUN_PAIR,
    "gate latest": {"candidate": "latest"},
    "items": {},
    "drift": {},
    "plan": {},
    "sample --fraction 0.2": {"fraction": 0.2},
    "sprt previous latest --delta 0.03": RUN_PAIR | {"delta": 0.03},
    "backtest --last 10": {"last": 10},
    f"sql '{QUERY}'": {"query": QUERY},
}
FULL_SCAN_COMMANDS = {
    "export all.parquet": {"path": "all.parquet"},
    "ingest all.parquet --store copy": {"sources": "all.parquet"},
    "check": {},  # last, because it clears the cache
}
COMMANDS = MUTATING_COMMANDS | READ_ONLY_COMMANDS | FULL_SCAN_COMMANDS
FUNCTION_NAMES = {"explain": "explain_change"}  # where the API function is not named after the command


def measure_commands(root: Path, shapes: Sequence[str]) -> None:
    """Print a table with a row per command and a column for each of `shapes`."""
    columns = []
    for shape in shapes:
        directory = prepare_directory(root, shape)
        measure_command(f"{EVALDASH} items", directory)  # fills the cache
        process_cells = [_measure_process(command, directory) for command in COMMANDS]
        api_process = run_benchmark_module(
            "speed.commands", prepare_directory(root, shape), stdout=subprocess.PIPE
        )
        api_times = json.loads(api_process.stdout)
        columns.append(
            [f"{cell} / {seconds:.2f}" for cell, seconds in zip(process_cells, api_times, strict=True)]
        )
    print_table_header("CPU s (peak MB) / CPU s of the API call", *shapes)
    for command, *cells in zip(COMMANDS, *columns, strict=True):
        print_table_row(f"`{command.split()[0]}`", *cells)


def _measure_process(command: str, directory: Path) -> str:
    """Return the table cell with the CPU time and the peak memory of `command`."""
    samples = []
    while True:
        samples.append(measure_command(f"{EVALDASH} {command}", directory))
        total_cpu_seconds = sum(sample.cpu_seconds for sample in samples)
        if command not in READ_ONLY_COMMANDS or total_cpu_seconds >= MIN_TOTAL_CPU_SECONDS:
            summary = summarize_measurements(samples)
            return f"{summary.cpu_seconds:.2f} ({summary.peak_megabytes:,})"


def _measure_api_call(command: str) -> float:
    """Return the CPU seconds to open the store, call the function of `command` and serialize its result."""
    name = command.split()[0]
    function = getattr(evaldash, FUNCTION_NAMES.get(name, name))
    start_time = time.process_time()
    store = evaldash.open_store("copy" if name == "ingest" else None)
    function(store, **COMMANDS[command]).to_dict()
    return time.process_time() - start_time


def main() -> None:
    """Print as JSON the CPU seconds of each API call, on the store in the directory `sys.argv[1]`."""
    for module_name in ("duckdb", "pandas", "pyarrow.parquet"):
        importlib.import_module(module_name)
    with contextlib.chdir(sys.argv[1]):
        evaldash.items(evaldash.open_store())
        print(json.dumps([_measure_api_call(command) for command in COMMANDS]))


if __name__ == "__main__":
    main()
