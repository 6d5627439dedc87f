"""Counts and log lines for the work that goes to stock. Neither holds users' text."""

import logging
from collections import defaultdict
from collections.abc import Mapping

from vllm_fasttok.core.scope import current_scope

_counts: defaultdict[str, int] = defaultdict(int)


def count_fallback(reason: str) -> None:
    _counts[reason] += 1  # runs no Python code, so no thread can come between the read and the write
    scope = current_scope.get()
    if scope is not None and scope.stock_reasons is not None:
        scope.stock_reasons.add(reason)


def fallbacks() -> Mapping[str, int]:
    """The process's calls that went to stock, by reason."""
    return dict(_counts)


def log_stock(reason: str) -> None:
    logging.getLogger("vllm_fasttok").warning("fasttok leaves this tokenizer on stock: %s", reason)
