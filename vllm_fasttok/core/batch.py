"""The tokens of many texts, in flat arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Text = TypeVar("Text", str, str | None)


@dataclass(frozen=True, eq=False)
class Batch:
    """Row i is ids[offsets[i] : offsets[i + 1]]. The optional arrays run beside `ids`."""

    ids: NDArray[np.uint32]
    offsets: NDArray[np.int64]
    type_ids: NDArray[np.uint8] | None = None
    special_mask: NDArray[np.uint8] | None = None
    spans: NDArray[np.uint32] | None = None  # (start, end) in characters

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> Batch:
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
        return [row.tolist() for row in self]


def hold_texts(texts: Sequence[Text]) -> tuple[Text, ...]:
    """A batch's input, in a form that no one can change while the core reads it."""
    if isinstance(texts, str):
        raise TypeError("a batch must be a sequence of texts, not one str")
    return tuple(texts)
