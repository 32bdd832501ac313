"""The `export`, `sql` and `check` commands."""

import argparse
import sys
from typing import get_args

from evaldash.api.export import HoldoutOption, check, export, sql
from evaldash.cli import EXIT_ERROR, common, print_warning
from evaldash.errors import StoreError
from evaldash.model.spreadsheet import encode_csv
from evaldash.reports.export import (
    build_check_report,
    build_export_report,
    build_query_report,
    describe_omitted_holdout,
)


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path",
        metavar="PATH",
        help="a .csv, .csv.gz, .parquet or .duckdb file; DIRECTORY/ for a partitioned Parquet dataset; "
        "either as an s3://, gs:// or az:// URL; or - to print CSV",
    )
    common.add_scope_filter(parser)
    add("--run", action="append", dest="runs", metavar="RUN", help="only this run (repeatable)")
    add(
        "--holdout",
        choices=get_args(HoldoutOption),
        help="whether to export holdout items (required if any exist)",
    )
    add("--replace", action="store_true", help="overwrite PATH if it exists")
    common.add_store_arguments(parser)
    common.add_format(parser)


def run_export(args: argparse.Namespace) -> int:
    report = export(
        common.open_workspace(args),
        args.path,
        suite=args.suite,
        system=args.system,
        runs=args.runs or (),
        holdout=args.holdout,
        replace=args.replace,
    )
    if args.path != "-":
        common.print_result(args, report, build_export_report)
    if report.damaged:
        raise StoreError("\n".join(f"Left out: {corrupt_run}" for corrupt_run in report.damaged))
    return 0


def add_sql_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "query",
        help="one SELECT over runs, metrics, results, item_scores and details, or - for standard input",
    )
    parser.add_argument(
        "--holdout",
        choices=get_args(HoldoutOption),
        default="omit",
        help="whether the query sees holdout items (default: omit)",
    )
    common.add_store_arguments(parser)
    common.add_format(parser, (*common.FORMATS, "csv"))


def run_sql(args: argparse.Namespace) -> int:
    query = sys.stdin.read() if args.query == "-" else args.query
    result = sql(common.open_workspace(args), query, holdout=args.holdout)
    if args.format == "csv":
        sys.stdout.buffer.write(encode_csv(result.arrow))
    else:
        common.print_result(args, result, build_query_report)
    for message in result.damaged:
        print_warning(f"Left out: {message}")
    if result.n_locked:
        print_warning(describe_omitted_holdout(result.n_locked))
    return 0


def add_check_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repair", action="store_true", help="quarantine corrupt runs")
    parser.add_argument("--purge", action="store_true", help="permanently delete removed and replaced runs")
    common.add_store_arguments(parser)
    common.add_format(parser)


def run_check(args: argparse.Namespace) -> int:
    report = check(common.open_workspace(args), repair=args.repair, purge=args.purge)
    common.print_result(args, report, build_check_report)
    return 0 if report.ok else EXIT_ERROR
