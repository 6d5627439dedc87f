"""The normalizers against stock, in a pipeline that gives a token for each byte and so hides nothing."""

import base64
import random
from functools import cache

import numpy as np
import pytest
import transformers
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from tokenizers import normalizers as n

from tests.core.normalizer_cases import NORMALIZERS, charsmap, hard_texts, pattern, steps_of
from tests.support import CASES, FULL, folder_of, sample_texts
from vllm_fasttok.core.compile.char_sets import set_of
from vllm_fasttok.core.compile.normalizers import compile_normalizers, follow_cut, read_normalizers
from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined, Unsupported
from vllm_fasttok.core.loading import load_engine
from vllm_fasttok.core.unicode import VERSION_PROBE, char_class
from vllm_fasttok.hf import accelerate, fallbacks

PLAIN, SPANS = Options(), Options(with_spans=True)
LETTERS = "abxyAйяか中가각"
TABLE_DRIVEN = [
    "nfc",
    "nfd",
    "nfkc",
    "nfkd",
    "lowercase",
    "accents",
    "nmt",
    "bert",
    "bert-cased",
    "precompiled",
]


def pipeline(normalizer):
    """Each token's id is its byte. Spaces are split off, so that long texts are encoded in windows."""
    stock = Tokenizer(models.BPE({f"<0x{byte:02X}>": byte for byte in range(256)}, [], byte_fallback=True))
    stock.normalizer = normalizer
    stock.pre_tokenizer = pre_tokenizers.Split(Regex(r"\s"), "isolated")
    return stock, load_engine(stock)


@cache
def named(name):
    return pipeline(NORMALIZERS[name]())


def assert_same(name, texts):
    stock, engine = named(name)
    spanned = engine.encode_batch(texts, SPANS)
    for row, text in enumerate(texts):
        expected = stock.encode(text)
        assert engine.encode(text, PLAIN) == spanned[row].tolist() == expected.ids, ascii(text)
        spans = spanned.spans[spanned.offsets[row] : spanned.offsets[row + 1]]
        assert list(map(tuple, spans.tolist())) == expected.offsets, ascii(text)


def assert_same_bytes(name, text):
    stock, engine = named(name)
    same = bytes(engine.encode(text, PLAIN)) == stock.normalizer.normalize_str(text).encode()
    assert same, ascii(text[:40])


@pytest.mark.parametrize("name", NORMALIZERS)
def test_hard_texts(name):
    assert_same(name, ["", VERSION_PROBE, *hard_texts(30_000 if FULL else 1500)])


@pytest.mark.parametrize("name", ["nfkc", "bert", "xlm", "either", "run-and-tail", "literals"])
def test_each_instruction_set(name, each_simd):
    assert_same(name, list(hard_texts(600, seed=1)))


@pytest.mark.parametrize("name", ["nfc", "bert", "xlm", "albert", "clip"])
def test_real_text(name):
    assert_same(name, [text[:2000] for text in CASES + sample_texts(60_000)])


@pytest.mark.parametrize("name", [*TABLE_DRIVEN, "odd-charsmap"])
def test_every_code_point(name):
    """Without FULL, the ideographs, private use and unassigned code points are sampled."""
    codes = np.arange(0x110000)
    alike = char_class("Cn") | char_class("Co") | char_class("Han") & ~char_class("So")
    chosen = (~alike | (codes % 61 == 0) | FULL) & ((codes < 0xD800) | (codes > 0xDFFF))
    every = list(map(chr, codes[chosen]))
    forms = ["_©_\u200d©\u0301_क\u0301\n"] if name == "odd-charsmap" else ["_", "e_\u0301\u0334 "]
    for form in forms:
        for start in range(0, len(every), 256):
            assert_same_bytes(name, "".join(form.replace("_", each) for each in every[start : start + 256]))


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("nfc", "\u0301\u0334"),
        ("nfc", "\u1100\u1161"),
        ("nfkc", "\u1161"),
        ("bert", "\U0001d165\u0334"),
        ("odd-charsmap", "\u094d"),
        ("odd-charsmap", "\u200d©"),
        ("spaces", " "),
    ],
)
def test_long_run(name, unit):
    assert_same_bytes(name, "a" + unit * 50_000 + "क\u0301")


