"""How many threads a call may use: FASTTOK_THREADS if it is set, and otherwise by tokenizers' rules.

tokenizers reads TOKENIZERS_PARALLELISM anew for each batch. A process that is forked after the first batch
works on one thread for good, unless that variable was set at the fork.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from vllm_fasttok import settings
from vllm_fasttok.core import _glue
from vllm_fasttok.core._cffi import lib


class _Policy:
    def __init__(self) -> None:
        self._forced, self._cores = settings.forced_threads(), settings.usable_cores()
        self._applied = 0

    def apply(self) -> None:
        count = self._forced or (1 if settings.parallelism() is False else self._cores)
        if count != self._applied:  # so a count that was given to the core directly holds until then
            lib.ft_set_threads(count)
            self._applied = count

    def after_fork(self) -> None:
        if _glue.was_used() and settings.parallelism() is None:
            self._cores = 1
        self.apply()


@contextmanager
def not_as_use() -> Iterator[None]:
    """For the probes at load: loading a stock tokenizer leaves forked processes their threads."""
    was_used = _glue.was_used()
    try:
        yield
    finally:
        if not was_used:
            _glue.forget_use()


_policy = _Policy()
choose_threads = _policy.apply
"""Gives the core the count that holds now. The glue calls it before each call that may use threads."""

choose_threads()
_glue.on_long_call(choose_threads)
os.register_at_fork(after_in_child=_policy.after_fork)
