"""What stands in front of vLLM's renderer class: the way from a request to its ids.

vLLM's renderer turns a request into prompts, tokenizes each prompt that has no ids yet, and then checks and
truncates the ids. This class announces the request (see request.py), and gives plain prompts their ids early,
where that is cheaper. All checks and errors stay vLLM's. Each method is guarded by a row of patches/table.py.
"""

import asyncio
import math
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from transformers import TokenizersBackend
from vllm.config import VllmConfig
from vllm.renderers import BaseRenderer, ChatParams, TokenizeParams
from vllm.utils.mistral import is_mistral_tokenizer

from vllm_fasttok import settings
from vllm_fasttok.chat import OverBudget, time_limit
from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.scope import current_scope
from vllm_fasttok.hf import engine_of
from vllm_fasttok.hf.chatting import NativeChatting, uses_jinja
from vllm_fasttok.vllm.checks import sample
from vllm_fasttok.vllm.checks.live_check import LiveCheck
from vllm_fasttok.vllm.fallback import leave_all_to_stock
from vllm_fasttok.vllm.metrics import metrics
from vllm_fasttok.vllm.offload.hand_over import HandOver
from vllm_fasttok.vllm.patches import table
from vllm_fasttok.vllm.patches.offline_batch import with_batched_ids
from vllm_fasttok.vllm.patches.patch import Patch, find
from vllm_fasttok.vllm.patches.thread_scopes import carry_scopes_into_threads
from vllm_fasttok.vllm.patches.uses import uses
from vllm_fasttok.vllm.preparation import Preparation
from vllm_fasttok.vllm.request import ONLY_IDS, Request, current_request, may_reuse_turns
from vllm_fasttok.vllm.tekken import tekken_core
from vllm_fasttok.vllm.tokenizer import encoding_copy

# Work that takes less time than a trip to a thread stays on the event loop: this much text to encode, and a
# template for this many messages. A template that has not finished in time is run again in a thread.
INLINE_CHARS = 32_768
INLINE_MESSAGES = 64
INLINE_SECONDS = 0.001

hf = find("vllm.renderers.hf")  # if it has moved, the patch that needs it is off

Prompt = dict[str, Any]


