"""Errors, grader explanations and result columns that recur among the regressed items."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from evaldash.analysis.explanation.findings import Matcher
from evaldash.analysis.explanation.patterns import Category, Pattern, is_specific
from evaldash.analysis.explanation.population import Population
from evaldash.model.arrays import BoolArray, IntArray, StringArray
from evaldash.model.formatting import truncate_middle
from evaldash.stats.patterns import MIN_SUPPORT, correct_sign_tests

MAX_MESSAGE_LENGTH = 300  # characters that determine a message's template
MAX_DISPLAYED_LENGTH = 120
NO_MESSAGE = "(no message)"

# The variable parts of a message, each with its placeholder.
_REGEX_BY_PLACEHOLDER = {
    "url": r"""https?://[^\s"')]+""",
    "text": r"""(?<!\w)(?:"[^"]*"|'[^']*'|`[^`]*`)(?!\w)""",
    "n": r"(?<![A-Za-z0-9_])\d+(?:[.,:]\d+)*(?:ms|s)?(?![A-Za-z0-9_-])",
    "id": r"(?<![A-Za-z0-9_-])[A-Za-z_-]*\d[A-Za-z0-9_-]*",
}
_VARIABLE = re.compile("|".join(f"(?P<{name}>{regex})" for name, regex in _REGEX_BY_PLACEHOLDER.items()))
_PLACEHOLDER = re.compile(f"<({'|'.join(_REGEX_BY_PLACEHOLDER)})>")
_EXCEPTION_NAME = re.compile(r"(?:[a-z_]+\.)*[A-Z][A-Za-z]{0,40}(?:Error|Exception|Timeout)(?=[:(]|\Z)")


@dataclass(frozen=True, eq=False, kw_only=True)
class _Hypothesis:
    """A template that the regressed items at `indices` have in the candidate and not in the baseline."""

    column: str
    template: str
    indices: IntArray
    regressed_count: int  # of the independent items, as is `improved_count`
    improved_count: int  # items that have the template in the baseline only


def find_message_patterns(population: Population, alpha: float) -> list[Pattern]:
    """Return the templates that regressed items gained more often than improved items lost them.

    Args:
        population: The items.
        alpha: The family-wise error rate. The returned p-values are corrected within this search only.
    """
    candidate = population.candidate
    columns = ["explanation"] if candidate.has_column("explanation") else []
    columns += filter(population.baseline.has_column, candidate.label_columns)
    hypotheses = list(_list_hypotheses(population, "error", population.is_changed & population.has_error))
    for column in columns:
        hypotheses += _list_hypotheses(population, column, population.is_changed & ~population.has_error)
    p_values = correct_sign_tests(
        np.array([hypothesis.regressed_count for hypothesis in hypotheses], int),
        np.array([hypothesis.improved_count for hypothesis in hypotheses], int),
    )
    patterns = [
        _build_pattern(population, hypothesis, float(p_value))
        for hypothesis, p_value in zip(hypotheses, p_values, strict=True)
        if p_value <= alpha and (hypothesis.column == "error" or _is_distinctive(population, hypothesis))
    ]
    return sorted(patterns, key=lambda pattern: -pattern.mask.sum())


def mask_variables(message: str) -> str:
    """Return the template of `message`, with placeholders for its numbers, ids, URLs and quoted values."""
    return _VARIABLE.sub(lambda match: f"<{match.lastgroup}>", _extract_summary(message))


def _extract_summary(message: str) -> str:
    """Return the start of `message` on one line. For a Python traceback, returns the exception's line."""
    if message.startswith("Traceback (most recent call last)"):
        unindented_lines = re.findall(r"(?m)^[\w.]+(?::.*)?$", message)
        message = unindented_lines[-1] if unindented_lines else message
    return " ".join(message[:MAX_MESSAGE_LENGTH].split())


def _to_templates(column: str, values: StringArray) -> list[str]:
    """Return the template of each of `values`; empty for null. A result column's values are not masked."""
    encoded = pc.dictionary_encode(values.fill_null(""))
    to_template = mask_variables if column in ("error", "explanation") else _extract_summary
    templates = [to_template(value) for value in encoded.dictionary.to_pylist()]
    return [templates[index] for index in encoded.indices.to_pylist()]


