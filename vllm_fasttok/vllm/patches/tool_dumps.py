"""vLLM turns each of a request's tools back into a dict, through two serializers that are written in
Python."""

from functools import wraps
from typing import Any

import msgspec

from vllm_fasttok.core._glue import is_plain
from vllm_fasttok.vllm.patches.uses import uses


def dumping_directly(model: Any) -> dict[str, Any]:
    """The new model_dump of ChatCompletionToolsParam. Both serializers drop unknown keys and unset
    switches."""
    stock = model.model_dump

    @wraps(stock)
    def model_dump(tool: Any, **options: Any) -> Any:
        function = tool.function
        is_deferred = tool.defer_loading is not None or function.defer_loading is not None
        if options or type(tool) is not model or is_deferred or not is_plain(function.parameters):
            return stock(tool, **options)
        parameters = msgspec.to_builtins(function.parameters)  # a deep copy
        dumped = {"name": function.name, "description": function.description, "parameters": parameters}
        if function.strict is not None:
            dumped["strict"] = function.strict
        uses["tool-dumps"] += 1
        return {"type": tool.type, "function": dumped}

    return {"model_dump": model_dump}
