"""The stock tokenizer for a name. What transformers has configured once is kept in the cache."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from vllm_fasttok import settings
from vllm_fasttok.core.backends import decode_wrapper
from vllm_fasttok.core.cache.entries import Entry, read_entry, write_entry
from vllm_fasttok.core.cache.model_files import ModelFiles
from vllm_fasttok.core.deferred import Deferred, DeferredBackend, DeferredFile, DeferredTekken
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.files import load_configured, names_a_file, pipeline_of, read_bytes
from vllm_fasttok.core.stock import StockBackend, adapter_of
from vllm_fasttok.core.tekken import TekkenBackend

_KINDS = {kind.__name__: kind for kind in (DeferredBackend, DeferredTekken)}


class Pretrained(NamedTuple):
    stock: StockBackend
    eos_token: str | None = None


def open_file(path: str | Path) -> DeferredFile:
    return DeferredFile(read_bytes(path), str(path))


def open_pretrained(name: str | Path, **kwargs: Any) -> Pretrained:
    """For a tokenizer.json, or for a hub name or a folder as transformers configures it."""
    if names_a_file(name):
        return Pretrained(open_file(name))
    files = ModelFiles.of(name, kwargs) if settings.cache_folder() else None
    if files and (digest := files.digest()) and (entry := read_entry(digest)):
        return Pretrained(_stock_in(entry), entry.facts["eos_token"])

    tokenizer = load_configured(name, **kwargs)
    backend, eos_token = pipeline_of(tokenizer, name), tokenizer.eos_token
    if files:
        with suppress(Unsupported, OSError):
            engine = adapter_of(backend).compile()
            entry = _entry_of(backend, engine.digest, eos_token)
            if digest := files.digest_after(tokenizer):
                write_entry(digest, entry)
            return Pretrained(_stock_in(entry).preloaded(backend, engine), eos_token)
    return Pretrained(adapter_of(backend), eos_token)


def _entry_of(backend: Any, digest: bytes, eos_token: str | None) -> Entry:
    """Raises Unsupported for a backend that could not be made again exactly."""
    from vllm_fasttok.core.assembly import assemble, read_added_tokens, read_stages  # only a miss needs it

    kind: type[Deferred]
    arguments: list[Any]
    if isinstance(backend, TekkenBackend):
        kind, data, arguments = DeferredTekken, backend.path.read_bytes(), [backend.adds_eos]
    else:
        added = read_added_tokens(backend)
        assemble(backend.model, read_stages(backend), added)
        kind, data = DeferredBackend, backend.to_str().encode()
        arguments = [[*map(list, added)], backend.encode_special_tokens, bool(decode_wrapper(backend))]
    facts = {"kind": kind.__name__, "digest": digest.hex(), "arguments": arguments, "eos_token": eos_token}
    return Entry(facts, {"stock": data})


def _stock_in(entry: Entry) -> Deferred:
    facts, sections = entry
    stock: Deferred = _KINDS[facts["kind"]](
        sections["stock"], bytes.fromhex(facts["digest"]), *facts["arguments"]
    )
    return stock
