"""Tests for mapping columns to fields, and for grouping rows into runs."""

from pathlib import Path

import pyarrow as pa
import pytest

from evaldash.demo.history import generate_demo_tables
from evaldash.model.read_options import ReadOptions
from evaldash.model.spreadsheet import encode_csv
from evaldash.readers.reading import preview_table
from evaldash.readers.source import Source, UnrecognizedFileError
from tests.readers.reading_helpers import (
    get_choice_arguments,
    get_question,
    get_read_error,
    get_scores,
    read_content,
    read_scores_by_run,
    read_single_run,
)

TWO_RUNS = {"baseline": {"q1": 1, "q2": 0}, "candidate": {"q1": 1, "q2": 1}}


@pytest.mark.parametrize(
    "content",
    [
        "run_id,item_id,score / baseline,q1,1 / candidate,q1,1 / baseline,q2,0 / candidate,q2,1",
        "Question ID,baseline,candidate,delta,flipped / q1,1,1,0,no / q2,0,1,1,yes",
        "model,id,passed / baseline,q1,1 / baseline,q2,0 / candidate,q1,1 / candidate,q2,1",
        "run,id,score / baseline,q1,1 / baseline,q2,0 / run,id,score / candidate,q1,1 / candidate,q2,1",
        '{"baseline": {"q1": 1, "q2": 0}, "candidate": {"q1": true, "q2": true}}',
        '{"q1": {"baseline": 1, "candidate": 1}, "q2": {"baseline": 0, "candidate": 1}}',
        '[{"run":"baseline","scores":{"q1":1,"q2":0}},{"run":"candidate","scores":{"q1":1,"q2":1}}]',
    ],
)
def test_two_run_layouts_are_equivalent(content):
    assert read_scores_by_run(content) == TWO_RUNS


@pytest.mark.parametrize(
    "content",
    [
        "item_id,accuracy,f1 / q1,1,0.5 / q2,0,0.25",
        "item_id,metric,value / q2,F1,0.25 / q1,F1,0.5 / q1,Accuracy,1 / q2,Accuracy,0",
        '[{"id":"q1","scores":{"accuracy":1,"f1":0.5}},{"id":"q2","scores":{"accuracy":0,"f1":0.25}}]',
        '{"q1": {"accuracy": 1, "f1": 0.5}, "q2": {"accuracy": 0, "f1": 0.25}}',
        '{"accuracy": {"q1": 1, "q2": 0}, "f1": {"q1": 0.5, "q2": 0.25}}',
        '{"columns": ["id", "accuracy", "f1"], "index": [0, 1], "data": [["q1", 1, 0.5], ["q2", 0, 0.25]]}',
        '{"item_id": ["q1", "q2"], "accuracy": [1, 0], "f1": [0.5, 0.25]}',
    ],
)
def test_two_metric_layouts_have_same_content_hash(content):
    run = read_single_run(content)
    assert (get_scores(run), get_scores(run, "f1")) == ({"q1": 1, "q2": 0}, {"q1": 0.5, "q2": 0.25})
    assert run.info.content_hash == read_single_run("f1,accuracy,id / 0.25,0,q2 / 0.5,1,q1").info.content_hash


@pytest.mark.parametrize("line", ["{item},{metric},1", '{{"item_id": "{item}", "{metric}": 1}}'])
def test_metric_first_seen_on_row_50001_is_read(line):
    rows = [line.format(item=index, metric="score") for index in range(50_000)]
    header = [] if line.startswith("{{") else ["item_id,metric,score"]
    run = read_single_run("\n".join([*header, *rows, line.format(item="late", metric="recall")]))
    assert {name: summary.n for name, summary in run.info.summaries.items()} == {"score": 50_000, "recall": 1}


