"""The `rank` command."""

import argparse

from evaldash.api.rank import rank_systems
from evaldash.cli import common
from evaldash.cli.read_options import add_read_options, get_read_arguments
from evaldash.model.settings import ERROR_MODES
from evaldash.reports.ranking import DEFAULT_MAX_ROWS, build_ranking_report


def add_rank_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs",
        nargs="*",
        metavar="RUN",
        help="a run id, a system or a results file (default: the latest run of every system)",
    )
    add("--suite", help="the suite, if there are several")
    common.add_metric(parser)
    common.add_cluster(parser)
    add("--alpha", type=float, default=0.05, help="the family-wise error rate (default: %(default)s)")
    add(
        "--errors",
        choices=ERROR_MODES,
        help="fail counts errors as failures (default: the policy's, or exclude)",
    )
    common.add_row_limit(parser, DEFAULT_MAX_ROWS)
    common.add_store_arguments(parser)
    common.add_format(parser)
    add_read_options(parser)


def run_rank(args: argparse.Namespace) -> int:
    ranking = rank_systems(
        common.open_workspace(args),
        args.runs,
        suite=args.suite,
        metric=args.metric,
        by=args.by,
        cluster=args.cluster,
        alpha=args.alpha,
        errors=args.errors,
        **get_read_arguments(args),
    )
    common.print_result(args, ranking, lambda result: build_ranking_report(result, args.rows))
    return 0
