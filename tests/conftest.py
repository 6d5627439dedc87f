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


class _NoEngines(dict):
    def __setitem__(self, digest, engine):
        pass


@pytest.fixture
def disk_cache(tmp_path, monkeypatch):
    """A cache on disk for this test alone. Engines are shared only through it."""
    monkeypatch.setenv("FASTTOK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("vllm_fasttok.core.cache.engines._engines", _NoEngines())
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """Grows by one for each engine that is built."""
    from vllm_fasttok.core import loading

    seen, build = [], loading.EngineBuild
    monkeypatch.setattr(loading, "EngineBuild", lambda *arguments: seen.append(None) or build(*arguments))
    return seen
