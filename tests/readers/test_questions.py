"""An ambiguous table raises one question, whose commands work and whose answers a policy can hold."""

import json
import shlex
from pathlib import Path

import pytest

import evaldash
from evaldash.errors import InputError
from evaldash.questions import AmbiguousInputError
from tests.readers.reading_helpers import (
    extract_commands,
    get_choice_arguments,
    get_question,
    get_read_error,
    get_run_score,
    get_scores,
    read_content,
    read_single_run,
)
from tests.readers.test_containers import build_workbook

SHEET = [["id", "score"], ["q1", 1], ["q2", 0]]

# For each question: its kind, a file, and the index of a choice that makes the file one run on 0..1.
QUESTIONS = {
    "primary": ("primary", "id,recall,it's my f1 / q1,1,0.5 / q2,0,1", 1),
    "unknown-primary": ("primary", "id,Directly Usable,-x / q1,1,0.5 / q2,0,0.2", 1),
    "derived-score": ("primary", "id,expected_type,predicted_type / q1,a,a / q2,a,b", 0),
    "long-primary": ("primary", "id,metric,score / q1,f1,1 / q1,tone,0.5 / q2,f1,0 / q2,tone,1", 1),
    "direction": ("direction", "id,metric,score / q1,tone,0.7 / q2,tone,0.9", 0),
    "item-id": ("column", "ticket_id,score / t1,1 / t2,0", 0),
    "tied-columns": ("column", "id,score,bucket,Bucket / q1,1,a,b / q2,0,a,b", 1),
    "same-metric": ("column", "id,score,f1,F1 / q1,1,1,0 / q2,0,0.5,1", 1),
    "rounded-ids": ("column", "id,score / 1.23457E+11,1 / 1.23458E+11,0", 0),
    "layout": ("layout", "id,v1_acc,v1_f1 / q1,1,1 / q2,0,0.5", 0),
    "keys": ("keys", '{"math": {"m1": 1}, "art": {"a1": 0}}', 1),
    "sheet": ("sheet", build_workbook(monday=SHEET, tuesday=SHEET), 1),
    "crossed-column": ("duplicates", "id,turn,score / q1,1,1 / q1,2,0 / q2,1,1 / q2,2,1", 0),
    "timestamps": (
        "duplicates",
        "id,date,score / q1,2026-01-01T10:00,1 / q2,2026-01-01T10:00,1 / "
        "q1,2026-01-01T11:00,0 / q2,2026-01-01T11:00,1",
        1,
    ),
    "appended-rows": ("duplicates", "id,score / q1,0 / q2,1 / q3,0 / q1,1", 0),
    "system": ("system", "run,environment,id,score / r1,staging,q1,1 / r2,production,q1,0", None),
    "sentinel": ("error_values", "id,score / q1,1 / q2,-1 / q3,0", 0),
    "status": ("error_values", "id,score,status / q1,1,ok / q2,0,blocked / q3,0,declined", 0),
    "messages": ("error_values", "id,score,error / q1,1, / q2,0,expected 4", 1),
    "total": ("total_rows", "id,score / q1,0.2 / q2,0.4 / avg,0.9", 1),
    "date-order": ("date_order", "id,score,date / q1,1,03/04/2026 / q2,0,03/04/2026", 0),
    "decimal": ("decimal", "id;score;cost / q1;1;1,234 / q2;0;2", 0),
    "latency-unit": ("latency_unit", "id,score,latency / q1,1,2000 / q2,0,3000", 0),
}
SINGLE_RUN_QUESTIONS = [name for name, (_, _, index) in QUESTIONS.items() if index is not None]


def write_table(content, name="my results"):
    """Write `content`, in the notation of `read_content`, to the working directory and return the path."""
    if isinstance(content, bytes):
        path = Path(f"{name}.xlsx")
        path.write_bytes(content)
    else:
        path = Path(f"{name}.json" if content[0] in "[{" else f"{name}.csv")
        path.write_text(content.replace(" / ", "\n") + "\n")
    return path


@pytest.mark.parametrize("name", QUESTIONS)
def test_every_printed_ingest_command_works(cli, name):
    kind, content, _ = QUESTIONS[name]
    result = cli("ingest", write_table(content), "--dry-run", "--format", "json")
    (question,) = result.json["questions"]
    commands = extract_commands(result.stderr)
    assert (result.exit_code, question["kind"], len(commands)) == (2, kind, len(question["choices"]))
    for command in commands:
        answered = cli(*command)
        # An answer may turn a column's values into metrics, of which one must then be selected.
        if answered.exit_code and "metric=" in shlex.join(command):
            answered = cli(*extract_commands(answered.stderr)[0])
        assert answered.exit_code == 0, answered.stderr
        assert answered.json["added"] > 0


