"""Writers of small, made-up benchmark results.

Every writer takes a directory and a mapping from task name to outcome, writes the files that the benchmark
would, and returns the path of the results file. With `OUTCOMES`, every score is 75%.
"""

import json

PASSWORD = "hunter2-correct-horse"
OUTCOMES = {"sort-files": True, "parse-logs": True, "fix-build": False, "count-words": True}
START_TIME = "2026-03-02T10:00:00Z"
END_TIME = "2026-03-02T10:00:30Z"


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1))
    return path


def write_json_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_stray_table(path):
    """Write a table that would be imported as a run if it were not among a benchmark's files."""
    if path.suffix == ".csv":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("item_id,score\na,1\nb,0\n")
    else:
        write_json_lines(path, [{"item_id": "a", "score": 1}, {"item_id": "b", "score": 0}])


def build_harbor_trial(task, reward, *, attempt=0, exception=None, model="small-1", **overrides):
    exception_details = {
        "exception_type": exception,
        "exception_message": f"Command failed (exit 1): run-agent --login {PASSWORD}",
    }
    return {
        "id": f"uuid-{task}-{attempt}",
        "task_name": task,
        "trial_name": f"{task}__{model[:4]}{attempt:03}",
        "task_id": {"git_commit_id": "5eed", "path": task},
        "source": "shell-tasks",
        "task_checksum": "c0ffee",
        "config": {"agent": {"env": {"LOGIN": PASSWORD}}, "verifier": {"disable": False}},
        "agent_info": {"name": "scout", "version": "1.0", "model_info": {"name": model}},
        "agent_result": {"cost_usd": 0.25},
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "exception_info": exception and exception_details,
        "started_at": START_TIME,
        "agent_execution": {"started_at": START_TIME, "finished_at": END_TIME},
    } | overrides


def write_harbor_job(directory, trials, **overrides):
    for trial in trials:
        write_json(directory / trial["trial_name"] / "result.json", trial)
    job = {
        "id": "uuid-job",
        "started_at": START_TIME,
        "finished_at": END_TIME,
        "n_total_trials": len(trials),
        "stats": {"evals": {}},
    }
    return write_json(directory / "result.json", job | overrides)


def write_harbor(directory, outcomes=OUTCOMES):
    trials = [build_harbor_trial(task, float(passed)) for task, passed in outcomes.items()]
    for trial in trials:
        steps = [
            {"source": "system", "message": "You are an agent."},
            {"source": "user", "message": f"Please {trial['task_name']}."},
            {
                "source": "agent",
                "message": "Listing.",
                "tool_calls": [{"function_name": "bash", "arguments": {"command": "ls"}}],
                "observation": {"results": [{"content": "notes.txt"}]},
            },
        ]
        trial_directory = directory / trial["trial_name"]
        write_json(trial_directory / "agent" / "trajectory.json", {"steps": steps})
        write_stray_table(trial_directory / "artifacts" / "answers.csv")
    write_json(directory / "config.json", {"agents": [{"env": {"LOGIN": PASSWORD}}]})
    return write_harbor_job(directory, trials)


def write_terminal_bench(directory, outcomes=OUTCOMES, **metadata_overrides):
    trials = [
        {
            "id": f"uuid-{task}",
            "trial_name": f"{task}.1-of-1.nightly",
            "task_id": task,
            "instruction": f"Please {task}.",
            "is_resolved": passed,
            "failure_mode": "unset" if passed is not None else "unknown_agent_error",
            "parser_results": {f"test_{task}": "passed" if passed else "failed"},
            "trial_started_at": START_TIME,
            "agent_started_at": START_TIME,
            "agent_ended_at": END_TIME,
        }
        for task, passed in outcomes.items()
    ]
    for trial in trials:
        trial_directory = directory / trial["task_id"] / trial["trial_name"]
        write_json(trial_directory / "results.json", trial)
        write_stray_table(trial_directory / "agent-logs" / "steps.jsonl")
    metadata = {
        "agent_name": "scout",
        "model_name": "small-1",
        "dataset_name": "shell-tasks",
        "dataset_version": "0.1",
        "dataset_size": len(trials),
        "n_attempts": 1,
        "end_time": END_TIME,
        "agent_kwargs": {"login": PASSWORD},
    }
    write_json(directory / "run_metadata.json", metadata | metadata_overrides)
    resolved_count = sum(map(bool, outcomes.values()))
    results = {
        "id": "uuid-run",
        "results": trials,
        "n_resolved": resolved_count,
        "n_unresolved": len(trials) - resolved_count,
        "accuracy": resolved_count / len(trials),
    }
    return write_json(directory / "results.json", results)


