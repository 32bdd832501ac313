"""Figures of a ranking: score against cost, scores by bucket, and each system over time."""

import math
from collections.abc import Sequence
from itertools import cycle, pairwise

import numpy as np

from evaldash.analysis.ranking import RankedSystem, Ranking
from evaldash.analysis.score_series import SystemSeries
from evaldash.charts import axes, style
from evaldash.charts.style import PlotlySpec
from evaldash.model.arrays import IntArray
from evaldash.model.formatting import format_count, format_score, format_score_interval
from evaldash.model.metric import Metric
from evaldash.model.provenance import find_provenance_changes
from evaldash.reports.ranking import COST, format_rank_interval

MAX_HEATMAP_BUCKETS = 12
DEFAULT_LINE_COUNT = 5

_MIN_LOG_COST_RATIO = 10  # of the highest cost to the lowest
_MAX_RUNS_WITH_LARGE_MARKERS = 100
_LINE_SYMBOLS = ("circle", "square", "diamond", "pentagon", "cross", "x", "star")
_HEATMAP_ROW_HEIGHT = 26  # pixels
_HEATMAP_HEADER_HEIGHT = 56
# Two labels overlap if their points are closer than these fractions of the x-axis and the y-axis.
_LABEL_WIDTH_FRACTION = 0.13
_LABEL_HEIGHT_FRACTION = 0.09


def list_systems_with_cost(ranking: Ranking) -> list[RankedSystem]:
    """Return the systems that `build_cost_figure` plots. A point's `customdata` is an index of this list."""
    return [system for system in ranking.systems if system.cost is not None]


def build_cost_figure(ranking: Ranking) -> PlotlySpec:
    """Return each system's score against its cost, with the frontier. Some system must have a cost."""
    metric = ranking.metric
    systems = list_systems_with_cost(ranking)
    costs = np.array([system.cost for system in systems], float)
    is_logarithmic = bool(costs.min() > 0 and costs.max() >= _MIN_LOG_COST_RATIO * costs.min())
    positions = np.log10(costs) if is_logarithmic else costs
    x_margin = 0.1 * (np.ptp(positions) or abs(positions[0]) or 1)
    x_limits = [positions.min() - x_margin, positions.max() + x_margin]
    y_limits = axes.compute_score_range(
        metric, np.array([value for system in systems for value in (system.score, *(system.ci or ()))])
    )

    traces = [
        axes.build_line_trace(
            [system.cost for system in ranking.frontier],
            [system.score for system in ranking.frontier],
            "Frontier",
            style.CAUTION_COLOUR,
            hoverinfo="skip",
            showlegend=len({system.cost for system in ranking.frontier}) > 1,  # one point draws no line
        )
    ]
    traces[0]["line"]["shape"] = "hv"  # a step line is the best score that each budget buys
    traces += [
        _build_cost_trace(metric, systems, is_tied=is_tied)
        for is_tied in (True, False)
        if any(system.tied_with_best == is_tied for system in systems)
    ]
    x_title = "Cost per item (log scale)" if is_logarithmic else "Cost per item"
    x_axis = style.build_score_axis(COST) | {"title": axes.build_title(x_title), "range": x_limits}
    if is_logarithmic:
        x_axis |= {"type": "log", "tickvals": _list_log_ticks(x_limits), "tickformat": "~g"}
    return style.build_figure(
        traces,
        xaxis=x_axis | {"zeroline": False},
        yaxis=axes.build_score_axis(metric, y_limits, title=axes.build_title(metric.name)),
        annotations=_build_point_labels(systems, positions.tolist(), x_limits, y_limits),
        hovermode="closest",
        showlegend=True,
        height=420,
    )


