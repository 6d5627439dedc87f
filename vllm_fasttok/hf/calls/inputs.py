"""Tells apart the shapes of input that a call takes: texts or words, alone, in pairs and in batches.

The results are tuples, which the caller cannot change later. The core checks each text and each word. Any
other shape raises TypeError, and is left to stock.
"""

from typing import Any

# The first texts, the second texts or None, and whether each text is a tuple of words.
Inputs = tuple[tuple[Any, ...], tuple[Any, ...] | None, bool]

_ROW = (list, tuple)


def read_texts(text: Any, pair: Any) -> Inputs:
    if isinstance(text, str):
        if isinstance(pair, str):
            return (text,), (pair,) if pair else None, False
    elif isinstance(text, _ROW) and text:
        if pair is None:
            if isinstance(text[0], str):
                return tuple(text), None, False
            text, pair = _unzip(text)
        if isinstance(pair, _ROW) and len(pair) == len(text) and set(map(type, pair)) == {str}:
            return tuple(text), tuple(pair), False
    raise TypeError("not a text, a pair or a batch of either")


def is_batch_of_words(text: Any) -> bool:
    return isinstance(text, _ROW) and len(text) > 0 and isinstance(text[0], _ROW)


def read_words(text: Any, pair: Any) -> Inputs:
    if not is_batch_of_words(text):
        is_alone = pair is None or (isinstance(pair, _ROW) and not pair)
        return _held([text]), None if is_alone else _held([pair]), True
    if pair is None:
        if not is_batch_of_words(text[0]):
            return _held(text), None, True
        text, pair = _unzip(text)
    if isinstance(pair, _ROW) and len(pair) == len(text):
        return _held(text), _held(pair), True
    raise TypeError("not as many pairs as texts")


def _unzip(rows: Any) -> Any:
    if not all(isinstance(row, _ROW) and len(row) == 2 for row in rows):
        raise TypeError("not a batch of pairs")
    return zip(*rows, strict=True)


def _held(texts: Any) -> tuple[tuple[str, ...], ...]:
    if not all(isinstance(words, _ROW) for words in texts):
        raise TypeError("not a list of words")
    return tuple(map(tuple, texts))
