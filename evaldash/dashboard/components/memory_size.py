"""An estimate of the memory that a result holds, for the cache's size limit."""

import sys
from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any

from msgspec import Struct, structs

from evaldash.api.workspace import Workspace

_SAMPLE_SIZE = 16  # the size of a long collection is extrapolated from this many elements
_ARRAY_OVERHEAD_BYTES = 100


def estimate_size_bytes(value: Any, visited_ids: set[int] | None = None) -> int:
    """Return the approximate deep size of `value`, without the objects whose `id` is in `visited_ids`."""
    visited_ids = set() if visited_ids is None else visited_ids
    if id(value) in visited_ids or isinstance(value, Workspace | type):
        return 0
    visited_ids.add(id(value))
    if hasattr(type(value), "nbytes"):  # NumPy and Arrow
        return int(value.nbytes) + _ARRAY_OVERHEAD_BYTES
    if isinstance(value, Mapping):
        return sys.getsizeof(value) + _estimate_elements(value.values(), visited_ids)
    if isinstance(value, list | tuple | set | frozenset):
        return sys.getsizeof(value) + _estimate_elements(value, visited_ids)
    if isinstance(value, Struct):
        return sum(estimate_size_bytes(field, visited_ids) for field in structs.astuple(value))
    if type(value).__module__.startswith(("evaldash", "__main__")) and hasattr(value, "__dict__"):
        # The list is a copy, because another thread may add a cached property.
        return sum(estimate_size_bytes(field, visited_ids) for field in list(vars(value).values()))
    return sys.getsizeof(value)  # includes the columns of a pandas object


def _estimate_elements(elements: Collection[Any], visited_ids: set[int]) -> int:
    sizes = [estimate_size_bytes(element, visited_ids) for element in list(islice(elements, _SAMPLE_SIZE))]
    return sum(sizes) * len(elements) // max(1, len(sizes))
