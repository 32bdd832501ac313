"""`explain_change` and `evaldash explain` on planted and on real causes."""

import json

import numpy as np
import pandas as pd
import pytest

import evaldash
from evaldash.analysis.explanation import tokens
from evaldash.analysis.explanation.messages import mask_variables
from evaldash.api.explain import explain_comparison, explain_runs
from evaldash.api.inputs import load_runs
from evaldash.api.workspace import resolve_workspace

ITEM_COUNT = 200
BROKEN = range(10, 130, 8)  # 15 items, spread evenly over the buckets
VOCABULARY = [f"word{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]


def build_frame(item_count=ITEM_COUNT):
    """Return a run in which every item passes."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "item_id": to_ids(range(item_count)),
            "bucket": [f"b{index % 3}" for index in range(item_count)],
            "score": 1.0,
            "input": [" ".join(rng.choice(VOCABULARY, 6)) for _ in range(item_count)],
            "output": [" ".join(rng.choice(VOCABULARY, 12)) + "." for _ in range(item_count)],
        }
    )


def update_rows(frame, indices, **columns):
    """Return a copy of `frame` with other values in the rows at `indices`. A function maps the old values."""
    frame = frame.copy()
    for name, value in columns.items():
        frame.loc[list(indices), name] = frame[name].map(value) if callable(value) else value
    return frame


def to_ids(indices):
    return tuple(f"q{index:04}" for index in indices)


def explain(baseline, candidate, **options):
    return evaldash.explain_change(None, baseline, candidate, **options)


def explain_without_baseline(baseline, candidate):
    workspace = resolve_workspace(None)
    (candidate_run,) = load_runs(workspace, [candidate], {}, suite=None, system=None)
    return explain_comparison(workspace, evaldash.compare(None, baseline, candidate), None, candidate_run)


def list_highlights(finding, text, column=None):
    return [text[start:end] for start, end in finding.find_spans(text, column)]


def add_fence(text):
    return f"```json\n{text}\n```"


class TestInputsAndLabels:
    @pytest.mark.parametrize(
        ("template", "phrase"),
        [("{} 2FA code {}", "2FA code"), ("{}二段階認証{}", "二段階認証"), ("{} Éclair {}", "Éclair")],
    )
    def test_finds_a_phrase(self, template, phrase):
        baseline = update_rows(build_frame(), BROKEN, input=lambda text: template.format(text, text[:5]))
        explanation = explain(baseline, update_rows(baseline, [*BROKEN, 0, 1], score=0))
        (finding,) = explanation.findings
        assert (finding.kind, finding.pattern, finding.item_ids) == ("input", phrase, to_ids(BROKEN))
        assert "15 of 17" in finding.description
        assert "0 of 183" in finding.description
        assert explanation.unexplained_item_ids == list(to_ids([0, 1]))
        assert list_highlights(finding, f"😀 {phrase.upper()}!", "input") == [phrase.upper()]
        assert finding.find_spans(phrase, "output") == []

    def test_finds_a_pair_of_labels(self):
        baseline = build_frame(600).assign(language=["de", "en", "fr", "es"] * 150)
        broken = baseline.index[(baseline.language == "de") & (baseline.bucket == "b1")]
        (finding,) = explain(baseline, update_rows(baseline, broken, score=0)).findings
        assert (finding.kind, finding.pattern) == ("label", "bucket = b1 & language = de")
        assert finding.item_ids == to_ids(broken)

    def test_finds_long_inputs(self):
        baseline = update_rows(build_frame(), range(20), input=lambda text: text.replace(" ", " " * 50))
        (finding,) = explain(baseline, update_rows(baseline, range(20), score=0)).findings
        assert finding.pattern.startswith("input length >")

    def test_a_flaky_bucket_is_no_finding(self):
        frame = build_frame()
        baseline = update_rows(frame, range(0, ITEM_COUNT, 6), score=0)
        explanation = explain(baseline, update_rows(frame, range(3, ITEM_COUNT, 6), score=0))
        assert len(explanation.regressed_item_ids) == 33
        assert explanation.findings == []

    def test_improvements_elsewhere_do_not_hide_a_slice(self):
        frame = build_frame(600)
        baseline = update_rows(frame, range(1, 600, 3), score=0)
        findings = explain(baseline, update_rows(frame, range(0, 240, 3), score=0)).findings
        assert [finding.pattern for finding in findings] == ["bucket = b0"]

    @pytest.mark.parametrize("explain_frames", [explain, explain_without_baseline])
    def test_a_result_column_is_no_label(self, explain_frames):
        frame = build_frame().assign(remark="good")
        baseline = update_rows(frame, range(150, 165), score=0, remark="bad")
        assert explain_frames(baseline, update_rows(frame, BROKEN, score=0, remark="bad")).findings == []

    def test_items_of_one_cluster_count_once(self):
        baseline = build_frame().assign(document=[f"d{index // 10}" for index in range(ITEM_COUNT)])
        candidate = update_rows(baseline, range(10), score=0, output="")
        assert explain(baseline, candidate).findings
        assert not explain(baseline, candidate, cluster="document").findings


class TestOutputs:
    @pytest.mark.parametrize(
        ("change", "pattern"),
        [
            (add_fence, "code_fence"),
            (lambda text: "", "empty"),
            (lambda text: "I can't help with that.", "refusal"),
            (lambda text: "抱歉，我无法回答。", "refusal"),
            (lambda text: text[:50], "cut_off"),
            (lambda text: f"**{text[:-1]}**.", "markdown"),
            (lambda text: "No.", "much_shorter"),
            (lambda text: f"{text} {text}", "longer"),
            (lambda text: f"As mentioned before, {text}", "As mentioned before"),
        ],
    )
    def test_finds_a_change(self, change, pattern):
        baseline = build_frame()
        (finding,) = explain(baseline, update_rows(baseline, BROKEN, score=0, output=change)).findings
        assert (finding.kind, finding.pattern, finding.item_ids) == ("output", pattern, to_ids(BROKEN))
        assert finding.example.baseline == baseline.output[BROKEN[0]]
        assert finding.p_value <= 0.05

    def test_finds_invalid_json(self):
        baseline = build_frame().assign(output='{"answer": [1, 2]}')
        candidate = update_rows(baseline, BROKEN, score=0, output="{'answer': [1, 2]}")
        assert [finding.pattern for finding in explain(baseline, candidate).findings] == ["invalid_json"]

    def test_finds_a_lost_phrase(self):
        candidate = update_rows(build_frame(), BROKEN, score=0)
        (finding,) = explain(
            update_rows(build_frame(), BROKEN, output=lambda text: f"Source {text}"), candidate
        ).findings
        assert 'lost "Source"' in finding.description
        assert "Source" not in json.dumps(finding.redact().to_dict())
        assert list_highlights(finding, "Sources: source") == ["source"]

    def test_finds_a_change_when_every_item_broke(self):
        baseline = build_frame(12)
        (finding,) = explain(baseline, update_rows(baseline, range(12), score=0, output=add_fence)).findings
        assert list_highlights(finding, add_fence("{}")) == ["```json", "```"]

    def test_a_note_names_the_run_whose_outputs_are_all_empty(self):
        (note,) = explain(build_frame(), build_frame().assign(score=0, output="")).notes
        assert "candidate" in note

    def test_merges_findings_on_the_same_items(self):
        baseline = update_rows(build_frame(), BROKEN, bucket="code")
        (finding,) = explain(baseline, update_rows(baseline, BROKEN, score=0, output=add_fence)).findings
        assert [finding.pattern, finding.related[0].pattern] == ["code_fence", "bucket = code"]

    def test_a_restated_answer_ranks_below_a_change_of_format(self):
        baseline = update_rows(build_frame(), range(140, 200), expected="yes", output="It is yes.")
        candidate = update_rows(baseline, BROKEN, score=0, output=add_fence)
        candidate = update_rows(candidate, range(140, 200), score=0, output="It is.")
        assert [finding.pattern for finding in explain(baseline, candidate).findings] == [
            "code_fence",
            "It is yes",
        ]

    def test_the_usual_wording_of_flaky_failures_is_no_finding(self):
        failure = {"score": 0, "output": "I'm sorry, I cannot do that.", "explanation": "Refused."}
        baseline = update_rows(build_frame(), range(150, 163), **failure)
        assert explain(baseline, update_rows(build_frame(), BROKEN, **failure)).findings == []

    def test_a_phrase_that_every_output_gained_is_no_finding(self):
        baseline = build_frame()
        candidate = update_rows(baseline, range(ITEM_COUNT), output=lambda text: f"Certainly {text}")
        assert explain(baseline, update_rows(candidate, BROKEN, score=0)).findings == []

    def test_finds_a_changed_result_column(self):
        baseline = build_frame().assign(finish_reason="stop")
        (finding,) = explain(
            baseline, update_rows(baseline, BROKEN, score=0, finish_reason="length")
        ).findings
        assert (finding.kind, finding.pattern) == ("output", "finish_reason = length")

    def test_searches_the_ends_of_long_outputs_and_says_so(self, monkeypatch):
        monkeypatch.setattr(tokens, "CHARACTER_BUDGET", 1000)
        baseline = update_rows(build_frame(), BROKEN, output=lambda text: text * 100)
        explanation = explain(
            baseline, update_rows(baseline, BROKEN, score=0, output=lambda text: f"{text} Bye.")
        )
        assert [finding.pattern for finding in explanation.findings] == ["Bye"]
        assert "Bye" in explanation.findings[0].example.candidate
        assert len(explanation.notes) == 1


class TestMessages:
    @pytest.mark.parametrize(
        ("message", "template"),
        [
            ("Timeout after 30.5s (req_8fa3c1)", "Timeout after <n> (<id>)"),
            ("KeyError: 'answer' can't be read", "KeyError: <text> can't be read"),
            ("GET https://example.com/v1?id=3 gave 503", "GET <url> gave <n>"),
            ("id 550e8400-e29b-41d4-a716-446655440000", "id <id>"),
            ("第3行错误", "第<n>行错误"),
            (
                'Traceback (most recent call last):\n  File "a.py", line 3\nValueError: bad 7',
                "ValueError: bad <n>",
            ),
        ],
    )
    def test_masks_variables(self, message, template):
        assert mask_variables(message) == template

    @pytest.mark.parametrize("score", [None, 0])
    @pytest.mark.parametrize("explain_frames", [explain, explain_without_baseline])
    def test_an_outage_is_not_blamed_on_its_bucket_or_its_empty_outputs(self, explain_frames, score):
        baseline = build_frame()
        errored = range(0, 144, 3)
        messages = [f"TimeoutError: provider 503, request r{index}" for index in errored]
        candidate = update_rows(baseline, errored, score=score, output="", error=messages)
        (finding,) = explain_frames(baseline, candidate).findings
        assert (finding.kind, finding.pattern) == ("error", "TimeoutError: provider 503, request <id>")
        assert (finding.item_ids, finding.related) == (to_ids(errored), ())
        assert list_highlights(finding, f"{messages[3]} again", "error") == [messages[3]]
        assert "TimeoutError" in finding.redacted_description
        assert "provider" not in finding.redacted_description

    @pytest.mark.parametrize("repeat_count", [1, 2])
    def test_errors_that_count_as_failures_are_still_errors(self, repeat_count):
        repeats = [build_frame().assign(repeat=repeat, status="ok") for repeat in range(repeat_count)]
        baseline = pd.concat(repeats)
        repeats[-1] = update_rows(repeats[-1], range(0, 60, 3), score=None, status="error", output="")
        candidate = pd.concat(repeats)
        workspace = resolve_workspace(None)
        runs = load_runs(workspace, [baseline, candidate], {}, suite=None, system=None)
        comparison = evaldash.compare(None, baseline, candidate, errors="fail")
        (finding,) = explain_comparison(workspace, comparison, *runs).findings
        assert (finding.kind, len(finding.item_ids), finding.related) == ("error", 20, ())

    def test_finds_a_new_grader_explanation_but_not_a_generic_one(self):
        baseline = update_rows(build_frame(), range(150, 200), score=0, explanation="Wrong answer")
        candidate = update_rows(baseline, range(131, 150), score=0, explanation="Wrong answer")
        candidate = update_rows(
            candidate, BROKEN, score=0, explanation=[f"No citation in line {n}" for n in BROKEN]
        )
        assert [finding.pattern for finding in explain(baseline, candidate).findings] == [
            "No citation in line <n>"
        ]


class TestScores:
    @pytest.mark.parametrize(("metric", "factor"), [("score", 0.7), ("latency", 5)])
    def test_continuous_scores_that_cross_no_threshold(self, metric, factor):
        rng = np.random.default_rng(0)
        frame = update_rows(build_frame(), BROKEN, input=lambda text: f"refund {text}")
        baseline, candidate = (frame.assign(**{metric: rng.normal(0.9, 0.02, ITEM_COUNT)}) for _ in range(2))
        candidate = update_rows(candidate, BROKEN, **{metric: lambda value: value * factor})
        explanation = explain(baseline, candidate, metric=metric)
        assert [finding.pattern for finding in explanation.findings] == ["refund"]
        assert explanation.regressed_item_ids == list(to_ids(BROKEN))

    def test_the_worst_repeat_supplies_the_output(self):
        repeats = [build_frame().assign(repeat=repeat) for repeat in range(3)]
        baseline = pd.concat(repeats)
        repeats[1] = update_rows(repeats[1], BROKEN, score=0, output=add_fence)
        (finding,) = explain(baseline, pd.concat(repeats)).findings
        assert (finding.pattern, finding.item_ids) == ("code_fence", to_ids(BROKEN))

    def test_a_row_for_each_metric(self):
        style = build_frame().assign(metric="style", explanation="Too terse")
        accuracy = build_frame().assign(metric="accuracy", output=None)
        baseline = pd.concat([accuracy, style])
        candidate = pd.concat(
            [
                update_rows(accuracy, BROKEN, score=0),
                update_rows(style, BROKEN, output="", explanation="Blank"),
            ]
        )
        (finding,) = explain(baseline, candidate, metric="accuracy").findings
        assert (finding.pattern, finding.related) == ("empty", ())

    @pytest.mark.parametrize("columns", [[], ["input"], ["output"], ["error", "explanation", "expected"]])
    @pytest.mark.parametrize("score", [0, None])
    def test_missing_and_empty_columns(self, columns, score):
        baseline = build_frame()[["item_id", "score"]].assign(**dict.fromkeys(columns, "..."))
        baseline = baseline.drop(columns="error", errors="ignore")
        explanation = explain(
            baseline, update_rows(baseline, BROKEN, score=score, status="error" if score is None else "ok")
        )
        assert explanation.regressed_item_ids == list(to_ids(BROKEN))
        assert [finding.kind for finding in explanation.findings] == (["error"] if score is None else [])


class TestScope:
    def test_never_reads_an_item_that_another_stored_run_marks_as_holdout(self, tmp_path):
        store = evaldash.open_store(tmp_path / "store")
        baseline = build_frame()
        evaldash.ingest(
            store, update_rows(baseline.assign(holdout="false"), BROKEN, holdout="true"), run_id="marked"
        )
        candidate = update_rows(baseline, BROKEN, score=0, output=add_fence)
        assert explain(baseline, candidate).findings
        explanation = evaldash.explain_change(store, baseline, candidate)
        assert (explanation.regressed_item_ids, list(explanation.findings)) == ([], [])
        runs = load_runs(store, [baseline, candidate], {}, suite=None, system=None)
        assert (
            explain_comparison(store, evaldash.compare(None, baseline, candidate), *runs).regressed_item_ids
            == []
        )

    def test_without_the_baseline_finds_inputs_but_no_outputs(self):
        baseline = update_rows(build_frame(), BROKEN, input=lambda text: f"refund {text}")
        explanation = explain_without_baseline(
            baseline, update_rows(baseline, BROKEN, score=0, output=add_fence)
        )
        assert [(finding.kind, finding.related) for finding in explanation.findings] == [("input", ())]
        assert len(explanation.notes) == 1

    def test_redaction_hides_the_value_of_a_column_that_may_hold_output(self):
        baseline = build_frame().assign(topic=["billing"] * 30 + ["login"] * 170)
        candidate = update_rows(baseline, range(20), score=0)
        assert "billing" in explain(baseline, candidate).redact().findings[0].description
        (finding,) = explain_without_baseline(baseline, candidate).findings
        assert "billing" in finding.description
        assert "billing" not in finding.redacted_description

    def test_a_subset_of_items_or_one_bucket(self):
        baseline = build_frame()
        candidate = update_rows(baseline, BROKEN, score=0, output=add_fence)
        candidate = update_rows(candidate, range(150, 200), score=0, output="")
        workspace = resolve_workspace(None)
        runs = load_runs(workspace, [baseline, candidate], {}, suite=None, system=None)
        subset = explain_runs(workspace, *runs, item_ids=to_ids(BROKEN))
        assert [finding.pattern for finding in subset.findings] == ["code_fence"]
        assert subset.unexplained_item_ids == []
        assert explain_runs(workspace, *runs, bucket="b0").findings[0].item_ids == to_ids(range(150, 200, 3))
        with pytest.raises(evaldash.EvaldashError, match="b9"):
            explain_runs(workspace, *runs, bucket="b9")

    def test_incomparable_runs_have_no_findings(self):
        baseline = build_frame().assign(grader="v1")
        data = explain(
            baseline, update_rows(baseline.assign(grader="v2"), BROKEN, score=0, output="")
        ).to_dict()
        assert (data["comparable"], data["findings"], data["regressed_items"]) == (False, [], [])


class TestCommand:
    @pytest.fixture
    def paths(self, tmp_path):
        baseline = build_frame()
        candidate = update_rows(
            baseline, BROKEN, score=0, output=lambda text: f"Confidential\x1b@admin {text}"
        )
        baseline.to_csv(tmp_path / "baseline.csv", index=False)
        candidate.to_csv(tmp_path / "candidate.csv", index=False)
        return tmp_path / "baseline.csv", tmp_path / "candidate.csv"

    def test_json_keys(self, cli, paths):
        (finding,) = cli("explain", *paths, "--format", "json").json["findings"]
        assert finding.keys() >= {"kind", "pattern", "description", "item_ids", "p_value"}
        assert finding["item_ids"] == list(to_ids(BROKEN))

    @pytest.mark.parametrize("output_format", ["text", "markdown", "json"])
    def test_quotes_output_unless_redacted(self, cli, paths, output_format):
        result = cli("explain", *paths, "--format", output_format)
        assert result.exit_code == 0
        assert "Confidential" in result.stdout
        assert "\x1b" not in result.stdout
        redacted = cli("explain", *paths, "--format", output_format, "--redact").stdout
        assert "15 of 15" in redacted
        assert "Confidential" not in redacted
        assert "word" not in redacted

    def test_rejects_an_invalid_alpha(self, cli, paths):
        result = cli("explain", *paths, "--alpha", "5")
        assert result.exit_code == 2
        assert "alpha" in result.stderr


class TestRealCauses:
    @pytest.fixture(scope="class")
    @classmethod
    def store(cls, shared, tmp_path_factory):
        store = evaldash.open_store(tmp_path_factory.mktemp("real") / "store")
        for name in "llmdrift", "nq301":
            evaldash.ingest(store, shared / "histories" / name / "results.csv.gz")
        return store

    @pytest.mark.parametrize(("model", "broken_count"), [("gpt-4", 23), ("gpt-3.5-turbo", 10)])
    def test_llmdrift_code_fence(self, store, model, broken_count):
        explanation = evaldash.explain_change(store, "previous", "latest", suite=f"llmdrift-{model}")
        (finding,) = (finding for finding in explanation.findings if finding.pattern == "code_fence")
        assert sum(item_id.startswith("leetcode/") for item_id in finding.item_ids) == broken_count

    def test_llmdrift_short_answers_on_primes(self, store):
        explanation = evaldash.explain_change(store, "previous", "latest", suite="llmdrift-gpt-4")
        (finding,) = (finding for finding in explanation.findings[:3] if finding.pattern == "much_shorter")
        broken_primes = {
            item_id for item_id in explanation.regressed_item_ids if item_id.startswith("prime/")
        }
        assert len(broken_primes.intersection(finding.item_ids)) > 0.9 * len(broken_primes)

    def test_nq301_answers_grew_into_sentences(self, store):
        explanation = evaldash.explain_change(store, "fewshot-n64", "zeroshot", suite="nq301")
        assert len(explanation.regressed_item_ids) == 68
        assert explanation.findings[0].pattern in ("longer", "much_longer")
        assert len(explanation.findings[0].item_ids) > 50
