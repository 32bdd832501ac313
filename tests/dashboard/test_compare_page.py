"""The Compare page, without a browser."""

import json
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest

import evaldash
from evaldash.analysis.comparison_queries import ItemGroup
from evaldash.api.comparison_views import select_items
from evaldash.dashboard.views.compare.detail_tabs import DETAIL_TABS
from evaldash.dashboard.views.compare.flip_table import MAX_ROWS, build_item_frame
from evaldash.demo import events
from evaldash.model.metric import Metric
from evaldash.reports.verdict import build_dashboard_url, summarize_verdict
from evaldash.store.store import Store
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store, simulate_flaky_history, write_csv
from tests.dashboard.page_helpers import click_button, find_table, get_page_text
from tests.dashboard.review_helpers import get_banner_label, get_filter_counts, get_links

REGRESSED_RUN = {"suite": events.RAG_SUITE, "candidate": events.REGRESSED_PULL_REQUEST_RUN}
CAUSE_COLUMN = "Caused by this change?"
RECORDED = "Recorded by the gate"
COMPUTED = "Computed now"


def get_plotted_buckets(page):
    """Return the score label of each row of the bucket plot, by bucket."""
    layout = json.loads(page.get("plotly_chart")[0].proto.spec)["layout"]
    return dict(zip(layout["yaxis"]["ticktext"], layout["yaxis2"]["ticktext"], strict=True))


def get_link_parameters(verdict):
    return dict(parse_qsl(urlsplit(build_dashboard_url(verdict)).query))


def write_policy(directory, text=""):
    (directory / "evaldash.toml").write_text(f'dashboard_url = "https://evals.example.com"\n{text}')


@pytest.fixture
def signed_workspace(working_directory):
    """A workspace whose baseline passes all of 100 items."""
    write_policy(working_directory)
    workspace = evaldash.open_store()
    evaldash.ingest(workspace, write_csv(working_directory / "base.csv", [1] * 100, timestamp="2026-01-01"))
    evaldash.baseline(workspace, "base", by="A", reason="First")
    return workspace


