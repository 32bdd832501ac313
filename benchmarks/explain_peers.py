"""Runs sliceline and pysubgroup on two results files. It needs its own environment.

Usage: explain_peers.py BASELINE CANDIDATE. Writes each peer's CPU seconds and top three slices as JSON.
Both search the items that pass in the baseline for conjunctions of up to two labels.
"""

import json
import sys
import time

import pandas as pd
import pysubgroup
from sliceline import Slicefinder

SLICE_COUNT = 3
MAX_CONDITIONS = 2


def run_sliceline(labels: pd.DataFrame, is_broken: pd.Series) -> list[list[str]]:
    finder = Slicefinder(k=SLICE_COUNT, max_l=MAX_CONDITIONS, alpha=0.95, min_sup=5, verbose=False)
    finder.fit(labels, is_broken.to_numpy(float))
    return [
        [f"{column} = {value}" for column, value in zip(labels, values, strict=True) if value is not None]
        for values in finder.top_slices_
    ]


def run_pysubgroup(labels: pd.DataFrame, is_broken: pd.Series) -> list[list[str]]:
    task = pysubgroup.SubgroupDiscoveryTask(
        labels.assign(is_broken=is_broken),
        pysubgroup.BinaryTarget("is_broken", True),
        pysubgroup.create_selectors(labels),
        qf=pysubgroup.StandardQF(0.5),
        result_set_size=SLICE_COUNT,
        depth=MAX_CONDITIONS,
    )
    return [
        [f"{selector.attribute_name} = {selector.attribute_value}" for selector in result[1].selectors]
        for result in pysubgroup.BeamSearch().execute(task).results
    ]


def main() -> None:
    baseline, candidate = map(pd.read_csv, sys.argv[1:])
    passing = candidate[baseline["score"] == 1]
    labels = passing.drop(columns=["item_id", "score"]).astype(object)
    results = {}
    for name, find_slices in ("sliceline", run_sliceline), ("pysubgroup", run_pysubgroup):
        start = time.process_time()
        slices = find_slices(labels, passing["score"] == 0)
        results[name] = {"seconds": time.process_time() - start, "slices": slices}
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
