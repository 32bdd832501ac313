"""Judge errors, tests that never ran and item ids, as the command line reports them."""

import zipfile

import pytest

from tests.readers.harness import logs
from tests.readers.harness.helpers import get_item_scores, list_stored_runs, read_notes, read_single_run

JUDGE_ERROR = {
    "pass": False,
    "reason": "429",
    "metadata": {"graderError": True},
    "assertion": {"type": "llm-rubric", "metric": "tone"},
}


def ingest_run(cli, path):
    result = cli("ingest", path)
    assert result.exit_code == 0, result.stderr
    (run,) = list_stored_runs(cli)
    return run | {"score": run["metrics"][run["primary"]]}


def summarize_run(run):
    return run["n_items"], run["score"], run["n_errors"], run["n_skipped"], run["finished"]


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("promptfoo_ok.json", (40, 1, 0, 0, True)),
        ("promptfoo_judge_error.json", (40, 1, 20, 0, True)),
        ("promptfoo_stopped.json", (10, 1, 0, 0, False)),
        ("promptfoo_no_variables.json", (40, 0.75, 0, 0, True)),
        ("deepeval_expectation_error.json", (20, 1, 10, 0, True)),
        ("deepeval_span_error.json", (20, 1, 10, 0, True)),
        ("deepeval_own_names.json", (4, 1, 0, 0, True)),
        ("pytest_exception.xml", (4, 1, 2, 0, True)),
        ("pytest_exit_first.xml", (3, 2 / 3, 0, 0, True)),
        ("pytest_subtests.xml", (1, 0.9, 0, 0, True)),
        ("vitest_bail.xml", (10, 0.5, 0, 8, False)),
        ("jest_todo.xml", (4, 0.5, 0, 2, True)),
        ("gotestsum_parents.xml", (3, 2 / 3, 0, 0, True)),
        ("surefire_flaky.xml", (3, 1 / 3, 0, 0, True)),
        ("ragas_multi_turn.csv", (4, 0.5, 0, 0, True)),
    ],
)
def test_shared_log_has_the_expected_outcomes(cli, shared, file_name, expected):
    run = ingest_run(cli, shared / "faults/harness" / file_name)
    assert summarize_run(run) == pytest.approx(expected)


def test_judge_outage_makes_the_gate_incomplete(cli, shared):
    directory = shared / "faults/harness"
    assert cli("baseline", directory / "promptfoo_ok.json", "--by", "ci", "--reason", "first").exit_code == 0
    verdict = cli("gate", directory / "promptfoo_judge_error.json", "--format", "json").json
    assert verdict["verdict"] == "incomplete"


