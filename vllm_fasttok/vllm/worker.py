"""What an actor of the serving pool does. It needs transformers and no vLLM."""

import os
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.engine import statistics
from vllm_fasttok.hf import engine_of
from vllm_fasttok.vllm.request import ONLY_IDS, Request, serving
from vllm_fasttok.vllm.templates import apply_chat_template


class Prepared(NamedTuple):
    prompt: Any  # what the template gave, for a chat
    rows: list[NDArray[np.uint32]]
    actor: int  # its process id
    work: Counter[str]  # as in `statistics`


class RenderWorker:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        engine_of(tokenizer)  # compiles, before the first request waits for it

    def encode(self, request: Request, texts: list[str]) -> Prepared:
        before = Counter(statistics())
        with serving(request):
            rows = [self._ids(text, request) for text in texts]
        return Prepared(None, rows, os.getpid(), Counter(statistics()) - before)

    def chat(self, request: Request, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Prepared:
        with serving(request):
            prompt = apply_chat_template(self._tokenizer.apply_chat_template, args, kwargs)
        return self.encode(request, [prompt] if request.can_encode(prompt) else [])._replace(prompt=prompt)

    def _ids(self, text: str, request: Request) -> NDArray[np.uint32]:
        encoding = self._tokenizer(text, **(request.encode_kwargs or {}), **ONLY_IDS, return_tensors="np")
        return encoding["input_ids"][0].astype(np.uint32)
