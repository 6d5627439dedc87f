import gc
import os

import pytest

from tests.vllm.servers import ENVIRONMENT, HAS_VLLM

pytest.register_assert_rewrite("tests.vllm.live_checks")

if HAS_VLLM:
    os.environ.update(ENVIRONMENT)
else:
    collect_ignore_glob = ["test_*.py"]  # scripts/test makes the environments that have it


@pytest.fixture
def checking_all(monkeypatch):
    """Every request to an App that is made now gets checked, however slow the machine. Afterwards, what a
    mismatch has done to the process is undone."""
    from vllm.tokenizers.registry import cached_get_tokenizer

    from tests.vllm.own_formats import take_patches_out

    monkeypatch.setenv("FASTTOK_VERIFY", "1")
    monkeypatch.setattr("vllm_fasttok.vllm.checks.budget.SAVED_SECONDS", 3600)
    yield
    gc.unfreeze()
    take_patches_out()
    cached_get_tokenizer.cache_clear()
