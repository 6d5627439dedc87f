"""A .json file: one array of objects, or else one object a line.

An array is never held whole. Each block of it is rewritten as JSONL, one element a line, and parsed as that.
The elements end at the commas that are neither in a string nor between inner brackets.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from vllm_fasttok.corpus.blocks import Block, LineBuffer, ReadOptions
from vllm_fasttok.corpus.content import Content
from vllm_fasttok.corpus.errors import CorpusError
from vllm_fasttok.corpus.formats import jsonl

_CASE_BIT = 0x20  # by which [ differs from {, and ] from }


def read(content: Content, options: ReadOptions) -> Iterator[Block]:
    """The first character that is not whitespace decides."""
    chunks = content.chunks()
    start = []
    for chunk in chunks:
        start.append(chunk)
        if not chunk.isspace():
            break
    if start and start[-1].lstrip().startswith(b"["):
        start[-1] = start[-1].replace(b"[", b" ", 1)
        return _array_blocks(LineBuffer(chain(start, chunks)), options)
    return jsonl.blocks_of(chain(start, chunks), options)


def _array_blocks(buffer: LineBuffer, options: ReadOptions) -> Iterator[Block]:
    """The buffer starts after the array's opening bracket."""
    first_number, is_closed = 1, False
    while buffer.read_more():
        if not is_closed:
            lines, count, is_closed = _as_lines(buffer.data)
            buffer.take(len(lines))
            if count:
                numbers = range(first_number, first_number + count)
                yield Block(partial(jsonl.parse, lines.data, numbers, options, "element"), len(lines))
                first_number += count
        if is_closed:
            _take_whitespace(buffer)
            if buffer.data:
                raise CorpusError(f"line {buffer.line}: more follows the JSON array")
    if not is_closed:
        _take_whitespace(buffer)
        raise CorpusError(
            f"line {buffer.line}: the JSON array is cut short, or has an unmatched quote or bracket"
        )


def _take_whitespace(buffer: LineBuffer) -> None:
    buffer.take(len(buffer.data) - len(buffer.data.lstrip()))


def _as_lines(data: bytes) -> tuple[np.ndarray, int, bool]:
    """The whole elements that `data` starts with, as JSONL of the same length; their count; and whether the
    array ends with them."""
    values = np.frombuffer(data, np.uint8)
    # One search for all that matters, as searching the whole block costs more than all the rest.
    folded = values | _CASE_BIT
    matters = (folded == ord("{")) | (folded == ord("}"))
    for character in b'",\\\n':
        matters |= values == character
    places = np.flatnonzero(matters)
    characters = values[places]

    is_outside_strings = ~np.logical_xor.accumulate(_is_unescaped_quote(places, characters))
    opens = places[is_outside_strings & (characters | _CASE_BIT == ord("{"))]
    closes = places[is_outside_strings & (characters | _CASE_BIT == ord("}"))]
    commas = places[is_outside_strings & (characters == ord(","))]
    ends = commas[np.searchsorted(opens, commas) == np.searchsorted(closes, commas)]
    unmatched = closes[np.searchsorted(opens, closes) <= np.arange(len(closes))]
    if len(unmatched):
        ends = np.append(ends[ends < unmatched[0]], unmatched[0])

    lines = values[: ends[-1] + 1 if len(ends) else 0].copy()
    # Like LF, CR is whitespace between values, and a fault within a string.
    lines[places[(characters == ord("\n")) & (places < len(lines))]] = ord("\r")
    lines[ends] = ord("\n")
    return lines, len(ends), len(unmatched) > 0


def _is_unescaped_quote(places: np.ndarray, characters: np.ndarray) -> np.ndarray:
    """For each of these characters, which include every backslash.

    In a run of backslashes, the first, the third and so on each escape the next character.
    """
    backslashes = places[characters == ord("\\")]
    starts_run = np.diff(backslashes, prepend=-2) > 1
    run_starts = np.maximum.accumulate(np.where(starts_run, backslashes, 0))
    escapes = backslashes[(backslashes - run_starts) % 2 == 0]
    is_quote = characters == ord('"')
    is_quote[is_quote] = ~np.isin(places[is_quote] - 1, escapes, assume_unique=True)
    return is_quote
