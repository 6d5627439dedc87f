"""The CPython module of native/python, for the calls on which cffi costs measurably."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

_Options: TypeAlias = tuple[Any, ...]  # an engine.Options
_Texts: TypeAlias = tuple[Any, ...]  # of str, or of tuples of words; for pairs also of None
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
        self, texts: _Texts, options: _Options, pairs: _Texts, pre_split: bool, /
    ) -> _Arrays: ...
    def encode_lists(
        self, texts: _Texts, options: _Options, pairs: _Texts, pre_split: bool, /
    ) -> list[list[int]]: ...
    def encode_records(
        self, texts: _Texts, options: _Options, pairs: _Texts, pre_split: bool, /
    ) -> list[bytes]: ...
    def encode_utf8(self, data: Any, offsets: Any, options: _Options, /) -> _Arrays: ...
    def with_token(self, sought: bytes, id: int, flags: int, normalized: bool, /) -> Encoder:
        """An encoder with one more added token."""

    def address(self) -> int: ...

class Part:
    """One input for the model, with the mappings of a tokenizers.Encoding. A subclass gives `real()`."""

    tokens: list[str]
    word_ids: list[int | None]
    sequence_ids: list[int | None]
    slices: tuple[int, int]  # which slice of each text it holds
    def __init__(self, record: bytes, padding: tuple[int, bool, int, int, str], /) -> None: ...
    def overlaps(self, spans: list[tuple[int, int]], /) -> list[int]:
        """For each token, 1 if it overlaps one of these spans of characters, which ascend."""

    def state(self) -> bytes:
        """The members of the Encoding's JSON, but for "overflowing"."""

class Decoder:
    def __init__(self, decoder_address: int, owner: object, /) -> None: ...
    def decode(self, ids: Any, skip_special_tokens: bool, /) -> str: ...
    def decode_batch(self, rows: Sequence[Any], skip_special_tokens: bool, /) -> list[str]: ...
    def decode_utf8(self, ids: Any, offsets: Any, skip_special_tokens: bool, /) -> tuple[Any, Any]: ...

def check(status: int, /) -> None:
    """Raise the exception that a status of the core stands for."""

def bind_options(
    options: type,
    flags: list[tuple[int, int]],
    max_length: int,
    truncation: int,
    stride: int,
    cache_salt: int,
    /,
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

def split_column(
    values: Any, value_size: int, offsets: Any, width: int, filler: Any, pads_left: bool, /
) -> list[list[Any]]:
    """A list for each row of a flat column, filled to the width. Values of eight bytes become tuples."""

def fill_matrix(matrix: Any, rows: list[Any], pads_left: bool, /) -> bool:
    """Copy each row into one of an int64 matrix. False unless they are lists of ints that fit."""

# For chat templates.
def write_json(value: object, style: tuple[bool, str | None, str, str, bool] | None, /) -> str | None: ...
def is_plain(value: object, /) -> bool: ...
def clean_messages(messages: list[Any], /) -> bool: ...
def find_suspects(
    items: list[Any], openers: bytes, pairs: bytes, match_anywhere: Any, match_start: Any, /
) -> list[int]: ...
