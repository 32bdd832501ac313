"""The Systems page, in AppTest."""

import numpy as np
import pandas as pd
import pytest

import evaldash
from evaldash.model.formatting import format_score, format_score_interval
from evaldash.reports.ranking import COST, LATENCY, format_rank_interval, format_ranking_headline
from tests.builders import build_store
from tests.dashboard.chart_helpers import find_trace, get_figures
from tests.dashboard.page_helpers import find_table, get_page_text
from tests.dashboard.review_helpers import get_card_figures, get_links

ITEM_COUNT = 60


def import_systems(directory, pass_counts, costs=None, **columns):
    """Import a run for each system in `pass_counts`, whose first items pass, and return the workspace."""
    store = evaldash.open_store(directory / ".evaldash")
    for system, pass_count in pass_counts.items():
        frame = pd.DataFrame(
            {
                "item_id": [f"q{index}" for index in range(ITEM_COUNT)],
                "bucket": ["math", "code"] * (ITEM_COUNT // 2),
                "score": (np.arange(ITEM_COUNT) < pass_count).astype(int),
                "model": system,
                **columns,
            }
        )
        if costs and system in costs:
            frame["cost"] = costs[system]
        evaldash.ingest(store, frame, timestamp="2026-03-01", run_id=f"run-{system}")
    return store


def list_tab_titles(page):
    return [tab.label for tab in page.tabs]


class TestHolmesGpt:
    @pytest.fixture
    def directory(self, import_real_history):
        return import_real_history("holmesgpt")

    @pytest.fixture
    def ranking(self, directory):
        return evaldash.rank_systems(evaldash.open_store(directory / ".evaldash"))

    def test_headline_table_and_cost_chart_equal_the_api(self, app, directory, ranking):
        page = app(directory, "systems")
        assert format_ranking_headline(ranking) in get_page_text(page)
        table = find_table(page, "Tied")
        for row, system in zip(table.to_dict("records"), ranking.systems, strict=True):
            expected = {
                "System": system.system,
                "Score": format_score(ranking.metric, system.score),
                "95% CI": format_score_interval(ranking.metric, system.ci),
                "Rank": format_rank_interval(system),
                "Tied": "yes" if system.tied_with_best else "no",
                "Cost": format_score(COST, system.cost),
                "Per solved": format_score(COST, system.cost_per_solved_item),
                "Latency": format_score(LATENCY, system.latency),
                "Run": system.run.run_id,
            }
            assert {name: row[name] for name in expected} == expected
        assert set(table["Tied"]) == {"yes", "no"}

        (figure,) = get_figures(page)
        for name, systems in ("Frontier", ranking.frontier), ("Tied with the best", ranking.tied):
            trace = find_trace(figure, name)
            assert list(zip(trace.x, trace.y, strict=True)) == [
                (entry.cost, entry.score) for entry in systems if entry.cost
            ]

    def test_systems_that_are_set_apart_have_their_reasons(self, app, directory, ranking):
        table = find_table(app(directory, "systems", tab="unranked"), "Reason")
        expected = {system.system: system.reason for system in ranking.unranked}
        assert dict(zip(table["System"], table["Reason"], strict=True)) == expected

    def test_any_pair_opens_in_compare(self, app, directory, ranking):
        baseline, candidate = ranking.systems[2], ranking.systems[-1]
        page = app(directory, "systems", first=baseline.system, second=candidate.system)
        target, query = get_links(page)["Compare this pair"]
        assert (query["baseline"], query["candidate"]) == (baseline.run.run_id, candidate.run.run_id)
        change = get_card_figures(app(directory, target, **query))["Change in score"]
        assert change == f"{100 * (candidate.score - baseline.score):+.1f} points"

    def test_link_to_the_drift_view_opens_the_same_lines(self, app, directory):
        page = app(directory, "drift", view="systems", systems="sonnet-4.6\nopus-4.5")
        (figure,) = get_figures(page)
        assert {trace.name for trace in figure.data} == {"sonnet-4.6", "opus-4.5"}
        assert find_trace(figure, "sonnet-4.6").y[-1] == pytest.approx(0.55)
        assert len(find_table(page, "Latest score")) > 40


def test_nq301_sets_apart_the_runs_of_other_graders(app, import_real_history):
    directory = import_real_history("nq301")
    run_ids = ["fewshot-n64", "zeroshot", "zeroshot-gpt4"]
    ranking = evaldash.rank_systems(evaldash.open_store(directory / ".evaldash"), run_ids)
    page = app(directory, "systems", unit="runs", ranked="\n".join(run_ids), tab="unranked")
    assert find_table(page, "Tied")["Run"].tolist() == [system.run.run_id for system in ranking.systems]
    assert find_table(page, "Reason")["Run"].tolist() == ["zeroshot-gpt4"]


def test_nq301_line_does_not_join_the_scores_of_two_graders(app, import_real_history):
    (figure,) = get_figures(app(import_real_history("nq301"), "systems", tab="history"))
    graders_by_line = [{run_id.endswith("-gpt4") for run_id in trace.customdata} for trace in figure.data]
    assert [len(graders) for graders in graders_by_line if graders] == [1, 1, 1, 1]


def test_heatmap_equals_the_api(app, tmp_path):
    store = import_systems(tmp_path, {"large": 51, "small": 20})
    page = app(tmp_path, "systems")
    assert list_tab_titles(page) == ["Buckets", "Over time"]
    np.testing.assert_allclose(get_figures(page)[0].data[0].z, evaldash.rank_systems(store).bucket_table)


def test_cost_chart_names_the_systems_with_no_cost_or_a_cost_of_zero(app, tmp_path):
    pass_counts = {"large": 51, "small": 50, "unpriced": 49, "zero": 49}
    import_systems(tmp_path, pass_counts, costs={"large": 0.5, "small": 0.001, "zero": 0.0})
    page = app(tmp_path, "systems")
    (figure,) = get_figures(page)
    assert figure.layout.xaxis.type == "log"
    assert list(find_trace(figure, "Tied with the best").x) == pytest.approx([0.5, 0.001])
    assert "unpriced" in page.caption[-1].value
    assert "zero" in page.caption[-1].value


def test_selection_is_in_the_url_and_resets_the_pair(app, tmp_path):
    import_systems(tmp_path, {"large": 51, "medium": 40, "small": 20})
    page = app(tmp_path, "systems")
    page.multiselect[0].set_value(["small", "medium"]).run()
    reopened = app(tmp_path, "systems", **page.query_params)
    assert find_table(reopened, "Tied")["System"].tolist() == ["medium", "small"]
    assert not reopened.warning


def test_runs_of_one_system_are_ranked_by_default(app, tmp_path):
    store = build_store(tmp_path / ".evaldash", np.random.default_rng(0).random((7, 40)) < 0.7)
    ranking = evaldash.rank_systems(store, [f"run-{day}" for day in range(2, 7)])
    table = find_table(app(tmp_path, "systems"), "Tied")
    assert table["Run"].tolist() == [system.run.run_id for system in ranking.systems]


@pytest.mark.parametrize("parameter", ["ranked", "first", "systems"])
def test_link_with_an_unknown_name_is_reported(app, tmp_path, parameter):
    import_systems(tmp_path, {"large": 51, "small": 20})
    page = app(tmp_path, "systems", tab="history", **{parameter: "removed"})
    assert "removed" in page.warning[0].value
    assert len(find_table(page, "Tied")) == 2


def test_names_are_escaped_in_every_tab(app, tmp_path):
    name = "<a href=x>a</a>"
    store = evaldash.open_store(tmp_path / ".evaldash")
    for index, system in enumerate([name, "other"]):
        columns = {"item_id": list("abcd"), "score": [1, 1, 0, index], "bucket": [name, "b"] * 2, "cost": 0.1}
        evaldash.ingest(
            store, pd.DataFrame(columns | {"model": system}), run_id=f"run-{index}", timestamp="2026-03-01"
        )
    for tab in "cost", "buckets", "history":
        page = app(tmp_path, "systems", tab=tab)
        (figure,) = get_figures(page)
        assert "<a " not in str(figure.to_dict()) and "&lt;a " in str(figure.to_dict())
        assert not any("<a " in element.proto.body for element in page.get("html"))


@pytest.mark.parametrize(
    "scores",
    [[[1, 0, 1]], [[1], [0]], [[np.nan] * 3] * 2, [[1, 0, 1], [np.nan] * 3]],
    ids=["one run", "one item", "only errors", "latest run errored"],
)
@pytest.mark.parametrize("unit", ["systems", "runs"])
def test_history_that_cannot_be_ranked_gets_a_message(app, tmp_path, scores, unit):
    build_store(tmp_path / ".evaldash", scores)
    page = app(tmp_path, "systems", unit=unit)
    assert page.info or page.warning
    assert list_tab_titles(page) == ["Over time"]


def test_empty_store_opens_the_import_page(app, tmp_path):
    assert app(tmp_path, "systems").get("file_uploader")
