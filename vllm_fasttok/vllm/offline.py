"""The offline `LLM` renders its prompts one at a time. Encode the list as one batch before it starts."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm.renderers import TokenizeParams

from vllm_fasttok.vllm import compat
from vllm_fasttok.vllm.request import serving


def batch_prompts() -> None:
    feature = "batching of prompts"
    llm_class = getattr(sys.modules.get("vllm.entrypoints.llm"), "LLM", None)  # a server has not loaded it
    if not llm_class or not compat.internal(TokenizeParams, "with_kwargs", feature):
        return
    for name in ("_add_completion_requests", "encode"):  # generation, pooling
        stock = compat.internal(llm_class, name, feature, ("prompts", "tokenization_kwargs"))
        if stock and name not in vars(llm_class):  # both are inherited until we wrap them
            setattr(llm_class, name, _batched(stock))


def _batched(stock: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(stock)

    @wraps(stock)
    def batched(llm: Any, *args: Any, **kwargs: Any) -> Any:
        renderer: Any = getattr(llm, "renderer", None)
        given = signature.bind(llm, *args, **kwargs).arguments
        prompts = given["prompts"]
        if not (getattr(renderer, "encodes_ahead", False) and isinstance(prompts, list) and len(prompts) > 1):
            return stock(llm, *args, **kwargs)
        params = renderer.default_cmpl_tok_params.with_kwargs(**given.get("tokenization_kwargs") or {})
        with serving(renderer.completion_request(prompts, params, given.get("cache_salt"))) as request:
            request.encode_ahead(renderer.tokenizer, request.texts_of(prompts))
            return stock(llm, *args, **kwargs)

    return batched
