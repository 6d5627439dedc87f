"""Engines that have passed their probe, by digest: those that live in this process, and those on disk."""

from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from vllm_fasttok.core.binding import check, ffi, lib
from vllm_fasttok.core.cache.entries import Entry, read_entry
from vllm_fasttok.core.decoder import Decoder, TekkenDecoder
from vllm_fasttok.core.engine import Engine, StockAnswers

if TYPE_CHECKING:
    from vllm_fasttok.core.compile.edits import Basis

_DECODERS = {kind.__name__: kind for kind in (Decoder, TekkenDecoder)}
_engines: WeakValueDictionary[bytes, Engine] = WeakValueDictionary()


def find_engine(digest: bytes) -> Engine | None:
    engine = _engines.get(digest)
    if engine is None and (entry := read_entry(digest)):
        engine = _engine_in(entry)
        remember_engine(digest, engine)
    return engine


def remember_engine(digest: bytes, engine: Engine) -> None:
    engine.digest = digest
    _engines[digest] = engine
    lib.ft_prime_heap()  # for the buffers of its calls


def entry_of(engine: Engine, model_image: Any, decoder_image: Any, padding: Any) -> Entry:
    """The last three are the parts of an ft_built."""
    decoder, fallback_bytes = engine.decoder, engine.decoder.fallback_bytes
    facts = {
        "id_count": engine.id_count,
        "summary": engine.summary,
        "answers": engine.answers,
        "decoder": type(decoder).__name__,
        "fallback_bytes": None if fallback_bytes is None else [*fallback_bytes.items()],
    }
    sections = {
        "model": model_image,
        "decoder": decoder_image,
        "padding": padding,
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
    engine = Engine(model, facts["id_count"], decoder, facts["summary"], partial(_basis_in, entry, model))
    engine.answers = facts["answers"] and StockAnswers(*facts["answers"])
    return engine


def _basis_in(entry: Entry, model: Any) -> "Basis | None":
    from vllm_fasttok.core.compile.edits import Basis  # here, since only an edit needs the compiler

    return Basis.unpack(entry.sections, model) if "basis" in entry.sections else None


def _load(kind: str, section: memoryview) -> Any:
    """A pointer that keeps the section mapped until it has been freed."""
    image, pointer = ffi.from_buffer(section), ffi.new(f"ft_{kind} **")
    check(getattr(lib, f"ft_{kind}_load")(image, len(image), pointer))
    free = getattr(lib, f"ft_{kind}_free")
    return ffi.gc(pointer[0], lambda loaded: (free(loaded), image))
