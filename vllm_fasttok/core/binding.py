"""The cffi binding: applies the settings, and turns specs into C structs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vllm_fasttok import settings
from vllm_fasttok.core import threads  # noqa: F401 (applies its settings on import)
from vllm_fasttok.core._cffi import ffi, lib
from vllm_fasttok.core._glue import check
from vllm_fasttok.core.errors import Unsupported

_DTYPES = {"double": "float64", "_Bool": "bool"}


def simd() -> str:
    """The instruction set in use."""
    return str(ffi.string(lib.ft_get_simd()), "ascii")


def set_simd(name: str) -> None:
    """Use this instruction set from now on: "scalar", "avx2", "avx512" or "neon"."""
    if not lib.ft_set_simd(name.encode()):
        raise ValueError(f"FASTTOK_SIMD={name} is not an instruction set of this machine")


def build(kind: str, spec: Mapping[str, Any]) -> Any:
    """Call ft_KIND_new on an ft_KIND_spec, and return a pointer that frees the result when dropped."""
    return _make(getattr(lib, f"ft_{kind}_new"), kind, spec)


def edit_model(spec: Mapping[str, Any]) -> Any:
    """The same for ft_model_edit. The base must outlive the result."""
    return _make(lib.ft_model_edit, "model", spec)


def _make(constructor: Any, kind: str, spec: Mapping[str, Any]) -> Any:
    alive: list[Any] = []
    result = ffi.new(f"ft_{kind} **")
    status = constructor(_convert(ffi.typeof(constructor).args[0], spec, alive), result)
    if status == lib.FT_BAD_TABLE:
        raise Unsupported(f"the tables of the {kind} are inconsistent or past a limit")
    check(status)
    return ffi.gc(result[0], getattr(lib, f"ft_{kind}_free"))


def address(pointer: Any) -> int:
    """A cffi pointer as the glue takes it."""
    return int(ffi.cast("uintptr_t", pointer))


def _convert(ctype: Any, value: Any, alive: list[Any]) -> Any:
    """Dicts become structs, strings enum members, None a null pointer, and sequences C arrays."""
    if ctype.kind == "struct":
        fields = dict(ctype.fields)
        return {name: _convert(fields[name].type, item, alive) for name, item in value.items()}
    if ctype.kind == "enum":
        return ctype.relements[value]
    if ctype.kind != "pointer" or isinstance(value, ffi.CData):
        return value
    if value is None:
        return ffi.NULL
    array_type = f"{ctype.item.cname}[]"
    if ctype.item.kind == "struct" and isinstance(value, np.ndarray):
        alive.append(ffi.from_buffer(array_type, np.ascontiguousarray(value)))
    elif ctype.item.kind == "struct":
        items = value if isinstance(value, Sequence) else [value]
        alive.append(ffi.new(array_type, [_convert(ctype.item, item, alive) for item in items]))
    elif isinstance(value, bytes):
        alive.append(ffi.from_buffer(array_type, value))
    else:
        dtype = _DTYPES.get(ctype.item.cname, ctype.item.cname.removesuffix("_t"))
        alive.append(ffi.from_buffer(array_type, np.ascontiguousarray(value, dtype)))
    return alive[-1]


if forced := settings.simd():
    set_simd(forced)
lib.ft_set_cache_budget(settings.cache_bytes())