@pytest.mark.parametrize("command_name", ["gate", "compare"])
@pytest.mark.parametrize("name", SINGLE_RUN_QUESTIONS)
def test_printed_gate_and_compare_commands_work(cli, name, command_name):
    _, content, choice_index = QUESTIONS[name]
    baseline = write_table(content, "before")
    candidate = write_table(content, "after")
    paths = [candidate, "--baseline", baseline] if command_name == "gate" else [baseline, candidate]
    result = cli(command_name, *paths, "--format", "json")
    assert result.exit_code == 2
    answered = cli(*extract_commands(result.stderr)[choice_index])
    assert answered.exit_code != 2, answered.stderr
    assert answered.json


@pytest.mark.parametrize("name", SINGLE_RUN_QUESTIONS)
def test_init_stores_the_answer_for_ingest_and_gate(cli, name):
    _, content, choice_index = QUESTIONS[name]
    path = write_table(content)
    command = extract_commands(cli("init", path, "--suite", "support").stderr)[choice_index]
    assert cli(*command).exit_code == 0

    with_flags = cli(
        "ingest", *command[1:], "--policy", write_table("# empty", "policy"), "--dry-run", "--format", "json"
    )
    with_policy = cli("ingest", path, "--suite", "support", "--format", "json")
    assert with_policy.exit_code == 0, with_policy.stderr
    for key in ("n_items", "n_errors", "primary", "metrics"):
        assert with_policy.json["runs"][0][key] == with_flags.json["runs"][0][key]
    result = cli("gate", path)
    assert result.exit_code != 2, result.stderr


def test_answers_apply_to_the_suite_that_the_table_declares(cli):
    Path("evaldash.toml").write_text(
        '[suites.a.import]\nmap.score = "left"\n[suites.b.import]\nmap.score = "right"\nerror_values = [-1]\n'
    )
    rows = "suite,id,left,right / {0},q1,1,0 / {0},q2,1,{1}"
    paths = [write_table(rows.format("a", 0), "first"), write_table(rows.format("b", -1), "second")]
    runs = cli("ingest", *paths, "--format", "json").json["runs"]
    assert [(run["suite"], get_run_score(run), run["n_errors"]) for run in runs] == [("a", 1, 0), ("b", 0, 1)]
    assert (
        get_run_score(cli("ingest", paths[0], "--map", "score=right", "--format", "json").json["runs"][0])
        == 0
    )


def test_init_adds_answers_to_an_existing_suite(cli):
    Path("evaldash.toml").write_text("[suites.default]\nfloor = 0.1\n")
    path = write_table("id,recall,f1 / q1,1,0.5 / q2,0,1")
    assert cli("init", path, "--primary", "f1").exit_code == 0
    assert get_run_score(cli("ingest", path, "--format", "json").json["runs"][0]) == 0.75
    assert cli("init", path, "--primary", "recall").exit_code == 2


def test_misspelled_import_key_is_rejected(cli):
    Path("evaldash.toml").write_text('[suites.a.import]\nerror_value = ["-1"]\n')
    assert "Did you mean 'error_values'?" in cli("runs").stderr


def test_command_names_only_the_files_that_raised_the_question(cli):
    Path("results").mkdir()
    write_table("id,score / q1,1", "results/plain")
    write_table("id,recall,f1 / q1,1,0.5", "results/first")
    write_table("id,recall,f1 / q1,0,0.25", "results/second")
    write_table("name,active / Kim,yes", "results/users")
    command = extract_commands(cli("ingest", "results", "--suite", "support").stderr)[1]
    assert cli(*command).exit_code == 0
    runs = cli("runs", "--suite", "support", "--format", "json").json["runs"]
    assert {run["run_id"]: get_run_score(run) for run in runs} == {"plain": 1, "first": 0.5, "second": 0.25}


def test_question_shows_values_but_no_credentials():
    question = get_question("id,score,error / q1,1, / q2,0,see https://user:hunter2secret@host/x")
    assert "see https://" in str(question)
    assert "hunter2" not in str(question) + json.dumps(question.to_dict())


