"""For `max_tokens_per_doc`, vLLM encodes a whole document with offsets, and then cuts the text."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from vllm_fasttok.vllm.tokenizer import Served, encoding_copy


def stopping_early(stock: Callable[..., Any]) -> Callable[..., Any]:
    """vLLM asks whether there are more than max_tokens tokens, and reads no offset past index max_tokens.
    Truncation on the right keeps both answers."""

    @wraps(stock)
    def truncate(text: str, tokenizer: Any, max_tokens: int) -> Any:
        if isinstance(tokenizer, Served) and encoding_copy(tokenizer).truncation_side == "right":
            tokenizer = partial(tokenizer, truncation=True, max_length=max_tokens + 1)
        return stock(text, tokenizer, max_tokens)

    return truncate