class TestRecordedVerdict:
    def test_link_shows_a_candidate_that_was_never_imported(self, app, working_directory, signed_workspace):
        path = write_csv(working_directory / "results.csv", [0] * 20 + [1] * 80)
        verdict = evaldash.gate(signed_workspace, path)
        path.unlink()

        page = app(working_directory, "compare", **get_link_parameters(verdict), item="q00000")
        text = get_page_text(page)
        assert get_banner_label(page) == "FAIL"
        assert summarize_verdict(verdict)[1:] in text
        assert RECORDED in text
        assert "counted as fail" in text
        assert len(find_table(page, "Item")) == 20

    def test_link_does_not_open_a_stored_run_with_the_same_id(self, app, working_directory, signed_workspace):
        path = working_directory / "results.csv"
        evaldash.ingest(signed_workspace, write_csv(path, [1] * 100))
        verdict = evaldash.gate(signed_workspace, write_csv(path, [0] * 20 + [1] * 80))

        assert get_banner_label(app(working_directory, "compare", **get_link_parameters(verdict))) == "FAIL"

    def test_reruns_are_included(self, app, working_directory, signed_workspace):
        rows = [{"item_id": f"q{index:05}", "score": "", "error": "timeout"} for index in range(30)]
        rows += [{"item_id": f"q{index:05}", "score": 1} for index in range(30, 100)]
        evaldash.ingest(signed_workspace, write_csv(working_directory / "pr.csv", rows, branch="feature"))
        first_verdict = evaldash.gate(signed_workspace, "pr")
        second_verdict = evaldash.gate(
            signed_workspace, "pr", rerun=write_csv(working_directory / "rerun.csv", [1] * 30)
        )

        labels = [
            get_banner_label(app(working_directory, "compare", **parameters))
            for parameters in (
                get_link_parameters(first_verdict),
                get_link_parameters(second_verdict),
                {"candidate": "pr"},
                {"candidate": "pr", "suite": "default", "verdict": "computed"},
            )
        ]
        assert labels == ["INCOMPLETE", "PASS", "PASS", "INCOMPLETE"]

    def test_later_policy_and_signoff_do_not_change_it(self, app, working_directory, signed_workspace):
        evaldash.ingest(signed_workspace, write_csv(working_directory / "new.csv", [0] * 20 + [1] * 80))
        evaldash.gate(signed_workspace, "new")
        evaldash.baseline(
            signed_workspace, "new", by="B", reason="Known", accept=["regression", "significant_drop"]
        )
        write_policy(working_directory, "allowance = false\nmin_drop = false")

        page = app(working_directory, "compare")
        assert get_banner_label(page) == "FAIL"
        assert "which accepted this result" in get_page_text(page)

        page.selectbox(key="url-verdict").select("computed").run()
        assert get_banner_label(page) == "PASS"
        assert COMPUTED in get_page_text(page)
        assert "Disabled by the policy" in get_page_text(page)

    def test_unknown_record_falls_back_to_a_labelled_computation(self, app, demo_directory):
        page = app(demo_directory, "compare", **REGRESSED_RUN, verdict="0123456789abcdef")
        assert COMPUTED in get_page_text(page)
        assert "not recorded" in page.toast[0].value

    @pytest.mark.parametrize("is_baseline_stored", [True, False])
    def test_every_check_is_shown(self, app, demo_copy, is_baseline_stored):
        workspace = evaldash.open_store(demo_copy / ".evaldash", policy=demo_copy / "evaldash.toml")
        verdict = evaldash.gate(workspace, events.REGRESSED_PULL_REQUEST_RUN)
        baseline_id = verdict.comparison.baseline.run_id
        if not is_baseline_stored:
            evaldash.remove(workspace, baseline_id)

        text = get_page_text(
            app(demo_copy, "compare", **REGRESSED_RUN, baseline=baseline_id, item="refunds-001")
        )
        assert RECORDED in text
        assert all(check.message in text for check in verdict.checks)
        assert ("No stored result" in text) != is_baseline_stored


class TestComputedVerdict:
    def test_another_baseline_is_labelled(self, app, demo_directory):
        text = get_page_text(app(demo_directory, "compare", **REGRESSED_RUN, baseline="rag-2026-12-13"))
        assert COMPUTED in text
        assert RECORDED not in text

    def test_lane_selects_that_lanes_checks(self, app, demo_directory):
        page = app(demo_directory, "compare", suite=events.RAG_SUITE, candidate="rag-pr-588", lane="release")
        assert get_banner_label(page) == "FAIL"
        assert "✕ Sign-off" in get_page_text(page)

    def test_pull_request_dated_before_the_signoff_gets_the_committed_baseline(self, app, working_directory):
        store = build_store(working_directory / ".evaldash", [[1] * 100, [1] * 80 + [0] * 20])
        add_runs(store, [build_run([1] * 80 + [0] * 20, 2, labels={"branch": "feature"})])
        evaldash.baseline(store, "run-0", by="A", reason="First")

        page = app(working_directory, "compare", candidate="run-2")
        assert page.query_params["baseline"] in ("run-0", ["run-0"])
        assert get_banner_label(page) == "FAIL"

    def test_added_items_are_shown_with_their_results(self, app, working_directory, signed_workspace):
        evaldash.ingest(signed_workspace, write_csv(working_directory / "new.csv", [1] * 102 + [0] * 8))
        page = app(working_directory, "compare", show="added")

        assert "Added items: 2 of 10 passed." in get_page_text(page)
        assert list(find_table(page, "Item")["Candidate"]).count("fail") == 8

    def test_metric_without_default_limits_is_still_compared(self, app, working_directory):
        scores = [np.arange(20) + 2, np.arange(20) + 5]
        build_store(working_directory / ".evaldash", scores, metric=Metric("edits", "positive", False))
        page = app(working_directory, "compare")

        assert get_banner_label(page) == "NO VERDICT"
        assert "edits rose by 3.00" in get_page_text(page)
        assert "evaldash init" in get_page_text(page)

    def test_trial_run_is_neither_default_candidate_nor_baseline(self, app, working_directory):
        build_store(working_directory / ".evaldash", [[1] * 40] * 3 + [[0], [1] * 40, [1]])
        page = app(working_directory, "compare")

        assert page.selectbox(key="url-candidate").value == "run-4"
        assert page.selectbox(key="url-baseline").value == "run-2"


