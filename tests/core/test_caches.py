"""What one call leaves to the next: private calls, and reuse that matches only whole prefixes."""

import random
import string

import pytest
import tokenizers

from tests.core.parity import assert_same_ids, cache_budget, threads
from tests.support import stock_backend
from vllm_fasttok import Tokenizer
from vllm_fasttok.core.engine import Options, statistics

REUSE, PRIVATE = Options(reuse=True), Options(private=True)


@pytest.fixture(scope="module")
def stock():
    return stock_backend("roberta")


@pytest.fixture(scope="module")
def engine():
    return Tokenizer(stock_backend("roberta")).engine


@pytest.fixture(autouse=True)
def empty_caches():
    with cache_budget(36 << 20):
        yield


@pytest.fixture
def work(engine, stock):
    """Encodes a text, checks its ids, and gives what the call added to the statistics."""

    def encode(text, options, pair=None):
        before = statistics()
        ids = engine.encode(text, options, pair)
        added = {name: total - before[name] for name, total in statistics().items()}
        stock.encode_special_tokens = options.split_special_tokens
        stock.no_truncation()
        if options.max_length:
            stock.enable_truncation(
                options.max_length, direction="left" if options.truncate_left else "right"
            )
        assert ids == stock.encode(text, pair, add_special_tokens=options.add_special_tokens).ids
        return added

    return encode


def words(seed, count=20):
    """Distinct words of nine bytes each, with the space."""
    rng = random.Random(seed)
    return "".join(" " + "".join(rng.choices(string.ascii_lowercase, k=8)) for _ in range(count))


def chat(*turns):
    return "</s>".join(words(turn) if isinstance(turn, int) else turn for turn in turns)


TURN = len(words(0))


@pytest.mark.parametrize(("count", "thread_count"), [(20, 1), (5000, 1), (30_000, 3)])
def test_a_private_call_neither_reads_nor_writes(work, count, thread_count):
    text, private = words(0, count), Options(reuse=True, private=True)
    with threads(thread_count):
        for options in private, private, Options(), REUSE, private:
            done = work(text, options)
            assert done["reused_bytes"] == 0
            assert done["word_misses"] == count or options is REUSE
        assert work(text, REUSE)["reused_bytes"] == len(text)


def test_a_private_batch_leaves_nothing_on_any_thread(engine):
    texts = [words(seed, 100) for seed in range(500)]
    with threads(3):
        for options in PRIVATE, PRIVATE, Options(), PRIVATE:
            before = statistics()["word_misses"]
            engine.encode_batch(texts, options)
            assert statistics()["word_misses"] - before == 50_000


@pytest.mark.parametrize("salt", [None, "a"])
def test_a_private_call_has_a_cache_of_its_own(work, salt):
    with threads(1):
        assert work(words(0, 500) * 40, Options(private=True, cache_salt=salt))["word_misses"] < 1000


@pytest.mark.parametrize(
    ("guess", "turns"),
    [
        (chat(1, "user", 2, 3), 3),
        (chat(1, "user", 2, 3, 4), 3),
        (chat(1, "user", 2, 9, 3), 2),
        (chat(1, "user", 3), 1),
        (chat(1, "tool", 2, 3), 1),
        (chat(1, 2, 3), 1),
        (chat(1, "user", "", 2, 3), 1),
        (chat(1, "user") + "<s>" + chat(2, 3), 1),
        (chat(9, "user", 2, 3), 0),
        (chat("", 1, "user", 2, 3), 0),
        (chat("a", 1, "user", 2, 3), 0),
        (chat(2, 3), 0),
    ],
    ids=range(12),
)
def test_a_turn_matches_only_after_the_same_text(work, guess, turns):
    work(chat(1, "user", 2, 3), REUSE)
    work(chat(8, 7), REUSE)
    assert work(guess, REUSE)["reused_bytes"] == turns * TURN


@pytest.mark.parametrize(
    "change",
    [{"cache_salt": ""}, {"cache_salt": "a"}, {"split_special_tokens": True}, {"add_special_tokens": False}],
)
def test_other_settings_share_nothing(work, change):
    work(words(1), REUSE)
    assert [work(words(1), REUSE._replace(**change))["reused_bytes"] for _ in range(2)] == [0, TURN]


def test_pairs_and_other_rows_are_no_prefix(engine, work):
    assert [work(words(1), REUSE, words(2))["reused_bytes"] for _ in range(2)] == [0, 0]
    engine.encode_batch([words(1), words(2)], REUSE)
    assert work(chat(1, 2), REUSE)["reused_bytes"] == TURN
    assert work(words(2), REUSE)["reused_bytes"] == TURN


@pytest.mark.parametrize("length", [6, 60])
def test_what_truncation_drops_or_moves_is_not_kept(engine, work, length):
    text = chat(*range(length))
    three_turns = len(engine.encode(chat(0, 1, 2), PRIVATE))
    left = Options(reuse=True, max_length=three_turns, truncate_left=True)
    assert [work(text, left)["reused_bytes"] for _ in range(2)] == [0, 0]
    work(text, Options(reuse=True, max_length=three_turns + 5))
    assert work(text, REUSE)["reused_bytes"] == 3 * TURN


@pytest.mark.parametrize("options", [REUSE, Options(reuse=True, max_length=10**6, truncate_left=True)])
def test_a_growing_chat_costs_its_new_text_past_a_window(engine, work, options):
    text = ""
    for turn in range(70):
        text += f"<s>user</s>{words(turn, 1000)}</s>"
        before = statistics()["words"]
        engine.encode(text, options)
        assert statistics()["words"] - before <= 1000 + 2 * (turn + 1)
    assert work(text, options)["reused_bytes"] > 600_000


