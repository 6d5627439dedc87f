"""Errors for the lean API that name the bad text or id and its place. They run only after a call has failed.

A message holds no more of the user's text than the one character at fault.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from vllm_fasttok.core.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray


def check_texts(texts: Sequence[Any], *, is_batch: bool) -> None:
    """Raises TypeError for the first text that is not a str of valid Unicode."""
    for index, text in enumerate(texts):
        subject = f"text {index} of the batch" if is_batch else "text"
        if not isinstance(text, str):
            raise TypeError(f"{subject} must be a str, not {type(text).__name__}") from None
        try:
            str.encode(text)
        except UnicodeEncodeError as error:
            code = ord(text[error.start])
            raise TypeError(f"{subject} has the lone surrogate U+{code:04X} at index {error.start}") from None


def read_utf8(data: Any, offsets: NDArray[np.int64]) -> list[str]:
    """The texts data[offsets[i] : offsets[i + 1]]. Raises TypeError for the first that is not UTF-8."""
    view, texts = np.frombuffer(data, np.uint8), []
    for index, (start, end) in enumerate(pairwise(offsets.tolist())):
        try:
            # Each text is copied first, since another thread may write to it while Python decodes it.
            texts.append(view[start:end].tobytes().decode())
        except UnicodeDecodeError as error:
            culprit = f"0x{error.object[error.start]:02X} at byte {error.start}"
            raise TypeError(f"text {index} of the batch has bad UTF-8: {culprit}") from None
    return texts


def check_ids(ids: Any, row: int | None = None) -> None:
    """Raises OverflowError or TypeError for the first item that is no id."""
    if not isinstance(ids, Iterable) or isinstance(ids, str) or getattr(ids, "ndim", 1) != 1:
        return
    for index, item in enumerate(ids):
        place = f"index {index}" if row is None else f"index {index} of row {row}"
        try:
            id_ = operator.index(item)
        except TypeError:
            raise TypeError(f"the id at {place} must be an int, not {type(item).__name__}") from None
        if not 0 <= id_ < 1 << 32:
            hint = "; labels mark ignored tokens with it, so leave those out" if id_ == -100 else ""
            raise OverflowError(f"the id {id_} at {place} is outside 0 to 2**32 - 1{hint}") from None