class TestMetrics:
    @pytest.fixture
    def workspace(self, working_directory):
        """Run `old` has no toxicity. From `base` to `new`, the score rises and so does the toxicity."""
        write_policy(working_directory, "[metrics.toxicity]\nhigher_is_better = false\nallowance = 0.05")
        workspace = evaldash.open_store()
        for day, (run_id, failure_count, toxic_count) in enumerate(
            [("old", 20, None), ("base", 20, 0), ("new", 0, 30)], 1
        ):
            rows = [{"item_id": index, "score": int(index >= failure_count)} for index in range(100)]
            if toxic_count is not None:
                rows = [row | {"toxicity": int(row["item_id"] < toxic_count)} for row in rows]
            path = write_csv(working_directory / f"{run_id}.csv", rows, timestamp=f"2026-01-0{day}")
            evaldash.ingest(workspace, path)
        evaldash.baseline(workspace, "base", by="A", reason="First")
        return workspace

    def test_page_opens_on_the_failing_metric(self, app, working_directory, workspace):
        page = app(working_directory, "compare")

        assert get_banner_label(page) == "FAIL"
        assert page.selectbox(key="url-metric").value == "toxicity"
        assert get_filter_counts(page)["Broken"] == 30

    def test_failure_with_a_higher_score_does_not_advise_a_signoff(self, app, working_directory, workspace):
        assert "Sign it off" not in get_page_text(app(working_directory, "compare"))

    def test_baseline_without_the_metric_falls_back_to_the_primary(self, app, working_directory, workspace):
        page = app(working_directory, "compare")
        page.selectbox(key="url-baseline").select("old").run()

        assert "Change in score" in get_page_text(page)
        assert not page.warning

    def test_metric_and_bucket_column_do_not_change_the_verdict(self, app, demo_directory):
        page = app(demo_directory, "compare", **REGRESSED_RUN, metric="latency", by="difficulty")

        assert set(get_plotted_buckets(page)) == {"easy", "medium", "hard"}
        assert "Change in latency (lower is better)" in get_page_text(page)
        assert get_banner_label(page) == "FAIL"

    def test_latency_rise_is_worse_and_has_its_unit(self, app, working_directory):
        workspace = evaldash.open_store()
        for run_id, latency in ("a", 1), ("b", 2):
            rows = [{"item_id": index, "score": 1, "latency": latency + index / 100} for index in range(30)]
            evaldash.ingest(workspace, write_csv(working_directory / f"{run_id}.csv", rows))

        row = find_table(app(working_directory, "compare"), "Metric").set_index("Metric").loc["latency"]
        assert list(row["Result"]) == ["worse"]
        assert row["Change"] == "+1.00 s"


