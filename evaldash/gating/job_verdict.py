"""The combined result of the gate on every suite of one CI job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evaldash.gating.verdict import EXIT_INCOMPLETE, Outcome, Verdict
from evaldash.model.display import Displayable

_OUTCOMES_WORST_FIRST: tuple[Outcome, ...] = ("fail", "incomplete", "floors_only", "pass")


@dataclass(frozen=True, kw_only=True, repr=False)
class JobVerdict(Displayable):
    """Several verdicts as one: the worst of them."""

    gates: Sequence[Verdict]  # one for each suite and system
    missing_suites: Sequence[str]  # expected suites with no results
    lane: str

    @property
    def verdict(self) -> Outcome:
        outcomes = {gate.verdict for gate in self.gates} | ({"incomplete"} if self.missing_suites else set())
        return next(outcome for outcome in _OUTCOMES_WORST_FIRST if outcome in outcomes)

    @property
    def needs_attention(self) -> bool:
        return bool(self.missing_suites) or any(gate.needs_attention for gate in self.gates)

    @property
    def exit_code(self) -> int:
        if self.verdict == "incomplete":
            return 0 if self.lane == "nightly" else EXIT_INCOMPLETE
        return max(gate.exit_code for gate in self.gates if gate.verdict == self.verdict)

    @property
    def gates_worst_first(self) -> list[Verdict]:
        return sorted(
            self.gates, key=lambda gate: (not gate.needs_attention, _OUTCOMES_WORST_FIRST.index(gate.verdict))
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "exit_code": self.exit_code,
            "lane": self.lane,
            "missing_suites": list(self.missing_suites),
            "gates": [gate.to_dict() for gate in self.gates],
        }
