"""vLLM takes each message through its parsers for images, audio and video. A plain one needs none of them.

vLLM parses each message by itself, into one message, so it is given just those that are not plain.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm_fasttok.vllm.patches.json_bodies import REFUSED, decode
from vllm_fasttok.vllm.patches.plain_messages import Sorted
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
            plain, arguments = _parse(chat.plain, content_format == "openai", billing_header)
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
    messages: list[Message], wraps_text: bool, billing_header: str
) -> tuple[list[Message], list[tuple[Message, Any]]]:
    """The messages for the template, and each tool call's function with the parsed form of its arguments."""
    conversation, arguments = [], []
    for message in messages:
        role, content = message["role"], message.get("content")
        if role == "system" and any(text.startswith(billing_header) for text in _texts(content)):
            raise _ForVllm
        if wraps_text and role != "tool":
            content = [{"type": "text", "text": text} for text in _texts(content)]
        elif type(content) is not str:  # empty parts are dropped, unless they were wrapped first
            content = "\n".join(_texts(content) if wraps_text else filter(None, _texts(content)))
        parsed = {"role": role, "content": content}

        if role == "tool":
            parsed["tool_call_id"] = message["tool_call_id"]
        elif role == "assistant":
            if calls := message.get("tool_calls"):
                parsed["tool_calls"] = list(calls)
                for call in calls:
                    arguments.append((call["function"], _object_in(call["function"]["arguments"])))
            if (reasoning := message.get("reasoning")) is not None:
                parsed["reasoning"] = parsed["reasoning_content"] = reasoning
        if "name" in message:
            parsed["name"] = message["name"]
        conversation.append(parsed)
    return conversation, arguments


def _texts(content: Any) -> list[str]:
    return [content] if isinstance(content, str) else [part["text"] for part in content or ()]


def _object_in(text: str) -> Any:
    try:
        value = decode(text) if text else {}
    except REFUSED:
        raise _ForVllm from None
    if type(value) is not dict:
        raise _ForVllm
    return value
