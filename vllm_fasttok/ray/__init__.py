"""Ray Data stages and readers, and the serving pool. Importing this neither imports nor starts Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm_fasttok.ray.detokenize import Detokenize
    from vllm_fasttok.ray.readers import read_chats, read_corpus
    from vllm_fasttok.ray.tokenize import Tokenize
    from vllm_fasttok.ray.writers import write_ids

__all__ = ["Detokenize", "Tokenize", "read_chats", "read_corpus", "write_ids"]

_MODULE_OF = {
    "Detokenize": "detokenize",
    "Tokenize": "tokenize",
    "read_chats": "readers",
    "read_corpus": "readers",
    "write_ids": "writers",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use: the pool's processes have no need of transformers or Arrow.
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
