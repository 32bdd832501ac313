"""The `plan`, `sample` and `sprt` commands."""

import argparse
import sys

from evaldash.api.plan import plan, sample, sprt
from evaldash.cli import common
from evaldash.cli.read_options import add_read_options, get_read_arguments
lazy from evaldash.reports.planning import build_plan_report
lazy from evaldash.reports.sampling import build_sample_report, encode_sample_csv
lazy from evaldash.reports.sequential import build_sprt_report


def add_plan_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs",
        nargs="*",
        metavar="RUN",
        help="a run, or several of one unchanged system (default: the latest)",
    )
    add("--drop", "--delta", type=float, help="the drop to detect (default: 0.03, or 3%% of the score)")
    add("--alpha", type=float, help="the significance level (default: the policy's level)")
    add(
        "--power",
        type=float,
        default=0.8,
        help="the probability of detecting the drop (default: %(default)s)",
    )
    common.add_metric(parser)
    _add_shared_arguments(parser, common.FORMATS)


def run_plan(args: argparse.Namespace) -> int:
    result = plan(
        common.open_workspace(args),
        *args.runs,
        drop=args.drop,
        alpha=args.alpha,
        power=args.power,
        suite=args.suite,
        system=args.system,
        metric=args.metric,
        by=args.by,
        **get_read_arguments(args),
    )
    common.print_result(args, result, build_plan_report)
    return 0


def add_sample_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="?", metavar="RUN", help="the run to sample from (default: the latest complete run)")
    add("--size", "-n", type=int, help="the number of items (default: all, in the order that sprt uses)")
    add("--fraction", type=float, help="the fraction of the items, in place of --size")
    add("--seed", type=int, default=0, help="the random seed (default: %(default)s)")
    add("--by", metavar="COLUMN", help="the item column that defines the strata")
    _add_shared_arguments(parser, (*common.FORMATS, "csv"))


def run_sample(args: argparse.Namespace) -> int:
    result = sample(
        common.open_workspace(args),
        args.source,
        size=args.size,
        fraction=args.fraction,
        seed=args.seed,
        suite=args.suite,
        system=args.system,
        by=args.by,
        **get_read_arguments(args),
    )
    if args.format == "csv":
        sys.stdout.buffer.write(encode_sample_csv(result))
    else:
        common.print_result(args, result, build_sample_report)
    return 0


def add_sprt_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("baseline", metavar="BASELINE", help=common.RUN_HELP)
    add("candidate", nargs="?", metavar="CANDIDATE", help="the results so far (optional with --rate)")
    add("--delta", type=float, required=True, help="the drop to detect: 0.03 is 3 points")
    add("--rate", type=float, help="test against this pass rate instead of the baseline's scores")
    add("--alpha", type=float, default=0.05, help="the false-positive rate (default: %(default)s)")
    add("--beta", type=float, default=0.2, help="the false-negative rate (default: %(default)s)")
    add("--seed", type=int, default=0, help="the seed that was passed to sample (default: %(default)s)")
    common.add_metric(parser)
    _add_shared_arguments(parser, common.FORMATS)


def run_sprt(args: argparse.Namespace) -> int:
    result = sprt(
        common.open_workspace(args),
        args.baseline,
        args.candidate,
        delta=args.delta,
        alpha=args.alpha,
        beta=args.beta,
        rate=args.rate,
        seed=args.seed,
        suite=args.suite,
        system=args.system,
        metric=args.metric,
        by=args.by,
        **get_read_arguments(args),
    )
    common.print_result(args, result, build_sprt_report)
    return 0


def _add_shared_arguments(parser: argparse.ArgumentParser, formats: tuple[str, ...]) -> None:
    common.add_scope_arguments(parser)
    common.add_store_arguments(parser)
    common.add_format(parser, formats)
    add_read_options(parser)
