"""Harness-specific cases in which a literal reading of the log would give wrong results."""

import csv
import json
import math

import pandas as pd
import pytest

from evaldash.errors import InputError
from evaldash.readers.reading import UnrecognizedFileError, read_results
from tests.readers.harness import logs
from tests.readers.harness.helpers import (
    count_rows_by_status,
    get_item_scores,
    get_means,
    list_stored_runs,
    read_notes,
    read_single_run,
)

SCORED_CASES = [case for case in logs.QUIZ if case.passed is not None]


def test_promptfoo_gives_a_run_for_each_column(tmp_path):
    rows = logs.build_promptfoo_rows(logs.QUIZ) + logs.build_promptfoo_rows(logs.QUIZ, column=1)
    path = logs.write_json_lines(tmp_path / "out.jsonl", rows[::-1])
    assert [run.info.system for run in read_results(path).runs] == ["acme:model-0", "acme:model-1"]
    assert "60.0% (3 of 5)" in read_notes(path)
    assert "75.0%" in read_notes(path)


def test_promptfoo_columns_of_unequal_length_are_unfinished(tmp_path):
    rows = logs.build_promptfoo_rows(logs.QUIZ) + logs.build_promptfoo_rows(logs.QUIZ[:3], column=1)
    assert not any(
        run.info.finished for run in read_results(logs.write_json_lines(tmp_path / "out.jsonl", rows)).runs
    )


def test_promptfoo_evaluations_appended_to_one_file_are_separate_runs(tmp_path):
    rows = logs.build_promptfoo_rows(logs.QUIZ) + logs.build_promptfoo_rows(logs.QUIZ[:2])
    assert [
        run.info.score for run in read_results(logs.write_json_lines(tmp_path / "out.jsonl", rows)).runs
    ] == [
        0.75,
        0.5,
    ]


def test_promptfoo_repeats_are_one_item(tmp_path):
    run = read_single_run(logs.write_promptfoo_json(tmp_path, logs.QUIZ * 2))
    assert (run.info.n_items, count_rows_by_status(run)) == (5, [8, 2, 0])


@pytest.mark.parametrize("write_log", [logs.write_promptfoo_json, logs.write_deepeval])
def test_one_question_in_two_buckets_is_two_items(write_log, tmp_path):
    cases = [logs.Case("Where is Denali?", "Alaska", True, topic) for topic in ("peaks", "parks")]
    assert read_single_run(write_log(tmp_path, cases)).info.n_items == 2


@pytest.mark.parametrize("has_filter_names", [True, False])
def test_lm_eval_filters_are_metrics(tmp_path, has_filter_names):
    loose = [row | {"exact_match": 1.0} for row in logs.build_lm_eval_rows(SCORED_CASES, filter_name="loose")]
    rows = logs.build_lm_eval_rows(SCORED_CASES, filter_name="strict") + loose
    if not has_filter_names:
        rows = [{key: row[key] for key in row if key not in ("filter", "metrics")} for row in rows]
    config = {"quiz": {"filter_list": [{"name": "strict"}, {"name": "loose"}]}}
    path = logs.write_lm_eval_tasks(tmp_path, {"quiz": rows}, configs=config)
    assert get_means(read_single_run(path)) == {"exact_match,strict": 0.75, "exact_match,loose": 1}
    logs.write_lm_eval_tasks(tmp_path, {"quiz": rows[:-1]}, configs=config)
    assert not read_single_run(path).info.finished


def test_lm_eval_tasks_with_different_metrics_are_all_in_the_primary(tmp_path):
    tasks = {
        "a": logs.build_lm_eval_rows(SCORED_CASES, "acc"),
        "b": logs.build_lm_eval_rows(SCORED_CASES[:2]),
    }
    run = read_single_run(logs.write_lm_eval_tasks(tmp_path, tasks))
    assert (run.info.suite, run.info.n_items, run.info.score) == ("a+b", 6, pytest.approx(4 / 6))
    assert read_single_run(tmp_path / f"samples_b_{logs.FILE_TIMESTAMP}.jsonl").info.score == 0.5


