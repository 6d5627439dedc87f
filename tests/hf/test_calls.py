"""Bad input, warnings, alignment and reuse."""

import copy
import logging
import pickle

import numpy as np
import pytest
from transformers import BatchEncoding

from tests.hf.support import TEXT, alignment, both, natively, outcome, plain
from vllm_fasttok.core.engine import statistics
from vllm_fasttok.core.scope import Scope, within
from vllm_fasttok.hf import fallbacks


@pytest.fixture(scope="module")
def bert():
    return both("bert-uncased")


@pytest.mark.parametrize(
    "inputs",
    [
        *[(bad,) for bad in (None, 5, b"bytes", [], [[]], ["a", None], ["a", 5], [5], {"a"})],
        *[(bad,) for bad in (np.array(["a"]), "\ud800", ["fine", "a\udfff"])],
        *[(rows,) for rows in ([("a", "b"), "c"], [("a", "b", "c")], ["a", ("b", "c")], [["a", "b"]])],
        *[("a", pair) for pair in ("", 0, [], ["b"], "\ud800")],
        *[(["a", "b"], pair) for pair in ("c", ["c"], ["c", None], ["c", ""], [])],
        ([("a", None)],),
        ([(None, "a")],),
    ],
    ids=ascii,
)
def test_odd_text(bert, inputs):
    stock, fast = bert
    assert outcome(fast, *inputs) == outcome(stock, *inputs)
    with natively():
        assert fast(TEXT) == stock(TEXT)


@pytest.mark.parametrize(
    "options",
    [
        *[{"max_length": size} for size in (-1, 5.0, "5", [5], True, 2**32, 2**63 - 1, 2**63, 2**64)],
        {"add_special_tokens": 1},
        {"split_special_tokens": 1},
        {"padding": 1},
        {"padding": "sometimes"},
        {"truncation": "middle"},
        {"padding": True, "padding_side": "up"},
        {"padding": True, "pad_to_multiple_of": 0},
        {"padding": True, "pad_to_multiple_of": -8},
        {"padding": "max_length", "max_length": 3, "return_tensors": "pt"},
        {"truncation": "only_second", "max_length": 4},
        {"truncation": True, "max_length": 6, "stride": 9},
        {"return_tensors": "tf"},
        {"return_tensors": "pt"},
        {"return_length": 1, "return_attention_mask": 0},
        {"tokenizer_kwargs": {"max_length": 4}},
        {"text_target": "another", "max_target_length": 3, "truncation": True},
    ],
    ids=str,
)
def test_odd_options(bert, options):
    stock, fast = bert
    for text in (TEXT, [TEXT, "short"]):
        assert outcome(fast, text, **options) == outcome(stock, text, **options)
    with natively():
        assert fast(TEXT) == stock(TEXT)


@pytest.mark.parametrize(
    "ids",
    [
        *(None, "text", 1.5, -1, 2**32, [], [[]], [1, -1], [1, 2**32], [1, 2**70], [2**32 - 1]),
        *([1, 2.0], [1, "2"], [1, None], [1, [2]], [[1], 2], [[1], [-1]], [[[1]]], [True], (7, 8)),
        *([np.int64(2000)], [[2000], "ab"], [[2000], ""], [[2000], b"ab"], [[2000], {2001}], range(3)),
        *([2000, np.array(2001)], [[2000], np.array([2001])], {"input_ids": [2000]}),
        *(np.array([-1]), np.array([2**40]), np.array([1.0]), np.zeros((1, 1, 1), int)),
        *(np.zeros((2, 0), int), np.arange(2000, 2010)[::2], np.arange(2000, 2006).reshape(2, 3).T),
        np.array([2000], ">i4"),
    ],
    ids=repr,
)
def test_odd_ids(bert, ids):
    stock, fast = bert
    for method in ("decode", "batch_decode", "convert_ids_to_tokens"):
        assert outcome(getattr(fast, method), ids) == outcome(getattr(stock, method), ids), method
    assert fast.decode([2000]) == stock.decode([2000])


