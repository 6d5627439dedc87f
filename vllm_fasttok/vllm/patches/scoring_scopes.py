"""Rerank and score call the tokenizer without the renderer, so their requests are announced here."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm_fasttok.vllm.checks.sample import method_on_stock, prepared_score, without


def announcing(stock: Callable[..., Any]) -> Callable[..., Any]:
    """The salt stands where the renderer would find it too."""

    @wraps(stock)
    def render(processor: Any, render_params: Any) -> Any:
        renderer: Any = getattr(processor, "renderer", None)
        if not hasattr(renderer, "new_request") or "prompt_extras" not in render_params:
            return stock(processor, render_params)
        request = renderer.new_request((render_params["prompt_extras"] or {}).get("cache_salt"))

        def make_call() -> tuple[Any, ...]:
            owner = without(processor, "_executor", "render_async")
            return method_on_stock, prepared_score, owner, "render", (render_params,), {}

        with renderer.preparing("score", request, make_call) as preparation:
            result = stock(processor, render_params)
            preparation.needs_media = result["prompts"]["type"] != "token"
            preparation.read_result = lambda: prepared_score(result)
        return result

    return render
