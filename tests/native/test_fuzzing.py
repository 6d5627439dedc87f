"""A short seeded pass of what scripts/fuzz runs for hours."""

import pytest

from tests.native.differential import fuzz_files
from tests.native.fuzzing import TARGETS, run_fuzzer


@pytest.mark.parametrize("target", TARGETS)
def test_libfuzzer(target, small, tmp_path):
    runs = TARGETS[target][1] // 8
    assert f"Done {runs} runs" in run_fuzzer(target, small[0].parent, tmp_path, 0, runs)


def test_whole_and_damaged_files_against_stock(tmp_path):
    assert fuzz_files(tmp_path, 0, 15, 8) > 20
