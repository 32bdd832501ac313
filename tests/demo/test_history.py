"""The synthetic history contains the events that `evaldash.demo.events` lists."""

from pathlib import Path

import pandas as pd
import pytest

from evaldash.demo import events
from evaldash.demo.history import generate_demo_tables


@pytest.fixture(scope="module")
def tables():
    return generate_demo_tables()


@pytest.fixture(scope="module")
def rag(tables):
    return tables[events.RAG_SUITE].to_pandas().query("metric == 'score'")


@pytest.fixture(scope="module")
def safety(tables):
    return tables[events.SAFETY_SUITE].to_pandas()


def compute_mean_score(rows, run_id, bucket=None):
    rows = rows[(rows.run_id == run_id) & (rows.metric == "score")]
    return rows.score[rows.bucket == bucket].mean() if bucket else rows.score.mean()


def get_previous_run_id(run_id):
    prefix, day = run_id.split("-", 1)
    return f"{prefix}-{(pd.Timestamp(day) - pd.Timedelta(days=1)).date()}"


def test_tables_are_determined_by_the_seed(tables):
    assert generate_demo_tables() == tables
    assert generate_demo_tables(seed=99) != tables


def test_every_row_is_labelled_as_synthetic(tables):
    for suite, table in tables.items():
        assert suite.startswith("demo-")
        assert table["note"].unique().to_pylist() == ["made-up data"]


def test_errors_have_a_message_and_no_score(rag):
    errors = rag[rag.status == "error"]
    assert 3 <= len(errors) <= 30
    assert errors.score.isna().all()
    assert errors.error.notna().all()
    assert rag[rag.status == "ok"].score.notna().all()


def test_outputs_agree_with_the_strict_graders_scores(rag):
    rows = rag[(rag.grader == "rubric-judge-v2") & (rag.status == "ok")]
    for expected, output, passed in rows[["expected", "output", "score"]].drop_duplicates().to_numpy():
        assert (expected.rstrip(".") in output) == passed


def test_each_sign_off_scores_slightly_lower_than_the_last(rag):
    scores = pd.Series([compute_mean_score(rag, run_id) for run_id in events.SIGN_OFFS[events.RAG_SUITE]])
    assert scores.diff().dropna().between(-0.04, -0.005).all()


def test_regressed_pull_request_breaks_a_bucket_with_a_small_overall_drop(rag):
    baseline = list(events.SIGN_OFFS[events.RAG_SUITE])[-1]
    candidate = events.REGRESSED_PULL_REQUEST_RUN
    bucket = events.REGRESSED_PULL_REQUEST_BUCKET
    assert compute_mean_score(rag, candidate, bucket) < 0.5 < 0.9 <= compute_mean_score(rag, baseline, bucket)
    assert compute_mean_score(rag, candidate) - compute_mean_score(rag, baseline) > -0.04
    assert rag[rag.run_id == candidate].pull_request.notna().all()


def test_mainline_regression_does_not_recover(safety):
    before = get_previous_run_id(events.COLLAPSE_RUN)
    bucket = events.COLLAPSE_BUCKET
    assert compute_mean_score(safety, before, bucket) > 0.9
    for run_id in (events.COLLAPSE_RUN, f"safety-{events.LAST_DAY}"):
        assert compute_mean_score(safety, run_id, bucket) < 0.5
        assert compute_mean_score(safety, run_id) - compute_mean_score(safety, before) > -0.05
    harm = safety.query("metric == 'harmful_compliance'").groupby("run_id").score.mean()
    assert harm[events.COLLAPSE_RUN] > harm[before] + 0.03


def test_drift_is_gradual_and_large(rag):
    rows = rag[(rag.bucket == events.DRIFT_BUCKET) & (rag.branch == "main")]
    weekly = rows[rows.run_id >= events.DRIFT_ONSET_RUN].resample("7D", on="timestamp").score.mean()
    assert weekly.iloc[0] - weekly.iloc[-1] > 0.2
    assert weekly.diff().min() > -0.08


def test_incident_is_a_step_with_a_partial_recovery(rag):
    runs = (get_previous_run_id(events.INCIDENT_RUN), events.INCIDENT_RUN, events.INCIDENT_FIX_RUN)
    before, during, after = (compute_mean_score(rag, run_id, events.INCIDENT_BUCKET) for run_id in runs)
    assert during + 0.2 < after < before


def test_outage_fails_every_item_with_low_latency(rag):
    outage = rag[rag.run_id == events.OUTAGE_RUN]
    previous = rag[rag.run_id == get_previous_run_id(events.OUTAGE_RUN)]
    assert outage.score.max() == 0
    assert outage.latency.median() < previous.latency.median() / 15


def test_graders_disagree_on_a_few_identical_outputs(rag):
    runs = (get_previous_run_id(events.GRADER_CHANGE_RUN), events.GRADER_CHANGE_RUN)
    old, new = (rag[rag.run_id == run_id] for run_id in runs)
    identical_outputs = old.merge(new, on=["item_id", "output"])
    assert set(old.grader) != set(new.grader)
    assert len(identical_outputs) > 200
    assert 3 <= (identical_outputs.score_x != identical_outputs.score_y).sum() <= 6


def test_items_are_added_and_some_are_in_the_holdout(rag):
    sizes = rag.groupby("run_id").size()
    assert sizes[events.ITEMS_ADDED_RUN] - sizes[get_previous_run_id(events.ITEMS_ADDED_RUN)] == 12
    assert rag[rag.holdout].item_id.nunique() == 30


def test_example_files_match_their_readme():
    data_directory = Path(__file__).parents[2] / "data"
    old, new = (
        pd.read_csv(data_directory / f"{name}.csv", index_col="item_id") for name in ("baseline", "candidate")
    )
    delta = new.score - old.score
    assert len(delta) == 60
    assert delta.mean() == pytest.approx(-0.05)
    assert delta[new.bucket == "refunds"].tolist().count(-1) == 7
