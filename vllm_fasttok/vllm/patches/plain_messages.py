"""The plain shapes of a chat message: text, tool calls and tool results, with the keys that clients really
send.

The patches that validate and parse messages treat these themselves, and hand every other message to vLLM.
"""

from collections.abc import Callable
from itertools import compress
from operator import not_
from typing import Annotated, Any, Literal

import msgspec


class _Exact(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """These classes only check shapes. Their instances are dropped at once."""


class _TextPart(_Exact):
    type: Literal["text"]
    text: str


class _Function(_Exact):
    name: str
    arguments: str


class _ToolCall(_Exact):
    id: str
    type: Literal["function"]
    function: _Function


class _System(_Exact, tag_field="role", tag="system"):
    content: str | Annotated[list[_TextPart], msgspec.Meta(min_length=1)]
    name: str = ""


class _User(_System, tag="user"):
    pass


class _Tool(_System, tag="tool", kw_only=True):
    tool_call_id: str


class _Assistant(_Exact, tag_field="role", tag="assistant"):
    content: str | None = None
    tool_calls: list[_ToolCall] = []
    reasoning: str | None = None
    reasoning_content: str | None = None
    name: str = ""
    # The OpenAI client sends these back with each reply that it has received.
    refusal: None = None
    annotations: None = None
    audio: None = None
    function_call: None = None


CLIENT_NULLS = frozenset({"refusal", "annotations", "audio", "function_call"})

_Message = _System | _User | _Tool | _Assistant
_Messages = list[_Message]


class Sorted:
    """A chat's messages, sorted into the plain ones and the others."""

    def __init__(self, messages: list[Any], is_unfit: Callable[[dict[str, Any]], bool] | None = None) -> None:
        """`is_unfit` may take more messages from the plain ones."""
        self._is_plain: list[bool] = []  # stays empty if all are
        self.plain, self.others = messages, list[Any]()
        if _has_shape(messages, _Messages):
            if is_unfit is None or not any(map(is_unfit, messages)):
                return
            self._is_plain = [not is_unfit(message) for message in messages]
        else:
            self._is_plain = [
                _has_shape(message, _Message) and not (is_unfit and is_unfit(message)) for message in messages
            ]
        self.plain = list(compress(messages, self._is_plain))
        self.others = list(compress(messages, map(not_, self._is_plain)))

    def merge(self, plain: list[Any], others: list[Any]) -> list[Any]:
        """One result for each plain message and one for each other, back in the order of the chat."""
        if not self.others:
            return plain
        sources = {True: iter(plain), False: iter(others)}
        return [next(sources[is_plain]) for is_plain in self._is_plain]


def _has_shape(value: Any, shape: Any) -> bool:
    try:
        msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError):
        return False
    return True
