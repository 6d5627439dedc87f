"""vLLM checks only the least and the greatest id of a prompt, and finds them in two slow passes."""

from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import numpy as np

_SHORTEST = 256  # below this, stock is as quick


def checking_bounds_only(stock: Callable[..., None]) -> Callable[..., None]:
    """vLLM gets just those two, and gives its own verdict."""

    @wraps(stock)
    def validate_token_ids(renderer: Any, token_ids: Any, **kwargs: Any) -> None:
        if hasattr(renderer, "patches") and type(token_ids) is list and len(token_ids) > _SHORTEST:
            with suppress(TypeError, OverflowError):
                ids = np.frombuffer(array("I", token_ids), np.uintc)
                token_ids = [token_ids[ids.argmin()], token_ids[ids.argmax()]]
        stock(renderer, token_ids, **kwargs)

    return validate_token_ids
