"""The Items page, in AppTest."""

import numpy as np
import pytest

import evaldash
from evaldash.dashboard.components import access
from evaldash.demo import events
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store, write_csv
from tests.dashboard.chart_helpers import find_trace, get_figures
from tests.dashboard.history_helpers import get_state_counts, list_item_ids
from tests.dashboard.page_helpers import click_button, find_table, get_page_text
from tests.dashboard.review_helpers import get_links

# Two items break in run-2 and one in run-4. One item always passes, and one never does.
SCORES = [[1, 1, 1, 1, 0]] * 2 + [[0, 0, 1, 1, 0]] * 2 + [[0, 0, 0, 1, 0]] * 2


@pytest.fixture
def project_directory(tmp_path):
    build_store(tmp_path / ".evaldash", SCORES, buckets=list("aabbb"))
    return tmp_path


def get_heatmap_cells(page):
    return np.array(next(trace for trace in get_figures(page)[0].data if trace.type == "heatmap").z)


def fill_form(page, **texts_by_label):
    for label, text in texts_by_label.items():
        next(field for field in page.text_input if label in field.label.lower()).set_value(text)
    return page


def test_table_and_heatmap_list_the_newest_breaks_first(app, project_directory):
    page = app(project_directory, "items")
    expected_ids = ["q00002", "q00000", "q00001", "q00004", "q00003"]
    assert list_item_ids(page) == expected_ids
    assert list(find_trace(get_figures(page)[0], "items").hovertext) == expected_ids
    assert find_table(page, "State")["First failure"].tolist()[:2] == ["2026-01-05", "2026-01-03"]
    assert get_heatmap_cells(page)[0].tolist() == [0, 0, 0, 0, 1, 1]
    assert find_table(page, "Details")[["Run", "Items"]].to_numpy().tolist() == [["run-2", 2]]


@pytest.mark.parametrize(
    ("query", "expected_ids"),
    [
        ({"run": "run-4"}, ["q00002"]),
        ({"incident": "run-2"}, ["q00000", "q00001"]),
        ({"state": "never_passed"}, ["q00004"]),
        ({"bucket": "b", "state": "broken"}, ["q00002"]),
        ({"search": "Q00003"}, ["q00003"]),
        ({"ranks": "2-3"}, ["q00000", "q00001"]),
    ],
)
def test_url_parameter_filters_the_table(app, project_directory, query, expected_ids):
    assert list_item_ids(app(project_directory, "items", **query)) == expected_ids


def test_search_matches_texts_and_the_counts_follow_it(app, tmp_path):
    store = evaldash.open_store(tmp_path / ".evaldash")
    rows = [
        {"item_id": "a", "input": "Refund my order", "score": 1},
        {"item_id": "b", "input": "Where is my REFUND?", "score": 0},
        {"item_id": "c", "input": "Reset my password", "score": 1},
        {"item_id": "old-refund", "input": "Hello", "score": 1},
        {"item_id": "old-login", "input": "Hello", "score": 1},
    ]
    evaldash.ingest(store, write_csv(tmp_path / "1.csv", rows, timestamp="2026-01-01"))
    evaldash.ingest(store, write_csv(tmp_path / "2.csv", rows[:3], timestamp="2026-01-02"))
    page = app(tmp_path, "items", search="refund", current="1")
    assert list_item_ids(page) == ["b", "a"]
    assert get_state_counts(page) == {"never_passed": 1, "passing": 1}
    assert [toggle.label for toggle in page.toggle] == ["Hide 1 retired"]


def test_date_range_is_in_the_url_and_limits_only_the_heatmap(app, project_directory):
    page = app(project_directory, "items", until="2026-01-05")
    page.text_input(key="url-since").set_value("2026-01-04").run()
    reopened = app(project_directory, "items", **page.query_params)
    assert [label[:5] for label in find_trace(get_figures(reopened)[0], "runs").hovertext] == [
        "run-3",
        "run-4",
    ]
    assert find_table(reopened, "State")["First failure"][1] == "2026-01-03"


def test_invalid_typed_date_is_ignored_with_a_message(app, project_directory):
    page = app(project_directory, "items")
    page.text_input(key="url-since").set_value("last week").run()
    assert "'last week'" in page.toast[0].value
    assert "since" not in page.query_params


def test_runs_that_share_a_date_show_their_time(app, tmp_path):
    runs = [build_run([score], day) for day, score in ((0, 1), (1.25, 1), (1.5, 0), (2, 0))]
    add_runs(Store(tmp_path / ".evaldash"), runs)
    (row,) = find_table(app(tmp_path, "items"), "State").to_dict("records")
    assert (row["Last pass"], row["First failure"]) == ("2026-01-02 06:00", "2026-01-02 12:00")


def test_drawer_skips_the_outage_and_shows_both_answers(app, demo_directory):
    page = app(demo_directory, "items", suite=events.RAG_SUITE, item="billing-002")
    metrics = {metric.label: metric.value for metric in page.metric}
    assert metrics["First failure"] == metrics["Failing since"] == events.INCIDENT_RUN.removeprefix("rag-")
    assert f"First bad · {events.INCIDENT_RUN}" in get_page_text(page)
    assert find_trace(get_figures(page)[1], "likely outage").text == (events.OUTAGE_RUN,)


