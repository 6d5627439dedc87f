"""The plain shapes of a chat message: text, tool calls and tool results, with the keys that clients really
send.

The patches that validate and parse messages treat these themselves, and hand every other message to vLLM. The
fields of parts and tool calls stand in the order in which vLLM's validation leaves them.
"""

from collections.abc import Callable
from itertools import compress
from operator import not_
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, UnsetType


class _Exact(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A field is UNSET where its key is missing."""


class TextPart(_Exact):
    text: str
    type: Literal["text"]


class Function(_Exact):
    arguments: str
    name: str


class ToolCall(_Exact):
    id: str
    function: Function
    type: Literal["function"]


class System(_Exact, tag_field="role", tag="system"):
    content: str | Annotated[list[TextPart], msgspec.Meta(min_length=1)]
    name: str | UnsetType = UNSET


class User(System, tag="user"):
    pass


class Tool(System, tag="tool", kw_only=True):
    tool_call_id: str


class Assistant(_Exact, tag_field="role", tag="assistant"):
    content: str | UnsetType | None = UNSET
    tool_calls: list[ToolCall] | UnsetType = UNSET
    reasoning: str | UnsetType | None = UNSET
    reasoning_content: str | UnsetType | None = UNSET
    name: str | UnsetType = UNSET
    # The OpenAI client sends these back with each reply that it has received.
    refusal: UnsetType | None = UNSET
    annotations: UnsetType | None = UNSET
    audio: UnsetType | None = UNSET
    function_call: UnsetType | None = UNSET


CLIENT_NULLS = frozenset({"refusal", "annotations", "audio", "function_call"})

Plain = System | User | Tool | Assistant
_PlainChat = list[Plain]


class Sorted:
    """A chat's messages, sorted into the plain ones and the others."""

    def __init__(self, messages: list[Any], is_unfit: Callable[[dict[str, Any]], bool] | None = None) -> None:
        """`is_unfit` may take more messages from the plain ones."""
        self.plain = messages
        self.shapes: list[Plain] = _read(messages, _PlainChat)  # each plain message, read into its class
        self.others: list[Any] = []
        if self.shapes is not None and not (is_unfit and any(map(is_unfit, messages))):
            return
        shapes = self.shapes or [_read(message, Plain) for message in messages]
        self._is_plain = [
            shape is not None and not (is_unfit and is_unfit(message))
            for message, shape in zip(messages, shapes, strict=True)
        ]
        self.plain = list(compress(messages, self._is_plain))
        self.shapes = list(compress(shapes, self._is_plain))
        self.others = list(compress(messages, map(not_, self._is_plain)))

    def merge(self, plain: list[Any], others: list[Any]) -> list[Any]:
        """One result for each plain message and one for each other, back in the order of the chat."""
        if not self.others:
            return plain
        sources = {True: iter(plain), False: iter(others)}
        return [next(sources[is_plain]) for is_plain in self._is_plain]


def _read(value: Any, shape: Any) -> Any:
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError):
        return None
