"""BPE merges a long word in windows, which must join up as the whole word does."""

import random

import pytest
from tokenizers import Tokenizer, models

from tests.core.parity import assert_same_ids, assert_same_spans
from tests.support import FULL
from vllm_fasttok.core.loading import load_engine


def check(units, merges, texts):
    tokens = dict.fromkeys([*units, *map("".join, merges)])
    backend = Tokenizer(
        models.BPE({token: id_ for id_, token in enumerate(tokens)}, merges, ignore_merges=True)
    )
    engine = load_engine(backend)  # with ignore_merges, no seams cut the text
    assert_same_ids(engine, backend, texts)
    assert_same_spans(engine, backend, texts)


@pytest.mark.parametrize("length", [2047, 2048, 2049, 2050, 9000, 9001])
def test_a_word_whose_last_character_decides_its_first_token(length):
    """Each pair ranks before the one on its left, so no margin is wide enough."""
    word = "".join(map(chr, range(0x4E00, 0x4E00 + length)))
    merges = [(word[i - 1], word[i]) for i in reversed(range(1, length))]
    check(word, merges, [word, word[1:], word[-70:] + word])


def test_tokens_that_are_longer_than_a_window():
    merges = [("a" * 2**power,) * 2 for power in range(12)]
    check("ab", [*merges, ("b", "a")], ["a" * 20_001, "b" + "a" * 9000, ("a" * 4095 + "b") * 3])


@pytest.mark.parametrize("seed", range(200 if FULL else 6))
def test_random_merges_in_any_order(seed):
    rng, tokens, merges = random.Random(seed), [*"abc"], {}
    for _ in range(60):
        pair = (rng.choice(tokens), rng.choice(tokens[: rng.choice([3, 99])]))
        tokens.append("".join(pair))
        merges[pair] = None
    texts = ["".join(rng.choices(rng.sample(tokens, count), k=4000)) for count in (1, 2, 3, 30)]
    check("abc", rng.sample([*merges], len(merges)) if seed % 2 else [*merges], texts)
