"""Measures `explain`: false findings, power, and CPU time beside slice finders and `compare`.

python -m benchmarks.explain --history RESULTS... [--peers PYTHON]
"""

import argparse
import itertools
import json
import math
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from evaldash.api.explain import explain_runs
from evaldash.api.inputs import load_runs
from evaldash.api.workspace import resolve_workspace
from evaldash.model.items import Items
from evaldash.model.metric import Metric, Status
from evaldash.model.run import Run, create_run
from evaldash.model.run_info import RunInfo
from evaldash.model.scores import Results

ITEM_COUNT = 800
PASS_RATE = 0.9  # of the baseline, in the simulations with a planted cause
OTHER_FLIP_RATE = 0.03
PLANTED_WORD = "2FA"
PLANTED_BREAK_RATE = 0.8
OPENINGS = ("Sure.", "Here is my answer:", "Well,", "")
BUCKET_COUNT = 8
LABELED_ITEM_COUNT = 5_000
LABEL_COUNT = 200
LABEL_VALUES = np.array(["a", "b", "c", "d"])
TIMING_ROUNDS = 3
GATE_WITHOUT_SEARCH = """
import runpy
from evaldash.api import gate_findings
gate_findings.attach_findings = lambda workspace, verdict, *runs: verdict
runpy.run_module("evaldash", run_name="__main__")
"""

type Generator = np.random.Generator


def build_run(scores: np.ndarray, **columns: Sequence[str | None]) -> Run:
    """Return a run from an items x repeats matrix, in which NaN is an error. `columns` are per repeat."""
    item_count, repeat_count = scores.shape
    ids = pa.array([f"q{index:05}" for index in range(item_count)])
    item_indices, repeats = np.divmod(np.arange(scores.size), repeat_count)
    status = np.where(np.isnan(scores.ravel()), Status.ERROR, Status.OK).astype(np.int8)
    details = {name: pa.array(values, pa.string()) for name, values in columns.items()}
    return create_run(
        RunInfo("default", "run", datetime(2026, 1, 1, tzinfo=UTC), {"score": Metric("score")}, "score"),
        Items.from_columns(ids, pa.array([f"b{index % BUCKET_COUNT}" for index in range(item_count)])),
        {"score": Results(item_indices, repeats, status, scores.ravel())},
        pa.table({"item_id": ids.take(item_indices), "repeat": repeats, **details}),
    )


def reword_output(rng: Generator, output: str) -> str:
    """Return `output` with a tenth of its words dropped, and one of a few openings."""
    words = output.split(" ")
    kept_words = itertools.compress(words, (rng.random(len(words)) > 0.1).tolist())
    return " ".join([OPENINGS[int(rng.random() * len(OPENINGS))], *kept_words])