class TestItems:
    def test_cell_bucket_and_search_filter_the_items_and_their_counts(self, app, demo_directory):
        page = app(demo_directory, "compare", **REGRESSED_RUN)
        assert "12 likely caused by this change" in get_page_text(page)
        assert set(find_table(click_button(page, "fixed"), "Item")["Change"].str[0]) == {"fixed"}

        click_button(page, "broken").selectbox(key="url-bucket").select("refunds").run()
        items = find_table(page, "Item")
        assert len(items) == get_filter_counts(page)["Broken"] == 12
        assert set(items[CAUSE_COLUMN]) == {"likely"}
        assert set(items["Bucket"]) == {"refunds"}

        items = find_table(page.text_input(key="url-search").input("HELMET").run(), "Item")
        assert all("helmet" in text for text in items["Input"])
        assert len(items) == get_filter_counts(page)["Broken"] < 12

        page.text_input(key="url-search").input("no such words").run()
        assert set(get_filter_counts(page).values()) == {0}

    def test_download_has_the_shown_columns_for_every_match(self, app, working_directory):
        store = build_store(working_directory / ".evaldash", [[1] * 600] * 4 + [[0] * 600])
        workspace = evaldash.open_store(store.path)
        comparison = evaldash.compare(workspace, "previous", "latest")
        download = build_item_frame(
            workspace, comparison, select_items(workspace, comparison, ItemGroup.CHANGED)
        )
        table = find_table(app(working_directory, "compare"), "Item")

        assert list(download.columns) == list(table.columns)
        assert (len(download), len(table)) == (600, MAX_ROWS)

    def test_isolated_flips_of_steady_items_are_not_blamed_on_the_change(self, app, working_directory):
        scores = simulate_flaky_history(20, 500)
        scores[-1] = scores[:-1].mean(axis=0) > 0.5
        scores[-1, 300] = 0
        build_store(working_directory / ".evaldash", scores)
        page = app(working_directory, "compare")

        assert "2 caused by this change or by chance, 16 flaky" in get_page_text(page)
        assert "likely" not in set(find_table(page, "Item")[CAUSE_COLUMN])

    def test_item_that_a_later_run_marks_as_holdout_is_hidden(self, app, working_directory):
        workspace = evaldash.open_store()
        for day, score, has_holdout in (1, 1, False), (2, 0, False), (3, 0, True):
            rows = [
                {"item_id": item_id, "score": score, "holdout": has_holdout and item_id == "secret"}
                for item_id in ("secret", "open")
            ]
            path = write_csv(working_directory / "r.csv", rows, run_id=f"r{day}", timestamp=f"2026-01-0{day}")
            evaldash.ingest(workspace, path)
        page = app(working_directory, "compare", baseline="r1", candidate="r2", item="secret", tab="rerun")

        assert list(find_table(page, "Item")["Item"]) == ["open"]
        assert list(find_table(page, "item_id")["item_id"]) == ["open"]
        assert "is in the holdout" in page.warning[0].value

    @pytest.mark.parametrize("tab", ["rerun", "Rerun list"])
    def test_incomplete_run_has_a_rerun_list(self, app, working_directory, tab):
        build_store(working_directory / ".evaldash", [[1] * 100, [1] * 70 + [np.nan] * 30])
        page = app(working_directory, "compare", tab=tab)

        assert get_banner_label(page) == "INCOMPLETE"
        assert list(find_table(page, "reason")["reason"]) == ["error"] * 30


class TestBuckets:
    def test_suite_without_buckets_says_how_to_add_them(self, app, working_directory):
        build_store(working_directory / ".evaldash", [[1, 1, 1, 0], [1, 1, 0, 1]])
        page = app(working_directory, "compare")

        assert "Add a `bucket` column" in get_page_text(page)
        assert len(find_table(page, "Item")) == 2

    def test_worst_buckets_are_plotted_and_all_are_listed(self, app, working_directory):
        scores = np.ones((2, 4000))
        scores[1, 3000:3020] = 0
        build_store(
            working_directory / ".evaldash", scores, buckets=[f"b{index // 20}" for index in range(4000)]
        )
        page = app(working_directory, "compare", tab="buckets", bucket="b7")

        plotted_buckets = list(get_plotted_buckets(page))
        assert plotted_buckets[0] == "b150"
        assert "b7" in plotted_buckets
        assert len(find_table(page, "Result")) == 200

    def test_unchanged_bucket_below_its_floor_is_plotted(self, app, working_directory):
        scores = np.ones((2, 600))
        scores[:, -20:] = 0
        scores[1, :300:20] = 0
        build_store(
            working_directory / ".evaldash", scores, buckets=[f"b{index // 20}" for index in range(600)]
        )

        assert list(get_plotted_buckets(app(working_directory, "compare")))[12:] == ["b29"]

    def test_llmdrift_shows_the_buckets_that_fell_under_a_rising_score(self, app, working_directory, shared):
        evaldash.ingest(evaldash.open_store(), shared / "histories/llmdrift/results.csv.gz")
        page = app(working_directory, "compare", suite="llmdrift-gpt-3.5-turbo")

        assert get_banner_label(page) == "FAIL"
        assert "from 68.1% to 80.5%" in get_page_text(page)
        worse_buckets = [name for name, label in get_plotted_buckets(page).items() if "worse" in label]
        assert worse_buckets == ["leetcode", "composite"]
        assert find_table(page, "Item")["Bucket"][0] == "leetcode"


