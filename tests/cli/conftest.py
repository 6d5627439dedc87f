from functools import cache
from typing import NamedTuple

import pytest

from vllm_fasttok.cli import main, model

_load_once = cache(model.load)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs vllm-fasttok in this process, loading each model only once."""
    monkeypatch.setattr(model, "load", _load_once)
    return lambda *arguments: Outcome(main([*map(str, arguments)]), *capsys.readouterr())
