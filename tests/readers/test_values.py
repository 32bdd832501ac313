"""Tests for parsing single cells: scores, statuses, ids and timestamps."""

import pytest

from evaldash.model.metric import Status
from tests.readers.reading_helpers import (
    NOW,
    get_choice_arguments,
    get_question,
    get_read_error,
    get_scores,
    read_content,
    read_single_run,
)


def test_blank_and_nan_are_unscored_and_counted():
    run = read_single_run("item_id,score / a,1 / b, / c,NaN")
    assert get_scores(run) == {"a": 1, "b": "unscored", "c": "unscored"}
    assert (run.info.n_unscored, run.info.score) == (2, 1)


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "maybe", "1e999", "about 1", "2/3", "0x1"])
def test_invalid_score_is_rejected_with_line_number(cell):
    message = get_read_error(f'item_id,input,score / a,"two / lines",1 / b,x,{cell}')
    assert message.startswith(f"results.csv, line 4: 'score' is '{cell}'; expected a finite number")


def test_score_that_would_overflow_a_sum_is_rejected():
    assert "line 3" in get_read_error("item_id,score / a,1 / b,1e300")


@pytest.mark.parametrize(
    "cells",
    [
        "pass;FAIL",
        "TRUE;false",
        "Yes;no",
        "100%;0 %",
        "1,0;0,0",
        "✅;❌",
        " 1 ;0",
        "1e0;0.0",
        "correct;incorrect",
    ],
)
def test_pass_and_fail_formats_are_parsed(cells):
    passing_text, failing_text = cells.split(";")
    assert get_scores(read_single_run(f"item_id;score / a;{passing_text} / b;{failing_text}")) == {
        "a": 1,
        "b": 0,
    }


def test_units_convert_to_fractions_seconds_and_dollars():
    run = read_single_run("id,Score (%),latency_ms,cost / a,85,350,$0.02 / b,100,1.5 s,3 cents")
    assert [get_scores(run, name) for name in run.info.metrics] == [
        {"a": 0.85, "b": 1},
        {"a": 0.02, "b": 0.03},
        {"a": 0.35, "b": 1.5},
    ]


def test_ambiguous_comma_requires_decimal_option():
    table = "item_id;score;latency / a;1;1,234"
    assert get_choice_arguments(table) == [{"decimal": ","}, {"decimal": "."}]
    assert get_scores(read_single_run(table, decimal=","), "latency") == {"a": 1.234}
    assert get_scores(read_single_run(table, decimal=".", latency_unit="s"), "latency") == {"a": 1234}
    assert get_scores(read_single_run(table + " / b;0,5;2"), "latency") == {"a": 1.234, "b": 2}


@pytest.mark.parametrize(
    "content",
    [
        "item_id,score / 1,1 / 001,1 / 1.10,1 / NA,1 / null,1",
        '{"1": 1, "001": 1, "1.10": 1, "NA": 1, "null": 1}',
        " / ".join(f'{{"id": {item}, "score": 1}}' for item in ("1", '"001"', "1.10", '"NA"', '"null"')),
        " / ".join(f'{{"id": {item}, "score": 1}}' for item in ('"NA"', '"null"', "1.10", "1", '"001"')),
    ],
)
def test_ids_are_text(content):
    assert set(get_scores(read_single_run(content))) == {"1", "001", "1.10", "NA", "null"}


def test_only_ok_scores_count_and_error_scores_are_stored():
    run = read_single_run("item_id,score,status / a,1,OK / b,0,error / c,,Skipped / d,0,timeout / e,0,")
    assert get_scores(run) == {"a": 1, "b": "error", "c": "skipped", "d": "error", "e": 0}
    assert (run.results["score"].status[1], run.results["score"].score[1]) == (Status.ERROR, 0)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("test,status / a,passed / b,failed / c,error", [1, 0, "error"]),
        ("item_id,score / a,pass / b,ERROR / c,skipped", [1, "error", "skipped"]),
        ("item_id,score,status / a,1,pass / b,0,fail / c,,fail", [1, 0, "error"]),
        ("item_id,score,status / a,1,success / b,0,success / c,0,failed", [1, 0, "error"]),
        ("item_id,score,status / a,1,200 / b,0,429", [1, "error"]),
        ("item_id,score,error / a,1, / b,0,Rate limit reached", [1, "error"]),
        ("item_id,score,error / a,1,None / b,0,AssertionError: 4 != 5", [1, 0]),
        ("item_id,score,error / a,1,0.02 / b,0,3.5", [1, 0]),
        ("item_id,score,is_error,skipped / a,1,0,no / b,0,1,no / c,0,0,yes", [1, "error", "skipped"]),
        ("item_id,score,uncounted_score,status / a,1,,ok / b,,0,error", [1, "error"]),
    ],
)
def test_wrong_answers_are_distinguished_from_errors(table, expected):
    assert list(get_scores(read_single_run(table)).values()) == expected


