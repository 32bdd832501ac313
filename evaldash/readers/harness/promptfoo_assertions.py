"""promptfoo's assertions: their text, their judges, and the errors of those judges."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from evaldash.model.graders import Grader
from evaldash.readers.harness.graders import hash_settings, select_generation_settings
from evaldash.readers.harness.metadata import drop_sensitive_keys
from evaldash.readers.harness.parsing import join_lines, to_text

_DEFAULT_JUDGE = "promptfoo's default judge"
# The types that the run's `grader` field covers. Baseline files contain that field, so the list is fixed.
_SUMMARIZED_PREFIXES = ("llm-rubric", "factuality", "model-graded", "g-eval", "answer-relevance", "context-")
_TEXT_JUDGE_PREFIXES = (
    *_SUMMARIZED_PREFIXES,
    "agent-rubric",
    "search-rubric",
    "conversation-relevance",
    "trajectory:goal-success",
    "select-best",
    "promptfoo:redteam:",
)
# The other assertion types that call a model, and their key in a provider map.
_PROVIDER_KEYS = {"similar": "embedding", "classifier": "classification", "moderation": "moderation"}


def list_assertions(row: Any) -> list[Any]:
    """Return the assertions of the result `row`. Version 2 has them only in the grading result."""
    components = (row.get("gradingResult") or {}).get("componentResults") or ()
    declared_assertions = (row.get("testCase") or {}).get("assert")
    return declared_assertions or [part["assertion"] for part in components if part.get("assertion")]


def format_assertions(assertions: list[Any]) -> str | None:
    """Return a line per assertion. A webhook's URL is omitted, because it may act as a credential."""
    lines = []
    for assertion, _ in _flatten_assertions(assertions):
        assertion_type = assertion["type"]
        value = to_text(drop_sensitive_keys(assertion.get("value")))
        lines.append(
            f"{assertion_type}: {value}" if value and "webhook" not in assertion_type else assertion_type
        )
    return join_lines(lines)


def iter_graders(assertions: list[Any], test: Any) -> Iterator[tuple[Grader, list[str], bool]]:
    """Yield the grader of each assertion that calls a model, its named scores, and whether it has weight."""
    for assertion, score_names in _flatten_assertions(assertions):
        assertion_type = _get_type(assertion)
        is_text_judge = assertion_type.startswith(_TEXT_JUDGE_PREFIXES)
        provider_key = "text" if is_text_judge else _PROVIDER_KEYS.get(assertion_type.partition(":")[0])
        if provider_key is None:
            continue
        provider = _get_provider(assertion, test, provider_key)
        config = provider.get("config") if isinstance(provider, dict) else None
        prompt = assertion.get("rubricPrompt") or (test.get("options") or {}).get("rubricPrompt")
        grader = Grader(
            model=_get_provider_name(provider),
            prompt=hash_settings(prompt) if is_text_judge else "",
            options=hash_settings(select_generation_settings(config)),
        )
        yield grader, score_names, assertion.get("weight") != 0


def summarize_grader(tests: Iterable[tuple[list[Any], Any]]) -> str | None:
    """Return the run's `grader` field: the most common judge in `tests`, (assertions, test case) pairs."""
    judge_counts = Counter(
        _get_provider_name(_get_provider(assertion, test, "text"))
        for assertions, test in tests
        for assertion, _ in _flatten_assertions(assertions)
        if _get_type(assertion).startswith(_SUMMARIZED_PREFIXES)
    )
    return min(judge_counts, key=lambda judge: (-judge_counts[judge], judge), default=None)


def list_grader_errors(result: Any) -> list[str]:
    """Return the distinct messages of the judges that gave no verdict in the grading `result`."""
    components = result.get("componentResults") or ()
    messages = [message for component in components for message in list_grader_errors(component)]
    if not messages and (result.get("metadata") or {}).get("graderError") is True:
        return [to_text(result.get("reason")) or "The judge gave no verdict."]
    return list(dict.fromkeys(messages))


def has_failed_assertion(result: Any) -> bool:
    """Return whether an assertion or assertion set in the grading `result` failed without a judge's error."""
    components = result.get("componentResults") or ()
    # The members of a set are listed again beside it, but only the set's outcome counts.
    members = [
        (member.get("reason"), member.get("pass"))
        for component in components
        for member in component.get("componentResults") or ()
    ]
    return any(
        component.get("pass") is False
        and not list_grader_errors(component)
        and (component.get("componentResults") or (component.get("reason"), False) not in members)
        for component in components
    )


def list_valid_score_names(result: Any) -> set[str]:
    """Return the named scores in the grading `result` to which no judge's error contributed."""
    valid_names: set[str] = set()
    errored_names: set[str] = set()
    for component in result.get("componentResults") or ():
        assertion = component.get("assertion") or (component.get("metadata") or {}).get("assertionSet") or {}
        destination = errored_names if list_grader_errors(component) else valid_names
        destination.update(filter(None, [assertion.get("metric"), *(component.get("namedScores") or ())]))
    return valid_names - errored_names


def _flatten_assertions(
    assertions: Iterable[Any], set_score_names: Iterable[str] = ()
) -> Iterator[tuple[Any, list[str]]]:
    """Yield `assertions`, with every `assert-set` replaced by its members, and the named scores of each."""
    for assertion in assertions:
        score_names = [*set_score_names, *filter(None, [to_text(assertion.get("metric"))])]
        if "assert" in assertion:
            yield from _flatten_assertions(assertion["assert"], score_names)
        else:
            yield assertion, score_names


def _get_type(assertion: Any) -> str:
    return str(assertion["type"].removeprefix("not-"))


def _get_provider(assertion: Any, test: Any, provider_key: str) -> Any:
    """Return the provider of `assertion`. `provider_key` selects from a map of providers by kind."""
    provider = assertion.get("provider") or (test.get("options") or {}).get("provider")
    return provider.get(provider_key, provider) if isinstance(provider, dict) else provider


def _get_provider_name(provider: Any) -> str:
    if isinstance(provider, dict):
        provider = provider.get("id") or provider.get("modelName") or provider.get("label")
    return provider if isinstance(provider, str) else _DEFAULT_JUDGE
