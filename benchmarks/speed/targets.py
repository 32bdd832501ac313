"""Commands measured beside a reference: a peer, or a lower bound such as DuckDB alone."""

import csv
import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.fixtures import INPUTS_NAME, STORE_NAME, delete_path, prepare_directory
from benchmarks.speed.timing import (
    EVALDASH,
    Measurement,
    build_python_command,
    measure_command,
    measure_interleaved,
    print_table_header,
    print_table_row,
    run_benchmark_module,
)

SHORT_COMMAND_ROUND_FACTOR = 3  # commands that take under a second are noisier, and run this much more often
SIGNOFF_OPTIONS = "--by benchmark --reason Initial"
IMPORTS_ONLY = (
    "import gc, os; gc.disable(); os.environ['OPENBLAS_NUM_THREADS'] = '1'; "
    "import pyarrow.compute; os._exit(0)"
)

SCORES = f"read_parquet('{STORE_NAME}/runs/*/*/scores.parquet', hive_partitioning = false)"
DAY = "run_id[5:]::INTEGER"
ITEM_HISTORY_QUERY = f"""
    SELECT item_id, min(day) FILTER (score < 0.5), count(*) FILTER (score != previous_score) FROM (
        SELECT item_id, day, score, lag(score) OVER (PARTITION BY item_id ORDER BY day) AS previous_score
        FROM (SELECT item_id, {DAY} AS day, score FROM {SCORES} WHERE score IS NOT NULL)
    ) GROUP BY item_id"""
ALL_RESULTS_QUERY = f"""
    SELECT suite, run_id, DATE '2024-01-01' + {DAY} AS timestamp, item_id, bucket, score, status
    FROM {SCORES}"""
LAST_TWO_RUNS_QUERY = f"""
    SELECT item_id, a.bucket, a.score::INTEGER, b.score::INTEGER
    FROM {SCORES} a JOIN {SCORES} b USING (item_id)
    WHERE a.run_id = 'run-998' AND b.run_id = 'run-999' AND a.score + b.score IS NOT NULL ORDER BY item_id"""
BUCKET_MEANS_QUERY = "SELECT bucket, avg(score) FROM {} GROUP BY bucket"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options that every group of measurements takes."""

    root: Path  # the parent of the fixtures' directories
    round_count: int
    evalsig: Path | None  # the peer's executable


def measure_gate(settings: Settings) -> None:
    """`compare` and `gate` on 10,000 items, beside evalsig on the same scores."""
    directory = prepare_directory(settings.root, "long")
    _export_last_two_runs(directory)
    measure_command(f"{EVALDASH} baseline a.csv --out a.json --store signed {SIGNOFF_OPTIONS}", directory)
    measure_command(f"{EVALDASH} baseline previous --out history.json {SIGNOFF_OPTIONS}", directory)
    gate_commands = {
        "`compare`, two files": f"{EVALDASH} compare a.csv b.csv --store none",
        "`gate`, a file": f"{EVALDASH} gate b.csv --baseline a.json --store none",
        "`gate`, a file, 30 reference runs": f"{EVALDASH} gate b.csv --baseline history.json --store none",
        "`compare`, from the store": f"{EVALDASH} compare previous latest",
        "`gate`, from the store": f"{EVALDASH} gate latest --baseline history.json",
    }
    references = {"Importing NumPy and Arrow": build_python_command(IMPORTS_ONLY)}
    target_ratios = {}
    if settings.evalsig:
        peer_arguments = (
            "gate --method mcnemar --baseline a.peer.json --candidate b.peer.json --min-delta 0.01"
        )
        peer_command = f"{shlex.quote(str(settings.evalsig))} {peer_arguments}"
        references = {"`evalsig gate --method mcnemar`": peer_command} | references
        target_ratios = dict.fromkeys(gate_commands, 0.5)
    round_count = SHORT_COMMAND_ROUND_FACTOR * settings.round_count
    print_ratios(measure_interleaved(references | gate_commands, directory, round_count), target_ratios)


def measure_history(settings: Settings) -> None:
    """`items` and `drift` on 10 million results, beside a window query that finds each item's flips."""
    directory = prepare_directory(settings.root, "long")
    names = ("items", "drift")
    cold_commands = {f"`{name}`, cold cache": f"{EVALDASH} {name}" for name in names}
    warm_commands = {f"`{name}`": f"{EVALDASH} {name}" for name in names}
    cold_measurements = measure_interleaved(
        cold_commands, directory, settings.round_count, setup=lambda: _delete_cache(directory)
    )
    reference = {"DuckDB window query, 10M results": _build_duckdb_command(ITEM_HISTORY_QUERY)}
    warm_measurements = measure_interleaved(reference | warm_commands, directory, settings.round_count)
    target_ratios = dict.fromkeys(warm_commands, 0.5) | dict.fromkeys(cold_commands, 2)
    print_ratios(warm_measurements | cold_measurements, target_ratios)


