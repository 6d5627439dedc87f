"""vLLM takes each message through its parsers for images, audio and video. A plain one needs none of them.

vLLM parses each message by itself, into one message, so it is given just those that are not plain.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from msgspec import UNSET

from vllm_fasttok.core.json_text import REFUSED, decode_strictly
from vllm_fasttok.vllm.patches.plain_messages import Assistant, Sorted, System, Tool
from vllm_fasttok.vllm.patches.uses import uses

Message = dict[str, Any]


class _ForVllm(Exception):
    """vLLM mends this chat, or warns of it."""


def parsing_plain_messages(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For parse_chat_messages_async."""
    billing_header = inspect.unwrap(stock).__globals__["_CLAUDE_CODE_BILLING_HEADER"]

    @wraps(stock)
    async def parse(messages: Any, model_config: Any, content_format: str, *args: Any, **kwargs: Any) -> Any:
        is_usual = not args and kwargs.get("normalize_for_jinja", True) and type(messages) is list
        if not is_usual or model_config.enable_prompt_embeds:
            return await stock(messages, model_config, content_format, *args, **kwargs)
        chat = Sorted(messages)
        try:
            plain, arguments = _parse(chat, content_format == "openai", billing_header)
        except _ForVllm:
            return await stock(messages, model_config, content_format, **kwargs)
        others, media, media_ids = [], None, None
        if chat.others:
            others, media, media_ids = await stock(chat.others, model_config, content_format, **kwargs)
        for function, parsed in arguments:  # in the request's own message, as vLLM does
            function["arguments"] = parsed
        uses["message-parsing"] += bool(plain)
        return chat.merge(plain, others), media, media_ids

    return parse


def _parse(
    chat: Sorted, wraps_text: bool, billing_header: str
) -> tuple[list[Message], list[tuple[Message, Any]]]:
    """The messages for the template, and each tool call's function with the parsed form of its arguments."""
    conversation, arguments = [], []
    shape: Any
    for message, shape in zip(chat.plain, chat.shapes, strict=True):
        kind, content = type(shape), shape.content
        if wraps_text and kind is not Tool:
            content = [{"type": "text", "text": text} for text in _texts(content)]
        elif type(content) is not str:  # empty parts are dropped, unless they were wrapped first
            content = "\n".join(_texts(content) if wraps_text else filter(None, _texts(content)))

        if kind is Tool:
            parsed = {"role": "tool", "content": content, "tool_call_id": shape.tool_call_id}
        elif kind is Assistant:
            parsed = {"role": "assistant", "content": content}
            if shape.tool_calls:
                parsed["tool_calls"] = [*message["tool_calls"]]
                for call in message["tool_calls"]:
                    function = call["function"]
                    arguments.append((function, _object_in(function["arguments"])))
            if isinstance(shape.reasoning, str):
                parsed["reasoning"] = parsed["reasoning_content"] = shape.reasoning
        else:
            if kind is System and any(text.startswith(billing_header) for text in _texts(shape.content)):
                raise _ForVllm
            parsed = {"role": message["role"], "content": content}
        if shape.name is not UNSET:
            parsed["name"] = shape.name
        conversation.append(parsed)
    return conversation, arguments


def _texts(content: Any) -> list[str]:
    return [content] if isinstance(content, str) else [part.text for part in content or ()]


def _object_in(text: str) -> Any:
    try:
        value = decode_strictly(text) if text else {}
    except REFUSED:
        raise _ForVllm from None
    if type(value) is not dict:
        raise _ForVllm
    return value
