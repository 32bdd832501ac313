"""The options of every command that reads a results file."""

import argparse
from typing import Any, cast, get_args

from evaldash.api.inputs import ReadArguments
from evaldash.model.read_options import (
    DateOrder,
    DecimalMark,
    DuplicateMode,
    JsonKeyKind,
    LatencyUnit,
    Layout,
)


def add_read_options(parser: argparse.ArgumentParser) -> None:
    """Add an option for each key of `ReadArguments`."""
    add = parser.add_argument_group("run metadata, for a results file that lacks it").add_argument
    add("--run-id", metavar="ID", help="the run's id (default: the file's name)")
    add("--timestamp", metavar="TIME", help="when the run started (default: now)")
    add("--model", help="the model that was evaluated")
    add("--commit", help="the commit that was evaluated")
    add("--branch", help="the branch that was evaluated")
    add(
        "--label",
        action="append",
        type=_parse_assignment,
        metavar="NAME=VALUE",
        help="a label, or a provenance field such as grader or corpus_hash (repeatable)",
    )
    add("--primary", metavar="METRIC", help="the primary metric")
    add("--lower-is-better", action="append", metavar="METRIC", help="a metric to minimize (repeatable)")
    add("--higher-is-better", action="append", metavar="METRIC", help="a metric to maximize (repeatable)")
    add("--sample", action="store_true", help="the run intentionally covers only part of the suite")

    add = parser.add_argument_group("table format").add_argument
    add(
        "--map",
        action="append",
        type=_parse_assignment,
        metavar="FIELD=COLUMN",
        help="the column that holds a field, as in item_id=id or score=expected==predicted (repeatable)",
    )
    add("--scores", action="append", metavar="COLUMN", help="read scores only from this column (repeatable)")
    add("--layout", choices=get_args(Layout), help="whether several score columns are metrics or runs")
    add("--keys", choices=get_args(JsonKeyKind), help="what the outer keys of a JSON object identify")
    add("--duplicates", choices=get_args(DuplicateMode), help="what several rows for one item are")
    add(
        "--error-values",
        action="append",
        metavar="[COLUMN=]VALUE",
        help="a score, or a value of COLUMN, that marks an error (repeatable)",
    )
    add(
        "--valid-values",
        action="append",
        metavar="[COLUMN=]VALUE",
        help="a value that looks like an error or a total, but is neither (repeatable)",
    )
    add("--total-rows", action="append", metavar="ID", help="the id of a row that is a total (repeatable)")
    add("--latency-unit", choices=get_args(LatencyUnit), help="the unit of latencies that name none")
    add("--date-order", choices=get_args(DateOrder), help="the field order of dates such as 03/04/2026")
    add("--decimal", choices=get_args(DecimalMark), metavar="MARK", help="the decimal mark: . or ,")
    add("--separator", metavar="CHAR", help="the cell separator, or tab")
    add("--encoding", metavar="NAME", help="the text encoding, such as cp1252")
    add("--sheet", metavar="NAME", help="the worksheet of a workbook")


def get_read_arguments(args: argparse.Namespace) -> ReadArguments:
    """Return the read options that were given on the command line, as the API's keyword arguments."""
    values = vars(args) | {"labels": args.label}
    arguments: dict[str, Any] = {}
    for name, value in values.items():
        if name not in ReadArguments.__optional_keys__ or not value:
            continue
        if name in ("map", "labels"):
            arguments[name] = dict(value)
        else:
            arguments[name] = tuple(value) if isinstance(value, list) else value
    return cast(ReadArguments, arguments)


def _parse_assignment(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not (separator and name.strip()):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    return name.strip(), value
