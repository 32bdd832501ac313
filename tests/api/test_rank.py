"""`rank_systems` and the `rank` command."""

import numpy as np
import pandas as pd
import pytest

import evaldash
from evaldash.errors import InputError, NotFoundError

ITEM_COUNT = 100


def build_frame(model, pass_count, *, first_item=0, item_count=ITEM_COUNT, timestamp="2026-01-01", **columns):
    """Return a run in which the first `pass_count` items pass."""
    indices = np.arange(item_count)
    return pd.DataFrame(
        {
            "run_id": f"{model}-{timestamp}",
            "timestamp": timestamp,
            "model": model,
            "item_id": [f"q{first_item + index:03}" for index in indices],
            "bucket": np.where(indices < 50, "easy", "hard"),
            "score": (indices < pass_count).astype(float),
            **columns,
        }
    )


@pytest.fixture
def create_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def create(*frames):
        store = evaldash.open_store()
        for frame in frames:
            evaldash.ingest(store, frame)
        return store

    return create


@pytest.fixture
def store(create_store):
    return create_store(
        build_frame("large", 90, cost=0.5, latency=9),
        build_frame("medium", 88, cost=0.1, latency=3),
        build_frame("wasteful", 87, cost=0.9, latency=4),
        build_frame("small", 50, cost=0.01, latency=1),
    )


def get_names(systems):
    return [system.system for system in systems]


def test_the_cheapest_tied_system_is_recommended(store):
    ranking = evaldash.rank_systems(store)
    assert get_names(ranking.systems) == ["large", "medium", "wasteful", "small"]
    assert get_names(ranking.tied) == ["large", "medium", "wasteful"]
    assert get_names(ranking.frontier) == ["small", "medium", "large"]
    assert ranking.recommended.system == "medium"
    assert 0.02 < ranking.max_shortfall < 0.1
    small = ranking.systems[-1]
    assert (small.rank_interval, small.latency) == ((4, 4), 1)
    assert small.cost_per_solved_item == pytest.approx(0.02)
    assert ranking.bucket_table.loc["small"].to_dict() == {"easy": 1, "hard": 0}
    assert ranking.system_table["score"].tolist() == [0.9, 0.88, 0.87, 0.5]
    assert sorted(get_names(ranking.series)) == sorted(get_names(ranking.systems))


def test_the_command_prints_every_format(store, cli):
    systems = cli("rank", "--format", "json").json["systems"]
    expected_keys = {
        "score",
        "ci",
        "rank_interval",
        "tied_with_best",
        "unscored_fraction",
        "cost",
        "on_frontier",
    }
    assert expected_keys < systems[0].keys()
    for output_format in ("text", "markdown"):
        first_line = cli("rank", "--format", output_format).stdout.splitlines()[0]
        assert "medium" in first_line and "points worse" in first_line


def test_a_lower_is_better_metric_reverses_the_order(store):
    ranking = evaldash.rank_systems(store, metric="latency")
    assert get_names(ranking.tied) == ["small"]
    assert ranking.systems[-1].system == "large"


def test_runs_are_named_by_id_or_by_system(store):
    assert get_names(evaldash.rank_systems(store, ["small", "large-2026-01-01"]).systems) == [
        "large",
        "small",
    ]


def test_a_frame_with_several_runs_needs_no_store():
    frame = pd.concat([build_frame("a", 80), build_frame("b", 80), build_frame("c", 20)])
    ranking = evaldash.rank_systems(None, frame)
    assert [(system.system, system.rank, system.tied_with_best) for system in ranking.systems] == [
        ("a", 1, True),
        ("b", 1, True),
        ("c", 3, False),
    ]
    assert not ranking.frontier


def test_successive_models_of_one_system_are_ranked(create_store):
    store = create_store(build_frame("old", 40), build_frame("new", 90, timestamp="2026-02-01"))
    assert get_names(evaldash.rank_systems(store).systems) == ["new", "old"]


def test_other_items_and_another_grader_are_set_apart(create_store):
    store = create_store(
        build_frame("a", 80, grader="strict"),
        build_frame("b", 70, grader="strict"),
        build_frame("lenient", 100, grader="lenient", timestamp="2026-01-02"),
        build_frame("elsewhere", 100, first_item=70, grader="strict", timestamp="2026-01-02"),
        build_frame("subset", 30, item_count=30, grader="strict"),
    )
    ranking = evaldash.rank_systems(store)
    assert (get_names(ranking.systems), ranking.item_count) == (["a", "b"], ITEM_COUNT)
    reasons = {system.system: system.reason for system in ranking.unranked}
    assert "grader" in reasons["lenient"]
    assert "items" in reasons["elsewhere"] and "items" in reasons["subset"]


