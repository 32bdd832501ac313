"""Per-metric provenance: which changes to a harness's graders make which metrics incomparable."""

import copy
import itertools
import json
import shutil
from pathlib import Path

import pytest

from evaldash.analysis.pairing import Pairing
from evaldash.errors import InputError
from evaldash.model.joining import join_runs
from evaldash.model.provenance import describe_provenance_changes, inherit_provenance
from tests.readers.harness import logs
from tests.readers.harness.helpers import read_single_run

# Signed by the release that had no per-metric graders, from the logs that `logs.write_<name>` writes.
RELEASED_BASELINES = Path(__file__).parent / "released_baselines"
CASES = [logs.Case(f"Question {number}?", "Yes", number % 10 > 0) for number in range(40)]
MATCH = {"name": "match", "options": {}}
JUDGE = {"name": "model_graded_qa", "options": {}}


def add_options(scorer, **options):
    return scorer | {"options": options}


def build_inspect_log(scorers, score_names=None, **spec):
    log = logs.build_inspect_log(CASES)
    log["eval"] |= {"scorers": scorers, **spec}
    for sample in log["samples"]:
        names = score_names or [scorer.get("score_name", scorer["name"]) for scorer in scorers]
        sample["scores"] = dict.fromkeys(names, sample["scores"]["quiz"])
    return log


def build_roles(**models):
    return {role: {"model": model} for role, model in models.items()}


def build_two_scorer_log(judge, **spec):
    return build_inspect_log([MATCH, JUDGE], model_roles=build_roles(grader=judge), **spec)


def build_deepeval_run(cases=CASES, **result_fields):
    test_run = logs.build_deepeval_run(cases)
    for case in test_run["testCases"]:
        tone = {"name": "Tone", "threshold": 0.5, "success": True, "score": 1, "evaluationModel": "acme/a"}
        case["metricsData"].append(tone | result_fields)
    return test_run


@pytest.fixture
def write_log(tmp_path):
    numbers = itertools.count()
    return lambda log: logs.write_json(tmp_path / f"log-{next(numbers)}.json", log)


@pytest.fixture
def find_reasons(write_log):
    """Return a function that maps each metric on which two logs are incomparable to the reason."""

    def compare_logs(before, after):
        runs = [read_single_run(write_log(log)) for log in (before, after)]
        pairing = Pairing(*(run.to_snapshot() for run in runs))
        metrics = runs[0].info.metrics.keys() & runs[1].info.metrics.keys()
        return {name: reason for name in metrics if (reason := pairing.find_incomparability_reason(name))}

    return compare_logs


def assert_reasons(reasons, expected_words):
    assert reasons.keys() == expected_words.keys()
    assert all(expected_words[metric] in reason for metric, reason in reasons.items()), reasons


