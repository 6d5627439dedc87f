"""apply_chat_template on compiled templates."""

import logging
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from transformers import PreTrainedTokenizerBase

from vllm_fasttok.chat.budget import refuse_if_timed
from vllm_fasttok.chat.versions import unknown_library
from vllm_fasttok.hf.report import count_fallback

_STOCK = PreTrainedTokenizerBase.apply_chat_template


class NativeChatting(PreTrainedTokenizerBase):
    """Sits just above transformers' base class, so that a model's own method reaches it through super()."""

    @wraps(_STOCK)  # vLLM reads the signature
    def apply_chat_template(self, /, *args: Any, **kwargs: Any) -> Any:
        stock = super().apply_chat_template
        if getattr(stock, "__func__", None) is _STOCK and (compiled := _compiled_method()):
            return compiled(self, *args, **kwargs)
        refuse_if_timed()
        count_fallback("chat template: an unknown version of a library")
        return stock(*args, **kwargs)


def uses_jinja(tokenizer: Any) -> bool:
    """Whether the model's class leaves chats to transformers. Our own subclasses of it change no result."""
    classes = (kind for kind in type(tokenizer).__mro__ if not kind.__module__.startswith("vllm_fasttok."))
    owner = next(kind for kind in classes if "apply_chat_template" in vars(kind))
    return owner is PreTrainedTokenizerBase


@cache
def _compiled_method() -> Callable[..., Any] | None:
    if library := unknown_library():
        logging.getLogger("vllm_fasttok").warning(
            "fasttok leaves chat templates on Jinja: it does not know this version of %s", library
        )
        return None
    from vllm_fasttok.chat.calls import with_compiled_templates  # only a known Jinja has all that it imports

    return with_compiled_templates(count_fallback)
