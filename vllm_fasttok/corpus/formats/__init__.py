"""The table of file formats. Each has a module here, with its reader, its writer or both."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from vllm_fasttok.corpus.blocks import Block, ReadOptions
from vllm_fasttok.corpus.formats import jsonl, npy, parquet, text
from vllm_fasttok.corpus.formats.writer import Writer
from vllm_fasttok.corpus.sources import OpenSource


@dataclass(frozen=True)
class Format:
    """A kind of file. Its first suffix is the one that it is written with."""

    suffixes: tuple[str, ...]
    read: Callable[[OpenSource, ReadOptions], Iterator[Block]] | None = None
    writer: type[Writer] | None = None


FORMATS = {
    "text": Format((), read=text.read),  # any word that no other format claims: .txt, .md, .py
    "jsonl": Format((".jsonl", ".ndjson", ".jsonlines", ".json"), read=jsonl.read),
    "csv": Format((".csv", ".tsv")),
    "parquet": Format((".parquet", ".pq"), read=parquet.read, writer=parquet.ParquetWriter),
    "npy": Format((".npy",), writer=npy.NpyWriter),
}
READERS = {name: format.read for name, format in FORMATS.items() if format.read}
WRITERS = {name: format.writer for name, format in FORMATS.items() if format.writer}
FORMAT_OF_SUFFIX = {suffix: name for name, format in FORMATS.items() for suffix in format.suffixes}
