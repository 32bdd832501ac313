"""The report of a backtest."""

from collections import Counter
from itertools import groupby

from evaldash.gating.backtest import Backtest, ReplayedRun
from evaldash.gating.fault_injection import FaultInjectionResult
from evaldash.model import formatting
from evaldash.reports.blocks import Block, Bullets, Heading, Paragraph, Table

DEFAULT_MAX_ROWS = 20
METHOD_DESCRIPTION = (
    "Each run is evaluated against the latest complete mainline run before it, not against the committed "
    "baseline. A lasting drop therefore fires once, unless it is below a floor."
)
DEFAULT_LIMITS_NOTE = (
    "There is no policy file, so this replays the default limits, whose floors may not suit this suite. "
    "`evaldash init` writes a policy that is fitted to its history."
)

_MAX_MESSAGE_LENGTH = 90


def build_backtest_report(backtest: Backtest, max_rows: int = DEFAULT_MAX_ROWS) -> list[Block]:
    """Return the blocks that `evaldash backtest` prints, with at most `max_rows` rows of blocked runs."""
    blocks: list[Block] = [Heading(format_headline(backtest), 1)]
    if backtest.uses_default_limits:
        blocks.append(Paragraph(DEFAULT_LIMITS_NOTE))
    blocks.append(Paragraph(METHOD_DESCRIPTION))
    if backtest.fired:
        blocks.append(_build_fired_table(backtest, max_rows))
    return [*blocks, *build_fault_injection_blocks(backtest), Bullets(backtest.corruption_messages)]


def format_headline(backtest: Backtest) -> str:
    """Return how many runs the policy would have blocked and why, and how many were not compared."""
    subject = "The default limits" if backtest.uses_default_limits else "The policy"
    runs = formatting.format_count(len(backtest.runs), "run")
    fired = backtest.fired
    if fired:
        cause_counts = Counter(cause for replayed in fired for cause in list_causes(replayed))
        causes = ", ".join(f"{cause} on {count:,}" for cause, count in cause_counts.most_common())
        fraction = len(fired) / len(backtest.runs)
        headline = (
            f"{subject} would have fired on {len(fired):,} of the last {runs} ({fraction:.0%}): {causes}."
        )
    else:
        headline = f"{subject} would not have fired on any of the last {runs}."
    uncompared_count = sum(
        replayed.verdict == "floors_only" and not replayed.fired for replayed in backtest.runs
    )
    if uncompared_count:
        uncompared = formatting.format_count(uncompared_count, "run", "runs")
        headline += f" Only the floors were checked on {uncompared} with no comparable baseline."
    return headline


def list_causes(replayed: ReplayedRun) -> list[str]:
    """Return the failed checks of a blocked run, or its verdict if none failed. Other runs have no cause."""
    if not replayed.fired:
        return []
    return list(replayed.failed) or [
        "not comparable" if replayed.verdict == "floors_only" else replayed.verdict
    ]


def build_fault_injection_blocks(backtest: Backtest) -> list[Block]:
    """Return the table of injected faults, or the reason why there is none."""
    if backtest.fault_injection_run is None:
        return [Paragraph("No fault was injected, because none of these runs passes the gate.")]
    rows = [
        [injection.name.replace("_", " "), injection.description, _describe_outcome(injection)]
        for injection in backtest.fault_injections
    ]
    title = f"Faults injected into run {formatting.truncate_middle(backtest.fault_injection_run.run_id)}"
    return [Heading(title), Table(["Fault", "Description", "Outcome"], rows)]


def _describe_outcome(injection: FaultInjectionResult) -> str:
    if injection.verdict is None:
        return "does not apply"
    if injection.failed:
        return f"caught by {', '.join(injection.failed)}"
    if injection.verdict == "floors_only":
        return "blocked as not comparable" if injection.caught else "not comparable, but not blocked"
    return "caught as incomplete" if injection.caught else "NOT CAUGHT"


def _build_fired_table(backtest: Backtest, max_rows: int) -> Table:
    """Return one row per streak of consecutive runs that were blocked for the same causes, newest first."""
    streaks = [list(streak) for causes, streak in groupby(backtest.runs, list_causes) if causes][::-1]
    rows = []
    for first, *later_runs in streaks[:max_rows]:
        label = formatting.truncate_middle(first.run.run_id, 40)
        if later_runs:
            label += f" and the next {len(later_runs)}"
        message = first.message
        if len(message) > _MAX_MESSAGE_LENGTH:
            message = f"{message[: _MAX_MESSAGE_LENGTH - 1]}…"
        date = formatting.format_date(first.run.timestamp)
        score = formatting.format_score(backtest.metric, first.score)
        rows.append([date, label, score, ", ".join(list_causes(first)), message])
    header = ["Date", "Run", "Score", "Cause", "Details"]
    return Table(header, rows, align="llr", omitted_row_count=len(streaks) - len(rows))
