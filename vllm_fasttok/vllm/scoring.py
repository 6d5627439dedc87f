"""Rerank and score, which call the tokenizer without the renderer."""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from vllm_fasttok.vllm import compat
from vllm_fasttok.vllm.request import Request, serving
from vllm_fasttok.vllm.tokenizer import Served


@cache
def accelerate_scoring() -> None:
    module, name = compat.document_cutter()
    if cut := compat.internal(module, name, "early stopping at max_tokens_per_doc"):
        setattr(module, name, _stopping_early(cut))
    cross_encoder = compat.find(f"{compat.SCORING}.io_processor:CrossEncoderIOProcessor")
    if render := compat.internal(cross_encoder, "render", "caching of scored words", ["render_params"]):
        cross_encoder.render = _announcing(render)


def _stopping_early(stock: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def cut(text: str, tokenizer: Any, max_tokens: int) -> Any:
        # Stock asks whether there are more than max_tokens tokens, and reads no offset past index max_tokens.
        # Truncation on the right keeps both answers.
        if isinstance(tokenizer, Served) and tokenizer.truncation_side == "right":
            tokenizer = partial(tokenizer, truncation=True, max_length=max_tokens + 1)
        return stock(text, tokenizer, max_tokens)

    return cut


def _announcing(stock: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def render(processor: Any, render_params: Any) -> Any:
        if (
            not isinstance(getattr(processor, "tokenizer", None), Served)
            or "prompt_extras" not in render_params
        ):
            return stock(processor, render_params)
        with serving(Request((render_params["prompt_extras"] or {}).get("cache_salt"))):
            return stock(processor, render_params)

    return render
