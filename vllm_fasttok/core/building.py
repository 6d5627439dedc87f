"""Has the core build its tables from the compiler's specs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vllm_fasttok.core.background import Background
from vllm_fasttok.core.binding import check, ffi, lib
from vllm_fasttok.core.cache.engines import entry_of, remember_engine
from vllm_fasttok.core.cache.entries import NewEntry
from vllm_fasttok.core.compile.decoders import CompiledDecoder
from vllm_fasttok.core.compile.edits import Compiled
from vllm_fasttok.core.decoder import Decoder
from vllm_fasttok.core.engine import Engine
from vllm_fasttok.core.errors import Unsupported

_DTYPES = {"double": "float64", "_Bool": "bool"}


def build(kind: str, spec: Mapping[str, Any], verb: str = "new") -> Any:
    """Call ft_KIND_VERB on a spec, and return a pointer that frees the result when dropped."""
    constructor, result = getattr(lib, f"ft_{kind}_{verb}"), ffi.new(f"ft_{kind} **")
    arrays: list[Any] = []
    _check(constructor(convert(ffi.typeof(constructor).args[0], spec, arrays), result), kind)
    return ffi.gc(result[0], getattr(lib, f"ft_{kind}_free"))


def build_decoder(compiled: CompiledDecoder) -> Decoder:
    return Decoder(build("decoder", compiled.spec), compiled.spec["flags"].tobytes(), compiled.fallback_bytes)


class EngineBuild:
    """An engine in the making, with its entry for the cache. Use it in a `with` block.

    The entry's images are written as soon as they are built, but it counts only once `keep` has completed it.
    """

    def __init__(self, digest: bytes, compiled: Compiled, decoder_class: type[Decoder] = Decoder) -> None:
        """The digest must cover all that the specs were compiled from."""
        self._digest, self._compiled, self._decoder_class = digest, compiled, decoder_class
        arrays: list[Any] = []
        specs = [
            convert(ffi.typeof(f"ft_{kind}_spec *"), spec, arrays)
            for kind, spec in (("model", compiled.spec), ("decoder", compiled.decoder.spec))
        ]
        self._built = ffi.gc(ffi.new("ft_built *"), _free_built)
        self._entry = NewEntry(digest)
        self._call = Background(
            lib.ft_build_both, *specs, self._entry.descriptor, self._built, keeping=arrays
        )

    def __enter__(self) -> "EngineBuild":
        return self

    def __exit__(self, *_: object) -> None:
        self._call.cancel()  # it may be writing to the entry's file
        self._entry.close()
        ffi.release(self._built)
        del self._compiled, self._call
        lib.ft_trim_heap()

    def start(self) -> None:
        """Builds on another thread, which needs no interpreter lock until it is done."""
        self._call.start()

    def engine(self) -> Engine:
        """Builds or waits. Call it once."""
        status = self._call.status()
        compiled, basis, built = self._compiled, self._compiled.basis, self._built
        _check(status, "decoder" if built.model else "model")
        flags, fallback_bytes = compiled.decoder.spec["flags"].tobytes(), compiled.decoder.fallback_bytes
        decoder = self._decoder_class(_take(built, "decoder"), flags, fallback_bytes)
        return Engine(
            _take(built, "model"), compiled.spec["id_count"], decoder, compiled.summary, lambda: basis
        )

    def keep(self, engine: Engine) -> Engine:
        """For its engine, once that has passed its probe."""
        remember_engine(self._digest, engine)
        if (built := self._built).is_written:
            parts = [ffi.buffer(part.data, size) for part, size in zip(built.parts, built.sizes, strict=True)]
            self._entry.complete(entry_of(engine, *parts), written=len(parts))
        return engine


def _take(built: Any, kind: str) -> Any:
    """Moves a pointer out of an ft_built."""
    pointer = getattr(built, kind)
    setattr(built, kind, ffi.NULL)
    return ffi.gc(pointer, getattr(lib, f"ft_{kind}_free"))


def _free_built(built: Any) -> None:
    lib.ft_model_free(built.model)
    lib.ft_decoder_free(built.decoder)
    for part in built.parts:
        lib.ft_buffer_free(ffi.addressof(part))


def _check(status: int, kind: str) -> None:
    if status == lib.FT_BAD_TABLE:
        raise Unsupported(f"the tables of the {kind} are inconsistent or past a limit")
    check(status)


def convert(ctype: Any, value: Any, alive: list[Any]) -> Any:
    """Dicts become structs, strings enum members, None a null pointer, and sequences C arrays."""
    if ctype.kind == "struct":
        fields = dict(ctype.fields)
        return {name: convert(fields[name].type, item, alive) for name, item in value.items()}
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
        alive.append(ffi.new(array_type, [convert(ctype.item, item, alive) for item in items]))
    elif isinstance(value, bytes):
        alive.append(ffi.from_buffer(array_type, value))
    else:
        dtype = _DTYPES.get(ctype.item.cname, ctype.item.cname.removesuffix("_t"))
        alive.append(ffi.from_buffer(array_type, np.ascontiguousarray(value, dtype)))
    return alive[-1]