@pytest.mark.parametrize(
    "content",
    [
        "question_id,confidence / q1,0.9 / q2,0.4",
        "id,top_score / q1,0.9 / q2,0.4",
        "id,similarity / q1,0.9 / q2,0.4",
        "id,refused / q1,1 / q2,0",
        "id,score,faithfulness / q1,,0.5 / q2,,1",
        "id,success,faithfulness / q1,true,0.5 / q2,true,1",
        "id,score,correct / q1,0.9,0 / q2,0.6,1",
        "id,label,prediction,score / q1,a,a,0.6 / q2,a,b,0.9 / q3,b,b,0.7 / q4,b,b,0.8",
        "id,correct,predicted / q1,2,2 / q2,3,1",
        "id,accuracy,clarity,overall / q1,5,3,4 / q2,4,2,3",
        "id,label,gpt-4o,claude / q1,1,1,0 / q2,0,1,0",
        "id,test_old,test_new / q1,1, / q2,,0 / q3,, / q4,, / q5,,",
        '[{"id": "q1", "retrieval": {"score": 0.3}, "pass": null}]',
    ],
)
def test_uncertain_column_is_not_selected_as_primary(content):
    assert get_question(content).kind == "primary"


@pytest.mark.parametrize(
    ("content", "primary", "score"),
    [
        ("id,confidence,similarity,correct / q1,0.9,0.3,1 / q2,0.8,0.4,0", "correct", 0.5),
        ("id,score,passed / q1,0.9,1 / q2,0.1,0", "score", 0.5),
        ("id,similarity,faithfulness / q1,0.9,1 / q2,0.8,0", "faithfulness", 0.5),
        ('[{"task_id": "q1", "eval": {"f1": 0.2, "correct": true}}]', "eval.correct", 1),
        ("id,score,error,cached_flag / q1,,timeout,0 / q2,,timeout,1", "score", None),
    ],
)
def test_certain_column_is_selected_as_primary(content, primary, score):
    info = read_single_run(content).info
    assert (info.primary, info.score) == (primary, score)


def test_derived_score_ignores_case_and_number_format():
    table = "id,gold,guess,score / a,Yes,yes ,0.1 / b,5,5.0,0.2 / c,007,7,0.3 / d,x,,0.4 / e,,x,0.5"
    table += " / id,gold,guess,score"
    run = read_single_run(table, map={"score": "gold==guess"})
    assert get_scores(run) == {"a": 1, "b": 1, "c": 0, "d": 0, "e": "unscored"}


def test_error_values_match_scores_and_other_columns():
    table = "id,score,note / a,1, / b,-1.0, / c,JUDGE DOWN, / d,0,not graded / e,0,"
    run = read_single_run(table, error_values=["-1", "judge down", "note=not graded"])
    assert get_scores(run) == {"a": 1, "b": "error", "c": "error", "d": "error", "e": 0}


def test_negative_scores_with_several_values_are_not_sentinels():
    assert read_single_run("id,reward / a,-1 / b,-0.5 / c,0").info.score == -0.5


def test_outage_is_an_error_beside_graded_exceptions():
    run = read_single_run("id,reward,error / a,1,agent timed out / b,0,agent timed out / c,0,429 rate limit")
    assert get_scores(run) == {"a": 1, "b": 0, "c": "error"}


def test_constant_passing_score_beside_an_error_is_a_placeholder():
    run = read_single_run("id,passed,error / a,1, / b,0, / c,1,judge timeout")
    assert get_scores(run) == {"a": 1, "b": 0, "c": "error"}


def test_checks_are_metrics_and_constants_are_labels():
    run = read_single_run('[{"id": "a", "passed": 1, "length_ok": 0, "is_hard": 1, "metrics": {"k": 10}}]')
    assert {name: metric.direction for name, metric in run.info.metrics.items()} == {
        "score": "higher",
        "length_ok": "higher",
        "is_hard": "unknown",
    }
    assert run.info.labels == {"k": "10"}


def test_alternating_setting_is_a_question_and_a_single_change_is_not():
    def build_history(providers):
        return "run,provider,id,score / " + " / ".join(
            f"r{index},{name},q1,1" for index, name in enumerate(providers)
        )

    assert get_question(build_history("abab")).kind == "system"
    assert len(read_content(build_history("aabb")).runs) == 4


@pytest.mark.parametrize("name", ["avg", "total"])
def test_item_named_like_a_total_is_never_dropped_silently(name):
    table = f"id,score / sort,0.2 / filter,0.4 / {name},0.9"
    as_total, as_item = get_choice_arguments(table)
    assert list(get_scores(read_single_run(table, **as_total))) == ["filter", "sort"]
    assert get_scores(read_single_run(table, **as_item))[name] == 0.9
    assert get_question(f"id,score / sort,1 / filter,1 / {name},1").kind == "total_rows"


