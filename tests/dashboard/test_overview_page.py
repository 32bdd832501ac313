"""The Overview page, without a browser."""

import numpy as np
import pytest

import evaldash
from evaldash.api.review import get_run_review, get_system_status
from evaldash.demo import events
from evaldash.gating.overview import Finding
from evaldash.model.metric import Metric
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store, write_csv
from tests.dashboard.page_helpers import find_table, get_page_text
from tests.dashboard.review_helpers import get_card_figures, get_links, list_verdict_labels


def get_recent_runs(page):
    """Return the table of recent runs, indexed by run, with each verdict as a string."""
    table = find_table(page, "Run").set_index("Run")
    return table.assign(Verdict=table["Verdict"].str[0])


def get_headline(page):
    return page.subheader[0].value


def test_failing_suite_is_first_and_the_regressed_pull_request_fails(app, demo_directory):
    page = app(demo_directory)
    text = get_page_text(page)

    assert text.index(f"FAIL {events.SAFETY_SUITE}") < text.index(f"PASS {events.RAG_SUITE}")
    assert f"{events.COLLAPSE_BUCKET} fell" in text
    assert "Since the first baseline" in text
    row = get_recent_runs(page).loc[events.REGRESSED_PULL_REQUEST_RUN]
    assert (row["Verdict"], row["Branch"]) == ("FAIL", "smaller-chunks")


def test_run_without_a_record_gets_the_baseline_of_its_time(demo_directory):
    workspace = evaldash.open_store(demo_directory / ".evaldash", policy=demo_directory / "evaldash.toml")
    expected_baselines = {
        "rag-2026-08-01": ("previous", "rag-2026-07-31"),  # before the first sign-off
        "rag-pr-523": ("signed", "rag-2026-09-21"),
        "rag-2026-12-10": ("signed", "rag-2026-11-02"),  # the baseline that it replaced
        "rag-pr-587": ("committed", "rag-2026-12-10"),
    }
    for run_id, expected in expected_baselines.items():
        review = get_run_review(workspace, events.RAG_SUITE, run_id)
        assert (review.baseline_source, review.comparison.baseline.run_id) == expected


def test_signoff_changes_only_the_latest_runs_computed_verdict(working_directory):
    store = build_store(working_directory / ".evaldash", [[1] * 40, [1] * 30 + [0] * 10, [1] * 30 + [0] * 10])
    evaldash.baseline(store, "run-1", by="A", reason="Fine")
    reviews = [get_run_review(store, "default", f"run-{day}") for day in range(3)]

    assert [review.baseline_source for review in reviews] == ["none", "previous", "committed"]
    assert [review.verdict.verdict for review in reviews] == ["floors_only", "fail", "pass"]


def test_recent_runs_show_recorded_verdicts_and_unimported_candidates(app, working_directory):
    store = build_store(working_directory / ".evaldash", [[1] * 100, [1] * 70 + [np.nan] * 30])
    evaldash.baseline(store, "run-0", by="A", reason="First")
    evaldash.gate(store, "run-1", rerun=write_csv(working_directory / "rerun.csv", [1] * 100))
    evaldash.gate(store, write_csv(working_directory / "pr.csv", [1] * 80 + [0] * 20))
    page = app(working_directory)

    assert get_recent_runs(page)[["Verdict", "Source"]].to_dict("index") == {
        "pr (not imported)": {"Verdict": "FAIL", "Source": "Gate"},
        "run-1": {"Verdict": "PASS", "Source": "Gate"},
        "run-0": {"Verdict": "FLOORS ONLY", "Source": "Computed"},
    }
    assert list_verdict_labels(page) == ["PASS"]


@pytest.mark.parametrize("is_recorded", [True, False])
def test_accepted_loss_stays_a_failure_that_needs_no_attention(app, working_directory, is_recorded):
    store = build_store(working_directory / ".evaldash", [[1] * 100, [1] * 80 + [0] * 20])
    evaldash.baseline(store, "run-0", by="A", reason="First")
    if is_recorded:
        evaldash.gate(store, "run-1")
    evaldash.baseline(store, "run-1", by="B", reason="Known", accept=["regression", "significant_drop"])
    page = app(working_directory)

    assert list_verdict_labels(page) == ["FAIL"]
    assert get_recent_runs(page).loc["run-1", "Verdict"] == "FAIL"
    assert "signed off" in get_headline(page)
    assert get_system_status(store, "default", "default").findings == []


