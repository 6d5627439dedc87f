"""A file is compiled before stock has loaded it, and must come out as stock then reads it."""

import gc
import json
import os
import random
import threading

import pytest
import tokenizers

from tests.core.caching import small_file
from tests.support import FAMILIES, FULL, available, folder_of, stock_backend
from vllm_fasttok import Tokenizer
from vllm_fasttok.core import deferred, drafts, loading
from vllm_fasttok.core.collector import collector_paused
from vllm_fasttok.core.compile.listed import read_lists
from vllm_fasttok.core.json_lists import ListReading

pytestmark = pytest.mark.usefixtures("disk_cache")

VOCAB = '"vocab": {"a": 0, "b": 1, "c": 2, "ab": 3, "bc": 4}'
FLAGS = dict.fromkeys(["special", "normalized", "single_word", "lstrip", "rstrip"], False)
ADDED = json.dumps({"id": 9, "content": "ca", **FLAGS})


def bpe(members, outer=""):
    return f'{{{outer}"model": {{"type": "BPE", {members}}}}}'


@pytest.fixture
def waits(monkeypatch):
    """Grows by one for each file that had to wait for stock."""
    seen, serialize = [], loading._serialize
    monkeypatch.setattr(loading, "_serialize", lambda backend: seen.append(None) or serialize(backend))
    return seen


def lists_of(data, **options):
    _, vocab, merges = read_lists(ListReading(data, **options))
    arrays = vocab.tokens.codes, vocab.tokens.offsets, vocab.scores, merges.codes, merges.offsets
    return [None if array is None else array.tobytes() for array in arrays]


@pytest.mark.parametrize("family", FAMILIES if FULL else available("gpt2", "llama2", "t5", "bert-uncased"))
def test_real_files_are_read_as_stock_reads_them(family, waits):
    path = folder_of(family) / "tokenizer.json"
    serialized = stock_backend(family).to_str().encode()
    assert lists_of(path.read_bytes(), rounds_as_stock=True) == lists_of(serialized)
    assert Tokenizer.from_file(path).is_native and not waits


def test_scores_are_rounded_as_stock_rounds_them():
    rng = random.Random(0)
    scores = [f"{rng.uniform(-30, 3):.{rng.randrange(18)}f}" for _ in range(5000)]
    vocab = ",".join(f'["a",{score}]' for score in scores)
    data = f'{{"model": {{"type": "Unigram", "vocab": [{vocab}]}}}}'.encode()
    stock = json.loads(tokenizers.Tokenizer.from_buffer(data).to_str())["model"]["vocab"]
    as_stock, exact = (
        read_lists(ListReading(data, rounds_as_stock=flag)).vocab.scores.tolist() for flag in (True, False)
    )
    assert [score for _, score in stock] == as_stock != exact == [*map(float, scores)]


def test_the_probe_of_scores_notices_a_stock_that_rounds_otherwise(monkeypatch):
    assert drafts._stock_rounds_as_known.__wrapped__()
    monkeypatch.setattr(drafts, "ListReading", lambda data, **_: ListReading(data))
    assert not drafts._stock_rounds_as_known.__wrapped__()