class TestInspect:
    @pytest.mark.parametrize(
        ("scorers", "expected_words"),
        [
            ([add_options(MATCH, location="end"), add_options(JUDGE, model_role="grader")], {}),
            ([add_options(MATCH, location="any"), JUDGE], {"match": "options"}),
            ([MATCH, add_options(JUDGE, template="Be strict.")], {"model_graded_qa": "prompt"}),
            ([MATCH, add_options(JUDGE, partial_credit=True)], {"model_graded_qa": "options"}),
            ([MATCH, add_options(JUDGE, model="acme/b")], {"model_graded_qa": "'acme/small' to 'acme/b'"}),
        ],
    )
    def test_scorer_change_affects_only_its_metric(self, find_reasons, scorers, expected_words):
        assert_reasons(
            find_reasons(build_inspect_log([MATCH, JUDGE]), build_inspect_log(scorers)), expected_words
        )

    @pytest.mark.parametrize("role", ["critic", {"name": "critic", "required": True}])
    def test_judge_under_another_role(self, find_reasons, role):
        scorers = [MATCH, add_options(JUDGE, model_role=role)]
        before, after = (build_inspect_log(scorers, model_roles=build_roles(critic=model)) for model in "ab")
        assert_reasons(find_reasons(before, after), {"model_graded_qa": "model"})

    def test_judge_temperature(self, find_reasons):
        before, after = build_two_scorer_log("acme/a"), build_two_scorer_log("acme/a")
        after["eval"]["model_roles"]["grader"]["config"] = {"max_connections": 5}
        assert not find_reasons(before, after)
        after["eval"]["model_roles"]["grader"]["config"] = {"temperature": 1}
        assert_reasons(find_reasons(before, after), {"model_graded_qa": "options"})

    def test_model_that_grades_itself(self, find_reasons):
        before, after = (build_inspect_log([MATCH, JUDGE], model=model) for model in "ab")
        assert_reasons(find_reasons(before, after), {"model_graded_qa": "model"})

    @pytest.mark.parametrize("names", [("facts", "tone"), ("model_graded_qa", "model_graded_qa1")])
    def test_two_scorers_of_one_kind(self, find_reasons, names):
        def build_log(template):
            scorers = [JUDGE, add_options(JUDGE, template=template)]
            if names[0] == "facts":
                scorers = [scorer | {"score_name": name} for scorer, name in zip(scorers, names, strict=True)]
            return build_inspect_log(scorers, names)

        assert_reasons(find_reasons(build_log("Polite?"), build_log("Kind?")), {names[1]: "prompt"})

    def test_custom_scorer_has_the_judge_that_it_called(self, find_reasons, tmp_path):
        def build_log(judge):
            log = build_inspect_log(
                [{"name": "rules"}, {"name": "tone"}], model_roles=build_roles(grader=judge)
            )
            for sample in log["samples"]:
                sample["events"] = [
                    {"event": "span_begin", "id": "1", "type": "scorer", "name": "rules"},
                    {"event": "span_begin", "id": "2", "type": "scorer", "name": "tone"},
                    {"event": "span_begin", "id": "3", "parent_id": "2", "type": "agent", "name": "vote"},
                    {"event": "model", "span_id": "3", "model": judge},
                ]
            return log

        assert_reasons(find_reasons(build_log("a"), build_log("b")), {"tone": "model"})
        run = read_single_run(logs.write_inspect_archive(tmp_path / "quiz.eval", build_log("a")))
        assert run.info.graders.by_metric["tone"][0].model == "a"


class TestDeepEval:
    @pytest.mark.parametrize(
        ("result_fields", "expected_words"),
        [
            ({"evaluationModel": "acme/b"}, {"pass": "model", "Tone": "model"}),
            ({"threshold": 0.7}, {"pass": "threshold 0.7"}),
            ({"name": "Style"}, {"pass": "Style"}),
            ({"error": "429", "score": None, "success": False, "evaluationModel": None}, {}),
        ],
    )
    def test_metric_change(self, find_reasons, result_fields, expected_words):
        assert_reasons(
            find_reasons(build_deepeval_run(), build_deepeval_run(**result_fields)), expected_words
        )

    def test_criteria_are_the_prompt(self, find_reasons):
        def build_run(criteria, steps):
            return build_deepeval_run(verboseLogs=f"Criteria:\n{criteria} \n \nEvaluation Steps:\n{steps}")

        assert not find_reasons(build_run("Polite", "Read it"), build_run("Polite", "Read it twice"))
        reasons = find_reasons(build_run("Polite", "Read it"), build_run("Kind", "Read it"))
        assert_reasons(reasons, {"pass": "prompt", "Tone": "prompt"})

    @pytest.mark.parametrize("added_count", [1, 60])
    @pytest.mark.parametrize("fields", [{"name": "Style"}, {"evaluationModel": "acme/b"}, {"threshold": 0.9}])
    def test_added_or_removed_cases_are_no_change(self, find_reasons, added_count, fields):
        added_cases = [logs.Case(f"New question {number}?", "No", True) for number in range(added_count)]
        before, after = build_deepeval_run(), build_deepeval_run()
        after["testCases"] += build_deepeval_run(added_cases, **fields)["testCases"]
        assert not find_reasons(before, after)
        assert not find_reasons(after, before)

    def test_new_judge_for_some_existing_cases(self, find_reasons):
        after = build_deepeval_run()
        after["testCases"][:10] = build_deepeval_run(evaluationModel="acme/b")["testCases"][:10]
        assert_reasons(find_reasons(build_deepeval_run(), after), {"pass": "model", "Tone": "model"})

    def test_metric_removed_from_existing_cases(self, find_reasons):
        assert_reasons(find_reasons(build_deepeval_run(), logs.build_deepeval_run(CASES)), {"pass": "Tone"})

    def test_shards_may_have_different_metrics_but_not_different_judges(self, write_log):
        def join_shards(**fields):
            shards = [build_deepeval_run(CASES[:20]), build_deepeval_run(CASES[20:], **fields)]
            parts = [(str(index), read_single_run(write_log(shard))) for index, shard in enumerate(shards)]
            return join_runs(parts, run_id="joined", source="shards").info

        assert join_shards().graders == read_single_run(write_log(build_deepeval_run())).info.graders
        assert join_shards(name="Style").n_items == 40
        with pytest.raises(InputError, match="judge model"):
            join_shards(evaluationModel="acme/b")


