"""How the time grows on runs of one character: 2M characters beside 200K. Linear is 10, and quadratic 100.

python -m benchmarks.growth MODEL...
"""

import argparse
import time

from tests.reliability.runs import runs_for
from vllm_fasttok import Tokenizer
from vllm_fasttok.core.files import load_backend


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
