"""The C core by itself: on another architecture, under sanitizers, and short of memory."""

import numpy as np
import pytest

from tests.core.parity import FRAGMENTS, instruction_sets
from tests.native.programs import AARCH64, ADDRESS, THREAD, run_program
from tests.reliability.runs import RUNS
from tests.support import FULL


def test_neon_equals_stock(families, small):
    default, *ran = run_program(AARCH64, "parity", *families, *small).split()
    assert (default, ran) == ("neon", ["scalar", "neon"])


def test_each_instruction_set_under_asan_and_ubsan(families, small):
    _, *ran = run_program(ADDRESS, "parity", *families, *small).split()
    assert ran == list(instruction_sets())


def test_threads_under_tsan(families, small):
    run_program(THREAD, "concurrency", families[0], *families[-3:], *small)


def test_nothing_is_allocated_after_warm_up(families):
    run_program(ADDRESS, "allocations", "steady", *families)


def test_every_allocation_may_fail(small):
    run_program(ADDRESS, "allocations", "failing", *small)


def test_work_grows_with_the_text(families, small):
    units = [*RUNS.values(), "<|endoftext|", "[MASK", "\u0301\u0323", " \n", "aB"]
    units += sorted({*FRAGMENTS} - {"\0", "\t"}) * FULL
    worst = run_program(THREAD, "growth", "".join(f"{unit}\t" for unit in units), *families, *small[:6])
    assert 9 < float(worst) <= 30


def test_a_wrong_answer_is_caught(small, tmp_path):
    data = np.fromfile(small[0], np.uint8)
    data[-1] ^= 1  # in the last case's decoded text
    data.tofile(wrong := tmp_path / "wrong.fixture")
    with pytest.raises(AssertionError, match="not status == FT_OK && same_bytes"):
        run_program(ADDRESS, "parity", wrong)
