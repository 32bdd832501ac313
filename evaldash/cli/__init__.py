"""The `evaldash` command: parse the arguments, call the API, print the result and choose the exit code."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
lazy import traceback

from evaldash import __version__
from evaldash.cli.commands import COMMANDS, SERVER_COMMANDS, load_command
from evaldash.errors import EvaldashError
from evaldash.reports.escaping import escape_for_terminal, escape_line_commands
lazy from evaldash.model.redaction import redact_text
lazy from evaldash.questions import AmbiguousInputError

EXIT_ERROR = 2  # never 1, which means that the gate failed
EXIT_INTERRUPTED = 130  # 128 + SIGINT
EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE

GC_THRESHOLD = 200_000  # allocations between collections; imports create many objects and no garbage
MALLOC_WARMUP_BYTES = 30_000_000  # just below glibc's 32 MiB limit on its dynamic mmap threshold


def main(argv: Sequence[str]) -> int:
    """Run the command in `argv` and return its exit code."""
    args = build_parser(argv[0] if argv else None).parse_args(argv)
    try:
        return int(args.run(args))
    except BrokenPipeError:
        raise
    except (EvaldashError, OSError) as error:
        if isinstance(error, AmbiguousInputError):
            print_question(error, argv)
            return EXIT_ERROR
        for line in str(error).split("\n"):
            print_warning(line)
        return EXIT_ERROR


def build_parser(command_name: str | None) -> argparse.ArgumentParser:
    """Return a parser for the command `command_name`, or if that is unknown, one that lists every command."""
    parser = argparse.ArgumentParser(prog="evaldash", description="Tell eval regressions from noise.")
    parser.add_argument("--version", action="version", version=f"evaldash {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in [command_name] if command_name in COMMANDS else COMMANDS:
        summary = COMMANDS[name].summary
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == command_name:
            add_arguments, run_command = load_command(name)
            subparser.set_defaults(command=name, run=run_command)
            add_arguments(subparser)
    return parser


def print_warning(message: str) -> None:
    """Print one line to standard error, with control characters escaped."""
    print(f"evaldash: {escape_for_terminal(message)}", file=sys.stderr)


def print_question(error: AmbiguousInputError, argv: Sequence[str]) -> None:
    """Print the question of `error` to standard error, with `argv` completed for each of its choices."""
    question, *choice_lines = error.format_lines(["evaldash", *map(redact_text, argv)])
    print_warning(question)
    for line in choice_lines:
        print(escape_line_commands(escape_for_terminal(line)), file=sys.stderr)
    if argv[0] != "init":
        print_warning("To answer once for the suite, pass the file and the same options to `evaldash init`.")


def run() -> None:
    """Run the command in `sys.argv` and exit the process. This is the console script's entry point."""
    argv = sys.argv[1:]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    is_server = bool(argv) and argv[0] in SERVER_COMMANDS
    if not is_server:
        _optimize_for_short_process()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        exit_code = main(argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        exit_code = EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        exit_code = EXIT_BROKEN_PIPE
    except Exception:
        traceback.print_exc()
        exit_code = EXIT_ERROR
    if is_server:
        gc.freeze()
        sys.exit(exit_code)
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(exit_code)  # every file is closed, and finalizing NumPy and Arrow would only take time


def _optimize_for_short_process() -> None:
    """Reduce the import and allocation overhead, which is most of a short command's run time."""
    sys.meta_path.insert(0, _PandasImportBlocker)
    gc.set_threshold(GC_THRESHOLD)
    # Freeing a large block raises glibc's mmap threshold, so that smaller arrays reuse heap memory.
    bytes(MALLOC_WARMUP_BYTES)


class _PandasImportBlocker:
    """Stops pyarrow from importing pandas (0.3 s), which it does only to test for a Series."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This command does not use pandas.", name=name)
