"""Ray Data stages and the serving pool. Importing this neither imports nor starts Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm_fasttok.ray.stages import Detokenize, Tokenize

__all__ = ["Detokenize", "Tokenize"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: the pool's processes have no need of transformers or Arrow.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.stages"), name)
