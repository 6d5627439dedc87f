"""The hosts' functions whose bodies a shortcut relies on, by the digests of the versions that were read."""

import hashlib
import inspect
from collections.abc import Callable
from typing import Any

KNOWN_SOURCES = {
    "validate_token_ids": {"1154d2a7edaf", "f1296ce9da2f"},  # vLLM 0.32, 0.36
    "truncate_text_to_tokens": {"ba3f0c28e10c"},  # vLLM 0.32
    "_truncate_text_to_tokens": {"7063b00525da"},  # vLLM 0.36
    "_message_objects_to_dicts": {"e1790e39e314"},  # transformers 5.27
    "_plain_template_data": {"923f8c0e014c"},  # transformers 5.27
}


def has_changed(name: str, function: Callable[..., Any]) -> bool:
    if name not in KNOWN_SOURCES:
        return False
    try:
        source = inspect.getsource(function)
    except (OSError, TypeError):
        return True
    return hashlib.sha256(source.encode()).hexdigest()[:12] not in KNOWN_SOURCES[name]
