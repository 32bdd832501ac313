"""Tests for tables as pandas, R, spreadsheets and custom scripts save them."""

import io
import json

import pandas as pd
import pytest

from tests.readers.reading_helpers import (
    get_choice_arguments,
    get_question,
    get_read_error,
    get_scores,
    read_content,
    read_scores_by_run,
    read_single_run,
)

INDEXED_FRAME = pd.DataFrame({"score": [1, 0, 0.5], "category": [*"aab"]}, index=["q1", "q2", "q3"])
LONG_FRAME = pd.DataFrame({"run": [*"xxyy"], "item_id": ["q1", "q2"] * 2, "score": [1, 0, 1, 1], "f1": 0.5})


def to_parquet_bytes(frame):
    buffer = io.BytesIO()
    frame.to_parquet(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_pandas_index_provides_ids_in_each_json_orient(orient):
    result = read_content(INDEXED_FRAME.to_json(orient=orient))
    assert result.runs[0].info.content_hash == read_single_run(INDEXED_FRAME).info.content_hash
    assert not result.notes


def test_pandas_index_provides_ids_in_parquet():
    assert get_scores(read_single_run(to_parquet_bytes(INDEXED_FRAME))) == {"q1": 1, "q2": 0, "q3": 0.5}
    numbered = INDEXED_FRAME.set_axis(pd.RangeIndex(1, 4, name="item_id"))
    assert get_scores(read_single_run(to_parquet_bytes(numbered))) == {"1": 1, "2": 0, "3": 0.5}


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_serialized_multiindex_is_rejected(orient):
    assert (
        "reset_index()"
        in get_question(LONG_FRAME.set_index(["run", "item_id"]).to_json(orient=orient)).question
    )
    assert {"layout": "runs"} in get_choice_arguments(
        LONG_FRAME.pivot(index="item_id", columns="run").to_json(orient=orient)
    )


def test_merge_suffixes_require_layout_option():
    assert {"layout": "runs"} in get_choice_arguments("id,score_x,score_y / a,1,0")


def test_pivot_margins_are_dropped():
    table = LONG_FRAME.replace({"x": "baseline", "y": "candidate"})
    pivot = table.pivot_table("score", "item_id", "run", margins=True)
    assert read_scores_by_run(pivot.to_csv()) == {
        "baseline": {"q1": 1, "q2": 0},
        "candidate": {"q1": 1, "q2": 1},
    }


@pytest.mark.parametrize(
    "rows",
    [
        "{} / Mean score,0.53",
        "{} / TOTAL (n=3),1.6",
        "Overall,53.3% / {}",
        "{} / count,3 / mean,0.533 / std,0.35 / min,0.2 / 50%,0.5 / max,0.9",
    ],
)
def test_totals_of_continuous_scores_are_dropped(rows):
    table = "item_id,score / " + rows.format("a,0.9 / b,0.2 / c,0.5")
    assert get_scores(read_single_run(table)) == {"a": 0.9, "b": 0.2, "c": 0.5}


def test_total_name_is_dropped_from_all_runs_or_none():
    table = "run,id,score / x,a,0.9 / x,b,0.2 / x,mean,0.55 / y,a,0.5 / y,b,0.2 / y,mean,{}"
    assert [run.info.n_items for run in read_content(table.format(0.35)).runs] == [2, 2]
    assert [run.info.n_items for run in read_content(table.format(0.8)).runs] == [3, 3]


def test_items_named_like_statistics_are_retained():
    assert (
        read_single_run("id,score / a,0.4 / sum,0.5 / b,0.6 / c,0.5 / count,0.9 / max,1 / min,0").info.n_items
        == 7
    )


@pytest.mark.parametrize("header", ["id,score,latency,cost", "score,id,cost,latency", "id,score,cost,f1"])
def test_concatenated_files_must_have_identical_headers(header):
    assert "line 3: the header is repeated" in get_read_error(
        f"id,score,cost,latency / a,1,2,3 / {header} / 1,1,1,1"
    )


def test_concatenated_files_with_bom_and_quotes():
    assert get_scores(read_single_run('\ufeff"id","score" / a,1 / \ufeff"id","score" / b,0')) == {
        "a": 1,
        "b": 0,
    }


@pytest.mark.parametrize("column", ["run", "model", "date"])
def test_merged_cells_are_forward_filled(column):
    runs = read_scores_by_run(f"{column},id,score / 2026-03-01,a,1 / ,b,0 / 2026-03-02,a,0 / ,b,1")
    assert runs == {"2026-03-01": {"a": 1, "b": 0}, "2026-03-02": {"a": 0, "b": 1}}


def test_run_label_is_not_forward_filled_into_next_run():
    runs = read_content("run,model,id,score / x,m,a,1 / y,,a,0 / z,n,a,1").runs
    assert [run.info.labels.get("model") for run in runs] == ["m", None, "n"]


def test_unnamed_row_number_column_is_detected():
    assert get_scores(read_single_run('"id"\t"score"\t"note" / "1"\t"7"\t1\t"" / "2"\t"9"\t0\t""')) == {
        "7": 1,
        "9": 0,
    }
    assert "3 cells; expected 2" in get_read_error("id,score / 1,0,5 / 2,0,7")


def test_localized_booleans_durations_and_formula_errors_are_parsed():
    run = read_single_run("id;correct;duration / a;WAHR;0:01:30 / b;FALSCH;0 days 00:00:01.5 / c;#DIV/0!;")
    assert get_scores(run) == {"a": 1, "b": 0, "c": "unscored"}
    assert get_scores(run, "latency") == {"a": 90, "b": 1.5, "c": "unscored"}


def test_ids_in_scientific_notation_are_rejected():
    assert "may have rounded" in get_question("id,score / 1.23457E+11,1 / 1.23457E+11,0").question


def test_fractions_in_percentage_column_are_rejected():
    assert "rename the column" in get_read_error("id,score (%) / a,0.85 / b,0.5")
    assert get_scores(read_single_run("id,score (%) / a,85 / b,0.5")) == {"a": 0.85, "b": 0.005}


def build_result_groups(key, *names):
    """Return one group of results per element of `names`, identified by `key` and scored with its index."""
    return [{key: name, "results": [{"id": "a", "score": index}]} for index, name in enumerate(names)]


@pytest.mark.parametrize("key", ["id", "name", "run", "model"])
def test_each_result_group_is_a_run_in_json_and_json_lines(key):
    runs = build_result_groups(key, "x", "y")
    assert (
        read_scores_by_run(json.dumps(runs))
        == read_scores_by_run("\n".join(map(json.dumps, runs)))
        == {"x": {"a": 0}, "y": {"a": 1}}
    )


def test_record_with_score_and_results_requires_keys_option():
    document = json.dumps([group | {"accuracy": 0.5} for group in build_result_groups("id", "x", "y")])
    assert get_choice_arguments(document) == [{"keys": "runs"}, {"keys": "items"}]
    assert read_scores_by_run(document, keys="runs") == {"x": {"a": 0}, "y": {"a": 1}}
    assert get_scores(read_single_run(document, keys="items")) == {"x": 0.5, "y": 0.5}


@pytest.mark.parametrize("key", ["variant", "category", "temperature"])
def test_groups_with_distinct_labels_are_not_averaged(key):
    assert (
        f"different values of {key!r}"
        in get_question(json.dumps(build_result_groups(key, "x", "y"))).question
    )


@pytest.mark.parametrize(
    "document",
    [
        build_result_groups("metric", "f1", "toxicity"),
        {"f1": [{"id": "a", "score": 0}], "toxicity": [{"id": "a", "score": 1}]},
        [{"id": "a", "scores": [{"name": "f1", "value": 0}, {"name": "toxicity", "value": 1}]}],
    ],
)
def test_metric_lists_are_parsed(document):
    run = read_single_run(json.dumps(document), primary="f1")
    assert (get_scores(run, "f1"), get_scores(run, "toxicity")) == ({"a": 0}, {"a": 1})


@pytest.mark.parametrize("key", ["scores", "trials"])
def test_nested_lists_are_parsed_as_repeats(key):
    repeats_by_item = {"a": [], "b": [1, 0], "c": [1]}
    rows = [
        {"id": item_id, key: [{"score": score} if key == "trials" else score for score in values]}
        for item_id, values in repeats_by_item.items()
    ]
    assert get_scores(read_single_run(json.dumps(rows))) == {"a": "unscored", "b": 0.5, "c": 1}


@pytest.mark.parametrize(
    "content",
    [
        '{"math": [{"id": "m1", "score": 1}], "art": [{"id": "a1", "score": 0}]}',
        '{"math": {"m1": 1}, "art": {"a1": 0}}',
    ],
)
def test_keys_with_disjoint_items_require_keys_option(content):
    assert {"keys": "buckets"} in get_choice_arguments(content)
    assert read_single_run(content, keys="buckets").items.bucket.to_pylist() == ["art", "math"]
    assert list(read_scores_by_run(content, keys="runs")) == ["math", "art"]


def test_items_in_error_and_skip_lists_are_included():
    document = '{"results": [{"id": "a", "score": 1}], "KEY": [{"id": "a"}, {"id": "b"}]}'
    assert get_scores(read_single_run(document.replace("KEY", "errors"))) == {"a": 1, "b": "error"}
    assert get_scores(read_single_run(document.replace("KEY", "skipped"))) == {"a": 1, "b": "skipped"}
    assert "record 2 of /failures" in get_read_error(document.replace("KEY", "failures"))


def test_document_metadata_applies_to_run():
    info = read_single_run(
        '{"metric": "toxicity", "finished": false, "results": [{"id": "a", "score": 1}]}'
    ).info
    assert (info.finished, info.metrics["toxicity"].higher_is_better) == (False, False)
    run = read_single_run('{"seed": 42, "q1": 1, "q2": 0}')
    assert (get_scores(run), run.info.labels) == ({"q1": 1, "q2": 0}, {"seed": "42"})


def test_list_of_lists_with_header_is_parsed():
    assert get_scores(read_single_run('[["id", "score"], ["a", 1], ["b", 0]]')) == {"a": 1, "b": 0}


@pytest.mark.parametrize("cells", [("50%", "100%", "NA"), ('"0,5"', "pass", "")])
def test_ragas_table_resaved_by_spreadsheet_is_parsed(cells):
    rows = "user_input,response,faithfulness,f1 / A,r,{},1 / B,r,{},1 / C,r,{},1 / ,,, / Average,,0.75,1"
    info = read_single_run(rows.format(*cells)).info
    assert (info.primary, info.score, info.n_items) == ("faithfulness", 0.75, 3)


@pytest.mark.parametrize("use_list", [False, True])
def test_custom_metric_names_are_not_item_ids(use_list):
    values = (
        [{"key": "tone", "score": 1}, {"key": "style", "score": 0}] if use_list else {"tone": 1, "style": 0}
    )
    rows = [{"id": item_id, "scores": values} for item_id in "ab"]
    for content in (json.dumps(rows), "\n".join(map(json.dumps, rows))):
        run = read_single_run(content, primary="tone", higher_is_better="tone")
        assert (get_scores(run, "tone"), get_scores(run, "style")) == ({"a": 1, "b": 1}, {"a": 0, "b": 0})


def test_metrics_are_not_items_when_id_key_is_unrecognized():
    line = '{"nr": "%s", "model": "m", "scores": {"tone": %d}}'
    content = " / ".join([line % ("a", 1), line % ("b", 0)])
    assert get_choice_arguments(content) == [{"map": {"item_id": "nr"}}]
    nested = '{"meta": {"id": "a"}, "scores": {"tone": 1}} / {"meta": {"id": "b"}, "scores": {"tone": 0}}'
    assert (
        get_scores(read_single_run(content, map={"item_id": "nr"}, higher_is_better="tone"))
        == get_scores(read_single_run(nested, higher_is_better="tone"))
        == {"a": 1, "b": 0}
    )


def test_map_of_groups_uses_item_results_not_totals():
    document = {
        group["id"]: {"accuracy": 0.5, "results": group["results"]}
        for group in build_result_groups("id", "x", "y")
    }
    assert read_scores_by_run(json.dumps(document)) == {"x": {"a": 0}, "y": {"a": 1}}
    document["y"]["results"][0]["id"] = "b"
    assert get_scores(read_single_run(json.dumps(document), keys="buckets")) == {"a": 0, "b": 1}


def test_config_distinguishes_runs_without_exposing_secrets():
    configs = [{"model": model, "url": "https://private"} for model in "xy"]
    rows = [{"id": "a", "score": index, "config": config} for index, config in enumerate(configs)]
    for document in (rows, build_result_groups("config", *configs)):
        assert {"map": {"run_id": "config.model"}} in get_choice_arguments(json.dumps(document))
    assert read_single_run(json.dumps(rows[:1])).info.labels == {"config.model": "x"}


@pytest.mark.parametrize("rows", ["Accuracy,100%", "Passed,3 / Failed,0", "Mittelwert,1"])
def test_totals_of_perfect_run_are_dropped(rows):
    assert read_single_run(f"id,score / q1,1 / q2,1 / q3,1 / {rows}").info.n_items == 3


def test_harness_records_in_json_list_are_rejected():
    rows = [{"doc_id": 0, "filtered_resps": [], "filter": name, "exact_match": 1} for name in "xy"]
    assert "Import the tool's own file" in get_read_error(json.dumps(rows))
