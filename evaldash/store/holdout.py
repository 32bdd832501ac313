"""The holdout items of a store's suites, which SQL and exports omit unless the user asks for them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evaldash.errors import InputError
from evaldash.model.arrays import StringArray, find_indices
from evaldash.model.corruption import CorruptRunError
from evaldash.model.run import Run, create_run
from evaldash.model.scores import Results
from evaldash.store.parquet import SCORES_FILE
from evaldash.store.store import Store

HoldoutOption = Literal["omit", "include"]


def read_holdout_ids(store: Store, suite: str) -> StringArray:
    """Return the sorted ids that any live run of `suite` marks as holdout, on any branch.

    Only runs whose manifest reports a holdout are opened, and each distinct item set only once per `store`.
    """
    return collect_omitted_ids(store, [suite], "omit").get(suite, pa.array([], pa.string()))


def collect_omitted_ids(
    store: Store,
    suites: Iterable[str],
    holdout: HoldoutOption | None,
    holdout_ids: Mapping[str, StringArray] | None = None,
) -> dict[str, StringArray]:
    """Return the sorted ids to omit, for each suite that has any.

    Args:
        store: The store whose live runs mark items as holdout.
        suites: The names of the suites to consider.
        holdout: The user's `--holdout` option. With `include`, nothing is omitted.
        holdout_ids: Further ids to omit, by suite.
    """
    if holdout not in (None, *get_args(HoldoutOption)):
        raise InputError(f"--holdout is {holdout!r}; expected omit or include.")
    if holdout == "include":
        return {}
    catalog = store.catalog()
    ids_by_suite = {}
    for suite in sorted(suites):
        runs = catalog.list_runs(suite) if suite in catalog.suites else []
        marking_runs = [run for run in runs if store.get_manifest(run).has_holdout]
        store.prefetch_files({run.items_hash: run for run in reversed(marking_runs)}.values(), [SCORES_FILE])
        ids_by_items_hash = {}
        for run in marking_runs:
            if run.items_hash not in ids_by_items_hash:
                with suppress(CorruptRunError):
                    ids_by_items_hash[run.items_hash] = store.read_marked_holdout_ids(run)
        id_arrays = list(ids_by_items_hash.values())
        if holdout_ids and suite in holdout_ids:
            id_arrays.append(holdout_ids[suite].cast(pa.string()))
        if any(map(len, id_arrays)):
            ids_by_suite[suite] = pc.unique(pa.concat_arrays(id_arrays)).sort()
    return ids_by_suite


def drop_items(run: Run, item_ids: StringArray) -> Run | None:
    """Return `run` as if it had never had the items `item_ids`, or None if it has no others."""
    is_retained = find_indices(run.items.ids, item_ids) < 0
    if is_retained.all():
        return run
    if not is_retained.any():
        return None
    new_item_indices = np.cumsum(is_retained) - 1
    retained_results = {}
    for metric, results in run.results.items():
        is_retained_row = is_retained[results.item_index]
        retained_results[metric] = Results(
            item_index=new_item_indices[results.item_index[is_retained_row]],
            repeat=results.repeat[is_retained_row],
            status=results.status[is_retained_row],
            score=results.score[is_retained_row],
        )
    details = run.details
    if details is not None:
        details = details.filter(pc.invert(pc.is_in(details["item_id"], item_ids)))
    return create_run(run.info, run.items.take(np.flatnonzero(is_retained)), retained_results, details)
