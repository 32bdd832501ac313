"""The scorers in an Inspect log's header, and the judge models that they use."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypedDict

from evaldash.model.graders import Grader
from evaldash.readers.harness.graders import hash_settings, select_generation_settings
from evaldash.readers.harness.metadata import drop_sensitive_keys

_DEFAULT_ROLE = "grader"
_MODEL_GRADED_DEFAULTS = {"include_history": False, "partial_credit": False, "reducer": "majority"}
_MODEL_GRADED_SCORERS = ("model_graded_qa", "model_graded_fact")
# The built-in scorers and their defaults other than None. A log has only the options that were passed.
_BUILTIN_DEFAULTS: dict[str, dict[str, Any]] = {
    "answer": {},
    "choice": {},
    "exact": {},
    "f1": {},
    "includes": {"ignore_case": True},
    "match": {"location": "end", "ignore_case": True, "numeric": False},
    "math": {},
    "pattern": {"ignore_case": True, "match_all": False},
    "perplexity": {},
    "target_perplexity": {"target_text_key": "target_text"},
    **dict.fromkeys(_MODEL_GRADED_SCORERS, _MODEL_GRADED_DEFAULTS),
}
_PROMPT_OPTION = re.compile(r"template|instruction|prompt|rubric")
_JUDGE_ROLE = re.compile(r"grader|judge|scorer|evaluator")


class Event(TypedDict, total=False):
    """The fields of a transcript event that show which scorer called which model."""

    event: Any
    id: Any
    parent_id: Any
    span_id: Any
    type: Any
    name: Any
    model: Any


class Scorers:
    """The scorers of the task `spec`, by the name that their scores have in samples."""

    def __init__(self, spec: Any) -> None:
        self._tested_model = spec["model"]
        self._roles = spec.get("model_roles") or {}
        self._scorers = _index_by_score_name(spec.get("scorers") or [])
        self._called_models: dict[str, set[str]] = defaultdict(set)  # by score name
        self.names = list(self._scorers)
        self.judge_roles = {_DEFAULT_ROLE, *filter(None, map(_get_role, self._scorers.values()))}
        settings = [(scorer.get("options") or {}).get("model") for scorer in self._scorers.values()]
        self.declared_judges = _list_model_names([*settings, *map(self._roles.get, self.judge_roles)])
        self._summary_judges = _list_model_names([*settings, self._roles.get(_DEFAULT_ROLE)])

    def collect_model_calls(self, events: Iterable[Event]) -> None:
        """Record the models that each scorer called in one sample's `events`."""
        score_name_by_span: dict[Any, str] = {}
        for event in events:
            if event.get("event") == "span_begin":
                if event.get("parent_id") in score_name_by_span:
                    score_name_by_span[event["id"]] = score_name_by_span[event["parent_id"]]
                elif event.get("type") == "scorer":
                    score_name_by_span[event["id"]] = event["name"]
                    self._called_models.setdefault(event["name"], set())
            elif event.get("event") == "model" and event.get("span_id") in score_name_by_span:
                self._called_models[score_name_by_span[event["span_id"]]].add(str(event["model"]))

    def build_grader(self, score_name: str, item_count: int) -> Grader:
        """Return the grader of the scores named `score_name`, which covers `item_count` items."""
        scorer = self._scorers.get(score_name, {"name": score_name})
        defaults = _BUILTIN_DEFAULTS.get(_get_short_name(scorer), {})
        options = {
            name: value
            for name, value in drop_sensitive_keys(scorer.get("options") or {}).items()
            if name not in ("model", "model_role") and value != defaults.get(name)
        }
        prompts = {name: options.pop(name) for name in list(options) if _PROMPT_OPTION.search(name)}
        judges = self._find_judges(score_name, scorer)
        for judge in judges or ():
            if isinstance(judge, dict) and (settings := select_generation_settings(judge.get("config"))):
                options[f"judge {judge.get('model')}"] = settings
        return Grader(
            name=_get_short_name(scorer),
            model=None if judges is None else ", ".join(_list_model_names(judges)),
            prompt=hash_settings(prompts),
            options=hash_settings(options),
            item_count=item_count,
        )

    def summarize_grader(self, score_name: str, reducer: str) -> str:
        """Return the run's `grader` field. Baseline files without per-metric graders are compared by it."""
        scorer: Any = next((scorer for scorer in self._scorers.values() if scorer["name"] == score_name), {})
        options = drop_sensitive_keys(scorer.get("options") or {})
        options.pop("model", None)
        parts = [score_name]
        if options:
            parts.append(f"options {hash_settings(options)}")
        if reducer != "mean":
            parts.append(reducer)
        parts += [f"judge {judge}" for judge in self._summary_judges]
        return ", ".join(filter(None, parts))

    def _find_judges(self, score_name: str, scorer: Any) -> list[Any] | None:
        """Return the names or configurations of the models that `scorer` uses, or None if unknown."""
        if setting := (scorer.get("options") or {}).get("model") or self._roles.get(_get_role(scorer)):
            return _flatten_models([setting])
        if _get_short_name(scorer) in _MODEL_GRADED_SCORERS:
            return [self._tested_model]
        if _get_short_name(scorer) in _BUILTIN_DEFAULTS:
            return []
        role_models = _flatten_models(
            setting for role, setting in self._roles.items() if _JUDGE_ROLE.search(role)
        )
        if score_name not in self._called_models:  # The log has no scorer spans.
            return role_models or None
        configurations = {_get_model_name(model): model for model in role_models}
        return [configurations.get(name, name) for name in self._called_models[score_name]] or None


def _index_by_score_name(scorers: list[Any]) -> dict[str, Any]:
    """Return `scorers` by their recorded score name, or else by the one that Inspect generates: `match1`."""
    reserved_names = {scorer.get("score_name") for scorer in scorers}
    scorers_by_name: dict[str, Any] = {}
    for scorer in scorers:
        score_name = scorer.get("score_name")
        if not score_name:
            score_name = scorer["name"]
            suffix = 0
            while score_name in reserved_names or score_name in scorers_by_name:
                suffix += 1
                score_name = f"{scorer['name']}{suffix}"
        scorers_by_name[score_name] = scorer
    return scorers_by_name


def _get_short_name(scorer: Any) -> str:
    return str(scorer["name"]).rpartition("/")[2]


def _get_role(scorer: Any) -> str | None:
    """Return the name of the model role from which `scorer` takes its judge, if it declares one."""
    default_role = _DEFAULT_ROLE if _get_short_name(scorer) in _MODEL_GRADED_SCORERS else None
    role = (scorer.get("options") or {}).get("model_role", default_role)
    if isinstance(role, dict):
        role = role.get("name")
    return role if isinstance(role, str) else None


def _flatten_models(settings: Iterable[Any]) -> list[Any]:
    """Return the models in `settings`, whose elements are None, a model or a list of models."""
    return [
        model
        for setting in filter(None, settings)
        for model in (setting if isinstance(setting, list) else [setting])
    ]


def _get_model_name(model: Any) -> str:
    return str(model.get("model") if isinstance(model, dict) else model)


def _list_model_names(settings: Iterable[Any]) -> list[str]:
    return sorted(set(map(_get_model_name, _flatten_models(settings))))
