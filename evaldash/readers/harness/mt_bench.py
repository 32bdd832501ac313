"""Reader for the single-answer and pairwise judgments of FastChat's MT-Bench."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from statistics import fmean
from typing import Any

from evaldash.readers.harness import notes, parsing
from evaldash.readers.harness.parsing import ErrorContext, parse_name, to_text
from evaldash.readers.harness.records import HarnessRun, Record
from evaldash.readers.source import Source

_SINGLE_METRIC = "score"
_PAIRWISE_METRIC = "win_rate"
_FAILED_SCORE = -1
_PAIRWISE_SCORES = {"model_1": 1.0, "tie": 0.5, "model_2": 0.0}
_JUDGE_ERROR = "The judge gave no readable verdict."
# The standard questions are numbered from 81, ten per category.
_CATEGORIES = ("writing", "roleplay", "reasoning", "math", "coding", "extraction", "stem", "humanities")
_CATEGORY_BY_QUESTION = {str(81 + index): _CATEGORIES[index // 10] for index in range(10 * len(_CATEGORIES))}
# The parts of a judge prompt that hold the question and the answer, or both turns of the conversation.
_QUESTION = re.compile(r"\[(?:User )?Question\]\n(.*?)\n+\[The Start of ", re.DOTALL)
_ANSWER = re.compile(
    r"The Start of Assistant(?: A)?'s (?:Answer\]|Conversation with User\|>)\n+(.*)\n"
    r"(?:\[|<\|)The End of Assistant(?: A)?'s (?:Answer|Conversation)",
    re.DOTALL,
)

type _RunKey = tuple[str, str | None, str]  # The model, its opponent in pairwise mode, and the judge model.


def read_runs(source: Source, _import_paths: Collection[Path]) -> list[HarnessRun]:
    """Return a run per model, opponent and judge in the judgment file `source`."""
    records: dict[_RunKey, list[Record]] = defaultdict(list)
    timestamps = defaultdict(list)
    for location, judgment in parsing.iter_json_lines(source):
        with ErrorContext(location):
            key = _get_run_key(judgment)
            records[key].append(_build_record(judgment))
            if timestamp := parsing.parse_unix_timestamp(judgment.get("tstamp")):
                timestamps[key].append(timestamp)
    has_several_systems = len({key[:2] for key in records}) > 1
    has_several_judges = len({key[2] for key in records}) > 1
    runs = []
    for key, run_records in records.items():
        model, opponent, judge = key
        system = f"{model}-vs-{opponent}" if opponent else model
        run = _build_run(run_records, _PAIRWISE_METRIC if opponent else _SINGLE_METRIC)
        run.stem = f"{system}.{judge}" if has_several_judges else system
        run.system = system if has_several_systems else None
        run.timestamp = min(timestamps[key], default=None)
        run.labels = {"model": model}
        run.provenance = {"grader": f"judge {judge} against {opponent}" if opponent else f"judge {judge}"}
        runs.append(run)
    return runs


def _get_run_key(judgment: Any) -> _RunKey:
    judge = judgment["judge"]  # The judge model and the prompt template, which varies within a run.
    judge_model = parse_name(judge if isinstance(judge, str) else judge[0])
    if "g1_winner" in judgment:
        return parse_name(judgment["model_1"]), parse_name(judgment["model_2"]), judge_model
    return parse_name(judgment["model"]), None, judge_model


def _build_record(judgment: Any) -> Record:
    question_id = parse_name(judgment["question_id"])
    turn = parse_name(judgment.get("turn", 1))
    if "g1_winner" in judgment:
        metric, score = _PAIRWISE_METRIC, _parse_pairwise_score(judgment)
    else:
        metric, score = _SINGLE_METRIC, parsing.parse_number(judgment["score"])
    is_error = score in (None, _FAILED_SCORE)
    prompt = to_text(judgment.get("user_prompt") or judgment.get("g1_user_prompt")) or ""
    question = _QUESTION.search(prompt)
    answer = _ANSWER.search(prompt)
    return Record(
        item_id=f"{question_id}-turn-{turn}",
        scores={metric: None if is_error else score},
        status="error" if is_error else "ok",
        input=question[1] if question else None,
        output=answer[1].strip() if answer else prompt,
        explanation=to_text(judgment.get("judgment") or judgment.get("g1_judgment")),
        error=_JUDGE_ERROR if is_error else None,
        labels={"cluster": question_id, "turn": turn},
    )


def _parse_pairwise_score(judgment: Any) -> float | None:
    """Return the score of `model_1`. The judge sees both orders, and a disagreement is a tie."""
    winners = {judgment["g1_winner"], judgment["g2_winner"]}
    if "error" in winners:
        return None
    if not winners <= _PAIRWISE_SCORES.keys():
        raise ValueError(f"expected the winner model_1, model_2, tie or error, found {winners}")
    return _PAIRWISE_SCORES[winners.pop() if len(winners) == 1 else "tie"]


def _build_run(records: list[Record], metric: str) -> HarnessRun:
    if all(record.labels["cluster"] in _CATEGORY_BY_QUESTION for record in records):
        for record in records:
            record.bucket = _CATEGORY_BY_QUESTION[record.labels["cluster"]]
    scores = [score for record in records if (score := record.scores[metric]) is not None]
    mismatch_notes = notes.describe_mean_mismatch(
        "MT-Bench",
        fmean(scores) if scores else None,
        records,
        metric,
        explanation="Some turns were judged more than once, and evaldash averages those judgments first.",
    )
    return HarnessRun(records=records, primary=metric, notes=mismatch_notes)
