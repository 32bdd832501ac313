"""Reader for a Harbor job: its `result.json`, and the `result.json` and trajectory of every trial."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec import Struct

from evaldash.errors import InputError
from evaldash.readers.harness import notes, parsing, trials
from evaldash.readers.harness.metadata import extract_labels
from evaldash.readers.harness.parsing import ErrorContext, parse_number
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.harness.transcripts import Turn, format_tool_call, format_turns
from evaldash.readers.source import SidecarFileError, Source

_DEFAULT_REWARD = "reward"
_UNNAMED_DATASET = "adhoc"
_CANCELLED = "CancelledError"
_MAX_MESSAGE_CHARS = 300
# The rest of such a message is the agent's command line, which can hold its environment.
_FAILED_COMMAND = re.compile(r"(?<=Command failed)( \(exit -?\d+\))?.*", re.DOTALL)
_SUMMARY_ONLY_NOTE = (
    "The trial directories are missing, so item ids come from trial names, in which Harbor shortens a "
    "task's name to 32 characters and omits its organization."
)


class _Trial(Struct, kw_only=True):
    """One attempt at a task."""

    record: Record  # Without rewards, whose names are only known once all trials are read.
    rewards: dict[str, Any] | None  # None if verification was disabled.
    agent: str
    model: str | None
    dataset: str
    agent_version: str | None = None
    dataset_commit: str | None = None
    started_at: str | None = None

    @property
    def eval_key(self) -> str:
        """The trial's key in the job's `stats.evals`."""
        return "__".join(filter(None, (self.agent, self.model, self.dataset)))


def read_runs(source: Source, import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return a run per agent, model and dataset in the job or trial file `source`."""
    if "n_total_trials" in source.json:
        return _read_job(source)
    path = source.path
    if path and (job_path := path.parent.parent / path.name) != path and job_path in import_paths:
        raise SidecarFileError(f"read with {job_path}")
    files = trials.list_trial_files(source, import_paths, depth=1)
    stem = path.absolute().parent.parent.name if path and len(files) > 1 else source.json["trial_name"]
    return _build_runs([_read_trial(file.name, file.json, file.path) for file in files], stem, job={})


def _read_job(source: Source) -> list[HarnessRun]:
    job = source.json
    stem = source.stem
    job_trials = []
    if source.path and stem == "result":
        stem = source.path.resolve().parent.name or stem
        for file in map(Source.open, sorted(source.path.parent.glob("*/result.json*"))):
            if file.stem == "result" and "trial_name" in file.json:
                job_trials.append(_read_trial(file.name, file.json, file.path))
    if not job_trials:
        embedded_trials = parsing.iter_array(f"{source.name}, trial_results", job.get("trial_results", []))
        job_trials = [_read_trial(location, trial, path=None) for location, trial in embedded_trials]
    job_notes = []
    if not job_trials:
        job_trials = list(_iter_summarized_trials(job))
        job_notes.append(_SUMMARY_ONLY_NOTE)
    if not job_trials:
        raise InputError(f"{source.name} holds no results: the job ended before its first trial.")

    unfinished_notes = notes.describe_missing_rows(len(job_trials), job["n_total_trials"], "trials")
    if not (unfinished_notes or job.get("finished_at")):
        unfinished_notes = notes.describe_unfinished("The job has no end time")
    runs = _build_runs(job_trials, stem, job)
    for run in runs:
        run.finished = run.finished and not unfinished_notes
        run.notes += unfinished_notes + job_notes
    return runs


