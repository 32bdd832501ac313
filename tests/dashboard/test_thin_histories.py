"""The Items, Drift and Plan pages on histories that are too short or lack something."""

import numpy as np
import pytest

from evaldash.model.metric import Metric
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run
from tests.dashboard.chart_helpers import get_figures
from tests.dashboard.page_helpers import get_page_text

HISTORIES = {
    "one run": [build_run([1, 0, 1])],
    "all errors": [build_run([np.nan] * 6, day) for day in range(2)],
    "no mainline": [build_run([1, 0], labels={"branch": "idea"})],
    "no threshold": [
        build_run([2.5, 3 + day], day, metric=Metric("latency", higher_is_better=False)) for day in range(3)
    ],
    "no buckets": [build_run([1, 0, day % 2], day) for day in range(6)],
}


@pytest.mark.parametrize(
    ("history", "page_name", "query", "expected_text"),
    [
        ("one run", "items", {"item": "q00001"}, "Import more runs"),
        ("one run", "drift", {}, "Import more runs"),
        ("one run", "plan", {}, "Import a second run"),
        ("all errors", "items", {"item": "q00001"}, "Rerun the suite"),
        ("all errors", "drift", {}, "Rerun the suite"),
        ("all errors", "plan", {}, "has no score"),
        ("no mainline", "items", {}, "Import a run from `main`"),
        ("no mainline", "drift", {}, "Import a run from `main`"),
        ("no mainline", "plan", {}, "These figures are a guess"),
        ("no threshold", "items", {}, "Set `threshold`"),
        ("no threshold", "drift", {}, "compare the last two"),
        ("no threshold", "plan", {}, "scores between 0 and 1"),
        ("no buckets", "items", {}, "1 flaky"),
        ("no buckets", "drift", {"view": "buckets"}, "Add a `bucket` column"),
    ],
)
def test_page_names_the_next_step(app, tmp_path, history, page_name, query, expected_text):
    add_runs(Store(tmp_path / ".evaldash"), HISTORIES[history])
    page = app(tmp_path, page_name, **query)
    assert expected_text in get_page_text(page)
    assert all(figure.data for figure in get_figures(page))
