"""The tokens of many texts, in flat arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Text = TypeVar("Text", str, str | None)


@dataclass(frozen=True, eq=False)
class Batch:
    """The tokens of many texts.

    Row i is ids[offsets[i] : offsets[i + 1]]. The optional arrays run beside `ids`.

    >>> batch = Batch.of([[5, 6], [7]])
    >>> len(batch), batch[1].tolist(), batch.offsets.tolist()
    (2, [7], [0, 2, 3])
    """

    ids: NDArray[np.uint32]
    offsets: NDArray[np.int64]
    type_ids: NDArray[np.uint8] | None = None
    special_mask: NDArray[np.uint8] | None = None
    spans: NDArray[np.uint32] | None = None  # (start, end) in characters
    sources: NDArray[np.int64] | None = None  # with overflow: for each row, the index of its text
    records: list[bytes] | None = None  # with details: see Engine.encode_records

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> Batch:
        """A batch with a copy of these rows of ids."""
        return cls(
            np.fromiter(chain.from_iterable(rows), np.uint32), np.cumsum([0, *map(len, rows)], dtype=np.int64)
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> NDArray[np.uint32]:
        row = range(len(self))[row]
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[NDArray[np.uint32]]:
        return (self.ids[start:end] for start, end in pairwise(self.offsets.tolist()))

    def tolist(self) -> list[list[int]]:
        """A list of ids for each row."""
        return [row.tolist() for row in self]


def hold_texts(texts: Sequence[Text]) -> tuple[Text, ...]:
    """A batch's input, in a form that no one can change while the core reads it."""
    if isinstance(texts, str):
        raise TypeError("a batch must be a sequence of texts, not one str")
    return tuple(texts)


def hold_offsets(offsets: ArrayLike) -> NDArray[np.int64]:
    """The offsets of a batch in UTF-8, as a copy that no one can change between the check and the use."""
    return np.array(offsets, np.int64).reshape(-1)
