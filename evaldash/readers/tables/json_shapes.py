"""Classify a JSON object as one result, a wrapper of results, or a map keyed by item, run or metric."""

from collections.abc import Callable, Collection
from itertools import islice
from typing import Any

from evaldash.errors import InputError, format_name_list
from evaldash.model.read_options import JsonKeyKind, ReadOptions
from evaldash.questions import AmbiguousInputError, Choice
from evaldash.readers import names
from evaldash.readers.names import has_digit
from evaldash.readers.numbers import VERDICT_SCORES, is_score_text
from evaldash.readers.source import UnrecognizedFileError
from evaldash.readers.tables.objects import format_cell

type JsonObject = dict[str, Any]

NO_RESULTS_REASON = "it holds no list of objects and no map from items to scores"
_TOTALS_REASON = "it holds totals, not a score for each item; if its keys are items, pass --keys items"
_RESULTS_KEYS = (
    "results",
    "scores",
    "items",
    "rows",
    "records",
    "samples",
    "data",
    "runs",
    "cases",
    "examples",
)
_ATTEMPTS_KEYS = ("score", "scores", "metrics", "results", "runs", "samples", "trials", "attempts", "repeats")
_FAILURE_KEYS = ("failures", "failed", "errors", "misses", "wrong", "mistakes")
_METRICS_KEYS = ("scores", "metrics")
_SAMPLE_SIZE = 1000
_MAJORITY_SAMPLE_SIZE = 200
_MIN_ITEMS_PER_RUN = 2  # a map of maps with more inner keys per outer key is keyed by run
_MAX_RECORD_KEYS = 200  # an object with more keys is a map, not one record


def has_item_columns(row: JsonObject, options: ReadOptions) -> bool:
    """Return whether the keys of `row` are column names, and not item ids that resemble field names."""
    if (id_column := options.map.get("item_id")) is not None:
        return names.to_key(id_column.split("+")[0]) in map(names.to_key, row)
    if options.keys or len(row) > _MAX_RECORD_KEYS:
        return False
    id_keys = _find_id_keys(row)
    if not id_keys:
        return False
    if any(names.to_key(key) not in names.GENERIC_ID_NAMES for key in id_keys):
        return any(map(names.is_metric, row)) or not all(map(_is_score, row.values()))
    scores = [value for key, value in row.items() if names.is_metric(key)]
    are_all_collections = all(map(is_collection, row.values()))
    return any(
        are_all_collections
        or not is_collection(value)
        or (isinstance(value, dict) and any(map(names.is_metric, value)))
        for value in scores
    )


def find_attempts_key(row: JsonObject) -> str | None:
    """Return the key under which the item `row` lists its repeats, runs or metrics, if it has no score."""
    list_keys = [key for key in _ATTEMPTS_KEYS if isinstance(row.get(key), list) and row[key]]
    if not list_keys or not any(not is_collection(row[key]) for key in _find_id_keys(row)):
        return None
    if any(names.is_metric(key) and not isinstance(value, list) for key, value in row.items()):
        return None
    key = list_keys[0]
    first = row[key][0]
    if not isinstance(first, dict):
        return key if key in ("score", "scores") and _is_score(row[key]) else None
    are_metrics = False
    if (name_key := find_metric_name_key(first)) is not None:
        matching_names = [str(attempt.get(name_key)) for attempt in _filter_objects(row[key])]
        are_metrics = _is_true_for_majority(matching_names, names.is_metric) or (
            key in _METRICS_KEYS and not _is_true_for_majority(matching_names, has_digit)
        )
    are_repeats = not _find_id_keys(first) and _is_true_for_majority(
        first, lambda name: names.match_field(name) or names.is_metric(name)
    )
    return key if any(map(names.is_metric, first)) and (are_metrics or are_repeats) else None


def find_metric_name_key(attempt: JsonObject) -> str | None:
    """Return the key of `attempt` that may hold a metric name, as in `{"name": "f1", "value": 0.5}`."""
    keys = _find_id_keys(attempt)
    return keys[0] if keys in (["name"], ["key"]) else None


def has_nested_rows(record: JsonObject, source_name: str, options: ReadOptions) -> bool:
    """Return whether `record`, an element of a list, expands to multiple rows."""
    if find_attempts_key(record):
        return True
    if not has_item_columns(record, options):
        if options.keys == "items" or (results_key := find_results_key(record, source_name, options)) is None:
            return False
        return (
            bool(options.keys) or isinstance(record[results_key], list) or _is_run_record(record, results_key)
        )
    has_generic_id = "item_id" not in options.map and all(
        names.to_key(key) in names.GENERIC_ID_NAMES for key in _find_id_keys(record)
    )
    if (
        has_generic_id
        and (children := _find_nested_table(record, options))
        and any(map(names.is_metric, children[0]))
    ):
        examples = [format_cell(record[key], source_name) for key in _find_id_keys(record)]
        raise AmbiguousInputError(
            "keys",
            f"{source_name}: a record has a score and also lists results. What are such records?",
            [
                Choice(label=kind.capitalize(), examples=examples, arguments={"keys": kind})
                for kind in ("runs", "items")
            ],
        )
    return False


