"""Commands on a store in a bucket, beside the same store in a directory: `python -m benchmarks.bucket_store`.

It needs `minio` on PATH. The bucket is on the loopback interface, behind a proxy that delays each request.
MinIO and the proxy use the same CPUs as the command, so the request counts travel better than the times.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

from benchmarks.stores import Shape, build_store
from tests.backends.servers import BUCKET_NAME, Proxy, build_environment, is_provider_variable, run_minio

STORE_URL = f"s3://{BUCKET_NAME}/benchmark"
MAX_WARM_RATIO = 2.0
MAX_COLD_GATE_SECONDS = 3.0

# `{run_id}` is a new id on each invocation.
COMMANDS = {
    "gate on a file": ["gate", "candidate.csv"],
    "gate latest": ["gate", "latest"],
    "compare": ["compare", "previous", "latest"],
    "runs": ["runs"],
    "items": ["items"],
    "drift": ["drift"],
    "sql": ["sql", "SELECT bucket, avg(score) FROM results GROUP BY ALL"],
    "ingest": ["ingest", "candidate.csv", "--suite", "other", "--run-id", "{run_id}"],
}

_run_numbers = count()


class Measurement(NamedTuple):
    seconds: float
    request_count: int
    round_trip_count: int


def run_command(arguments: list[str], location: str) -> str:
    """Run evaldash with `arguments` on the store at `location`, and return its standard output."""
    run_id = f"new-{next(_run_numbers)}"
    arguments = [argument.format(run_id=run_id) for argument in arguments]
    process = subprocess.run(
        [sys.executable, "-m", "evaldash", *arguments, "--store", location], capture_output=True, text=True
    )
    if process.returncode not in (0, 1, 3) or process.stderr:
        raise SystemExit(f"{arguments} exited with {process.returncode}:\n{process.stderr}")
    return process.stdout


def measure_command(arguments: list[str], location: str, proxy: Proxy) -> Measurement:
    proxy.requests.clear()
    start_time = time.perf_counter()
    run_command(arguments, location)
    return Measurement(time.perf_counter() - start_time, len(proxy.requests), proxy.count_round_trips())


def compute_median(measurements: list[Measurement]) -> Measurement:
    return Measurement(*(statistics.median_low(values) for values in zip(*measurements, strict=True)))


def create_stores(shape: Shape) -> None:
    """Create equal stores in `local` and at `STORE_URL`, a baseline file, and `candidate.csv`."""
    for location in ("local", STORE_URL):
        build_store(location, shape)
    query = f"SELECT suite, item_id, bucket, score FROM results WHERE run_id = 'run-{shape.runs - 1}'"
    Path("candidate.csv").write_text(run_command(["sql", query, "--format", "csv"], "local"))
    run_command(["baseline", "previous", "--by", "benchmark", "--reason", "benchmark"], "local")


def print_measurements(proxy: Proxy, round_count: int) -> None:
    print("| Command | Local | Warm | Ratio | Requests | Round trips | Cold | Requests | Round trips |")
    print("|---|" + "--:|" * 8)
    missed_targets = []
    for name, arguments in COMMANDS.items():
        run_command(arguments, "local")  # fills the local store's cache
        rounds = []
        for round_index in range(round_count):
            if round_index == 0 or name.startswith("gate"):
                shutil.rmtree(os.environ["EVALDASH_CACHE_DIR"], ignore_errors=True)
                cold = measure_command(arguments, STORE_URL, proxy)
            # The two alternate, so that other load on the machine affects both.
            local = measure_command(arguments, "local", proxy)
            rounds.append((local, measure_command(arguments, STORE_URL, proxy), cold))
        local, warm, cold = (compute_median(list(column)) for column in zip(*rounds, strict=True))
        ratio = warm.seconds / local.seconds
        print(
            f"| {name} | {local.seconds:.2f} s | {warm.seconds:.2f} s | {ratio:.2f} | {warm.request_count} "
            f"| {warm.round_trip_count} | {cold.seconds:.2f} s | {cold.request_count} "
            f"| {cold.round_trip_count} |",
            flush=True,
        )
        if ratio > MAX_WARM_RATIO:
            missed_targets.append(f"warm {name}")
        if name.startswith("gate") and cold.seconds > MAX_COLD_GATE_SECONDS:
            missed_targets.append(f"cold {name}")
    print(f"\nMissed targets: {', '.join(missed_targets) or 'none'}. Load average: {os.getloadavg()[0]:.1f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000)
    parser.add_argument("--items", type=int, default=1_000)
    parser.add_argument("--latency-ms", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for name in filter(is_provider_variable, list(os.environ)):
        del os.environ[name]
    with tempfile.TemporaryDirectory() as directory, run_minio(Path(directory)) as minio_port:
        os.chdir(directory)
        os.environ.update(build_environment(minio_port), EVALDASH_CACHE_DIR=f"{directory}/cache")
        create_stores(Shape(items=args.items, runs=args.runs))
        with Proxy(minio_port, latency_seconds=args.latency_ms / 1000) as proxy:
            os.environ.update(build_environment(proxy.port))
            print_measurements(proxy, args.rounds)


if __name__ == "__main__":
    main()
