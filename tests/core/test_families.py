"""Every real tokenizer, from its file and as AutoTokenizer configures it, against stock."""

import random
from functools import cache, lru_cache
from itertools import product

import numpy as np
import pytest

from tests.core.parity import assert_same_ids, assert_same_spans, cache_budget, hard_text, threads
from tests.support import (
    CASES,
    CORPORA,
    FAMILIES,
    FULL,
    available,
    corpus,
    folder_of,
    sample_texts,
    stock_backend,
)
from vllm_fasttok import Tokenizer
from vllm_fasttok.core.engine import Options, statistics
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.core.files import load_backend
from vllm_fasttok.core.unicode import char_class


@pytest.fixture(scope="module", params=FAMILIES)
def pipelines(request):
    """(engine, backend) for the file, and for transformers' form of it if that is another."""
    found = {}
    for backend in (stock_backend(request.param), load_backend(folder_of(request.param))):
        tokenizer = Tokenizer(backend)
        assert tokenizer.is_native, tokenizer.describe()
        found.setdefault(tokenizer.engine, backend)
    yield list(found.items())
    added_texts.cache_clear()


@cache
def added_texts(backend):
    tokens = [token.content for token in backend.get_added_tokens_decoder().values()]
    return tokens[:3] + tokens[-3:] + [token[:-1] for token in tokens[:2]]


@cache
def code_points():
    """All of them in the full sweep; otherwise a seeded sample of those at which a class changes."""
    codes = np.arange(0x110000)
    if not FULL:
        changes = np.any(
            [np.diff(char_class(name)) for name in ("L", "Lu", "M", "N", "P", "s", "Han")], axis=0
        )
        edges = np.random.default_rng(0).choice(np.flatnonzero(changes), 1000)
        codes = np.concatenate([codes[:0x250], edges, edges + 1])
    return [chr(code) for code in codes if not 0xD800 <= code < 0xE000]


def test_cases_and_corpora(pipelines):
    for number, (engine, backend) in enumerate(pipelines):
        size = 200_000 if number else 1_000_000
        texts = CASES + ([text for name in CORPORA for text in corpus(name)] if FULL else sample_texts(size))
        for ids in assert_same_ids(engine, backend, texts)[:: 1 if FULL else 3]:
            assert engine.decode(ids, False) == backend.decode(ids, False)


def test_code_points(pipelines):
    characters = code_points()
    texts = [
        "".join(f"a{c}B {c}{c}1{c}!\n{c}'s" for c in characters[i : i + 500])
        for i in range(0, len(characters), 500)
    ]
    for engine, backend in pipelines:
        assert_same_ids(engine, backend, texts)


def test_tokens_as_words_with_a_cold_cache_and_a_warm_one(pipelines):
    """A cold cache's misses are looked up in the vocabulary. A warm one's are merged, but for lone tokens."""
    for engine, backend in pipelines:
        ids = range(0, backend.get_vocab_size(), 1 if FULL else 16)
        texts = backend.decode_batch([[id_] for id_ in ids], skip_special_tokens=False)
        expected = [encoding.ids for encoding in backend.encode_batch_fast(texts)]
        assert [engine.encode(text, Options(private=True)) for text in texts] == expected
        with cache_budget(36 << 20), threads(1):
            engine.encode(" ".join(map("".join, product("qxzjk", repeat=6))), Options())
            assert engine.encode_lists(texts, Options()) == expected


def test_hard_text_at_every_alignment(pipelines):
    rng = random.Random(1)
    for engine, backend in pipelines:
        tails = [hard_text(rng, 25, added_texts(backend)) for _ in range(300 if FULL else 12)]
        assert_same_ids(engine, backend, ["x" * shift + tail for tail in tails for shift in range(64)])


def test_digit_runs_of_every_length_at_every_alignment(pipelines):
    rng = random.Random(2)
    for engine, backend in pipelines:
        breaks = [" ", ".", "x", "\n", "٣", "²", "五", "\U0001d7ce", *added_texts(backend)[:1]]
        lengths = [*range(8), 20, 61, 62, 63, 64, 65, 130]
        runs = [
            "".join(rng.choices("0123456789", k=rng.choice(lengths))) + rng.choice(breaks) for _ in range(40)
        ]
        assert_same_ids(engine, backend, ["x" * shift + "".join(rng.sample(runs, 8)) for shift in range(64)])


def test_spans(pipelines):
    rng = random.Random(2)
    for engine, backend in pipelines:
        texts = (
            CASES
            + sample_texts(3_000_000 if FULL else 1000)
            + [hard_text(rng, 25, added_texts(backend)) for _ in range(100)]
        )
        declined = 0
        for text in texts:
            try:
                assert_same_spans(engine, backend, [text])
            except Declined:  # a character that the vocabulary lacks
                declined += 1
        assert declined < len(texts) / 4


@lru_cache(maxsize=1)
def native_pipeline(family):
    backend = stock_backend(family)
    return Tokenizer(backend).engine, backend


def test_cuts_for_windows_threads_and_truncation(pipelines):
    rng = random.Random(3)
    for engine, backend in pipelines:
        joints = [
            "a b",
            "я я",
            "中，文",
            "中。文",
            "가 가",
            "a,B",
            'a":',
            '7",',
            "1,2",
            "3 4",
            "が、か",
            "ب ت",
        ]
        text = "".join(
            hard_text(rng, 2, added_texts(backend))[:9] + rng.choice(joints) for _ in range(16_000)
        )
        ids = backend.encode_batch_fast([text], add_special_tokens=False)[0].ids
        for count in (1, 3):
            with threads(count):
                assert engine.encode(text, Options(False)) == ids
        for length in range(1, 3000, 7):
            assert engine.encode(text, Options(False, max_length=length)) == ids[:length]
            assert engine.encode(text, Options(False, max_length=length, truncate_left=True)) == ids[-length:]


@pytest.mark.parametrize("unit", ['{"id":7,"ok":true},', "12,345,6\n", "هذا نص عربي ", "これはにほんご、"])
@pytest.mark.parametrize("family", available("gpt2", "llama3", "gemma3", "bert-multilingual"))
def test_truncation_stops_early_in_text_without_latin_words(family, unit):
    engine, backend = native_pipeline(family)
    text, before = unit * 100_000, statistics()["bytes"]
    assert (
        engine.encode(text, Options(False, max_length=50))
        == backend.encode(unit * 99, add_special_tokens=False).ids[:50]
    )
    assert statistics()["bytes"] - before < 5000


def test_reuse(pipelines):
    rng = random.Random(4)
    for engine, backend in pipelines:
        turns = [rng.choice(["", " "]) + hard_text(rng, 30) + " and a few more words" * 2 for _ in range(4)]
        parts = turns + added_texts(backend)
        for _ in range(40):
            text = "".join(rng.choices(parts, k=6))
            assert engine.encode(text, Options(reuse=True)) == backend.encode(text).ids


def test_a_wrong_pairing_is_caught():
    with pytest.raises(AssertionError, match="ids differ"):
        assert_same_ids(Tokenizer(stock_backend("gpt2")).engine, stock_backend("smollm2"), CASES)
