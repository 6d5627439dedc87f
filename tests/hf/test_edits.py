"""However the pipeline is edited, stale tables never answer."""

import copy
import json
import random

import pytest
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.hf.support import TEXT, both, natively, outcome
from tests.support import available
from vllm_fasttok.core import editing
from vllm_fasttok.core.building import build_decoder
from vllm_fasttok.hf import accelerate, describe, engine_of
from vllm_fasttok.hf.tracking import setters, snapshot, tracker

PROBE = f"{TEXT} zebrafish Zebrafish hello"


def answers(tokenizer, text=PROBE):
    result = tokenizer(text, return_offsets_mapping=True)
    ids = result.input_ids
    return result, tokenizer.decode(ids), tokenizer.decode(ids, skip_special_tokens=True)


def swap_two_ids(backend):
    """Another model of the same kind, size and options."""
    state = json.loads(backend.to_str())["model"]
    vocab = state["vocab"]
    if state["type"] == "Unigram":
        at = backend.token_to_id("▁and")
        vocab[at], vocab[at + 1] = vocab[at + 1], vocab[at]
    else:
        vocab[","], vocab["!"] = vocab["!"], vocab[","]
    model = type(backend.model)()
    model.__setstate__(json.dumps(state).encode())
    backend.model = model


def replace_whole(backend):
    state = json.loads(backend.to_str())
    state["normalizer"] = None
    backend.__setstate__(json.dumps(state).encode())


BACKEND_EDITS = {
    "add_tokens": lambda backend: backend.add_tokens(["zebrafish"]),
    "add_special_tokens": lambda backend: backend.add_special_tokens(["hello"]),
    "normalizer": lambda backend: setattr(backend, "normalizer", normalizers.NFC()),
    "pre_tokenizer": lambda backend: setattr(backend, "pre_tokenizer", pre_tokenizers.WhitespaceSplit()),
    "post_processor": lambda backend: setattr(backend, "post_processor", None),
    "decoder": lambda backend: setattr(backend, "decoder", decoders.WordPiece(prefix="@@")),
    "model": swap_two_ids,
    "model option": lambda backend: setattr(backend.model, "max_input_chars_per_word", 4),
    "state": replace_whole,
}


@pytest.mark.parametrize("edit", BACKEND_EDITS.values(), ids=BACKEND_EDITS)
def test_edit_through_a_kept_handle(edit):
    stock, fast = both("bert-uncased")
    handle = fast.backend_tokenizer
    before = answers(fast)
    edit(handle)
    edit(stock.backend_tokenizer)
    with natively():
        assert answers(fast) == answers(stock) != before


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_replaced_model_of_each_kind(family):
    stock, fast = both(family)
    text, handle = PROBE * 30, fast._tokenizer
    before = fast(text)
    swap_two_ids(handle)
    swap_two_ids(stock.backend_tokenizer)
    with natively():
        assert fast(text) == stock(text) != before
    assert handle.to_str() == stock.backend_tokenizer.to_str()  # looking for the edit left no trace


def test_edit_through_a_stage_that_outlived_the_handle():
    stock, fast = both("bert-uncased")
    stages = [(tokenizer.backend_tokenizer.normalizer, tokenizer.decoder) for tokenizer in (stock, fast)]
    before = answers(fast)
    for normalizer, decoder in stages:
        normalizer.lowercase, decoder.cleanup = False, False
    with natively():
        assert answers(fast) == answers(stock) != before


@pytest.mark.parametrize(
    "edit",
    [
        lambda tokenizer: tokenizer.add_tokens(["zebrafish", AddedToken("there", lstrip=True)]),
        lambda tokenizer: tokenizer.add_special_tokens({"pad_token": "hello"}),
        lambda tokenizer: setattr(tokenizer, "add_bos_token", True),
    ],
)
def test_edit_through_a_shallow_copy(edit):
    stock, fast = both("smollm2")
    before = answers(fast)
    edit(copy.copy(fast))
    edit(stock)
    with natively():
        assert answers(fast) == answers(stock) != before


def test_new_backend():
    stock, fast = both("bert-uncased")
    answers(fast)
    for tokenizer in (stock, fast):
        tokenizer._tokenizer = both("gpt2")[0].backend_tokenizer
    with natively():
        assert answers(fast) == answers(stock)


