"""The `--labels` option of the commands that read human labels."""

import argparse
from typing import Any

from evaldash.cli.read_options import get_read_arguments


def add_labels_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--labels FILE`."""
    parser.add_argument(
        "--labels",
        dest="labels_file",
        metavar="FILE",
        help="a random sample of human labels, with run_id, item_id and score (default: the stored labels)",
    )


def get_label_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Return the read arguments, with `--labels` as `labels` and `--label` as `run_labels`."""
    arguments = get_read_arguments(args)
    return {**arguments, "labels": args.labels_file, "run_labels": arguments.get("labels")}
