"""Stock and accelerated tokenizers side by side."""

import copy
import json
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
    if isinstance(value, dict):
        return type(value), [(name, plain(column)) for name, column in value.items()]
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
    """All that a result says of its tokens: first by its methods, and then by the Encodings behind them."""
    return mappings(result), [json.loads(one.__getstate__()) for one in result.encodings]


def mappings(result):
    answers = []
    for row in range(min(len(result._encodings), 5)):
        tokens = result.tokens(row)
        answers += [tokens, result.word_ids(row), result.sequence_ids(row)]
        for at in {*range(min(len(tokens), 12)), *range(max(len(tokens) - 2, 0), len(tokens) + 2)}:
            answers += [
                ask(row, at)
                for ask in (result.token_to_sequence, result.token_to_word, result.token_to_chars)
            ]
            for text in (0, 1):
                answers += [
                    ask(row, at, text)
                    for ask in (result.char_to_token, result.char_to_word, result.word_to_tokens)
                ]
                answers.append(outcome(result.word_to_chars, row, at, text))
    return answers
