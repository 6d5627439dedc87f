"""Has the core build its tables from the compiler's specs."""

from collections.abc import Callable, Mapping, Sequence
from threading import Thread
from typing import Any

import numpy as np

from vllm_fasttok.core.binding import check, ffi, lib
from vllm_fasttok.core.compile.decoders import CompiledDecoder
from vllm_fasttok.core.compile.edits import Compiled
from vllm_fasttok.core.decoder import Decoder
from vllm_fasttok.core.engine import Engine
from vllm_fasttok.core.errors import Unsupported

_DTYPES = {"double": "float64", "_Bool": "bool"}


def build(kind: str, spec: Mapping[str, Any]) -> Any:
    """Call ft_KIND_new on an ft_KIND_spec, and return a pointer that frees the result when dropped."""
    return _Construction(kind, spec).result()


def edit_model(spec: Mapping[str, Any]) -> Any:
    """The same for ft_model_edit. The base must outlive the result."""
    return _Construction("model", spec, "edit").result()


def build_decoder(compiled: CompiledDecoder) -> Decoder:
    return _decoder_over(build("decoder", compiled.spec), compiled)


def start_engine(compiled: Compiled, decoder_class: type[Decoder] = Decoder) -> Callable[[], Engine]:
    """Starts to build on other threads, which need no interpreter lock. The result waits for the engine."""
    model = _Construction("model", compiled.spec).start()
    tables = _Construction("decoder", compiled.decoder.spec).start()

    def finish() -> Engine:
        decoder = _decoder_over(tables.result(), compiled.decoder, decoder_class)
        basis = compiled.basis
        return Engine(model.result(), compiled.spec["id_count"], decoder, compiled.summary, lambda: basis)

    return finish


def _decoder_over(tables: Any, compiled: CompiledDecoder, kind: type[Decoder] = Decoder) -> Decoder:
    return kind(tables, compiled.spec["flags"].tobytes(), compiled.fallback_bytes)


class _Construction:
    """One call of a constructor of the core."""

    def __init__(self, kind: str, spec: Mapping[str, Any], verb: str = "new") -> None:
        self._kind, self._constructor = kind, getattr(lib, f"ft_{kind}_{verb}")
        self._arrays: list[Any] = []
        self._spec = convert(ffi.typeof(self._constructor).args[0], spec, self._arrays)
        self._status = lib.FT_NO_MEMORY  # which is all that could stop `_run`
        self._thread: Thread | None = None

    def start(self) -> "_Construction":
        thread = Thread(target=self._run, name="fasttok-build")
        try:
            thread.start()
        except RuntimeError:  # the process may have no more threads
            return self
        self._thread = thread
        return self

    def _run(self) -> None:
        pointer = ffi.new(f"ft_{self._kind} **")
        status = self._constructor(self._spec, pointer)
        self._built = ffi.gc(pointer[0], getattr(lib, f"ft_{self._kind}_free"))
        self._status = status

    def result(self) -> Any:
        if self._thread:
            self._thread.join()
        else:
            self._run()
        if self._status == lib.FT_BAD_TABLE:
            raise Unsupported(f"the tables of the {self._kind} are inconsistent or past a limit")
        check(self._status)
        return self._built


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
