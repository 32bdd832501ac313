"""The grader's agreement and the corrected scores on Compare and Sign-off, in AppTest."""

import shutil

import numpy as np
import pandas as pd
import pytest

import evaldash
from evaldash.model.formatting import format_delta, format_score
from evaldash.reports.grader import format_agreement_headline
from tests.builders import build_store
from tests.dashboard.chart_helpers import find_trace, get_figures
from tests.dashboard.page_helpers import click_button, find_table, get_page_text
from tests.dashboard.review_helpers import get_card_figures

PAGES = ["compare", "sign-off"]
ITEM_IDS = [f"q{index:05}" for index in range(40)]

pytestmark = pytest.mark.usefixtures("working_directory")


def get_plain_text(page):
    """Return the page's text without Markdown's escapes."""
    return get_page_text(page).replace("\\", "").replace("`", "")


def assert_shows_agreement(page, agreement):
    text = get_plain_text(page)
    assert format_agreement_headline(agreement) in text
    assert "{:.2f} (95% CI {:.2f} to {:.2f})".format(agreement.kappa, *agreement.kappa_ci) in text
    confusion = agreement.confusion
    counts = find_table(page, f"{agreement.grader}: pass").iloc[:, 1:].astype(int).to_numpy().tolist()
    assert counts == [
        [confusion.both_pass, confusion.stricter],
        [confusion.more_lenient, confusion.both_fail],
    ]
    expected_ids = [row["item_id"] for row in agreement.disagreements]
    assert find_table(page, "Passed only by")["Item"].tolist() == expected_ids


def list_corrected_figures(page):
    return {title: figure for title, figure in get_card_figures(page).items() if "corrected" in title}


class TestNq301:
    @pytest.fixture
    def store(self, import_real_history, tmp_path):
        shutil.copytree(import_real_history("nq301") / ".evaldash", tmp_path / ".evaldash")
        (tmp_path / "evaldash.toml").write_text("floor = false\nbucket_floor = false\n")
        return evaldash.open_store()

    @pytest.mark.parametrize("page_name", PAGES)
    def test_two_graders_equal_the_api(self, app, store, tmp_path, page_name):
        evaldash.baseline(store, "zeroshot", by="Test", reason="Exact match")
        page = app(tmp_path, page_name, baseline="zeroshot", candidate="zeroshot-gpt4", tab="agreement")
        agreement = evaldash.audit_grader(store, "zeroshot", "zeroshot-gpt4").primary
        assert_shows_agreement(page, agreement)
        tables = [length_bin.confusion for length_bin in agreement.length_bias.bins]
        bars = find_trace(get_figures(page)[-1], "More lenient")
        assert list(bars.x) == [table.more_lenient / table.item_count for table in tables]

    @pytest.mark.parametrize("page_name", PAGES)
    def test_corrected_change_equals_the_api(self, app, store, tmp_path, shared, page_name):
        evaldash.baseline(store, "fewshot-n64", by="Test", reason="Few-shot")
        labels = pd.read_csv(shared / "histories" / "nq301" / "human_labels.csv")
        sample = labels[labels["item_id"].astype(str).isin(evaldash.draw_label_sample(store, "zeroshot", 60))]
        agreement = evaldash.audit_grader(store, "zeroshot", labels=sample).primary
        corrected = evaldash.compare(store, "fewshot-n64", "zeroshot").corrected
        page = app(tmp_path, page_name, baseline="fewshot-n64", candidate="zeroshot", tab="agreement")
        assert list_corrected_figures(page) == {
            "Change, corrected": format_delta(corrected.metric, corrected.delta),
            "Baseline, corrected": format_score(corrected.metric, corrected.baseline.estimate.mean),
            "Candidate, corrected": format_score(corrected.metric, corrected.candidate.estimate.mean),
        }
        assert "Grader: -21.3 points" in get_page_text(page)
        assert_shows_agreement(page, agreement)