class FastRenderer(BaseRenderer):
    patches: frozenset[Patch]  # those that are on
    live_check: LiveCheck | None = None
    is_warming_up = False  # such requests are not counted
    is_on_stock = False  # since `fall_back`

    def __init__(self, config: VllmConfig, tokenizer: Any) -> None:
        super().__init__(config, tokenizer)
        encoder = encoding_copy(self.tokenizer)
        has_backend = isinstance(encoder, TokenizersBackend)
        self._verify_share = settings.verify_share()
        self.is_native = _is_native(encoder)
        self.encodes_ahead = (
            table.ENCODING_AHEAD in self.patches
            and table.ENCODING_AHEAD.finds_on(self, "_executor")
            and self.is_native
        )
        self._owns_chats = (
            table.MESSAGES_TO_IDS in self.patches
            and self.encodes_ahead
            and not self.model_config.enable_prompt_embeds
            and not self.use_unified_vision_chunk
        )
        # A model's own apply_chat_template would not.
        self._keeps_time_limits = isinstance(encoder, NativeChatting) and uses_jinja(encoder)
        self._server_template: str | None = None  # --chat-template
        self._shares_caches = table.PRIVATE_TOKENIZE in self.patches and table.PRIVATE_COUNT in self.patches
        # A class written in Python hands the core one piece of a prompt at a time.
        self._reuses_turns = may_reuse_turns(config) and has_backend
        self.hand_over: HandOver | None = None
        if (
            settings.ray_actors()
            and self.encodes_ahead
            and has_backend
            and self.model_config.runner_type != "pooling"
        ):
            self.hand_over = HandOver(encoder, settings.ray_actors())
        if table.THREAD_SCOPES in self.patches:
            carry_scopes_into_threads(self)
        if table.LOGPROBS_WARM_UP in self.patches:
            table.LOGPROBS_WARM_UP.stock(self.tokenizer)

    def warmup(self, *args: Any, **kwargs: Any) -> None:
        self.is_warming_up = True
        try:
            super().warmup(*args, **kwargs)
        finally:
            self.is_warming_up = False
        defaults = args[0] if args else getattr(self, "chat_template_config", None)  # the latter since 0.36
        self._server_template = getattr(defaults, "chat_template", None)
        lib.ft_trim_heap()  # loading stock has left much free memory in it
        self._start_live_check(defaults)  # it forks, so before the pool's threads start
        if self.hand_over:
            self.hand_over.start()  # the engine is up by now

    def shutdown(self) -> None:
        if self.live_check:
            self.live_check.close()
        if self.hand_over:
            self.hand_over.close()
        super().shutdown()

    # ---- Live checks

    def _start_live_check(self, defaults: Any) -> None:
        """In a server only: the offline LLM has no event loop."""

        def set_up_checker() -> None:
            self.is_warming_up = True  # for good
            self._leave_to_stock()
            with suppress(Exception):  # so that no worker has to compile the template; a model may have none
                params = defaults if isinstance(defaults, ChatParams) else defaults.to_chat_params()
                self.render_messages([{"role": "user", "content": "Hello"}], params)
            self.tokenizer.encode("Hello")

        is_wanted = self._verify_share and table.LIVE_CHECKS in self.patches
        if is_wanted and not self.live_check and asyncio._get_running_loop():
            try:
                self.live_check = LiveCheck(self, self._verify_share, set_up_checker)
            except (OSError, RuntimeError) as error:
                table.LIVE_CHECKS.log_off(f"of {error!r}")

    def fall_back(self) -> None:
        """After a mismatch: every request goes stock's way from now on. Call it on the event loop."""
        self._leave_to_stock()
        if self.hand_over:  # closing waits for Ray to end
            threading.Thread(target=self.hand_over.close, name="fasttok-pool-closing").start()
        shortcuts = [patch for patch in self.patches if not patch.outlasts_mismatch]
        metrics().show(False, table.Applied(self.patches, ()).without(shortcuts))

    def _leave_to_stock(self) -> None:
        self.is_on_stock = True
        self.is_native = self.encodes_ahead = self._owns_chats = False
        leave_all_to_stock(self.tokenizer)

    # ---- Announcing requests

    def render_cmpl(self, prompts: Any, tok_params: Any = None, **kwargs: Any) -> Any:
        request = self.completion_request(prompts, tok_params, _salt_in(kwargs))
        prompts = with_batched_ids(prompts, request)
        with self._preparing_completion(request, prompts, tok_params):
            return super().render_cmpl(prompts, tok_params, **kwargs)

    async def render_cmpl_async(self, prompts: Any, tok_params: Any = None, **kwargs: Any) -> Any:
        request = self.completion_request(prompts, tok_params, _salt_in(kwargs))
        with self._preparing_completion(request, prompts, tok_params):
            return await super().render_cmpl_async(prompts, tok_params, **kwargs)

    def render_chat(self, conversations: Any, chat_params: Any, tok_params: Any = None, **kwargs: Any) -> Any:
        with self._preparing_chat(conversations, chat_params, tok_params, _salt_in(kwargs)):
            return super().render_chat(conversations, chat_params, tok_params, **kwargs)

    async def render_chat_async(
        self, conversations: Any, chat_params: Any, tok_params: Any = None, **kwargs: Any
    ) -> Any:
        with self._preparing_chat(conversations, chat_params, tok_params, _salt_in(kwargs)):
            return await super().render_chat_async(conversations, chat_params, tok_params, **kwargs)

    def preparing(self, kind: str, request: Request, make_call: Callable[[], tuple[Any, ...]]) -> Preparation:
        """Announces the request. `make_call` says how a live check would get stock's result."""
        return Preparation(self, kind, request, make_call)

    def _preparing_completion(self, request: Request, prompts: Any, params: Any) -> Preparation:
        def make_call() -> tuple[Any, ...]:
            texts = [*map(sample.without_media, prompts)]
            return sample.completion_on_stock, self, texts, params or self.default_cmpl_tok_params

        if not any(isinstance(part, dict) and "prompt" in part for part in sample.parts_of(prompts)):
            request.marks.add(ONLY_IDS)
        return self.preparing("completion", request, make_call)

    def _preparing_chat(self, chats: Any, chat_params: Any, params: Any, salt: str | None) -> Preparation:
        params = params or self.default_chat_tok_params
        request = self._chat_request(params, salt)
        preparation = self.preparing(
            "chat", request, lambda: (sample.chat_on_stock, self, chats, chat_params, params)
        )
        templates = chat_params.chat_template, chat_params.chat_template_kwargs.get("chat_template")
        preparation.brings_template = any(each not in (None, self._server_template) for each in templates)
        preparation.ids_depend_on_media = not self._owns_chats  # else a template sees only placeholders
        return preparation

    def new_request(self, salt: str | None) -> Request:
        """A request for which vLLM does the encoding. It is private inside a private endpoint."""
        outer = current_scope.get()
        return Request(salt or None, private=not self._shares_caches or (outer is not None and outer.private))

    def completion_request(
        self, prompts: Sequence[Any], params: TokenizeParams | None, salt: str | None
    ) -> Request:
        """The request for these prompts. Offline, each may carry a salt of its own."""
        request = self._request_with(params or self.default_cmpl_tok_params, salt)
        request.private |= any(isinstance(prompt, dict) and _is_salted(prompt) for prompt in prompts)
        return request

    def _chat_request(self, params: TokenizeParams | None, salt: str | None) -> Request:
        request = self._request_with(params or self.default_chat_tok_params, salt)
        request.reuses_turns = self._reuses_turns and not request.private
        return request

    def _request_with(self, params: TokenizeParams, salt: str | None) -> Request:
        request = self.new_request(salt)
        # With these vLLM changes the text first, or asks for more than the ids.
        is_plain = not (params.do_lower_case or params.return_token_offsets)
        if self.encodes_ahead and is_plain and params.truncate_prompt_tokens is None:
            request.encode_kwargs = params.get_encode_kwargs()
            limit = params.max_input_tokens
            request.longest_text = math.inf if limit is None else limit * self.tokenizer.max_chars_per_token
        return request

    # ---- Messages to ids

    async def render_messages_async(self, messages: Any, params: Any) -> tuple[Any, Prompt]:
        """vLLM's own steps for a chat, with the encoding done by whoever runs the template."""
        request = current_request()
        if not self._owns_chats or request is None:
            return await super().render_messages_async(messages, params)
        config, tokenizer = self.model_config, self.tokenizer

        content_format = hf.resolve_chat_template_content_format(
            params.chat_template,
            params.chat_template_kwargs.get("tools"),
            params.chat_template_content_format,
            tokenizer,
            model_config=config,
        )
        conversation, media, media_ids = await hf.parse_chat_messages_async(
            messages,
            config,
            content_format=content_format,
            media_io_kwargs=params.media_io_kwargs,
            mm_processor_kwargs=params.mm_processor_kwargs,
        )
        if media is not None or media_ids is not None:
            request = _for_media(request)

        arguments = params.get_apply_chat_template_kwargs()

        def apply_template(tokenizer: Any) -> Any:
            return hf.safe_apply_chat_template(config, tokenizer, conversation, **arguments)

        rendered = ids = None
        if self._may_render_inline(conversation, arguments):
            with suppress(OverBudget), time_limit(INLINE_SECONDS):
                rendered = apply_template(tokenizer)  # tokenize_prompts_async encodes it
        if rendered is None:
            rendered, ids = await self._render_with_timeout(
                self._run_chat(apply_template, conversation, request)
            )
        uses["messages-to-ids"] += 1

        prompt: Prompt = hf.parse_dec_only_prompt(rendered)
        extras = {"prompt_token_ids": ids, "multi_modal_data": media, "multi_modal_uuids": media_ids}
        prompt.update((key, value) for key, value in extras.items() if value is not None)
        return conversation, prompt

    def _may_render_inline(self, conversation: Any, arguments: dict[str, Any]) -> bool:
        """Never with a template that the request has brought, since a hostile one could outlast the limit."""
        return (
            self._keeps_time_limits
            and len(conversation) <= INLINE_MESSAGES
            and arguments.get("tokenize") is False
            and arguments.get("chat_template") in (None, self._server_template)
        )

    async def _run_chat(self, apply_template: Any, conversation: Any, request: Request) -> tuple[Any, Any]:
        """What the template gives, and its ids or None: from an actor, or else from one trip to a thread."""
        if self.hand_over and self.hand_over.takes_chat(conversation):
            call = await self._in_thread(self.hand_over.resolve, apply_template, self.tokenizer)
            if prepared := await self.hand_over.chat(request, call, conversation):
                return prepared
        return await self._in_thread(request.prepare_chat, self.tokenizer, apply_template)

    # ---- Texts to ids

    def tokenize_prompts(self, prompts: Any, params: TokenizeParams) -> Any:
        plain = _PlainPrompts.among(prompts)
        if plain and plain.request.reuses_turns:  # with no thread to spare, only reuse gains
            prompts = plain.with_ids(plain.request.encode(self.tokenizer, plain.texts))
        return _noted(prompts, super().tokenize_prompts(prompts, params))

    async def tokenize_prompts_async(self, prompts: Any, params: TokenizeParams) -> Any:
        if plain := _PlainPrompts.among(prompts):
            prompts = plain.with_ids(await self._encode(plain.request, plain.texts))
        return _noted(prompts, await super().tokenize_prompts_async(prompts, params))

    async def _encode(self, request: Request, texts: list[str]) -> Any:
        """One batch: here if it is short, else in an actor or a thread."""
        if sum(map(len, texts)) <= INLINE_CHARS:
            return request.encode(self.tokenizer, texts)
        if self.hand_over and (rows := await self.hand_over.encode(request, texts)):
            return rows
        return await self._in_thread(request.encode, self.tokenizer, texts)

    async def _in_thread(self, function: Any, *args: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function, *args)