def build_bucket_heatmap(ranking: Ranking) -> PlotlySpec:
    """Return each system's score in the `MAX_HEATMAP_BUCKETS` largest buckets. Better scores are bluer."""
    metric = ranking.metric
    item_counts = ranking.bucket_item_counts
    buckets = sorted(item_counts, key=lambda bucket: -item_counts[bucket])[:MAX_HEATMAP_BUCKETS]
    scores = [[system.bucket_scores[bucket] for bucket in buckets] for system in ranking.systems]
    # Translucent colours keep the text legible on either theme.
    colours = [
        style.apply_opacity(style.WORSE_COLOUR, 0.55),
        style.apply_opacity(style.NEUTRAL_COLOUR, 0.1),
        style.apply_opacity(style.BETTER_COLOUR, 0.55),
    ]
    trace = {
        "type": "heatmap",
        "z": scores,
        "hovertext": [
            [
                f"<b>{style.escape_label(system.system)}</b><br>{style.escape_label(bucket)}: "
                f"{format_score(metric, system.bucket_scores[bucket])} on "
                f"{format_count(item_counts[bucket], 'item')}"
                for bucket in buckets
            ]
            for system in ranking.systems
        ],
        "hoverinfo": "text",
        "colorscale": list(zip((0, 0.5, 1), colours[:: int(metric.sign)], strict=True)),
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    if metric.is_rate:
        trace |= {"zmin": 0, "zmax": 1}
    # A text trace takes the theme's colour, whereas a heatmap's own text ignores the cell's opacity.
    cell_labels = {
        "type": "scatter",
        "mode": "text",
        "x": list(range(len(buckets))) * len(scores),
        "y": [row_index for row_index in range(len(scores)) for _ in buckets],
        "text": [format_score(metric, score) for row in scores for score in row],
        "hoverinfo": "skip",
    }
    bare_axis = {"showgrid": False, "ticks": "", "fixedrange": True}
    bucket_axis = style.build_category_axis(buckets, max(10, 110 // len(buckets)))
    bucket_axis["ticktext"] = [
        f"{label}<br>{format_count(item_counts[bucket], 'item')}"
        for label, bucket in zip(bucket_axis["ticktext"], buckets, strict=True)
    ]
    system_axis = style.build_category_axis([system.system for system in ranking.systems])
    return style.build_figure(
        [trace, cell_labels],
        xaxis=bare_axis | bucket_axis | {"side": "top", "range": [-0.5, len(buckets) - 0.5], "tickangle": 0},
        yaxis=bare_axis | system_axis | {"range": [len(scores) - 0.5, -0.5]},
        showlegend=False,
        height=_HEATMAP_HEADER_HEIGHT + _HEATMAP_ROW_HEIGHT * len(scores),
    )


def select_default_series(all_series: Sequence[SystemSeries], ranking: Ranking | None) -> list[SystemSeries]:
    """Return the first `DEFAULT_LINE_COUNT` of `all_series`, preferring the systems of `ranking`."""
    ranked_ids = {system.run.run_id for system in ranking.systems} if ranking else set()
    by_priority = sorted(
        all_series, key=lambda series: ranked_ids.isdisjoint(run.run_id for run in series.runs)
    )
    return by_priority[:DEFAULT_LINE_COUNT]


def build_history_figure(all_series: Sequence[SystemSeries], metric: Metric) -> PlotlySpec:
    """Return a line for each of `all_series`. A point's `customdata` is its run's id."""
    runs = sorted((run for series in all_series for run in series.runs), key=lambda run: run.sort_key)
    axis = axes.TimeAxis(runs, shared_times=True)
    limits = axes.compute_score_range(
        metric, *(series.score[series.representative_mask] for series in all_series)
    )
    traces = []
    for series, colour, symbol in zip(all_series, cycle(style.SERIES_COLOURS), cycle(_LINE_SYMBOLS)):
        name = style.escape_label(series.system, 40)
        size = 7 if len(series.runs) < _MAX_RUNS_WITH_LARGE_MARKERS else 3
        hover_texts = [
            f"<b>{name}</b><br>{axes.format_run_label(run)}<br>"
            f"{format_score(metric, score)} on {format_count(item_count, 'item')}"
            for run, score, item_count in zip(series.runs, series.score, series.n_items, strict=True)
        ]
        segments = _split_at_grader_changes(series, metric)
        for segment_index, indices in enumerate([*segments, np.flatnonzero(~series.representative_mask)]):
            is_representative = segment_index < len(segments)
            scores = series.score[indices]
            symbols = symbol if is_representative else axes.choose_open_symbols(scores, limits)
            traces.append(
                axes.build_line_trace(
                    axis.get_coordinates(series.runs)[indices],
                    np.clip(scores, limits[0], limits[1]),
                    name,
                    colour,
                    mode="lines+markers" if is_representative else "markers",
                    marker={"color": colour, "size": size, "symbol": symbols},
                    text=[hover_texts[index] for index in indices],
                    customdata=[series.runs[index].run_id for index in indices],
                    hovertemplate="%{text}<extra></extra>",
                    legendgroup=name,
                    showlegend=segment_index == 0,
                    cliponaxis=False,
                )
            )
    return style.build_figure(
        traces,
        xaxis=axis.to_spec(),
        yaxis=axes.build_score_axis(metric, limits, title=axes.build_title(metric.name)),
        showlegend=True,
        height=360,
    )


def _split_at_grader_changes(series: SystemSeries, metric: Metric) -> list[IntArray]:
    """Return the indices of the representative runs of `series`, in one array for each period of a grader."""
    indices = np.flatnonzero(series.representative_mask)
    has_changed = [
        "grader" in find_provenance_changes(series.runs[earlier], series.runs[later], metric.name)
        for earlier, later in pairwise(indices.tolist())
    ]
    return np.split(indices, np.flatnonzero(has_changed) + 1)


def _build_cost_trace(metric: Metric, systems: Sequence[RankedSystem], *, is_tied: bool) -> PlotlySpec:
    """Return the markers and intervals of those `systems` whose `tied_with_best` equals `is_tied`."""
    indices = [index for index, system in enumerate(systems) if system.tied_with_best == is_tied]
    group = [systems[index] for index in indices]
    colour = style.BETTER_COLOUR if is_tied else style.NEUTRAL_COLOUR
    return axes.build_marker_trace(
        [system.cost for system in group],
        [system.score for system in group],
        "Tied with the best" if is_tied else "Significantly worse",
        {"color": colour, "size": 10, "symbol": "circle" if is_tied else "x"},
        error_y={
            "array": [system.ci[1] - system.score if system.ci else 0 for system in group],
            "arrayminus": [system.score - system.ci[0] if system.ci else 0 for system in group],
            "color": style.apply_opacity(colour, 0.35),
            "thickness": 1.5,
            "width": 0,
        },
        hovertext=[
            f"<b>{style.escape_label(system.system)}</b><br>"
            f"{format_score(metric, system.score)} ({format_score_interval(metric, system.ci)})<br>"
            f"{format_score(COST, system.cost)} per item<br>Rank {format_rank_interval(system)}"
            for system in group
        ],
        hoverinfo="text",
        customdata=indices,
    )


def _build_point_labels(
    systems: Sequence[RankedSystem],
    positions: Sequence[float],
    x_limits: Sequence[float],
    y_limits: Sequence[float],
) -> list[PlotlySpec]:
    """Return each system's name above its point, frontier first, omitting names that would overlap."""
    min_x_distance = _LABEL_WIDTH_FRACTION * (x_limits[1] - x_limits[0])
    min_y_distance = _LABEL_HEIGHT_FRACTION * (y_limits[1] - y_limits[0])
    labels: list[PlotlySpec] = []
    for system, x in sorted(zip(systems, positions, strict=True), key=lambda pair: not pair[0].on_frontier):
        has_overlap = any(
            abs(label["x"] - x) < min_x_distance and abs(label["y"] - system.score) < min_y_distance
            for label in labels
        )
        if not has_overlap:
            name = style.escape_label(system.system, 24)
            text = f"<b>{name}</b>" if system.on_frontier else name
            labels.append(axes.build_annotation(text, x, system.score, yanchor="bottom", yshift=4))
    return labels


def _list_log_ticks(log_limits: Sequence[float]) -> list[float]:
    """Return 1, 2 and 5 times each power of ten that `log_limits`, which are exponents, span."""
    exponents = range(math.floor(log_limits[0]), math.ceil(log_limits[1]))
    return [factor * 10.0**exponent for exponent in exponents for factor in (1, 2, 5)]
