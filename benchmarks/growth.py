"""How the time grows on runs of one character: 2M characters beside 200K. Linear is 10, and quadratic 100.

python benchmarks/growth.py MODEL...
"""

import argparse
import time

from vllm_fasttok import Tokenizer
from vllm_fasttok.core.stock import load_backend

RUNS = {"letter": "a", "space": " ", "newline": "\n", "digit": "7", "Hangul": "한", "mark": "\u0301"}


def runs_for(backend):
    """The runs above, and one of the longest added token's prefix."""
    added = [token.content for token in backend.get_added_tokens_decoder().values() if token.special]
    return RUNS | {"token prefix": max(added, key=len, default="<|")[:-1]}


def seconds(tokenizer, unit, size):
    text, times = unit * (size // len(unit)), []
    for _ in range(3):
        started = time.process_time()
        tokenizer.encode(text)
        times.append(time.process_time() - started)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", help="hub names, folders or tokenizer.json files")
    for model in parser.parse_args().models:
        tokenizer = Tokenizer(backend := load_backend(model))
        print(model, "" if tokenizer.is_native else tokenizer.describe())
        for name, unit in runs_for(backend).items():
            short, long = (seconds(tokenizer, unit, size) for size in (200_000, 2_000_000))
            print(f"  {name:<13}{short * 1e3:8.2f} ms{long * 1e3:9.1f} ms{long / short:7.1f} times")


if __name__ == "__main__":
    main()
