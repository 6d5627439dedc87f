"""Endpoints that encode a request but never send it on, so that it cannot reach the prefix cache."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm_fasttok.core.scope import within
from vllm_fasttok.vllm.request import PRIVATE


def privately(stock: Callable[..., Any]) -> Callable[..., Any]:
    """The renderer sees this scope, and makes the request private."""

    @wraps(stock)
    async def handler(*args: Any, **kwargs: Any) -> Any:
        with within(PRIVATE):
            return await stock(*args, **kwargs)

    return handler
