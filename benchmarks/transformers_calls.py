"""AutoTokenizer beside transformers' own."""

import gc
import statistics
import time
from argparse import ArgumentParser
from functools import partial

import transformers

from benchmarks.common import (
    CORPUS_HELP,
    DEFAULT_MODEL,
    MODEL_HELP,
    corpus_path,
    model_folder,
)
from benchmarks.race_entrant import read_documents
from tests.hf.jobs import JOBS
from tests.support import CORPORA
from vllm_fasttok import AutoTokenizer, Tokenizer

# In each turn. The first call after stock's can take a millisecond more, outside the core.
BATCHES = 10
MEGABYTES = 30  # the most that is read of one corpus


class FreshText:
    def __init__(self, paths):
        texts = []
        for path in paths:
            is_jsonl = path.suffix == ".jsonl"
            texts += read_documents(path, MEGABYTES) if is_jsonl else [path.read_text(encoding="utf-8-sig")]
        self.text, self.used = "\n".join(texts), 0

    def take(self, size, count=1):
        """Texts whose lengths vary around `size`."""
        texts = []
        for number in range(count):
            end = self.used + size + (number % 9 - 4) * size // 8 * (count > 1)
            if end > len(self.text):
                raise SystemExit("the corpora are too short")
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


def print_table(cases, stock, fast):
    """Gives the ratios too."""
    print(f"{'call':32}{'stock µs':>12}{'fasttok µs':>12}{'ratio':>8}")
    ratios = []
    for name, (call, make_inputs) in cases.items():
        slow, quick = compare([partial(call, stock), partial(call, fast)], make_inputs)
        print(f"{name:32}{slow:12.1f}{quick:12.1f}{slow / quick:8.1f}")
        ratios.append(slow / quick)
    return ratios


def time_jobs(stock, fast, fresh):
    """Each job takes 32 documents of about 1,000 characters. The last two rows change the tokenizers."""
    cases = {
        job.__name__.replace("_", " "): (job, lambda: [fresh.take(1000, 32) for _ in range(3)])
        for job in JOBS
    }
    print(f"geometric mean: {statistics.geometric_mean(print_table(cases, stock, fast)):.1f}")

    def add_and_call(tokenizer, text):
        tokenizer.add_tokens([f"<new_{len(text)}_{hash(text)}>"])
        return tokenizer(text)

    print_table({"add a token, then one sentence": (add_and_call, lambda: fresh.take(100, 20))}, stock, fast)
    assert fast.backend_tokenizer
    print_table(
        {"one sentence, backend taken": (lambda tok, text: tok(text), lambda: fresh.take(100, 200))},
        stock,
        fast,
    )


def calls(parser: ArgumentParser) -> None:
    """Time transformers' calls on stock and on fasttok, in CPU time on one core.

    Every call gets text that neither has seen, so the corpora are read in turn and must hold 12 megabytes. A
    file whose name does not end in .jsonl is plain text.
    """
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL, help=MODEL_HELP)
    parser.add_argument("corpora", nargs="*", default=CORPORA, help=CORPUS_HELP)
    parser.add_argument("--jobs", action="store_true", help="time whole jobs, such as tagging, instead")
    options = parser.parse_args()
    folder = model_folder(options.model)
    fresh = FreshText(map(corpus_path, options.corpora))
    transformers.logging.set_verbosity_error()
    stock, fast = (auto.from_pretrained(folder) for auto in (transformers.AutoTokenizer, AutoTokenizer))
    for tokenizer in (stock, fast):
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        tokenizer.model_max_length = 512
        tokenizer(fresh.take(20_000))
    gc.freeze()  # or collections of the libraries' own objects land on whichever call is running

    if options.jobs:
        return time_jobs(stock, fast, fresh)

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
    print_table(cases, stock, fast)

    whole = "".join(fresh.take(20_000)) * 500
    short, long = (
        microseconds(lambda text: fast(text, truncation=True), [text] * 200) for text in (whole[:4000], whole)
    )
    print(f"keeping 512 tokens: {short:.1f} µs of 4 kB, {long:.1f} µs of 10 MB")

    lean = Tokenizer.from_pretrained(folder)
    _, bare, full = compare([lean.encode, lean.encode, fast], lambda: fresh.take(100, 200))  # the first warms
    print(f"one sentence: {full - bare:.1f} µs more than the lean API, masks included")
