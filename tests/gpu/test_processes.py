"""Triton chooses between its compiler and its interpreter on import, so each test here starts a process."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT, folder_of

HAS_GPU = "import torch; print(torch.cuda.is_available())"
PRELUDE = """
import sys
from vllm_fasttok import Tokenizer
tokenizer = Tokenizer.from_file(sys.argv[1])
"""


def python(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment | variables, cwd=ROOT, capture_output=True, text=True)


def with_gpt2(code, **variables):
    return python("-c", PRELUDE + code, folder_of("gpt2") / "tokenizer.json", **variables)


def test_kernels_on_the_gpu_or_else_under_the_interpreter():
    interpret = "0" if python("-c", HAS_GPU).stdout.strip() == "True" else "1"
    done = python("-m", "pytest", "-q", "tests/gpu/kernel_checks.py", TRITON_INTERPRET=interpret)
    assert done.returncode == 0, done.stdout + done.stderr


def test_kernels_compile_for_ampere_and_hopper(tmp_path):
    done = python("-m", "tests.gpu.compile_kernels", 80, 90, TRITON_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0, done.stderr
    binaries = [line.split() for line in done.stdout.splitlines()]
    assert [(architecture, name) for architecture, name, size in binaries if int(size)] == [
        (architecture, name)
        for architecture in ("80", "90")
        for name in ("queue_words", "merge_words", "merge_words", "gather_ids")
    ]


def test_the_cpu_path_imports_neither_torch_nor_triton():
    done = with_gpt2("tokenizer.encode_batch(['a']); print({'torch', 'triton'} & sys.modules.keys())")
    assert done.stdout.strip() == "set()", done.stderr


@pytest.mark.parametrize(
    ("before", "error"),
    [("", "needs a GPU, and torch"), ("sys.modules['torch'] = None", "needs torch and triton")],
)
def test_what_is_missing_is_named(before, error):
    done = with_gpt2(f"{before}\ntokenizer.encode_batch(['a'], device='cuda')", CUDA_VISIBLE_DEVICES="")
    assert done.stderr.splitlines()[-1].startswith(f"RuntimeError: device='cuda' {error}")
