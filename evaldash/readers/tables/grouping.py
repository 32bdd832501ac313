"""Partition a table's rows into runs. Rows of one item are repeats only if no column distinguishes them."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec import Struct

from evaldash.model.arrays import BoolArray, IntArray
from evaldash.model.metric import Status
from evaldash.model.read_options import DuplicateMode, ReadOptions
from evaldash.model.run_info import PROVENANCE_FIELDS
from evaldash.questions import AmbiguousInputError, Choice
from evaldash.readers import names
from evaldash.readers.columns import Column, combine_keys, mark_group_starts
from evaldash.readers.dates import NO_TIME
from evaldash.readers.tables.fields import ParsedFields

type Rows = slice | IntArray

_RUN_FIELDS = ("model", "commit", "branch", "pull_request", *PROVENANCE_FIELDS)
_ITEM_FIELDS = ("bucket", "input", "expected")
_MAX_RUN_DURATION_MICROSECONDS = 12 * 3600 * 10**6
_MAX_SLICE_COUNT = 100_000
_MAX_CROSSED_CELLS_PER_ROW = 1.25  # tolerates some missing rows
_DUPLICATE_CHOICES = (
    Choice(label="Retries, of which the last counts", arguments={"duplicates": "last"}),
    Choice(label="Repeats, which are averaged", arguments={"duplicates": "repeats"}),
)


class RunGroup(Struct, frozen=True):
    """The rows of one run."""

    rows: Rows
    discriminators: tuple[str, ...] = ()  # the values that distinguish it from groups with the same run id

    @property
    def row_count(self) -> int:
        return int(self.rows.stop - self.rows.start) if isinstance(self.rows, slice) else len(self.rows)

    @property
    def row_indices(self) -> IntArray:
        """The table's row indices, as an array."""
        return np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, slice) else self.rows

    def get_table_row(self, index: int) -> int:
        """Return the table's row index for the group's row `index`."""
        return int(self.rows.start + index if isinstance(self.rows, slice) else self.rows[index])


class _DuplicatePairs(Struct, frozen=True):
    """The pairs of a group's rows that have the same item, metric and repeat, as indices into the group."""

    earlier: IntArray
    later: IntArray

    def mark_differences(self, codes: IntArray) -> BoolArray:
        """Return a mask of the pairs whose `codes` are both non-empty and differ."""
        earlier_codes = codes[self.earlier]
        later_codes = codes[self.later]
        return np.asarray((earlier_codes != later_codes) & (earlier_codes > 0) & (later_codes > 0))


def group_runs(fields: ParsedFields, options: ReadOptions) -> Iterator[RunGroup]:
    """Yield the rows of each run.

    Args:
        fields: The parsed table.
        options: The import options, of which `run_id` and `duplicates` apply.

    Raises:
        AmbiguousInputError: If rows of one item may be something other than repeats.
    """
    keys = [fields.texts[name].codes for name in ("suite", "run_id") if name in fields.texts]
    system = fields.texts.get("system")
    has_run_ids = options.run_id is not None or "run_id" in fields.texts
    partitions = _partition_rows(combine_keys(keys)) if keys else [slice(0, len(fields.table))]
    for rows in partitions:
        group = RunGroup(rows)
        subgroups = _split_group(group, system) if system and not system.take(rows).is_constant else [group]
        for subgroup in subgroups:
            yield from _split_runs(fields, subgroup, options.duplicates, ignore_timestamps=has_run_ids)


def _partition_rows(key: IntArray) -> list[Rows]:
    """Return the rows for each value of `key`: as slices, which avoid copies, if they are contiguous."""
    start_indices = np.flatnonzero(mark_group_starts(key))
    if len(start_indices) < _MAX_SLICE_COUNT and len(set(key[start_indices].tolist())) == len(start_indices):
        boundaries = [*start_indices.tolist(), len(key)]
        return [slice(start, stop) for start, stop in pairwise(boundaries)]
    order = np.argsort(key, kind="stable")
    return list(np.split(order, np.flatnonzero(mark_group_starts(key[order]))[1:]))


def _split_group(group: RunGroup, column: Column) -> Iterator[RunGroup]:
    """Yield a subgroup of `group` for each value of `column`."""
    rows = group.row_indices
    for indices in _partition_rows(column.codes[rows]):
        subgroup_rows = rows[indices]
        yield RunGroup(subgroup_rows, (*group.discriminators, column[subgroup_rows[0]]))


