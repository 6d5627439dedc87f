import os
import re
import subprocess
import sys

from tests.support import ROOT


def test_the_manual_lists_every_setting():
    def names(path):
        return set(re.findall(r"FASTTOK_[A-Z_]+", (ROOT / path).read_text()))

    assert names("docs/command-line.md") == names("vllm_fasttok/settings.py")


def test_a_bad_setting_is_one_line_and_no_traceback():
    command = [sys.executable, "-m", "vllm_fasttok.cli", "encode", "model", "in.txt", "-o", "out.npy"]
    done = subprocess.run(command, env=os.environ | {"FASTTOK_THREADS": "x"}, capture_output=True, text=True)
    assert done.returncode == 2 and re.fullmatch(r"vllm-fasttok: FASTTOK_THREADS must be .*\n", done.stderr)