@pytest.mark.parametrize(
    ("key", "value", "name", "score", "higher_is_better"),
    [
        ("word_perplexity", [-5000 * math.log(2), 2], "bits_per_word_per_doc", 2500, False),
        ("perplexity", -3.0, "log_likelihood", -3, True),
        ("inst_level_acc", [True, False], "inst_level_acc_per_doc", 0.5, True),
    ],
)
def test_lm_eval_pooled_metrics_are_converted_per_document(
    tmp_path, key, value, name, score, higher_is_better
):
    rows = [row | {key: value} for row in logs.build_lm_eval_rows(SCORED_CASES, key)]
    run = read_single_run(logs.write_lm_eval_tasks(tmp_path, {"quiz": rows}))
    assert (get_means(run), run.info.metrics[name].higher_is_better) == (
        {name: pytest.approx(score)},
        higher_is_better,
    )


def test_lm_eval_corpus_metrics_are_left_out(tmp_path):
    bleu = [
        row | {"bleu": ["a reference", "an output"]} for row in logs.build_lm_eval_rows(SCORED_CASES, "bleu")
    ]
    path = logs.write_lm_eval_tasks(
        tmp_path, {"quiz": logs.build_lm_eval_rows(SCORED_CASES), "translate": bleu}
    )
    assert get_means(read_single_run(path)) == {"exact_match": 0.75}
    assert "left out bleu" in read_notes(path)


def test_lm_eval_totals_without_samples_name_the_missing_option(tmp_path):
    path = logs.write_lm_eval(tmp_path)
    next(tmp_path.glob("samples_*")).unlink()
    with pytest.raises(UnrecognizedFileError, match="--log_samples"):
        read_results(path)


def write_junit_suite(tmp_path, cases, suite_attributes='name="pytest"', prologue="", encoding="utf-8"):
    (tmp_path / "r.xml").write_text(f"{prologue}<testsuite {suite_attributes}>{cases}</testsuite>", encoding)
    return tmp_path / "r.xml"


def test_junit_entities_are_not_expanded(tmp_path):
    (tmp_path / "private.txt").write_text("private")
    for entity in ('"many"', f'SYSTEM "{(tmp_path / "private.txt").as_uri()}"'):
        prologue = f"<!DOCTYPE testsuite [<!ENTITY e {entity}>]>"
        path = write_junit_suite(
            tmp_path, '<testcase name="a"><failure>&e;</failure></testcase>', prologue=prologue
        )
        with pytest.raises(InputError, match="never expanded"):
            read_results(path)


def test_junit_rerun_attempts_do_not_count_as_passes(tmp_path):
    cases = '<testcase name="a"/><testcase name="a"/><testcase name="a"><failure/></testcase>'
    assert read_single_run(write_junit_suite(tmp_path, cases)).info.score == 0
    assert read_single_run(write_junit_suite(tmp_path, cases, 'name="mocha"')).info.score == pytest.approx(
        2 / 3
    )


def test_junit_failure_is_kept_when_teardown_errors(tmp_path):
    topic = '<properties><property name="topic" value="maps"/></properties>'
    cases = '<testcase classname="c" name="a"><failure/></testcase>'
    run = read_single_run(
        write_junit_suite(tmp_path, f'{cases}<testcase classname="c" name="a">{topic}<error/></testcase>')
    )
    assert (get_item_scores(run), run.items.bucket.to_pylist()) == ({"c::a": 0}, ["maps"])


def test_junit_from_an_interrupted_pytest_is_unfinished(tmp_path):
    assert not read_single_run(
        write_junit_suite(tmp_path, '<testcase name="a"/><testcase time="0.000"/>')
    ).info.finished


