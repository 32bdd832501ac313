"""The gate's result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

lazy import pandas as pd

from evaldash.analysis.comparison import Comparison, serialize_run_header
from evaldash.analysis.tables import to_frame
from evaldash.gating.baseline import Baseline
from evaldash.gating.checks import CheckResult, compute_suite_score, list_disabled_checks
from evaldash.gating.confirmation import Confirmation
from evaldash.gating.policy import MetricThresholds, Policy
from evaldash.model.arrays import StringArray
from evaldash.model.display import Displayable
from evaldash.model.run_info import RunInfo, format_timestamp
lazy from evaldash.analysis.explanation.findings import Explanation

type Outcome = Literal["pass", "fail", "floors_only", "incomplete"]
# Why a gate is red: the change under review, a loss that the mainline already has, errors or missing
# results, or a baseline that needs a sign-off.
type Cause = Literal["change", "mainline", "errors", "baseline"]
# `dataclass` evaluates annotations, but not aliases. This one spares a green gate the import.
type OptionalExplanation = Explanation | None

EXIT_FAILED = 1
EXIT_INCOMPLETE = 3


@dataclass(frozen=True, kw_only=True)
class MainlineLoss:
    """The part of the candidate's loss that the mainline already has."""

    item_count: int
    first_run: RunInfo  # the first mainline run of the current streak with this loss
    may_be_older: bool  # the streak reaches the oldest run that was loaded


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Verdict(Displayable):
    """The outcome of the gate, with the checks and the comparison behind it."""

    verdict: Outcome
    checks: Sequence[CheckResult]
    policy: Policy
    thresholds: Sequence[MetricThresholds]  # the primary metric's first
    baseline: Baseline | None
    evaluated_comparison: Comparison  # with no baseline, against an empty one
    reason: str | None = None  # why it is `incomplete` or `floors_only`
    cause: Cause | None = None  # None if the gate is green
    rerun_ids: Sequence[str] = ()  # the ids to run again
    rerun_runs: Sequence[RunInfo] = ()  # the reruns that were merged into the candidate
    confirmation: Confirmation | None = None  # None unless the gate was given a runner
    # Diagnostics, which never change the outcome.
    mainline_loss: MainlineLoss | None = None
    explanation: OptionalExplanation = None  # None unless a red gate searched its regressed items
    rebaseline_command: str | None = None
    record_id: str | None = None  # set if the store has recorded this verdict
    warnings: Sequence[str] = ()  # doubts about the inputs, shown above the checks
    notes: Sequence[str] = ()

    @property
    def candidate(self) -> RunInfo:
        return self.evaluated_comparison.candidate

    @property
    def comparison(self) -> Comparison | None:
        return self.evaluated_comparison if self.baseline else None

    @property
    def score(self) -> float | None:
        return compute_suite_score(self.evaluated_comparison)

    @property
    def failed_checks(self) -> list[CheckResult]:
        return [check for check in self.checks if not check.passed]

    @property
    def deciding_metric_name(self) -> str | None:
        """The metric of the first failed check, or else undecided one. None stands for the primary metric."""
        checks = self.failed_checks or [check for check in self.checks if check.undecided]
        return checks[0].metric if checks else None

    @property
    def disabled_checks(self) -> list[str]:
        """The checks of the primary metric that the policy turns off."""
        return list_disabled_checks(self.evaluated_comparison, self.thresholds[0], self.policy)

    @property
    def needs_attention(self) -> bool:
        """Whether the verdict blocks a pull request."""
        return self.cause is not None

    @property
    def exit_code(self) -> int:
        if self.policy.lane == "nightly" or not self.needs_attention:
            return 0
        return EXIT_INCOMPLETE if self.verdict == "incomplete" else EXIT_FAILED

    @property
    def check_table(self) -> pd.DataFrame:
        return to_frame(self._build_check_rows(), ["name", "metric", "passed", "message"])

    def hide_items(self, ids: StringArray) -> Verdict:
        """Return a copy with the same outcome and figures that lists none of `ids`."""
        if not len(ids):
            return self
        hidden_ids = set(ids.to_pylist())
        rerun = [item_id for item_id in self.rerun_ids if item_id not in hidden_ids]
        confirmation = self.confirmation and self.confirmation.hide_items(hidden_ids)
        # A finding's description can quote the inputs of its items, so omitting their ids is not enough.
        explanation = self.explanation
        if explanation and not hidden_ids.isdisjoint(explanation.regressed_item_ids):
            explanation = None
        return replace(
            self,
            explanation=explanation,
            evaluated_comparison=self.evaluated_comparison.hide_items(ids),
            rerun_ids=rerun,
            confirmation=confirmation,
        )

    def to_dict(self) -> dict[str, Any]:
        baseline = self.baseline
        approval = baseline.approval if baseline else None
        explanation = self.explanation
        mainline_loss = self.mainline_loss and {
            "n_items": self.mainline_loss.item_count,
            "since_run_id": self.mainline_loss.first_run.run_id,
            "since": format_timestamp(self.mainline_loss.first_run.timestamp),
        }
        return {
            "verdict": self.verdict,
            "exit_code": self.exit_code,
            "reason": self.reason,
            "cause": self.cause,
            "suite": self.candidate.suite,
            "lane": self.policy.lane,
            "metric": self.evaluated_comparison.metric.name,
            "score": self.score,
            "candidate_run": serialize_run_header(self.candidate),
            "rerun_run": serialize_run_header(self.rerun_runs[-1]) if self.rerun_runs else None,
            "rerun_runs": [serialize_run_header(run) for run in self.rerun_runs],
            "baseline_file": str(baseline.path) if baseline and baseline.path else None,
            "approval": approval and {"by": approval.by, "at": approval.at, "reason": approval.reason},
            "checks": self._build_check_rows(),
            "disabled_checks": self.disabled_checks,
            "accounting": self.evaluated_comparison.accounting.to_dict(),
            "mainline_loss": mainline_loss,
            "findings": [finding.to_dict() for finding in explanation.findings] if explanation else [],
            "unexplained_items": explanation and explanation.unexplained_item_ids,
            "rerun_items": list(self.rerun_ids),
            "confirmation": self.confirmation and self.confirmation.to_dict(),
            "rebaseline_command": self.rebaseline_command,
            "record_id": self.record_id,
            "warnings": list(self.warnings),
            "notes": list(self.notes),
            "comparison": self.comparison and self.comparison.to_dict(),
        }

    def _build_check_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "name": check.name,
                "metric": check.metric or self.evaluated_comparison.metric.name,
                "passed": check.passed,
                "undecided": check.undecided,
                "message": check.message,
                "buckets": list(check.buckets),
            }
            for check in self.checks
        ]
