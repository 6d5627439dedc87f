"""Plain text, cut at a separator."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vllm_fasttok import arrow
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.cli.reading.blocks import Block, Stream, first_not_utf8


def text_blocks(stream: Stream, separator: bytes) -> Iterator[Block]:
    for new in stream:
        data = stream.rest + (_with_plain_newlines(new, separator) if b"\r" in new else new)
        # Split here, from the left: a search from the right would cut a run of "\n\n" at another place.
        whole = arrow.texts_of(np.frombuffer(data, np.uint8), np.array([0, len(data)], np.int64))
        pieces = pc.split_pattern(whole.view(pa.large_binary()), separator).values
        unfinished = pieces[-1].as_buffer().size if new else 0
        yield stream.cut(data, len(data) - unfinished, partial(_parse_text, pieces[:-1] if new else pieces))


def _with_plain_newlines(data: bytes, separator: bytes) -> bytes:
    """A lone CR ends a line, but within a document of many lines it is text."""
    data = data.replace(b"\r\n", b"\n")
    return data.replace(b"\r", b"\n") if separator == b"\n" else data


def _parse_text(
    pieces: pa.LargeBinaryArray, block: memoryview, path: Path, line: int, validate: bool
) -> pa.LargeStringArray:
    try:
        texts = pieces.cast(pa.large_string(), safe=validate)
    except pa.ArrowInvalid:
        lines = bytes(block).split(b"\n")
        raise CommandError(f"{path}, line {line + first_not_utf8(lines)}: not UTF-8") from None
    blank = pc.or_(pc.ascii_is_space(texts), pc.equal(pc.binary_length(texts), 0))
    return texts.filter(pc.invert(blank)) if blank.true_count else texts
