"""The GPU path."""

import json
import statistics
import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import tiktoken
import tokenizers
import torch

from benchmarks.common import (
    DEFAULT_MODEL,
    MODEL_HELP,
    tokenizer_file,
)
from tests.support import DATA, corpus_file
from vllm_fasttok import Tokenizer, settings
from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.strings import BYTE_ALPHABET
from vllm_fasttok.gpu import encode_tensors

GPT2_PATTERN = r"""'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"""
SECONDS_PER_FIGURE = 0.3
MOST_RUNS = 9


def as_tiktoken(path):
    config = json.loads(path.read_bytes())
    steps = config["pre_tokenizer"].get("pretokenizers", [])
    pattern = next((step["pattern"]["Regex"] for step in steps if step["type"] == "Split"), GPT2_PATTERN)
    byte_of = {chr(code): byte for byte, code in enumerate(BYTE_ALPHABET)}
    ranks = {bytes(map(byte_of.get, token)): id_ for token, id_ in config["model"]["vocab"].items()}
    return tiktoken.Encoding(path.parent.name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


def read_corpora():
    """Name to (text for warming up, text for timing)."""

    def split(name, languages=None):
        with open(corpus_file(name), encoding="utf-8") as lines:
            rows = [
                row for row in map(json.loads, lines) if "pride-and-prejudice" not in row.get("source", "")
            ]
        texts = [row["text"] for row in rows if not languages or row["lang"] in languages]
        return "\n".join(texts[: len(texts) // 8]), "\n".join(texts[len(texts) // 8 :])

    corpora = {"english": split("english"), "multilingual": split("multilingual")}
    if DATA:
        novel = (DATA / "corpora/pride_and_prejudice.txt").read_text(encoding="utf-8")
        corpora["pride_and_prejudice"] = (corpora["english"][0], novel)
        corpora["chinese+japanese"] = split("multilingual", ("zh", "zh-TW", "ja"))
    return corpora


def contenders(path):
    """Name to (threads for the core, or None; the call; the ids of its result)."""
    ours, peer, stock = (
        Tokenizer.from_file(path),
        as_tiktoken(path),
        tokenizers.Tokenizer.from_file(str(path)),
    )

    def on(device):
        return lambda text: ours.encode_batch([text], False, device).ids

    def to_tensor(text):
        ids, _ = encode_tensors(ours, [text], False)
        torch.get_device_module(ids.device).synchronize()
        return ids

    cores = settings.threads()
    return {
        "tokenizers": (
            None,
            lambda text: stock.encode_batch_fast([text], add_special_tokens=False),
            lambda rows: rows[0].ids,
        ),
        "tiktoken": (None, lambda text: peer.encode_to_numpy(text, disallowed_special=()), np.asarray),
        "CPU, 1 thread": (1, on("cpu"), np.asarray),
        "GPU, 1 thread": (1, on("cuda"), np.asarray),
        f"CPU, all {cores}": (cores, on("cpu"), np.asarray),
        f"GPU, all {cores}": (cores, on("cuda"), np.asarray),
        f"GPU, all {cores}, to a tensor": (cores, to_tensor, torch.Tensor.cpu),
    }


def measure(threads, call, warm_up, text):
    times = []
    while len(times) < MOST_RUNS and sum(times) < SECONDS_PER_FIGURE:
        if threads:
            lib.ft_set_threads(threads)
            lib.ft_set_cache_budget(settings.cache_bytes())  # drops the caches
        call(warm_up if threads else warm_up[:10_000])
        start = time.perf_counter()
        result = call(text)
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def prefixes(text, sizes, count_tokens):
    """About each number of tokens that the text has, and the whole of a text that has fewer."""
    for size in sizes:
        length = size
        for _ in range(3):
            length = min(length * size // count_tokens(text[:length]), len(text))
        yield text[:length]
        if length == len(text):
            return


def gpu(parser: ArgumentParser) -> None:
    """Time device="cuda", copies included, beside the CPU core, tiktoken and tokenizers.

    Each figure is the median wall time in ms of one call on one text. Before each call the core's word caches
    are emptied and then warmed on other documents, so no library but tokenizers, whose cache is small, has
    seen the text. `!` marks ids that differ from tokenizers'. The novel, and Chinese with Japanese, need
    FASTTOK_TEST_DATA.
    """
    parser.add_argument("--tokenizers", default=f"gpt2,{DEFAULT_MODEL}", help=MODEL_HELP)
    parser.add_argument("--tokens", default="2048,8192,32768,131072,524288,4194304")
    args = parser.parse_args()
    corpora, sizes = read_corpora(), [int(size) for size in args.tokens.split(",")]
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU: the times mean nothing.")
    for family in args.tokenizers.split(","):
        engines = contenders(Path(tokenizer_file(family)))
        print(f"\n| {family} | tokens | MB |", " | ".join(engines), "|\n" + "|---" * (3 + len(engines)) + "|")
        encode = engines["CPU, 1 thread"][1]
        for name, (warm_up, whole) in corpora.items():
            wanted = [131072, len(whole)] if name == "pride_and_prejudice" else sizes
            for text in prefixes(whole, wanted, lambda text, encode=encode: len(encode(text))):
                cells, expected = [], None
                for threads, call, ids_of in engines.values():
                    seconds, result = measure(threads, call, warm_up, text)
                    expected = np.array(ids_of(result)) if expected is None else expected
                    cells.append(
                        f"{seconds * 1e3:.2f}{'' if np.array_equal(ids_of(result), expected) else '!'}"
                    )
                size = len(text.encode()) / 1e6
                print(f"| {name} | {len(expected):,} | {size:.2f} |", " | ".join(cells), "|", flush=True)
