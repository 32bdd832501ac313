"""Writers of one synthetic quiz in every harness format, with fake credentials where real ones occur."""

import csv
import hashlib
import json
import zipfile
from dataclasses import dataclass
from xml.sax.saxutils import quoteattr

PASSWORD = "hunter-fake-hunter"  # Recognizable only by its field name or position.
API_KEY = "sk-proj-" + "FAKE0" * 8  # Recognizable by its format.
ERROR_MESSAGE = f"401: the key {API_KEY} was refused at https://bot:{PASSWORD}@llm.example/v1"
SETTINGS = {"api_key": PASSWORD, "base_url": "https://private-endpoint.example"}
FILE_TIMESTAMP = "2026-03-01T10-00-00.123456"
TIMESTAMP = "2026-03-01T10:00:00+00:00"


@dataclass(frozen=True)
class Case:
    question: str
    answer: str
    passed: bool | None  # None means that the attempt errored.
    topic: str = "rivers"

    @property
    def output(self):
        return self.answer if self.passed else "No idea"


QUIZ = [
    Case("Which river runs through Vienna?", "Danube", True),
    Case("Which river runs through Cairo?", "Nile", False),
    Case("How high is Mont Blanc?", "4,806 m", None, "peaks"),
    Case("Where is Ben Nevis?", "Scotland", True, "peaks"),
    Case("Where is Denali?", "Alaska", True, "peaks"),
]


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1))
    return path


def write_json_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def write_csv_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return path


def build_inspect_sample(sample_id, case):
    sample = {
        "id": sample_id,
        "epoch": 1,
        "input": case.question,
        "target": case.answer,
        "metadata": {"topic": case.topic, "api_key": PASSWORD, "note": API_KEY},
        "events": [{"event": "model", "config": SETTINGS}],
        "output": {"completion": case.output},
        "working_time": 1.5,
        "model_usage": {"acme/small": {"total_cost": 0.02}, "acme/judge": {"total_cost": 0.5}},
    }
    if case.passed is None:
        sample["error"] = {"message": ERROR_MESSAGE, "traceback": PASSWORD}
    else:
        sample["scores"] = {"quiz": {"value": "C" if case.passed else "I"}}
    return sample


def build_inspect_log(cases):
    samples = [build_inspect_sample(sample_id, case) for sample_id, case in enumerate(cases, 1)]
    spec = {
        "eval_id": "eval-1",
        "task_id": "task-1",
        "task": "quiz",
        "created": TIMESTAMP,
        "model": "acme/small",
        "model_args": SETTINGS,
        "metadata": {"team": "maps", "token": PASSWORD},
        "revision": {"commit": "abc1234", "origin": f"https://bot:{PASSWORD}@git.example/quiz"},
        "dataset": {"samples": len(cases)},
        "scorers": [{"name": "quiz", "options": {"model": "acme/judge", **SETTINGS}}],
    }
    results = {
        "total_samples": len(cases),
        "completed_samples": sum(case.passed is not None for case in cases),
    }
    return {"version": 2, "status": "success", "eval": spec, "results": results, "samples": samples}


def write_inspect_archive(path, log, compression=zipfile.ZIP_ZSTANDARD):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("_journal/start.json", json.dumps({"version": 2, "eval": log["eval"]}))
        for sample in log["samples"]:
            archive.writestr(f"samples/{sample['id']}_epoch_{sample['epoch']}.json", json.dumps(sample))
        if log["status"] != "started":
            header = {key: value for key, value in log.items() if key != "samples"}
            archive.writestr("header.json", json.dumps(header))
    return path


def write_inspect_eval(directory, cases=QUIZ):
    return write_inspect_archive(directory / "quiz.eval", build_inspect_log(cases))


def write_inspect_json(directory, cases=QUIZ):
    return write_json(directory / "quiz.json", build_inspect_log(cases))


def build_promptfoo_rows(cases, column=0):
    return [
        {
            "provider": {"id": f"acme:model-{column}", "config": SETTINGS},
            "prompt": {"raw": f"{case.question} (login: {PASSWORD})", "label": "plain"},
            "promptIdx": column,
            "testIdx": index,
            "testCase": {
                "vars": {"question": case.question, "apiKey": PASSWORD},
                "assert": [{"type": "contains", "value": case.answer}],
                "metadata": {"topic": case.topic},
            },
            "success": bool(case.passed),
            "score": float(bool(case.passed)),
            "failureReason": {True: 0, False: 1, None: 2}[case.passed],
            "error": {True: None, False: "Expected the answer", None: ERROR_MESSAGE}[case.passed],
            "response": {"output": case.output},
            "latencyMs": 1500,
            "cost": 0.02,
        }
        for index, case in enumerate(cases)
    ]