def _read_trial(location: str, trial: Any, path: Path | None) -> _Trial:
    """Return the parsed `trial`, with the trajectory beside `path` as its output."""
    with ErrorContext(location):
        steps = trial.get("step_results") or []
        exceptions = [part["exception_info"] for part in (trial, *steps) if part.get("exception_info")]
        agent_parts = steps if steps and not trial.get("agent_result") else [trial]
        record = Record(
            item_id=parsing.parse_name(trial["task_name"]),
            scores=_sum_resources(agent_parts),
            error=parsing.join_lines([_describe_exception(exception) for exception in exceptions]),
        )
        rewards = (trial["verifier_result"] or {}).get("rewards") or {}
        if any(exception["exception_type"] == _CANCELLED for exception in exceptions) and not rewards:
            record.status = "skipped"
        elif ((trial.get("config") or {}).get("verifier") or {}).get("disable"):
            rewards = None
        elif trial.get("reward_valid") is False:
            # Releases that write `reward_valid` omit these trials from the mean. Earlier ones count 0.
            record.status = "error"
        if path:
            turns = _read_trajectories(path.parent, [step["step_name"] for step in steps])
            record.input = next((text for role, text in turns if role == "user"), None)
            record.output = format_turns(turns)
        agent = trial["agent_info"]
        return _Trial(
            record=record,
            rewards=rewards,
            agent=parsing.parse_name(agent["name"]),
            model=parsing.to_text((agent.get("model_info") or {}).get("name")),
            dataset=parsing.to_text(trial.get("source")) or _UNNAMED_DATASET,
            agent_version=parsing.to_text(agent.get("version")),
            dataset_commit=parsing.to_text((trial.get("task_id") or {}).get("git_commit_id")),
            started_at=trial.get("started_at"),
        )


def _sum_resources(parts: list[Any]) -> dict[str, float | None]:
    """Return the agent's total cost and execution time in `parts`, which are a trial or its steps."""
    costs = []
    durations = []
    for part in parts:
        if (cost := parse_number((part.get("agent_result") or {}).get("cost_usd"))) is not None:
            costs.append(cost)
        timing = part.get("agent_execution") or {}
        if duration := trials.measure_duration(timing.get("started_at"), timing.get("finished_at")):
            durations.append(duration)
    return parsing.build_resource_scores(
        cost=sum(costs) if costs else None, latency=sum(durations) if durations else None
    )


def _describe_exception(exception: Any) -> str:
    message = _FAILED_COMMAND.sub(r"\1", exception.get("exception_message") or "").partition("\n")[0]
    name = parsing.parse_name(exception["exception_type"])
    return f"{name}: {message}" if 0 < len(message) <= _MAX_MESSAGE_CHARS else name


def _read_trajectories(trial_directory: Path, step_names: list[str]) -> list[Turn]:
    """Return the turns in the trial's trajectories, which are in the Agent Trajectory Interchange Format."""
    step_directories = [trial_directory / "steps" / Path(name).name for name in step_names]
    turns: list[Turn] = []
    for directory in (trial_directory, *step_directories):
        path = directory / "agent" / "trajectory.json"
        if not path.is_file():
            continue
        try:
            with ErrorContext(str(path)):
                turns += _iter_turns(Source.open(path).json["steps"])
        except InputError:  # An agent that is killed leaves a partial file, and its reward is still valid.
            turns.append(("evaldash", "The trial's trajectory.json is incomplete or in an unknown format."))
    return turns


def _iter_turns(steps: Any) -> Iterator[Turn]:
    for step in steps:
        if step["source"] == "system":
            continue
        message = parsing.extract_message_text({"content": step.get("message")})
        calls = [
            format_tool_call(call["function_name"], call.get("arguments"))
            for call in step.get("tool_calls") or ()
        ]
        yield step["source"], parsing.join_lines([message, *calls])
        for result in (step.get("observation") or {}).get("results") or ():
            yield "tool", parsing.extract_message_text(result)


def _iter_summarized_trials(job: Any) -> Iterator[_Trial]:
    """Yield the trials that the statistics of `job` list by name."""
    for eval_key, statistics in job["stats"]["evals"].items():
        rewards: dict[str, dict[str, Any]] = defaultdict(dict)
        for reward_name, trials_by_value in statistics["reward_stats"].items():
            for value, trial_names in trials_by_value.items():
                for trial_name in trial_names:
                    rewards[trial_name][reward_name] = value
        errors = {
            trial_name: exception_type
            for exception_type, trial_names in statistics["exception_stats"].items()
            for trial_name in trial_names
        }
        excludes_errors = _is_mean_of_rewards(statistics, list(rewards.values()))
        agent, *model_parts, dataset = eval_key.split("__")
        for trial_name in sorted(rewards.keys() | errors.keys()):
            record = Record(item_id=trial_name.rsplit("__", 1)[0], error=errors.get(trial_name))
            if trial_name not in rewards and record.error == _CANCELLED:
                record.status = "skipped"
            elif trial_name not in rewards and excludes_errors:
                record.status = "error"
            yield _Trial(
                record=record,
                rewards=rewards.get(trial_name, {}),
                agent=agent,
                model="__".join(model_parts) or None,
                dataset=dataset,
            )


