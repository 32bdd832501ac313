"""The `ingest`, `runs`, `remove`, `restore`, `exclude` and `include` commands."""

import argparse
from collections.abc import Sequence

from evaldash.api.runs import exclude, include, remove, restore, runs
from evaldash.cli import EXIT_ERROR, common, print_question
from evaldash.cli.read_options import add_read_options, get_read_arguments
from evaldash.errors import InputError
from evaldash.questions import AmbiguousInputError, format_flags
lazy from evaldash.api.ingest import import_sources
lazy from evaldash.cli.progress import show_progress_bar
lazy from evaldash.reports.ingest import build_ingest_report
lazy from evaldash.reports.runs import build_amendment_report, build_runs_report


def add_ingest_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a results file, a directory, a store, or - for standard input",
    )
    add("--suite", help="the suite of the runs; for a store, the only suite to copy")
    add("--system", help="the system that the runs belong to")
    add("--shard", metavar="NUMBER/TOTAL", help="import one shard of the run that --run-id names, as in 2/4")
    add("--replace", action="store_true", help="replace a stored run that has the same id")
    add("--dry-run", action="store_true", help="read and validate the inputs, but store nothing")
    common.add_store_arguments(parser)
    common.add_format(parser)
    add_read_options(parser)


def run_ingest(args: argparse.Namespace) -> int:
    with show_progress_bar() as progress:
        report = import_sources(
            common.open_workspace(args),
            args.paths,
            suite=args.suite,
            system=args.system,
            shard=args.shard,
            replace=args.replace,
            dry_run=args.dry_run,
            progress=progress,
            **get_read_arguments(args),
        )
    if report.files or report.passed_over or args.format == "json":
        common.print_result(args, report, build_ingest_report)
    is_one_question = len(report.questions) == 1 and len(report.questions[0].sources) >= len(report.failures)
    if is_one_question and (args.run_id or not (report.files or report.passed_over)):
        raise report.questions[0].error
    for question in report.questions:
        print_question(question.error, _build_ingest_command(args, question.sources))
    other_failures = [error for error in report.failures if not isinstance(error, AmbiguousInputError)]
    if other_failures:
        raise InputError("\n".join(map(str, other_failures)))
    return EXIT_ERROR if report.failures else 0


def _build_ingest_command(args: argparse.Namespace, paths: Sequence[str]) -> list[str]:
    """Return the arguments that import only `paths`, with the options in `args`."""
    names = ("suite", "system", "shard", "replace", "dry_run", "store", "policy")
    flags = format_flags({**{name: getattr(args, name) for name in names}, **get_read_arguments(args)})
    return [
        "ingest",
        *(f"./{path}" if path.startswith("-") and path != "-" else path for path in paths),
        *flags,
    ]


def add_runs_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_scope_filter(parser)
    parser.add_argument("--removed", action="store_true", help="list the removed runs instead")
    common.add_store_arguments(parser)
    common.add_format(parser)


def run_runs(args: argparse.Namespace) -> int:
    run_list = runs(common.open_workspace(args), suite=args.suite, system=args.system, removed=args.removed)
    common.print_result(args, run_list, build_runs_report)
    return 0


def add_remove_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_scope_arguments(parser)
    _add_amendment_arguments(parser)


def run_remove(args: argparse.Namespace) -> int:
    amendment = remove(common.open_workspace(args), args.runs, suite=args.suite, system=args.system)
    common.print_result(args, amendment, build_amendment_report)
    return 0


def add_restore_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--suite", help="the suite, if several have a removed run with this id")
    _add_amendment_arguments(parser)


def run_restore(args: argparse.Namespace) -> int:
    amendment = restore(common.open_workspace(args), args.runs, suite=args.suite)
    common.print_result(args, amendment, build_amendment_report)
    return 0


def add_exclude_arguments(parser: argparse.ArgumentParser) -> None:
    _add_decision_arguments(parser, requires_reason=True)


def run_exclude(args: argparse.Namespace) -> int:
    workspace = common.open_workspace(args)
    amendment = exclude(
        workspace, args.runs, reason=args.reason, by=args.by, suite=args.suite, system=args.system
    )
    common.print_result(args, amendment, build_amendment_report)
    return 0


def add_include_arguments(parser: argparse.ArgumentParser) -> None:
    _add_decision_arguments(parser, requires_reason=False)


def run_include(args: argparse.Namespace) -> int:
    workspace = common.open_workspace(args)
    amendment = include(
        workspace, args.runs, reason=args.reason, by=args.by, suite=args.suite, system=args.system
    )
    common.print_result(args, amendment, build_amendment_report)
    return 0


def _add_decision_arguments(parser: argparse.ArgumentParser, *, requires_reason: bool) -> None:
    parser.add_argument("--reason", required=requires_reason, default="", help="the reason, for the record")
    parser.add_argument("--by", metavar="NAME", help="who decided (default: your login name)")
    common.add_scope_arguments(parser)
    _add_amendment_arguments(parser)


def _add_amendment_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run id")
    common.add_store_arguments(parser)
    common.add_format(parser)
