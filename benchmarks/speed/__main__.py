"""Measure evaldash's time and memory. docs/methods/performance.md describes the groups and the shapes."""

import argparse
import compileall
import os
import platform
import shutil
import tempfile
from pathlib import Path

import evaldash
from benchmarks.speed import targets
from benchmarks.speed.commands import measure_commands
from benchmarks.speed.fixtures import SHAPES, prepare_directory
from benchmarks.speed.timing import run_benchmark_module

GROUP_NAMES = (*targets.GROUPS, "commands", "pages", "server-memory")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument(
        "groups",
        nargs="*",
        choices=GROUP_NAMES,
        metavar="GROUP",
        help=f"any of {', '.join(GROUP_NAMES)} (default: all)",
    )
    parser.add_argument(
        "--shapes",
        nargs="+",
        choices=SHAPES,
        default=["small", "long", "wide", "mixed"],
        help="the stores for the groups commands and pages",
    )
    parser.add_argument("--evalsig", type=Path, default=shutil.which("evalsig"), help="the peer's executable")
    parser.add_argument("--directory", type=Path, help="keep the generated inputs here, for the next run")
    parser.add_argument("--rounds", type=int, default=3, help="the minimum sample size (default: 3)")
    return parser.parse_args()


def run_groups(args: argparse.Namespace, root: Path) -> None:
    """Print the results of the groups in `args`, generating their inputs under `root`."""
    group_names = args.groups or GROUP_NAMES
    settings = targets.Settings(
        root=root, round_count=args.rounds, evalsig=args.evalsig and args.evalsig.absolute()
    )
    target_group_names = [name for name in group_names if name in targets.GROUPS]
    if target_group_names:
        targets.print_header()
    for name in target_group_names:
        targets.GROUPS[name](settings)
    if "commands" in group_names:
        measure_commands(root, args.shapes)
    if "pages" in group_names:
        for shape in args.shapes:
            print(f"\nPages on the shape {shape}:", flush=True)
            run_benchmark_module("dashboard", prepare_directory(root, shape), "--rounds", args.rounds)
    if "server-memory" in group_names:
        run_benchmark_module("dashboard_memory", prepare_directory(root, "long"))


def main() -> None:
    args = parse_arguments()
    compileall.compile_dir(Path(evaldash.__file__).parent, quiet=1)  # as pip does on installation
    os.environ.pop("EVALDASH_STORE", None)
    print(
        f"Python {platform.python_version()}, {platform.platform()}, {os.cpu_count()} cores, "
        f"load average {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_groups(args, (args.directory or Path(temporary_directory)).absolute())


main()
