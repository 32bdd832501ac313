"""Results in a notebook: their `repr`, HTML reports and figures, and item tables with texts."""

import subprocess
import sys
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest

import evaldash
from evaldash.model.display import Displayable
from evaldash.notebook import MAX_SUMMARY_LENGTH, REPORT_BUILDERS
from tests.builders import build_store

MARKUP = "<img src=x>"
ITEM_COUNT = 40
RUN_IDS = [f"{MARKUP}{day}" for day in range(1, 9)]
FIGURE_NAMES = {
    "Amendment": [],
    "Approval": ["buckets", "signoffs"],
    "Backtest": ["runs"],
    "CheckReport": [],
    "Comparison": ["buckets"],
    "DriftReport": ["control_chart", "buckets"],
    "Explanation": [],
    "ExportReport": [],
    "GraderAudit": ["buckets", "length"],
    "IngestReport": [],
    "ItemReport": ["heatmap"],
    "JobVerdict": ["first/buckets"],
    "Plan": ["power"],
    "Proposal": ["buckets", "signoffs"],
    "PullReport": [],
    "QueryResult": [],
    "Ranking": ["cost", "buckets", "history"],
    "RunList": [],
    "Sample": [],
    "SprtResult": ["path"],
    "Verdict": ["buckets"],
    "WrittenPolicy": [],
}


def build_frame(day):
    """Return a run whose ids, buckets and texts all contain `MARKUP`. Two of its items fail."""
    indices = np.arange(ITEM_COUNT)
    return pd.DataFrame(
        {
            "suite": "first",
            "run_id": f"{MARKUP}{day}",
            "timestamp": f"2026-03-0{day}",
            "item_id": [f"{MARKUP}{index}" for index in indices],
            "bucket": [f"{MARKUP}{index % 2}" for index in indices],
            "output": [MARKUP + "x" * index for index in indices],
            "score": ~np.isin(indices, [0, day]),
            "cost": 0.01 * day,
        }
    )


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """One result of each class, by the class's name."""
    with chdir(tmp_path_factory.mktemp("results")):
        store = evaldash.open_store()
        results = [evaldash.ingest(store, [build_frame(day) for day in range(1, 9)])]
        for run_id in RUN_IDS[4:6]:
            evaldash.baseline(store, run_id, by=MARKUP, reason=MARKUP)
        job = pd.concat([build_frame(9), build_frame(9).assign(suite="second")])
        job.to_csv("job.csv", index=False)
        results += [
            evaldash.propose_baseline(store, RUN_IDS[6]),
            evaldash.baseline(store, RUN_IDS[6], by=MARKUP, reason=MARKUP),
            evaldash.compare(store, "previous", "latest"),
            evaldash.explain_change(store, "previous", "latest"),
            evaldash.gate(store, "latest"),
            evaldash.items(store),
            evaldash.drift(store),
            evaldash.plan(store),
            evaldash.sample(store, size=10),
            evaldash.sprt(store, "previous", "latest", delta=0.1),
            evaldash.backtest(store),
            evaldash.runs(store),
            evaldash.sql(store, "select item_id from results"),
            evaldash.rank_systems(store, RUN_IDS),
            evaldash.audit_grader(store, "previous", "latest"),
            evaldash.init(store, out=None),
            evaldash.check(store),
            evaldash.export(store, "export.csv"),
            evaldash.pull_baseline(store),
            evaldash.exclude(store, RUN_IDS[0], reason=MARKUP),
            evaldash.gate(store, ["job.csv"]),
        ]
    return {type(result).__name__: result for result in results}


def test_every_result_class_has_a_report(results):
    assert set(Displayable.__subclasses__()) == set(REPORT_BUILDERS) == set(map(type, results.values()))


