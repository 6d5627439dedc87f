"""Under VLLM_USE_RUST_FRONTEND=auto, vLLM keeps its Python front end if any plugin is installed, unless that
plugin is on its list of those that leave the front end alone. Without the flag, this one does."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm_fasttok.vllm.modes import STOCK_MODES

_LIST = "_FRONTEND_NEUTRAL_GENERAL_PLUGINS"
_THIS_PLUGIN = ("vllm-fasttok", "fasttok")  # the distribution and its entry point


def neutral_without_the_flag(stock: Callable[..., Any]) -> Callable[..., Any]:
    """With the flag we stay off the list, so vLLM picks Python, which alone can run this tokenizer."""

    @wraps(stock)
    def outside_rollout_scope(args: Any, *more: Any, **kwargs: Any) -> Any:
        others = stock.__globals__[_LIST] - {_THIS_PLUGIN}
        has_flag = getattr(args, "tokenizer_mode", None) in STOCK_MODES
        stock.__globals__[_LIST] = others if has_flag else others | {_THIS_PLUGIN}
        return stock(args, *more, **kwargs)

    return outside_rollout_scope
