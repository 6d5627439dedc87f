"""The cffi binding, with the settings applied."""

from typing import Any

from vllm_fasttok import settings
from vllm_fasttok.core import threads  # noqa: F401 (applies its settings on import)
from vllm_fasttok.core._cffi import ffi, lib
from vllm_fasttok.core._glue import check

__all__ = ["address", "check", "ffi", "lib", "set_simd", "simd"]


def simd() -> str:
    """The instruction set in use."""
    return str(ffi.string(lib.ft_get_simd()), "ascii")


def set_simd(name: str) -> None:
    """Use this instruction set from now on: "scalar", "avx2", "avx512" or "neon"."""
    if not lib.ft_set_simd(name.encode()):
        raise ValueError(f"FASTTOK_SIMD={name} is not an instruction set of this machine")


def address(pointer: Any) -> int:
    """A cffi pointer as the glue takes it."""
    return int(ffi.cast("uintptr_t", pointer))


if forced := settings.simd():
    set_simd(forced)
lib.ft_set_cache_budget(settings.cache_bytes())