def test_junit_properties_give_scores(tmp_path):
    values = {"toxicity": "0.25", "output": "Hello", "n_tokens": "12"}
    properties = "".join(f'<property name="{name}" value="{value}"/>' for name, value in values.items())
    run = read_single_run(
        write_junit_suite(
            tmp_path, f'<testcase name="a" time="1,5"><properties>{properties}</properties></testcase>'
        )
    )
    assert get_means(run) == {"pass": 1, "toxicity": 0.25, "latency": 1.5}
    assert not run.info.metrics["toxicity"].higher_is_better
    assert run.get_column("output").to_pylist() == ["Hello"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "iso-8859-1"])
@pytest.mark.parametrize("timestamp", ["2026-03-01T11:00:00+01:00", "Sun, 01 Mar 2026 10:00:00 GMT"])
def test_junit_encodings_and_times(tmp_path, encoding, timestamp):
    prologue = f'<?xml version="1.0" encoding="{encoding}"?>'
    run = read_single_run(
        write_junit_suite(tmp_path, '<testcase name="café"/>', f'timestamp="{timestamp}"', prologue, encoding)
    )
    assert (get_item_scores(run), run.info.timestamp.isoformat()) == ({"café": 1}, logs.TIMESTAMP)


@pytest.mark.parametrize(("score", "higher_is_better"), [(0.1, False), (0.9, True)])
def test_deepeval_direction_follows_from_what_passed(tmp_path, score, higher_is_better):
    run = logs.build_deepeval_run(SCORED_CASES[:1])
    run["testCases"][0]["metricsData"] = [{"name": "Bias", "threshold": 0.5, "success": True, "score": score}]
    assert (
        read_single_run(logs.write_json(tmp_path / "run.json", run)).info.metrics["Bias"].higher_is_better
        is higher_is_better
    )


def test_deepeval_without_totals_is_unfinished(tmp_path):
    run = logs.build_deepeval_run(logs.QUIZ)
    del run["testPassed"], run["testFailed"]
    assert not read_single_run(logs.write_json(tmp_path / ".temp_test_run_data.json", run)).info.finished


def test_deepeval_dot_directory_imports_as_one_run(tmp_path, cli):
    directory = tmp_path / ".deepeval"
    directory.mkdir()
    logs.write_json(directory / ".latest_test_run.json", {"testRunData": logs.build_deepeval_run(logs.QUIZ)})
    logs.write_json(directory / ".latest_run_full.json", logs.build_deepeval_run(logs.QUIZ))
    logs.write_json(directory / ".deepeval-cache.json", {"test_cases_lookup_map": {}})
    result = cli("ingest", directory)
    assert result.exit_code == 0, result.stderr
    assert "60.0% (3 of 5)" in result.unwrapped_stdout
    assert len(list_stored_runs(cli)) == 1


def test_openai_evals_after_a_crash_is_unfinished(tmp_path):
    lines = [line for line in logs.build_openai_lines(logs.QUIZ) if "final_report" not in line]
    assert not read_single_run(logs.write_json_lines(tmp_path / "run.jsonl", lines)).info.finished


def test_openai_evals_unreadable_verdict_is_an_error(tmp_path):
    lines = [logs.build_openai_lines(SCORED_CASES)[0], {"final_report": {"score": 0.5}}]
    for index, (choice, score) in enumerate([("A", 1.0), ("__invalid__", 0.0)]):
        events = [("sampling", {"prompt": f"Q{index}", "sampled": text}) for text in ("answer", "verdict")]
        events.append(("metrics", {"choice": choice, "score": score}))
        lines += [
            {"sample_id": f"q.dev.{index}", "type": event_type, "data": data} for event_type, data in events
        ]
    path = logs.write_json_lines(tmp_path / "run.jsonl", lines)
    run = read_single_run(path)
    assert (run.info.score, run.info.n_errors, run.get_column("output").to_pylist()) == (1, 1, ["answer"] * 2)
    assert "reports score as 0.5" in read_notes(path)


def test_every_eval_ever_gives_the_same_run_from_either_file(tmp_path):
    totals = logs.write_every_eval_ever(tmp_path)
    samples = tmp_path / "0f0f_samples.jsonl"
    assert read_single_run(totals).info.content_hash == read_single_run(samples).info.content_hash
    assert "reports accuracy as 0.6; the mean over items here is 0.75" in read_notes(totals)


