"""The Sign-off page, without a browser."""

import numpy as np
import pytest

import evaldash
from evaldash.dashboard.components import access
from evaldash.dashboard.components.url import get_script_path
from evaldash.demo import events
from evaldash.store.signoffs import read_signoffs
from evaldash.store.writes import add_runs
from tests.builders import build_run, build_store, write_csv
from tests.dashboard.chart_helpers import get_figures
from tests.dashboard.page_helpers import click_button, find_table, get_page_text
from tests.dashboard.review_helpers import get_banner_label, get_card_figures

LOSS_CHECKS = ["regression", "significant_drop"]


@pytest.fixture
def store(working_directory):
    """run-0 is the baseline, at 100%. run-1 scores 90%, run-2 80% and run-3 60%."""
    scores = [np.arange(100) >= failure_count for failure_count in (0, 10, 20, 40)]
    store = build_store(working_directory / ".evaldash", scores)
    evaldash.baseline(store, "run-0", by="A", reason="First")
    return store


def submit_form(page, name="B", reason="Agreed", accepts_findings=True):
    page.text_input(key="approver").input(name)
    page.text_area(key="reason").input(reason)
    for checkbox in page.checkbox:
        checkbox.set_value(accepts_findings)
    return click_button(page, "Sign off as the baseline")


def list_signed_run_ids(store):
    return [record["run_id"] for record in read_signoffs(store, "default")]


class TestApproval:
    def test_requires_a_name_a_reason_and_each_failed_check(self, app, working_directory, store):
        page = app(working_directory, "sign-off", candidate="run-1")
        assert len(page.checkbox) == 2
        assert len(find_table(page, "Item")) == 10
        assert "2 findings" in submit_form(page, accepts_findings=False).error[0].value
        assert "a reason" in submit_form(page, reason=" ").error[0].value
        assert list_signed_run_ids(store) == ["run-0"]

        text = get_page_text(submit_form(page))
        assert get_banner_label(page) == "BASELINE"
        assert "baselines/default.json" in text
        assert '+ {"id": "q00000"' in text
        assert sorted(read_signoffs(store, "default")[1]["accepted"]) == LOSS_CHECKS
        assert evaldash.gate(store, "run-1").verdict == "pass"

    def test_failed_floor_cannot_be_accepted(self, app, working_directory, store):
        page = app(working_directory, "sign-off", candidate="run-3")

        assert get_banner_label(page) == "BLOCKED"
        assert page.button(key="submit-approval").disabled

    def test_stale_page_is_refused_once(self, app, working_directory, store):
        page = app(working_directory, "sign-off", candidate="run-1")
        evaldash.baseline(store, "run-2", by="C", reason="Sooner", accept=LOSS_CHECKS)

        text = get_page_text(submit_form(page))
        assert "Not signed off" in page.error[0].value
        assert "Against run-2" in text
        assert "older than" in text
        assert list_signed_run_ids(store) == ["run-0", "run-2"]

        submit_form(page)
        assert list_signed_run_ids(store) == ["run-0", "run-2", "run-1"]

    def test_permission_is_checked_on_submission(self, app, working_directory, store, monkeypatch):
        page = app(working_directory, "sign-off", candidate="run-1")
        monkeypatch.setattr(access, "get_current_user", lambda: access.User(may_read=True))

        assert "read-only" in get_page_text(submit_form(page))
        assert list_signed_run_ids(store) == ["run-0"]

    def test_login_supplies_the_name(self, app, working_directory, store, monkeypatch):
        monkeypatch.setattr(
            access, "get_current_user", lambda: access.User(True, True, True, "lead@example.com")
        )
        page = app(working_directory, "sign-off", candidate="run-1")
        assert page.text_input(key="approver").disabled

        page.text_area(key="reason").input("Agreed")
        for checkbox in page.checkbox:
            checkbox.check()
        click_button(page, "Sign off as the baseline")
        assert read_signoffs(store, "default")[-1]["by"] == "lead@example.com"

    def test_reason_survives_a_visit_to_another_page(self, app, working_directory, store):
        page = app(working_directory, "sign-off", candidate="run-1")
        page.text_area(key="reason").input("A long reason").run()
        page.switch_page(str(get_script_path("compare"))).run()
        page.switch_page(str(get_script_path("sign-off"))).run()

        assert page.text_area(key="reason").value == "A long reason"

    def test_first_baseline_is_ready_and_a_run_of_errors_is_blocked(self, app, working_directory):
        store = build_store(working_directory / ".evaldash", [[1] * 4, [np.nan] * 4], buckets=list("aabb"))
        assert get_banner_label(app(working_directory, "sign-off")) == "BLOCKED"

        page = app(working_directory, "sign-off", candidate="run-0")
        assert get_banner_label(page) == "READY"
        assert get_banner_label(submit_form(page)) == "BASELINE"
        assert list_signed_run_ids(store) == ["run-0"]

    def test_partial_run_must_be_accepted(self, app, working_directory):
        store = build_store(working_directory / ".evaldash", [[1] * 100, [1] * 100, [1] * 10])
        page = app(working_directory, "sign-off", candidate="run-2")
        (checkbox,) = page.checkbox
        assert "10 of 100 items" in checkbox.label

        submit_form(page, accepts_findings=False)
        assert list_signed_run_ids(store) == []
        submit_form(page)
        assert list(read_signoffs(store, "default")[0]["accepted"]) == ["partial"]

    def test_missing_results_must_be_accepted(self, app, working_directory):
        store = build_store(working_directory / ".evaldash", [[1] * 100, [1] * 80 + [np.nan] * 20])
        evaldash.baseline(store, "run-0", by="A", reason="First")
        page = app(working_directory, "sign-off")
        (checkbox,) = page.checkbox

        assert "20 items errored" in checkbox.label
        assert get_banner_label(submit_form(page)) == "BASELINE"


