"""vLLM renders Harmony chats without its renderer, so their requests are announced here (see request.py)."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm_fasttok.hf.report import count_fallback
from vllm_fasttok.vllm.checks.sample import method_on_stock, prepared_harmony, without
from vllm_fasttok.vllm.patches import table
from vllm_fasttok.vllm.request import ONLY_IDS, may_reuse_turns

LEFT_TO_HARMONY = "Harmony"  # the reason, in the counts of calls that went to stock


def announcing(online_renderer: Any) -> dict[str, Any]:
    """The new methods of OnlineRenderer."""
    return {
        name: _announced(getattr(online_renderer, name))
        for name in ("_make_request_with_harmony", "render_responses_harmony_messages")
    }


def _announced(stock: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def render(self: Any, *args: Any, **kwargs: Any) -> Any:
        renderer = self.renderer
        if not hasattr(renderer, "new_request"):
            return stock(self, *args, **kwargs)
        request = renderer.new_request(kwargs["cache_salt"] if "cache_salt" in kwargs else args[0].cache_salt)
        request.reuses_turns = may_reuse_turns(renderer.config) and not request.private

        def make_call() -> tuple[Any, ...]:
            owner = without(self, "parser", "request_logger")
            return method_on_stock, prepared_harmony, owner, stock.__name__, args, kwargs

        with renderer.preparing("chat", request, make_call) as preparation:
            result = stock(self, *args, **kwargs)
            if isinstance(result, tuple) and not result[0]:  # no messages: the prefill server sent its ids
                request.marks.add(ONLY_IDS)
            elif not table.HARMONY_IDS.is_in_place:
                count_fallback(LEFT_TO_HARMONY)
            preparation.read_result = lambda: prepared_harmony(result)
        return result

    return render
