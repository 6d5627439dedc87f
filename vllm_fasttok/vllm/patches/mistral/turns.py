"""mistral_common builds each message twice as a pydantic model. A plain turn is written here directly.

The system prompt, the tools and the settings go before or into the first and the last user message, so those
stay with mistral_common. Between them, and after the last, a turn is written the same wherever it stands.
Turns are plain if they are in the order that every version's validator accepts and that no version merges or
sorts: an answer follows each question, and each call has its result, in the order of the calls.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from vllm_fasttok.core._glue import write_json
from vllm_fasttok.vllm.patches.marked_text import mark

Message = dict[str, Any]

VERSIONS = (3, 7, 11, 13, 15)
_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_ID_BEFORE_13 = re.compile(r"[a-zA-Z0-9]{9}")
_ID_SINCE_13 = re.compile(r"(?!null\Z)[\w-]+", re.ASCII)
_JSON_STYLE = (False, None, ", ", ": ", False)  # of json.dumps(value, ensure_ascii=False)
_MAY_BE_JSON = re.compile(r'[ \t\r\n]*(?:[-\d\[{"]|true|false|null|NaN|Infinity)')


class NotPlain(Exception):
    """mistral_common must take the whole chat."""


class TurnWriter:
    """Writes turns as the pieces of a marked text: a frame and a text, again and again."""

    def __init__(self, tokenizer: Any) -> None:
        instruct, self._version = tokenizer.instruct, tokenizer.version
        self._id = _ID_SINCE_13 if self._version >= 13 else _ID_BEFORE_13
        self._between_parts = "" if self._version >= 15 else "\n\n"
        self.eos = mark(tokenizer.eos_token_id)
        self._user, self._end_user = mark(instruct.BEGIN_INST), mark(instruct.END_INST)
        self._result, self._end_result = mark(instruct.BEGIN_TOOL_RESULTS), mark(instruct.END_TOOL_RESULTS)
        self._calls = mark(instruct.TOOL_CALLS)
        if self._version >= 7:
            self._content = mark(instruct.BEGIN_TOOL_CONTENT)
        if self._version >= 11:
            self._call_id, self._arguments = mark(instruct.CALL_ID), mark(instruct.ARGS)

    def write(self, messages: list[Message], ends_chat: bool) -> list[str]:
        """The messages that follow one of the user, up to the end of the chat or to another such message."""
        pieces: list[str] = []
        last_role, remaining = "user", iter(messages)
        for message in remaining:
            role = message["role"]
            if role == "user" and last_role != "user":
                pieces += (self._user, self._text_of(message["content"]), self._end_user, "")
            elif role != "assistant" or last_role == "assistant":
                raise NotPlain
            elif ids := self._write_answer(message, pieces):
                self._write_results(ids, remaining, pieces)
                role = "tool"
            last_role = role
        if last_role == ("assistant" if ends_chat else "user"):
            raise NotPlain
        return pieces

    def _write_answer(self, message: Message, pieces: list[str]) -> list[str]:
        """Gives the ids of its calls."""
        content, calls = message.get("content"), message.get("tool_calls")
        text = "" if content is None else self._text_of(content)
        if message.get("reasoning") is not None or message.get("reasoning_content") is not None:
            raise NotPlain
        if (calls is not None and type(calls) is not list) or not (text or calls):
            raise NotPlain
        if content and calls and self._version < 7:
            raise NotPlain
        if text:
            pieces += ("", text.rstrip(" "))
        ids = self._write_calls(calls, pieces) if calls else []
        pieces += (self.eos, "")
        return ids

    def _write_calls(self, calls: list[Message], pieces: list[str]) -> list[str]:
        listed, ids = [], []
        for call in calls:
            id_, function = call["id"], call["function"]
            name, arguments = function["name"], function["arguments"]
            is_plain = call["type"] == "function" and self._id.fullmatch(id_) and _NAME.fullmatch(name)
            if not is_plain:
                raise NotPlain
            if type(arguments) is not dict:  # vLLM has parsed most of them
                arguments = _parsed(arguments)
            ids.append(id_)
            if self._version < 11:
                listed.append({"name": name, "arguments": arguments, "id": id_})
            elif self._version < 13:
                pieces += (self._calls, name, self._call_id, id_, self._arguments, _dumped(arguments))
            else:
                pieces += (self._calls, name, self._arguments, _dumped(arguments))
        if listed:
            pieces += (self._calls, _dumped(listed))
        if len(set(ids)) < len(ids):
            raise NotPlain
        return ids

    def _write_results(self, ids: list[str], remaining: Iterator[Message], pieces: list[str]) -> None:
        for id_ in ids:
            message = next(remaining, None)
            if message is None or message["role"] != "tool" or message["tool_call_id"] != id_:
                raise NotPlain
            if (name := message.get("name")) is not None and not _NAME.fullmatch(name):
                raise NotPlain
            text = self._text_of(message["content"])
            if self._version < 7:
                pieces += (self._result, _dumped({"content": _parsed(text), "call_id": id_}))
            elif self._version < 13:
                pieces += (self._result, id_, self._content, text)
            else:
                pieces += (self._result, text)
            pieces += (self._end_result, "")

    def _text_of(self, content: Any) -> str:
        if type(content) is str:
            return content
        if type(content) is not list:
            raise NotPlain
        if any(part["type"] != "text" or type(part["text"]) is not str for part in content):
            raise NotPlain
        return self._between_parts.join(part["text"] for part in content if part["text"])


def _parsed(text: str) -> Any:
    """The value of a JSON text, and any other text as it is."""
    if not _MAY_BE_JSON.match(text):
        return text or {}
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        return text


def _dumped(value: Any) -> str:
    return write_json(value, _JSON_STYLE) or json.dumps(value, ensure_ascii=False)
