"""Errors whose message is intended for the user. The command line prints them and exits with code 2."""

from collections.abc import Iterable
lazy import difflib

_MAX_SUGGESTION_CANDIDATES = 5000  # bounds the time of the fuzzy search


class EvaldashError(Exception):
    """The base class. The message states the cause and the remedy."""


class InputError(EvaldashError):
    """A file, table or argument is invalid."""


class NotFoundError(EvaldashError):
    """A named run, suite, system, metric or item does not exist."""


class StoreError(EvaldashError):
    """The store cannot be read or written, or a stored run is corrupt."""


class ConflictError(EvaldashError):
    """A write was rejected because its target already has different content."""


def format_name_list(names: Iterable[object], max_names: int = 8) -> str:
    """Return the first `max_names` of `names` and a count of the rest: `a, b, c and 4 more`."""
    texts = [str(name) for name in names]
    suffix = f" and {len(texts) - max_names:,} more" if len(texts) > max_names else ""
    return ", ".join(texts[:max_names]) + suffix


def suggest_name(unknown_name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `known_names` to `unknown_name`, or lists them."""
    names = list(known_names)
    close_matches = difflib.get_close_matches(unknown_name, names[:_MAX_SUGGESTION_CANDIDATES], n=1)
    if close_matches:
        return f"Did you mean {close_matches[0]!r}?"
    return f"Known: {format_name_list(names)}." if names else "There are none."
