"""A .json file: one array of objects, or else one object a line."""

import codecs
import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

from vllm_fasttok.corpus import blocks
from vllm_fasttok.corpus.blocks import Block, ReadOptions, Records
from vllm_fasttok.corpus.content import Content
from vllm_fasttok.corpus.errors import CorpusError, RowErrors, convert_each
from vllm_fasttok.corpus.formats import jsonl
from vllm_fasttok.corpus.json_records import as_object, records_of

_SPACE = re.compile(r"[ \t\r\n]*")
_LONGEST_CUT_TOKEN = 16  # "-Infinity", or a surrogate pair's two escapes


def read(content: Content, options: ReadOptions) -> Iterator[Block]:
    """An array is read element by element, never whole."""
    chunks = content.chunks()
    start = []
    for chunk in chunks:
        start.append(chunk)
        if not chunk.isspace():
            break
    is_array = start and start[-1].lstrip().startswith(b"[")
    blocks_of = _array_blocks if is_array else jsonl.blocks_of
    return blocks_of(chain(start, chunks), options)


def _array_blocks(chunks: Iterator[bytes], options: ReadOptions) -> Iterator[Block]:
    values, size, first_number = [], 0, 1
    for value, length in _ArrayReader(chunks).elements():
        values.append(value)
        size += length
        if size >= blocks.BLOCK_BYTES:
            yield Block(partial(_parse, values, first_number, options), size)
            values, size, first_number = [], 0, first_number + len(values)
    if values:
        yield Block(partial(_parse, values, first_number, options), size)


def _parse(values: list[Any], first_number: int, options: ReadOptions) -> Records:
    errors: RowErrors = {}
    objects = convert_each(as_object, values, {}, errors)
    return records_of(objects, options, lambda row: f"element {first_number + row}", errors)


class _ArrayReader:
    """Holds a window of the file's text, which grows until an element fits."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._pieces = codecs.iterdecode(chunks, "utf-8", "surrogateescape")
        self._decode = json.JSONDecoder().raw_decode
        self._text = ""
        self._position = 0
        self._first_line = 1  # of the window

    def elements(self) -> Iterator[tuple[Any, int]]:
        """Each element, and its length in characters."""
        self._take("[")
        if self._peek() == "]":
            self._take("]")
        else:
            yield self._element()
            while self._take(",]") == ",":
                yield self._element()
        if self._peek():
            raise self._error("more follows the array", self._position)

    def _peek(self) -> str:
        """The next character that is not whitespace, or "" at the end."""
        while True:
            self._position = _SPACE.match(self._text, self._position).end()  # type: ignore[union-attr]
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def _take(self, allowed: str) -> str:
        character = self._peek()
        if not character or character not in allowed:
            raise self._error(f"expected {' or '.join(map(repr, allowed))}", self._position)
        self._position += 1
        return character

    def _element(self) -> tuple[Any, int]:
        self._peek()
        while True:
            try:
                value, end = self._decode(self._text, self._position)
            except RecursionError:
                raise self._error("nested too deeply", self._position) from None
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                if not (may_be_cut and self._read_more()):
                    raise self._error(error.msg, error.pos) from None
                continue
            except ValueError as error:  # an integer of thousands of digits
                raise self._error(str(error), self._position) from None
            if not (self._is_near_end(end) and self._read_more()):  # a number may go on
                length = end - self._position
                self._position = end
                return value, length

    def _is_near_end(self, position: int) -> bool:
        return position >= len(self._text) - _LONGEST_CUT_TOKEN

    def _read_more(self) -> bool:
        """At least double what is left to parse, so that time stays linear. False at the file's end."""
        rest = self._text[self._position :]
        if len(rest) > blocks.MAX_DOCUMENT_BYTES:
            raise self._error("a document is larger than 1 GiB", self._position)
        pieces, added = [rest], 0
        for piece in self._pieces:
            pieces.append(piece)
            added += len(piece)
            if added > len(rest):
                break
        if added:
            self._first_line += self._text.count("\n", 0, self._position)
            self._text = "".join(pieces)
            self._position = 0
        return added > 0

    def _error(self, reason: str, position: int) -> CorpusError:
        line = self._first_line + self._text.count("\n", 0, position)
        if "\0" in self._text[position : position + 2]:
            reason = blocks.HAS_NUL
        return CorpusError(f"line {line}: not one JSON array ({reason})")
