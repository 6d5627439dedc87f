"""Marks a chat in the API's form, before anyone has parsed it. What needs a mark is copied, never changed."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any

from vllm_fasttok.chat.guard import Refused
from vllm_fasttok.chat.guard.marks import Marks
from vllm_fasttok.core import json_text

ROLES = ("system", "developer", "user", "assistant", "tool", "function")

_ASSISTANTS_OWN = frozenset({"content", "reasoning", "reasoning_content", "thinking", "refusal"})
# /v1/messages makes a text that starts so of a tool's result in an assistant's message.
_TOOL_RESULT = "Tool result: "
# The types of parts that hold text, and its key in each.
_TEXT_KEYS = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "thinking": "thinking",
    "refusal": "refusal",
}
# vLLM loads what these keys of a part hold, and gives the template none of it.
_MEDIA_KEYS = frozenset(
    {"image_url", "image_pil", "image_embeds", "audio_url", "input_audio", "audio_embeds", "video_url"}
    | {"video_embeds", "data", "uuid"}
)

Message = dict[str, Any]


def check_roles(messages: list[Any]) -> None:
    """A template prints a role where it has the most power, and may build a token around it."""
    with suppress(TypeError):  # the quick way, unless a message is no dict or a role cannot be hashed
        if set(map(dict.get, messages, repeat("role"))).issubset(ROLES):
            return
    for number, message in enumerate(messages):
        if not isinstance(message, dict) or message.get("role") not in ROLES:
            raise Refused(f"The role of message {number} must be one of {', '.join(ROLES)}.")


def mark_messages(messages: list[Message], marks: Marks) -> list[Message]:
    """The messages with marks. Those that need none stay the same objects."""
    suspects = {*marks.finder.suspects(messages), *_with_suspect_arguments(messages, marks)}
    marked = list(messages)
    for number in suspects:
        marked[number] = _mark_message(messages[number], marks)
    return marked


def mark_arguments(arguments: dict[str, Any], marks: Marks) -> dict[str, Any]:
    """A template's other arguments, such as `tools`. It prints neither their names nor itself."""
    names, marked = [name for name in arguments if name != "chat_template"], dict(arguments)
    for at in marks.finder.suspects([arguments[name] for name in names]):
        marked[names[at]] = _mark_data(arguments[names[at]], marks)
    return marked


def _mark_data(value: Any, marks: Marks, hides_tokens: bool = False) -> Any:
    """The value with marks in all its strings, keys included; the same object if it needs none."""
    return map_strings(value, partial(marks.add_to, hides_tokens=hides_tokens), marks.finder.suspects)


def map_strings(
    value: Any, change: Callable[[str], str], select: Callable[[list[Any]], Any] | None = None
) -> Any:
    """Changes every string that a template can reach. `select` picks among the value's own items."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Iterator):  # pydantic's form of an Iterable, which can be read only once
        value = list(value)
    if isinstance(value, list | tuple):
        items = list(value)
    elif (fields := _fields_of(value)) is not None:
        items = [each for pair in fields.items() for each in pair]
    else:
        return value
    is_changed = False
    for position in select(items) if select else range(len(items)):
        item = map_strings(items[position], change)
        is_changed |= item is not items[position]
        items[position] = item
    if not is_changed:
        return value
    if isinstance(value, list | tuple):
        return items if isinstance(value, list) else tuple(items)
    return dict(zip(items[::2], items[1::2], strict=True))


def _fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return None
    if callable(getattr(value, "model_dump", None)):
        return value.model_dump()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _mark_message(message: Message, marks: Marks) -> Message:
    """Its own keys need no marks, since vLLM hands on only those that it knows."""
    is_assistant, marked = message["role"] == "assistant", {}
    for key, value in message.items():
        if isinstance(value, Iterator | tuple):
            value = list(value)
        if key == "content" and isinstance(value, list):
            has_media = any(isinstance(part, dict) and not _MEDIA_KEYS.isdisjoint(part) for part in value)
            value = [_mark_part(part, marks, is_assistant, has_media) for part in value]
        elif key == "tool_calls" and isinstance(value, list):
            value = [_mark_call(call, marks) for call in value]
        elif _is_tool_result(value) or not (key == "role" or (is_assistant and key in _ASSISTANTS_OWN)):
            value = _mark_data(value, marks)
        marked[key] = value
    return marked


def _mark_part(part: Any, marks: Marks, is_assistant: bool, has_media: bool) -> Any:
    if not isinstance(part, dict):
        return part if is_assistant else _mark_data(part, marks, has_media)
    kept = {"type", *_MEDIA_KEYS}  # vLLM refuses a type that it does not know
    is_own = is_assistant and not _is_tool_result(part.get("text"))
    if is_own and isinstance(kind := part.get("type"), str) and kind in _TEXT_KEYS:
        kept.add(_TEXT_KEYS[kind])
    marked = {}
    for key, value in part.items():
        if key in kept:
            marked[key] = value
        else:
            marked_key = key if key in _TEXT_KEYS else _mark_data(key, marks)
            marked[marked_key] = _mark_data(value, marks, has_media)
    return marked


def _is_tool_result(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_TOOL_RESULT)


def _mark_call(call: Any, marks: Marks) -> Any:
    text = _arguments_text(call)
    if text is None:
        return _mark_data(call, marks)
    marked = _mark_data({**call, "function": {**call["function"], "arguments": None}}, marks)
    marked["function"]["arguments"] = _mark_json(text, marks)
    return marked


def _mark_json(text: str, marks: Marks) -> str:
    parsed = _parsed(text)
    if parsed is text:
        return marks.add_to(text, hides_tokens=False)
    marked = _mark_data(parsed, marks)
    return text if marked is parsed else json.dumps(marked)


def _with_suspect_arguments(messages: list[Message], marks: Marks) -> list[int]:
    """Tool arguments are JSON, whose escapes may spell a token, and a template gets them parsed. Calls in
    anything but a list or a tuple are not plain, and so are suspects already."""
    callers = [
        number
        for number, message in enumerate(messages)
        if "tool_calls" in message and isinstance(message["tool_calls"], (list, tuple))
    ]
    parse = json_text.decode_strictly
    try:
        parsed = [parse(call["function"]["arguments"]) for n in callers for call in messages[n]["tool_calls"]]
    except (*json_text.REFUSED, LookupError, TypeError):  # an odd call, which takes the long way
        texts = (_arguments_text(call) for n in callers for call in messages[n]["tool_calls"])
        parsed = [text and _parsed(text) for text in texts]
    if not (suspects := marks.finder.suspects(parsed)):
        return []
    owners = [number for number in callers for _ in messages[number]["tool_calls"]]
    return [owners[at] for at in suspects]


def _arguments_text(call: Any) -> str | None:
    function = call.get("function") if isinstance(call, dict) else None
    arguments = function.get("arguments") if isinstance(function, dict) else None
    return arguments if isinstance(arguments, str) else None


def _parsed(text: str) -> Any:
    try:
        return json_text.loads(text)
    except ValueError:
        return text
