"""To write the grammar for a chat's tools, vLLM dumps every message and has mistral_common convert it again.

The grammar does not depend on the messages, so all that they can do there is fail to convert. A plain message
is known to convert, and is left out meanwhile.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm_fasttok.core._glue import write_json
from vllm_fasttok.vllm.patches.uses import uses

_TEXT_FIELDS = frozenset({"role", "content", "name", "tool_call_id", "reasoning"})
_ROLES = ("system", "user", "assistant", "tool")
_JSON_STYLE = (False, None, ",", ":", False)


def without_plain_messages(stock: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """For MistralParser.adjust_request, which changes the request in place."""

    @wraps(stock)
    def adjust_request(parser: Any, request: Any) -> Any:
        messages = vars(request).get("messages")
        if type(messages) is not list or not getattr(parser.model_tokenizer, "supports_grammar", False):
            return stock(parser, request)
        request.messages = [message for message in messages if not _is_plain(message)]
        uses["mistral-grammars"] += len(request.messages) < len(messages)
        try:
            return stock(parser, request)
        finally:
            request.messages = messages

    return adjust_request


def _is_plain(message: Any) -> bool:
    if type(message) is not dict or (role := message.get("role")) not in _ROLES:
        return False
    if role != "assistant" and message.get("content") is None:
        return False
    if role == "tool" and message.get("tool_call_id") is None:
        return False
    for key, value in message.items():
        if value is None or (type(value) is str and key in _TEXT_FIELDS):
            continue
        is_plain_item = _is_call if key == "tool_calls" else _is_text if key == "content" else None
        if is_plain_item is None or type(value) is not list or not all(map(is_plain_item, value)):
            return False
    return True


def _is_text(part: Any) -> bool:
    match part:
        case {"type": "text", "text": str()}:
            return len(part) == 2
    return False


def _is_call(call: Any) -> bool:
    match call:
        case {"id": str(), "type": "function", "function": {"name": str(), "arguments": dict() as arguments}}:
            # vLLM has parsed the arguments. pydantic could not dump some that write_json leaves alone.
            return len(call) == 3 and len(call["function"]) == 2 and bool(write_json(arguments, _JSON_STYLE))
    return False
