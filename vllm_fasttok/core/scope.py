"""The one context variable: what the calls made for the current request may share with other requests.

transformers' calls have no argument for this, and vLLM's own code stands between a request and the tokenizer.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from vllm_fasttok.core.engine import Options


@dataclass
class Scope:
    """The first three fields mean what they mean in `Options`."""

    cache_salt: str | None = None
    reuse: bool = False
    private: bool = False
    stock_reasons: set[str] | None = None  # if given, collects why calls in this scope went to stock


AnyScope = TypeVar("AnyScope", bound=Scope)

current_scope: ContextVar[Scope | None] = ContextVar("fasttok_scope", default=None)


@contextmanager
def within(scope: AnyScope) -> Iterator[AnyScope]:
    """Make the scope apply to every call of an accelerated tokenizer inside the block."""
    token = current_scope.set(scope)
    try:
        yield scope
    finally:
        current_scope.reset(token)


def in_scope(options: Options) -> Options:
    """The options of a call, with those of the current scope."""
    scope = current_scope.get()
    if scope is None:
        return options
    return options._replace(cache_salt=scope.cache_salt, reuse=scope.reuse, private=scope.private)
