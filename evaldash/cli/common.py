"""The arguments and the output formats that commands share."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from evaldash.api.workspace import Workspace, open_store
from evaldash.reports.blocks import Block
from evaldash.reports.text import render_text
lazy from evaldash.reports.markdown import render_markdown

FORMATS = ("text", "json", "markdown")
RUN_HELP = "a run id, latest, previous, or a results file"

# JSON with a longer list is not indented, because only compact output uses the C encoder.
MAX_INDENTED_LIST_LENGTH = 300


class Result(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


def add_store_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--store",
        metavar="LOCATION",
        help="the store: a directory, or an s3://, gs:// or az:// URL "
        "(default: $EVALDASH_STORE, or .evaldash here or in a parent directory)",
    )
    parser.add_argument(
        "--policy", metavar="FILE", help="the policy (default: evaldash.toml here or in a parent directory)"
    )


def add_scope_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--suite", help="the suite, if there are several")
    parser.add_argument("--system", help="the system, if the suite has several")


def add_scope_filter(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--suite", help="only this suite (default: all)")
    parser.add_argument("--system", help="only this system (default: all)")


def add_cluster(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cluster", metavar="COLUMN", help="treat items that share a value of this column as correlated"
    )


def add_metric(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metric", help="the metric (default: the suite's primary metric)")
    parser.add_argument("--by", metavar="COLUMN", help="the item column that defines the buckets")


def add_row_limit(parser: argparse.ArgumentParser, default: int) -> None:
    parser.add_argument(
        "--rows",
        type=_parse_row_limit,
        default=default,
        help="the maximum number of rows in each table, or all (default: %(default)s)",
    )


def add_format(parser: argparse.ArgumentParser, formats: Sequence[str] = FORMATS) -> None:
    parser.add_argument("--format", choices=formats, default="text", help="the output format (default: text)")


def open_workspace(args: argparse.Namespace) -> Workspace:
    """Return the workspace that `--store` and `--policy` select."""
    return open_store(args.store, policy=args.policy)


def format_json(result: Result) -> str:
    """Return `result.to_dict()` as JSON. `##` is escaped, because CI runners read it as a log command."""
    data = result.to_dict()
    is_large = any(
        isinstance(value, list) and len(value) > MAX_INDENTED_LIST_LENGTH for value in data.values()
    )
    text = json.dumps(data, indent=None if is_large else 2, allow_nan=False)
    return text.replace("##", "#\\u0023")


def print_result[R: Result](
    args: argparse.Namespace, result: R, build_report: Callable[[R], Sequence[Block]]
) -> None:
    """Print `result` in the format `args.format`. `build_report` gives its text and Markdown form."""
    if args.format == "json":
        print(format_json(result))
    elif args.format == "markdown":
        print(render_markdown(build_report(result)))
    else:
        print(render_text(build_report(result)))


def _parse_row_limit(text: str) -> int:
    if text == "all":
        return sys.maxsize
    try:
        return abs(int(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number or all, got {text!r}") from None
