"""Plain text: one document, or many with a separator between them."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vllm_fasttok import arrow
from vllm_fasttok.corpus.blocks import Block, LineBuffer, ReadOptions, Records, why_not_text
from vllm_fasttok.corpus.content import Content


def read(content: Content, options: ReadOptions) -> Iterator[Block]:
    """CRLF is read as LF, in the separator too. Blank documents are left out."""
    separator = (options.separator or b"").replace(b"\r\n", b"\n")
    buffer = LineBuffer(_with_plain_newlines(chunk, separator) for chunk in content.chunks())
    while buffer.read_more():
        if not separator and not buffer.is_last:
            continue
        if not separator and b"\n" not in buffer.data:  # then any CR ends a line, as old Macs save
            buffer.data = buffer.data.replace(b"\r", b"\n")
        pieces = _split(buffer.data, separator)
        size = len(buffer.data)
        if not buffer.is_last:  # the last piece may go on
            size -= pieces[-1].as_buffer().size
            pieces = pieces[:-1]
        _, lines = buffer.take(size)
        if size:
            yield Block(partial(_parse, pieces, separator, lines.start), size)


def _with_plain_newlines(data: bytes, separator: bytes) -> bytes:
    """A lone CR ends a line, but within a document of many lines it is text."""
    if b"\r" not in data:
        return data
    data = data.replace(b"\r\n", b"\n")
    return data.replace(b"\r", b"\n") if separator == b"\n" else data


def _split(data: bytes, separator: bytes) -> pa.LargeBinaryArray:
    """From the left: a search from the right would cut a run of blank lines at another place."""
    whole = arrow.texts_of(np.frombuffer(data, np.uint8), np.array([0, len(data)], np.int64))
    whole = whole.view(pa.large_binary())
    return pc.split_pattern(whole, separator).values if separator else whole


def _parse(pieces: pa.LargeBinaryArray, separator: bytes, first_line: int) -> Records:
    texts = pieces.view(pa.large_string())
    is_blank = arrow.is_blank(texts)
    is_document = pc.invert(is_blank)
    if is_blank.true_count:
        texts = texts.filter(is_document)

    @cache
    def first_lines() -> np.ndarray:
        line_counts = pc.count_substring(pieces, "\n").to_numpy() + separator.count(b"\n")
        starts = first_line + np.cumsum(line_counts) - line_counts
        return starts[is_document.to_numpy(zero_copy_only=False)]

    def place(row: int) -> str:
        lines = texts[row].as_buffer().to_pybytes().split(b"\n")
        first_bad = next((i for i, line in enumerate(lines) if why_not_text(line)), 0)
        return f"line {first_lines()[row] + first_bad}"

    records = Records(texts, place)
    data, _ = arrow.utf8_of(texts)
    if data.min(initial=1) == 0:  # far quicker than the search by row
        for row in pc.indices_nonzero(pc.match_substring(texts, "\0")).to_pylist():
            records.errors[row] = ValueError(why_not_text(texts[row].as_buffer().to_pybytes()))
    return records