def test_training_in_place():
    _, fast = both("bert-uncased")
    before = fast.encode(PROBE)
    backend = fast.backend_tokenizer
    trainer = trainers.WordPieceTrainer(vocab_size=80, special_tokens=["[UNK]"], show_progress=False)
    backend.train_from_iterator([PROBE], trainer)
    assert fast.encode(PROBE) == backend.encode(PROBE).ids != before


def test_token_that_was_once_special():
    stock, fast = both("bert-uncased")
    for tokenizer in (stock, fast):
        tokenizer.add_tokens(["zebrafish"], special_tokens=True)
        tokenizer.add_tokens(["zebrafish"])
    for tokenizer in (fast, accelerate(stock)):
        assert answers(tokenizer) == answers(stock)
        assert tokenizer(PROBE, split_special_tokens=True) == stock(PROBE, split_special_tokens=True)


def test_added_token_from_before_a_normalizer_edit():
    stock, fast = both("bert-uncased")
    for tokenizer in (stock, fast):
        tokenizer.add_tokens(["Zebrafish"])
        tokenizer.backend_tokenizer.normalizer.lowercase = False  # stock goes on matching "zebrafish"
    assert answers(fast) == answers(stock)


def test_python_stage_goes_to_stock_and_back(caplog):
    class Shouting:
        def normalize(self, text):
            text.uppercase()

    stock, fast = both("gpt2")
    for tokenizer in (stock, fast):
        tokenizer.backend_tokenizer.normalizer = normalizers.Normalizer.custom(Shouting())
    assert answers(fast) == answers(stock)
    assert describe(fast) == "stock: a stage written in Python"
    assert len(caplog.records) == 1
    assert accelerate(stock) is stock
    for tokenizer in (stock, fast):
        tokenizer.backend_tokenizer.normalizer = None
    with natively():
        assert answers(fast) == answers(stock)


@pytest.mark.parametrize(("family", "option"), [("gpt2", "dropout"), ("t5", "alpha")])
def test_sampling_stays_random(family, option):
    _, fast = both(family)
    assert engine_of(fast)
    setattr(fast.backend_tokenizer.model, option, 0.2)
    assert engine_of(fast) is None
    assert len({tuple(fast.encode(f"{TEXT} internationalisation " * 20)) for _ in range(5)}) > 1


def test_unsupported_pipeline_is_logged_once_and_may_become_supported(caplog):
    stock, _ = both("gpt2")
    split = pre_tokenizers.Split(Regex(r"(\w)\1+|[aeiou]{2,}"), "isolated")
    usual = stock.backend_tokenizer.pre_tokenizer
    stock.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, usual])
    fast = accelerate(stock)
    for _ in range(2):
        assert answers(fast) == answers(stock)
    assert len(caplog.records) == 1 and describe(fast).startswith("stock: ")
    stock.backend_tokenizer.pre_tokenizer = fast.backend_tokenizer.pre_tokenizer = usual
    with natively():
        assert answers(fast) == answers(stock)


def test_word_level_model():
    stock, fast = both("bert-uncased")
    for tokenizer in (stock, fast):
        tokenizer.backend_tokenizer.model = models.WordLevel(stock.get_vocab(), "[UNK]")
    before = answers(fast)
    for tokenizer in (stock, fast):
        swap_two_ids(tokenizer.backend_tokenizer)
    with natively():
        assert answers(fast) == answers(accelerate(stock)) == answers(stock) != before


@pytest.fixture
def compiles(monkeypatch):
    seen, load_engine = [], snapshot.load_engine
    monkeypatch.setattr(snapshot, "load_engine", lambda *args: seen.append(None) or load_engine(*args))
    return seen


def test_compiling_waits_for_the_first_call_and_for_real_edits(compiles):
    _, fast = both("bert-uncased")
    assert (len(fast), fast.pad_token_id, len(compiles)) == (30522, 0, 0)
    for _ in range(3):
        fast.add_tokens(["[SEP]"], special_tokens=True)
        fast.backend_tokenizer.to_str()
        with natively():
            fast(TEXT)
    assert len(compiles) == 1


def test_switching_between_templates_keeps_the_tables(compiles):
    stock, fast = both("bert-uncased")
    for template in ["$A [SEP]", "[CLS] $A"] * 10:
        for tokenizer in (stock, fast):
            tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
                template, special_tokens=[("[CLS]", 101), ("[SEP]", 102)]
            )
        with natively():
            assert answers(fast) == answers(stock)
    assert len(compiles) == 1


