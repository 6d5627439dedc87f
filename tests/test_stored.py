"""Tokenizers that earlier releases pickled. Each is a BPE over "a" and "b", with the special token "<s>"."""

import pickle

from tests.support import ROOT
from vllm_fasttok.hf import engine_of

TEXT, IDS = "<s>abb a", [3, 2, 1, 0]


def load(name):
    return pickle.loads((ROOT / "tests/stored" / f"{name}.pickle").read_bytes())


def test_the_lean_tokenizer():
    tokenizer = load("0.1.0-lean")
    assert tokenizer.is_native and tokenizer.encode(TEXT) == IDS
    assert tokenizer.decode(IDS, skip_special_tokens=True) == "ab b a"


def test_the_transformers_tokenizer():
    tokenizer = load("0.1.0-transformers")
    assert engine_of(tokenizer) and tokenizer.encode(TEXT) == IDS
