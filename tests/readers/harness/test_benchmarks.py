"""Benchmark results are read with the scores, items and texts that the benchmarks define."""

import gzip
import json
import math
import random
import shutil

import pyarrow.parquet as pq
import pytest
from pytest import approx

from evaldash.errors import InputError
from evaldash.readers.harness import transcripts
from evaldash.readers.harness.detection import detect_format
from evaldash.readers.reading import read_results
from evaldash.readers.source import Source, UnrecognizedFileError
from tests.readers.harness import benchmark_logs as logs
from tests.readers.harness.benchmark_logs import OUTCOMES, build_harbor_trial, write_json, write_json_lines
from tests.readers.harness.helpers import (
    count_rows_by_status,
    get_item_scores,
    get_means,
    list_stored_runs,
    read_notes,
    read_single_run,
)
from tests.readers.harness.test_every_format import INVALID_VALUES, iter_json_entries
from tests.readers.reading_helpers import extract_commands

parametrize_writers = pytest.mark.parametrize(
    "write_results", logs.WRITERS, ids=lambda writer: writer.__name__
)


@pytest.fixture
def run_directory(tmp_path):
    return tmp_path / "output" / "nightly"


def get_details(run, item_id):
    """Return the texts of the first repeat of `item_id`."""
    return next(row for row in run.details.to_pylist() if row["item_id"] == item_id)


def get_score(stored_run):
    return stored_run["metrics"][stored_run["primary"]]


def edit_json(path, edit):
    value = json.loads(path.read_text())
    edit(value)
    return write_json(path, value)


class TestEveryBenchmark:
    @parametrize_writers
    def test_directory_is_one_run_without_configuration(self, write_results, run_directory, tmp_path, cli):
        write_results(run_directory)
        for _ in range(2):
            result = cli("ingest", "output", "--format", "json")
            assert result.exit_code == 0, result.stderr
            assert result.json["passed_over"] == []
            (run,) = list_stored_runs(cli)
            assert (get_score(run), run["n_items"], run["finished"]) == (0.75, 4, True)
        store_files = [path for path in (tmp_path / ".evaldash").rglob("*.*") if path.is_file()]
        contents = [
            pq.read_table(path).to_pydict() if path.suffix == ".parquet" else path.read_bytes()
            for path in store_files
        ]
        assert "item_id" in str(contents)
        assert logs.PASSWORD not in str(contents)

    @parametrize_writers
    def test_compare_and_gate_accept_directories(self, write_results, tmp_path, cli):
        tasks = [f"task-{index}" for index in range(40)]
        write_results(tmp_path / "before", dict.fromkeys(tasks, True))
        write_results(tmp_path / "after", {task: index < 20 for index, task in enumerate(tasks)})
        assert cli("compare", "before", "after", "--format", "json").json["delta"] == -0.5
        assert cli("baseline", "before", "--by", "reviewer", "--reason", "first").exit_code == 0
        assert cli("gate", "before").exit_code == 0
        assert cli("gate", "after", "--format", "json").json["verdict"] == "fail"

    @parametrize_writers
    def test_files_beside_the_run_are_still_imported(self, write_results, run_directory, cli):
        logs.write_stray_table(write_results(run_directory).with_name("mine.csv"))
        assert cli("ingest", "output").exit_code == 0
        assert sorted(run["n_items"] for run in list_stored_runs(cli)) == [2, 4]

    @parametrize_writers
    def test_gzip_keeps_the_content_hash(self, write_results, run_directory):
        path = write_results(run_directory)
        expected_hash = read_single_run(path).info.content_hash
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
        assert read_single_run(run_directory).info.content_hash == expected_hash

    @parametrize_writers
    def test_truncated_file_is_an_error_that_names_it(self, write_results, run_directory, cli):
        path = write_results(run_directory)
        path.write_bytes(path.read_bytes()[:-12])
        result = cli("ingest", "output")
        assert result.exit_code == 2
        assert path.name in result.stderr
        assert "not valid JSON" in result.stderr

    @parametrize_writers
    def test_values_of_the_wrong_type_give_a_run_or_an_input_error(self, write_results, run_directory):
        results_path = write_results(run_directory)
        paths = sorted(run_directory.rglob("*.json*"))
        rng = random.Random(3)
        rejection_count = 0
        for _ in range(120):
            path = rng.choice([results_path, rng.choice(paths)])
            text = path.read_text()
            is_document = text.partition("\n")[0] in ("{", "[")
            value = json.loads(text) if is_document else [json.loads(line) for line in text.splitlines()]
            container, key = rng.choice(list(iter_json_entries(value)))
            container[key] = rng.choice(INVALID_VALUES)
            (write_json if is_document else write_json_lines)(path, value)
            try:
                read_results(results_path)
            except InputError:
                rejection_count += 1
            path.write_text(text)
        assert rejection_count > 0


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("a.json", [{"task_id": 1, "trial": 0, "reward": 1.0}]),
        ("a.json", [{"task_id": 1, "trial": 0, "reward": 1.0, "info": {}, "traj": [], "run_id": "a"}]),
        ("a.json", [{"instruction": "Why?", "generator_2": "small-1", "score": 1}]),
        ("a.json", {"rows": [{"id": "a", "score": 1}], "metrics": {}, "studio_url": None}),
        ("a.json", {"results": [{"task_id": "a", "is_resolved": True}], "accuracy": 1}),
        ("a.json", {"date": "2026-03-02", "hash": "5eed", "eval": {"a": 1, "b": 0}}),
        ("a.json", {"question_id": 1, "model": "small-1", "judge": "large-2", "score": 7, "turn": 1}),
        ("a.json", {"accuracy": 0.5, "correct_count": 1, "total_count": 2}),
        ("BFCL_v4_simple_result.json", {"id": "a", "score": 1}),
    ],
)
def test_similar_tables_are_not_detected(file_name, content):
    assert detect_format(Source.from_bytes(file_name, json.dumps(content).encode())) is None


