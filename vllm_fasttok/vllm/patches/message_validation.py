"""pydantic tries each message against every member of a long union. A plain message is known to pass.

So vLLM validates the request without its plain messages, which are then put back as vLLM would have left
them. None of the request's validators relates one message to another. If anything is wrong, vLLM validates
the whole request again, so that its error has the right places in it.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import msgspec
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.serve.tokenize.protocol import TokenizeChatRequest, TokenizeRequest

from vllm_fasttok.vllm.patches.patch import Changed
from vllm_fasttok.vllm.patches.plain_messages import CLIENT_NULLS, Sorted
from vllm_fasttok.vllm.patches.uses import uses


def in_bodies(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For FastAPI's ModelField.validate, which gives a value, or None and a list of errors."""
    _probe()

    @wraps(stock)
    def validate(field: Any, body: Any, *args: Any, **kwargs: Any) -> Any:
        if type(body) is dict and (messages := _sort(field.field_info.annotation, body)):
            request = None
            with suppress(Exception):
                request, _ = stock(field, {**body, "messages": messages.others}, *args, **kwargs)
            if request is not None:
                _put_back(request, messages)
                uses["body-validation"] += 1
                return request, []
        return stock(field, body, *args, **kwargs)

    return validate


def in_conversions(stock: Callable[..., None]) -> Callable[..., None]:
    """For ChatCompletionRequest.__init__, which makes a chat request of an Anthropic one."""
    _probe()

    @wraps(stock)
    def init(request: Any, /, **fields: Any) -> None:
        is_vllms = type(request).__module__.startswith("vllm.")  # a subclass may have more validators
        if not (is_vllms and (messages := _sort(ChatCompletionRequest, fields))):
            return stock(request, **fields)
        try:
            stock(request, **{**fields, "messages": messages.others})
        except Exception:
            return stock(request, **fields)
        _put_back(request, messages)
        uses["conversion-validation"] += 1

    return init


def _sort(kind: Any, fields: dict[str, Any]) -> Sorted | None:
    """The messages of a chat request that has plain ones."""
    if type(fields.get("messages")) is not list:
        return None
    if kind is ChatCompletionRequest:
        messages = Sorted(fields["messages"])
    elif kind == TokenizeRequest and "prompt" not in fields:  # with both, the messages decide what it is
        messages = Sorted(fields["messages"], _gets_an_iterator)
    else:
        return None
    return messages if messages.plain else None


def _gets_an_iterator(message: dict[str, Any]) -> bool:
    """In such a message /tokenize leaves the tool calls as an iterator, which can be read only once."""
    return (
        message.get("content", "") is None
        or message.get("tool_calls") == []
        or not CLIENT_NULLS.isdisjoint(message)
    )


def _put_back(request: Any, messages: Sorted) -> None:
    request.messages = messages.merge(_validated(messages, type(request)), request.messages)


def _validated(messages: Sorted, model: type) -> list[dict[str, Any]]:
    """The keys of parts and tool calls are in vLLM's order, since templates can see that. A message's own
    keys may not be, but vLLM reads those by name."""
    validated: list[dict[str, Any]] = msgspec.to_builtins(messages.shapes)
    if issubclass(model, ChatCompletionRequest):
        for message in [message for message in validated if "reasoning_content" in message]:
            reasoning = message.pop("reasoning_content")
            if reasoning is not None and message.get("reasoning") is None:
                message["reasoning"] = reasoning
    return validated


@cache
def _probe() -> None:
    """The types of messages come from the `openai` package, so a digest of vLLM's source cannot vouch for
    them."""
    call = {"type": "function", "function": {"name": "f", "arguments": "{}"}, "id": "1"}
    texts: list[Any] = [
        {"content": "a"},
        {"content": [{"type": "text", "text": "a"}], "name": "n"},
    ]
    answers: list[Any] = [
        {},
        {"content": "a", "reasoning_content": "r"},
        {"content": None, **dict.fromkeys(CLIENT_NULLS)},
    ]
    chat = [
        *({"role": role, **text} for role in ("system", "user") for text in texts),
        *({"role": "tool", "tool_call_id": "1", **text} for text in texts),
        *({"role": "assistant", **answer} for answer in answers),
        *({"role": "assistant", "tool_calls": [call], **answer} for answer in answers),
    ]
    for kind, model in (ChatCompletionRequest, ChatCompletionRequest), (TokenizeRequest, TokenizeChatRequest):
        messages = _sort(kind, {"messages": chat})
        assert messages is not None
        stock = model.model_validate({"messages": copy.deepcopy(messages.plain)}).messages
        ours = _validated(messages, model)
        if [repr(sorted(each.items())) for each in ours] != [repr(sorted(each.items())) for each in stock]:
            raise Changed("ChatCompletionMessageParam")
