"""The hosts' functions whose bodies a shortcut relies on, by the digests of the versions that were read."""

import hashlib
import inspect
from collections.abc import Callable
from typing import Any

KNOWN_SOURCES = {
    # vLLM 0.32 to 0.36
    "safe_apply_chat_template": {"b60e88ebf700"},
    "validate_token_ids": {"1154d2a7edaf", "9f8bcf2d242b", "15b9929be7ff", "f1296ce9da2f"},
    "truncate_text_to_tokens": {"ba3f0c28e10c", "3b6ea999d6bc"},
    "_truncate_text_to_tokens": {"4103a50e0f23", "7063b00525da"},
    # transformers 5.22 to 5.27
    "_message_objects_to_dicts": {"e1790e39e314"},
    "_plain_template_data": {"923f8c0e014c"},
}


def has_changed(name: str, function: Callable[..., Any]) -> bool:
    if name not in KNOWN_SOURCES:
        return False
    try:
        source = inspect.getsource(function)
    except (OSError, TypeError):
        return True
    return hashlib.sha256(source.encode()).hexdigest()[:12] not in KNOWN_SOURCES[name]
