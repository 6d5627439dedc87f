"""The renderer of a `fasttok` mode: the class that the stock mode would use, with a mixin in front.

The mixin reimplements nothing. vLLM's own code still parses, checks, truncates and reports errors; the mixin
announces each request to the tokenizer, and has texts encoded ahead where that is cheaper (see request.py).
"""

import asyncio
import copy
from array import array
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from contextvars import copy_context
from typing import Any

import numpy as np
from transformers import TokenizersBackend
from vllm.config import VllmConfig
from vllm.renderers import BaseRenderer, TokenizeParams
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.utils.mistral import is_mistral_tokenizer

from vllm_fasttok import settings
from vllm_fasttok.hf import describe, engine_of
from vllm_fasttok.vllm import compat, templates
from vllm_fasttok.vllm.hand_over import HandOver
from vllm_fasttok.vllm.metrics import metrics
from vllm_fasttok.vllm.modes import logger, stock_config
from vllm_fasttok.vllm.offline import batch_prompts
from vllm_fasttok.vllm.request import UNKNOWN, Request, current, serving
from vllm_fasttok.vllm.scoring import accelerate_scoring
from vllm_fasttok.vllm.tekken import tekken_core
from vllm_fasttok.vllm.tokenizer import Served, ServedBackend, upgrade

# Characters that the core encodes in less time than the event loop needs to hand work to a thread.
INLINE_CHARS = 8192


def build_renderer(config: VllmConfig, tokenizer: Any) -> BaseRenderer:
    """What the registry calls in place of a class."""
    model_config = stock_config(config.model_config)
    stock_class = compat.renderer_class(model_config)
    if isinstance(tokenizer, TokenizersBackend) and not isinstance(tokenizer, Served):
        # For some model types vLLM calls no mode's loader. The stock tokenizer is shared, so take a copy.
        tokenizer = upgrade(copy.deepcopy(cached_tokenizer_from_config(model_config)))
    if not _status(tokenizer)[0]:
        renderer = stock_class(config, getattr(tokenizer, "unserved", tokenizer))
    elif compat.renders_as_known(stock_class):
        # The render fingerprint names the class's module.
        members = {"__module__": stock_class.__module__}
        renderer = type(stock_class.__name__, (FastRenderer, stock_class), members)(config, tokenizer)
    else:
        renderer = stock_class(config, tokenizer)  # still native, with every request treated as salted

    is_native, description = _status(renderer.tokenizer)  # a multimodal processor may have added tokens
    metrics().native.set(is_native)
    if model_config.hf_config.model_type == "gpt_oss":
        description += "; chats stay on stock (Harmony)"
    if settings.ray_actors() and not getattr(renderer, "hand_over", None):
        description += "; FASTTOK_RAY_ACTORS does not apply to this model"
    logger.info("fasttok: %s", description)
    return renderer


def _status(tokenizer: Any) -> tuple[bool, str]:
    """Whether the core serves the tokenizer, and how or why not. Compiles it."""
    if tokenizer is None:
        return False, "stock (the server has no tokenizer)"
    if not is_mistral_tokenizer(tokenizer):
        return engine_of(tokenizer) is not None, describe(tokenizer)
    if core := tekken_core(tokenizer):
        return core.is_native, core.describe()
    return False, "stock (this mistral_common tokenizer does not run on tiktoken)"