def test_duplicate_item_rows_are_repeats():
    run = read_single_run("item_id,score,seed,output / b,1,1,x / a,1,1,y / a,0,2,z / a,0,3,z / a,1,4,y")
    assert get_scores(run) == {"a": 0.5, "b": 1}
    assert run.details.select(["repeat", "output"]).to_pydict() == {
        "repeat": [0, 1, 2, 3, 0],
        "output": [*"yzzyx"],
    }
    assert get_scores(read_single_run("id,k,score / a,0,1 / b,0,1 / a,1,0 / b,1,1")) == {"a": 0.5, "b": 1}


def test_duplicate_repeat_error_names_both_lines():
    assert "line 2 and line 4: item 'a'" in get_read_error("item_id,repeat,score / a,0,1 / b,0,1 / a,0,0")


@pytest.mark.parametrize("column", ["category", "question", "expected", "temperature", "task", "anything"])
def test_rows_distinguished_by_a_column_are_not_averaged(column):
    table = f"id,{column},score / 1,x,1 / 2,x,1 / 1,y,0 / 2,y,1"
    assert {"map": {"item_id": f"id+{column}"}} in get_choice_arguments(table)
    assert get_scores(read_single_run(table, map={"item_id": f"id+{column}"})) == {
        "1/x": 1,
        "2/x": 1,
        "1/y": 0,
        "2/y": 1,
    }
    assert read_scores_by_run(table, map={"run_id": column}) == {"x": {"1": 1, "2": 1}, "y": {"1": 0, "2": 1}}
    assert get_scores(read_single_run(table, map={"repeat": column})) == {"1": 0.5, "2": 1}


def test_numbered_builds_are_not_repeats():
    assert {"map": {"run_id": "build"}} in get_choice_arguments(
        "id,build,score / a,1,1 / b,1,1 / a,2,0 / b,2,1"
    )


def test_expected_score_columns_are_not_metrics():
    assert list(read_single_run("id,should_pass,expected_score,did_pass / a,1,1,0").info.metrics) == [
        "did_pass"
    ]


def test_dates_separate_runs_and_hours_are_ambiguous():
    table = "date,id,score / {0},a,1 / {0},b,1 / {1},a,0 / {1},b,1"
    assert list(read_scores_by_run(table.format("2026-01-01", "2026-01-02"))) == ["2026-01-01", "2026-01-02"]
    hours = table.format("2026-01-01T10:00", "2026-01-01T11:00")
    assert {"map": {"run_id": "date"}} in get_choice_arguments(hours)
    assert read_scores_by_run(hours, run_id="one") == {"one": {"a": 0.5, "b": 1}}


def test_models_under_one_run_id_are_separate_runs_if_items_overlap():
    assert list(read_scores_by_run("run,model,id,score / r,x,a,1 / r,y,a,0")) == ["r/x", "r/y"]
    assert read_single_run("run,model,id,score / r,x,a,1 / r,y,b,0").get_column("model").to_pylist() == [
        "x",
        "y",
    ]


def test_date_and_model_column_names_become_run_metadata():
    assert [run.info.timestamp.day for run in read_content("id,2026-03-02,2026-03-01 / a,1,0").runs] == [2, 1]
    models = read_content("id,gpt-4o,claude-3,average / a,1,0,0.5 / b,1,1,1").runs
    assert [run.info.labels for run in models] == [{"model": "gpt-4o"}, {"model": "claude-3"}]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("id,correct,passed / a,1,0", {"primary": "passed"}, [{"a": 0}]),
        ("id,ours,theirs / a,1,0", {"layout": "runs"}, [{"a": 1}, {"a": 0}]),
        ("id,ours,theirs / a,1,0", {"primary": "ours", "higher_is_better": ["ours"]}, [{"a": 1}]),
        (
            "id,v1_acc,v1_f1,v2_acc / a,1,1,0",
            {"layout": "runs", "scores": ["v1_acc", "v2_acc"]},
            [{"a": 1}, {"a": 0}],
        ),
        ('{"a": {"x": 1}, "b": {"x": 0}}', {"keys": "runs"}, [{"x": 1}, {"x": 0}]),
    ],
)
def test_question_offers_the_resolving_options(content, options, expected):
    assert options in get_choice_arguments(content)
    assert list(read_scores_by_run(content, **options).values()) == expected


