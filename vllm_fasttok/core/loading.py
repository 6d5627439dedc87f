"""Makes engines from stock tokenizers, and lets none answer before it has matched stock on a probe."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import tokenizers

from vllm_fasttok.core.backends import restore_backend
from vllm_fasttok.core.building import EngineBuild
from vllm_fasttok.core.cache.engines import find_engine
from vllm_fasttok.core.cache.keys import digest_of
from vllm_fasttok.core.compile.added import AddedToken, read_added_tokens
from vllm_fasttok.core.compile.decoders import compile_joining
from vllm_fasttok.core.compile.edits import Compiled
from vllm_fasttok.core.compile.listed import read_lists
from vllm_fasttok.core.compile.pipeline import compile_pipeline
from vllm_fasttok.core.compile.ranks import compile_ranks
from vllm_fasttok.core.decoder import TekkenDecoder
from vllm_fasttok.core.drafts import Draft, draft_of
from vllm_fasttok.core.engine import Engine, Options, StockAnswers
from vllm_fasttok.core.errors import Declined, Unsupported, is_panic
from vllm_fasttok.core.json_lists import ListReading
from vllm_fasttok.core.tekken import TekkenBackend
from vllm_fasttok.core.threads import not_as_use
from vllm_fasttok.core.unicode import VERSION_PROBE

_PROBES = (
    "",
    " Hello, World!  It's 12345.6 o'clock; we'LL parseHTTPResponse(x)\r\n\n\t  y = [1, 2] // naïve café\n ",
    "Привет, мир! 今日は、世界。안녕하세요 नमस्ते สวัสดี مرحبا 👩‍🔬 ❤️ ▁ e\u0301 ① ﬁ",
    VERSION_PROBE,
)


def load_engine(backend: tokenizers.Tokenizer, added: list[AddedToken] | None = None) -> Engine:
    """Compile the backend as it is now, without its padding and truncation, or raise Unsupported.

    Equal pipelines share one engine. The backend is neither changed nor kept, and nothing is logged.
    A caller that has just read its added tokens may give them.
    """
    with _surviving_panics():
        serialized, added = _serialize(backend), added or read_added_tokens(backend)
        pipeline = memoryview(serialized)[serialized.index(b'"added_tokens":') :]
        size = backend.get_vocab_size(with_added_tokens=False)  # the JSON has one token for each id
        digest = digest_of("backend", pipeline, repr(added), str(size))
        return find_engine(digest) or _compile_backend(digest, serialized, added, backend)


def compile_file(
    digest: bytes, reading: ListReading, load_stock: Callable[[], tokenizers.Tokenizer]
) -> Engine:
    """The same for a tokenizer.json, whose tables are built while stock loads it."""
    with _surviving_panics():
        if (draft := draft_of(reading)) and (build := _build_of(digest, draft)):
            with build:
                build.start()
                backend = load_stock()
                added = read_added_tokens(backend)
                if draft.matches(backend, added):
                    del draft  # before the heap is trimmed
                    return build.keep(_probed_on_backend(build.engine(), backend, added))
        backend = load_stock()
        return _compile_backend(digest, _serialize(backend), read_added_tokens(backend), backend)


def _build_of(digest: bytes, draft: Draft) -> EngineBuild | None:
    """None if the file has a value that fits no field of the core, such as an id of -1. Stock reports it."""
    try:
        return EngineBuild(digest, draft.compiled)
    except (TypeError, ValueError, OverflowError):
        return None


def load_tiktoken_engine(encoding: Any) -> Engine:
    """Compile a tiktoken.Encoding, or raise Unsupported."""
    digest = digest_of("tiktoken", _ranks_of(encoding))
    if engine := find_engine(digest):
        return engine
    spec, tokens, special_ids = compile_ranks(encoding)
    encode = partial(encoding.encode, allowed_special="all")
    with EngineBuild(digest, Compiled(spec, compile_joining(tokens, special_ids), "tiktoken ranks")) as build:
        return build.keep(_probed(build.engine(), encode, encoding.decode))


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
    with EngineBuild(digest, compiled, TekkenDecoder) as build:
        engine = _probed(build.engine(), lambda text: backend.encode(text).ids, backend.decode)
        engine.answers = _answers_of(backend, specials)
        return build.keep(engine)


def _ranks_of(encoding: Any) -> bytes:
    """All that defines a tiktoken.Encoding."""
    import msgspec  # here, since nothing else in a first load needs it

    parts = encoding._pat_str, encoding._special_tokens, encoding._mergeable_ranks
    return msgspec.msgpack.encode(parts, enc_hook=int)  # ranks may be numpy's integers


@contextmanager
def _surviving_panics() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not is_panic(error):
            raise
        raise Unsupported("a trial call, on which the installed library panics") from error


def _serialize(backend: tokenizers.Tokenizer) -> bytes:
    if getattr(backend.model, "alpha", None) is not None:  # not in the JSON
        raise Unsupported("Unigram sampling")
    try:
        return bytes(backend.__getstate__())  # to_str, without making a str
    except Exception as error:  # tokenizers raises no narrower type
        raise Unsupported("a stage that is written in Python") from error


def _compile_backend(
    digest: bytes, serialized: bytes, added: list[AddedToken], backend: tokenizers.Tokenizer
) -> Engine:
    with EngineBuild(digest, _compile(serialized, added, backend)) as build:
        if backend.truncation or backend.padding:
            backend = restore_backend(serialized.decode())
        return build.keep(_probed_on_backend(build.engine(), backend, added))


def _compile(serialized: bytes, added: list[AddedToken], backend: tokenizers.Tokenizer) -> Compiled:
    listed = read_lists(ListReading(serialized))
    if len(listed.vocab) != backend.get_vocab_size(with_added_tokens=False):
        raise Unsupported("tokens that share an id")  # the JSON keeps only one of them
    return compile_pipeline(listed.fill_in(json.loads(listed.rest)), added)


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
