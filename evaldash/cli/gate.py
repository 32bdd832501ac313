"""The `gate` and `baseline` commands."""

import argparse
import shlex
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
lazy from tempfile import TemporaryDirectory

from evaldash.api.gate import gate
from evaldash.cli import common
from evaldash.cli.read_options import add_read_options, get_read_arguments
from evaldash.errors import InputError
from evaldash.gating.job_verdict import JobVerdict
from evaldash.gating.policy_schema import LANES
from evaldash.gating.signoff import RefusedError
from evaldash.gating.verdict import Verdict
from evaldash.model.settings import ERROR_MODES
from evaldash.reports.blocks import Bullets, Heading
from evaldash.reports.job import build_gate_report, render_gate_comment, update_issue_body
from evaldash.reports.text import render_text
lazy from evaldash.api.baseline import approve_proposal, propose_baseline
lazy from evaldash.api.pull import pull_baseline
lazy from evaldash.cli.rerun_command import RerunCommand
lazy from evaldash.reports.junit import render_junit
lazy from evaldash.reports.signoff import build_approval_report, build_proposal_report, build_pull_report
lazy from evaldash.reports.verdict_page import render_verdict_page

REPORT_FORMATS = ("json", "markdown", "junit", "html")
EXIT_REFUSED = 1
DEFAULT_RERUN_TIMEOUT_SECONDS = 1800
CANDIDATE_HELP = "a run id, latest, previous, or the files and directories that hold a job's results"


def add_gate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit codes: 0 pass, or no baseline yet; 1 fail, or not comparable; 2 could not run; 3 incomplete."
    )
    parser.add_argument("candidate", nargs="+", metavar="CANDIDATE", help=CANDIDATE_HELP)
    parser.add_argument(
        "--all-suites", action="store_true", help="require results for every suite (implied for a directory)"
    )
    parser.add_argument(
        "--baseline", metavar="FILE", help="a baseline file or any run (default: baselines/SUITE.json)"
    )
    parser.add_argument(
        "--lane",
        choices=LANES,
        default="pr",
        help="pr blocks on failure, nightly never blocks, release also needs a sign-off (default: pr)",
    )
    parser.add_argument(
        "--rerun",
        action="append",
        metavar="RUN",
        help="fresh results that fill in missing results or confirm a drop (repeatable)",
    )
    parser.add_argument(
        "--rerun-command",
        metavar="COMMAND",
        help="a shell command that evaluates the ids listed in the JSON file $EVALDASH_ITEMS again, "
        "and writes the results to the directory $EVALDASH_RESULTS",
    )
    parser.add_argument(
        "--rerun-budget",
        type=int,
        metavar="RESULTS",
        help="the most results to request for one suite (default: half of its items, and at least 50)",
    )
    parser.add_argument(
        "--rerun-timeout",
        type=float,
        default=DEFAULT_RERUN_TIMEOUT_SECONDS,
        metavar="SECONDS",
        help="the time limit for all calls of the rerun command together (default: %(default)s)",
    )
    _add_errors_option(parser)
    common.add_scope_arguments(parser)
    common.add_store_arguments(parser)
    common.add_format(parser, ("text", *REPORT_FORMATS))
    reports = parser.add_argument_group("report files")
    for name in REPORT_FORMATS:
        reports.add_argument(f"--{name}", metavar="FILE", type=Path, help=f"also write the verdict as {name}")
    reports.add_argument(
        "--issue",
        metavar="FILE",
        type=Path,
        default=Path("evaldash-issue.md"),
        help="the issue body that the nightly lane writes if the gate does not pass (default: %(default)s)",
    )
    add_read_options(parser)


def run_gate(args: argparse.Namespace) -> int:
    with ExitStack() as stack:
        rerun_command = None
        if args.rerun_command:
            work_directory = Path(stack.enter_context(TemporaryDirectory(prefix="evaldash-rerun-")))
            rerun_command = RerunCommand(args.rerun_command, args.rerun_timeout, work_directory)
        result = gate(
            common.open_workspace(args),
            _get_candidate(args),
            baseline=args.baseline,
            lane=args.lane,
            rerun=args.rerun,
            rerun_items=rerun_command,
            rerun_budget=args.rerun_budget,
            errors=args.errors,
            suite=args.suite,
            system=args.system,
            all_suites=args.all_suites,
            **get_read_arguments(args),
        )
    if isinstance(result, JobVerdict):
        result = replace(result, gates=[_append_workspace_flags(verdict, args) for verdict in result.gates])
    else:
        result = _append_workspace_flags(result, args)
    _write_reports(result, args)
    print(_render_result(result, args.format))
    return result.exit_code