@pytest.mark.parametrize(
    "content",
    [
        "id,question,answer / 1,Why?,Because",
        "id,question,label / 1,Why?,1",
        "item_id,status,output / a,success,Paris",
        "model,accuracy / small,0.5",
        "Some notes, in prose. / More, and more, of it",
        '{"accuracy": 0.8, "n": 100}',
        '{"name": "tool", "version": "1.0"}',
    ],
)
def test_datasets_totals_and_settings_are_not_results(content):
    assert "was not read as results" in get_read_error(content, error_type=UnrecognizedFileError)


@pytest.mark.parametrize(
    "content",
    ["item_id,result,expected / a,42,42", "name,value / rate,0.1 / epochs,3", "name,active / Kim,yes"],
)
def test_table_that_may_be_other_data_is_marked_as_skippable(content):
    assert get_question(content).may_be_other_data


@pytest.mark.parametrize(
    "extra",
    ["Total,2", "Average,0.67", "Accuracy,67%", ",0.667", ", / ,", "-----,-----", "Total,2 / Average,0.7"],
)
def test_total_and_filler_rows_are_dropped(extra):
    assert get_scores(read_single_run(f"item_id,score / a,1 / b,0 / c,1 / {extra}")) == {
        "a": 1,
        "b": 0,
        "c": 1,
    }


@pytest.mark.parametrize("last", ["summary,1", "sum,", "mean,0", "total,0"])
def test_item_named_like_a_total_is_retained(last):
    assert read_single_run(f"item_id,score / a,1 / b,1 / {last}").info.n_items == 3


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("item_id,score / a,1 / ,0 / b,1", "line 3: 'item_id' is empty"),
        ("item_id,score,latency / ,,ms / a,1,350", "line 2: 'item_id' is empty"),
        ("run,id,score / r,a,1 / ,b,1", "line 3: 'run' is empty"),
        ("id,repeat,score / a,0,1 / b,,1", "line 3: 'repeat' is empty"),
        (
            "id,repeat,bucket,score / a,0,x,1 / a,1,y,1",
            "line 2 and line 3: item 'a' has two values of bucket",
        ),
        ("id,score,holdout / a,1,perhaps", "line 2: 'holdout' is 'perhaps'; expected true or false"),
        ("id,score,sample_weight / a,1,0", "line 2: 'sample_weight' is '0'; expected a number above 0"),
        ("id,score,reducer / a,1,best", "Unknown reducer 'best'"),
        ("id,score / a,1 / id,score / a,0", "line 3: the header is repeated"),
        ("id,score", "has a header and no results"),
        ('{"q1": 1, "q1": 0}', "has the key 'q1' twice"),
    ],
)
def test_error_identifies_the_invalid_input(table, message):
    assert message in get_read_error(table)


def test_derived_ids_are_independent_of_row_order():
    before = get_scores(read_single_run("question,score / Why?,1 / How?,0"))
    assert before.items() < get_scores(read_single_run("question,score / Who?,0 / Why?,1 / How?,0")).items()


def test_unmapped_columns_become_run_labels_or_details():
    run = read_single_run(
        "id,score,Git SHA,judge,region,level,api_key / a,1,abc,j1,eu,easy,k / b,0,abc,j1,eu,hard,k"
    )
    assert (run.info.labels, run.info.provenance) == ({"commit": "abc", "region": "eu"}, {"grader": "j1"})
    assert run.details.to_pydict() == {"item_id": ["a", "b"], "repeat": [0, 0], "level": ["easy", "hard"]}


def test_system_prompt_is_not_a_system_name():
    assert read_single_run("id,score,system / a,1,You are a helpful assistant.").info.system is None
    assert read_single_run("id,score,system / a,1,reranker").info.system == "reranker"