class TestJUnit:
    @pytest.fixture
    def write_report(self, tmp_path):
        def write_file(cases, runner="pytest", test_count=None):
            elements = "".join(
                f'<testcase classname="quiz" name="{name}" time="{time}">{content}</testcase>'
                for name, time, content in cases
            )
            path = tmp_path / "report.xml"
            path.write_text(
                f'<testsuites name="{runner} tests">'
                f'<testsuite name="quiz" tests="{test_count or len(cases)}">'
                f"{elements}</testsuite></testsuites>"
            )
            return path

        return write_file

    @pytest.mark.parametrize(
        ("attributes", "is_error"),
        [
            ('message="openai.RateLimitError: Error code: 429"', True),
            ('message="httpx.ConnectError: refused"', True),
            ('message="requests.exceptions.HTTPError: 503 Server Error"', True),
            ('message="fetch failed" type="TypeError"', True),
            ('message="Error: connect ECONNREFUSED"', True),
            ('message="requests.exceptions.HTTPError: 400 Client Error"', False),
            ('message="json.decoder.JSONDecodeError: Expecting value"', False),
            ('message="AssertionError: ConnectionError: was the answer"', False),
            ('message="AssertionError: 500 Miles is not the title"', False),
            ('message="Connect: expected two cities" type="AssertionError"', False),
            ('message="assert 429 == 200"', False),
        ],
    )
    def test_only_service_exceptions_are_errors(self, write_report, attributes, is_error):
        path = write_report([("first", 1, f"<failure {attributes}/>"), ("second", 1, "")])
        assert get_item_scores(read_single_run(path))["quiz::first"] == (None if is_error else 0)

    @pytest.mark.parametrize(
        ("runner", "duration", "expected"),
        [("vitest", 0.01234, (2, 0, 0, 1, False)), ("vitest", 0.012, (2, 0.5, 0, 0, True))],
    )
    def test_zero_duration_is_skipped_only_with_precise_times(
        self, cli, write_report, runner, duration, expected
    ):
        path = write_report([("first", duration, "<failure/>"), ("second", 0, "")], runner)
        assert summarize_run(ingest_run(cli, path)) == expected

    @pytest.mark.parametrize(("test_count", "skipped_count"), [(3, 0), (2, 2), (1, 2)])
    def test_jest_todo_is_never_a_pass(self, write_report, test_count, skipped_count):
        path = write_report([("first", 0.2, ""), ("second", 0, ""), ("third", 0, "")], "jest", test_count)
        assert read_single_run(path).info.n_skipped == skipped_count

    def test_go_parent_is_kept_only_for_a_failure_of_its_own(self, write_report):
        outcomes = {"TestA": 0, "TestA/x": 0, "TestA/x/y": 0, "TestAB": 1, "TestB": 0, "TestB/x": 1}
        path = write_report(
            [(name, 1, "" if score else "<failure/>") for name, score in outcomes.items()], "go"
        )
        assert get_item_scores(read_single_run(path)) == {
            f"quiz::{name}": outcomes[name] for name in ("TestA/x/y", "TestAB", "TestB", "TestB/x")
        }

    def test_subtests_of_several_tests_are_not_attributed(self, write_report):
        failures = '<failure message="assert 0"/><failure message="contains 1 failed subtest"/>'
        path = write_report([("first", 1, failures), ("second", 1, "")], test_count=12)
        assert get_item_scores(read_single_run(path)) == {"quiz::first": 0, "quiz::second": 1}
        assert "parametrize" in read_notes(path)

    def test_flaky_pass_is_marked(self, write_report):
        run = read_single_run(write_report([("first", 1, "<flakyFailure/>"), ("second", 1, "")], "maven"))
        assert (run.info.score, run.get_column("flaky").to_pylist()) == (1, ["true", None])

    def test_report_that_ends_at_its_first_failure_has_a_note(self, write_report):
        assert "--maxfail" in read_notes(write_report([("first", 1, ""), ("second", 1, "<failure/>")]))


class TestPromptfoo:
    @pytest.mark.parametrize(
        ("other_passed", "threshold", "expected_score"),
        [(True, None, None), (False, None, 0), (False, 0.5, None)],
    )
    def test_judge_error_affects_only_the_scores_that_depend_on_it(
        self, tmp_path, other_passed, threshold, expected_score
    ):
        other = {"pass": other_passed, "reason": "text", "assertion": {"type": "contains", "metric": "facts"}}
        rows = logs.build_promptfoo_rows(logs.QUIZ[:2])
        rows[1]["testCase"]["threshold"] = threshold
        rows[1]["namedScores"] = {"tone": 0, "facts": float(other_passed)}
        rows[1]["gradingResult"] = {"pass": False, "componentResults": [JUDGE_ERROR, other]}
        run = read_single_run(logs.write_json_lines(tmp_path / "quiz.jsonl", rows))
        assert set(get_item_scores(run).values()) == {1, expected_score}
        assert [run.info.summaries[name].n for name in ("score", "tone", "facts")] == [1, 0, 1]

    @pytest.mark.parametrize(("indices", "is_finished"), [((0, 1), False), ((1, 3), True), (range(5), True)])
    def test_only_a_prefix_of_the_configured_tests_is_unfinished(self, tmp_path, indices, is_finished):
        rows = logs.build_promptfoo_rows([logs.QUIZ[index] for index in indices])
        config = {"tests": [{"vars": {"question": case.question}} for case in logs.QUIZ]}
        document = {
            "evalId": "eval-1",
            "results": {"version": 3, "results": rows, "stats": {}},
            "config": config,
        }
        assert read_single_run(logs.write_json(tmp_path / "quiz.json", document)).info.finished == is_finished


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [
        *((name, True) for name in ("refund-001", "testimonial", "Refund policy 2")),
        *((name, False) for name in ("test_case_3", "test_refund[case0]", "Case 12", "q7", "7")),
    ],
)
def test_deepeval_keeps_names_that_are_not_generated(tmp_path, name, is_kept):
    test_run = logs.build_deepeval_run(logs.QUIZ[:1])
    test_run["testCases"][0]["name"] = name
    run = read_single_run(logs.write_json(tmp_path / "run.json", test_run))
    assert (run.items.ids.to_pylist() == [name]) == is_kept


