"""The `init` and `backtest` commands."""

import argparse
from pathlib import Path

from evaldash.api.workspace import open_store
from evaldash.cli import common
from evaldash.cli.read_options import add_read_options, get_read_arguments
from evaldash.errors import format_name_list
from evaldash.gating.policy_file import DEFAULT_FILE
from evaldash.gating.policy_schema import LANES
from evaldash.reports.blocks import Block, Code, Heading, Paragraph
lazy from evaldash.api.backtest import backtest
lazy from evaldash.api.init import WrittenPolicy, init
lazy from evaldash.gating.backtest import DEFAULT_RUN_COUNT
lazy from evaldash.reports.backtest import DEFAULT_MAX_ROWS, build_backtest_report


def add_init_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", nargs="?", metavar="RUN", help=f"{common.RUN_HELP} (default: each suite in the store)"
    )
    parser.add_argument(
        "--out",
        metavar="FILE",
        help=f"the policy file to write or append to, or - to print (default: the project's {DEFAULT_FILE})",
    )
    common.add_scope_arguments(parser)
    common.add_store_arguments(parser)
    common.add_format(parser)
    add_read_options(parser)


def run_init(args: argparse.Namespace) -> int:
    has_policy_file = args.policy and Path(args.policy).exists()  # `init` may be about to create it
    workspace = open_store(args.store, policy=args.policy if has_policy_file else None)
    out = None if args.out == "-" else Path(args.out or args.policy or workspace.policy_path)
    policy = init(
        workspace, args.source, out=out, suite=args.suite, system=args.system, **get_read_arguments(args)
    )
    if out is None and args.format == "text":
        print(policy.text, end="")
    else:
        common.print_result(args, policy, _build_init_report)
    return 0


def add_backtest_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--last",
        type=int,
        default=DEFAULT_RUN_COUNT,
        metavar="N",
        help="replay N runs (default: %(default)s)",
    )
    add("--lane", choices=LANES, default="pr", help="the lane whose limits apply (default: pr)")
    common.add_scope_arguments(parser)
    common.add_row_limit(parser, DEFAULT_MAX_ROWS)
    common.add_store_arguments(parser)
    common.add_format(parser)


def run_backtest(args: argparse.Namespace) -> int:
    workspace = common.open_workspace(args)
    report = backtest(workspace, suite=args.suite, system=args.system, lane=args.lane, last=args.last)
    common.print_result(args, report, lambda result: build_backtest_report(result, args.rows))
    return 0


def _build_init_report(policy: WrittenPolicy) -> list[Block]:
    if not policy.suites:
        return [
            Paragraph(f"Wrote {policy.path} with the default limits: there are no runs to fit them to yet.")
        ]
    return [
        Heading(f"Wrote limits for {format_name_list(policy.suites)} to {policy.path}.", 1),
        Code(policy.text),
        Paragraph(
            "Try them with `evaldash backtest`, then sign off a first baseline with `evaldash baseline`."
        ),
    ]