class TestWithoutComparison:
    def test_single_run_shows_its_score(self, app, working_directory):
        build_store(working_directory / ".evaldash", [[1, 1, 1, 0]])
        page = app(working_directory, "compare")

        assert get_banner_label(page) == "FLOORS ONLY"
        assert "75.0%" in get_page_text(page)
        assert "Sign off this run" in get_links(page)

    def test_run_of_errors_offers_a_rerun_list(self, app, working_directory):
        build_store(working_directory / ".evaldash", [[1] * 10, [np.nan] * 10])
        page = app(working_directory, "compare")

        assert get_banner_label(page) == "INCOMPLETE"
        assert "10 errored" in get_page_text(page)
        assert [button.proto.label for button in page.get("download_button")] == ["Download the rerun list"]

    @pytest.mark.parametrize("page_name", ["compare", "sign-off", "overview"])
    def test_incomparable_runs_show_no_difference(self, app, working_directory, page_name):
        store = Store(working_directory / ".evaldash")
        add_runs(store, [build_run([1] * 20, 0, provenance={"grader": "v1"})])
        evaldash.baseline(store, "run-0", by="A", reason="First")
        add_runs(store, [build_run([1] * 17 + [0] * 3, 1, provenance={"grader": "v2"})])
        page = app(working_directory, page_name, item="q00019", tab="statistics")

        text = get_page_text(page) + "".join(table.value.to_csv() for table in page.dataframe)
        assert "grader changed from 'v1' to 'v2'" in text
        assert [word for word in ("15.0", "points", "broken", "p =", "p <", "q00019") if word in text] == []
        assert not page.get("plotly_chart")

    @pytest.mark.parametrize("page_name", ["compare", "overview"])
    @pytest.mark.parametrize("scores", [[1, 0, 0, 0], [np.nan] * 4])
    def test_blocked_signoff_is_not_offered(self, app, working_directory, page_name, scores):
        build_store(working_directory / ".evaldash", [scores])
        labels = get_links(app(working_directory, page_name))

        assert "What blocks a sign-off" in labels
        assert not any(label.startswith("Sign off") for label in labels)


@pytest.mark.parametrize("parameter", ["candidate", "baseline", "metric", "by", "bucket"])
def test_unknown_value_in_a_link_is_named(app, demo_directory, parameter):
    page = app(demo_directory, "compare", **REGRESSED_RUN | {parameter: "gone"})
    assert "'gone'" in page.warning[0].value


def test_overview_figures_of_a_suite_with_a_holdout_are_shown(app, demo_directory):
    row = find_table(app(demo_directory), "Run").set_index("Run").loc[events.REGRESSED_PULL_REQUEST_RUN]
    text = get_page_text(app(demo_directory, "compare", **REGRESSED_RUN))
    assert f"With the holdout: {row['Score']}, {row['Change']}." in text


def test_tab_names_and_titles_are_distinct():
    identifiers = [identifier for tab in DETAIL_TABS for identifier in (tab.name, tab.title)]
    assert len(set(identifiers)) == len(identifiers)
