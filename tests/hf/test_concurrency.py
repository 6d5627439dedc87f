"""Threads, fork and spawn."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import TokenizersBackend

from tests.hf.support import TEXT, alignment, both, natively, plain
from vllm_fasttok.hf import accelerate, engine_of

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

TEXTS = [TEXT * 6, "a short one", TEXT]


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def options_of(thread):
    return {
        "truncation": True,
        "max_length": 8 + thread,
        "padding": ["max_length", True, False][thread % 3],
        "split_special_tokens": thread % 5 == 0,
        "return_overflowing_tokens": thread % 2 == 0,
        **({} if thread % 4 else {"an_unknown_option": 1}),  # these go to stock
    }


@pytest.mark.parametrize("handed_out", [False, True])
def test_sixteen_threads_while_one_adds_tokens(eager_switching, handed_out):
    stock, fast = both("bert-uncased")
    expected = [stock(TEXTS, **options_of(thread)) for thread in range(15)]
    handle, added = handed_out and fast.backend_tokenizer, threading.Event()

    def call(thread):
        rounds = 0
        while (rounds := rounds + 1) < 20 or not added.wait(0.01):
            result = fast(TEXTS, **options_of(thread))
            assert plain(result) == plain(expected[thread])
            assert fast.batch_decode(result.input_ids) == stock.batch_decode(result.input_ids)
            if rounds % 5 == 0:
                assert alignment(result) == alignment(expected[thread])

    def add():
        try:
            for number in range(4):
                (handle or fast).add_tokens([f"<new{number}>"])
                assert fast.encode(f"<new{number}>", add_special_tokens=False) == [len(stock) + number]
        finally:
            added.set()

    with ThreadPoolExecutor(16) as pool:
        for job in [pool.submit(call, thread) for thread in range(15)] + [pool.submit(add)]:
            job.result()
    with natively():
        fast(TEXT)


@pytest.mark.parametrize("kind", [models.WordPiece, models.WordLevel])
def test_checking_for_edits_does_not_disturb_a_thread_that_uses_the_backend(kind):
    backend = Tokenizer(kind({"[UNK]": 0, "a": 1, "##a": 2}, unk_token="[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    fast = accelerate(TokenizersBackend(tokenizer_object=backend))
    handle, texts = fast.backend_tokenizer, ["a" * 101] * 2000  # one letter more than WordPiece takes

    def encode_on_the_backend():
        return {tuple(row.ids) for _ in range(20) for row in handle.encode_batch(texts)}

    with ThreadPoolExecutor(1) as pool, natively():
        job = pool.submit(encode_on_the_backend)
        while fast.encode("a") == [1] and not job.done():
            pass
    assert job.result() == {(0,)}


def encode_both_ways(tokenizer, results):
    with natively():
        native = tokenizer(TEXTS, **options_of(1)).data
    results.put((native, tokenizer(TEXTS, **options_of(4)).data))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_started_while_threads_encode(method):
    stock, fast = both("bert-uncased")
    assert engine_of(fast)
    context, stop = multiprocessing.get_context(method), threading.Event()
    results = context.Queue()

    def keep_busy(thread):
        while not stop.is_set():
            fast(TEXTS * 20, **options_of(thread))

    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(keep_busy, thread) for thread in (0, 1)]
        children = [
            context.Process(target=encode_both_ways, args=(fast, results), daemon=True)
            for _ in range(5 if method == "fork" else 1)
        ]
        try:
            for child in children:
                child.start()
        finally:
            stop.set()
        for job in jobs:
            job.result()
    for _ in children:
        assert results.get(timeout=60) == tuple(stock(TEXTS, **options_of(thread)).data for thread in (1, 4))
    for child in children:
        child.join()


def test_data_loader_workers():
    from torch.utils.data import DataLoader

    stock, fast = both("bert-uncased")
    fast(TEXT)

    def collate(texts):
        with natively():
            return fast(texts, padding=True, return_tensors="pt")

    # One batch at a time: a worker's queue pickles the last one on stock, which natively() would count.
    loader = DataLoader(
        TEXTS * 3, 3, num_workers=2, collate_fn=collate, multiprocessing_context="fork", prefetch_factor=1
    )
    batches, expected = list(loader), stock(TEXTS, padding=True, return_tensors="pt")
    assert [plain(batch.input_ids) for batch in batches] == [plain(expected.input_ids)] * 3
    assert alignment(batches[0]) == alignment(expected)