class TestSignoffChain:
    def test_loss_is_summed_over_all_signoffs(self, app, working_directory, store):
        evaldash.baseline(store, "run-1", by="B", reason="Known", accept=LOSS_CHECKS)
        figures = get_card_figures(app(working_directory, "sign-off", candidate="run-2"))

        assert (figures["This step"], figures["Since the first baseline"]) == ("-10.0 points", "-20.0 points")

    @pytest.mark.parametrize(("model", "file_name"), [("a", "default.json"), ("b", "default.b.json")])
    def test_second_model_keeps_the_gates_baseline(self, app, working_directory, model, file_name):
        def build_model_run(failure_count, day, model):
            scores = np.arange(100) >= failure_count
            return build_run(scores, day, run_id=f"{model}-{day}", labels={"model": model})

        store = evaldash.open_store().store
        add_runs(store, [build_model_run(0, 0, "a"), build_model_run(3, 1, "a")])
        for run_id in "a-0", "a-1":
            evaldash.baseline(store, run_id, by="A", reason="Fine", accept=LOSS_CHECKS)
        add_runs(store, [build_model_run(18, 2, "a"), build_model_run(18, 2, "b")])
        run_id = f"{model}-2"
        page = app(working_directory, "sign-off", candidate=run_id)

        assert evaldash.gate(store, run_id).comparison.baseline.run_id == "a-1"
        assert get_banner_label(page) == "NEEDS REVIEW"
        figures = get_card_figures(page)
        assert (figures["This step"], figures["Since the first baseline"]) == ("-15.0 points", "-18.0 points")

        submit_form(page)
        assert evaldash.gate(store, run_id).baseline.path.name == file_name
        assert evaldash.gate(store, run_id).comparison.baseline.run_id == run_id

    def test_reverted_signoff_is_listed_and_not_summed(self, app, working_directory, store):
        path = working_directory / "baselines" / "default.json"
        first_file = path.read_bytes()
        evaldash.baseline(store, "run-1", by="B", reason="Reverted later", accept=LOSS_CHECKS)
        path.write_bytes(first_file)

        table = find_table(app(working_directory, "sign-off", candidate="run-0"), "Status")
        assert list(zip(table["Run"], table["Status"], strict=True)) == [
            ("run-1", "not in effect"),
            ("run-0", "current"),
        ]

        evaldash.baseline(store, "run-1", by="C", reason="Again", accept=LOSS_CHECKS)
        path.unlink()
        page = submit_form(app(working_directory, "sign-off", candidate="run-2"))
        assert get_card_figures(page)["Since the first baseline"] == "-20.0 points"
        assert list(find_table(page, "Status")["Status"]) == [
            "current",
            "replaced",
            "not in effect",
            "replaced",
        ]


