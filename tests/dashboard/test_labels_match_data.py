"""Captions, links and legends describe only what the store contains."""

from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest

import evaldash
from evaldash.dashboard.components.sparklines import render_sparkline
from tests.builders import build_store
from tests.dashboard.page_helpers import get_page_text
from tests.dashboard.review_helpers import get_links


@pytest.mark.parametrize("has_outputs", [False, True])
def test_compare_page_offers_outputs_only_if_the_runs_have_them(app, working_directory, has_outputs):
    store = evaldash.open_store(working_directory / ".evaldash")
    for day, scores in enumerate([[1, 1, 1], [1, 1, 0]], start=1):
        results = pd.DataFrame({"item_id": ["a", "b", "c"], "score": scores, "timestamp": f"2026-01-0{day}"})
        if has_outputs:
            results["output"] = ["red", "green", f"blue {day}"]
        evaldash.ingest(store, results.assign(run_id=f"run-{day}"))
    text = get_page_text(app(working_directory, "compare"))

    assert "Click a row" in text
    assert ("both outputs" in text) == has_outputs


@pytest.mark.parametrize(("pass_count", "is_outage"), [(10, False), (0, True)])
def test_overview_identifies_an_alarm_that_is_an_outage(app, working_directory, pass_count, is_outage):
    store = evaldash.open_store(working_directory / ".evaldash")
    rows = [
        {
            "run_id": f"run-{day}",
            "timestamp": f"2026-01-{day:02}",
            "item_id": f"q{index}",
            "score": int(index < (pass_count if day in (12, 13, 14) else 36)),
            "latency": 0.1 if is_outage and day in (12, 13, 14) else 5.0,
        }
        for day in range(1, 21)
        for index in range(40)
    ]
    evaldash.ingest(store, pd.DataFrame(rows))
    links = get_links(app(working_directory))

    (label,) = [label for label, (_, parameters) in links.items() if "alarm" in parameters]
    assert ("outage" in label) == is_outage


def test_plan_page_offers_no_bucket_comparison_without_buckets(app, working_directory):
    build_store(working_directory / ".evaldash", [[1] * 30 + [0] * 10, [1] * 28 + [0] * 12])
    links = get_links(app(working_directory, "plan"))

    (label,) = [label for label, (page, _) in links.items() if page == "compare"]
    assert "bucket" not in label


@pytest.mark.parametrize(("breaks", "expected_point_count"), [([], 1), ([2], 1), ([1], 2), ([1, 2, 3], 4)])
def test_sparkline_draws_a_point_for_the_last_score_and_each_isolated_score(breaks, expected_point_count):
    svg = unquote(render_sparkline(np.array([0.3, 0.7, 0.1, 0.6]), breaks))

    assert svg.count("<circle") == expected_point_count