def test_columns_declare_run_and_metric_settings():
    run = read_single_run(
        "item_id,metric,score,higher_is_better,threshold,reducer,primary_metric,finished,sample,"
        "holdout,sample_weight,cluster / a,score,1,,,,risk,false,true,true,2,doc / "
        "a,risk,0.2,false,0.3,max,risk,false,true,true,2,doc"
    )
    info = run.info
    risk = info.metrics["risk"]
    assert (risk.higher_is_better, risk.threshold, risk.reducer) == (False, 0.3, "max")
    assert (info.primary, info.finished, info.sample, info.metrics["score"].threshold) == (
        "risk",
        False,
        True,
        None,
    )
    assert (run.holdout_ids.to_pylist(), run.items.weight[0], run.items.cluster.to_pylist()) == (
        ["a"],
        2,
        ["doc"],
    )


def test_threshold_is_not_reapplied_to_binary_scores():
    assert read_single_run("id,passed,threshold / a,1,3 / b,0,3").info.metrics["score"].pass_threshold == 0.5


def test_cost_on_metric_rows_is_deduplicated_or_summed():
    table = "id,metric,score,cost / a,f1,1,2 / a,recall,1,{}"
    assert [
        get_scores(read_single_run(table.format(cost), primary="f1"), "cost")["a"] for cost in (2, "", 3)
    ] == [2, 2, 5]


def test_content_hash_is_independent_of_later_runs():
    first = "run,id,score,f1,note / r1,a,1,,x / r1,b,0,,x / r2,a,1,,y"
    extended_runs = read_content(first + " / r3,a,1,0.5,y / r3,c,1,0.5,z").runs
    assert [run.info.content_hash for run in read_content(first).runs] == [
        run.info.content_hash for run in extended_runs[:2]
    ]


def test_options_override_single_run_and_are_defaults_for_multiple_runs():
    options = {"suite": "s", "timestamp": "2026-02-02", "labels": {"model": "new", "grader": "g"}}
    info = read_single_run("id,score,model,date / a,1,old,2026-01-01", run_id="r", **options).info
    assert (info.suite, info.run_id, info.stem, info.timestamp.month) == ("s", "r", None, 2)
    assert (info.labels, info.provenance) == ({"model": "new"}, {"grader": "g"})
    history = "run,id,score,model,date / x,a,1,old,2026-01-01 / y,a,1,,"
    infos = [run.info for run in read_content(history, **options).runs]
    assert [(info.labels["model"], info.timestamp.month) for info in infos] == [("old", 1), ("new", 2)]
    assert "--run-id would make them one" in get_read_error(history, run_id="r")


def test_misspelled_mapping_gets_suggestion():
    assert "Did you mean 'item_id'?" in get_read_error("id,score / a,1", map={"itme_id": "id"})
    assert "Did you mean 'score'?" in get_read_error(
        "id,score / a,1", error_type=UnrecognizedFileError, map={"score": "scor"}
    )


def test_edited_export_is_unescaped():
    ids = ["'=kept", "'plain", "=1+1"]
    table = pa.table({"item_id": ids, "score": [1, 0, 1], "evaldash_export": ["1", None, None]})
    assert list(get_scores(read_single_run(encode_csv(table)))) == ids


def test_preview_shows_table_that_read_rejects():
    result = preview_table(
        Source.from_bytes("x.csv", b"thing,correct,other\na,1,maybe\nb,0,1\n"), ReadOptions()
    )
    assert (result.columns, result.rows[0]) == (["thing", "correct", "other"], ["a", "1", "maybe"])
    assert result.mapping == {"score": "correct"}


def test_demo_tables_and_example_files_are_read():
    for suite, table in generate_demo_tables().items():
        infos = [run.info for run in read_content(table).runs]
        assert {(info.suite, info.primary) for info in infos} == {(suite, "score")}
        assert len(infos) == len(table["run_id"].unique())
    examples = Path(__file__).parents[2] / "data"
    assert [read_single_run(examples / name).info.n_items for name in ("baseline.csv", "candidate.csv")] == [
        60,
        60,
    ]
