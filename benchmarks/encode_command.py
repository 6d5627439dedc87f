"""The command line's corpus encoder."""

import json
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

import pyarrow as pa
import pyarrow.json

from benchmarks.common import (
    CORPUS_HELP,
    DEFAULT_MODEL,
    MODEL_HELP,
    corpus_path,
    tokenizer_file,
)
from vllm_fasttok import Tokenizer
from vllm_fasttok.core.files import load_backend

# VmHWM, since ru_maxrss starts from the size of the parent.
COMMAND = """
import sys
from vllm_fasttok.cli import main
assert main(sys.argv[1:]) == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def run_command(model, source, output):
    """Wall seconds and peak MB."""
    start = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-c", COMMAND, "encode", model, source, "-o", output, "-q"]
    )
    seconds = time.perf_counter() - start
    output.unlink()
    return seconds, int(peak) / 1e3


def read_with_pyarrow(path):
    options = pyarrow.json.ParseOptions(pa.schema({"text": pa.string()}), unexpected_field_behavior="ignore")
    for _ in pyarrow.json.open_json(path, pyarrow.json.ReadOptions(block_size=4 << 20), options):
        pass


def time_encode_batch(model, corpus, copies):
    tokenizer = Tokenizer(load_backend(model))
    assert tokenizer.is_native
    texts = [json.loads(line)["text"] for line in corpus.splitlines()]
    batches = [texts[start : start + 1024] for start in range(0, len(texts), 1024)] * copies
    return seconds_of(lambda: sum(len(tokenizer.encode_batch(batch)) for batch in batches))


def encode(parser: ArgumentParser) -> None:
    """Time `vllm-fasttok encode` on a large JSONL file beside encode_batch and pyarrow, on all cores.

    The corpus is repeated up to the size, so the word cache is as warm for the command as for encode_batch.
    Speeds are MB of the file a second, without the time to start and load the model, which an empty file
    gives.
    """
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL, help=MODEL_HELP)
    parser.add_argument("corpus", nargs="?", default="english", type=corpus_path, help=CORPUS_HELP)
    parser.add_argument("--megabytes", type=float, default=1000)
    options = parser.parse_args()
    model = tokenizer_file(options.model)
    corpus = options.corpus.read_bytes().rstrip() + b"\n"
    copies = max(4, round(options.megabytes * 1e6 / len(corpus)))
    size = copies * len(corpus) / 1e6

    with tempfile.TemporaryDirectory() as folder:
        empty, quarter, whole = (Path(folder, f"{name}.jsonl") for name in ("empty", "quarter", "whole"))
        for path, count in ((empty, 0), (quarter, copies // 4), (whole, copies)):
            with open(path, "wb") as file:
                file.writelines([corpus] * count)
        reader = size / seconds_of(lambda: read_with_pyarrow(whole))
        batch = size / time_encode_batch(model, corpus, copies)
        print(f"{size:.0f} MB: encode_batch {batch:.0f} MB/s, pyarrow's reader {reader:.0f} MB/s")
        print(f"one after the other: {1 / (1 / batch + 1 / reader):.0f} MB/s")
        print("| output | start s | MB/s | of encode_batch | of the reader | peak MB: empty, 1/4, all |")
        print("|---" * 6 + "|")
        for name in ("out.npy", "out.parquet"):
            runs = [run_command(model, path, Path(folder, name)) for path in (empty, quarter, whole)]
            start, speed = runs[0][0], size / (runs[2][0] - runs[0][0])
            peaks = ", ".join(f"{peak:.0f}" for _, peak in runs)
            shares = f"{speed / batch:.0%} | {speed / reader:.0%}"
            print(f"| {name} | {start:.1f} | {speed:.0f} | {shares} | {peaks} |")
