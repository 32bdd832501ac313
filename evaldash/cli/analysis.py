"""The `compare`, `items` and `drift` commands."""

import argparse

from evaldash.cli import common
from evaldash.cli.label_options import add_labels_argument, get_label_arguments
from evaldash.cli.read_options import add_read_options
from evaldash.model.settings import ERROR_MODES
lazy from evaldash.analysis.drift import DEFAULT_ARL
lazy from evaldash.analysis.item_states import STATES
lazy from evaldash.api.compare import compare
lazy from evaldash.api.drift import drift
lazy from evaldash.api.items import items
lazy from evaldash.reports.comparison import DEFAULT_MAX_ROWS as COMPARISON_ROWS
lazy from evaldash.reports.comparison import build_comparison_report
lazy from evaldash.reports.drift import build_drift_report
lazy from evaldash.reports.items import DEFAULT_MAX_ROWS as ITEM_ROWS
lazy from evaldash.reports.items import build_items_report
lazy from evaldash.stats.multiple_testing import CORRECTIONS
lazy from evaldash.stats.paired import METHODS


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("baseline", metavar="BASELINE", help=common.RUN_HELP)
    add("candidate", metavar="CANDIDATE", help=common.RUN_HELP)
    common.add_scope_arguments(parser)
    common.add_metric(parser)
    common.add_cluster(parser)
    add("--alpha", type=float, default=0.05, help="the significance level (default: %(default)s)")
    add(
        "--correction",
        choices=CORRECTIONS,
        default="holm",
        help="the multiple-testing correction across buckets (default: %(default)s)",
    )
    add("--method", choices=METHODS, default="mid-p", help="the variant of McNemar's test (default: mid-p)")
    add("--unpaired", action="store_true", help="compare the means, because the runs drew different items")
    add(
        "--errors",
        choices=ERROR_MODES,
        help="fail counts errors as failures (default: the policy's, or exclude)",
    )
    add_labels_argument(parser)
    common.add_row_limit(parser, COMPARISON_ROWS)
    common.add_store_arguments(parser)
    common.add_format(parser)
    add_read_options(parser)


def run_compare(args: argparse.Namespace) -> int:
    comparison = compare(
        common.open_workspace(args),
        args.baseline,
        args.candidate,
        suite=args.suite,
        system=args.system,
        metric=args.metric,
        by=args.by,
        cluster=args.cluster,
        alpha=args.alpha,
        correction=args.correction,
        method=args.method,
        unpaired=args.unpaired,
        errors=args.errors,
        **get_label_arguments(args),
    )
    common.print_result(args, comparison, lambda result: build_comparison_report(result, args.rows))
    return 0


def add_items_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("item", nargs="?", metavar="ITEM", help="an item id, to show that item's timeline")
    parser.add_argument(
        "--state", action="append", choices=STATES, help="only items in this state (repeatable)"
    )
    common.add_scope_arguments(parser)
    common.add_metric(parser)
    common.add_row_limit(parser, ITEM_ROWS)
    common.add_store_arguments(parser)
    common.add_format(parser)


def run_items(args: argparse.Namespace) -> int:
    report = items(
        common.open_workspace(args),
        args.item,
        suite=args.suite,
        system=args.system,
        metric=args.metric,
        by=args.by,
        states=args.state or (),
    )
    common.print_result(args, report, lambda result: build_items_report(result, args.rows))
    return 0


def add_drift_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_scope_arguments(parser)
    common.add_metric(parser)
    parser.add_argument(
        "--shift",
        type=float,
        metavar="SIZE",
        help="the drop to detect, in the metric's units: 0.02 is 2 points (default: fitted to the noise)",
    )
    parser.add_argument(
        "--arl",
        type=float,
        default=DEFAULT_ARL,
        metavar="RUNS",
        help="the mean number of runs between false alarms, over all buckets (default: %(default)s)",
    )
    parser.add_argument("--detrend", action="store_true", help="detect only steps on top of a linear trend")
    common.add_store_arguments(parser)
    common.add_format(parser)


def run_drift(args: argparse.Namespace) -> int:
    report = drift(
        common.open_workspace(args),
        suite=args.suite,
        system=args.system,
        metric=args.metric,
        by=args.by,
        shift=args.shift,
        arl=args.arl,
        detrend=args.detrend,
    )
    common.print_result(args, report, build_drift_report)
    return 0
