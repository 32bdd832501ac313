"""The `grader` command."""

import argparse

from evaldash.api.grader import audit_grader
from evaldash.cli import common
from evaldash.cli.label_options import add_labels_argument, get_label_arguments
from evaldash.cli.read_options import add_read_options
from evaldash.reports.grader import DEFAULT_MAX_ROWS, build_grader_report


def add_grader_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run_name", metavar="RUN", help=common.RUN_HELP)
    add("other_run", nargs="?", metavar="OTHER_RUN", help="the same outputs, scored by another grader")
    add_labels_argument(parser)
    add("--no-save", action="store_true", help="do not keep the file's labels in the store")
    common.add_scope_arguments(parser)
    common.add_metric(parser)
    common.add_cluster(parser)
    common.add_row_limit(parser, DEFAULT_MAX_ROWS)
    common.add_store_arguments(parser)
    common.add_format(parser)
    add_read_options(parser)


def run_grader(args: argparse.Namespace) -> int:
    audit = audit_grader(
        common.open_workspace(args),
        args.run_name,
        args.other_run,
        save_labels=not args.no_save,
        suite=args.suite,
        system=args.system,
        metric=args.metric,
        by=args.by,
        cluster=args.cluster,
        **get_label_arguments(args),
    )
    common.print_result(args, audit, lambda result: build_grader_report(result, args.rows))
    return 0
