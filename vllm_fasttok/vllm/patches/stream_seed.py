"""Before 0.35, vLLM starts a reply's decode stream with the whole prompt, whose first step decodes all of it
twice.

A stream gives out what new ids add to the text of those before. A byte-level decoder joins the tokens' bytes
and reads them as UTF-8. So once the text ends in a whole character, nothing before that has a say in what
follows, and the prompt's last few ids serve as well as all of them.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import msgspec
from tokenizers import Tokenizer, decoders

from vllm_fasttok.vllm.patches.uses import uses
from vllm_fasttok.vllm.tokenizer import Served

_TAIL = 16


def seeding_with_the_tail(stock: Callable[..., None]) -> Callable[..., None]:
    """For FastIncrementalDetokenizer.__init__, which reads the prompt for nothing else."""

    @wraps(stock)
    def init(detokenizer: Any, tokenizer: Any, request: Any) -> None:
        prompt = request.prompt_token_ids
        if isinstance(tokenizer, Served) and type(prompt) is list and len(prompt) > _TAIL:
            backend, tail = vars(tokenizer)["_tokenizer"], prompt[-_TAIL:]
            if _is_enough(backend, tail, request.sampling_params.skip_special_tokens):
                request = msgspec.structs.replace(request, prompt_token_ids=tail)
                uses["stream-seed"] += 1
        stock(detokenizer, tokenizer, request)

    return init


def _is_enough(backend: Tokenizer, tail: list[int], skip_special_tokens: bool) -> bool:
    if type(backend.decoder) is not decoders.ByteLevel:
        return False
    text = Tokenizer.decode(backend, tail, skip_special_tokens)
    return bool(text) and not text.endswith("\ufffd")
