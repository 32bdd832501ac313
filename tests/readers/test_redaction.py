"""Credentials are removed on import, so that no report, baseline, store or export contains them."""

import itertools
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evaldash.model import redaction
from evaldash.model.redaction import is_credential_name, redact_array, redact_run, redact_text
from evaldash.readers.reading import read_results
from tests.builders import write_csv

MARKER = "FAKE0"  # Every credential in this module contains it.
SECRET = MARKER * 5
API_KEY = f"sk-proj-{SECRET}"
URL = f"https://bot:{MARKER}@llm.example/v1"

TEXTS_WITH_CREDENTIALS = [
    *(prefix + SECRET for prefix in ("sk-", "sk_live_", "ghp_", "hf_", "gsk_", "xoxb-", "glpat-", "AIza")),
    *(prefix + SECRET for prefix in ("lsv2_", "github_pat_", "Bearer ", "/v1?api-key=", "OPENAI_API_KEY=")),
    f"eyJ{SECRET}.{SECRET}.{SECRET}",
    f"first line\\n{API_KEY}",
    f"run_{API_KEY}",
    URL,
    f"postgres://bot:p@{MARKER}@db.example/evals",
    f"Authorization: Basic {SECRET}",
    f"x-api-key: {SECRET}",
    f'```json\n{{"model": "small", "openai_key": "my {MARKER}"}}\n```',
    json.dumps(json.dumps({"password": MARKER})),
    str({"client_secret": MARKER}),
    f'{{"token": "{SECRET}"}}',
    f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n{SECRET}\n-----END RSA PRIVATE KEY-----",
]
ORDINARY_TEXTS = [
    "sorted(rows, key=operator.itemgetter(1))",
    "hf_hub_download_with_retries_v2(token=self.access_token)",
    "Bearer authentication, as in https://docs.example:8080/auth?page=introduction",
    "a risk-adjusted-return-over-12-months and sk-learn",
    "task-0123456789abcdef0123456789abcdef",
    "flores-en-sk-0001-devtest-sample",
    '{"max_tokens": 512, "answer_key": "B", "token": "Hello"}',
    '{"url":"http://llm.example:80","contact":"team@llm.example"}',
    'password = input("Enter password: ") or "none"',
    "sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
]


def build_rows(scores):
    """Return rows with a credential in every kind of field."""
    return [
        {
            "item_id": f"{URL}/q{index}" if index < 2 else f"q{index}",
            "score": score,
            "bucket": f"calls {URL}",
            "input": f"Use {API_KEY}",
            "output": TEXTS_WITH_CREDENTIALS[index % len(TEXTS_WITH_CREDENTIALS)],
            "openai_key": f"{MARKER}-{index % 2}",
            "anthropicKey": MARKER,
            "endpoint": URL,
            "model": URL,
            "grader": f"judge at {URL}",
        }
        for index, score in enumerate(scores)
    ]


def read_all_files(directory):
    """Return the content of all files under `directory` as one string, with Parquet files decoded."""
    paths = [path for path in directory.rglob("*") if path.is_file()]
    contents = [pq.read_table(p).to_pydict() if p.suffix == ".parquet" else p.read_bytes() for p in paths]
    return str([paths, contents])


@pytest.mark.parametrize("text", TEXTS_WITH_CREDENTIALS)
def test_credential_is_redacted(text):
    redacted = redact_text(f"It is {text} now")
    assert MARKER not in redacted
    assert redacted.startswith("It is ") and redacted.endswith(" now")
    assert redact_array(pa.array([f"It is {text} now", None, "ok"])).to_pylist() == [redacted, None, "ok"]


@pytest.mark.parametrize("text", ORDINARY_TEXTS)
def test_ordinary_text_is_unchanged(text):
    assert redact_text(text) == text


def test_redaction_is_idempotent_and_prefilter_misses_nothing():
    texts = TEXTS_WITH_CREDENTIALS + ORDINARY_TEXTS
    for first, separator, second in itertools.product(texts, ("", " ", ":"), texts):
        redacted = redact_text(first + separator + second)
        unfiltered = redaction._compile_credential_pattern().sub(
            lambda match: redaction._get_prefix(match) + redaction.REDACTED, redacted
        )
        assert unfiltered == redacted == redact_text(redacted)


