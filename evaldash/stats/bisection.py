"""Bisection on a monotone predicate."""

from collections.abc import Callable


def find_threshold(
    predicate: Callable[[float], bool], start: float, end: float, iterations: int = 40
) -> float:
    """Return the point between `start` and `end` from which `predicate` is true.

    Unlike a root finder, this accepts step functions and returns a point on the true side.

    Args:
        predicate: False near `start` and true near `end`, with one transition.
        start: The false end of the interval. It may exceed `end`.
        end: The true end, returned if `predicate` is true nowhere before it.
        iterations: The number of times the interval is halved.
    """
    for _ in range(iterations):
        midpoint = (start + end) / 2
        if predicate(midpoint):
            end = midpoint
        else:
            start = midpoint
    return end
