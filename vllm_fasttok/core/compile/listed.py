"""Takes the vocabulary and the merges out of a tokenizer's JSON, as arrays.

An object for each token and merge would take longer than building the core's tables.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.binding import check, ffi, lib
from vllm_fasttok.core.compile.models.vocabulary import Vocabulary
from vllm_fasttok.core.compile.strings import Strings
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.json_lists import ListReading


class Listed(NamedTuple):
    rest: bytes  # the JSON with both lists emptied
    vocab: Vocabulary
    merges: Strings  # their left and right parts in turn

    def fill_in(self, config: dict[str, Any]) -> dict[str, Any]:
        """The parsed rest, with the lists in their places."""
        return config | {"model": config["model"] | {"vocab": self.vocab, "merges": self.merges}}


def read_lists(reading: ListReading) -> Listed:
    status, json = reading.status(), reading.json
    vocab, merges = lists = reading.take_lists()
    if status == lib.FT_BAD_TABLE:
        raise Unsupported("a vocabulary in an unknown form")
    check(status)
    rest, position = [], 0
    for start, end in sorted((each.start, each.end) for each in lists if each.start):
        rest.append(json[position : start + 1])
        position = end - 1
    rest.append(json[position:])
    tokens, numbers = _strings_of(vocab), _array(vocab, "numbers", np.float64, vocab.count)
    has_scores = json[vocab.start] == ord("[")
    vocabulary = Vocabulary(tokens, scores=numbers) if has_scores else Vocabulary.by_id(tokens, numbers)
    return Listed(b"".join(rest), vocabulary, _strings_of(merges))


def _strings_of(listed: Any) -> Strings:
    offsets = _array(listed, "offsets", np.uint32, listed.count + 1)
    return Strings(_array(listed, "codes", np.uint32, int(offsets[-1])), offsets)


def _array(listed: Any, field: str, dtype: Any, count: int) -> NDArray[Any]:
    """A view that keeps the list alive."""
    data = ffi.gc(getattr(listed, field).data, lambda _: listed)
    return np.frombuffer(ffi.buffer(data, count * np.dtype(dtype).itemsize), dtype)
