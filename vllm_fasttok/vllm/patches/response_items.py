"""pydantic tries each input item of /v1/responses against every member of a long union.

vLLM first makes models of the items that came from the assistant, and the union leaves those as they are. It
also leaves a tool's output or a message as it is, if that has the usual keys and only text. So vLLM validates
the request without such items, which are then put back. Its validators relate only other kinds of item to
each other. If anything is wrong, vLLM validates the whole request again, for its error.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from itertools import combinations
from typing import Any

from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseReasoningItem
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest

from vllm_fasttok.vllm.patches.patch import Changed
from vllm_fasttok.vllm.patches.uses import uses

_KINDS = ("function_call", "function_call_output", "reasoning", "message")
_MODELS = (ResponseFunctionToolCall, ResponseOutputMessage, ResponseReasoningItem)

# Of an item whose values are all text: its keys, and the values that the union looks at.
_Shape = tuple[frozenset[str], str | None, str | None, str | None]


def in_bodies(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For FastAPI's _validate_value_with_model_field, which gives a value and a list of errors."""
    shapes = _shapes_left_alone()

    @wraps(stock)
    def validate(*, field: Any, value: Any, **kwargs: Any) -> Any:
        is_responses = field.field_info.annotation is ResponsesRequest
        if is_responses and type(value) is dict and type(value.get("input")) is list:
            with suppress(Exception):
                plain = _validated(value["input"], shapes)
                others = [item for item, done in zip(value["input"], plain, strict=True) if done is None]
                request, errors = stock(field=field, value={**value, "input": others}, **kwargs)
                if not errors and len(request.input) == len(others):  # vLLM moves some items to the tools
                    validated = iter(request.input)
                    request.input = [next(validated) if item is None else item for item in plain]
                    uses["response-items"] += len(others) < len(plain)
                    return request, errors
        return stock(field=field, value=value, **kwargs)

    return validate


def _validated(items: list[Any], shapes: frozenset[_Shape]) -> list[Any]:
    """What validation makes of each plain item, and None for each other."""
    usual = [item if type(item) is dict and item.get("type", "message") in _KINDS else None for item in items]
    return [
        item if type(item) in _MODELS or (type(item) is dict and _shape_of(item) in shapes) else None
        for item in ResponsesRequest.input_item_parsing({"input": usual})["input"]
    ]


def _shape_of(item: dict[str, Any]) -> _Shape | None:
    if set(map(type, item.values())) != {str}:
        return None
    return frozenset(item), item.get("type"), item.get("role"), item.get("status")


@cache
def _shapes_left_alone() -> frozenset[_Shape]:
    """The union comes from the `openai` package, so a digest of vLLM's source cannot vouch for it."""

    def is_left_alone(item: Any) -> bool:
        (validated,) = ResponsesRequest.model_validate({"input": [copy.copy(item)]}).input
        return type(validated) is type(item) and validated == item

    output: Any = [{"type": "output_text", "text": "a", "annotations": []}]
    thought: Any = [{"type": "reasoning_text", "text": "a"}]
    models = (
        ResponseFunctionToolCall(type="function_call", call_id="1", name="f", arguments="{}"),
        ResponseOutputMessage(type="message", role="assistant", id="1", status="completed", content=output),
        ResponseReasoningItem(type="reasoning", id="1", summary=[], content=thought),
    )
    if not all(map(is_left_alone, models)):
        raise Changed("ResponseInputOutputItem")

    items = [{"role": role, "content": "a"} for role in ("system", "developer", "user", "assistant")]
    items += [{"type": "message", **item} for item in items]
    items += [{"type": "function_call_output", "call_id": "1", "output": "a"}]
    receipt = {"id": "1", "status": "completed"}.items()
    items = [item | dict(more) for item in items for size in range(3) for more in combinations(receipt, size)]
    return frozenset(filter(None, map(_shape_of, filter(is_left_alone, items))))