@pytest.mark.parametrize(
    ("text", "must_wait"),
    [
        (bpe(f'"merges": ["b c", "a b"], {VOCAB}'), False),
        (bpe(f'{VOCAB}, "merges": [["a", "b"], ["b", "c"], ["a", "b"]]'), False),
        (bpe('"vocab": {"bc": 7, "c": 0, "b": 3, "a": 2}, "merges": ["b\\u0020c"]'), False),
        (
            bpe('"vocab": {"\\u0061": 0, "\\ud83d\\ude42": 1, "\\"": 2, "\\\\": 3, "\\/": 4}, "merges": []'),
            False,
        ),
        (bpe(f'{VOCAB}, "merges": ["#version: 0.2", "b c"]'), True),
        (bpe(f'{VOCAB}, "merges": ["a b"], "merges": ["b c"]'), True),
        (bpe(f'{VOCAB}, "merges": ["a b"], "merg\\u0065s": []'), True),
        (bpe('"vocab": {"a": 0, "b": 1, "a": 2}, "merges": []'), True),
        (bpe(f'{VOCAB}, "merges": []', f'"added_tokens": [{ADDED}], '), True),  # stock gives it the id 5
        (bpe(f'{VOCAB}, "merges": []', '"normalizer": {"type": "Lowercase"}, "normalizer": null, '), True),
        ('{"model": {"unk_id": 1, "vocab": [["a", -1.5], ["?", 0], ["bc", -2], ["a", -3]]}}', False),
        (bpe('"vocab": {"": 5, "a": 0, "\\u0000": 1, "\\u00E9": 2}, "merges": [" a", "a "]'), False),
        (
            bpe(f'"other": {{"vocab": {{"a": 7}}, "]}}": 0}},\r\n\t{VOCAB}, "dropout": -0, "merges": []'),
            False,
        ),
        (f'{{"model": {{"unk_token": "a", {VOCAB}, "merges": ["c a"]}}}}', True),  # "ca" makes it a WordLevel
        ('{"model": {"unk_id": 0, "vocab": [["?", -0], ["a", -9007199254740993], ["ab", -0.0]]}}', False),
        ('{"model": {"unk_id": 1, "vocab": [["a", -0.1000000000000000055511], ["?", 0]]}}', True),
        ('{"model": {"unk_id": 1, "vocab": [["a", -1e-3], ["?", 0]]}}', True),
    ],
)
def test_odd_files(text, must_wait, tmp_path, waits):
    (path := tmp_path / "tokenizer.json").write_text(text)
    ours, stock = Tokenizer.from_file(path), tokenizers.Tokenizer.from_file(str(path))
    assert ours.is_native and bool(waits) == must_wait
    for sample in ("abc", "cab Abcabc", '🙂"\\/a'):
        assert ours.encode(sample) == stock.encode(sample).ids
    assert ours.decode(range(12)) == stock.decode(range(12), False)


@pytest.mark.parametrize(
    ("unk_id", "changes"), [([0], {}), (0, {"id": -1}), (0, {"special": 300}), (0, {"content": None})]
)
def test_a_value_that_fits_no_table_is_reported_by_stock(unk_id, changes, tmp_path):
    model = {"type": "Unigram", "unk_id": unk_id, "vocab": [["?", 0]]}
    added = [{"id": 1, "content": "a", **FLAGS, **changes}]
    (path := tmp_path / "tokenizer.json").write_text(json.dumps({"added_tokens": added, "model": model}))
    with pytest.raises(ValueError, match="is not a valid tokenizer file"):
        Tokenizer.from_file(path)


def test_a_process_that_can_start_no_thread(tmp_path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    tokenizer = Tokenizer.from_file(small_file(tmp_path / "tokenizer.json"))
    assert tokenizer.is_native and tokenizer.encode("aba") == [2, 0]


def test_an_interrupted_load_leaves_no_thread_and_no_file(disk_cache, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(deferred, "parse_file", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Tokenizer.from_file(folder_of("gpt2") / "tokenizer.json")
    assert [*disk_cache.iterdir()] == [] and "fasttok-load" not in [
        each.name for each in threading.enumerate()
    ]


@pytest.mark.parametrize("is_enabled", [True, False])
def test_loading_leaves_the_collector_as_it_was(is_enabled, tmp_path):
    (broken := tmp_path / "broken.json").write_text("{")
    (gc.enable if is_enabled else gc.disable)()
    try:
        assert Tokenizer.from_file(small_file(tmp_path / "tokenizer.json")).is_native
        with pytest.raises(ValueError, match="not a valid tokenizer"):
            Tokenizer.from_file(broken)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_a_process_that_is_forked_during_a_load_has_its_collector():
    with collector_paused():
        if not (child := os.fork()):
            os._exit(not gc.isenabled())
        assert not gc.isenabled()
    assert os.waitpid(child, 0)[1] == 0