def test_a_run_with_no_declared_grader_does_not_join_two_graders():
    frames = [
        build_frame("undeclared", 80, timestamp="2026-01-02"),
        build_frame("a", 80, grader="one"),
        build_frame("b", 80, grader="two"),
    ]
    assert len(evaldash.rank_systems(None, frames).unranked) == 1


def test_errors_on_hard_items_do_not_raise_a_rank():
    status = np.where(np.arange(ITEM_COUNT) < 70, "ok", "error")
    frames = [build_frame("reliable", 90), build_frame("crashing", 68, status=status)]
    ranking = evaldash.rank_systems(None, frames)
    assert (get_names(ranking.systems), ranking.item_count) == (["reliable", "crashing"], 70)
    assert [system.unscored_fraction for system in ranking.systems] == [0, 0.3]
    assert ranking.warnings
    strict = evaldash.rank_systems(None, frames, errors="fail")
    assert (get_names(strict.tied), strict.item_count) == (["reliable"], ITEM_COUNT)
    assert (strict.systems[1].score, strict.systems[1].unscored_fraction) == (0.68, 0.3)


def test_an_outage_and_a_pull_request_do_not_represent_a_system(create_store):
    store = create_store(
        build_frame("a", 90),
        build_frame("b", 60),
        build_frame("a", 0, timestamp="2026-01-02", status="error"),
        build_frame("b", 100, timestamp="2026-01-02", branch="feature"),
    )
    ranking = evaldash.rank_systems(store)
    assert [system.score for system in ranking.systems] == [0.9, 0.6]
    assert "a-2026-01-02" in ranking.warnings[0]


def test_items_that_any_stored_run_marks_as_holdout_are_left_out(create_store):
    is_holdout = np.arange(ITEM_COUNT) >= 50
    store = create_store(build_frame("a", 90), build_frame("b", 60), build_frame("c", 60, holdout=is_holdout))
    ranking = evaldash.rank_systems(store, ["a", "b"])
    assert ranking.bucket_item_counts == {"easy": 50}
    assert not ranking.warnings


@pytest.mark.parametrize(
    ("arguments", "error_type"),
    [
        ({"runs": ["large"]}, InputError),
        ({"runs": ["large", "lrage"]}, NotFoundError),
        ({"metric": "accuracy"}, NotFoundError),
        ({"by": "topic"}, NotFoundError),
        ({"alpha": 2}, InputError),
        ({"errors": "ignore"}, InputError),
        ({"primary": "cost"}, InputError),
    ],
)
def test_invalid_arguments_are_rejected(store, arguments, error_type):
    with pytest.raises(error_type):
        evaldash.rank_systems(store, **arguments)


def test_runs_with_no_shared_items_are_rejected():
    with pytest.raises(InputError, match="comparable"):
        evaldash.rank_systems(None, [build_frame("a", 50), build_frame("b", 50, first_item=500)])


def test_holmesgpts_latest_models_are_ranked_with_ties_and_costs(create_store, shared):
    path = shared / "histories" / "holmesgpt" / "results.csv.gz"
    ranking = evaldash.rank_systems(create_store(path))
    rows = pd.read_csv(path).query("timestamp == timestamp.max() and status == 'ok'")
    expected = rows.groupby("model")[["score", "cost"]].mean()
    expected.loc["deepseek-r1-reasoner", "cost"] = np.nan  # recorded as 0 throughout
    actual = ranking.system_table.set_index("system").loc[expected.index, ["score", "cost"]].astype(float)
    assert (len(ranking.systems), len(ranking.unranked), ranking.item_count) == (12, 34, 20)
    np.testing.assert_allclose(actual, expected)
    assert set(get_names(ranking.systems)) - set(get_names(ranking.tied)) == {"qwen-next-80B-instruct"}
    assert get_names(ranking.frontier) == ["deepseek-v3.2-chat", "gpt-5.4", "opus-4.7"]
    assert ranking.max_shortfall > 0.15
