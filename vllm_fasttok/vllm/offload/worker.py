"""What an actor of the serving pool does. It needs transformers and no vLLM."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.engine import statistics
from vllm_fasttok.hf import engine_of
from vllm_fasttok.vllm.request import Request


class Prepared(NamedTuple):
    """An actor's answer."""

    rendered: Any  # what the template gave, for a chat
    rows: list[NDArray[np.uint32]]  # the ids of each text, or none if the server must encode
    actor: int  # its process id
    work: Counter[str]  # as in `statistics`
    stock_reasons: set[str]


class RenderWorker:
    """Does for the server what its own threads would do."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        engine_of(tokenizer)  # compiles, before the first request waits for it

    def encode(self, request: Request, texts: list[str]) -> Prepared:
        before = statistics()
        return _answer(request, None, request.encode(self._tokenizer, texts) or (), before)

    def chat(self, request: Request, arguments: dict[str, Any]) -> Prepared:
        before = statistics()
        rendered, ids = request.prepare_chat(
            self._tokenizer, lambda tokenizer: tokenizer.apply_chat_template(**arguments)
        )
        return _answer(request, rendered, () if ids is None else [ids], before)


def _answer(request: Request, rendered: Any, rows: Sequence[list[int]], before: dict[str, int]) -> Prepared:
    arrays = [np.array(ids, np.uint32) for ids in rows]
    return Prepared(
        rendered, arrays, os.getpid(), Counter(statistics()) - Counter(before), request.stock_reasons
    )
