"""Stock and accelerated tokenizers side by side."""

import copy
from contextlib import contextmanager
from functools import cache

import numpy as np
import transformers
from transformers import BatchEncoding

from tests.support import folder_of
from vllm_fasttok.core.engine import statistics
from vllm_fasttok.hf import accelerate, fallbacks

TEXT = "Hello there, Wörld! It's 2027 and 生活 is <b>fine</b> . Don 't  stop"


def load_stock(family, **kwargs):
    return transformers.AutoTokenizer.from_pretrained(folder_of(family), **kwargs)


@cache
def _kept_stock(family):
    return load_stock(family)


def both(family):
    """A stock tokenizer and its accelerated copy, which a test may change."""
    stock = copy.deepcopy(_kept_stock(family))
    return stock, accelerate(stock)


@contextmanager
def natively():
    """Asserts that the core answered everything inside, which must encode something."""
    before, calls = fallbacks(), statistics()["calls"]
    yield
    assert fallbacks() == before
    assert statistics()["calls"] > calls


def plain(value):
    """A form in which == compares types, key order, dtypes and shapes too."""
    if isinstance(value, BatchEncoding):
        return type(value), value.n_sequences, [(name, plain(column)) for name, column in value.items()]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return type(value), [plain(row) for row in value]
    if hasattr(value, "dtype"):
        return type(value), value.dtype, value.shape, value.tolist()
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    return type(value), value


def outcome(function, *args, **kwargs):
    try:
        return plain(function(*args, **kwargs))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # a Rust panic is no Exception
        return "raised", type(error).__name__, str(error)


def alignment(result):
    """All that the Encoding objects behind a result say."""
    return [
        (one.ids, one.tokens, one.word_ids, one.sequence_ids, one.offsets, len(one.overflowing))
        for one in result.encodings
    ]
