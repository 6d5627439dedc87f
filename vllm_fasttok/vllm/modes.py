"""Which of vLLM's own tokenizer modes stands behind `fasttok` for a model.

`ModelConfig` picks special modes by architecture, and only under `auto`. So a config that asks for `fasttok`
is built as `auto` (patches/mode_choice.py), and vLLM's choice is kept: a mode that the core accelerates gets
our name in front (`fasttok_deepseek_v32`), and any other is left as it is, with nothing of ours involved. The
mode travels with the config to every process, and to a draft model's config.
"""

import copy
from typing import Any

STOCK_MODES = {
    "fasttok": "auto",
    "fasttok_deepseek_v32": "deepseek_v32",
    "fasttok_deepseek_v4": "deepseek_v4",
}
OUR_MODES = {stock: ours for ours, stock in STOCK_MODES.items()}


def register() -> None:
    """Give vLLM a tokenizer and a renderer for each of our modes."""
    from vllm.renderers.registry import RENDERER_REGISTRY
    from vllm.tokenizers import TokenizerRegistry

    for mode in STOCK_MODES.keys() - TokenizerRegistry.tokenizers.keys():
        TokenizerRegistry.register(mode, "vllm_fasttok.vllm.tokenizer", mode)
        RENDERER_REGISTRY.register(mode, "vllm_fasttok.vllm.building", "build_renderer")


def stock_config(config: Any) -> Any:
    """The ModelConfig as `auto` would have left it."""
    if not hasattr(config, "_fasttok_resolved"):
        raise ValueError(
            f"fasttok cannot tell how vLLM would serve {config.model}: its ModelConfig was built before the "
            "plugin loaded. Call vllm.plugins.load_general_plugins() first."
        )
    stock = copy.copy(config)
    stock.tokenizer_mode = STOCK_MODES[config.tokenizer_mode]
    return stock
