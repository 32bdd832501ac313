"""Replaying a policy over history: how often it would have fired, and on which runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

lazy import pandas as pd

from evaldash.analysis.history import History
from evaldash.analysis.reference import select_reference_window
from evaldash.analysis.tables import to_frame
from evaldash.gating.baseline import Baseline
from evaldash.gating.evaluation import evaluate_run
from evaldash.gating.fault_injection import FaultInjectionResult, run_fault_injections
from evaldash.gating.policy import Policy
from evaldash.gating.signoff import create_baseline
from evaldash.gating.verdict import Outcome, Verdict
from evaldash.model.corruption import CorruptRunError
from evaldash.model.display import Displayable
from evaldash.model.metric import Metric
from evaldash.model.run import Run
from evaldash.model.run_info import RunInfo, format_timestamp

DEFAULT_RUN_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class ReplayedRun:
    """The gate's verdict on one past run."""

    run: RunInfo
    mainline: bool
    baseline_run_id: str | None
    verdict: Outcome
    fired: bool  # the verdict would have blocked a pull request
    score: float | None
    failed: Sequence[str]  # the keys of the failed checks
    message: str

    def to_dict(self) -> dict[str, Any]:
        return {
            "run_id": self.run.run_id,
            "timestamp": format_timestamp(self.run.timestamp),
            "mainline": self.mainline,
            "baseline_run_id": self.baseline_run_id,
            "verdict": self.verdict,
            "fired": self.fired,
            "score": self.score,
            "failed": list(self.failed),
            "message": self.message,
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Backtest(Displayable):
    """The result of `evaldash.backtest`.

    Attributes:
        metric: The primary metric.
        runs: The replayed runs, oldest first.
        uses_default_limits: Whether there is no policy file.
        fault_injection_run: The passing run that faults were injected into, or None if no run passed.
        fault_injections: The gate's response to each injected fault.
        corruption_messages: One message per run that could not be read.
    """

    suite: str
    system: str
    metric: Metric
    runs: Sequence[ReplayedRun]
    uses_default_limits: bool
    fault_injection_run: RunInfo | None
    fault_injections: Sequence[FaultInjectionResult]
    corruption_messages: Sequence[str]

    @property
    def fired(self) -> list[ReplayedRun]:
        """The runs that the gate would have blocked."""
        return [replayed for replayed in self.runs if replayed.fired]

    @property
    def table(self) -> pd.DataFrame:
        """One row per replayed run."""
        rows = [replayed.to_dict() | {"timestamp": replayed.run.timestamp} for replayed in self.runs]
        return to_frame(rows, ["run_id"])

    @property
    def drill_table(self) -> pd.DataFrame:
        """One row per injected fault."""
        return to_frame([injection.to_dict() for injection in self.fault_injections], ["name"])

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON output of `evaldash backtest`."""
        return {
            "suite": self.suite,
            "system": self.system,
            "metric": self.metric.name,
            "n_runs": len(self.runs),
            "n_fired": len(self.fired),
            "runs": [replayed.to_dict() for replayed in self.runs],
            "drilled_run_id": self.fault_injection_run and self.fault_injection_run.run_id,
            "drills": [injection.to_dict() for injection in self.fault_injections],
            "damaged": list(self.corruption_messages),
        }


def run_backtest(
    runs: Sequence[RunInfo],
    policy: Policy,
    *,
    system: str,
    last: int,
    complete_run_ids: Sequence[str],
    histories: Mapping[str, History],
    load_run: Callable[[RunInfo], Run],
) -> Backtest:
    """Evaluate each of the latest runs against the latest complete mainline run before it.

    A lasting drop therefore fails the relative checks once, and a floor for as long as it lasts.

    Args:
        runs: One system's runs on any branch, oldest first.
        policy: The policy to replay.
        system: The system's name.
        last: The number of runs to replay.
        complete_run_ids: The mainline runs that can serve as a baseline, oldest first.
        histories: The mainline's history for each metric that `policy` tests.
        load_run: Loads one run, so that only one is in memory at a time.
    """
    policy = replace(policy, lane="pr", skip_name_validation=True)
    initial_baseline_runs = [run for run in runs[:-last] if run.run_id in complete_run_ids][-1:]
    baseline: Baseline | None = None
    passing_baseline: Baseline | None = None
    results = []
    load_errors = []
    for info in [*initial_baseline_runs, *runs[-last:]]:
        try:
            run = load_run(info)
        except CorruptRunError as error:
            load_errors.append(str(error))
            continue
        # The policy's metric and bucket names are validated against the latest complete run only.
        is_latest_complete = info.run_id in complete_run_ids[-1:]
        verdict = evaluate_run(run, baseline, replace(policy, skip_name_validation=not is_latest_complete))
        if info not in initial_baseline_runs:
            results.append(_summarize_verdict(info, verdict))
        if info.run_id in complete_run_ids:
            windows = {
                metric: select_reference_window(history, info) for metric, history in histories.items()
            }
            baseline = create_baseline(
                run, policy, {metric: window for metric, window in windows.items() if window}
            )
            if verdict.verdict in ("pass", "floors_only"):
                passing_baseline = baseline
    latest = runs[-1]
    return Backtest(
        suite=latest.suite,
        system=system,
        metric=latest.metrics[latest.primary],
        runs=results,
        uses_default_limits=policy.path is None,
        fault_injection_run=passing_baseline.snapshot.info if passing_baseline else None,
        fault_injections=run_fault_injections(passing_baseline, policy) if passing_baseline else [],
        corruption_messages=load_errors,
    )


def _summarize_verdict(info: RunInfo, verdict: Verdict) -> ReplayedRun:
    baseline = verdict.baseline
    lacks_first_baseline = baseline is None and verdict.verdict == "floors_only"
    return ReplayedRun(
        run=info,
        mainline=verdict.policy.settings.is_mainline(info),
        baseline_run_id=baseline.snapshot.info.run_id if baseline else None,
        verdict=verdict.verdict,
        fired=verdict.needs_attention and not lacks_first_baseline,
        score=verdict.score,
        failed=[check.key for check in verdict.failed_checks],
        message=" ".join(check.message for check in verdict.failed_checks) or verdict.reason or "",
    )
