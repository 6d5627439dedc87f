"""The differential fuzzer: `python -m tests.chat.fuzz FIRST_SEED CPU_SECONDS` runs it at length."""

import logging
import random
import resource
import signal
import sys
import time
import warnings
from collections import Counter
from itertools import count

import psutil

from tests.chat.random_templates import random_template, random_variables
from tests.chat.support import Raised, compare, tokenizers

MASKS = {"tokenize": True, "return_assistant_tokens_mask": True}


def fuzz(seed):
    """Compares one template on a few inputs, and counts how each went."""
    rng, ways = random.Random(seed), Counter()
    template = random_template(rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)  # about code such as 1[2:]
        for options in [{}] * 4 + [MASKS] * ("generation" in template):
            variables = random_variables(rng)
            try:
                if options and len(str(compare(template, **variables).outcome)) > 100_000:
                    continue  # tokenizers aborts the process when it runs out of memory
                result, used_jinja = compare(template, **variables, **options)
            except AssertionError:
                if not prints_an_address(template, variables):
                    raise
                ways["address"] += 1
                continue
            ways["error" if isinstance(result, Raised) else "jinja" if used_jinja else "compiled"] += 1
    return ways


def prints_an_address(template, variables):
    """As in <generator object at 0x7f...>, which differs from one render to the next on stock too."""
    text = tokenizers()[0].apply_chat_template(chat_template=template, tokenize=False, **variables)
    return hex(id(object()))[:3] in text.lower()


class TooBig(BaseException):
    """A few templates double a text again and again."""


def stop(*_):
    raise TooBig


def main(first_seed, seconds):
    tokenizers()
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, -1))
    signal.signal(signal.SIGVTALRM, stop)
    logging.disable(logging.WARNING)
    ways, start = Counter(), time.process_time()
    for seed in count(first_seed):
        if (spent := time.process_time() - start) > seconds:
            break
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, 1)
            ways += fuzz(seed)
        except (TooBig, MemoryError):
            ways["too big"] += 1
        except Exception as difference:
            ways["different"] += 1
            print(f"seed {seed}: {difference}", flush=True)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(f"seeds {first_seed} to {seed - 1}, {spent:.0f} s of CPU: {dict(ways)}")
    return bool(ways["different"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