@pytest.mark.parametrize("class_name", FIGURE_NAMES)
class TestEveryResult:
    def test_repr_is_one_short_line(self, results, class_name):
        text = repr(results[class_name])
        assert text.startswith(f"<{class_name}: ") and text.isprintable()
        assert len(f"<{class_name}: >") < len(text) <= len(f"<{class_name}: >") + MAX_SUMMARY_LENGTH

    def test_report_is_an_escaped_fragment(self, results, class_name):
        report = results[class_name]._repr_html_()
        assert report.startswith("<div") and "<body" not in report and "<img" not in report
        assert any(tag in report for tag in ("<h1>", "<h2>", "<p>", "<table>"))

    def test_figures_are_escaped_and_can_be_restyled(self, results, class_name):
        figures = results[class_name].figures
        assert list(figures) == FIGURE_NAMES[class_name]
        for figure in figures.values():
            assert figure.update_layout(title="Title").layout.title.text == "Title"
            assert "<img" not in str(figure.update_traces(customdata=None).to_dict())


def test_report_shows_markup_as_text(results):
    assert "&lt;img src=x&gt;" in results["Comparison"]._repr_html_()


@pytest.mark.parametrize(
    "scores",
    [[[1], [0]], [[np.nan] * 3] * 2, [[1, 0, 1], [np.nan] * 3]],
    ids=["one item", "errors", "outage"],
)
def test_results_of_a_minimal_history_display(tmp_path, monkeypatch, scores):
    monkeypatch.chdir(tmp_path)
    store = build_store(tmp_path / ".evaldash", scores)
    for result in (
        evaldash.compare(store, "run-0", "run-1", include_texts=True),
        evaldash.gate(store, "run-1"),
        evaldash.propose_baseline(store, "run-1"),
        evaldash.items(store, include_texts=True),
        evaldash.items(store, "q00000"),
        evaldash.drift(store),
        evaldash.backtest(store),
    ):
        assert repr(result).startswith(f"<{type(result).__name__}: ")
        assert "<h1>" in result._repr_html_()
        assert all(figure.data for figure in result.figures.values())


def test_display_is_imported_on_first_use_and_needs_no_streamlit(tmp_path):
    build_store(tmp_path / ".evaldash", [[1, 0, 1], [1, 1, 0]])
    code = """
import sys, evaldash
comparison = evaldash.compare(evaldash.open_store(), "previous", "latest")
assert not {"evaldash.notebook", "evaldash.reports", "evaldash.charts", "plotly"} & set(sys.modules)
assert comparison._repr_html_() and "plotly" not in sys.modules
assert evaldash.drift(evaldash.open_store()).figures and "streamlit" not in sys.modules
"""
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


class TestItemTexts:
    @pytest.fixture
    def store(self, tmp_path):
        """Two runs. `a` has two repeats, `old` and `new` are in one run each, and `h` becomes holdout."""
        store = evaldash.open_store(tmp_path / ".evaldash")
        for day, item_id in enumerate(["old", "new"], 1):
            frame = pd.DataFrame(
                {
                    "item_id": ["a", "a", item_id, "h"],
                    "repeat": [0, 1, 0, 0],
                    "holdout": [False, False, False, day == 2],
                    "score": [1, 0, 1, 1],
                    "input": ["Q a", "Q a", f"Q {item_id}", "secret"],
                    "output": [f"right {day}", f"wrong {day}", f"only {day}", "secret"],
                }
            )
            evaldash.ingest(store, frame, run_id=f"run-{day}", timestamp=f"2026-03-0{day}")
        return store

    def test_comparison_has_both_outputs_and_no_holdout(self, store):
        plain_table = evaldash.compare(store, "run-1", "run-2").item_table
        table = evaldash.compare(store, "run-1", "run-2", include_texts=True).item_table
        pd.testing.assert_frame_equal(table[plain_table.columns], plain_table)
        texts = table.set_index("item_id")[["input", "baseline_output", "candidate_output"]].fillna("")
        assert texts.T.to_dict("list") == {
            "a": ["Q a", "right 1", "wrong 2"],
            "old": ["Q old", "only 1", ""],
            "new": ["Q new", "", "only 2"],
        }

    def test_items_have_their_latest_output_and_no_holdout(self, store):
        table = evaldash.items(store, include_texts=True).table.set_index("item_id")
        assert table[["output", "output_run_id"]].T.to_dict("list") == {
            "a": ["wrong 2", "run-2"],
            "old": ["only 1", "run-1"],
            "new": ["only 2", "run-2"],
        }

    def test_empty_selection_keeps_the_columns(self, store):
        table = evaldash.items(store, states=["fixed"], include_texts=True).table
        assert table.empty and "output" in table
