"""The lean API on ordinary text."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections import defaultdict
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.common import (
    DEFAULT_MODEL,
    MODEL_HELP,
    comma_list,
    model_folder,
    print_header,
    print_row,
    tokenizer_file,
)
from benchmarks.race_entrant import pieces
from tests.support import CORPORA, ROOT, corpus, sample_texts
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


FIRST_IDS = """
import sys, time
{imports}
tokenizer = {load}(sys.argv[1])
ids = tokenizer.encode("Hello, world! These are the first ids."){ids}
print(time.monotonic(), open("/proc/self/status").read().split("RssAnon:")[1].split()[0], ids, flush=True)
"""
STARTS = {
    "tokenizers": ("from tokenizers import Tokenizer", "Tokenizer.from_file", ".ids"),
    "from_file": ("from vllm_fasttok import Tokenizer", "Tokenizer.from_file", ""),
    "from_pretrained": ("from vllm_fasttok import Tokenizer", "Tokenizer.from_pretrained", ""),
    "transformers": ("from transformers import AutoTokenizer", "AutoTokenizer.from_pretrained", ""),
    "AutoTokenizer": ("from vllm_fasttok import AutoTokenizer", "AutoTokenizer.from_pretrained", ""),
}
# For each of ours: the stock library that it is timed beside, and the one whose ids it must give.
RIVALS = {
    "from_file": ("tokenizers", "tokenizers"),
    "from_pretrained": ("tokenizers", "transformers"),
    "AutoTokenizer": ("transformers", "transformers"),
}
LOADED = ["llama3", "qwen3.5", "gemma3", "xlm-roberta"]


class Start(NamedTuple):
    seconds: float
    private_mb: float
    ids: str


def time_start(way, model, cache):
    """A new process, up to its first ids. The monotonic clock is the same in both processes."""
    imports, load, ids = STARTS[way]
    path = tokenizer_file(model) if load.endswith("from_file") else model_folder(model)
    command = [sys.executable, "-c", FIRST_IDS.format(imports=imports, load=load, ids=ids), path]
    started = time.monotonic()
    output = subprocess.check_output(command, env=os.environ | {"FASTTOK_CACHE_DIR": cache}, text=True)
    now, private_kb, ids = output.split(maxsplit=2)
    return Start(float(now) - started, int(private_kb) / 1e3, ids)


def median_starts(model, ways, runs):
    """By the way and the state of the cache. Each round takes all in turn, against drift."""
    starts = defaultdict(list)
    for _ in range(runs):
        for stock in dict.fromkeys(rival for way in ways for rival in RIVALS[way]):
            starts[stock].append(time_start(stock, model, "off"))
        for way in ways:
            with tempfile.TemporaryDirectory(dir=ROOT / "build") as cache:  # on a disk, as the real one is
                for state in ("empty", "warm"):
                    starts[way, state].append(time_start(way, model, cache))
                    if starts[way, state][-1].ids != starts[RIVALS[way][1]][-1].ids:
                        raise SystemExit(f"the ids of {way} differ for {model}, with the cache {state}")
    return {case: sorted(each)[len(each) // 2] for case, each in starts.items()}


def loading(parser: ArgumentParser) -> None:
    """Time a new process up to its first ids, in wall time, with an empty cache and with a warm one.

    from_file and from_pretrained stand beside tokenizers' from_file, and AutoTokenizer beside transformers'.
    The memory is what the process shares with no other. The median run counts.
    """
    parser.add_argument("models", nargs="*", default=LOADED, help=MODEL_HELP)
    parser.add_argument("--ways", type=comma_list, default=[*RIVALS], help=f"of {','.join(RIVALS)}")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    (ROOT / "build").mkdir(exist_ok=True)
    ratios = defaultdict(list)
    print_header("tokenizer", "way", "cache", "stock s", "fasttok s", "ratio", "stock MB", "fasttok MB")
    for model in options.models:
        starts = median_starts(model, options.ways, options.runs)
        for way, state in product(options.ways, ("empty", "warm")):
            stock, ours = starts[RIVALS[way][0]], starts[way, state]
            ratios[way, state].append(ours.seconds / stock.seconds)
            times = (f"{number:.2f}" for number in (stock.seconds, ours.seconds, ratios[way, state][-1]))
            print_row(model, way, state, *times, f"{stock.private_mb:.0f}", f"{ours.private_mb:.0f}")
    for (way, state), each in ratios.items():
        mean = statistics.geometric_mean(each)
        print(
            f"{way}, {state} cache, over {RIVALS[way][0]}: geometric mean {mean:.2f}, worst {max(each):.2f}"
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
