"""An interval plot as inline SVG, so that a report needs no charting library."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from evaldash.model.formatting import truncate_middle
from evaldash.reports.blocks import Chart
from evaldash.reports.html import escape_html

# In pixels.
_WIDTH = 940
_PLOT_LEFT = 270
_PLOT_RIGHT = 740
_ROW_HEIGHT = 22
_TEXT_MARGIN = 12
_AXIS_HEIGHT = 24

_MAX_LABEL_LENGTH = 36
_MAX_TICK_INTERVALS = 7
_AXIS_PADDING_FRACTION = 0.04

_GRID_LINE = Markup('<path d="M{x:.1f} 0V{height}" stroke="var(--rule)"/>')
_REFERENCE_LINE = Markup('<path d="M{x:.1f} 0V{height}" stroke="currentColor" stroke-dasharray="4 3"/>')
_INTERVAL = Markup('<path d="M{low:.1f} {y}H{high:.1f}" stroke="var(--{colour})" stroke-width="2"/>')
_POINT = Markup('<circle cx="{x:.1f}" cy="{y}" r="4.5" fill="var(--{colour})"/>')
_TEXT = Markup('<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{text}</text>')
_SVG = Markup(
    '<svg viewBox="0 0 {width} {height}" width="{width}" role="img" aria-label="{title}">{body}</svg>'
)


@dataclass(frozen=True)
class IntervalRow:
    """A point estimate with its confidence interval."""

    label: str
    value: float
    ci: tuple[float, float] | None
    note: str  # the result in words, so that colour is not the only signal
    colour: str = "none"  # worse, better or none


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float

    def to_pixel(self, value: float) -> float:
        """Return the x coordinate of `value`, clamped to the axis."""
        fraction = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return _PLOT_LEFT + fraction * (_PLOT_RIGHT - _PLOT_LEFT)

    def list_ticks(self) -> list[float]:
        """Return tick values at multiples of 1, 2 or 5 times a power of ten."""
        span = self.high - self.low
        magnitude = 10 ** math.floor(math.log10(span / (_MAX_TICK_INTERVALS - 1)))
        steps = (magnitude * factor for factor in (1, 2, 5, 10))
        step = next(step for step in steps if span / step <= _MAX_TICK_INTERVALS)
        return [step * index for index in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def build_interval_plot(
    title: str,
    rows: Sequence[IntervalRow],
    format_tick: Callable[[float], str],
    reference_value: float | None = None,
) -> Chart:
    """Return a forest plot.

    Args:
        title: The accessible name of the image.
        rows: The estimates, from top to bottom.
        format_tick: Formats a value on the axis.
        reference_value: Where to draw a dashed vertical line, such as at zero change or at a floor.
    """
    axis = _fit_axis(rows, reference_value)
    height = _ROW_HEIGHT * len(rows) + 6
    elements = []
    for tick in axis.list_ticks():
        x = axis.to_pixel(tick)
        elements.append(_GRID_LINE.format(x=x, height=height))
        elements.append(
            _TEXT.format(x=x, y=height + 16, anchor="middle", text=escape_html(format_tick(tick)))
        )
    if reference_value is not None:
        elements.append(_REFERENCE_LINE.format(x=axis.to_pixel(reference_value), height=height))
    for row_index, row in enumerate(rows):
        elements += _render_row(row, axis, y=_ROW_HEIGHT * row_index + 14)
    body = Markup().join(elements)
    return Chart(_SVG.format(width=_WIDTH, height=height + _AXIS_HEIGHT, title=escape_html(title), body=body))


def _fit_axis(rows: Sequence[IntervalRow], reference_value: float | None) -> _Axis:
    values = [value for row in rows for value in (row.value, *(row.ci or ())) if math.isfinite(value)]
    if reference_value is not None:
        values.append(reference_value)
    # The fallbacks give the axis a width when all values are equal.
    padding = (max(values) - min(values)) * _AXIS_PADDING_FRACTION or abs(values[0]) * 0.1 or 0.01
    return _Axis(min(values) - padding, max(values) + padding)


def _render_row(row: IntervalRow, axis: _Axis, y: int) -> list[Markup]:
    label = escape_html(truncate_middle(row.label, _MAX_LABEL_LENGTH))
    text_y = y + 4
    elements = [_TEXT.format(x=_PLOT_LEFT - _TEXT_MARGIN, y=text_y, anchor="end", text=label)]
    if row.ci:
        low, high = map(axis.to_pixel, row.ci)
        elements.append(_INTERVAL.format(low=low, high=high, y=y, colour=row.colour))
    elements.append(_POINT.format(x=axis.to_pixel(row.value), y=y, colour=row.colour))
    elements.append(
        _TEXT.format(x=_PLOT_RIGHT + _TEXT_MARGIN, y=text_y, anchor="start", text=escape_html(row.note))
    )
    return elements
