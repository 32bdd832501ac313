"""The `explain` command."""

import argparse

from evaldash.analysis.explanation.search import DEFAULT_ALPHA
from evaldash.api.explain import explain_change
from evaldash.cli import common
from evaldash.cli.read_options import add_read_options, get_read_arguments
from evaldash.reports.explanation import build_explanation_report


def add_explain_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("baseline", metavar="BASELINE", help=common.RUN_HELP)
    add("candidate", metavar="CANDIDATE", help=common.RUN_HELP)
    common.add_scope_arguments(parser)
    common.add_metric(parser)
    add("--bucket", metavar="NAME", help="search only the items of this bucket")
    common.add_cluster(parser)
    add(
        "--alpha",
        type=float,
        default=DEFAULT_ALPHA,
        help="the accepted probability of any finding when nothing changed (default: %(default)s)",
    )
    add("--redact", action="store_true", help="quote no output, error message or grader explanation")
    common.add_store_arguments(parser)
    common.add_format(parser)
    add_read_options(parser)


def run_explain(args: argparse.Namespace) -> int:
    explanation = explain_change(
        common.open_workspace(args),
        args.baseline,
        args.candidate,
        suite=args.suite,
        system=args.system,
        metric=args.metric,
        by=args.by,
        cluster=args.cluster,
        bucket=args.bucket,
        alpha=args.alpha,
        **get_read_arguments(args),
    )
    common.print_result(args, explanation.redact() if args.redact else explanation, build_explanation_report)
    return 0