@pytest.mark.parametrize(
    ("fields", "word"),
    [
        ({"provider": "acme:b"}, "model"),
        ({"provider": {"id": "acme:a", "config": {"temperature": 1}}}, "options"),
        ({"rubricPrompt": "Be strict."}, "prompt"),
    ],
)
@pytest.mark.parametrize("assertion_type", ["llm-rubric", "not-search-rubric", "trajectory:goal-success"])
def test_promptfoo_judge_change_leaves_other_named_scores(find_reasons, assertion_type, fields, word):
    def build_document(**overrides):
        rows = logs.build_promptfoo_rows(CASES)
        for row in rows:
            row["namedScores"] = {"facts": 1, "tone": 1}
            row["testCase"]["assert"] = [
                {"type": "factuality", "provider": "acme:facts", "metric": "facts"},
                {"type": assertion_type, "provider": "acme:a", "metric": "tone", **overrides},
            ]
        return {"evalId": "eval-1", "results": {"version": 3, "results": rows, "stats": {}}}

    reasons = find_reasons(build_document(), build_document(**fields))
    assert_reasons(reasons, dict.fromkeys(["pass", "score", "tone"], word))


def test_every_eval_ever_judge_change(tmp_path):
    def read_run_info(judge):
        path = logs.write_every_eval_ever(tmp_path)
        totals = json.loads(path.read_text())
        scoring = {"judges": [{"model_info": {"id": judge}}], "input_prompt": "Is it right?"}
        totals["evaluation_results"][0]["metric_config"] = {"llm_scoring": scoring}
        return read_single_run(logs.write_json(path, totals)).info

    assert describe_provenance_changes(read_run_info("a"), read_run_info("a"), "accuracy") is None
    assert "judge model" in describe_provenance_changes(read_run_info("a"), read_run_info("b"), "accuracy")


def test_openai_evals_model_that_grades_itself(tmp_path):
    def read_run_info(*models):
        lines = logs.build_openai_lines(CASES)
        lines[0]["spec"]["completion_fns"] = models
        lines[0]["spec"]["run_config"]["eval_spec"]["cls"] = "evals.elsuite.modelgraded.classify:Classify"
        return read_single_run(logs.write_json_lines(tmp_path / "quiz.log", lines)).info

    assert describe_provenance_changes(read_run_info("a", "c"), read_run_info("b", "c"), "accuracy") is None
    assert "judge model" in describe_provenance_changes(read_run_info("a"), read_run_info("b"), "accuracy")