@pytest.mark.parametrize("footer", ["Correct,5", "Correct,5 / Incorrect,5 / Total,10", "_summary,0.47"])
def test_footer_that_aggregates_binary_scores_is_dropped(footer):
    rows = " / ".join(f"q{index},{index % 2}" for index in range(10))
    info = read_single_run(f"id,score / {rows} / {footer}").info
    assert (info.n_items, info.score) == (10, 0.5)


@pytest.mark.parametrize("name", ["Total", "Correct"])
def test_total_row_does_not_hide_a_binary_metric(name):
    rows = " / ".join(f"q{index},{index % 2},1" for index in range(10))
    run = read_single_run(f"id,score,format_ok / {rows} / {name},5,10")
    assert {name: summary.mean for name, summary in run.info.summaries.items()} == {
        "score": 0.5,
        "format_ok": 1,
    }


def test_footer_with_unknown_name_that_equals_the_mean_is_a_question():
    rows = " / ".join(f"q{index},{index}" for index in range(1, 7))
    assert get_question(f"id,score / {rows} / Durchschnitt,3.5").kind == "total_rows"


@pytest.mark.parametrize(
    "line", ['{"id": "b", "score": 1, "score": 0}', '{"id": "b", "x": {"k": 1, "k" : 2}}']
)
def test_duplicate_key_in_json_lines_is_rejected(line):
    assert "line 2: an object has the key" in get_read_error(f'{{"id": "a", "score": 1}} / {line}', "r.jsonl")


def test_first_json_line_over_four_megabytes_is_read():
    rows = [{"id": "a", "score": 1, "output": "x" * 5_000_000}, {"id": "b", "score": 0}]
    assert get_scores(read_single_run("\n".join(map(json.dumps, rows)), "r.jsonl")) == {"a": 1, "b": 0}


def test_buckets_that_differ_in_case_are_merged():
    run = read_single_run("id,bucket,score / a,billing,1 / b,BILLING,0 / c,billing,1 / d,Other,1")
    assert run.items.bucket.to_pylist() == ["billing", "billing", "billing", "Other"]


def test_list_of_only_failures_is_not_a_run():
    with pytest.raises(InputError, match="only the items under 'failures'"):
        read_content('{"total": 8, "failures": [{"id": "q1", "passed": false}]}')


class TestSecondaryMetricWithUnknownDirection:
    @pytest.fixture
    def paths(self, cli):
        def write_run(name, rmsd):
            rows = (f"q{index},score,1 / q{index},rmsd,{rmsd + index / 1000}" for index in range(30))
            return write_table(" / ".join(["id,metric,score", *rows]), name)

        return write_run("before", 0.2), write_run("after", 0.7)

    def test_is_shown_but_not_judged(self, cli, paths):
        assert "direction unknown" in cli("ingest", *paths).stdout
        for sources in (paths, ("before", "after")):
            report = cli("compare", *sources).stdout
            (row,) = [line for line in report.splitlines() if line.strip().startswith("rmsd")]
            assert "direction unknown" in row

    def test_comparing_on_it_asks_even_after_import(self, cli, paths):
        cli("ingest", *paths)
        higher, lower = extract_commands(cli("compare", *paths, "--metric", "rmsd").stderr)
        assert cli(*higher).stdout.startswith("Better")
        assert cli(*lower).stdout.startswith("Worse")

    def test_gating_it_asks(self, paths):
        Path("evaldash.toml").write_text("[metrics.rmsd]\nallowance = 0.1\n")
        workspace = evaldash.open_store()
        with pytest.raises(AmbiguousInputError):
            evaldash.gate(workspace, paths[1], baseline=paths[0])
        assert (
            evaldash.gate(workspace, paths[1], baseline=paths[0], lower_is_better=["rmsd"]).verdict == "fail"
        )

    def test_stored_runs_need_the_policy(self, cli, paths):
        cli("ingest", *paths)
        commands = [
            ("compare", "before", "after", "--metric", "rmsd"),
            ("drift", "--metric", "rmsd"),
            ("items", "--metric", "rmsd"),
            ("plan", "--metric", "rmsd"),
            ("rank", "before", "after", "--metric", "rmsd"),
        ]
        for command in commands:
            assert "higher_is_better" in cli(*command).stderr
        Path("evaldash.toml").write_text("[metrics.rmsd]\nallowance = 0.1\n")
        assert cli("gate", "after", "--baseline", "before").exit_code == 2
        Path("evaldash.toml").write_text("[metrics.rmsd]\nhigher_is_better = false\n")
        assert cli(*commands[0]).stdout.startswith("Worse")

    def test_survives_an_export(self, cli, paths):
        cli("ingest", *paths)
        cli("export", "all.csv")
        assert "direction unknown" in cli("ingest", "all.csv", "--store", "copy").stdout
