"""The synthetic stores and results files that the benchmark runs on. Each is generated once per root."""

import shutil
from pathlib import Path

from benchmarks.speed.timing import run_benchmark_module

STORE_NAME = ".evaldash"
INPUTS_NAME = "inputs"

# The options of benchmarks/stores.py, by shape.
SHAPES = {
    "small": "--items=50 --runs=10 --buckets=4 --repeats=3 --metrics=3 --churn=0.04 --texts=1",
    "long": "--items=10000 --runs=1000",
    "wide": "--items=200000 --runs=20 --repeats=2 --metrics=2 --churn=0.01",
    "mixed": "--items=3000 --runs=300 --buckets=200 --repeats=3 --metrics=3 --churn=0.01 --texts=1",
    "runs-8k": "--items=50 --runs=8000 --buckets=4",
    "runs-20k": "--items=50 --runs=20000 --buckets=4",
    "huge": "--items=100000 --runs=1000",
}

_COMPLETION_MARKER = "complete"


def prepare_directory(root: Path, name: str) -> Path:
    """Return a working directory that holds only the fixture `name`, with no policy and no sign-off.

    Args:
        root: The parent of every working directory.
        name: A key of `SHAPES` for a store in `STORE_NAME`, or of `inputs.WRITERS` for files in
            `INPUTS_NAME`.
    """
    directory = root / name
    if not (directory / _COMPLETION_MARKER).exists():
        delete_path(directory)
        if name in SHAPES:
            run_benchmark_module("stores", directory / STORE_NAME, *SHAPES[name].split())
        else:
            run_benchmark_module("speed.inputs", name, directory / INPUTS_NAME)
        (directory / _COMPLETION_MARKER).touch()
    fixture_name = STORE_NAME if name in SHAPES else INPUTS_NAME
    for path in directory.iterdir():
        if path.name not in (fixture_name, _COMPLETION_MARKER):
            delete_path(path)
    for area in ("signoffs", "baselines", "verdicts"):
        delete_path(directory / STORE_NAME / area)
    return directory


def delete_path(path: Path) -> None:
    """Delete the file or directory `path`, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
