"""Hands a renderer's large requests to the serving pool, and keeps those that the pool does not finish.

vLLM still resolves the template and its arguments, holds the timeout and checks lengths, all in this process.
Any failure in an actor, a template's own error included, makes the request run here, so that the client gets
stock's reply or stock's error. A timeout or a hang-up cancels the call instead, and nothing is run again.
"""

import asyncio
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from vllm_fasttok.ray.pool import ActorPool, PoolUnavailable
from vllm_fasttok.vllm import compat
from vllm_fasttok.vllm.metrics import metrics
from vllm_fasttok.vllm.modes import logger
from vllm_fasttok.vllm.request import Request, current, serving
from vllm_fasttok.vllm.tokenizer import TemplateCall, unwrap
from vllm_fasttok.vllm.worker import Prepared, RenderWorker

# Work is weighed in characters. Below LEAST_WORK the round trip costs this process more than it saves.
LEAST_WORK = 32_768
MESSAGE_WORK = 1024  # a template spends on one message about what the core spends on this much text


class HandOver:
    def __init__(self, renderer: Any, actors: int) -> None:
        self._pool = ActorPool(partial(RenderWorker, unwrap(renderer.tokenizer)[0]), actors, logger)
        name, feature, hf = "_apply_chat_template_async", "chats in actors", compat.find("vllm.renderers.hf")
        if (
            compat.internal(hf, "safe_apply_chat_template", feature)  # must hand a TemplateCall back as it is
            and isinstance(renderer, hf.HfRenderer)  # others build their prompts with vLLM's own code
            and (stock := compat.internal(renderer, name, feature))
        ):
            setattr(renderer, name, partial(self._apply_template, stock))

    def start(self) -> None:
        """In a server only: the offline LLM has no event loop to keep free."""
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            self._pool.start()

    def close(self) -> None:
        self._pool.close()

    async def encode(self, request: Request, texts: Sequence[str]) -> bool:
        """Whether an actor encoded the texts."""
        if sum(map(len, texts)) < LEAST_WORK:
            return False
        if prepared := await self._call("encode", request, texts, affinity=_affinity(request, texts[0])):
            request.keep(texts, [row.tolist() for row in prepared.rows])
        return prepared is not None

    async def _apply_template(
        self, stock: Any, config: Any, tokenizer: Any, conversation: Any, **kwargs: Any
    ) -> Any:
        request, apply = current.get(), partial(stock, config, tokenizer, conversation, **kwargs)
        texts = [_text_of(message) for message in conversation]
        if MESSAGE_WORK * len(texts) + sum(map(len, texts)) < LEAST_WORK:
            return await apply()
        with serving(replace(request, defers_template=True)):
            call = await apply()
        if not isinstance(call, TemplateCall):
            return call
        # Conversations often share a system prompt, so the first turn after it tells them apart.
        first_turn = next(
            (text for text, turn in zip(texts, conversation, strict=True) if turn["role"] != "system"), ""
        )
        if prepared := await self._call("chat", request, *call, affinity=_affinity(request, first_turn)):
            request.keep([prepared.prompt][: len(prepared.rows)], [row.tolist() for row in prepared.rows])
            return prepared.prompt
        return await apply()

    async def _call(self, method: str, request: Request, *args: Any, affinity: Hashable) -> Prepared | None:
        self._pool.start()  # for an AsyncLLM that nobody warmed up
        try:
            prepared = await self._pool.call(method, replace(request, encoded={}), *args, affinity=affinity)
        except Exception as error:
            reason = str(error) if isinstance(error, PoolUnavailable) else "the request failed"
            metrics().ray_fallbacks.labels(reason).inc()
            return None
        metrics().ray_requests.labels(prepared.actor).inc()
        metrics().add(prepared.work)
        return prepared


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)


def _affinity(request: Request, opening: str) -> Hashable:
    return request.cache_salt, opening[:4096]
