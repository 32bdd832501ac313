"""Details of Inspect logs."""

import math
import zipfile

import pytest

from evaldash.errors import InputError
from evaldash.readers.reading import UnrecognizedFileError, read_results
from tests.readers.harness import logs
from tests.readers.harness.helpers import (
    count_rows_by_status,
    get_item_scores,
    get_means,
    read_notes,
    read_single_run,
)


@pytest.fixture
def log():
    return logs.build_inspect_log(logs.QUIZ)


@pytest.fixture
def write_log(log, tmp_path):
    """Return a function that writes the current state of `log` as an archive and returns its path."""
    return lambda: logs.write_inspect_archive(tmp_path / "quiz.eval", log)


def test_run_fields_are_imported(write_log):
    run = read_single_run(write_log())
    info = run.info
    assert (info.suite, info.run_id, info.timestamp.isoformat()) == ("quiz", "eval-1", logs.TIMESTAMP)
    assert {"model": "acme/small", "commit": "abc1234", "team": "maps"}.items() <= info.labels.items()
    assert "judge acme/judge" in info.provenance["grader"]
    assert get_means(run) == {
        "quiz": 0.75,
        "cost": pytest.approx(0.02),
        "latency": 1.5,
    }  # Excludes the judge.
    assert set(run.items.bucket.to_pylist()) == {"rivers", "peaks"}
    row = next(row for row in run.details.to_pylist() if "cairo" in row["input"].lower())
    assert (row["expected"], row["output"]) == ("Nile", "No idea")


def test_zstandard_deflate_and_json_hold_the_same_run(log, write_log, tmp_path):
    deflated = logs.write_inspect_archive(tmp_path / "old.eval", log, zipfile.ZIP_DEFLATED)
    files = [write_log(), deflated, logs.write_inspect_json(tmp_path)]
    assert len({read_single_run(file).info.content_hash for file in files}) == 1


@pytest.mark.parametrize("status", ["started", "cancelled", "error"])
def test_a_log_that_did_not_succeed_is_unfinished(log, write_log, status):
    log["status"] = status
    assert not read_single_run(write_log()).info.finished


def test_a_running_log_leaves_its_id_to_the_finished_one(log, write_log, cli):
    for status in ("started", "success"):
        log["status"] = status
        assert cli("ingest", write_log()).exit_code == 0


def test_log_with_missing_samples_is_unfinished(log, write_log):
    del log["samples"][:2]
    assert not read_single_run(write_log()).info.finished


def test_a_log_without_samples_holds_no_results(log, write_log):
    log["samples"] = []
    with pytest.raises(UnrecognizedFileError, match="no samples"):
        read_results(write_log())


def test_an_interrupted_sample_is_skipped(log, write_log):
    log["samples"][2]["error"]["message"] = "CancelledError('stopped')"
    assert count_rows_by_status(read_single_run(write_log())) == [4, 0, 1]


@pytest.mark.parametrize(
    ("value", "score"),
    [
        ("P", 0.5),
        ("N", 0),
        ("Yes", 1),
        (False, 0),
        ("0.25", 0.25),
        (math.nan, None),
        ("maybe", None),
        ([1], None),
    ],
)
def test_score_values(log, write_log, value, score):
    log["samples"][0].update(id="first", scores={"quiz": {"value": value}})
    assert get_item_scores(read_single_run(write_log()))["first"] == score


def test_epochs_are_merged_by_each_of_the_tasks_reducers(log, write_log):
    second_epoch = [
        sample | {"epoch": 2, "scores": {"quiz": {"value": "I"}}} for sample in log["samples"][:2]
    ]
    log["samples"] = log["samples"][:2] + second_epoch
    log["eval"]["config"] = {"epochs_reducer": ["max", "mean"]}
    log["results"] = None
    run = read_single_run(write_log())
    assert (run.info.score, get_means(run)["quiz/mean"]) == (0.5, 0.25)


def test_a_bucket_that_changes_between_epochs_is_the_first(log, write_log):
    log["samples"].append(log["samples"][0] | {"epoch": 2, "metadata": {"topic": "other"}})
    assert set(read_single_run(write_log()).items.bucket.to_pylist()) == {"rivers", "peaks"}


def test_explicit_sample_ids_are_kept(log, write_log):
    for sample in log["samples"]:
        sample["id"] = f"geo/{sample['id']:03}"
    assert next(iter(get_item_scores(read_single_run(write_log())))) == "geo/001"


def test_one_question_asked_twice_is_two_items(tmp_path):
    assert read_single_run(logs.write_inspect_eval(tmp_path, logs.QUIZ + logs.QUIZ[:1])).info.n_items == 6


def test_different_reported_mean_is_noted(log, write_log):
    log["results"]["scores"] = [{"scorer": "quiz", "name": "quiz", "metrics": {"accuracy": {"value": 0.6}}}]
    assert "reports quiz as 0.6; the mean over items here is 0.75" in read_notes(write_log())


def test_member_above_the_compression_ratio_is_rejected(log, write_log):
    log["samples"][0]["events"] = " " * 70_000_000
    with pytest.raises(InputError, match="limit"):
        read_results(write_log())


@pytest.mark.parametrize("sample_id", [1, "named"])
def test_item_is_stable_under_shuffled_choices_and_another_system_prompt(log, write_log, sample_id):
    def read_items_digest(system, choices, target):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "Which is a river?"}]
        log["samples"] = [
            log["samples"][0] | {"id": sample_id, "input": messages, "choices": choices, "target": target}
        ]
        return read_single_run(write_log()).items.digest

    original_digest = read_items_digest("Be brief.", ["Nile", "Etna"], "A")
    assert read_items_digest("Think first.", ["Etna", "Nile"], "B") == original_digest
    assert read_items_digest("Be brief.", ["Nile", "Etna"], "B") != original_digest


def test_questions_that_differ_only_in_their_image_keep_their_ids(log, write_log):
    def read_scores(*images):
        log["samples"] = [
            {
                "id": number,
                "epoch": 1,
                "input": [{"role": "user", "content": [{"type": "image", "image": f"attachment://{image}"}]}],
                "scores": {"quiz": {"value": image}},
            }
            for number, image in enumerate(images, 1)
        ]
        return get_item_scores(read_single_run(write_log()))

    assert read_scores(1, 2).items() < read_scores(3, 1, 2).items()
