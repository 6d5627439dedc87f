"""Modules that are imported when they are first used.

numpy takes longer to import than all the rest of a start from the cache, and single texts do not need it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["LazyModule", "batch", "np"]


class LazyModule:
    """importlib's LazyLoader is not safe among threads before Python 3.12."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = getattr(import_module(self.__name__), name)
        return value


if TYPE_CHECKING:
    import numpy as np

    from vllm_fasttok.core import batch
else:
    np, batch = LazyModule("numpy"), LazyModule("vllm_fasttok.core.batch")