def test_message_on_every_wrong_answer_requires_mapping():
    table = "item_id,score,error / a,1, / b,0,wanted 4 but got 5"
    assert {"map": {"explanation": "error"}} in get_choice_arguments(table)
    assert get_scores(read_single_run(table, map={"explanation": "error"}))["b"] == 0
    assert get_scores(read_single_run(table, map={"status": "error"}))["b"] == "error"


def test_unknown_status_is_a_question():
    assert "line 2: 'status' is 'draft'" in get_question("item_id,score,status / a,1,draft").question


def test_utc_offsets_determine_run_order():
    table = "run_id,timestamp,item_id,score / x,2026-03-01T23:30-08:00,a,1 / y,2026-03-02T01:00Z,a,1"
    assert [
        run.info.run_id for run in sorted(read_content(table).runs, key=lambda run: run.info.sort_key)
    ] == [
        "y",
        "x",
    ]


@pytest.mark.parametrize(
    "timestamp_text",
    [
        "2026-03-17T14:30:00Z",
        "2026-03-17 14:30",
        "17/03/2026 14:30",
        "3/17/2026 2:30 PM",
        "17.03.2026 14:30:00",
        "17 March 2026 15:30 +01:00",
        "Tue Mar 17 2026 16:30:00 GMT+0200",
        "2026-03-17_14-30-00",
        "2026-03-17 15:30:00.000000001 +0100 CET m=+0.000123",
        "2026-03-17 14:30:00 +0000 UTC",
        "2026-03-17 17:30:00 +0300 +03",
        "2026-03-17T15:30+01:00[Europe/Paris]",
        "2026-03-17T14:30Z[UTC]",
        "1773757800",
        "1773757800000",
        "46098.604166667",
    ],
)
def test_timestamp_formats_are_parsed(timestamp_text):
    run = read_single_run(f"item_id,score,timestamp / a,1,{timestamp_text}")
    assert run.info.timestamp.isoformat() == "2026-03-17T14:30:00+00:00"


def test_date_and_time_columns_are_joined():
    run = read_single_run("item_id,score,date,time / a,1,2026-03-17,14:30")
    assert run.info.timestamp.isoformat() == "2026-03-17T14:30:00+00:00"


def test_ambiguous_date_order_requires_option():
    table = "item_id,score,date / a,1,03/04/2026"
    assert [choice.label for choice in get_question(table).choices] == ["2026-04-03", "2026-03-04"]
    assert read_single_run(table, date_order="dmy").info.timestamp.month == 4
    assert read_single_run(table + " / b,1,03/14/2026").info.timestamp.month == 3


@pytest.mark.parametrize("timestamp_text", ["yesterday", "March 2026", "2026-02-30", "2026-03-01 10:00 CST"])
def test_invalid_timestamp_is_rejected(timestamp_text):
    assert f"line 2: 'date' is '{timestamp_text}'; expected a time" in get_read_error(
        f"item_id,score,date / a,1,{timestamp_text}"
    )


def test_run_timestamp_is_earliest_row_or_import_time():
    table = "run,item,score,date / x,a,1,2026-03-02 / x,b,1,2026-03-01 / x,c,1, / y,a,1,"
    dated, undated = read_content(table).runs
    assert (dated.info.timestamp.day, undated.info.timestamp) == (1, NOW)


def test_direction_follows_name_unless_verdicts_or_option_override():
    def read_directions(table, **options):
        return {
            name: metric.higher_is_better
            for name, metric in read_single_run(table, **options).info.metrics.items()
        }

    assert read_directions("id,score,toxicity,cost / a,1,0.2,1") == {
        "score": True,
        "toxicity": False,
        "cost": False,
    }
    assert read_directions("item_id,toxicity / a,pass") == {"toxicity": True}
    assert read_directions("item_id,Oddness / a,1", primary="Oddness", lower_is_better="Oddness") == {
        "oddness": False
    }
    assert "Did you mean 'score'?" in get_read_error("id,score / a,1", lower_is_better="scor")


def test_large_table_parses_numbers_like_small_table():
    rows = [f"q{index};0,5;{1 + index % 9}.{index % 1000:03}" for index in range(5000)]
    assert (
        get_scores(read_single_run("\n".join(["id;score;latency", *rows]), latency_unit="s"), "latency")["q1"]
        == 2001
    )
    point_rows = [f"q{index},0.{index:05}" for index in range(5000)]
    assert get_scores(read_single_run("\n".join(["id,score", *point_rows, "blank,"])))["q4999"] == 0.04999
    assert "line 5002" in get_read_error("\n".join(["id,score", *point_rows, "late,inf"]))
