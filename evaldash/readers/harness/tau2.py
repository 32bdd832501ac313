"""Reader for tau2-bench results: one JSON file, or `results.json` with a `simulations` directory."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from evaldash.readers.harness import notes, parsing
from evaldash.readers.harness.metadata import extract_labels
from evaldash.readers.harness.parsing import ErrorContext, join_lines, parse_number, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.harness.transcripts import format_chat_messages, format_tool_call
from evaldash.readers.source import Source

_PRIMARY = "reward"
_INFRASTRUCTURE_ERROR = "infrastructure_error"  # tau2 omits these simulations from its mean reward.
_NORMAL_TERMINATIONS = (None, "user_stop", "agent_stop")


def read_runs(source: Source, _import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return the run in the tau2 file `source`."""
    results = source.json
    settings = results["info"]
    tasks = {parsing.parse_name(task["id"]): task for task in results["tasks"]}
    records = []
    for location, simulation in _iter_simulations(source):
        with ErrorContext(location):
            records.append(_build_record(simulation, tasks))
    unfinished_notes = notes.describe_missing_rows(
        len(records), len(tasks) * settings["num_trials"], "simulations"
    )
    rewards = [record.scores[_PRIMARY] for record in records if record.status == "ok"]
    valid_rewards = [reward for reward in rewards if reward is not None]
    mismatch_notes = notes.describe_mean_mismatch(
        "tau2",
        sum(valid_rewards) / len(valid_rewards) if valid_rewards else None,
        records,
        _PRIMARY,
        explanation="tau2 averages over simulations, and evaldash averages a task's simulations first.",
    )
    user_model = to_text((settings.get("user_info") or {}).get("llm"))
    agent = settings["agent_info"]
    run = HarnessRun(
        records=records,
        primary=_PRIMARY,
        suite=f"tau2-{parsing.parse_name(settings['environment_info']['domain_name'])}",
        stem=source.path.resolve().parent.name if source.path and source.stem == "results" else None,
        timestamp=parsing.parse_iso_timestamp(results.get("timestamp")),
        labels=extract_labels(
            {"model": agent.get("llm"), "agent": agent.get("implementation"), "seed": settings.get("seed")}
        ),
        provenance={"grader": f"user simulator {user_model}"} if user_model else {},
        finished=not unfinished_notes,
        notes=unfinished_notes + mismatch_notes,
    )
    return [run]


def _iter_simulations(source: Source) -> Iterator[parsing.LocatedValue]:
    """Yield the simulations in `source`, or else in the directory beside it, or else their summaries."""
    results = source.json
    if "simulations" in results:
        yield from parsing.iter_array(f"{source.name}, simulations", results["simulations"])
    elif source.path and (paths := sorted(source.path.parent.glob("simulations/*.json"))):
        yield from ((file.name, file.json) for file in map(Source.open, paths))
    else:
        yield from parsing.iter_array(f"{source.name}, simulation_index", results["simulation_index"])


def _build_record(simulation: Any, tasks: dict[str, Any]) -> Record:
    task_id = parsing.parse_name(simulation["task_id"])
    task = tasks.get(task_id, {})
    reward_details = simulation.get("reward_info") or {}
    reward = parse_number(reward_details.get("reward", simulation.get("reward")))
    termination = simulation.get("termination_reason")
    error_message = to_text((simulation.get("info") or {}).get("error"))
    return Record(
        item_id=task_id,
        scores={
            _PRIMARY: reward,
            **parsing.build_resource_scores(
                cost=parse_number(simulation.get("agent_cost")),
                latency=parse_number(simulation.get("duration")),
            ),
        },
        status="error" if termination == _INFRASTRUCTURE_ERROR else "ok",
        repeat=simulation.get("trial"),
        input=_format_scenario(task),
        expected=_format_criteria(task.get("evaluation_criteria") or {}),
        output=format_chat_messages(simulation.get("messages") or ()),
        explanation=_explain_reward(reward_details),
        error=None if termination in _NORMAL_TERMINATIONS else join_lines([termination, error_message]),
    )


def _format_scenario(task: Any) -> str | None:
    instructions = (task.get("user_scenario") or {}).get("instructions")
    if not isinstance(instructions, dict):
        return to_text(instructions or task.get("ticket"))
    return join_lines([text for name, text in instructions.items() if name != "domain"])


def _format_criteria(criteria: Any) -> str | None:
    actions = [_format_action(action) for action in criteria.get("actions") or ()]
    assertions = [_format_assertion(assertion) for assertion in criteria.get("env_assertions") or ()]
    statements = [*(criteria.get("communicate_info") or ()), *(criteria.get("nl_assertions") or ())]
    return join_lines([*actions, *assertions, *statements])


def _format_action(action: Any) -> str:
    return format_tool_call(action["name"], action.get("arguments"))


def _format_assertion(assertion: Any) -> str:
    return format_tool_call(assertion["func_name"], assertion.get("arguments"))


def _iter_failed_checks(reward_details: Any) -> Iterator[tuple[str, str]]:
    """Yield the reward type and the description of every check that failed."""
    if (reward_details.get("db_check") or {}).get("db_match") is False:
        yield "DB", "The final database differs from the expected one."
    for check in reward_details.get("action_checks") or ():
        if not check["action_match"]:
            yield "ACTION", f"Missing action: {_format_action(check['action'])}"
    for check in reward_details.get("env_assertions") or ():
        if not check["met"]:
            yield "ENV_ASSERTION", f"Failed assertion: {_format_assertion(check['env_assertion'])}"
    for check in reward_details.get("communicate_checks") or ():
        if not check["met"]:
            yield "COMMUNICATE", f"Not communicated: {check['info']}"
    for check in reward_details.get("nl_assertions") or ():
        if not check["met"]:
            yield "NL_ASSERTION", f"Failed assertion: {check['nl_assertion']}"


def _explain_reward(reward_details: Any) -> str | None:
    """Return the failed checks that count toward the reward. tau2 also records checks that do not."""
    reward_basis = reward_details.get("reward_basis")
    return join_lines(
        [
            description
            for reward_type, description in _iter_failed_checks(reward_details)
            if reward_basis is None or reward_type in reward_basis
        ]
    )