def measure_sql(settings: Settings) -> None:
    """`sql` over 8,000 small runs, beside the same query on one Parquet file."""
    directory = prepare_directory(settings.root, "runs-8k")
    measure_command(_build_duckdb_command(f"COPY (FROM {SCORES}) TO 'all.parquet'"), directory)
    sql_command = f"{EVALDASH} sql '{BUCKET_MEANS_QUERY.format('results')}'"
    cold_measurements = measure_interleaved(
        {"`sql` over 8,000 runs, cold cache": sql_command},
        directory,
        settings.round_count,
        setup=lambda: _delete_cache(directory),
    )
    label = "`sql` over 8,000 runs"
    commands = {
        "DuckDB query on one Parquet file": _build_duckdb_command(BUCKET_MEANS_QUERY.format("'all.parquet'")),
        label: sql_command,
    }
    round_count = SHORT_COMMAND_ROUND_FACTOR * settings.round_count
    print_ratios(measure_interleaved(commands, directory, round_count) | cold_measurements, {label: 8})


def measure_large_import(settings: Settings) -> None:
    """`ingest` of 10 million rows beside DuckDB's copy, and of one run into a short and a long history."""
    directory = prepare_directory(settings.root, "long")
    measure_command(_build_duckdb_command(f"COPY ({ALL_RESULTS_QUERY}) TO 'all.csv'"), directory)
    label = "`ingest` of that file"
    commands = {
        "DuckDB copy of a 10M-row CSV file": _build_duckdb_command("COPY (FROM 'all.csv') TO 'all.parquet'"),
        label: f"{EVALDASH} ingest all.csv --store long-history",
    }
    measurements = measure_interleaved(
        commands, directory, settings.round_count, setup=lambda: delete_path(directory / "long-history")
    )
    print_ratios(measurements, {label: 3})

    _export_last_two_runs(directory)
    run_benchmark_module("stores", directory / "short-history", "--runs=10")
    ingest_command = f"{EVALDASH} ingest b.csv --suite bench --run-id new --store"
    label = "`ingest` of one run, after 1,000"
    commands = {
        "`ingest` of one run, after 10": f"{ingest_command} short-history",
        label: f"{ingest_command} long-history",
    }
    round_count = SHORT_COMMAND_ROUND_FACTOR * settings.round_count
    measurements = measure_interleaved(
        commands, directory, round_count, setup=lambda: _delete_new_runs(directory)
    )
    print_ratios(measurements, {label: 1.2})


def measure_small_imports(settings: Settings) -> None:
    """`ingest` of 1,500 files of 60 results, outside and inside a git checkout, beside DuckDB's copy."""
    directory = prepare_directory(settings.root, "small-files")
    checkout = directory / "checkout"
    run_benchmark_module("speed.inputs", "small-files", checkout / INPUTS_NAME)
    measure_command("git init --quiet", checkout)
    git_identity = "-c user.name=benchmark -c user.email=benchmark@example.com"
    measure_command(f"git {git_identity} commit --quiet --allow-empty --message Initial", checkout)
    copy_command = _build_duckdb_command(f"COPY (FROM '{INPUTS_NAME}/*.csv') TO 'all.parquet'")
    ingest_commands = {
        "`ingest` of those files": f"{EVALDASH} ingest {INPUTS_NAME} --store output",
        "The same, in a git checkout": f"{EVALDASH} ingest checkout/{INPUTS_NAME} --store output",
    }
    measurements = measure_interleaved(
        {"DuckDB copy of 1,500 CSV files": copy_command} | ingest_commands,
        directory,
        settings.round_count,
        setup=lambda: delete_path(directory / "output"),
    )
    print_ratios(measurements, dict.fromkeys(ingest_commands, 5))