def _is_mean_of_rewards(statistics: Any, rewards: list[dict[str, Any]]) -> bool:
    """Return whether the mean in `statistics` covers only the trials in `rewards`, and no failed others."""
    for name in statistics["reward_stats"]:
        reported_mean = _get_reported_mean(statistics, name)
        if reported_mean:  # A mean of 0 is the same either way.
            return math.isclose(reported_mean, fmean(float(trial.get(name, 0)) for trial in rewards))
    return False


def _get_reported_mean(statistics: Any, reward_name: str) -> Any:
    """Return Harbor's mean of `reward_name`, which is named after the reward if there are several."""
    first_metric: dict[str, Any] = next(iter(statistics.get("metrics") or ()), {})
    return first_metric.get("mean", first_metric.get(reward_name))


def _build_runs(job_trials: list[_Trial], stem: str, job: Any) -> list[HarnessRun]:
    groups = defaultdict(list)
    for trial in job_trials:
        groups[trial.eval_key].append(trial)
    has_several_systems = len({(trial.agent, trial.model) for trial in job_trials}) > 1
    runs = []
    for group in groups.values():
        run = _build_run(group, job)
        run.stem = stem
        if has_several_systems:
            run.system = " ".join(filter(None, (group[0].agent, group[0].model)))
            run.stem = f"{stem}.{run.system.replace(' ', '.')}"
        runs.append(run)
    return runs


def _build_run(group: list[_Trial], job: Any) -> HarnessRun:
    """Return the run for `group`, the trials of one agent and model on one dataset."""
    reward_names = sorted({name for trial in group for name in trial.rewards or ()}) or [_DEFAULT_REWARD]
    primary = _DEFAULT_REWARD if _DEFAULT_REWARD in reward_names else reward_names[0]
    missing_count = 0
    for trial in group:
        if trial.rewards is not None and trial.record.status == "ok":
            missing_count += not trial.rewards
            trial.record.scores |= {name: parse_number(trial.rewards.get(name, 0)) for name in reward_names}
    records = [trial.record for trial in group]

    is_cancelled = any(record.status == "skipped" for record in records)
    run_notes = notes.describe_unfinished("Some trials were cancelled") if is_cancelled else []
    run_notes += trials.describe_missing_results("Harbor", missing_count)
    if primary != _DEFAULT_REWARD and len(reward_names) > 1:
        run_notes.append(f"The primary metric is the first reward, {primary!r}; --primary selects another.")
    first_trial = group[0]
    statistics = job.get("stats", {}).get("evals", {}).get(first_trial.eval_key, {})
    run_notes += notes.describe_mean_mismatch(
        "Harbor",
        _get_reported_mean(statistics, primary),
        records,
        primary,
        explanation="Harbor averages over trials, and evaldash averages a task's trials first.",
    )
    start_times = [parsing.parse_iso_timestamp(trial.started_at or job.get("started_at")) for trial in group]
    commits = {trial.dataset_commit for trial in group}
    dataset_commit = commits.pop() if len(commits) == 1 else None
    return HarnessRun(
        records=records,
        primary=primary,
        suite=None if first_trial.dataset == _UNNAMED_DATASET else first_trial.dataset,
        timestamp=min(filter(None, start_times), default=None),
        labels=extract_labels(
            {
                "model": first_trial.model,
                "agent": first_trial.agent,
                "agent_version": first_trial.agent_version,
            }
        ),
        provenance={"dataset_hash": dataset_commit} if dataset_commit else {},
        finished=not is_cancelled,
        notes=run_notes,
    )