def test_adding_a_token_before_every_call_keeps_the_tables(compiles):
    stock, fast = both("bert-uncased")
    with natively():
        for number in range(100):
            for tokenizer in (stock, fast):
                tokenizer.add_tokens([f"Word{number}"], special_tokens=number % 3 == 0)
            assert fast(f"a Word{number} word1") == stock(f"a Word{number} word1")
        assert answers(fast, "Word3 word4") == answers(stock, "Word3 word4")
    assert len(compiles) == 1


def test_decoding_after_every_edit_does_not_build_every_time(monkeypatch):
    stock, fast = both("bert-uncased")
    built = []
    monkeypatch.setattr(editing, "build_decoder", lambda spec: built.append(None) or build_decoder(spec))
    monkeypatch.setattr(tracker, "_REST_PER_COMPILE", 1e9)
    for number in range(20):
        for tokenizer in (stock, fast):
            tokenizer.add_tokens([f"word{number}"])
        assert answers(fast, f"a word{number}") == answers(stock, f"a word{number}")
    assert 0 < len(built) < 10


@pytest.mark.parametrize("family", available("bert-uncased", "roberta", "t5", "llama2"))
def test_random_added_tokens(family, monkeypatch):
    """Among them are tokens that span a cut, that are in the vocabulary, and that are added twice."""
    monkeypatch.setattr(tracker, "_REST_PER_COMPILE", 0)
    (stock, fast), rng = both(family), random.Random(5)
    contents = ["zebrafish", "Zebra", "e t", "o, w", "the", "▁the", " ", "", "<a b>", "生活", "hello", "e"]
    text = f"{PROBE} one two, hello, world <a b> the " * 3
    for _ in range(25):
        flags = {
            flag: rng.random() < 0.25 for flag in ("special", "normalized", "single_word", "lstrip", "rstrip")
        }
        chosen, is_plain, special = (
            rng.sample(contents, rng.choice([1, 1, 2])),
            rng.random() < 0.5,
            rng.random() < 0.3,
        )
        for tokenizer in (stock, fast):
            tokenizer.add_tokens(
                [token if is_plain else AddedToken(token, **flags) for token in chosen], special
            )
        if engine_of(fast):  # stock's own choice between two tokens of one pattern follows a hash table
            assert outcome(answers, fast, text) == outcome(answers, stock, text)
            assert outcome(fast.tokenize, text) == outcome(stock.tokenize, text)
            for length in range(2, 60, 7):  # truncation stops at a cut
                assert outcome(fast.encode, text * 9, max_length=length) == outcome(
                    stock.encode, text * 9, max_length=length
                )


def test_reading_the_backend_costs_later_calls_no_check(monkeypatch):
    stock, fast = both("t5")
    assert fast.backend_tokenizer and fast.decoder and fast(TEXT) == fast(TEXT)
    monkeypatch.setattr(tracker.EditTracker, "current", None)
    with natively():
        assert answers(fast) == answers(stock)


def test_an_item_of_a_sequence_is_replaced():
    stock, fast = both("gpt2")
    shared = normalizers.NFC()
    stock.backend_tokenizer.normalizer = fast.backend_tokenizer.normalizer = shared
    before = answers(fast)
    normalizers.Sequence([shared])[0] = normalizers.Lowercase()  # overwrites what the backends hold too
    with natively():
        assert answers(fast) == answers(stock) != before


def test_stages_are_compared_on_every_call_if_edits_cannot_be_counted(monkeypatch):
    monkeypatch.setattr(setters, "start_counting", lambda on_edit: False)
    monkeypatch.setattr(tracker, "_watched", set())
    stock, fast = both("bert-uncased")
    handles = [tokenizer.backend_tokenizer.normalizer for tokenizer in (stock, fast)]
    tracker._watched.clear()
    before = answers(fast)
    for handle in handles:
        handle.lowercase = False
    with natively():
        assert answers(fast) == answers(stock) != before


def test_what_is_kept_of_the_added_tokens_follows_edits():
    stock, fast = both("smollm2")
    chat = [{"role": "user", "content": "a<|new|>b<|im_end|>"}]
    for _ in range(2):
        fast.get_added_vocab().clear()
        assert fast.get_added_vocab() == fast.added_tokens_encoder == stock.added_tokens_encoder
        assert (len(fast), fast.vocab_size) == (len(stock), stock.vocab_size)
        with natively():
            ours, theirs = (
                one.apply_chat_template(chat, sanitize_control_tokens=True) for one in (fast, stock)
            )
        assert ours == theirs
        for tokenizer in (stock, fast):
            tokenizer.add_tokens(["<|new|>"], special_tokens=True)
