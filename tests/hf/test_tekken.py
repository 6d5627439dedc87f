"""A folder with a tekken.json is native in AutoTokenizer, the lean API and the commands."""

import pickle
import random
import shutil
from importlib.resources import files

import pyarrow.parquet as pq
import pytest
import transformers

from tests.hf.support import TEXT, natively, outcome
from tests.support import CASES
from vllm_fasttok import AutoTokenizer, Tokenizer
from vllm_fasttok.cli import main
from vllm_fasttok.hf import describe

TEXTS = [*CASES, "<s>[INST] a [/INST]</s>"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tekken")
    shutil.copy(files("mistral_common") / "data/tekken_240911.json", folder / "tekken.json")
    (folder / "config.json").write_text('{"model_type": "mistral"}')
    return str(folder)


@pytest.fixture(scope="module")
def stock(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert type(tokenizer).__name__ == "MistralCommonBackend"
    return tokenizer


def test_auto_tokenizer(folder, stock):
    fast = pickle.loads(pickle.dumps(AutoTokenizer.from_pretrained(folder)))
    assert isinstance(fast, type(stock)) and describe(fast).startswith("native")
    chat = [{"role": "user", "content": TEXT}]
    options = {"padding": True, "truncation": True, "max_length": 30, "return_tensors": "np"}
    with natively():
        assert fast(TEXTS) == stock(TEXTS) and fast.tokenize(TEXT) == stock.tokenize(TEXT)
        assert outcome(fast, TEXTS, **options) == outcome(stock, TEXTS, **options)
    with natively():
        assert fast.apply_chat_template(chat) == stock.apply_chat_template(chat)
    for bad in ("a\ud800", None, [5.5]):
        assert outcome(fast.encode, bad) == outcome(stock.encode, bad)


def test_lean_api(folder, stock):
    core, rng = pickle.loads(pickle.dumps(Tokenizer.from_pretrained(folder))), random.Random(0)
    assert core.is_native and core.vocab_size == len(stock)
    for special in (True, False):
        assert (
            core.encode_batch(TEXTS, special).tolist() == stock(TEXTS, add_special_tokens=special).input_ids
        )
    for token in ("[INST]", " world"):
        assert core.token_to_id(token) == stock.convert_tokens_to_ids(token)
        assert core.id_to_token(core.token_to_id(token)) == token
    split_character = [1000 + 0xC3, 3, 1000 + 0xA9]
    for ids in [
        split_character,
        *([rng.randrange(rng.choice([1300, len(stock)])) for _ in range(6)] for _ in range(200)),
    ]:
        for skip in (True, False):
            assert core.decode_batch([ids], skip) == [core.decode(ids, skip)] == [stock.decode(ids, skip)]


def test_commands(folder, stock, tmp_path, capsys):
    (tmp_path / "in.txt").write_text(TEXT, encoding="utf-8")
    assert not main(
        ["encode", folder, str(tmp_path / "in.txt"), "-o", str(tmp_path / "out.parquet"), "--eos"]
    )
    assert pq.read_table(tmp_path / "out.parquet")["input_ids"].to_pylist() == [
        [*stock.encode(TEXT), stock.eos_token_id]
    ]
    assert not main(["check", folder])
    assert "native:   yes" in capsys.readouterr().out
