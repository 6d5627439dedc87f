import json

import pytest
from tokenizers import decoders, normalizers

from tests.support import CASES, folder_of, stock_backend
from vllm_fasttok import Tokenizer
from vllm_fasttok.cli import model
from vllm_fasttok.cli.check import hard_cases, smallest_run


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes.txt").write_text(
        "plain words\nsome more words and a zebra, then the rest of the line\n"
    )
    return tmp_path / "notes.txt"


def test_the_hard_cases_ship_with_the_package():
    assert hard_cases() == CASES


@pytest.mark.parametrize("name", [folder_of("gpt2"), folder_of("bert-uncased") / "tokenizer.json"])
def test_a_native_model_passes(command, notes, name):
    status, out, _ = command("check", name, notes, "--lines")
    assert status == 0
    assert "native:   yes" in out
    assert "built-in cases: ids and decoded text equal stock's" in out
    assert f"{notes}: ids and decoded text equal stock's in all 2 documents" in out


def test_a_model_on_stock_says_why(command, tmp_path):
    pipeline = json.loads((folder_of("gpt2") / "tokenizer.json").read_bytes())
    pipeline["model"]["dropout"] = 0.5
    (tmp_path / "tokenizer.json").write_text(json.dumps(pipeline))
    status, out, _ = command("check", tmp_path / "tokenizer.json")
    assert status == 0
    assert "dropout" in out
    assert "native:   no" in out


@pytest.mark.parametrize("subject", ["ids", "decoded text"])
def test_a_wrong_pairing_shows_the_smallest_piece(command, notes, monkeypatch, subject):
    ours, other = Tokenizer(stock_backend("gpt2")), stock_backend("gpt2")
    if subject == "ids":
        other.normalizer = normalizers.Replace("zebra", "horse")
    else:
        other.decoder = decoders.Sequence([other.decoder, decoders.Replace("zebra", "horse")])
    monkeypatch.setattr(model, "load", lambda _: (ours, other))
    status, out, _ = command("check", "gpt2", notes, "--lines")
    assert status == 1
    assert f"{notes}: DIFFERENT in document 2\n  smallest piece: 'zebra'\n  {subject} with" in out


def test_smallest_run_finds_a_piece_wherever_it_is():
    for position in range(40):
        text = "." * position + "bad" + "." * (40 - position)
        assert smallest_run(lambda piece: "bad" in piece, text) == (position, position + 3)