def test_long_transcript_keeps_both_ends():
    text = transcripts.format_turns([("user", "start"), ("tool", "x " * 200_000), ("agent", "end")])
    assert text.startswith("user: start")
    assert text.endswith("agent: end")
    assert len(text) < transcripts.MAX_TRANSCRIPT_CHARS + 100


class TestHarbor:
    def test_fields(self, run_directory):
        run = read_single_run(logs.write_harbor(run_directory))
        assert (run.info.suite, run.info.run_id, run.info.labels["model"]) == (
            "shell-tasks",
            "nightly",
            "small-1",
        )
        assert get_means(run) == {"reward": 0.75, "cost": 0.25, "latency": 30}
        details = get_details(run, "fix-build")
        assert details["input"] == "Please fix-build."
        assert details["output"].endswith('agent: Listing.\nbash({"command": "ls"})\n\ntool: notes.txt')

    def test_reward_counts_despite_an_exception_and_a_missing_reward_is_zero(self, run_directory):
        trials = [
            build_harbor_trial("slow", 1.0, exception="AgentTimeoutError"),
            build_harbor_trial("crashed", None, exception="NonZeroAgentExitCodeError"),
        ]
        run = read_single_run(logs.write_harbor_job(run_directory, trials))
        assert get_item_scores(run) == {"slow": 1, "crashed": 0}
        assert get_details(run, "crashed")["error"] == "NonZeroAgentExitCodeError: Command failed (exit 1)"

    def test_reward_that_harbor_marks_invalid_is_an_error(self, run_directory):
        trials = [
            build_harbor_trial("limited", 0.0, exception="ApiRateLimitError", reward_valid=False),
            build_harbor_trial("solved", 1.0, reward_valid=True),
        ]
        info = read_single_run(logs.write_harbor_job(run_directory, trials)).info
        assert (info.score, info.n_errors) == (1, 1)

    def test_attempts_are_repeats_and_models_are_systems(self, run_directory):
        trials = [
            build_harbor_trial("sort", reward, attempt=attempt, model=model)
            for model, rewards in {"small-1": [0, 1], "large-2": [1, 1]}.items()
            for attempt, reward in enumerate(rewards)
        ]
        runs = read_results(logs.write_harbor_job(run_directory, trials)).runs
        assert {run.info.system: run.info.score for run in runs} == {"scout small-1": 0.5, "scout large-2": 1}

    def test_several_rewards_are_metrics(self, run_directory):
        trials = [
            build_harbor_trial("a", 1, verifier_result={"rewards": {"style": 0.5, "reward": 1}}),
            build_harbor_trial("b", 0),
        ]
        run = read_single_run(logs.write_harbor_job(run_directory, trials))
        assert (run.info.primary, run.info.score, get_means(run)["style"]) == ("reward", 0.5, 0.25)

    @pytest.mark.parametrize(
        ("exception", "job_overrides"),
        [("CancelledError", {}), (None, {"n_total_trials": 3}), (None, {"finished_at": None})],
    )
    def test_interrupted_job_is_unfinished(self, exception, job_overrides, run_directory):
        trials = [build_harbor_trial("a", 1), build_harbor_trial("b", None, exception=exception)]
        assert not read_single_run(
            logs.write_harbor_job(run_directory, trials, **job_overrides)
        ).info.finished

    @pytest.mark.parametrize(("reported_mean", "error_count"), [(0.25, 0), (0.5, 2)])
    def test_job_file_alone_gives_the_reported_mean(self, reported_mean, error_count, run_directory):
        statistics = {
            "metrics": [{"mean": reported_mean}],
            "reward_stats": {"reward": {"1.0": ["a__AAAAAAA"], "0.0": ["b__BBBBBBB"]}},
            "exception_stats": {"RuntimeError": ["c__CCCCCCC", "d__DDDDDDD"]},
        }
        evals = {"scout__small-1__shell-tasks": statistics}
        path = logs.write_harbor_job(run_directory, [], n_total_trials=4, stats={"evals": evals})
        run = read_single_run(path)
        assert (run.info.score, run.info.n_errors, run.info.finished) == (reported_mean, error_count, True)
        assert run.items.ids.to_pylist() == ["a", "b", "c", "d"]

    def test_truncated_trajectory_keeps_the_reward(self, run_directory):
        path = logs.write_harbor(run_directory)
        next(run_directory.glob("sort-files*/agent/trajectory.json")).write_text('{"steps": [')
        assert get_item_scores(read_single_run(path))["sort-files"] == 1

    def test_truncated_trial_file_is_an_error(self, run_directory):
        path = logs.write_harbor(run_directory)
        next(run_directory.glob("sort-files*/result.json")).write_text('{"task_name": ')
        with pytest.raises(InputError, match="sort-files"):
            read_results(path)