class FastRenderer(BaseRenderer):
    def __init__(self, config: VllmConfig, tokenizer: Any) -> None:
        super().__init__(config, tokenizer)
        self.reuses_turns = bool(config.cache_config.enable_prefix_caching) and settings.reuse()
        self.encodes_ahead = isinstance(self.tokenizer, Served) and compat.can_encode_ahead(self)
        self.hand_over: HandOver | None = None
        for executor in vars(self).values():
            if isinstance(executor, Executor):
                _carry_context(executor)
        if self.encodes_ahead:
            self._keep_encoded_texts_on_the_loop()
            self._accelerate_entry_points()
        self._checks_only_bounds = compat.internal(super(), "validate_token_ids", "the quick check of ids")
        if not templates.prepare_hosts():
            logger.warning_once(
                "fasttok: quicker templates are off, because Jinja or transformers has changed"
            )
        detokenizer_utils = compat.find("vllm.tokenizers.detokenizer_utils")
        if find_marker := compat.internal(detokenizer_utils, "get_leading_space_marker", "logprobs warm-up"):
            find_marker(self.tokenizer)  # parses the whole pipeline, which would stall the first such request

    def _keep_encoded_texts_on_the_loop(self) -> None:
        name, feature = compat.tokenizing_step(self), "encoding on the event loop"
        tokenize = compat.internal(self, name, feature, ("prompt", "params"))
        in_thread = compat.internal(self, f"{name}_async", feature)
        if tokenize is None or in_thread is None:
            return

        async def tokenize_async(prompt: Mapping[str, Any], params: TokenizeParams) -> Any:
            if id(prompt["prompt"]) in current.get().encoded:
                return tokenize(prompt, params)
            return await in_thread(prompt, params)

        setattr(self, f"{name}_async", tokenize_async)

    def _accelerate_entry_points(self) -> None:
        batch_prompts()
        if self.model_config.runner_type == "pooling":
            accelerate_scoring()
        elif settings.ray_actors() and isinstance(self.tokenizer, ServedBackend):
            self.hand_over = HandOver(self, settings.ray_actors())

    def warmup(self, *args: Any, **kwargs: Any) -> None:
        super().warmup(*args, **kwargs)
        if self.hand_over:
            self.hand_over.start()  # the engine is up by now

    def shutdown(self) -> None:
        if self.hand_over:
            self.hand_over.close()
        super().shutdown()

    def validate_token_ids(self, token_ids: Sequence[int], **kwargs: Any) -> None:
        # Stock looks only at the least and the greatest id, and takes three times as long to find them.
        if self._checks_only_bounds and type(token_ids) is list and len(token_ids) > 256:
            with suppress(TypeError, OverflowError):
                ids = np.frombuffer(array("I", token_ids), np.uintc)
                token_ids = [token_ids[ids.argmin()], token_ids[ids.argmax()]]
        super().validate_token_ids(token_ids, **kwargs)

    def render_cmpl(self, prompts: Any, tok_params: Any = None, **kwargs: Any) -> Any:
        with serving(self._completion(prompts, tok_params, kwargs)):
            return super().render_cmpl(prompts, tok_params, **kwargs)

    async def render_cmpl_async(self, prompts: Any, tok_params: Any = None, **kwargs: Any) -> Any:
        with serving(self._completion(prompts, tok_params, kwargs)):
            return await super().render_cmpl_async(prompts, tok_params, **kwargs)

    def render_chat(self, conversations: Any, chat_params: Any, tok_params: Any = None, **kwargs: Any) -> Any:
        with serving(self._chat(tok_params, kwargs)):
            return super().render_chat(conversations, chat_params, tok_params, **kwargs)

    async def render_chat_async(
        self, conversations: Any, chat_params: Any, tok_params: Any = None, **kwargs: Any
    ) -> Any:
        with serving(self._chat(tok_params, kwargs)):
            return await super().render_chat_async(conversations, chat_params, tok_params, **kwargs)

    async def tokenize_prompts_async(self, prompts: Any, *args: Any, **kwargs: Any) -> Any:
        request = current.get()
        texts = request.texts_of(prompts)
        if texts and not (self.hand_over and await self.hand_over.encode(request, texts)):
            if sum(map(len, texts)) <= INLINE_CHARS:
                request.encode_ahead(self.tokenizer, texts)
            else:
                loop = asyncio.get_running_loop()
                await loop.run_in_executor(self._executor, request.encode_ahead, self.tokenizer, texts)
        return await super().tokenize_prompts_async(prompts, *args, **kwargs)

    def completion_request(self, prompts: Sequence[Any], params: TokenizeParams, salt: str | None) -> Request:
        # Offline, each prompt may carry its own salt. Completions reuse nothing, so any salt has one effect.
        if any(isinstance(prompt, dict) and _is_salted(prompt) for prompt in prompts):
            salt = UNKNOWN.cache_salt
        return self._request(params, salt, reuse=False)

    def _completion(
        self, prompts: Sequence[Any], params: TokenizeParams | None, kwargs: dict[str, Any]
    ) -> Request:
        request = self.completion_request(prompts, params or self.default_cmpl_tok_params, _salt(kwargs))
        if current.get().encode_kwargs == request.encode_kwargs and current.get().encoded:
            request.encoded = current.get().encoded  # the offline LLM's batch
        return request

    def _chat(self, params: TokenizeParams | None, kwargs: dict[str, Any]) -> Request:
        return self._request(params or self.default_chat_tok_params, _salt(kwargs), self.reuses_turns)

    def _request(self, params: TokenizeParams, salt: str | None, reuse: bool) -> Request:
        request = Request(salt or None, reuse)
        # With these the renderer changes the text or may ask for more than ids, so the work would be lost.
        wasted = (
            params.do_lower_case or params.return_token_offsets or params.truncate_prompt_tokens is not None
        )
        if self.encodes_ahead and not wasted:
            request.encode_kwargs = params.get_encode_kwargs()
            limit = params.max_input_tokens
            request.longest_text = 1 << 62 if limit is None else limit * self.tokenizer.max_chars_per_token
        return request


def _salt(kwargs: dict[str, Any]) -> str | None:
    return (kwargs.get("prompt_extras") or {}).get("cache_salt")


def _is_salted(prompt: dict[str, Any]) -> bool:
    parts = (prompt, prompt.get("encoder_prompt"), prompt.get("decoder_prompt"))
    return any(isinstance(part, dict) and part.get("cache_salt") for part in parts)


def _carry_context(executor: Any) -> None:
    """Make the executor run each job for the request that submitted it."""
    submit = executor.submit

    def submit_in_context(job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return submit(copy_context().run, job, *args, **kwargs)

    executor.submit = submit_in_context
