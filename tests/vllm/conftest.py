import os
from pathlib import Path

import pytest

from tests.vllm.servers import ENVIRONMENT, HAS_VLLM

if HAS_VLLM:
    os.environ.update(ENVIRONMENT)
else:
    collect_ignore_glob = ["test_*.py"]  # scripts/test makes the environments that have it


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.vllm)
