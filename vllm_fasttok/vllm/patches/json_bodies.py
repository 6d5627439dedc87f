"""Request bodies are parsed by msgspec. core/json_text.py says why that changes no result."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from vllm_fasttok.core.json_text import REFUSED, decode_strictly
from vllm_fasttok.vllm.patches.uses import uses


def parsing_natively(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For Starlette's Request.json, which returns `_json` if that is set."""

    @wraps(stock)
    async def json(request: Any) -> Any:
        if not hasattr(request, "_json"):
            with suppress(*REFUSED):
                request._json = decode_strictly(await request.body())
                uses["json-bodies"] += 1
        return await stock(request)

    return json
