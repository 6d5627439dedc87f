"""Random combinations of call options give stock's results and stock's errors, on every family."""

import copy
import random

import numpy as np
import pytest

from tests.hf.support import alignment, load_stock, natively, outcome
from tests.support import CASES, FAMILIES, FULL, sample_texts
from vllm_fasttok.hf import accelerate_in_place, describe, engine_of, fallbacks

pytestmark = pytest.mark.filterwarnings("ignore:`max_length` is ignored")

ROUNDS = 3000 if FULL else 250
ON_STOCK = ("pre-split words", "overflow", "option", "bad input", "pipeline", "short call", "decode")

# Each option's chance of being passed, and its values.
OPTIONS = {
    "add_special_tokens": (0.4, [True, False]),
    "padding": (0.5, [True, True, False, "longest", "max_length", "do_not_pad"]),
    "truncation": (0.5, [True, True, False, None, "only_first", "only_second", "longest_first"]),
    "max_length": (0.6, [0, 1, 2, 3, 4, 5, 8, 8, 16, 16, 33, 64, 64, np.int64(24)]),
    "pad_to_multiple_of": (0.15, [None, 1, 4, 8]),
    "padding_side": (0.2, [None, "left", "right"]),
    "return_tensors": (0.4, [None, "np", "np", "pt"]),
    "return_token_type_ids": (0.3, [None, True, False]),
    "return_attention_mask": (0.2, [None, True, False]),
    "return_special_tokens_mask": (0.3, [True, False]),
    "return_offsets_mapping": (0.3, [True, True, False]),
    "return_length": (0.15, [True, False]),
    "split_special_tokens": (0.2, [None, True, False]),
    "verbose": (0.05, [True, False]),
    "stride": (0.04, [0, 2]),
    "return_overflowing_tokens": (0.04, [True, False]),
    "is_split_into_words": (0.03, [True, False]),
    "an_unknown_option": (0.01, [1]),
}


@pytest.fixture(scope="module", params=FAMILIES)
def pair(request):
    stock = load_stock(request.param)
    stock.pad_token = stock.pad_token or stock.eos_token
    stock.model_max_length = 96
    fast = accelerate_in_place(copy.copy(stock))  # over one backend: a copy would double this file's time
    assert engine_of(fast), describe(fast)
    return stock, fast


def calls_on_stock():
    return sum(fallbacks().get(reason, 0) for reason in ON_STOCK)


def random_inputs(rng, texts, specials):
    def text():
        source = rng.choice(texts if rng.random() < 0.6 else CASES)
        start = rng.randrange(len(source) + 1)
        piece = source[start : start + rng.choice([0, 3, 20, 60, 200])]
        cut = rng.randrange(len(piece) + 1)
        return piece[:cut] + rng.choice(specials) + piece[cut:] if rng.random() < 0.2 else piece

    def batch():
        return [text() for _ in range(size)]

    size = rng.randint(1, 4)
    return rng.choice(
        [
            lambda: (text(),),
            lambda: (text(),),
            lambda: (text(), text()),
            lambda: (batch(),),
            lambda: (tuple(batch()), batch()),
            lambda: (list(zip(batch(), batch(), strict=True)),),
        ]
    )()


def test_encoding(pair):
    stock, fast = pair
    rng, texts, native = random.Random(1), sample_texts(60_000), 0
    for _ in range(ROUNDS):
        inputs = random_inputs(rng, texts, stock.all_special_tokens or [""])
        options = {
            name: rng.choice(values) for name, (odds, values) in OPTIONS.items() if rng.random() < odds
        }
        stock.truncation_side = fast.truncation_side = rng.choice(["left", "right"])
        stock.padding_side = fast.padding_side = rng.choice(["left", "right"])
        method = rng.choice(["__call__"] * 6 + ["encode", "encode"])
        before = calls_on_stock()
        result = outcome(getattr(fast, method), *inputs, **options)
        assert result == outcome(getattr(stock, method), *inputs, **options), (method, inputs, options)
        if result[0] != "raised":
            native += calls_on_stock() == before
            if method == "__call__" and rng.random() < 0.2:
                assert alignment(fast(*inputs, **options)) == alignment(stock(*inputs, **options))
    assert native > ROUNDS * 0.6


def test_decoding(pair):
    import torch

    stock, fast = pair
    rng, size, specials = random.Random(2), len(stock), stock.all_special_ids or [0]
    before = calls_on_stock()
    for _ in range(ROUNDS):
        width = rng.choice([0, 1, 1, 2, 12])
        rows = [
            [rng.choice([rng.randrange(size + 9)] * 3 + [rng.choice(specials)]) for _ in range(width)]
            for _ in range(rng.randint(1, 3))
        ]
        ids = rng.choice([rows, rows[0], rows[0], rng.randrange(size)])
        ids = rng.choice([lambda same: same] * 3 + [np.array, np.int32, torch.tensor])(ids)
        options = {
            name: rng.choice([True, False])
            for name in ("skip_special_tokens", "clean_up_tokenization_spaces")
            if rng.random() < 0.4
        }
        stock.clean_up_tokenization_spaces = fast.clean_up_tokenization_spaces = rng.random() < 0.5
        method = rng.choice(["decode", "decode", "batch_decode"])
        expected = outcome(getattr(stock, method), ids, **options)
        assert outcome(getattr(fast, method), ids, **options) == expected, (method, ids, options)
    assert calls_on_stock() == before


def test_tokens_and_ids(pair):
    stock, fast = pair
    ids = [*stock.encode(CASES[0] + " a test"), *stock.all_special_ids[:3], len(stock) + 5]
    for skip in (True, False):
        assert fast.convert_ids_to_tokens(ids, skip) == stock.convert_ids_to_tokens(ids, skip)
    tokens = [*stock.convert_ids_to_tokens(ids[:-1]), "no such token"]
    assert fast.convert_tokens_to_ids(tokens) == stock.convert_tokens_to_ids(tokens)
    assert fast.convert_tokens_to_string(tokens) == stock.convert_tokens_to_string(tokens)
    assert fast.tokenize("Hello wörld", "a pair") == stock.tokenize("Hello wörld", "a pair")


def test_chat_template(pair):
    stock, fast = pair
    template = None if stock.chat_template else "{% for m in messages %}{{ m.content }}\n{% endfor %}"
    chat = [{"role": "user", "content": "Hi, 世界!"}, {"role": "assistant", "content": "Hello."}]
    options = {"chat_template": template, "padding": True, "return_tensors": "np"}
    with natively():
        result = outcome(fast.apply_chat_template, [chat, chat[:1]], **options)
    assert result == outcome(stock.apply_chat_template, [chat, chat[:1]], **options)
