"""The lean API on ordinary text."""

import subprocess
import sys
import time
from argparse import ArgumentParser
from functools import partial

import numpy as np

from benchmarks.common import (
    DEFAULT_MODEL,
    MODEL_HELP,
    print_header,
    print_row,
    tokenizer_file,
)
from benchmarks.race_entrant import pieces
from tests.support import CORPORA, corpus, sample_texts
from vllm_fasttok import Tokenizer, settings
from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.files import load_backend

TOKENS = 512


def microseconds(call, texts):
    """The median and the 99th percentile."""
    times = []
    for text in texts:
        start = time.perf_counter()
        call(text)
        times.append(time.perf_counter() - start)
    return np.percentile(times, [50, 99]) * 1e6


def latency(parser: ArgumentParser) -> None:
    """Time single calls on new texts of 512 tokens beside stock, and keeping 512 tokens of a 10 MB text."""
    parser.add_argument("model", nargs="?", default="xlm-roberta", help=MODEL_HELP)
    stock = load_backend(tokenizer_file(parser.parse_args().model))
    core = Tokenizer(stock)
    starts = [text[:4000] for text in corpus("english") if len(text) > 4000][:1000]
    texts = [
        text[: encoding.offsets[TOKENS - 2][1]]
        for text, encoding in zip(starts, stock.encode_batch(starts), strict=True)
        if len(encoding) > TOKENS
    ]
    ours, theirs = microseconds(core.encode, texts), microseconds(lambda text: stock.encode(text).ids, texts)
    print(f"{len(texts)} texts, p50 and p99 in µs: fasttok {ours.round()}, stock {theirs.round()}")
    print(f"times faster: {(theirs / ours).round(1)}")

    whole = "\n".join(corpus("english"))
    whole *= 1 + 15_000_000 // len(whole)  # a small corpus is repeated
    for name, text in {"ASCII": whole.encode("ascii", "ignore").decode(), "other": whole}.items():
        long_texts = (text[start : start + 10_000_000] for start in range(0, 5_000_000, 100_000))
        median, _ = microseconds(
            lambda text: core.engine.encode(text, Options(max_length=TOKENS)), long_texts
        )
        print(f"{TOKENS} tokens of 10M {name} characters: {median:.0f} µs")


def best_speed(call, inputs, sizes):
    warm, best = len(inputs) // 4, 0
    for _ in range(5):
        lib.ft_set_cache_budget(settings.cache_bytes())
        for item in inputs[:warm]:
            call(item)
        start = time.perf_counter()
        for item in inputs[warm:]:
            call(item)
        best = max(best, 1e-6 / (time.perf_counter() - start) * sum(sizes[warm:]))
    return best


def threads(parser: ArgumentParser) -> None:
    """Time batches, one long text and batch decoding by the number of threads, in wall time.

    Each run starts with empty caches, warms them on a quarter of the English corpus and is timed on the rest.
    The best of five runs counts.
    """
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL, help=MODEL_HELP)
    core = Tokenizer.from_file(tokenizer_file(parser.parse_args().model))
    texts = corpus("english")
    batches = pieces(texts, 256)
    batch_sizes = [sum(len(text.encode()) for text in batch) for batch in batches]
    whole = "\n".join(texts)
    long_texts = pieces(whole, 1_000_000)
    long_sizes = [len(text.encode()) for text in long_texts]
    jobs = {
        "batch of 256 documents": (core.encode_batch, batches, batch_sizes),
        "one 1 MB text to an array": (lambda text: core.encode_batch([text]), long_texts, long_sizes),
        "one 1 MB text to a list": (core.encode, long_texts, long_sizes),
        "decoding a batch": (core.decode_batch, [*map(core.encode_batch, batches)], batch_sizes),
    }
    counts = [count for count in (1, 2, 4, 8, 16, 32) if count <= settings.usable_cores()]
    print_header("MB/s by threads", *counts)
    for name, job in jobs.items():
        speeds = []
        for count in counts:
            lib.ft_set_threads(count)
            speeds.append(best_speed(*job))
        print_row(name, *(f"{speed:.0f} ({speed / speeds[0]:.2f}×)" for speed in speeds))


LOAD = """
import sys, time, tokenizers, vllm_fasttok.core.tokenizer as ours
start = time.process_time()
kept = {"stock": tokenizers, "ours": ours}[sys.argv[1]].Tokenizer.from_file(sys.argv[2])
seconds = time.process_time() - start
kept.encode("A first call makes the word cache.")
print(seconds, open("/proc/self/status").read().split("VmRSS:")[1].split()[0])
"""


def load(library, path):
    """The best of three: seconds, and kB resident."""
    runs = [subprocess.check_output([sys.executable, "-c", LOAD, library, path]).split() for _ in range(3)]
    return min((float(seconds), int(resident)) for seconds, resident in runs)


def loading(parser: ArgumentParser) -> None:
    """Time loading beside stock, and measure the memory that stays. Each load gets a fresh process."""
    parser.add_argument("models", nargs="*", default=[DEFAULT_MODEL], help=MODEL_HELP)
    models = parser.parse_args().models
    print_header("tokenizer", "stock s", "fasttok s", "ratio", "MB beside stock")
    for model in models:
        stock, stock_kb = load("stock", tokenizer_file(model))
        ours, ours_kb = load("ours", tokenizer_file(model))
        print_row(
            model, f"{stock:.2f}", f"{ours:.2f}", f"{ours / stock:.1f}", f"{(ours_kb - stock_kb) / 1e3:.0f}"
        )


def timed(encode, texts):
    start = time.process_time()
    rows = [encode(text) for text in texts]
    return time.process_time() - start, rows


def tiktoken_ranks(parser: ArgumentParser) -> None:
    """Time Tokenizer.from_tiktoken beside tiktoken, in CPU time on one core.

    The encodings are the tests' own, so Harmony and Kimi need FASTTOK_TEST_DATA. Each document is encoded
    once by each, to a list of ids, so the word cache knows only the documents before it.
    """
    from tests.core.rank_tables import NAMES, encoding_of

    parser.add_argument("names", nargs="*", default=NAMES, help=f"of {', '.join(NAMES)}")
    parser.add_argument("--megabytes", type=float, default=3, help="of each corpus")
    args = parser.parse_args()
    print(f"{'encoding':10}{'corpus':14}{'tiktoken MB/s':>14}{'fasttok MB/s':>14}{'ratio':>8}")
    for name in args.names:
        encoding = encoding_of(name)
        tokenizer = Tokenizer.from_tiktoken(encoding)
        if not tokenizer.is_native:
            raise SystemExit(tokenizer.describe())
        for kind in CORPORA:
            texts = sample_texts(int(args.megabytes * 1e6), corpora=[kind])
            size = sum(len(text.encode()) for text in texts) / 1e6
            ours, ids = timed(tokenizer.encode, texts)
            theirs, expected = timed(partial(encoding.encode, allowed_special="all"), texts)
            if ids != expected:
                raise SystemExit(f"the ids of {name} differ on {kind}")
            print(f"{name:10}{kind:14}{size / theirs:14.1f}{size / ours:14.1f}{theirs / ours:8.1f}")