@pytest.mark.parametrize(
    ("write_results", "pattern"),
    [
        (logs.write_harbor, "*"),
        (logs.write_harbor, "*/result.json"),
        (logs.write_harbor, "**/result.json"),
        (logs.write_terminal_bench, "*"),
        (logs.write_terminal_bench, "*/*/results.json"),
        (logs.write_terminal_bench, "**/results.json"),
    ],
)
def test_shell_expansion_of_trial_files_is_one_run(write_results, pattern, run_directory, cli):
    write_results(run_directory)
    assert cli("ingest", *sorted(run_directory.glob(pattern))).exit_code == 0
    assert [(run["run_id"], get_score(run)) for run in list_stored_runs(cli)] == [("nightly", 0.75)]


class TestTerminalBench:
    def test_null_is_unresolved_and_tests_are_not_metrics(self, run_directory):
        run = read_single_run(logs.write_terminal_bench(run_directory, OUTCOMES | {"crashed": None}))
        assert get_means(run) == {"resolved": 0.6, "latency": 30}
        assert run.info.labels["model"] == "small-1"
        assert get_details(run, "fix-build")["explanation"] == "test_fix-build: failed"
        assert get_details(run, "crashed")["error"] == "unknown_agent_error"

    @pytest.mark.parametrize("metadata", [{"n_attempts": 2}, {"end_time": None}])
    def test_interrupted_run_is_unfinished(self, metadata, run_directory):
        assert not read_single_run(logs.write_terminal_bench(run_directory, **metadata)).info.finished

    def test_missing_attempts_are_unfinished_without_metadata(self, run_directory):
        path = logs.write_terminal_bench(run_directory)
        path.with_name("run_metadata.json").unlink()
        assert read_single_run(path).info.finished
        path.write_text(path.read_text().replace("1-of-1", "1-of-3"))
        assert not read_single_run(path).info.finished


