"""Requests and tool arguments are parsed by msgspec, which vLLM installs, in a third of json's time.

Whatever msgspec accepts, json reads alike: the last of repeated keys wins, and numbers keep all their digits.
What it refuses, such as NaN, a lone surrogate, 1e400 or a BOM, goes to json, for json's value or json's
error.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import msgspec

from vllm_fasttok.vllm.patches.uses import uses

decode = msgspec.json.Decoder().decode
REFUSED = (msgspec.MsgspecError, UnicodeError, RecursionError)


def parsing_natively(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For Starlette's Request.json, which returns `_json` if that is set."""

    @wraps(stock)
    async def json(request: Any) -> Any:
        if not hasattr(request, "_json"):
            with suppress(*REFUSED):
                request._json = decode(await request.body())
                uses["json-bodies"] += 1
        return await stock(request)

    return json
