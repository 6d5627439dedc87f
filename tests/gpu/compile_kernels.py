"""Compiles every kernel for the given architectures, with no GPU, and prints each binary's size.

It runs as a process of its own, since nothing compiles under TRITON_INTERPRET=1.
"""

import sys

import tokenizers
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from vllm_fasttok import Tokenizer
from vllm_fasttok.gpu.lanes import Lane, Sizes
from vllm_fasttok.gpu.merging import merge_words
from vllm_fasttok.gpu.ordering import gather_ids, queue_words
from vllm_fasttok.gpu.tables import merge_table, upload_tables


def compiled_kernels(architecture):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "aa": 1}, [("a", "a")]))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    model, sizes, host = Tokenizer(backend).engine.model, Sizes(), torch.device("cpu")
    arguments = {"buffers": Lane(host, sizes).buffers, "tables": upload_tables(merge_table(model), {}, host)}
    tiled = {"CAPACITY": sizes.items, "TILE": sizes.tile}
    for kernel, constants, warps in [
        (queue_words, tiled, 4),
        (merge_words, tiled | {"CELLS": sizes.cells, "HAS_LONE": False}, 1),
        (merge_words, tiled | {"CELLS": sizes.cells, "HAS_LONE": True}, 1),
        (gather_ids, tiled, 4),
    ]:
        signature = {
            name: "constexpr" if name in constants else mangle_type(arguments[name])
            for name in kernel.arg_names
        }
        source = ASTSource(kernel, signature, constants)
        yield triton.compile(source, GPUTarget("cuda", architecture, 32), {"num_warps": warps})


if __name__ == "__main__":
    for architecture in sys.argv[1:]:
        for kernel in compiled_kernels(int(architecture)):
            print(architecture, kernel.name, len(kernel.asm["cubin"]))
