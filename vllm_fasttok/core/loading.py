"""Makes engines from stock tokenizers, and lets none answer before it has matched stock on a probe."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec
import tokenizers

from vllm_fasttok.core.backends import restore_backend
from vllm_fasttok.core.building import start_engine
from vllm_fasttok.core.cache.engines import find_engine, keep_engine
from vllm_fasttok.core.cache.keys import digest_of
from vllm_fasttok.core.compile.added import AddedToken, read_added_tokens
from vllm_fasttok.core.compile.decoders import compile_joining
from vllm_fasttok.core.compile.edits import Compiled
from vllm_fasttok.core.compile.listed import read_lists
from vllm_fasttok.core.compile.pipeline import compile_pipeline
from vllm_fasttok.core.compile.ranks import compile_ranks
from vllm_fasttok.core.decoder import TekkenDecoder
from vllm_fasttok.core.drafts import start_draft
from vllm_fasttok.core.engine import Engine, Options, StockAnswers
from vllm_fasttok.core.errors import Declined, Unsupported
from vllm_fasttok.core.tekken import TekkenBackend
from vllm_fasttok.core.threads import not_as_use
from vllm_fasttok.core.unicode import VERSION_PROBE

_PROBES = (
    "",
    " Hello, World!  It's 12345.6 o'clock; we'LL parseHTTPResponse(x)\r\n\n\t  y = [1, 2] // naïve café\n ",
    "Привет, мир! 今日は、世界。안녕하세요 नमस्ते สวัสดี مرحبا 👩‍🔬 ❤️ ▁ e\u0301 ① ﬁ",
    VERSION_PROBE,
)


def load_engine(backend: tokenizers.Tokenizer) -> Engine:
    """Compile the backend as it is now, without its padding and truncation, or raise Unsupported.

    Equal pipelines share one engine. The backend is neither changed nor kept, and nothing is logged.
    """
    with _surviving_panics():
        serialized, added = _serialize(backend), read_added_tokens(backend)
        pipeline = memoryview(serialized)[serialized.index(b'"added_tokens":') :]
        digest = digest_of("backend", pipeline, repr(added))
        if engine := find_engine(digest):
            return engine
        engine = _compile(serialized, added, backend)
        if backend.truncation or backend.padding:
            backend = restore_backend(serialized.decode())
        return keep_engine(digest, _probed_on_backend(engine, backend, added))


def compile_file(digest: bytes, data: bytes, load_stock: Callable[[], tokenizers.Tokenizer]) -> Engine:
    """The same for a tokenizer.json, whose tables are built while stock loads it."""
    draft = start_draft(data)
    backend = load_stock()
    with _surviving_panics():
        added = read_added_tokens(backend)
        is_right = draft and draft.matches(backend, added)
        engine = draft.finish() if draft and is_right else _compile(_serialize(backend), added, backend)
        del draft  # before the heap is trimmed
        return keep_engine(digest, _probed_on_backend(engine, backend, added))


def load_tiktoken_engine(encoding: Any) -> Engine:
    """Compile a tiktoken.Encoding, or raise Unsupported."""
    digest = digest_of("tiktoken", _ranks_of(encoding))
    if engine := find_engine(digest):
        return engine
    spec, tokens, special_ids = compile_ranks(encoding)
    engine = start_engine(Compiled(spec, compile_joining(tokens, special_ids), "tiktoken ranks"))()
    encode = partial(encoding.encode, allowed_special="all")
    return keep_engine(digest, _probed(engine, encode, encoding.decode))


def load_tekken_engine(backend: TekkenBackend) -> Engine:
    """Raises Unsupported if the core lacks its pattern."""
    specials, template = backend.special_tokens(), backend.template()
    digest = digest_of(
        "Tekken", _ranks_of(backend.encoding), repr((specials, template, backend.get_vocab_size()))
    )
    if engine := find_engine(digest):
        return engine
    spec, tokens, _ = compile_ranks(backend.encoding, len(specials), [template])
    tokens[: len(specials)] = map(str.encode, specials)
    compiled = Compiled(spec, compile_joining(tokens, range(len(specials))), "Tekken ranks")
    engine = start_engine(compiled, TekkenDecoder)()
    engine.answers = _answers_of(backend, specials)
    return keep_engine(digest, _probed(engine, lambda text: backend.encode(text).ids, backend.decode))


def _ranks_of(encoding: Any) -> bytes:
    """All that defines a tiktoken.Encoding."""
    parts = encoding._pat_str, encoding._special_tokens, encoding._mergeable_ranks
    return msgspec.msgpack.encode(parts, enc_hook=int)  # ranks may be numpy's integers


@contextmanager
def _surviving_panics() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # which cannot be imported
            raise
        raise Unsupported("a trial call, on which the installed library panics") from error


def _serialize(backend: tokenizers.Tokenizer) -> bytes:
    if getattr(backend.model, "alpha", None) is not None:  # not in the JSON
        raise Unsupported("Unigram sampling")
    try:
        return str.encode(backend.to_str())
    except Exception as error:  # tokenizers raises no narrower type
        raise Unsupported("a stage that is written in Python") from error


def _compile(serialized: bytes, added: list[AddedToken], backend: tokenizers.Tokenizer) -> Engine:
    listed = read_lists(serialized)
    if len(listed.vocab) != backend.get_vocab_size(with_added_tokens=False):
        raise Unsupported("tokens that share an id")  # the JSON keeps only one of them
    return start_engine(compile_pipeline(listed.fill_in(json.loads(listed.rest)), added))()


def _answers_of(backend: Any, added: list[str]) -> StockAnswers:
    return StockAnswers(backend.get_vocab_size(), {token: backend.token_to_id(token) for token in added})


@not_as_use()
def _probed(engine: Engine, encode: Callable[[str], list[int]], decode: Callable[[list[int]], str]) -> Engine:
    """The engine, if it answers the probes as these functions do."""
    for text in _PROBES:
        ids = encode(text)
        _require_same(engine.encode(text, Options()), ids)
        _require_same(engine.decode(ids, False), decode(ids))
    return engine


@not_as_use()
def _probed_on_backend(engine: Engine, backend: tokenizers.Tokenizer, added: list[AddedToken]) -> Engine:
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
    engine.answers = _answers_of(backend, [token.content for token in added])
    return engine


def _require_same(ours: Any, stock: Any) -> None:
    if ours != stock:
        raise Unsupported("a probe text, on which the core differs from the installed library")
