"""Makes engines from stock tokenizers, and lets none answer before it has matched stock on a probe."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import tokenizers

from vllm_fasttok.core.backends import restore_backend
from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.added import AddedToken, read_added_tokens
from vllm_fasttok.core.compile.pipeline import compile_pipeline
from vllm_fasttok.core.compile.ranks import compile_ranks
from vllm_fasttok.core.compile.serialized import read_config
from vllm_fasttok.core.decoder import Decoder
from vllm_fasttok.core.engine import Engine, Options
from vllm_fasttok.core.errors import Declined, Unsupported
from vllm_fasttok.core.threads import not_as_use
from vllm_fasttok.core.unicode import VERSION_PROBE

_PROBES = (
    "",
    " Hello, World!  It's 12345.6 o'clock; we'LL parseHTTPResponse(x)\r\n\n\t  y = [1, 2] // naïve café\n ",
    "Привет, мир! 今日は、世界。안녕하세요 नमस्ते สวัสดี مرحبا 👩‍🔬 ❤️ ▁ e\u0301 ① ﬁ",
    VERSION_PROBE,
)
_engines: WeakValueDictionary[bytes, Engine] = WeakValueDictionary()


def load_engine(backend: tokenizers.Tokenizer) -> Engine:
    """Compile the backend as it is now, without its padding and truncation, or raise Unsupported.

    Equal pipelines share one engine. The backend is neither changed nor kept, and nothing is logged.
    """
    if getattr(backend.model, "alpha", None) is not None:  # not in the JSON
        raise Unsupported("Unigram sampling")
    try:
        serialized = backend.to_str().encode()
    except Exception as error:  # tokenizers raises no narrower type
        raise Unsupported("a stage that is written in Python") from error
    try:
        return _shared_engine(serialized, backend)
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # which cannot be imported
            raise
        raise Unsupported("a trial call, on which the installed library panics") from error


def _shared_engine(serialized: bytes, backend: tokenizers.Tokenizer) -> Engine:
    added = read_added_tokens(backend)
    digest = hashlib.sha256(memoryview(serialized)[serialized.index(b'"added_tokens":') :])
    digest.update(repr(added).encode())
    engine = _engines.get(digest.digest())
    if engine is None:
        engine = _compile(serialized, added, backend)
        if backend.truncation or backend.padding:
            backend = restore_backend(serialized.decode())
        _probe_backend(engine, backend, added)
        _engines[digest.digest()] = engine
        lib.ft_trim_heap()
    return engine


def load_tiktoken_engine(encoding: Any) -> Engine:
    """Compile a tiktoken.Encoding, or raise Unsupported."""
    spec, tokens, special_ids = compile_ranks(encoding)
    engine = Engine(spec, Decoder.from_bytes(tokens, special_ids), "tiktoken ranks")
    return probed(engine, partial(encoding.encode, allowed_special="all"), encoding.decode)


@not_as_use()
def probed(engine: Engine, encode: Callable[[str], list[int]], decode: Callable[[list[int]], str]) -> Engine:
    """The engine, if it answers the probes as these functions do."""
    for text in _PROBES:
        ids = encode(text)
        _require_same(engine.encode(text, Options()), ids)
        _require_same(engine.decode(ids, False), decode(ids))
    return engine


def _compile(serialized: bytes, added: list[AddedToken], backend: tokenizers.Tokenizer) -> Engine:
    config = read_config(serialized)
    if len(config["model"]["vocab"]) != backend.get_vocab_size(with_added_tokens=False):
        raise Unsupported("tokens that share an id")  # the JSON keeps only one of them
    compiled = compile_pipeline(config, added)
    decoder = Decoder(compiled.tokens, compiled.special_ids, config["decoder"])
    return Engine(compiled.spec, decoder, compiled.summary, compiled.basis)


@not_as_use()
def _probe_backend(engine: Engine, backend: tokenizers.Tokenizer, added: list[AddedToken]) -> None:
    options = Options(split_special_tokens=backend.encode_special_tokens)
    around_added = "".join(f"{token.content} a {token.content}b\n" for token in added[:2] + added[-2:])
    for text in (*_PROBES, around_added):
        try:
            ids = engine.encode(text, options)
            decoded = [engine.decode(ids, skip) for skip in (False, True)]
        except Declined:
            continue
        _require_same(ids, backend.encode(text).ids)
        _require_same(decoded, [tokenizers.Tokenizer.decode(backend, ids, skip) for skip in (False, True)])


def _require_same(ours: Any, stock: Any) -> None:
    if ours != stock:
        raise Unsupported("a probe text, on which the core differs from the installed library")
