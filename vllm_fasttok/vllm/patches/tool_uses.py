"""/v1/messages sends a tool call's input as an object, and vLLM writes each as JSON through a new encoder."""

from functools import wraps
from typing import Any

from vllm_fasttok.core._glue import write_json
from vllm_fasttok.vllm.patches.uses import uses

_STYLE = (True, None, ", ", ": ", False)  # of json.dumps(value)


def writing_natively(serving: Any) -> dict[str, Any]:
    """The new method of AnthropicServingMessages."""
    stock = serving._convert_tool_use_block.__func__

    @wraps(stock)
    def convert(cls: type, block: Any, tool_calls: list[dict[str, Any]]) -> None:
        arguments = write_json(block.input or {}, _STYLE)
        if not (arguments and block.id):
            return stock(cls, block, tool_calls)
        function = {"name": block.name or "", "arguments": arguments}
        tool_calls.append({"id": block.id, "type": "function", "function": function})
        uses["tool-uses"] += 1

    return {"_convert_tool_use_block": classmethod(convert)}
