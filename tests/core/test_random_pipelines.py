"""Differential tests on seeded random pipelines. FASTTOK_TEST_FULL runs thirty times as many."""

import random

import pytest
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from tests.core.parity import assert_same_ids, hard_text
from tests.core.random_pipelines import BEHAVIORS, choices, grammar, mutant, random_pipeline
from tests.support import FULL
from vllm_fasttok.core.compile.split.grammars import parse_grammar
from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined, Unsupported
from vllm_fasttok.core.loading import load_engine

SEEDS = range(120 if FULL else 4)


def check_split(split, texts):
    """Each expected piece is a token, and any other piece comes out differently."""
    pieces = dict.fromkeys(["<unk>", *(piece for text in texts for piece, _ in split.pre_tokenize_str(text))])
    vocab = {piece: i for i, piece in enumerate(pieces) if len(piece.encode()) <= 4096}
    backend = Tokenizer(models.BPE(vocab, [], unk_token="<unk>", ignore_merges=True))
    backend.pre_tokenizer = split
    assert_same_ids(load_engine(backend), backend, texts)


def split_texts(rng, count):
    return ["x" * rng.randrange(64) + hard_text(rng, 40) for _ in range(count)]


@pytest.mark.parametrize("seed", SEEDS)
def test_grammar_switches(seed):
    rng = random.Random(seed)
    for _ in range(10):
        pattern = grammar(rng)
        assert parse_grammar(pattern)
        check_split(pre_tokenizers.Split(Regex(pattern), "isolated"), split_texts(rng, 250))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("pattern_of", [mutant, choices])
def test_patterns_are_exact_or_refused(pattern_of, seed):
    rng, accepted = random.Random(seed), 0
    for _ in range(20):
        pattern = pattern_of(rng)
        behavior = (
            ("isolated", False) if pattern_of is mutant else (rng.choice(BEHAVIORS), rng.random() < 0.3)
        )
        try:
            check_split(pre_tokenizers.Split(Regex(pattern), *behavior), split_texts(rng, 60))
        except Unsupported as reason:
            assert "probe" not in str(reason), pattern
        except AssertionError as error:
            raise AssertionError(f"{pattern!r} {behavior}: {error}") from None
        else:
            accepted += 1
    assert accepted >= 3


def random_options(rng):
    return Options(
        add_special_tokens=rng.random() < 0.7,
        split_special_tokens=rng.random() < 0.2,
        max_length=rng.choice([None, None, rng.randrange(8), rng.randrange(120)]),
        truncation=rng.choice(["longest_first", "longest_first", "only_first", "only_second"]),
        truncate_left=rng.random() < 0.5,
        reuse=rng.random() < 0.3,
        with_layout=True,
        with_spans=rng.random() < 0.5,
    )


def stock_encode(backend, text, pair, options):
    backend.encode_special_tokens = options.split_special_tokens
    backend.no_truncation()
    if options.max_length is not None:
        side = "left" if options.truncate_left else "right"
        backend.enable_truncation(options.max_length, strategy=options.truncation, direction=side)
    return backend.encode(text, pair, add_special_tokens=options.add_special_tokens)


def check_call(engine, backend, texts, pairs, options):
    """Returns whether the core answered."""
    try:
        ours = engine.encode_batch(texts, options, pairs)
    except Declined:
        return False
    for row, (text, pair) in enumerate(zip(texts, pairs, strict=True)):
        stock, part = stock_encode(backend, text, pair, options), slice(*ours.offsets[row : row + 2])
        context = f"{text!a} {pair!a} {options} {backend.normalizer} {backend.pre_tokenizer}"
        assert ours.ids[part].tolist() == stock.ids, context
        assert ours.type_ids[part].tolist() == stock.type_ids, context
        assert ours.special_mask[part].tolist() == stock.special_tokens_mask, context
        assert not options.with_spans or [*map(tuple, ours.spans[part].tolist())] == stock.offsets, context
    return True


@pytest.mark.parametrize("seed", SEEDS)
def test_whole_pipelines(seed):
    rng, answered, pipelines = random.Random(seed), 0, 50
    for _ in range(pipelines):
        backend, texts = random_pipeline(rng)
        try:
            engine = load_engine(backend)
        except Unsupported as reason:
            assert "probe" not in str(reason), backend.to_str()[:2000]
            continue
        for text in texts + texts[-1:] * 7:
            # A long pair would make stock build every combination of the overflows.
            pair = rng.choice([None, None, rng.choice(texts)[:40], texts[-1][: rng.randrange(700)]])
            options = random_options(rng)
            if pair and len(pair) > 40 and options.max_length is not None:
                options = options._replace(max_length=options.max_length + 30)
            answered += check_call(engine, backend, [text], [pair], options)
        short = ["", *(text[: rng.randrange(20)] for text in texts), *texts[:3]]
        for _ in range(3):  # short rows share a passage
            rows, pairs = rng.choices(short, k=8), rng.choices([*short[:4], *[None] * 8], k=8)
            answered += check_call(engine, backend, rows, pairs, random_options(rng))
    assert answered > pipelines * 20 / 2
