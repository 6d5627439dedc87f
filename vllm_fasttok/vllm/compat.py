"""What differs between vLLM 0.32 and 0.36, and the check on every internal that the plugin wraps."""

import inspect
import pkgutil
from collections.abc import Callable, Collection
from typing import Any

from vllm import renderers
from vllm.config import ModelConfig
from vllm.renderers.registry import RENDERER_REGISTRY
from vllm.tokenizers.registry import tokenizer_args_from_config

from vllm_fasttok.vllm.modes import logger
from vllm_fasttok.vllm.sources import has_changed

SCORING = "vllm.entrypoints.pooling.scoring"


def find(path: str) -> Any:
    """What vLLM has at "module" or "module:name", or None if it has moved."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return None


def internal(
    owner: Any, name: str, feature: str, parameters: Collection[str] = ()
) -> Callable[..., Any] | None:
    """The function `owner.name` if it is as `feature` expects. Otherwise None, and a line in the log."""
    function = getattr(owner, name, None)
    if (
        callable(function)
        and inspect.signature(function).parameters.keys() >= set(parameters)
        and not has_changed(name, function)
    ):
        return function
    _log_change(feature, name)
    return None


def has_attribute(owner: Any, name: str, feature: str) -> bool:
    if not (found := hasattr(owner, name)):
        _log_change(feature, name)
    return found


def _log_change(feature: str, name: str) -> None:
    logger.warning_once("fasttok: %s is off, because vLLM's %s has changed", feature, name)


def renders_as_known(renderer: type) -> bool:
    """Whether a renderer class takes its requests, and their salts, in the way that the mixin reads them."""
    completion = ("prompts", "tok_params", "prompt_extras")
    chat = ("conversations", "chat_params", "tok_params", "prompt_extras")
    needs = [
        (renderer, "render_cmpl", completion),
        (renderer, "render_cmpl_async", completion),
        (renderer, "render_chat", chat),
        (renderer, "render_chat_async", chat),
        (renderer, "tokenize_prompts_async", ("prompts",)),
        (renderers, "TokenizeParams", ("do_lower_case", "return_token_offsets", "truncate_prompt_tokens")),
        (renderers.TokenizeParams, "get_encode_kwargs", ()),
    ]
    feature = "the fast renderer"
    return all(internal(owner, name, feature, parameters) for owner, name, parameters in needs) and all(
        has_attribute(renderer, name, feature)
        for name in ("default_cmpl_tok_params", "default_chat_tok_params")
    )


def can_encode_ahead(renderer: Any) -> bool:
    """Whether the mixin can tell how long a text vLLM accepts, and has a thread to encode it in."""
    needs = [
        (renderers.TokenizeParams, "max_input_tokens"),
        (renderer.tokenizer, "max_chars_per_token"),
        (renderer, "_executor"),
    ]
    return all(has_attribute(owner, name, "encoding ahead") for owner, name in needs)


def renderer_class(config: ModelConfig) -> type:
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


def tokenizing_step(renderer: Any) -> str:
    """The method that the renderer runs in a thread, under the same name with `_async`, for each text."""
    return "_tokenize_text_prompt" if hasattr(renderer, "_tokenize_text_prompt") else "_tokenize_prompt"


def document_cutter() -> tuple[Any, str]:
    """The module and name through which scoring calls the function that applies `max_tokens_per_doc`."""
    utils = find(f"{SCORING}.utils")
    if hasattr(utils, "_truncate_text_to_tokens"):  # since 0.35
        return utils, "_truncate_text_to_tokens"
    return find(f"{SCORING}.io_processor"), "truncate_text_to_tokens"
