"""The keys of baseline files and manifests, and the content hashes that identify stored runs."""

import hashlib
import json
from pathlib import Path

DATA_DIRECTORY = Path(__file__).parents[2] / "data"
MANIFEST_PATTERN = ".evaldash/runs/*/*/run.json"


def collect_key_paths(value, prefix=""):
    """Return the path of every key in the JSON `value`. The elements of a list share one path."""
    if isinstance(value, list):
        return {path for element in value for path in collect_key_paths(element, prefix)}
    key_paths = set()
    if isinstance(value, dict):
        for key, element in value.items():
            key_paths |= {prefix + key, *collect_key_paths(element, f"{prefix}{key}.")}
    return key_paths


def read_json_files(directory, pattern):
    return [json.loads(path.read_bytes()) for path in sorted(directory.glob(pattern))]


def test_stored_file_keys(demo_directory, assert_matches_snapshot):
    key_paths = {
        "baseline": collect_key_paths(read_json_files(demo_directory, "baselines/demo-safety.json")),
        "manifest": collect_key_paths(read_json_files(demo_directory, ".evaldash/runs/*safety*/*/run.json")),
    }
    assert_matches_snapshot("stored_file_keys", key_paths)


def test_content_hashes(cli, demo_directory, assert_matches_snapshot):
    for file_name in ("baseline.csv", "candidate.csv"):
        assert cli("ingest", DATA_DIRECTORY / file_name).exit_code == 0
    example_runs = [manifest["info"] for manifest in read_json_files(Path.cwd(), MANIFEST_PATTERN)]
    demo_runs = [manifest["info"] for manifest in read_json_files(demo_directory, MANIFEST_PATTERN)]

    hashes = {run["run_id"]: run["content_hash"] for run in [*example_runs, demo_runs[0], demo_runs[-1]]}
    demo_hashes = sorted(run["content_hash"] for run in demo_runs)
    hashes["all_demo_runs"] = hashlib.sha256("".join(demo_hashes).encode()).hexdigest()
    assert_matches_snapshot("content_hashes", hashes)
