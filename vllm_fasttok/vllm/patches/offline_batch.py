"""The offline `LLM` renders its prompts one at a time. The list is encoded as one batch before it starts."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from vllm_fasttok.core.scope import Scope, current_scope, within
from vllm_fasttok.vllm.request import Request


@dataclass
class _Batch(Scope):
    """The scope of one call of the LLM. The ids hold for a prompt with this text and these arguments."""

    encode_kwargs: dict[str, Any] | None = None
    ids_by_text: dict[str, list[int]] = field(default_factory=dict)


def batching(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For a method of the LLM that takes `prompts` and `tokenization_kwargs`."""
    signature = inspect.signature(stock)

    @wraps(stock)
    def method(llm: Any, *args: Any, **kwargs: Any) -> Any:
        renderer: Any = getattr(llm, "renderer", None)
        given = signature.bind(llm, *args, **kwargs).arguments
        prompts = given["prompts"]
        if not (getattr(renderer, "encodes_ahead", False) and isinstance(prompts, list) and len(prompts) > 1):
            return stock(llm, *args, **kwargs)
        params = renderer.default_cmpl_tok_params.with_kwargs(**given.get("tokenization_kwargs") or {})
        request = renderer.completion_request(prompts, params, given.get("cache_salt"))
        texts = [text for text in map(request.text_of, prompts) if text is not None]
        rows = request.encode(renderer.tokenizer, texts) if texts else None
        batch = _Batch(request.cache_salt, private=request.private, encode_kwargs=request.encode_kwargs)
        batch.ids_by_text.update(zip(texts, rows or (), strict=False))
        with within(batch):
            return stock(llm, *args, **kwargs)

    return method


def with_batched_ids(prompts: Sequence[Any], request: Request) -> Sequence[Any]:
    """The renderer's prompts, with the ids that the current batch has for them. Each list is given out
    once."""
    batch = current_scope.get()
    if not isinstance(batch, _Batch) or batch.encode_kwargs != request.encode_kwargs:
        return prompts
    return [
        {**prompt, "prompt_token_ids": batch.ids_by_text.pop(text)}
        if (text := request.text_of(prompt)) in batch.ids_by_text
        else prompt
        for prompt in prompts
    ]
