"""What the plugin knows of the request that it is working for. It needs no vLLM, so actors can use it.

The caches follow vLLM's prefix cache, so that timing tells a client no more than it does under `auto`:

    the request                                  word cache       chat turns
    cannot reach the prefix cache ("private")    its own          none
    has a cache_salt                             shared, to read  shared within the salt
    any other                                    shared           shared

vLLM attaches the salt only after tokenizing, so the renderer announces each request as the current scope. A
call outside any (a parser, `bad_words`, an endpoint that we do not know) may belong to anyone, and is
private.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from vllm_fasttok import settings
from vllm_fasttok.core.scope import Scope, current_scope, within

PRIVATE = Scope(private=True)

IN_ACTOR = "actor"  # an actor of the pool prepared the request
ONLY_IDS = "ids"  # it came with its ids

_NO_TEXT_TO_ENCODE = ("prompt_token_ids", "prompt_embeds", "encoder_prompt")
_ONLY_IDS = {"return_attention_mask": False, "return_token_type_ids": False}


def may_reuse_turns(vllm_config: Any) -> bool:
    """The prefix cache keeps LoRA adapters apart, and no renderer is told which one a request uses."""
    return settings.reuse() and vllm_config.lora_config is None


@dataclass
class Request(Scope):
    """`reuse` stays off for the scope as a whole: a tokenizer may be handed any part of a chat, and only a
    whole prompt starts where the prefix cache starts."""

    reuses_turns: bool = False  # in `encode`
    # What vLLM would pass to the tokenizer with each prompt, or None if vLLM must encode them itself.
    encode_kwargs: dict[str, Any] | None = None
    longest_text: float = 0  # vLLM refuses a longer one without encoding it

    # The way that it takes. Copies of the request share these sets.
    stock_reasons: set[str] = field(default_factory=set)
    marks: set[str] = field(default_factory=set)  # IN_ACTOR, ONLY_IDS
    # If it is sampled for a check: a `Prepared` of checks/sample.py for each prompt that has got its ids.
    prepared: list[Any] | None = None
    # The guard's: from what the template gave to the text to encode, or to None if the guard must encode it.
    unmark: Callable[[str], str | None] | None = None

    def can_encode(self, text: object) -> bool:
        """Whether vLLM would do nothing with this prompt but hand it to the tokenizer."""
        return self.encode_kwargs is not None and isinstance(text, str) and len(text) <= self.longest_text

    def text_of(self, prompt: object) -> str | None:
        """The text of a prompt, which is a str or one of vLLM's dicts, if it has no ids and `can_encode`."""
        if isinstance(prompt, dict) and prompt.keys().isdisjoint(_NO_TEXT_TO_ENCODE):
            prompt = prompt.get("prompt")
        return prompt if isinstance(prompt, str) and self.can_encode(prompt) else None

    def prepare_chat(self, tokenizer: Any, apply_template: Callable[[Any], Any]) -> tuple[Any, Any]:
        """What `apply_template(tokenizer)` gives, and its ids or None."""
        with within(self):
            rendered = apply_template(tokenizer)
        text: Any = self.unmark(rendered) if self.unmark else rendered
        rows = self.encode(tokenizer, [text]) if self.can_encode(text) else None
        return rendered, rows[0] if rows else None

    def encode(self, tokenizer: Any, prompts: Sequence[str]) -> list[list[int]] | None:
        """The ids of whole prompts, as one batch. None after an error, which vLLM's own call will raise
        again, for the right prompt and in the right place."""
        assert self.encode_kwargs is not None
        try:
            with within(Scope(self.cache_salt, self.reuses_turns, self.private, self.stock_reasons)):
                return tokenizer(prompts, **self.encode_kwargs, **_ONLY_IDS)["input_ids"]
        except Exception:
            return None


def current_request() -> Request | None:
    """The request that the renderer has announced, if any."""
    scope = current_scope.get()
    return scope if isinstance(scope, Request) else None


def private_by_default(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a method that encodes: in the current scope, or privately if there is none."""
    if current_scope.get() is not None:
        return method(*args, **kwargs)
    with within(PRIVATE):
        return method(*args, **kwargs)
