"""The outcome of rerunning the items in doubt."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Confirmation:
    """What the reruns showed. Only fresh results count, and they never replace a score."""

    confirmed_items: Sequence[str] = ()  # failed more often in a row than their history explains
    cleared_items: Sequence[str] = ()  # passed a rerun
    unresolved_items: Sequence[str] = ()  # neither, when the reruns stopped
    result_count: int = 0  # the results requested from the runner, errors included
    failure: str | None = None  # why the runner gave no usable results
    is_budget_exhausted: bool = False  # some item in doubt was not requested

    def hide_items(self, ids: Collection[str]) -> Confirmation:
        """Return a copy that lists none of `ids`."""
        return replace(
            self,
            confirmed_items=[item_id for item_id in self.confirmed_items if item_id not in ids],
            cleared_items=[item_id for item_id in self.cleared_items if item_id not in ids],
            unresolved_items=[item_id for item_id in self.unresolved_items if item_id not in ids],
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "confirmed_items": list(self.confirmed_items),
            "cleared_items": list(self.cleared_items),
            "unresolved_items": list(self.unresolved_items),
            "result_count": self.result_count,
            "failure": self.failure,
            "budget_exhausted": self.is_budget_exhausted,
        }