def _list_hypotheses(population: Population, column: str, mask: BoolArray) -> Iterator[_Hypothesis]:
    """Yield each template of `column` that enough of the items in `mask` have in their worse run only."""
    indices = np.flatnonzero(mask)
    better_values, worse_values = population.read_oriented_column(column, indices)
    if column != "error" and better_values.equals(worse_values):
        return
    members: dict[str, list[int]] = {}
    for index, better, worse in zip(
        indices.tolist(),
        _to_templates(column, better_values),
        _to_templates(column, worse_values),
        strict=True,
    ):
        if column == "error":
            members.setdefault(worse or NO_MESSAGE, []).append(index)
        elif worse and worse != better:
            members.setdefault(worse, []).append(index)

    is_improved = population.is_improved & population.is_independent & mask
    for template, member_indices in members.items():
        if len(member_indices) < MIN_SUPPORT:
            continue
        regressed_indices = np.compress(population.is_regressed[member_indices], member_indices)
        # Without the baseline's messages, any improved item may have had this template.
        may_have_template = (
            is_improved[member_indices] if population.baseline.has_column(column) else is_improved
        )
        yield _Hypothesis(
            column=column,
            template=template,
            indices=regressed_indices,
            regressed_count=int(population.is_independent[regressed_indices].sum()),
            improved_count=int(may_have_template.sum()),
        )


def _is_distinctive(population: Population, hypothesis: _Hypothesis) -> bool:
    """Return whether the template is rare among stable items and among items that already failed.

    A message such as "wrong answer", which every failure has, explains nothing.
    """
    failures = population.failed_in_baseline & ~population.has_error
    if population.baseline.has_column(hypothesis.column):
        failure_values = population.baseline.read_column(hypothesis.column, np.flatnonzero(failures))
    else:
        still_failing = np.flatnonzero(failures & ~population.is_improved)
        failure_values = population.candidate.read_column(hypothesis.column, still_failing)
    stable_values = population.candidate.read_column(hypothesis.column, np.flatnonzero(population.is_stable))
    total = int((population.is_regressed & ~population.has_error).sum())
    for values in failure_values, stable_values:
        control_count = _to_templates(hypothesis.column, values).count(hypothesis.template)
        if not is_specific(len(hypothesis.indices), total, control_count, len(values)):
            return False
    return True


def _build_pattern(population: Population, hypothesis: _Hypothesis, p_value: float) -> Pattern:
    column = hypothesis.column
    is_message = column in ("error", "explanation")
    template = hypothesis.template
    if is_message and template != NO_MESSAGE:
        messages = population.candidate.read_column(column, hypothesis.indices).to_pylist()
        template = _restore_constants([_extract_summary(message) for message in messages])
    text = truncate_middle(template, MAX_DISPLAYED_LENGTH)

    count = len(hypothesis.indices)
    if column == "error":
        total = (population.is_regressed & population.has_error).sum()
        subject = f"{count:,} of {total:,} newly errored items"
        exception = _EXCEPTION_NAME.match(template)
        predicate = f'share the error "{text}"'
        redacted_predicate = f"share the same {exception[0] if exception else 'error'}"
        if template == NO_MESSAGE:
            predicate = redacted_predicate = "have no error message"
    else:
        total = (population.is_regressed & ~population.has_error).sum()
        subject = f"{count:,} of {total:,} {population.regressed_noun}"
        noun = "grader explanation" if is_message else column
        predicate = f'now have the {noun} "{text}"'
        redacted_predicate = f"now have the same {noun}"

    mask = np.zeros(len(population), bool)
    mask[hypothesis.indices] = True
    return Pattern(
        category=Category.ERROR if column == "error" else Category.MESSAGE,
        kind="error" if is_message else "output",
        name=text if is_message else f"{column} = {text}",
        description=f"{subject} {predicate}{'' if predicate.endswith('."') else '.'}",
        redacted_description=f"{subject} {redacted_predicate}.",
        mask=mask,
        p_value=p_value,
        matchers=(Matcher(column=column, regex=_build_template_regex(template)),),
    )


def _restore_constants(summaries: list[str]) -> str:
    """Return the template of `summaries`, with the value in each placeholder on which they all agree."""
    values = [[match[0] for match in _VARIABLE.finditer(summary)] for summary in summaries]
    is_constant = (len(set(position_values)) == 1 for position_values in zip(*values, strict=False))
    return _VARIABLE.sub(
        lambda match: match[0] if next(is_constant, False) else f"<{match.lastgroup}>", summaries[0]
    )


def _build_template_regex(template: str) -> str:
    """Return a regular expression for the messages that have `template`."""
    regex = re.escape(template).replace(r"\ ", r"\s+")
    return _PLACEHOLDER.sub(lambda match: f"(?>{_REGEX_BY_PLACEHOLDER[match[1]]})", regex)
