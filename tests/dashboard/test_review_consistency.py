"""On irregular histories, the Overview, Compare and Sign-off pages agree with the API and with each other."""

import shutil

import numpy as np
import pytest

import evaldash
from evaldash.api.review import get_run_review
from evaldash.dashboard.components.url import get_script_path
from evaldash.dashboard.views.compare.detail_tabs import DETAIL_TABS
from evaldash.dashboard.views.compare.flip_table import MAX_ROWS
from evaldash.dashboard.views.sign_off.evidence_tabs import EVIDENCE_TABS
from evaldash.model.formatting import MISSING_VALUE
from evaldash.reports.verdict import VERDICT_LABELS
from evaldash.store.writes import add_runs
from tests.builders import build_run, simulate_flaky_history, write_csv
from tests.dashboard.page_helpers import find_table
from tests.dashboard.review_helpers import (
    get_banner_label,
    get_card_figures,
    get_filter_counts,
    get_links,
    list_verdict_labels,
)

DAY_COUNT = 24
ITEM_COUNT = 60
BUCKETS = [f"bucket-{index % 3}" for index in range(ITEM_COUNT)]
RUN_KINDS = {"normal": 0.5, "errors": 0.1, "outage": 0.1, "trial": 0.1, "pull request": 0.2}  # probabilities


def simulate_run(rng, scores, day, system, grader):
    """Return a run with `scores`, or a randomly chosen irregular variant of it."""
    kind = rng.choice(list(RUN_KINDS), p=list(RUN_KINDS.values()))
    scores = scores.copy()
    labels = {}
    if kind == "errors":
        scores[rng.random(ITEM_COUNT) < rng.choice([0.03, 0.3])] = np.nan
    elif kind == "outage":
        scores[:] = np.nan
    elif kind == "trial":
        scores = scores[:2]
    elif kind == "pull request":
        labels = {"branch": f"feature-{day}"}
        scores[rng.random(ITEM_COUNT) < rng.choice([0, 0.2])] = 0
    return build_run(
        scores,
        day,
        buckets=BUCKETS[: len(scores)],
        run_id=f"{system}-{day}",
        system=system,
        labels=labels,
        provenance={"grader": grader},
    )


def simulate_project(directory, seed):
    """Build a history day by day, with gates, reruns and sign-offs. Return each gated run's last verdict."""
    rng = np.random.default_rng(seed)
    workspace = evaldash.open_store()
    verdicts_by_run = {}
    for system_index, system in enumerate(["large", "small"]):
        history = simulate_flaky_history(DAY_COUNT, ITEM_COUNT, seed + system_index)
        history[rng.integers(14, 20) :, 20:27] = 0
        grader_change_day = rng.integers(4, 2 * DAY_COUNT)
        for day, scores in enumerate(history):
            run = simulate_run(rng, scores, day, system, "v1" if day < grader_change_day else "v2")
            run_id = run.info.run_id
            add_runs(workspace.store, [run])
            if rng.random() < 0.5:
                rerun = write_csv(directory / "rerun.csv", scores.tolist()) if rng.random() < 0.5 else None
                verdicts_by_run[run_id] = evaldash.gate(workspace, run_id, rerun=rerun)
            if (
                rng.random() < 0.15
                and not (proposal := evaldash.propose_baseline(workspace, run_id)).blockers
            ):
                evaldash.baseline(workspace, run_id, by="A", reason="Simulated", accept=proposal.to_accept)
    return verdicts_by_run


def open_page(page, name, **parameters):
    """Navigate within one session, so that cached results are reused, and check for errors."""
    page.switch_page(str(get_script_path(name)))
    page.query_params.clear()
    page.query_params.update(parameters)
    page.run()
    assert not page.exception, page.exception[0].message
    assert [warning.value for warning in page.warning if warning.icon == ":material/error:"] == []
    return page


def compute_expected_label(workspace, scratch_workspace, suite, run_id):
    """Return the label that `evaldash.gate`, on `scratch_workspace`, gives a run that has no record."""
    review = get_run_review(workspace, suite, run_id)
    if review.verdict is None:
        return "NO VERDICT"
    if review.baseline_source == "committed":
        verdict = evaldash.gate(scratch_workspace, run_id, suite=suite)
    elif review.baseline_source == "previous":
        verdict = evaldash.gate(
            scratch_workspace, run_id, suite=suite, baseline=review.comparison.baseline.run_id
        )
    else:  # the gate has no option for an earlier sign-off, or for ignoring a later one
        verdict = review.verdict
    return VERDICT_LABELS[verdict.verdict]


def assert_compare_page_matches(page, review):
    """Check the item counts of the open Compare page against `review` and against the table."""
    assert "`" not in "".join(element.proto.body for element in page.get("html"))
    if not review.has_difference or review.deciding_metric_name:
        return
    counts = get_filter_counts(page)
    summary = review.comparison.to_dict()
    assert counts.get("Broken", 0) == len(summary["broken_items"])
    assert counts.get("Fixed", 0) == len(summary["fixed_items"])
    if counts["Changed"]:
        assert len(find_table(page, "Item")) == min(counts["Changed"], MAX_ROWS)