class TestTauBench:
    def test_fields(self, run_directory):
        run = read_single_run(logs.write_tau_bench(run_directory))
        assert (run.info.suite, run.info.labels["model"]) == ("tau-bench-retail", "small-1")
        assert count_rows_by_status(run) == [8, 0, 0]
        details = get_details(run, "0")
        assert details["output"] == 'user: sort-files\n\nassistant: find_order({"id": 7})'
        assert details["expected"] == 'refund({"id": 7})'

    def test_exception_is_a_failure(self, run_directory):
        crash = {"reward": 0.0, "info": {"error": "Rate limited"}, "traj": []}
        path = edit_json(logs.write_tau_bench(run_directory), lambda results: results[0].update(crash))
        run = read_single_run(path)
        assert (get_item_scores(run)["0"], run.info.n_errors, run.info.suite) == (0.5, 0, "tau-bench-retail")

    def test_partial_last_trial_is_unfinished(self, run_directory):
        path = edit_json(logs.write_tau_bench(run_directory), list.pop)
        assert not read_single_run(path).info.finished


class TestTau2:
    def test_fields(self, run_directory):
        run = read_single_run(logs.write_tau2(run_directory))
        assert (run.info.suite, run.info.labels["model"]) == ("tau2-retail", "small-1")
        assert get_means(run) == {"reward": 0.75, "cost": 0.25, "latency": 30}
        assert "large-2" in run.info.provenance["grader"]
        assert (
            get_details(run, "fix-build")["output"] == 'user: fix-build\n\nassistant: find_order({"id": 7})'
        )

    def test_infrastructure_error_is_an_error_and_a_step_limit_is_a_failure(self, run_directory):
        def break_simulations(results):
            first, second = results["simulations"][:2]
            first.update(termination_reason="infrastructure_error", reward_info=None)
            second.update(termination_reason="max_steps", reward_info={"reward": 0.0})

        run = read_single_run(edit_json(logs.write_tau2(run_directory), break_simulations))
        assert count_rows_by_status(run) == [7, 1, 0]
        assert (get_item_scores(run)["sort-files"], get_item_scores(run)["parse-logs"]) == (1, 0.5)

    @pytest.mark.parametrize(("reward_basis", "is_explained"), [(["DB"], True), (["ACTION"], False)])
    def test_explanation_has_only_checks_that_count(self, reward_basis, is_explained, run_directory):
        def set_reward_basis(results):
            for simulation in results["simulations"]:
                simulation["reward_info"]["reward_basis"] = reward_basis

        run = read_single_run(edit_json(logs.write_tau2(run_directory), set_reward_basis))
        assert ("database" in str(get_details(run, "fix-build").get("explanation"))) == is_explained

    def test_missing_simulation_is_unfinished(self, run_directory):
        path = edit_json(logs.write_tau2(run_directory), lambda results: results["simulations"].pop())
        assert not read_single_run(path).info.finished

    def test_directory_layout_gives_the_same_run(self, run_directory):
        def move_simulations(results):
            for simulation in results.pop("simulations"):
                write_json(run_directory / "simulations" / f"{simulation['id']}.json", simulation)

        path = logs.write_tau2(run_directory)
        expected_hash = read_single_run(path).info.content_hash
        edit_json(path, move_simulations)
        assert read_single_run(run_directory).info.content_hash == expected_hash