def add_baseline_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit codes: 0 signed off, 1 refused by a check, 2 could not run."
    parser.add_argument("candidate", nargs="*", metavar="CANDIDATE", help=CANDIDATE_HELP)
    parser.add_argument(
        "--pull", action="store_true", help="write the store's newest sign-offs to the baseline files instead"
    )
    parser.add_argument("--by", metavar="NAME", help="the approver's name")
    parser.add_argument("--reason", metavar="TEXT", help="the reason for the sign-off")
    parser.add_argument(
        "--accept", action="append", metavar="CHECK", help="accept a failed check (repeatable)"
    )
    parser.add_argument(
        "--out", metavar="FILE", help="the baseline file to write or replace (default: baselines/SUITE.json)"
    )
    parser.add_argument(
        "--lane", choices=LANES, default="release", help="the lane whose limits apply (default: release)"
    )
    _add_errors_option(parser)
    common.add_scope_arguments(parser)
    common.add_store_arguments(parser)
    common.add_format(parser)
    add_read_options(parser)


def run_baseline(args: argparse.Namespace) -> int:
    workspace = common.open_workspace(args)
    if args.pull:
        if args.candidate or args.by or args.reason or args.accept or args.out:
            raise InputError(
                "--pull signs nothing off, so it takes no CANDIDATE, --by, --reason, --accept or --out."
            )
        common.print_result(
            args, pull_baseline(workspace, suite=args.suite, system=args.system), build_pull_report
        )
        return 0
    if not args.candidate or args.by is None or args.reason is None:
        raise InputError("A sign-off needs CANDIDATE, --by and --reason.")
    proposal = propose_baseline(
        workspace,
        _get_candidate(args),
        out=args.out,
        errors=args.errors,
        lane=args.lane,
        suite=args.suite,
        system=args.system,
        **get_read_arguments(args),
    )
    try:
        approval = approve_proposal(workspace, proposal, args.by, args.reason, args.accept or ())
    except RefusedError as error:
        heading = Heading("Not signed off; nothing was written.", 1)
        reasons = Bullets(str(error).split("\n"))
        print(render_text([heading, *build_proposal_report(proposal), reasons]), file=sys.stderr)
        return EXIT_REFUSED
    common.print_result(args, approval, build_approval_report)
    return 0


def _add_errors_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--errors",
        choices=ERROR_MODES,
        help="fail counts errors as failures (default: the policy's, or exclude)",
    )


def _append_workspace_flags(verdict: Verdict, args: argparse.Namespace) -> Verdict:
    """Return `verdict` with this command's --store and --policy in its re-baseline command."""
    command = verdict.rebaseline_command
    for flag, value in ("--store", args.store), ("--policy", args.policy):
        if command and value:
            command += f" {flag} {shlex.quote(value)}"
    return replace(verdict, rebaseline_command=command)


def _get_candidate(args: argparse.Namespace) -> str | list[str]:
    candidates: list[str] = args.candidate
    return candidates[0] if len(candidates) == 1 else candidates


def _write_reports(result: Verdict | JobVerdict, args: argparse.Namespace) -> None:
    """Write the report files that `args` names, and in the nightly lane update the issue body."""
    reports = {path: _render_result(result, name) for name in REPORT_FORMATS if (path := getattr(args, name))}
    if args.lane == "nightly":
        previous_body = args.issue.read_text("utf-8", errors="replace") if args.issue.is_file() else ""
        body = update_issue_body(previous_body, result)
        if body != previous_body:
            reports[args.issue] = body
    inputs = [*args.candidate, args.baseline, *(args.rerun or ())]
    for verdict in result.gates if isinstance(result, JobVerdict) else [result]:
        inputs += [verdict.policy.path, verdict.baseline and verdict.baseline.path]
    input_paths = {Path(name).resolve() for name in inputs if name}
    for path, report in reports.items():
        if path.resolve() in input_paths:
            raise InputError(f"{path} is one of the gate's inputs, and the report would overwrite it.")
        if report:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{report}\n", encoding="utf-8", errors="backslashreplace")
        else:
            path.unlink()  # an earlier night's issue, which must not be filed again


def _render_result(result: Verdict | JobVerdict, report_format: str) -> str:
    match report_format:
        case "json":
            return common.format_json(result)
        case "markdown":
            return render_gate_comment(result)
        case "junit":
            return render_junit(result)
        case "html":
            return render_verdict_page(result)
    return render_text(build_gate_report(result))