def test_every_eval_ever_direction_reaches_rows_that_name_no_metric(tmp_path):
    path = logs.write_every_eval_ever(tmp_path)
    samples = tmp_path / "0f0f_samples.jsonl"
    totals = json.loads(path.read_text())
    totals["evaluation_results"][0]["metric_config"] = {"lower_is_better": True}
    samples.write_text(samples.read_text().replace('"evaluation_result_id": "accuracy", ', ""))
    assert not read_single_run(logs.write_json(path, totals)).info.metrics["score"].higher_is_better


@pytest.mark.parametrize("cell", ["maybe", "inf"])
def test_ragas_non_numeric_score_is_rejected_with_its_line(tmp_path, cell):
    path = logs.write_ragas(tmp_path)
    path.write_text(path.read_text().replace(",0.0\n", f",{cell}\n"))
    with pytest.raises(InputError, match=r"line \d: 'faithfulness' is"):
        read_results(path)


def test_ragas_column_that_the_judge_never_filled_is_unscored(tmp_path):
    rows = [
        ["user_input", "response", "faithfulness", "noise_sensitivity(mode=relevant)"],
        ["Q", "A", "", "0.2"],
    ]
    info = read_single_run(logs.write_csv_rows(tmp_path / "r.csv", rows)).info
    assert (info.primary, info.score, info.n_unscored) == ("faithfulness", None, 1)
    assert not info.metrics["noise_sensitivity(mode=relevant)"].higher_is_better


def test_a_table_with_ragas_names_and_its_own_ids_keeps_them(tmp_path):
    rows = [["id", "user_input", "response", "score"], ["q1", "Q", "A", "1"]]
    assert get_item_scores(read_single_run(logs.write_csv_rows(tmp_path / "r.csv", rows))) == {"q1": 1}


def test_langsmith_feedback_on_an_errored_row_does_not_count(tmp_path):
    notes = read_notes(logs.write_langsmith(tmp_path))
    assert "reports feedback.correct as 0.6; the mean over items here is 0.75" in notes


def test_swebench_model_comes_from_the_file_name(tmp_path):
    run = read_single_run(logs.write_swebench(tmp_path))
    assert run.info.labels["model"] == "acme/small-4.1"
    assert set(run.items.bucket.to_pylist()) == {"acme/rivers", "acme/peaks"}


def test_swebench_instance_reports_are_one_run(tmp_path, cli):
    for index in range(3):
        directory = tmp_path / f"out/run_evaluation/nightly/acme/acme__maps-{index}"
        directory.mkdir(parents=True)
        logs.write_json(
            directory / "report.json",
            {directory.name: {"patch_successfully_applied": True, "resolved": True}},
        )
    assert cli("ingest", "out").exit_code == 0
    assert [run["n_items"] for run in list_stored_runs(cli)] == [3]

    logs.write_swebench(tmp_path / "out").rename(tmp_path / "out/acme.nightly.json")
    assert cli("ingest", "out", "--store", "both").exit_code == 0
    assert [run["n_items"] for run in list_stored_runs(cli, "--store", "both")] == [5]


@pytest.mark.parametrize("write_log", [logs.write_ragas, logs.write_langsmith])
def test_a_data_frame_gives_the_scores_of_its_csv(write_log, tmp_path):
    path = write_log(tmp_path)
    from_file = read_single_run(path)
    from_frame = read_single_run(pd.read_csv(path))
    assert from_frame.info.suite == from_file.info.suite
    assert get_means(from_frame) == get_means(from_file)
    assert get_item_scores(from_frame) == get_item_scores(from_file)


def test_promptfoo_table_saved_again_by_pandas_keeps_its_items(tmp_path):
    path = logs.write_promptfoo_csv(tmp_path)
    pd.read_csv(path).to_csv(tmp_path / "again.csv", quoting=csv.QUOTE_ALL)
    assert get_item_scores(read_single_run(tmp_path / "again.csv")) == get_item_scores(read_single_run(path))
