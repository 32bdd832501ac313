"""The table of commands. A command's module is imported only when that command runs."""

import argparse
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

type AddArguments = Callable[[argparse.ArgumentParser], None]
type RunCommand = Callable[[argparse.Namespace], int]  # returns the exit code


class Command(NamedTuple):
    module: str  # in this package; it defines `add_<command>_arguments` and `run_<command>`
    summary: str


COMMANDS = {
    "demo": Command("serve", "Open the dashboard on a synthetic history"),
    "serve": Command("serve", "Open the dashboard on a store or on results files"),
    "ingest": Command("runs", "Import results files, directories or other stores"),
    "runs": Command("runs", "List the stored runs"),
    "compare": Command("analysis", "Compare a candidate run with a baseline run, item by item"),
    "explain": Command("explain", "Find what the items that regressed between two runs have in common"),
    "items": Command("analysis", "Show each item's state and first failure"),
    "drift": Command("analysis", "Find when, and in which bucket, a score began to drift"),
    "rank": Command("rank", "Rank systems on their shared items, with ties and costs"),
    "grader": Command("grader", "Measure a grader against human labels or another grader"),
    "gate": Command("gate", "Evaluate a run against the policy and the baseline file"),
    "baseline": Command("gate", "Sign off a run as the new baseline"),
    "init": Command("policy", "Write a policy fitted to a suite's scores and noise"),
    "backtest": Command("policy", "Replay the policy over history and over runs with injected faults"),
    "plan": Command("planning", "Show the noise floor and the number of items needed to detect a drop"),
    "sample": Command("planning", "Draw a stratified sample of items, in the order in which to run them"),
    "sprt": Command("planning", "Test whether a partial run can stop early"),
    "remove": Command("runs", "Remove runs (restore undoes it)"),
    "restore": Command("runs", "Restore removed runs"),
    "exclude": Command("runs", "Exclude runs from history, with a reason"),
    "include": Command("runs", "Include excluded runs in history again"),
    "export": Command("store", "Write the results as CSV, Parquet or one DuckDB file"),
    "sql": Command("store", "Run a read-only SQL query over the store"),
    "check": Command("store", "Verify a store and delete its temporary files"),
}

SERVER_COMMANDS = ("demo", "serve")


def load_command(name: str) -> tuple[AddArguments, RunCommand]:
    """Return the function that adds the arguments of the command `name`, and the one that runs it."""
    module = import_module(f"evaldash.cli.{COMMANDS[name].module}")
    if name in SERVER_COMMANDS:  # they share one implementation
        return module.add_arguments, module.run
    return getattr(module, f"add_{name}_arguments"), getattr(module, f"run_{name}")
