from functools import cache
from typing import NamedTuple

import pyarrow.parquet as pq
import pytest

from tests.cli.support import GPT2
from vllm_fasttok.cli import encode_model, main, model
from vllm_fasttok.corpus import blocks
from vllm_fasttok.corpus.formats import parquet as parquet_format

_load_once = cache(model.load)
_text_models = {}


def _load_for_texts_once(options, load=encode_model.load_for_texts):
    names = ("model", "eos", "eos_token", "split_special_tokens", "no_special_tokens", "device")
    key = tuple(getattr(options, name) for name in names)
    if options.model != str(GPT2):
        return load(options)
    if key not in _text_models:
        _text_models[key] = load(options)
    return _text_models[key]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs vllm-fasttok in this process, loading the usual models only once."""
    monkeypatch.setattr(model, "load", _load_once)
    monkeypatch.setattr("vllm_fasttok.cli.encode.load_for_texts", _load_for_texts_once)
    return lambda *arguments: Outcome(main([*map(str, arguments)]), *capsys.readouterr())


@pytest.fixture
def encode(command, tmp_path):
    """The rows of ids of a file with this name and content."""

    def run(name, content, *options):
        (tmp_path / name).write_bytes(content)
        outcome = command("encode", GPT2, tmp_path / name, "-o", tmp_path / "out.parquet", *options)
        assert outcome.status == 0, outcome.err
        return pq.read_table(tmp_path / "out.parquet")["input_ids"].to_pylist()

    return run


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 64)
    monkeypatch.setattr(parquet_format, "ROW_GROUP_BYTES", 2000)
