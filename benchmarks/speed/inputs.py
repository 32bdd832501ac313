"""Seeded results files for the benchmark: `python -m benchmarks.speed.inputs NAME DIRECTORY`."""

import argparse
import csv
import json
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np

PASS_RATE = 0.8
BUCKET_COUNT = 4

SMALL_FILE_COUNT = 1_500
SMALL_FILE_ITEM_COUNT = 60

SUITE_COUNT = 4
SHARD_COUNT = 4
SHARD_ITEM_COUNT = 2_500

SYSTEM_COUNT = 20
SYSTEM_ITEM_COUNT = 1_000

TURNS_PER_TRANSCRIPT = 20
WORDS_PER_TURN = 420  # gives transcripts of about 60 kB
VOCABULARY_SIZE = 5_000
DISTINCT_TURN_COUNT = 2_000


def write_small_files(directory: Path) -> None:
    """Write one CSV file per day, each with one run."""
    rng = np.random.default_rng(0)
    for index in range(SMALL_FILE_COUNT):
        day = date(2022, 1, 1) + timedelta(days=index)
        rows = ((f"run-{index}", day, *row) for row in _generate_rows(rng, range(SMALL_FILE_ITEM_COUNT)))
        _write_csv(directory / f"{day}.csv", ["run_id", "timestamp", "item_id", "bucket", "score"], rows)


def write_job_files(directory: Path) -> None:
    """Write the directories `baseline` and `candidate`, each with the sharded results of several suites."""
    rng = np.random.default_rng(0)
    for role in ("baseline", "candidate"):
        (directory / role).mkdir()
        for suite_index, shard_index in np.ndindex(SUITE_COUNT, SHARD_COUNT):
            suite = f"suite-{suite_index}"
            item_indices = range(shard_index * SHARD_ITEM_COUNT, (shard_index + 1) * SHARD_ITEM_COUNT)
            _write_csv(
                directory / role / f"{suite}-shard-{shard_index + 1}-of-{SHARD_COUNT}.csv",
                ["suite", "item_id", "bucket", "score"],
                ((suite, *row) for row in _generate_rows(rng, item_indices)),
            )


def write_system_files(directory: Path) -> None:
    """Write one CSV file per system, all with the same items."""
    rng = np.random.default_rng(0)
    for index in range(SYSTEM_COUNT):
        rows = _generate_rows(rng, range(SYSTEM_ITEM_COUNT))
        _write_csv(directory / f"system-{index}.csv", ["item_id", "bucket", "score"], rows)


def write_transcripts(directory: Path, *, megabytes: int) -> None:
    """Write `results.jsonl`, which has a transcript per line, and `baseline.csv` with the same scores."""
    rng = np.random.default_rng(0)
    words = [rng.bytes(3).hex() for _ in range(VOCABULARY_SIZE)]
    turns = [" ".join(rng.choice(words, WORDS_PER_TURN)) for _ in range(DISTINCT_TURN_COUNT)]
    rows = []
    with (directory / "results.jsonl").open("w") as file:
        while file.tell() < megabytes * 10**6:
            (row,) = _generate_rows(rng, [len(rows)])
            rows.append(row)
            item_id, bucket, score = row
            transcript = "\n".join(
                turns[index] for index in rng.integers(len(turns), size=TURNS_PER_TRANSCRIPT)
            )
            record = {"item_id": item_id, "bucket": bucket, "score": score, "output": transcript}
            file.write(json.dumps(record) + "\n")
    _write_csv(directory / "baseline.csv", ["item_id", "bucket", "score"], rows)


def _generate_rows(rng: np.random.Generator, item_indices: Sequence[int]) -> list[tuple[str, str, int]]:
    """Return the id, the bucket and a pass/fail score of each item."""
    is_passing = rng.random(len(item_indices)) < PASS_RATE
    return [
        (f"item-{index:07}", f"bucket-{index % BUCKET_COUNT}", int(score))
        for index, score in zip(item_indices, is_passing, strict=True)
    ]


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


WRITERS = {
    "small-files": write_small_files,
    "job": write_job_files,
    "systems": write_system_files,
    "transcripts-300": partial(write_transcripts, megabytes=300),
    "transcripts-600": partial(write_transcripts, megabytes=600),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=WRITERS)
    parser.add_argument("directory", type=Path)
    args = parser.parse_args()
    args.directory.mkdir(parents=True)
    WRITERS[args.name](args.directory)


if __name__ == "__main__":
    main()