@pytest.fixture
def store(tmp_path):
    """Two equal runs of 40 items in two buckets, in which every other item passes."""
    scores = np.tile([1, 0], (2, 20))
    build_store(tmp_path / ".evaldash", scores, buckets=["math"] * 20 + ["code"] * 20)
    return evaldash.open_store(tmp_path / ".evaldash")


@pytest.mark.parametrize("page_name", PAGES)
def test_labels_appear_on_an_open_page(app, store, tmp_path, page_name):
    page = app(tmp_path, page_name, tab="agreement")
    assert "--labels FILE" in page.info[-1].value
    assert not list_corrected_figures(page)

    scores = {item_id: float(index % 2 == 0 or index < 16) for index, item_id in enumerate(ITEM_IDS)}
    evaldash.add_labels(store, "run-1", scores, is_random=True)
    audit = evaldash.audit_grader(store, "run-1")
    assert_shows_agreement(page.run(), audit.primary)
    assert list_corrected_figures(page)["Candidate, corrected"] == "70.0%"
    buckets = find_table(page, "Agreement")
    assert buckets[["Bucket", "Stricter"]].to_numpy().tolist() == [["math", "8"], ["code", "0"]]


@pytest.mark.parametrize("page_name", PAGES)
@pytest.mark.parametrize(("label_count", "is_random"), [(1, True), (30, False)])
def test_few_or_selected_labels_correct_nothing(app, store, tmp_path, page_name, label_count, is_random):
    evaldash.add_labels(store, "run-1", dict.fromkeys(ITEM_IDS[:label_count], 1.0), is_random=is_random)
    page = app(tmp_path, page_name, tab="agreement")
    assert not list_corrected_figures(page)
    assert "not corrected" in get_page_text(page)


def test_grade_of_the_baseline_completes_the_corrected_change(app, tmp_path):
    (tmp_path / "evaldash.toml").write_text("floor = false\nbucket_floor = false\n")
    build_store(tmp_path / ".evaldash", [[1, 0] * 20, [0, 1] * 20])
    store = evaldash.open_store()
    evaldash.baseline(store, "run-0", by="Test", reason="First")
    item_ids = evaldash.draw_label_sample(store, "run-1", 10)
    evaldash.add_labels(store, "run-1", dict.fromkeys(item_ids, 1.0), is_random=True)
    evaldash.add_labels(store, "run-0", dict.fromkeys(item_ids[:-1], 1.0), is_random=True)
    page = app(tmp_path, "sign-off", tab="grader", graded="baseline")
    assert "Change, corrected" not in list_corrected_figures(page)

    click_button(page, "Should fail")
    for run_id, expected_score in ("run-0", 0), ("run-1", 1):
        scores = {label.item_id: label.score for label in evaldash.list_labels(store, run_id)}
        assert scores[item_ids[-1]] == expected_score
    corrected = evaldash.compare(store, "run-0", "run-1").corrected
    assert list_corrected_figures(page)["Change, corrected"] == format_delta(
        corrected.metric, corrected.delta
    )


def test_url_selects_the_disagreement_and_its_output_stays_text(app, tmp_path):
    store = evaldash.open_store(tmp_path / ".evaldash")
    for day, (grader, scores) in enumerate({"old": [1, 0, 0], "new": [1, 1, 1]}.items(), 1):
        frame = pd.DataFrame({"item_id": list("abc"), "score": scores, "output": ["x", "y", "<img src=z>"]})
        evaldash.ingest(store, frame, run_id=grader, labels={"grader": grader}, timestamp=f"2026-03-0{day}")
    page = app(tmp_path, "compare", baseline="old", candidate="new", read="c")
    assert "&lt;img src=z&gt;" in page.get("html")[-1].proto.body


def test_corrupt_labels_leave_the_comparison_readable(app, store, tmp_path):
    evaldash.add_labels(store, "run-1", {ITEM_IDS[0]: 1.0}, is_random=True)
    next((tmp_path / ".evaldash" / "labels").rglob("record.json")).write_text("{")
    page = app(tmp_path, "compare")
    assert page.warning and "Change in score" in get_card_figures(page)
