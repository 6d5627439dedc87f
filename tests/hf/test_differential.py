"""Random combinations of call options give stock's results and stock's errors, on every family."""

import copy
import pickle
import random

import numpy as np
import pytest

from tests.hf.jobs import JOBS, TEMPLATE, chat_of
from tests.hf.support import alignment, load_stock, natively, outcome
from tests.support import CASES, FAMILIES, FULL, sample_texts
from vllm_fasttok.hf import accelerate_loaded, describe, engine_of, fallbacks

pytestmark = pytest.mark.filterwarnings("ignore:`max_length` is ignored")

ROUNDS = 3000 if FULL else 250
ON_STOCK = ("option", "bad input", "pipeline", "decode", "encodings", "pad")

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
    "stride": (0.25, [0, 1, 2, 2, 7]),
    "return_overflowing_tokens": (0.3, [True, True, False]),
    "is_split_into_words": (0.25, [True, True, True, False]),
    "an_unknown_option": (0.01, [1]),
}


@pytest.fixture(scope="module", params=FAMILIES)
def pair(request):
    stock = load_stock(request.param)
    stock.pad_token = stock.pad_token or stock.eos_token
    stock.model_max_length = 96
    fast = accelerate_loaded(copy.copy(stock))  # over one backend: a copy would double this file's time
    assert engine_of(fast), describe(fast)
    return stock, fast


def calls_on_stock():
    return sum(fallbacks().get(reason, 0) for reason in ON_STOCK)


def random_inputs(rng, texts, specials, as_words):
    def text():
        whole = snippet()
        return whole.split(rng.choice([None, " ", "e"])) if as_words else whole

    def snippet():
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


def is_odd(options, as_words):
    """Stock answers these by accident: a max_length below the template's, or words taken for texts."""
    return options.get("max_length", 99) < 4 or options.get("is_split_into_words", False) != as_words


def shortened(value):
    return value[:24] if isinstance(value, str) else type(value)(map(shortened, value[:6]))


def test_encoding(pair):
    stock, fast = pair
    rng, texts, native = random.Random(1), sample_texts(60_000), 0
    for _ in range(ROUNDS):
        options = {
            name: rng.choice(values) for name, (odds, values) in OPTIONS.items() if rng.random() < odds
        }
        as_words = options.get("is_split_into_words", False) != (rng.random() < 0.03)
        inputs = random_inputs(rng, texts, stock.all_special_tokens or [""], as_words)
        if options.get("max_length", 99) < 16 and len(inputs) + isinstance(inputs[0], list) > 1:
            inputs = shortened(inputs)  # the overflow of a pair grows with the product of its lengths
        stock.truncation_side = fast.truncation_side = rng.choice(["left", "right"])
        stock.padding_side = fast.padding_side = rng.choice(["left", "right"])
        method = rng.choice(["__call__"] * 6 + ["encode", "encode"])
        before = calls_on_stock()
        result = outcome(getattr(fast, method), *inputs, **options)
        assert result == outcome(getattr(stock, method), *inputs, **options), (method, inputs, options)
        if result[0] != "raised":
            if method == "__call__" and rng.random() < 0.4:
                result = fast(*inputs, **options)
                result = pickle.loads(pickle.dumps(result)) if rng.random() < 0.3 else result
                assert alignment(result) == alignment(stock(*inputs, **options)), (inputs, options)
            assert calls_on_stock() == before or "an_unknown_option" in options or is_odd(options, as_words)
            native += calls_on_stock() == before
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
    with natively():
        for text in (*CASES, " ".join(stock.get_added_vocab())[:500]):
            assert fast.tokenize(text) == stock.tokenize(text)
            assert fast(text).word_ids() == stock(text).word_ids()
        assert fast.tokenize("Hello wörld", "a pair", True) == stock.tokenize("Hello wörld", "a pair", True)


def test_pad(pair):
    import torch

    stock, fast = pair
    rng, texts, before = random.Random(3), sample_texts(60_000), calls_on_stock()
    names = (
        "padding",
        "max_length",
        "pad_to_multiple_of",
        "padding_side",
        "return_tensors",
        "return_attention_mask",
    )
    for _ in range(ROUNDS // 5):
        options = {name: rng.choice(OPTIONS[name][1]) for name in names if rng.random() < 0.5}
        if "max_length" in options:
            options["max_length"] = int(options["max_length"])
        columns = {
            f"return_{name}": rng.random() < 0.5
            for name in ("token_type_ids", "attention_mask", "special_tokens_mask")
        }
        rows = [
            dict(stock("A " + rng.choice(texts)[: rng.choice([0, 40])], **columns))
            for _ in range(rng.randint(1, 3))
        ]
        label = rng.choice([lambda row: 1, lambda row: 0.5, lambda row: row["input_ids"], lambda row: "a"])
        rows = [row | {"labels": label(row)} for row in rows] if rng.random() < 0.5 else rows
        if rng.random() < 0.3:
            inputs = {name: [row[name] for row in rows] for name in rows[0]}
        else:
            kind = rng.choice([list, list, np.array, torch.tensor])
            inputs = [{name: kind(v) if type(v) is list else v for name, v in row.items()} for row in rows]
        expected = outcome(stock.pad, copy.deepcopy(inputs), **options)
        assert outcome(fast.pad, inputs, **options) == expected, (inputs, options)
    assert calls_on_stock() == before


def test_whole_jobs(pair):
    stock, fast = pair
    stock.truncation_side = fast.truncation_side = stock.padding_side = fast.padding_side = "right"
    documents = [text[:600] for text in sample_texts(60_000) if len(text) > 600][::3][:4]
    for job in JOBS:
        with natively():
            result = outcome(job, fast, documents)
        assert result[0] != "raised" and result == outcome(job, stock, documents), job.__name__


def test_masks_and_sanitizing(pair):
    stock, fast = pair
    rng, texts, specials = random.Random(4), sample_texts(60_000), stock.all_special_tokens
    before = calls_on_stock()
    for _ in range(ROUNDS // 10):
        contents = [
            rng.choice(texts)[: rng.choice([0, 9, 90])] + rng.choice(specials) * rng.randrange(3) + " a"
            for _ in range(2)
        ]
        chats = rng.choice([chat_of(contents[0]) + chat_of(contents[1]), [*map(chat_of, contents)]])
        options = {
            name: rng.choice(OPTIONS[name][1]) for name in ("padding", "return_tensors") if rng.random() < 0.5
        }
        options |= rng.choice([{}, {"truncation": True, "max_length": 16}])
        options |= {
            rng.choice(["return_assistant_tokens_mask", "sanitize_control_tokens"]): True,
            "chat_template": TEMPLATE,
        }
        stock.truncation_side = fast.truncation_side = stock.padding_side = fast.padding_side = rng.choice(
            ["left", "right"]
        )
        assert outcome(fast.apply_chat_template, chats, **options) == outcome(
            stock.apply_chat_template, chats, **options
        ), (chats, options)
    assert calls_on_stock() == before


def test_chat_template(pair):
    stock, fast = pair
    template = None if stock.chat_template else "{% for m in messages %}{{ m.content }}\n{% endfor %}"
    chat = [{"role": "user", "content": "Hi, 世界!"}, {"role": "assistant", "content": "Hello."}]
    options = {"chat_template": template, "padding": True, "return_tensors": "np"}
    with natively():
        result = outcome(fast.apply_chat_template, [chat, chat[:1]], **options)
    assert result == outcome(stock.apply_chat_template, [chat, chat[:1]], **options)
