"""Rerank and score call the tokenizer without the renderer, so their requests would all be private."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm_fasttok.core.scope import within


def announcing(stock: Callable[..., Any]) -> Callable[..., Any]:
    """The salt stands where the renderer would find it too."""

    @wraps(stock)
    def render(processor: Any, render_params: Any) -> Any:
        new_request = getattr(getattr(processor, "renderer", None), "new_request", None)
        if new_request is None or "prompt_extras" not in render_params:
            return stock(processor, render_params)
        with within(new_request((render_params["prompt_extras"] or {}).get("cache_salt"))):
            return stock(processor, render_params)

    return render