class TestHelm:
    def test_fields(self, run_directory):
        run = read_single_run(logs.write_helm(run_directory))
        assert (run.info.suite, run.info.labels["model"]) == ("quiz:subject=shell", "acme/small-1")
        assert get_means(run) == {"exact_match": 0.75, "f1_score": 0.5, "latency": 30}
        details = get_details(run, "fix-build")
        assert (details["input"], details["expected"], details["output"]) == (
            "Please fix-build.",
            "Done",
            "Never",
        )

    def test_primary_follows_the_scenario(self, run_directory):
        assert (
            read_single_run(logs.write_helm(run_directory, scenario="narrative_qa")).info.primary
            == "f1_score"
        )

    def test_primary_follows_the_schema(self, run_directory):
        path = logs.write_helm(run_directory)
        schema = {"run_groups": [{"name": "quiz", "environment": {"main_name": "f1_score"}}]}
        write_json(path.parent.parent / "schema.json", schema)
        assert read_single_run(path).info.primary == "f1_score"

    def test_perturbed_instances_are_omitted(self, run_directory):
        entry = logs.build_helm_entry("sort-files", exact_match=0.0) | {"perturbation": {"name": "typos"}}
        path = edit_json(logs.write_helm(run_directory), lambda entries: entries.append(entry))
        assert read_single_run(path).info.score == 0.75

    def test_totals_alone_name_the_right_file(self, run_directory):
        with pytest.raises(UnrecognizedFileError, match=r"per_instance_stats\.json"):
            read_results(logs.write_helm(run_directory).with_name("stats.json"))


class TestEvalPlus:
    def read_samples(self, directory, samples):
        results = {"date": "2026-03-02 10:00", "hash": "5eed", "eval": {"Mbpp/2": samples}}
        return read_single_run(write_json(directory / "eval_results.json", results))

    def test_fields(self, run_directory):
        info = read_single_run(logs.write_evalplus(run_directory)).info
        assert (info.suite, info.labels["model"]) == ("evalplus-humaneval", "acme/small-1")
        assert info.provenance == {"dataset_hash": "5eed"}

    def test_plus_requires_the_base_tests_in_both_layouts(self, tmp_path):
        statuses = [("pass", "pass"), ("fail", "pass"), ("pass", "timeout"), ("pass", "pass")]
        current = [{"base_status": base, "plus_status": plus} for base, plus in statuses]
        old = {
            "nfiles": 4,
            "base": [["success", []], ["failed", []], ["success", []], ["success", []]],
            "plus": [["success", []], ["success", []], ["timed out", []], ["success", []]],
        }
        for samples in (current, old):
            assert get_means(self.read_samples(tmp_path, samples)) == {"plus_pass": 0.5, "base_pass": 0.75}

    def test_base_only(self, tmp_path):
        run = self.read_samples(tmp_path, [{"base_status": "pass", "plus_status": None}])
        assert get_means(run) == {"base_pass": 1}

    def test_unknown_status_is_an_error(self, tmp_path):
        with pytest.raises(InputError, match=r"Mbpp/2.*'pending'"):
            self.read_samples(tmp_path, [{"base_status": "pending"}])


class TestAlpacaEval:
    def test_preferences(self, tmp_path):
        preferences = {"win": 2, "lean": 1.25, "old-tie": 0, "blank": None, "invalid": -1}
        annotations = [logs.build_annotation(task, preference) for task, preference in preferences.items()]
        run = read_single_run(write_json(tmp_path / "annotations.json", annotations))
        assert (run.info.score, run.info.n_errors) == (approx(1.75 / 3), 2)
        assert run.info.provenance == {"grader": "weighted_judge against large-2"}
        assert set(run.items.bucket.to_pylist()) == {"shell"}

    def test_models_are_systems(self, tmp_path):
        annotations = [logs.build_annotation("sort", 1), logs.build_annotation("sort", 2, model="small-2")]
        runs = read_results(write_json(tmp_path / "annotations.json", annotations)).runs
        assert {run.info.system: run.info.score for run in runs} == {"small-1": 0, "small-2": 1}


