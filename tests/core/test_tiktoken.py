"""Tokenizer.from_tiktoken against tiktoken itself."""

import logging
import random

import numpy as np
import pytest
import tiktoken

from tests.core.parity import hard_text
from tests.core.rank_tables import NAMES, encoding_of, own_pattern
from tests.core.test_families import code_points
from tests.support import CASES, FULL, sample_texts
from vllm_fasttok import Tokenizer
from vllm_fasttok.core.compile.regex.classes import parse_class
from vllm_fasttok.core.engine import Options

BYTES = {bytes([byte]): byte for byte in range(256)}


@pytest.fixture(scope="module", params=NAMES)
def pair(request):
    encoding = encoding_of(request.param)
    tokenizer = Tokenizer.from_tiktoken(encoding)
    assert tokenizer.is_native, tokenizer.describe()
    return tokenizer, encoding


def assert_same(tokenizer, encoding, texts):
    """Asks the engine itself, so that the fallback cannot answer."""
    for text in texts:
        ids = encoding.encode(text, allowed_special="all")
        assert tokenizer.engine.encode(text, Options()) == ids, ascii(text[:200])
        assert tokenizer.engine.decode(ids[1:], False) == encoding.decode(ids[1:])


def test_cases_and_corpora(pair):
    assert_same(*pair, CASES + sample_texts(20_000_000 if FULL else 300_000))


def test_hard_text_and_special_tokens(pair):
    rng, specials = random.Random(0), sorted(pair[1].special_tokens_set)[:4]
    extra = specials * 3 + [token[:-1] for token in specials]
    assert_same(*pair, [hard_text(rng, 40, extra) for _ in range(20_000 if FULL else 500)])


def test_code_points(pair):
    contexts = [f"a{c}B {c}{c}1{c}!\n{c}'s'{c}" for c in code_points()]
    assert_same(*pair, ["".join(contexts[i : i + 500]) for i in range(0, len(contexts), 500)])


def test_surrogates_are_mended_as_tiktoken_mends_them(pair):
    tokenizer, encoding = pair
    texts = ["a\ud83d b", "\ude42", "x\ud83d\ude42", "plain"]
    expected = [encoding.encode(text, allowed_special="all") for text in texts]
    assert [tokenizer.encode(text) for text in texts] == expected
    assert [list(ids) for ids in tokenizer.encode_batch(texts)] == expected


def test_decoding_skips_special_tokens(pair):
    tokenizer, encoding = pair
    ids = encoding.encode("a" + "".join(sorted(encoding.special_tokens_set)[:3]), allowed_special="all")
    assert tokenizer.decode(ids, skip_special_tokens=True) == "a"


CLASSES = ["L", "Lu", "Ll", "Lt", "Lm", "Lo", "M", "N", "Nd", "P", "S", "Han"]


@pytest.mark.parametrize("pattern", [*(rf"\p{{{name}}}" for name in CLASSES), r"\s", r"\d"])
def test_classes_have_the_same_members_in_tiktoken(pattern):
    """Its regex engine has Unicode tables of its own. It drops the text that does not match."""
    codes = np.r_[:0xD800, 0xE000:0x110000]
    if not FULL:
        codes = codes[(codes < 0x20000) | (codes % 16 == 0)]
    encoding = tiktoken.Encoding("class", pat_str=pattern, mergeable_ranks=BYTES, special_tokens={})
    matched = encoding.decode(encoding.encode("".join(map(chr, codes.tolist()))))
    assert list(map(ord, matched)) == codes[parse_class(pattern)[0][codes]].tolist()


@pytest.mark.parametrize("seed", range(200 if FULL else 10))
def test_ranks_in_any_order(seed):
    """Unlike trained ranks, these have tokens that rank before their parts, and some that no merge forms."""
    rng, letters = random.Random(seed), "abé中 "
    spelled = ("".join(rng.choices(letters, k=6)).encode()[rng.randrange(3) :] for _ in range(200))
    tokens = list(dict.fromkeys([*BYTES, *(text[: rng.choice([2, 2, 3, 3, 4, 5, 7])] for text in spelled)]))
    ranks = dict(zip(tokens, rng.sample(range(2 * len(tokens)), len(tokens)), strict=True))
    encoding = tiktoken.Encoding(
        "r", pat_str=own_pattern("r50k_base"), mergeable_ranks=ranks, special_tokens={}
    )
    texts = [
        "".join(rng.choices(letters[: rng.choice([2, 4, 5])], k=rng.choice([5, 30, 400]))) for _ in range(100)
    ]
    assert_same(Tokenizer.from_tiktoken(encoding), encoding, texts)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r"\p{N}++", r"\p{N}+?"),
        (r" ?[^\s\p{L}\p{N}]++|", ""),
        # Both engines read these, each in its own way.
        (r"\p{L}", r"[\w&&\D]"),
        (r"\p{L}", r"[\p{L}--q]"),
        (r"\p{L}", r"[\p{L}~~q]"),
        (r"\p{L}", r"\p{Alphabetic}"),
    ],
)
def test_other_patterns_stay_on_tiktoken_with_one_log_line(old, new, caplog):
    pattern = own_pattern("r50k_base").replace(old, new)
    encoding = tiktoken.Encoding("other", pat_str=pattern, mergeable_ranks=BYTES, special_tokens={})
    with caplog.at_level(logging.DEBUG, logger="vllm_fasttok"):
        tokenizer = Tokenizer.from_tiktoken(encoding)
        assert tokenizer.encode("a q, 12~") == encoding.encode("a q, 12~")
    assert not tokenizer.is_native
    (record,) = caplog.records
    assert "pattern" in record.getMessage()
