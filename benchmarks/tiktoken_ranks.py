"""Times Tokenizer.from_tiktoken beside tiktoken, in CPU time on one core.

    python -m benchmarks.tiktoken_ranks [NAME ...]

The encodings and the text are the tests' own, so Harmony, Kimi and the corpora need FASTTOK_TEST_DATA. Each
document is encoded once by each, to a list of ids, so the word cache knows only the documents before it.
"""

import argparse
import os
import time
from functools import partial

os.environ["FASTTOK_THREADS"] = "1"

from tests.core.rank_tables import NAMES, encoding_of
from tests.support import CORPORA, sample_texts
from vllm_fasttok import Tokenizer


def timed(encode, texts):
    start = time.process_time()
    rows = [encode(text) for text in texts]
    return time.process_time() - start, rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES, help=f"of {', '.join(NAMES)}")
    parser.add_argument("--megabytes", type=float, default=3, help="of each corpus")
    args = parser.parse_args()
    print(f"{'encoding':10}{'corpus':14}{'tiktoken MB/s':>14}{'fasttok MB/s':>14}{'ratio':>8}")
    for name in args.names:
        encoding = encoding_of(name)
        tokenizer = Tokenizer.from_tiktoken(encoding)
        if not tokenizer.is_native:
            raise SystemExit(tokenizer.describe())
        for corpus in CORPORA:
            texts = sample_texts(int(args.megabytes * 1e6), corpora=[corpus])
            size = sum(len(text.encode()) for text in texts) / 1e6
            ours, ids = timed(tokenizer.encode, texts)
            theirs, expected = timed(partial(encoding.encode, allowed_special="all"), texts)
            if ids != expected:
                raise SystemExit(f"the ids of {name} differ on {corpus}")
            print(f"{name:10}{corpus:14}{size / theirs:14.1f}{size / ours:14.1f}{theirs / ours:8.1f}")


if __name__ == "__main__":
    main()
