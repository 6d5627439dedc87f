import re

from tests.support import ROOT


def test_the_manual_lists_every_setting():
    def names(path):
        return set(re.findall(r"FASTTOK_[A-Z_]+", (ROOT / path).read_text()))

    assert names("docs/command-line.md") == names("vllm_fasttok/settings.py")
