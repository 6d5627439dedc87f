"""Counts the edits of stages, in the whole process.

tokenizers shares a stage between all its handles and tells no one when it is edited. But every edit goes
through a setter of one of its classes, or through a Sequence's __setitem__, and those are wrapped here when a
backend is first handed out. A wrapper does what it did before, and then counts.
"""

import threading
from collections.abc import Callable, Iterator
from types import GetSetDescriptorType
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

# By the name of the backend's attribute.
BASE_CLASSES = {
    "model": models.Model,
    "normalizer": normalizers.Normalizer,
    "pre_tokenizer": pre_tokenizers.PreTokenizer,
    "post_processor": processors.PostProcessor,
    "decoder": decoders.Decoder,
}

counts = dict.fromkeys(BASE_CLASSES, 0)
_lock = threading.Lock()
_is_counting: bool | None = None


def start_counting(on_edit: Callable[[], None]) -> bool:
    """False if the classes cannot be changed. Only the first call's `on_edit` runs after each edit."""
    global _is_counting
    if _is_counting is None:
        with _lock:
            if _is_counting is None:
                _is_counting = _wrap_all(on_edit)
    return _is_counting


def _wrap_all(on_edit: Callable[[], None]) -> bool:
    def counting(stage: str, edit: Callable[..., None]) -> Callable[..., None]:
        def wrapper(*args: Any) -> None:
            try:
                edit(*args)
            finally:
                counts[stage] += (
                    1  # runs no Python code, so no thread can come between the read and the write
                )
                on_edit()

        return wrapper

    try:
        for stage, kind, name in [*_ways_to_edit()]:
            old = vars(kind)[name]
            if name == "__setitem__":
                setattr(kind, name, counting(stage, old))
            else:
                setattr(
                    kind,
                    name,
                    property(old.__get__, counting(stage, old.__set__), old.__delete__, old.__doc__),
                )
    except TypeError:  # an immutable type
        return False
    return True


def _ways_to_edit() -> Iterator[tuple[str, type, str]]:
    for stage, base in BASE_CLASSES.items():
        yield stage, Tokenizer, stage
        for kind in base.__subclasses__():
            for name, member in vars(kind).items():
                if name == "__setitem__" or (isinstance(member, GetSetDescriptorType) and name[0] != "_"):
                    yield stage, kind, name
