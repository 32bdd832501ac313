"""Reading the store's sign-off log, which also keeps the sign-offs that were reverted in version control."""

from collections.abc import Sequence

from evaldash.gating.baseline import SignOff
from evaldash.model.suite import Suite


def select_system_signoffs(records: Sequence[SignOff], suite: Suite | None, system: str) -> list[SignOff]:
    """Return those of a suite's `records` that belong to `system`.

    A record keeps the system's name of its time, which changes when the suite gains a second model. So it
    also belongs to the system that its run has in `suite` now.
    """
    run_ids = {run.run_id for run in suite.systems.get(system, ())} if suite else set()
    return [record for record in records if record.system == system or record.run_id in run_ids]


def trace_signoff_chain(records: Sequence[SignOff], system_records: Sequence[SignOff]) -> list[SignOff]:
    """Return the sign-offs that lead to the last of `system_records`, oldest first.

    A reverted sign-off is in no later chain, so summing a chain counts each accepted change once.

    Args:
        records: The suite's log, oldest first. A system's chain can start with another system's baseline.
        system_records: The part of `records` that belongs to one system.
    """
    chain = list(system_records[-1:])
    earlier_records = list(records)
    while chain and chain[-1].replaces is not None:
        earlier_records = earlier_records[: earlier_records.index(chain[-1])]
        replaced = [record for record in earlier_records if record.run_id == chain[-1].replaces]
        # A sign-off in a checkout without the store leaves a gap in the log.
        predecessors = replaced or [record for record in earlier_records if record in system_records]
        if not predecessors:
            break
        chain.append(predecessors[-1])
    return chain[::-1]


def merge_signoffs(chain: Sequence[SignOff], system_records: Sequence[SignOff]) -> list[SignOff]:
    """Return each sign-off of a baseline file's `chain` and of the store's `system_records` once, by time."""
    signoffs = [*system_records, *(signoff for signoff in chain if signoff not in system_records)]
    return sorted(signoffs, key=lambda signoff: signoff.at)
