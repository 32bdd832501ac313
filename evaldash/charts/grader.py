"""Figures of where a grader disagrees with its reference."""

from collections.abc import Sequence

from evaldash.analysis.grader_audit import ConfusionTable, GraderAgreement, LengthBias
from evaldash.charts import axes, style
from evaldash.charts.style import PlotlySpec
from evaldash.model.formatting import format_count

MAX_BUCKETS = 12

# In pixels.
_ROW_HEIGHT = 30
_MARGIN_HEIGHT = 90


def build_bucket_figure(agreement: GraderAgreement) -> PlotlySpec:
    """Return the disagreement rate in the first `MAX_BUCKETS` of `agreement.bucket_agreements`."""
    buckets = agreement.bucket_agreements[:MAX_BUCKETS]
    return _build_rate_figure([entry.bucket for entry in buckets], [entry.confusion for entry in buckets])


def build_length_figure(bias: LengthBias) -> PlotlySpec:
    """Return the disagreement rate in each bin of output length, shortest first."""
    return _build_rate_figure(
        [f"{length_bin.min_length:,} to {length_bin.max_length:,} characters" for length_bin in bias.bins],
        [length_bin.confusion for length_bin in bias.bins],
    )


def _build_rate_figure(names: Sequence[str], tables: Sequence[ConfusionTable]) -> PlotlySpec:
    """Return a stacked bar for each of `tables`, with the two directions of disagreement."""
    directions = [
        ("Stricter", style.WORSE_COLOUR, [table.stricter for table in tables]),
        ("More lenient", style.BETTER_COLOUR, [table.more_lenient for table in tables]),
    ]
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": direction,
            "x": [count / table.item_count for count, table in zip(counts, tables, strict=True)],
            "y": list(range(len(tables))),
            "marker": {"color": colour},
            "hovertext": [
                f"{direction} on {count:,} of {format_count(table.item_count, 'output')}"
                for count, table in zip(counts, tables, strict=True)
            ],
            "hoverinfo": "text",
        }
        for direction, colour, counts in directions
    ]
    max_rate = max(1 - table.agreement for table in tables)
    return style.build_figure(
        traces,
        xaxis={
            "title": axes.build_title("Disagreement rate"),
            "tickformat": ".1~%",
            "range": [0, 1.05 * max_rate or 1],
            "showgrid": True,
        },
        yaxis=style.build_category_axis(names) | {"range": [len(names) - 0.5, -0.5], "showgrid": False},
        barmode="stack",
        legend=style.LAYOUT["legend"] | {"traceorder": "normal"},
        height=_MARGIN_HEIGHT + _ROW_HEIGHT * len(names),
    )
