"""A run under review: the baselines that it can be evaluated against, and its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal

from evaldash.analysis.comparison import Comparison
from evaldash.analysis.outages import RunRole, classify_runs
from evaldash.gating.baseline import Baseline, SignOff
from evaldash.gating.checks import compute_suite_delta
from evaldash.gating.signoff import list_blockers
from evaldash.gating.verdict import Verdict
from evaldash.model.run_info import RunInfo
from evaldash.model.suite import Suite

# `committed`: a baseline file. `signed`: a sign-off that is not the file's current one.
# `previous`: the preceding mainline run. `chosen`: any other run. `none`: there is no baseline.
type BaselineSource = Literal["committed", "signed", "previous", "chosen", "none"]

MIN_PAIRED_FRACTION = 0.5  # of the larger run's items, for a change to be shown as the suite's


@dataclass(frozen=True, eq=False, kw_only=True)
class BaselineCandidates:
    """The baselines that one stored run can be evaluated against.

    Attributes:
        suite: The run's suite.
        candidate: The run.
        committed: The content of the baseline file that the gate reads for this run, if there is one.
        signoffs: The chain of sign-offs that leads to the current baseline, oldest first.
        error_message: Why the policy or the baseline file cannot be used, if that is so.
    """

    suite: Suite
    candidate: RunInfo
    committed: Baseline | None
    signoffs: Sequence[SignOff]
    error_message: str | None = None

    @property
    def system(self) -> str:
        return self.suite.get_system_name(self.candidate)

    @property
    def committed_run_id(self) -> str | None:
        return self.committed.snapshot.info.run_id if self.committed else None

    @cached_property
    def default_run_id(self) -> str | None:
        """The baseline for a run that has no recorded verdict. It is never a later run.

        A signed-off run gets the baseline that it replaced, so that an accepted loss stays visible. A pull
        request and a system's latest run get the current baseline. Any other run gets that of its time.
        """
        candidate = self.candidate
        signoff = find_run_signoff(self.signoffs, candidate)
        if signoff and signoff.replaces in self.suite.runs_by_id and signoff.replaces != candidate.run_id:
            return signoff.replaces
        is_pull_request = not self.suite.settings.is_mainline(candidate)
        is_latest = candidate.sort_key >= select_latest_run(self.suite, self.system).sort_key
        current = self._find_current_baseline()
        if current and current.sort_key <= candidate.sort_key and (is_pull_request or is_latest):
            return current.run_id
        return self._find_baseline_at_run_time() or self.previous_run_id

    @cached_property
    def previous_run_id(self) -> str | None:
        """The last complete mainline run before the candidate, or else the last one of any role."""
        mainline_runs = self.suite.get_mainline_runs(self.system)
        roles = classify_runs(mainline_runs)
        earlier_ids = [run.run_id for run in mainline_runs if run.sort_key < self.candidate.sort_key]
        complete_ids = [run_id for run_id in earlier_ids if roles[run_id] is RunRole.COMPLETE]
        return next(reversed(complete_ids or earlier_ids), None)

    def list_signoffs_until(self, run_id: str) -> Sequence[SignOff]:
        """Return the chain up to the last sign-off of `run_id`. It is empty if that run has none."""
        lengths = [index + 1 for index, signoff in enumerate(self.signoffs) if signoff.run_id == run_id]
        return self.signoffs[: max(lengths, default=0)]

    def _find_current_baseline(self) -> RunInfo | None:
        """Return the run in the baseline file or, without that file, the last stored run to be signed off."""
        if self.committed:
            return self.committed.snapshot.info
        return self.suite.runs_by_id.get(self.signoffs[-1].run_id) if self.signoffs else None

    def _find_baseline_at_run_time(self) -> str | None:
        """Return the run that was the baseline when the candidate ran, if it is still available."""
        signed_ids = [
            signoff.run_id
            for signoff in self.signoffs
            if datetime.fromisoformat(signoff.at) <= self.candidate.timestamp
            and signoff.run_id != self.candidate.run_id
        ]
        if signed_ids and (
            signed_ids[-1] == self.committed_run_id or signed_ids[-1] in self.suite.runs_by_id
        ):
            return signed_ids[-1]
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class Review:
    """A run's verdict and its origin.

    Attributes:
        candidate: The run.
        baseline_source: Where the baseline came from.
        comparison: None if there is no baseline.
        verdict: None if the policy cannot be applied.
        no_verdict_reason: Why `verdict` is None.
        recorded_at: When the gate recorded the verdict. None if the verdict was computed afterwards.
        is_imported: False for a results file that was gated but is not in the store.
        candidate_signoff: The sign-off that made the candidate itself a baseline, if there is one.
    """

    candidate: RunInfo
    baseline_source: BaselineSource = "none"
    comparison: Comparison | None = None
    verdict: Verdict | None = None
    no_verdict_reason: str | None = None
    recorded_at: datetime | None = None
    is_imported: bool = True
    candidate_signoff: SignOff | None = None

    @property
    def baseline_approval(self) -> SignOff | None:
        return self.verdict.baseline.approval if self.verdict and self.verdict.baseline else None

    @property
    def is_self_comparison(self) -> bool:
        return self.comparison is not None and (
            (self.comparison.baseline.run_id, self.comparison.baseline.content_hash)
            == (self.candidate.run_id, self.candidate.content_hash)
        )

    @property
    def has_difference(self) -> bool:
        """Whether two distinct runs were compared, so that there are changes to show."""
        return self.comparison is not None and self.comparison.comparable and not self.is_self_comparison

    @property
    def suite_delta(self) -> float | None:
        """The change of the suite's score. None if the paired items are too few to represent the suite."""
        comparison = self.comparison
        if comparison is None or not self.has_difference:
            return None
        pairing = comparison.pairing
        suite_size = max(len(pairing.baseline.items), len(pairing.candidate.items))
        is_partial = 0 < comparison.overall.n_paired < MIN_PAIRED_FRACTION * suite_size
        if is_partial and not self.candidate.sample:
            return None
        return compute_suite_delta(comparison)

    @property
    def is_signoff_blocked(self) -> bool:
        """Whether the verdict has a finding that no sign-off can accept, or there is no verdict."""
        return self.verdict is None or bool(list_blockers(self.verdict))

    @property
    def is_accepted(self) -> bool:
        """Whether the verdict is red, and a sign-off of the candidate has accepted its findings."""
        signoff = self.candidate_signoff
        if signoff is None or self.verdict is None or not self.verdict.needs_attention:
            return False
        # A sign-off accepts only the findings against the baseline that it replaced.
        baseline_id = self.comparison.baseline.run_id if self.comparison else None
        return baseline_id in (signoff.replaces, signoff.run_id) and not self.is_signoff_blocked

    @property
    def deciding_metric_name(self) -> str | None:
        """The metric that decided the verdict. None stands for the primary metric."""
        return self.verdict.deciding_metric_name if self.verdict else None


def select_latest_run(suite: Suite, system: str) -> RunInfo:
    """Return the run that shows the current state of `system`: its last mainline run that is no trial run."""
    runs = suite.get_mainline_or_all_runs(system)
    roles = classify_runs(runs)
    return next((run for run in reversed(runs) if roles[run.run_id] is not RunRole.TRIAL), runs[-1])


def find_run_signoff(signoffs: Sequence[SignOff], run: RunInfo) -> SignOff | None:
    """Return the first of `signoffs` that approved the content of `run`."""
    return next((signoff for signoff in signoffs if signoff.content_hash == run.content_hash), None)
