"""Times single calls on new texts of 512 tokens beside stock, and keeping 512 tokens of a 10 MB text.

    python -m benchmarks.latency [FAMILY]

The text is the tests' own, so this needs FASTTOK_TEST_DATA.
"""

import sys
import time

import numpy as np

from tests.support import corpus, stock_backend
from vllm_fasttok import Tokenizer
from vllm_fasttok.core.engine import Options

TOKENS = 512


def microseconds(call, texts):
    """The median and the 99th percentile."""
    times = []
    for text in texts:
        start = time.perf_counter()
        call(text)
        times.append(time.perf_counter() - start)
    return np.percentile(times, [50, 99]) * 1e6


def main():
    stock = stock_backend(sys.argv[1] if len(sys.argv) > 1 else "xlm-roberta")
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
    for name, text in {"ASCII": whole.encode("ascii", "ignore").decode(), "other": whole}.items():
        long_texts = (text[start : start + 10_000_000] for start in range(0, 5_000_000, 100_000))
        median, _ = microseconds(
            lambda text: core.engine.encode(text, Options(max_length=TOKENS)), long_texts
        )
        print(f"{TOKENS} tokens of 10M {name} characters: {median:.0f} µs")


if __name__ == "__main__":
    main()
