"""Small SVG charts as data URLs, for table cells and HTML. They need no charting library."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from urllib.parse import quote

import numpy as np

from evaldash.charts.style import BETTER_COLOUR, CAUTION_COLOUR, NEUTRAL_COLOUR, WORSE_COLOUR
from evaldash.model.arrays import FloatArray

STRIP_LEGEND = "One bar per run, oldest first. Short and blue: passed. Tall and red: failed. Dot: no score."

# Sizes are in pixels.
_BAR_STYLES = {"P": (BETTER_COLOUR, 7), "F": (WORSE_COLOUR, 16), ".": (NEUTRAL_COLOUR, 2)}  # colour, height
_BAR_SPACING = 7
_STRIP_HEIGHT = 24
_SPARKLINE_WIDTH = 220
_SPARKLINE_HEIGHT = 36
_SPARKLINE_PADDING = 4


@lru_cache(4096)
def render_outcome_strip(outcomes: str) -> str:
    """Return a bar for each character of `outcomes`: P for a pass, F for a failure, a dot for no score."""
    paths = []
    for symbol, (colour, height) in _BAR_STYLES.items():
        bars = "".join(
            f"M{_BAR_SPACING * (index + 0.5)} 20v-{height}"
            for index, outcome in enumerate(outcomes)
            if outcome == symbol
        )
        if bars:
            paths.append(f"<path stroke='{colour}' stroke-width='5' d='{bars}'/>")
    return _encode_svg(_BAR_SPACING * len(outcomes), _STRIP_HEIGHT, "".join(paths))


def render_sparkline(scores: FloatArray, breaks: Collection[int] = (), marks: Sequence[int] = ()) -> str:
    """Return a line chart that is scaled to its own range.

    Args:
        scores: One score per run. NaN is skipped.
        breaks: The indices before which the line is interrupted.
        marks: The indices at which to draw a vertical line.
    """
    scored_indices = np.flatnonzero(~np.isnan(scores))
    if not len(scored_indices):
        return _encode_svg(_SPARKLINE_WIDTH, _SPARKLINE_HEIGHT, "")
    low, high = float(np.nanmin(scores)), float(np.nanmax(scores))
    # Spaced from the right, so that a single score is at the right edge.
    x = np.linspace(_SPARKLINE_WIDTH - _SPARKLINE_PADDING, _SPARKLINE_PADDING, len(scores))[::-1]
    y = np.full(len(scores), _SPARKLINE_HEIGHT / 2)
    if high > low:
        y = np.interp(scores, [low, high], [_SPARKLINE_HEIGHT - _SPARKLINE_PADDING, _SPARKLINE_PADDING])

    segment_indices = np.searchsorted(sorted(breaks), scored_indices, "right")
    commands = np.where(np.diff(segment_indices, prepend=-1) == 0, "L", "M")
    line = "".join(
        f"{command}{x[index]:.1f} {y[index]:.1f}"
        for command, index in zip(commands, scored_indices, strict=True)
    )
    mark_lines = "".join(f"M{x[index]:.1f} 0v{_SPARKLINE_HEIGHT}" for index in marks)
    is_isolated = np.bincount(segment_indices)[segment_indices] == 1  # no line passes through these scores
    points = "".join(
        f"<circle cx='{x[index]:.1f}' cy='{y[index]:.1f}' r='3' fill='{BETTER_COLOUR}'/>"
        for index in np.union1d(scored_indices[is_isolated], scored_indices[-1:])
    )
    return _encode_svg(
        _SPARKLINE_WIDTH,
        _SPARKLINE_HEIGHT,
        f"<path d='{mark_lines}' stroke='{CAUTION_COLOUR}' stroke-width='1.5' stroke-dasharray='3 2'/>"
        f"<path d='{line}' fill='none' stroke='{BETTER_COLOUR}' stroke-width='1.6' stroke-linejoin='round' "
        f"stroke-linecap='round'/>{points}",
    )


def _encode_svg(width: int, height: int, body: str) -> str:
    svg = f"<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}'>{body}</svg>"
    return "data:image/svg+xml," + quote(svg, safe=" =:/'")
