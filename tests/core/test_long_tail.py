"""Pipelines of published tokenizers that no test family has, and those that must stay on stock."""

import copy
import logging
import pickle
import random

import pytest
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

import vllm_fasttok
from tests.core.parity import assert_same_ids, assert_same_spans, hard_text
from tests.core.random_pipelines import BEHAVIORS
from tests.core.split_patterns import CHOICES, CLIP, DIGITS_IN_THREE_STEPS, ONLY_ISOLATED
from tests.core.test_random_pipelines import check_split
from tests.support import CASES, FULL, sample_texts
from vllm_fasttok.core.compile.regex.classes import parse_class
from vllm_fasttok.core.engine import Options, statistics
from vllm_fasttok.core.errors import Declined, Unsupported
from vllm_fasttok.core.loading import load_engine
from vllm_fasttok.hf import engine_of, plain_decoder

EXTRA = ["1234", "7", "٣٣", "\u302e", "\u200d", "[UNK]", "<|endoftext|>", "\r\r\n"]
LONG_RUNS = [
    f"a{unit * count}{end}" for unit in "1٣ " for count in (510, 1025) for end in ("", "x", "\n", "²")
]
SHORT_CASES = [text for text in CASES if len(text) < 3000]


def texts_for(seed, count=100):
    rng = random.Random(seed)
    return [hard_text(rng, 30, EXTRA * 3) for _ in range(count)]


@pytest.mark.parametrize("pattern", [*CHOICES, *ONLY_ISOLATED], ids=range(len(CHOICES + ONLY_ISOLATED)))
def test_published_patterns(pattern):
    others = [(behavior, invert) for behavior in BEHAVIORS[1:] for invert in (False, True)]
    others = random.Random(pattern).sample(others, 8 if FULL else 1) if pattern in CHOICES else []
    for behavior, invert in [("isolated", False), *others]:
        check_split(pre.Split(Regex(pattern), behavior, invert), texts_for(pattern) + LONG_RUNS)


def test_random_classes_match_stock():
    """Oniguruma's syntax has corners, such as a dash after a range or a class."""
    rng, accepted = random.Random(0), 0
    parts = [
        *"az09--^&:. ,]",
        "&&",
        "[",
        "[^",
        r"\-",
        r"\]",
        r"\\",
        r"\w",
        r"\W",
        r"\s",
        r"\D",
        r"\p{L}",
        r"\P{^N}",
    ]
    parts += [r"\x41", r"\x{e9}", r"\u4e2d", r"\v", r"\n", r"\<", "é", "²"]
    text = "".join(map(chr, range(0x100))) + "中文\u2028\U0001d7ce"
    for _ in range(20_000 if FULL else 1000):
        pattern = rng.choice(["[", "[^"]) + "".join(rng.choices(parts, k=rng.randrange(1, 6))) + "]"
        try:
            members, end = parse_class(pattern)
            regex = Regex(pattern[:end])
        except Exception:  # refused by either, and tokenizers raises no narrower type
            continue
        kept = normalizers.Replace(regex, "").normalize_str(text)
        assert kept == "".join(char for char in text if not members[ord(char)]), pattern[:end]
        accepted += 1
    assert accepted > 500


def trained(normalizer, splits, decoder, model, trainer):
    backend = Tokenizer(model)
    backend.normalizer, backend.pre_tokenizer = normalizers.Sequence(normalizer), pre.Sequence(splits)
    backend.decoder = decoder
    backend.train_from_iterator([text[:4000] for text in sample_texts(30_000)] + texts_for(0, 20), trainer)
    return backend


def bpe_trainer(**options):
    return trainers.BpeTrainer(vocab_size=1500, special_tokens=["<unk>"], show_progress=False, **options)


def byte_level(*splits):
    trainer = bpe_trainer(initial_alphabet=pre.ByteLevel.alphabet())
    splits = [*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)]
    return trained([], splits, decoders.ByteLevel(), models.BPE(), trainer)


def clip():
    backend = trained(
        [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Lowercase()],
        [pre.Split(Regex(CLIP), "removed", invert=True), pre.ByteLevel(add_prefix_space=False)],
        decoders.ByteLevel(),
        models.BPE(unk_token="<unk>"),
        bpe_trainer(end_of_word_suffix="</w>"),
    )
    backend.post_processor = processors.RobertaProcessing(("<unk>", 0), ("<unk>", 0), False, False)
    return backend


def suffixed_characters():
    model, trainer = models.BPE(unk_token="<unk>"), bpe_trainer(end_of_word_suffix="</w>", limit_alphabet=200)
    return trained(
        [normalizers.BertNormalizer()], [pre.BertPreTokenizer()], decoders.BPEDecoder(), model, trainer
    )


def word_level():
    trainer = trainers.WordLevelTrainer(special_tokens=["<unk>"], show_progress=False)
    return trained([], [pre.Whitespace()], None, models.WordLevel(unk_token="<unk>"), trainer)


def regex_decoder(start):
    steps = [decoders.Replace(Regex("▁"), " "), decoders.Fuse(), decoders.Replace(Regex(f"{start} "), "")]
    normalizer = [normalizers.Replace(Regex(r"(?<!\n)^"), "▁"), normalizers.Replace(Regex(" "), "▁")]
    splits = [pre.Split("▁", "merged_with_next")]
    return trained(normalizer, splits, decoders.Sequence(steps), models.BPE(unk_token="<unk>"), bpe_trainer())


def isolated(*patterns):
    return [pre.Split(Regex(pattern), "isolated") for pattern in patterns]


