"""vLLM renders Harmony chats without its renderer, so their requests are announced here (see request.py)."""

from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any

from vllm_fasttok.core.scope import within
from vllm_fasttok.vllm.request import may_reuse_turns


def announcing(online_renderer: Any) -> dict[str, Any]:
    """The new methods of OnlineRenderer."""
    stock_chat = online_renderer._make_request_with_harmony
    stock_responses = online_renderer.render_responses_harmony_messages

    @wraps(stock_chat)
    def render_chat(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        with _announced(self.renderer, request.cache_salt):
            return stock_chat(self, request, *args, **kwargs)

    @wraps(stock_responses)
    def render_responses(self: Any, *args: Any, cache_salt: str | None, **kwargs: Any) -> Any:
        with _announced(self.renderer, cache_salt):
            return stock_responses(self, *args, cache_salt=cache_salt, **kwargs)

    return {"_make_request_with_harmony": render_chat, "render_responses_harmony_messages": render_responses}


def _announced(renderer: Any, salt: str | None) -> AbstractContextManager[Any]:
    if not hasattr(renderer, "new_request"):
        return nullcontext()
    request = renderer.new_request(salt)
    request.reuses_turns = may_reuse_turns(renderer.config) and not request.private
    return within(request)