def measure_many_runs(settings: Settings) -> None:
    """`drift` over 20,000 small runs after one more is imported, beside listing them."""
    directory = prepare_directory(settings.root, "runs-20k")
    _delete_new_runs(directory)
    measure_command(f"{EVALDASH} items", directory)  # fills the cache
    last_run_query = f"""
        SELECT item_id, bucket, score, status FROM '{STORE_NAME}/runs/*/run-19999-*/scores.parquet'"""
    measure_command(_build_duckdb_command(f"COPY ({last_run_query}) TO 'new.csv'"), directory)
    run_options = "--suite bench --run-id new --model model-a --branch main --timestamp 2080-01-01"
    measure_command(f"{EVALDASH} ingest new.csv {run_options}", directory)
    label = "`drift`, after one new run"
    commands = {"`runs`, 20,000 runs": f"{EVALDASH} runs", label: f"{EVALDASH} drift"}
    print_ratios(measure_interleaved(commands, directory, settings.round_count), {label: 1.5})


def measure_backtest(settings: Settings) -> None:
    """`backtest` on many buckets and on many items, beside one of the gates that it replays."""
    for shape in ("mixed", "wide"):
        directory = prepare_directory(settings.root, shape)
        measure_command(f"{EVALDASH} baseline previous {SIGNOFF_OPTIONS}", directory)
        commands = {
            f"`gate`, `{shape}`": f"{EVALDASH} gate latest",
            f"`backtest --last 10`, `{shape}`": f"{EVALDASH} backtest --last 10",
        }
        print_ratios(measure_interleaved(commands, directory, settings.round_count), {})


def measure_transcripts(settings: Settings) -> None:
    """`gate` on files of long texts in two sizes, beside parsing each file line by line."""
    for megabytes in (300, 600):
        directory = prepare_directory(settings.root, f"transcripts-{megabytes}")
        options = "--suite bench --baseline baseline.json --store none"
        baseline_options = f"--suite bench --out baseline.json --store signed {SIGNOFF_OPTIONS}"
        measure_command(f"{EVALDASH} baseline {INPUTS_NAME}/baseline.csv {baseline_options}", directory)
        path = f"{INPUTS_NAME}/results.jsonl"
        commands = {
            f"Parsing {megabytes} MB of transcripts": build_python_command(
                f"import json\nfor line in open({path!r}): json.loads(line)"
            ),
            f"`gate` on those {megabytes} MB": f"{EVALDASH} gate {path} {options}",
        }
        print_ratios(measure_interleaved(commands, directory, settings.round_count), {})


def measure_job_gate(settings: Settings) -> None:
    """`gate` on a directory of 4 suites in 4 shards each, beside the gate on one of those suites."""
    directory = prepare_directory(settings.root, "job")
    for suite_index in range(4):
        baseline_arguments = f"{INPUTS_NAME}/baseline --suite suite-{suite_index} {SIGNOFF_OPTIONS}"
        measure_command(f"{EVALDASH} baseline {baseline_arguments}", directory)
    suite_paths = sorted(map(str, directory.glob(f"{INPUTS_NAME}/candidate/suite-0-*")))
    commands = {
        "`gate` on one suite's 4 shards": f"{EVALDASH} gate {shlex.join(suite_paths)} --suite suite-0",
        "`gate DIR` on 4 such suites": f"{EVALDASH} gate {INPUTS_NAME}/candidate",
    }
    round_count = SHORT_COMMAND_ROUND_FACTOR * settings.round_count
    print_ratios(measure_interleaved(commands, directory, round_count), {})


