"""Real histories give the scores that their sources published."""

import csv
import math
from collections import defaultdict

import numpy as np
import pytest

from evaldash.model.metric import Status
from tests.readers.reading_helpers import get_choice_arguments, get_scores, read_content


def read_history(shared, name):
    return read_content(shared / "histories" / name / "results.csv.gz").runs


def test_llmdrift_by_task(shared):
    published = {
        "gpt-4-0314": [84.0, 83.6, 97.6, 52.0],
        "gpt-4-0613": [51.1, 35.2, 23.4, 10.0],
        "gpt-3.5-turbo-0301": [49.6, 30.6, 94.3, 22.0],
        "gpt-3.5-turbo-0613": [76.2, 48.2, 96.7, 2.0],
    }
    actual = {}
    for run in read_history(shared, "llmdrift"):
        item_tasks = np.array(run.get_column("task").to_pylist())
        item_scores = run.scores["score"].value
        tasks = ("prime", "happy_numbers", "opinionqa", "leetcode")
        actual[run.info.run_id] = [round(100 * item_scores[item_tasks == name].mean(), 1) for name in tasks]
        assert run.info.n_items == 3056
    assert actual == published


@pytest.mark.parametrize("run_column", [{"run_id": "model"}, {}])
def test_llmdrift_as_published(shared, run_column):
    path = shared / "histories/llmdrift-as-published/LEETCODE_EASY_EVAL.csv"
    mapping = {"item_id": "id", "score": "Directly Usable"} | run_column
    runs = read_content(path, map=mapping, date_order="mdy").runs
    assert {run.info.run_id.removeprefix("openaichat/"): run.info.score for run in runs} == {
        "gpt-4-0314": 0.52,
        "gpt-4-0613": 0.10,
        "gpt-3.5-turbo-0301": 0.22,
        "gpt-3.5-turbo-0613": 0.02,
    }
    assert {f"{run.info.timestamp:%Y-%m}" for run in runs} == {"2023-07"}
    assert {"date_order": "mdy"} in get_choice_arguments(path, map=mapping)


def test_holmesgpt_passes_failures_and_errors(shared):
    with (shared / "histories/holmesgpt/published.csv").open() as file:
        published = {row["run_id"]: row for row in csv.DictReader(file)}
    runs = read_history(shared, "holmesgpt")
    assert len(runs) == len(published) == 365
    scored_error_count = 0
    for run in runs:
        rows = run.results["score"]
        published_row = published[run.info.run_id]
        counts = (
            run.get_column("attempts").to_pylist() if run.has_column("attempts") else [0] * len(run.items)
        )
        attempts = np.array([int(count or 0) for count in counts])
        is_ok = rows.status == Status.OK
        is_scored_error = (rows.status == Status.ERROR) & ~np.isnan(rows.score)
        passes = round((rows.score * attempts)[is_ok].sum())
        assert passes == int(published_row["published_pass"])
        assert attempts[is_ok | is_scored_error].sum() - passes == int(published_row["published_fail"])
        scored_error_count += is_scored_error.sum()
    assert scored_error_count == 160
    assert sum(run.info.n_errors for run in runs) == 161 + 160
    assert sum(run.info.n_skipped for run in runs) == 962


def test_gpt_checkup_by_model(shared):
    scores_by_model = defaultdict(list)
    for run in read_history(shared, "gpt-checkup"):
        scores_by_model[run.info.labels["model"]].append(list(get_scores(run).values()))
    summaries = {
        model: (len(runs), round(100 * np.concatenate(runs).mean(), 1))
        for model, runs in scores_by_model.items()
    }
    assert summaries == {
        "gpt-4-vision-preview": (190, 53.2),
        "gpt-4o": (145, 43.4),
        "gpt-4o-2024-11-20": (69, 44.4),
        "o1": (23, 21.7),
    }


def test_tau_bench_repeats(shared):
    (run,) = read_history(shared, "tau-bench-airline")
    passes = [round(4 * score) for score in get_scores(run).values()]
    pass_all_rates = [
        np.mean([math.comb(pass_count, k) / math.comb(4, k) for pass_count in passes]) for k in (1, 2, 3, 4)
    ]
    assert np.round(pass_all_rates, 3).tolist() == [0.420, 0.273, 0.220, 0.200]
    assert list(run.info.metrics) == ["score"]


@pytest.mark.parametrize(
    ("name", "run_count", "options"),
    [
        ("gpt-checkup", 427, []),
        ("holmesgpt", 365, []),
        ("llmdrift", 4, []),
        ("tau-bench-airline", 1, []),
        ("llmdrift-as-published", 4, ["--map", "score=Directly Usable", "--date-order", "mdy"]),
    ],
)
def test_every_history_directory_imports(cli, shared, name, run_count, options):
    result = cli("ingest", shared / "histories" / name, *options)
    assert result.exit_code == 0, result.stderr
    assert "SOURCE.md" in result.stdout
    assert len(cli("runs", "--format", "json").json["runs"]) == run_count
