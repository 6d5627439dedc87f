"""Runs a test's body where it has the process to itself."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import psutil

from tests.support import stock_backend
from vllm_fasttok import Tokenizer


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def resident_mb():
    return psutil.Process().memory_info().rss / 2**20


def native(family):
    tokenizer = Tokenizer(stock_backend(family))
    assert tokenizer.is_native
    return tokenizer
