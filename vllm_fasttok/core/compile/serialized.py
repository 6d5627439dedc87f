"""Reads a backend's own JSON."""

import gc
import json
from typing import Any

import numpy as np

from vllm_fasttok.core.compile.strings import Strings

_MERGES = b',"merges":[["'  # a quote inside a string is escaped, so this can only be the key
_DROPPED, _END = 0xFE, 0xFF  # in no UTF-8
_TRAIL_BYTES = bytes(range(0x80, 0xC0))


def read_config(serialized: bytes) -> dict[str, Any]:
    """The JSON, in which a BPE model's merges are Strings: their left and right parts in turn.

    The merges come last, and are cut out as arrays. A list and two strings for each would take longer than
    building the core's tables.
    """
    head, found, merges = serialized.rpartition(_MERGES)
    config: dict[str, Any] = _parse(head + b"}}" if found else serialized)
    config["model"]["merges"] = _read_merges(b'"' + merges) if found else Strings.of([])
    return config


def _parse(text: bytes) -> Any:
    """A Unigram vocabulary's many lists would start the collector again and again, which doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return json.loads(text)
    finally:
        if was_enabled:
            gc.enable()


def _read_merges(text: bytes) -> Strings:
    """From the first opening quote on, the text is like "a","b"],["c","d"]]}}."""
    plain = bytearray(text.replace(rb"\\", rb"\x5c").replace(rb"\"", rb"\x22"))
    data = np.frombuffer(plain, np.uint8)
    quotes = np.flatnonzero(data == ord('"'))
    opening, closing = quotes[::2], quotes[1::2]
    data[closing] = _END
    data[opening] = _DROPPED
    data[closing + 1] = _DROPPED  # the comma after a left part, or the bracket after a right one
    data[closing[1::2] + 2] = _DROPPED  # the ,[ before the next merge, or the ]} after the last
    data[closing[1::2] + 3] = _DROPPED
    data[-1] = _DROPPED
    # JSON's escapes are all ASCII, and mean the same in Python.
    joined = plain.translate(None, bytes([_DROPPED])).decode("unicode_escape").encode("latin-1")
    # Without the bytes that continue a character, a position counts characters.
    ends = np.flatnonzero(np.frombuffer(joined.translate(None, _TRAIL_BYTES), np.uint8) == _END)
    codes = np.frombuffer(joined.translate(None, bytes([_END])).decode().encode("utf-32-le"), np.uint32)
    return Strings(codes, np.append(0, ends - np.arange(len(ends))).astype(np.uint32))
