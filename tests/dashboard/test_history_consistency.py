"""The Items and Drift pages agree with the API, on simulated messy histories and on real ones."""

import re
from collections import Counter

import numpy as np
import pytest

import evaldash
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, simulate_flaky_history
from tests.dashboard.chart_helpers import get_figures
from tests.dashboard.history_helpers import get_state_counts, list_item_ids
from tests.dashboard.page_helpers import find_table, get_page_text
from tests.dashboard.review_helpers import get_links

RUN_COUNT = 40
ITEM_COUNT = 60
SYSTEMS = ("alpha", "beta")


def simulate_system_runs(rng, system):
    """Return runs with breaks, errors, an outage, trial runs, retired items and a grader change."""
    scores = simulate_flaky_history(RUN_COUNT, ITEM_COUNT, seed=rng.integers(1000))
    for onset in rng.integers(8, RUN_COUNT, 3):
        scores[onset : onset + rng.choice([4, RUN_COUNT]), rng.choice(ITEM_COUNT, 8)] = 0
    scores[rng.random(scores.shape) < 0.03] = np.nan
    scores[rng.integers(RUN_COUNT), 3:] = np.nan
    sizes = np.where(np.arange(RUN_COUNT) < 30, ITEM_COUNT, ITEM_COUNT - 5)
    sizes[[rng.integers(RUN_COUNT), rng.choice([0, RUN_COUNT - 1])]] = 1
    grader_change = rng.integers(5, RUN_COUNT)
    return [
        build_run(
            scores[index, :size],
            index / 2,
            run_id=f"{system}-{index}",
            system=system,
            buckets=[f"bucket-{column % 3}" for column in range(size)],
            labels={"commit": f"{index:08x}"},
            provenance={"grader": "old" if index < grader_change else "new"},
        )
        for index, size in enumerate(sizes)
    ]


def check_items_page(app, directory, scope):
    report = evaldash.items(Store(directory / ".evaldash"), **scope)
    items = report.table
    page = app(directory, "items", **scope, current="0")
    assert list_item_ids(page) == items["item_id"].tolist()
    assert get_state_counts(page) == {state: count for state, count in report.counts.items() if count}

    current_items = items[~items["retired"]]
    page = app(directory, "items", **scope, current="1", state="broken")
    assert Counter(get_state_counts(page)) == Counter(current_items["state"])
    assert set(list_item_ids(page)) == set(report.history.items.ids.take(report.broken_columns).to_pylist())

    for row, incident in enumerate(report.to_dict()["incidents"]):
        page = app(directory, "items", **scope, incident=incident["run_id"])
        assert sorted(list_item_ids(page)) == sorted(incident["items"])
        assert find_table(page, "Details")["Items"][row] == len(incident["items"])
        _, query = get_links(page)["Compare with the last good run"]
        assert (query["baseline"], query["candidate"]) == (
            incident["cause"]["last_good_run_id"],
            incident["run_id"],
        )

    for item in items.drop_duplicates("state").head(3).itertuples():
        page = app(directory, "items", **scope, item=item.item_id)
        assert page.metric[-1].value == f"{item.n_failures:,} of {item.n_runs:,}"


def check_drift_page(app, directory, scope):
    report = evaldash.drift(Store(directory / ".evaldash"), **scope)
    page = app(directory, "drift", **scope, view="alarms")
    open_count = re.match(r"(\d+) open alarm", page.subheader[0].value)
    assert (int(open_count[1]) if open_count else 0) == len(report.open_alarms)
    if report.alarms:
        table = find_table(page, "Onset")
        assert sorted(table["Items"]) == sorted(len(alarm.items) for alarm in report.alarms)
        assert (table["State"] == "Open").sum() == len(report.open_alarms)

    for alarm in report.alarms:
        query = {"alarm": alarm.run_id, "run": alarm.onset_run_id} | (
            {"bucket": alarm.bucket} if alarm.bucket else {}
        )
        page = app(directory, "drift", **scope, **query)
        assert not page.warning
        if len(alarm.items):
            assert find_table(page, "Item")["Item"].tolist() == alarm.items.ids.to_pylist()
        _, link = get_links(page)["Compare across the onset"]
        assert (link["baseline"], link["candidate"]) == (alarm.last_good.run_id, alarm.onset_run_id)

    if report.alarms:
        items_page = app(directory, "items", **get_links(page)["Items that went from pass to fail"][1])
        item_count = re.search(r"(\d+) items? went from pass to fail", get_page_text(items_page))
        assert int(item_count[1]) == len(list_item_ids(items_page))


def check_pickers(app, directory, page_name, scope):
    """Select the last option of each select box, and each view, in turn. None may raise or warn."""
    page = app(directory, page_name, **scope)
    for label in [box.label for box in page.selectbox][::-1]:
        for box in page.selectbox:
            if box.label == label:
                box.select_index(len(box.options) - 1).run()
        assert not page.exception, page.exception[0].message
        assert not page.warning, page.warning[0].value
        get_figures(page)
    if page_name == "drift":
        for view in "buckets", "holdout":
            assert not app(directory, page_name, **scope, view=view).warning


def check_pages(app, directory, scopes):
    for scope in scopes:
        check_items_page(app, directory, scope)
        check_drift_page(app, directory, scope)
    for page_name in "items", "drift":
        check_pickers(app, directory, page_name, scopes[0])


@pytest.mark.parametrize("seed", range(2))
def test_simulated_history(app, tmp_path, seed):
    rng = np.random.default_rng(seed)
    store = Store(tmp_path / ".evaldash")
    add_runs(store, [run for system in SYSTEMS for run in simulate_system_runs(rng, system)])
    evaldash.exclude(store, f"alpha-{rng.integers(RUN_COUNT)}", reason="bad configuration", by="Tester")
    reports = [evaldash.items(store, system=system) for system in SYSTEMS]
    assert any(report.incidents for report in reports)
    check_pages(app, tmp_path, [{"system": system} for system in SYSTEMS])


@pytest.mark.parametrize(
    ("name", "systems"),
    [
        ("holmesgpt", ["deepseek-v3.2-chat", "gpt-5", "qwen-next-80B-thinking"]),
        ("gpt-checkup", ["default"]),
    ],
)
def test_real_history(app, import_real_history, name, systems):
    check_pages(app, import_real_history(name), [{"system": system} for system in systems])