def _split_runs(
    fields: ParsedFields, group: RunGroup, duplicate_mode: DuplicateMode | None, *, ignore_timestamps: bool
) -> Iterator[RunGroup]:
    """Split `group` until its duplicate items are repeats. Raise a question if they are ambiguous."""
    pairs = _find_duplicate_pairs(fields, group)
    if not len(pairs.later):
        yield group
        return

    discriminator = _find_run_discriminator(fields, group, pairs)
    if discriminator is None:
        _check_item_columns(fields, group, pairs)
    if discriminator is None and not ignore_timestamps and _has_run_timestamps(fields, group, pairs):
        discriminator = fields.timestamp_labels
        ignore_timestamps = True
    if discriminator is not None:
        for subgroup in _split_group(group, discriminator):
            yield from _split_runs(fields, subgroup, duplicate_mode, ignore_timestamps=ignore_timestamps)
        return

    if duplicate_mode is None and not ignore_timestamps:
        _check_timestamps(fields, group, pairs)
    if duplicate_mode is None:
        _check_crossed_labels(fields, group, pairs)
        _check_appended_rows(fields, group, pairs)
    if duplicate_mode == "last":
        group = RunGroup(np.delete(group.row_indices, pairs.earlier), group.discriminators)
    yield group


def _find_duplicate_pairs(fields: ParsedFields, group: RunGroup) -> _DuplicatePairs:
    key_columns = [
        fields.texts[name].codes[group.rows] for name in ("item_id", "metric") if name in fields.texts
    ]
    if not key_columns[0].all():  # validation reports the empty id
        return _DuplicatePairs(np.zeros(0, int), np.zeros(0, int))
    if fields.repeat is not None:
        key_columns.append(fields.repeat[group.rows] + 1)
    key = combine_keys(key_columns)
    order = np.argsort(key, kind="stable")
    duplicate_indices = np.flatnonzero(~mark_group_starts(key[order]))
    return _DuplicatePairs(earlier=order[duplicate_indices - 1], later=order[duplicate_indices])


def _find_run_discriminator(fields: ParsedFields, group: RunGroup, pairs: _DuplicatePairs) -> Column | None:
    """Return a run field, such as the model, in which two rows of one item differ."""
    for name in _RUN_FIELDS:
        column = fields.texts.get(name)
        if column is None or not pairs.mark_differences(column.codes[group.rows]).any():
            continue
        if name == "grader":  # the judge's prompt may follow from another column, such as the turn
            _check_item_columns(fields, group, pairs)
        return column
    return None


def _check_item_columns(fields: ParsedFields, group: RunGroup, pairs: _DuplicatePairs) -> None:
    """Raise a question if two rows of one item differ in its input, a setting or a partition."""
    columns = {name: fields.texts[name] for name in _ITEM_FIELDS if name in fields.texts}
    columns |= {
        name: column
        for name, column in fields.labels.items()
        if names.is_setting(name) or names.is_partition(name) or names.is_environment(name)
    }
    for name, column in columns.items():
        is_different = pairs.mark_differences(column.codes[group.rows])
        if is_different.any():
            raise _build_column_question(fields, group, pairs, int(is_different.argmax()), name)


def _mark_distant_pairs(fields: ParsedFields, group: RunGroup, pairs: _DuplicatePairs) -> BoolArray:
    """Return a mask of the pairs whose timestamps are too far apart for one run."""
    if fields.times is None:
        return np.zeros(len(pairs.later), bool)
    times = fields.times[fields.texts["timestamp"].codes[group.rows]]
    earlier_times = times[pairs.earlier]
    later_times = times[pairs.later]
    has_timestamps = (earlier_times != NO_TIME) & (later_times != NO_TIME)
    return np.asarray(has_timestamps & (np.abs(earlier_times - later_times) > _MAX_RUN_DURATION_MICROSECONDS))


def _has_run_timestamps(fields: ParsedFields, group: RunGroup, pairs: _DuplicatePairs) -> bool:
    """Return whether the timestamps identify runs: they are far apart, and rows have them in common."""
    if not _mark_distant_pairs(fields, group, pairs).any():
        return False
    timestamp_count = len(fields.timestamp_labels.take(group.rows).used_codes)
    return timestamp_count <= group.row_count / 2 or fields.texts["item_id"].take(group.rows).is_constant