def write_tau_bench(directory, outcomes=OUTCOMES):
    call = {"function": {"name": "find_order", "arguments": '{"id": 7}'}}
    results = [
        {
            "task_id": index,
            "reward": float(passed),
            "info": {"task": {"instruction": task, "actions": [{"name": "refund", "kwargs": {"id": 7}}]}},
            "traj": [
                {"role": "system", "content": "# Retail agent policy\nBe brief."},
                {"role": "user", "content": task},
                {"role": "assistant", "content": None, "tool_calls": [call]},
            ],
            "trial": trial,
        }
        for trial in range(2)
        for index, (task, passed) in enumerate(outcomes.items())
    ]
    return write_json(
        directory / "tool-calling-small-1-0.0_range_0--1_user-large-2-llm_0302100000.json", results
    )


def write_tau2(directory, outcomes=OUTCOMES):
    simulations = [
        {
            "id": f"uuid-{task}-{trial}",
            "task_id": task,
            "duration": 30,
            "termination_reason": "user_stop",
            "agent_cost": 0.25,
            "reward_info": {"reward": float(passed), "db_check": {"db_match": passed, "db_reward": 0.0}},
            "messages": [
                {"role": "user", "content": task},
                {"role": "assistant", "tool_calls": [{"name": "find_order", "arguments": {"id": 7}}]},
            ],
            "trial": trial,
        }
        for trial in range(2)
        for task, passed in outcomes.items()
    ]
    results = {
        "timestamp": START_TIME,
        "info": {
            "num_trials": 2,
            "user_info": {"llm": "large-2"},
            "agent_info": {"implementation": "llm_agent", "llm": "small-1", "llm_args": {"login": PASSWORD}},
            "environment_info": {"domain_name": "retail"},
        },
        "tasks": [{"id": task, "user_scenario": {"instructions": f"Please {task}."}} for task in outcomes],
        "simulations": simulations,
    }
    return write_json(directory / "results.json", results)


def build_helm_entry(instance_id, split="test", **means):
    statistics = [
        {"name": {"name": name, "split": split}, "count": 1, "sum_squared": mean**2, "mean": mean}
        for name, mean in means.items()
    ]
    return {"instance_id": instance_id, "train_trial_index": 0, "stats": statistics}


def write_helm(directory, outcomes=OUTCOMES, scenario="quiz"):
    run_directory = directory / "runs" / "nightly" / f"{scenario}-run"
    entries = [build_helm_entry(task, num_prompt_tokens=80, inference_runtime=30) for task in outcomes]
    entries += [
        build_helm_entry(task, f1_score=0.5, exact_match=float(passed)) for task, passed in outcomes.items()
    ]
    states = [
        {
            "instance": {
                "id": task,
                "input": {"text": f"Please {task}."},
                "references": [
                    {"output": {"text": "Done"}, "tags": ["correct"]},
                    {"output": {"text": "Never"}, "tags": []},
                ],
            },
            "train_trial_index": 0,
            "result": {"completions": [{"text": "Done" if passed else "Never"}]},
        }
        for task, passed in outcomes.items()
    ]
    run_spec = {
        "name": f"{scenario}:subject=shell,model=acme_small-1",
        "adapter_spec": {"model": "acme/small-1"},
        "groups": [scenario],
    }
    write_json(run_directory / "run_spec.json", run_spec)
    write_json(run_directory / "scenario_state.json", {"request_states": states})
    write_json(run_directory / "stats.json", entries[-1]["stats"])
    write_stray_table(directory / "scenarios" / scenario / "test.csv")
    return write_json(run_directory / "per_instance_stats.json", entries)


def write_evalplus(directory, outcomes=OUTCOMES):
    samples = {
        f"HumanEval/{task}": [
            {
                "solution": "def solve(): ...",
                "base_status": "pass",
                "plus_status": "pass" if passed else "fail",
                "plus_fail_tests": [] if passed else [[-1]],
            }
        ]
        for task, passed in outcomes.items()
    }
    stem = "acme--small-1_vllm_temp_0.0"
    write_stray_table(directory / f"{stem}.jsonl")
    results = {"date": "2026-03-02 10:00", "hash": "5eed", "eval": samples}
    return write_json(directory / f"{stem}_eval_results.json", results)


def build_annotation(task, preference, model="small-1"):
    return {
        "instruction": f"Please {task}.",
        "output_1": "The reference answer.",
        "generator_1": "large-2",
        "dataset": "shell",
        "output_2": "The model's answer.",
        "generator_2": model,
        "annotator": "weighted_judge",
        "preference": preference,
    }


def write_alpaca_eval(directory, outcomes=OUTCOMES):
    annotations = [build_annotation(task, 1.0 + passed) for task, passed in outcomes.items()]
    write_stray_table(directory / "leaderboard.csv")
    return write_json(directory / "annotations.json", annotations)