class _PlainPrompts:
    """Those of the current request's prompts that vLLM would only hand to the tokenizer."""

    def __init__(self, prompts: Sequence[Prompt], positions: list[int], request: Request) -> None:
        self._prompts, self._positions = prompts, positions
        self.texts = [prompts[position]["prompt"] for position in positions]
        has_media = any("multi_modal_data" in prompt or "multi_modal_uuids" in prompt for prompt in prompts)
        self.request = _for_media(request) if has_media else request

    @classmethod
    def among(cls, prompts: Sequence[Prompt]) -> "_PlainPrompts | None":
        if (request := current_request()) is None:
            return None
        positions = [
            position for position, prompt in enumerate(prompts) if request.text_of(prompt) is not None
        ]
        return cls(prompts, positions, request) if positions else None

    def with_ids(self, rows: Sequence[list[int]] | None) -> list[Prompt]:
        prompts = list(self._prompts)
        for position, ids in zip(self._positions, rows or (), strict=False):
            prompts[position] = {**prompts[position], "prompt_token_ids": ids}
        return prompts


def _is_native(encoder: Any) -> bool:
    if is_mistral_tokenizer(encoder):
        return (core := tekken_core(encoder)) is not None and core.is_native
    return engine_of(encoder) is not None


def _noted(prompts: Sequence[Prompt], tokenized: Sequence[Prompt]) -> Sequence[Prompt]:
    """Copies the result for a live check, before a processor of media can edit it."""
    if (request := current_request()) and request.prepared is not None:
        with suppress(Exception):  # no request fails for the sake of its check
            request.prepared += sample.prepared_prompts(prompts, tokenized)
    return tokenized


def _for_media(request: Request) -> Request:
    """The prefix cache tells two images apart where the text has the same placeholder, and reuse would
    not."""
    return replace(request, reuses_turns=False)


def _salt_in(kwargs: dict[str, Any]) -> str | None:
    return (kwargs.get("prompt_extras") or {}).get("cache_salt")


def _is_salted(prompt: Prompt) -> bool:
    parts = (prompt, prompt.get("encoder_prompt"), prompt.get("decoder_prompt"))
    return any(isinstance(part, dict) and part.get("cache_salt") for part in parts)
