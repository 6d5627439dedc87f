"""Fast, exact tokenization for vLLM, transformers and Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm_fasttok.core.tokenizer import Tokenizer
    from vllm_fasttok.hf import AutoTokenizer, accelerate, accelerate_in_place

__all__ = ["AutoTokenizer", "Tokenizer", "__version__", "accelerate", "accelerate_in_place"]
__version__ = "0.3.0"

# Loaded on first use: vLLM imports this package in every process, and transformers may import torch.
_HOMES = {
    "Tokenizer": "core.tokenizer",
    "AutoTokenizer": "hf",
    "accelerate": "hf",
    "accelerate_in_place": "hf",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from vllm_fasttok.core.collector import collector_paused

    with collector_paused():
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
