"""The functions of vLLM whose bodies a patch relies on, by the digests of the versions that were read.

After reading a new version, `python -m tests.vllm.record_sources` adds its digests to known_sources.json.
"""

import hashlib
import inspect
import json
from functools import cache
from pathlib import Path
from typing import Any

KNOWN_SOURCES = Path(__file__).with_name("known_sources.json")  # the digests for each name


def digest(function: Any) -> str | None:
    """Of the source of a function or class, or None if it has none."""
    try:
        source = inspect.getsource(function)
    except (OSError, TypeError):
        return None
    return hashlib.sha256(source.encode()).hexdigest()[:12]


def is_known(name: str, function: Any) -> bool:
    """Whether this very source has been read."""
    return digest(function) in _known().get(name, ())


@cache
def _known() -> dict[str, list[str]]:
    known: dict[str, list[str]] = json.loads(KNOWN_SOURCES.read_bytes())
    return known
