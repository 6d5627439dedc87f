import pytest

from tests.core.parity import instruction_sets
from vllm_fasttok.core import binding


@pytest.fixture(params=list(instruction_sets()))
def each_simd(request):
    before = binding.simd()
    binding.set_simd(request.param)
    yield
    binding.set_simd(before)
