"""Replies that carry a prompt's ids, which pydantic would check and copy, and a JSON library write, one by
one.

Exact ints that are not negative are valid ids, and have one form in JSON. So vLLM builds and writes the reply
with a stand-in, and they are put in afterwards.
"""

import secrets
from collections.abc import Callable
from functools import wraps
from itertools import chain
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response

from vllm_fasttok.core._glue import ids_as_json
from vllm_fasttok.vllm.patches.id_passes import as_array, is_long_list
from vllm_fasttok.vllm.patches.uses import uses

_ID_FIELDS = ("token_ids", "tokens", "prompt_token_ids")
_STAND_IN = secrets.token_hex(16)  # it never leaves the process, so no request can hold it


def in_rendered_requests(model: Any) -> dict[str, Any]:
    """The new methods of GenerateRequest. Its validators need the number of ids only beside media
    features."""
    stock_init, stock_dump = model.__init__, model.model_dump

    @wraps(stock_init)
    def init(request: Any, /, **fields: Any) -> None:
        ids = fields.get("token_ids", ())
        if fields.get("features") is not None or as_array(ids) is None:
            return stock_init(request, **fields)
        stock_init(request, **{**fields, "token_ids": ids[:1]})
        request.token_ids = ids
        uses["rendered-ids"] += 1

    @wraps(stock_dump)
    def model_dump(request: Any, **options: Any) -> Any:
        ids = request.token_ids
        if options or not is_long_list(ids):
            return stock_dump(request, **options)
        return {**stock_dump(request.model_copy(update={"token_ids": ids[:1]})), "token_ids": ids}

    return {"__init__": init, "model_dump": model_dump}


def in_json_responses(stock: Callable[[Any, Any], bytes]) -> Callable[[Any, Any], bytes]:
    """For Starlette's JSONResponse.render, which writes no spaces."""

    @wraps(stock)
    def render(response: Any, content: Any) -> bytes:
        arrays: list[bytes] = []
        try:
            return _put_in(stock(response, _take_out(content, arrays)), arrays)
        except UnicodeError:  # its text gives a position, which the stand-in has moved
            return stock(response, content)

    return render


def in_created_responses(stock: Callable[..., Response]) -> Callable[..., Response]:
    """For vLLM's create_json_response, which writes a dict as it writes the model that gave it."""

    @wraps(stock)
    def create_json_response(result: Any, **options: Any) -> Response:
        if not (isinstance(result, BaseModel) and is_long_list(getattr(result, "token_ids", None))):
            return stock(result, **options)
        arrays: list[bytes] = []
        try:
            response = stock(_take_out(result.model_dump(), arrays), **options)
        except UnicodeError:
            return stock(result, **options)
        return Response(
            _put_in(bytes(response.body), arrays), response.status_code, media_type=response.media_type
        )

    return create_json_response


def _take_out(content: Any, arrays: list[bytes]) -> Any:
    """The content with a stand-in for each long list of ids, whose JSON is added to `arrays`."""
    if type(content) is list:
        return [_take_out(item, arrays) if type(item) is dict else item for item in content]
    for field in _ID_FIELDS if type(content) is dict else ():
        if is_long_list(ids := content.get(field)) and (array := ids_as_json(ids)):
            arrays.append(array)
            return {**content, field: _STAND_IN}
    return content


def _put_in(body: bytes, arrays: list[bytes]) -> bytes:
    if not arrays:
        return body
    uses["json-ids"] += 1
    pieces = body.split(f'"{_STAND_IN}"'.encode())
    return b"".join(chain.from_iterable(zip(pieces, [*arrays, b""], strict=True)))
