"""Times transformers' calls on stock and on fasttok, in CPU time on one core.

    python benchmarks/transformers_calls.py MODEL TEXT_FILE

Every call gets text that neither has seen, so the file should hold 12 megabytes. A file whose name ends in
.jsonl has a "text" field on each line.
"""

import argparse
import gc
import json
import os
import statistics
import time
from functools import partial
from pathlib import Path

os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["FASTTOK_THREADS"] = "1"

import transformers

from vllm_fasttok import AutoTokenizer, Tokenizer

# In each turn. The first call after stock's can take a millisecond more, outside the core.
BATCHES = 10


class FreshText:
    def __init__(self, path):
        self.text, self.used = path.read_text(encoding="utf-8-sig"), 0
        if path.suffix == ".jsonl":
            self.text = "\n".join(json.loads(line)["text"] for line in self.text.split("\n") if line.strip())

    def take(self, size, count=1):
        """Texts whose lengths vary around `size`."""
        texts = []
        for number in range(count):
            end = self.used + size + (number % 9 - 4) * size // 8 * (count > 1)
            if end > len(self.text):
                raise SystemExit("the text file is too short")
            texts.append(self.text[self.used : end])
            self.used = end
        return texts


def microseconds(call, inputs):
    """The mean over the inputs."""
    start = time.process_time()
    for one in inputs:
        call(one)
    return (time.process_time() - start) / len(inputs) * 1e6


def compare(calls, make_inputs, rounds=7):
    """Each call's median. They take turns on each round's inputs."""
    times = [
        [microseconds(call, inputs) for call in calls] for inputs in (make_inputs() for _ in range(rounds))
    ]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("text_file", type=Path)
    args = parser.parse_args()
    fresh = FreshText(args.text_file)
    transformers.logging.set_verbosity_error()
    stock, fast = (auto.from_pretrained(args.model) for auto in (transformers.AutoTokenizer, AutoTokenizer))
    for tokenizer in (stock, fast):
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        tokenizer.model_max_length = 512
        tokenizer(fresh.take(20_000))
    gc.freeze()  # or collections of the libraries' own objects land on whichever call is running

    def ids(size, count):
        return stock(fresh.take(size, count), add_special_tokens=False).input_ids

    padded = {"padding": True, "truncation": True, "return_tensors": "np"}
    cases = {
        "one sentence": (lambda tok, text: tok(text), lambda: fresh.take(100, 200)),
        "one sentence, truncation": (
            lambda tok, text: tok(text, truncation=True),
            lambda: fresh.take(100, 200),
        ),
        "one sentence, encode": (lambda tok, text: tok.encode(text), lambda: fresh.take(100, 200)),
        "50 kB": (lambda tok, text: tok(text), lambda: fresh.take(50_000)),
        "8 kB with offsets": (
            lambda tok, text: tok(text, return_offsets_mapping=True),
            lambda: fresh.take(8000, 3),
        ),
        "256 sentences, lists": (
            lambda tok, texts: tok(texts),
            lambda: [fresh.take(100, 256) for _ in range(BATCHES)],
        ),
        "256 sentences, padded numpy": (
            lambda tok, texts: tok(texts, **padded),
            lambda: [fresh.take(100, 256) for _ in range(BATCHES)],
        ),
        "100 pairs, padded numpy": (
            lambda tok, pairs: tok(*pairs, **padded),
            lambda: [(fresh.take(50) * 100, fresh.take(800, 100)) for _ in range(BATCHES)],
        ),
        "decode one id": (lambda tok, row: tok.decode(row), lambda: [[one] for one in ids(3000, 1)[0]]),
        "batch_decode 64 rows": (lambda tok, rows: tok.batch_decode(rows), lambda: [ids(400, 64)]),
    }
    print(f"{'call':32}{'stock µs':>12}{'fasttok µs':>12}{'ratio':>8}")
    for name, (call, make_inputs) in cases.items():
        slow, quick = compare([partial(call, stock), partial(call, fast)], make_inputs)
        print(f"{name:32}{slow:12.1f}{quick:12.1f}{slow / quick:8.1f}")

    whole = "".join(fresh.take(20_000)) * 500
    short, long = (
        microseconds(lambda text: fast(text, truncation=True), [text] * 200) for text in (whole[:4000], whole)
    )
    print(f"keeping 512 tokens: {short:.1f} µs of 4 kB, {long:.1f} µs of 10 MB")

    lean = Tokenizer.from_pretrained(args.model)
    _, bare, full = compare([lean.encode, lean.encode, fast], lambda: fresh.take(100, 200))  # the first warms
    print(f"one sentence: {full - bare:.1f} µs more than the lean API, masks included")


if __name__ == "__main__":
    main()