def test_drawer_opens_the_first_failing_answer_in_one_click(app, tmp_path):
    build_store(tmp_path / ".evaldash", [[1], [0], [0], [1], [0], [1], [1]])
    page = app(tmp_path, "items", item="q00000")
    assert "Last failure · run-4" in get_page_text(page)
    assert "Last pass · run-6" in get_page_text(page)
    click_button(page, "first failing answer")
    assert "Selected run · run-1" in get_page_text(page)
    _, query = get_links(page)["Compare these two runs"]
    assert (query["baseline"], query["candidate"]) == ("run-0", "run-1")


def test_drawer_steps_through_the_table(app, project_directory):
    page = click_button(app(project_directory, "items", item="q00002", at="run-1"), "Next")
    assert page.query_params["item"] == "q00000"
    assert "at" not in page.query_params


@pytest.mark.parametrize("query", [{"item": "q00000"}, {"incident": "run-2"}])
def test_commits_link_to_the_repository(app, tmp_path, query):
    (tmp_path / "evaldash.toml").write_text('repository_url = "https://git.example.com/team/app"')
    runs = [build_run(scores, day, labels={"commit": str(day) * 8}) for day, scores in enumerate(SCORES)]
    add_runs(Store(tmp_path / ".evaldash"), runs)
    markup = "".join(element.proto.body for element in app(tmp_path, "items", **query).get("html"))
    assert "href='https://git.example.com/team/app/commit/22222222'" in markup


@pytest.mark.parametrize(
    ("query", "expected_text"),
    [
        ({"item": "gone"}, "has no item 'gone'"),
        ({"run": "gone"}, "names run 'gone', which is not here"),
        ({"incident": "run-4"}, "incident at run 'run-4'"),
        ({"bucket": "gone"}, "names bucket 'gone'"),
        ({"search": "nothing"}, "Clear the filters"),
        ({"since": "2030-01-01"}, "Show all dates"),
    ],
)
def test_link_without_a_match_is_explained(app, project_directory, query, expected_text):
    assert expected_text in get_page_text(app(project_directory, "items", **query))


def test_heatmap_of_a_large_suite_keeps_a_few_broken_items_visible(app, tmp_path):
    scores = np.ones((12, 10_000))
    scores[6:, :3] = 0
    build_store(tmp_path / ".evaldash", scores)
    cells = get_heatmap_cells(app(tmp_path, "items"))
    assert len(cells) <= 72
    assert cells[:3, -1].tolist() == [1, 1, 1]
    assert not cells[3:].any()


def test_exclusion_and_inclusion_are_confirmed_and_recorded(app, tmp_path):
    store = build_store(tmp_path / ".evaldash", [[1] * 6] * 3 + [[np.nan] * 6] + [[1] * 6])

    def get_exclusion():
        return Store(store.path).catalog().find_run("run-3").excluded

    page = app(tmp_path, "items")
    assert "Likely outage" in get_page_text(page)
    assert "Give your name" in get_page_text(click_button(page, "Exclude run"))
    assert "needs a reason" in get_page_text(click_button(fill_form(page, name="Tester"), "Exclude run"))
    assert not get_exclusion()

    click_button(fill_form(page, name="Tester", reason="provider down"), "Exclude run")
    assert "run-3 is now excluded" in page.success[0].value
    assert "over 4 runs" in get_page_text(page)
    assert get_exclusion()["reason"] == "provider down"

    click_button(fill_form(page, name="Reviewer", reason="it was real"), "Include run")
    assert "run-3 is included" in page.success[0].value
    assert "over 5 runs" in get_page_text(page)
    assert not get_exclusion()

    for page_name in "items", "drift":
        record = find_table(app(tmp_path, page_name), "Decision")[["Decision", "By", "Reason"]]
        assert record.to_numpy().tolist() == [
            ["include", "Reviewer", "it was real"],
            ["exclude", "Tester", "provider down"],
        ]


def test_reader_cannot_exclude_a_run(app, tmp_path, monkeypatch):
    store = build_store(tmp_path / ".evaldash", [[1] * 6, [np.nan] * 6])
    page = fill_form(app(tmp_path, "items"), name="Tester", reason="provider down")
    monkeypatch.setattr(access, "get_current_user", lambda: access.User(may_read=True))
    assert "read-only" in get_page_text(click_button(page, "Exclude run"))
    assert not Store(store.path).catalog().find_run("run-1").excluded


def test_retired_items_are_hidden_if_they_are_the_majority(app, tmp_path):
    build_store(tmp_path / ".evaldash", [[1] * 10] + [[1] * 3] * 12)
    assert len(list_item_ids(app(tmp_path, "items"))) == 3
    assert len(list_item_ids(app(tmp_path, "items", current="0"))) == 10


def test_holmesgpt_trial_run_hides_no_items(app, import_real_history):
    page = app(import_real_history("holmesgpt"), "items", system="gpt-5")
    assert len(list_item_ids(page)) == 120
    assert "Trial run" in get_page_text(page)