class TestMtBench:
    def test_turns_are_items_clustered_by_question(self, tmp_path):
        rows = [(81, 1, 9), (81, 2, 7), (160, 1, 2), (160, 2, -1)]
        run = read_single_run(
            write_json_lines(tmp_path / "a.jsonl", [logs.build_judgment(*row) for row in rows])
        )
        assert get_item_scores(run) == {"81-turn-1": 9, "81-turn-2": 7, "160-turn-1": 2, "160-turn-2": None}
        assert (run.info.score, run.info.n_errors) == (6, 1)
        assert set(run.items.cluster.to_pylist()) == {"81", "160"}
        assert set(run.items.bucket.to_pylist()) == {"writing", "humanities"}
        details = get_details(run, "81-turn-1")
        assert (details["input"], details["output"]) == ("Why?", "Because.")

    def test_models_are_systems(self, tmp_path):
        judgments = [logs.build_judgment(81, 1, 4), logs.build_judgment(81, 1, 8, model="small-2")]
        runs = read_results(write_json_lines(tmp_path / "a.jsonl", judgments)).runs
        assert {run.info.system: run.info.score for run in runs} == {"small-1": 4, "small-2": 8}

    @pytest.mark.parametrize(("second_winner", "score"), [("model_2", 0.5), ("tie", 0.5), ("error", None)])
    def test_pairwise_games_that_disagree(self, second_winner, score, run_directory):
        path = logs.write_mt_bench(run_directory)
        path.write_text(
            path.read_text().replace('"g2_winner": "model_1"', f'"g2_winner": "{second_winner}"', 1)
        )
        assert get_item_scores(read_single_run(path))["sort-files-turn-1"] == score


class TestBfcl:
    def test_failure_reason_is_not_an_error(self, run_directory):
        run = read_single_run(logs.write_bfcl(run_directory))
        assert (run.info.n_errors, run.info.labels["model"]) == (0, "small-1")
        assert "Wrong number of functions." in get_details(run, "simple_fix-build")["explanation"]

    def test_categories_join_into_one_run_per_model(self, run_directory, cli):
        for model in ("small-1", "large-2"):
            logs.write_bfcl(run_directory, model=model)
            logs.write_bfcl(
                run_directory, {"recall": True}, category="memory_kv", group="agentic/memory/kv", model=model
            )
        assert cli("ingest", "output").exit_code == 0
        assert {run["run_id"]: get_score(run) for run in list_stored_runs(cli)} == {
            "small-1": 0.8,
            "large-2": 0.8,
        }

    def test_numbered_failures_of_older_releases(self, run_directory):
        path = logs.write_bfcl(run_directory, {0: True, 1: False, 2: True})
        path.write_text(path.read_text().replace('"simple_1"', "2"))
        assert get_item_scores(read_single_run(path)) == {"simple_0": 1, "simple_1": 0, "simple_2": 1}

    def test_lost_failure_line_is_not_a_pass(self, run_directory):
        path = logs.write_bfcl(run_directory)
        path.write_text(path.read_text().splitlines()[0])
        with pytest.raises(InputError, match="truncated"):
            read_results(path)

    def test_result_file_of_another_run_is_rejected(self, run_directory):
        path = logs.write_bfcl(run_directory)
        write_json_lines(next(run_directory.rglob("*_result.json")), [{"id": "simple_0", "result": ""}])
        with pytest.raises(InputError, match="bfcl evaluate"):
            read_results(path)

    def test_either_file_alone_names_the_other(self, run_directory):
        score_path = logs.write_bfcl(run_directory)
        with pytest.raises(UnrecognizedFileError, match="score file"):
            read_results(next(run_directory.rglob("*_result.json")))
        shutil.rmtree(run_directory / "result")
        with pytest.raises(InputError, match=r"BFCL_v4_simple_result\.json"):
            read_results(score_path)