@pytest.mark.parametrize(("load", "least_share"), [(0.8, 0.95), (1.3, 0.3), (1.8, 0.1)])
def test_reuse_falls_gently_as_chats_that_take_turns_outgrow_the_store(engine, work, load, least_share):
    size = 10 * TURN + 4 * len(engine.encode(chat(*range(10)), PRIVATE))
    chats = [chat(*range(10 * first, 10 * first + 10)) for first in range(round(40 * load))]
    with cache_budget(2 * 48 * size):  # half is the store's, and its index and headers take a sixth of that
        shares = [
            sum(work(text, REUSE)["reused_bytes"] for text in chats) / len(chats) / (10 * TURN)
            for _ in range(12)
        ]
    assert sum(shares[6:]) / 6 > least_share


def test_a_chat_in_use_outlives_the_ring(work):
    text = chat(*range(10))
    with cache_budget(400 << 10):
        work(text, REUSE)
        for other in range(100, 1300, 10):
            work(chat(*range(other, other + 10)), REUSE)
            assert work(text, REUSE)["reused_bytes"] == 10 * TURN
        assert work(chat(*range(100, 110)), REUSE)["reused_bytes"] == 0


@pytest.fixture(scope="module")
def many():
    """Distinct pipelines, in each of which "a" has another id."""
    vocabularies = [{"[UNK]": 0, "b": 101, "a": number} for number in range(1, 101)]
    backends = [tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary)) for vocabulary in vocabularies]
    for backend in backends:
        backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    loaded = [Tokenizer(backend) for backend in backends]
    assert all(tokenizer.is_native for tokenizer in loaded)
    return loaded


def misses_in_turn(loaded):
    before = statistics()["word_misses"]
    assert [tokenizer.encode("a") for tokenizer in loaded] == [[number + 1] for number in range(len(loaded))]
    return statistics()["word_misses"] - before


@pytest.mark.parametrize(
    ("count", "megabytes", "least_cached"), [(7, 36, 7), (20, 36, 15), (100, 36, 15), (20, 1, 4)]
)
def test_tokenizers_in_turn_do_not_take_each_others_caches(many, count, megabytes, least_cached):
    with cache_budget(megabytes << 20):
        misses = [misses_in_turn(many[:count]) for _ in range(50)]
    assert misses[0] == count and max(misses[1:]) <= count - least_cached


def test_a_busy_tokenizer_takes_over_an_idle_cache(many):
    def is_cached():
        many[-1].encode("a")
        before = statistics()["word_misses"]
        assert many[-1].encode("a") == [100]
        return statistics()["word_misses"] == before

    misses_in_turn(many)
    assert not is_cached()
    many[-1].encode("a b " * 100_000)
    assert is_cached()


def missed_again(engine, stock, text):
    """The share of the text's words that miss after many passes."""
    expected = stock.encode_batch_fast([text])[0].ids
    with threads(1):
        for _ in range(12):
            assert engine.encode(text, Options()) == expected
        before = statistics()
        assert engine.encode(text, Options()) == expected
    after = statistics()
    return (after["word_misses"] - before["word_misses"]) / (after["words"] - before["words"])


@pytest.mark.parametrize("letters", [4, 24])  # in the table alone, and in the arena too
def test_a_cache_grows_as_far_as_the_budget_allows(engine, letters):
    rng, stock = random.Random(letters), stock_backend("roberta")
    text = "".join(" " + "".join(rng.choices(string.ascii_letters, k=letters)) for _ in range(20_000))
    with cache_budget(11 << 20):  # a first table of 128 KB, with 4,096 slots
        assert missed_again(engine, stock, text) < 0.05
    with cache_budget(1 << 20):
        assert missed_again(engine, stock, text) > 0.5


def test_a_busy_tokenizer_grows_into_the_memory_of_idle_ones(many, engine):
    rng, stock = random.Random(0), stock_backend("roberta")
    text = "".join(" " + "".join(rng.choices(string.ascii_letters, k=4)) for _ in range(20_000))
    with cache_budget(11 << 20):
        misses_in_turn(many)
        assert missed_again(engine, stock, text) < 0.05


@pytest.mark.parametrize("byte", ["\0", "-", "é"])
def test_cached_words_of_every_length_stay_apart(engine, byte):
    """Keys are padded with zeros, and change their kind at 16 and at 513 bytes."""
    texts = ["a".join(byte * length for length in [*range(40), *range(250, 260), *range(508, 516)])] * 3
    assert_same_ids(engine, stock_backend("roberta"), texts)


def test_a_full_arena_keeps_its_words_until_the_text_has_turned_to_others(work):
    def long_words(seed):
        return words(seed, 100).replace(" ", " " + "x" * 20)

    with cache_budget(200 << 10), threads(1):  # an arena of 32 KB, which 400 such words fill
        first_misses = [work(long_words(seed), Options())["word_misses"] for seed in (0, 1, 2, 3, 4, 0)]
        assert first_misses[0] == 100 and first_misses[-1] < 10
        later_misses = [work(long_words(5), Options())["word_misses"] for _ in range(8)]
        assert later_misses[1] == 100 and later_misses[-1] < 10


def test_a_large_arena_soon_takes_new_words_when_its_own_have_stopped_coming(engine):
    """Together the texts overfill the arena, so its first chunks are used again."""
    rng, stock, missed = random.Random(0), stock_backend("roberta"), []
    with cache_budget(11 << 20), threads(1):
        for _ in range(100):
            text = "".join(" " + "".join(rng.choices(string.ascii_letters, k=24)) for _ in range(500))
            expected = stock.encode(text).ids
            for _ in range(10):
                before = statistics()["word_misses"]
                assert engine.encode(text, Options()) == expected
            missed.append(statistics()["word_misses"] - before)
    assert max(missed) < 400
