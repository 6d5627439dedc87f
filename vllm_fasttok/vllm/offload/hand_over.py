"""Hands a renderer's large requests to the serving pool, and keeps those that the pool does not finish.

vLLM still resolves the template and its arguments, holds the timeout and checks lengths, all in this process.
Any failure in an actor, a template's own error included, makes the request run here, so that the client gets
stock's reply or stock's error. A timeout or a hang-up cancels the call instead, and nothing is run again.
"""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from vllm_fasttok.ray.pool import ActorPool, PoolUnavailable
from vllm_fasttok.vllm.log import logger
from vllm_fasttok.vllm.metrics import metrics
from vllm_fasttok.vllm.offload.worker import Prepared, RenderWorker
from vllm_fasttok.vllm.request import IN_ACTOR, Request
from vllm_fasttok.vllm.tokenizer import unwrap

# Work is weighed in characters. Near LEAST_WORK the round trip costs this process about what it saves.
LEAST_WORK = 96 * 1024
MESSAGE_WORK = 1024  # a template spends on one message about what the core spends on this much text

Conversation = list[dict[str, Any]]


class HandOver:
    """A renderer's pool of actors, each with a copy of its tokenizer."""

    def __init__(self, tokenizer: Any, actors: int) -> None:
        self._pool = ActorPool(partial(RenderWorker, unwrap(tokenizer)[0]), actors, logger)

    def start(self) -> None:
        """In a server only: the offline LLM has no event loop to keep free."""
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            self._pool.start()

    def close(self) -> None:
        self._pool.close()

    async def encode(self, request: Request, texts: Sequence[str]) -> list[list[int]] | None:
        """The ids of the texts, or None if they are left to this process."""
        if sum(map(len, texts)) < LEAST_WORK:
            return None
        prepared = await self._call("encode", request, texts, affinity=_affinity(request, texts[0]))
        return None if prepared is None else [row.tolist() for row in prepared.rows]

    @staticmethod
    def takes_chat(conversation: Conversation) -> bool:
        """Whether a chat is large enough."""
        return sum(MESSAGE_WORK + len(_text_of(message)) for message in conversation) >= LEAST_WORK

    @staticmethod
    def resolve(apply_template: Callable[[Any], Any], tokenizer: Any) -> dict[str, Any]:
        """The arguments with which vLLM would call the tokenizer's apply_chat_template."""
        recorder = _Recorder(tokenizer)
        apply_template(recorder)
        return recorder.arguments

    async def chat(
        self, request: Request, arguments: dict[str, Any], conversation: Conversation
    ) -> tuple[Any, list[int] | None] | None:
        """What `Request.prepare_chat` gives, or None if the chat is left to this process."""
        # Conversations often share a system prompt, so the first turn after it tells them apart.
        first_turn = next((_text_of(message) for message in conversation if message["role"] != "system"), "")
        prepared = await self._call("chat", request, arguments, affinity=_affinity(request, first_turn))
        if prepared is None:
            return None
        return prepared.rendered, prepared.rows[0].tolist() if prepared.rows else None

    async def _call(self, method: str, request: Request, *args: Any, affinity: Hashable) -> Prepared | None:
        self._pool.start()  # for an AsyncLLM that nobody warmed up
        try:
            prepared: Prepared = await self._pool.call(method, request, *args, affinity=affinity)
        except Exception as error:
            reason = str(error) if isinstance(error, PoolUnavailable) else "the request failed"
            metrics().ray_fallbacks.labels(reason).inc()
            return None
        metrics().ray_requests.labels(prepared.actor).inc()
        metrics().add(prepared.work)
        request.marks.add(IN_ACTOR)
        request.stock_reasons.update(prepared.stock_reasons)
        return prepared


class _Recorder:
    """Stands in for the tokenizer while vLLM chooses a template and its arguments, which needs no
    rendering."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self.arguments: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)

    def apply_chat_template(self, **arguments: Any) -> None:
        self.arguments = arguments


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)


def _affinity(request: Request, opening: str) -> Hashable:
    return request.cache_salt, opening[:4096]
