"""Rendering of an agent's conversation and tool calls as the text of a record's output."""

from collections.abc import Iterable
from typing import Any

from evaldash.model.redaction import redact_text
from evaldash.readers.harness.parsing import extract_message_text, join_lines, to_text

type Turn = tuple[str, str | None]  # A role and its text.

MAX_TRANSCRIPT_CHARS = 200_000  # An agent can print many megabytes of terminal output in one trial.


def format_turns(turns: Iterable[Turn]) -> str | None:
    """Return the non-empty `turns` as `role: text` paragraphs. A very long transcript loses its middle."""
    transcript = "\n\n".join(f"{role}: {text}" for role, text in turns if text)
    if len(transcript) <= MAX_TRANSCRIPT_CHARS:
        return transcript or None
    transcript = redact_text(transcript)  # A credential that is truncated would no longer be recognized.
    omitted_count = len(transcript) - MAX_TRANSCRIPT_CHARS
    if omitted_count <= 0:
        return transcript
    end_length = MAX_TRANSCRIPT_CHARS // 2
    return (
        f"{transcript[:end_length]}\n\n[{omitted_count:,} characters omitted]\n\n{transcript[-end_length:]}"
    )


def format_tool_call(name: str, arguments: Any) -> str:
    """Return a call of the tool `name` as `name(arguments)`."""
    return f"{name}({to_text(arguments) or ''})"


def format_chat_messages(messages: Iterable[Any]) -> str | None:
    """Return OpenAI-style `messages` with their tool calls. The system prompt is omitted."""
    return format_turns(
        (message["role"], _format_message(message)) for message in messages if message["role"] != "system"
    )


def _format_message(message: Any) -> str | None:
    functions = [call.get("function") or call for call in message.get("tool_calls") or ()]
    calls = [format_tool_call(function["name"], function.get("arguments")) for function in functions]
    return join_lines([extract_message_text(message), *calls])
