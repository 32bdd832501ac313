"""Real and reduced tables give their known results through the command line."""

import json
from pathlib import Path

import pytest

from tests.readers.reading_helpers import extract_commands, get_run_score


@pytest.fixture
def tables(shared):
    return shared / "faults/tables"


@pytest.fixture
def run_with_answers(cli):
    """Run a command, and answer each question with the printed command that ends in the next of `answers`."""

    def run(*arguments, answers=()):
        result = cli(*arguments, "--format", "json")
        for answer in answers:
            assert result.exit_code == 2
            (command,) = [
                words for words in extract_commands(result.stderr) if " ".join(words).endswith(answer)
            ]
            result = cli(*command)
        assert result.exit_code != 2, result.stderr
        return result.json

    return run


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("confidence", "--primary faithfulness"),
        ("no_score", "score=expected_type==predicted_type"),
        ("status", "--primary hit_at_3"),
        ("constant", "--primary retrieval_metrics.recall_at_k"),
        ("summary_row", "--primary token.recall"),
    ],
)
def test_real_table_needs_one_question(run_with_answers, cli, shared, name, answer):
    expected = json.loads((shared / "samples/expected.json").read_text())[f"tables/{name}"]
    (run,) = run_with_answers("ingest", shared / "samples/tables" / name, answers=[answer])["runs"]
    assert (run["n_items"], get_run_score(run)) == (
        expected["items"],
        pytest.approx(expected["mean"], abs=5e-4),
    )


@pytest.mark.parametrize(
    ("path", "answers", "item_count", "error_count", "score"),
    [
        (
            "empty-column-as-score/run.json",
            ["item_id=instruction", "--higher-is-better preference"],
            3,
            0,
            1.5,
        ),
        ("flag-beats-exact-match/run.json", [], 4, 0, 0.75),
        ("judge-failed-flag/cand.jsonl", [], 12, 6, 1),
        ("judge-prompt-per-item/run.jsonl", ["item_id=question_id+turn"], 8, 0, 7.5),
        ("minus-one-sentinel/cand.csv", ["--error-values=-1"], 12, 6, 8),
        ("resumed-run-appends/placeholders.jsonl", ["--duplicates last"], 10, 0, 1),
        ("resumed-run-appends/resumed.jsonl", [], 10, 0, 1),
        ("retry-logged-as-skip/cand.xml", [], 6, 0, 1),
        ("reward-with-exception/run.jsonl", [], 5, 1, 0.5),
        ("text-inside-score-object/run.jsonl", [], 3, 0, 1),
        ("valid-json-called-invalid/run.json", ["--primary plus_status"], 3, 0, 1 / 3),
    ],
)
def test_table_is_one_run(run_with_answers, tables, path, answers, item_count, error_count, score):
    (run,) = run_with_answers("ingest", tables / path, answers=answers)["runs"]
    assert (run["n_items"], run["n_errors"], get_run_score(run)) == (
        item_count,
        error_count,
        pytest.approx(score),
    )


def test_growing_error_is_worse(run_with_answers, tables):
    paths = [tables / "error-metric-direction" / name for name in ("base_rmsd.csv", "cand_rmsd.csv")]
    assert run_with_answers("compare", *paths, answers=["--lower-is-better rmsd"])["change"] == "worse"


def test_all_ones_take_the_scale_of_the_baseline_or_the_policy(cli, tables):
    baseline, candidate = (
        tables / "all-ones-on-five-point-scale" / name for name in ("base.csv", "cand.csv")
    )
    report = cli("compare", baseline, candidate).stdout
    assert report.startswith("Worse")
    assert "100.0%" not in report
    assert cli("init", baseline).exit_code == 0
    assert cli("gate", candidate, "--baseline", baseline).exit_code == 1
    Path("evaldash.toml").write_text("[metrics.relevance]\nscale = [1, 5]\n")
    assert "100.0%" not in cli("ingest", candidate).stdout + cli("runs").stdout


def test_opposite_changes_of_two_checks_are_both_reported(run_with_answers, tables):
    paths = [tables / "one-check-breaks-one-mends" / name for name in ("base.csv", "cand.csv")]
    changes = [
        run_with_answers("compare", *paths, "--metric", name)["change"]
        for name in ("format_ok", "citation_ok")
    ]
    assert changes == ["worse", "better"]


def test_environments_become_systems(run_with_answers, tables):
    report = run_with_answers("ingest", tables / "staging-and-production", answers=["system=environment"])
    assert sorted(report["suites"][0]["systems"]) == ["production", "staging"]


def test_run_list_shows_the_fraction_without_a_score(cli):
    Path("results.csv").write_text("id,score\na,1\nb,\nc,error\nd,1\n")
    cli("ingest", "results.csv")
    assert "50.0%" in cli("runs").stdout