def sample_run(rng: Generator, corpus: pd.DataFrame, scores: np.ndarray) -> Run:
    """Return a run with reworded outputs. Failures tend to be refusals or cut off, in both runs alike."""
    rows = corpus.loc[corpus.index.repeat(scores.shape[1])]
    outputs, explanations, errors = [], [], []
    for output, score, draw in zip(
        rows["output"].tolist(), scores.ravel().tolist(), rng.random(scores.size), strict=True
    ):
        text, explanation = reword_output(rng, output), "The answer is correct."
        if score < 0.5 and draw < 0.3:
            text, explanation = "I'm sorry, I cannot help with that.", "The model refused."
        elif score < 0.5 and draw < 0.6:
            text, explanation = text[: len(text) // 3], "The answer is incomplete."
        elif score < 0.5:
            explanation = f"Expected {rng.integers(100)}, got {rng.integers(100)}."
        is_error = math.isnan(score)
        outputs.append(None if is_error else text)
        explanations.append(None if is_error else explanation)
        errors.append(f"TimeoutError: request {rng.integers(10**6)} timed out" if is_error else None)
    return build_run(
        scores, input=rows["input"].tolist(), output=outputs, explanation=explanations, error=errors
    )


def simulate_no_change(
    rng: Generator,
    corpus: pd.DataFrame,
    *,
    flaky_fraction: float = 0.2,
    is_concentrated: bool = False,
    flaky_word_count: int = 0,
    repeat_count: int = 1,
    is_continuous: bool = False,
    error_rate: float = 0,
) -> list[Run]:
    """Return two runs of one system.

    With `is_concentrated`, one bucket and the longest prompts are flaky. The first `flaky_word_count` prompts
    share a word and are flaky as well.
    """
    has_word = np.arange(ITEM_COUNT) < flaky_word_count
    corpus = corpus.assign(input=corpus["input"].mask(has_word, corpus["input"] + f" {PLANTED_WORD}"))
    is_flaky = has_word | (rng.random(ITEM_COUNT) < flaky_fraction)
    if is_concentrated:
        lengths = corpus["input"].str.len().to_numpy()
        is_flaky = (np.arange(ITEM_COUNT) % BUCKET_COUNT == 0) | (lengths > np.quantile(lengths, 0.9))
    rates = np.where(
        is_flaky, rng.beta(2, 2, ITEM_COUNT), np.where(rng.random(ITEM_COUNT) < 0.1, 0.002, 0.998)
    )
    shape = ITEM_COUNT, repeat_count
    runs = []
    for _ in range(2):
        scores = (rng.random(shape) < rates[:, None]).astype(float)
        if is_continuous:
            scores = rng.beta(0.1 + 8 * rates[:, None], 0.1 + 8 * (1 - rates[:, None]), shape)
        scores[rng.random(shape) < error_rate] = np.nan
        runs.append(sample_run(rng, corpus, scores))
    return runs


def simulate_scores(rng: Generator, is_planted: np.ndarray) -> list[np.ndarray]:
    """Return two runs' scores. Of the other items, `OTHER_FLIP_RATE` flip, half in each direction."""
    baseline = rng.random(len(is_planted)) < PASS_RATE
    flip_rates = OTHER_FLIP_RATE / 2 / np.where(baseline, PASS_RATE, 1 - PASS_RATE)
    flip_rates[is_planted & baseline] = PLANTED_BREAK_RATE
    candidate = baseline ^ (rng.random(len(is_planted)) < flip_rates)
    return [scores.astype(float) for scores in (baseline, candidate)]


def simulate_planted_word(rng: Generator, corpus: pd.DataFrame, planted_count: int) -> list[Run]:
    """Return two runs in which `planted_count` prompts have `PLANTED_WORD` at a random position."""
    is_planted = rng.permutation(ITEM_COUNT) < planted_count
    prompts = corpus["input"].tolist()
    for index in np.flatnonzero(is_planted):
        words = prompts[index].split(" ")
        words.insert(rng.integers(len(words) + 1), PLANTED_WORD)
        prompts[index] = " ".join(words)
    corpus = corpus.assign(input=prompts)
    return [sample_run(rng, corpus, scores[:, None]) for scores in simulate_scores(rng, is_planted)]


def sample_corpus(rng: Generator, corpus: pd.DataFrame) -> pd.DataFrame:
    return corpus.sample(ITEM_COUNT, random_state=rng).reset_index(drop=True)


def measure_false_findings(corpus: pd.DataFrame, trial_count: int) -> None:
    scenarios = {
        "20% flaky items": {},
        "3% flaky items, and 20 more that share a word": {"flaky_fraction": 0.03, "flaky_word_count": 20},
        "Flaky items in one bucket and in long prompts": {"is_concentrated": True},
        "The same, with 2% errors": {"is_concentrated": True, "error_rate": 0.02},
        "Continuous scores, 3 repeats": {"is_concentrated": True, "is_continuous": True, "repeat_count": 3},
    }
    workspace = resolve_workspace(None)
    print_header("Nothing changed", f"Runs with a finding, of {trial_count}")
    for seed, (name, options) in enumerate(scenarios.items()):
        rng = np.random.default_rng(seed)
        pairs = (simulate_no_change(rng, sample_corpus(rng, corpus), **options) for _ in range(trial_count))
        print_row(
            name, f"{statistics.mean(bool(explain_runs(workspace, *pair).findings) for pair in pairs):.1%}"
        )


def measure_power(corpus: pd.DataFrame, trial_count: int) -> None:
    workspace = resolve_workspace(None)
    rng = np.random.default_rng(0)
    detections: dict[int, list[bool]] = {planted_count: [] for planted_count in range(8, 21)}
    for planted_count, results in detections.items():
        for _ in range(max(trial_count // 10, 1)):
            runs = simulate_planted_word(rng, sample_corpus(rng, corpus), planted_count)
            findings = explain_runs(workspace, *runs).findings[:3]
            results.append(any(PLANTED_WORD in finding.description for finding in findings))
    print_header("Prompts with the word", "Trials", "In the top three findings")
    for low, high in (8, 20), (8, 11), (12, 20):
        results = [result for count in range(low, high + 1) for result in detections[count]]
        print_row(f"{low} to {high}", len(results), f"{statistics.mean(results):.1%}")


def write_results(directory: Path, runs: Sequence[dict[str, Sequence[object]]]) -> list[Path]:
    """Write the baseline's and the candidate's columns as CSV files, and return their paths."""
    paths = [directory / "baseline.csv", directory / "candidate.csv"]
    for path, columns in zip(paths, runs, strict=True):
        ids = [f"q{index:05}" for index in range(len(columns["score"]))]
        pyarrow.csv.write_csv(pa.table({"item_id": ids, **columns}), path)
    return paths


def search_labels(paths: Sequence[Path], peer_python: str | None) -> dict[str, dict]:
    """Return each tool's top slices, and the CPU seconds of its search on data that is already loaded."""
    workspace = resolve_workspace(None)
    runs = load_runs(workspace, paths, {}, suite=None, system=None)
    start = time.process_time()
    findings = explain_runs(workspace, *runs).findings
    seconds = time.process_time() - start
    results = {
        "evaldash": {"seconds": seconds, "slices": [finding.pattern.split(" & ") for finding in findings]}
    }
    if peer_python:
        command = [peer_python, "-W", "ignore", Path(__file__).with_name("explain_peers.py"), *paths]
        results |= json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return results


def measure_label_search(directory: Path, peer_python: str | None) -> None:
    """Plant a pair of label values in `TIMING_ROUNDS` suites, and nothing in one more."""
    trials = []
    for seed in range(TIMING_ROUNDS + 1):
        rng = np.random.default_rng(seed)
        labels = {
            f"label_{index}": rng.choice(LABEL_VALUES, LABELED_ITEM_COUNT) for index in range(LABEL_COUNT)
        }
        first, second = rng.choice(list(labels), 2, replace=False)
        is_planted = (labels[first] == "a") & (labels[second] == "b") & (seed < TIMING_ROUNDS)
        paths = write_results(
            directory, [{"score": scores, **labels} for scores in simulate_scores(rng, is_planted)]
        )
        trials.append(({f"{first} = a", f"{second} = b"}, search_labels(paths, peer_python)))
    *planted_trials, (_, noise_results) = trials
    print_header("Tool", "Planted pair ranked first", "Median CPU seconds", "Slices reported on noise")
    for tool, noise_result in noise_results.items():
        hit_count = sum(
            list(map(set, results[tool]["slices"][:1])) == [pair] for pair, results in planted_trials
        )
        seconds = statistics.median(results[tool]["seconds"] for _, results in planted_trials)
        print_row(
            tool, f"{hit_count} of {len(planted_trials)}", f"{seconds:.2f}", len(noise_result["slices"])
        )


def measure_process_seconds(arguments: Sequence[str | Path], expected_exit_code: int) -> float:
    """Return the user and system CPU seconds of one Python process with these `arguments`."""
    start = resource.getrusage(resource.RUSAGE_CHILDREN)
    process = subprocess.run([sys.executable, *arguments], check=False, stdout=subprocess.DEVNULL)
    end = resource.getrusage(resource.RUSAGE_CHILDREN)
    if process.returncode != expected_exit_code:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime


def print_timing_row(
    labels: Sequence[str], commands: Sequence[Sequence[str | Path]], expected_exit_code: int
) -> None:
    """Print the median CPU seconds of two `commands`, which run alternately, and their ratio."""
    rounds = [
        [measure_process_seconds(command, expected_exit_code) for command in commands]
        for _ in range(TIMING_ROUNDS)
    ]
    first_seconds, second_seconds = np.median(rounds, axis=0)
    print_row(
        *labels, f"{first_seconds:.2f}", f"{second_seconds:.2f}", f"{second_seconds / first_seconds:.1f}"
    )


def simulate_fenced_outputs(
    rng: Generator, text: str, prompts: np.ndarray, length: int, planted_fraction: float
) -> list[dict]:
    """Return two runs' columns. Outputs are random parts of `text`, and planted broken ones have a fence."""
    is_planted = rng.random(len(prompts)) < planted_fraction
    runs = []
    for scores in simulate_scores(rng, is_planted):
        starts = rng.integers(len(text) - length, size=len(prompts))
        runs.append(
            {"score": scores, "input": prompts, "output": [text[start : start + length] for start in starts]}
        )
    for index in np.flatnonzero(is_planted & (runs[1]["score"] == 0)):
        runs[1]["output"][index] = f"```\n{runs[1]['output'][index]}\n```"
    return runs


def measure_large_outputs(directory: Path, corpus: pd.DataFrame) -> None:
    """Time `compare` and `explain` on the same files."""
    rng = np.random.default_rng(0)
    text = " ".join(corpus["output"])
    print_header("Suite", "Planted items", "compare, CPU seconds", "explain, CPU seconds", "Ratio")
    for item_count, length in (10_000, 1_000), (1_000, 200_000):
        prompts = rng.choice(corpus["input"].to_numpy(object), item_count)
        for planted_fraction in 0.05, 0.5:
            paths = write_results(
                directory, simulate_fenced_outputs(rng, text, prompts, length, planted_fraction)
            )
            arguments = [*paths, "--store", directory / "store"]
            print_timing_row(
                [f"{item_count:,} items, {length // 1000} KB outputs", f"{planted_fraction:.0%}"],
                [["-m", "evaldash", command, *arguments] for command in ("compare", "explain")],
                expected_exit_code=0,
            )


def measure_red_gate(directory: Path, corpus: pd.DataFrame) -> None:
    """Time a failing `gate` on 10,000 items, without and with its search for likely causes."""
    rng = np.random.default_rng(0)
    text = " ".join(corpus["output"])
    prompts = rng.choice(corpus["input"].to_numpy(object), 10_000)
    print_header("Columns", "Planted items", "Without the search", "With the search", "Ratio")
    for has_texts, planted_fraction in (False, 0.5), (True, 0.05), (True, 0.5):
        runs = simulate_fenced_outputs(rng, text, prompts, 1_000, planted_fraction)
        baseline, candidate = write_results(
            directory, runs if has_texts else [{"score": run["score"]} for run in runs]
        )
        arguments = ["gate", candidate, "--baseline", baseline, "--store", directory / "store"]
        print_timing_row(
            ["Inputs and 1 KB outputs" if has_texts else "Scores only", f"{planted_fraction:.0%}"],
            [["-c", GATE_WITHOUT_SEARCH, *arguments], ["-m", "evaldash", *arguments]],
            expected_exit_code=1,
        )


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---|" + "--:|" * (len(cells) - 1))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--history", nargs="+", required=True, help="CSV files with input and output columns")
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has sliceline and pysubgroup")
    parser.add_argument("--trials", type=int, default=300, help="the number of trials for each scenario")
    parser.add_argument("--only", choices=("false", "power", "labels", "size", "gate"), nargs="*")
    args = parser.parse_args()
    frames = [pd.read_csv(path, usecols=["input", "output"]) for path in args.history]
    corpus = pd.concat(frames).dropna().drop_duplicates("input")
    with tempfile.TemporaryDirectory() as directory:
        sections: dict[str, Callable[[], None]] = {
            "false": lambda: measure_false_findings(corpus, args.trials),
            "power": lambda: measure_power(corpus, args.trials),
            "labels": lambda: measure_label_search(Path(directory), args.peers),
            "size": lambda: measure_large_outputs(Path(directory), corpus),
            "gate": lambda: measure_red_gate(Path(directory), corpus),
        }
        for name in args.only or sections:
            sections[name]()


if __name__ == "__main__":
    main()
