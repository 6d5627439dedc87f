"""A ModelConfig that asks for `fasttok` is built as `auto`, so that vLLM picks the model's mode. See
modes.py."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm import envs

from vllm_fasttok import settings
from vllm_fasttok.vllm.log import log_once
from vllm_fasttok.vllm.modes import OUR_MODES, STOCK_MODES


def choosing_as_auto(stock: Callable[..., None]) -> Callable[..., None]:
    """Any other config passes through untouched, unless the guard was asked for."""

    @wraps(stock)
    def post_init(config: Any, *args: Any, **kwargs: Any) -> None:
        if getattr(config, "tokenizer_mode", None) not in STOCK_MODES:
            if settings.sanitize():  # or the operator would trust a guard that is not there
                raise ValueError("FASTTOK_SANITIZE=1 needs --tokenizer-mode fasttok")
            return stock(config, *args, **kwargs)
        _refuse_rivals()
        config.tokenizer_mode = STOCK_MODES[config.tokenizer_mode]
        stock(config, *args, **kwargs)
        chosen = config.tokenizer_mode
        if chosen in OUR_MODES:
            config.tokenizer_mode = OUR_MODES[chosen]
            config._fasttok_resolved = True
        elif settings.sanitize():
            raise ValueError(
                f"FASTTOK_SANITIZE=1 cannot guard {config.architecture}, which vLLM serves in its own mode, "
                f"{chosen}"
            )
        else:
            log_once(logging.INFO, f"stock (vLLM serves {config.architecture} in its own mode, {chosen})")

    return post_init


def _refuse_rivals() -> None:
    for name in ("VLLM_USE_FASTOKENS", "VLLM_USE_RUST_FRONTEND"):
        if getattr(envs, name, False):
            raise ValueError(
                f"--tokenizer-mode fasttok cannot be used with {name}=1, which replaces the tokenizer"
            )