class TestGraderReview:
    def test_labels_survive_a_restart_and_are_recorded_by_item(self, app, working_directory, store):
        item_ids = evaldash.draw_label_sample(store, "run-1", 3)
        page = app(working_directory, "sign-off", candidate="run-1", tab="grader")
        for label in "Should pass", "Next item", "Should fail", "Next item", "Should fail", "Clear":
            click_button(page, label)

        restarted_page = app(working_directory, "sign-off", candidate="run-1", tab="grader")
        assert f"Item 3 of 20 (2 graded): {item_ids[2]}" in get_page_text(restarted_page)

        marks = find_table(submit_form(restarted_page), "Reviewer").set_index("Item")["Reviewer"].to_dict()
        grader_passes = [item_id >= "q00010" for item_id in item_ids]
        assert marks == {
            item_ids[0]: "agreed" if grader_passes[0] else "disagreed",
            item_ids[1]: "disagreed" if grader_passes[1] else "agreed",
        }

    def test_double_click_labels_one_item(self, app, working_directory, store):
        page = app(working_directory, "sign-off", candidate="run-1", tab="grader")
        for _ in range(2):
            click_button(page, "Should pass")

        assert len(evaldash.list_labels(store, "run-1")) == 1

    def test_continuous_metric_takes_a_score(self, app, working_directory):
        store = build_store(working_directory / ".evaldash", [[0.9, 0.8, 0.7]])
        page = app(working_directory, "sign-off", tab="grader")
        next(field for field in page.number_input if field.label == "Your score").set_value(0.25).run()

        assert [label.score for label in evaldash.list_labels(store, "run-0")] == [0.25]
        assert "on 0 of 1 reviewed item" in get_page_text(page)

    def test_new_grader_is_compared_with_the_old_on_identical_outputs(self, app, working_directory):
        workspace = evaldash.open_store()
        for grader, failure_count in ("v1", 0), ("v2", 2):
            rows = [
                {"item_id": index, "output": f"answer {index}", "score": int(index >= failure_count)}
                for index in range(20)
            ]
            evaldash.ingest(
                workspace, write_csv(working_directory / "r.csv", rows, run_id=grader, grader=grader)
            )
        evaldash.baseline(workspace, "v1", by="A", reason="First")
        warning = app(working_directory, "sign-off", candidate="v2").warning[0].value

        assert "from v1 to v2" in warning
        assert "90.0%" in warning


def test_holdout_is_charted(app, demo_directory):
    page = app(demo_directory, "sign-off", suite=events.RAG_SUITE, tab="holdout")
    assert "Holdout" in page.get("plotly_chart")[-1].proto.spec


def test_single_step_is_plotted_by_bucket_and_a_bucket_filters_the_lost_items(app, demo_directory):
    page = app(demo_directory, "sign-off", suite=events.SAFETY_SUITE, bucket=events.COLLAPSE_BUCKET)

    assert get_figures(page)[0].layout.yaxis.ticktext[0] == events.COLLAPSE_BUCKET
    assert set(find_table(page, "Item")["Bucket"]) == {events.COLLAPSE_BUCKET}