def test_credential_names():
    credential_names = ["openai_key", "OPENAI_API_KEY", "config.token", "azureKey", "hf_token", "password"]
    ordinary_names = ["max_tokens", "answer_key", "key", "first_token", "sort_key", "author", "openai_model"]
    assert list(filter(is_credential_name, credential_names + ordinary_names)) == credential_names


def test_no_output_contains_a_credential(cli, tmp_path, tmp_path_factory):
    input_directory = tmp_path_factory.mktemp("inputs")
    baseline = write_csv(input_directory / "baseline.csv", build_rows([1] * 40), run_id=f"a {API_KEY}")
    candidate = write_csv(input_directory / "candidate.csv", build_rows([0] * 30 + [1] * 10))
    reports = [
        "--markdown",
        "comment.md",
        "--html",
        "page.html",
        "--json",
        "gate.json",
        "--junit",
        "gate.xml",
    ]
    results = [
        cli("ingest", baseline, "--label", f"proxy={URL}"),
        cli("baseline", "latest", "--by", "reviewer", "--reason", "First baseline"),
        cli("gate", candidate, *reports),
        cli("compare", baseline, candidate, "--format", "json"),
        cli("export", "export.csv"),
    ]
    assert [result.exit_code for result in results] == [0, 0, 1, 0, 0], [result.stderr for result in results]
    content = read_all_files(tmp_path) + str(results)
    assert "[redacted]llm.example" in content
    assert MARKER.lower() not in content.lower()


def test_error_message_does_not_quote_a_credential(cli, tmp_path):
    rows = [{"item_id": URL, "repeat": 1, "score": score} for score in (0, 1)]
    result = cli("ingest", write_csv(tmp_path / "duplicates.csv", rows))
    assert result.exit_code == 2
    assert "llm.example" in result.stderr
    assert MARKER not in result.stderr


def test_data_frame_is_redacted_like_a_file(tmp_path):
    rows = build_rows([1, 0, 1])
    (from_file,) = read_results(write_csv(tmp_path / "results.csv", rows)).runs
    (from_frame,) = read_results(pd.DataFrame(rows)).runs
    assert from_frame.details.equals(from_file.details)
    assert MARKER not in str([from_frame.info, from_frame.details.to_pydict()])
    assert redact_run(from_frame) is from_frame


def test_ids_that_differ_only_in_a_credential_keep_their_results(tmp_path):
    scores = {f"{API_KEY}a": 1, f"{API_KEY}b": 0, "a": 0.25, "z": 0.5}
    rows = [{"item_id": item_id, "score": score, "output": str(score)} for item_id, score in scores.items()]
    (run,) = read_results(write_csv(tmp_path / "forward.csv", rows)).runs
    (reversed_run,) = read_results(write_csv(tmp_path / "reversed.csv", rows[::-1])).runs
    item_ids = run.items.ids.to_pylist()
    assert item_ids == sorted(set(item_ids)) == reversed_run.items.ids.to_pylist()
    assert run.details["item_id"].to_pylist() == item_ids
    assert run.scores["score"].value.tolist() == list(map(float, run.get_column("output").to_pylist()))


def test_provenance_ignores_a_rotated_password_but_not_another_host(tmp_path):
    def read_grader(url):
        (run,) = read_results(write_csv(tmp_path / "results.csv", [1], grader=url)).runs
        return run.info.provenance["grader"]

    assert read_grader("https://bot:old@a.example") == read_grader("https://bot:new@a.example")
    assert read_grader("https://bot:old@a.example") != read_grader("https://bot:old@b.example")


def test_id_derived_from_the_input_omits_a_short_password(tmp_path):
    rows = [{"input": f'{{"password": "{MARKER}"}}', "score": 1}]
    (run,) = read_results(write_csv(tmp_path / "results.csv", rows)).runs
    assert MARKER.lower() not in run.items.ids[0].as_py().lower()
