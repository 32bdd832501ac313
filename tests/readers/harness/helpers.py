"""Accessors that present a harness log's run in a form that is easy to assert on."""

import numpy as np

from evaldash.readers.reading import read_results


def read_single_run(source):
    (run,) = read_results(source).runs
    return run


def read_notes(path):
    return " ".join(read_results(path).notes)


def get_means(run):
    return {name: summary.mean for name, summary in run.info.summaries.items()}


def get_item_scores(run):
    """Return the primary score by item id, with None for an item that has no score."""
    scores = run.scores[run.info.primary].value
    item_ids = run.items.ids.to_pylist()
    return {
        item_id: None if np.isnan(score) else score for item_id, score in zip(item_ids, scores, strict=True)
    }


def count_rows_by_status(run):
    """Return the numbers of ok, error and skipped rows of the primary metric."""
    return np.bincount(run.results[run.info.primary].status, minlength=3).tolist()


def list_stored_runs(cli, *options):
    return cli("runs", *options, "--format", "json").json["runs"]