def write_promptfoo_json(directory, cases=QUIZ):
    stats = {
        "successes": sum(case.passed is True for case in cases),
        "errors": sum(case.passed is None for case in cases),
    }
    stats["failures"] = len(cases) - sum(stats.values())
    results = {"version": 3, "timestamp": TIMESTAMP, "results": build_promptfoo_rows(cases), "stats": stats}
    config = {"description": "quiz", "env": SETTINGS}
    return write_json(directory / "quiz.json", {"evalId": "eval-1", "results": results, "config": config})


def write_promptfoo_jsonl(directory, cases=QUIZ):
    return write_json_lines(directory / "quiz.jsonl", build_promptfoo_rows(cases))


def write_promptfoo_csv(directory, cases=QUIZ):
    status = {True: "PASS", False: "FAIL", None: "ERROR"}
    rows = [
        [
            case.question,
            PASSWORD,
            ERROR_MESSAGE if case.passed is None else case.output,
            status[case.passed],
            int(bool(case.passed)),
        ]
        for case in cases
    ]
    return write_csv_rows(
        directory / "quiz.csv", [["question", "apiKey", "[acme] plain", "Status", "Score"], *rows]
    )


def build_lm_eval_rows(cases, metric="exact_match", filter_name="none"):
    return [
        {
            "doc_id": index,
            "doc": {"question": case.question},
            "target": case.answer,
            "arguments": {"gen_args_0": {"arg_0": case.question, "arg_1": {"until": ["\n"]}}},
            "resps": [[case.output]],
            "filter": filter_name,
            "metrics": [metric],
            "doc_hash": hashlib.sha256(case.question.encode()).hexdigest(),
            metric: float(bool(case.passed)),
        }
        for index, case in enumerate(cases)
    ]


def write_lm_eval_tasks(directory, tasks, **overrides):
    for task, rows in tasks.items():
        write_json_lines(directory / f"samples_{task}_{FILE_TIMESTAMP}.jsonl", rows)
    summary = {
        "results": {task: {} for task in tasks},
        "configs": {task: {"metadata": SETTINGS} for task in tasks},
        "n-shot": dict.fromkeys(tasks, 0),
        "n-samples": {task: {"effective": len({row["doc_id"] for row in tasks[task]})} for task in tasks},
        "config": {"model_args": f"api_key={PASSWORD}"},
        "model_name": "acme/small",
        "date": 1772359200,
    }
    return write_json(directory / f"results_{FILE_TIMESTAMP}.json", summary | overrides)


def write_lm_eval(directory, cases=QUIZ):
    return write_lm_eval_tasks(
        directory, {"geo_quiz": build_lm_eval_rows([case for case in cases if case.passed is not None])}
    )


def write_junit(directory, cases=QUIZ):
    outcome = {
        True: "",
        False: f'<failure message="No idea">client = Client({PASSWORD})</failure>',
        None: f"<error message={quoteattr(ERROR_MESSAGE)}/>",
    }
    tests = "\n".join(
        f'<testcase classname="{case.topic}" name={quoteattr(case.question)} time="1.5">'
        f"{outcome[case.passed]}<system-out>{PASSWORD}</system-out></testcase>"
        for case in cases
    )
    (directory / "quiz.xml").write_text(
        f'<?xml version="1.0"?>\n<testsuites><testsuite name="pytest" timestamp="{TIMESTAMP}"><properties>'
        f'<property name="model" value="acme/small"/><property name="db.login" value="{PASSWORD}"/>'
        f"</properties>\n{tests}</testsuite></testsuites>"
    )
    return directory / "quiz.xml"


def build_deepeval_run(cases):
    def build_metric_result(case):
        outcome = {"error": ERROR_MESSAGE} if case.passed is None else {"score": float(case.passed)}
        return {"name": "Right", "threshold": 0.5, "success": bool(case.passed), **outcome}

    tests = [
        {
            "name": f"test_case_{index}",
            "input": case.question,
            "actualOutput": case.output,
            "expectedOutput": case.answer,
            "tags": [case.topic],
            "success": bool(case.passed),
            "metricsData": [build_metric_result(case)],
        }
        for index, case in enumerate(cases)
    ]
    passed = sum(bool(case.passed) for case in cases)
    totals = {"testPassed": passed, "testFailed": len(cases) - passed}
    return {"testCases": tests, "metricsScores": [], "hyperparameters": SETTINGS, **totals}


