"""Engines that have passed their probe, by digest: those that live in this process, and those on disk."""

from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from vllm_fasttok.core.binding import check, ffi, lib
from vllm_fasttok.core.cache.entries import Entry, read_entry, write_entry
from vllm_fasttok.core.decoder import Decoder, TekkenDecoder
from vllm_fasttok.core.engine import Engine, StockAnswers

if TYPE_CHECKING:
    from vllm_fasttok.core.compile.edits import Basis

_DECODERS = {kind.__name__: kind for kind in (Decoder, TekkenDecoder)}
_engines: WeakValueDictionary[bytes, Engine] = WeakValueDictionary()


def find_engine(digest: bytes) -> Engine | None:
    engine = _engines.get(digest)
    if engine is None and (entry := read_entry(digest)):
        engine = _engines[digest] = _engine_in(entry)
        engine.digest = digest
    return engine


def keep_engine(digest: bytes, engine: Engine) -> Engine:
    """The digest must cover all that the engine was compiled from."""
    engine.digest = digest
    _engines[digest] = engine
    write_entry(digest, partial(_entry_of, engine))
    lib.ft_trim_heap()
    return engine


def _entry_of(engine: Engine) -> Entry:
    decoder, fallback_bytes = engine.decoder, engine.decoder.fallback_bytes
    facts = {
        "id_count": engine.id_count,
        "summary": engine.summary,
        "answers": engine.answers,
        "decoder": type(decoder).__name__,
        "fallback_bytes": None if fallback_bytes is None else [*fallback_bytes.items()],
    }
    sections = {
        "model": _save("model", engine.model),
        "decoder": _save("decoder", decoder.tables),
        "flags": decoder.flags,
        **(engine.basis.pack() if engine.basis else {}),
    }
    return Entry(facts, sections)


def _engine_in(entry: Entry) -> Engine:
    facts, sections = entry
    fallback_bytes = None if facts["fallback_bytes"] is None else dict(facts["fallback_bytes"])
    tables = _load("decoder", sections["decoder"])
    decoder = _DECODERS[facts["decoder"]](tables, bytes(sections["flags"]), fallback_bytes)
    model = _load("model", sections["model"])
    engine = Engine(model, facts["id_count"], decoder, facts["summary"], partial(_basis_in, entry))
    engine.answers = facts["answers"] and StockAnswers(*facts["answers"])
    return engine


def _basis_in(entry: Entry) -> "Basis | None":
    from vllm_fasttok.core.compile.edits import Basis  # here, since only an edit needs the compiler

    return Basis.unpack(entry.sections) if "basis" in entry.sections else None


def _save(kind: str, pointer: Any) -> memoryview:
    image, size = ffi.gc(ffi.new("ft_buffer *"), lib.ft_buffer_free), ffi.new("size_t *")
    check(getattr(lib, f"ft_{kind}_save")(pointer, image, size))
    return memoryview(ffi.buffer(ffi.gc(image.data, lambda _: image), size[0]))


def _load(kind: str, section: memoryview) -> Any:
    """A pointer that keeps the section mapped until it has been freed."""
    image, pointer = ffi.from_buffer(section), ffi.new(f"ft_{kind} **")
    check(getattr(lib, f"ft_{kind}_load")(image, len(image), pointer))
    free = getattr(lib, f"ft_{kind}_free")
    return ffi.gc(pointer[0], lambda loaded: (free(loaded), image))
