"""Inspecting and corrupting stores."""

from dataclasses import fields

import numpy as np

from evaldash.store.store import Store


def dump_run(run):
    """Return everything in `run` as plain values that can be compared with `==`."""
    details = run.details
    return {
        "info": run.info,
        "item_ids": run.items.ids.to_pylist(),
        "buckets": run.items.bucket.to_pylist(),
        "fingerprints": run.items.fingerprint.tolist(),
        "holdout": run.items.holdout.tolist(),
        "items_digest": run.items.digest,
        "results": {metric: _dump_results(results) for metric, results in run.results.items()},
        "details": None if details is None else sorted(details.to_pylist(), key=repr),
    }


def dump_store(location):
    """Return `dump_run` of each live run in the store at `location`."""
    store = Store(location)
    return [dump_run(store.load(info)) for info in store.catalog().list_runs()]


def list_run_ids(location):
    return [run.run_id for run in Store(location).catalog().list_runs()]


def find_run_file(store_path, run_id, file_name="scores.parquet"):
    store = Store(store_path)
    return store.path / store.get_manifest(store.catalog().find_run(run_id)).get_file_key(file_name)


def read_file_tree(directory):
    """Return the content of every file under `directory`, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def truncate_file(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2])


def clear_file(path):
    path.write_bytes(b"")


def invert_one_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def _dump_results(results):
    # NaN is replaced because it is not equal to itself.
    return {
        field.name: np.nan_to_num(getattr(results, field.name), nan=np.inf).tolist()
        for field in fields(results)
    }
