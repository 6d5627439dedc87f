import os
from pathlib import Path

import pytest

os.environ.pop("TOKENIZERS_PARALLELISM", None)  # "false" would keep the core on one thread too
os.environ["FASTTOK_CACHE_DIR"] = "off"  # so every test compiles, unless it asks for a cache of its own
os.environ["VLLM_NO_USAGE_STATS"] = "1"
os.environ["VLLM_HOST_IP"] = "127.0.0.1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for name in ("core", "vllm"):
            if Path(__file__).with_name(name) in item.path.parents:
                item.add_marker(name)
