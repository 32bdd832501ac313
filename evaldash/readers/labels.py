"""Reading a table of human labels: `run_id`, `item_id` and `score`, and optionally `random` and `output`."""

import math
from typing import Any, NamedTuple

from evaldash.errors import InputError
from evaldash.model.read_options import ReadOptions
from evaldash.model.run import Run
from evaldash.readers.numbers import parse_flag
from evaldash.readers.reading import read_results


class LabelRow(NamedTuple):
    """One labelled item. Several rows for the same run and item are averaged."""

    run_id: str | None  # None if the table has no such column
    item_id: str
    score: float
    is_random: bool
    output: str | None  # the output that the person read, if the table has it


def read_label_rows(source: Any) -> list[LabelRow]:
    """Return the rows that have a score. Without a `random` column, all count as sampled at random.

    Args:
        source: A path or a data frame, in any tabular format that holds results.
    """
    result = read_results(source, ReadOptions(scores=("score",)))
    if "item_id" not in result.mapping:
        raise InputError(
            f"{result.source} has no `item_id` column, so its labels cannot be matched to items."
        )
    rows = []
    for run in result.runs:
        run_id = run.info.run_id if "run_id" in result.mapping else None
        for item_id, score, is_random, output in zip(
            run.items.ids.to_pylist(),
            run.scores[run.info.primary].value.tolist(),
            _parse_random_flags(run, result.source, has_column="random" in result.columns),
            run.get_column("output").to_pylist() if run.has_column("output") else [None] * len(run.items),
            strict=True,
        ):
            if not math.isnan(score):
                rows.append(LabelRow(run_id, item_id, score, is_random, output))
    return rows


def _parse_random_flags(run: Run, source_name: str, *, has_column: bool) -> list[bool]:
    if not run.has_column("random"):
        return [not has_column] * len(run.items)
    flags = []
    for text in run.get_column("random").to_pylist():
        try:
            flags.append(parse_flag(text or ""))
        except ValueError:
            raise InputError(
                f"{source_name}: column `random` has {text!r}; expected true or false."
            ) from None
    return flags