def test_latest_run_is_compared_with_the_last_signoff_if_its_file_is_missing(working_directory):
    store = build_store(working_directory / ".evaldash", [[1] * 40, *[[1] * 30 + [0] * 10] * 2])
    evaldash.baseline(store, "run-0", by="A", reason="First").path.unlink()
    review = get_run_review(store, "default", "run-2")

    assert (review.baseline_source, review.verdict.verdict) == ("signed", "fail")


def test_signoff_does_not_accept_a_loss_against_another_baseline(working_directory):
    store = build_store(working_directory / ".evaldash", [[1] * 40, [1] * 30 + [0] * 10])
    evaldash.gate(store, "run-1", baseline="run-0")
    evaldash.baseline(store, "run-1", by="A", reason="First")

    assert get_system_status(store, "default", "default").findings == [Finding.FAILED_CHECK]


def test_broken_item_count_equals_the_linked_list(app, working_directory):
    scores = np.ones((40, 30))
    scores[-4:, :3] = 0
    scores[-15:, 3:5] = 0
    build_store(working_directory / ".evaldash", scores)
    page = app(working_directory)

    assert get_card_figures(page)["Broken items"] == "5"
    target, parameters = get_links(page)["All 5 broken items"]
    assert len(find_table(app(working_directory, target, **parameters), "Item")) == 5


def test_larger_loss_ranks_first(app, working_directory):
    for suite, failure_count in ("a-small", 10), ("b-large", 25):
        scores = [[1] * 100, np.arange(100) >= failure_count]
        build_store(working_directory / ".evaldash", scores, suite=suite)
    text = get_page_text(app(working_directory))

    assert text.index("FAIL b-large") < text.index("FAIL a-small")


def test_headline_reports_a_suite_that_cannot_be_evaluated(app, working_directory):
    store = build_store(working_directory / ".evaldash", [[5, 4] * 10, [2, 3] * 10], metric=Metric("rating"))

    assert get_system_status(store, "default", "default").findings == [Finding.NO_VERDICT]
    assert "no verdict" in get_headline(app(working_directory))


def test_headline_reports_the_failure_of_an_inactive_system(app, working_directory):
    runs = [build_run([1] * 20, 0, system="old"), build_run([0] * 20, 1, system="old")]
    add_runs(Store(working_directory / ".evaldash"), [*runs, build_run([1] * 20, 100, system="new")])
    page = app(working_directory, system="old")

    assert list_verdict_labels(page) == ["FAIL"]
    assert "a failed check" in get_headline(page)


def test_trial_run_does_not_represent_the_suite(app, working_directory):
    build_store(working_directory / ".evaldash", [[0] * 4 + [1] * 36] * 4 + [[1]])
    page = app(working_directory)

    assert get_card_figures(page)["Latest score"] == "90.0%"
    assert get_recent_runs(page)["Change"].isna()["run-4 (trial run)"]


def test_single_run_and_run_of_errors_show_no_counts(app, working_directory):
    runs = [build_run([1, 1], suite="new"), build_run([np.nan] * 6, suite="down")]
    add_runs(Store(working_directory / ".evaldash"), runs)
    page = app(working_directory)

    assert list_verdict_labels(page) == ["INCOMPLETE", "FLOORS ONLY"]
    assert get_card_figures(page)["Broken items"] == "–"
    assert "Sign off the latest run" in get_links(page)


def test_corrupt_run_is_reported_and_hides_no_other_suite(app, working_directory):
    store = build_store(working_directory / ".evaldash", [[1] * 5, [1] * 5], suite="corrupt")
    build_store(working_directory / ".evaldash", [[1] * 5, [1] * 5], suite="intact")
    manifest = store.get_manifest(store.catalog().find_run("run-1", "corrupt"))
    (store.path / manifest.data / "scores.parquet").write_bytes(b"")
    page = app(working_directory)

    assert list_verdict_labels(page) == ["NO VERDICT", "PASS"]
    assert "scores.parquet" in get_page_text(page)


def test_corrupt_verdict_of_an_unimported_run_hides_no_other_row(app, working_directory):
    store = build_store(working_directory / ".evaldash", [[1] * 5])
    evaldash.gate(store, write_csv(working_directory / "pr.csv", [1, 1, 1, 1, 0]))
    next(store.path.glob("verdicts/*/*/scores.arrow")).write_bytes(b"")

    assert list(get_recent_runs(app(working_directory))["Verdict"]) == ["NO VERDICT", "FLOORS ONLY"]
