"""vLLM builds three pydantic models for each Harmony message. For a plain chat message a tuple is enough.

The tuples go only to rendering.py. vLLM itself reads just the last message, for `echo`, so that one is real.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from openai_harmony import Author, Message, Role, TextContent
from vllm.entrypoints.openai.parser import harmony_utils

from vllm_fasttok.vllm.patches import table
from vllm_fasttok.vllm.patches.uses import uses

# The role, the author's name, the channel, the recipient and the content type.
Header = tuple[str, str | None, str | None, str | None, str | None]
Turn = tuple[Header, str]  # a Harmony message with one text

USER: Header = ("user", None, None, None, None)
ANALYSIS: Header = ("assistant", None, "analysis", None, None)
COMMENTARY: Header = ("assistant", None, "commentary", None, None)
FINAL: Header = ("assistant", None, "final", None, None)


def as_message(turn: Turn | Message) -> Message:
    """The message that vLLM would have built."""
    if not isinstance(turn, tuple):
        return turn
    (role, name, channel, recipient, content_type), text = turn
    return Message(
        author=Author(role=Role(role), name=name),
        content=[TextContent(text=text)],
        channel=channel,
        recipient=recipient,
        content_type=content_type,
    )


def parsing_to_turns(stock: Callable[[list[Any]], list[Any]]) -> Callable[[list[Any]], list[Any]]:
    """For parse_chat_inputs_to_harmony_messages."""

    @wraps(stock)
    def parse(messages: list[Any]) -> list[Any]:
        if not table.HARMONY_IDS.is_in_place:
            return stock(messages)
        names = {
            call.get("id"): call.get("function", {}).get("name")
            for message in messages
            if "tool_calls" in message
            for call in message["tool_calls"]
        }
        turns: list[Any] = []
        for message in messages:
            plain = _turns_of(message, names)
            turns += plain or harmony_utils.parse_chat_input_to_harmony_message(message, names)
        turns[-1:] = map(as_message, turns[-1:])
        uses["harmony-turns"] += 1
        return turns

    return parse


def _turns_of(message: dict[str, Any], names: dict[Any, Any]) -> list[Turn] | None:
    """What parse_chat_input_to_harmony_message makes of a plain message."""
    role, content = message.get("role"), message.get("content") or ""
    if type(content) is not str:
        return None
    if role == "tool":
        name = names.get(message.get("tool_call_id", ""), "")
        return [(("tool", f"functions.{name}", "commentary", "assistant", None), content)]
    if role == "user":
        return [(USER, content)]
    reasoning = message.get("reasoning") or ""
    if role != "assistant" or type(reasoning) is not str:
        return None

    turns = [(ANALYSIS, reasoning)] if reasoning else []
    if not (calls := message.get("tool_calls")):
        return [*turns, (FINAL, content)] if content else turns
    if content:
        turns.insert(0, (COMMENTARY, content))
    if type(calls) is not list:  # an iterator can be read only once
        return None
    for call in calls:
        function = call.get("function", {})
        if type(arguments := function.get("arguments")) is not str:
            return None
        recipient = f"functions.{function.get('name', '')}"
        turns.append((("assistant", None, "commentary", recipient, "json"), arguments))
    return turns
