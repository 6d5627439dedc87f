"""Memory is bounded, given back and never leaked, and running out of it is an ordinary error."""

import gc
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
import tokenizers

from tests.reliability.processes import in_new_process, native, resident_mb
from tests.support import FULL, available, stock_backend
from vllm_fasttok import Tokenizer
from vllm_fasttok.core.engine import statistics

TEXT = "Hello, wörld 123!"


def new_words(seed, size):
    letters = np.frombuffer(b"abcdefghijklmnopqrstuvwxyz    ", np.uint8)
    return (
        letters[np.random.default_rng(seed).integers(len(letters), size=size, dtype=np.uint8)]
        .tobytes()
        .decode()
    )


def growth_on_new_words(family, threads):
    tokenizer = native(family)

    def encode(seed):
        tokenizer.encode(new_words(seed, 100_000), reuse=seed % 2)
        return resident_mb()

    before = resident_mb()
    with ThreadPoolExecutor(threads) as pool:
        return max(pool.map(encode, range(2000))) - before


@pytest.mark.parametrize("threads", [1, 4, 16] if FULL else [16])
@pytest.mark.parametrize("family", available("gpt2", "llama2", "t5", "bert-uncased") if FULL else ["gpt2"])
def test_200_mb_of_new_words(family, threads):
    assert in_new_process(growth_on_new_words, family, threads) <= 128


def refuse(tokenizer):
    with pytest.raises(TypeError):
        tokenizer.encode("中" * 30_000_000 + "\ud800")


HUGE_CALLS = {
    "one word": lambda tokenizer: tokenizer.encode("7a" * 1_000_000 + "a" * 2_000_000),
    "prose": lambda tokenizer: tokenizer.encode("so it goes on " * 4_000_000),
    "batch": lambda tokenizer: tokenizer.encode_batch(["so it goes on " * 2000] * 2000),
    "decode": lambda tokenizer: tokenizer.decode(np.full(15_000_000, 2000)),
    "refused": refuse,
}


def kept_after_huge_calls(family):
    tokenizer, kept = native(family), {}
    tokenizer.encode(new_words(0, 3_000_000))  # touches all of the word caches
    before = resident_mb()
    for name, call in HUGE_CALLS.items():
        call(tokenizer)
        gc.collect()
        kept[name] = resident_mb() - before
    return kept


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_scratch_is_given_back(family):
    kept = in_new_process(kept_after_huge_calls, family)
    # Each call needs 90 MB or more. What may stay is each workspace's share, and the top of a helper's heap.
    assert max(kept.values()) < 48, kept


def leaked(action, count):
    """Megabytes and Python objects, over `count` actions that follow a tenth as many."""
    marks = []
    for numbers in (range(count // 10), range(count)):
        for number in numbers:
            action(number)
        gc.collect()
        marks.append(np.array([resident_mb(), sys.getallocatedblocks()]))
    return marks[1] - marks[0]


def leaked_by_calls():
    tokenizer, offsets = native("gpt2"), np.array([0, 2, 4])

    def ten_calls(number):
        ids = tokenizer.encode(TEXT)
        tokenizer.encode(TEXT, cache_salt=str(number))
        tokenizer.encode(TEXT * 4, reuse=True)
        tokenizer.decode_batch(tokenizer.encode_batch([TEXT, ""]))
        tokenizer.encode_utf8(b"abcd", offsets)
        tokenizer.decode(ids)
        tokenizer.decode_stream().step(ids)
        with suppress(TypeError):
            tokenizer.encode_batch([TEXT, "\ud800" if number % 2 else None])
        with suppress(OverflowError):
            tokenizer.decode([1000 + number, -1])

    return leaked(ten_calls, 100_000)


def leaked_by_loads(count):
    def load_and_drop(number):
        vocab = {"<unk>": 0, "a": 1, "b": 2, "ab": 3, str(number): 4}  # equal pipelines would share an engine
        models = [
            tokenizers.models.BPE(vocab, [("a", "b")]),
            tokenizers.models.WordPiece(vocab, unk_token="<unk>"),
            tokenizers.models.Unigram([(token, -1.0) for token in vocab], 0),
        ]
        tokenizer = Tokenizer(tokenizers.Tokenizer(models[number % 3]))
        assert tokenizer.is_native and tokenizer.encode("ab") == [3]

    return leaked(load_and_drop, count)


def test_a_million_calls_leak_nothing():
    megabytes, objects = in_new_process(leaked_by_calls)
    assert megabytes < 1 and objects < 1000


def test_a_thousand_loads_leak_nothing():
    megabytes, objects = in_new_process(leaked_by_loads, 1000)
    assert megabytes < 8 and objects < 500


def run_out_of_memory():
    tokenizer, expected = native("gpt2"), stock_backend("gpt2").encode(TEXT).ids
    word, prose, ids = "a" * 50_000_000, "a b " * 20_000_000, np.full(50_000_000, 2000, np.uint32)
    calls = [
        lambda: tokenizer.encode(word),
        lambda: tokenizer.encode(prose),
        lambda: tokenizer.encode_batch([prose[:40_000]] * 2000),
        lambda: tokenizer.decode(ids),
        lambda: tokenizer.decode_batch([ids]),
    ]
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (100 << 20),) * 2)
    for call in calls:
        with pytest.raises(MemoryError):
            call()
        assert tokenizer.encode(TEXT) == expected and tokenizer.decode(expected) == TEXT


def test_running_out_raises_and_the_next_call_works():
    in_new_process(run_out_of_memory)


def test_a_text_past_the_limit_is_refused_unread():
    tokenizer, size = native("gpt2"), 2**30 + 1
    read, text = statistics()["bytes"], "a" * size
    for call in (
        lambda: tokenizer.encode(text),
        lambda: tokenizer.encode_batch([text]),
        lambda: tokenizer.encode_utf8(np.zeros(size, np.uint8), np.array([0, size])),
    ):
        with pytest.raises(ValueError, match="over the limit of 1073741824 bytes"):
            call()
    assert statistics()["bytes"] == read
