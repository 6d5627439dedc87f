"""Replies that carry a prompt's ids: pydantic checks and copies each id, and json writes each through Python.

Ids that `as_array` takes are valid, and are their own JSON. So vLLM builds and writes the rest of the reply,
and they are put in afterwards.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import msgspec

from vllm_fasttok.vllm.patches.id_passes import as_array
from vllm_fasttok.vllm.patches.uses import uses

_ID_FIELDS = ("token_ids", "tokens", "prompt_token_ids")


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
        if options or as_array(ids) is None:
            return stock_dump(request, **options)
        return {**stock_dump(request.model_copy(update={"token_ids": ids[:1]})), "token_ids": ids}

    return {"__init__": init, "model_dump": model_dump}


def writing_natively(stock: Callable[[Any, Any], bytes]) -> Callable[[Any, Any], bytes]:
    """For Starlette's JSONResponse.render, which writes no spaces."""

    @wraps(stock)
    def render(response: Any, content: Any) -> bytes:
        if type(content) is list and content and all(map(_field_with_ids, content)):
            return b"[%b]" % b",".join(render(response, item) for item in content)
        if (field := _field_with_ids(content)) is None:
            return stock(response, content)
        members = list(content.items())
        position = list(content).index(field)
        before = stock(response, dict(members[:position]))[1:-1]
        after = stock(response, dict(members[position + 1 :]))[1:-1]
        ids = b'"%b":%b' % (field.encode(), msgspec.json.encode(content[field]))
        uses["json-ids"] += 1
        return b"{%b}" % b",".join(filter(None, (before, ids, after)))

    return render


def _field_with_ids(content: Any) -> str | None:
    if type(content) is not dict:
        return None
    return next((field for field in _ID_FIELDS if as_array(content.get(field)) is not None), None)
