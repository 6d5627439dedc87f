"""Kimi's Python tokenizer. FASTTOK_TEST_KIMI may name a model's tokenization_kimi.py, to test that class."""

import base64
import copy
import os
import pickle
import random

import pytest
from transformers import AddedToken
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from tests.hf import kimi_like
from tests.hf.support import TEXT, natively, outcome
from tests.support import CASES, sample_texts, stock_backend
from vllm_fasttok.hf import accelerate, describe, engine_of

ADDED = ["[BOS]", "[EOS]", "[UNK]", "[PAD]", "<|im_end|>", "<think>", "</think>", "]<|"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    kind = kimi_like.TikTokenTokenizer
    if path := os.environ.get("FASTTOK_TEST_KIMI"):
        kind = get_class_from_dynamic_module("tokenization_kimi.TikTokenTokenizer", os.path.dirname(path))
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    tokens = map(stock_backend("gpt2").id_to_token, range(50256))
    lines = [b"%b %d" % (base64.b64encode(bytes(map(byte_of.get, t))), rank) for rank, t in enumerate(tokens)]
    (file := tmp_path_factory.mktemp("kimi") / "tiktoken.model").write_bytes(b"\n".join(lines))
    stock = kind(
        str(file),
        added_tokens_decoder={50256 + at: AddedToken(token) for at, token in enumerate(ADDED)},
        additional_special_tokens=["<|im_end|>"],
        **{f"{role}_token": f"[{role.upper()}]" for role in ("bos", "eos", "unk", "pad")},
    )
    fast = accelerate(stock)
    assert engine_of(fast), describe(fast)
    return stock, fast


def test_calls(pair, monkeypatch):
    stock, fast = pair
    monkeypatch.setattr(fast, "tokenize", lambda text, **_: [] if not text else pytest.fail("the slow way"))
    rng = random.Random(0)
    parts = [
        *ADDED,
        *"<>|[] \n",
        "<|im_",
        "think>",
        "<|reserved_token_50270|>",
        *(case[:40] for case in CASES),
    ]
    options = [
        {},
        {"truncation": True, "max_length": 9, "add_special_tokens": False},
        {"padding": "max_length", "max_length": 999, "return_tensors": "np"},
        {"split_special_tokens": True},
    ]
    for _ in range(300):
        first, second = (
            "".join(rng.choices(parts[: rng.choice([17, None])], k=rng.randrange(9))) for _ in "12"
        )
        inputs, kwargs = rng.choice([(first,), (first, second), ([first, second],)]), rng.choice(options)
        with natively():
            result = outcome(fast, *inputs, **kwargs), fast.encode(first + "a", allow_special_tokens=False)
        assert result == (
            outcome(stock, *inputs, **kwargs),
            stock.encode(first + "a", allow_special_tokens=False),
        )


def test_long_runs_are_cut_as_stock_cuts_them(pair):
    stock, fast = pair
    runs = ["ab" * 12_500, "abc" * 8400, "\n" * 25_001, "\x1c" * 25_003, "世界" * 13_000]
    for text in ["".join(sample_texts(60_000)), *(f"{TEXT * 99} {run}a" for run in runs)]:
        with natively():
            assert fast(text) == stock(text)


@pytest.mark.parametrize("text", [None, 5, [], "a\ud800b", [7, 8], ["a", None]], ids=ascii)
def test_odd_text(pair, text):
    stock, fast = pair
    assert outcome(fast, text) == outcome(stock, text)


@pytest.mark.parametrize("token", ["zebrafish", "think", AddedToken("Wörld", lstrip=True), "Ġthere"], ids=str)
def test_added_tokens(pair, token):
    stock, fast = map(copy.deepcopy, pair)
    assert engine_of(fast) is engine_of(pair[1])
    text = f"{TEXT} <think>zebrafish"
    for tokenizer in (stock, fast):
        tokenizer.add_tokens([token])
    assert fast(text) == stock(text)
    assert pair[1](text) == pair[0](text)


def test_pickle(pair):
    stock, fast = pair
    with natively():
        assert pickle.loads(pickle.dumps(fast))(TEXT) == stock(TEXT)
