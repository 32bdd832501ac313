"""The low-memory handling of long texts gives the same runs as the default."""

import json

import numpy as np
import pytest

from evaldash.readers import columns
from evaldash.readers.reading import read_results
from evaldash.readers.tables import json_lines
from evaldash.store.store import Store
from evaldash.store.writes import add_runs

SECRET = "sk-proj-" + "a1B2" * 8


@pytest.mark.parametrize("seed", range(4))
def test_chunked_texts_give_the_same_run(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    repeated_texts = ["", None, "é" * 40, "same", SECRET if seed % 2 else "other"]
    records = [
        {
            "item_id": f"q{index}",
            "score": int(rng.integers(2)),
            "topic": f"t{index % 3}",
            "input": f"question {index}",
            "output": rng.choice(repeated_texts) if rng.random() < 0.5 else rng.bytes(30).hex(),
        }
        for index in rng.permutation(60)
    ]
    path = tmp_path / "results.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    (expected_run,) = read_results(path).runs
    expected_details = expected_run.details

    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 500)
    monkeypatch.setattr(columns, "_LARGE_DICTIONARY_BYTES", 0)
    monkeypatch.setattr(columns, "_CHUNK_BYTES", 100)
    (run,) = read_results(path).runs
    assert run.details["input"].num_chunks > 1
    assert run.info.content_hash == expected_run.info.content_hash
    assert run.details.equals(expected_details)
    assert run.get_column("input").equals(expected_run.get_column("input"))

    store = Store(tmp_path / "store")
    add_runs(store, [run])
    assert store.load(store.catalog().find_run("latest")).details.equals(expected_details)
