"""What a file's name says about its content. The content itself is never used to guess a format."""

import re
from pathlib import PurePath
from typing import NamedTuple

from vllm_fasttok.corpus.content import DECOMPRESSORS
from vllm_fasttok.corpus.errors import CorpusError
from vllm_fasttok.corpus.formats import READER_OF_SUFFIX, READERS

_ARCHIVES = {".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst", ".zip", ".7z", ".rar", ".cpio"}
_UNREADABLE_COMPRESSIONS = {".z", ".lz", ".lzo", ".snappy", ".sz", ".zlib", ".deflate"}
_PACKINGS = {*DECOMPRESSORS, *_ARCHIVES, *_UNREADABLE_COMPRESSIONS}
_WORD = re.compile(r"\.[^\W\d_][\w+]*")  # .txt and .f90, but not .1 or .00003-of-01024


class FileKind(NamedTuple):
    """A key of READERS, and the suffixes of the compression around it, innermost first."""

    format: str
    compressions: tuple[str, ...]


def kind_of(name: str, given_format: str | None = None) -> FileKind:
    """Goes by all of the name's suffixes: the last data format decides, and else any word means text."""
    suffixes = PurePath(name.lower()).suffixes
    data = [i for i, suffix in enumerate(suffixes) if suffix in READER_OF_SUFFIX]
    words = [i for i, suffix in enumerate(suffixes) if _WORD.fullmatch(suffix) and suffix not in _PACKINGS]
    if data:
        # What stands before a data format is inside the file, as in Spark's part-0.zstd.parquet.
        format, around = READER_OF_SUFFIX[suffixes[data[-1]]], suffixes[data[-1] + 1 :]
    else:
        format, around = "text" if words else "", suffixes
    format = given_format or format

    for suffix in around:
        if suffix in _ARCHIVES:
            raise CorpusError(f"is an archive ({suffix}); unpack it first")
        if suffix in _UNREADABLE_COMPRESSIONS and format != "parquet":  # x.parquet.snappy is snappy inside
            raise CorpusError(f"{suffix} compression cannot be read; decompress it first")
    if format not in READERS:
        raise CorpusError(f"its name does not say what it holds; give --format, one of {', '.join(READERS)}")
    return FileKind(format, tuple(suffix for suffix in around if suffix in DECOMPRESSORS))
