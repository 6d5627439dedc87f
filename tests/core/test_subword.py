import itertools
import random

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.core.parity import assert_same_spans
from tests.support import CASES, FULL, available, sample_texts, stock_backend
from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined, Unsupported
from vllm_fasttok.core.loading import load_engine

LETTERS = "ab#é中😀▁"
# Ties, sums that round differently in each order, scores under which unknowns win, and a wide spread.
SCORES = [[0.0], [-1.0, -2.0, -3.0], [-0.1, -0.2, -0.3, -0.7], [25.0, 30.0, 60.0], [-1.0, -30.0, 4.0]]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
ROUNDS = 5000 if FULL else 250


def assert_same(backend, texts, engine=None):
    """Ids and spans equal stock's, and the core declines exactly the texts on which stock fails."""
    engine = engine or load_engine(backend)
    for text in texts:
        try:
            expected = backend.encode(text)
        except Exception:
            with pytest.raises(Declined):
                engine.encode(text, Options())
            continue
        assert engine.encode(text, Options()) == expected.ids, text[:200]
        batch = engine.encode_batch([text], Options(with_spans=True))
        assert batch.ids.tolist() == expected.ids, text[:200]
        assert list(map(tuple, batch.spans.tolist())) == expected.offsets, text[:200]


def on_words(model):
    backend = Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return backend


def wordpiece(tokens, **options):
    return on_words(models.WordPiece(dict(zip(dict.fromkeys(tokens), itertools.count())), **options))


def random_words(rng, letters, longest, count):
    return ["".join(rng.choices(letters, k=rng.randint(1, longest))) for _ in range(count)]


def random_texts(rng, letters):
    words = random_words(rng, letters, 12, 8) + random_words(rng, [*letters, "x", "🦀"], 8, 4)
    return [*words, " ".join(random_words(rng, letters, 20, rng.choice([5, 5, 300])))]


def test_unigram_on_random_vocabularies():
    rng = random.Random(0)
    for _ in range(ROUNDS):
        letters, scores = rng.sample(LETTERS, rng.randint(1, 5)), rng.choice(SCORES)
        tokens = random_words(rng, letters, rng.choice([2, 6]), rng.randint(1, 40))  # with duplicates
        tokens += rng.sample(BYTE_TOKENS, rng.choice([0, 230, 256]))
        vocab = [(token, rng.choice(scores)) for token in tokens]
        model = models.Unigram(vocab, rng.choice([None, 0, 0, 0]), byte_fallback=rng.random() < 0.5)
        assert_same(on_words(model), random_texts(rng, letters))


def test_wordpiece_on_random_vocabularies():
    rng = random.Random(0)
    for _ in range(ROUNDS):
        letters, prefix = rng.sample(LETTERS, rng.randint(1, 5)), rng.choice(["##", "#", "é", ""])
        tokens = random_words(rng, letters, rng.choice([1, 2, 6]), rng.randint(1, 30))
        tokens += [
            prefix + word for word in random_words(rng, letters, rng.choice([2, 5]), rng.randint(0, 30))
        ]
        backend = wordpiece(
            tokens,
            unk_token=rng.choice([*tokens[:4], "missing"]),
            continuing_subword_prefix=prefix,
            max_input_chars_per_word=rng.choice([0, 5, 100, 2**40]),
        )
        assert_same(backend, random_texts(rng, letters))


def test_unigram_fuses_a_literal_unknown_token_with_its_neighbours():
    vocab = [("<unk>", 0.0), ("a", -1.0), ("", -2.0), *((token, -5.0) for token in BYTE_TOKENS)]
    for byte_fallback in (False, True):
        backend = on_words(models.Unigram(vocab, 0, byte_fallback))
        assert_same(backend, ["<unk>", "<unk><unk>", "é<unk>a中", "a<unk>a", "<0x41>é"])


def test_unigram_without_unknown_fails_even_off_the_best_path():
    backend = on_words(models.Unigram([("ab", -1.0), ("b", -1.0), ("bc", -1.0)], None, False))
    with pytest.raises(Declined):
        load_engine(backend).encode("ab", Options())
    assert_same(backend, ["ab", "bc", "bbc"])


def test_unigram_on_long_words_and_long_tokens():
    rng = random.Random(0)
    tokens = [*random_words(rng, "a中", 7, 40), "a" * 300, "中" * 90]
    backend = on_words(models.Unigram([(token, -rng.random()) for token in ["?", *tokens]], 0, False))
    mixed = "".join(rng.choices(["a", "中", "x", "中" * 95], [40, 40, 1, 1], k=40_000))
    assert_same(backend, [mixed, "a" * 2500, "x" * 100_000, *("中a" * n for n in range(250, 262))])


def test_wordpiece_on_a_long_word():
    """Stock takes cubic time here, so it answers for a short word of the same shape."""
    tokens = ["[UNK]", "a", "##a", "##" + "a" * 50 + "b"]
    backend = wordpiece(tokens, max_input_chars_per_word=10**9)
    engine = load_engine(backend)
    assert_same(backend, ["a" * 200 + "b", "a" * 200 + "c"], engine)
    assert engine.encode("a" * 2_000_000 + "b", Options()) == [1, *[2] * (2_000_000 - 51), 3]
    assert engine.encode("a" * 2_000_000 + "c", Options()) == [0]


def test_a_wide_alphabet():
    rng = random.Random(0)
    letters = [chr(code) for code in (*rng.sample(range(0x4E00, 0xA000), 4000), 0x20000, 0x10FFFF)]
    tokens = [first + word for first in letters[:30] for word in random_words(rng, letters, 2, 200)]
    tokens += letters[1000:]
    texts = ["".join(rng.choices(tokens, k=5)) for _ in range(300)]
    assert_same(on_words(models.Unigram([(token, -rng.random()) for token in tokens], 0, False)), texts)
    assert_same(wordpiece(["[UNK]", *tokens, *("##" + token for token in tokens)]), texts)


@pytest.mark.parametrize("family", available("xlm-roberta", "t5", "bert-uncased", "bert-multilingual"))
def test_real_tokenizers(family):
    assert_same(stock_backend(family), CASES + sample_texts(3_000_000 if FULL else 150_000, seed=7))


def test_models_past_a_limit_are_refused():
    many = [(chr(code), -1.0) for code in range(0x20000, 0x30000)]
    for vocab in ([("a", 0.0), ("b", -1e300)], many):
        with pytest.raises(Unsupported, match="limit"):
            load_engine(on_words(models.Unigram(vocab, 0, False)))
    with pytest.raises(Unsupported, match="prefix"):
        load_engine(wordpiece(["[UNK]"], continuing_subword_prefix="▁"))


def test_trimmed_offsets_of_an_unknown_run_follow_its_text():
    backend = Tokenizer(models.Unigram([("<unk>", 0.0), ("a", -1.0)], 0))
    backend.post_processor = processors.RobertaProcessing(("a", 1), ("a", 1))
    assert_same_spans(load_engine(backend), backend, ["a\n?  a \ta", " ?a"])
