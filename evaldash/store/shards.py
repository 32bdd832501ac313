"""Adding one shard to a stored run. Each shard commits the run's next revision, so jobs need no lock."""

import re
from dataclasses import replace
from typing import NamedTuple

from evaldash.errors import ConflictError, InputError
from evaldash.model.joining import append_constant_column, drop_rows, join_runs
from evaldash.model.run import Run, create_run
from evaldash.store.layout import create_store
from evaldash.store.manifest import Manifest
from evaldash.store.store import Store
from evaldash.store.write_plan import WritePlan, read_latest_revision
from evaldash.store.writes import commit_run

_SHARD_COLUMN = "shard_index"  # the detail column that says which shard a row came from
# The label that lists the shards received so far. `1,3?/4` means shards 1 and 3 of 4, with 3 unfinished.
_SHARDS_LABEL = "shards"


class Shard(NamedTuple):
    number: int  # from 1
    total: int


def parse_shard(text: str) -> Shard:
    """Parse `text` of the form `2/4`."""
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise InputError(f"shard is {text!r}; expected NUMBER/TOTAL with NUMBER from 1 to TOTAL, as in 2/4.")
    return Shard(int(match[1]), int(match[2]))


def add_shard(store: Store, part: Run, shard: Shard, *, dry_run: bool = False) -> WritePlan:
    """Add `part` to the stored run with its id, in place of any earlier attempt at the same `shard`.

    The run is unfinished until all of its shards have arrived.

    Raises:
        ConflictError: The id belongs to a run with another number of shards, or with none.
        InputError: `part` disagrees with the other shards on what was evaluated.
    """
    while True:
        manifest, next_entry = read_latest_revision(store, part.info.suite, part.info.run_id)
        stored = (
            store.load(manifest.info) if isinstance(manifest, Manifest) and not manifest.removed else None
        )
        run = _merge_shard(stored, part, shard)
        if stored and stored.info.content_hash == run.info.content_hash:
            return WritePlan(stored.info, "unchanged")
        previous_manifest = manifest if stored and isinstance(manifest, Manifest) else None
        plan = WritePlan(run.info, "amended" if stored else "added", next_entry, previous_manifest)
        if dry_run:
            return plan
        create_store(store.backend)
        if commit_run(store, run, plan):
            return plan


def _merge_shard(stored: Run | None, part: Run, shard: Shard) -> Run:
    finished_by_number = _read_shard_states(stored, shard) if stored else {}
    finished_by_number[shard.number] = part.info.finished
    parts = [
        (
            f"shard {shard.number} ({part.info.source})",
            append_constant_column(part, _SHARD_COLUMN, str(shard.number)),
        )
    ]
    if stored and (other_shards := drop_rows(stored, _SHARD_COLUMN, str(shard.number))):
        labels = {name: value for name, value in stored.info.labels.items() if name != _SHARDS_LABEL}
        parts.insert(
            0, ("The stored shards", replace(other_shards, info=replace(other_shards.info, labels=labels)))
        )
    run = join_runs(parts, run_id=part.info.run_id, source=f"{shard.total} shards")
    states = ",".join(
        str(number) if is_finished else f"{number}?"
        for number, is_finished in sorted(finished_by_number.items())
    )
    info = replace(
        run.info,
        labels={**run.info.labels, _SHARDS_LABEL: f"{states}/{shard.total}"},
        finished=sum(finished_by_number.values()) == shard.total,
    )
    return create_run(info, run.items, run.results, run.details, has_timestamp=False)


def _read_shard_states(stored: Run, shard: Shard) -> dict[int, bool]:
    """Return whether each shard of `stored` is finished, by its number."""
    states, _, total = stored.info.labels.get(_SHARDS_LABEL, "").partition("/")
    if total != str(shard.total) or _SHARD_COLUMN not in stored.info.columns:
        raise ConflictError(
            f"Run {stored.info.run_id!r} of suite {stored.info.suite!r} is already stored, and not as "
            f"{shard.total} shards. Pass another --run-id, or remove that run."
        )
    return {int(state.rstrip("?")): not state.endswith("?") for state in states.split(",")}