def measure_explain(settings: Settings) -> None:
    """`explain` on two runs with texts and 200 buckets, beside the comparison that it extends."""
    directory = prepare_directory(settings.root, "mixed")
    commands = {
        f"`{name}`, `mixed`": f"{EVALDASH} {name} run-215 run-235"  # a bucket regresses at run 225
        for name in ("compare", "explain")
    }
    round_count = SHORT_COMMAND_ROUND_FACTOR * settings.round_count
    print_ratios(measure_interleaved(commands, directory, round_count), {})


def measure_rank(settings: Settings) -> None:
    """`rank` on 20 files of 1,000 items, beside reading and validating them."""
    directory = prepare_directory(settings.root, "systems")
    paths = shlex.join(sorted(map(str, (directory / INPUTS_NAME).iterdir())))
    commands = {
        "`ingest --dry-run` of 20 systems' files": f"{EVALDASH} ingest {paths} --dry-run",
        "`rank` of those files": f"{EVALDASH} rank {paths}",
    }
    round_count = SHORT_COMMAND_ROUND_FACTOR * settings.round_count
    print_ratios(measure_interleaved(commands, directory, round_count), {})


GROUPS: dict[str, Callable[[Settings], None]] = {
    "gate": measure_gate,
    "job-gate": measure_job_gate,
    "transcripts": measure_transcripts,
    "backtest": measure_backtest,
    "explain": measure_explain,
    "rank": measure_rank,
    "history": measure_history,
    "many-runs": measure_many_runs,
    "sql": measure_sql,
    "large-import": measure_large_import,
    "small-imports": measure_small_imports,
}


def print_header() -> None:
    """Print the header of the table that every group adds rows to."""
    print_table_header("Process", "CPU s", "Wall s", "Peak MB", "CPU ratio", "Target")


def print_ratios(measurements: Mapping[str, Measurement], target_ratios: Mapping[str, float]) -> None:
    """Print a row per measurement, with its CPU time relative to the first, which is the reference."""
    reference_label, reference = next(iter(measurements.items()))
    for label, measurement in measurements.items():
        ratio = measurement.cpu_seconds / reference.cpu_seconds
        target = ""
        if label in target_ratios:
            outcome = "met" if ratio <= target_ratios[label] else "missed"
            target = f"{target_ratios[label]:g}, {outcome}"
        is_reference = label == reference_label
        print_table_row(
            f"**{label}**" if is_reference else label,
            f"{measurement.cpu_seconds:.2f}",
            f"{measurement.wall_seconds:.2f}",
            f"{measurement.peak_megabytes:,}",
            "" if is_reference else f"{ratio:.2f}",
            target,
        )


def _export_last_two_runs(directory: Path) -> None:
    """Write the runs as `a` and `b`, in CSV and in evalsig's JSON. Errors are omitted: evalsig has none."""
    copy_command = _build_duckdb_command(f"COPY ({LAST_TWO_RUNS_QUERY}) TO 'pairs.csv' (HEADER false)")
    measure_command(copy_command, directory)
    rows = list(csv.reader((directory / "pairs.csv").read_text().splitlines()))
    for score_index, run_id in enumerate("ab", 2):
        lines = (f"{row[0]},{row[1]},{row[score_index]}\n" for row in rows)
        (directory / f"{run_id}.csv").write_text("item_id,bucket,score\n" + "".join(lines))
        peer_run = {
            "run_id": run_id,
            "model_id": run_id,
            "task_id": "bench",
            "metric_name": "accuracy",
            "items": [{"item_id": row[0], "score": int(row[score_index])} for row in rows],
        }
        (directory / f"{run_id}.peer.json").write_text(json.dumps(peer_run))


def _delete_cache(directory: Path) -> None:
    delete_path(directory / STORE_NAME / "cache")


def _delete_new_runs(directory: Path) -> None:
    """Delete the run `new` from every store in `directory`."""
    for entry in directory.glob("*/runs/*/new-*"):
        delete_path(entry)


def _build_duckdb_command(query: str) -> str:
    return build_python_command(f"import duckdb; duckdb.execute({query!r}).fetchall()")
