"""Which of vLLM's own tokenizer modes stands behind `fasttok` for a model.

`ModelConfig` picks special modes by architecture, and only under `auto`. So a config that asks for `fasttok`
is built as `auto`, and vLLM's choice is kept: a mode that the core accelerates gets our name in front
(`fasttok_deepseek_v32`), and any other is left as it is, with nothing of ours involved. The mode travels with
the config to every process, and to a draft model's config.
"""

import copy
from functools import wraps
from typing import Any

from vllm import envs
from vllm.config import ModelConfig
from vllm.logger import init_logger
from vllm.renderers.registry import RENDERER_REGISTRY
from vllm.tokenizers import TokenizerRegistry

logger = init_logger("vllm.fasttok")  # vLLM shows only the loggers under its own

STOCK_MODES = {
    "fasttok": "auto",
    "fasttok_deepseek_v32": "deepseek_v32",
    "fasttok_deepseek_v4": "deepseek_v4",
}
_OUR_MODES = {stock: ours for ours, stock in STOCK_MODES.items()}


def register() -> None:
    if "fasttok" in TokenizerRegistry.tokenizers:
        return
    for mode in STOCK_MODES:
        TokenizerRegistry.register(mode, "vllm_fasttok.vllm.tokenizer", mode)
        RENDERER_REGISTRY.register(mode, "vllm_fasttok.vllm.renderer", "build_renderer")
    stock_init = ModelConfig.__post_init__

    @wraps(stock_init)
    def __post_init__(config: ModelConfig, *args: Any, **kwargs: Any) -> None:
        if config.tokenizer_mode not in STOCK_MODES:
            return stock_init(config, *args, **kwargs)
        _refuse_rivals()
        config.tokenizer_mode = STOCK_MODES[config.tokenizer_mode]
        stock_init(config, *args, **kwargs)
        if config.tokenizer_mode in _OUR_MODES:
            config.tokenizer_mode = _OUR_MODES[config.tokenizer_mode]
            config._fasttok_resolved = True
        else:
            logger.info_once(
                "fasttok: stock (vLLM serves %s in its own mode, %s)",
                config.architecture,
                config.tokenizer_mode,
            )

    ModelConfig.__post_init__ = __post_init__


def stock_config(config: ModelConfig) -> ModelConfig:
    """The config as `auto` would have left it."""
    if not hasattr(config, "_fasttok_resolved"):
        raise ValueError(
            f"fasttok cannot tell how vLLM would serve {config.model}: its ModelConfig was built before the "
            "plugin loaded. Call vllm.plugins.load_general_plugins() first."
        )
    stock = copy.copy(config)
    stock.tokenizer_mode = STOCK_MODES[config.tokenizer_mode]
    return stock


def _refuse_rivals() -> None:
    for name in ("VLLM_USE_FASTOKENS", "VLLM_USE_RUST_FRONTEND"):
        if getattr(envs, name, False):
            raise ValueError(
                f"--tokenizer-mode fasttok cannot be used with {name}=1, which replaces the tokenizer"
            )