def assert_status_card_matches(page, workspace, suite, system):
    """Check the counts on the system's card against the API, and follow each of the card's links."""
    scope = {"suite": suite, "system": system}
    open_page(page, "overview", **scope)
    figures = get_card_figures(page)
    (verdict_label,) = list_verdict_labels(page)
    links = get_links(page)
    alarm_count = len(evaldash.drift(workspace, **scope).open_alarms)
    broken_items = evaldash.items(workspace, **scope, states=["broken"]).table.query("not retired")
    assert figures["Open drift alarms"] in ([str(alarm_count)] if alarm_count else ["0", MISSING_VALUE])
    assert figures["Broken items"] in (
        [str(len(broken_items))] if len(broken_items) else ["0", MISSING_VALUE]
    )
    if alarm_count:
        assert "open drift alarm" in page.subheader[0].value

    for target, parameters in links.values():
        open_page(page, target, **parameters)
        if target == "compare":
            assert get_banner_label(page) == verdict_label
        elif "state" in parameters:
            assert set(find_table(page, "Item")["Item"]) == set(broken_items["item_id"])
        elif "item" in parameters:
            assert parameters["item"] in set(broken_items["item_id"])


def assert_recent_runs_match(page, workspace, suite, system, verdicts_by_run, max_rows):
    """Check the verdict of the newest runs against the gate's, in the table and on the Compare page."""
    scratch_path = workspace.path.with_name(f"scratch-{system.replace('/', '-')}")
    scratch_workspace = evaldash.open_store(shutil.copytree(workspace.path, scratch_path))
    table = find_table(open_page(page, "overview", suite=suite, system=system), "Run")
    runs = workspace.catalog().get_suite(suite).systems[system][::-1]
    for run, row in zip(runs[:max_rows], table.to_dict("records"), strict=False):
        run_id = run.run_id
        if run_id in verdicts_by_run:
            expected = (VERDICT_LABELS[verdicts_by_run[run_id].verdict], "Gate")
        else:
            expected = (compute_expected_label(workspace, scratch_workspace, suite, run_id), "Computed")
        assert row["Run"].startswith(run_id)
        assert (row["Verdict"][0], row["Source"]) == expected

        open_page(page, "compare", suite=suite, candidate=run_id)
        assert get_banner_label(page) == expected[0]
        assert_compare_page_matches(page, get_run_review(workspace, suite, run_id))


def assert_tabs_and_pickers_work(page, workspace, suite, run_id):
    """Open every tab for the run, and select the last option of every picker."""
    selection = {"suite": suite, "candidate": run_id}
    proposal = evaldash.propose_baseline(workspace, run_id, suite=suite)
    for name, tabs in ("compare", DETAIL_TABS), ("sign-off", EVIDENCE_TABS):
        for tab in tabs:
            open_page(page, name, **selection, tab=tab.name)
        if name == "sign-off" and not proposal.is_current:
            assert (get_banner_label(page) == "BLOCKED") == bool(proposal.blockers)
            assert len(page.checkbox) == len(proposal.to_accept)
        for index in range(len(page.selectbox)):
            picker = open_page(page, name, **selection).selectbox[index]
            picker.select_index(len(picker.options) - 1).run()
            assert not page.exception, page.exception[0].message
            assert [warning.value for warning in page.warning if "link" in warning.value] == []


@pytest.mark.parametrize("seed", [0, 1])
def test_simulated_history(app, working_directory, seed):
    verdicts_by_run = simulate_project(working_directory, seed)
    workspace = evaldash.open_store()
    page = app(working_directory)

    for system in "large", "small":
        assert_status_card_matches(page, workspace, "default", system)
        assert_recent_runs_match(page, workspace, "default", system, verdicts_by_run, max_rows=10)
        assert_tabs_and_pickers_work(page, workspace, "default", f"{system}-{DAY_COUNT - 1}")


@pytest.mark.parametrize(
    ("history", "systems"),
    [
        ("holmesgpt", ["qwen-next-80B-instruct", "gpt-5"]),
        ("gpt-checkup", ["default"]),
        ("nq301", ["default"]),
    ],
)
def test_real_history(app, working_directory, shared, history, systems):
    workspace = evaldash.open_store()
    evaldash.ingest(workspace, shared / "histories" / history / "results.csv.gz")
    suite = next(iter(workspace.catalog().suites.values()))
    page = app(working_directory, system=systems[0])

    for system in systems:
        assert_status_card_matches(page, workspace, suite.name, system)
        assert_recent_runs_match(page, workspace, suite.name, system, {}, max_rows=3)
    assert_tabs_and_pickers_work(page, workspace, suite.name, suite.systems[systems[0]][-1].run_id)
