"""The CPython module of native/python, for the calls on which cffi costs measurably."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

_Options: TypeAlias = tuple[Any, ...]  # an engine.Options
_Arrays: TypeAlias = tuple[Any, ...]  # a Memory for each field of a Batch; numpy's stubs take no such buffer

class Declined(Exception):
    """The core leaves this call to the stock tokenizer."""

class Memory:
    """Output of the core, to be read through the buffer protocol."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

class Encoder:
    def __init__(self, model_address: int, owner: object, id_count: int, /) -> None: ...
    def encode(self, text: str, options: _Options, pair: str | None = None, /) -> list[int]: ...
    def encode_batch(
        self, texts: tuple[str, ...], options: _Options, pairs: tuple[str | None, ...], /
    ) -> _Arrays: ...
    def encode_lists(
        self, texts: tuple[str, ...], options: _Options, pairs: tuple[str | None, ...], /
    ) -> list[list[int]]: ...
    def encode_utf8(self, data: Any, offsets: Any, options: _Options, /) -> _Arrays: ...

class Decoder:
    def __init__(self, decoder_address: int, owner: object, /) -> None: ...
    def decode(self, ids: Any, skip_special_tokens: bool, /) -> str: ...
    def decode_batch(self, rows: Sequence[Any], skip_special_tokens: bool, /) -> list[str]: ...
    def decode_utf8(self, ids: Any, offsets: Any, skip_special_tokens: bool, /) -> tuple[Any, Any]: ...

def check(status: int, /) -> None:
    """Raise the exception that a status of the core stands for."""

def bind_options(
    options: type, flags: list[tuple[int, int]], max_length: int, truncation: int, cache_salt: int, /
) -> None:
    """Say at which index Options has each field, and at which offset ft_options has each flag."""

def on_long_call(function: Callable[[], object], /) -> None:
    """Set the function that runs before a call may use threads."""

def was_used() -> bool:
    """Whether a call has run on which stock would start threads."""

def forget_use() -> None:
    """Make was_used false again."""

def read_texts(texts: tuple[str, ...], /) -> Memory:
    """An ft_text for each str of the tuple, which must outlive them."""

def read_slices(data: Any, offsets: Any, /) -> Memory:
    """The same for UTF-8 data and its int64 offsets, which are checked."""

def pack_ids(ids: list[Any], /) -> Any:
    """A Memory of uint32 for a list of exact ints from 0 to about 2**30, or None for any other list."""

def ids_as_json(ids: object, /) -> bytes | None:
    """The same as a JSON array with no spaces."""

# For chat templates.
def write_json(value: object, style: tuple[bool, str | None, str, str, bool] | None, /) -> str | None: ...
def is_plain(value: object, /) -> bool: ...
def clean_messages(messages: list[Any], /) -> bool: ...
