"""The table of file formats. Each has a module here, with its reader, its writer or both."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from vllm_fasttok.corpus.blocks import Block, ReadOptions
from vllm_fasttok.corpus.content import Content
from vllm_fasttok.corpus.formats import arrow_ipc, csv, json, jsonl, megatron, npy, parquet, text
from vllm_fasttok.corpus.formats.writer import Writer


@dataclass(frozen=True)
class Format:
    """A kind of file. A shard gets the first of its suffixes."""

    suffixes: tuple[str, ...]
    read: Callable[[Content, ReadOptions], Iterator[Block]] | None = None
    writer: type[Writer] | None = None


FORMATS = {
    "text": Format((), text.read),  # any word that no other reader claims: .txt, .md, .py
    "jsonl": Format((".jsonl", ".ndjson", ".jsonlines"), jsonl.read),
    "json": Format((".json",), json.read),
    "csv": Format((".csv",), partial(csv.read, usual_separator=",")),
    "tsv": Format((".tsv",), partial(csv.read, usual_separator="\t")),
    "arrow": Format((".arrow", ".arrows", ".feather", ".ipc"), arrow_ipc.read),
    "parquet": Format((".parquet", ".pq"), parquet.read, parquet.ParquetWriter),
    "npy": Format((".npy",), writer=npy.NpyWriter),
    "bin": Format((".bin",), writer=megatron.MegatronWriter),
}
READERS = {name: format.read for name, format in FORMATS.items() if format.read}
WRITERS = {name: format.writer for name, format in FORMATS.items() if format.writer}
READER_OF_SUFFIX = {suffix: name for name in READERS for suffix in FORMATS[name].suffixes}
WRITER_OF_SUFFIX = {suffix: name for name in WRITERS for suffix in FORMATS[name].suffixes}