def build_judgment(question_id, turn, score, model="small-1"):
    return {
        "question_id": question_id,
        "model": model,
        "judge": ["large-2", "single-v1" if turn == 1 else "single-v1-multi-turn"],
        "user_prompt": "Rate this.\n\n[Question]\nWhy?\n\n"
        "[The Start of Assistant's Answer]\nBecause.\n[The End of Assistant's Answer]",
        "judgment": f"Rating: [[{score}]]",
        "score": score,
        "turn": turn,
        "tstamp": 1772445600.0,
    }


def write_mt_bench(directory, outcomes=OUTCOMES):
    judgments = [
        {
            "question_id": task,
            "model_1": "small-1",
            "model_2": "large-2",
            "g1_winner": "model_1" if passed else "model_2",
            "g2_winner": "model_1" if passed else "model_2",
            "judge": ["large-3", "pair-v2"],
            "turn": 1,
        }
        for task, passed in outcomes.items()
    ]
    write_stray_table(directory / "model_answer" / "small-1.jsonl")
    return write_json_lines(directory / "model_judgment" / "large-3_pair.jsonl", judgments)


def write_bfcl(directory, outcomes=OUTCOMES, *, category="simple", group="non_live", model="small-1"):
    responses = [{"id": f"{category}_{task}", "result": "[run()]", "latency": 30} for task in outcomes]
    failures = [
        {
            "id": f"{category}_{task}",
            "model_name": model,
            "valid": False,
            "error": ["Wrong number of functions."],
            "error_type": "checker:wrong_count",
            "prompt": {"question": [[{"role": "user", "content": f"Please {task}."}]]},
        }
        for task, passed in outcomes.items()
        if not passed
    ]
    correct_count = len(responses) - len(failures)
    totals = {
        "accuracy": correct_count / len(responses),
        "correct_count": correct_count,
        "total_count": len(responses),
    }
    write_json_lines(directory / "result" / model / group / f"BFCL_v4_{category}_result.json", responses)
    write_stray_table(directory / "score" / "data_overall.csv")
    score_path = directory / "score" / model / group / f"BFCL_v4_{category}_score.json"
    return write_json_lines(score_path, [totals, *failures])


def write_azure_rows(directory, rows):
    results = {"rows": rows, "metrics": {}, "studio_url": f"https://studio.invalid/{PASSWORD}"}
    return write_json(directory / "evaluation.json", results)


def write_azure_ai(directory, outcomes=OUTCOMES):
    rows = [
        {
            "inputs.query": f"Please {task}.",
            "inputs.response": "Done",
            "outputs.size.answer_length": 4,
            "outputs.overlap.f1_score": float(passed),
            "outputs.overlap.f1_threshold": 0.5,
            "line_number": index,
        }
        for index, (task, passed) in enumerate(outcomes.items())
    ]
    return write_azure_rows(directory, rows)


def build_adk_case(task, status):
    call = {"function_call": {"name": "find_order", "args": {"id": 7}}}
    invocation = {
        "user_content": {"parts": [{"text": f"Please {task}."}]},
        "intermediate_data": {"invocation_events": [{"content": {"parts": [call]}}]},
        "final_response": {"parts": [{"text": "Thinking", "thought": True}, {"text": "Done"}]},
    }
    metric_result = {
        "metric_name": "hallucinations_v1",
        "criterion": {"threshold": 0.8, "judge_model_options": {"judge_model": "large-2"}},
        "score": {1: 0.9, 2: 0.4}.get(status),
        "eval_status": status,
    }
    return {
        "eval_id": task,
        "final_eval_status": status,
        "overall_eval_metric_results": [metric_result],
        "eval_metric_result_per_invocation": [
            {"actual_invocation": invocation, "expected_invocation": invocation}
        ],
        "session_details": {"state": {"login": PASSWORD}},
    }


def write_adk_cases(directory, cases):
    result = {
        "eval_set_result_id": "scout_orders_1772445600.0",
        "eval_set_id": "orders",
        "eval_case_results": cases,
        "creation_timestamp": 1772445600.0,
    }
    history_directory = directory / ".adk" / "eval_history"
    return write_json(history_directory / "scout_orders_1772445600.0.evalset_result.json", result)


def write_adk(directory, outcomes=OUTCOMES):
    write_stray_table(directory / ".adk" / "artifacts" / "table.csv")
    write_stray_table(directory / "orders.evalset.json")
    cases = [build_adk_case(task, 1 if passed else 2) for task, passed in outcomes.items()]
    return write_adk_cases(directory, cases)


WRITERS = [
    write_harbor,
    write_terminal_bench,
    write_tau_bench,
    write_tau2,
    write_helm,
    write_evalplus,
    write_alpaca_eval,
    write_mt_bench,
    write_bfcl,
    write_azure_ai,
    write_adk,
]
