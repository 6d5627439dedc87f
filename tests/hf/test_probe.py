"""A transformers that answers in a new way is left to answer by itself."""

import subprocess
import sys

import pytest
import transformers

from tests.support import folder_of
from vllm_fasttok import AutoTokenizer, accelerate
from vllm_fasttok.core.engine import statistics
from vllm_fasttok.hf import engine_of, fallbacks
from vllm_fasttok.hf.probe import find_difference


@pytest.fixture(autouse=True)
def probe_again():
    find_difference.cache_clear()
    yield
    find_difference.cache_clear()


def test_the_probe_runs_on_the_core():
    calls, on_stock = statistics()["calls"], fallbacks()
    tokenizer = AutoTokenizer.from_pretrained(folder_of("gpt2"))
    assert statistics()["calls"] >= calls + 7 and fallbacks() == on_stock
    assert engine_of(tokenizer)


def test_loading_leaves_a_forked_child_its_threads():
    program = (
        "import sys; from vllm_fasttok import AutoTokenizer; from vllm_fasttok.core._glue import was_used;"
        "tokenizer = AutoTokenizer.from_pretrained(sys.argv[1]); print(was_used());"
        "tokenizer('a'); print(was_used())"
    )
    assert subprocess.check_output([sys.executable, "-c", program, folder_of("gpt2")]).split() == [
        b"False",
        b"True",
    ]


def with_a_new_column(stock):
    def convert_encoding(self, encoding, **kwargs):
        columns, encodings = stock(self, encoding, **kwargs)
        return columns | {"position_ids": [[*range(len(encoding))]]}, encodings

    return convert_encoding


def in_capitals(stock):
    return lambda *args, **kwargs: stock(*args, **kwargs).upper()


@pytest.mark.parametrize(
    ("method", "change", "subject"),
    [("_convert_encoding", with_a_new_column, "one text"), ("_decode", in_capitals, "decoding")],
)
def test_a_change_keeps_tokenizers_on_stock(method, change, subject, monkeypatch, caplog):
    host = transformers.TokenizersBackend
    monkeypatch.setattr(host, method, change(getattr(host, method)))
    stock = transformers.AutoTokenizer.from_pretrained(folder_of("gpt2"))
    for tokenizer in accelerate(stock), AutoTokenizer.from_pretrained(folder_of("gpt2")):
        assert tokenizer("Hello") == stock("Hello") and tokenizer.decode([1000]) == stock.decode([1000])
    assert f"a probe differs in {subject}" in caplog.text
