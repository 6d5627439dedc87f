"""vLLM goes over a prompt's ids in Python to check their range, and again to pack them for the engine."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeGuard

import msgspec
import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core._glue import pack_ids
from vllm_fasttok.vllm.patches.uses import uses

_SHORTEST = 128  # below this, stock is as quick


def is_long_list(ids: object) -> TypeGuard[list[Any]]:
    """Whether a shortcut could pay."""
    return type(ids) is list and len(ids) >= _SHORTEST


def as_array(ids: object) -> NDArray[np.int32] | None:
    """A long list of exact ints from 0 to about 2**30, as an array. None for anything else."""
    packed = pack_ids(ids) if is_long_list(ids) else None
    return None if packed is None else np.frombuffer(packed, np.int32)


def checking_bounds_only(stock: Callable[..., None]) -> Callable[..., None]:
    """vLLM looks only at the least and the greatest id. It gets just those two, and gives its own verdict."""

    @wraps(stock)
    def validate_token_ids(renderer: Any, token_ids: Any, **kwargs: Any) -> None:
        if hasattr(renderer, "patches") and (array := as_array(token_ids)) is not None:
            token_ids = [int(array.min()), int(array.max())]
            uses["id-check"] += 1
        stock(renderer, token_ids, **kwargs)

    return validate_token_ids


def packing_natively(stock: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For _with_packed_prompt, which makes the same array."""

    @wraps(stock)
    def with_packed_prompt(request: Any) -> Any:
        if (array := as_array(request.prompt_token_ids)) is None:
            return stock(request)
        uses["id-packing"] += 1
        return msgspec.structs.replace(request, prompt_token_ids=array)

    return with_packed_prompt
