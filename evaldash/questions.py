"""The error for input that can be read in several ways, with the options that select each reading."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from evaldash.errors import InputError

type QuestionKind = Literal[
    "primary",
    "direction",
    "column",
    "layout",
    "keys",
    "sheet",
    "duplicates",
    "system",
    "error_values",
    "total_rows",
    "date_order",
    "decimal",
    "latency_unit",
]

MAX_EXAMPLE_COUNT = 3
_MAX_EXAMPLE_LENGTH = 30


@dataclass(frozen=True, kw_only=True)
class Choice:
    """One answer to a question.

    Attributes:
        label: The candidate, such as a column name.
        arguments: The read arguments that select it, in addition to those already given.
        examples: Some of the candidate's values.
    """

    label: str
    arguments: Mapping[str, Any]
    examples: Sequence[str] = ()

    @property
    def description(self) -> str:
        """The label, followed by the first examples."""
        examples = [
            repr(text[:_MAX_EXAMPLE_LENGTH] + "..." if len(text) > _MAX_EXAMPLE_LENGTH else text)
            for text in self.examples[:MAX_EXAMPLE_COUNT]
        ]
        return f"{self.label} ({', '.join(examples)})" if examples else self.label


class AmbiguousInputError(InputError):
    """A file can be read in several ways, and the user must select one.

    Attributes:
        kind: What is ambiguous.
        question: The problem and the question, starting with the file's name.
        choices: The possible answers.
        may_be_other_data: Whether the file may hold no results at all. A directory import then skips it.
    """

    def __init__(
        self, kind: QuestionKind, question: str, choices: Iterable[Choice], may_be_other_data: bool = False
    ) -> None:
        self.kind = kind
        self.question = question
        self.choices = list(choices)
        self.may_be_other_data = may_be_other_data
        super().__init__(kind, question, self.choices, may_be_other_data)

    def __str__(self) -> str:
        return "\n".join(self.format_lines())

    def format_lines(self, command: Sequence[str] = ()) -> list[str]:
        """Return the question, then two lines per choice: its description, and `command` with its flags."""
        options_end = command.index("--") if "--" in command else len(command)
        lines = [self.question]
        for choice in self.choices:
            words = [*command[:options_end], *format_flags(choice.arguments), *command[options_end:]]
            lines += [f"  {choice.description}:", f"    {shlex.join(words)}"]
        return lines

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "question": self.question,
            "choices": [
                {
                    "label": choice.label,
                    "examples": [text[:_MAX_EXAMPLE_LENGTH] for text in choice.examples[:MAX_EXAMPLE_COUNT]],
                    "flags": format_flags(choice.arguments),
                }
                for choice in self.choices
            ],
        }


def format_flags(arguments: Mapping[str, Any]) -> list[str]:
    """Return the command-line words that are equivalent to the API's keyword `arguments`."""
    words = []
    for name, value in arguments.items():
        flag = "--label" if name == "labels" else f"--{name.replace('_', '-')}"
        if isinstance(value, Mapping):
            value = [f"{key}={text}" for key, text in value.items()]
        if value is True:
            words.append(flag)
        elif value:
            for text in map(str, value if isinstance(value, list | tuple) else [value]):
                # argparse would take a separate word that starts with a hyphen for another option.
                words += [f"{flag}={text}"] if text.startswith("-") else [flag, text]
    return words


def merge_arguments(arguments: Mapping[str, Any], additions: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments` with `additions` applied as later flags would be: collections are extended."""
    merged = dict(arguments)
    for name, value in additions.items():
        if isinstance(value, Mapping):
            merged[name] = {**merged.get(name, {}), **value}
        elif isinstance(value, list | tuple):
            merged[name] = tuple(dict.fromkeys([*merged.get(name, ()), *value]))
        else:
            merged[name] = value
    return merged
