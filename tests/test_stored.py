"""Tokenizers that earlier releases pickled, of every kind that pickles.

Each is a BPE with the one merge "a" + "b", and the special token "<s>". Those over tiktoken have all 256
bytes as tokens too, and those on stock have a normalizer that turns "acc" into "ab". tests/vllm opens the
served one.
"""

import pickle

import pytest

from tests.support import ROOT
from vllm_fasttok.core.engine import statistics
from vllm_fasttok.hf import engine_of

TEXT, IDS = "<s>abb a", [3, 2, 1, 0]
BYTE_IDS = [257, 256, 98, 32, 97]


def load(name):
    return pickle.loads((ROOT / "tests/stored" / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ["0.1.0-lean", "0.1.1-lean", "0.3.0-lean-file", "0.3.0-lean-pretrained"])
def test_the_lean_tokenizer(name):
    tokenizer = load(name)
    assert tokenizer.is_native and tokenizer.encode(TEXT) == IDS
    assert tokenizer.decode(IDS, skip_special_tokens=True) == "ab b a"


@pytest.mark.parametrize("version", ["0.1.0", "0.1.1"])
def test_the_transformers_tokenizer(version):
    tokenizer = load(f"{version}-transformers")
    assert engine_of(tokenizer) and tokenizer.encode(TEXT) == IDS


@pytest.mark.parametrize("name", ["lean", "transformers"])
def test_a_pipeline_on_stock(name):
    assert load(f"0.1.1-{name}-on-stock").encode("<s>accb a") == IDS


def test_a_batch_with_its_encodings():
    backend = load("0.1.0-transformers").backend_tokenizer
    backend.enable_padding(pad_id=3, pad_token="<s>")
    batch = load("0.2.0-batch")
    for row, expected in enumerate(backend.encode_batch([TEXT, "a"])):
        assert batch.input_ids[row] == expected.ids and batch.tokens(row) == expected.tokens
        assert batch.word_ids(row) == expected.word_ids and batch[row].offsets == expected.offsets


def test_tiktoken():
    tokenizer = load("0.1.1-tiktoken")
    assert tokenizer.is_native and tokenizer.encode(TEXT) == BYTE_IDS
    assert tokenizer.decode(BYTE_IDS) == TEXT


def test_kimi():
    tokenizer = load("0.1.1-kimi")
    assert engine_of(tokenizer) and tokenizer(TEXT).input_ids == BYTE_IDS


def test_tekken():
    pytest.importorskip("mistral_common")
    tekkenizer, calls = load("0.1.1-tekken"), statistics()["calls"]
    # Tekken puts its 100 special tokens first.
    assert tekkenizer.encode("abb a", bos=False, eos=False) == [id_ + 100 for id_ in BYTE_IDS[1:]]
    assert statistics()["calls"] > calls
