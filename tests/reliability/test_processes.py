"""Threads, fork, spawn, DataLoader workers, Ctrl-C and exit."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.core.parity import threads
from tests.reliability.processes import native
from tests.support import folder_of, sample_texts, stock_backend
from vllm_fasttok import AutoTokenizer, Tokenizer
from vllm_fasttok.core.engine import statistics
from vllm_fasttok.hf import engine_of, fallbacks

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(scope="module")
def job():
    """A tokenizer, enough texts to be spread over threads, and their ids."""
    texts = [text.replace("<", "") for text in sample_texts(200_000)]  # no special token, so they round-trip
    with threads(3):
        yield native("roberta"), texts, [row.ids for row in stock_backend("roberta").encode_batch_fast(texts)]


def check_every_call(tokenizer, texts, expected):
    assert tokenizer.is_native
    batch = tokenizer.encode_batch(texts)
    assert batch.tolist() == expected
    assert tokenizer.decode_batch(batch, True) == texts
    for number, (text, ids) in enumerate(zip(texts, expected, strict=True)):
        salt = [None, None, "a", "b"][number % 4]
        assert tokenizer.encode(text, False, reuse=number % 3 > 0, cache_salt=salt) == ids[1:-1]
        assert tokenizer.decode(ids, True) == text


def test_sixteen_threads_while_one_adds_tokens(job):
    def add_tokens():
        backend = stock_backend("roberta")
        for word in ("e t", "ing "):
            backend.add_tokens([word])
            tokenizer = Tokenizer(backend)
            assert tokenizer.is_native and tokenizer.encode(job[1][0]) == backend.encode(job[1][0]).ids

    with ThreadPoolExecutor(16) as pool:
        adding = pool.submit(add_tokens)
        while not adding.done():
            for future in [pool.submit(check_every_call, *job) for _ in range(15)]:
                future.result()
        adding.result()


@contextmanager
def busy(tokenizer, texts):
    """Two threads stay inside the core, with its locks and helpers."""
    stop, chat = threading.Event(), "</s>".join(texts)

    def repeat(call):
        while not stop.is_set():
            call()

    with ThreadPoolExecutor(2) as pool:
        futures = [
            pool.submit(repeat, lambda: tokenizer.encode_batch(texts * 5)),
            pool.submit(repeat, lambda: tokenizer.encode(chat, reuse=True)),
        ]
        try:
            yield
        finally:
            stop.set()
    for future in futures:
        future.result()


def check_in_child(*job):
    with threads(3):
        before = len(os.listdir("/proc/self/task"))
        check_every_call(*job)
        assert len(os.listdir("/proc/self/task")) == before + 2  # the child starts helpers of its own


def assert_child_passes(method, job):
    child = multiprocessing.get_context(method).Process(target=check_in_child, args=job)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def test_fork_during_a_batch(job):
    with busy(*job[:2]):
        for _ in range(15):
            assert_child_passes("fork", job)


def test_spawn(job):
    assert_child_passes("spawn", job)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(job, method):
    from torch.utils.data import DataLoader

    tokenizer, texts, expected = job
    tokenizer.encode_batch(texts)
    loader = DataLoader(
        texts,
        8,
        num_workers=2,
        collate_fn=tokenizer.encode_batch,
        multiprocessing_context=method,
        timeout=300,
    )
    assert [ids for batch in loader for ids in batch.tolist()] == expected


@contextmanager
def interrupted():
    """Expects a Ctrl-C. The timer counts CPU time, so it comes early however busy the machine is."""
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_PROF, 0.01)
            yield
    finally:
        signal.signal(signal.SIGPROF, previous)


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("shape", ["batch", "one text", "one text without cuts"])
def test_ctrl_c_stops_a_long_job(job, shape, thread_count):
    tokenizer, size = job[0], 400_000_000
    text = "1234 5678 " if shape == "one text without cuts" else "some words"
    texts = [text * 1000] * (size // 10_000) if shape == "batch" else [text * (size // 10)]
    before = statistics()["words"]
    with threads(thread_count), interrupted():
        tokenizer.encode_batch(texts)
    assert 0 < statistics()["words"] - before < size / 10 / 2
    check_every_call(*job)


@pytest.mark.parametrize("words", [1, 8])  # eight are shared out among the threads
@pytest.mark.parametrize(("family", "unit"), [("gpt2", "a"), ("gpt2", "qzj"), ("t5", "a")])
def test_ctrl_c_stops_inside_a_word(family, unit, words):
    tokenizer, texts = native(family), [unit * (10_000_000 // len(unit))] * words
    before = statistics()["words"]
    with threads(3), interrupted():
        tokenizer.encode_batch(texts)
    assert statistics()["words"] - before < min(words, 3)  # each helper may finish one before it hears
    assert tokenizer.encode("a word") == stock_backend(family).encode("a word").ids


def test_ctrl_c_through_transformers(job):
    tokenizer, texts = AutoTokenizer.from_pretrained(folder_of("roberta")), ["some words" * 1000] * 10_000
    assert engine_of(tokenizer)
    before, on_stock = statistics()["words"], fallbacks()
    with interrupted():
        tokenizer(texts)
    assert 0 < statistics()["words"] - before < 5_000_000 and fallbacks() == on_stock
    assert tokenizer(job[1]).input_ids == job[2]


EXIT_WHILE_BUSY = """
import sys, threading, time
from vllm_fasttok import Tokenizer

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(1)

def work():
    while True:
        started.set()
        tokenizer.encode_batch(texts)

tokenizer, texts = Tokenizer.from_file(sys.argv[1]), ["some words" * 1000] * 20_000
started, sys.slow_exit = threading.Event(), SlowExit()
threading.Thread(target=work, daemon=True).start()
started.wait()
time.sleep(0.02)
"""


def test_exit_while_a_daemon_thread_runs_a_batch():
    command = [sys.executable, "-c", EXIT_WHILE_BUSY, folder_of("gpt2") / "tokenizer.json"]
    subprocess.run(command, env=os.environ | {"FASTTOK_THREADS": "4"}, check=True, timeout=120)
