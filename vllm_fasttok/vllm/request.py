"""What the tokenizer knows of the request that it is working for: its salt, and texts already encoded.

vLLM attaches `cache_salt` only after tokenizing, so the renderer announces each request here. A call made
outside any announced request (a parser, `bad_words`, an endpoint that we do not know) may belong to a salted
one, and is treated as salted: it reads the shared caches and adds nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from vllm_fasttok.core.scope import Scope, within

ONLY_IDS = {"return_attention_mask": False, "return_token_type_ids": False}


@dataclass
class Request:
    cache_salt: str | None = None
    reuse: bool = False
    # What the renderer will pass to the tokenizer, if its texts can be encoded ahead of that call.
    encode_kwargs: dict[str, Any] | None = None
    longest_text: int = 0  # vLLM refuses a longer one without encoding it
    defers_template: bool = False  # apply_chat_template gives back its arguments, for an actor to run
    # By id(text). An entry keeps its text alive, so no other object can have that id.
    encoded: dict[int, tuple[str, list[int]]] = field(default_factory=dict)

    def can_encode(self, text: object) -> bool:
        return self.encode_kwargs is not None and isinstance(text, str) and len(text) <= self.longest_text

    def texts_of(self, prompts: Sequence[Any]) -> list[str]:
        """The texts that the renderer will encode for these prompts, which are strings or vLLM's dicts."""
        texts = (
            prompt.get("prompt") if isinstance(prompt, dict) and "prompt_token_ids" not in prompt else prompt
            for prompt in prompts
        )
        return [text for text in texts if self.can_encode(text) and id(text) not in self.encoded]  # type: ignore[misc]

    def encode_ahead(self, tokenizer: Any, texts: Sequence[str]) -> None:
        """Encode the texts as one batch, and keep the ids for the renderer's calls."""
        # After an error the renderer's own call raises it again, for the right text and in the right place.
        with suppress(Exception):
            self.keep(texts, tokenizer(list(texts), **(self.encode_kwargs or {}), **ONLY_IDS)["input_ids"])

    def keep(self, texts: Sequence[str], rows: Sequence[list[int]]) -> None:
        self.encoded.update((id(text), (text, ids)) for text, ids in zip(texts, rows, strict=True))

    def take(self, text: object, kwargs: dict[str, Any]) -> list[int] | None:
        """The ids kept for this very text and these very arguments: what the call would compute."""
        entry = self.encoded.pop(id(text), None)
        return entry[1] if entry and kwargs == self.encode_kwargs else None


UNKNOWN = Request(cache_salt="unknown")
current: ContextVar[Request] = ContextVar("fasttok_request", default=UNKNOWN)


@contextmanager
def serving(request: Request) -> Iterator[Request]:
    token = current.set(request)
    try:
        with within(Scope(request.cache_salt, request.reuse)):
            yield request
    finally:
        current.reset(token)


def guarded(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a method that encodes, as a salted request if no other is being served."""
    if current.get() is not UNKNOWN:
        return method(*args, **kwargs)
    with serving(UNKNOWN):
        return method(*args, **kwargs)