def test_failed_repeat_is_not_tried_again():
    """Stock is quadratic here, so it gives the answer for a short run."""
    stock, engine = named("run-and-tail")
    assert stock.normalizer.normalize_str("   a  ▁") == "   a▁"
    assert bytes(engine.encode(" " * 2_000_000 + "a  ▁", PLAIN)) == (" " * 2_000_000 + "a▁").encode()


def keeps_cut(steps, letters, mark):
    return mark in follow_cut(read_normalizers(steps), set_of(letters), mark).marks


def long_text(size):
    rng, pieces = random.Random(0), hard_texts(size)
    return "a" + "".join(f"{piece[-20:]}{rng.choice(LETTERS)} {rng.choice(LETTERS)}" for piece in pieces)


@pytest.mark.parametrize("name", ["nfc", "bert", "precompiled", "strip", "lines", "ends", "clip", "albert"])
def test_windows(name):
    assert keeps_cut(steps_of(NORMALIZERS[name]()), LETTERS, " ")
    assert_same(name, [long_text(4000)])


@pytest.mark.parametrize("opening", ["\x01", "a</s>\x01", "a"])
@pytest.mark.parametrize("words", [500, 5000])
def test_lagging_origins_reach_what_left_truncation_keeps(opening, words):
    stock = transformers.AutoTokenizer.from_pretrained(folder_of("t5"), truncation_side="left")
    fast, text, before = accelerate(stock), opening + "some words " * words, fallbacks()
    options = {"truncation": True, "max_length": 4, "return_offsets_mapping": True}
    assert fast(text, **options) == stock(text, **options)
    assert (fallbacks() == before) == (words == 500 or opening == "a")


def test_lagging_origins_are_declined_across_windows():
    text = "\x01" + "some words " * 50_000
    assert_same_bytes("precompiled", text)
    with pytest.raises(Declined):
        named("precompiled")[1].encode_batch([text], SPANS)


@pytest.mark.parametrize(
    ("normalizer", "left", "right"),
    [
        (n.Replace("a ", "-"), "a", " b"),
        (n.Sequence([n.Lowercase(), n.Replace("й ", "-")]), "Й", " b"),
        (n.Sequence([n.BertNormalizer(), pattern(" {2,}", " ")]), "中", " b"),
        (n.Sequence([n.Replace(" ", "\u0301"), n.NFC()]), "a", " b"),
        (n.Sequence([n.Replace(" ", ""), n.Replace("ab", "-")]), "a", " b"),
        (n.Sequence([n.NFD(), n.Replace("\u11a8 ", "-")]), "각", " b"),
        (n.Sequence([n.NFKC(), n.Replace("a,", "-")]), "a", "，b"),
        (n.Sequence([n.Replace(" ", "\u0301"), charsmap({"a": "-"})]), "a", " b"),
        (n.Sequence([n.Replace("a", "\u0600"), charsmap({"\u0600": "-"})]), "a", " b"),
    ],
)
def test_cut_that_changes_the_result_is_refused(normalizer, left, right):
    normalize = normalizer.normalize_str
    assert normalize(left) + normalize(right) != normalize(left + right)
    assert not keeps_cut(steps_of(normalizer), left, right[0])


@pytest.mark.parametrize(
    "normalizer",
    [
        *(pattern(regex, "-") for regex in ["a*", "a+a", r"\s+$", "(ab)+", "ab+", "a|", "a+?", "^", "a[bc]"]),
        n.Replace("", "-"),
        n.Prepend(""),
        n.ByteLevel(),
        n.Sequence([pattern(r"\A", "-"), n.NFC()]),
    ],
    ids=str,
)
def test_unknown_normalizer_is_unsupported(normalizer):
    with pytest.raises(Unsupported):
        compile_normalizers(steps_of(normalizer))


@pytest.mark.parametrize(
    "damage",
    [
        lambda blob: b"\0\0\0\0",
        lambda blob: blob[:100],
        lambda blob: blob[:4] + b"\0\0\0\x7f" + blob[8:],
        lambda blob: blob[:-3],
    ],
    ids=["no trie", "short trie", "root points outside", "value points outside"],
)
def test_damaged_charsmap_is_unsupported(damage):
    (step,) = steps_of(charsmap({"a": "long enough", "b": "c"}))
    blob = damage(base64.b64decode(step["precompiled_charsmap"]))
    with pytest.raises(Unsupported, match="damaged"):
        compile_normalizers([step | {"precompiled_charsmap": base64.b64encode(blob).decode()}])