def test_deepeval_span_failure_outranks_another_span_error(tmp_path):
    test_run = logs.build_deepeval_run(logs.QUIZ[1:2])
    results = [{"name": "Tone", "success": False, "error": "429"}, {"name": "Facts", "success": False}]
    test_run["testCases"][0].update(metricsData=[], trace={"toolSpans": [{"metricsData": results}]})
    assert read_single_run(logs.write_json(tmp_path / "run.json", test_run)).info.score == 0


def test_ragas_conversation_keeps_its_id_when_the_agent_answers_differently(tmp_path):
    def read_conversation(answer):
        messages = [{"content": "Book a table", "type": "human"}, {"content": answer, "type": "ai"}]
        rows = [["user_input", "reference_topics", "topic_adherence"], [str(messages), "['food']", 1]]
        return read_single_run(logs.write_csv_rows(tmp_path / "agent.csv", rows))

    first, second = read_conversation("Booked"), read_conversation("Closed today")
    assert first.items.digest == second.items.digest
    assert "Closed today" in second.get_column("output")[0].as_py()


def test_swebench_infrastructure_failure_in_an_instance_report_is_an_error(cli, tmp_path):
    report = {"patch_successfully_applied": False, "resolved": False}
    reports = {"acme__maps-1": report | {"infra_failure": True}, "acme__maps-2": report | {"resolved": True}}
    run = ingest_run(cli, logs.write_json(tmp_path / "report.json", reports))
    assert summarize_run(run) == (2, 1, 1, 0, True)


class TestInspect:
    @pytest.fixture
    def log(self):
        return logs.build_inspect_log([logs.Case(f"Question {number}?", "Yes", True) for number in range(21)])

    def test_headline_reducer_selects_the_primary_metric(self, cli, log, tmp_path):
        failure = {"scores": {"quiz": {"value": "I"}}}
        log["samples"] += [
            sample | failure | {"epoch": epoch} for sample in log["samples"] for epoch in (2, 3)
        ]
        log["eval"]["config"] = {"epochs_reducer": ["mean", "max"]}
        log["results"]["headline"] = {"scorer": "quiz", "score": "quiz", "reducer": "max"}
        run = ingest_run(cli, logs.write_json(tmp_path / "quiz.json", log))
        assert (run["primary"], run["score"]) == ("quiz/max", 1)

    def test_invalidated_sample_is_skipped(self, cli, log, tmp_path):
        log["samples"][0].update(scores={"quiz": {"value": "I"}}, invalidation={"reason": "Broken sandbox"})
        run = ingest_run(cli, logs.write_inspect_archive(tmp_path / "quiz.eval", log))
        assert summarize_run(run) == (21, 1, 0, 1, True)

    @pytest.mark.parametrize(
        "score",
        [
            {"value": "I", "explanation": "Grade not found in model output: Sorry"},
            {"value": None, "reason": "grader_failed"},
        ],
    )
    def test_missing_grade_is_an_error(self, cli, log, tmp_path, score):
        log["samples"][0]["scores"] = {"quiz": score}
        run = ingest_run(cli, logs.write_json(tmp_path / "quiz.json", log))
        assert summarize_run(run) == (21, 1, 1, 0, True)

    def test_deleting_a_numbered_sample_keeps_the_other_ids(self, log, tmp_path):
        original_scores = get_item_scores(read_single_run(logs.write_json(tmp_path / "before.json", log)))
        del log["samples"][4]
        log["eval"]["dataset"]["samples"] = 20
        scores = get_item_scores(read_single_run(logs.write_json(tmp_path / "after.json", log)))
        assert len(scores.keys() & original_scores.keys()) == 20

    def test_chunked_samples_are_rejected(self, cli, log, tmp_path):
        path = logs.write_inspect_archive(tmp_path / "quiz.eval", log)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("samples/22_epoch_1/sample.json", "{}")
        result = cli("ingest", path)
        assert (result.exit_code, "chunked" in result.stderr) == (2, True)
