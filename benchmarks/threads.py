"""Times batches, one long text and batch decoding by the number of threads, in wall time.

    python -m benchmarks.threads [FAMILY]

The text is the tests' own, so this needs FASTTOK_TEST_DATA. Each run starts with empty caches, warms them
on a quarter of the English corpus and is timed on the rest. The best of five runs counts.
"""

import sys
import time

from tests.support import corpus, stock_backend
from vllm_fasttok import Tokenizer, settings
from vllm_fasttok.core.binding import lib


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


def main():
    core = Tokenizer(stock_backend(sys.argv[1] if len(sys.argv) > 1 else "llama3"))
    texts = corpus("english")
    batches = [texts[i : i + 256] for i in range(0, len(texts), 256)]
    batch_sizes = [sum(len(text.encode()) for text in batch) for batch in batches]
    whole = "\n".join(texts)
    long_texts = [whole[i : i + 1_000_000] for i in range(0, len(whole), 1_000_000)]
    long_sizes = [len(text.encode()) for text in long_texts]
    jobs = {
        "batch of 256 documents": (core.encode_batch, batches, batch_sizes),
        "one 1 MB text to an array": (lambda text: core.encode_batch([text]), long_texts, long_sizes),
        "one 1 MB text to a list": (core.encode, long_texts, long_sizes),
        "decoding a batch": (core.decode_batch, [*map(core.encode_batch, batches)], batch_sizes),
    }
    counts = [count for count in (1, 2, 4, 8, 16, 32) if count <= settings.usable_cores()]
    print("| MB/s by threads |", " | ".join(map(str, counts)), "|\n" + "|---" * (len(counts) + 1) + "|")
    for name, job in jobs.items():
        speeds = []
        for count in counts:
            lib.ft_set_threads(count)
            speeds.append(best_speed(*job))
        print(f"| {name} |", " | ".join(f"{s:.0f} ({s / speeds[0]:.2f}×)" for s in speeds), "|", flush=True)


if __name__ == "__main__":
    main()
