"""The two ways in which a chat request could get past its renderer: its own template, and its own ids.

The wrappers act only for a renderer that has the guard, so another in the same process is served as before.
"""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from vllm.renderers import BaseRenderer, online_renderer

from vllm_fasttok.vllm.guard import CannotGuard
from vllm_fasttok.vllm.guard.renderer import GuardedRenderer
from vllm_fasttok.vllm.patches.patch import find

# Newer versions ask the renderer's `validate_request_chat_template` in both places.
_TEMPLATE_CHECKS = (
    ("vllm.renderers.online_renderer:OnlineRenderer", "validate_chat_template"),
    ("vllm.entrypoints.pooling.base.io_processor:PoolingIOProcessor", "_validate_chat_template"),
)


@cache
def close_side_doors() -> None:
    """Once in a process."""
    _wrap(online_renderer, "_reused_prompt_token_ids", ["request", "renderer"], _ignoring_ids)
    if not hasattr(BaseRenderer, "validate_request_chat_template"):
        for path, name in _TEMPLATE_CHECKS:
            parameters = ["self", "request_chat_template", "chat_template_kwargs"]
            _wrap(find(path), name, parameters, _refusing_templates)


def _wrap(owner: Any, name: str, parameters: list[str], wrapper: Callable[[Any], Any]) -> None:
    stock = getattr(owner, name, None)
    if stock is None or list(inspect.signature(stock).parameters)[: len(parameters)] != parameters:
        raise CannotGuard(f"vLLM's {name} has changed")
    setattr(owner, name, wraps(stock)(wrapper(stock)))


def _ignoring_ids(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Ids in `kv_transfer_params` only save work. Without them vLLM renders the messages."""

    def reused_ids(request: Any, renderer: Any, *args: Any, **kwargs: Any) -> Any:
        ids = stock(request, renderer, *args, **kwargs)  # which also takes them out of the request
        return None if isinstance(renderer, GuardedRenderer) else ids

    return reused_ids


def _refusing_templates(stock: Callable[..., Any]) -> Callable[..., Any]:
    def validate(
        self: Any, request_chat_template: Any, chat_template_kwargs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        error = stock(self, request_chat_template, chat_template_kwargs, *args, **kwargs)
        templates = request_chat_template, (chat_template_kwargs or {}).get("chat_template")
        if error is None and templates != (None, None) and isinstance(self.renderer, GuardedRenderer):
            self.renderer.validate_request_chat_template()
        return error

    return validate
