"""The items x runs heatmap. A click opens an item or a run, or zooms in on an aggregated row or column."""

from itertools import pairwise

import numpy as np
import pandas as pd
import streamlit as st
from markupsafe import Markup

from evaldash.analysis.heatmap import Heatmap
from evaldash.analysis.history import History
from evaldash.analysis.item_search import ItemMatches
from evaldash.charts import style
from evaldash.charts.item_heatmap import PASS_COLOUR, build_item_heatmap, list_first_item_ids
from evaldash.dashboard.components import charts, url
from evaldash.model.formatting import format_count, format_date

type LinkParameters = dict[str, url.ParameterValue]


def show_heatmap(history: History, matches: ItemMatches, grid: Heatmap) -> None:
    """Show `grid`, which aggregates the results of `matches` in `history`."""
    first_item_ids = list_first_item_ids(history, matches.columns, grid)
    targets = [*_build_row_targets(first_item_ids, matches, grid), *_build_column_targets(history, grid)]
    with st.container(gap="xxsmall"):
        st.html(_render_legend(grid))
        charts.show_figure(
            build_item_heatmap(history, matches.columns, grid),
            "heatmap",
            alt="Each item's result in each run",
            on_click=lambda point: url.set_parameters(**targets[point["customdata"]]),
            data=lambda: _tabulate_cells(history, first_item_ids, grid),
        )


def _build_row_targets(
    first_item_ids: list[str], matches: ItemMatches, grid: Heatmap
) -> list[LinkParameters]:
    """Return the URL parameters that a click on each row sets."""
    rank_edges = (matches.first_rank + grid.item_edges).tolist()
    return [
        {"item": item_id} if stop - start == 1 else {"ranks": f"{start}-{stop - 1}"}
        for item_id, (start, stop) in zip(first_item_ids, pairwise(rank_edges), strict=True)
    ]


def _build_column_targets(history: History, grid: Heatmap) -> list[LinkParameters]:
    """Return the URL parameters that a click on each column sets."""
    targets: list[LinkParameters] = []
    for start, stop in pairwise(grid.run_edges):
        first_run = history.runs[start]
        last_run = history.runs[stop - 1]
        if first_run is last_run:
            targets.append({"run": first_run.run_id, "incident": None, "ranks": None})
        else:
            targets.append(
                {"since": format_date(first_run.timestamp), "until": format_date(last_run.timestamp)}
            )
    return targets


def _tabulate_cells(history: History, first_item_ids: list[str], grid: Heatmap) -> pd.DataFrame:
    """Return one row per cell of `grid`."""
    items = pd.DataFrame({"first_item_id": first_item_ids, "n_items": np.diff(grid.item_edges)})
    first_run_ids = [history.runs[row].run_id for row in grid.run_edges[:-1]]
    runs = pd.DataFrame({"first_run_id": first_run_ids, "n_runs": np.diff(grid.run_edges)})
    return items.merge(runs, how="cross").assign(
        failure_fraction=grid.failure_fraction.ravel(), error_fraction=grid.error_fraction.ravel()
    )


def _render_legend(grid: Heatmap) -> Markup:
    max_sizes = {"item": int(np.diff(grid.item_edges).max()), "run": int(np.diff(grid.run_edges).max())}
    aggregated_sizes = [format_count(size, noun) for noun, size in max_sizes.items() if size > 1]
    colours = {"passed": PASS_COLOUR}
    hint = "Click a row, or a run on the grey ruler."
    if aggregated_sizes:
        colours["some failed"] = style.apply_opacity(style.WORSE_COLOUR, 0.5)
        hint = f"A cell is up to {' × '.join(aggregated_sizes)}. {hint}"
    colours |= {"failed": style.WORSE_COLOUR, "error": style.CAUTION_COLOUR, "no score": "none"}
    swatches = Markup("").join(
        Markup("<i style='background:{}'></i>{}").format(colour, label) for label, colour in colours.items()
    )
    return Markup("<p class='heatmap-key'>{}<span> {}</span></p>").format(swatches, hint)