@pytest.mark.parametrize("options", [{}, {"padding": True, "return_tensors": "np"}])
@pytest.mark.parametrize("text", [TEXT, ["short", TEXT, TEXT * 2]], ids=["one", "batch"])
def test_long_text_is_warned_of_once(bert, text, options, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    for tokenizer in map(copy.copy, bert):
        tokenizer.model_max_length, tokenizer.deprecation_warnings = 8, {}
        tokenizer(text, **options)
        tokenizer(text, **options)
    of_stock, of_fast = dict.fromkeys(caplog.records)  # a record comes once for each handler
    assert of_fast.getMessage() == of_stock.getMessage()


def test_alignment_is_that_of_the_call():
    stock, fast = both("bert-uncased")
    texts, options = [TEXT, "zebrafish"], {"padding": True, "max_length": 9, "truncation": True}
    expected = stock(texts, **options)
    with natively():
        result = fast(texts, **options)
    texts[0] = "changed"
    fast.add_tokens(["zebrafish"])
    fast.backend_tokenizer.normalizer.lowercase = False
    fast.backend_tokenizer.model.max_input_chars_per_word = 2
    fast("another call", max_length=3)
    assert alignment(result) == alignment(expected)
    assert result.word_ids(1) == expected.word_ids(1)
    assert result.char_to_token(0, 7) == expected.char_to_token(0, 7)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))]
)
def test_results_copy_with_their_alignment(bert, clone):
    stock, fast = bert
    result = clone(fast(TEXT, "a pair"))
    assert type(result) is BatchEncoding and result.is_fast
    assert result == stock(TEXT, "a pair")
    assert alignment(result) == alignment(stock(TEXT, "a pair"))
    assert [one.ids for one in result[:1]] == [result.input_ids]


def test_tensors_follow_the_default_device(bert):
    import torch

    stock, fast = bert
    with torch.device("meta"):
        assert (
            fast(TEXT, return_tensors="pt").input_ids.device
            == stock(TEXT, return_tensors="pt").input_ids.device
        )


def test_fallbacks_are_counted_by_reason(bert):
    stock, fast = bert
    before = fallbacks().get("option", 0)
    assert plain(fast(TEXT, an_unknown_option=1)) == plain(stock(TEXT, an_unknown_option=1))
    assert fallbacks()["option"] == before + 1


def test_reuse_is_scoped_and_salted():
    stock, fast = both("smollm2")
    chat = f"<|im_start|>user\n{TEXT * 100}<|im_end|>\n"

    def reused_bytes():
        before = statistics()["reused_bytes"]
        assert fast(chat) == stock(chat)
        return statistics()["reused_bytes"] - before

    assert [reused_bytes(), reused_bytes()] == [0, 0]
    with within(Scope("first tenant", reuse=True)):
        assert reused_bytes() == 0
        assert reused_bytes() > 0
    with within(Scope("second tenant", reuse=True)):
        assert reused_bytes() == 0
    with within(Scope("first tenant")):
        assert reused_bytes() == 0
    assert reused_bytes() == 0


@pytest.mark.parametrize("texts", [TEXT, [TEXT, "Short"]])
def test_tensors_own_their_memory(texts):
    stock, fast = both("bert-uncased")
    options = {"padding": True, "return_offsets_mapping": True, "return_length": True}
    with natively():
        tensors, arrays = (fast(texts, **options, return_tensors=kind) for kind in ("pt", "np"))
    for name, expected in stock(texts, **options, return_tensors="pt").items():
        assert tensors[name].resize_(5000)[: expected.numel()].tolist() == expected.flatten().tolist()
        assert arrays[name].flags.owndata


def test_encodings_are_one_real_list():
    stock, fast = both("bert-uncased")
    with natively():
        batch = fast([TEXT, "Short"])
    assert type(batch.encodings) is list and batch.encodings is batch.encodings
    assert [encoding.tokens for encoding in batch.encodings] == [
        encoding.tokens for encoding in stock([TEXT, "Short"]).encodings
    ]
    batch.encodings.reverse()
    assert batch.tokens(0) == stock("Short").tokens()


def test_a_later_override_still_sees_every_call(monkeypatch):
    _, fast = both("bert-uncased")
    seen, inner = [fast(TEXT)], fast._encode_plus
    monkeypatch.setattr(
        fast, "_encode_plus", lambda *args, **kwargs: seen.append(1) or inner(*args, **kwargs)
    )
    assert fast.convert_tokens_to_ids(fast.tokenize(TEXT)) == fast.encode(TEXT, add_special_tokens=False)
    assert len(seen) == 3