def write_deepeval(directory, cases=QUIZ):
    return write_json(directory / "test_run_20260301_100000.json", {"testRunData": build_deepeval_run(cases)})


def build_openai_lines(cases):
    config = {"eval_spec": {"cls": "evals.elsuite.basic.match:Match"}, "command": f"oaieval {PASSWORD}"}
    spec = {"completion_fns": ["acme/small"], "eval_name": "quiz.dev.v0", "run_id": "run-1"}
    scored = [case.passed for case in cases if case.passed is not None]
    lines = [
        {"spec": spec | {"created_at": "2026-03-01 10:00:00", "run_config": config}},
        {"final_report": {"accuracy": sum(scored) / len(scored), "usage_total_tokens": 9 * len(cases)}},
    ]
    for index, case in enumerate(cases):
        call = {"prompt": case.question, "sampled": [case.output], "usage": {"total_tokens": 9}}
        events = {"sampling": call}
        if case.passed is None:
            events["error"] = {"type": "AuthError", "message": ERROR_MESSAGE}
        else:
            events["match"] = {"correct": case.passed, "expected": case.answer}
        for event_type, data in events.items():
            lines.append({"sample_id": f"quiz.dev.{index}", "type": event_type, "data": data})
    return lines


def write_openai_evals(directory, cases=QUIZ):
    return write_json_lines(directory / "quiz.log", build_openai_lines(cases))


def write_every_eval_ever(directory, cases=QUIZ):
    common_fields = {"schema_version": "0.3.0", "evaluation_id": "quiz/acme/1772359200"}
    result_fields = {"evaluation_name": "quiz", "evaluation_result_id": "accuracy"}
    rows = [
        {
            **common_fields,
            **result_fields,
            "model_id": "acme/small",
            "sample_id": str(index),
            "input": {"raw": case.question, "reference": [case.answer]},
            "output": {"raw": [case.output]},
            "evaluation": {"score": float(bool(case.passed))},
            "error": ERROR_MESSAGE if case.passed is None else None,
            "metadata": {"topic": case.topic},
        }
        for index, case in enumerate(cases)
    ]
    write_json_lines(directory / "0f0f_samples.jsonl", rows)
    score = sum(bool(case.passed) for case in cases) / len(cases)
    totals = {
        "evaluation_timestamp": "1772359200.0",
        "model_info": {"id": "acme/small", "additional_details": SETTINGS},
        "evaluation_results": [{**result_fields, "score_details": {"score": score}}],
        "detailed_evaluation_results": {"total_rows": len(rows)},
    }
    return write_json(directory / "0f0f.json", common_fields | totals)


def write_ragas(directory, cases=QUIZ):
    rows = [
        [
            case.question,
            f"['{PASSWORD}']",
            case.output,
            case.answer,
            "" if case.passed is None else float(case.passed),
        ]
        for case in cases
    ]
    header = ["user_input", "retrieved_contexts", "response", "reference", "faithfulness"]
    return write_csv_rows(directory / "quiz.csv", [header, *rows])


def write_langsmith(directory, cases=QUIZ):
    header = ["", "inputs.q", "inputs.api_key", "outputs.a", "error", "feedback.correct", "example_id", "id"]
    rows = [
        [
            index,
            case.question,
            PASSWORD,
            case.output,
            ERROR_MESSAGE if case.passed is None else "",
            bool(case.passed),
            case.answer,
            index,
        ]
        for index, case in enumerate(cases)
    ]
    return write_csv_rows(directory / "quiz.csv", [header, *rows])


def write_swebench(directory, cases=QUIZ):
    instance_ids = {
        key: [f"acme__{case.topic}-{sum(case.answer.encode())}" for case in cases if case.passed is outcome]
        for key, outcome in (("resolved_ids", True), ("unresolved_ids", False), ("error_ids", None))
    }
    return write_json(
        directory / "acme__small-4.1.nightly.json", {"total_instances": len(cases), **instance_ids}
    )


WRITERS = [
    write_inspect_eval,
    write_inspect_json,
    write_promptfoo_json,
    write_promptfoo_jsonl,
    write_promptfoo_csv,
    write_lm_eval,
    write_junit,
    write_deepeval,
    write_openai_evals,
    write_every_eval_ever,
    write_ragas,
    write_langsmith,
    write_swebench,
]
