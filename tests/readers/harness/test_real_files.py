"""Real harness logs give the counts and scores that the harnesses reported."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from evaldash.readers.reading import read_results
from evaldash.store.store import Store
from tests.conftest import SHARED_DIRECTORY
from tests.readers.harness.helpers import count_rows_by_status, get_means, list_stored_runs

DIRECTORY = SHARED_DIRECTORY / "formats"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())["files"] if DIRECTORY.is_dir() else {}
RETRIED_ROWS = {"junit/pytest9_eval_suite.xml": 1, "junit/testng.xml": 1}


def check_inspect(runs, notes, expected):
    (run,) = runs
    info = run.info
    cancelled = expected["of_which_cancelled"]
    assert (info.suite, info.labels["model"]) == (expected["task"], expected["model"])
    assert info.labels["commit"] == expected["git_commit"]
    assert info.finished == (expected["status"] == "success")
    assert count_rows_by_status(run)[1:] == [expected["error_rows"] - cancelled, cancelled]
    for score in (expected["reported"] or {}).get("scores", ()):
        name = score["name"] + ("" if score["reducer"] == "mean" else f"/{score['reducer']}")
        assert get_means(run)[name] == approx(score["metrics"].get("accuracy", score["metrics"].get("mean")))
        assert score["scored_samples"] in (None, info.summaries[name].n)


def check_promptfoo(runs, notes, expected):
    reference = EXPECTED[expected["same_evaluation_as"]] if "same_evaluation_as" in expected else expected
    for run, column in zip(
        sorted(runs, key=lambda run: (run.info.labels["model"], run.info.labels["prompt"])),
        reference["reported"]["per_provider_and_prompt"],
        strict=True,
    ):
        passes = run.results["pass"].score
        assert run.info.labels["model"] == column["provider"]
        assert ((passes == 1).sum(), (passes == 0).sum()) == (column["passed"], column["failed"])
        assert count_rows_by_status(run)[1] == column["errors"]
        assert np.nansum(run.results["score"].score) == approx(column["score_sum"], abs=0.01)
        if reference is expected:
            assert np.nansum(run.results["cost"].score) == approx(column["cost"])
        if column["errors"]:
            assert f"{column['passed'] / column['rows']:.1%}" in notes
            assert f"{run.info.score:.1%}" in notes


def check_lm_eval(runs, notes, expected):
    (run,) = runs
    assert run.info.labels["model"] == expected["model"]
    assert run.info.finished == (not expected["tasks_without_samples_file"])
    buckets = np.array(run.items.bucket.to_pylist())
    assert Counter(buckets) == {name: task["items"] for name, task in expected["tasks"].items()}
    for name, task in [*expected["tasks"].items(), *expected["reported_groups"].items()]:
        for key, reported_score in task.get("reported", task).items():
            metric = key.removesuffix(",none")
            if metric in run.scores and name in expected["tasks"]:
                assert run.scores[metric].value[buckets == name].mean() == approx(reported_score)
            elif "_stderr" not in key:  # A pooled score is either equal to the mean or stated in a note.
                assert (
                    get_means(run).get(metric) == approx(reported_score) or f"{reported_score:.4g}" in notes
                )


def check_junit(runs, notes, expected):
    (run,) = runs
    retried = RETRIED_ROWS.get(f"junit/{run.info.source}", 0)
    counted = expected["counted"]
    reruns = counted["tests"] - expected["reported"]["tests"]
    passes = run.results["pass"].score
    assert ((passes == 1).sum(), (passes == 0).sum()) == (
        expected["passed_rows"] - reruns,
        counted["failures"],
    )
    assert count_rows_by_status(run)[1:] == [counted["errors"], counted["skipped"] + reruns - retried]


def check_deepeval(runs, notes, expected):
    (run,) = runs
    reported = expected["reported"]
    passes = run.results["pass"].score
    assert ((passes == 1).sum(), (passes == 0).sum()) == (reported["testPassed"], reported["testFailed"])
    for name, metric in reported["metrics"].items():
        passed, failed = run.info.metrics[name].classify_scores(run.scores[name].value)
        assert (passed.sum(), failed.sum()) == (metric["passes"], metric["fails"])
        assert (run.results[name].status == 1).sum() == metric["errors"]
        assert get_means(run)[name] == approx(metric["mean_of_scores"])


def check_openai_evals(runs, notes, expected):
    (run,) = runs
    assert (run.info.suite, [run.info.labels["model"]]) == (expected["eval"], expected["model"])
    assert (run.info.score, run.info.finished) == (expected["reported"].get("accuracy"), True)
    reported = expected["reported"]
    counts = {key.removeprefix("counts/"): reported[key] for key in reported if key.startswith("counts/")}
    if counts:
        assert Counter(run.get_column("choice").to_pylist()) == counts


def check_every_eval_ever(runs, notes, expected):
    (run,) = runs
    assert run.info.labels["model"] == expected["model"]
    assert expected["reported"].items() <= get_means(run).items()


def check_csv_ragas(runs, notes, expected):
    summaries = runs[0].info.summaries
    assert summaries.keys() == expected["computed"].keys()
    for name, column in expected["computed"].items():
        assert (summaries[name].mean, summaries[name].n) == (approx(column["mean"]), column["scored"])


def check_csv_langsmith(runs, notes, expected):
    (run,) = runs
    assert count_rows_by_status(run)[1] == expected["errors"]
    assert get_means(run)["feedback.brevity"] == approx(expected["computed"]["feedback.brevity"]["mean"])
    assert run.info.score == 0.75
    assert f"as {expected['computed']['feedback.correct']['mean']}; the mean over items here is 0.75" in notes


def check_swebench(runs, notes, expected):
    (run,) = runs
    reported = expected["reported"]
    if "total_instances" not in reported:
        assert (run.items.ids.to_pylist(), run.info.score) == (list(reported), 0)
        return
    assert (run.info.n_skipped, run.info.n_errors) == (expected["not_submitted"], reported["error_instances"])
    graded = reported["submitted_instances"] - reported["error_instances"]
    assert run.info.score == approx(reported["resolved_instances"] / graded)
    assert f"{expected['resolved_over_total']:.1%}" in notes
    assert f"{run.info.score:.1%}" in notes


FORMAT_CHECKS = {
    "inspect": check_inspect,
    "promptfoo": check_promptfoo,
    "lm_eval": check_lm_eval,
    "junit": check_junit,
    "deepeval": check_deepeval,
    "openai_evals": check_openai_evals,
    "every_eval_ever": check_every_eval_ever,
    "csv_ragas": check_csv_ragas,
    "csv_langsmith": check_csv_langsmith,
    "swebench": check_swebench,
}


@pytest.mark.parametrize("name", [name for name, expected in EXPECTED.items() if "see" not in expected])
def test_real_file_matches_its_reported_totals(name, shared, cli):
    expected = EXPECTED[name]
    reading = read_results(DIRECTORY / name)
    runs = reading.runs
    assert [run.info.n_items for run in runs] == [expected["items"]] * expected["runs"]
    if "rows" in expected and not name.startswith("lm_eval"):  # lm_eval has a row per filter.
        assert sum(sum(count_rows_by_status(run)) for run in runs) == expected["rows"] - RETRIED_ROWS.get(
            name, 0
        )
    FORMAT_CHECKS[name.partition("/")[0]](runs, " ".join(reading.notes), expected)

    imported = cli("ingest", DIRECTORY / name)
    assert imported.exit_code == 0, imported.stderr
    for note in reading.notes:
        assert note in imported.unwrapped_stdout.replace("\\", "")
    stored = {run["run_id"]: run for run in list_stored_runs(cli)}
    assert len(stored) == len(runs)
    for run in runs:
        stored_run = stored[run.info.run_id]
        assert (stored_run["n_items"], stored_run["n_errors"]) == (run.info.n_items, run.info.n_errors)
        assert stored_run["metrics"] == approx(get_means(run))


def test_directory_import_skips_sidecar_files(shared, cli):
    result = cli("ingest", DIRECTORY, "--store", "store")
    assert result.exit_code == 0, result.stderr
    sources = Counter(run.source for run in Store(Path("store")).catalog().list_runs())
    assert sources == {
        name.rpartition("/")[2]: entry["runs"] for name, entry in EXPECTED.items() if "runs" in entry
    }


def test_cases_with_one_name_and_other_questions_do_not_pair(shared):
    ids = [
        read_results(DIRECTORY / f"deepeval/agri_{variant}.latest_test_run.json").runs[0].items.ids
        for variant in "ab"
    ]
    assert not set(ids[0].to_pylist()) & set(ids[1].to_pylist())


def test_promptfoo_items_pair_across_versions_and_layouts(shared):
    names = ("0.126.0.json", "0.126.0.jsonl", "0.126.0.csv", "0.107.7.json", "0.107.7.jsonl")
    ids = {
        tuple(read_results(DIRECTORY / f"promptfoo/capitals_{name}").runs[0].items.ids.to_pylist())
        for name in names
    }
    assert len(ids) == 1
