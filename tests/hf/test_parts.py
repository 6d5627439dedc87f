"""Words, tokens and overflow on seeded random pipelines equal stock's, down to the Encoding's last field."""

import json
import pickle
import random

import pytest
from tokenizers import processors

from tests.core.random_pipelines import random_pipeline
from tests.core.test_random_pipelines import SEEDS, random_options
from tests.hf.support import TEXT, alignment, both, natively, outcome
from tests.support import available
from vllm_fasttok.core.engine import Options, statistics
from vllm_fasttok.core.errors import Declined, Unsupported
from vllm_fasttok.core.loading import load_engine
from vllm_fasttok.core.scope import Scope, within
from vllm_fasttok.hf import engine_of, fallbacks
from vllm_fasttok.hf.calls.parts import NO_PADDING, read_parts, real_encoding


def stock_state(backend, text, pair, options, pre_split):
    backend.encode_special_tokens = options.split_special_tokens
    backend.no_truncation()
    if options.max_length is not None:
        side = "left" if options.truncate_left else "right"
        backend.enable_truncation(
            options.max_length, stride=options.stride, strategy=options.truncation, direction=side
        )
    return json.loads(backend.encode(text, pair, pre_split, options.add_special_tokens).__getstate__())


@pytest.mark.parametrize("seed", SEEDS)
def test_random_pipelines(seed):
    rng, answered, pipelines = random.Random(seed), 0, 25
    for _ in range(pipelines):
        backend, texts = random_pipeline(rng)
        try:
            engine = load_engine(backend)
        except Unsupported:
            continue
        for whole in texts[:12]:
            pair = rng.choice([None, None, rng.choice(texts)[:20]])
            text = whole[: 300 if pair is None else 30]
            if pre_split := rng.random() < 0.3:
                text, pair = tuple(text.split(" ")), None if pair is None else (pair[:5], "", pair[5:])
            options = random_options(rng)._replace(stride=rng.choice([0, 0, 1, 3]))
            try:
                records = engine.encode_records([text], options, [pair], pre_split)
            except Declined:
                continue
            (group,) = read_parts(records, NO_PADDING)
            state = json.loads(real_encoding(group[0], group).__getstate__())
            context = f"{text!a} {pair!a} {options} {backend.normalizer} {backend.pre_tokenizer}"
            assert state == stock_state(backend, text, pair, options, pre_split), context
            answered += 1
    assert answered > pipelines * 4


def template(single, pair):
    return processors.TemplateProcessing(single, pair, [("first", 101), ("[SEP]", 102)])


@pytest.mark.parametrize(
    ("processor", "is_native"),
    [
        (None, True),
        (processors.Sequence([]), True),
        (processors.RobertaProcessing(("[SEP]", 102), ("first", 101)), True),
        (template("first:3 $A:2", "$B:4 [SEP] $A:5 first"), True),
        (template("$A [SEP] $A", "$A $B $A"), False),
        (processors.Sequence([template("first $A", "$A [SEP] $B"), processors.ByteLevel()]), False),
    ],
    ids=["none", "empty", "roberta", "second first", "a text twice", "numbered again"],
)
def test_post_processors(processor, is_native):
    stock, fast = both("bert-uncased")
    stock.backend_tokenizer.post_processor = fast.backend_tokenizer.post_processor = processor
    before = fallbacks()
    for pair in (None, ["one two three four five six seven", "a"]):
        for special in (True, False):
            for overflow in (True, False):
                options = {
                    "max_length": 12,
                    "stride": 1,
                    "truncation": True,
                    "padding": True,
                    "padding_side": "left",
                }
                options |= {"add_special_tokens": special, "return_overflowing_tokens": overflow}
                ours, theirs = (tokenizer([TEXT, "b"], pair, **options) for tokenizer in (fast, stock))
                assert outcome(lambda same: same, ours) == outcome(lambda same: same, theirs)
                # Where stock numbers tokens twice, its mappings follow the order of a hash table.
                assert alignment(ours)[not is_native :] == alignment(theirs)[not is_native :]
    assert (fallbacks() == before) == is_native


@pytest.mark.parametrize("index", [-1, 2**32, 2**64, 1.0, "1", None, True, 10**6])
def test_odd_indices(index):
    stock, fast = both("bert-uncased")
    with natively():
        ours, theirs = fast([TEXT]), stock([TEXT])
        for name in (
            "token_to_sequence",
            "token_to_word",
            "token_to_chars",
            "word_to_tokens",
            "word_to_chars",
            "char_to_token",
            "char_to_word",
            "tokens",
            "__getitem__",
        ):
            for args in (
                ((0, index), (index, 0), (0, 1, index))
                if "_to_" in name
                else [(index,)] * (index not in (-1, True))
            ):
                assert outcome(getattr(ours, name), *args) == outcome(getattr(theirs, name), *args), (
                    name,
                    args,
                )


def test_an_encoding_that_is_taken_out_answers_for_its_row():
    stock, fast = both("bert-uncased")
    with natively():
        ours, theirs = fast([TEXT, "Short"]), stock([TEXT, "Short"])
        for batch in (ours, theirs):
            batch[0].truncate(3)
        assert ours[0] is ours[0] and ours.tokens(0) == theirs.tokens(0) == ["[CLS]", "hello", "there"]
        assert alignment(pickle.loads(pickle.dumps(ours))) == alignment(theirs)


def test_a_damaged_record_is_refused():
    (record,) = engine_of(both("bert-uncased")[1]).encode_records([TEXT], Options())
    for damaged in (b"", record[:-1], b"\xff" + record[1:]):
        with pytest.raises(ValueError, match="damaged"):
            read_parts([damaged], NO_PADDING)


def test_words_are_found_in_the_scope_of_the_call():
    _, fast = both("bert-uncased")
    text = "xylographically quinquagenarian"

    def misses(function):
        before = statistics()["word_misses"]
        function()
        return statistics()["word_misses"] - before

    with within(Scope(private=True)):
        result = fast(text)
    assert misses(result.word_ids) == misses(lambda: fast(text)) == 2
    assert misses(lambda: fast(text)) == 0


@pytest.mark.parametrize("family", available("smollm2", "falcon"))
def test_offsets_after_bytes_that_the_vocabulary_lacks(family):
    (stock, fast), rng = both(family), random.Random(0)
    assert stock.tokenize("\x1d") == []
    texts = ["".join(rng.choices("\x1d\x04\x06!?é 世\U000f0000a", k=12)) for _ in range(200)]
    with natively():
        assert alignment(fast(texts)) == alignment(stock(texts))