class TestCommands:
    @pytest.mark.parametrize(
        ("stem", "expected_verdict"),
        [("promptfoo_agent_rubric", "floors_only"), ("deepeval_added_case", "pass")],
    )
    def test_shared_log_pairs(self, cli, shared, stem, expected_verdict):
        before, after = (shared / "faults/harness" / f"{stem}_{suffix}.json" for suffix in "ab")
        assert cli("baseline", before, "--by", "ci", "--reason", "first").exit_code == 0
        verdict = cli("gate", after, "--format", "json").json
        assert verdict["verdict"] == expected_verdict

    def test_gate_refuses_only_if_a_gated_metric_changed(self, cli, write_log):
        before, after = (
            write_log(build_two_scorer_log("a")),
            write_log(build_two_scorer_log("b", eval_id="2")),
        )
        assert cli("baseline", before, "--by", "ci", "--reason", "first").exit_code == 0
        assert cli("gate", after, "--format", "json").json["verdict"] == "pass"
        Path("evaldash.toml").write_text("[metrics.model_graded_qa]\nallowance = 0.1\n")
        verdict = cli("gate", after, "--format", "json").json
        assert verdict["verdict"] == "floors_only"
        assert "judge model of 'model_graded_qa'" in verdict["reason"]

    def test_gate_checks_another_metric_when_the_primary_judge_changed(self, cli, write_log):
        before, after = (
            build_inspect_log([JUDGE, MATCH], model_roles=build_roles(grader=judge), eval_id=judge)
            for judge in "ab"
        )
        for sample in after["samples"][:20]:
            sample["scores"]["match"] = {"value": "I"}
        Path("evaldash.toml").write_text("[metrics.match]\nallowance = 0.1\n")
        assert cli("baseline", write_log(before), "--by", "ci", "--reason", "first").exit_code == 0
        path = write_log(after)
        assert cli("gate", path, "--format", "json").json["verdict"] == "fail"
        assert [cli("gate", path, "--format", name).exit_code for name in ("text", "markdown", "html")] == [
            1
        ] * 3

    def test_added_case_is_not_listed_as_a_grader_change(self, cli, write_log):
        after = build_deepeval_run()
        after["testCases"] += build_deepeval_run(logs.QUIZ[:1], name="Style")["testCases"]
        result = cli("compare", write_log(build_deepeval_run()), write_log(after), "--format", "json")
        assert "grader" not in result.json["label_changes"]

    def test_rank_ignores_the_judge_of_another_metric(self, cli, write_log):
        paths = [write_log(build_two_scorer_log(name, model=name, eval_id=name)) for name in "ab"]
        assert cli("rank", *paths).exit_code == 0
        assert cli("rank", *paths, "--metric", "model_graded_qa").exit_code == 2

    def test_drift_restarts_only_for_the_changed_metric(self, cli, write_log):
        for day, judge in enumerate("aabb", 1):
            log = build_two_scorer_log(judge, eval_id=f"day-{day}", created=f"2026-03-0{day}T10:00:00Z")
            assert cli("ingest", write_log(log)).exit_code == 0

        def list_marked_runs(metric):
            markers = cli("drift", "--metric", metric, "--format", "json").json["markers"]
            return [marker["run_id"] for marker in markers if marker["kind"] == "provenance"]

        assert (list_marked_runs("match"), list_marked_runs("model_graded_qa")) == ([], ["day-3"])

    @pytest.mark.parametrize(
        ("label", "judge", "expected"), [("v1", "b", "pass"), ("v2", "a", "floors_only")]
    )
    def test_grader_label_replaces_the_graders_of_the_log(self, cli, write_log, label, judge, expected):
        before, after = (
            write_log(build_inspect_log([JUDGE], model_roles=build_roles(grader=model), eval_id=str(index)))
            for index, model in enumerate(["a", judge])
        )
        assert (
            cli("baseline", before, "--label", "grader=v1", "--by", "ci", "--reason", "first").exit_code == 0
        )
        assert (
            cli("gate", after, "--label", f"grader={label}", "--format", "json").json["verdict"] == expected
        )


def test_run_without_a_grader_does_not_hide_a_change(write_log):
    first, last = (read_single_run(write_log(build_two_scorer_log(judge))).info for judge in "ab")
    undeclared = copy.replace(first, graders=None, provenance={})
    declared = inherit_provenance(first, undeclared, "model_graded_qa")
    assert describe_provenance_changes(declared, last, "model_graded_qa")


@pytest.mark.parametrize("name", ["inspect_json", "promptfoo_json", "deepeval", "openai_evals", "junit"])
def test_released_baseline_is_comparable_with_an_unchanged_setup(cli, tmp_path, name):
    cases = [case for case in logs.QUIZ if case.passed is not None]
    baseline_path = shutil.copy(RELEASED_BASELINES / f"{name}.json", tmp_path / "baseline.json")
    log_path = getattr(logs, f"write_{name}")(tmp_path, cases)
    signed_run = json.loads(baseline_path.read_text())["run"]
    assert read_single_run(log_path).info.content_hash == signed_run["content_hash"]
    assert cli("gate", log_path, "--baseline", baseline_path, "--format", "json").json["verdict"] == "pass"


def test_released_baseline_detects_a_new_judge(cli, write_log):
    log = logs.build_inspect_log([case for case in logs.QUIZ if case.passed is not None])
    log["eval"]["scorers"][0]["options"]["model"] = "acme/other"
    arguments = ["--baseline", RELEASED_BASELINES / "inspect_json.json", "--format", "json"]
    assert cli("gate", write_log(log), *arguments).json["verdict"] == "floors_only"
