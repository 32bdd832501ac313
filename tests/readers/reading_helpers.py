"""Helpers that read a table from inline content and summarize the resulting runs."""

import shlex
from datetime import UTC, datetime

import pytest

from evaldash.errors import InputError
from evaldash.model.metric import Status
from evaldash.model.read_options import ReadOptions
from evaldash.questions import AmbiguousInputError
from evaldash.readers.reading import read_results
from evaldash.readers.source import Source

NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)


def read_content(content, file_name=None, **options):
    """Read `content`: text in which ` / ` is a line break, bytes, or any source that `read_results`
    accepts."""
    if isinstance(content, str):
        file_name = file_name or ("results.json" if content[0] in "[{" else "results.csv")
        content = (content.replace(" / ", "\n") + "\n").encode()
    source = Source.from_bytes(file_name or "results.csv", content) if isinstance(content, bytes) else content
    return read_results(source, ReadOptions(**options), now=NOW)


def read_single_run(content, file_name=None, **options):
    """Return the only run in `content`."""
    (run,) = read_content(content, file_name, **options).runs
    return run


def get_read_error(content, file_name=None, error_type=InputError, **options):
    """Return the message of the error that reading `content` raises. Its type must be `error_type`."""
    with pytest.raises(InputError) as exc_info:
        read_content(content, file_name, **options)
    assert type(exc_info.value) is error_type, str(exc_info.value)
    return str(exc_info.value)


def get_question(content, file_name=None, **options):
    """Return the `AmbiguousInputError` that reading `content` raises."""
    with pytest.raises(AmbiguousInputError) as exc_info:
        read_content(content, file_name, **options)
    return exc_info.value


def get_choice_arguments(content, file_name=None, **options):
    """Return the read arguments of each choice in the question about `content`."""
    return [choice.arguments for choice in get_question(content, file_name, **options).choices]


def get_scores(run, metric=None):
    """Return each item's score for `metric` by item id, or the name of its status if it has no score."""
    item_scores = run.scores[metric or run.info.primary]
    item_ids = run.items.ids.to_pylist()
    return {
        item_id: round(float(value), 9) if status == Status.OK else Status(status).name.lower()
        for item_id, value, status in zip(item_ids, item_scores.value, item_scores.status, strict=True)
    }


def read_scores_by_run(content, file_name=None, **options):
    """Return the primary scores of each run in `content`, by run id."""
    return {run.info.run_id: get_scores(run) for run in read_content(content, file_name, **options).runs}


def extract_commands(stderr):
    """Return the arguments of each command that a question printed, as a shell would split them."""
    return [shlex.split(line)[1:] for line in stderr.splitlines() if line.startswith("    evaldash ")]


def get_run_score(run):
    """Return the primary score of `run`, an element of `runs` in a command's JSON output."""
    return run["metrics"][run["primary"]]