PIPELINES = {
    "clip": clip,
    "suffixed characters": suffixed_characters,
    "word level": word_level,
    "decoder strips the text": lambda: regex_decoder(r"(?<!\n)^"),
    "decoder strips each line": lambda: regex_decoder("^"),
    "digits in three steps": lambda: byte_level(pre.Digits(), *isolated(*DIGITS_IN_THREE_STEPS, CHOICES[-1])),
    "lines first": lambda: byte_level(
        pre.Split(Regex(r"(?:\r?\n)+(?!\r?\n)"), "merged_with_next"), *isolated(CHOICES[-3])
    ),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_published_pipelines(name):
    backend = PIPELINES[name]()
    engine = load_engine(backend)
    long_text = " ".join(sample_texts(60_000, seed=1))
    texts = [*SHORT_CASES, *texts_for(1), *LONG_RUNS, long_text]
    for ids in assert_same_ids(engine, backend, texts):
        assert engine.decode(ids, False) == backend.decode(ids, False)
    assert_same_spans(engine, backend, texts)

    before = statistics()["bytes"]
    assert engine.encode(long_text, Options(max_length=20))[:10] == backend.encode(long_text).ids[:10]
    if "decoder" not in name:
        assert statistics()["bytes"] - before < len(long_text) / 2, "no cut was proven"


def test_clip_keeps_the_decode_that_its_class_wraps(tmp_path):
    alphabet = sorted(pre.ByteLevel.alphabet())
    tokens = [*alphabet, *(f"{unit}</w>" for unit in alphabet), "<|startoftext|>", "<|endoftext|>"]
    stock = transformers.CLIPTokenizer(vocab={token: i for i, token in enumerate(tokens)}, merges=[])
    stock.save_pretrained(tmp_path)
    lean = vllm_fasttok.Tokenizer.from_pretrained(tmp_path)
    fast = [vllm_fasttok.accelerate(stock), vllm_fasttok.AutoTokenizer.from_pretrained(tmp_path)]
    assert lean.is_native and all(map(engine_of, fast)) and not any(map(plain_decoder, fast))
    ids = stock.encode("A photo of a cat")
    for tokenizer in lean, pickle.loads(pickle.dumps(lean)), copy.deepcopy(lean), *fast:
        assert tokenizer.encode("A photo of a cat") == ids
        assert tokenizer.decode(ids) == stock.decode(ids)
    assert lean.decode_batch([ids]) == fast[0].batch_decode([ids]) == stock.batch_decode([ids])


def test_an_unknown_wrapper_around_decode_is_never_dropped():
    stock = transformers.TokenizersBackend(tokenizer_object=Tokenizer(models.BPE({"a": 0}, [])))
    stock.backend_tokenizer.decode = lambda *args, **kwargs: "wrapped"
    assert vllm_fasttok.accelerate(stock).decode([0]) == stock.decode([0])
    lean = vllm_fasttok.Tokenizer(stock.backend_tokenizer)
    assert lean.is_native and lean.decode([0]) == "wrapped"
    with pytest.raises(pickle.PicklingError, match="wrapper around"):
        pickle.dumps(lean)


def test_an_unk_that_merges_leaves_only_unknown_characters_to_stock():
    backend = Tokenizer(models.BPE({"?": 0, "a": 1, "a?": 2}, [("a", "?")], unk_token="?"))
    tokenizer = vllm_fasttok.Tokenizer(backend)
    assert tokenizer.engine.encode("aa?", Options()) == backend.encode("aa?").ids
    with pytest.raises(Declined):
        tokenizer.engine.encode("aaé", Options())
    assert tokenizer.encode("aaé") == backend.encode("aaé").ids == [1, 2]


def test_merges_with_escapes_are_read():
    units = ['"', "\\", "\n", "\x01", "\x7f", ",", "]", "ÿ", "u", "x", "\U0001f642"]
    merges = [(left, right) for left in units for right in units] + [("\\\\", '"'), ("\\u", "\\x")]
    tokens = [*units, *map("".join, merges)]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    assert_same_ids(load_engine(backend), backend, [*tokens, "".join(tokens)])


def test_a_suffix_that_merges_spell_out_is_refused():
    vocab = {token: i for i, token in enumerate(["a", "_", "a_", "__"])}
    with pytest.raises(Unsupported, match="suffix"):
        load_engine(Tokenizer(models.BPE(vocab, [("a", "_")], end_of_word_suffix="_")))


def with_dropout():
    backend = byte_level(pre.WhitespaceSplit())
    backend.model.dropout = 1.0  # drops every merge, so that the ids are not random
    return backend


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (with_dropout, "dropout"),
        (lambda: byte_level(pre.UnicodeScripts()), "UnicodeScripts"),
        (lambda: byte_level(*isolated(r"(\p{L})\1*|\s")), "pattern"),
        (lambda: byte_level(*isolated(r"\p{L}+ing|\s")), "pattern"),
    ],
)
def test_the_rest_stays_on_stock_with_one_log_line(make, reason, caplog):
    backend = make()
    with caplog.at_level(logging.DEBUG, logger="vllm_fasttok"):
        tokenizer = vllm_fasttok.Tokenizer(backend)
        expected = [encoding.ids for encoding in backend.encode_batch(SHORT_CASES)]
        assert [tokenizer.encode(text) for text in SHORT_CASES] == expected
        assert [list(ids) for ids in tokenizer.encode_batch(SHORT_CASES)] == expected
        assert tokenizer.decode_batch(expected) == backend.decode_batch(expected, False)
    assert not tokenizer.is_native and reason in tokenizer.describe()
    (record,) = caplog.records
    assert reason in record.getMessage() and "\n" not in record.getMessage()
