"""Puts this process's tokenizers and patches back on stock: after a mismatch, and in the checker.

vLLM's parts keep the tokenizer that they were given, and other threads may be in the middle of a call. So
each object stays, and from now on hands its calls to a stock twin: the model's own class under vLLM's own
wrappers, over the same state.
"""

import threading
from functools import cached_property
from typing import Any

from vllm.utils.mistral import is_mistral_tokenizer

from vllm_fasttok.hf.tiktoken import FastEncoding
from vllm_fasttok.hf.tracking.backend import copy_backend
from vllm_fasttok.vllm.patches import table
from vllm_fasttok.vllm.tekken import restore_tekken
from vllm_fasttok.vllm.tokenizer import POOLED_METHODS, Served, served_tokenizers, unwrap

_HANDED_ON = (*POOLED_METHODS, "tokenize", "pad", "__reduce__")


def leave_all_to_stock(tokenizer: Any) -> None:
    """`tokenizer` is the renderer's."""
    table.turn_off_shortcuts()
    if is_mistral_tokenizer(tokenizer):
        restore_tekken(tokenizer)
    while served_tokenizers:
        _hand_to_twins(served_tokenizers.pop())


def _hand_to_twins(tokenizer: Any) -> None:
    # `served` made this class for this one object. A pool's class may stand in front, and goes on handing
    # calls to its copies, which are Served too.
    kind: Any = next(kind for kind in type(tokenizer).__mro__ if Served in kind.__bases__)
    _, (inner,) = kind.__reduce__(tokenizer)
    twins = _Twins(inner, vars(tokenizer))
    for name in _HANDED_ON:
        setattr(kind, name, property(lambda _, name=name: getattr(twins.for_this_thread(), name)))  # type: ignore[misc]


class _Twins:
    """Stock keeps a call's settings on the backend, so each thread needs its own, as in vLLM's pool."""

    def __init__(self, inner: Any, state: dict[str, Any]) -> None:
        self._inner, self._state = inner, state
        self._threads = threading.local()

    def for_this_thread(self) -> Any:
        if threading.current_thread() is threading.main_thread() or "_tokenizer" not in self._state:
            return self._first
        if not hasattr(self._threads, "twin"):
            twin = _with_state(type(self._first), vars(self._first))
            twin._tokenizer = copy_backend(twin._tokenizer)
            self._threads.twin = twin
        return self._threads.twin

    @cached_property
    def _first(self) -> Any:
        accelerated, wrappers = unwrap(self._inner)
        twin = _with_state(getattr(accelerated, "_stock_class", type(accelerated)), self._state)
        if isinstance(vars(twin).get("model"), FastEncoding):
            twin.model = twin.model.stock
        for wrap in reversed(wrappers):
            twin = wrap(twin)
        return twin


def _with_state(kind: Any, state: dict[str, Any]) -> Any:
    tokenizer = object.__new__(kind)
    vars(tokenizer).update(state)
    return tokenizer
