"""The ways in which a chat could get past the guard: its own template, its own ids, and a decision model.

The wrappers act only for a renderer that has the guard, so another in the same process is served as before.
"""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from vllm.renderers import BaseRenderer, online_renderer
from vllm.tasks import GENERATION_TASKS, POOLING_TASKS

from vllm_fasttok.vllm.guard import CannotGuard
from vllm_fasttok.vllm.guard.renderer import GuardedRenderer
from vllm_fasttok.vllm.patches.patch import find

_POOLING = "vllm.entrypoints.pooling.base.io_processor:PoolingIOProcessor"
_SELECT_STRATEGY = (
    "vllm.entrypoints.openai.decisions.strategies:select_read_strategy"
    "|vllm.entrypoints.generate.structured_decisions.strategies:select_read_strategy"  # 0.32
)
_STRATEGIES_ON_THE_RENDERER = ("NextTokenStrategy", "DiffusionGemmaCanvasStrategy", "LiquidStrategy")


@cache
def close_side_doors() -> None:
    """Once in a process."""
    _wrap(online_renderer, "_reused_prompt_token_ids", ["request", "renderer"], _ignoring_ids)
    if not hasattr(BaseRenderer, "validate_request_chat_template"):  # since 0.35, every endpoint asks it
        _wrap(online_renderer.OnlineRenderer, "preprocess_chat", ["self", "request"], _refusing_in_chats)
        parameters = ["self", "request_chat_template", "chat_template_kwargs"]
        _wrap(find(_POOLING), "_validate_chat_template", parameters, _refusing_in_pooling)


def check_decisions(model_config: Any) -> None:
    """For /v1/decisions and /v1/systemone, some models have a *strategy* that encodes the client's text by
    itself."""
    if (select := find(_SELECT_STRATEGY)) is None:
        raise CannotGuard("vLLM's select_read_strategy has changed")
    try:
        strategy = select(model_config, (*GENERATION_TASKS, *POOLING_TASKS)).__name__
    except ValueError:  # the model does not serve them
        return
    if strategy not in _STRATEGIES_ON_THE_RENDERER:
        raise CannotGuard(f"vLLM's {strategy} makes its prompts without the renderer")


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


def _refusing_in_chats(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Not in vLLM's own check of templates, which /v1/systemone leaves out before 0.34."""

    async def preprocess_chat(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        template = getattr(request, "chat_template", None)
        _refuse_template(self.renderer, template, getattr(request, "chat_template_kwargs", None))
        return await stock(self, request, *args, **kwargs)

    return preprocess_chat


def _refusing_in_pooling(stock: Callable[..., Any]) -> Callable[..., Any]:
    def validate(
        self: Any, request_chat_template: Any, chat_template_kwargs: Any, *args: Any, **kwargs: Any
    ) -> None:
        stock(self, request_chat_template, chat_template_kwargs, *args, **kwargs)
        _refuse_template(self.renderer, request_chat_template, chat_template_kwargs)

    return validate


def _refuse_template(renderer: Any, template: str | None, arguments: dict[str, Any] | None) -> None:
    templates = template, (arguments or {}).get("chat_template")
    if templates != (None, None) and isinstance(renderer, GuardedRenderer):
        renderer.validate_request_chat_template()
