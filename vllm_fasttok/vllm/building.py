"""Builds the renderer of a `fasttok` mode: the class that the stock mode would use, with a mixin in front."""

import copy
import sys
from typing import Any

from transformers import TokenizersBackend
from vllm.config import ModelConfig, VllmConfig
from vllm.renderers.registry import RENDERER_REGISTRY
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.tokenizers.registry import tokenizer_args_from_config
from vllm.utils.mistral import is_mistral_tokenizer

from vllm_fasttok import settings
from vllm_fasttok.hf import describe, engine_of
from vllm_fasttok.vllm.log import logger
from vllm_fasttok.vllm.metrics import metrics
from vllm_fasttok.vllm.modes import stock_config
from vllm_fasttok.vllm.patches import table
from vllm_fasttok.vllm.patches.mistral.chats import prepare_chats
from vllm_fasttok.vllm.patches.patch import When, find
from vllm_fasttok.vllm.renderer import FastRenderer
from vllm_fasttok.vllm.tekken import tekken_core
from vllm_fasttok.vllm.tokenizer import Served, encoding_copy, upgrade


def build_renderer(config: VllmConfig, tokenizer: Any) -> Any:
    """What the registry calls in place of a class. Logs the start-up line."""
    model_config = stock_config(config.model_config)
    renderer_class = stock_class = _stock_renderer_class(model_config)
    if isinstance(tokenizer, TokenizersBackend) and not isinstance(tokenizer, Served):
        # For some model types vLLM calls no mode's loader. The stock tokenizer is shared, so take a copy.
        tokenizer = upgrade(copy.deepcopy(cached_tokenizer_from_config(model_config)))

    patches = table.apply_to_renderer(renderer_class, _situation(config, tokenizer, renderer_class))
    if table.REQUEST_SCOPES in patches.on:  # without it every call is private, and still native
        members = {
            "__module__": renderer_class.__module__,
            "patches": patches.on,
        }  # as the fingerprint has it
        renderer_class = type(renderer_class.__name__, (FastRenderer, renderer_class), members)
    if settings.sanitize():
        from vllm_fasttok.vllm.guard.building import guarded  # a change in vLLM must stop nobody else

        renderer_class = guarded(
            renderer_class, stock_class, model_config, has_tokenizer=tokenizer is not None
        )
    renderer = renderer_class(config, tokenizer)

    is_native, description = _status(renderer.tokenizer)
    if table.HARMONY_IDS in patches.off:
        description += "; chats stay on stock (Harmony)"
    if table.TEKKEN_CHATS in patches.on:
        patches = patches.without(prepare_chats(renderer, writes_turns=table.TEKKEN_TURNS in patches.on))
    metrics().show(is_native, patches)
    if settings.ray_actors() and not getattr(renderer, "hand_over", None):
        description += "; FASTTOK_RAY_ACTORS does not apply to this model"
    if settings.sanitize():
        description += "; control tokens in chats stay text"
    logger.info("fasttok: %s%s", description, patches.describe())
    return renderer


def _stock_renderer_class(config: ModelConfig) -> type:
    """The class that `renderer_from_config` picks for a stock config."""
    mode = tokenizer_args_from_config(config)[0]
    special = "unlimited_ocr2"  # since 0.34
    if (
        mode == "hf"
        and special in RENDERER_REGISTRY.renderers
        and getattr(config.hf_text_config, special, False)
    ):
        mode = special
    return RENDERER_REGISTRY.load_renderer_cls(mode)


def _situation(config: VllmConfig, tokenizer: Any, renderer_class: type) -> When:
    """All that holds of this model, in the terms of the table of patches."""
    model_config, is_served = config.model_config, isinstance(tokenizer, Served)
    holds = {
        When.ACCELERATED: is_served or (is_mistral_tokenizer(tokenizer) and tekken_core(tokenizer)),
        When.TRANSFORMERS: is_served,
        When.JINJA: is_served and issubclass(renderer_class, find("vllm.renderers.hf:HfRenderer") or ()),
        When.HARMONY: is_served and model_config.hf_config.model_type == "gpt_oss",
        When.TEKKEN: is_mistral_tokenizer(tokenizer) and tekken_core(tokenizer),
        When.GENERATING: model_config.runner_type == "generate",
        When.POOLING: model_config.runner_type == "pooling",
        When.PREFIX_CACHING: config.cache_config.enable_prefix_caching,
        When.OFFLINE: "vllm.entrypoints.llm" in sys.modules,
    }
    return When(sum(condition.value for condition, is_true in holds.items() if is_true))


def _status(tokenizer: Any) -> tuple[bool, str]:
    """Whether the core serves the tokenizer, and how or why not. Compiles it."""
    if tokenizer is None:
        return False, "stock (the server has no tokenizer)"
    if not is_mistral_tokenizer(tokenizer):
        encoder = encoding_copy(tokenizer)
        return engine_of(encoder) is not None, describe(encoder)
    if core := tekken_core(tokenizer):
        return core.is_native, core.describe()
    return False, "stock (this mistral_common tokenizer does not run on tiktoken)"