class TestAzureAi:
    def build_rows(self, **columns):
        """Return a row per element of the lists in `columns`, whose names have `__` for a dot."""
        return [
            {"inputs.query": f"Question {index}"}
            | {
                f"outputs.{name.replace('__', '.')}": value
                for name, value in zip(columns, values, strict=True)
            }
            for index, values in enumerate(zip(*columns.values(), strict=True))
        ]

    def test_repeated_scores_and_bookkeeping_are_not_metrics(self, tmp_path):
        rows = self.build_rows(
            judge__relevance=[5, 2],
            judge__gpt_relevance=[5, 2],
            judge__relevance_score=[5, 2],
            judge__relevance_passed=[True, False],
            judge__relevance_threshold=[3, 3],
            judge__relevance_total_tokens=[90, 80],
            judge__relevance_properties=[{"model": "large-2"}] * 2,
        )
        run = read_single_run(logs.write_azure_rows(tmp_path, rows))
        assert get_means(run) == {"relevance": 3.5}
        assert (run.info.metrics["relevance"].threshold, run.info.provenance) == (
            3,
            {"grader": "judge large-2"},
        )

    @pytest.mark.parametrize(
        ("keys", "primary"),
        [
            (["sexual_score", "fluency", "f1_score", "relevance"], "relevance"),
            (["sexual_score", "f1_score"], "f1_score"),
            (["violence_score", "sexual_score"], "sexual"),
        ],
    )
    def test_primary_does_not_depend_on_column_order(self, keys, primary, tmp_path):
        for ordered_keys in (keys, keys[::-1]):
            rows = self.build_rows(**{f"composite__{key}": [1] for key in ordered_keys})
            assert read_single_run(logs.write_azure_rows(tmp_path, rows)).info.primary == primary

    def test_risk_metrics_are_lower_is_better(self, tmp_path):
        rows = self.build_rows(
            safety__violence=["Very low", "High"],
            safety__violence_score=[0, 6],
            attack__xpia_label=[False, True],
        )
        metrics = read_single_run(logs.write_azure_rows(tmp_path, rows)).info.metrics
        assert {name: metric.higher_is_better for name, metric in metrics.items()} == {
            "violence": False,
            "xpia": False,
        }

    def test_failed_evaluator_is_an_error_and_not_applicable_is_not(self, tmp_path):
        rows = self.build_rows(tools__tool_call_accuracy=[4, math.nan, "(Failed)", "not applicable"])
        info = read_single_run(logs.write_azure_rows(tmp_path, rows)).info
        assert (info.score, info.n_errors) == (4, 2)

    def test_custom_direction_comes_from_the_results(self, tmp_path):
        rows = self.build_rows(
            tone__slang=[1, 4], tone__slang_result=["pass", "fail"], tone__slang_threshold=[2, 2]
        )
        assert (
            not read_single_run(logs.write_azure_rows(tmp_path, rows)).info.metrics["slang"].higher_is_better
        )

    def test_custom_measurement_is_not_guessed_to_be_the_score(self, tmp_path, cli):
        path = logs.write_azure_rows(tmp_path, self.build_rows(size__word_total=[10, 30]))
        result = cli("ingest", path)
        assert result.exit_code == 2
        direction_question = cli("ingest", path, *result.stderr.split()[-4:])
        assert cli(*extract_commands(direction_question.stderr)[0]).exit_code == 0
        assert get_score(list_stored_runs(cli)[0]) == 20

    def test_inserting_a_row_keeps_the_other_item_ids(self, tmp_path):
        before = get_item_scores(read_single_run(logs.write_azure_ai(tmp_path)))
        after = get_item_scores(read_single_run(logs.write_azure_ai(tmp_path, {"new": False} | OUTCOMES)))
        assert before.items() < after.items()


class TestAdk:
    def test_fields(self, run_directory):
        run = read_single_run(logs.write_adk(run_directory))
        metric = run.info.metrics["hallucinations_v1"]
        assert (run.info.suite, metric.higher_is_better, metric.threshold) == ("orders", True, 0.8)
        assert "large-2" in run.info.provenance["grader"]
        expected_output = 'user: Please fix-build.\n\nagent: find_order({"id": 7})\n\nagent: Done'
        assert get_details(run, "fix-build")["output"] == expected_output

    def test_unevaluated_case_is_an_error_and_a_crash_is_a_failure(self, tmp_path):
        crash = logs.build_adk_case("crashed", 2) | {"overall_eval_metric_results": []}
        path = logs.write_adk_cases(
            tmp_path, [logs.build_adk_case("a", 1), logs.build_adk_case("b", 3), crash]
        )
        run = read_single_run(path)
        assert (get_item_scores(run), run.info.n_errors) == ({"a": 1, "b": None, "crashed": 0}, 1)
        assert "count as failures" in read_notes(path)

    def test_document_encoded_as_a_string(self, run_directory):
        path = logs.write_adk(run_directory)
        write_json(path, json.dumps(json.loads(path.read_text())))
        assert read_single_run(path).info.score == 0.75

    def test_unknown_status_is_an_error(self, tmp_path):
        with pytest.raises(InputError, match="final_eval_status"):
            read_results(logs.write_adk_cases(tmp_path, [logs.build_adk_case("a", 9)]))