def _is_run_record(record: JsonObject, results_key: str) -> bool:
    """Return whether `record[results_key]` maps a run's items, as opposed to an item's metrics."""
    if _is_true_for_majority(record[results_key], lambda key: has_digit(key) and not names.is_metric(key)):
        return True
    if id_keys := _find_id_keys(record):
        return names.is_run(str(record[id_keys[0]]))
    others = [key for key in record if key != results_key]
    return all(names.match_field(key) or names.is_setting(key) for key in others)


def find_results_key(node: JsonObject, source_name: str, options: ReadOptions) -> str | None:
    """Return the key of `node` that contains its results, or None if `node` is not such a wrapper."""
    if has_item_columns(node, options) and not _find_nested_table(node, options):
        return None
    table_keys = [
        key for key, value in node.items() if _is_table(value, options) or _is_grouped_by_item(value)
    ]
    if len(table_keys) < len(node) and table_keys and all(key.lower() in _FAILURE_KEYS for key in table_keys):
        raise UnrecognizedFileError(f"it lists only the items under {table_keys[0]!r}, and not the others")
    matching_names = [
        key
        for key in table_keys or node
        if key.lower() in _RESULTS_KEYS and is_collection(node[key]) and node[key]
    ]
    if len(table_keys) == len(node) > 1 and not matching_names:
        return None  # a list for each run or bucket
    keys = matching_names or table_keys
    if len(keys) > 1:
        raise InputError(
            f"{source_name} holds results under {format_name_list(keys)}; save each in a file of its own."
        )
    return keys[0] if keys else None


def is_column_oriented(node: JsonObject) -> bool:
    """Return whether `node` maps column names to objects with one index, as pandas' `orient="columns"`."""
    first, *other_columns = node.values()
    return (
        isinstance(first, dict)
        and all(isinstance(cells, dict) and cells.keys() == first.keys() for cells in other_columns)
        and any(names.is_field(key, "score") or names.is_tuple(key) for key in node)
        and not _are_metrics(node)
        and not any(map(names.is_metric, islice(first, _SAMPLE_SIZE)))
    )


def classify_keys(node: JsonObject, source_name: str, options: ReadOptions, is_nested: bool) -> JsonKeyKind:
    """Return what the keys of `node` identify. `is_nested` means that it belongs to one run or metric."""
    if options.keys and not is_nested:
        return options.keys
    keys = _infer_key_kind(node, source_name, options, is_nested)
    if keys == "runs" and len(node) > 1 and not all(map(names.is_run, node)):
        # Runs have items in common. Disjoint sets of items could be the buckets of one run.
        items = [_collect_item_ids(_find_nested_table(part, options) or part) for part in node.values()]
        if len(set().union(*items)) == sum(map(len, items)):
            raise _build_keys_question(source_name, node, "buckets")
    return keys


def _collect_item_ids(part: Any) -> set[str]:
    if isinstance(part, list):
        return {str(row[key]) for row in _filter_objects(part) for key in _find_id_keys(row)}
    return set(part) if isinstance(part, dict) else set()


def _infer_key_kind(node: JsonObject, source_name: str, options: ReadOptions, is_nested: bool) -> JsonKeyKind:
    """Return what the keys of `node` identify, from the shape of its values."""
    if _is_grouped_by_item(node):
        return "items"
    values = list(islice(node.values(), _SAMPLE_SIZE))
    if all(_is_table(value, options) for value in values):
        are_verdicts = bool(node.keys() & VERDICT_SCORES)
        return "metrics" if _are_metrics(node) and not are_verdicts else "runs"
    if all(_is_run_wrapper(value, options) for value in values):
        return "runs"
    if not any(isinstance(value, dict) for value in values):
        if not options.keys:
            _check_item_score_map(node)
        return "items"

    children = {key: value for child in _filter_objects(values) for key, value in child.items()}
    if _are_column_names(children):
        return _classify_keys_of_records(node, children, options)
    if _are_metrics(node):
        return "metrics"
    if is_nested or all(map(names.is_run, children)):
        return "items"
    if not all(isinstance(value, dict) for value in values):
        raise UnrecognizedFileError(NO_RESULTS_REASON)
    return _classify_keys_of_maps(node, children, source_name)


def _is_run_wrapper(value: Any, options: ReadOptions) -> bool:
    return bool(_find_nested_table(value, options)) and not has_item_columns(value, options)


def _are_column_names(keys: Collection[str]) -> bool:
    return (
        _is_true_for_majority(keys, names.match_field)
        or _is_true_for_majority(keys, names.is_metric)
        or any(names.is_field(key, "score") for key in keys)
    )