def _check_timestamps(fields: ParsedFields, group: RunGroup, pairs: _DuplicatePairs) -> None:
    """Raise a question if the timestamps suggest several runs."""
    if fields.times is None:
        return
    is_distant = _mark_distant_pairs(fields, group, pairs)
    timestamps = fields.timestamp_labels.take(group.rows)
    is_crossed = _is_crossed_with_items(timestamps.codes, pairs)
    if not (is_crossed or is_distant.any()):
        return
    run_columns = [
        column
        for name, column in fields.label_columns.items()
        if _is_crossed_with_items(fields.labels[name].codes[group.rows], pairs)
    ]
    if is_crossed:
        run_columns.append(fields.columns["timestamp"])
    choices = [
        Choice(
            label=f"Each {column} is a run",
            examples=fields.table.sample_values(column) if column in fields.table.columns else (),
            arguments={"map": {"run_id": column}},
        )
        for column in run_columns
    ]
    location = _describe_pair(fields, group, pairs, int(is_distant.argmax()))
    question = f"{location}, at different times. What are these rows?"
    if not choices:
        question += " If they belong to different runs, add a column `run_id`."
    raise AmbiguousInputError("duplicates", question, [*choices, *_DUPLICATE_CHOICES])


def _check_crossed_labels(fields: ParsedFields, group: RunGroup, pairs: _DuplicatePairs) -> None:
    """Raise a question if each item occurs once per value of a label, other than a repeat number."""
    for name, column in fields.labels.items():
        is_crossed = _is_crossed_with_items(column.codes[group.rows], pairs)
        if is_crossed and (names.is_run(name) or not _is_repeat_numbering(column.take(group.rows))):
            raise _build_column_question(fields, group, pairs, 0, name)


def _check_appended_rows(fields: ParsedFields, group: RunGroup, pairs: _DuplicatePairs) -> None:
    """Raise a question if only some items occur again further down, with other scores, as after a resume."""
    if fields.repeat is not None or len(np.union1d(pairs.earlier, pairs.later)) == group.row_count:
        return
    scores = next(iter(fields.scores.values())).values[group.rows]
    scores = np.where(fields.status[group.rows] == Status.OK.value, scores, np.nan)
    item_blocks = mark_group_starts(fields.texts["item_id"].codes[group.rows]).cumsum()
    is_appended = item_blocks[pairs.later] != item_blocks[pairs.earlier]
    is_conflicting = is_appended & (np.abs(scores[pairs.later] - scores[pairs.earlier]) > 0)
    if "seed" in fields.texts:
        is_conflicting &= ~pairs.mark_differences(fields.texts["seed"].codes[group.rows])
    if is_conflicting.any():
        location = _describe_pair(fields, group, pairs, int(is_conflicting.argmax()))
        question = f"{location}, with different scores, while other items occur once. What are these rows?"
        raise AmbiguousInputError("duplicates", question, _DUPLICATE_CHOICES)


def _is_crossed_with_items(codes: IntArray, pairs: _DuplicatePairs) -> bool:
    """Return whether each item occurs about once per value in `codes`, as it would per run or metric."""
    item_count = len(codes) - len(pairs.later)
    if item_count < 2 or not codes.all() or (codes[pairs.earlier] == codes[pairs.later]).any():
        return False
    return len(np.unique(codes)) * item_count <= _MAX_CROSSED_CELLS_PER_ROW * len(codes)


def _is_repeat_numbering(column: Column) -> bool:
    """Return whether the values of `column` are consecutive integers from 0 or 1."""
    distinct_values = set(column.get_distinct_values())
    return any(
        distinct_values == set(map(str, range(first, first + len(distinct_values)))) for first in (0, 1)
    )


def _describe_pair(fields: ParsedFields, group: RunGroup, pairs: _DuplicatePairs, pair_index: int) -> str:
    table = fields.table
    first_row = group.get_table_row(pairs.earlier[pair_index])
    second_row = group.get_table_row(pairs.later[pair_index])
    location = f"{table.name}, {table.locate_row(first_row)} and {table.locate_row(second_row)}"
    return f"{location}: item {fields.texts['item_id'][first_row]!r} occurs twice"


def _build_column_question(
    fields: ParsedFields, group: RunGroup, pairs: _DuplicatePairs, pair_index: int, name: str
) -> AmbiguousInputError:
    """Return the question of what the field or label `name` identifies, in which duplicate items differ."""
    column = fields.label_columns.get(name) or fields.columns[name]
    values = (fields.labels.get(name) or fields.texts[name]).take(group.rows).get_distinct_values()
    field_by_kind = {
        "Items": "item_id",
        "Runs": "run_id",
        "Systems": "system",
        "Metrics": "metric",
        "Repeats": "repeat",
    }
    mapped_columns = {"item_id": fields.columns.get("input"), **fields.columns}
    choices = [
        Choice(
            label=kind,
            examples=values,
            arguments={"map": {field: "+".join(filter(None, [mapped_columns.get(field), column]))}},
        )
        for kind, field in field_by_kind.items()
    ]
    location = _describe_pair(fields, group, pairs, pair_index)
    question = f"{location}, with different values of {column!r}. What do these values identify?"
    return AmbiguousInputError("duplicates", question, choices)
