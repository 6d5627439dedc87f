import json
import runpy

import pytest
from tokenizers import Regex, pre_tokenizers

from tests.support import ROOT
from vllm_fasttok.core.unicode import VERSION_PROBE, char_class

GENERATOR = runpy.run_path(str(ROOT / "native/tools/unicode_tables.py"))


@pytest.mark.parametrize("name", GENERATOR["TABLES"])
def test_committed_table_is_what_stock_answers(name):
    assert json.loads((GENERATOR["FOLDER"] / f"{name}.json").read_bytes()) == GENERATOR["TABLES"][name]()


@pytest.mark.parametrize("name", ["L", "Lu", "M", "N", "P", "Han", "Cn"])
def test_loaded_class_is_what_a_split_matches(name):
    text = VERSION_PROBE + "\0\U0010ffff"
    split = pre_tokenizers.Split(Regex(rf"\p{{{name}}}"), "removed", invert=True)
    chosen = char_class(name)
    assert [c for c in text if chosen[ord(c)]] == [piece for piece, _ in split.pre_tokenize_str(text)]
    assert len(chosen) == 0x110000 and not chosen.flags.writeable


def test_unknown_class():
    with pytest.raises(KeyError):
        char_class("Klingon")