def _classify_keys_of_records(node: JsonObject, children: JsonObject, options: ReadOptions) -> JsonKeyKind:
    """Classify the keys of `node`, whose values are records. `children` is the union of those records."""
    are_runs_or_metrics = _is_true_for_majority(node, names.is_run) or _is_true_for_majority(
        node, names.is_metric
    )
    if options.keys or not are_runs_or_metrics:
        return "items"
    if any(key.lower() in _RESULTS_KEYS and is_collection(value) for key, value in children.items()):
        return "runs"
    raise UnrecognizedFileError(_TOTALS_REASON)


def _classify_keys_of_maps(node: JsonObject, children: JsonObject, source_name: str) -> JsonKeyKind:
    """Classify the keys of `node`, a map of maps: either runs by item, or items by run."""
    has_numbered_keys = _is_true_for_majority(node, has_digit)
    has_numbered_children = _is_true_for_majority(children, has_digit)
    if all(map(names.is_run, node)) or (has_numbered_children and not has_numbered_keys):
        return "runs"

    nested_objects = _filter_objects(children.values())
    if not nested_objects:
        _check_item_score_map(children)
    elif not any(names.is_metric(key) for value in nested_objects for key in value):
        raise UnrecognizedFileError(NO_RESULTS_REASON)

    if len(children) > _MIN_ITEMS_PER_RUN * len(node):
        return "runs"
    if has_numbered_keys and not has_numbered_children:
        return "items"
    raise _build_keys_question(source_name, node, "items")


def _are_metrics(node: JsonObject) -> bool:
    return all(names.is_metric(key) and not names.is_tuple(key) for key in node)


def _build_keys_question(source_name: str, node: JsonObject, alternative: JsonKeyKind) -> AmbiguousInputError:
    choices = [
        Choice(label=kind.capitalize(), examples=list(node), arguments={"keys": kind})
        for kind in ("runs", alternative)
    ]
    return AmbiguousInputError("keys", f"{source_name}: what do its keys identify?", choices)


def _check_item_score_map(node: JsonObject) -> None:
    """Raise `UnrecognizedFileError` if `node` looks like settings or totals, and not scores by item id."""
    sample = dict(islice(node.items(), _SAMPLE_SIZE))
    has_numbered_keys = _is_true_for_majority(sample, has_digit)
    matching_names = [
        key for key in sample if names.is_metric(key) or names.is_never_metric(key) or names.match_field(key)
    ]
    scores = [value for value in sample.values() if _is_score(value)]
    is_outside_unit_range = any(
        isinstance(value, int | float) and (value < 0 or value > 1) for value in scores
    )
    if len(scores) * 2 < len(sample) or not (
        has_numbered_keys or (len(matching_names) * 2 < len(sample) and not is_outside_unit_range)
    ):
        raise UnrecognizedFileError(
            "it looks like settings or totals; if it maps items to scores, pass --keys items"
        )
    if _is_true_for_majority(sample, names.is_metric) or _is_true_for_majority(sample, names.is_model):
        raise UnrecognizedFileError(_TOTALS_REASON)


def is_collection(value: Any) -> bool:
    """Return whether `value` is a JSON object or array."""
    return isinstance(value, dict | list)


def _find_id_keys(row: JsonObject) -> list[str]:
    return [key for key in row if names.is_field(key, "item_id", "input")]


def _filter_objects(values: Collection[Any]) -> list[JsonObject]:
    return [value for value in values if isinstance(value, dict)]


def _is_score(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(not isinstance(element, list) and _is_score(element) for element in value)
    return not isinstance(value, dict) and is_score_text(format_cell(value, ""))


def _is_table(value: Any, options: ReadOptions) -> bool:
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    return has_item_columns(value[0], options) or find_attempts_key(value[0]) is not None


def _is_grouped_by_item(node: Any) -> bool:
    """Return whether `node` maps each item's id to a list of its attempts, which repeat that id."""
    if not (isinstance(node, dict) and node):
        return False
    for item_id, attempts in islice(node.items(), _MAJORITY_SAMPLE_SIZE):
        first = attempts[0] if isinstance(attempts, list) and attempts else None
        if not (isinstance(first, dict) and any(str(first[key]) == item_id for key in _find_id_keys(first))):
            return False
    return True


def _find_nested_table(node: Any, options: ReadOptions) -> list[JsonObject] | None:
    candidates = (node.get(key) for key in _RESULTS_KEYS) if isinstance(node, dict) else ()
    return next((rows for rows in candidates if _is_table(rows, options)), None)


def _is_true_for_majority(keys: Collection[str], predicate: Callable[[str], Any]) -> bool:
    """Return whether more than half of a sample of `keys` satisfy `predicate`."""
    sample = list(islice(keys, _MAJORITY_SAMPLE_SIZE))
    return sum(bool(predicate(key)) for key in sample) * 2 > len(sample)
